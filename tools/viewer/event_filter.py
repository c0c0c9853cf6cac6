"""Filters of the event list by actor, run and type. No index serves them, so the matches are found once and kept."""

import threading
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from heapq import merge
from itertools import islice

from eventstore import EventStore
from eventstore.tools.present.event_rows import PART_TYPE, is_part
from eventstore.tools.viewer.event_reader import Gap, read_with_gaps, without_gaps
from eventstore.util.reporting import Progress

FIELDS = ("actor", "run", "type")

_EVENTS_FOR_SUGGESTIONS = 5_000
_EVENTS_PER_PROGRESS = 4_096

Filters = dict[str, str]


def recent_names(store: EventStore, namespace: str | None, until: int) -> dict[str, list[str]]:
    """Return the actors, runs and types of the latest events up to a seq, the most recent first."""
    rows = islice(read_with_gaps(store, 0, until, namespace, reverse=True), _EVENTS_FOR_SUGGESTIONS)
    found = dict.fromkeys((event.actor, event.run, event.type) for event in without_gaps(rows))
    return {
        field: list(dict.fromkeys(names[column] or "" for names in found if names[column]))
        for column, field in enumerate(FIELDS)
    }


def as_meant(typed: Filters, known: Mapping[str, Collection[str]]) -> Filters:
    """Return the filters without the space around each name, unless a `known` name is exactly as it was typed."""
    names = {field: name if name in known[field] else name.strip() for field, name in typed.items()}
    return {field: name for field, name in names.items() if name}


class Matches:
    """The seqs of the events in a namespace, or in the whole log, that match some filters as typed or as meant.

    `known` has those of the typed names that some event has exactly.
    """

    def __init__(self, store: EventStore, namespace: str | None, typed: Filters) -> None:
        self.known: dict[str, set[str]] = {field: set() for field in typed}
        self._store, self._namespace, self._typed = store, namespace, typed
        self._seqs: dict[tuple[str, ...], array[int]] = defaultdict(partial(array, "Q"))  # by the names in the event
        self._damaged = array("Q")
        self._scanned = 0
        self._lock = threading.Lock()

    def catch_up(self, until: int, progress: Progress) -> None:
        """Scan the events up to a seq that have not been scanned yet."""
        allowed = [(field, name, name.strip()) for field, name in self._typed.items()]
        wants_parts = self._typed.get("type", "").strip() == PART_TYPE
        with self._lock:
            for number, event in enumerate(read_with_gaps(self._store, self._scanned, until, self._namespace)):
                if isinstance(event, Gap):
                    self._damaged.extend([event.seq] if event.status == "damaged" else [])
                else:
                    is_match = True
                    for field, typed, stripped in allowed:
                        if (name := getattr(event, field)) == typed:
                            self.known[field].add(name)
                        elif name != stripped:
                            is_match = False
                    if is_match and (wants_parts or not is_part(event)):
                        self._seqs[tuple(getattr(event, field) for field in self._typed)].append(event.seq)
                self._scanned = event.seq
                if not number % _EVENTS_PER_PROGRESS:
                    progress(event.seq, until)
            self._scanned = max(self._scanned, until)

    def count(self, until: int) -> int:
        return bisect_right(self._matching(), until)

    def newest_first(self, until: int) -> Iterator[int]:
        """Yield the seqs of the matches up to a seq, and of the damaged events, any of which may be a match."""

        def backwards(seqs: "array[int]") -> Iterator[int]:
            return (seqs[position] for position in reversed(range(bisect_right(seqs, until))))

        return merge(backwards(self._matching()), backwards(self._damaged), reverse=True)

    def _matching(self) -> "array[int]":
        return self._seqs.get(tuple(as_meant(self._typed, self.known).values()), array("Q"))
