"""The scope of an export: a namespace and all below it, or a whole store, at one point."""

from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from eventstore.errors import ConflictError
from eventstore.format.events import Event
from eventstore.format.validate import RESERVED_NAMESPACE_PREFIX
from eventstore.log.points import TAG_NAMESPACE, TAG_TYPE
from eventstore.log.txn import KeyVersions
from eventstore.projections.entries import system_events
from eventstore.projections.entries.reader import EntryReader, apply_expiry, current_entry
from eventstore.projections.entries.resolve import current_and_future_versions
from eventstore.projections.entries.schema import MESSAGE, PUT, TRACE, Entry
from eventstore.projections.threads.saver_events import StoredThread, is_thread_event
from eventstore.projections.threads.values import DAMAGED, ENCRYPTED, UNKNOWN_FORMAT
from eventstore.tools.present.wording import count

THREAD, OWN = "thread", "own"  # the keys in `counts` for events that are not memory's
WHOLE_STORE = ""  # the root above all namespaces

_LOSSES = {  # the sentence, and the noun that it counts
    "expired": ("Left out {} that had expired.", "entry", "entries"),
    "versions": ("Left out {}: replaced, deleted, or not valid at this time.", "version", None),
    "uses": ("Left out the uses, decay and promotions.", "", None),
    "learning": ("Left out which messages were learned from. An export with history holds that.", "", None),
    "snapshots": ("Left out the snapshots, which the continuity format holds.", "", None),
    "deleted checkpoints": ("Left out {} of LangGraph: deleted or pruned.", "checkpoint", None),
    "earlier checkpoints": ("Left out {} of LangGraph, from before a thread's present state.", "checkpoint", None),
    "outside": ("Left out {} to events that are in other namespaces, or erased.", "link", None),
    "links": ("Left out {} from events to their causes.", "link", None),
    "reserved": ("Left out {} of erasures, repairs and health checks.", "record", None),
    "settings": ("Left out the settings of {}.", "namespace", None),
    "binary": ("Left out the bytes of {}, such as images. The JSON format holds them.", "binary value", None),
    ENCRYPTED: ("Left out the encrypted content of {}. The JSON format holds it.", "LangGraph thread", None),
    DAMAGED: (f"Left out content of {{}}: it is {DAMAGED}.", "LangGraph thread", None),
    UNKNOWN_FORMAT: (f"Left out content of {{}}: it is {UNKNOWN_FORMAT}.", "LangGraph thread", None),
}


