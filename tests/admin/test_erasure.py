import os
import random
from collections import namedtuple

import pytest

from eventstore import (
    Beliefs,
    ConflictError,
    Continuity,
    EventStore,
    IntegrityError,
    Memory,
    ReadOnlyError,
    StorageError,
    Traces,
    check_health,
    project,
    why,
)
from eventstore.admin import purge
from eventstore.format import records
from eventstore.tools.importers import import_file
from eventstore.util.spans import seqs_in
from support import (
    START,
    cli,
    cli_json,
    data_file,
    edit_record,
    failed,
    files_holding,
    fill,
    flip_last_bit,
    keys,
    note,
    python_command,
    run_python,
    running,
    seqs,
    values,
    verify_independently,
)


class Values:
    name, version = "values", 1

    def initial(self):
        return []

    def apply(self, state, event):
        state.append(event.data)


def test_a_namespace_and_all_below_it_are_gone_at_once_and_the_chain_stays(store):
    names = ["users/bob", "users/bobby", "users/bob/pets", "users", "users/bob"]
    events = store.append([note(name, namespace=name, key="k") for name in names], idempotency_key="once")
    checkpoint, _ = store.checkpoint(), project(store, Values())
    assert (store.erase("users/bob", dry_run=True).spans, store.head.seq) == ([(1, 1), (3, 3), (5, 5)], 5)
    done = store.erase("users/bob", purge=False, actor="dpo", reason="request 17")
    assert (done.seq, done.events, done.by_namespace) == (7, 3, {"users/bob": 2, "users/bob/pets": 1})
    assert (seqs(store.read()), seqs(store.read(namespace="users")), store.namespaces()) == (
        [2, 4, 6, 7],
        [2, 4],
        ["users", "users/bobby"],
    )
    assert project(store, Values())[:2] == ["users/bobby", "users"]
    first, *_, request, account = store.read(placeholders=True)
    assert (first.is_placeholder, first.type, first.hash, first.data) == (
        True,
        "eventstore.erased",
        events[0].hash,
        {"by": 7},
    )
    assert (request.actor, request.reason, account.actor, account.data) == (
        "dpo",
        "request 17",
        None,
        {"erased": [[1, 1], [3, 3], [5, 5]]},
    )
    assert store.checkpoint(5) == checkpoint
    again = store.append(
        [note(namespace="users/bob", key="k")], expect={("users/bob", None): 0}, idempotency_key="once"
    )
    assert (seqs(again), store.erase("nobody").seq, store.erase(".log").events) == ([8], None, 0)
    assert (store.erase(".requests").events, store.purge()) == (1, False)


def test_no_file_holds_an_erased_namespace_though_another_process_writes_throughout(path):
    rng = random.Random(0)
    with EventStore(path) as store:
        code = """
            memory = Memory(EventStore(path), "users/alice")
            while True:
                print(memory.put("k", "x" * 300).seq, flush=True)
        """
        with running(python_command(code, path)) as writer:
            acknowledged = [int(writer.stdout.readline())]
            bob = Memory(store, "users/BOBNAME", actor="BOBACTOR", run="BOBRUN")
            for number in range(150):
                size = rng.choice([20, 200, 2000, 4000])
                bob.put(
                    f"BOBKEY{number % 40}",
                    ("BOBVALUE" * size)[:size],
                    reason="BOBREASON",
                    idempotency_key=f"BOBONCE{number}",
                )
                bob.add_message("BOBSAID this", conversation="BOBTALK")
            Continuity(bob).handover("BOBNOTES")
            bob.context(conversation="BOBTALK"), project(store, Values())
            secrets = [
                f"BOB{word}"
                for word in ("NAME", "ACTOR", "RUN", "KEY", "VALUE", "REASON", "ONCE", "SAID", "TALK", "NOTES")
            ]
            checkpoint = store.checkpoint()
            assert files_holding(data_file(path).with_name("caches"), "BOBVALUE", "BOBKEY") == ["BOBVALUE", "BOBKEY"]
            assert files_holding(path, *secrets) == secrets
            purged_at = store.erase("users/BOBNAME").seq
            while acknowledged[-1] < purged_at + 20:
                acknowledged.append(int(writer.stdout.readline()))
            assert files_holding(path, *secrets) == []
        assert set(acknowledged) <= set(seqs(store.read(namespace="users/alice")))
        report = check_health(store, checkpoint=checkpoint)
    assert (report.state, report.trust_level, report.erased, report.unfinished_purge) == (
        "healthy",
        "witnessed",
        304,
        False,
    )
    assert verify_independently(path).stderr == ""


