import json
import random
import shutil
import signal

import pytest

from eventstore import (
    ConflictError,
    EventStore,
    IntegrityError,
    InvalidInputError,
    Memory,
    NotAStoreError,
    ReadOnlyError,
    check_health,
    promote,
    repair,
)
from eventstore.log import indexes
from eventstore.storage.lmdb.head_file import decode_head
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_archive, import_file
from support import (
    COMMAND,
    SECRET,
    cli,
    cli_json,
    data_file,
    destroy,
    edit_record,
    everything,
    files_holding,
    fill,
    flip_last_bit,
    note,
    python_command,
    raw_rows,
    running,
    seqs,
    verify_independently,
)


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "copy.mem"


def test_a_backup_is_an_incremental_copy_that_can_be_read_but_not_written(store, copy):
    assert store.backup(copy).copied == 0
    for expected in (3, 3, 0):
        store.append([note(key="k")] * expected)
        done = store.backup(copy)
        assert (done.copied, done.head, everything(copy)) == (expected, store.head, list(store.read()))
    with EventStore(copy) as backup:
        assert (backup.log_id, backup.info().role, check_health(backup).ok) == (store.log_id, "backup", True)
        for write in (lambda: backup.append([note()]), lambda: backup.erase("default")):
            with pytest.raises(ReadOnlyError, match="until it is promoted"):
                write()


def test_a_backup_taken_while_others_write_ends_on_a_batch(path, copy):
    code = "store = EventStore(path)\nwhile True: print(store.append([NewEvent(type='t')] * 7)[-1].seq, flush=True)"
    with running(python_command(code, path)) as writer:
        for _ in range(5):
            acknowledged = int(writer.stdout.readline())
            with EventStore(path, readonly=True) as store:
                seq = store.backup(copy).head.seq
            assert (seq % 7, seq >= acknowledged) == (0, True)
    assert everything(copy) == everything(path)[:seq]


def test_a_backup_applies_erasures_at_its_next_run(store, copy):
    store.append([note("secret", namespace="a"), note("kept")])
    store.backup(copy)
    store.append([note("secret too", namespace="a")])
    store.erase("a", purge=False)
    assert (store.backup(copy).purged, store.backup(copy).purged) == (True, False)
    assert (files_holding(copy, "secret", "kept"), everything(copy)) == (["kept"], list(store.read(placeholders=True)))
    assert verify_independently(copy).stderr == ""


def test_a_backup_that_stopped_before_an_erasure_holds_it_as_pending(store, copy, monkeypatch):
    for name in "ab":
        store.append([note(namespace=name)])
    store.erase("a")
    monkeypatch.setattr("eventstore.log.copy._EVENTS_PER_COMMIT", 2)
    with pytest.raises(ZeroDivisionError):
        store.backup(copy, progress=lambda *_: 1 / 0)
    report = check_health(copy)
    assert (report.ok, report.trust_level, report.total) == (True, "none", 2)
    shutil.copytree(copy, copy.with_name("promoted"))
    with pytest.raises(IntegrityError, match="Events 1 are marked as erased"):
        promote(copy.with_name("promoted"))
    assert promote(copy.with_name("promoted"), accept_loss=True).erased == [(1, 1)]
    assert (check_health(copy.with_name("promoted")).erased, store.backup(copy).copied) == (1, 2)


def test_a_backup_refuses_another_log_a_live_store_and_a_diverged_history(path, copy, tmp_path):
    shutil.copytree(fill(path, 2), tmp_path / "twin")
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers" / "thesis").touch()
    with EventStore(path) as store, EventStore(tmp_path / "twin") as twin, EventStore(tmp_path / "other") as other:
        store.append([note()])
        store.backup(copy)
        for source, target, problem in (
            (other, copy, "another log"),
            (store, twin.path, "live store"),
            (twin, copy, "ahead"),
        ):
            with pytest.raises(ConflictError, match=problem):
                source.backup(target)
        twin.append([note()] * 2)
        with pytest.raises(ConflictError, match="diverged"):
            twin.backup(copy)
        with pytest.raises(NotAStoreError, match="thesis"):
            store.backup(tmp_path / "papers")
        with pytest.raises(InvalidInputError, match="outside"):
            store.backup(path / "inner")
    assert everything(copy) == everything(path)


