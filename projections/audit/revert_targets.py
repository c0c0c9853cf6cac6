"""Choosing the events that a revert undoes: those that the caller named, and those that came from them."""

from collections import defaultdict

import msgspec

from eventstore.format.events import Event
from eventstore.format.scope import NamespaceScope
from eventstore.format.validate import is_under
from eventstore.log import lineage
from eventstore.log.view import LogView
from eventstore.projections.audit.scanning import scan
from eventstore.projections.audit.selection import Selection, earlier_version, is_bookkeeping
from eventstore.projections.entries import system_events
from eventstore.projections.entries.attributes import SUMMARY
from eventstore.projections.entries.schema import (
    DELETE,
    PUT,
    RETRACTION,
    entry_of,
    has_same_value,
    is_memory_event,
)
from eventstore.projections.threads.saver_events import PART, is_thread_event
from eventstore.util.reporting import Progress

_OTHER_UNDOABLE = (RETRACTION, system_events.SETTINGS, system_events.COMPLETION, system_events.LEARNING)
_WITHOUT_EFFECT = (
    system_events.RECEIPT,
    system_events.REPEAT,
)  # They only record what was shown or seen, which stays true.


class Choice(msgspec.Struct, frozen=True, kw_only=True):
    """The caller's arguments. `depth` is how many prompts to follow, or None to follow copies alone."""

    after: int
    selection: Selection
    scope: NamespaceScope
    namespace: str | None
    depth: int | None
    excluded_seqs: frozenset[int]
    excluded_runs: frozenset[str]
    excluded_namespaces: tuple[str, ...]

    def excludes(self, event: Event) -> bool:
        return (
            event.seq in self.excluded_seqs
            or event.run in self.excluded_runs
            or any(is_under(event.namespace, prefix) for prefix in self.excluded_namespaces)
        )


class Targets:
    """The chosen events among those up to `until`. It reads each event of the log once, however often it is extended.

    `by_key` has the seqs to undo, by namespace and key. `edits` has the later versions that were edited from one of
    them and stay, each with the seq of that one. `by_thread` has the events of LangGraph threads, by namespace.
    `other_puts` has, by run, the puts that are not chosen, from the first chosen event on.
    """

    def __init__(self, choice: Choice) -> None:
        self.until = choice.after
        self.by_key: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
        self.edits: dict[str, dict[str, dict[int, int]]] = defaultdict(lambda: defaultdict(dict))
        self.by_thread: dict[str, list[Event]] = defaultdict(list)
        self.other_puts: dict[str, list[int]] = defaultdict(list)
        self.not_undone: list[Event] = []
        self._choice = choice
        self._depths: dict[int, int] = {}
        self._runs: dict[int, str | None] = {}  # the run that wrote each chosen event's content
        self._edited_from: dict[int, int] = {}

    def extend(self, log: LogView, until: int, progress: Progress | None) -> set[tuple[str, str | None]]:
        """Look at the log up to `until`, and return the keys of the chosen namespaces that were written to."""
        written = set()
        for event in scan(log, self.until, until, progress):
            if not is_bookkeeping(event) and event.namespace in self._choice.scope:
                self._consider(log, event)
                if event.key in self.by_key.get(event.namespace, ()) or event.type in system_events.SYSTEM_TYPES:
                    written.add((event.namespace, event.key))
        self.until = max(self.until, until)
        return written

    def _consider(self, log: LogView, event: Event) -> None:
        is_named = self._choice.selection.names(log, event)
        depth = lineage.start_depth(event) if is_named else self._depth_of(log, event)
        if depth is None or self._choice.excludes(event):
            if self._depths and event.type == PUT and event.run and not event.source_count:
                self.other_puts[event.run].append(event.seq)
            if event.type == PUT and event.sources and (origin := self._edited_from.get(event.sources[0])):
                self._note_edit(event, origin)
            return
        self._depths[event.seq] = depth
        copied = (self._runs[seq] for seq in event.sources if seq in self._runs and not is_named)
        self._runs[event.seq] = next(copied, event.run)
        if self._choice.namespace is not None and not is_under(event.namespace, self._choice.namespace):
            return
        if is_memory_event(event) or event.type in _OTHER_UNDOABLE:
            for each in (event, *_deletes_of_merge(log, event)):
                self.by_key[each.namespace][str(each.key)].add(each.seq)
        elif is_thread_event(event):
            self.by_thread[event.namespace] += [event] if event.type != PART else []
        elif event.type not in _WITHOUT_EFFECT:
            self.not_undone.append(event)

    def _depth_of(self, log: LogView, event: Event) -> int | None:
        """Return the depth of an event that was not named, or None if it is not to be undone."""
        if (
            self._depths.keys().isdisjoint(event.causes) or event.type == RETRACTION
        ):  # An earlier revert stays in force.
            return None
        copied = [seq for seq in event.sources if seq in self._depths]
        is_by_another = copied and (event.run is None or event.run != self._runs[copied[0]])
        edited = copied[0] if is_by_another and _is_edit(log, event) else None
        depths = [] if edited else [self._depths[seq] for seq in copied]
        if self._choice.depth is not None:
            links = lineage.links(event, self._depths.get, count_reads=False)
            depths += [depth for depth, cause in links if cause != edited and depth <= self._choice.depth]
        if edited and not depths:
            self._note_edit(event, edited)
        return min(depths, default=None)

    def _note_edit(self, event: Event, origin: int) -> None:
        self._edited_from[event.seq] = self.edits[event.namespace][str(event.key)][event.seq] = origin


def _is_edit(log: LogView, event: Event) -> bool:
    """Say whether a put changes, in place, the version of its key that it cites."""
    earlier = earlier_version(log, event)
    return earlier is not None and earlier.kind != SUMMARY and not has_same_value(entry_of(event), earlier)


def _deletes_of_merge(log: LogView, event: Event) -> list[Event]:
    """Return the deletes that made room for a merge or a rename, which are undone with it."""
    causes = (log.event(seq) for seq in lineage.cited_causes(event)[event.source_count :] if event.sources)
    own = (each for each in causes if each.type == DELETE and each.time_us == event.time_us and not each.ends_batch)
    return [each for each in own if entry_of(each).deleted_as in ("merged", "renamed")]
