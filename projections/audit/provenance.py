"""Provenance: traces an event's causes backwards (`why`), and its effects forwards (`impact`)."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import msgspec

from eventstore.errors import InvalidInputError, NotFoundError
from eventstore.format.events import Event, HasSeq
from eventstore.format.scope import check_scope
from eventstore.format.validate import check_name
from eventstore.log import lineage
from eventstore.log.points import check_seq
from eventstore.log.view import LogView
from eventstore.projections.audit.scanning import scan
from eventstore.projections.audit.selection import Selection, check_selection, require_lists
from eventstore.projections.context.shown import Shown, rebuild_shown
from eventstore.projections.entries import system_events
from eventstore.projections.entries.schema import RETRACTION
from eventstore.projections.memory.view import MemoryView, reader_of
from eventstore.store import EventStore, log_of
from eventstore.util.reporting import Progress

DEFAULT_DEPTH, MAX_DEPTH = 10, 100


class Cause(msgspec.Struct):
    """A node in the tree of causes: an event, and the events that caused it.

    `has_more` is true if it has causes that are not listed here: they are too deep or out of scope, are listed
    elsewhere in the tree, or belong to an entry that was only shown. For a receipt whose causes are listed, `shown` is
    the prompt.
    """

    event: Event
    causes: list["Cause"] = []
    has_more: bool = False
    shown: Shown | None = None


class Effect(Event, frozen=True, eq=False):
    """An event that resulted from another. It compares equal to the plain event.

    `via` is "derivation" if named causes alone lead to it, and "exposure" if every path goes through something that was
    only shown or read. It is "chosen" for an event at which the paths start. On the path with the fewest prompts,
    `depth` counts those, as `revert` does, and `distance` counts all links.
    """

    depth: int
    distance: int
    via: Literal["derivation", "exposure", "chosen"]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Event) and (self.seq, self.hash) == (other.seq, other.hash)

    def __hash__(self) -> int:
        return hash(Event(*msgspec.structs.astuple(self)[: len(Event.__struct_fields__)]))


def why(
    source: EventStore | MemoryView,
    what: str | int | HasSeq,
    *,
    depth: int = DEFAULT_DEPTH,
    within: Sequence[str] | None = None,
) -> Cause:
    """Return an event and the tree of its causes, down to the entries that a receipt says the agent was shown.

    `what` is a seq or, if `source` is a memory, a key. A key means its current entry, or else the last write to it.
    Events outside the prefixes `within` are left out, and so is a prompt that showed any.
    """
    if type(depth) is not int or not 0 <= depth <= MAX_DEPTH:
        raise InvalidInputError(f"depth must be from 0 to {MAX_DEPTH}, not {depth!r:.40}.")
    log, until = log_and_seq(source)
    root = Cause(_event(log, until, seq_of(source, what)))
    if root.event.namespace not in (scope := check_scope(within)):
        raise NotFoundError(f"There is no event {root.event.seq} within those namespaces.")
    queue, expanded = deque([(root, depth)]), set()
    while queue:
        node, levels = queue.popleft()
        event = node.event
        if not levels or event.seq in expanded:
            node.has_more = bool(event.causes)
            continue
        expanded.add(event.seq)
        causes = enumerate(Cause(_event(log, until, seq)) for seq in event.causes)
        listed = {position: cause for position, cause in causes if cause.event.namespace in scope}
        node.causes, node.has_more = list(listed.values()), len(listed) < len(event.causes)
        kind, exposed = lineage.exposures(event)
        shown = exposed if kind == lineage.SHOWN else ()
        node.shown = rebuild_shown(log, event) if event.type == system_events.RECEIPT and not node.has_more else None
        queue += ((cause, 0 if position in shown else levels - 1) for position, cause in listed.items())
    return root


def impact(
    source: EventStore | MemoryView,
    what: str | int | HasSeq | None = None,
    *,
    seqs: Sequence[int | HasSeq] = (),
    runs: Sequence[str] = (),
    written_by: str | None = None,
    include_chosen: bool = False,
    follow_reverts: bool = True,
    within: Sequence[str] | None = None,
    progress: Progress | None = None,
) -> list[Effect]:
    """Return the events that resulted from the chosen ones, in any namespace, each with its distance and kind of link.

    `what` is one event, as for `why`. `seqs`, `runs` and `written_by` choose as they do for `revert`, and narrow each
    other. With `include_chosen`, the chosen events are listed too. A revert cites what it undoes, so its events are
    listed, and what came from the values that it restored, unless `follow_reverts` is false. Events outside the
    prefixes `within` count as absent.

    It scans the log from the first chosen seq on, or all of it for a run or an actor.
    """
    log, until = log_and_seq(source)
    require_lists(seqs=seqs, runs=runs)
    if what is not None:
        seqs = [seq_of(source, what), *seqs]
    if not seqs and not runs and written_by is None:
        raise InvalidInputError("Say what to follow: a key, seqs, runs or an actor.")
    selection, scope = check_selection(seqs, runs, written_by, until), check_scope(within)
    # An erased event is not scanned, but what cites it can still be found.
    gone = filter(lambda event: event.is_placeholder, map(log.event, sorted(selection.seqs)))
    merged = heapq.merge(gone, scan(log, selection.after, until, progress), key=lambda event: event.seq)
    events = (event for event in merged if event.namespace in scope)
    return [each for each in _effects(log, events, selection, follow_reverts) if include_chosen or each.via != "chosen"]


def _effects(log: LogView, events: Iterable[Event], selection: Selection, follow_reverts: bool) -> Iterator[Effect]:
    depths: dict[int, int] = {}
    distances: dict[int, int] = {}
    exposures: dict[int, int] = {}  # as an erasure counts them
    via: Literal["derivation", "exposure", "chosen"]
    for event in events:
        if selection.names(log, event):
            depth = exposed = lineage.start_depth(event)
            distance, via = 0, "chosen"
        elif not depths.keys().isdisjoint(event.causes) and (follow_reverts or event.type != RETRACTION):
            links = lineage.links(event, depths.get, count_reads=False)
            depth, distance = min((depth, distances[cause] + 1) for depth, cause in links)
            exposed = min(lineage.links(event, exposures.get, count_reads=True))[0]
            via = "exposure" if exposed else "derivation"
        else:
            continue
        depths[event.seq], distances[event.seq], exposures[event.seq] = depth, distance, exposed
        yield Effect(**msgspec.structs.asdict(event), depth=depth, distance=distance, via=via)


def log_and_seq(source: EventStore | MemoryView) -> tuple[LogView, int]:
    """Return the log of a store or a view, and the last seq that it covers."""
    if isinstance(source, MemoryView):
        reader = reader_of(source)
        return reader.log, reader.point.seq
    log = log_of(source).view()
    return log, log.seq()


def seq_of(source: EventStore | MemoryView, what: str | int | HasSeq) -> int | HasSeq:
    return _seq_of_key(source, what) if isinstance(what, str) else what


def _seq_of_key(source: EventStore | MemoryView, key: str) -> int:
    if not isinstance(source, MemoryView):
        raise InvalidInputError("A key belongs to a namespace: pass a Memory instead of the store.")
    reader = reader_of(source.at(None))
    entry = reader.get(check_name(key, "key"), include_expired=True) or next(reader.history(key, reverse=True), None)
    if entry is None:
        raise NotFoundError(f"No {key!r} in namespace {reader.namespace!r}.")
    return entry.seq


def _event(log: LogView, until: int, what: object) -> Event:
    seq = check_seq(what, until)
    return next(log.events(seq - 1, seq, placeholders=True))
