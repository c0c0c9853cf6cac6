"""A message whose fact was replaced or deleted is never shown as if it still held."""

import pytest

from eventstore import Beliefs, Memory, revert
from support import drop_caches


@pytest.fixture
def paris(memory):
    said = memory.add_message("I live in Paris", conversation="old")
    memory.put("home", "Paris", causes=[said])
    return said


def notes(view, **options):
    return {piece.seq: piece.outdated for piece in view.context(**options).pieces if piece.outdated}


def test_a_recalled_message_is_marked_once_its_fact_has_changed(store, memory, paris):
    before = memory.point
    memory.put("home", "Oslo", causes=[memory.add_message("I moved to Oslo", conversation="old")])
    for _ in range(2):
        context = memory.context(query="Where do I live?", conversation="new")
        assert "user (outdated: home has changed): I live in Paris" in context.text
        assert (context.messages[0]["content"], context.tokens <= context.budget_tokens) == (context.text, True)
        assert notes(memory.at(before), query="live", conversation="new") == {}
        drop_caches(store)


def test_a_recent_message_is_marked_unless_its_correction_follows(memory, paris):
    memory.put("home", "Oslo", causes=[memory.add_message("I moved to Oslo", conversation="new")])
    assert notes(memory) == {}
    system, said = memory.context(conversation="old").messages
    assert (said, "[outdated below] home has changed\n" in system["content"]) == (paris.message, True)


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda store, memory, said: memory.delete("home"), "home was deleted"),
        (lambda store, memory, said: Beliefs(memory).refute("home", [2]), "home was deleted"),
        (lambda store, memory, said: memory.put("home", "Oslo"), "home has changed"),
        (lambda store, memory, said: memory.put("home", "Oslo", valid_from="2026-01-01"), "home has changed"),
        (lambda store, memory, said: memory.put("home", "Oslo", causes=[said, 2]), "home has changed"),
        (lambda store, memory, said: memory.put("home", "Paris, France", causes=[said]), None),
        (lambda store, memory, said: memory.put("home", "Paris"), None),
        (lambda store, memory, said: Beliefs(memory).confirm("home", [2]), None),
        (lambda store, memory, said: memory.put("home", "Oslo", valid_from="2030-01-01"), None),
        (lambda store, memory, said: revert(store, seqs=[memory.put("home", "Mars")]), None),
        (lambda store, memory, said: revert(store, seqs=[2]), None),
    ],
)
def test_only_a_real_change_makes_a_message_outdated(store, memory, clock, paris, change, note):
    clock.move(days=1)
    change(store, memory, paris)
    assert notes(memory).get(paris.seq) == note


def test_a_message_that_told_of_the_past_is_not_outdated(memory, paris):
    said = memory.add_message("I lived in Lyon in 2023")
    memory.put("home", "Lyon", valid_from="2023-01-01", valid_until="2024-01-01", causes=[said])
    memory.put("home", "Oslo")
    assert list(notes(memory)) == [paris.seq]


def test_a_summary_of_an_outdated_message_is_marked(memory, paris):
    memory.configure(decay=0.1)
    for text in ("Trains are nice.", "Boats too."):
        memory.add_message(text, conversation="old")
    memory.maintain()
    memory.delete("home")
    assert "[summary] of old (partly outdated: home was deleted): " in memory.context(conversation="new").text


def test_a_message_from_before_thousands_of_citations_is_marked_too(memory, paris):
    memory.delete("home")
    with memory.batch() as batch:
        batch.add_message("filler", conversation="new")
        for number in range(4100):
            batch.put(f"k{number}", 1, causes=[paris.seq + 3])
    assert notes(memory, query="Paris", conversation="other") == {paris.seq: "home was deleted"}


@pytest.mark.parametrize("then", ["a backfill", "a reverted put"])
def test_a_deleted_fact_stays_deleted_whatever_follows_that_does_not_count(store, memory, paris, then):
    memory.delete("home")
    if then == "a backfill":
        memory.put("home", "Lyon", valid_from="2020-01-01", valid_until="2021-01-01")
    else:
        revert(store, seqs=[memory.put("home", "Mars")])
    assert notes(memory) == {paris.seq: "home was deleted"}


def test_a_fact_is_followed_into_a_merge(memory, paris):
    memory.put("city", "paris")
    Beliefs(memory).merge(["home", "city"], "address", "Paris")
    assert notes(memory) == {}
    memory.put("address", "Oslo")
    assert notes(memory) == {paris.seq: "address has changed"}


def test_a_summary_that_a_changed_fact_cites_is_marked(memory):
    summary = memory.put("so far", "She lives in Paris", kind="summary")
    memory.put("home", "Paris", causes=[summary])
    memory.put("home", "Oslo")
    assert notes(memory) == {summary.seq: "home has changed"}


def test_a_sessions_message_is_marked_by_a_fact_of_its_user_whose_key_it_is_not_told(store, memory):
    session = Memory(store, f"{memory.namespace}/sessions/1")
    said = session.add_message("I live in Paris")
    memory.put("home", "Paris", causes=[said])
    memory.put("home", "Oslo")
    assert notes(session) == {said.seq: "a fact has changed"}
