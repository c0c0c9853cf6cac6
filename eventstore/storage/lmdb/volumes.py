"""Rewriting a store: building a new volume, switching to it, and deleting the old one.

This happens under the rewrite lock, so its holder knows that any volume that the manifest does not name is stale. The
switch itself is one rename of the manifest, under the writer lock.
"""

import fcntl
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from eventstore.errors import IntegrityError, LockTimeoutError, StorageError
from eventstore.storage.kv import Arguments, KvReader, KvWriter, T, store_format
from eventstore.storage.lmdb import locks, manifest
from eventstore.storage.lmdb.environment import DATA_FILE, LOCK_FILE, Reopen, Volume, create_volume
from eventstore.util import advice, atfork
from eventstore.util.fs import (
    FILE_MODE,
    inherit_access,
    remove_tree,
    sync_folder,
    translate_os_errors,
    unlock_and_close,
)

REWRITE_LOCK = "renewal.lock"
KEPT_PREFIX = "damaged-"

_VOLUME = re.compile(r"(volume|retired)-([0-9]+)")
_SPARE_BYTES = 1 << 20


class StagingVolume:
    """A new volume that the manifest does not name yet, so nobody else uses it. It is closed during a fork."""

    def __init__(self, path: str, log_id: str) -> None:
        self.name = os.path.basename(path)
        self._path = path
        self._lock = threading.RLock()
        self._volume: Volume | None = None
        with atfork.no_fork:
            create_volume(path, log_id)
            atfork.register(self)

    def read(self, work: Callable[[KvReader, *Arguments], T], /, *arguments: *Arguments) -> T:
        with self._lock:
            return self._opened().read(work, arguments)

    def write(self, work: Callable[[KvWriter], T]) -> T:
        with self._lock:
            while True:
                try:
                    return self._opened().write(work)
                except Reopen as request:
                    if not request.map_size_bytes:
                        raise StorageError(f"{self._path} became unusable while it was being written.") from None
                    self.close()
                    self._opened(request.map_size_bytes)

    def close(self) -> None:
        with self._lock:
            if self._volume is not None:
                self._volume.close()
                self._volume = None

    def before_fork(self) -> None:
        self._lock.acquire()
        self.close()

    def after_fork(self, *, in_child: bool) -> None:
        self._lock.release()

    def _opened(self, map_size_bytes: int = 0) -> Volume:
        if self._volume is None:
            self._volume = Volume(self._path, writable=True)
            self._volume.open(map_size_bytes)
        return self._volume


@contextmanager
def rewrite_lock(folder: str, deadline: float) -> Iterator[None]:
    """Hold the lock that allows one purge, seal or repair of a store at a time."""
    with translate_os_errors(f"write a new volume in {folder}"):
        path = os.path.join(folder, REWRITE_LOCK)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, FILE_MODE)
        try:
            inherit_access(path, folder)
            try:
                locks.wait_for(descriptor, fcntl.LOCK_EX, deadline, 0.005)
            except LockTimeoutError:
                raise LockTimeoutError(f"Another purge, seal or repair of {folder} is still running.") from None
            yield
        finally:
            unlock_and_close(descriptor)


@contextmanager
def staging_volume(folder: str, log_id: str, size_bytes: int) -> Iterator[StagingVolume]:
    """Yield an empty volume, if the disk has room for it. It is deleted afterwards unless the manifest names it."""
    disk = os.statvfs(folder)
    if (free := disk.f_bavail * disk.f_frsize) < (needed := size_bytes + size_bytes // 10 + _SPARE_BYTES):
        raise StorageError(f"A fresh volume needs about {needed:,} bytes in {folder}, and {free:,} are free.")
    numbers = (int(found[2]) for name in os.listdir(folder) if (found := _VOLUME.fullmatch(name)))
    path = os.path.join(folder, f"volume-{max((*numbers, _current_volume_number(folder))) + 1}")
    staging = None
    try:
        yield (staging := StagingVolume(path, log_id))
    finally:
        if staging:
            staging.close()
        with suppress(OSError):
            if os.path.basename(path).encode() not in _raw_manifest(folder):
                remove_tree(path)


def switch(folder: str, staging: StagingVolume, log_id: str, role: str) -> None:
    """Make the staging volume the current one. The caller holds the writer lock."""
    content = manifest.Manifest(staging.read(store_format), log_id, role, staging.name)
    staging.close()
    path = os.path.join(folder, staging.name)
    for each in (path, os.path.join(path, DATA_FILE), os.path.join(path, LOCK_FILE)):
        inherit_access(each, folder)
    sync_folder(folder)
    manifest.replace_manifest(folder, content)


def stale_volumes(folder: str) -> list[str]:
    """Return the names of the volumes other than the current one."""
    current = manifest.read_manifest(folder).volume
    return sorted(name for name in os.listdir(folder) if _VOLUME.fullmatch(name) and name != current)


def drop_stale_volumes(folder: str, in_use: str) -> bool:
    """Delete the stale volumes, and return whether there were any.

    `in_use` is the volume that the caller has opened and checked: trusting a damaged manifest could delete the only
    good one. Each is renamed first, so that a process which is just opening it cannot create new files in it.
    """
    if manifest.read_manifest(folder).volume != in_use:
        raise IntegrityError(
            f"The manifest of {folder} no longer names {in_use}, which is in use.", advice=advice.REPAIR
        )
    names = stale_volumes(folder)
    for name in names:
        retired = os.path.join(folder, name.replace("volume", "retired"))
        os.rename(os.path.join(folder, name), retired)
        remove_tree(retired)
    if names:
        sync_folder(folder)
    return bool(names)


def kept_by_repairs(folder: str) -> list[str]:
    """Return the folders in which repairs have set damaged files aside."""
    return sorted(os.path.join(folder, name) for name in os.listdir(folder) if name.startswith(KEPT_PREFIX))


def discard_damaged(folder: str) -> bool:
    """Delete the files that repairs have kept, and return whether there were any. The caller holds the rewrite lock."""
    kept = kept_by_repairs(folder)
    for path in kept:
        remove_tree(path)
    sync_folder(folder)
    return bool(kept)


def _raw_manifest(folder: str) -> bytes:
    """Return the manifest's bytes unparsed, since during a repair it may be damaged or missing."""
    with suppress(FileNotFoundError), open(os.path.join(folder, manifest.NAME), "rb") as file:
        return file.read()
    return b""


def _current_volume_number(folder: str) -> int:
    found = re.search(rb"volume-([0-9]+)", _raw_manifest(folder))
    return int(found[1]) if found else 0