class Subtree:
    """Reads the namespaces of an export, and counts what was `exported` and what was `lost`.

    `counts` has each namespace's events by type, with the namespaces in the order of their first events.
    """

    def __init__(self, root: EntryReader) -> None:
        self.root = root
        self.exported = 0
        self.lost = Counter[str]()
        self.warnings: list[str] = []
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._last_erasure = root.log.last_erasure()
        self._seqs = array("q")
        self._changing_keys: dict[str, set[str]] = defaultdict(set)  # by namespace: a version begins or ends later
        for event in self._all_events():
            if not _is_exported(event, root.namespace):
                self.lost["reserved"] += 1
                continue
            if event.type == PUT and any(
                moment and moment > root.point.time for moment in (event.valid_from, event.data.get("valid_until"))
            ):
                self._changing_keys[event.namespace].add(str(event.key))
            kind = event.type if event.type.startswith("memory.") else THREAD if is_thread_event(event) else OWN
            self.counts[event.namespace][kind] += 1
            self._seqs.append(event.seq)
        self.counts = dict(self.counts)

    def events(self) -> Iterator[Event]:
        return (event for event in self._all_events() if _is_exported(event, self.root.namespace))

    def events_in(self, namespace: str) -> Iterator[Event]:
        return self.root.log.events_in(namespace, 0, self.root.point.seq, below=False)

    def children(self) -> list[str]:
        """Return the namespaces below the root that have events."""
        return sorted(self.counts.keys() - {self.root.namespace, TAG_NAMESPACE})

    def reader(self, namespace: str) -> EntryReader:
        return EntryReader(self.root.log, namespace, self.root.point)

    def has(self, namespace: str, *kinds: str) -> int:
        """Count a namespace's events of these kinds."""
        return sum(self.counts.get(namespace, Counter())[kind] for kind in kinds)

    def holds(self, seq: int) -> bool:
        """Say whether an event is in the subtree."""
        position = bisect_left(self._seqs, seq)
        return position < len(self._seqs) and self._seqs[position] == seq

    def inside(self, seqs: Iterable[int]) -> list[int]:
        """Return the seqs of the subtree's own events, and count the others as lost."""
        cited = list(seqs)
        kept = [seq for seq in cited if self.holds(seq)]
        self.lost["outside"] += len(cited) - len(kept)
        return kept

    def live_entries(self, namespace: str) -> tuple[list[Entry], list[Entry]]:
        """Return a namespace's current and scheduled entries, and count the rest of its memory as lost."""
        written = self.has(namespace, PUT, MESSAGE)
        found = list(self.reader(namespace).entries(include_expired=True)) if written else []
        current = sorted((entry for entry in found if not entry.expired), key=lambda entry: entry.seq)
        scheduled = self.scheduled_entries(namespace)
        expired = {entry.seq for entry in found if entry.expired} - {entry.seq for entry in scheduled}
        self.lost.update(
            expired=len(expired),
            versions=written - len(current) - len(scheduled) - len(expired),
            uses=self.has(namespace, system_events.TOUCH, system_events.RECEIPT, system_events.MAINTENANCE),
            learning=self.has(namespace, system_events.LEARNING),
            snapshots=self.has(namespace, system_events.SNAPSHOT),
        )
        return current, scheduled

    def scheduled_entries(self, namespace: str) -> list[Entry]:
        """Return the versions that are not current but will be, in the order of their writing.

        Such a version is dated in the future, or is hidden by one that has an end. An expired version is included
        only if it hides another, which would otherwise count in its place.
        """

        def look_up(key: KeyVersions) -> list[Entry]:
            point, current = self.root.point, current_entry(key, self.root.point)
            found = (apply_expiry(key.txn, event, point, True) for event in current_and_future_versions(key, point))
            entries = list(filter(None, found))
            first_start = min((entry.valid_from for entry in entries if not entry.expired), default=None)
            return [
                entry
                for entry in entries
                if first_start and entry.valid_from >= first_start and not (current and entry.seq == current.seq)
            ]

        keys = self._changing_keys.get(namespace, ())
        scheduled = (entry for key in keys for entry in self.root.log.read_key(namespace, key, look_up))
        return sorted(scheduled, key=lambda entry: entry.seq)

    def other_events(self, namespace: str) -> Iterator[Event]:
        """Yield a namespace's trace steps, and its events that belong to neither memory nor a LangGraph thread."""
        for event in self.events_in(namespace) if self.has(namespace, TRACE, OWN) else ():
            if event.type == TRACE or not (event.type.startswith("memory.") or is_thread_event(event)):
                yield event

    def thread(self, namespace: str) -> StoredThread | None:
        if not self.has(namespace, THREAD):
            return None
        return StoredThread(self.root.log, filter(is_thread_event, self.events_in(namespace)))

    def require_no_erasure(self) -> None:
        """Raise if an erasure reached the subtree during the export.

        The file could otherwise hold half a thread, or data that should be gone.
        """
        has_erased = self.root.log.handle.view().last_erasure() != self._last_erasure
        if has_erased and sum(1 for _ in self.events()) != len(self._seqs):
            raise ConflictError("Events were erased while the export was being written. Export it again.")

    def losses(self) -> list[str]:
        """Return a sentence for each kind of thing that was left out so far."""
        found = (
            sentence.format(count(self.lost[name], noun, plural))
            for name, (sentence, noun, plural) in _LOSSES.items()
            if self.lost[name]
        )
        return [*found, *self.warnings]

    def _all_events(self) -> Iterator[Event]:
        log, until = self.root.log, self.root.point.seq
        if self.root.namespace == WHOLE_STORE:
            return log.events(0, until)
        return log.events_in(self.root.namespace, 0, until, below=True)


def _is_exported(event: Event, root: str) -> bool:
    """Of the store's own events, only tags are exported. The others describe this log's seqs and hashes."""
    return root != WHOLE_STORE or event.type == TAG_TYPE or not event.namespace.startswith(RESERVED_NAMESPACE_PREFIX)
