"""Verifying, repairing and promoting a shared log. The database and the replica are repaired from each other."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from copy import copy
from functools import partial

from msgspec.structs import replace

from eventstore.admin.repair import Repair, with_writer_lock
from eventstore.errors import ConflictError, IntegrityError, ReadOnlyError
from eventstore.format import records
from eventstore.format.events import LOST, Event, Head
from eventstore.log import lookups, scan, tombstones
from eventstore.log.copy import chunks_of
from eventstore.log.log import Log
from eventstore.log.seals import Secret, is_sealed
from eventstore.log.tombstones import Attribution
from eventstore.postgres import replica
from eventstore.postgres.address import Address
from eventstore.postgres.backend import PostgresBackend, find_table
from eventstore.postgres.connection import Connection
from eventstore.postgres.listener import listener_for
from eventstore.postgres.log_table import NumberedRecord, all_rows
from eventstore.postgres.replica_sync import ReplicaSync
from eventstore.postgres.rewrite import lock_for_maintenance
from eventstore.storage.kv import (
    DEFAULT_LOCK_TIMEOUT_SECONDS,
    PRIMARY,
    REPLICA,
    Readable,
    T,
    deadline_after,
    store_format,
)
from eventstore.storage.lmdb import manifest, volumes
from eventstore.storage.lmdb.salvage import DamagedStore
from eventstore.util import advice
from eventstore.util.reporting import Progress
from eventstore.util.spans import covers, spans_of
from eventstore.util.times import Clock, make_clock
from eventstore.verify.report import Findings, Phase
from eventstore.verify.runner import VerifyOptions, verify_folder

_Seen = tuple[int, set[bytes]]  # a seq that the log reached, and the hashes that it may have had there, if any is known


def inspect_shared(address: Address, options: VerifyOptions, progress: Progress | None) -> tuple[Findings, Phase]:
    """Catch up, verify the replica, and compare every record of the database with it."""
    phase, has_unpurged = Phase("database"), False
    try:
        with closing(_open_log(address, options.secret)) as log:
            sync = _sync_of(log)
            try:
                sync.refresh(at_once=True)
            except IntegrityError as error:
                log.read(lookups.last_event)  # If this raises too, the fault is the replica's.
                phase.fail(error.seq, error.problem)
            else:
                _compare(sync, phase)
                has_unpurged = bool(sync.state and sync.state.purged_erasure < sync.state.last_erasure)
    except IntegrityError as error:
        phase.skip(f"It cannot be compared with a damaged replica. {error.problem}")
    findings = verify_folder(address.replica, options, progress)
    findings.holds_erased_bytes |= has_unpurged
    return findings, phase


def repair_replica(address: Address, secret: Secret | None) -> None:
    """Download the log into a new volume of the replica, without opening the damaged one.

    The database must still have the last event that the damaged replica saw.
    """
    folder, database = address.replica, listener_for(address.parameters).database

    def ask(query: Callable[[Connection], T]) -> T:
        return database.read(query, deadline_after())

    remote = ask(partial(find_table, address, True, None))

    def fetch(after: int, until: int) -> list[NumberedRecord]:
        return ask(partial(remote.fetch, after=after, until=until))

    def rebuild() -> None:
        state = ask(partial(remote.state, seq=0))
        seq, hashes = _last_seen(folder, state.log_id)
        with volumes.staging_volume(folder, state.log_id, 0) as staging:
            while (after := staging.read(lookups.last_seq)) < state.head:
                replica.fill(
                    staging, replica.checked_rows(all_rows(fetch, after, state.head), after, state, secret), state
                )
                state = ask(partial(remote.state, seq=0)) if staging.read(replica.awaited_seq) else state
            if seq > state.head or (hashes and staging.read(lookups.event_at, seq).hash not in hashes):
                raise IntegrityError(
                    "The replica is damaged, and the database no longer has the last event that it saw. Nothing was "
                    "changed. Repair the database from another host first.",
                    seq,
                    advice=advice.REPAIR_SHARED,
                )
            volumes.switch(folder, staging, state.log_id, REPLICA)
        volumes.drop_stale_volumes(folder, staging.name)

    with volumes.rewrite_lock(folder, deadline_after()):
        with_writer_lock(folder, rebuild)


def _last_seen(folder: str, log_id: str) -> _Seen:
    """Return the last seq that a replica, even a damaged one, saw, and the hashes that it may have had.

    The head file is not synced, so the records that can be salvaged count too.
    """
    with closing(DamagedStore(folder)) as damaged:
        if (damaged.role, damaged.log_id) != (REPLICA, log_id):
            raise ConflictError(f"{folder} is not a replica of this log, so it was left as it is.")
        seq = damaged.salvage.highest_seq
        if damaged.head and damaged.head.seq and damaged.head.seq >= seq:
            return damaged.head.seq, {damaged.head.hash}
        return seq, {event.hash for event, _ in damaged.salvage.candidates(seq)}


def repair_database(
    address: Address,
    secret: Secret | None,
    attribution: Attribution,
    clock: Clock,
    *,
    dry_run: bool,
    seen: Sequence[_Seen] = (),
) -> Repair:
    """Restore the database's missing or damaged records from a sound replica, and append a repair event.

    A repair whose history would lack something that was `seen` is refused.
    """
    with closing(_open_log(address, secret, clock)) as log:
        if secret is None and log.read(is_sealed):
            raise ReadOnlyError("The store is sealed, and can only be repaired with its secret.")
        sync = _sync_of(log)
        folder, remote = sync.folder, sync.table
        with sync.database.connection() as connection, connection.extended_timeout(None):
            state = lock_for_maintenance(connection, remote, log.deadline())
            if state.log_id != folder.log_id or state.role != PRIMARY:
                raise ConflictError("The database holds another log, or a backup, so it was left as it is.")
            fetch = partial(remote.fetch, connection)
            had, end = log.read(lookups.last_seq), max(state.head, remote.highest_seq(connection))
            _require_one_history(folder, all_rows(fetch, 0, had), end)
            for chunk in chunks_of(sync.fetch_events(had, replace(state, head=max(had, end)), connection)):
                replica.write(folder, partial(replica.extend, chunk, state), log.deadline())  # It may bring erasures.
            head = log.read(lookups.last_seq)
            faulty = list(_differing(folder, all_rows(fetch, 0, head), head))
            _require_seen(log, seen)
            _require_final_losses(log, faulty)
            is_sound = not faulty and state.head == head
            if dry_run or is_sound:
                return Repair(was_sound=is_sound, dry_run=dry_run, restored=spans_of(faulty))
            remote.replace(connection, faulty, ((seq, _read_record(folder, seq)) for seq in faulty))
            last_erasure, log_format = log.read(tombstones.last_erasure), max(state.format, log.read(store_format))
            remote.commit_or_doubt(
                connection, "the repair", head=head, last_erasure=last_erasure, purged_erasure=0, format=log_format
            )
        data = {"restored": spans_of(faulty), "lost": [], "findings": ["database"]}
        repair_event = log.append([attribution.request("repair"), tombstones.audit_draft(tombstones.REPAIR, data)])[-1]
        assert log.shared is not None
        log.shared.purge_database()  # A rollback may have brought erased bodies back.
    return Repair(repair_event.seq, restored=spans_of(faulty))


def repair_from_backup(
    address: Address,
    spare: str,
    witnessed: Head | None,
    secret: Secret | None,
    attribution: Attribution,
    clock: Clock,
    *,
    dry_run: bool,
) -> Repair:
    """Repair the database from a spare copy of a backup, which must agree with this host's replica and the witness."""
    spare_manifest = manifest.read_manifest(spare)
    seen = [_last_seen(address.replica, spare_manifest.log_id)]
    if witnessed and witnessed.seq:
        seen.append((witnessed.seq, {witnessed.hash}))
    manifest.replace_manifest(spare, replace(spare_manifest, role=REPLICA))
    address = copy(address)
    address.replica = spare
    return repair_database(address, secret, attribution, clock, dry_run=dry_run, seen=seen)


