"""Choosing the events of an erasure: those that the caller named, and those that must go with them."""

import sys
from collections.abc import Iterable

import msgspec

from eventstore.errors import ForbiddenError
from eventstore.format.events import BOOKKEEPING, Event, NewEvent
from eventstore.format.scope import WHOLE_LOG, NamespaceScope
from eventstore.format.validate import RESERVED_KEY_PREFIX, is_under
from eventstore.log import lineage
from eventstore.log.follow import EventQuery
from eventstore.log.view import LogView
from eventstore.util.spans import Span, spans_of

# Erasure belongs to the log, but must know where memory's events hold the same text as others.
_PUT, _MESSAGE, _DELETE = "memory.put", "memory.message", "memory.delete"
# An entry may share a key with these events of a LangGraph thread, which are not versions of it.
_THREAD_TYPES = ("langgraph.checkpoint", "langgraph.writes", "langgraph.part", "langgraph.deletion", "langgraph.reads")


class Kept(msgspec.Struct, frozen=True):
    """Events of one namespace that retention had to keep, and why."""

    namespace: str
    reason: str
    events: int
    spans: list[Span]


class Selection:
    """The events to erase. A key loses an oldest part of its history, never a later event alone.

    Of the events that stay, it lists only those in its `scope`.
    """

    def __init__(self, scope: NamespaceScope = WHOLE_LOG) -> None:
        self.scope = scope
        self.namespaces: dict[int, str] = {}  # of each chosen seq
        self._depths: dict[int, int] = {}  # of what came from the chosen, and of the chosen that are not at depth 0
        self._with_values: list[int] = []  # those of the first kind that can hold values
        self._key_until: dict[tuple[str, str], int] = {}
        # Versions that go only because a later one of their key does, though a delete lies between. Their content is
        # not what is being erased, so their copies stay.
        self._unrelated: set[int] = set()

    def extend(self, log: LogView, after: int, until: int) -> None:
        """Look at more of the log. It is called again, under the writer lock, for what has come since."""
        raise NotImplementedError

    def arguments(self) -> object:
        """Return what the caller asked for, by which a retry is recognized."""
        raise NotImplementedError

    def is_spared(self, log: LogView, copy: Event) -> bool:
        return False

    def prepare(self, log: LogView) -> None:
        """Do what needs the chosen events, just before they are erased. It runs under no lock."""

    def replacements(self, log: LogView) -> list[NewEvent]:
        """Return the events to append with the erasure, which keep something of the chosen. It runs under the lock."""
        return []

    def derived(self) -> list[Span]:
        """Return the events that stay, and came from the chosen by causes alone."""
        return self._left(seq for seq in self._with_values if not self._depths[seq])

    def exposed(self) -> list[Span]:
        """Return the events that stay, and came from the chosen only by way of an exposure."""
        return self._left(seq for seq in self._with_values if self._depths[seq])

    def cited(self) -> list[Span]:
        """Return the messages and sources that stay, though the chosen were made from them."""
        return []

    def kept(self) -> list[Kept]:
        return []

    def take(self, log: LogView, event: Event, until: int | None = None) -> list[Event]:
        """Choose an event, with its key's events up to it, or up to `until`. Return those whose content is new.

        A renamed entry takes its versions under its earlier names along.
        """
        taken = self._take_key(log, event, until)
        for each in taken:  # It grows meanwhile.
            if rename := _rename_before(log, each):
                taken += self._take_key(log, rename, None)
            for seq in each.sources:  # A revert can bring an entry back from behind a delete.
                if seq in self._unrelated and (earlier := log.event(seq)).key == each.key:
                    taken += self._take_key(log, earlier, None)
        return taken

    def take_copies(self, log: LogView, after: int, until: int) -> None:
        """Choose what copies the chosen. That can choose earlier events of a copy's key, whose copies go too."""
        while self.namespaces and (after := max(after, min(self.namespaces) - 1)) < until:
            earliest = until
            for event in log.events(after, until):
                self._follow(event)
                is_copy = event.source_count and any(map(self._has_erased_content, event.sources))
                if is_copy and not self._has_erased_content(event.seq) and not self.is_spared(log, event):
                    first = min((each.seq for each in self.take(log, event)), default=event.seq)
                    earliest = min(earliest, first - 1) if first < event.seq else earliest
                elif event.type == _DELETE and self._is_first_to_stay(log, event):
                    self._take_key(log, event, None)  # It would only keep the key's name.
            after = earliest

    def _take_key(self, log: LogView, event: Event, until: int | None) -> list[Event]:
        events = [event]
        if event.key is not None:
            name, last = (event.namespace, event.key), until or event.seq
            # An event that was taken as unrelated is looked at again, with those before it.
            after = 0 if until or event.seq in self._unrelated else self._key_until.get(name, 0)
            self._key_until[name] = max(self._key_until.get(name, 0), last)
            foreign = () if event.type in _THREAD_TYPES else _THREAD_TYPES
            events = [each for each in log.events_of(*name, after, last) if each.type not in foreign]
        deletes = (each.seq for each in events if each.type == _DELETE and each.seq < event.seq)
        boundary = 0 if until else max(deletes, default=0)
        related = [each for each in events if each.seq > boundary and not self._has_erased_content(each.seq)]
        self._unrelated.update(each.seq for each in events if each.seq not in self.namespaces)
        self._unrelated.difference_update(each.seq for each in related)
        self.namespaces |= {each.seq: sys.intern(each.namespace) for each in events}
        return related

    def _is_first_to_stay(self, log: LogView, event: Event) -> bool:
        last = self._key_until.get((event.namespace, str(event.key)), event.seq)
        return last < event.seq and not any(log.events_of(event.namespace, str(event.key), last, event.seq - 1))

    def _follow(self, event: Event) -> None:
        if event.seq in self.namespaces:
            if lineage.start_depth(event):
                self._depths.setdefault(event.seq, 1)
            return
        if self.namespaces.keys().isdisjoint(event.causes) and self._depths.keys().isdisjoint(event.causes):
            return
        if link := min(lineage.links(event, self._depth_of, count_reads=True), default=None):
            self._depths[event.seq] = link[0]
            if (has_values(event) or event.reason is not None) and event.namespace in self.scope:
                self._with_values.append(event.seq)

    def _depth_of(self, seq: int) -> int | None:
        return self._depths.get(seq, 0 if self._has_erased_content(seq) else None)

    def _has_erased_content(self, seq: int) -> bool:
        return seq in self.namespaces and seq not in self._unrelated

    def _left(self, seqs: Iterable[int]) -> list[Span]:
        return spans_of(sorted({seq for seq in seqs if seq not in self.namespaces}))


