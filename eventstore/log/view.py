"""`LogView`: the way in which the layers above the log read it."""

import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec

from eventstore.format.events import Event
from eventstore.log import indexes, lookups, points, scan
from eventstore.log.txn import KeyVersions, ReadTxn
from eventstore.storage.kv import SCAN_ROWS, Arguments, Caches, KvReader, Readable, T
from eventstore.storage.kv import WHOLE_LOG_SCOPE as WHOLE_LOG_SCOPE
from eventstore.storage.kv import Blobs as Blobs
from eventstore.storage.kv import scopes_of as scopes_of
from eventstore.util.spans import Span

if TYPE_CHECKING:
    from eventstore.log.log import Log

MAX_KEYS_PER_TXN = SCAN_ROWS // 4

_GIVE_WAY_SECONDS = 0.00002


def give_way() -> None:
    """Let other threads read, between two long read transactions.

    A process's threads take turns at reading, under a lock that has no queue. A listing would retake it before a
    waiting thread has woken, and so shut out all other reads until it ends.
    """
    if threading.active_count() > 1:
        time.sleep(_GIVE_WAY_SECONDS)


class LogView(msgspec.Struct, eq=False):
    """Read access to a log, which sees every write that was acknowledged before the view was made.

    `Log.view` is the only way to get one, and brings the replica of a shared log up to date first. So make one for each
    public call, and do not keep it. It holds no lock and no transaction. Later writes may show too: to get one
    consistent history, pin a point, and read up to its seq. All ranges are `after < seq <= until`.
    """

    handle: "Log"
    rows: Readable  # Only the log's own packages may use this.

    @property
    def log_id(self) -> str:
        return self.handle.log_id

    @property
    def caches(self) -> Caches:
        """The saved states of projections."""
        return self.handle.caches

    @property
    def derived(self) -> dict[Hashable, Any]:
        """What projections keep in this process between calls. See `Log.forget_erased`."""
        return self.handle.derived

    def clock_us(self) -> int:
        """Return the current time by the log's clock. It may be before the last event's time.

        That is the handle's clock, except that on a shared log the database's clock replaces the system clock.
        """
        return self.handle.clock_us()

    def point(self, at: points.At | None = None) -> points.Point:
        """Pin a point: by default, now.

        A write gets its time before it commits, so a time after the last event's waits for any write in progress. A
        seq, a tag and now never wait.
        """
        if not points.is_time(at):
            return self.rows.read(points.resolve, at, self.clock_us)
        time_us, is_settled = self.rows.read(points.resolve_time, at, self.clock_us, self.handle.clock)
        if not is_settled:
            self._settle(time_us)
        return self.rows.read(points.at_time, time_us)

    def seq(self, at: points.At | None = None) -> int:
        """Return a point's seq. For a seq or now, this reads no event, and so works next to a damaged one."""
        return self.point(at).seq if points.is_time(at) else self.rows.read(points.resolve_seq, at, self.clock_us)

    def read(self, work: Callable[[ReadTxn, *Arguments], T], /, *arguments: *Arguments) -> T:
        """Return `work(txn, *arguments)`, run in one short transaction. It may be run more than once."""
        return self.rows.read(_in_txn, self.handle, work, arguments)

    def read_key(
        self, namespace: str, key: str, work: Callable[[KeyVersions, *Arguments], T], /, *arguments: *Arguments
    ) -> T:
        """Like `read`, for work on the versions of one key."""
        return self.rows.read(on_key, self.handle, (namespace, key), work, arguments)

    def map_keys(
        self,
        work: Callable[[KeyVersions], T],
        namespace: str,
        prefix: str = "",
        *,
        start: str | None = None,
        stop: str | None = None,
        reverse: bool = False,
        bound: bytes | None = None,
    ) -> Iterator[T]:
        """Yield `work(versions)` for each of `ReadTxn.keys`, lazily, a few keys in each transaction."""

        def chunk(txn: ReadTxn, after: KeyVersions | None, limit: int) -> tuple[list[T], KeyVersions | None]:
            found = txn.keys(namespace, prefix, start=start, stop=stop, reverse=reverse, after=after, bound=bound)
            keys = list(islice(found, limit))
            return list(map(work, keys)), keys[-1] if len(keys) == limit else None

        last, limit = None, 4
        while True:
            results, last = self.read(chunk, last, limit)
            yield from results
            if last is None:
                return
            if limit == MAX_KEYS_PER_TXN:
                give_way()
            limit = min(2 * limit, MAX_KEYS_PER_TXN)

    def with_batch(self, batch: Sequence[Event]) -> "LogView":
        """Return this view, given the events that an append has just returned."""
        return AppendedView(self.handle, self.rows, batch)

    def recording(self) -> "RecordingView":
        """Return this view, with a record of the events that it looks up."""
        return RecordingView(self.handle, self.rows, set())

    def event(self, seq: int) -> Event:
        """Return an event, or its placeholder if it was erased or lost."""
        return self.read(ReadTxn.event, seq)

    def hash_of(self, seq: int) -> bytes:
        """Return an event's hash, after checking the event against it."""
        return self.rows.read(lookups.hash_and_time, seq)[0]

    def last_erasure(self) -> int:
        return self.read(ReadTxn.last_erasure)

    def events(self, after: int, until: int, *, reverse: bool = False, placeholders: bool = False) -> Iterator[Event]:
        """Yield the events of a range, lazily. Those that were erased or lost are left out, or are `placeholders`."""
        return scan.all_events(self.rows, after, until, reverse=reverse, placeholders=placeholders)

    def events_in(
        self, namespace: str, after: int, until: int, *, below: bool, reverse: bool = False
    ) -> Iterator[Event]:
        """Yield a namespace's events and, with `below`, those of the namespaces under it."""
        return scan.in_namespace(self.rows, namespace, after, until, below=below, reverse=reverse)

    def spans_in(self, namespace: str, after: int, until: int, *, below: bool) -> Iterable[Span]:
        """Yield the seqs of `events_in` as ascending spans. It reads only the index."""
        return scan.namespace_spans(self.rows, namespace, after, until, below=below)

    def events_of(self, namespace: str, key: str, after: int, until: int, *, reverse: bool = False) -> Iterator[Event]:
        """Yield a key's events."""
        return scan.of_key(self.rows, namespace, key, after, until, reverse=reverse)

    def audit_events(self, event_type: str, after: int, until: int) -> Iterator[Event]:
        """Yield the log's own events of one type: its erasures, or its repairs."""
        return scan.audit_events(self.rows, event_type, after, until)

    def namespaces(self, until: int, prefix: str | None = None) -> Iterator[str]:
        """Yield, in no order, the namespaces that have an event up to a seq: all, or a prefix and those under it."""
        return scan.namespaces(self.rows, until, prefix)

    def _settle(self, time_us: int) -> None:
        if self.handle.has_system_clock:
            self.handle.backend.settle(time_us, self.handle.deadline())