def test_damage_is_not_copied(path, copy):
    edit_record(fill(path, 20), 15, flip_last_bit)
    with EventStore(path) as store:
        for make in (store.backup, store.fork, lambda file: export_file(store, file)):
            with pytest.raises(IntegrityError, match="Event 15"):
                make(copy)
            shutil.rmtree(copy, ignore_errors=make != store.backup)
            assert not copy.exists()


def test_a_backup_carries_seals_and_follows_a_new_secret(path, copy):
    with EventStore(fill(path, 3)) as store:
        store.backup(copy)
        for secret in (SECRET, SECRET.upper()):
            store.seal(secret)
            if secret != SECRET:
                with EventStore(path) as without, pytest.raises(ConflictError, match="Give the store's secret"):
                    without.backup(copy)
            store.backup(copy)
            assert check_health(copy, secret=secret).trust_level == "sealed"


def test_a_backup_keeps_what_the_store_has_lost_and_gets_what_it_has_found_again(path, copy):
    later = copy.with_name("later")
    with EventStore(fill(path, 20)) as store:
        store.backup(copy)
    destroy(path, 5)
    repair(path, accept_loss=True)
    with EventStore(path) as store:
        store.backup(later)
        store.seal(SECRET)
        store.backup(copy)
        assert repair(path, copy, secret=SECRET).restored == [(5, 5)]
        store.backup(later)
    assert (everything(later), check_health(later, secret=SECRET).state) == (everything(path), "repaired")


def test_an_export_overwrites_neither_the_store_nor_its_witness(path, tmp_path):
    with EventStore(path, witness=tmp_path / "witness") as store:
        for target in (path / "head", tmp_path / "witness"):
            with pytest.raises(InvalidInputError):
                export_file(store, target)
        assert check_health(store).ok


def test_backup_follows_until_interrupted(path, copy):
    with running([COMMAND, "backup", fill(path, 2), copy, "--follow", "--json"]) as process:
        assert json.loads(process.stdout.readline())["copied"] == 2
        cli("put", path, "k", "v")
        assert json.loads(process.stdout.readline())["head"]["seq"] == 3
        process.send_signal(signal.SIGINT)
        assert (process.wait(), cli("get", copy, "k").stdout) == (0, "v\n")


def test_a_current_backup_is_promoted_as_it_is(path, copy, tmp_path):
    witness = tmp_path / "witness"
    with EventStore(fill(path, 5), witness=witness) as store:
        head = store.backup(copy).head
    assert promote(copy, dry_run=True).was_sound == promote(copy, witness=witness).was_sound is True
    with EventStore(copy, witness=witness) as store:
        assert store.append([note()])[0].prev_hash == head.hash
    with pytest.raises(ConflictError, match="live store already"):
        promote(copy)
    with pytest.raises(IntegrityError, match="rolled back"):
        EventStore(path, witness=witness)


