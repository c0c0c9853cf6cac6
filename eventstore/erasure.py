"""Erasure: which events must go together, and taking their bodies out of the log.

It hides at once, in one transaction. LMDB leaves the old bytes in its file, so only a purge removes them.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec

from eventstore import bookkeeping, lookups, streams
from eventstore.backends.base import Source, Within, Writer
from eventstore.batches import append_within
from eventstore.bookkeeping import Asker
from eventstore.copies.renewal import purge
from eventstore.errors import IntegrityError, StorageError
from eventstore.events import BOOKKEEPING, LOST, Event
from eventstore.log import Log
from eventstore.names import RESERVED_KEY_PREFIX
from eventstore.progress import Progress
from eventstore.queries import Query
from eventstore.spans import Span, show_spans, spans_of
from eventstore.wiping import wipe

_ALWAYS_OUT_OF_REACH = (
    "Forks, exports and archives that were made earlier.",
    "Backups, until their next run, and any copy of one.",
    "Freed blocks of the disk, and snapshots of the file system.",
)


class Erasure(msgspec.Struct, frozen=True):
    """`seq` is that of the event which records it: None for a dry run, or if there was nothing to erase."""

    seq: int | None
    events: int
    spans: list[Span]
    by_namespace: dict[str, int]
    dry_run: bool
    purged: bool
    out_of_reach: list[str]


class Selection:
    """The events to erase. A key loses an oldest part of its history, never a later event alone."""

    def __init__(self) -> None:
        self.namespaces: dict[int, str] = {}  # of each chosen seq
        self.derived: dict[int, bool] = {}  # what came from them by its causes, and whether that can hold values
        self._key_until: dict[tuple[str, str], int] = {}

    def extend(self, source: Source, after: int, until: int) -> None:
        """Look at more of the log. It is called again, under the writer lock, for what has come since."""
        raise NotImplementedError

    def is_spared(self, copy: Event) -> bool:
        return False

    def take(self, source: Source, event: Event, until: int | None = None) -> int:
        """Choose an event, with its key's events up to it, or up to `until`. Return the first seq that is new."""
        events: Iterable[Event] = [event]
        if event.key is not None:
            name, until = (event.namespace, event.key), until or event.seq
            after = self._key_until.get(name, 0)
            self._key_until[name] = max(after, until)
            events = streams.of_key(source, *name, after, until)
        new = {each.seq: each.namespace for each in events if each.seq not in self.namespaces}
        self.namespaces |= new
        return min(new, default=event.seq)

    def take_copies(self, source: Source, after: int, until: int) -> None:
        """Choose what copies the chosen. That can choose earlier events of a copy's key, whose copies go too."""
        while self.namespaces and (after := max(after, min(self.namespaces))) < until:
            earliest = until
            for event in streams.all_events(source, after, until):
                if event.causes and any(seq in self.namespaces or seq in self.derived for seq in event.causes):
                    self.derived[event.seq] = not (event.key or "").startswith(RESERVED_KEY_PREFIX)
                is_copy = event.source_count and not self.namespaces.keys().isdisjoint(event.sources)
                if is_copy and event.seq not in self.namespaces and not self.is_spared(event):
                    first = self.take(source, event)
                    earliest = min(earliest, first) if first < event.seq else earliest
            after = earliest


class ByName(Selection):
    def __init__(self, namespace: str, key: str | None, derived: bool) -> None:
        super().__init__()
        self._query = Query(namespace, key, None, None, None)
        self._takes_derived = derived
        self._led_to: set[int] = set()

    def extend(self, source: Source, after: int, until: int) -> None:
        named = [event for event in self._query.read(source, after, until) if not event.flags & BOOKKEEPING]
        self.namespaces |= {event.seq: event.namespace for event in named}
        if self._takes_derived:
            self._led_to.update(event.seq for event in named)
            after = min(after, self._take_derived(source, after, until))
        self.take_copies(source, after, until)

    def _take_derived(self, source: Source, after: int, until: int) -> int:
        """A receipt and its like lead on to what cites them, but stay: they hold no values, and share one key."""
        earliest = until
        for event in streams.all_events(source, max(after, min(self._led_to, default=until)), until):
            if not self._led_to.isdisjoint(event.causes):
                self._led_to.add(event.seq)
                if not (event.key or "").startswith(RESERVED_KEY_PREFIX):
                    earliest = min(earliest, self.take(source, event, until))
        return earliest


def erase(
    log: Log, selection: Selection, asker: Asker, *, purging: bool, dry_run: bool, progress: Progress | None
) -> Erasure:
    request = asker.request("erase")
    if not dry_run:
        log.require_writable()
    seen = log.seq(None)
    selection.extend(log, 0, seen)

    def work(writer: Writer) -> int | None:
        selection.extend(Within(writer), seen, lookups.last_seq(writer))
        spans = spans_of(sorted(selection.namespaces))
        if not spans:
            return None
        _, *accounts = append_within(writer, [request, *bookkeeping.erasure_drafts(spans)], log.clock)
        wipe(writer, accounts)
        return accounts[-1].seq

    seq = None if dry_run else log.write(work, log.deadline())
    if seq:
        log.drop_caches()
    if purging and not dry_run:
        try:
            purge(log, progress)
        except (StorageError, IntegrityError) as error:
            done = f"The erasure at seq {seq} has hidden its events, but they are not purged. " if seq else ""
            error.args = (f"{done}{error} Mend that, and then purge.",)
            raise
    left = spans_of(
        sorted(seq for seq, has_values in selection.derived.items() if has_values and seq not in selection.namespaces)
    )
    return Erasure(
        seq,
        len(selection.namespaces),
        spans_of(sorted(selection.namespaces)),
        dict(sorted(Counter(selection.namespaces.values()).items())),
        dry_run,
        purging and not dry_run,
        [*_out_of_reach(log, left), *_ALWAYS_OUT_OF_REACH],
    )


def _out_of_reach(log: Log, derived: list[Span]) -> Iterator[str]:
    if derived:
        yield f"Events that came from these, and stay until their keys are erased: {show_spans(derived)}."
    once_lost = set(streams.once_lost(log, log.seq(None)))
    if lost := spans_of(seq for seq in sorted(once_lost) if log.read(lookups.event_at, seq).type == LOST):
        yield f"Whatever the lost events held, in the backups that still have them: {show_spans(lost)}."
    if log.shared:
        yield "The replicas of hosts that are offline, until they next connect."
        yield "PostgreSQL's write-ahead log until it is recycled, its archives, its base backups and its dumps."
    for path in log.backend.kept_by_repairs():
        yield f"The files that a repair kept, in {path}."
