"""Exporting a namespace with all below it, as of one point, or a whole store."""

import os
from collections.abc import Callable, Iterable, Iterator

import msgspec

from eventstore.errors import ConflictError, InvalidInputError
from eventstore.format import records
from eventstore.format.events import Head
from eventstore.log.copy import read_records
from eventstore.log.points import Point
from eventstore.log.txn import ReadTxn
from eventstore.log.view import LogView
from eventstore.projections.entries import system_events
from eventstore.projections.entries.attributes import check_choice
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import MESSAGE, PUT, TRACE
from eventstore.projections.memory.view import MemoryView, check_view, reader_of
from eventstore.store import EventStore, log_of
from eventstore.tools.formats import archive
from eventstore.tools.formats.continuity_region import to_ring
from eventstore.tools.formats.memory_json.export_history import to_history
from eventstore.tools.formats.memory_json.export_state import to_json
from eventstore.tools.formats.qgc1 import to_qgc
from eventstore.tools.formats.readable.csv import to_csv
from eventstore.tools.formats.readable.markdown import to_markdown
from eventstore.tools.formats.subtree import OWN, THREAD, WHOLE_STORE, Subtree
from eventstore.tools.formats.trmm import to_trmm
from eventstore.tools.present.format_names import ARCHIVE, BINARY, CONTINUITY, CSV, EXPORTED, JSON, MARKDOWN, QGC, TRMM
from eventstore.tools.present.wording import count
from eventstore.tools.textio.atomic_write import check_store_target, write_file

_SUFFIXES = {".trmm": TRMM, ".smd": CONTINUITY, ".qgc": QGC, ".md": MARKDOWN, ".markdown": MARKDOWN, ".csv": CSV}
_MAX_CHILDREN_NAMED = 3

__all__ = ["ExportResult", "export_file"]


class ExportResult(msgspec.Struct, frozen=True):
    """The outcome of an export.

    `exported` counts entries, snapshots, steps, events or rows. `losses` says what the format cut or left out.
    `children` are the namespaces below `namespace` that the file covers. `namespace` is None for a whole store.
    """

    format: str
    namespace: str | None
    point: Point
    exported: int
    losses: list[str]
    children: list[str] = []


def export_file(
    source: MemoryView | EventStore,
    path: str | os.PathLike[str],
    format: str | None = None,
    *,
    history: bool = False,
    capacity: int | None = None,
    trace: str | None = None,
) -> ExportResult:
    """Write a memory or a view, with all namespaces below it, or a whole store, to a file that only its owner can read.

    For a memory the format is "json", unless the name ends in .md ("markdown"), .csv, .trmm, .smd ("continuity") or
    .qgc ("qgc1"). The last three hold one namespace. With `history`, the others also hold every earlier version,
    delete and revert. `capacity` is that of a continuity ring. `trace` names the trace for QGC1, by default the last.

    A store is written as an "archive", which keeps its seqs and hashes. With `history` it is written as "json" instead:
    every namespace and tag, which `import_file` adds to another store under the same names.
    """
    if format is None and isinstance(source, MemoryView):
        format = _SUFFIXES.get(os.path.splitext(path)[1].lower())
    content, result = export_content(source, format, history, capacity, trace)
    check_store_target(path, source, "An export")
    write_file(path, content)
    return result()


def export_content(
    source: MemoryView | EventStore, format: str | None, history: bool, capacity: int | None, trace: str | None
) -> tuple[Iterable[bytes], Callable[[], ExportResult]]:
    """Return the file's bytes as a lazy iterable, and a function that gives the result once they have been read."""
    is_store = isinstance(source, EventStore)
    format = check_choice(format or (ARCHIVE if is_store and not history else JSON), EXPORTED, "format")
    for option, value, owner in ("capacity", capacity, CONTINUITY), ("trace", trace, QGC):
        if value is not None and format != owner:
            raise InvalidInputError(f"Only the {owner} format has a {option}.")
    if is_store != (format == ARCHIVE) and not (is_store and format == JSON and history):
        raise InvalidInputError(
            "A whole store is exported as an archive, or as JSON with history. A Memory takes any format but archive."
        )
    if history and format in BINARY:
        raise InvalidInputError(f"The {format} format cannot hold history. Choose {JSON}, {MARKDOWN} or {CSV}.")
    if isinstance(source, EventStore):
        log = log_of(source).view()
        point = log.point()
        if format == ARCHIVE:
            return _archive(log, point.seq), lambda: ExportResult(format, None, point, point.seq, [])
        reader = EntryReader(log, WHOLE_STORE, point)
    else:
        reader = reader_of(check_view(source).at(None))
    subtree = Subtree(reader)
    if format in BINARY:
        content, exported, losses = _binary(reader, format, capacity, trace)
        losses += _binary_losses(subtree, format)
        return [content], lambda: ExportResult(format, reader.namespace, reader.point, exported, losses)
    return _text(subtree, format, history), lambda: ExportResult(
        format, reader.namespace or None, reader.point, subtree.exported, subtree.losses(), subtree.children()
    )


def _text(subtree: Subtree, format: str, history: bool) -> Iterator[bytes]:
    if format == JSON:
        yield from to_history(subtree) if history else to_json(subtree)
    else:
        yield from (to_markdown if format == MARKDOWN else to_csv)(subtree, history)
    subtree.require_no_erasure()


def _binary(reader: EntryReader, format: str, capacity: int | None, trace: str | None) -> tuple[bytes, int, list[str]]:
    if format == CONTINUITY:
        return to_ring(reader, capacity)
    return to_qgc(reader, trace) if format == QGC else to_trmm(reader)


def _binary_losses(subtree: Subtree, format: str) -> list[str]:
    """Report the parts of the subtree that a binary format cannot hold."""
    root, losses = subtree.root.namespace, []
    held = {TRMM: "the two windows", CONTINUITY: "snapshots", QGC: "one trace"}[format]
    counts = {
        "written value": 0 if format == TRMM else subtree.has(root, PUT, MESSAGE),
        "scheduled version": len(subtree.scheduled_entries(root)) if format == TRMM else 0,
        "snapshot": 0 if format == CONTINUITY else subtree.has(root, system_events.SNAPSHOT),
        "trace step": 0 if format == QGC else subtree.has(root, TRACE),
        "other event": subtree.has(root, THREAD, OWN),
    }
    if found := [count(number, noun) for noun, number in counts.items() if number]:
        losses.append(f"Left out {', '.join(found)}: the {format} format holds only {held}.")
    if children := subtree.children():
        names = ", ".join(children[:_MAX_CHILDREN_NAMED]) + (" and more" if len(children) > _MAX_CHILDREN_NAMED else "")
        losses.append(f"Left out {count(len(children), 'namespace')} below {root}, which JSON holds: {names}.")
    return losses


def _archive(log: LogView, until: int) -> Iterator[bytes]:
    """Yield an archive of the log up to a seq. It raises at the end if events were erased in the meantime."""
    head = Head(until, log.event(until).hash) if until else records.EMPTY_HEAD
    yield from archive.encode(log.read(ReadTxn.store_format), log.log_id, head, read_records(log, 0, until))
    if log.last_erasure() > until:
        raise ConflictError("Events were erased while the archive was being written. Export it again.")
