"""The transactions through which the layers above the log read and write it.

They take names and seqs, and return events and seqs, so no row key leaves this package. Every event that they return
has been checked against its hash. A transaction is valid only during the call that was given it.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec
from blake3 import blake3

from eventstore.format.events import Event
from eventstore.format.records import MAX_SEQ, record_key, salt_of
from eventstore.log import append, indexes, lookups, points, tombstones
from eventstore.log.drafts import Draft
from eventstore.log.lookups import index_mismatch as index_mismatch
from eventstore.storage.kv import KvReader, KvWriter, OpenTxn, store_format
from eventstore.util.times import EARLIEST_US, LATEST_US

if TYPE_CHECKING:
    from eventstore.log.log import Log
    from eventstore.log.view import LogView

SORTED_KEY_BYTES = indexes.SORTED_KEY_BYTES

_END = b"\xff"  # sorts after all UTF-8


def key_position(namespace: str, key: str) -> bytes:
    """Return a key's place in the index's order, as `KeyVersions.position` has it."""
    return indexes.key_prefix(namespace, key)


# These classes are Structs because a `get` creates one of each, and a Struct's constructor is several times faster.
class ReadTxn(msgspec.Struct, eq=False):
    """A read transaction: one consistent state of the log. Keep it short, since it delays a fork or a remap."""

    rows: KvReader  # Only the log's own packages may use this.
    _log: "Log"

    def event(self, seq: int) -> Event:
        """Return an event, or its placeholder if it was erased or lost."""
        return lookups.event_at(self.rows, seq)

    def erasable_digest(self, seqs: Sequence[int], data: bytes) -> bytes | None:
        """Return a digest of data that came from these events, or None if one of them is erased or lost.

        It is keyed by their salts. Erasing any one destroys its salt, and then no guess at the data can be checked.
        """
        hasher = blake3(b"D")
        for seq in seqs:
            if self.event(seq).is_placeholder:
                return None
            hasher.update(salt_of(self.rows.get(record_key(seq)) or b""))
        return hasher.update(data).digest()

    def last_event(self) -> Event | None:
        return lookups.last_event(self.rows)

    def clock_us(self) -> int:
        """Return the current time by the log's clock. It may be before the last event's time."""
        return self._log.clock_us()

    def now(self) -> points.Point:
        return points.now(self.rows, self.clock_us)

    def last_seq(self, namespace: str | None = None, key: str | None = None) -> int:
        """Return the last seq of the log, of a namespace with all below it, or of one key. 0 means none."""
        return lookups.last_seq(self.rows) if namespace is None else lookups.last_seq_of(self.rows, namespace, key)

    def last_seq_in(self, namespace: str, until: int = MAX_SEQ) -> int:
        """Return the last seq up to `until` of exactly one namespace, or 0."""
        return indexes.last_in_ranges(self.rows, indexes.ranges_in(namespace), until)

    def last_seq_below(self, namespace: str, until: int = MAX_SEQ) -> int:
        """Return the last seq up to `until` of the namespaces below one, or 0."""
        return indexes.last_in_ranges(self.rows, indexes.ranges_below(namespace), until)

    def seq_at_time(self, time_us: int, until: int) -> int:
        """Return the last seq up to `until` that was appended by a time, or 0."""
        return lookups.last_seq_by(self.rows, time_us, until)

    def seq_of_idempotency_key(self, namespace: str, key: str) -> int:
        return lookups.seq_of_idempotency_key(self.rows, namespace, key)

    def last_erasure(self) -> int:
        """Return the seq of the last erasure, or 0. Whatever was derived before it may hold erased data."""
        return tombstones.last_erasure(self.rows)

    def store_format(self) -> int:
        return store_format(self.rows)

    def key(self, namespace: str, key: str) -> "KeyVersions":
        return KeyVersions(self, indexes.key_prefix(namespace, key))

    def same_key(self, earlier: "KeyVersions") -> "KeyVersions":
        """Return, for this transaction, a key that an earlier transaction found."""
        return KeyVersions(self, earlier._prefix)

    def keys(
        self,
        namespace: str,
        prefix: str = "",
        *,
        start: str | None = None,
        stop: str | None = None,
        reverse: bool = False,
        after: "KeyVersions | None" = None,
        bound: bytes | None = None,
    ) -> Iterator["KeyVersions"]:
        """Yield a namespace's keys in the index's order, with one seek for each.

        They are those that begin with `prefix`, from those that begin with `start` up to those that begin with `stop`,
        both included. `after` is the last key of an earlier call, which may be from another transaction. `bound`
        leaves out the positions below it, or with `reverse`, all the others.

        The index orders keys by their first 64 bytes only, and puts a key after those that begin with it. Longer
        bounds are cut to that length too, so the caller must then check the keys of the events.
        """
        low = indexes.sorted_part(indexes.key_prefix(namespace, prefix if start is None else start))
        high = indexes.sorted_part(indexes.key_prefix(namespace, prefix if stop is None else stop)) + _END + _END
        if bound is not None:
            low, high = (low, min(high, bound)) if reverse else (max(low, bound), high)
        found = after._prefix if after else None
        while found := indexes.next_key_prefix(self.rows, low, high, found, reverse):
            yield KeyVersions(self, found)

    def view(self) -> "LogView":
        """Return a view whose reads and scans all run in this transaction."""
        return self._log.view_of(self)


class KeyVersions(msgspec.Struct, eq=False):
    """The events of one key, as the index lists them.

    The index keeps those without a `valid_from`, the undated, apart from the dated. Both lists are in log order, and
    the dated are also listed by their `valid_from`.
    """

    txn: ReadTxn
    _prefix: bytes
    _name: tuple[str, str] | None = None  # the namespace and the key, if the caller gave them

    @property
    def sorted_key(self) -> str:
        """The key, or as much of a long key as the index keeps in order. Getting it reads nothing."""
        return indexes.sorted_key(self._prefix)

    @property
    def position(self) -> bytes:
        """Bytes that sort as the index sorts the keys of a namespace. No key's begin with another's."""
        return self._prefix

    def whole_key(self) -> str:
        """Return the key. The index has only the start of a long one, so that is read from an event."""
        name = self.sorted_key
        return name if len(name.encode()) < SORTED_KEY_BYTES else str(self.event(self.first_seq()).key)

    def is_long(self) -> bool:
        """Say whether the key has over 32 undated events, or over 32 dated ones."""
        return indexes.has_full_list(self.txn.rows, self._prefix)

    def event(self, seq: int) -> Event:
        """Return one of the key's events. If it has another key, the index is damaged, and this raises."""
        event = lookups.event_at(self.txn.rows, seq)
        if (event.namespace, event.key) == self._name:
            return event
        if event.key is None or indexes.key_prefix(event.namespace, event.key) != self._prefix:
            raise index_mismatch(seq)
        return event

    def last_if_undated(self, until: int) -> int | None:
        """Return the last seq up to `until`, or 0, in one seek. Return None if any of the key's events is dated."""
        return indexes.last_if_undated(self.txn.rows, self._prefix, until)

    def first_seq(self) -> int:
        """Return the seq of the key's first event, dated or not, or 0."""
        lists = (indexes.list_after(self.txn.rows, self._prefix + each, 0) for each in (indexes.UNDATED, indexes.DATED))
        return min((seqs[0] for seqs in lists if seqs), default=0)

    def last_undated(self, until: int = MAX_SEQ) -> int:
        """Return the last undated seq up to `until`, or 0."""
        return indexes.last_listed(self.txn.rows, self._prefix + indexes.UNDATED, until)

    def last_dated(self, until: int) -> int:
        """Return the last dated seq up to `until`, or 0."""
        return indexes.last_listed(self.txn.rows, self._prefix + indexes.DATED, until)

    def undated(self, after: int = 0, until: int = MAX_SEQ, *, reverse: bool = False) -> Iterator[int]:
        """Yield the undated seqs with `after < seq <= until`."""
        return indexes.listed_seqs(OpenTxn(self.txn.rows), self._prefix + indexes.UNDATED, after, until, reverse)

    def by_valid_from(self, until_us: int = LATEST_US, until: int = MAX_SEQ) -> Iterator[tuple[int, int]]:
        """Yield `(valid_from, seq)` of the dated events, up to `(until_us, until)`, latest first."""
        return indexes.dated(self.txn.rows, self._prefix, until_us, until)

    def max_valid_from(self, until: int) -> int:
        """Return a time after which none of the events up to the seq `until` begins to be valid."""
        return indexes.max_valid_from_at(self.txn.rows, self._prefix, until)


