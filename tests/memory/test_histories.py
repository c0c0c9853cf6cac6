"""Seeded random histories of an agent, and what must hold of every projection at every point of them."""

import random
from itertools import pairwise

import pytest

from eventstore import Continuity, Memory
from random_agents import act, projections
from sampling import amount
from support import drop_caches

STEPS = amount(45, long=90)


@pytest.mark.seeds(10)
def test_a_history_looks_the_same_from_any_later_point_and_accounts_for_all_that_left(store, clock, seed, request):
    if seed % 2:
        request.getfixturevalue("eager_ranges")
    rng, memory, seen = random.Random(seed), Memory(store, "agent"), []
    memory.configure(short_term_capacity=rng.randint(3, 9), long_term_capacity=rng.randint(2, 6))
    for _ in range(STEPS):
        act(rng, store, memory, clock)
        seen.append((memory.point, projections(memory)))
    check_that_catching_up_equals_reading_that_point_later_equals_rebuilding(store, memory, seen)
    check_that_whatever_left_a_view_has_a_departure_and_the_steps_are_the_comparisons(store, memory, seen)


def check_that_catching_up_equals_reading_that_point_later_equals_rebuilding(store, memory, seen):
    for point, then in seen[::-2]:
        assert projections(memory.at(point)) == then
    for point, then in seen[::3]:
        drop_caches(store)
        assert projections(memory.at(point)) == then


def check_that_whatever_left_a_view_has_a_departure_and_the_steps_are_the_comparisons(store, memory, seen):
    departures = memory.departures()
    for (start, before), (end, after) in pairwise(seen):
        between = memory.at(end).departures()
        assert [entry for entry in after["entries"] if entry.kind == "anchor" and entry not in after["long_term"]] == []
        assert set(map(repr, between)) <= set(map(repr, departures))
        for view in ("entries", "short_term", "long_term"):
            for entry in before[view]:
                places = ("memory",) if entry not in after["entries"] else (view,)
                explained = any(
                    gone.entry == entry and gone.left in places and start.time <= gone.time <= end.time
                    for gone in between
                )
                assert entry in after[view] or explained, (view, entry)
    for gone in departures:
        if gone.why == "evicted":  # Each key takes one place at most.
            then = memory.at(gone.cause)
            assert len({entry.key for entry in then.history()}) > getattr(then.settings(), f"{gone.left}_capacity")
    for key in {gone.entry.key for gone in departures}:
        drop_caches(store)
        assert memory.departures(key) == [gone for gone in departures if gone.entry.key == key]
    continuity = Continuity(memory)
    assert continuity.steps() == [continuity.compare(*pair) for pair in pairwise(continuity.snapshots())]
