"""A host's local copy of a shared log. It accepts only records that continue the chain that it already has."""

import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial

from eventstore.errors import ConflictError, IntegrityError, LockTimeoutError
from eventstore.format import records
from eventstore.log import lookups, scan, tombstones
from eventstore.log.cache_upkeep import CacheUpkeep
from eventstore.log.copy import append_chunk, chunks_of
from eventstore.log.scan import EventAndRecord
from eventstore.log.seals import KEY_ID_BYTES, Secret
from eventstore.postgres.log_table import LogState, NumberedRecord
from eventstore.storage.kv import PRIMARY, REPLICA, BulkTarget, KvReader, KvWriter, Row, T
from eventstore.storage.lmdb import volumes
from eventstore.storage.lmdb.backend import LmdbBackend, open_folder
from eventstore.storage.lmdb.create import create_filled, has_store
from eventstore.util import advice
from eventstore.util.fs import translate_os_errors

# This row exists while the replica holds records without a body, but not yet the audit event that explains them.
AWAITED_KEY = b"mawaited"


class SealChangedError(IntegrityError):
    """An event is sealed with another secret than those before it: the log was just resealed, or it is forged or
    damaged.
    """


def open_replica(folder: str, log_id: str | None, owner: object, deadline: float) -> LmdbBackend:
    """Open the replica in a folder. With a `log_id`, create it if it is missing."""
    with translate_os_errors(f"open the replica at {folder}"):
        while log_id and not has_store(folder):
            with suppress(ConflictError, LockTimeoutError):  # Another process is making it too.
                create_filled(folder, log_id, REPLICA, lambda _: None)
                break
            if time.monotonic() > deadline:
                raise LockTimeoutError
    replica = open_folder(folder, owner, create=False, readonly=False, deadline=deadline)
    if (role := replica.role) != REPLICA:
        replica.release(owner)
        what = "a live store" if role == PRIMARY else f"a {role}"
        raise ConflictError(f"{folder} is {what}, not a replica, so it was left as it is. Name another folder.")
    return replica


def last_record(reader: KvReader) -> tuple[int, bytes]:
    """Return the replica's last seq and record.

    Call this before querying the database, never after: another process could advance the replica in between, which
    would look like a rollback.
    """
    last = lookups.last_event(reader)
    return (last.seq, reader.get(records.record_key(last.seq)) or b"") if last else (0, b"")


def check_continues(folder: str, log_id: str, last: NumberedRecord, state: LogState) -> None:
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
            "rolled back, or a standby took over that was behind. " + advice.REPAIR_SHARED,
            min(state.head + 1, seq),
        )
    if seq and records.unverified_hash(state.record_start or b"") != records.unverified_hash(record):
        raise IntegrityError(
            f"The database has another event {seq} than this host saw there: its history was rewritten, or it was "
            f"rolled back and then written to. The replica at {folder} keeps what this host saw.",
            seq,
        )


def key_id_of(record: bytes | None) -> bytes:
    """Return the id of the secret that sealed a record, or empty bytes if it has no seal."""
    return records.seal_of(record or b"")[:KEY_ID_BYTES]


def checked_rows(
    rows: Iterable[NumberedRecord], after: int, state: LogState, secret: Secret | None
) -> Iterator[EventAndRecord]:
    """Yield the database's events from `after` up to its head, checked. With a secret, that includes their seals."""
    check_seal = partial(secret.problem_with, bytes.fromhex(state.log_id)) if secret else None
    try:
        for found in scan.checked_records(rows, after, state.head, check_seal=check_seal):
            if found[0].seq == state.head and not found[0].ends_batch:
                raise records.damage_error(state.head + 1, "is missing")
            yield found
    except scan.SealError as error:
        raise IntegrityError(
            f"A seal in the database is wrong. {error.problem} Is the secret the store's present one?", error.seq
        ) from None
    except IntegrityError as error:
        if error.seq is None:  # The query failed, and no record is to blame.
            raise
        raise _database_damage(error) from None


def extend(chunk: list[EventAndRecord], state: LogState, writer: KvWriter) -> None:
    """Append the part of a checked chunk that the replica lacks. Another process may have added some meanwhile."""
    had, last = last_record(writer)
    if not (new := chunk[max(0, had + 1 - chunk[0][0].seq) :]):
        return
    first, key_id = new[0][0], key_id_of(last or new[0][1])
    if first.prev_hash != (records.unverified_hash(last) or records.EMPTY_HEAD.hash):
        raise _database_damage(records.damage_error(first.seq, f"does not follow from event {first.seq - 1}"))
    for event, record in new:
        if key_id_of(record) != key_id and state.role == PRIMARY:
            raise SealChangedError(
                f"In the database, event {event.seq} is not sealed as those before it are.", event.seq
            )
    append_chunk(new, writer)
    audit_seqs = (event.data["by"] for event, _ in new if event.is_placeholder and state.role == PRIMARY)
    if (seq := max(awaited_seq(writer), max(audit_seqs, default=0))) > new[-1][0].seq:
        writer.put([(AWAITED_KEY, seq.to_bytes(8))])
    else:
        writer.delete([AWAITED_KEY])


def awaited_seq(reader: KvReader) -> int:
    """Return the seq of the audit event that the replica must reach before it can be read, or 0."""
    return int.from_bytes(reader.get(AWAITED_KEY) or b"")


def write(replica: LmdbBackend, work: Callable[[KvWriter], T], deadline: float) -> T:
    """Commit to the replica, and carry its caches over if that applied an erasure."""

    def run_and_detect_erasure(writer: KvWriter) -> T:
        before, capture = tombstones.last_erasure(writer), _ErasureCapture(writer)
        result = work(capture)
        upkeep.before_commit(before, tombstones.last_erasure(writer), capture.namespaces)
        return result

    with CacheUpkeep(replica) as upkeep:
        return replica.write(run_and_detect_erasure, deadline, REPLICA)


class _ErasureCapture:
    """A `KvWriter` that notes the namespace of each event whose record is replaced, since a tombstone has none."""

    def __init__(self, writer: KvWriter) -> None:
        self.get, self.before, self.scan = writer.get, writer.before, writer.scan
        self.put_index_row, self.append, self.delete = writer.put_index_row, writer.append, writer.delete
        self.time_source = writer.time_source
        self.namespaces: dict[int, str] = {}
        self._writer = writer

    def put(self, rows: Collection[Row]) -> None:
        for key, _ in rows:
            if key.startswith(records.TABLE) and (record := self.get(key)):
                event = records.decode_record(records.seq_of(key), record)
                if not event.is_placeholder:
                    self.namespaces[event.seq] = sys.intern(event.namespace)
        self._writer.put(rows)


def fill(staging: BulkTarget, found: Iterable[EventAndRecord], state: LogState) -> None:
    """Append checked records to a new volume of the replica."""
    for chunk in chunks_of(found):
        staging.write(partial(extend, chunk, state))


def has_stale_volumes(folder: str) -> bool:
    with translate_os_errors(f"read {folder}"):
        return bool(volumes.stale_volumes(folder))


def _database_damage(error: IntegrityError) -> IntegrityError:
    return IntegrityError(
        f"The log in the database is damaged. {error.problem}", error.seq, advice=advice.REPAIR_SHARED
    )
