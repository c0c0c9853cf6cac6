import shutil
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from eventstore import EventStore, IntegrityError, InvalidInputError, check_health, check_proof, keygen
from eventstore.format import records
from eventstore.format.merkle import Frontier
from eventstore.proofs import tree
from support import cli, edit_record, everything, fill, flip_last_bit, note, raw_rows, record_key, run_python

SIGNING_KEY, PUBLIC_KEY = keygen("example.com/agents")
OTHER_KEY = keygen("example.com/agents")[0]
SECRET = "a secret of sixteen bytes or more"


def root_in(checkpoint):
    return b64decode(checkpoint.splitlines()[2])


def true_root(events):
    frontier = Frontier()
    for event in events:
        frontier.add(event.hash)
    return frontier.root()


def checkpoint_of(path, at=None, signing_key=None, **options):
    with EventStore(path, **options) as store:
        return store.checkpoint(at, signing_key=signing_key)


def cache_files(path):
    return sorted(file for folder in path.rglob(f"{tree.CACHE_GROUP_PREFIX}*") for file in folder.rglob("*"))


@pytest.fixture
def decoded(monkeypatch):
    """The seqs of the records that have been decoded."""
    found, decode = [], records.decode_record
    monkeypatch.setattr(records, "decode_record", lambda seq, *rest: found.append(seq) or decode(seq, *rest))
    return found


def plant_false_tree(path, monkeypatch, signing_key=None, **options):
    """Save a tree with false nodes and a valid MAC, as anyone can who has the given keys and can write the files."""
    with monkeypatch.context() as patch:
        patch.setattr(tree, "leaf_hash", lambda data: data)
        return checkpoint_of(path, signing_key=signing_key, **options)


@pytest.mark.parametrize("signing_key", [None, SIGNING_KEY], ids=["unsigned", "signed"])
def test_a_new_handle_reads_only_the_events_after_the_last_whole_block(path, decoded, signing_key):
    checkpoint_of(fill(path, 1100), signing_key=signing_key)
    fill(path, 200)
    decoded.clear()
    checkpoint = checkpoint_of(path, signing_key=signing_key)
    assert min(decoded) == 1024
    decoded.clear()
    with EventStore(path, readonly=True) as store:
        proof = store.prove(300, checkpoint=checkpoint)
    assert set(decoded) == {300, *range(1280, 1301)}
    assert (check_proof(proof, checkpoint=checkpoint).seq, root_in(checkpoint)) == (300, true_root(everything(path)))
    assert (len(cache_files(path)), check_health(path, checkpoint=checkpoint).ok) == (2 if signing_key else 1, True)


def test_saved_and_evicted_blocks_give_the_proofs_of_a_tree_in_memory(path, monkeypatch):
    def all_proofs(store):
        notes = [store.checkpoint(size) for size in (70, 10, 20, 40, 50, 70)]
        inclusions = [store.prove(seq, checkpoint=note) for note in notes for seq in range(1, int(note.split()[1]) + 1)]
        return notes, inclusions, [store.prove(since=note, checkpoint=notes[-1]) for note in notes]

    with EventStore(fill(path, 70)) as store:
        expected = all_proofs(store)
    monkeypatch.setattr(tree, "BLOCK_HEIGHT", 2)
    monkeypatch.setattr(tree, "SAVED_HEIGHT", 1)
    monkeypatch.setattr(tree, "MAX_BLOCKS_IN_MEMORY", 2)
    for _ in range(2):
        with EventStore(path) as store:
            assert all_proofs(store) == expected
        assert len(cache_files(path)) == 1


def test_the_tree_grows_on_every_backend_while_other_threads_prove(store, monkeypatch):
    def append_and_prove(_):
        event = store.append([note()] * 3)[0]
        checkpoint = store.checkpoint()
        return checkpoint, check_proof(store.prove(event, checkpoint=checkpoint)).hash == event.hash

    monkeypatch.setattr(tree, "BLOCK_HEIGHT", 2)
    monkeypatch.setattr(tree, "SAVED_HEIGHT", 1)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(append_and_prove, range(24)))
    events = list(store.read())
    assert all(holds and root_in(text) == true_root(events[: int(text.split()[1])]) for text, holds in results)


