"""Reads events from a store that may be damaged. An event that cannot be read is returned as a `Gap`."""

from collections.abc import Iterable, Iterator

import msgspec

from eventstore import Event, EventStore, IntegrityError

WRITE_TYPES = ("memory.put", "memory.message", "memory.delete", "memory.retraction")  # the types of a key's versions


class Gap(msgspec.Struct, frozen=True):
    """A run of unreadable events, whose `status` is "erased", "lost" or "damaged".

    `by` is the seq of the erasure or repair that records an erased or lost event.
    """

    status: str
    seq: int
    last_seq: int
    by: int | None = None


def is_write(event: Event) -> bool:
    """Return whether an event changes a key's versions. A retraction that only points to a put does not."""
    return event.type in WRITE_TYPES and (event.type != "memory.retraction" or bool(event.data["retracts"]))


def last_seq(store: EventStore) -> int:
    """Return the seq of the last event, even if that event is damaged."""
    try:
        return store.head.seq
    except IntegrityError as error:
        if error.seq is None:
            raise
        return error.seq


def read_with_gaps(
    store: EventStore,
    after: int,
    until: int,
    namespace: str | None = None,
    key: str | None = None,
    *,
    reverse: bool = False,
) -> Iterator[Event | Gap]:
    """Like `EventStore.read`, but yield a Gap for an unreadable event and continue after it."""
    while after < until:
        start = after, until
        try:
            for event in store.read(after, until, namespace, reverse, key=key, placeholders=namespace is None):
                seq = event.seq
                after, until = (after, seq - 1) if reverse else (seq, until)
                yield Gap(event.type.rpartition(".")[2], seq, seq, event.data["by"]) if event.is_placeholder else event
            return
        except IntegrityError as error:
            if error.seq is None or not (after < error.seq <= until or (after, until) != start):
                raise
            seq = error.seq
        if after < seq <= until:  # Seals are checked ahead, so the events up to this one may still be unread.
            earlier, later = (after, seq - 1), (seq, until)
            yield from read_with_gaps(store, *(later if reverse else earlier), namespace, key, reverse=reverse)
            after, until = earlier if reverse else later
        yield Gap("damaged", seq, seq)


def without_gaps(events: Iterable[Event | Gap]) -> Iterator[Event]:
    return (event for event in events if isinstance(event, Event))


def event_at(store: EventStore, seq: int) -> Event | Gap:
    return next(read_with_gaps(store, seq - 1, seq))


def add_row(rows: list[Event | Gap], row: Event | Gap) -> None:
    """Append a row to an event list, merging adjacent gaps that have the same status and cause."""
    last = rows[-1] if rows else None
    if (
        isinstance(row, Gap)
        and isinstance(last, Gap)
        and (row.status, row.by) == (last.status, last.by)
        and row.seq in (last.seq - 1, last.last_seq + 1)
    ):
        rows[-1] = Gap(last.status, min(last.seq, row.seq), max(last.last_seq, row.seq), last.by)
    else:
        rows.append(row)