def log_id_of(address: Address) -> str:
    """Return the id of the log in the database."""
    database = listener_for(address.parameters).database
    remote = database.read(partial(find_table, address, True, None), deadline_after())
    return database.read(partial(remote.state, seq=0), deadline_after()).log_id


def _require_seen(log: Log, seen: Sequence[_Seen]) -> None:
    """Raise if a replica that was made from a backup is too old to repair the database from, or has another history."""
    head, min_head = log.read(lookups.last_seq), max((seq for seq, _ in seen), default=0)
    if head < min_head:
        raise IntegrityError(
            f"The log had reached event {min_head}, but the database and the backup end at {head}. "
            "Nothing was changed.",
            head + 1,
            advice=advice.REPAIR_SHARED,
        )
    for seq, hashes in seen:
        if hashes and log.read(lookups.event_at, seq).hash not in hashes:
            raise ConflictError(
                f"The backup has diverged from what this host or the witness saw: they differ at event {seq}. Nothing "
                "was changed. Use another backup, or leave it out to repair from this host's replica."
            )


def _require_final_losses(log: Log, faulty: list[int]) -> None:
    """Raise if a repair would bring back an event whose loss an erasure has made final."""
    head, last_erasure = log.read(lookups.last_seq), log.read(tombstones.last_erasure)
    for event in scan.audit_events(log, tombstones.REPAIR, 0, last_erasure):
        for seq in faulty:
            is_final = covers(event.data["lost"], seq) and not log.read(lookups.event_at, seq).is_placeholder
            later = scan.audit_events(log, tombstones.REPAIR, event.seq, head) if is_final else ()
            if is_final and not any(covers(each.data["restored"], seq) for each in later):
                raise ConflictError(
                    f"The backup still has event {seq}, which was lost before an erasure that may have been meant for "
                    "it. Nothing was changed. Use a backup from after that erasure."
                )