@pytest.mark.parametrize("signing_key", [None, SIGNING_KEY], ids=["unsigned", "signed"])
def test_a_damaged_cache_is_built_again(path, signing_key):
    expected = checkpoint_of(fill(path, 800), signing_key=signing_key)
    blobs = {file: file.read_bytes() for file in cache_files(path)}
    edits = [lambda blob: blob[:-32], lambda blob: b"", lambda blob: blob * 2]
    edits += [lambda blob, at=at: blob[:at] + bytes([blob[at] ^ 1]) + blob[at + 1 :] for at in range(0, 160, 32)]
    for edit in edits:
        for file, blob in blobs.items():
            file.write_bytes(edit(blob))
        assert checkpoint_of(path, signing_key=signing_key) == expected
        assert {file: file.read_bytes() for file in cache_files(path)} == blobs
    for name in ("0", "512", "769", "1024", "9" * 30):
        for file in cache_files(path):
            file.rename(file.with_name(name))
        assert checkpoint_of(path, signing_key=signing_key) == expected


@pytest.mark.parametrize("secret", [None, SECRET])
@pytest.mark.parametrize("forgers_key", [None, OTHER_KEY], ids=["no key", "another key"])
def test_a_forger_without_the_signing_key_gets_no_false_root_signed(path, monkeypatch, secret, forgers_key):
    with EventStore(path, secret=secret) as store:
        events = store.append([note()] * 600)
    checkpoint_of(path, signing_key=SIGNING_KEY, secret=secret)
    targets = cache_files(path)
    for file in targets:
        file.unlink()
    false = plant_false_tree(path, monkeypatch, forgers_key, secret=secret)
    assert root_in(false) != true_root(events)
    for forged in [file.read_bytes() for file in cache_files(path)]:
        for file in targets:
            file.write_bytes(forged)
        with EventStore(path, secret=secret) as store:
            store.checkpoint()  # This handle now holds whatever tree the weaker key accepts.
            assert root_in(store.checkpoint(signing_key=SIGNING_KEY)) == true_root(events)


def test_a_forger_without_the_secret_changes_no_checkpoint_of_a_sealed_store(path, tmp_path, monkeypatch):
    expected = checkpoint_of(fill(path, 600))
    shutil.rmtree(cache_files(path)[0].parent)
    assert plant_false_tree(path, monkeypatch) != expected
    forged = cache_files(path)[0].read_bytes()
    with EventStore(path) as store:
        store.seal(SECRET)
    checkpoint_of(path, secret=SECRET)
    for file in cache_files(path):
        file.write_bytes(forged)
    assert checkpoint_of(path, 600, secret=SECRET) == expected


def test_a_false_tree_does_not_make_a_true_checkpoint_fail(path, monkeypatch):
    checkpoint = checkpoint_of(fill(path, 512), readonly=True)
    plant_false_tree(path, monkeypatch)
    with EventStore(path) as store:
        assert check_proof(store.prove(5, checkpoint=checkpoint), checkpoint=checkpoint).seq == 5
    assert checkpoint_of(path) == checkpoint


def test_the_signers_own_cache_of_another_history_is_not_used(path, tmp_path):
    other = shutil.copytree(fill(path, 100), tmp_path / "other")
    checkpoint_of(fill(other, 500), signing_key=SIGNING_KEY)
    fill(path, 500)
    for file in cache_files(other):
        (path / file.relative_to(other)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, path / file.relative_to(other))
    assert root_in(checkpoint_of(path, signing_key=SIGNING_KEY)) == true_root(everything(path))


