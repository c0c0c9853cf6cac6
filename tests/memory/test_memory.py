import dataclasses
import enum
import typing
import uuid
from datetime import UTC, datetime

import msgspec
import pydantic
import pytest

from eventstore import ClosedError, ConflictError, InvalidInputError, Memory, NewerFormatError
from eventstore.format import records
from eventstore.log.drafts import draft_event
from eventstore.store import log_of
from support import START, note, seqs, values


@pytest.fixture
def memory(store):
    return Memory(store, "users/alice", actor="assistant", run="r1")


def test_an_entry_says_who_wrote_it_when_and_why(store):
    [seen] = store.append([note()])
    said = Memory(store).add_message("I live in Paris")
    memory = Memory(store, "users/alice", actor="assistant", run="r1", causes=[seen])
    entry = memory.put("home", "Paris", reason="said in chat", causes=[said, 1])
    assert (entry.namespace, entry.key, entry.value, entry.seq) == ("users/alice", "home", "Paris", 3)
    assert (entry.actor, entry.run, entry.reason, entry.causes) == ("assistant", "r1", "said in chat", (1, 2))
    assert (entry.time, entry.valid_from, entry.valid_until, entry.kind) == (START, START, None, "fact")
    assert memory.get("home") == entry


def test_history_keeps_every_change_and_at_replays_each(memory):
    memory.put("home", "Paris")
    memory.put("home", "Oslo")
    deletion = memory.delete("home", reason="left")
    memory.put("home", None)
    history = memory.history("home")
    assert [(entry.value, entry.deleted) for entry in history] == [
        ("Paris", False),
        ("Oslo", False),
        (None, True),
        (None, False),
    ]
    assert history[2] == deletion
    assert [memory.at(seq).get("home") for seq in range(5)] == [None, history[0], history[1], None, history[3]]
    assert memory.at(2).history("home") == history[:2]


def test_entries_are_the_live_ones_sorted_by_key(memory):
    keys = ["b", "a", "ab", "é", "a" * 100, "gone"]
    for key in keys:
        memory.put(key, key)
    memory.delete("gone")
    assert values(memory.entries()) == sorted(keys[:-1])


def test_a_view_stays_as_it_was_and_cannot_write(memory, clock):
    memory.put("home", "Paris")
    view = memory.at(clock.now)
    memory.put("home", "Oslo")  # in the same instant
    assert (view.get("home").value, view.point.seq) == ("Paris", 1)
    assert not any(hasattr(view, name) for name in ("put", "delete", "add_message", "batch"))
    assert view.at(0).entries() == []
    with pytest.raises(InvalidInputError, match="later than this view"):
        view.at(2)
    with pytest.raises(InvalidInputError, match="later than this view"):
        memory.at(2).at(clock.move(days=1))


def test_a_view_takes_its_own_day_as_today(memory, clock):
    memory.put("home", "Paris")
    view = memory.at("2026-03-01")
    clock.move(hours=1)
    assert [change.key for change in view.diff(0, "2026-03-01")] == ["home"]


def test_a_delete_after_a_value_ran_out_is_not_what_removed_it(memory, clock):
    memory.put("home", "a hotel", valid_until="2026-03-02")
    clock.move(days=2)
    memory.delete("home", idempotency_key="recorded all the same")
    assert [(change.action, change.deletion) for change in memory.diff(1)] == [("removed", None)]


def test_reads_never_append(store, memory):
    entry = memory.put("a", 1)
    memory.get("a"), memory.entries(), memory.messages(), memory.history(), memory.diff(0), memory.at(entry).get("a")
    assert store.head.seq == 1


def test_diff_compares_resolved_views(memory):
    with memory.batch() as batch:
        for key in ("kept", "changed", "removed", "back", "retyped"):
            batch.put(key, 1)
    for key, value in (("changed", 2), ("added", 3), ("back", 9), ("back", 1), ("retyped", True), ("brief", 0)):
        memory.put(key, value)
    memory.delete("removed")
    memory.delete("brief")
    changes = {change.key: change for change in memory.diff(5)}
    assert {key: change.action for key, change in changes.items()} == {
        "added": "added",
        "changed": "changed",
        "removed": "removed",
        "retyped": "changed",
    }
    assert (changes["changed"].before.value, changes["changed"].after.value) == (1, 2)
    assert changes["removed"].deletion == memory.history("removed")[-1]
    assert [(change.key, change.action) for change in memory.diff(7, 6)] == [("added", "removed")]
    assert memory.at(6).diff(5) == memory.diff(5, 6) == [changes["changed"]]