def make_primary(address: Address, secret: Secret | None, *, dry_run: bool) -> None:
    """Promote a backup in the database to the live store."""
    with closing(_open_log(address, secret)) as log:
        sync = _sync_of(log)
        with sync.database.connection() as connection:
            if sync.table.lock(connection, log.deadline(), 0).role == PRIMARY:
                raise ConflictError(f"{address} is a live store already.")
            if not dry_run:
                sync.table.commit_or_doubt(connection, "the promotion", role=PRIMARY)


def _open_log(address: Address, secret: Secret | None, clock: Clock | None = None) -> Log:
    """Open a shared log without catching up, since either side may be damaged."""
    return Log(
        lambda log: PostgresBackend(address, log, create=False, suspect=True),
        clock or make_clock(None),
        readonly=False,
        lock_timeout_seconds=DEFAULT_LOCK_TIMEOUT_SECONDS,
        secret=secret,
    )


def _sync_of(log: Log) -> ReplicaSync:
    assert isinstance(log.backend, PostgresBackend)
    return log.backend.sync


def _compare(sync: ReplicaSync, phase: Phase) -> None:
    """Report the records in which the database differs from the replica."""

    def fetch(after: int, until: int) -> list[NumberedRecord]:
        return sync.run_query(partial(sync.table.fetch, after=after, until=until))

    head = sync.folder.read(lookups.last_seq)
    suspects = list(_differing(sync.folder, all_rows(fetch, 0, head), head))
    for first, last in spans_of(suspects):
        for _ in range(2):  # An erasure or a new seal in mid-check would look like damage.
            sync.refresh(at_once=True)
            faulty = spans_of(_differing(sync.folder, all_rows(fetch, first - 1, last), last, first - 1))
            if not faulty:
                break
        for low, high in faulty:
            events = f"event {low} is" if low == high else f"events {low} to {high} are"
            phase.fail(low, f"In the database, {events} missing, or not what this host saw.", high)
    state = sync.run_query(partial(sync.table.state, seq=0))
    strays = fetch(state.head, state.head + 1)
    if strays and sync.run_query(partial(sync.table.state, seq=0)).head == state.head:
        phase.fail(strays[0][0], "In the database, there is a row past the log's head.")


def _differing(source: Readable, theirs: Iterator[NumberedRecord], until: int, after: int = 0) -> Iterator[int]:
    """Yield the seqs at which the database lacks the replica's record. Raise if the replica's own is damaged."""
    ours = scan.record_rows(source, after, until)
    row = next(theirs, None)
    for seq, (_, record) in enumerate(ours, after + 1):
        found = None
        if row and row[0] == seq:
            found, row = row[1], next(theirs, None)
        if found != record and not _was_restored(records.decode_record(seq, record), found):
            yield seq


def _was_restored(ours: Event, record: bytes | None) -> bool:
    """Return whether the database has the event that is lost in the replica."""
    with suppress(IntegrityError):
        return ours.type == LOST and records.decode_record(ours.seq, record or b"").hash == ours.hash
    return False


def _require_one_history(source: Readable, theirs: Iterator[NumberedRecord], end: int) -> None:
    """Raise if a repair would overwrite something that another host may have seen committed.

    That is an event, an erasure or a change of seals.
    """
    diverged, other_key_ids = None, set[bytes]()
    for seq, record in theirs:
        ours = _read_record(source, seq)
        if record == ours:
            diverged = None  # The chain continues from the replica's, so what differed before was forged.
            continue
        try:
            event = records.decode_record(seq, record)
        except IntegrityError:
            continue
        if event.hash != records.unverified_hash(ours):
            diverged = diverged or seq
        elif event.is_placeholder and event.data["by"] > max(end, source.read(lookups.last_seq)):
            raise ConflictError(
                f"In the database, event {seq} is erased by event {event.data['by']}, which is missing. Repair it from "
                "a host that has that one. If there was no such erasure, delete the row first."
            )
        elif (key_id := replica.key_id_of(record)) not in (b"", replica.key_id_of(ours)):
            if key_id in other_key_ids:  # Damage would not hit two records alike.
                raise ConflictError("The log in the database is sealed with another secret. Give its present one.")
            other_key_ids.add(key_id)
    if diverged:
        raise ConflictError(
            f"The database and this host's replica have diverged: they differ at event {diverged}. No repair can join "
            "two histories. Keep the database's by deleting the replica, or move the replica's into a new log."
        )


def _read_record(source: Readable, seq: int) -> bytes:
    return source.read(lambda reader: reader.get(records.record_key(seq))) or b""
