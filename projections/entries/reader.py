"""Reading the entries of one namespace at one point, with expiry applied and probes called."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from eventstore.errors import NotFoundError
from eventstore.format.events import Event
from eventstore.format.validate import RESERVED_KEY_PREFIX
from eventstore.log.points import Point
from eventstore.log.txn import KeyVersions, ReadTxn
from eventstore.log.view import MAX_KEYS_PER_TXN, LogView, give_way
from eventstore.projections.entries import resolve, system_events
from eventstore.projections.entries.expiry import apply_expiry as apply_expiry
from eventstore.projections.entries.expiry import can_expire as can_expire
from eventstore.projections.entries.live_keys import LiveKeys
from eventstore.projections.entries.schema import (
    Entry,
    entry_of,
    is_change,
    is_message_key,
    is_retraction,
    is_thread_message_key,
)
from eventstore.projections.entries.settings import Settings, settings_at
from eventstore.util.reporting import warn
from eventstore.util.times import When, end_us

if TYPE_CHECKING:
    from eventstore.projections.entries.thread_messages import ThreadReader

T = TypeVar("T")
Probes = Mapping[str, Callable[[], Any]]
_Resolver = Callable[[KeyVersions], Entry | None]


class EntryReader(msgspec.Struct, frozen=True):
    """Reads the entries of one namespace at a fixed point.

    Only a reader of a live `Memory` has `probes`. Without them, an entry that names a probe has no value.
    """

    log: LogView
    namespace: str
    point: Point
    probes: Probes | None = None

    def at(self, point: Point) -> "EntryReader":
        """Return a reader of the same namespace at another point, without probes."""
        return EntryReader(self.log, self.namespace, point)

    def thread(self, valid_at: When | None = None) -> "ThreadReader | None":
        """Return the reader of the namespace's LangGraph thread, or None if it has none. That takes one seek.

        Only `get` and the `history` of one key look into the thread. The other methods leave its messages out.
        """
        from eventstore.projections.threads.saver_events import has_thread  # A get or a put does without these modules.

        if not self.log.read(has_thread, self.namespace):
            return None
        from eventstore.projections.entries.thread_messages import ThreadReader

        valid_us = self.point.time_us if valid_at is None else end_us(valid_at, self.point.time_us)
        return ThreadReader(self.log, self.namespace, self.log.read(resolve.cut_for, self.point, valid_us))

    def get(self, key: str, valid_at: When | None = None, *, include_expired: bool = False) -> Entry | None:
        if is_thread_message_key(key) and (thread := self.thread(valid_at)):
            return thread.get(key)
        entry = self.log.read_key(self.namespace, key, self.resolver(valid_at, include_expired))
        return self._probed(entry) if entry and valid_at is None else entry

    def require(self, key: str) -> Entry:
        """Return a key's entry, or raise NotFoundError."""
        entry = self.get(key, include_expired=True)
        if entry is None or entry.expired:
            raise NotFoundError(f"No {key!r} in namespace {self.namespace!r}{': it has expired' if entry else ''}.")
        return entry

    def get_many(self, keys: Iterable[str]) -> list[Entry | None]:
        """Return each key's entry, without calling probes."""
        return list(self.resolve_many(list(keys), self.resolver(None)))

    def resolve_many(self, keys: Sequence[str], resolver: Callable[[KeyVersions], T]) -> Iterator[T]:
        """Yield what a resolver finds for each key, lazily, a few keys in each transaction."""

        def chunk(txn: ReadTxn, start: int) -> list[T]:
            return [resolver(txn.key(self.namespace, key)) for key in keys[start : start + MAX_KEYS_PER_TXN]]

        for start in range(0, len(keys), MAX_KEYS_PER_TXN):
            if start:
                give_way()
            yield from self.log.read(chunk, start)

    def probed(self, entries: Iterable[Entry]) -> list[Entry]:
        """Return the entries with the values that their probes give now."""
        return [self._probed(entry) for entry in entries]

    def probed_if_possible(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Like `probed`, but a probe that raises is logged, and its entry is left without a value.

        A broken probe must not leave an agent without a prompt.
        """
        for entry in entries:
            try:
                entry = self._probed(entry)
            except Exception:
                warn("The probe %r failed.", entry.probe, exc_info=True)
            yield entry

    def live_keys(self, *, include_expired: bool = False) -> LiveKeys:
        return LiveKeys(self.log, self.namespace, self.point, include_expired=include_expired)

    def keyed_entries(self) -> Iterator[Entry]:
        """Yield the entries that are not messages. Skipping a message takes one seek."""
        found = self.live_keys().walk(is_wanted=lambda key: not is_message_key(key))
        return (each for each in found if isinstance(each, Entry))

    def entries(self, valid_at: When | None = None, *, include_expired: bool = False) -> Iterator[Entry]:
        """Yield the entries in the index's order, without calling probes. It takes a few seeks for each key."""
        if valid_at is None:
            return self.live_keys(include_expired=include_expired).entries()
        return filter(None, self._map(self.resolver(valid_at, include_expired)))

    def paired_with(self, other: "EntryReader") -> Iterator[tuple[Entry | None, Entry | None]]:
        """Yield, for each key, its entry at this point and at the other reader's."""
        here, there = self.resolver(None), other.resolver(None)
        return filter(None, self._map(lambda key: (here(key), there(key))))

    def tail(self, stratum: str) -> list[Entry]:
        """Return a stratum's entries in the order of their writing. It reads every key."""
        found = (entry for entry in self.keyed_entries() if entry.stratum == stratum)
        return sorted(found, key=lambda entry: entry.seq)

    def newest_messages(self, conversation: str | None) -> Iterator[Entry]:
        """Return the messages lazily, newest first."""
        return self.live_keys().messages(conversation, reverse=True)

    def history(self, key: str | None, after: int = 0, *, reverse: bool = False) -> Iterator[Entry]:
        """Yield the writes to a key, or to all keys, with those that were reverted marked as such.

        It is lazy only with `reverse`, since a revert comes after what it reverts.
        """
        if key and is_thread_message_key(key) and (thread := self.thread()):
            return iter([entry for entry in thread.history(key) if entry.seq > after][:: -1 if reverse else 1])
        if key is None:
            events = self.log.events_in(self.namespace, after, self.point.seq, below=False, reverse=True)
        else:
            events = self.log.events_of(self.namespace, key, after, self.point.seq, reverse=True)
        return _changes(events) if reverse else reversed(list(_changes(events)))

    def written(self, seq: int) -> Entry | None:
        """Return the entry with this seq, unless it was erased or lost."""
        event = self.log.event(seq)
        return None if event.is_placeholder else entry_of(event)

    def settings(self) -> Settings:
        return self.log.read(settings_at, self.namespace, self.point.seq)

    def last_system_event(self, event_type: str) -> Event | None:
        """Return the last system event of a type, or None."""
        return self.log.read(system_events.last, self.namespace, event_type, self.point.seq)

    def system_events(self, event_type: str, *, reverse: bool = False) -> Iterator[Event]:
        """Yield the system events of a type."""
        return system_events.every(self.log, self.namespace, event_type, self.point.seq, reverse=reverse)

    def _probed(self, entry: Entry) -> Entry:
        if entry.probe is None or entry.expired or not self.probes or entry.probe not in self.probes:
            return entry
        try:
            value = self.probes[entry.probe]()
        except Exception as error:
            error.add_note(f"The probe {entry.probe!r} raised this, when {entry.key!r} was read.")
            raise
        return msgspec.structs.replace(entry, value=value, probed=True)

    def resolver(self, valid_at: When | None, include_expired: bool = False) -> _Resolver:
        """Return a function that finds a key's entry at this point. The key may be of any namespace."""
        point = self.point
        if valid_at is None:
            return lambda key: current_entry(key, point, include_expired=include_expired)
        valid_us = end_us(valid_at, point.time_us)
        cut = self.log.read(resolve.cut_for, point, valid_us)
        return lambda key: apply_expiry(key.txn, resolve.valid_at(key, point, valid_us, cut), point, include_expired)

    def _map(self, work: Callable[[KeyVersions], T]) -> Iterator[T | None]:
        """Yield `work` of each of the namespace's keys, and None for those that are reserved."""
        return self.log.map_keys(
            lambda key: None if key.sorted_key.startswith(RESERVED_KEY_PREFIX) else work(key), self.namespace
        )


def current_entry(key: KeyVersions, point: Point, *, include_expired: bool = False) -> Entry | None:
    """Return a key's entry at a point, within a transaction."""
    return apply_expiry(key.txn, resolve.current(key, point), point, include_expired)


def _changes(newest_first: Iterable[Event]) -> Iterator[Entry]:
    gone: set[int] = set()
    for event in newest_first:
        if is_change(event):
            yield msgspec.structs.replace(entry_of(event), reverted=True) if event.seq in gone else entry_of(event)
        if is_retraction(event) and event.seq not in gone:
            gone.update(event.data["retracts"])
