"""Importing the files of LangGraph's SqliteSaver."""

import asyncio
import json
import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import msgpack
import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

from eventstore import EventStore, InvalidInputError, Memory, NotAWriterError, erase_before, revert
from eventstore.tools.adapters.langgraph import LangGraphSaver
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from moving import chat, everything_in, orders, said, say, sqlite_saver, states, tally, thread
from support import files_holding, peak_heap

pytestmark = pytest.mark.in_ram


@pytest.fixture
def file(tmp_path):
    return tmp_path / "old.bin"


@pytest.fixture
def old(file):
    with sqlite_saver(file) as saver:
        yield saver


@pytest.fixture
def here(clock):
    with EventStore.in_memory(clock=clock) as store:
        yield store


def test_every_checkpoint_and_write_arrives_as_it_was(store, file, old):
    say(old, "one", "two", config=thread("a/b%", user_id="kim"))
    chat(old).invoke({"messages": [("user", "fork")]}, list(old.list(thread("a/b%")))[3].config)
    orders(old).invoke({"steps": ["new"]}, thread())

    result = import_file(store, file)

    assert (result.format, result.namespace, result.added) == ("sqlite", "langgraph", len(everything_in(old)))
    assert everything_in(LangGraphSaver(store)) == everything_in(old)
    assert len(list(LangGraphSaver(store).list(None, filter={"user_id": "kim"}))) == 6
    head = store.head
    again = import_file(store, file)
    assert (again.added, again.already_present, store.head) == (0, result.added, head)


def test_an_interrupted_subgraph_resumes_and_no_finished_task_runs_again(here, file, old):
    orders(old).invoke({"steps": ["new"]}, thread())
    orders(old).invoke(Command(resume="yes"), thread())
    import_file(here, file, "users/kim")
    graph = orders(LangGraphSaver(here, "users/kim"), ran := [])

    assert [each.value for each in graph.get_state(thread()).interrupts] == ["sure?"]
    final = graph.invoke(Command(resume="quite"), thread())

    assert (ran, final["answers"]) == ([], ["yes", "quite"])
    assert final == orders(old).invoke(Command(resume="quite"), thread())


def test_a_delta_channel_has_the_same_value_at_every_checkpoint(here, file, old):
    for turn in range(6):
        tally(old).invoke({"steps": [turn]}, thread())
    import_file(here, file)
    graph = tally(LangGraphSaver(here))
    assert states(graph) == states(tally(old))
    assert graph.invoke({"steps": ["x"]}, thread()) == tally(old).invoke({"steps": ["x"]}, thread())


def test_the_async_savers_file_is_the_same(here, file):
    async def write():
        async with AsyncSqliteSaver.from_conn_string(str(file)) as saver:
            await chat(saver).ainvoke({"messages": [("user", "hello")]}, thread())

    asyncio.run(write())
    import_file(here, file)
    assert said(LangGraphSaver(here)) == ["hello"]


def test_an_old_file_with_json_and_without_task_paths_resumes(here, file, old):
    message = {"lc": 1, "type": "constructor", "id": ["langchain", "schema", "messages", "HumanMessage"]}
    values = {"messages": [message | {"kwargs": {"content": "hello", "type": "human", "id": "m1"}}]}
    versions = {"messages": f"{1:032}.0123abcd"}
    checkpoint = {"v": 1, "id": "1ef5", "ts": "2024-08-01T10:00:00+00:00", "channel_values": values}
    checkpoint |= {"channel_versions": versions, "versions_seen": {}, "pending_sends": []}
    old.setup()
    old.conn.execute("ALTER TABLE writes DROP COLUMN task_path")
    row = json.dumps(checkpoint).encode(), b'{"source": "loop", "step": 0, "writes": null}'
    old.conn.execute("INSERT INTO checkpoints VALUES ('t', '', '1ef5', NULL, 'json', ?, ?)", row)
    old.conn.execute("INSERT INTO writes VALUES ('t', '', '1ef5', 'task', 0, 'note', 'json', ?)", [b'"kept"'])
    old.conn.commit()

    import_file(here, file)

    saver = LangGraphSaver(here)
    assert saver.get_tuple(thread()).pending_writes == [("task", "note", "kept")]
    say(saver, "again")
    assert [each.content for each in chat(saver).get_state(thread()).values["messages"]][:2] == ["hello", "again"]


def test_a_thread_takes_as_little_space_as_if_the_saver_had_written_it(here, file, old):
    texts = [random.Random(seed).randbytes(500).hex() for seed in range(25)]
    say(old, *texts)
    say(LangGraphSaver(here, "native"), *texts)
    import_file(here, file)

    def size(root):
        return sum(len(repr(event.data)) for event in here.read(namespace=root))

    assert size("langgraph") < 1.2 * size("native")
    before = size("langgraph")
    say(LangGraphSaver(here), "one more")
    assert size("langgraph") - before < before / 10


