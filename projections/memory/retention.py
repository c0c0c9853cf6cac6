"""The fold that decides what short-term and long-term memory hold.

Its state is bounded by the windows' capacities, so with a recent cache its cost does not grow with the namespace.
It knows no time but its events'. A view filters what has expired by its own time; the fold only frees the places
of entries that no later view could show, so that they crowd nothing out.
"""

from collections.abc import Callable, Sequence

import msgspec

from eventstore import lookups
from eventstore.drafts import numbered_key
from eventstore.events import Event
from eventstore.indexes import slot_of
from eventstore.log import Log
from eventstore.points import Point
from eventstore.projections.memory import marks
from eventstore.projections.memory.entries import (
    DELETE,
    MESSAGE_PREFIX,
    RETRACTION,
    TRACE,
    TYPES,
    VERSION,
    Entry,
    entry_of,
    too_new,
)
from eventstore.projections.memory.periods import Period
from eventstore.projections.memory.reading import can_expire
from eventstore.projections.memory.resolution import still_to_count
from eventstore.projections.memory.settings import DEFAULTS, Settings, settings_of
from eventstore.projections.memory.traits import SUMMARY, WORKING_TASK
from eventstore.projections.memory.windows import NEVER_US, Place, Window
from eventstore.projections.projection import fold
from eventstore.times import to_us

SHORT_TERM, LONG_TERM = "short_term", "long_term"

# Hears of each entry that leaves a window: its key, the window's name, and why. One that has "moved" only lost a place
# which it shared with another version, and mostly left the memory with that.
Listener = Callable[[str, str, str], None]

_KNOWN = TYPES | marks.MARKS | {RETRACTION, TRACE}
_MOST_LEFTOVERS = 1024


class Beside(msgspec.Struct, array_like=True):
    """What the fold keeps beside the windows. The two dicts are ordered sets of keys, and bounded."""

    settings: Settings = DEFAULTS
    period: Period = msgspec.field(default_factory=Period)
    has_conversations: bool = False
    unsummarised: dict[str, None] = {}  # messages that were evicted before they faded
    lapsed: dict[str, None] = {}  # entries of the task that expired in this period, uncompleted


_decode = msgspec.msgpack.Decoder(tuple[Beside, list[Place], list[Place]]).decode


