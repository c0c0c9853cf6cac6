"""The projection that tracks the contents of both windows, and the functions that read them at a point.

The state is bounded by the windows' capacities, so with a recent cache its cost does not grow with the namespace.

The projection uses only the times of events, never the clock. Each view filters out expired entries by its own time.
The projection removes only those that no later view could show, so that they do not cause evictions.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime

import msgspec

from eventstore.format.events import Event
from eventstore.log.drafts import numbered_key
from eventstore.log.points import Point
from eventstore.log.view import LogView
from eventstore.projections.entries import system_events
from eventstore.projections.entries.attributes import FACT, LEARNING, SUMMARY, WORKING_TASK
from eventstore.projections.entries.reader import EntryReader, can_expire
from eventstore.projections.entries.resolve import current_and_future_versions
from eventstore.projections.entries.schema import (
    DELETE,
    MESSAGE,
    MESSAGE_PREFIX,
    PUT,
    RETRACTION,
    TRACE,
    TYPES,
    VERSION,
    Entry,
    entry_of,
    has_known_version,
    is_override,
    is_override_pointer,
    newer_format_error,
)
from eventstore.projections.entries.settings import DEFAULTS, Settings, settings_of
from eventstore.projections.fold.project import fold
from eventstore.projections.windows.eviction import NEVER_US, Window, WindowItem
from eventstore.util.times import to_us

SHORT_TERM, LONG_TERM = "short_term", "long_term"
_KNOWN_TYPES = TYPES | system_events.SYSTEM_TYPES | {RETRACTION, TRACE}
_MAX_REMEMBERED_KEYS = 1024
_PLAIN_FIELDS = frozenset({"value", "undated", "metadata"})  # the fields of a put that have no effect on a window
# Called with (key, window name, reason) for each item removed from a window. The reason "moved" means that the entry
# only lost an item that it shared with another version. Usually it left the memory at the same time.
RemovalListener = Callable[[str, str, str], None]
LiveItems = list[tuple[WindowItem, Entry]]


class Score(msgspec.Struct, frozen=True):
    """An entry's retention score in its window: the lowest is evicted first. `uses` counts touches and receipts."""

    key: str
    seq: int
    window: str
    score: float
    relevance: float
    uses: int
    touches: int


def window_state_at(log: LogView, namespace: str, until: int) -> "WindowState":
    state = fold(log, WindowFold(log), namespace, until, below=False)
    state.flush()
    return state


def window_state_of(reader: EntryReader) -> "WindowState":
    return window_state_at(reader.log, reader.namespace, reader.point.seq)


def live_items(reader: EntryReader, items: Iterable[WindowItem]) -> LiveItems:
    """Return (item, entry) for the items whose key has an entry at this point, oldest first. Probes are not called."""
    items = list(items)
    pairs = zip(items, reader.get_many(item.key for item in items), strict=True)
    return sorted(((item, entry) for item, entry in pairs if entry), key=lambda pair: pair[1].seq)


def entries_in(reader: EntryReader, items: Iterable[WindowItem]) -> list[Entry]:
    """Return the items' entries, oldest first, with their probes called."""
    return reader.probed(entry for _, entry in live_items(reader, items))


def scores(reader: EntryReader) -> dict[str, Score]:
    """Return the score of each entry in either window, by key."""
    state = window_state_of(reader)
    return {
        item.key: Score(
            item.key, entry.seq, window.name, item.score(item.uses), item.relevance, item.uses, item.touches
        )
        for window in (state.short, state.long)
        for item, entry in live_items(reader, window.items.values())
    }


class Period(msgspec.Struct, array_like=True):
    """Counts of the writes in the working period, which is the time since the last handover."""

    writes: int = 0
    messages: int = 0
    last_write_us: int = 0
    longest_gap_us: int = 0  # between two consecutive writes

    def after_handover(self, writes: int, messages: int) -> "Period":
        """Return the next period. It starts with what others wrote while the handover was being prepared."""
        return Period(max(0, self.writes - writes), max(0, self.messages - messages), self.last_write_us)

    def add(self, write: Event) -> None:
        if self.writes:
            self.longest_gap_us = max(self.longest_gap_us, write.time_us - self.last_write_us)
        self.writes += 1
        self.messages += write.type == MESSAGE
        self.last_write_us = write.time_us


class WindowMeta(msgspec.Struct, array_like=True):
    """The projection's state apart from the windows. The two dicts are bounded, ordered sets of keys."""

    settings: Settings = DEFAULTS
    period: Period = msgspec.field(default_factory=Period)
    has_conversations: bool = False
    unsummarised: dict[str, None] = {}  # messages that were evicted before they were summarised
    expired_task_keys: dict[str, None] = {}  # task entries that expired uncompleted in this period
    has_causes: bool = False  # whether any put has causes other than its sources
    keys_added: int = 0  # how often a key was written that was in neither window


_decode = msgspec.msgpack.Decoder(tuple[WindowMeta, list[WindowItem], list[WindowItem]]).decode


