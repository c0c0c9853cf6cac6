import math
import threading
from datetime import timedelta

import pytest

from eventstore import ConflictError, InvalidInputError, Memory
from support import PATIENCE_SECONDS, START, keys, note, values

STRATA = ["identity", "preference", "learning", "navigation", "working_task"]


def shown_in(view):
    """The keys in every view that leaves expired entries out. They must all agree."""
    views = (
        [key for key in STRATA if view.get(key)],
        keys(view.entries()),
        [entry.key for stratum in STRATA for entry in view.tail(stratum)],
        keys(view.short_term() + view.long_term()),
        [piece.entry.key for piece in view.context().pieces],
        list(view.scores()),
    )
    [agreed] = {frozenset(found) for found in views}
    return agreed


def test_two_strata_expire_exactly_on_time_with_no_sweeper(store, memory, clock):
    for stratum in STRATA:
        memory.put(stratum, 1, stratum=stratum)
    lasting = set(STRATA[:3])
    for delta, left in [
        ({"hours": 1, "microseconds": -1}, set(STRATA)),
        ({"microseconds": 1}, lasting | {"working_task"}),
        ({"hours": 23, "microseconds": -1}, lasting | {"working_task"}),
        ({"microseconds": 1}, lasting),
        ({"days": 9999}, lasting),
    ]:
        clock.move(**delta)
        assert shown_in(memory) == left
    assert store.head.seq == 5
    assert shown_in(memory.at(5)) == set(STRATA)
    assert shown_in(memory.at(START + timedelta(hours=2))) == lasting | {"working_task"}


def test_an_expired_entry_can_still_be_read_and_uncovers_no_older_one(memory, clock):
    memory.put("page", "home")
    page = memory.put("page", "/cart", ttl=timedelta(minutes=5))
    assert (memory.get("page", include_expired=True), page.expired) == (page, False)
    clock.move(minutes=5)
    assert memory.get("page") is memory.get("page", valid_at=START) is None
    expired = memory.get("page", include_expired=True)
    assert (expired.value, expired.expired, expired.expires_at) == ("/cart", True, clock.now)
    assert memory.entries(include_expired=True) == [expired]
    [change] = memory.diff(page.seq)
    assert (change.action, change.deletion) == ("removed", None)
    assert [(gone.why, gone.time) for gone in memory.departures("page")] == [
        ("replaced", START),
        ("expired", clock.now),
    ]


def test_an_expired_entry_counts_as_none_for_expect_and_can_be_deleted(memory, clock):
    lease = memory.put("lease", "a", ttl=1)
    memory.put("other", "a", ttl=1)
    clock.move(seconds=1)
    with pytest.raises(ConflictError, match="only an expired one"):
        memory.put("lease", "a", expect=lease.seq)
    assert memory.put("lease", "b", expect=0).value == "b"
    assert memory.delete("other").deleted
    assert memory.get("other", include_expired=True) is None
    assert memory.diff(2)[1].deletion is None


def test_a_ttl_counts_from_the_write_and_can_be_endless(memory, clock):
    memory.put("dated", 1, ttl=60, valid_from="2020-01-01")
    assert memory.put("endless", 1, stratum="navigation", ttl=math.inf).expires_at is None
    assert memory.put("long", 1, ttl=1e300).expires_at.year == 9999
    assert memory.get("dated").expires_at == START + timedelta(seconds=60)
    clock.move(days=400)
    assert keys(memory.entries()) == ["endless", "long"]


def test_a_changed_ttl_binds_only_later_writes(memory, clock):
    memory.put("before", 1, stratum="navigation")
    memory.configure(navigation_ttl_seconds=10)
    with memory.batch() as batch:
        batch.put("after", 1, stratum="navigation")
    clock.move(seconds=10)
    assert keys(memory.tail("navigation")) == ["before"]


def test_completing_the_task_expires_its_entries_and_no_others(memory, clock):
    memory.configure(short_term_capacity=1)
    memory.put("goal", "book", stratum="working_task")
    memory.put("step", "pay", stratum="working_task", ttl=math.inf)
    page = memory.put("page", "/cart", stratum="navigation")
    clock.move(minutes=1)
    done = memory.complete_task(reason="booked")
    next_goal = memory.put("next", "pack", stratum="working_task")
    clock.move(minutes=1)
    assert memory.entries() == [next_goal, page]
    for key in ("goal", "step"):
        expired = memory.get(key, include_expired=True)
        assert (expired.expired, expired.expires_at) == (True, done.time)
        assert [(gone.why, gone.cause) for gone in memory.departures(key)][-1] == ("completed", done.seq)
    assert keys(memory.at(done.seq - 1).tail("working_task")) == ["goal", "step"]


def test_a_tail_is_in_the_order_of_writing_and_reaches_past_the_window(memory):
    memory.configure(long_term_capacity=1)
    for key in "cab":
        memory.put(key, key, weight=0.91)
    memory.add_message("no stratum")
    assert (values(memory.tail("learning")), values(memory.tail("learning", limit=2))) == (list("cab"), list("ab"))
    assert (memory.tail("learning", limit=0), memory.get("a").weight) == ([], 0.91)
    with pytest.raises(InvalidInputError, match="no stratum 'tasks'"):
        memory.tail("tasks")


def test_following_a_stratum_yields_all_that_enters_or_leaves_it(store, memory):
    memory.put("old", 0, stratum="working_task")
    changes = memory.follow(memory.point, stratum="working_task", timeout_seconds=0)
    memory.put("a", 1, stratum="working_task")
    memory.put("b", 2, stratum="working_task")
    memory.put("fact", 3)
    memory.add_message("hi")
    Memory(store, "users/alice/x").put("below", 4, stratum="working_task")
    store.append([note(namespace="users/alice", key="a")])
    memory.delete("a")
    memory.delete("fact")
    memory.put("b", 5, stratum="learning")
    memory.complete_task()
    assert [(entry.key, entry.value, entry.deleted, entry.expired) for entry in changes] == [
        ("a", 1, False, False),
        ("b", 2, False, False),
        ("a", None, True, False),
        ("b", 5, False, False),
        ("old", 0, False, True),
    ]
    assert [entry for entry in memory.follow(timeout_seconds=0) if not entry.expired] == memory.history()


def test_following_waits_for_the_next_change(memory):
    changes = memory.follow(stratum="identity", timeout_seconds=PATIENCE_SECONDS)
    writer = threading.Timer(0.02, lambda: memory.put("name", "Ada", stratum="identity"))
    writer.start()
    assert next(changes).value == "Ada"
    writer.join()
    with pytest.raises(InvalidInputError, match="no stratum"):
        memory.follow(stratum="nope")