class Retention:
    def __init__(self, beside: Beside, short: Sequence[Place], long: Sequence[Place]) -> None:
        self.beside = beside
        self.short = Window(SHORT_TERM, beside.settings.short_term_capacity, short)
        self.long = Window(LONG_TERM, beside.settings.long_term_capacity, long)
        self.places = {place.key: place for place in (*short, *long)}
        self.listener: Listener | None = None

    def apply(self, log: Log, event: Event) -> None:
        kind, beside = event.type, self.beside
        if not kind.startswith("memory."):
            return
        if event.version != VERSION or kind not in _KNOWN:
            raise too_new(event)
        if kind in TYPES:
            beside.period.add(event)
            self._forget(event.key or "") if kind == DELETE else self._write(entry_of(event))
        elif kind == RETRACTION and (event.data["ends"] or event.key not in self.places):
            self._place_anew(log, event)
        elif kind == marks.TOUCH:
            self._touch(log, event.data["seq"], event.time_us)
        elif kind == marks.RECEIPT:
            for place in filter(None, map(self._find, event.causes[: event.data["shown"]])):
                self._window_of(place).use(place, touched=False)
        elif kind == marks.MAINTENANCE:
            self._maintain(event.data["promoted"], event.time_us)
        elif kind == marks.COMPLETION:
            beside.lapsed.clear()
            for place in [place for place in self.short.places.values() if place.stratum == WORKING_TASK]:
                self._remove(place, "moved")
        elif kind == marks.SETTINGS:
            self._configure(settings_of(event), event.time_us)
        elif kind == marks.HANDOVER:
            beside.lapsed.clear()
            beside.period = beside.period.after_handover(event.data["writes"], event.data["messages"])

    def _write(self, entry: Entry) -> None:
        place, now_us = _place_for(entry), entry.time_us
        self.beside.has_conversations |= entry.conversation is not None
        for seq in entry.sources if entry.kind == SUMMARY else ():
            self._forget(numbered_key(MESSAGE_PREFIX, seq), "summarised")
        if other := self.places.get(place.key):
            place.uses, place.touches = max(place.uses, other.uses), max(place.touches, other.touches)
            place.is_promoted = other.is_promoted and not (can_expire(entry) or place.is_long_term)
            is_in_force = place.starts_us <= now_us < place.ends_us and not place.starts_us < other.starts_us <= now_us
            if entry.valid_until or not other.starts_us <= place.starts_us <= now_us:  # They take turns.
                place.starts_us, place.ends_us = (
                    max(place.starts_us, other.starts_us),
                    max(place.ends_us, other.ends_us),
                )
                if (place.firmness, is_in_force) <= (other.firmness, False):
                    other.starts_us = place.starts_us
                    self._window_of(other).extend(other, place.ends_us)
                    return
            self._remove(other, "moved" if other.is_long_term != place.is_long_term else None)
        if place.ends_us > now_us:
            self._admit(place, now_us)

    def _place_anew(self, log: Log, retraction: Event) -> None:
        """Place a key by the versions that a revert has left it, among them any that are still to come."""
        key, point = str(retraction.key), Point(retraction.seq, retraction.time_us)
        self._forget(key)
        for event in log.read(still_to_count, slot_of(retraction.namespace, key), point):
            entry = entry_of(event)
            self._write(msgspec.structs.replace(entry, stated_from=entry.valid_from, time_us=point.time_us))

    def _forget(self, key: str, why: str | None = None) -> None:
        self.beside.unsummarised.pop(key, None)
        if place := self.places.get(key):
            self._remove(place, why)

    def _touch(self, log: Log, seq: int, now_us: int) -> None:
        place = self._find(seq)
        if place is None:
            if (event := log.read(lookups.event_at, seq)).is_placeholder:
                return
            entry = entry_of(event)
            if entry.key not in self.places:
                self._forget(entry.key)
                self._admit(_place_for(entry), now_us)
            place = self.places[entry.key]
        self._window_of(place).use(place, touched=True)

    def _maintain(self, promoted: Sequence[int], now_us: int) -> None:
        for place in filter(None, map(self.short.places.get, promoted)):
            self._remove(place, "promoted")
            self._admit(msgspec.structs.replace(place, is_promoted=True, relevance=1.0), now_us)
        self.short.decay(self.beside.settings.decay)

    def _configure(self, settings: Settings, now_us: int) -> None:
        self.beside.settings = settings
        for window, capacity in (self.short, settings.short_term_capacity), (self.long, settings.long_term_capacity):
            window.capacity = capacity
            self._make_room(window, None, now_us)

    def _admit(self, place: Place, now_us: int) -> None:
        window = self._window_of(place)
        self._make_room(window, place, now_us)
        window.add(place)
        self.places[place.key] = place

    def _make_room(self, window: Window, newcomer: Place | None, now_us: int) -> None:
        for place in window.ended(now_us):
            self._remove(place, "moved")
            if place.stratum == WORKING_TASK:
                _keep(self.beside.lapsed, place.key)
        for place in window.surplus(newcomer):
            self._remove(place, "evicted")
            if place.kind == "message" and window is self.short:
                _keep(self.beside.unsummarised, place.key)

    def _remove(self, place: Place, why: str | None = None) -> None:
        window = self._window_of(place)
        window.remove(place)
        del self.places[place.key]
        if why and self.listener:
            self.listener(place.key, window.name, why)

    def _find(self, seq: int) -> Place | None:
        return self.short.places.get(seq) or self.long.places.get(seq)

    def _window_of(self, place: Place) -> Window:
        return self.long if place.is_long_term else self.short


class RetentionFold:
    name = "memory.retention"
    version = 1

    def __init__(self, log: Log) -> None:
        self._log = log

    def initial(self) -> Retention:
        return Retention(Beside(), (), ())

    def apply(self, state: Retention, event: Event) -> None:
        state.apply(self._log, event)

    def dump(self, state: Retention) -> bytes:
        places = (list(window.places.values()) for window in (state.short, state.long))
        return msgspec.msgpack.encode((state.beside, *places))

    def load(self, data: bytes) -> Retention:
        return Retention(*_decode(data))


def retention_at(log: Log, namespace: str, until: int) -> Retention:
    return fold(log, RetentionFold(log), namespace, until, below=False)


def _place_for(entry: Entry) -> Place:
    starts_us = to_us(entry.stated_from) if entry.stated_from and entry.message is None else entry.time_us
    ends_us = NEVER_US
    if entry.valid_until or entry.expires_at:
        ends_us = min(to_us(end) for end in (entry.valid_until, entry.expires_at) if end)
    weight = 1.0 if entry.weight is None else entry.weight
    place = Place(entry.seq, entry.key, entry.kind, entry.stratum, weight, starts_us, ends_us)
    if entry.origin and not entry.sources:
        place.relevance = entry.origin.get("relevance", 1.0)
        place.uses = place.touches = entry.origin.get("uses", 0)
    return place


def _keep(keys: dict[str, None], key: str) -> None:
    keys[key] = None
    if len(keys) > _MOST_LEFTOVERS:
        del keys[next(iter(keys))]