def test_what_copies_an_erased_key_goes_with_it_and_no_old_value_comes_back(store, memory):
    memory.configure(decay=0.1)
    memory.put("home", "old home")
    for key in ("city", "town"):
        memory.put(key, "Oslo")
    Beliefs(memory).merge(["home", "city", "town"], "home", "Oslo")
    said = [memory.add_message(text) for text in ("a", "secret", "c")]
    [summary] = memory.maintain().summaries
    memory.touch(said[1].key)
    cited = memory.put("cites", 1, causes=[said[1], memory.record(memory.context())])
    store.erase("users/alice", "city")
    assert (memory.history("home"), memory.get("town"), len(memory.history("town"))) == ([], None, 2)
    assert store.erase("users/alice", said[1].key).spans == [(said[1].seq,) * 2, (summary.seq,) * 2]
    assert values(piece.entry for piece in memory.context().pieces) == [1, "a", "c"]
    assert why(store, cited).causes[0].event.type == "eventstore.erased"
    assert [gone.why for gone in memory.departures()] == ["merged"]


def test_a_copy_takes_the_older_versions_of_its_key_and_their_copies_too(store):
    [older] = store.append([note(key="b")])
    store.append([note(key="c", sources=[older]), note(key="a")])
    store.append([note(key="b", sources=[3]), note(key="b"), note(key="d", causes=[3])])
    assert store.erase("default", "a").spans == [(1, 4)]


def test_derived_also_takes_the_keys_that_came_from_it(store, memory):
    memory.put("answer", "before")
    secret = memory.put("secret", 1)
    receipt = memory.record(memory.context())
    answer = memory.put("answer", 2, causes=[receipt])
    memory.put("answer", "after")
    Memory(store, "team").put("report", 3, causes=[answer])
    Traces(memory).record("q", "execute", "used it", causes=[secret])
    memory.put("other", 4)
    alone = store.erase("users/alice", "secret", dry_run=True)
    assert (alone.events, alone.derived, alone.exposed) == (1, [(7, 7)], [(4, 4), (6, 6)])
    done = store.erase("users/alice", "secret", derived=True)
    assert (done.spans, done.derived, done.exposed) == ([(1, 2), (4, 5), (7, 7)], [], [(6, 6)])
    assert (keys(memory.entries()), seqs(store.read(type="memory.receipt"))) == (["other"], [receipt.seq])


@pytest.mark.parametrize("key", [None, "illness"])
def test_erasure_does_not_cross_a_receipt_into_another_namespace(store, memory, key):
    team, bob = Memory(store, "team"), Memory(store, "users/bob")
    illness = memory.put("illness", "flu")
    absent = team.put("absent", "Alice has the flu", causes=[illness])
    guess = team.put("guess", "Written with her prompt", causes=[memory.record(memory.context())])
    own = [bob.put("cover", "Covers for Alice", causes=[bob.record(team.search("flu"))])]
    for turn in range(5):
        own.append(bob.put(f"fact{turn}", turn, causes=[bob.record(bob.context()), own[-1]]))
    before = list(store.read(namespace="users/bob"))
    done = store.erase("users/alice", key, derived=True)
    assert (list(store.read(namespace="users/bob")), team.entries()) == (before, [guess])
    assert (absent.seq in seqs_in(done.spans), list(seqs_in(done.exposed))) == (True, seqs([guess, *own]))
    assert "exposed" in done.out_of_reach[0]


def test_erasing_a_key_reports_what_it_cites_and_can_take_that_along(path):
    with EventStore(path) as store:
        memory, beliefs = Memory(store), Beliefs(Memory(store))
        memory.configure(decay=0.1)
        said = [memory.add_message(text) for text in ("I have ASTHMA.", "Trains are nice.", "It is ASTHMA, yes.")]
        rule = memory.put("rule", "Note illnesses")
        first, second = memory.put("a", "ASTHMA", causes=[said[0], rule]), memory.put("b", "lungs")
        beliefs.merge(["a", "b"], "illness", "ASTHMA")
        beliefs.confirm("illness", [said[2]])
        memory.delete(said[2].key)
        memory.maintain()
        done = store.erase("default", "illness", dry_run=True)
        assert (done.events, list(seqs_in(done.cited))) == (2, seqs([said[0], said[2], first, second]))
        assert "--cited" in cli("erase", path, "-n", "default", "--key", "illness", "--dry-run").stdout
        assert cli_json("erase", path, "-n", "default", "--key", "illness", "--cited", "--yes")[0]["cited"] == []
        assert (files_holding(path, "ASTHMA"), memory.entries()) == ([], [said[1], rule])


