"""Checks the saved dead ranges against the log: nothing that a read would skip may be live."""

from collections.abc import Callable, Iterator
from functools import partial

from eventstore.format.events import Event
from eventstore.format.validate import RESERVED_KEY_PREFIX
from eventstore.log.points import Point
from eventstore.log.txn import KeyVersions
from eventstore.log.view import LogView
from eventstore.projections.entries import resolve, version_walks
from eventstore.projections.entries.conversations import ConversationIndex
from eventstore.projections.entries.dead_ranges import DeadRange, RangeFormat
from eventstore.projections.entries.expiry import apply_expiry
from eventstore.projections.entries.live_keys import KEYS, KEYS_OR_EXPIRED, conversation_walk
from eventstore.projections.entries.schema import DELETE, PUT, is_memory_event, is_override_pointer, is_retraction
from eventstore.projections.fold.cache import Cache, cache_group
from eventstore.projections.fold.state_cache import PERMANENT_PART
from eventstore.projections.threads.saver_events import CHECKPOINT_WALK, TYPES, StoredCheckpoint, deleted_at
from eventstore.util.times import to_us

_Check = Callable[[int, list[DeadRange]], bool]  # Says whether ranges that were saved at a seq hide something.


def wrong_ranges(log: LogView, unchecked: set[str]) -> Iterator[tuple[int, str]]:
    """Yield the seq and namespace of each wrong cache. It takes the groups that it checks out of `unchecked`."""
    for namespace in log.namespaces(log.seq()) if unchecked else ():
        for walk, hides in _walks(log, namespace) if unchecked else ():
            for part in "", PERMANENT_PART:
                if (group := cache_group((kind := RangeFormat(walk)).name, namespace, part)) in unchecked:
                    unchecked.remove(group)
                    cache = Cache(log, kind, namespace, part=part)
                    points = ((seq, cache.load(seq)) for seq in cache.seqs())
                    yield from ((seq, namespace) for seq, saved in points if saved and hides(seq, saved[1]))


def _walks(log: LogView, namespace: str) -> Iterator[tuple[str, _Check]]:
    """Yield the name of each walk that may have saved ranges in a namespace, with its check."""
    yield KEYS, partial(_hides_key, log, namespace, partial(_has_entry, False, None))
    yield KEYS_OR_EXPIRED, partial(_hides_key, log, namespace, partial(_has_entry, True, None))
    yield CHECKPOINT_WALK, partial(_hides_key, log, namespace, partial(_has_checkpoint, namespace))
    for first in filter(None, log.map_keys(_first_if_long, namespace)):
        for walk in version_walks.WALKS:
            yield f"{walk} {first.seq}", partial(_hides_version, log, first, walk)
    index, seen = ConversationIndex(), set[str]()
    state = index.initial()
    for event in log.events_in(namespace, 0, log.seq(), below=False):
        index.apply(state, event)
        if (name := state.latest) is not None and name not in seen:
            seen.add(name)
            yield conversation_walk(event.seq), partial(_hides_key, log, namespace, partial(_has_entry, False, name))


def _first_if_long(key: KeyVersions) -> Event | None:
    return key.event(key.first_seq()) if key.is_long() else None


def _hides_key(
    log: LogView, namespace: str, is_live: Callable[[KeyVersions, Point], bool], until: int, ranges: list[DeadRange]
) -> bool:
    def look(dead: DeadRange, point: Point, key: KeyVersions) -> bool | None:
        return is_live(key, point) if key.position < dead.high else None

    for dead in ranges:
        point = Point(until, max(dead.since, log.event(until).time_us))
        found = log.map_keys(partial(look, dead, point), namespace, bound=dead.low)
        if next((each for each in found if each is not False), None):
            return True
    return False


def _has_entry(include_expired: bool, conversation: str | None, key: KeyVersions, point: Point) -> bool:
    if key.sorted_key.startswith(RESERVED_KEY_PREFIX):
        return False
    entry = apply_expiry(key.txn, resolve.current(key, point), point, include_expired)
    if conversation is not None:
        return entry is not None and entry.message is not None and entry.conversation == conversation
    return entry is not None or resolve.has_future_version(key, point)


def _has_checkpoint(namespace: str, key: KeyVersions, point: Point) -> bool:
    events = map(key.event, key.undated(deleted_at(key.txn, namespace, point.seq), point.seq))
    return StoredCheckpoint.current([event for event in events if event.type in TYPES]) is not None


def _hides_version(log: LogView, first: Event, walk: str, until: int, ranges: list[DeadRange]) -> bool:
    gone = log.read_key(first.namespace, str(first.key), resolve.retracted, until)
    index, _, kind = walk.partition(" ")
    deleted_us = None  # the time of the next delete
    for event in log.events_of(first.namespace, str(first.key), 0, until, reverse=True):
        counts = event.seq not in gone and is_memory_event(event)
        if counts and event.type == DELETE:
            deleted_us = event.time_us
        position = event.seq.to_bytes(8)
        if event.valid_from and index == "dated":
            position = version_walks.dated_position(to_us(event.valid_from), event.seq)
        since = next((dead.since for dead in ranges if dead.low <= position < dead.high), None)
        if since is None or (index == "undated") != (event.valid_from is None):
            continue
        if walk == version_walks.RETRACTIONS:
            names_earlier = is_retraction(event) and any(seq <= -since for seq in event.data["retracts"])
            is_live = (names_earlier and event.seq not in gone) or is_override_pointer(event)
        elif kind == version_walks.DELETES:
            is_live = counts and event.type == DELETE
        else:
            is_deleted = index == "dated" and deleted_us is not None and deleted_us <= since
            is_live = counts and not is_deleted and (event.type != PUT or resolve.lasts_past(event.data, since))
        if is_live:
            return True
    return False
