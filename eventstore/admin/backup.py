"""Backups: incremental copies that keep the log's id and every hash, and follow its erasures."""

from bisect import bisect_right
from collections.abc import Callable
from contextlib import closing
from functools import partial
from operator import itemgetter

import msgspec

from eventstore.admin.purge import purge, rewrite_volume
from eventstore.errors import ConflictError, IntegrityError
from eventstore.format import records
from eventstore.format.events import LOST, Head
from eventstore.log import lookups, scan, tombstones
from eventstore.log.copy import bulk_load, catch_up, extend_table
from eventstore.log.log import Log
from eventstore.log.scan import EventAndRecord
from eventstore.log.tombstones import PendingErasureError
from eventstore.storage.kv import BACKUP, PRIMARY, Arguments, Backend, BulkTarget, KvReader, KvWriter, T
from eventstore.storage.lmdb.backend import open_folder
from eventstore.storage.lmdb.create import create_filled, has_store
from eventstore.storage.lmdb.head_file import unverified_head
from eventstore.util import advice
from eventstore.util.fs import translate_os_errors
from eventstore.util.reporting import Progress
from eventstore.util.spans import size_of

MIN_EVENTS_FOR_BULK_LOAD = 200_000


class Backup(msgspec.Struct, frozen=True):
    """The result of a backup run. `purged` means that it applied erasures, and removed their bytes from the backup."""

    path: str
    head: Head
    copied: int
    purged: bool


class _BackupTarget:
    """Write access to a backup, which accepts only its source's records, with the seals that they already have."""

    def __init__(self, log: Log) -> None:
        self._log = log

    def read(self, work: Callable[[KvReader, *Arguments], T], /, *arguments: *Arguments) -> T:
        return self._log.read(work, *arguments)

    def write(self, work: Callable[[KvWriter], T]) -> T:
        return self._log.backend.write(work, self._log.deadline(), role=BACKUP)


def back_up(log: Log, folder: str, open_target: Callable[[Log], Backend], progress: Progress | None) -> Backup:
    """Create a backup or bring it up to date, and check what was copied. `folder` names the target in messages."""
    log.view(fresh=True)
    target = Log(open_target, log.clock, readonly=False, lock_timeout_seconds=log.lock_timeout_seconds)
    with closing(target):
        start = _common_head(log, target, folder)
        has_old_seals = _was_resealed(log, target, folder) and not _reseal(log, target, progress)
        if not start.seq and not target.shared and log.view().seq() >= MIN_EVENTS_FOR_BULK_LOAD:
            _bulk_load_backup(log, target, progress)
        has_erased = _erase_by_rewriting(log, target, start.seq, progress)
        catch_up(log, _BackupTarget(target), extend_table, progress)
        # An erasure during the copy may have emptied records that were then copied. They need its event too.
        while target.read(tombstones.last_erasure) < log.read(tombstones.last_erasure):
            if not catch_up(log, _BackupTarget(target), extend_table, progress):
                raise IntegrityError("The store's record of its last erasure is damaged.", advice=advice.REPAIR)
        has_erased |= target.read(tombstones.holds_erased_bytes)
        if has_old_seals or _differs_in_losses(log, target):
            rewrite_volume(target, progress, partial(_reconcile, log, target))
        purged = purge(target, progress) or has_erased
        head = target.read(unverified_head)
        for _ in scan.all_events(target, start.seq, head.seq):
            pass  # Reading it back checks it.
    return Backup(folder, head, head.seq - start.seq, purged)


def open_backup_folder(folder: str, log_id: str, owner: Log) -> Backend:
    """Open the backup in a folder, creating an empty one if there is none."""
    with translate_os_errors(f"open the backup at {folder}"):
        exists = has_store(folder)
    if not exists:
        create_filled(folder, log_id, BACKUP, lambda _: None)
    return open_folder(folder, owner, create=False, readonly=False, deadline=owner.deadline())


def _bulk_load_backup(log: Log, target: Log, progress: Progress | None) -> None:
    """Fill an empty backup through a new volume, which is faster for a large log. If interrupted, it stays empty."""

    def fill(staging: BulkTarget, is_last: bool) -> None:
        catch_up(log, staging, bulk_load, None if is_last else progress)

    target.backend.rewrite(fill, target.deadline)
    _BackupTarget(target).write(lambda _: None)  # Only a commit updates the head file.


