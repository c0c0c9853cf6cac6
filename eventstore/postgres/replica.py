"""A host's own copy of a shared log. It takes nothing from the database that does not follow from what it has."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from blake3 import blake3

from eventstore import bookkeeping, indexes, lookups, records
from eventstore.backends import volumes
from eventstore.backends.base import PRIMARY, REPLICA, Reader, T, Table, Writer
from eventstore.backends.creation import create_filled, has_store
from eventstore.backends.files import refusals
from eventstore.backends.folder import FolderBackend, open_folder
from eventstore.copies.copying import Stored, append_chunk, chunks_of
from eventstore.errors import ConflictError, IntegrityError, LockTimeoutError
from eventstore.postgres.remote import Numbered, State
from eventstore.seals import KEY_ID_BYTES, Secret

# It is there while the replica holds records without a body, and has yet to reach the event that accounts for them.
AWAITED_KEY = b"mawaited"


class OtherSeal(IntegrityError):
    """Unless the log was sealed anew just now, an event is forged or damaged."""


def open_replica(folder: str, log_id: str | None, user: object, deadline: float) -> FolderBackend:
    """With a `log_id`, it is made if there is none."""
    with refusals(f"open the replica at {folder}"):
        while log_id and not has_store(folder):
            with suppress(ConflictError, LockTimeoutError):  # Another process is making it too.
                create_filled(folder, log_id, REPLICA, lambda _: None)
                break
            if time.monotonic() > deadline:
                raise LockTimeoutError
    replica = open_folder(folder, user, create=False, readonly=False, deadline=deadline)
    if (role := replica.role) != REPLICA:
        replica.release(user)
        what = "a live store" if role == PRIMARY else f"a {role}"
        raise ConflictError(f"{folder} is {what}, not a replica, so it was left as it is. Name another folder.")
    return replica


def last_record(reader: Reader) -> tuple[int, bytes]:
    """Return the replica's last seq and record. Ask this before the database, never after."""
    last = lookups.last_event(reader)
    return (last.seq, reader.get(records.record_key(last.seq)) or b"") if last else (0, b"")


def check_continues(folder: str, log_id: str, last: Numbered, state: State) -> None:
    """Raise IntegrityError unless the database still holds the last event that this host saw, and so its history."""
    seq, record = last
    if state.log_id != log_id:
        raise IntegrityError(
            f"The database holds another log than the replica at {folder} does: it was replaced. If you meant that, "
            "delete the replica."
        )
    if state.head < seq or (seq and state.record_start is None):
        raise IntegrityError(
            f"The database has lost events: this host saw the log reach event {seq}, which is no longer there. It was "
            "rolled back, or a standby took over that was behind. Repair it from the host that saw the most.",
            min(state.head + 1, seq),
        )
    if seq and records.stated_hash(state.record_start or b"") != records.stated_hash(record):
        raise IntegrityError(
            f"The database has another event {seq} than this host saw there: its history was rewritten, or it was "
            f"rolled back and then written to. The replica at {folder} keeps what this host saw.",
            seq,
        )


def key_id_of(record: bytes | None) -> bytes:
    """Return which secret sealed a record, or nothing if none did."""
    return records.seal_of(record or b"")[:KEY_ID_BYTES]


def checked(rows: Iterable[Numbered], after: int, state: State, secret: Secret | None) -> Iterator[Stored]:
    """Yield the events after a seq up to the head, each checked against its hash and, with a secret, its seal."""
    hasher, log_id, seq, event = blake3(), bytes.fromhex(state.log_id), after, None
    for found, record in rows:
        if found != (seq := seq + 1):
            raise _served(records.damaged(seq, "is missing"))
        try:
            event = records.decode_record(seq, record, hasher)
        except IntegrityError as error:
            raise _served(error) from None
        if secret and (problem := secret.problem_with(log_id, record)):
            raise IntegrityError(f"In the database, event {seq} {problem}. Is the secret the store's present one?", seq)
        if seq == state.head and not event.ends_batch:
            break
        yield event, record
    if seq < state.head or (event and not event.ends_batch):
        raise _served(records.damaged(seq + 1, "is missing"))


def extend(chunk: list[Stored], state: State, writer: Writer) -> None:
    """Append what the replica lacks of a chunk. Another process may have brought some of it meanwhile."""
    had, last = last_record(writer)
    if not (new := chunk[max(0, had + 1 - chunk[0][0].seq) :]):
        return
    key_id, last_hash = key_id_of(last or new[0][1]), records.stated_hash(last) or records.EMPTY.hash
    for event, record in new:
        if event.prev_hash != last_hash:
            raise _served(records.damaged(event.seq, f"does not follow from event {event.seq - 1}"))
        if key_id_of(record) != key_id and state.role == PRIMARY:
            raise OtherSeal(f"In the database, event {event.seq} is not sealed as those before it are.", event.seq)
        last_hash = event.hash
    append_chunk(new, writer)
    accounts = (event.data["by"] for event, _ in new if event.is_placeholder and state.role == PRIMARY)
    if (seq := max(awaited(writer), max(accounts, default=0))) > new[-1][0].seq:
        writer.put([(AWAITED_KEY, indexes.pack(seq))])
    else:
        writer.delete([AWAITED_KEY])


def awaited(reader: Reader) -> int:
    return int.from_bytes(reader.get(AWAITED_KEY) or b"")


def write(replica: FolderBackend, work: Callable[[Writer], T], deadline: float) -> T:
    """Commit to the replica. If that brings an erasure, its caches go."""

    def noting_erasures(writer: Writer) -> tuple[T, bool]:
        before = bookkeeping.last_erasure(writer)
        return work(writer), bookkeeping.last_erasure(writer) != before

    result, has_erased = replica.write(noting_erasures, deadline, REPLICA)
    if has_erased:
        replica.caches.clear()
    return result


def fill(fresh: Table, found: Iterable[Stored], state: State) -> None:
    for chunk in chunks_of(found):
        fresh.write(partial(extend, chunk, state))


def has_leftovers(folder: str) -> bool:
    with refusals(f"read {folder}"):
        return bool(volumes.leftovers(folder))


def _served(error: IntegrityError) -> IntegrityError:
    return IntegrityError(
        f"The log in the database is damaged. {error} Repair it from a sound replica that has that event.", error.seq
    )
