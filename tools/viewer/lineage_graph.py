"""Lays out an event's causes and effects, two levels each way, as a graph from left to right."""

from collections.abc import Iterable
from itertools import pairwise

import msgspec

from eventstore import Event, EventStore
from eventstore.tools.present.event_content import step_text
from eventstore.tools.viewer.event_reader import Gap, event_at, read_with_gaps, without_gaps

_EFFECT_SCAN_EVENTS = 20_000  # Effects are not indexed, so by default only this many later events are scanned.

_WIDTH, _HEIGHT, _COLUMN_GAP, _ROW_GAP = 172, 62, 40, 10  # The rules in lineage.css use the same sizes.
_MAX_NODES_PER_COLUMN = 5

LEVELS = {
    "earlier": "Their causes",
    "causes": "Causes",
    "self": "This event",
    "effects": "Effects",
    "later": "Later effects",
}


class Node(msgspec.Struct):
    """An event, with its decoded text if it is a thread's `step`."""

    event: Event | Gap
    step: str | None


class Column(msgspec.Struct):
    """One level of the graph: all its `seqs`, and the `nodes` of those that are drawn."""

    level: str
    seqs: list[int]
    nodes: list[Node]

    @property
    def title(self) -> str:
        return LEVELS[self.level]


class LineageGraph(msgspec.Struct):
    """The graph around event `seq`. `edges` are SVG paths, and effects were searched up to seq `searched_until`."""

    seq: int
    event: Event | Gap
    columns: list[Column]
    edges: list[str]
    width: int
    height: int
    searched_until: int


def build_graph(store: EventStore, seq: int, head: int, *, whole: bool) -> LineageGraph:
    """Return the graph around an event. With `whole`, search the rest of the log for its effects."""
    searched_until = head if whole else min(head, seq + _EFFECT_SCAN_EVENTS)
    direct, indirect = _effects(store, seq, searched_until)
    causes = _causes_of([event := event_at(store, seq)])
    near = [event_at(store, cause) for cause in causes[:_MAX_NODES_PER_COLUMN]]
    earlier = sorted(set(_causes_of(near)) - set(causes), reverse=True)
    columns = [
        Column(level, seqs, [node_of(store, each) for each in sorted(seqs[:_MAX_NODES_PER_COLUMN])])
        for level, seqs in zip(LEVELS, (earlier, causes, [seq], direct, indirect), strict=True)
        if seqs
    ]
    height = max(len(column.nodes) for column in columns) * (_HEIGHT + _ROW_GAP) - _ROW_GAP
    edges = [
        _edge(number, _middle(left, row, height), _middle(right, end_row, height))
        for number, (left, right) in enumerate(pairwise(columns))
        for end_row, effect in enumerate(right.nodes)
        for row, cause in enumerate(left.nodes)
        if isinstance(effect.event, Event) and cause.event.seq in effect.event.causes
    ]
    width = len(columns) * (_WIDTH + _COLUMN_GAP) - _COLUMN_GAP
    return LineageGraph(seq, event, columns, edges, width, height, searched_until)


def node_of(store: EventStore, seq: int) -> Node:
    event = event_at(store, seq)
    return Node(event, step_text(store, event) if isinstance(event, Event) else None)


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


def _middle(column: Column, row: int, height: int) -> int:
    """Return the y of a node's centre. Each column is centred in the graph's height."""
    return (height + (2 * row + 1 - len(column.nodes)) * (_HEIGHT + _ROW_GAP)) // 2


def _edge(column_number: int, y: int, end_y: int) -> str:
    x = column_number * (_WIDTH + _COLUMN_GAP) + _WIDTH
    middle, end_x = x + _COLUMN_GAP // 2, x + _COLUMN_GAP - 2
    return f"M{x} {y}C{middle} {y} {middle - 6} {end_y} {end_x} {end_y}"
