"""Detecting a store in a folder, and creating one atomically, even if other processes try at the same time."""

import fcntl
import os
import time
from collections.abc import Callable
from contextlib import closing, suppress

from eventstore.errors import ConflictError, IntegrityError, LockTimeoutError, NotAStoreError
from eventstore.format import records
from eventstore.storage.kv import PRIMARY, BulkTarget, store_format
from eventstore.storage.lmdb import head_file, locks, manifest
from eventstore.storage.lmdb.environment import create_volume
from eventstore.storage.lmdb.volumes import StagingVolume
from eventstore.util import advice, atfork
from eventstore.util.fs import (
    FOLDER_MODE,
    remove_tree,
    sync_folder,
    sync_parent_folder,
    translate_os_errors,
    unlock_and_close,
    write_file,
)

_FIRST_VOLUME = "volume-1"
_UNFINISHED = manifest.NAME + ".creating"  # written first and renamed last: while it exists, nothing was stored
_IGNORED_NAMES = {"lost+found", ".DS_Store", ".gitkeep"}


def ensure_store(folder: str, *, create: bool, deadline: float) -> None:
    """Return once `folder` holds a store, creating one if allowed. It never writes to a folder with other files."""
    if has_store(folder):
        return
    if not create:
        raise NotAStoreError(f"There is no store at {folder}.")
    _make_folder(folder)
    while not _is_store(folder) and not _try_to_create(folder):
        if time.monotonic() >= deadline:
            raise LockTimeoutError
        time.sleep(0.005)


def has_store(folder: str) -> bool:
    """Return whether the folder holds a store. Raise if it holds anything else."""
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise NotAStoreError(f"{folder} is a file, and a store is a folder.")
    if _is_store(folder):
        return True
    _refuse_other_content(folder)
    return False


def create_filled(folder: str, log_id: str, role: str, fill: Callable[[BulkTarget], None]) -> None:
    """Create a store, and let `fill` load its events before anyone can open it."""
    with translate_os_errors(f"create a store at {folder}"):
        existed = has_store(folder) or os.path.exists(folder)
        _make_folder(folder)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            locks.wait_for(descriptor, fcntl.LOCK_EX, time.monotonic() + 1)
            if has_store(folder):
                raise ConflictError(f"There is a store at {folder} already. Name a new folder.")
            try:
                _create(folder, log_id, role, fill)
            except BaseException:
                _remove_unfinished(folder, existed)
                raise
        finally:
            unlock_and_close(descriptor)


def _remove_unfinished(folder: str, keep_folder: bool) -> None:
    if not _is_store(folder):
        remove_tree(os.path.join(folder, _FIRST_VOLUME), ignore_errors=True)
        for name in (head_file.NAME, _UNFINISHED):
            with suppress(OSError):
                os.unlink(os.path.join(folder, name))
        with suppress(OSError):
            if not keep_folder:
                os.rmdir(folder)


def _try_to_create(folder: str) -> bool:
    """Create the store, or return False if the folder is locked. Waiting here would block every fork and open."""
    with atfork.no_fork:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not _is_store(folder):
                _refuse_other_content(folder)
                _create(folder, manifest.new_log_id(), PRIMARY, None)
        except BlockingIOError:
            return False
        finally:
            os.close(descriptor)
    return True


def _is_store(folder: str) -> bool:
    try:
        os.stat(os.path.join(folder, manifest.NAME))  # Unlike os.path.exists, this reports a missing permission.
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def _refuse_other_content(folder: str) -> None:
    names = set(os.listdir(folder)) - _IGNORED_NAMES if os.path.isdir(folder) else set()
    if not names or names & {_UNFINISHED, manifest.NAME}:
        return
    if any(os.path.exists(os.path.join(folder, name, "data.mdb")) for name in names if name.startswith("volume-")):
        raise IntegrityError(f"The store at {folder} has lost its {manifest.NAME}.", advice=advice.REPAIR)
    raise NotAStoreError(f"{folder} is not a store: it holds other files, such as {min(names)!r}.")


def _make_folder(folder: str) -> None:
    """Make a folder, and make its whole path durable: whoever made the folders above may not have synced them."""
    os.makedirs(folder, FOLDER_MODE, exist_ok=True)
    while not os.path.ismount(folder) and folder != (parent := os.path.dirname(folder)):
        sync_parent_folder(folder)
        folder = parent


def _create(folder: str, log_id: str, role: str, fill: Callable[[BulkTarget], None] | None) -> None:
    def write_manifest(log_format: int) -> None:
        write_file(unfinished, manifest.Manifest(log_format, log_id, role, _FIRST_VOLUME).encode(), sync=True)

    unfinished, volume = os.path.join(folder, _UNFINISHED), os.path.join(folder, _FIRST_VOLUME)
    write_manifest(records.FIRST_FORMAT)
    with suppress(PermissionError):  # It may be another user's mount point. Our files are private anyway.
        os.chmod(folder, FOLDER_MODE)
    sync_folder(folder)
    with suppress(FileNotFoundError):
        remove_tree(volume)
    head = records.EMPTY_HEAD
    if fill is None:
        create_volume(volume, log_id)
    else:
        with closing(StagingVolume(volume, log_id)) as staging:
            fill(staging)
            head = staging.read(head_file.unverified_head)
            if (log_format := staging.read(store_format)) != records.FIRST_FORMAT:
                write_manifest(log_format)
    write_file(os.path.join(folder, head_file.NAME), head_file.encode_head(log_id, head), sync=True)
    sync_folder(folder)
    os.rename(unfinished, os.path.join(folder, manifest.NAME))
    sync_folder(folder)
