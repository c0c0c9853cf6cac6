"""The fold that decides what short-term and long-term memory hold.

Its state is bounded by the windows' capacities, so with a recent cache its cost does not grow with the namespace.
It knows no time but its events'. A view filters what has expired by its own time; the fold only frees the places
of entries that no later view could show, so that they crowd nothing out.
"""

from collections.abc import Callable, Sequence

import msgspec

from eventstore import lookups
from eventstore.events import Event
from eventstore.log import Log
from eventstore.projections.memory import marks
from eventstore.projections.memory.entries import DELETE, TYPES, VERSION, Entry, entry_of, too_new
from eventstore.projections.memory.periods import Period
from eventstore.projections.memory.settings import DEFAULTS, Settings, settings_of
from eventstore.projections.memory.traits import FACT, SUMMARY, WORKING_TASK, is_long_term
from eventstore.projections.memory.windows import NEVER_US, Place, Window
from eventstore.projections.projection import fold
from eventstore.times import to_us

SHORT_TERM, LONG_TERM = "short_term", "long_term"

# Hears of each entry that leaves a window though it is still live: its place, the window's name, and why.
Listener = Callable[[Place, str, str], None]

_Saved = tuple[Settings, Period, bool, list[Place], list[Place]]
_decode = msgspec.msgpack.Decoder(_Saved).decode


class Retention:
    def __init__(
        self, settings: Settings, period: Period, has_conversations: bool, short: Sequence[Place], long: Sequence[Place]
    ) -> None:
        self.settings = settings
        self.period = period
        self.has_conversations = has_conversations
        self.short = Window(SHORT_TERM, settings.short_term_capacity, short)
        self.long = Window(LONG_TERM, settings.long_term_capacity, long)
        self.listener: Listener | None = None
        self._by_key: dict[str, tuple[Place, ...]] = {}  # more than one only if valid time has them take turns
        for place in (*short, *long):
            self._by_key[place.key] = (*self._by_key.get(place.key, ()), place)

    def apply(self, log: Log, event: Event) -> None:
        kind = event.type
        if not kind.startswith("memory."):
            return
        if event.version != VERSION or not (kind in TYPES or kind in marks.MARKS):
            raise too_new(event)
        if kind in TYPES:
            self.period.add(event)
            self._delete(event.key or "") if kind == DELETE else self._write(entry_of(event))
        elif kind == marks.TOUCH:
            self._touch(log, event.data["seq"], event.time_us)
        elif kind == marks.RECEIPT:
            for seq in event.causes[: event.data.get("sources", 0)]:
                self._use(seq, touched=False)
        elif kind == marks.MAINTENANCE:
            self._maintain(event.data["promoted"], event.time_us)
        elif kind == marks.COMPLETION:
            for place in [place for place in self.short.places.values() if place.stratum == WORKING_TASK]:
                self._remove(place)
        elif kind == marks.SETTINGS:
            self._configure(settings_of(event), event.time_us)
        elif kind == marks.HANDOVER:
            self.period = Period()

    def _write(self, entry: Entry) -> None:
        place, now_us = _place_for(entry), entry.time_us
        self.has_conversations |= entry.conversation is not None
        for seq in entry.sources:
            if source := self._find(seq):
                if entry.kind == SUMMARY and source.kind == "message":
                    self._remove(source, "summarised")
                else:
                    _inherit(place, source)
                    self._remove(source)
        for other in self._by_key.get(place.key, ()):
            _inherit(place, other)
            if other.starts_us > place.starts_us and other.is_open_ended:
                place.ends_us = min(place.ends_us, other.starts_us)
            elif other.starts_us <= place.starts_us and place.is_open_ended:
                if place.starts_us <= now_us:
                    self._remove(other)
                else:
                    self._window_of(other).end_by(other, place.starts_us)
        if place.ends_us > max(now_us, place.starts_us):
            self._admit(self.long if is_long_term(place.kind, place.stratum) else self.short, place, now_us)

    def _delete(self, key: str) -> None:
        for place in self._by_key.get(key, ()):
            self._remove(place)

    def _touch(self, log: Log, seq: int, now_us: int) -> None:
        if not self._find(seq):
            place = _place_for(entry_of(log.read(lookups.event_at, seq)))
            self._admit(self.long if is_long_term(place.kind, place.stratum) else self.short, place, now_us)
        self._use(seq, touched=True)

    def _use(self, seq: int, *, touched: bool) -> None:
        if place := self._find(seq):
            self._window_of(place).use(place, touched=touched)

    def _maintain(self, promoted: Sequence[int], now_us: int) -> None:
        for seq in promoted:
            if place := self.short.places.get(seq):
                self._remove(place, "promoted")
                self._admit(self.long, msgspec.structs.replace(place, kind=FACT, relevance=1.0), now_us)
        self.short.decay(self.settings.decay)

    def _configure(self, settings: Settings, now_us: int) -> None:
        self.settings = settings
        for window, capacity in (self.short, settings.short_term_capacity), (self.long, settings.long_term_capacity):
            window.capacity = capacity
            self._make_room(window, None, now_us)

    def _admit(self, window: Window, place: Place, now_us: int) -> None:
        self._make_room(window, place, now_us)
        window.add(place)
        self._by_key[place.key] = (*self._by_key.get(place.key, ()), place)

    def _make_room(self, window: Window, newcomer: Place | None, now_us: int) -> None:
        for place in window.ended(now_us):
            self._remove(place)
        for place in window.surplus(newcomer):
            self._remove(place, "evicted")

    def _remove(self, place: Place, why: str | None = None) -> None:
        window = self._window_of(place)
        window.remove(place)
        places = self._by_key.pop(place.key)
        if len(places) > 1:
            self._by_key[place.key] = tuple(other for other in places if other is not place)
        if why and self.listener:
            self.listener(place, window.name, why)

    def _find(self, seq: int) -> Place | None:
        return self.short.places.get(seq) or self.long.places.get(seq)

    def _window_of(self, place: Place) -> Window:
        return self.short if place.seq in self.short.places else self.long


class RetentionFold:
    name = "memory.retention"
    version = 1

    def __init__(self, log: Log) -> None:
        self._log = log

    def initial(self) -> Retention:
        return Retention(DEFAULTS, Period(), False, (), ())

    def apply(self, state: Retention, event: Event) -> None:
        state.apply(self._log, event)

    def dump(self, state: Retention) -> bytes:
        places = (list(window.places.values()) for window in (state.short, state.long))
        return msgspec.msgpack.encode((state.settings, state.period, state.has_conversations, *places))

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
    place = Place(entry.seq, entry.key, entry.kind, entry.stratum, weight, starts_us, ends_us, not entry.valid_until)
    if entry.origin:
        place.relevance = entry.origin.get("relevance", 1.0)
        place.uses = place.touches = entry.origin.get("uses", 0)
    return place


def _inherit(place: Place, earlier: Place) -> None:
    """A memory that is corrected, confirmed or merged keeps its standing."""
    place.uses = max(place.uses, earlier.uses)
    place.touches = max(place.touches, earlier.touches)
