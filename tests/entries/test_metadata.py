"""Metadata: how it is written, kept, copied and erased, and where it must not appear."""

import asyncio
from datetime import UTC, datetime

import pytest

from eventstore import (
    AsyncMemory,
    Beliefs,
    ConflictError,
    Continuity,
    Embedder,
    EventStore,
    InvalidInputError,
    Memory,
    revert,
)
from support import files_holding, keys

TRAVEL = {"topic": "travel", "seen": {"at": datetime(2026, 1, 1, tzinfo=UTC), "raw": b"\xff", "by": ["a", 1.5]}}
WORK = {"topic": "work"}


def metadata_of(entries):
    return [entry.metadata for entry in entries]


def test_a_put_keeps_the_metadata_unless_it_gives_its_own(memory):
    for metadata in (None, TRAVEL, None, WORK, {}, None):
        assert memory.put("seat", "aisle", metadata=metadata) == memory.get("seat")
    assert metadata_of(memory.history("seat")) == [None, TRAVEL, TRAVEL, WORK, None, None]
    assert (memory.at(3).get("seat").metadata, len(set(memory.history()))) == (TRAVEL, 6)


def test_only_events_with_metadata_are_beyond_the_first_release(store, memory):
    for metadata in (None, WORK, None, {}):
        memory.put("seat", "aisle", metadata=metadata)
        memory.add_message("Hi", metadata=metadata)
    assert [event.version for event in store.read()] == [1, 1, 2, 2, 2, 1, 1, 1]


def test_metadata_ends_with_its_entry(memory, clock):
    memory.put("deleted", 1, metadata=WORK)
    memory.put("expired", 1, metadata=WORK, ttl=60)
    assert memory.delete("deleted").metadata is None
    clock.move(minutes=2)
    assert metadata_of([memory.put("deleted", 2), Beliefs(memory).observe("expired", 2)]) == [None, None]


def test_a_batch_keeps_the_metadata_of_its_own_writes(memory):
    with memory.batch() as batch:
        batch.put("seat", 1, metadata=WORK)
        batch.put("seat", 2)
        batch.put("seat", 3, metadata={})
        batch.put("seat", 4)
        batch.add_message("Hi", metadata=TRAVEL)
    assert metadata_of(batch.entries) == [WORK, WORK, None, None, TRAVEL]
    assert memory.messages()[0].message == {"role": "user", "content": "Hi"}


def test_a_retry_returns_the_first_result_and_other_metadata_is_a_conflict(memory):
    memory.put("seat", 1, metadata=WORK)
    first = memory.put("seat", 2, idempotency_key="once")
    memory.put("seat", 3, metadata=TRAVEL)
    assert memory.put("seat", 2, idempotency_key="once") == first
    for other in (TRAVEL, {}):
        with pytest.raises(ConflictError):
            memory.put("seat", 2, metadata=other, idempotency_key="once")


def test_only_a_put_that_overrides_does_so_with_or_without_metadata(memory):
    memory.put("home", "Paris", metadata=WORK)
    oslo = memory.put("home", "Oslo", valid_from="2025-06-01")
    memory.put("home", "Lyon", valid_from="2020-01-01", metadata=TRAVEL)
    assert (memory.get("home"), oslo.metadata) == (oslo, WORK)
    assert memory.long_term() == [hit.entry for hit in memory.search("home", where=WORK)] == [oslo]


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ([], "must be a dict, not list"),
        ("", "must be a dict, not str"),
        ({"tags": {"a"}}, r"metadata\['tags'\]: it is of type set"),
        ({1: 1}, "key of type int"),
    ],
)
def test_metadata_that_would_not_come_back_is_refused(metadata, message):
    with EventStore.in_memory() as store:
        with pytest.raises(InvalidInputError, match=message):
            Memory(store).put("k", 1, metadata=metadata)
        with pytest.raises(InvalidInputError, match=message):
            Memory(store).add_message("Hi", metadata=metadata)
        assert store.head.seq == 0


def test_a_change_of_metadata_alone_is_a_change_and_can_be_reverted(store, memory):
    first = memory.put("seat", "aisle", metadata={"a": 1, "b": 2})
    memory.put("seat", "aisle", metadata={"b": 2, "a": 1})
    assert memory.diff(first.seq) == []
    relabelled = memory.put("seat", "aisle", metadata=WORK)
    [change] = memory.diff(first.seq)
    assert (change.action, change.before, change.after) == ("changed", first, relabelled)
    revert(store, seqs=[relabelled])
    assert (memory.get("seat").metadata, memory.diff(first.seq)) == (first.metadata, [])