def test_later_imports_follow_a_thread_through_its_interrupts_and_an_older_file_changes_nothing(here, file, old):
    for number, given in enumerate([{"steps": ["new"]}, Command(resume="yes"), Command(resume="quite")]):
        orders(old).invoke(given, thread())
        assert import_file(here, file).added
        assert everything_in(LangGraphSaver(here)) == everything_in(old)
        old.conn.execute("VACUUM INTO ?", [str(file.with_name(f"backup-{number}"))])
        assert import_file(here, file.with_name("backup-0")).added == 0
    assert orders(LangGraphSaver(here)).get_state(thread()).values["answers"] == ["yes", "quite"]


def test_a_thread_that_went_on_here_is_left_alone_and_others_are_not(here, file, old):
    say(old, "one")
    say(old, "one", config=thread("other"))
    import_file(here, file)
    say(saver := LangGraphSaver(here), "here")
    say(old, "there")
    say(old, "two", config=thread("other"))

    result = import_file(here, file)

    assert (said(saver), said(saver, thread("other")), result.added) == (["one", "here"], ["one", "two"], 3)
    assert "Left out 3 checkpoints of threads that were written or deleted here: t." in result.notes


def test_a_thread_of_the_same_id_that_began_here_is_not_mixed_with_the_files(here, file, old):
    say(saver := LangGraphSaver(here), "here")
    say(old, "there")
    assert import_file(here, file).added == 0
    saver.delete_thread("t")
    assert import_file(here, file).added == 3
    assert said(saver) == ["there"]


@pytest.mark.parametrize("is_pruned_there", [False, True])
def test_a_deleted_thread_does_not_come_back_even_if_it_went_on_in_the_file(here, file, old, is_pruned_there):
    say(old, "secret")
    import_file(here, file)
    (saver := LangGraphSaver(here)).delete_thread("t")
    assert import_file(here, file).added == 0
    say(old, "more")
    if is_pruned_there:
        old.conn.executescript("DELETE FROM checkpoints WHERE json_extract(CAST(metadata AS TEXT), '$.step') < 4")
    assert import_file(here, file).added == 0
    assert list(saver.list(None)) == []


def test_pruned_checkpoints_stay_pruned_and_new_ones_are_added(here, file, old):
    say(old, "one")
    import_file(here, file)
    (saver := LangGraphSaver(here)).prune(["t"])
    say(old, "two")
    assert import_file(here, file).added == 3
    assert (said(saver), len(list(saver.list(None)))) == (["one", "two"], 4)


def test_checkpoints_that_retention_erased_do_not_come_back(here, clock, file, old):
    say(old, "one")
    import_file(here, file)
    clock.move(days=10)
    say(old, "two")
    import_file(here, file)
    erase_before(here, clock.now - timedelta(days=1))
    assert len(list(LangGraphSaver(here).list(None))) == 3
    assert import_file(here, file).added == 0


def test_a_reverted_import_is_gone_and_can_be_made_again(store, file, old):
    orders(old).invoke({"steps": ["new"]}, thread())
    first = import_file(store, file, actor="ops", run="move", reason="leaving SQLite")
    assert {(each.actor, each.run, each.reason) for each in store.read(namespace="langgraph")} == {
        ("ops", "move", "leaving SQLite")
    }
    before = everything_in(old)
    orders(old).invoke(Command(resume="yes"), thread())
    orders(old).invoke(Command(resume="quite"), thread())
    second = import_file(store, file)

    assert revert(store, runs=[second.run]).not_undone == []
    assert everything_in(LangGraphSaver(store)) == before
    revert(store, runs=[first.run])
    assert everything_in(LangGraphSaver(store)) == []

    import_file(store, file)
    assert everything_in(LangGraphSaver(store)) == everything_in(old)


def test_a_revert_of_the_import_keeps_a_thread_that_has_gone_on(here, file, old):
    say(old, "one")
    run = import_file(here, file).run
    say(saver := LangGraphSaver(here), "two")
    assert [each.is_rewound for each in revert(here, runs=[run]).threads] == [False]
    assert said(saver) == ["one", "two"]


class OnlyPickle:
    """A serializer that reads no other format."""

    def dumps_typed(self, value):
        return "pickle", pickle.dumps(value)

    def loads_typed(self, data):
        return pickle.loads(data[1])


ENCRYPTING = EncryptedSerializer.from_pycryptodome_aes(key=b"sixteen byte key")


@pytest.mark.parametrize("serde", [ENCRYPTING, OnlyPickle()], ids=["encrypted", "pickled"])
def test_a_thread_that_only_its_serializer_can_read_moves_and_resumes(here, file, serde):
    saver = LangGraphSaver(here, serde=serde)
    with sqlite_saver(file, serde) as old:
        orders(old).invoke({"steps": ["new"]}, thread("order"))
        for turn in range(4):
            tally(old).invoke({"steps": [turn]}, thread())
        undone = revert(here, runs=[import_file(here, file).run])
        assert everything_in(saver) == []
        revert(here, runs=[undone.run])

        assert (everything_in(saver), import_file(here, file).added) == (everything_in(old), 0)
        assert states(tally(saver)) == states(tally(old))
        saver.copy_thread("t", "copy")
        final = tally(old).invoke({"steps": ["x"]}, thread())
        assert [tally(saver).invoke({"steps": ["x"]}, thread(id)) for id in ("t", "copy")] == [final, final]
    orders(saver).invoke(Command(resume="yes"), thread("order"))
    assert orders(saver).invoke(Command(resume="quite"), thread("order"))["answers"] == ["yes", "quite"]