def test_the_whole_restore_with_a_witness_that_is_ahead_and_an_erasure_since(path, copy, tmp_path):
    options = {"secret": SECRET, "witness": tmp_path / "witness"}
    with EventStore(path, **options) as store:
        Memory(store, "users/bob").put("illness", "BOBSECRET")
        Memory(store, "users/alice").put("home", "Paris")
        early, old_id = store.checkpoint(), store.log_id
        store.backup(copy)
        Memory(store, "users/alice").put("home", "Oslo")
        store.erase("users/bob")
        late = store.checkpoint()
    shutil.rmtree(path)
    with pytest.raises(IntegrityError, match="no good copy of 3 of the events: 3-5"):
        promote(copy, **options)
    assert files_holding(copy, "BOBSECRET") == ["BOBSECRET"]
    done = promote(copy, accept_loss=True, **options)
    assert (done.lost, done.erased, done.new_log_id, files_holding(copy, "BOBSECRET", "bob")) == (
        [(3, 5)],
        [(1, 1)],
        True,
        [],
    )
    with EventStore(copy, **options) as store:
        assert (Memory(store, "users/alice").put("pet", "cat").seq, store.log_id != old_id) == (9, True)
        reports = [check_health(store, checkpoint=checkpoint) for checkpoint in (early, late)]
    assert [(report.state, report.faults, report.lost, report.erased) for report in reports] == [
        ("degraded", [], 3, 1)
    ] * 2
    early_phase, late_phase = ({phase.name: phase for phase in report.phases}["checkpoint"] for report in reports)
    assert (early_phase.verdict, "unprovable" in late_phase.note) == ("passed", True)
    assert verify_independently(copy, SECRET).stderr == ""


def test_a_fork_has_the_history_up_to_a_point_and_goes_its_own_way(store, copy):
    store.append([note(namespace="a"), note(namespace="b")])
    store.append([note(namespace="b")])
    with store.fork(copy, at=1) as fork:
        assert (list(fork.read()), fork.log_id != store.log_id) == (list(store.read(until=2)), True)
        assert (fork.append([note()])[0].seq, store.head.seq) == (3, 3)
    with pytest.raises(ConflictError, match="already"):
        store.fork(copy)
    store.erase("a")
    store.seal(SECRET)
    with store.fork(copy.with_name("later"), at=3) as fork:
        assert [(event.seq, event.type) for event in fork.read(after=2)] == [(3, "note"), (4, "eventstore.erasure")]
        report = check_health(fork)
        assert (report.trust_level, report.erased, report.unfinished_purge) == ("sealed", 1, False)


def test_a_fork_records_a_loss_that_was_accepted_after_its_point(path, copy):
    destroy(fill(path, 20), 5)
    repair(path, accept_loss=True)
    assert cli_json("fork", path, copy, "--at", "10")[0]["head"]["seq"] == 11
    assert (check_health(copy).lost, check_health(copy).faults) == (1, [])


@pytest.fixture
def archive(path, tmp_path):
    with EventStore(path, secret=SECRET) as store:
        store.append([note(b"\xff", namespace="a"), note(namespace="b"), note("é", key="k")])
        store.erase("b")
        assert export_file(store, tmp_path / "log.jsonl").exported == 5
    return tmp_path / "log.jsonl"


@pytest.mark.parametrize("save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n")])
def test_an_archive_moves_a_whole_log_with_its_hashes_and_seals(path, archive, copy, save):
    archive.write_text(save(archive.read_text()), newline="")
    assert "is sound, with 5 events" in cli("import", copy, archive, "--dry-run").stdout
    assert (copy.exists(), import_archive(copy, archive, secret=SECRET).seq) == (False, 5)
    with EventStore(copy, secret=SECRET) as moved, EventStore(path) as store:
        assert (everything(copy), moved.log_id, seqs(moved.append([note()]))) == (everything(path), store.log_id, [6])
        with pytest.raises(InvalidInputError, match="import_archive"):
            import_file(moved, archive)
    assert "already" in cli("import", copy, archive, exit_code=1).stderr


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (lambda lines: lines[:-1], "ends at event 4"),
        (lambda lines: lines[:2] + lines[3:], "Line 3 is damaged"),
        (lambda lines: [*lines[:3], lines[3][:-12] + 'AAAAAAAA"}\n', *lines[4:]], "Line 4 is damaged"),
        (lambda lines: [*lines[:-1], lines[-1][:30]], "Line 6, column"),
        (lambda lines: [lines[0].replace(":1,", ":3,"), *lines[1:]], "version 3"),
    ],
)
def test_a_damaged_archive_makes_no_store(archive, copy, edit, problem):
    archive.write_text("".join(edit(archive.read_text().splitlines(keepends=True))))
    assert problem in cli("import", copy, archive, exit_code=1).stderr
    assert not copy.exists()


