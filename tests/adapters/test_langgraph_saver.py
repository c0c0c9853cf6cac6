"""LangGraphSaver against the conformance suite, and call by call."""

import asyncio
import pickle
import random
import threading
from dataclasses import dataclass
from enum import StrEnum
from uuid import uuid4

import pytest
from cryptography.fernet import Fernet
from langchain_core.messages import AIMessage
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from eventstore import (
    ConflictError,
    EventStore,
    IntegrityError,
    InvalidInputError,
    Memory,
    NewerFormatError,
    NewEvent,
    ReadOnlyError,
)
from eventstore.tools.adapters.langgraph import LangGraphSaver
from support import cli, files_holding

LONG = random.Random(0).randbytes(20_000).hex()


def at(thread_id="t", checkpoint_id=None, checkpoint_ns="", **keys):
    place = {"thread_id": thread_id, "checkpoint_ns": checkpoint_ns, "checkpoint_id": checkpoint_id}
    return {"configurable": place | keys}


def put(saver, config, checkpoint_id=None, metadata=None, **values):
    versions = dict.fromkeys(values, 1)
    checkpoint = generate_checkpoint(checkpoint_id=checkpoint_id, channel_values=values, channel_versions=versions)
    return saver.put(config, checkpoint, metadata or {"source": "loop", "step": 0}, versions)


def state(saver, config):
    return saver.get(config)["channel_values"]


def ids(tuples):
    return [each.checkpoint["id"] for each in tuples]


@pytest.fixture
def saver(store):
    return LangGraphSaver(store)


def test_all_81_conformance_tests_pass(store):
    assert conformance(store, "langgraph") == ([], 81, 0)


def test_they_pass_with_a_function_as_the_root_too():
    with EventStore.in_memory() as store:
        assert conformance(store, lambda config: f"by-id/{config['configurable']['thread_id'][0]}") == ([], 81, 0)


def conformance(store, root):
    """Return the failures, and how many tests passed and were skipped."""

    @checkpointer_test(name="LangGraphSaver")
    async def registered():
        yield LangGraphSaver(store, root)

    results = asyncio.run(validate(registered)).results.values()
    failures = [failure for result in results for failure in result.failures]
    return failures, sum(each.tests_passed for each in results), sum(each.tests_skipped for each in results)


@pytest.mark.parametrize("seed", range(3))
def test_random_calls_give_the_answers_of_the_saver_in_memory(seed):
    rng, ours, theirs = random.Random(seed), LangGraphSaver(EventStore.in_memory()), InMemorySaver()
    some_ids = [start + end for start in ("", "é" * 26, "x" * 53, "x" * 70) for end in ("1", "10", "2", "/")]
    for step in range(250):
        thread_id, checkpoint_ns = rng.choice(["a", "a/b", "%"]), rng.choice(["", "", "sub:1", "s" * 2000])
        config = at(thread_id, rng.choice(some_ids), checkpoint_ns)
        checkpoint = generate_checkpoint(
            checkpoint_id=rng.choice(some_ids), channel_values={"n": step}, channel_versions={"n": step}
        )
        writes = [(rng.choice(["n", "m", "__error__", "__resume__"]), [step, n]) for n in range(rng.randrange(3))]
        task, roll = rng.choice(["x", "y"]), rng.random()
        for saver in (ours, theirs):
            if roll < 0.5:
                saver.put(config, checkpoint, {"step": step % 3}, {"n": step})
            elif roll < 0.98:
                saver.put_writes(config, writes, task, "ab"[step % 2])
            else:
                saver.delete_thread(thread_id)
        for asked in (config, at(thread_id, None, checkpoint_ns)):
            assert ours.get_tuple(asked) == theirs.get_tuple(asked), (seed, step)
        scope = rng.choice([None, config, at(thread_id, None, checkpoint_ns), {"configurable": {"thread_id": "a"}}])
        options = {"before": rng.choice([None, config]), "filter": rng.choice([None, {"step": 1}, {"none": 1}])}
        found, expected = list(ours.list(scope, **options)), list(theirs.list(scope, **options))
        assert ids(found) == sorted(ids(expected), reverse=True), (seed, step)
        assert all(each in expected for each in found), (seed, step)
        assert list(ours.list(scope, **options, limit=step % 3)) == found[: step % 3]


