"""Writing an export or a report: whole or not at all, private to its owner, and never over a store's own files."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress

from eventstore.backends.files import refusals
from eventstore.errors import InvalidInputError
from eventstore.projections.memory.view import MemoryView, reading_of
from eventstore.store import EventStore, address_of, check_outside, check_path, log_of

Path = str | os.PathLike[str]


def check_target(path: Path, folder: str | None, witness: Path | None, what: str) -> None:
    """`folder` may also be a shared log's URL."""
    address = address_of(folder)
    target = check_outside(path, address.replica if address else folder and check_path(folder), what)
    if witness and target == check_path(witness):
        raise InvalidInputError(f"{os.fspath(path)} is the store's witness. Write to another file.")


def check_store_target(path: Path, store: EventStore | MemoryView, what: str) -> None:
    log = reading_of(store).log if isinstance(store, MemoryView) else log_of(store)
    check_target(path, getattr(log.backend, "folder", None), log.witness.path if log.witness else None, what)


def write_file(path: Path, content: Iterable[bytes]) -> None:
    with refusals(f"write {os.fspath(path)}"):
        _replace(path, content)


def _replace(path: Path, content: Iterable[bytes]) -> None:
    """A failure must leave an earlier file whole."""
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
            os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)
