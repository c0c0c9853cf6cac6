"""Caches as files inside a volume, and carrying them over an erasure or into a new volume.

    caches/since-E/SCOPE/GROUP/SEQ   a blob of one scope, which holds nothing that was erased up to the erasure E
    caches/GROUP/SEQ                 a blob with no scope. An erasure deletes it, unless it is of `HASHES_PREFIX`

Only the folder of the log's last erasure is read, or moved to a new volume. An erasure moves the scopes that it touches
out of that folder, syncs it, and only then renames it. So if it is killed, or the power fails, or an older release
made it, the caches are at worst lost, and the purge deletes them with their volume.

A blob's file is created before its writer checks that there has been no erasure, and is filled once, afterwards. So
either the erasure finds the file, or the file stays empty.

The cache lock is a flock on the volume's folder. It is held while caches are moved, so that a reader who misses them
can wait, instead of building them again. It is taken after the writer lock.
"""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from blake3 import blake3

from eventstore.errors import LockTimeoutError
from eventstore.format import cache_rows
from eventstore.storage.kv import HASHES_PREFIX, Blobs, Erased, deadline_after
from eventstore.storage.lmdb import locks
from eventstore.util.fs import FILE_MODE, FOLDER_MODE, inherit_access, remove_tree, sync_folder

_ROOT, _SINCE, _TOUCHED = "caches", "since-", "touched"
_WAIT_SECONDS = 2.0
_LONG_WAIT_SECONDS = 15.0  # for rows, which may cost money to make again, and for the lock itself
_PAUSE_SECONDS = 0.0005


class _BlobFiles:
    """The `Blobs` in one folder of a volume. Files are not synced: blobs have checksums, so a torn one is a miss."""

    def __init__(self, volume: str, folder: str, is_current: Callable[[], bool] = lambda: True) -> None:
        self._volume, self._folder, self._is_current = volume, folder, is_current

    def seqs(self, group: str) -> list[int]:
        names = _names_in(self._path(group)) or (self._find_again() and _names_in(self._path(group))) or ()
        return sorted(int(name) for name in names if name.isdecimal())

    def load(self, group: str, seq: int) -> bytes | None:
        with suppress(OSError), open(self._path(group, seq), "rb") as file:
            return file.read()
        return self.load(group, seq) if self._find_again() else None

    def save(self, group: str, seq: int, blob: bytes) -> None:
        with suppress(OSError):
            with self._create(group, seq) as file:
                if is_current := self._is_current():
                    file.write(blob)
            if is_current:
                return
        self.drop(group, seq)
        folder = f"{self._folder}/{group}"
        with suppress(OSError):
            while folder != _ROOT:  # A scope's folder is named by a hash of a namespace, which may have been erased.
                os.rmdir(f"{self._volume}/{folder}")
                folder = os.path.dirname(folder)

    def drop(self, group: str, seq: int) -> None:
        with suppress(OSError):
            os.unlink(self._path(group, seq))

    def _create(self, group: str, seq: int) -> BinaryIO:
        self.drop(group, seq)
        with suppress(FileNotFoundError):
            return _new_file(self._path(group, seq), self._volume)
        self._find_again()
        if not self._is_current():
            raise FileNotFoundError
        _make_folders(self._volume, f"{self._folder}/{group}")
        self.drop(group, seq)
        return _new_file(self._path(group, seq), self._volume)

    def _find_again(self) -> bool:
        """After a miss, wait for caches that are being moved. Return whether it is worth looking again."""
        return False

    def _path(self, group: str, seq: int | str = "") -> str:
        return f"{self._volume}/{self._folder}/{group}/{seq}"


class _ScopeFiles(_BlobFiles):
    """The `Blobs` of one scope, as of one erasure."""

    def __init__(
        self, volume: str, find_volume: Callable[[], str], folder: str, is_current: Callable[[], bool]
    ) -> None:
        super().__init__(volume, folder, is_current)
        self._find_volume = find_volume
        self._has_waited = False

    def seqs(self, group: str) -> list[int]:
        if group.startswith(cache_rows.GROUP_PREFIX):  # An erasure puts rows back after it has renamed the folder.
            self._wait(_LONG_WAIT_SECONDS)
        return super().seqs(group)

    def _find_again(self) -> bool:
        if self._has_waited or os.path.isdir(f"{self._volume}/{os.path.dirname(self._folder)}"):
            return False
        self._has_waited = True
        self._wait(_WAIT_SECONDS)
        return True

    def _wait(self, seconds: float) -> None:
        with _cache_lock(self._volume, fcntl.LOCK_SH, seconds):
            pass
        self._volume = self._find_volume()