def test_expect_is_the_seq_that_get_returns(memory):
    paris = memory.put("home", "Paris", expect=0)
    memory.put("home", "Rome", valid_from="2020-01-01", valid_until="2021-01-01")
    oslo = memory.put("home", "Oslo", expect=paris.seq)
    with pytest.raises(ConflictError, match="entry with seq 1, but it has the entry with seq 3"):
        memory.put("home", "Bonn", expect=paris.seq)
    with pytest.raises(ConflictError):
        memory.delete("home", expect=paris.seq)
    memory.delete("home", expect=oslo.seq)
    assert memory.put("home", "Bonn", expect=0).seq == 5


def test_deleting_nothing_appends_nothing(store, memory):
    assert memory.delete("never") is None
    memory.put("once", 1)
    memory.delete("once")
    assert memory.delete("once") is None
    assert store.head.seq == 2


def test_every_write_can_be_retried(store, memory, clock):
    def write():
        with memory.batch(idempotency_key="4") as batch:
            batch.add_message("in a batch")
            batch.put("b", 2, expect=0, causes=[-1], valid_until="2026-03-02")
        return [
            memory.put("a", 1, expect=0, idempotency_key="1"),
            memory.add_message("hello", idempotency_key="2"),
            memory.delete("late", idempotency_key="3"),
            *batch.entries,
        ]

    first = write()
    clock.move(days=5)
    memory.put("late", "written after the delete")
    assert write() == first
    assert (store.head.seq, memory.get("late").value) == (6, "written after the delete")


def test_a_batch_goes_in_whole_with_its_reason(store, memory):
    value = [1]
    with memory.batch(reason="tidy") as batch:
        batch.put("a", value)
        value.append(2)
        batch.delete("b", reason="stale")
        batch.add_message("done", causes=[-2])
        assert store.head.seq == 0
    assert [(entry.seq, entry.reason) for entry in batch.entries] == [(1, "tidy"), (2, "stale"), (3, "tidy")]
    assert (memory.get("a").value, batch.entries[2].causes) == ([1], (1,))
    with pytest.raises(ClosedError):
        batch.put("c", 1)


@pytest.mark.parametrize(
    ("second_write", "error"),
    [
        (lambda batch: batch.put("b", 1, expect=9), ConflictError),
        (lambda batch: batch.put("b", {1}), InvalidInputError),
        (lambda batch: batch.__enter__(), InvalidInputError),
        (lambda batch: 1 / 0, ZeroDivisionError),
    ],
)
def test_a_batch_that_fails_writes_nothing(store, memory, second_write, error):
    with pytest.raises(error), memory.batch() as batch:  # noqa: PT012
        batch.put("a", 1)
        second_write(batch)
    assert store.head.seq == 0


