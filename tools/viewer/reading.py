"""Reading events past damage, which is shown in its place."""

from collections.abc import Iterable, Iterator

import msgspec

from eventstore import Event, EventStore, IntegrityError

WRITES = ("memory.put", "memory.message", "memory.delete", "memory.retraction")  # the types of a key's versions


class Gap(msgspec.Struct, frozen=True):
    """Events that are "erased", "lost" or "damaged". Event `by` records the first two."""

    fate: str
    seq: int
    last_seq: int
    by: int | None = None


def last_seq(store: EventStore) -> int:
    try:
        return store.head.seq
    except IntegrityError as error:
        if error.seq is None:
            raise
        return error.seq


def readable(
    store: EventStore,
    after: int,
    until: int,
    namespace: str | None = None,
    key: str | None = None,
    *,
    reverse: bool = False,
) -> Iterator[Event | Gap]:
    """Like `read`, but an event that cannot be served is a gap, and the reading goes on."""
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
        if after < seq <= until:  # Seals are checked some events ahead, so those up to this one may still be due.
            earlier, later = (after, seq - 1), (seq, until)
            yield from readable(store, *(later if reverse else earlier), namespace, key, reverse=reverse)
            after, until = earlier if reverse else later
        yield Gap("damaged", seq, seq)


def sound(events: Iterable[Event | Gap]) -> Iterator[Event]:
    return (event for event in events if isinstance(event, Event))


def event_at(store: EventStore, seq: int) -> Event | Gap:
    return next(readable(store, seq - 1, seq))


def add_row(rows: list[Event | Gap], row: Event | Gap) -> None:
    """Neighbours with one fate become one gap."""
    last = rows[-1] if rows else None
    if (
        isinstance(row, Gap)
        and isinstance(last, Gap)
        and (row.fate, row.by) == (last.fate, last.by)
        and row.seq in (last.seq - 1, last.last_seq + 1)
    ):
        rows[-1] = Gap(last.fate, min(last.seq, row.seq), max(last.last_seq, row.seq), last.by)
    else:
        rows.append(row)
