"""`export_file`: one namespace at one point, or a whole log, in the format that is asked for."""

import os
from collections.abc import Iterable, Iterator

import msgspec

from eventstore import lookups, records
from eventstore.copies.copying import stored
from eventstore.errors import ConflictError, InvalidInputError
from eventstore.events import Head
from eventstore.log import Log
from eventstore.points import Point
from eventstore.projections.memory.traits import check_choice
from eventstore.projections.memory.view import MemoryView, check_view, reading_of
from eventstore.store import EventStore, log_of
from eventstore.tools.exporters.to_json import to_json
from eventstore.tools.exporters.to_qgc import to_qgc
from eventstore.tools.exporters.to_ring import to_ring
from eventstore.tools.exporters.to_trmm import to_trmm
from eventstore.tools.file_output import check_store_target, write_file
from eventstore.tools.formats import ARCHIVE, CONTINUITY, EXPORTED, JSON, QGC, TRMM, archive

_SUFFIXES = {".trmm": TRMM, ".smd": CONTINUITY, ".qgc": QGC}


class ExportResult(msgspec.Struct, frozen=True):
    """`exported` counts entries, snapshots, steps or events. `losses` says what the format cut or left out."""

    format: str
    namespace: str | None
    point: Point
    exported: int
    losses: list[str]


def export_file(
    source: MemoryView | EventStore,
    path: str | os.PathLike[str],
    format: str | None = None,
    *,
    capacity: int | None = None,
    trace: str | None = None,
) -> ExportResult:
    """Write a memory or a view as "json", "trmm", "continuity" or "qgc1", or a whole store as an "archive".

    By default a memory is JSON, unless the name ends in .trmm, .smd or .qgc. `capacity` is that of a continuity ring.
    `trace` names the one for QGC1, by default the last. The file is private to its owner.
    """
    if format is None and isinstance(source, MemoryView):
        format = _SUFFIXES.get(os.path.splitext(path)[1].lower())
    content, result = export_content(source, format, capacity, trace)
    check_store_target(path, source, "An export")
    write_file(path, content)
    return result


def export_content(
    source: MemoryView | EventStore, format: str | None, capacity: int | None, trace: str | None
) -> tuple[Iterable[bytes], ExportResult]:
    format = check_choice(format or (ARCHIVE if isinstance(source, EventStore) else JSON), EXPORTED, "format")
    for option, value, owner in ("capacity", capacity, CONTINUITY), ("trace", trace, QGC):
        if value is not None and format != owner:
            raise InvalidInputError(f"Only the {owner} format has a {option}.")
    if isinstance(source, EventStore) != (format == ARCHIVE):
        raise InvalidInputError("An archive is of a whole store, and every other format is of one Memory.")
    if isinstance(source, EventStore):
        point = source.point()
        return _archive(log_of(source), point.seq), ExportResult(format, None, point, point.seq, [])
    reading = reading_of(check_view(source).at(None))
    if format == CONTINUITY:
        content, exported, losses = to_ring(reading, capacity)
    elif format == QGC:
        content, exported, losses = to_qgc(reading, trace)
    else:
        content, exported, losses = to_trmm(reading) if format == TRMM else to_json(reading)
    return [content], ExportResult(format, reading.namespace, reading.point, exported, losses)


def _archive(log: Log, until: int) -> Iterator[bytes]:
    head = Head(until, log.read(lookups.event_at, until).hash) if until else records.EMPTY
    yield from archive.encode(log.backend.log_id, head, stored(log, 0, until))
    if log.last_erasure() > until:
        raise ConflictError("Events were erased while the archive was being written. Export it again.")