def test_messages_are_entries_kept_verbatim_and_in_log_order(memory):
    calls = [{"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city":  "Oslo"}'}}]
    parts = [{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    roleless = {"type": "function_call_output", "output": "ok", "call_id": "c2"}
    first = memory.add_message(parts, author="Alice", conversation="c1", timestamp="2030-01-01")
    memory.add_message(None, role="assistant", tool_calls=calls, conversation="c1", timestamp="2001-01-01")
    memory.add_message("4 °C", role="tool", tool_call_id="c1", conversation="c2")
    memory.add_message(roleless)
    assert [entry.message for entry in memory.messages()] == [
        {"role": "user", "content": parts, "name": "Alice"},
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "content": "4 °C", "tool_call_id": "c1"},
        roleless,
    ]
    assert list(memory.messages()[-1].message) == list(roleless)
    assert (first.value, first.role, first.author, first.kind) == (parts, "user", "Alice", "message")
    assert memory.entries() == memory.messages()
    assert memory.get(first.key) == first
    assert (seqs(memory.messages("c1")), seqs(memory.messages(limit=2))) == ([1, 2], [3, 4])


def test_a_conversation_is_found_without_reading_the_others_again(store, memory, monkeypatch):
    first, second = (memory.add_message(text, conversation="short") for text in "ab")
    Memory(store, "users/alice/child").add_message("not hers", conversation="short")
    with memory.batch() as batch:
        for _ in range(500):
            batch.add_message("filler", conversation="long")
    memory.delete(second.key)
    assert (memory.messages("short"), memory.at(2).messages("short")) == ([first], [first, second])
    decoded, decode = [], records.decode_record
    monkeypatch.setattr(records, "decode_record", lambda *record: decoded.append(record) or decode(*record))
    assert (memory.messages("short", limit=20), memory.messages("new")) == ([first], [])
    assert len(decoded) < 20


def test_a_message_can_be_deleted_but_not_changed(memory):
    for number in range(12):
        message = memory.add_message(f"m{number}")
    memory.put("message/of the day", "a fact")
    with pytest.raises(InvalidInputError, match="belong to messages"):
        memory.put(message.key, "edited")
    memory.delete(message.key)
    assert values(memory.messages()) == [f"m{number}" for number in range(11)]
    assert memory.at(message).messages(limit=1) == [message]


@pytest.mark.parametrize(
    ("content", "fields"),
    [
        (5, {}),
        ({}, {}),
        ("hi", {"role": ""}),
        ("hi", {"conversation": 1}),
        ({"role": "user"}, {"role": "tool"}),
        ([{1}], {}),
    ],
)
def test_a_malformed_message_is_refused(memory, content, fields):
    with pytest.raises(InvalidInputError):
        memory.add_message(content, **fields)


def test_users_own_events_under_the_same_key_are_not_memory(store, memory):
    entry = memory.put("home", "Paris")
    store.append(
        [
            note("x", namespace="users/alice", key=key, valid_from=when)
            for key, when in (("home", None), ("home", START), ("other", None))
        ]
    )
    assert memory.entries() == memory.history() == [entry]
    assert memory.put("home", "Oslo", expect=entry.seq).value == "Oslo"


def test_an_event_from_a_later_release_is_refused_not_misread(store):
    log_of(store).append([draft_event(note({"value": 1}, type="memory.put", key="k", version=2))])
    with pytest.raises(NewerFormatError, match="version 2"):
        Memory(store).get("k")


class Size(enum.Enum):
    LARGE = "L"


@dataclasses.dataclass
class Plain:
    id: uuid.UUID
    tags: set[str]
    size: Size
    seen: datetime
    counts: dict[int, bytes]


class Struct(msgspec.Struct):
    id: uuid.UUID
    tags: set[str]
    size: Size
    seen: datetime
    counts: dict[int, bytes]


class Model(pydantic.BaseModel):
    id: uuid.UUID
    tags: set[str]
    size: Size
    seen: datetime
    counts: dict[int, bytes]


@pytest.mark.parametrize("kind", [Plain, Struct, Model])
def test_a_model_is_stored_as_plain_data_and_converted_back(memory, kind):
    model = kind(id=uuid.UUID(int=1), tags={"a"}, size=Size.LARGE, seen=START, counts={1: b"\xff"})
    memory.put("one", model)
    memory.put("many", [model, model])
    plain = {"id": str(model.id), "tags": ["a"], "size": "L", "seen": START, "counts": {"1": b"\xff"}}
    assert memory.get("one").value == plain
    assert memory.get("one", type=kind).value == model
    assert memory.get("many", type=list[kind]).value == [model, model]
    with pytest.raises(InvalidInputError, match=f"'many' cannot be read as {kind.__name__}"):
        memory.get("many", type=kind)
    model.seen = datetime(2020, 1, 1, tzinfo=UTC).replace(tzinfo=None)
    with pytest.raises(InvalidInputError, match=r"value\['seen'\]: it is a datetime without a time zone"):
        memory.put("one", model)


def test_a_pydantic_field_with_an_alias_comes_back(memory):
    class Aliased(pydantic.BaseModel):
        out: int = pydantic.Field(0, serialization_alias="OUT")
        both: float = pydantic.Field(0, alias="BOTH")
        crossed: int = pydantic.Field(0, alias="both")

    memory.put("k", model := Aliased(out=5, BOTH=6, both=7))
    assert memory.get("k", type=Aliased).value == model


def test_a_generic_dataclass_comes_back(memory):
    item = typing.TypeVar("item")

    @dataclasses.dataclass
    class Box(typing.Generic[item]):
        held: item

    memory.put("k", box := Box[uuid.UUID](uuid.UUID(int=1)))
    assert memory.get("k", type=Box[uuid.UUID]).value == box


@dataclasses.dataclass
class Loose:
    anything: object


@pytest.mark.parametrize(
    "held", [{1: "a", "1": "b"}, {1: 2}, bytearray(b"ab"), {1}, Size.LARGE, object()], ids=range(6)
)
def test_a_model_that_would_come_back_changed_is_refused(memory, held):
    memory.put("fine", Loose([(1, 2), float("nan"), Loose("a")]))
    with pytest.raises(InvalidInputError, match="Cannot store"):
        memory.put("k", Loose(held))


def test_a_memory_needs_a_store_not_a_path():
    with pytest.raises(InvalidInputError, match="Expected an EventStore"):
        Memory("agent.mem")


def test_history_can_be_cut_to_the_last_writes_and_a_diff_to_some_keys(memory):
    for number in range(6):
        memory.put(f"k{number % 3}", number)
    memory.delete("k0")
    assert [entry.seq for entry in memory.history("k0", limit=2)] == [4, 7]
    assert (memory.history(limit=3), memory.history(limit=0)) == (memory.history()[-3:], [])
    assert memory.diff(2, keys=["k2", "k0", "k0", "none"]) == [memory.diff(2)[0], memory.diff(2)[2]]
    with pytest.raises(InvalidInputError, match="list of keys"):
        memory.diff(2, keys="k0")
