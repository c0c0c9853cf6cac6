"""Lists the items under a namespace by their last update, newest first, without reading them.

Log order will not do: a TTL refresh and an import write an item without updating it, and the log also holds every
version that was replaced. So the order is a cached projection. A handle keeps it sorted in memory, and a search adds
only the events since, so that its cost follows its page.
"""

import heapq
from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from itertools import islice
from math import isqrt

import msgspec

from eventstore.format.events import Event
from eventstore.log.points import Point
from eventstore.log.view import LogView
from eventstore.projections.entries.attributes import WORKING_TASK
from eventstore.projections.entries.resolve import current_and_future_versions, lasts_past
from eventstore.projections.entries.schema import DELETE, PUT, entry_of, is_memory_event, is_override, is_retraction
from eventstore.projections.fold.cache import cache_epoch
from eventstore.projections.fold.erasure_watch import ErasureWatch
from eventstore.projections.fold.project import fold
from eventstore.tools.adapters.langgraph.item_names import STORE
from eventstore.util.times import LATEST_US, to_us

_MAX_CACHED_SCOPES, _MAX_CACHED_KEYS = 256, 500_000
_MIN_EVENTS_BETWEEN_SORTS = 64


class Version(msgspec.Struct, frozen=True, order=True, array_like=True, gc=False):
    """A put that may be its key's current version. Versions sort by the time of their update, and then by its seq.

    `update_seq` is `seq`, except for a refresh. If `is_certain`, it is an item until it expires. Otherwise only a read
    of the key can tell.
    """

    updated_us: int
    update_seq: int
    seq: int
    namespace: str
    key: str
    expires_us: int
    is_certain: bool


_Versions = MutableMapping[tuple[str, str], tuple[Version, ...]]  # by namespace and key


def newest_first(log: LogView, scope: str | None, point: Point) -> Iterator[Version]:
    """Yield the unexpired versions in and under a namespace, or in the whole log. Each live item is among them."""
    listing = _listing_at(log, scope, point.seq)
    changed = sorted((version for versions in listing.changed.values() for version in versions), reverse=True)
    unchanged = (version for version in listing.ordered if (version.namespace, version.key) not in listing.changed)
    return (version for version in heapq.merge(changed, unchanged, reverse=True) if version.expires_us > point.time_us)


def drop_erased_listings(log: LogView) -> None:
    """Drop the listings that another handle's erasure has touched, since they may never be asked for again."""
    if cached := log.derived.get(_Listing):
        cached.forget_erased(log)


class _Listing(msgspec.Struct, frozen=True):
    """The versions of a scope at the seq `until`. It is never changed, so threads share it without a lock.

    `by_key` and `ordered` are as they were at the last sort. `changed` has the keys that were written since, by as
    many events as `events_left` has gone down. A listing of the whole log has no `watch`, so any erasure ends it.
    """

    epoch: tuple[int, int]
    watch: ErasureWatch | None
    until: int
    by_key: _Versions
    ordered: list[Version]
    changed: _Versions
    events_left: int

    def is_intact(self, log: LogView) -> bool:
        return self.watch.is_intact(log) if self.watch else self.epoch == cache_epoch(log)


class _Listings(dict[str | None, _Listing]):
    """A handle's listings by scope, least recently used first."""

    epoch: tuple[int, int] | None = None  # when the erased ones were last dropped

    def forget_erased(self, log: LogView) -> None:
        if (epoch := cache_epoch(log)) == self.epoch:
            return
        for scope, listing in self.copy().items():
            if not listing.is_intact(log):
                self.pop(scope, None)
        self.epoch = epoch


def _listing_at(log: LogView, scope: str | None, until: int) -> _Listing:
    cached: _Listings = log.derived.setdefault(_Listing, _Listings())
    known = cached.get(scope)
    known = known if known and known.is_intact(log) else None
    if known and known.until > until:  # Another thread has read a later point meanwhile.
        return _taken_back(log, scope, known, until)
    if known and known.watch:
        known.watch.cover(log, until)
    listing = _caught_up(log, scope, known, until) if known else None
    if listing is None:
        listing = _sorted_anew(log, scope, known.watch if known else None, until)
        _evict(cached)
    cached.pop(scope, None)
    cached[scope] = listing
    return listing


def _sorted_anew(log: LogView, scope: str | None, watch: ErasureWatch | None, until: int) -> _Listing:
    epoch = cache_epoch(log)
    if scope is not None and watch is None:
        (watch := ErasureWatch(log, scope, below=True)).cover(log, until)
    by_key = fold(log, _VersionIndex(log), scope, until, below=True)
    past_us = log.event(until).time_us if until else 0  # Unlike the clock, the log's time never goes back.
    ordered = sorted(
        (each for versions in by_key.values() for each in versions if each.expires_us > past_us), reverse=True
    )
    return _Listing(epoch, watch, until, by_key, ordered, {}, _MIN_EVENTS_BETWEEN_SORTS + 8 * isqrt(len(by_key)))