class ByName(Selection):
    """A namespace with all below it, or one key of exactly that namespace."""

    def __init__(self, namespace: str, key: str | None, *, derived: bool, cited: bool, scope: NamespaceScope) -> None:
        super().__init__(scope)
        if namespace not in scope:
            raise ForbiddenError("The namespace to erase is outside those to which the call is confined.")
        self._query = EventQuery(namespace, key, None, None, None)
        self._takes_derived, self._takes_cited = derived, cited
        self._led_to: dict[int, int] = {}  # the named events and all that came from them, with their depths
        self._taken_whole: set[tuple[str, str | None]] = set()
        self._cited: set[int] = set()

    def extend(self, log: LogView, after: int, until: int) -> None:
        earliest = after
        for event in self._query.read(log.rows, after, until):
            if not event.flags & BOOKKEEPING:
                self._unrelated.discard(event.seq)
                self.namespaces[event.seq] = sys.intern(event.namespace)
                rename = _rename_before(log, event) if self._query.key else None
                for each in [event, *(self.take(log, rename) if rename else ())]:
                    earliest = min(earliest, each.seq - 1, self._find_cited(log, each, until))
                    if self._takes_derived:
                        self._led_to[each.seq] = lineage.start_depth(each)
        if self._takes_derived:
            earliest = min(earliest, self._take_derived(log, earliest, until))
        self.take_copies(log, earliest, until)
        if not all(namespace in self.scope for namespace in set(self.namespaces.values())):
            raise ForbiddenError(
                "This erasure would have to take events outside the namespaces to which it is confined, so nothing was "
                "erased. Repeat it with a wider scope."
            )

    def arguments(self) -> object:
        return self._query.namespace, self._query.key, self._takes_derived, self._takes_cited, self.scope.prefixes

    def cited(self) -> list[Span]:
        return self._left(self._cited)

    def _find_cited(self, log: LogView, event: Event, until: int) -> int:
        """Note the messages and summaries that an event cites, and the entries that it was merged from.

        What those cite is noted too. Return the seq before the first one that this chose.
        """
        waiting, earliest = [event] if event.causes and has_values(event) else [], until
        while waiting:
            citing = waiting.pop()
            for seq in lineage.cited_causes(citing):
                if seq in self._cited or seq in self.namespaces:
                    continue
                cause = log.event(seq)
                if cause.namespace not in self.scope and not self._takes_cited:
                    continue
                if cause.type == _MESSAGE or _is_summary(cause) or (seq in citing.sources and not cause.is_placeholder):
                    self._cited.add(seq)
                    waiting += [] if cause.type == _MESSAGE else [cause]
                    if self._takes_cited:
                        taken = self.take(log, cause, until if cause.type == _MESSAGE else None)
                        earliest = min([earliest, *(each.seq - 1 for each in taken)])
        return earliest

    def _take_derived(self, log: LogView, after: int, until: int) -> int:
        """Choose the keys that came from the named events, and return the seq before the first event that is new.

        Receipts and their like lead on to what cites them, but stay: they hold no values, and share one key.
        """
        earliest = until
        for event in log.events(max(after, min(self._led_to, default=until)), until):
            if event.seq in self._led_to or self._led_to.keys().isdisjoint(event.causes):
                continue
            # One namespace may hold many subjects' keys, and an adapter links each write to all that its run has read.
            skipped = set(lineage.adapter_exposures(event) if self._query.key else ())
            links = lineage.links(event, self._led_to.get, count_reads=True)
            if (depth := min((depth for depth, cause in links if cause not in skipped), default=None)) is None:
                continue
            self._led_to[event.seq] = depth
            if has_values(event) and (not depth or self._is_inside(event.namespace)):
                if depth:
                    self._depths[event.seq] = depth
                if not (self._has_erased_content(event.seq) and (event.namespace, event.key) in self._taken_whole):
                    self._taken_whole.add((event.namespace, event.key))
                    earliest = min([earliest, *(each.seq - 1 for each in self.take(log, event, until))])
        return earliest

    def _is_inside(self, namespace: str) -> bool:
        erased = str(self._query.namespace)
        return namespace == erased if self._query.key else is_under(namespace, erased)


def has_values(event: Event) -> bool:
    """Say whether an event may hold a value. Those under a reserved key, such as receipts, hold none."""
    return not (event.key or "").startswith(RESERVED_KEY_PREFIX)


def _is_summary(event: Event) -> bool:
    return event.type == _PUT and event.data.get("kind") == "summary"


def _rename_before(log: LogView, event: Event) -> Event | None:
    """Return the delete under the old name, if the event is the first version under a new one."""
    if not event.source_count or event.seq - 1 not in event.causes[event.source_count :]:
        return None
    cause = log.event(event.seq - 1)
    return cause if cause.type == _DELETE and (cause.data or {}).get("as") == "renamed" else None
