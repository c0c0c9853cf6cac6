"""Purge: removing erased bytes from a store's files, by copying the log into a new volume while it stays in use."""

from eventstore.log import tombstones
from eventstore.log.copy import RecordTransform, bulk_load, catch_up
from eventstore.log.log import Log
from eventstore.storage.kv import BulkTarget
from eventstore.storage.lmdb import volumes
from eventstore.util.reporting import Progress, inform

_MAX_EVENTS_UNDER_LOCK = 2000  # Copying so many takes some hundredths of a second, for which writers can wait.
_MAX_ROUNDS = 20


def purge(log: Log, progress: Progress | None) -> bool:
    """Remove the bytes of all erasures so far from the store's files, and return whether there were any."""
    log.require_writable()
    return purge_files(log, progress, discard_damaged=log.view(fresh=True).last_erasure() > 0)


def purge_files(log: Log, progress: Progress | None, *, discard_damaged: bool) -> bool:
    """Rewrite the volume, and a shared log's table, if they hold erased bytes. Return whether anything was removed.

    Nothing can be removed from the damaged files that repairs have kept, so they are deleted whole: always if the
    volume holds erased bytes, and otherwise with `discard_damaged`. The log must be up to date.
    """
    was_needed = log.backend.drop_stale_volumes(log.deadline())
    if discard_damaged or log.read(tombstones.holds_erased_bytes):
        was_needed |= log.backend.discard_damaged(log.deadline())
    while log.read(tombstones.holds_erased_bytes):  # An erasure during the rewrite takes another round.
        rewrite_volume(log, progress)
        was_needed = True
    drop_outdated_caches(log)
    was_needed |= log.shared is not None and log.shared.purge_database()
    if was_needed:
        inform("Purged the erased bytes from the store's files.")
    return was_needed


def drop_outdated_caches(log: Log) -> None:
    """Delete the caches that the last erasure has not carried over. It waits for an erasure that is moving them."""
    if log.read(tombstones.last_erasure):
        caches = log.caches
        with caches.locked():
            caches.drop_outdated(log.read(tombstones.last_erasure))


def list_damaged_files(log: Log) -> list[str]:
    """Return the folders in which repairs have kept damaged files."""
    return volumes.kept_by_repairs(log.folder) if log.folder else []


def rewrite_volume(log: Log, progress: Progress | None, transform: RecordTransform | None = None) -> None:
    """Copy the log into a new volume, and switch to it. Writers wait only while the last few events are copied.

    `transform` changes each record on the way. For a shared log, the database's table is then replaced too.
    Without it, the caches move to the new volume.
    """

    def fill(staging: BulkTarget, is_last: bool) -> None:
        for _ in range(1 if is_last else _MAX_ROUNDS):
            if catch_up(log, staging, bulk_load, None if is_last else progress, transform) <= _MAX_EVENTS_UNDER_LOCK:
                break

    if transform and log.shared:
        log.shared.rewrite_everywhere(fill)
    else:
        log.backend.rewrite(fill, log.deadline, keep_caches=transform is None)
