"""The LMDB backend: a store as a folder, shared by any number of threads and processes on one host.

    store.json     the manifest, which names the current volume
    head           the last event's seq and hash
    gate.lock      where writers queue
    renewal.lock   the rewrite lock, held while a new volume is written
    volume-1/      data.mdb, lock.mdb, caches/

LMDB lets a process open an environment only once, so all handles on a folder share one `LmdbBackend`. Several things
make an open environment unusable: a map that must grow, a new volume, a replaced file, and a fork. All are handled
alike: wait for the read and the write in progress, close the environment, and let the next call reopen it. So a forked
child inherits no LMDB state. No transaction outlives a call, so no reader notices.

Locks are taken in this order: the rewrite lock, the writer lock, `atfork.no_fork`, `_writing`, `_reading`.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial

from msgspec.structs import replace

from eventstore.errors import (
    ClosedError,
    EventStoreError,
    IntegrityError,
    LockTimeoutError,
    NotAStoreError,
    ReadOnlyError,
    StorageError,
)
from eventstore.format import records
from eventstore.storage.kv import (
    LOG_ID_KEY,
    PRIMARY,
    Arguments,
    BulkTarget,
    KvReader,
    KvWriter,
    T,
    last_erasure,
    store_format,
)
from eventstore.storage.lmdb import manifest, volumes
from eventstore.storage.lmdb.cache_files import CacheFiles
from eventstore.storage.lmdb.create import ensure_store
from eventstore.storage.lmdb.environment import LmdbError, Reopen, Volume
from eventstore.storage.lmdb.head_file import HeadFile, unverified_head
from eventstore.storage.lmdb.locks import WriterLock, has_writer
from eventstore.storage.lmdb.page_check import refuse_if_truncated
from eventstore.util import advice, atfork
from eventstore.util.fs import storage_error, sync_folder, translate_os_errors
from eventstore.util.times import EARLIEST_US, format_us, system_clock, wait_past

_MAX_REOPENS = 64
_SETTLE_PAUSE_SECONDS = 0.0002

_open_folders: dict[tuple[int, int], "LmdbBackend"] = {}


def open_folder(path: str, owner: object, *, create: bool, readonly: bool, deadline: float) -> "LmdbBackend":
    """Return the folder's backend. It stays open until every `owner` has released it or been garbage collected."""
    folder = os.path.realpath(path)
    with translate_os_errors(f"open the store at {folder}"):
        ensure_store(folder, create=create, deadline=deadline)
        with atfork.no_fork:
            _close_unused()
            identity = _identify(os.stat(folder))
            backend = _open_folders.get(identity) or _open_folders.setdefault(identity, LmdbBackend(folder))
            try:
                backend.add_owner(owner, folder, writable=not readonly)
            finally:
                _close_unused()
    return backend


