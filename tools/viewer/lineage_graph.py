"""Lays out an event's causes and effects, two levels each way, as a graph from left to right."""

from collections.abc import Iterable
from itertools import pairwise

import msgspec

from eventstore import Event, EventStore
from eventstore.tools.viewer.event_reader import Gap, event_at, read_with_gaps, without_gaps

_EFFECT_SCAN_EVENTS = 20_000  # Effects are not indexed, so by default only this many later events are scanned.

_WIDTH, _HEIGHT, _COLUMN_GAP, _ROW_GAP = 172, 62, 40, 10
_MAX_NODES_PER_COLUMN = 5


class Node(msgspec.Struct):
    event: Event | Gap
    x: int
    y: int


class Column(msgspec.Struct):
    """One level of the graph. `more` counts its events that are not shown."""

    title: str
    x: int
    nodes: list[Node]
    more: int


class LineageGraph(msgspec.Struct):
    """The graph around event `seq`. `edges` are SVG paths, and effects were searched up to seq `searched_until`."""

    seq: int
    columns: list[Column]
    edges: list[str]
    width: int
    height: int
    searched_until: int
    node_size: tuple[int, int] = (_WIDTH, _HEIGHT)


def build_graph(store: EventStore, seq: int, head: int, *, whole: bool) -> LineageGraph:
    """Return the graph around an event. With `whole`, search the rest of the log for its effects."""
    searched_until = head if whole else min(head, seq + _EFFECT_SCAN_EVENTS)
    direct, indirect = _effects(store, seq, searched_until)
    causes = _causes_of([event_at(store, seq)])
    near = [event_at(store, cause) for cause in causes[:_MAX_NODES_PER_COLUMN]]
    earlier = [cause for cause in _causes_of(near) if cause not in causes]
    titles = ("Their causes", "Causes", "This event", "Effects", "Later effects")
    levels = [pair for pair in zip(titles, (earlier, causes, [seq], direct, indirect), strict=True) if pair[1]]
    rows = min(_MAX_NODES_PER_COLUMN, max(len(seqs) for _, seqs in levels))
    columns = []
    for number, (title, seqs) in enumerate(levels):
        x, shown = number * (_WIDTH + _COLUMN_GAP), sorted(seqs[:_MAX_NODES_PER_COLUMN])
        top = (rows - len(shown)) * (_HEIGHT + _ROW_GAP) // 2
        nodes = [Node(event_at(store, each), x, top + row * (_HEIGHT + _ROW_GAP)) for row, each in enumerate(shown)]
        columns.append(Column(title, x, nodes, len(seqs) - len(shown)))
    edges = [
        _edge(cause, node)
        for left, right in pairwise(columns)
        for node in right.nodes
        for cause in left.nodes
        if cause.event.seq in _causes_of([node.event])
    ]
    return LineageGraph(
        seq, columns, edges, columns[-1].x + _WIDTH, rows * (_HEIGHT + _ROW_GAP) - _ROW_GAP, searched_until
    )


def _causes_of(events: Iterable[Event | Gap]) -> list[int]:
    """Return the seqs of the events' causes, newest first."""
    return sorted({cause for event in without_gaps(events) for cause in event.causes}, reverse=True)


def _effects(store: EventStore, seq: int, searched_until: int) -> tuple[list[int], list[int]]:
    """Return the direct and the indirect effects. Of the latter, those of the displayed direct effects come first.

    Unlike `impact`, this continues past a damaged event.
    """
    direct: list[int] = []
    second_level: list[int] = []
    others: list[int] = []
    reached = {seq}
    for event in without_gaps(read_with_gaps(store, seq, searched_until)):
        if event.causes and not reached.isdisjoint(event.causes):
            reached.add(event.seq)
            is_second_level = any(cause in event.causes for cause in direct[:_MAX_NODES_PER_COLUMN])
            (direct if seq in event.causes else second_level if is_second_level else others).append(event.seq)
    return direct, second_level + others


def _edge(cause: Node, effect: Node) -> str:
    x, y, end_x, end_y = cause.x + _WIDTH, cause.y + _HEIGHT // 2, effect.x - 2, effect.y + _HEIGHT // 2
    middle = (x + end_x) // 2
    return f"M{x} {y}C{middle} {y} {middle - 6} {end_y} {end_x} {end_y}"
