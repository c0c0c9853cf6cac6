"""What a put keeps of the version before it, when a back-dated put wins, and what a deleted message takes along."""

import math
from contextlib import nullcontext
from datetime import timedelta

import pytest

from eventstore import Beliefs, ConflictError, InvalidInputError, Memory, revert
from support import START, drop_caches, values


def ago(days):
    return START - timedelta(days=days)


def home(view, valid_at=None):
    entry = view.get("home", valid_at=valid_at)
    return entry and entry.value


def traits(entry):
    return entry.kind, entry.stratum, entry.weight


def write_all(memory, in_a_batch, *puts):
    with memory.batch() if in_a_batch else nullcontext(memory) as writer:
        for value, options in puts:
            if value is None:
                writer.delete("home")
            else:
                writer.put("home", value, **options)


either_way = pytest.mark.parametrize("in_a_batch", [False, True], ids=["singly", "in a batch"])


def test_a_back_dated_put_wins_over_undated_versions_in_every_view(store, memory, clock):
    memory.put("home", "Rome")
    clock.move(days=1)
    paris = memory.put("home", "Paris")
    clock.move(days=1)
    oslo = memory.put("home", "Oslo", valid_from=ago(30), expect=paris.seq)
    for _ in range(2):
        assert (memory.get("home"), oslo.valid_from, memory.long_term()) == (oslo, ago(30), [oslo])
        assert [home(memory, ago(days)) for days in (31, 30, 0, -1)] == [None, "Oslo", "Oslo", "Oslo"]
        assert (memory.search("Paris"), [hit.entry for hit in memory.at(oslo).search("Oslo")]) == ([], [oslo])
        assert (home(memory.at(paris)), home(memory.at(oslo.seq - 1))) == ("Paris", "Paris")
        assert [(entry.value, entry.reverted) for entry in memory.history()] == [
            (city, False) for city in ("Rome", "Paris", "Oslo")
        ]
        assert (memory.departures()[-1].entry, memory.departures()[-1].why) == (paris, "replaced")
        drop_caches(store)
    memory.record(memory.context())
    assert memory.scores()["home"].uses == 1
    assert revert(store, seqs=[oslo]).reverted == [oslo.seq]
    assert (home(memory), home(memory, ago(0)), home(memory, ago(30))) == ("Paris", "Rome", None)


@either_way
@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        ([("Paris", None), ("Oslo", 30)], "Oslo"),
        ([("Bonn", 90), ("Paris", None), ("Oslo", 30)], "Oslo"),
        ([("Paris", None), ("Oslo", 30), ("Lyon", 60)], "Oslo"),
        ([("Paris", None), ("Oslo", 30), ("Bonn", 10)], "Bonn"),
        ([("Paris", None), ("Oslo", 30), ("Rome", None)], "Rome"),
        ([("Paris", 10), ("Oslo", 30)], "Paris"),
        ([("Bonn", 10), ("Paris", None), ("Oslo", 30)], "Paris"),
        ([("Bonn", 10), (None, None), ("Paris", None), ("Oslo", 30)], "Oslo"),
        ([("Paris", None), ("Oslo", -1)], "Paris"),
    ],
)
def test_versions_with_dates_keep_their_order(memory, in_a_batch, writes, expected):
    write_all(memory, in_a_batch, *((city, {"valid_from": days and ago(days)}) for city, days in writes))
    assert (home(memory), values(memory.long_term())) == (expected, [expected])
    assert [hit.entry.value for hit in memory.search("home")] == [expected]


@either_way
def test_versions_with_an_end_neither_override_nor_are_overridden(memory, clock, in_a_batch):
    backfill = "Lyon", {"valid_from": ago(20), "valid_until": ago(10)}
    write_all(memory, in_a_batch, ("Paris", {}), backfill)
    assert home(memory) == "Paris"
    write_all(memory, in_a_batch, ("hotel", {"valid_until": ago(-1)}), ("Oslo", {"valid_from": ago(30)}))
    assert [home(memory, ago(days)) for days in (25, 15, 5, 0, -2)] == ["Oslo", "Lyon", "Oslo", "hotel", "Oslo"]