class CacheFiles(_BlobFiles):
    """The `Caches` of a folder. `find_volume` returns the path of its current volume."""

    def __init__(self, find_volume: Callable[[], str]) -> None:
        super().__init__(find_volume(), _ROOT)
        self._find_volume = find_volume
        self._root = f"{self._volume}/{_ROOT}"
        self._is_locked = False

    def of_scope(self, scope: str, last_erasure: int, is_current: Callable[[], bool]) -> Blobs:
        folder = f"{_ROOT}/{_SINCE}{last_erasure}/{_scope_id(scope)}"
        return _ScopeFiles(self._volume, self._find_volume, folder, is_current)

    def groups(self, last_erasure: int) -> list[str]:
        folder = self._since(last_erasure)
        return [group for scope in _names_in(folder) for group in _names_in(f"{folder}/{scope}")]

    def clear(self) -> None:
        remove_tree(self._root, ignore_errors=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with _cache_lock(self._volume, fcntl.LOCK_EX, _LONG_WAIT_SECONDS) as self._is_locked:
            yield

    def carry_over(self, erased: Erased) -> None:
        if self._is_locked and os.path.isdir(self._since(erased.before)):
            with suppress(OSError):  # What was not carried over is deleted below.
                self._move_untouched(erased)
        self.drop_outdated(erased.after)

    def drop_outdated(self, last_erasure: int) -> None:
        for name in (names := _names_in(self._root)):
            since = name.removeprefix(_SINCE)
            is_valid = since != name and since.isdecimal() and int(since) >= last_erasure
            if not (is_valid or name.startswith(HASHES_PREFIX)):
                remove_tree(f"{self._root}/{name}", ignore_errors=True)
        if names:
            with suppress(OSError):
                sync_folder(self._root)

    @contextmanager
    def moved_to(self, volume: str, last_erasure: int) -> Iterator[None]:
        """Move the caches into a new volume. Switch to it inside the block: readers wait until that ends."""
        with self.locked():
            for name in _names_in(self._root) if self._is_locked else ():
                if name == f"{_SINCE}{last_erasure}" or name.startswith(HASHES_PREFIX):
                    with suppress(OSError):
                        _make_folders(volume, _ROOT)
                        os.rename(f"{self._root}/{name}", f"{volume}/{_ROOT}/{name}")
            yield

    def _move_untouched(self, erased: Erased) -> None:
        old, touched = self._since(erased.before), f"{self._root}/{_TOUCHED}"
        remove_tree(touched, ignore_errors=True)
        os.mkdir(touched, FOLDER_MODE)
        inherit_access(touched, self._volume)
        for scope in map(_scope_id, erased.scopes()):
            with suppress(FileNotFoundError):
                os.rename(f"{old}/{scope}", f"{touched}/{scope}")
        sync_folder(old)
        os.rename(old, self._since(erased.after))
        for scope in os.listdir(touched):
            for group in os.listdir(f"{touched}/{scope}"):
                if group.startswith(cache_rows.GROUP_PREFIX):
                    folder = f"{_ROOT}/{_SINCE}{erased.after}/{scope}/{group}"
                    self._move_rows(f"{touched}/{scope}/{group}", folder, erased)

    def _move_rows(self, source: str, folder: str, erased: Erased) -> None:
        """Move the rows that stay into a new folder. In the old one, a power cut could undo an earlier unlink."""
        has_folder = False
        for name in os.listdir(source):
            with open(f"{source}/{name}", "rb") as file:
                rest = cache_rows.without_erased(file, erased.namespaces.__contains__)
            if rest != b"" and not has_folder:
                _make_folders(self._volume, folder)
                has_folder = True
            if rest is None:
                os.rename(f"{source}/{name}", f"{self._volume}/{folder}/{name}")
            elif rest:
                with suppress(FileExistsError), _new_file(f"{self._volume}/{folder}/{name}", self._volume) as new:
                    new.write(rest)

    def _since(self, erasure: int) -> str:
        return f"{self._root}/{_SINCE}{erasure}"


@contextmanager
def _cache_lock(volume: str, operation: int, seconds: float) -> Iterator[bool]:
    """Try to take a volume's cache lock, and yield whether it is held. No caller fails for want of it."""
    with ExitStack() as stack:
        is_held = False
        with suppress(OSError, LockTimeoutError):
            stack.callback(os.close, descriptor := os.open(volume, os.O_RDONLY))
            locks.wait_for(descriptor, operation, deadline_after(seconds), _PAUSE_SECONDS)
            stack.callback(_unlock, descriptor)  # A forked child may have the descriptor too.
            is_held = True
        yield is_held


def _unlock(descriptor: int) -> None:
    with suppress(OSError):  # Closing the file comes next.
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def _scope_id(scope: str) -> str:
    return blake3(b"S" + scope.encode()).hexdigest(16)


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _make_folders(volume: str, folder: str) -> None:
    """Create a folder in a volume, with its parents. Never create the volume's own: a purge may have deleted it."""
    path = volume
    for name in folder.split("/"):
        with suppress(FileExistsError):
            os.mkdir(path := f"{path}/{name}", FOLDER_MODE)
            inherit_access(path, volume)  # The owner must be able to erase what root saves.


def _new_file(path: str, volume: str) -> BinaryIO:
    with ExitStack() as stack:
        file = stack.enter_context(open(path, "xb", opener=lambda name, flags: os.open(name, flags, FILE_MODE)))
        inherit_access(path, volume)
        stack.pop_all()
    return file
