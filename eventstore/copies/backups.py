"""Backups, which keep the log's id and follow it, and forks, which get their own and go their own way."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

import msgspec

from eventstore import bookkeeping, lookups, points, records, streams
from eventstore.backends.base import BACKUP, PRIMARY, Arguments, Backend, Reader, T, Table, Writer
from eventstore.backends.creation import create_filled, has_store
from eventstore.backends.folder import open_folder
from eventstore.backends.headfile import stated_head
from eventstore.backends.manifest import new_log_id
from eventstore.batches import append_within
from eventstore.copies.copying import Stored, catch_up, extend_table, resealing, stored
from eventstore.copies.filling import fill_table
from eventstore.copies.renewal import purge, renew
from eventstore.errors import ConflictError, IntegrityError
from eventstore.events import ERASED, LOST, Head
from eventstore.log import Log
from eventstore.progress import Progress
from eventstore.seals import SealingWriter
from eventstore.spans import Span, add_to
from eventstore.wiping import wipe

EVENTS_WORTH_A_FRESH_VOLUME = 200_000


class Backup(msgspec.Struct, frozen=True):
    """`purged` says that it applied erasures, and rid the backup's files of their bytes."""

    path: str
    head: Head
    copied: int
    purged: bool


class _AsCopy:
    """A backup takes no appends, but for the records of its source, with the seals that they have."""

    def __init__(self, log: Log) -> None:
        self._log = log

    def read(self, work: Callable[[Reader, *Arguments], T], /, *arguments: *Arguments) -> T:
        return self._log.read(work, *arguments)

    def write(self, work: Callable[[Writer], T]) -> T:
        return self._log.backend.write(work, self._log.deadline(), role=BACKUP)


def back_up(log: Log, folder: str, open_target: Callable[[Log], Backend], progress: Progress | None) -> Backup:
    """`folder` names the target in messages."""
    log.refresh(at_once=True)
    target = Log(open_target, log.clock, readonly=False, lock_timeout_seconds=log.lock_timeout_seconds)
    with closing(target):
        start = _common_head(log, target, folder)
        was_resealed = _was_resealed(log, target, folder)
        if not start.seq and not target.shared and log.seq(None) >= EVENTS_WORTH_A_FRESH_VOLUME:
            _fill_in_one_go(log, target, progress)
        catch_up(log, _AsCopy(target), extend_table, progress)
        while target.last_erasure() < log.last_erasure():  # Some of what was copied may wait for that erasure.
            if not catch_up(log, _AsCopy(target), extend_table, progress):
                raise IntegrityError("The store's note of its last erasure is damaged. Repair the store.")
        has_erased = target.read(bookkeeping.holds_erased_bytes)
        if was_resealed or _differs_in_losses(log, target):
            renew(target, progress, partial(_as_in, log, target))
        purged = purge(target, progress) or has_erased
        head = target.read(stated_head)
        for _ in streams.all_events(target, start.seq, head.seq):
            pass  # Reading it back checks it.
    return Backup(folder, head, head.seq - start.seq, purged)


def open_backup_folder(folder: str, log_id: str, user: Log) -> Backend:
    if not has_store(folder):
        create_filled(folder, log_id, BACKUP, lambda _: None)
    return open_folder(folder, user, create=False, readonly=False, deadline=user.deadline())


def fork(log: Log, folder: str, at: points.At | None, progress: Progress | None) -> None:
    """What is erased or lost in the log is so in the fork too, which records that itself if it ends earlier."""
    until = log.read(points.end_of_batch, log.refresh(at_once=True).point(at)).seq
    log_id = new_log_id()
    erased: list[Span] = []
    lost: list[Span] = []

    def found() -> Iterator[Stored]:
        for event, record in stored(log, 0, until):
            if event.is_placeholder and event.data["by"] > until:
                add_to(erased if event.type == ERASED else lost, event.seq)
                if event.type != ERASED:
                    record = records.lost_record(event.seq, event.time_us, event.prev_hash, event.hash, until + 1)
            yield event, record

    def account(writer: Writer) -> None:
        drafts = [bookkeeping.draft(bookkeeping.REPAIR, {"restored": [], "lost": lost})] if lost else []
        writer = SealingWriter(writer, log.secret) if log.secret else writer
        wipe(writer, append_within(writer, [*drafts, *bookkeeping.erasure_drafts(erased)], log.clock)[len(drafts) :])

    def fill(fresh: Table) -> None:
        fill_table(fresh, map(resealing(log.secret, log_id), found()), until, progress)
        if erased or lost:
            fresh.write(account)

    create_filled(folder, log_id, PRIMARY, fill)


def _fill_in_one_go(log: Log, target: Log, progress: Progress | None) -> None:
    """This is much faster for a large log. If it is interrupted, the backup stays empty."""

    def fill(fresh: Table, is_last: bool) -> None:
        catch_up(log, fresh, fill_table, None if is_last else progress)

    target.backend.renew(fill, target.deadline)
    _AsCopy(target).write(lambda _: None)  # Only a commit moves the head file on.


def _common_head(log: Log, target: Log, folder: str) -> Head:
    if (role := target.backend.role) != BACKUP:
        raise ConflictError(
            f"{folder} is a {'live store' if role == PRIMARY else role}, not a backup, so it was left as it is."
        )
    if target.backend.log_id != log.backend.log_id:
        raise ConflictError(f"{folder} is a backup of another log, or from before this one took a new id.")
    last = target.read(lookups.last_event)
    if last and last.seq > log.seq(None):
        raise ConflictError(
            f"The backup at {folder} is ahead of the store, which has lost events. Repair it from there."
        )
    if last and log.read(lookups.event_at, last.seq).hash != last.hash:
        raise ConflictError(f"The store and the backup at {folder} have diverged: they differ at event {last.seq}.")
    return Head(last.seq, last.hash) if last else records.EMPTY


def _was_resealed(log: Log, target: Log, folder: str) -> bool:
    ours, theirs = (_record(each, 1) for each in (log, target))
    if not theirs or records.seal_of(ours) == records.seal_of(theirs):
        return False
    if records.seal_of(theirs) and log.secret is None:  # Else whoever strips the seals would strip the backup's too.
        raise ConflictError(f"The store's seals differ from those of the backup at {folder}. Give the store's secret.")
    return True


def _differs_in_losses(log: Log, target: Log) -> bool:
    """Say whether the backup lacks an event that a repair found again, or holds one that it must let go."""
    once_lost = streams.once_lost(target, target.seq(None))
    return any(
        own.type != _as_in(log, target, (own, _record(target, own.seq)))[0].type
        for own in (target.read(lookups.event_at, seq) for seq in once_lost)
    )


def _as_in(log: Log, target: Log, own: Stored) -> Stored:
    """Give a backup's record the store's seal.

    It keeps a body that the store has lost until an erasure, since nothing can tell whether that would have taken it.
    """
    event, record = own
    theirs = _record(log, event.seq)
    found = records.decode_record(event.seq, theirs)
    if event.type == LOST or (
        found.type == LOST and not event.is_placeholder and found.data["by"] < target.last_erasure()
    ):
        return found, theirs
    return event, records.with_seal(record, records.seal_of(theirs))


def _record(log: Log, seq: int) -> bytes:
    record = log.read(lambda reader: reader.get(records.record_key(seq)))
    return b"" if record is None else record
