"""File system helpers: private and durable files, and the translation of OS errors into StorageError."""

import errno
import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from eventstore.errors import StorageError

FILE_MODE = 0o600
FOLDER_MODE = 0o700

_WRITE_FAILURES = (errno.EIO, errno.ENOSPC, errno.EDQUOT)
_DISK_FULL = "The disk is full, or a quota or file size limit was reached. Free some space and try again."
_NO_PERMISSION = "Check the folder's owner and permissions. To read without write access, pass readonly=True."
_ADVICE = {
    errno.ENOSPC: _DISK_FULL,
    errno.EDQUOT: _DISK_FULL,
    errno.EFBIG: _DISK_FULL,
    errno.EIO: "The disk is full or failing, or a file size limit was reached.",  # LMDB's code for a short write
    errno.EACCES: _NO_PERMISSION,
    errno.EPERM: _NO_PERMISSION,
    errno.EROFS: _NO_PERMISSION,
    errno.ENOMEM: "The data file is mapped into memory in full. Raise the limit on address space (ulimit -v).",
}


def storage_error(action: str, code: int | None, cause: str) -> StorageError:
    """Return the error for a failed action, with advice if the errno `code` is a known one."""
    advice = _ADVICE.get(code or 0, "")
    return StorageError(f"Could not {action}: {cause}. {advice}".rstrip())


@contextmanager
def translate_os_errors(action: str) -> Iterator[None]:
    """Turn an OSError into a StorageError that says what could not be done."""
    try:
        yield
    except OSError as error:
        raise storage_error(action, error.errno, error.strerror or str(error)) from error


def sync_descriptor(descriptor: int) -> None:
    """Make a file or a folder survive a power cut. Nothing else may call `os.fsync`.

    On macOS, fsync leaves the data in the drive's cache, and F_FULLFSYNC flushes that. Like SQLite, this falls back to
    fsync on a file system that refuses it. A failure to write is raised, since a second sync might not report it.
    """
    if (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno in _WRITE_FAILURES:
                raise
    os.fsync(descriptor)


def write_file(path: str, content: bytes, *, sync: bool) -> None:
    """Write a file, which only its owner can read if it is new. The write is not atomic."""
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, FILE_MODE)) as file:
        file.write(content)
        if sync:
            file.flush()
            sync_descriptor(file.fileno())


def replace_file(path: str, content: bytes) -> None:
    """Replace a file in a store's folder, atomically and durably. Only one process may do so at a time.

    The content must not be private. Only root can give a file to the folder's owner, who may be outside its group. So
    any other user's file is left readable by all who can enter the folder.
    """
    folder, new = os.path.dirname(path), f"{path}.new"
    with suppress(FileNotFoundError):
        os.unlink(new)  # Another user's process may have left it.
    write_file(new, content, sync=True)
    inherit_access(new, folder)
    if (status := os.stat(new)).st_uid != os.stat(folder).st_uid:
        with suppress(PermissionError):
            os.chmod(new, status.st_mode | stat.S_IROTH)
    os.rename(new, path)
    sync_folder(folder)


def unlock_and_close(descriptor: int) -> None:
    """Release an flock, which a forked child may share, and close its file even if that fails."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    finally:
        os.close(descriptor)


def remove_tree(path: str, *, ignore_errors: bool = False) -> None:
    import shutil  # slow to import, and seldom needed

    shutil.rmtree(path, ignore_errors)


def sync_folder(path: str) -> None:
    """Make the creation, renaming and removal of a folder's entries durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def sync_parent_folder(path: str) -> None:
    """Make a new file's name durable by syncing its folder. A folder that we may not read is skipped."""
    with suppress(PermissionError):
        sync_folder(os.path.dirname(os.path.abspath(path)))


def inherit_access(path: str, folder: str) -> None:
    """Give a new file the mode, group and owner of the store's folder, as far as we may, to lock nobody out."""
    folder_stat = os.stat(folder)
    with suppress(PermissionError):
        os.chmod(path, folder_stat.st_mode & (0o2777 if os.path.isdir(path) else 0o666))
        os.chown(path, -1, folder_stat.st_gid)  # A member of the group may do this much.
        os.chown(path, folder_stat.st_uid, -1)
