"""Saves the dead ranges that writes leave behind, so that the next reader, in any process, need not walk over them."""

from collections.abc import Sequence
from itertools import groupby, islice

from eventstore.format.events import Event
from eventstore.log.txn import KeyVersions
from eventstore.log.view import LogView
from eventstore.projections.entries import resolve
from eventstore.projections.entries.dead_ranges import MIN_RANGE_STEPS
from eventstore.projections.entries.live_keys import LiveKeys
from eventstore.projections.entries.schema import DELETE, MESSAGE, PUT, RETRACTION, is_message_key
from eventstore.projections.entries.settings import GOLDEN
from eventstore.util.spans import size_of

DELETES_BETWEEN_WALKS = 40  # A reader passes a deleted key much faster than a reverted or an ended version.

_EVENTS_BETWEEN_WALKS = 16
_MAX_EVENTS_WITHOUT_UPKEEP = 128


def is_sampled(seq: int, one_in: int) -> bool:
    """Say whether a seq is one of the few, spread evenly, at which a writer updates a cache."""
    return seq * GOLDEN % 1 * one_in < 1


def is_short(log: LogView, namespace: str, until: int) -> bool:
    """Say whether a namespace has so few events that a cache would save a reader little. It reads only the index."""
    spans = islice(log.spans_in(namespace, 0, until, below=False), _MAX_EVENTS_WITHOUT_UPKEEP + 1)
    return size_of(spans) <= _MAX_EVENTS_WITHOUT_UPKEEP


def _is_large_retraction(event: Event) -> bool:
    return event.type == RETRACTION and len(event.data["retracts"]) >= MIN_RANGE_STEPS


def sampled_endings(events: Sequence[Event]) -> list[Event]:
    """Return some of the events that end a version, so that each long dead range has one, and all large retractions."""
    return [
        event
        for event in events
        if (event.type != PUT or "valid_until" in event.data)
        and event.type in (DELETE, RETRACTION, PUT)
        and (
            is_sampled(event.seq, DELETES_BETWEEN_WALKS if event.type == DELETE else _EVENTS_BETWEEN_WALKS)
            or _is_large_retraction(event)
        )
    ]


def save_dead_ranges(log: LogView, endings: Sequence[Event]) -> None:
    """Make the reads that would meet what these events have ended: of their keys, and of their conversations."""
    point = log.point()
    for namespace, events in groupby(endings, lambda event: event.namespace):
        if is_short(log, namespace, point.seq):
            continue
        live, keys = LiveKeys(log, namespace, point), sorted({str(event.key) for event in events})
        conversations: dict[str, list[str]] = {}
        for key in keys:
            live.save_range_around(key)
            if is_message_key(key) and (name := log.read_key(namespace, key, _conversation)) is not None:
                conversations.setdefault(name, []).append(key)
        for name, messages in conversations.items():
            live.save_range_in(name, messages)
    for event in {(each.namespace, each.key): each for each in endings if each.type == PUT}.values():
        log.read_key(event.namespace, str(event.key), resolve.look_behind, point, event)


def _conversation(key: KeyVersions) -> str | None:
    first = key.event(key.first_seq())
    return first.data.get("conversation") if first.type == MESSAGE else None
