"""Checking that a data file's pages are intact enough to be mapped and read."""

import os

from eventstore.errors import IntegrityError, StorageError
from eventstore.storage.kv import walk
from eventstore.storage.lmdb.environment import Volume, find_structure_problems
from eventstore.util import advice


def refuse_if_truncated(volume: Volume) -> None:
    """Raise IntegrityError if reading the volume could run off the end of its file, and so raise SIGBUS.

    Nearly always this is one comparison. But a healthy file may end early if its last pages are free, so a
    short one is walked, and then read whole by another process: the walk misses a cut inside a large value.
    """
    missing = volume.missing_bytes()
    if not missing:
        return
    from eventstore.util.isolation import Crashed, run_isolated  # slow to import, and seldom needed

    try:
        if not structure_problems(volume):
            list(run_isolated(read_every_row, os.fsencode(volume.path)))
            return
    except (Crashed, StorageError):
        pass
    raise IntegrityError(f"The data file {volume.data_path} is cut short by {missing:,} bytes.", advice=advice.REPAIR)


def structure_problems(volume: Volume) -> list[str] | None:
    """Return what is wrong with the file's pages, or None if commits kept moving them during the walk."""
    for _ in range(2):
        last_commit = volume.last_commit()
        problems = find_structure_problems(volume.data_path)
        if not problems or volume.last_commit() == last_commit:
            return problems
    return None


def read_every_row(path: bytes) -> None:
    """Read a whole volume. It runs in a child process, which a truncated file may kill."""
    volume = Volume(os.path.abspath(os.fsdecode(path)), writable=False)
    volume.open()
    for _ in walk(lambda *span: volume.read(lambda reader: reader.scan(*span), ()), b"\0", b"\xff"):
        pass
