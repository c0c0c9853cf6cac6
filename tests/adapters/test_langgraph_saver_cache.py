"""What LangGraphSaver remembers between calls never changes what it stores or returns."""

import gc
import multiprocessing
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from types import SimpleNamespace
from uuid import UUID

import pytest
from cryptography.fernet import Fernet
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from eventstore import EventStore, IntegrityError
from eventstore.projections.threads import saver_events
from eventstore.tools.adapters.langgraph import LangGraphSaver, thread_cache
from support import files_holding

THREAD = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}


class Mood(StrEnum):
    CALM = "calm"


class SignedMessage(HumanMessage):
    signature: str = ""


@dataclass
class Ticket:
    number: int


# Several of these are equal to each other, and are serialized differently.
VALUES = [1, 1.0, True, 0.0, -0.0, None, "calm", Mood.CALM, b"calm", (1,), [1], {1}, {1: 2}, {"a": [{}]}, "\ud800"]
VALUES += [UUID(int=1), str(UUID(int=1)), datetime(2026, 1, 1, tzinfo=UTC), Ticket(1), {"number": 1}]


def save(saver, value, config=THREAD):
    saver.put(config, generate_checkpoint(channel_values={"value": value}), {}, {})


def load(saver, config=THREAD):
    return saver.get(config)["channel_values"]["value"]


def chat(length, word="hello", size=100):
    return [HumanMessage(f"{word} {random.Random(n).randbytes(size).hex()}", id=str(n)) for n in range(length)]


def random_message(rng):
    text = rng.choice("aé語🙂") * rng.choice([0, 30, 30, 100, 1500])
    fields = {"id": rng.choice([None, str(rng.random())])}
    call = {"name": "look", "args": {"at": [rng.random()]}, "id": "call"}
    kinds = [
        HumanMessage(text, **fields),
        SystemMessage([{"type": "text", "text": text}], **fields),
        AIMessage(text, tool_calls=[call], response_metadata={"model": "m"}, **fields),
        ToolMessage(text, tool_call_id="call", artifact={"rows": [1]}, **fields),
    ]
    rare = [SignedMessage(text, **fields), AIMessageChunk(text, **fields), {"role": "user"}, Ticket(2)]
    return rng.choice(kinds if rng.random() < 0.97 else rare)


def change(rng, messages):
    """Make one change in place, to the list or to something inside a message."""
    index = rng.randrange(len(messages))
    message, value = messages[index], rng.choice(VALUES)
    match rng.randrange(9) if hasattr(message, "content") else 0:
        case 0:
            messages.insert(index, random_message(rng))
        case 1:
            del messages[index]
        case 2:
            message.content = f"changed {rng.random()}"
        case 3:
            message.note = value
        case 4 if isinstance(message, AIMessage):
            message.tool_calls.append({"name": "edited", "args": {}, "id": "no type"})
        case 5 if type(message) is HumanMessage:
            message.__class__ = SystemMessage
        case 6:
            message.additional_kwargs["field"] = value
        case _:
            messages.append(random_message(rng))


def stored_bytes(store):
    events = list(store.read())
    parts = {saver_events.part_name(each): each.data for each in events if each.type == saver_events.PART}
    kind, rope = events[-1].data["values"]["value"]
    return kind, saver_events.join(rope, parts.__getitem__)


def described(messages):
    return [(type(each), repr(each), sorted(getattr(each, "model_fields_set", ()))) for each in messages]


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize("seed", range(4))
def test_after_random_changes_in_place_the_bytes_and_objects_are_those_of_the_serializer(seed):
    rng, store = random.Random(seed), EventStore.in_memory()
    saver, messages = LangGraphSaver(store), chat(1) + [random_message(rng) for _ in range(50)]
    for _ in range(25):
        for _ in range(rng.randrange(4)):
            change(rng, messages)
        in_state = rng.random() < 0.3
        value = {"messages": messages} | dict.fromkeys(range(rng.choice([0, 14, 15]))) if in_state else messages
        save(saver, value)
        assert stored_bytes(store) == saver.serde.dumps_typed(value)
        loaded = load(saver)["messages"] if in_state else load(saver)
        assert described(loaded) == described(saver.serde.loads_typed(saver.serde.dumps_typed(messages)))
        if rng.random() < 0.5:
            messages = loaded


def test_a_change_to_an_equal_value_of_another_type_is_saved():
    store, messages = EventStore.in_memory(), chat(40)
    saver = LangGraphSaver(store)
    for value in VALUES:
        messages[3].additional_kwargs["field"] = value
        save(saver, messages)
        assert stored_bytes(store) == saver.serde.dumps_typed(messages)


def test_changing_a_returned_message_changes_no_other():
    saver = LangGraphSaver(EventStore.in_memory())
    message = AIMessage([{"text": "hi"}], tool_calls=[{"name": "look", "args": {"at": [1]}, "id": "call"}], id="1")
    save(saver, [message] * 30)
    for _ in range(4):
        first, *others = load(saver)
        assert first == message
        assert "note" not in first.model_fields_set
        first.content[0]["text"] = first.id = first.note = "changed"
        first.tool_calls[0]["args"]["at"].append(2)
        assert others == [message] * 29


