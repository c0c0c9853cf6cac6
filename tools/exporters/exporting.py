"""`export_file`: one namespace at one point, in the format that is asked for."""

import os
import tempfile
from contextlib import suppress

import msgspec

from eventstore.backends.files import refusals
from eventstore.errors import InvalidInputError
from eventstore.points import Point
from eventstore.projections.memory.traits import check_choice
from eventstore.projections.memory.view import MemoryView, check_view, reading_of
from eventstore.tools.exporters.to_json import to_json
from eventstore.tools.exporters.to_ring import to_ring
from eventstore.tools.exporters.to_trmm import to_trmm
from eventstore.tools.formats import CONTINUITY, EXPORTED, JSON, TRMM

_SUFFIXES = {".trmm": TRMM, ".smd": CONTINUITY}


class ExportResult(msgspec.Struct, frozen=True):
    """`exported` counts entries, or snapshots. `losses` says, in sentences, what the format cut or left out."""

    format: str
    namespace: str
    point: Point
    exported: int
    losses: list[str]


def export_file(
    memory: MemoryView, path: str | os.PathLike[str], format: str | None = None, *, capacity: int | None = None
) -> ExportResult:
    """Write a memory, or a view from its `at()`, as "json", "trmm" or "continuity". The file is private to its owner.

    By default the format is JSON, unless the name ends in .trmm or .smd. `capacity` is that of a continuity ring.
    """
    content, result = export_bytes(memory, format or _SUFFIXES.get(os.path.splitext(path)[1].lower()), capacity)
    with refusals(f"write {os.fspath(path)}"):
        _replace(path, content)
    return result


def export_bytes(memory: MemoryView, format: str | None, capacity: int | None) -> tuple[bytes, ExportResult]:
    format = check_choice(format or JSON, EXPORTED, "format")
    if capacity is not None and format != CONTINUITY:
        raise InvalidInputError("Only the continuity format has a capacity.")
    reading = reading_of(check_view(memory).at(None))
    if format == CONTINUITY:
        content, exported, losses = to_ring(reading, capacity)
    else:
        content, exported, losses = to_trmm(reading) if format == TRMM else to_json(reading)
    return content, ExportResult(format, reading.namespace, reading.point, exported, losses)


def _replace(path: str | os.PathLike[str], content: bytes) -> None:
    """A failure must leave an earlier export whole."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
        with open(path, "wb") as stream:
            stream.write(content)
        return
    path = os.path.realpath(path)
    descriptor, temporary = tempfile.mkstemp(dir=os.path.dirname(path), prefix=".export-")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)
