"""Copying records from one table to the end of another. The indexes are built anew, and erasures carried out."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import itemgetter

from blake3 import blake3

from eventstore import bookkeeping, indexes, lookups, records, streams
from eventstore.backends.base import Source, Table, Writer
from eventstore.backends.headfile import stated_head
from eventstore.bookkeeping import Accounts
from eventstore.errors import ConflictError, IntegrityError
from eventstore.events import Event
from eventstore.progress import Progress
from eventstore.seals import Secret
from eventstore.wiping import wipe

Stored = tuple[Event, bytes]  # an event, and its record
Amend = Callable[[Stored], Stored]
Write = Callable[[Table, Iterable[Stored], int, Progress | None], None]

_EVENTS_A_COMMIT = 16_384
_BYTES_A_COMMIT = 16 * 1024 * 1024


def stored(source: Source, after: int, until: int) -> Iterator[Stored]:
    """Yield records, each checked as a read would check it."""
    accounts, hasher, seq = Accounts(source), blake3(), after
    rows = streams.rows(source, records.record_key(after + 1), records.record_key(until + 1))
    for seq, (_, record) in enumerate(rows, after + 1):
        event = records.decode_record(seq, record, hasher)
        if event.is_placeholder:
            accounts.require(event)
        yield event, record
    if seq < until:
        raise records.damaged(seq + 1, "is missing")


def resealing(secret: Secret | None, log_id: str) -> Amend:
    """Return what seals a record for that log, or with no secret, takes its seal off."""
    reseal = partial(secret.seal, bytes.fromhex(log_id)) if secret else partial(records.with_seal, seal=b"")
    return lambda found: (found[0], reseal(found[1]))


def catch_up(source: Source, target: Table, write: Write, progress: Progress | None, amend: Amend | None = None) -> int:
    """Copy what the target lacks up to the source's head, and return how many events that was."""
    after, until = target.read(lookups.last_seq), source.read(lookups.last_seq)
    found = stored(source, after, until)
    write(target, map(amend, found) if amend else found, until, progress)
    return until - after


def extend_table(target: Table, found: Iterable[Stored], total: int, progress: Progress | None) -> None:
    """Each commit ends with a batch, so a copy that is read meanwhile, or interrupted, is a sound log."""
    for chunk in reporting(chunks_of(found), total, progress):
        target.write(partial(append_chunk, chunk))


def chunks_of(found: Iterable[Stored], *, whole_batches: bool = True) -> Iterator[list[Stored]]:
    chunk: list[Stored] = []
    size = 0
    for each in found:
        chunk.append(each)
        size += len(each[1])
        if (len(chunk) >= _EVENTS_A_COMMIT or size >= _BYTES_A_COMMIT) and (each[0].ends_batch or not whole_batches):
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def reporting(chunks: Iterable[list[Stored]], total: int, progress: Progress | None) -> Iterator[list[Stored]]:
    for chunk in chunks:
        yield chunk
        if progress and chunk[-1][0].seq < total:
            progress(chunk[-1][0].seq, total)
    if progress:
        progress(total, total)


def append_chunk(chunk: list[Stored], writer: Writer) -> None:
    events = [event for event, _ in chunk]
    append_records(chunk, writer)
    indexes.add_events(writer, events)
    wipe(writer, erasures_among(events))


def append_records(chunk: list[Stored], writer: Writer) -> None:
    head = stated_head(writer)
    seq, last_hash = head.seq, head.hash
    if chunk[0][0].seq <= seq:
        raise ConflictError("Another run has just written to the same backup.")
    for event, _ in chunk:
        if event.seq != seq + 1 or event.prev_hash != last_hash:
            raise IntegrityError(f"Event {event.seq} does not follow from event {seq}.", event.seq)
        seq, last_hash = event.seq, event.hash
    writer.append(list(zip(records.record_keys(head.seq + 1, len(chunk)), map(itemgetter(1), chunk), strict=True)))


def erasures_among(events: Iterable[Event]) -> list[Event]:
    return [event for event in events if bookkeeping.is_account(event, bookkeeping.ERASURE)]
