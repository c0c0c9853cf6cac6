"""Giving a store a fresh volume, and clearing away the one before.

Whoever does that holds the renewal lock, and so any volume but the manifest's is a leftover. The switch itself is one
rename of the manifest, under the writer lock.
"""

import fcntl
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from eventstore import forks
from eventstore.backends import locks, manifest
from eventstore.backends.base import Arguments, Reader, T, Writer
from eventstore.backends.files import FILE_MODE, inherit_access, refusals, remove_tree, sync_folder
from eventstore.backends.volume import DATA_FILE, LOCK_FILE, Reopen, Volume, create_volume
from eventstore.errors import IntegrityError, LockTimeoutError, StorageError

RENEWAL_LOCK = "renewal.lock"
KEPT_PREFIX = "damaged-"

_VOLUME = re.compile(r"(volume|retired)-([0-9]+)")
_SPARE_BYTES = 1 << 20


class FreshVolume:
    """A volume that no manifest names yet, and that so has no other user. Like any, it is closed across a fork."""

    def __init__(self, path: str, log_id: str) -> None:
        self.name = os.path.basename(path)
        self._path = path
        self._using = threading.RLock()
        self._volume: Volume | None = None
        with forks.no_fork:
            create_volume(path, log_id)
            forks.watch(self)

    def read(self, work: Callable[[Reader, *Arguments], T], /, *arguments: *Arguments) -> T:
        with self._using:
            return self._opened().read(work, arguments)

    def write(self, work: Callable[[Writer], T]) -> T:
        with self._using:
            while True:
                try:
                    return self._opened().write(work)
                except Reopen as request:
                    if not request.map_size_bytes:
                        raise StorageError(f"{self._path} became unusable while it was being written.") from None
                    self.close()
                    self._opened(request.map_size_bytes)

    def close(self) -> None:
        with self._using:
            if self._volume is not None:
                self._volume.close()
                self._volume = None

    def before_fork(self) -> None:
        self._using.acquire()
        self.close()

    def after_fork(self, *, in_child: bool) -> None:
        self._using.release()

    def _opened(self, map_size_bytes: int = 0) -> Volume:
        if self._volume is None:
            self._volume = Volume(self._path, writable=True)
            self._volume.open(map_size_bytes)
        return self._volume


@contextmanager
def renewing(folder: str, deadline: float) -> Iterator[None]:
    with refusals(f"write a new volume in {folder}"):
        path = os.path.join(folder, RENEWAL_LOCK)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, FILE_MODE)
        try:
            inherit_access(path, folder)
            try:
                locks.wait_for(descriptor, fcntl.LOCK_EX, deadline, 0.005)
            except LockTimeoutError:
                raise LockTimeoutError(f"Another purge, seal or repair of {folder} is still at work.") from None
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


@contextmanager
def fresh_volume(folder: str, log_id: str, room_bytes: int) -> Iterator[FreshVolume]:
    """Yield an empty volume, if the disk has room for it. If the manifest does not name it afterwards, it goes."""
    disk = os.statvfs(folder)
    if (free := disk.f_bavail * disk.f_frsize) < (needed := room_bytes + room_bytes // 10 + _SPARE_BYTES):
        raise StorageError(f"A fresh volume needs about {needed:,} bytes in {folder}, and {free:,} are free.")
    numbers = (int(found[2]) for name in os.listdir(folder) if (found := _VOLUME.fullmatch(name)))
    path = os.path.join(folder, f"volume-{max((*numbers, _number_named(folder))) + 1}")
    fresh = None
    try:
        yield (fresh := FreshVolume(path, log_id))
    finally:
        if fresh:
            fresh.close()
        with suppress(OSError):
            if os.path.basename(path).encode() not in _raw_manifest(folder):
                remove_tree(path)


def switch(folder: str, fresh: FreshVolume, log_id: str, role: str) -> None:
    """The caller holds the writer lock."""
    fresh.close()
    path = os.path.join(folder, fresh.name)
    for each in (path, os.path.join(path, DATA_FILE), os.path.join(path, LOCK_FILE)):
        inherit_access(each, folder)
    sync_folder(folder)
    manifest.replace_manifest(folder, manifest.Manifest(manifest.FORMAT_VERSION, log_id, role, fresh.name))


def leftovers(folder: str) -> list[str]:
    current = manifest.read_manifest(folder).volume
    return sorted(name for name in os.listdir(folder) if _VOLUME.fullmatch(name) and name != current)


def drop_leftovers(folder: str, in_use: str) -> bool:
    """`in_use` is the volume that the caller has found sound: the manifest's word alone could cost the only one.

    A volume is renamed first, so that a process which is just opening it cannot put new files into it.
    """
    if manifest.read_manifest(folder).volume != in_use:
        raise IntegrityError(f"The manifest of {folder} no longer names {in_use}, which is in use. Repair the store.")
    names = leftovers(folder)
    for name in names:
        retired = os.path.join(folder, name.replace("volume", "retired"))
        os.rename(os.path.join(folder, name), retired)
        remove_tree(retired)
    if names:
        sync_folder(folder)
    return bool(names)


def kept_by_repairs(folder: str) -> list[str]:
    return sorted(os.path.join(folder, name) for name in os.listdir(folder) if name.startswith(KEPT_PREFIX))


def _raw_manifest(folder: str) -> bytes:
    """A repair works beside a manifest that may be damaged, or missing."""
    with suppress(FileNotFoundError), open(os.path.join(folder, manifest.NAME), "rb") as file:
        return file.read()
    return b""


def _number_named(folder: str) -> int:
    found = re.search(rb"volume-([0-9]+)", _raw_manifest(folder))
    return int(found[1]) if found else 0