@pytest.mark.parametrize(("first", "last", "at"), [(257, 512, 300), (769, 800, None)])
def test_events_that_were_swapped_under_a_saved_tree_are_not_signed(path, tmp_path, first, last, at):
    other = fill(shutil.copytree(fill(path, 100), tmp_path / "other"), 700)
    checkpoint_of(fill(path, 700), signing_key=SIGNING_KEY)
    with raw_rows(other) as source, raw_rows(path) as target:
        for key in map(record_key, range(first, last + 1)):
            target.put(key, source.get(key))
    (path / "head").unlink()
    with pytest.raises(IntegrityError, match=f"Event {first} does not follow"):
        checkpoint_of(path, at, SIGNING_KEY)


def test_a_damaged_event_cannot_be_proved(path):
    checkpoint = checkpoint_of(fill(path, 600))
    edit_record(path, 7, flip_last_bit)
    with EventStore(path) as store, pytest.raises(IntegrityError, match="Event 7 does not match"):
        store.prove(7, checkpoint=checkpoint)


def test_the_commands_save_the_tree_and_a_read_only_handle_does_not(path):
    expected = checkpoint_of(fill(path, 300), readonly=True)
    assert cache_files(path) == []
    assert (cli("checkpoint", path).stdout, len(cache_files(path))) == (expected, 1)


def test_a_bad_signing_key_is_refused_before_the_log_is_read(path, decoded):
    with EventStore(fill(path, 300)) as store:
        decoded.clear()
        with pytest.raises(InvalidInputError, match="not a signing key"):
            store.checkpoint(signing_key=PUBLIC_KEY)
    assert set(decoded) == {300}


def test_the_saved_tree_outlives_an_erasure_and_its_purge(path, decoded):
    with EventStore(fill(path, 600)) as store:
        store.checkpoint(signing_key=SIGNING_KEY)
        store.erase("default", "k1")
    decoded.clear()
    checkpoint = checkpoint_of(path, signing_key=SIGNING_KEY)
    assert (min(decoded), root_in(checkpoint)) == (512, true_root(everything(path)))


@pytest.mark.parametrize("added", [0, 298, 400])
def test_an_open_handle_signs_the_new_history_after_a_repair_from_an_older_backup(path, tmp_path, added):
    with EventStore(fill(path, 300)) as store:
        store.backup(tmp_path / "backup")
        store.append([note()] * 300)
        lost = store.checkpoint(signing_key=SIGNING_KEY)
        code = """
            from eventstore import repair
            for name in "volume-1/data.mdb", "head":
                os.unlink(f"{path}/{name}")
            open(f"{path}/volume-1/data.mdb", "x").close()
            repair(path, backup=sys.argv[2], accept_loss=True)
        """
        run_python(code, path, tmp_path / "backup")
        store.append([note()] * added)
        with pytest.raises(IntegrityError, match="does not begin with"):
            store.prove(5, checkpoint=lost)
        assert root_in(store.checkpoint(signing_key=SIGNING_KEY)) == true_root(store.read())


def test_no_thread_uses_a_tree_that_another_is_growing(path, monkeypatch):
    """One thread has taken the tree when a second begins to grow it. It then hands it on, for a third to grow too."""
    run, leaf_hash, has_taken, is_growing, may_go_on = tree._run, tree.leaf_hash, Event(), Event(), Event()

    def slow_run(subtree, size, *rest):
        if size == 1 and not has_taken.is_set():
            has_taken.set()
            is_growing.wait(0.2)
        return run(subtree, size, *rest)

    def slow_leaf_hash(data):
        if not is_growing.is_set():
            is_growing.set()
            may_go_on.wait(0.2)
        return leaf_hash(data)

    with EventStore(path) as store, ThreadPoolExecutor(2) as pool:
        events = [event for count in (1, 20) for event in store.append([note()] * count)]
        store.checkpoint(1)
        monkeypatch.setattr(tree, "_run", slow_run)
        monkeypatch.setattr(tree, "leaf_hash", slow_leaf_hash)
        first = pool.submit(store.checkpoint, 1)
        has_taken.wait()
        second = pool.submit(store.checkpoint)
        first.result(), is_growing.wait()
        third = store.checkpoint()
        may_go_on.set()
        assert third == second.result()
        events += store.append([note()])
        assert root_in(store.checkpoint(signing_key=SIGNING_KEY)) == true_root(events)
