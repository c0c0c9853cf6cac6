"""Copying records from one table to the end of another. The indexes are built anew, and erasures carried out."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby

from blake3 import blake3

from eventstore import bookkeeping, indexes, lookups, records, streams
from eventstore.backends.base import Source, Table, Writer
from eventstore.backends.headfile import stated_head
from eventstore.bookkeeping import Accounts
from eventstore.errors import ConflictError, IntegrityError
from eventstore.events import Event
from eventstore.usage import Progress
from eventstore.wiping import wipe

Stored = tuple[Event, bytes]  # an event, and its record
Amend = Callable[[Stored], Stored]

_EVENTS_A_COMMIT = 16_384
_BYTES_A_COMMIT = 16 * 1024 * 1024


def stored(source: Source, after: int, until: int) -> Iterator[Stored]:
    """Yield records, each checked as a read would check it."""
    accounts, hasher, seq = Accounts(source), blake3(), after
    for seq, (_, record) in enumerate(
        streams.rows(source, *map(records.record_key, (after + 1, until + 1))), after + 1
    ):
        event = records.decode_record(seq, record, hasher)
        if event.is_placeholder:
            accounts.require(event)
        yield event, record
    if seq < until:
        raise records.damaged(seq + 1, "is missing")


def catch_up(source: Source, target: Table, progress: Progress | None, amend: Amend | None = None) -> int:
    """Copy what the target lacks up to the source's head, and return how many events that was."""
    after, until = target.read(lookups.last_seq), source.read(lookups.last_seq)
    found = stored(source, after, until)
    write_all(target, map(amend, found) if amend else found, until, progress)
    return until - after


def write_all(target: Table, found: Iterable[Stored], total: int, progress: Progress | None) -> None:
    """Each commit but the last ends with a batch, so a copy that is interrupted is a sound log."""
    for chunk in chunks_of(found):
        target.write(partial(append_chunk, chunk))
        if progress and chunk[-1][0].seq < total:
            progress(chunk[-1][0].seq, total)
    if progress:
        progress(total, total)


def chunks_of(found: Iterable[Stored]) -> Iterator[list[Stored]]:
    chunk: list[Stored] = []
    size = 0
    for each in found:
        chunk.append(each)
        size += len(each[1])
        if (len(chunk) >= _EVENTS_A_COMMIT or size >= _BYTES_A_COMMIT) and each[0].ends_batch:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def append_chunk(chunk: list[Stored], writer: Writer) -> None:
    head = stated_head(writer)
    seq, last_hash = head.seq, head.hash
    if chunk[0][0].seq <= seq:
        raise ConflictError("Another run has just written to the same backup.")
    for event, _ in chunk:
        if (event.seq, event.prev_hash) != (seq + 1, last_hash):
            raise IntegrityError(f"Event {event.seq} does not follow from event {seq}.", event.seq)
        seq, last_hash = event.seq, event.hash
    writer.append([(records.record_key(event.seq), record) for event, record in chunk])
    for is_placeholder, events in groupby((event for event, _ in chunk), lambda event: event.is_placeholder):
        if not is_placeholder:
            writer.put(indexes.rows_for(writer, list(events)))
    wipe(writer, (event for event, _ in chunk if bookkeeping.is_account(event, bookkeeping.ERASURE)))