class WriteTxn(ReadTxn):
    """A write transaction. No other writer can come between its reads and its appends."""

    rows: KvWriter
    _first_clock_us: int | None = None
    _min_time_us: int | None = None  # the earliest time that `append` may use, fixed by its first call

    def clock_us(self) -> int:
        """Return the current time by the clock that dates this write. On a shared log, a wrong clock raises."""
        if (source := self.rows.time_source) is None:
            now_us = self._log.clock()
        else:
            last = self.last_event()
            now_us = source(last.time_us if last else None)
        if self._first_clock_us is None:
            self._first_clock_us = now_us
        return now_us

    def next_time_us(self, last: Event | None) -> int:
        """Return the time of a batch that is appended now, after the event `last`."""
        return append.next_time_us(last, self.clock_us(), is_system_clock=self._log.has_system_clock)

    def append(self, drafts: Sequence[Draft], *, time_us: int | None = None) -> list[Event]:
        """Append a batch, which is durable once the transaction commits.

        `time_us` dates the batch, but never before the previous event. Unless the log was empty, it is also never
        dated before this transaction first read the clock: readers may have the final answer for any earlier time.
        """
        last = self.last_event()
        if self._min_time_us is None:
            self._min_time_us = self._earliest_unsettled_us(last)
        if time_us is None:
            time_us = self.next_time_us(last)
        elif last:
            time_us = max(time_us, self._min_time_us, last.time_us)
        return append.append_at(self.rows, drafts, last, time_us)

    def _earliest_unsettled_us(self, last: Event | None) -> int:
        if last is None:
            return EARLIEST_US
        began_us = self.clock_us() if self._first_clock_us is None else self._first_clock_us
        return append.next_time_us(last, began_us, is_system_clock=self._log.has_system_clock)