def _erase_by_rewriting(log: Log, target: Log, until: int, progress: Progress | None) -> bool:
    """Apply large erasures by rewriting the backup, before their events are copied. Return whether it did.

    Applying them in place would take one commit, which holds all the changed pages in memory.
    """
    erasures = scan.audit_events(log, tombstones.ERASURE, until, log.view().seq())
    spans = sorted((first, min(last, until), each.seq) for each in erasures for first, last in each.data["erased"])
    spans = [span for span in spans if span[0] <= until]
    if target.shared or size_of(span[:2] for span in spans) < MIN_EVENTS_FOR_BULK_LOAD:
        return False

    def erased(found: EventAndRecord) -> EventAndRecord:
        event, record = found
        position = bisect_right(spans, event.seq, key=itemgetter(0)) - 1
        if event.is_placeholder or position < 0 or spans[position][1] < event.seq:
            return found
        return records.decode_record(event.seq, record := records.as_erased(record, spans[position][2])), record

    try:
        rewrite_volume(target, progress, erased)
    except PendingErasureError:  # An interrupted run has already applied some of these erasures.
        return False
    return True


def _common_head(log: Log, target: Log, folder: str) -> Head:
    """Return the backup's head, or raise ConflictError unless the backup is a prefix of this log."""
    if (role := target.backend.role) != BACKUP:
        raise ConflictError(
            f"{folder} is a {'live store' if role == PRIMARY else role}, not a backup, so it was left as it is."
        )
    if target.backend.log_id != log.backend.log_id:
        raise ConflictError(f"{folder} is a backup of another log, or from before this one took a new id.")
    last = target.read(lookups.last_event)
    if last and last.seq > log.view().seq():
        raise ConflictError(
            f"The backup at {folder} is ahead of the store, which has lost events. Repair the store from it with "
            f"{advice.REPAIR_COMMAND}."
        )
    if last and log.read(lookups.event_at, last.seq).hash != last.hash:
        raise ConflictError(f"The store and the backup at {folder} have diverged: they differ at event {last.seq}.")
    return Head(last.seq, last.hash) if last else records.EMPTY_HEAD


def _was_resealed(log: Log, target: Log, folder: str) -> bool:
    """Return whether the store has been sealed with another secret since the backup's last run."""
    ours, theirs = (_read_record(each, 1) for each in (log, target))
    if not theirs or records.seal_of(ours) == records.seal_of(theirs):
        return False
    if records.seal_of(theirs) and log.secret is None:  # Or stripping the store's seals would strip these too.
        raise ConflictError(f"The store's seals differ from those of the backup at {folder}. Give the store's secret.")
    return True


def _reseal(log: Log, target: Log, progress: Progress | None) -> bool:
    """Give the backup's records the store's new seals, and return whether that was possible yet.

    This comes before new events are copied. A run that was interrupted would otherwise leave a backup with the seals of
    two secrets, which verifies with neither.
    """

    def resealed(own: EventAndRecord) -> EventAndRecord:
        event, record = own
        records.decode_record(event.seq, theirs := _read_record(log, event.seq))
        return event, records.with_seal(record, records.seal_of(theirs))

    try:
        rewrite_volume(target, progress, resealed)
    except PendingErasureError:  # An interrupted run has left it unreadable until it has caught up.
        return False
    return True


def _differs_in_losses(log: Log, target: Log) -> bool:
    """Return whether the backup lacks an event that a repair has restored, or holds a lost one that it must drop."""
    once_lost = scan.ever_lost(target, target.view().seq())
    return any(
        own.type != _reconcile(log, target, (own, _read_record(target, own.seq)))[0].type
        for own in (target.read(lookups.event_at, seq) for seq in once_lost)
    )


def _reconcile(log: Log, target: Log, own: EventAndRecord) -> EventAndRecord:
    """Return a backup's record with the store's seal, or the store's record if that must replace it.

    The backup keeps a body that the store has lost, but only until the next erasure: nobody can know whether that
    erasure would have selected it.
    """
    event, record = own
    theirs = _read_record(log, event.seq)
    found = records.decode_record(event.seq, theirs)
    if event.type == LOST or (
        found.type == LOST and not event.is_placeholder and found.data["by"] < target.read(tombstones.last_erasure)
    ):
        return found, theirs
    return event, records.with_seal(record, records.seal_of(theirs))


def _read_record(log: Log, seq: int) -> bytes:
    record = log.read(lambda reader: reader.get(records.record_key(seq)))
    return b"" if record is None else record