@pytest.mark.parametrize("seed", range(3))
def test_the_indexes_stay_what_the_remaining_events_give(path, seed):
    rng, names = random.Random(seed), ["a", "a/b", "a/b/c", "d"]
    with EventStore(path) as store:
        for _ in range(6):
            for _ in range(20):
                fields = {
                    "namespace": rng.choice(names),
                    "key": rng.choice([None, "k", "l" * 99]),
                    "valid_from": rng.choice([None, START]),
                }
                sources = rng.sample(list(store.read()), 1) if store.head.seq and rng.random() < 0.1 else []
                store.append([note(sources=sources, **fields)] * rng.choice([1, 40]), idempotency_key=str(rng.random()))
            store.erase(rng.choice(names), rng.choice([None, "k"]), purge=False)
    assert (verify_independently(path).stderr, check_health(path).faults) == ("", [])


def test_many_scattered_events_are_recorded_in_several_events(store):
    store.append([note(namespace="ab"[number % 2]) for number in range(2100)])
    assert (store.erase("a").events, len(list(store.read(type="eventstore.erasure")))) == (1050, 2)
    assert len(list(store.read(until=2100))) == 1050


def test_a_read_in_progress_skips_what_is_erased_under_it(store):
    store.append([note(namespace="a", key="k")] * 100)
    readers = [store.read(), store.read(namespace="a"), store.read(namespace="a", key="k")]
    assert [next(reader).seq for reader in readers] == [1, 1, 1]
    store.erase("a")
    assert [seqs(reader) for reader in readers] == [[2, 3, 4]] * 3


def test_what_is_written_or_erased_during_a_purge_is_not_missed(path, monkeypatch):
    catch_up, done = purge.catch_up, []
    with EventStore(path) as store:
        store.append([note(f"secret-{name}", namespace=name) for name in "ab"])

        def interfering(*arguments):
            copied = catch_up(*arguments)
            if not done:
                done.append(store.erase("b", purge=False))
                store.append([note("meanwhile")])
            return copied

        monkeypatch.setattr(purge, "catch_up", interfering)
        store.erase("a")
        assert files_holding(path, "secret-a", "secret-b", "meanwhile") == ["meanwhile"]


def test_processes_that_open_and_verify_during_purges_are_not_disturbed(path):
    fill(path, 50)
    code = """
        while not os.path.exists(path + ".stop"):
            with EventStore(path, readonly=True) as store:
                assert len(list(store.read(namespace="default"))) == 50
            print(flush=True)
    """
    with running(python_command(code, path)) as reader, EventStore(path) as store:
        for _ in range(25):
            reader.stdout.readline()
            store.append([note(namespace="gone")])
            store.erase("gone")
        path.with_suffix(".mem.stop").touch()
        assert (reader.communicate()[1], reader.returncode) == ("", 0)
        store.append([note(namespace="gone")])
        assert check_health(store, progress=lambda *_: store.erase("gone")).faults == []


def test_a_purge_without_room_says_so_and_health_remembers_it(path, monkeypatch):
    with EventStore(path) as store:
        store.append([note("secret")])
        with monkeypatch.context() as patch:
            patch.setattr(os, "statvfs", lambda _: namedtuple("Disk", "f_bavail f_frsize")(1, 1000))
            with pytest.raises(StorageError, match=r"hidden its events, but they are not purged.*1,000 are free"):
                store.erase("default")
        report = check_health(store)
        assert (report.ok, report.unfinished_purge, files_holding(path, "secret")) == (True, True, ["secret"])
        assert (store.purge(), check_health(store).warnings, files_holding(path, "secret")) == (True, [], [])


def test_an_erasure_whose_purge_meets_damage_says_that_it_took_place(path):
    with EventStore(fill(path, 20)) as store:
        store.append([note(namespace="bob")])
    edit_record(path, 6, flip_last_bit)
    told = cli("erase", path, "-n", "bob", "--yes", exit_code=1).stderr
    assert "hidden its events, but they are not purged. Event 6 does not match" in told


def test_a_damaged_manifest_does_not_make_a_purge_delete_the_only_volume(path):
    with EventStore(fill(path, 5)) as store:
        manifest, before = path / "store.json", os.stat(path / "store.json")
        manifest.write_text(manifest.read_text().replace("volume-1", "volume-3"))
        for times in ((before.st_atime_ns, before.st_mtime_ns), (1, 1)):
            os.utime(manifest, ns=times)
            with pytest.raises(IntegrityError):
                store.purge()
    assert (path / "volume-1" / "data.mdb").exists()