def test_a_saver_gets_no_object_that_only_the_allowlist_of_another_lets_through():
    store = EventStore.in_memory()
    lenient, strict = (
        LangGraphSaver(store, serde=JsonPlusSerializer(allowed_msgpack_modules=allowed)) for allowed in (True, None)
    )
    save(lenient, [*chat(20), SignedMessage("hi"), ToolMessage("", tool_call_id="1", artifact=Mood.CALM)])
    for saver, kinds in [(strict, (dict, str)), (lenient, (SignedMessage, Mood))] * 3:
        *_, signed, result = load(saver)
        assert (type(signed), type(result.artifact)) == kinds


def test_a_customized_serializer_sees_every_value():
    class Shouting(JsonPlusSerializer):
        def dumps_typed(self, obj):
            return super().dumps_typed([each.content.upper() for each in obj] if type(obj) is list else obj)

    store = EventStore.in_memory()
    shouting = LangGraphSaver(store, serde=Shouting())
    hooked = LangGraphSaver(store, serde=JsonPlusSerializer(__unpack_ext_hook__=lambda *_: "hooked"))
    save(plain := LangGraphSaver(store), chat(40))
    assert load(plain) == load(plain) == chat(40)
    assert load(hooked) == ["hooked"] * 40
    save(shouting, chat(40))
    assert load(shouting) == [each.content.upper() for each in chat(40)]


def test_a_list_that_needs_pickle_is_pickled_whole():
    saver = LangGraphSaver(EventStore.in_memory(), serde=JsonPlusSerializer(pickle_fallback=True))
    for value in [*chat(40), 1j], {"messages": chat(40), "number": 1j}:
        save(saver, value)
        assert load(saver) == value


def test_a_part_that_was_read_before_is_not_served_after_another_handle_erased_it(path):
    with EventStore(path) as store:
        save(saver := LangGraphSaver(store), chat(40))
        assert load(saver) == load(saver) == chat(40)
        with EventStore(path) as other:
            other.erase("langgraph/threads/t", next(other.read()).key)
        with pytest.raises(IntegrityError, match="which was erased or lost"):
            load(saver)


def test_after_an_erasure_the_same_messages_are_stored_again_and_no_others(path):
    with EventStore(path) as store:
        save(saver := LangGraphSaver(store), chat(40) + chat(40, "secret"))
        assert load(saver) == load(saver)
        with EventStore(path) as other:
            other.erase("langgraph")
        save(saver, chat(40))
    with EventStore(path) as store:
        assert load(LangGraphSaver(store)) == chat(40)
    assert not files_holding(path, "secret")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_what_a_forked_child_writes_is_read_next(path):
    with EventStore(path) as store:
        save(saver := LangGraphSaver(store), chat(40))
        assert load(saver) == load(saver)
        child = multiprocessing.get_context("fork").Process(target=lambda: save(saver, load(saver) + chat(2, "bye")))
        child.start()
        child.join()
        assert load(saver) == chat(40) + chat(2, "bye")


def test_threads_that_overflow_the_cache_together_get_their_own_messages_in_bounded_memory(monkeypatch, path):
    def talk(name):
        config = {"configurable": {"thread_id": name}}
        for length in (20, 21, 22):
            save(saver, messages := chat(length, name, 3000), config)
            assert load(saver, config) == messages

    monkeypatch.setattr(thread_cache, "MAX_BYTES", 1 << 20)
    with EventStore(path) as store:
        saver = LangGraphSaver(store)
        talk("to load the modules")
        tracemalloc.start()
        try:
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(talk, map(str, range(24))))
            gc.collect()
            assert tracemalloc.get_traced_memory()[0] < 1.2 * thread_cache.MAX_BYTES
        finally:
            tracemalloc.stop()


def test_an_encrypted_value_whose_parent_is_erased_during_the_write_is_stored_again(monkeypatch):
    store, text = EventStore.in_memory(), "long " * 2000
    fernet = Fernet(Fernet.generate_key())
    cipher = SimpleNamespace(
        encrypt=lambda data: ("fernet", fernet.encrypt(data)), decrypt=lambda _, data: fernet.decrypt(data)
    )
    saver, append = LangGraphSaver(store, serde=EncryptedSerializer(cipher)), store._log.append
    first, second = (generate_checkpoint(channel_values={"value": text}, channel_versions={"value": 1}) for _ in "ab")
    parent = saver.put(THREAD, first, {}, {"value": 1})

    def erase_first(*arguments, **options):
        monkeypatch.undo()
        store.erase("langgraph")
        return append(*arguments, **options)

    monkeypatch.setattr(store._log, "append", erase_first)
    saver.put(parent, second, {}, {})
    assert load(saver) == text