@pytest.mark.parametrize(
    "value",
    [None, b"", bytearray(5000), "x" * 100_000, "ab" * 5000, {1: {2.5, None}}, [AIMessage(LONG, id="1")], uuid4()],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_as_from_its_serializer(saver, value):
    config = put(saver, at(), value=value)
    saver.put_writes(config, [("value", value)], "task")
    found = saver.get_tuple(at())
    for loaded in found.checkpoint["channel_values"]["value"], found.pending_writes[0][2]:
        assert (type(loaded), loaded) == (type(value), value)


def test_a_value_may_be_larger_than_an_event():
    saver, value = LangGraphSaver(EventStore.in_memory()), random.Random(0).randbytes(1 << 20) * 17
    put(saver, at(), value=value)
    assert state(saver, at()) == {"value": value}


def test_many_small_writes_may_be_larger_than_an_event():
    saver, values = LangGraphSaver(EventStore.in_memory()), [b"%05d" % n * 400 for n in range(9000)]
    saver.put_writes(put(saver, at()), [("chunk", value) for value in values], "fan out")
    assert [value for _, _, value in saver.get_tuple(at()).pending_writes] == values


def test_a_dotted_filter_reaches_into_the_metadata(saver):
    for number, metadata in enumerate([{"a": {"b": 1}}, {"a.b": 1}, {"a": {"b": 2}}, {"a": 1}]):
        put(saver, at(), str(number), metadata)
    assert ids(saver.list(at(), filter={"a.b": 1})) == ["1", "0"]


def test_ids_may_be_numbers_and_channels_members_of_an_enum(saver):
    channel = StrEnum("Channel", ["city"]).city
    config = put(saver, at(7), **{channel: "Oslo"})
    saver.put_writes(config, [(channel, "Rome")], "task")
    assert (state(saver, at("7")), saver.get_tuple(at(7)).pending_writes) == (
        {"city": "Oslo"},
        [("task", "city", "Rome")],
    )


def test_the_stored_events_are_as_documented(store):
    saver, run = LangGraphSaver(store, "app", actor="bot"), uuid4()
    checkpoint = {"id": "c2", "channel_values": {"a": b"1", "b": b"2" * 300}, "channel_versions": {}}
    saver.put(at("t/1", "c1", run_id=run), checkpoint, {"step": 4, "source": "loop"}, {"a": 1, "b": 1})
    saver.put_writes(at("t/1", "c2", "sub", run_id=run), [("a", b"3"), ("__error__", None)], "task", "path")
    saver.delete_thread("t/1")
    events, part = list(store.read()), "5bdf2f41e49f8cc86823438c92f19aca"
    assert {(event.namespace, event.actor) for event in events} == {("app/threads/t%2F1", "bot")}
    assert [(event.type, event.key, event.run) for event in events] == [
        ("langgraph.part", f"part/{part}", str(run)),
        ("langgraph.checkpoint", "checkpoint/c2", str(run)),
        ("langgraph.writes", "subgraph/ab1b2261b19a6f8b/c2", str(run)),
        ("langgraph.deletion", "langgraph.thread", None),
    ]
    assert [event.data for event in events] == [
        [b"2" * 300],
        {
            "preview": "step 4 (loop): a, b",
            "values": {"a": ["bytes", [b"1"]], "b": ["bytes", [part]]},
            "checkpoint": ["msgpack", [b"\x82\xa2id\xa2c2\xb0channel_versions\x80"]],
            "metadata": ["msgpack", [b"\x82\xa4step\x04\xa6source\xa4loop"]],
            "thread_id": "t/1",
            "checkpoint_ns": "",
            "parent": "c1",
        },
        {
            "preview": "a, __error__",
            "task_path": "path",
            "task_id": "task",
            "writes": [[0, "a", ["bytes", [b"3"]]], [-1, "__error__", ["null", [b""]]]],
        },
        None,
    ]


def test_the_log_shows_steps_and_what_was_said(path):
    with EventStore(path) as store:
        saver = LangGraphSaver(store)
        config = put(saver, at(), city="Oslo")
        saver.put_writes(config, [("messages", [AIMessage([{"type": "text", "text": "Grüß dich"}])])], "task")
    shown = cli("log", path).stdout
    assert "step 0 (loop): city" in shown
    assert "messages: Grüß dich" in shown


def test_deleting_keeps_history_and_repeating_it_adds_nothing(store, saver):
    put(saver, at(), "2", city="Oslo")
    for _ in range(2):
        saver.delete_thread("t")
        saver.delete_thread("never used")
    assert ([event.type for event in store.read()], saver.get(at())) == (
        ["langgraph.checkpoint", "langgraph.deletion"],
        None,
    )
    put(saver, at(), "1", city="Rome")
    assert (state(saver, at()), ids(saver.list(None))) == ({"city": "Rome"}, ["1"])


def test_a_copy_needs_an_empty_target_and_takes_no_deleted_data(store, saver):
    put(saver, put(saver, at("a"), "1", text="pruned away"), "2", text=LONG)
    saver.put_writes(put(saver, at("b"), "2"), [("old", 1)], "task")
    saver.prune(["a"])
    with pytest.raises(ConflictError, match="'b' already has checkpoints"):
        saver.copy_thread("a", "b")
    saver.delete_thread("b")
    saver.copy_thread("a", "b")
    [copy] = saver.list(at("b"))
    assert (copy.config, copy.pending_writes, state(saver, at("b"))) == (at("b", "2"), [], {"text": LONG})
    assert "pruned away" not in repr(list(store.read(namespace="langgraph/threads/b")))


def test_a_copy_outlives_the_erasure_of_its_source_and_keeps_nothing_of_its_name(path):
    with EventStore(path) as store:
        saver = LangGraphSaver(store)
        saver.put_writes(put(saver, at("the-source"), text=LONG), [("text", LONG[::-1])], "task")
        saver.copy_thread("the-source", "copy")
        store.erase("langgraph/threads/the-source", derived=True)
        [copy] = saver.list(None)
        assert (state(saver, at("copy")), copy.pending_writes) == ({"text": LONG}, [("task", "text", LONG[::-1])])
        assert files_holding(path, "the-source") == []


def test_a_write_that_an_erasure_overtakes_stores_its_parts_again(store, saver, monkeypatch):
    config, append = put(saver, at(), text=LONG), store._log.append

    def erase_first(*arguments, **options):
        monkeypatch.undo()
        store.erase("langgraph")
        return append(*arguments, **options)

    monkeypatch.setattr(store._log, "append", erase_first)
    put(saver, config, text=LONG + "more")
    assert [each.checkpoint["channel_values"] for each in saver.list(None)] == [{"text": LONG + "more"}]


def test_a_listing_that_an_erasure_overtakes_leaves_out_what_is_gone(store, saver):
    for number, thread_id in enumerate("abab"):
        put(saver, at(thread_id), str(number), text=LONG)
    listing = saver.list(None)
    assert ids([next(listing)]) == ["3"]
    store.erase("langgraph/threads/a")
    assert ids(listing) == ["1"]


def test_a_missing_part_or_a_later_format_is_an_error_and_never_a_wrong_state(store, saver):
    put(saver, at(), text=LONG)
    store.erase("langgraph/threads/t", next(store.read()).key)
    with pytest.raises(IntegrityError, match="which was erased or lost"):
        saver.get(at())
    store.append(
        [NewEvent(type="langgraph.checkpoint", namespace="langgraph/threads/u", key="checkpoint/1", version=2)]
    )
    with pytest.raises(NewerFormatError, match="version 2"):
        saver.get(at("u"))


def test_other_data_in_a_threads_namespace_is_left_alone(store, saver):
    put(saver, at(), "1", city="Oslo")
    memory = Memory(store, "langgraph/threads/t")
    for key in ("thread", "checkpoint/1", "checkpoint/2", "subgraph/x"):
        memory.put(key, "mine")
    assert (state(saver, at()), ids(saver.list(None))) == ({"city": "Oslo"}, ["1"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda store: LangGraphSaver("agent.mem"), "Expected an EventStore"),
        (lambda store: LangGraphSaver(store, "a//b"), "empty segment"),
        (lambda store: LangGraphSaver(store, actor=""), "actor is empty"),
        (lambda store: put(LangGraphSaver(store, lambda _: ".log"), at()), "reserved"),
        (lambda store: put(LangGraphSaver(store, lambda _: None), at()), "must be a str"),
        (lambda store: LangGraphSaver(store).get({}), "names no thread"),
        (lambda store: LangGraphSaver(store).put_writes(at(), [("a", 1)], "task"), "no checkpoint_id"),
        (lambda store: LangGraphSaver(store).prune(["t"], strategy="all"), "'keep_latest' or 'delete'"),
        (lambda store: LangGraphSaver(store).prune("thread"), "not one str"),
        (lambda store: LangGraphSaver(store).delete_for_runs("run"), "not one str"),
    ],
)
def test_bad_input_is_refused(call, message):
    store = EventStore.in_memory()
    with pytest.raises(InvalidInputError, match=message):
        call(store)
    assert store.head.seq == 0


