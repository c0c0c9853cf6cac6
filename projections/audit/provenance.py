"""Provenance: traces an event's causes backwards (`why`), and its effects forwards (`impact`)."""

from collections import deque
from typing import Literal

import msgspec

from eventstore.errors import InvalidInputError, NotFoundError
from eventstore.format.events import Event, HasSeq
from eventstore.format.validate import check_name
from eventstore.log import lineage
from eventstore.log.points import check_seq
from eventstore.log.view import LogView
from eventstore.projections.context.shown import Shown, rebuild_shown
from eventstore.projections.entries import system_events
from eventstore.projections.memory.view import MemoryView, reader_of
from eventstore.store import EventStore, log_of

DEFAULT_DEPTH, MAX_DEPTH = 10, 100


class Cause(msgspec.Struct):
    """A node in the tree of causes: an event, and the events that caused it.

    `has_more` is true if it has causes that are not listed here: they are too deep, are listed elsewhere in the tree,
    or belong to an entry that was only shown. For a receipt whose causes are listed, `shown` is the prompt.
    """

    event: Event
    causes: list["Cause"] = []
    has_more: bool = False
    shown: Shown | None = None


class Effect(Event, frozen=True, eq=False):
    """An event that resulted from another. It compares equal to the plain event.

    `via` is "derivation" if named causes alone lead to it, and "exposure" if every path goes through something that was
    only shown or read. On the path with the fewest prompts, `depth` counts those, as `revert` does, and `distance`
    counts all links.
    """

    depth: int
    distance: int
    via: Literal["derivation", "exposure"]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Event) and (self.seq, self.hash) == (other.seq, other.hash)

    def __hash__(self) -> int:
        return hash(Event(*msgspec.structs.astuple(self)[: len(Event.__struct_fields__)]))


def why(source: EventStore | MemoryView, what: str | int | HasSeq, *, depth: int = DEFAULT_DEPTH) -> Cause:
    """Return an event and the tree of its causes, down to the entries that a receipt says the agent was shown.

    `what` is a seq or, if `source` is a memory, a key. A key means its current entry, or else the last write to it.
    """
    if type(depth) is not int or not 0 <= depth <= MAX_DEPTH:
        raise InvalidInputError(f"depth must be from 0 to {MAX_DEPTH}, not {depth!r:.40}.")
    log, until = _log_and_seq(source)
    root = Cause(_event(log, until, _seq_of_key(source, what) if isinstance(what, str) else what))
    queue, expanded = deque([(root, depth)]), set()
    while queue:
        node, levels = queue.popleft()
        event = node.event
        if not levels or event.seq in expanded:
            node.has_more = bool(event.causes)
            continue
        expanded.add(event.seq)
        node.causes = [Cause(_event(log, until, seq)) for seq in event.causes]
        kind, exposed = lineage.exposures(event)
        shown = exposed if kind == lineage.SHOWN else ()
        node.shown = rebuild_shown(log, event) if event.type == system_events.RECEIPT else None
        queue += ((cause, 0 if position in shown else levels - 1) for position, cause in enumerate(node.causes))
    return root


def impact(source: EventStore | MemoryView, what: str | int | HasSeq) -> list[Effect]:
    """Return the events that resulted from one, in any namespace, each with its distance and kind of link.

    It scans the log from that event on.
    """
    log, until = _log_and_seq(source)
    start = _event(log, until, _seq_of_key(source, what) if isinstance(what, str) else what)
    depths, distances, found = {start.seq: lineage.start_depth(start)}, {start.seq: 0}, []
    exposures = dict(depths)  # as an erasure counts them
    for event in log.events(start.seq, until):
        if not depths.keys().isdisjoint(event.causes):
            links = lineage.links(event, depths.get, count_reads=False)
            depth, distance = min((depth, distances[cause] + 1) for depth, cause in links)
            depths[event.seq], distances[event.seq] = depth, distance
            exposures[event.seq] = min(lineage.links(event, exposures.get, count_reads=True))[0]
            via: Literal["derivation", "exposure"] = "exposure" if exposures[event.seq] else "derivation"
            found.append(Effect(**msgspec.structs.asdict(event), depth=depth, distance=distance, via=via))
    return found


def _log_and_seq(source: EventStore | MemoryView) -> tuple[LogView, int]:
    if isinstance(source, MemoryView):
        reader = reader_of(source)
        return reader.log, reader.point.seq
    log = log_of(source).view()
    return log, log.seq()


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
