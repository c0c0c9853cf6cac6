"""Writing an export or a report atomically, readable only by its owner, and never over a store's own files."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress

from eventstore.errors import InvalidInputError
from eventstore.location import check_outside, check_path
from eventstore.projections.memory.view import MemoryView, reader_of
from eventstore.store import EventStore, address_of, log_of
from eventstore.util.fs import sync_descriptor, sync_parent_folder, translate_os_errors

Path = str | os.PathLike[str]


def check_target(path: Path, folder: str | None, witness: Path | None, what: str) -> None:
    """Refuse a path inside a store, or that of its witness. `folder` may also be a shared log's URL."""
    address = address_of(folder)
    target = check_outside(path, address.replica if address else folder and check_path(folder), what)
    if witness and target == check_path(witness):
        raise InvalidInputError(f"{os.fspath(path)} is the store's witness. Write to another file.")


def check_store_target(path: Path, store: EventStore | MemoryView, what: str) -> None:
    """Like `check_target`, for an open store or a view of it."""
    log = reader_of(store).log.handle if isinstance(store, MemoryView) else log_of(store)
    check_target(path, log.folder, log.witness.path if log.witness else None, what)


def write_file(path: Path, content: Iterable[bytes]) -> None:
    with translate_os_errors(f"write {os.fspath(path)}"):
        _replace(path, content)


def _replace(path: Path, content: Iterable[bytes]) -> None:
    """Write to a temporary file and rename it, so that a failure leaves an earlier file intact."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
        with open(path, "wb") as stream:
            stream.writelines(content)
        return
    path = os.path.realpath(path)
    descriptor, temporary = tempfile.mkstemp(dir=os.path.dirname(path), prefix=".export-")
    try:
        with open(descriptor, "wb") as file:
            file.writelines(content)
            file.flush()
            sync_descriptor(descriptor)
        os.replace(temporary, path)
        sync_parent_folder(path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)