@either_way
@pytest.mark.parametrize("hours", [0, 1])
def test_an_override_does_not_bring_back_a_temporary_value_that_was_replaced(memory, clock, in_a_batch, hours):
    memory.put("home", "hotel", valid_until=ago(-1))
    clock.move(hours=hours)
    write_all(memory, in_a_batch, ("Paris", {}), ("Oslo", {"valid_from": ago(30)}))
    assert home(memory) == "Oslo"


def test_a_back_dated_put_wins_over_an_undated_version_that_has_expired(memory, clock):
    memory.put("home", "Paris", ttl=1)
    clock.move(days=1)
    assert memory.put("home", "Oslo", valid_from=ago(30)) == memory.get("home")


def test_a_batch_with_an_override_keeps_its_entries_and_causes_and_can_be_retried(store, memory):
    memory.put("home", "Paris", kind="anchor")

    def write(city):
        with memory.batch(idempotency_key="move") as batch:
            batch.add_message("I moved")
            batch.put("home", city, valid_from=ago(30), causes=[-1])
        return batch.entries

    said, oslo = write("Oslo")
    memory.put("home", "Bonn", kind="fact")
    head = store.head
    assert (oslo.causes, oslo.kind, write("Oslo"), store.head) == ((said.seq,), "anchor", [said, oslo], head)
    with pytest.raises(ConflictError, match="other content"):
        write("Rome")
    with pytest.raises(InvalidInputError, match="past the start"):
        memory.put("home", "Rome", valid_from=ago(1), causes=[-1])


@either_way
def test_a_new_version_keeps_kind_stratum_and_weight_unless_they_are_given(memory, in_a_batch):
    first = {"kind": "anchor", "stratum": "identity", "weight": 3, "grade": "guess"}
    changes = {}, {"weight": 1}, {"kind": "fact"}, {"stratum": "learning"}
    write_all(memory, in_a_batch, ("a", first), *(("b", change) for change in changes))
    assert [traits(entry) for entry in memory.history()] == [
        *[("anchor", "identity", 3)] * 2,
        ("anchor", "identity", 1),
        ("fact", "identity", 1),
        ("fact", "learning", 1),
    ]
    assert memory.get("home").grade == "stated"


@either_way
def test_a_key_that_was_deleted_or_has_expired_starts_afresh(memory, clock, in_a_batch):
    write_all(memory, in_a_batch, ("a", {"kind": "anchor"}), (None, {}), ("b", {}))
    memory.put("page", "/", stratum="navigation")
    clock.move(days=1)
    assert traits(memory.get("home")) == traits(memory.put("page", "/b")) == ("fact", "learning", None)


@pytest.mark.parametrize(("ttl", "hours"), [(None, 24), (60, 24), (7 * 86400, 168), (math.inf, None)])
def test_a_task_that_is_rewritten_stays_a_task_and_lasts_no_shorter(memory, clock, ttl, hours):
    memory.put("goal", "a", stratum="working_task", ttl=ttl)
    clock.move(seconds=30)
    entry = memory.put("goal", "b", idempotency_key="b")
    assert (entry.stratum, entry.expires_at) == ("working_task", hours and clock.now + timedelta(hours=hours))
    assert memory.put("goal", "b", idempotency_key="b") == entry
    assert traits(memory.put("goal", "c", kind="anchor")) == ("anchor", "learning", None)


@pytest.mark.parametrize("options", [{"ttl": 60}, {"stratum": "navigation"}])
def test_an_anchor_is_not_made_to_expire_unasked(memory, options):
    rule = memory.put("rule", "Ask first", kind="anchor")
    with pytest.raises(InvalidInputError, match="is an anchor"):
        memory.put("rule", "Pay", **options)
    assert memory.get("rule") == rule
    assert memory.put("rule", "Pay", kind="fact", **options).expires_at


def test_a_ttl_is_refused_while_the_logs_time_is_ahead(memory, clock):
    memory.put("k", 1)
    clock.move(seconds=-30)
    assert memory.put("page", "/", stratum="navigation").expires_at
    for options in ({"ttl": 60}, {"ttl": 1}):
        with pytest.raises(InvalidInputError, match="eventstore health"):
            memory.put("code", 1234, **options)
    clock.move(days=-999)
    with pytest.raises(InvalidInputError, match="would expire late"):
        memory.put("page", "/next")
    assert memory.put("k", 2).value == 2


