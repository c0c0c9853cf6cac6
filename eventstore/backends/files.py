"""Private, durable files, and the operating system's refusals in plain words."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from eventstore.errors import StorageError

FILE_MODE = 0o600
FOLDER_MODE = 0o700

_NO_ROOM = "The disk is full, or a quota or file size limit was reached. Make room and try again."
_NO_RIGHT = "Check who owns the folder and may write to it. Reading needs only readonly=True."
_ADVICE = {
    errno.ENOSPC: _NO_ROOM,
    errno.EDQUOT: _NO_ROOM,
    errno.EFBIG: _NO_ROOM,
    errno.EIO: "The disk is full or failing, or a file size limit was reached.",  # LMDB's word for a short write
    errno.EACCES: _NO_RIGHT,
    errno.EPERM: _NO_RIGHT,
    errno.EROFS: _NO_RIGHT,
    errno.ENOMEM: "The data file is mapped into memory whole. Raise the limit on address space (ulimit -v).",
}


def refusal(action: str, code: int | None, cause: str) -> StorageError:
    advice = _ADVICE.get(code or 0, "")
    return StorageError(f"Could not {action}: {cause}. {advice}".rstrip())


@contextmanager
def refusals(action: str) -> Iterator[None]:
    """Turn an OSError into a StorageError that says what could not be done."""
    try:
        yield
    except OSError as error:
        raise refusal(action, error.errno, error.strerror or str(error)) from error


def write_file(path: str, content: bytes, *, sync: bool) -> None:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, FILE_MODE)) as file:
        file.write(content)
        if sync:
            file.flush()
            os.fsync(file.fileno())


def remove_tree(path: str, *, ignore_errors: bool = False) -> None:
    import shutil  # slow to import, and seldom needed

    shutil.rmtree(path, ignore_errors)


def sync_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def inherit_access(path: str, folder: str) -> None:
    """Give a new file the owner and rights of the store's folder, so that a purge by root locks nobody out."""
    like = os.stat(folder)
    with suppress(PermissionError):
        os.chmod(path, like.st_mode & (0o2777 if os.path.isdir(path) else 0o666))
        os.chown(path, like.st_uid, like.st_gid)
