"""The LMDB backend: a store as a folder, shared by any number of threads and processes on one host.

    store.json   the manifest, which names the current volume
    head         the last event's seq and hash
    gate.lock    where writers queue
    renewal.lock held while a fresh volume is written
    volume-1/    data.mdb, lock.mdb, caches/

LMDB lets a process open an environment once, so all who open a folder share one `FolderBackend`. Whatever
would leave the environment unfit has one remedy: wait for the read and the write in progress, close it, and
let the next call open it again. That covers a map that must grow, a new volume, a replaced file and a fork,
whose child so inherits nothing of LMDB's. No transaction outlives a call, so no reader notices.

Locks are taken in this order: the renewal lock, the writer lock, `forks.no_fork`, `_writing`, `_reading`.
"""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from eventstore import forks
from eventstore.backends import manifest, volumes
from eventstore.backends.base import LOG_ID_KEY, PRIMARY, Arguments, Caches, Reader, T, Table, Writer
from eventstore.backends.cachefiles import CacheFiles
from eventstore.backends.creation import ensure_store
from eventstore.backends.files import refusal, refusals
from eventstore.backends.headfile import HeadFile, stated_head
from eventstore.backends.locks import WriterLock
from eventstore.backends.structure import refuse_if_truncated
from eventstore.backends.volume import Reopen, Volume
from eventstore.errors import ClosedError, EventStoreError, IntegrityError, NotAStoreError, ReadOnlyError, StorageError
from eventstore.events import Head

_MAX_REOPENINGS = 64

_open_folders: dict[tuple[int, int], "FolderBackend"] = {}


def open_folder(path: str, user: object, *, create: bool, readonly: bool, deadline: float) -> "FolderBackend":
    """Return the folder's backend. It stays open until every `user` has released it, or is gone."""
    folder = os.path.realpath(path)
    with refusals(f"open the store at {folder}"):
        ensure_store(folder, create=create, deadline=deadline)
        with forks.no_fork:
            _close_unused()
            identity = _identify(os.stat(folder))
            backend = _open_folders.get(identity) or _open_folders.setdefault(identity, FolderBackend(folder))
            try:
                backend.join(user, folder, writable=not readonly)
            finally:
                _close_unused()
    return backend