def test_what_writes_an_entry_again_keeps_its_metadata(memory):
    beliefs, said = Beliefs(memory), memory.add_message("Aisle, please")
    memory.put("seat", "window", grade="guess", metadata=TRAVEL)
    memory.put("handover/notes", "", metadata=TRAVEL)
    Continuity(memory).handover("Book it")
    copies = [beliefs.confirm("seat", [said]), beliefs.observe("seat", "aisle"), memory.get("handover/notes")]
    assert metadata_of(copies) == [TRAVEL] * 3


@pytest.mark.parametrize(("into", "winner"), [("a", "a"), ("new", "b")])
def test_a_merge_joins_metadata_and_the_target_or_else_the_newest_wins(memory, into, winner):
    for key in "ab":
        memory.put(key, 1, metadata={"from": key, key: True})
    assert Beliefs(memory).merge(["b", "a"], into, 2).metadata == {"from": winner, "a": True, "b": True}


def test_metadata_is_in_no_prompt_index_embedding_or_summary(store):
    embedded, hidden = [], {"zebra": "quagga"}
    embedder = Embedder("ones", lambda texts: embedded.extend(texts) or [[1]] * len(texts))
    memory = Memory(store, embedder=embedder)
    memory.put("drink", "tea", metadata=hidden)
    for _ in range(3):
        memory.add_message("I like tea", metadata=hidden)
    context = memory.context(query="tea")
    summaries = [summary for _ in range(40) for summary in memory.maintain().summaries]
    seen = repr([context.text, context.messages, embedded, summaries])
    assert ("I like tea" in summaries[0].value, "zebra" in seen, "quagga" in seen) == (True, False, False)
    assert Memory(store).search("zebra quagga") == []


def test_an_erasure_leaves_neither_the_metadata_nor_a_filter_on_it(path):
    with EventStore(path) as store:
        memory = Memory(store)
        memory.put("visit", "On Monday", metadata={"clinic": "oncology"})
        memory.put("visit", "On Tuesday")
        receipt = memory.record(memory.search("Tuesday", where={"clinic": "oncology"}))
        assert (receipt.data["shown"], files_holding(path, "oncology")) == (1, ["oncology"])
        store.erase("default", "visit")
        assert list(store.read(type="memory.receipt")) == [receipt]
    assert files_holding(path, "oncology", "clinic") == []


@pytest.mark.parametrize("by_meaning", [False, True])
def test_a_search_filters_before_its_limit_below_and_at_any_point(store, by_meaning):
    with Memory(store, "users/bob").batch() as batch:
        for number in range(300):
            batch.put(f"k{number}", "tea", metadata=WORK)
    alice = Memory(store, "users/alice")
    fact = alice.put("drink", "tea, among many other things", metadata=TRAVEL)
    alice.add_message("Before", metadata=WORK)
    said = alice.add_message("Some tea, and many other things", metadata=TRAVEL)
    alice.put("drink", "tea", metadata=WORK)
    embedder = Embedder("length", lambda texts: [[1, len(text) / 10] for text in texts]) if by_meaning else None
    everyone, query, where = Memory(store, "users", embedder=embedder), "cup" if by_meaning else "tea", dict(TRAVEL)
    assert [hit.entry for hit in everyone.search(query, 2, where=where, below=True)] == [said]
    hits = everyone.at(said.seq).search(query, 2, where=where, below=True)
    assert {hit.entry for hit in hits} == {fact, said}
    where.clear()
    search = hits[0].search
    assert everyone.at(search.point).search(search.query, where=search.where, **search.options) == hits


def test_asyncio_takes_the_same_arguments(store):
    async def main(memory):
        await memory.put("a", "tea", metadata=WORK)
        await memory.add_message("tea", metadata=TRAVEL)
        async with memory.batch() as batch:
            batch.put("b", "tea", metadata=WORK)
        return await memory.entries(where=WORK, after="a", limit=5), await memory.search("tea", where=TRAVEL)

    page, [hit] = asyncio.run(main(AsyncMemory(store)))
    assert (keys(page), hit.entry.metadata) == (["b"], TRAVEL)
