"""An event's causes and effects, two steps each way, laid out from left to right."""

from collections.abc import Iterable
from itertools import pairwise

import msgspec

from eventstore import Event, EventStore
from eventstore.tools.viewer.reading import Gap, event_at, readable, sound

NEAR_EVENTS = 20_000  # No index leads to an event's effects, so by default they are sought among the next so many.

_WIDTH, _HEIGHT, _ACROSS, _DOWN = 172, 62, 40, 10
_MOST_IN_A_COLUMN = 5


class Node(msgspec.Struct):
    event: Event | Gap
    x: int
    y: int


class Column(msgspec.Struct):
    title: str
    x: int
    nodes: list[Node]
    more: int


class Graph(msgspec.Struct):
    """`edges` are SVG paths. Effects were sought up to seq `reach`."""

    seq: int
    columns: list[Column]
    edges: list[str]
    width: int
    height: int
    reach: int
    node_size: tuple[int, int] = (_WIDTH, _HEIGHT)


def graph_of(store: EventStore, seq: int, head: int, *, whole: bool) -> Graph:
    reach = head if whole else min(head, seq + NEAR_EVENTS)
    direct, indirect = _effects(store, seq, reach)
    causes = _causes_of([event_at(store, seq)])
    near = [event_at(store, cause) for cause in causes[:_MOST_IN_A_COLUMN]]
    earlier = [cause for cause in _causes_of(near) if cause not in causes]
    titles = ("Their causes", "Causes", "This event", "Effects", "Later effects")
    levels = [pair for pair in zip(titles, (earlier, causes, [seq], direct, indirect), strict=True) if pair[1]]
    rows = min(_MOST_IN_A_COLUMN, max(len(seqs) for _, seqs in levels))
    columns = []
    for number, (title, seqs) in enumerate(levels):
        x, shown = number * (_WIDTH + _ACROSS), sorted(seqs[:_MOST_IN_A_COLUMN])
        top = (rows - len(shown)) * (_HEIGHT + _DOWN) // 2
        nodes = [Node(event_at(store, each), x, top + row * (_HEIGHT + _DOWN)) for row, each in enumerate(shown)]
        columns.append(Column(title, x, nodes, len(seqs) - len(shown)))
    edges = [
        _edge(cause, node)
        for left, right in pairwise(columns)
        for node in right.nodes
        for cause in left.nodes
        if cause.event.seq in _causes_of([node.event])
    ]
    return Graph(seq, columns, edges, columns[-1].x + _WIDTH, rows * (_HEIGHT + _DOWN) - _DOWN, reach)


def _causes_of(events: Iterable[Event | Gap]) -> list[int]:
    """The latest come first."""
    return sorted({cause for event in sound(events) for cause in event.causes}, reverse=True)


def _effects(store: EventStore, seq: int, reach: int) -> tuple[list[int], list[int]]:
    """Unlike `impact`, this reads on past a damaged event. Effects of the effects on show come first."""
    direct: list[int] = []
    next_ones: list[int] = []
    others: list[int] = []
    reached = {seq}
    for event in sound(readable(store, seq, reach)):
        if event.causes and not reached.isdisjoint(event.causes):
            reached.add(event.seq)
            is_next = any(cause in event.causes for cause in direct[:_MOST_IN_A_COLUMN])
            (direct if seq in event.causes else next_ones if is_next else others).append(event.seq)
    return direct, next_ones + others


def _edge(cause: Node, effect: Node) -> str:
    x, y, end_x, end_y = cause.x + _WIDTH, cause.y + _HEIGHT // 2, effect.x - 2, effect.y + _HEIGHT // 2
    middle = (x + end_x) // 2
    return f"M{x} {y}C{middle} {y} {middle - 6} {end_y} {end_x} {end_y}"