def test_nothing_may_copy_what_has_been_erased(store):
    store.append([note()])
    store.erase("default")
    with pytest.raises(ConflictError, match="Event 1 has been erased"):
        store.append([note(sources=[1])])
    assert store.append([note(causes=[1])])[0].causes == (1,)


@pytest.mark.parametrize("by", [0, 2, 4, 99])
def test_a_missing_body_that_no_erasure_covers_is_damage(path, by):
    with EventStore(path) as store:
        store.append([note(namespace="a"), note(namespace="b", key="k")])
        store.erase("a")
    edit_record(path, 2, lambda record: records.as_erased(record, by))
    assert failed(check_health(path)) == {"accounts": [2]}
    with EventStore(path) as store:
        for read in (store.read, lambda: store.read(namespace="b"), lambda: [Memory(store, "b").get("k")]):
            with pytest.raises(IntegrityError) as raised:
                list(read())
            assert raised.value.seq == 2


def test_an_import_after_an_erasure_writes_again(store, tmp_path):
    def load(*texts):
        (tmp_path / "chat").write_text("".join(f'{{"role": "user", "content": "{text}"}}\n' for text in texts))
        return import_file(store, tmp_path / "chat").added

    load(*"abc")
    store.erase("default", "message/000000000001")
    assert (load(*"bcd"), load(*"abc"), load(*"abc")) == (3, 3, 0)


@pytest.mark.skipif(os.geteuid() != 0, reason="It takes root to work on another user's store")
def test_a_purge_by_root_leaves_the_store_to_its_owner(path):
    fill(path, 5)
    for file in (path, *path.rglob("*")):
        os.chown(file, 1234, 1234)
    run_python("EventStore(path).erase('default')", path)
    assert {(file.stat().st_uid, file.stat().st_mode & 0o77) for file in path.rglob("*")} == {(1234, 0)}


def test_the_command_asks_first_and_names_what_is_out_of_reach(path):
    fill(path, 5)
    assert "--yes" in cli("erase", path, "-n", "default", exit_code=2).stderr
    assert "Say what to erase" in cli("erase", path, "--yes", exit_code=2).stderr
    assert "Nothing in namespace 'typo'" in cli("erase", path, "-n", "typo", "--yes", exit_code=1).stderr
    assert cli_json("erase", path, "-n", "default", "--key", "k1", "--dry-run")[0]["spans"] == [[2, 2]]
    with pytest.raises(ReadOnlyError), EventStore(path, readonly=True) as store:
        store.erase("default")
    told = cli("erase", path, "-n", "default", "--yes", "--no-purge").stdout
    assert all(word in told for word in ("Erased 5 events", "until a purge", "Forks", "Backups"))
    assert [cli("purge", path).stdout for _ in range(2)] == ["Purged.\n", "There is nothing to purge.\n"]
    assert cli("log", path, "--placeholders").stdout.count("erased, as #7 records") == 5


@pytest.mark.parametrize("job", ["purge", "backup"])
def test_a_copy_keeps_an_idempotency_key_that_was_used_again_after_an_erasure(path, tmp_path, job):
    def write(value):
        return store.append([note(value, namespace="bob")], idempotency_key="once")[0].seq

    def meanwhile(done, total):
        if done == total and not seqs:
            store.erase("bob", purge=False)
            seqs.append(write("new"))
        elif done == total:
            seqs.append(write("new"))

    seqs = []
    with EventStore(path) as store:
        write("old")
        store.append([note(namespace="other")])
        store.erase("other", purge=False)
        if job == "purge":
            store.purge(progress=meanwhile)
        else:
            store.backup(path := tmp_path / "copy")
            meanwhile(1, 1)
            store.backup(path)
        assert {*seqs} == {write("new")}
    assert check_health(path).faults == []


def test_a_summary_that_an_erased_key_cites_is_reported_with_its_messages(store, memory):
    memory.configure(decay=0.1)
    said = [memory.add_message(text) for text in ("I have asthma.", "b", "c")]
    [summary] = memory.maintain().summaries
    memory.put("illness", "asthma", causes=[summary])
    assert list(seqs_in(store.erase(memory.namespace, "illness", dry_run=True).cited)) == seqs([*said, summary])
    store.erase(memory.namespace, "illness", cited=True)
    assert memory.history() == []