class FolderBackend:
    def __init__(self, folder: str, *, suspect: bool = False) -> None:
        """With `suspect`, open without the checks that refuse a damaged store, for those who report on it."""
        self.folder = folder
        self.users: weakref.WeakKeyDictionary[object, bool] = weakref.WeakKeyDictionary()  # True if it may write
        self._suspect = suspect
        self._anchor: int | None = os.open(folder, os.O_RDONLY)  # keeps the folder's inode from being reused
        self._identity = _identify(os.fstat(self._anchor))
        self._writer_lock = WriterLock()
        self._writing, self._reading = threading.RLock(), threading.RLock()
        self._volume: Volume | None = None
        self._manifest_version: tuple[int, int] | None = None  # None unless the volume is open and checked
        forks.watch(self)

    @property
    def log_id(self) -> str:
        return self.read(lambda _: self._manifest.log_id)

    @property
    def role(self) -> str:
        return self.read(lambda _: self._manifest.role)

    @property
    def caches(self) -> Caches:
        return CacheFiles(self.volume.path)

    @property
    def volume(self) -> Volume:
        return self.read(lambda _: self._current())

    def read(self, work: Callable[[Reader, *Arguments], T], /, *arguments: *Arguments) -> T:
        for _ in range(_MAX_REOPENINGS):
            volume = self._volume
            try:
                with self._reading:
                    return self._current().read(work, arguments)
            except Reopen as request:
                self._reopen(volume, request.map_size_bytes)
        raise self._unsettled()

    def write(self, work: Callable[[Writer], T], deadline: float, role: str = PRIMARY) -> T:
        try:
            return self._writer_lock.run(self.folder, partial(self._write_locked, work, role), deadline)
        except OSError as error:
            raise refusal(f"write to the store at {self.folder}", error.errno, str(error.strerror)) from error

    def renew(self, fill: Callable[[Table, bool], None], deadline: Callable[[], float]) -> None:
        with volumes.renewing(self.folder, deadline()):
            self._drop_leftovers()
            log_id = self.log_id
            with volumes.fresh_volume(self.folder, log_id, os.path.getsize(self.volume.data_path)) as fresh:

                def finish() -> None:
                    fill(fresh, True)
                    fresh.read(self._head_file.check, self._head_file.read())
                    volumes.switch(self.folder, fresh, log_id, self.role)

                fill(fresh, False)
                self._writer_lock.run(self.folder, finish, deadline())
            self._drop_leftovers()

    def drop_leftovers(self, deadline: float) -> bool:
        with refusals(f"read {self.folder}"):
            if not volumes.leftovers(self.folder):
                return False
        with volumes.renewing(self.folder, deadline):
            return self._drop_leftovers()

    def kept_by_repairs(self) -> list[str]:
        with refusals(f"read {self.folder}"):
            return volumes.kept_by_repairs(self.folder)

    def join(self, user: object, folder: str, *, writable: bool) -> None:
        """Count one more user. The caller holds `forks.no_fork`."""
        with self._writing, self._reading:
            moved, self.folder = folder != self.folder, folder
            volume = self._volume
            if volume and (moved or (writable and not volume.writable) or volume.is_replaced()):
                self._close_volume()
            elif volume:
                with suppress(Reopen):  # The read below opens it again, which checks it too.
                    self._check(self._current())
            self.users[user] = writable
            try:
                self.read(lambda _: None)
            except BaseException:
                del self.users[user]
                raise

    def release(self, user: object) -> None:
        with forks.no_fork:
            with self._reading:
                self.users.pop(user, None)
            _close_unused()

    def close(self) -> None:
        with self._writing, self._reading:
            self._close_volume()
            self._writer_lock.close()
            if self._anchor is not None:
                anchor, self._anchor = self._anchor, None
                os.close(anchor)

    def before_fork(self) -> None:
        self._writing.acquire()
        self._reading.acquire()
        self._close_volume()

    def after_fork(self, *, in_child: bool) -> None:
        self._reading.release()
        self._writing.release()

    def _drop_leftovers(self) -> bool:
        """Asking for the volume opens and checks the current one, and lets go of any other."""
        return volumes.drop_leftovers(self.folder, os.path.basename(self.volume.path))

    def _write_locked(self, work: Callable[[Writer], T], role: str) -> T:
        for _ in range(_MAX_REOPENINGS):
            volume = self._volume
            try:
                with self._writing:
                    return self._commit(self._current(), work, role)
            except Reopen as request:
                self._reopen(volume, request.map_size_bytes)
        raise self._unsettled()

    def _commit(self, volume: Volume, work: Callable[[Writer], T], role: str) -> T:
        if self._manifest.role != role:
            advice = "takes no appends until it is promoted" if role == PRIMARY else f"no longer a {role}"
            raise ReadOnlyError(f"The store at {self.folder} is a {self._manifest.role}, and {advice}.")
        noted = self._head_file.read()

        def checked_work(writer: Writer) -> tuple[T, Head]:
            self._head_file.check(writer, noted)
            return work(writer), stated_head(writer)

        result, head = volume.write(checked_work)
        if noted is None or head.seq > noted.seq:
            self._head_file.write(head)
        return result

    def _current(self) -> Volume:
        """Return the open volume, if the manifest is still the one that named it."""
        volume = self._volume
        if volume is not None:
            try:
                status = os.stat(self._manifest_path)
            except OSError:
                raise Reopen from None
            if (status.st_ino, status.st_mtime_ns) == self._manifest_version:
                return volume
        raise Reopen

    def _reopen(self, unfit: Volume | None, map_size_bytes: int) -> None:
        with self._writing, self._reading, refusals(f"open the store at {self.folder}"):
            if self._anchor is None:
                raise ClosedError("The store is closed.")
            if self._volume not in (None, unfit):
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
        volume = self._volume = Volume(path, writable=any(self.users.values()))
        try:
            volume.open(map_size_bytes)
            if not self._suspect:
                self._check(volume)
            self._manifest_version = status.st_ino, status.st_mtime_ns
        except BaseException as error:
            volume.close()
            if isinstance(error, EventStoreError | OSError) and manifest.read_manifest(self.folder) != self._manifest:
                raise Reopen from None  # The volume was retired just now.
            raise

    def _check(self, volume: Volume) -> None:
        refuse_if_truncated(volume)
        noted = self._head_file.read()
        volume.read(check_log_id, (self._manifest.log_id,))
        volume.read(self._head_file.check, (noted,))

    def _close_volume(self) -> None:
        self._manifest_version = None
        if self._volume is not None:
            self._volume.close()
            self._volume = None

    def _unsettled(self) -> StorageError:
        return StorageError(f"The store at {self.folder} was still unusable after {_MAX_REOPENINGS} reopenings.")


def check_log_id(reader: Reader, log_id: str) -> None:
    if reader.get(LOG_ID_KEY) != bytes.fromhex(log_id):
        raise IntegrityError("The data file is damaged, or belongs to another log than the store's manifest names.")


def _identify(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _close_unused() -> None:
    """Stores that were dropped unclosed end here too: a finalizer could run while any lock is held."""
    for identity, backend in list(_open_folders.items()):
        if not backend.users:
            backend.close()
            _open_folders.pop(identity, None)