@pytest.fixture
def summarised(memory):
    memory.configure(decay=0.1)
    said = [memory.add_message(text) for text in ("Trains are nice.", "The PIN is 9731.", "Boats too.")]
    assert "9731" in memory.maintain().summaries[0].value
    return said


def shown_anywhere(memory, text):
    found = [*memory.entries(), *memory.short_term(), *(hit.entry for hit in memory.search(text))]
    return any(text in str(entry.value) for entry in found) or text in memory.context(query=text).text


@pytest.mark.parametrize("then", ["nothing", "confirm", "edit", "merge twice"])
def test_a_deleted_message_leaves_every_summary_context_and_search(store, memory, summarised, then):
    [summary], beliefs = memory.short_term(), Beliefs(memory)
    if then == "confirm":
        beliefs.confirm(summary.key, [1])
    elif then == "edit":
        memory.put(summary.key, "In short: 9731")
    elif then == "merge twice":
        memory.put("a", 1, kind="summary"), memory.put("b", 2, kind="summary")
        beliefs.merge([summary.key, "a"], "both", "9731 and 1")
        beliefs.merge(["both", "b"], "all", "9731, 1 and 2")
    for text in ("Cars", "Bikes", "Skis"):
        memory.add_message(f"{text} are fine.")
    [other], before = memory.maintain().summaries, memory.entries()
    deletion = memory.delete(summarised[1].key, idempotency_key="once")
    assert (deletion.key, memory.delete(summarised[1].key, idempotency_key="once")) == (summarised[1].key, deletion)
    assert (shown_anywhere(memory, "9731"), memory.get(other.key)) == (False, other)
    assert "Trains are nice." in memory.context().text
    revert(store, seqs=[deletion], derived=False)
    assert values(memory.entries()) == values(before)


def test_a_batch_that_deletes_a_message_may_rewrite_its_summary(memory, summarised):
    [summary] = memory.short_term()
    with memory.batch() as batch:
        batch.delete(summarised[1].key)
        batch.put(summary.key, "Likes trains and boats")
    assert (len(batch.entries), values(memory.short_term())) == (2, ["Likes trains and boats"])


def test_no_revert_brings_back_the_summary_of_a_deleted_message(store, memory, summarised):
    [summary] = memory.short_term()
    dropped = memory.delete(summary.key)
    deletion = memory.delete(summarised[1].key)
    revert(store, seqs=[dropped])
    assert not shown_anywhere(memory, "9731")
    undone = revert(store, seqs=[deletion])
    for text in "ab":
        memory.add_message(text)
    assert "9731" in Memory(store, memory.namespace).maintain().summaries[0].value
    revert(store, runs=[undone.run])
    assert not shown_anywhere(memory, "9731")


def test_deleting_a_message_leaves_a_fact_that_was_merged_with_its_summary(memory, summarised):
    [summary] = memory.short_term()
    memory.put("rule", "Never pay", kind="anchor")
    rule = Beliefs(memory).merge([summary.key, "rule"], "rule", "Never pay, and take trains")
    memory.delete(summarised[1].key)
    assert memory.get("rule") == rule


@either_way
def test_a_series_of_back_dated_puts_shares_one_pointer_also_after_the_first_is_reverted(store, memory, in_a_batch):
    write_all(memory, in_a_batch, ("plain", {}), *((days, {"valid_from": ago(days)}) for days in (30, 20, 10)))
    assert (home(memory), len(list(store.read(type="memory.retraction")))) == (10, 1)
    revert(store, seqs=[memory.history()[1]])
    assert [home(memory, ago(days)) for days in (25, 15, 0)] == [None, 20, 10]


@either_way
def test_correcting_a_scheduled_version_keeps_its_kind(memory, clock, in_a_batch):
    scheduled = {"valid_from": ago(-1)}
    write_all(memory, in_a_batch, ("now", {}), ("a", scheduled | {"kind": "anchor"}), ("b", scheduled))
    assert memory.get("home").kind == "fact"
    clock.move(days=2)
    assert (home(memory), memory.get("home").kind) == ("b", "anchor")


def test_an_anchor_stays_one_behind_many_versions_that_have_ended(memory, clock):
    memory.put("rule", "base", kind="anchor")
    for _ in range(20):
        memory.put("rule", "for an hour", valid_until=clock.now + timedelta(hours=1))
        clock.move(days=1)
    assert (memory.get("rule").value, memory.put("rule", "new").kind) == ("base", "anchor")
