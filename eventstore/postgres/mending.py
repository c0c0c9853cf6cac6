"""Checking the database against this host's replica, and mending either from the other."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial

from msgspec.structs import replace

from eventstore import bookkeeping, lookups, records, streams
from eventstore.backends import volumes
from eventstore.backends.base import PRIMARY, REPLICA, Source
from eventstore.backends.wreck import Wreck
from eventstore.bookkeeping import Asker
from eventstore.checks.findings import Findings, Phase
from eventstore.checks.inspection import Against, inspect_folder
from eventstore.copies.copying import chunks_of
from eventstore.copies.repair import Repair, with_writer_lock
from eventstore.errors import ConflictError, IntegrityError, ReadOnlyError
from eventstore.events import LOST, Event
from eventstore.log import Log
from eventstore.postgres import replica
from eventstore.postgres.address import Address
from eventstore.postgres.backend import SharedBackend, find_remote
from eventstore.postgres.following import Follower
from eventstore.postgres.listening import listener_for
from eventstore.postgres.remote import Numbered, all_rows
from eventstore.postgres.rewriting import lock_for_long
from eventstore.progress import Progress
from eventstore.seals import Secret, is_sealed
from eventstore.spans import spans_of
from eventstore.times import Clock, make_clock

_LOCK_TIMEOUT_SECONDS = 30


def inspect_shared(address: Address, against: Against, progress: Progress | None) -> tuple[Findings, Phase]:
    """Catch up, verify the replica, and compare every record of the database with it."""
    phase, has_unpurged = Phase("database"), False
    try:
        with closing(_opened(address, against.secret)) as log:
            follower = _follower_of(log)
            try:
                follower.refresh(at_once=True)
            except IntegrityError as error:
                log.read(lookups.last_event)  # If this raises too, the fault is the replica's.
                phase.fail(error.seq, str(error))
            else:
                _compare(follower, phase)
                has_unpurged = bool(follower.state and follower.state.purged_erasure < follower.state.last_erasure)
    except IntegrityError as error:
        phase.skip(f"It cannot be compared with a damaged replica. {error}")
    findings = inspect_folder(address.replica, against, progress)
    findings.holds_erased_bytes |= has_unpurged
    return findings, phase


def mend_replica(address: Address, secret: Secret | None) -> None:
    """Fetch the log anew, without opening the damaged files. It must still have the last event that they saw."""
    folder, database = address.replica, listener_for(address.parameters).database
    remote = database.run(partial(find_remote, address, True, None))

    def fetch(after: int, until: int) -> list[Numbered]:
        return database.run(partial(remote.fetch, after=after, until=until))

    def rebuild() -> None:
        state = database.run(partial(remote.state, seq=0))
        seq, hashes = _last_seen(folder, state.log_id)
        with volumes.fresh_volume(folder, state.log_id, 0) as fresh:
            while (after := fresh.read(lookups.last_seq)) < state.head:
                replica.fill(fresh, replica.checked(all_rows(fetch, after, state.head), after, state, secret), state)
                state = database.run(partial(remote.state, seq=0)) if fresh.read(replica.awaited) else state
            if seq > state.head or (hashes and fresh.read(lookups.event_at, seq).hash not in hashes):
                raise IntegrityError(
                    "The replica is damaged, and the database no longer has the last event that it saw. Nothing was "
                    "changed. Repair the database from another host first.",
                    seq,
                )
            volumes.switch(folder, fresh, state.log_id, REPLICA)
        volumes.drop_leftovers(folder, fresh.name)

    with volumes.renewing(folder, time.monotonic() + _LOCK_TIMEOUT_SECONDS):
        with_writer_lock(folder, rebuild)


def _last_seen(folder: str, log_id: str) -> tuple[int, set[bytes]]:
    """The head file is not synced, so the records that can be salvaged count too."""
    with closing(Wreck(folder)) as wreck:
        if (wreck.role, wreck.log_id) != (REPLICA, log_id):
            raise ConflictError(f"{folder} is no replica of this log, so it was left as it is.")
        seq = wreck.salvage.highest_seq
        if wreck.head and wreck.head.seq and wreck.head.seq >= seq:
            return wreck.head.seq, {wreck.head.hash}
        return seq, {event.hash for event, _ in wreck.salvage.candidates(seq)}


def mend_database(address: Address, secret: Secret | None, asker: Asker, clock: Clock, *, dry_run: bool) -> Repair:
    """Give the database back the records that it has lost or damaged, from a sound replica, and record that."""
    with closing(_opened(address, secret, clock)) as log:
        if secret is None and log.read(is_sealed):
            raise ReadOnlyError("The store is sealed, and can only be repaired with its secret.")
        follower = _follower_of(log)
        folder, remote = follower.folder, follower.remote
        with follower.database.connection() as connection, connection.waiting_longer(None):
            state = lock_for_long(connection, remote, log.deadline())
            if state.log_id != folder.log_id or state.role != PRIMARY:
                raise ConflictError("The database holds another log, or a backup, so it was left as it is.")
            fetch = partial(remote.fetch, connection)
            had, end = log.read(lookups.last_seq), max(state.head, remote.highest_seq(connection))
            _require_one_history(folder, all_rows(fetch, 0, had), end)
            for chunk in chunks_of(follower.arriving(had, replace(state, head=max(had, end)), connection)):
                replica.write(folder, partial(replica.extend, chunk, state), log.deadline())  # It may bring erasures.
            head = log.read(lookups.last_seq)
            faulty = list(_differing(folder, all_rows(fetch, 0, head), head))
            is_sound = not faulty and state.head == head
            if dry_run or is_sound:
                return Repair(was_sound=is_sound, dry_run=dry_run, restored=spans_of(faulty))
            remote.delete(connection, faulty)
            remote.insert(connection, ((seq, _record(folder, seq)) for seq in faulty))
            remote.commit_or_doubt(
                connection, "the repair", head=head, last_erasure=log.last_erasure(), purged_erasure=0
            )
        data = {"restored": spans_of(faulty), "lost": [], "findings": ["database"]}
        account = log.append([asker.request("repair"), bookkeeping.draft(bookkeeping.REPAIR, data)])[-1]
        assert log.shared is not None
        log.shared.purge_database()  # A rollback may have brought erased bodies back.
    return Repair(account.seq, restored=spans_of(faulty))


def make_primary(address: Address, secret: Secret | None, *, dry_run: bool) -> None:
    with closing(_opened(address, secret)) as log:
        follower = _follower_of(log)
        with follower.database.connection() as connection:
            if follower.remote.lock(connection, log.deadline(), 0).role == PRIMARY:
                raise ConflictError(f"{address} is a live store already.")
            if not dry_run:
                follower.remote.commit_or_doubt(connection, "the promotion", role=PRIMARY)


def _opened(address: Address, secret: Secret | None, clock: Clock | None = None) -> Log:
    return Log(
        lambda log: SharedBackend(address, log, create=False, suspect=True),
        clock or make_clock(None),
        readonly=False,
        lock_timeout_seconds=_LOCK_TIMEOUT_SECONDS,
        secret=secret,
    )


def _follower_of(log: Log) -> Follower:
    assert isinstance(log.backend, SharedBackend)
    return log.backend.follower


def _compare(follower: Follower, phase: Phase) -> None:
    def fetch(after: int, until: int) -> list[Numbered]:
        return follower.database.run(partial(follower.remote.fetch, after=after, until=until))

    head = follower.folder.read(lookups.last_seq)
    suspects = list(_differing(follower.folder, all_rows(fetch, 0, head), head))
    for first, last in spans_of(suspects):
        for _ in range(2):  # An erasure or a new seal in mid-check would look like damage.
            follower.refresh(at_once=True)
            faulty = spans_of(_differing(follower.folder, all_rows(fetch, first - 1, last), last, first - 1))
            if not faulty:
                break
        for low, high in faulty:
            events = f"event {low} is" if low == high else f"events {low} to {high} are"
            phase.fail(low, f"In the database, {events} missing, or not what this host saw.", high)
    state = follower.database.run(partial(follower.remote.state, seq=0))
    strays = fetch(state.head, state.head + 1)
    if strays and follower.database.run(partial(follower.remote.state, seq=0)).head == state.head:
        phase.fail(strays[0][0], "In the database, a row stands past the log's head.")


def _differing(source: Source, theirs: Iterator[Numbered], until: int, after: int = 0) -> Iterator[int]:
    """Yield the seqs at which the database lacks the replica's record. A damaged one of those raises."""
    ours = streams.rows(source, records.record_key(after + 1), records.record_key(until + 1))
    row = next(theirs, None)
    for seq, (_, record) in enumerate(ours, after + 1):
        found = None
        if row and row[0] == seq:
            found, row = row[1], next(theirs, None)
        if found != record and not _was_found_again(records.decode_record(seq, record), found):
            yield seq


def _was_found_again(ours: Event, record: bytes | None) -> bool:
    with suppress(IntegrityError):
        return ours.type == LOST and records.decode_record(ours.seq, record or b"").hash == ours.hash
    return False


def _require_one_history(source: Source, theirs: Iterator[Numbered], end: int) -> None:
    """Refuse to overwrite what another host may have been told is done: an event, an erasure, or new seals."""
    diverged, other_key_ids = None, set[bytes]()
    for seq, record in theirs:
        ours = _record(source, seq)
        if record == ours:
            diverged = None  # The chain leads on from ours, so what differed before was forged.
            continue
        try:
            event = records.decode_record(seq, record)
        except IntegrityError:
            continue
        if event.hash != records.stated_hash(ours):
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


def _record(source: Source, seq: int) -> bytes:
    return source.read(lambda reader: reader.get(records.record_key(seq))) or b""