def _caught_up(log: LogView, scope: str | None, listing: _Listing, until: int) -> _Listing | None:
    """Return a listing with the later events applied, or None if they are so many that it is time to sort again."""
    if listing.until == until:
        return listing
    events = list(islice(_events(log, scope, listing.until, until), listing.events_left + 1))
    if len(events) > listing.events_left:
        return None
    changed, index = dict(listing.changed), _VersionIndex(log)
    for event in events:
        index.apply(ChainMap(changed, listing.by_key), event)
    return msgspec.structs.replace(listing, until=until, changed=changed, events_left=listing.events_left - len(events))


def _taken_back(log: LogView, scope: str | None, listing: _Listing, until: int) -> _Listing:
    """Return a listing as it was at an earlier seq, by reading the keys that were written since."""
    changed, index = dict(listing.changed), _VersionIndex(log)
    point = Point(until, log.event(until).time_us if until else 0)
    for name in {(event.namespace, event.key) for event in _events(log, scope, until, listing.until) if event.key}:
        index.read_again(ChainMap(changed, listing.by_key), name, point)
    return msgspec.structs.replace(listing, until=until, changed=changed)


def _events(log: LogView, scope: str | None, after: int, until: int) -> Iterator[Event]:
    return log.events(after, until) if scope is None else log.events_in(scope, after, until, below=True)


def _evict(cached: _Listings) -> None:
    """Drop the least recently used listings that exceed the limits."""
    keys = 0
    for position, (scope, listing) in enumerate(reversed(cached.copy().items()), 1):
        keys += len(listing.by_key)
        if position >= _MAX_CACHED_SCOPES or keys > _MAX_CACHED_KEYS:
            cached.pop(scope, None)


class _VersionIndex:
    """The projection: for each key, the versions that are current or may become so. Mostly that is the last put."""

    name = "eventstore.langgraph.versions"
    version = 1

    def __init__(self, log: LogView) -> None:
        self._log = log

    def initial(self) -> _Versions:
        return {}

    def apply(self, state: _Versions, event: Event) -> None:
        if event.key is None or f"/{STORE}" not in event.namespace:
            return
        name = event.namespace, event.key
        if is_retraction(event) or is_override(event):
            self.read_again(state, name, Point(event.seq, event.time_us))
        elif event.type == DELETE and is_memory_event(event):
            state[name] = ()
        elif event.type == PUT and is_memory_event(event) and lasts_past(event.data, event.time_us):
            earlier = state.get(name, ())
            new = _version_of(event, earlier, event.time_us)
            if new.updated_us <= event.time_us and "valid_until" not in event.data:
                earlier = tuple(each for each in earlier if each.updated_us > new.updated_us)
            state[name] = _as_rivals((*earlier, new))

    def read_again(self, state: _Versions, name: tuple[str, str], point: Point) -> None:
        events = self._log.read_key(*name, current_and_future_versions, point)
        puts = (event for event in events if event.type == PUT)
        state[name] = _as_rivals(tuple(_version_of(put, state.get(name, ()), point.time_us) for put in puts))

    def dump(self, state: _Versions) -> bytes:
        return msgspec.msgpack.encode(list(filter(None, state.values())))

    def load(self, data: bytes) -> _Versions:
        keys = msgspec.msgpack.decode(data, type=list[tuple[Version, ...]])
        return {(versions[0].namespace, versions[0].key): versions for versions in keys}


def _version_of(put: Event, known: tuple[Version, ...], now_us: int) -> Version:
    entry = entry_of(put)
    updated_us = to_us(put.valid_from) if put.valid_from else put.time_us
    copied = (each.update_seq for each in known if put.valid_from and put.sources and each.updated_us == updated_us)
    expires_us = to_us(entry.expires_at) if entry.expires_at else LATEST_US
    is_certain = (
        type(entry.value) is dict and updated_us <= now_us and not entry.valid_until and entry.stratum != WORKING_TASK
    )
    return Version(updated_us, next(copied, put.seq), put.seq, put.namespace, entry.key, expires_us, is_certain)


def _as_rivals(versions: tuple[Version, ...]) -> tuple[Version, ...]:
    """Return a key's versions. If it has several, none is certain."""
    return (
        versions if len(versions) < 2 else tuple(msgspec.structs.replace(each, is_certain=False) for each in versions)
    )
