"""Tells whether an erasure has touched the events from which some in-process state was built.

An erased event keeps no namespace. So a watch notes the seqs of its scope's events beforehand, and compares them with
those that each erasure lists. That needs only the log, and so works in any process, also a read-only one.
"""

import os
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator

from eventstore.errors import IntegrityError
from eventstore.format.events import BOOKKEEPING_NAMESPACE
from eventstore.log.tombstones import ERASURE
from eventstore.log.txn import ReadTxn
from eventstore.log.view import LogView
from eventstore.util.atfork import cache_lock
from eventstore.util.spans import Span


class SeqSet:
    """A set of seqs, kept as ascending spans."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self._firsts, self._lasts = array("q"), array("q")
        self.extend(spans)

    def __contains__(self, seq: int) -> bool:
        return self._overlaps(seq, seq)

    def __iter__(self) -> Iterator[Span]:
        return zip(self._firsts, self._lasts, strict=True)

    def extend(self, spans: Iterable[Span]) -> None:
        """Add spans, none of which begins before an earlier one."""
        firsts, lasts = self._firsts, self._lasts
        for first, last in spans:
            if lasts and first <= lasts[-1] + 1:
                lasts[-1] = max(lasts[-1], last)
            else:
                firsts.append(first)
                lasts.append(last)

    def intersects(self, other: "SeqSet") -> bool:
        small, large = sorted((self, other), key=lambda each: len(each._firsts))
        return any(map(large._overlaps, small._firsts, small._lasts))

    def _overlaps(self, first: int, last: int) -> bool:
        position = bisect_left(self._lasts, first)
        return position < len(self._lasts) and self._firsts[position] <= last


class ErasureWatch:
    """Watches the events of a namespace and, with `below`, of those under it. It takes 16 bytes for each run of them.

    Call `cover` before reading events or loading a cache, and `is_intact` before using what was built from them.
    """

    def __init__(self, log: LogView, namespace: str, *, below: bool) -> None:
        self._namespace, self._below = namespace, below
        self._seqs, self._until = SeqSet(), 0
        self._process_id = os.getpid()
        self._intact_at, self._is_broken = _last_audit_event(log), False
        self._lock = cache_lock()  # It is never held during a read, since a caller may be inside one.

    def cover(self, log: LogView, until: int) -> None:
        """Watch the scope's events up to a seq."""
        if until > self._until:
            spans = SeqSet(log.spans_in(self._namespace, self._until, until, below=self._below))
            with self._lock:
                self._seqs.extend(span for span in spans if span[1] > self._until)
                self._until = max(self._until, until)

    def is_intact(self, log: LogView) -> bool:
        """Return whether no watched event has been erased, and there has been no repair and no `os.fork`."""
        if self._process_id != os.getpid():  # A thread of the parent may have held a lock.
            return False
        start = self._intact_at
        if not self._is_broken and start[0] != log.read(ReadTxn.last_seq, BOOKKEEPING_NAMESPACE, None):
            erased = _erased_between(log, start, now := _last_audit_event(log))
            with self._lock:
                if erased is None or erased.intersects(self._seqs):
                    self._is_broken = True
                elif not self._is_broken:
                    self._intact_at = now
        return not self._is_broken

    def has_any(self, seqs: SeqSet) -> bool:
        """Return whether any of these events is watched. It reads nothing."""
        with self._lock:
            return seqs.intersects(self._seqs)

    def erased(self, log: LogView) -> SeqSet | None:
        """Return all that was erased since the state was last intact, or None if more than erasures have happened."""
        is_own = self._process_id == os.getpid()
        return _erased_between(log, self._intact_at, _last_audit_event(log)) if is_own else None


_AuditEvent = tuple[int, bytes]  # its seq and its hash, which is empty if it cannot be read


def _last_audit_event(log: LogView) -> _AuditEvent:
    seq = log.read(ReadTxn.last_seq, BOOKKEEPING_NAMESPACE, None)
    try:
        return seq, log.event(seq).hash if seq else b""
    except IntegrityError:
        return seq, b""


def _erased_between(log: LogView, start: _AuditEvent, end: _AuditEvent) -> SeqSet | None:
    """Return what was erased between two audit events, or None if there was a repair. All watches share the result."""
    known: tuple[_AuditEvent, _AuditEvent, SeqSet] | None = log.derived.get(SeqSet)
    if known and known[:2] == (start, end):
        return known[2]
    try:
        if end[0] < start[0] or (start[0] and log.event(start[0]).hash != start[1]):
            return None
        events = list(log.events_in(BOOKKEEPING_NAMESPACE, start[0], end[0], below=False))
    except IntegrityError:
        return None
    if any(event.type != ERASURE for event in events):
        return None
    erased = SeqSet(sorted(span for event in events for span in event.data["erased"]))
    log.derived[SeqSet] = start, end, erased
    return erased