class WindowState:
    """The two windows of a namespace at one seq, with all their items by key."""

    def __init__(self, meta: WindowMeta, short: Sequence[WindowItem], long: Sequence[WindowItem]) -> None:
        self.meta = meta
        self.short = Window(SHORT_TERM, meta.settings.short_term_capacity, short)
        self.long = Window(LONG_TERM, meta.settings.long_term_capacity, long)
        self.items = {item.key: item for item in (*short, *long)}
        self.listener: RemovalListener | None = None
        self._buffered: dict[str, tuple[int, datetime | None]] = {}  # by key, the seq and valid_from of a put
        self._buffered_us = 0  # the time of those puts

    @property
    def max_keys_outside(self) -> int:
        """An upper bound on the number of keys that are in neither window, whether they are live or not."""
        return self.meta.keys_added - len(self.items)

    def apply_buffered(self, log: LogView, event: Event) -> None:
        """Like `apply`, but faster for a batch of plain puts of new keys. Call `flush` before reading the windows."""
        key, is_plain = event.key or "", _is_plain_put(event)
        if self._buffered and (
            not is_plain or event.time_us != self._buffered_us or key in self._buffered or key in self.items
        ):
            self.flush()
        if is_plain and key not in self.items:
            self.meta.period.add(event)
            self.meta.keys_added += 1
            self._buffered[key], self._buffered_us = (event.seq, event.valid_from), event.time_us
        else:
            self.apply(log, event)

    def flush(self) -> None:
        """Insert the buffered puts. Their items are equal, so the last few give the same window as all would."""
        now_us = self._buffered_us
        for key, (seq, valid_from) in list(self._buffered.items())[-self.long.turnover :]:
            starts_us = to_us(valid_from) if valid_from else now_us
            self._insert(WindowItem(seq, key, FACT, LEARNING, 1.0, starts_us, NEVER_US), now_us)
        self._buffered.clear()

    def apply(self, log: LogView, event: Event) -> None:
        """Update the windows for the next event of the namespace."""
        kind, meta = event.type, self.meta
        if not kind.startswith("memory.") or is_override_pointer(event):
            return
        if (event.version != VERSION and not has_known_version(event)) or kind not in _KNOWN_TYPES:
            raise newer_format_error(event)
        if kind == DELETE:
            meta.period.add(event)
            self._remove_key(event.key or "")
        elif kind in TYPES:
            meta.period.add(event)
            self._write(entry_of(event), overrides=is_override(event))
        elif kind == RETRACTION and (event.data["ends"] or event.key not in self.items):
            self._reinsert(log, event)
        elif kind == system_events.TOUCH:
            self._touch(log, event.data["seq"], event.time_us)
        elif kind == system_events.RECEIPT:
            for item in filter(None, map(self._find, event.causes[: event.data["shown"]])):
                self._window_of(item).use(item, touched=False)
        elif kind == system_events.MAINTENANCE:
            self._maintain(event.data["promoted"], event.time_us)
        elif kind == system_events.COMPLETION:
            meta.expired_task_keys.clear()
            for item in [item for item in self.short.items.values() if item.stratum == WORKING_TASK]:
                self._remove(item, "moved")
        elif kind == system_events.SETTINGS:
            self._configure(settings_of(event), event.time_us)
        elif kind == system_events.HANDOVER:
            meta.expired_task_keys.clear()
            meta.period = meta.period.after_handover(event.data["writes"], event.data["messages"])

    def _write(self, entry: Entry, *, overrides: bool = False) -> None:
        """Insert an item for a new version, which inherits the usage counts of its key's existing item.

        If both versions stay valid at different times, they share one item that covers both.
        """
        item, now_us = _item_for(entry), entry.time_us
        self.meta.has_conversations |= entry.conversation is not None
        self.meta.has_causes |= entry.message is None and len(entry.causes) > len(entry.sources)
        for seq in entry.sources if entry.kind == SUMMARY else ():
            self._remove_key(numbered_key(MESSAGE_PREFIX, seq), "summarised")
        self.meta.keys_added += item.key not in self.items
        if existing := self.items.get(item.key):
            if overrides and existing.starts_us <= now_us:
                existing.starts_us = min(existing.starts_us, item.starts_us)
            item.uses, item.touches = max(item.uses, existing.uses), max(item.touches, existing.touches)
            item.is_promoted = existing.is_promoted and not (can_expire(entry) or item.is_long_term)
            is_current = item.starts_us <= now_us < item.ends_us and not item.starts_us < existing.starts_us <= now_us
            if entry.valid_until or not existing.starts_us <= item.starts_us <= now_us:  # Both stay valid, in turn.
                item.starts_us, item.ends_us = (
                    max(item.starts_us, existing.starts_us),
                    max(item.ends_us, existing.ends_us),
                )
                if (item.priority, is_current) <= (existing.priority, False):
                    existing.starts_us = item.starts_us
                    self._window_of(existing).extend_lifetime(existing, item.ends_us)
                    return
            self._remove(existing, "moved" if existing.is_long_term != item.is_long_term else None)
        if item.ends_us > now_us:
            self._insert(item, now_us)

    def _reinsert(self, log: LogView, retraction: Event) -> None:
        """Rebuild a key's item after a revert, from its remaining current and future versions."""
        key, point = str(retraction.key), Point(retraction.seq, retraction.time_us)
        self._remove_key(key)
        for event in log.read_key(retraction.namespace, key, current_and_future_versions, point):
            entry = entry_of(event)
            self._write(msgspec.structs.replace(entry, stated_from=entry.valid_from, time_us=point.time_us))

    def _remove_key(self, key: str, why: str | None = None) -> None:
        self.meta.unsummarised.pop(key, None)
        if item := self.items.get(key):
            self._remove(item, why)

    def _touch(self, log: LogView, seq: int, now_us: int) -> None:
        """Count a use of an entry, and insert it again if it had been evicted."""
        item = self._find(seq)
        if item is None:
            if (event := log.event(seq)).is_placeholder:
                return
            entry = entry_of(event)
            if entry.key not in self.items:
                self._remove_key(entry.key)
                self._insert(_item_for(entry), now_us)
            item = self.items[entry.key]
        self._window_of(item).use(item, touched=True)

    def _maintain(self, promoted: Sequence[int], now_us: int) -> None:
        """Move the promoted items to long-term memory, and decay the rest of short-term memory."""
        for item in filter(None, map(self.short.items.get, promoted)):
            self._remove(item, "promoted")
            self._insert(msgspec.structs.replace(item, is_promoted=True, relevance=1.0), now_us)
        self.short.decay(self.meta.settings.decay)

    def _configure(self, settings: Settings, now_us: int) -> None:
        self.meta.settings = settings
        for window, capacity in (self.short, settings.short_term_capacity), (self.long, settings.long_term_capacity):
            window.capacity = capacity
            self._evict(window, None, now_us)

    def _insert(self, item: WindowItem, now_us: int) -> None:
        window = self._window_of(item)
        self._evict(window, item, now_us)
        window.add(item)
        self.items[item.key] = item

    def _evict(self, window: Window, incoming: WindowItem | None, now_us: int) -> None:
        """Remove ended items, then evict until the window has room for `incoming`."""
        for item in window.ended(now_us):
            self._remove(item, "moved")
            if item.stratum == WORKING_TASK:
                _remember(self.meta.expired_task_keys, item.key)
        for item in window.to_evict(incoming):
            self._remove(item, "evicted")
            if item.kind == "message" and window is self.short:
                _remember(self.meta.unsummarised, item.key)

    def _remove(self, item: WindowItem, why: str | None = None) -> None:
        window = self._window_of(item)
        window.remove(item)
        del self.items[item.key]
        if why and self.listener:
            self.listener(item.key, window.name, why)

    def _find(self, seq: int) -> WindowItem | None:
        return self.short.items.get(seq) or self.long.items.get(seq)

    def _window_of(self, item: WindowItem) -> Window:
        return self.long if item.is_long_term else self.short