def test_an_archive_with_other_seals_is_refused(archive, copy):
    with pytest.raises(InvalidInputError, match="another secret"):
        import_archive(copy, archive, secret=SECRET.upper())
    assert not copy.exists()


def index_rows(path):
    with raw_rows(path) as rows:
        return [row for row in rows.cursor() if row[0][:1] in indexes.TABLES]


@pytest.mark.parametrize("max_buffered", [7, 10_000])
def test_a_copy_has_the_index_rows_of_its_source_however_long_they_waited(path, tmp_path, monkeypatch, max_buffered):
    monkeypatch.setattr("eventstore.log.copy._EVENTS_PER_COMMIT", 11)
    monkeypatch.setattr("eventstore.log.copy._ROWS_PER_COMMIT", 5)
    monkeypatch.setattr("eventstore.log.copy.MAX_BUFFERED_POSTINGS", max_buffered)
    monkeypatch.setattr("eventstore.admin.backup.MIN_EVENTS_FOR_BULK_LOAD", 100)
    rng = random.Random(max_buffered)
    with EventStore(path) as store:
        for number in range(40):
            namespaces = rng.choice([["a/b"], ["a", "a/b", "c"]])
            events = [
                note(
                    namespace=rng.choice(namespaces),
                    key=rng.choice([None, "hot", "hot", f"k{number % 5}"]),
                    valid_from=rng.choice([None, f"{rng.randint(2000, 2020)}-01-01"]),
                )
                for _ in range(rng.randint(1, 20))
            ]
            store.append(events, idempotency_key=f"once-{number}")
            if number == 25:
                store.erase("c", purge=False)
        store.fork(tmp_path / "fork").close()
        assert store.backup(tmp_path / "backup").copied == (head := store.head).seq
    expected = index_rows(path)
    with EventStore(path) as store:
        assert store.purge()
    assert [index_rows(each) for each in (path, tmp_path / "fork", tmp_path / "backup")] == [expected] * 3
    assert data_file(tmp_path / "backup").parent.name == "volume-2"
    assert decode_head((tmp_path / "backup" / "head").read_bytes())[1] == head
    with EventStore(tmp_path / "backup") as backup, pytest.raises(ReadOnlyError):
        backup.append([note()])


def test_a_large_first_backup_that_is_interrupted_stays_empty_and_can_be_run_again(path, copy, monkeypatch):
    monkeypatch.setattr("eventstore.admin.backup.MIN_EVENTS_FOR_BULK_LOAD", 10)
    monkeypatch.setattr("eventstore.log.copy._EVENTS_PER_COMMIT", 10)
    with EventStore(fill(path, 50)) as store:
        with pytest.raises(ZeroDivisionError):
            store.backup(copy, progress=lambda done, _: 1 / (done - 30))
        assert (check_health(copy).ok, check_health(copy).total) == (True, 0)
        assert store.backup(copy).head == store.head
    assert check_health(copy).healthy == 50


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_backup_applies_a_large_erasure_in_a_fresh_volume(path, copy, monkeypatch, is_interrupted):
    monkeypatch.setattr("eventstore.admin.backup.MIN_EVENTS_FOR_BULK_LOAD", 10)
    with EventStore(path) as store:
        store.append([note(f"secret-{n % 3}", namespace=f"n{n % 3}", key="k") for n in range(45)])
        store.backup(copy)
        store.append([note("secret-0", namespace="n0")])
        store.erase("n0")
        store.erase("n2")
        if is_interrupted:
            with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
                patch.setattr("eventstore.admin.backup.extend_table", lambda *_: 1 / 0)
                store.backup(copy)
            assert files_holding(copy, "secret-0", "secret-1", "secret-2") == ["secret-1"]
        assert store.backup(copy).purged != is_interrupted
    assert files_holding(copy, "secret-0", "secret-1", "secret-2") == ["secret-1"]
    assert (everything(copy), index_rows(copy)) == (everything(path), index_rows(path))
    assert check_health(copy).trust_level == "chain"