def test_a_store_that_is_read_only_serves_checkpoints(path):
    with EventStore(path) as store:
        put(LangGraphSaver(store), at(), text=LONG)
    with EventStore(path, readonly=True) as store:
        assert state(LangGraphSaver(store), at()) == {"text": LONG}
        with pytest.raises(ReadOnlyError):
            LangGraphSaver(store).delete_thread("t")


class Unpackable:
    pass


@dataclass
class Order:
    eur: int


def test_nothing_is_unpickled(store, saver, monkeypatch):
    with pytest.raises(TypeError):
        put(saver, at(), value=Unpackable())
    assert store.head.seq == 0
    put(LangGraphSaver(store, serde=JsonPlusSerializer(pickle_fallback=True)), at(), value=Unpackable())
    monkeypatch.delattr(pickle, "loads")
    with pytest.raises(NotImplementedError, match="pickle"):
        saver.get(at())


def test_the_serializers_allowlist_decides_which_classes_come_back(store):
    strict = LangGraphSaver(store, serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    put(strict, at(), orders=[Order(n) for n in range(200)])
    assert state(strict, at())["orders"][5] == {"eur": 5}
    assert state(strict.with_allowlist([(__name__, "Order")]), at())["orders"][5] == Order(5)


class Cipher:
    def __init__(self):
        self._fernet = Fernet(Fernet.generate_key())

    def encrypt(self, plaintext):
        return "fernet", self._fernet.encrypt(plaintext)

    def decrypt(self, name, ciphertext):
        return self._fernet.decrypt(ciphertext)


def test_an_encrypting_serializer_leaves_no_text_in_the_files(path):
    with EventStore(path) as store:
        saver = LangGraphSaver(store, serde=EncryptedSerializer(Cipher()))
        config = put(saver, at(note="secret note"), text="secret value" + LONG)
        saver.put_writes(config, [("messages", [AIMessage("secret answer")])], "task")
        assert state(saver, at()) == {"text": "secret value" + LONG}
        assert ids(saver.list(None, filter={"note": "secret note"})) == ids(saver.list(at()))
        assert (files_holding(path, "secret"), store.head.seq) == ([], 3)


def test_a_short_text_that_the_ciphertext_happens_to_hold_is_not_previewed(store):
    saver = LangGraphSaver(store, serde=EncryptedSerializer(Cipher()))
    saver.put_writes(at("t", "1"), [("grade", "A")], "task")  # Every Fernet token has an A.
    assert [event.data["preview"] for event in store.read()] == ["grade"]


def test_an_encrypted_value_is_stored_once_while_it_does_not_change(store):
    saver = LangGraphSaver(store, serde=EncryptedSerializer(Cipher()))
    config = put(saver, at(), "1", text=LONG)
    saver.put(config, saver.get(config) | {"id": "2"}, {}, {})
    assert (state(saver, at("t", "2")), len(list(store.read(type="langgraph.part")))) == ({"text": LONG}, 1)


def test_no_async_method_touches_the_store_on_the_event_loop(store, saver, monkeypatch):
    config, threads = put(saver, at(), city="Oslo"), []

    def noting_thread(call):
        return lambda *arguments: threads.append(threading.get_ident()) or call(*arguments)

    for name in ("read", "write"):
        monkeypatch.setattr(store._log, name, noting_thread(getattr(store._log, name)))

    async def listing():
        return [each async for each in saver.alist(None)]

    calls = [
        lambda: saver.aget_tuple(config),
        listing,
        lambda: saver.aget_delta_channel_history(config=config, channels=["city"]),
        lambda: saver.aput(config, generate_checkpoint(), {}, {}),
        lambda: saver.aput_writes(config, [("city", "Rome")], "task"),
        lambda: saver.acopy_thread("t", "u"),
        lambda: saver.aprune(["t"]),
        lambda: saver.adelete_for_runs(["run"]),
        lambda: saver.adelete_thread("t"),
    ]
    for call in calls:
        threads.clear()
        asyncio.run(call())
        assert threads
        assert threading.get_ident() not in threads
