"""Reading one namespace's memory, now or at a point."""

import sys
from collections.abc import Iterable
from itertools import islice
from typing import Any

import msgspec

from eventstore import indexes
from eventstore.errors import InvalidInputError
from eventstore.log import Log
from eventstore.names import check_name, check_text
from eventstore.points import At, Point
from eventstore.progress import Progress
from eventstore.projections.memory import holdings, resolution
from eventstore.projections.memory.context import DEFAULT_BUDGET_TOKENS, HITS_OFFERED, Context, build_context
from eventstore.projections.memory.conversations import Conversation, tally
from eventstore.projections.memory.departures import Departure, departures
from eventstore.projections.memory.differences import differences
from eventstore.projections.memory.entries import Change, Entry, entry_of
from eventstore.projections.memory.holdings import Score
from eventstore.projections.memory.models import from_plain
from eventstore.projections.memory.reading import Probes, Reading, can_expire
from eventstore.projections.memory.settings import Settings
from eventstore.projections.memory.texts import TokenCounter, check_counter
from eventstore.projections.memory.traits import STRATA, check_choice
from eventstore.projections.search.hits import Choices, Embedder, Hit
from eventstore.times import When, format_us


class MemoryView:
    """A namespace's memory, to be read. One from `at()` is pinned, and gives the same answers years later."""

    __slots__ = ("_embedder", "_log", "_namespace", "_point", "_probes")

    def __init__(
        self, log: Log, namespace: str, point: Point | None, embedder: Embedder | None, probes: Probes | None = None
    ) -> None:
        self._log = log
        self._namespace = namespace
        self._point = point
        self._embedder = embedder
        self._probes = probes

    @property
    def namespace(self) -> str:
        return self._namespace

    @property
    def point(self) -> Point:
        """Where in history this view stands. For a `Memory`, that is now."""
        return self._point or self._log.point(None)

    def get(
        self, key: str, *, valid_at: When | None = None, include_expired: bool = False, type: Any = None
    ) -> Entry | None:
        """Return the key's entry, or None if it has none that is valid at `valid_at`: by default, the view's time.

        With `type`, the entry's value is converted to that dataclass, Struct, pydantic model or typing form.
        """
        slot = indexes.slot_of(self._namespace, check_name(key, "key"))
        entry = None
        if valid_at is None:  # Most entries read the same at any time, and so need no point pinned.
            event = self._log.refresh().read(resolution.current, slot, self._point, self._log.clock)
            if event is None:
                return None
            entry = entry_of(event)
        if entry is None or entry.probe or can_expire(entry):
            entry = reading_of(self).get(key, valid_at, include_expired=include_expired)
        if type is None or entry is None or (entry.probe and not entry.probed):
            return entry
        return msgspec.structs.replace(entry, value=from_plain(entry.value, type, key))

    def entries(self, *, valid_at: When | None = None, include_expired: bool = False) -> list[Entry]:
        """Return the live entries, sorted by key. Messages are among them, and their keys sort in log order."""
        reading = reading_of(self)
        entries = sorted(reading.entries(valid_at, include_expired=include_expired), key=lambda entry: entry.key)
        return reading.probed(entries) if valid_at is None else entries

    def messages(self, conversation: str | None = None, *, limit: int | None = None) -> list[Entry]:
        """Return the messages in log order: all or those of one conversation, and with `limit`, the last ones."""
        if conversation is not None:
            check_name(conversation, "conversation")
        return list(islice(filter(None, reading_of(self).newest_messages(conversation)), check_limit(limit)))[::-1]

    def conversations(self, *, count_tokens: TokenCounter | None = None) -> list[Conversation]:
        """Count each conversation's messages, turns and tokens. It reads all the messages."""
        return tally(filter(None, reading_of(self).newest_messages(None)), check_counter(count_tokens))

    def tail(self, stratum: str, *, limit: int | None = None) -> list[Entry]:
        """Return a stratum's live entries in the order of their writing, and with `limit`, the last ones."""
        reading = reading_of(self)
        newest_first = reversed(reading.tail(check_choice(stratum, STRATA, "stratum")))
        return reading.probed(islice(newest_first, check_limit(limit)))[::-1]

    def short_term(self) -> list[Entry]:
        """Return what the short-term window holds, oldest first."""
        reading = reading_of(self)
        return holdings.entries_in(reading, holdings.retention_of(reading).short.places.values())

    def long_term(self) -> list[Entry]:
        """Return what the long-term window holds, oldest first."""
        reading = reading_of(self)
        return holdings.entries_in(reading, holdings.retention_of(reading).long.places.values())

    def scores(self) -> dict[str, Score]:
        """Return, by key, the retention score of each entry in the two windows."""
        return holdings.scores(reading_of(self))

    def departures(self, key: str | None = None) -> list[Departure]:
        """Return when and why a key's entries, or all, left a window or the memory. It replays from the first on."""
        return departures(reading_of(self), None if key is None else check_name(key, "key"))

    def search(
        self,
        query: str,
        limit: int | None = 10,
        *,
        kind: Choices | None = None,
        stratum: Choices | None = None,
        grade: Choices | None = None,
        conversation: Choices | None = None,
        since: When | None = None,
        until: When | None = None,
        valid_since: When | None = None,
        valid_at: When | None = None,
        below: bool = False,
        progress: Progress | None = None,
    ) -> list[Hit]:
        """Return the live entries that best match a text, best first: by its words and, with an embedder, its meaning.

        The first four filters take a name or several. `since` and `until` bound the time of writing, and
        `valid_since` and `valid_at` valid time. `below` takes in the namespaces under this one.
        """
        from eventstore.projections.search.filters import check_filters
        from eventstore.projections.search.searching import Searcher  # Only a search should pay for loading these.

        reading = reading_of(self)
        chosen = kind, stratum, grade, conversation, since, until, valid_since, valid_at
        searcher = Searcher(
            reading, self._embedder, check_filters(reading.point.time_us, *chosen), bool(below), progress
        )
        hits = searcher.search(check_text(query, "query"), check_limit(limit))
        if self._probes and valid_at is None:
            hits[:] = [_probed(reading, hit) for hit in hits]
        return hits

    def similar(self, key: str, limit: int | None = 10) -> list[Hit]:
        """Return the entries whose values are most like the key's, as candidates for a merge. Scores run up to 1."""
        from eventstore.projections.search.searching import Searcher

        return Searcher(reading_of(self), self._embedder).similar(check_name(key, "key"), check_limit(limit))

    def context(
        self,
        budget_tokens: int = DEFAULT_BUDGET_TOKENS,
        *,
        query: str | None = None,
        conversation: str | None = None,
        count_tokens: TokenCounter | None = None,
    ) -> Context:
        """Return what an agent should be shown, within a budget, and with the best hits for a `query`.

        With `conversation`, only its messages are recent.
        """
        reading = reading_of(self)
        hits = [] if query is None else self.at(reading.point).search(query, HITS_OFFERED)
        state, found = holdings.retention_of(reading), [hit.entry for hit in hits]
        return build_context(reading, state, budget_tokens, conversation, count_tokens, found)

    def settings(self) -> Settings:
        return reading_of(self).settings()

    def history(self, key: str | None = None, *, limit: int | None = None) -> list[Entry]:
        """Return every write to a key, or to the whole namespace, oldest first, and with `limit`, the last ones.

        Deletions have `deleted` set.
        """
        until = Point(self._log.seq(self._point), 0)  # This reads no event, and so works next to a damaged one.
        reading, key = Reading(self._log, self._namespace, until), None if key is None else check_name(key, "key")
        return list(islice(reading.history(key, reverse=True), check_limit(limit)))[::-1]

    def diff(self, start: At, end: At | None = None, *, keys: Iterable[str] | None = None) -> list[Change]:
        """Return, by key, how the memory at `end` (by default, this view) differs from that at `start`.

        A key that ends up with the value that it began with is no change. With `keys`, only those are read.
        """
        if keys is not None and (isinstance(keys, str) or not isinstance(keys, Iterable)):
            raise InvalidInputError(f"keys must be a list of keys, not {keys!r:.40}.")
        chosen = None if keys is None else {check_name(key, "key") for key in keys}
        return differences(reading_of(self.at(start)), reading_of(self.at(end)), chosen)

    def at(self, point: At | None) -> "MemoryView":
        """Return the memory as it was at a seq, a time or a tag. It has every read method, and no write method.

        None pins this view's own point.
        """
        is_own_day = self._point and str(point) == self._point.time.date().isoformat()  # To a view, that is today.
        pinned = self.point if point is None or is_own_day else self._log.point(point)
        if self._point and (pinned.seq > self._point.seq or pinned.time_us > self._point.time_us):
            raise InvalidInputError(
                f"That point is later than this view, which ends at seq {self._point.seq}, "
                f"{format_us(self._point.time_us)}."
            )
        return MemoryView(self._log, self._namespace, pinned, self._embedder)

    def __repr__(self) -> str:
        return f"<memory of {self._namespace!r}{f' at {self._point.seq}' if self._point else ''}>"


def check_view(view: object) -> MemoryView:
    if not isinstance(view, MemoryView):
        raise InvalidInputError(f"Expected a Memory, or a view from its at(), not {type(view).__name__}.")
    return view


def reading_of(view: MemoryView) -> Reading:
    """Pin a view for the length of one call."""
    log = view._log.refresh() if view._point else view._log  # Even the past may have been erased by another host.
    return Reading(log, view._namespace, view.point, view._probes)


def _probed(reading: Reading, hit: Hit) -> Hit:
    """Another namespace's probes are not this memory's."""
    is_own = hit.entry.namespace == reading.namespace
    return msgspec.structs.replace(hit, entry=reading.probed([hit.entry])[0]) if is_own else hit


def check_limit(limit: int | None, what: str = "limit") -> int | None:
    if limit is not None and (type(limit) is not int or limit < 0):
        raise InvalidInputError(f"{what} must be 0 or more, not {limit!r}.")
    return limit and min(limit, sys.maxsize)