def test_an_encrypted_thread_stays_hidden_and_outlasts_pruning_export_and_retention(path, clock, file, here):
    with sqlite_saver(file, ENCRYPTING) as old:
        for turn in range(4):
            tally(old).invoke({"steps": [f"diagnosis {turn}"]}, thread())
        final = tally(old).get_state(thread()).values
    with EventStore(path, clock=clock) as store:
        import_file(store, file)
        assert not files_holding(path, "diagnosis")
        (saver := LangGraphSaver(store, serde=ENCRYPTING)).prune(["t"])
        export_file(Memory(store, "langgraph"), file.with_name("export.json"))
        import_file(here, file.with_name("export.json"), "langgraph")
        assert tally(LangGraphSaver(here, serde=ENCRYPTING)).get_state(thread()).values == final
        clock.move(days=10)
        final = tally(saver).invoke({"steps": ["x"]}, thread())
        erase_before(store, clock.now - timedelta(days=1))
        assert tally(saver).get_state(thread()).values == final


def test_nothing_in_the_file_is_unpickled_or_instantiated(here, file, old, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    call = msgpack.ExtType(0, msgpack.packb(["os", "mkdir", str(tmp_path / "instantiated")]))
    say(old, "one")
    for rowid, format, data in [
        (1, "pickle", pickle.dumps(MakesAFolder())),
        (2, "msgpack", msgpack.packb({"channel_values": {"x": call}, "y": call})),
    ]:
        old.conn.execute("UPDATE checkpoints SET type = ?, checkpoint = ? WHERE rowid = ?", [format, data, rowid])
        old.conn.execute("UPDATE writes SET type = ?, value = ? WHERE rowid = ?", [format, data, rowid])
    old.conn.commit()
    assert import_file(here, file).added == 3
    assert [each for each in tmp_path.iterdir() if each.is_dir()] == []


def test_a_turn_that_comes_between_two_batches_is_not_overridden(here, file, old, monkeypatch):
    monkeypatch.setattr("eventstore.tools.ingest.batching.BATCH_RECORDS", 3)
    say(old, "one", "two")
    saver = LangGraphSaver(here)
    import_file(here, file, progress=lambda done, _: done == 3 and say(saver, "here"))
    assert (said(saver), len(list(saver.list(None)))) == (["one", "here"], 6)


def test_two_imports_at_once_add_each_checkpoint_once(here, file, old, monkeypatch):
    monkeypatch.setattr("eventstore.tools.ingest.batching.BATCH_RECORDS", 2)
    say(old, *"abcdef")
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: import_file(here, file, run="same"), range(2)))
    assert sum(each.added for each in results) == len(list(here.read(type="langgraph.checkpoint"))) == 18
    assert everything_in(LangGraphSaver(here)) == everything_in(old)


def test_a_threads_list_of_writers_holds(here, file, old):
    say(old, "one")
    Memory(here, "langgraph/threads/t", actor="app").configure(writers=["app"])
    with pytest.raises(NotAWriterError):
        import_file(here, file)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("checkpoint = substr(checkpoint, 1, 40)", "not a checkpoint in msgpack"),
        ("checkpoint = x'80'", "has no channel_values"),
        ("checkpoint = 'text'", "is not bytes"),
        ("type = NULL", "lacks a type"),
        ("metadata = '[1'", "metadata is not the JSON object"),
        ("thread_id = x'ff'", "thread_id is not text"),
    ],
)
def test_a_bad_row_refuses_the_file_or_is_skipped(here, file, old, damage, cause):
    say(old, "one")
    old.conn.executescript(f"UPDATE checkpoints SET {damage} WHERE rowid = 1")
    with pytest.raises(InvalidInputError, match=f"Checkpoint '.*' of thread .*{cause}.*--skip-bad"):
        import_file(here, file)
    assert everything_in(LangGraphSaver(here)) == []
    result = import_file(here, file, skip_bad=True)
    assert (result.added, result.skipped, said(LangGraphSaver(here))) == (2, 1, ["one"])


def test_memory_does_not_grow_with_the_file(path, file, old, monkeypatch):
    monkeypatch.setattr("eventstore.tools.ingest.batching.BATCH_BYTES", 200_000)
    monkeypatch.setattr("eventstore.tools.formats.sqlite.checkpoints._MAX_SCRATCH_BYTES", 400_000)
    text = random.Random(0).randbytes(20_000).hex()
    say(old, text)
    with EventStore(path) as store:
        import_file(store, file)  # It loads the modules.
        for number in range(40):
            say(old, text, config=thread(str(number)))
        with peak_heap() as peak:
            import_file(store, file)
        assert said(LangGraphSaver(store), thread("39")) == [text]
    assert peak[0] < file.stat().st_size / 3