class WindowFold:
    """`WindowState` as a projection, so that `fold` can cache it."""

    name = "memory.retention"
    version = 3

    def __init__(self, log: LogView) -> None:
        self._log = log

    def initial(self) -> WindowState:
        return WindowState(WindowMeta(), (), ())

    def apply(self, state: WindowState, event: Event) -> None:
        state.apply_buffered(self._log, event)

    def dump(self, state: WindowState) -> bytes:
        state.flush()
        items = (list(window.items.values()) for window in (state.short, state.long))
        return msgspec.msgpack.encode((state.meta, *items))

    def load(self, data: bytes) -> WindowState:
        return WindowState(*_decode(data))


def _is_plain_put(event: Event) -> bool:
    """Say whether an event puts a fact with the default attributes, no end and no causes."""
    return event.type == PUT and not event.causes and _PLAIN_FIELDS.issuperset(event.data) and has_known_version(event)


def _item_for(entry: Entry) -> WindowItem:
    """Return a new item for an entry. An imported entry keeps the relevance and uses that it came with."""
    starts_us = to_us(entry.stated_from) if entry.stated_from and entry.message is None else entry.time_us
    ends_us = NEVER_US
    if entry.valid_until or entry.expires_at:
        ends_us = min(to_us(end) for end in (entry.valid_until, entry.expires_at) if end)
    weight = 1.0 if entry.weight is None else entry.weight
    item = WindowItem(entry.seq, entry.key, entry.kind, entry.stratum, weight, starts_us, ends_us)
    if entry.origin and not entry.sources:
        item.relevance = entry.origin.get("relevance", 1.0)
        item.uses = item.touches = entry.origin.get("uses", 0)
    return item


def _remember(keys: dict[str, None], key: str) -> None:
    """Add a key to a bounded ordered set, dropping the oldest if it is full."""
    keys[key] = None
    if len(keys) > _MAX_REMEMBERED_KEYS:
        del keys[next(iter(keys))]