class LmdbBackend:
    """The `Backend` of one folder. Get it from `open_folder`, which shares it within the process."""

    shared = None

    def __init__(self, folder: str, *, suspect: bool = False) -> None:
        """With `suspect`, skip the checks that reject a damaged store, so that verification can report on it."""
        self.folder = folder
        self.owners: weakref.WeakKeyDictionary[object, bool] = weakref.WeakKeyDictionary()  # True if it may write
        self._suspect = suspect
        self._folder_descriptor: int | None = os.open(folder, os.O_RDONLY)  # keeps the folder's inode from being reused
        self._identity = _identify(os.fstat(self._folder_descriptor))
        self._writer_lock = WriterLock()
        self._writing, self._reading = threading.RLock(), threading.RLock()
        self._volume: Volume | None = None
        self._manifest_version: tuple[int, int] | None = None  # None unless the volume is open and checked
        self._clock_trusted_until_us = EARLIEST_US
        atfork.register(self)

    @property
    def log_id(self) -> str:
        return self.read(lambda _: self._manifest.log_id)

    @property
    def role(self) -> str:
        return self.read(lambda _: self._manifest.role)

    @property
    def caches(self) -> CacheFiles:
        return CacheFiles(lambda: self.volume.path)

    @property
    def volume(self) -> Volume:
        return self.read(lambda _: self._current())

    def read(self, work: Callable[[KvReader, *Arguments], T], /, *arguments: *Arguments) -> T:
        for _ in range(_MAX_REOPENS):
            volume = self._volume
            try:
                with self._reading:
                    return self._current().read(work, arguments)
            except Reopen as request:
                if not self.is_reading():
                    self._reopen(volume, request.map_size_bytes)
                elif self._writing.acquire(blocking=False):
                    try:
                        self._reopen(volume, request.map_size_bytes)
                    finally:
                        self._writing.release()
                else:  # The lock's holder may be waiting for the outer read, so that one must reopen and run again.
                    raise
        raise self._too_many_reopens()

    def is_reading(self) -> bool:
        """Say whether this thread is inside a read."""
        return bool(self._reading._is_owned())  # type: ignore[attr-defined]

    def write(self, work: Callable[[KvWriter], T], deadline: float, role: str = PRIMARY) -> T:
        try:
            return self._writer_lock.run(self.folder, partial(self._commit, work, role), deadline)
        except OSError as error:
            raise storage_error(f"write to the store at {self.folder}", error.errno, str(error.strerror)) from error

    def settle(self, time_us: int, deadline: float) -> None:
        """Wait until the writer lock is free or a later write is visible. Writes get their time under that lock."""
        wait_past(time_us)
        with translate_os_errors(f"read {self.folder}"):
            while has_writer(self.folder):
                if self.read(_last_time_us) >= time_us:
                    return
                if time.monotonic() >= deadline:
                    raise LockTimeoutError(
                        f"Timed out waiting for a write in progress, which may belong before {format_us(time_us)}. "
                        "Try again, or read at a seq or at now, which never waits."
                    )
                time.sleep(_SETTLE_PAUSE_SECONDS)

    def clock_us(self) -> int:
        return system_clock()

    def check_clock(self) -> None:
        """Raise StorageError if this process's clock is far ahead. It asks the kernel about once a minute."""
        if system_clock() > self._clock_trusted_until_us:
            from eventstore.storage.lmdb.clock_check import check_system_clock  # Only writers need it.

            self._clock_trusted_until_us = check_system_clock(self.folder)

    def rewrite(
        self, fill: Callable[[BulkTarget, bool], None], deadline: Callable[[], float], *, keep_caches: bool = False
    ) -> None:
        with volumes.rewrite_lock(self.folder, deadline()):
            self._drop_stale_volumes()
            log_id = self.log_id
            with volumes.staging_volume(self.folder, log_id, os.path.getsize(self.volume.data_path)) as staging:

                def finish() -> None:
                    fill(staging, True)
                    staging.read(self._head_file.check, self._head_file.read())
                    path, role = os.path.join(self.folder, staging.name), self.role
                    with self.caches.moved_to(path, staging.read(last_erasure)) if keep_caches else nullcontext():
                        volumes.switch(self.folder, staging, log_id, role)

                fill(staging, False)
                self._writer_lock.run(self.folder, finish, deadline())
            self._drop_stale_volumes()

    def drop_stale_volumes(self, deadline: float) -> bool:
        with translate_os_errors(f"purge the store at {self.folder}"):
            if not volumes.stale_volumes(self.folder):
                sync_folder(self.folder)  # An earlier purge may have failed between deleting one and syncing.
                return False
        with volumes.rewrite_lock(self.folder, deadline):
            return self._drop_stale_volumes()

    def discard_damaged(self, deadline: float) -> bool:
        with translate_os_errors(f"read {self.folder}"):
            if not volumes.kept_by_repairs(self.folder):
                return False
        with volumes.rewrite_lock(self.folder, deadline):
            return volumes.discard_damaged(self.folder)

    def add_owner(self, owner: object, folder: str, *, writable: bool) -> None:
        """Register an owner, and check the store. The caller holds `atfork.no_fork`."""
        with self._writing, self._reading:
            moved, self.folder = folder != self.folder, folder
            volume = self._volume
            if volume and (moved or (writable and not volume.writable) or volume.is_replaced()):
                self._close_volume()
            elif volume:
                with suppress(Reopen):  # The read below opens it again, which checks it too.
                    self._check(self._current())
            self.owners[owner] = writable
            try:
                self.read(lambda _: None)
            except BaseException:
                del self.owners[owner]
                raise

    def release(self, owner: object) -> None:
        with atfork.no_fork:
            with self._reading:
                self.owners.pop(owner, None)
            _close_unused()

    def close(self) -> None:
        with self._writing, self._reading:
            self._close_volume()
            self._writer_lock.close()
            if self._folder_descriptor is not None:
                descriptor, self._folder_descriptor = self._folder_descriptor, None
                os.close(descriptor)

    def before_fork(self) -> None:
        self._writing.acquire()
        self._reading.acquire()
        self._close_volume()

    def after_fork(self, *, in_child: bool) -> None:
        self._reading.release()
        self._writing.release()

    def _drop_stale_volumes(self) -> bool:
        """Delete all other volumes. Getting `self.volume` opens and checks the current one, and closes any other."""
        return volumes.drop_stale_volumes(self.folder, os.path.basename(self.volume.path))

    def _commit(self, work: Callable[[KvWriter], T], role: str) -> T:
        """Check the role and the head file, run `work`, commit, and update the head file, under the writer lock."""
        for _ in range(_MAX_REOPENS):
            volume = self._volume
            try:
                with self._writing:
                    current = self._current()
                    self._require_role(role)
                    recorded = self._head_file.read()
                    try:
                        with current.begin_write() as transaction:
                            writer = current.writer_for(transaction)
                            self._head_file.check(writer, recorded)
                            result = work(writer)
                            head = unverified_head(writer)
                            if (needed := store_format(writer)) > self._manifest.format:
                                manifest.replace_manifest(self.folder, replace(self._manifest, format=needed))
                            transaction.commit()
                    except LmdbError as error:
                        raise current.error_for(error, "write to") from error
                    if recorded is None or head.seq > recorded.seq:
                        self._head_file.write(head)
                    return result
            except Reopen as request:
                self._reopen(volume, request.map_size_bytes)
        raise self._too_many_reopens()

    def _require_role(self, role: str) -> None:
        if self._manifest.role != role:
            advice = "takes no appends until it is promoted" if role == PRIMARY else f"no longer a {role}"
            raise ReadOnlyError(f"The store at {self.folder} is a {self._manifest.role}, and {advice}.")

    def _current(self) -> Volume:
        """Return the open volume. Raise `Reopen` if there is none, or if the manifest has changed since."""
        volume = self._volume
        if volume is not None:
            try:
                status = os.stat(self._manifest_path)
            except OSError:
                raise Reopen from None
            if (status.st_ino, status.st_mtime_ns) == self._manifest_version:
                return volume
        raise Reopen

    def _reopen(self, failed: Volume | None, map_size_bytes: int) -> None:
        with self._writing, self._reading, translate_os_errors(f"open the store at {self.folder}"):
            if self._folder_descriptor is None:
                raise ClosedError("The store is closed.")
            if self._volume not in (None, failed):
                return  # Another thread has done it meanwhile.
            self._close_volume()
            with suppress(Reopen):  # The file outgrew the map as it was being opened. The caller tries again.
                self._open_volume(map_size_bytes)

    def _open_volume(self, map_size_bytes: int) -> None:
        self._manifest_path = os.fsencode(os.path.join(self.folder, manifest.NAME))
        try:
            if _identify(os.stat(self.folder)) != self._identity:
                raise FileNotFoundError
            status = os.stat(self._manifest_path)
        except FileNotFoundError:
            raise NotAStoreError(f"The store at {self.folder} was moved or deleted while it was open.") from None
        self._manifest = manifest.read_manifest(self.folder)
        self._head_file = HeadFile(self.folder, self._manifest.log_id)
        path = os.path.join(self.folder, self._manifest.volume)
        volume = self._volume = Volume(path, writable=any(self.owners.values()))
        try:
            volume.open(map_size_bytes)
            if not self._suspect:
                self._check(volume)
            if volume.writable:
                # Whoever put the manifest in place may have failed before syncing it. A power cut would then bring
                # back the old volume, or none, without what we are about to write.
                sync_folder(self.folder)
            self._manifest_version = status.st_ino, status.st_mtime_ns
        except BaseException as error:
            volume.close()
            if isinstance(error, EventStoreError | OSError) and manifest.read_manifest(self.folder) != self._manifest:
                raise Reopen from None  # A rewrite has just replaced the volume.
            raise

    def _check(self, volume: Volume) -> None:
        refuse_if_truncated(volume)
        recorded = self._head_file.read()
        volume.read(check_log_id, (self._manifest.log_id,))
        volume.read(self._head_file.check, (recorded,))

    def _close_volume(self) -> None:
        self._manifest_version = None
        if self._volume is not None:
            self._volume.close()
            self._volume = None

    def _too_many_reopens(self) -> StorageError:
        return StorageError(f"The store at {self.folder} was still unusable after being reopened {_MAX_REOPENS} times.")


def check_log_id(reader: KvReader, log_id: str) -> None:
    if reader.get(LOG_ID_KEY) != bytes.fromhex(log_id):
        raise IntegrityError(
            "The data file is damaged, or belongs to another log than the store's manifest names.", advice=advice.REPAIR
        )


def _last_time_us(reader: KvReader) -> int:
    seq = unverified_head(reader).seq
    return records.decode_record(seq, reader.get(records.record_key(seq)) or b"").time_us if seq else EARLIEST_US


def _identify(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _close_unused() -> None:
    """Close the backends that have no owner left. A finalizer cannot do this, since it may run under any lock."""
    for identity, backend in list(_open_folders.items()):
        if not backend.owners:
            backend.close()
            _open_folders.pop(identity, None)