class AppendedView(LogView):
    """A view that has in memory a batch that was just appended, and so need not read its events back."""

    batch: Sequence[Event]

    def events_in(
        self, namespace: str, after: int, until: int, *, below: bool, reverse: bool = False
    ) -> Iterator[Event]:
        first, last = self.batch[0].seq, self.batch[-1].seq
        if below or reverse or after < first - 1 or until > last or self.last_erasure() >= first:
            return super().events_in(namespace, after, until, below=below, reverse=reverse)
        return (event for event in self.batch if after < event.seq <= until and event.namespace == namespace)


class RecordingView(LogView):
    """A view that notes the events that are looked up by seq or by key."""

    seqs: set[int]

    def event(self, seq: int) -> Event:
        self.seqs.add(seq)
        return super().event(seq)

    def read_key(
        self, namespace: str, key: str, work: Callable[[KeyVersions, *Arguments], T], /, *arguments: *Arguments
    ) -> T:
        found = super().read_key(namespace, key, work, *arguments)
        if isinstance(found, Event):
            self.seqs.add(found.seq)
        return found


class TxnView(LogView):
    """A view whose reads all run in one open transaction, and that uses the clock of that transaction."""

    _txn: ReadTxn

    def clock_us(self) -> int:
        return self._txn.clock_us()

    def read(self, work: Callable[[ReadTxn, *Arguments], T], /, *arguments: *Arguments) -> T:
        return work(self._txn, *arguments)

    def read_key(
        self, namespace: str, key: str, work: Callable[[KeyVersions, *Arguments], T], /, *arguments: *Arguments
    ) -> T:
        return work(self._txn.key(namespace, key), *arguments)

    def _settle(self, time_us: int) -> None:
        """Do not wait: an open transaction cannot see other writes, and a writer would wait for itself."""


def _in_txn(rows: KvReader, log: "Log", work: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    return work(ReadTxn(rows, log), *arguments)


def on_key(rows: KvReader, log: "Log", name: tuple[str, str], work: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    return work(KeyVersions(ReadTxn(rows, log), indexes.key_prefix(name[0], name[1]), name), *arguments)
