"""The index tracks a key's live versions step by step, and agrees with the resolver, which reads them from the log."""

import random
from datetime import timedelta

import pytest

from eventstore import EventStore
from eventstore.format.records import Body
from eventstore.log.drafts import draft_body
from eventstore.log.points import Point
from eventstore.projections.entries import resolve
from eventstore.projections.entries.schema import DELETE, PUT, RETRACTION, version_for
from eventstore.projections.search.index import InvertedIndex
from eventstore.projections.search.live_versions import LiveVersions
from eventstore.projections.search.max_tree import MaxTree
from eventstore.projections.search.retractions import Retractions
from eventstore.store import log_of
from eventstore.util.times import EARLIEST_US, from_us, to_us


def event_of(event_type, data, valid_from=None, causes=()):
    version = version_for(event_type, data)
    return draft_body(Body(event_type, "default", "k", data, version, causes=causes, valid_from=valid_from))


def random_batch(rng, now, last_batch, count):
    """Return some events of one key, in more combinations than the API would write."""
    start, roll = now + timedelta(seconds=rng.randint(-12, 12)), rng.random()
    end = {"valid_until": max(start, now) + timedelta(seconds=rng.randint(1, 12))}
    if roll < 0.45 and count:
        retracts = last_batch if roll < 0.3 else rng.sample(range(1, count + 1), min(count, rng.randint(1, 3)))
        retraction = event_of(RETRACTION, {"retracts": retracts, "ends": False}, from_us(EARLIEST_US))
        until = rng.choice([{}, {"valid_until": now.replace(second=0) + timedelta(minutes=1)}])
        return [retraction, event_of(PUT, {"value": "tea", **until}, causes=(-1,))][: rng.randint(1, 2)]
    if roll < 0.5:
        return [event_of(DELETE, None)]
    if roll < 0.6:
        pointer = event_of(RETRACTION, {"retracts": [], "ends": False, "override": 1}, from_us(EARLIEST_US))
        return [pointer, event_of(PUT, {"value": "tea", "overrides": True}, min(start, now))][rng.randint(0, 1) :]
    data, valid_from = rng.choice([({}, None), ({}, start), (end, None), (end, start), ({"undated": True}, start)])
    return [event_of(PUT, {"value": "tea", **data}, valid_from)]


@pytest.mark.parametrize("seed", range(50))
def test_the_live_versions_cover_the_resolvers_and_need_no_saved_state(clock, seed):
    rng, versions, index, seen = random.Random(seed), LiveVersions(), InvertedIndex("english"), []
    with EventStore.in_memory(clock=clock) as store:
        log, batch = log_of(store).view(), []
        for _ in range(rng.choice([8, 60])):
            batch = log_of(store).append(random_batch(rng, clock.now, [each.seq for each in batch], log.seq()))
            for event in batch:
                versions.apply(event)
                index.apply(log, event)
            point = Point(event.seq, event.time_us)
            needed = {each.seq for each in log.read_key("default", "k", resolve.current_and_future_versions, point)}
            assert needed <= versions.live
            assert versions.live.isdisjoint(log.read_key("default", "k", resolve.retracted, point.seq))
            if event.type == RETRACTION or "overrides" in (event.data or ()):
                assert needed == versions.live
            extras = [log.event(seq) for seq in versions.live - needed]
            assert all(is_only_covered(log, each, point) for each in extras)
            seen.append((point, set(versions.live)))
            assert live_seqs(index, point) == versions.live
            if rng.random() < 0.2:
                saved, index = index.dump(), InvertedIndex("english")
                index.load(saved)
            clock.now += timedelta(seconds=rng.choice([0, 0, 1, 4]))
        assert [(point, live_seqs(index, point)) for point, _ in seen] == seen
        replayed = InvertedIndex("english")
        for event in store.read():
            replayed.apply(log, event)
        assert replayed.dump() == index.dump()


def is_only_covered(log, version, point):
    """Say whether a version would be current, at its start or now, but for those that are temporary or yet to begin."""
    now_us = point.time_us
    others = [each for each in log.events_of("default", "k", 0, point.seq) if each.type == PUT and each != version]
    is_future = lambda put: put.valid_from and to_us(put.valid_from) > now_us  # noqa: E731
    covering = [each.seq for each in others if "valid_until" in each.data or is_future(each)]
    return version in log.read_key("default", "k", resolve.current_and_future_versions, point, covering)


def live_seqs(index, point):
    live_docs = index.live_docs_at(point)
    live = {index.seqs[each] for each in range(live_docs.size) if live_docs.mask is None or live_docs.mask[each]}
    assert (live_docs.count, live_docs.length) == (len(live), 2 * len(live))
    return live


@pytest.mark.parametrize("seed", range(30))
def test_retractions_leave_the_newest_of_each_series_that_a_replay_does(seed):
    rng, series, lists, since = random.Random(seed), {}, {}, 1
    retractions, before = Retractions(series), set()
    for seq in range(2, 120):
        if rng.random() < 0.4:
            series[seq] = rng.choice([0, 0, 1])
            continue
        lists[seq] = range(since, seq) if rng.random() < 0.85 else rng.choices(range(1, seq), k=rng.randint(1, 2))
        changed, since, gone = retractions.add(seq, lists[seq]), seq, set()
        for each in reversed(lists):
            gone.update(() if each in gone else lists[each])
        retracted = set(filter(retractions.is_retracted, series))
        assert {series[each]: each for each in series if each not in retracted} == {
            series[each]: each for each in series if each not in gone
        }
        assert gone & series.keys() <= retracted
        assert retracted ^ before <= set(changed)
        before = retracted


def test_a_tree_finds_the_greatest_value_after_each_seq():
    rng, tree, values = random.Random(1), MaxTree(-1), {}
    for newest in range(2, 140, 2):
        for seq in (newest, rng.randrange(2, newest + 1, 2)):
            values[seq] = rng.randrange(-1, 50)
            tree.set(seq, values[seq])
        for after in range(newest + 1):
            assert tree.max_after(after) == max((values[seq] for seq in values if seq > after), default=-1)
