import random
from datetime import timedelta

import pytest

from eventstore import Beliefs, InvalidInputError, Memory, Traces, erase_before, revert
from random_agents import act, projections
from support import START, drop_caches, keys, note, values


def test_old_messages_and_versions_that_no_longer_count_go_and_the_rest_stays(store, memory, clock):
    settings = memory.configure(decay=0.1)
    for value in ("Paris", "Oslo"):
        memory.put("home", value)
    memory.put("pet", "cat")
    memory.delete("pet")
    memory.put("page", "/", stratum="navigation")
    memory.put("base", "returns")
    memory.put("base", "for now", valid_until="2027-01-01")
    memory.put("plan", "to come", valid_from="2027-01-01")
    for text in "abc":
        memory.add_message(text)
    Traces(memory).record("q", "execute", "old")
    cutoff = clock.move(days=1)
    memory.maintain()
    memory.add_message("recent")
    for value in (1, 2):
        memory.put("new", value)
    assert erase_before(store, cutoff, dry_run=True).events == 9
    erase_before(store, cutoff)
    assert values(memory.history()) == ["Oslo", "returns", "for now", "to come", "recent", 1, 2]
    assert (memory.settings(), Traces(memory).names(), erase_before(store, cutoff).events) == (settings, [], 0)


def test_a_current_fact_stays_though_it_was_copied_from_what_goes(store, memory, clock):
    for key in "ab":
        memory.put(key, key)
    Beliefs(memory).merge(["a", "b"], "merged", "ab")
    memory.put("home", "Oslo", grade="guess")
    Beliefs(memory).confirm("home", [1])
    memory.put("pet", "cat")
    revert(store, seqs=[memory.put("pet", "poison")])
    erase_before(store, clock.move(days=1))
    assert [(entry.key, entry.value) for entry in memory.history()] == [
        ("merged", "ab"),
        ("home", "Oslo"),
        ("pet", "cat"),
    ]


def test_a_recent_copy_of_an_old_version_stays_with_the_recent_writes_before_it(store, memory, clock):
    memory.put("k", "old")
    cutoff = clock.move(days=400)
    revert(store, seqs=[memory.put("k", "bad")])
    memory.put("k", "new")
    assert erase_before(store, cutoff).spans == [(1, 1)]


def test_a_namespace_of_other_events_goes_only_whole_and_once_idle(store, clock):
    store.append([note(namespace=name, key="k") for name in ("shop/idle", "shop/busy", "shop/mixed", "other")])
    Memory(store, "shop/mixed").put("fact", 1)
    store.tag("kept")
    cutoff = clock.move(days=1)
    store.append([note(namespace="shop/busy")])
    assert erase_before(store, cutoff, "shop").by_namespace == {"shop/idle": 1}
    assert (erase_before(store, cutoff).by_namespace, list(store.tags())) == ({"other": 1}, ["kept"])
    with pytest.raises(InvalidInputError, match="future"):
        erase_before(store, "2999-01-01")


@pytest.mark.seeds(8)
def test_retention_changes_no_fact_now_or_later_and_leaves_every_projection_whole(store, clock, seed):
    rng, memory = random.Random(seed), Memory(store, "agent")

    def facts():
        found, now = [], clock.now
        for hours in (0, 3, 6, 12):
            clock.now = now + timedelta(hours=hours)
            found.append([entry for entry in memory.entries() if entry.kind not in ("message", "summary")])
        clock.now = now
        return found

    for _ in range(150):
        act(rng, store, memory, clock)
    before, cutoff = facts(), START + (clock.now - START) * rng.choice([0.5, 1])
    assert erase_before(store, cutoff).events
    assert facts() == before
    assert [entry for entry in memory.messages() if entry.time < cutoff] == []
    seen = projections(memory), keys(gone.entry for gone in memory.departures())
    drop_caches(store)
    assert (projections(memory), keys(gone.entry for gone in memory.departures())) == seen
