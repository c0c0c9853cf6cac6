"""Importing files. A file is read and checked to its end, and then the records that the store lacks are appended."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import BinaryIO

import msgspec

from eventstore.errors import InvalidInputError, NotAWriterError
from eventstore.format.events import Head
from eventstore.format.validate import DEFAULT_NAMESPACE
from eventstore.log.log import Log
from eventstore.projections.entries.attributes import check_choice
from eventstore.projections.entries.preconditions import require_writer
from eventstore.projections.entries.writer import EntryWriter, make_writer
from eventstore.store import EventStore, log_of, secret_of
from eventstore.tools.formats.archive import ArchiveSource
from eventstore.tools.formats.detection import ImportOptions, SourceOpener
from eventstore.tools.formats.memory_json.import_history import HistorySource
from eventstore.tools.formats.qgc1 import check_qgc
from eventstore.tools.formats.qgc1_checks import QgcReport
from eventstore.tools.formats.sqlite.snapshot import open_keeping_locks
from eventstore.tools.formats.sqlite.source import SqliteSource
from eventstore.tools.ingest.record_checks import BadRecords
from eventstore.tools.ingest.source import Source
from eventstore.tools.present.format_names import ARCHIVE, CHAT, FACTS, IMPORTED, MEM0
from eventstore.tools.textio.typed_dates import DATE_ORDERS
from eventstore.util.fs import translate_os_errors
from eventstore.util.reporting import Progress, inform

__all__ = ["ImportResult", "QgcReport", "check_qgc", "import_archive", "import_file"]


class ImportResult(msgspec.Struct, frozen=True):
    """The outcome of an import.

    `added` and `already_present` count entries, checkpoints, snapshots, steps or events. `notes` says what was left out
    or needs attention. `skipped` counts the bad records, and `faults` has the location and the cause of each of the
    first 1,000. `run` is None for an export with history. `namespace` is None for one of a whole store, and for an
    SQLite file that went to two adapters' default roots.
    """

    format: str
    namespace: str | None
    run: str | None
    dry_run: bool
    added: int
    already_present: int
    notes: list[str]
    skipped: int
    faults: list[str]


def import_file(
    store: EventStore,
    path: str | os.PathLike[str],
    namespace: str | None = None,
    *,
    format: str | None = None,
    dry_run: bool = False,
    skip_bad: bool = False,
    conversation: str | None = None,
    user: str | None = None,
    date_order: str | None = None,
    actor: str | None = None,
    run: str | None = None,
    reason: str | None = None,
    progress: Progress | None = None,
) -> ImportResult:
    """Import a file into a namespace, and return what was added.

    The `format` is detected by default. It is one of "chat", "chatgpt", "claude", "claude-code", "facts", "mcp",
    "mem0", "sqlite", "json", "trmm", "continuity" and "qgc1". The import is one `run`, a new one by default. A bad
    record refuses the file, unless `skip_bad` is set. `conversation` names a chat file's conversation if the file does
    not, and `user` picks one user's memories from a mem0 file. `date_order` is "dmy", "mdy" or "ymd", and says how to
    read dates such as 01/02/2024 in a table of facts.

    Without a `namespace`, it is "default". For the SQLite file of a framework it is the root of the adapter that will
    read the data, and by default that adapter's own: "langgraph" or "agents".

    The namespaces of a JSON export go below `namespace`, and its events keep their own actor, run and reason. An export
    with history holds only events, so it takes no `run` or `reason`. If it is of a whole store, its namespaces keep
    their names, and it takes no `namespace` either.
    """
    log, writer = log_of(store), import_writer(namespace, actor=actor, run=run, reason=reason)
    options = ImportOptions(
        format=format,
        conversation=conversation,
        user=user,
        date_order=date_order,
        skip_bad=skip_bad,
        namespace=namespace,
        run=run,
        reason=reason,
    )
    with read_source(os.fspath(path), options, None) as (source, bad):
        return import_source(log, source, bad, writer, dry_run, progress)


def import_archive(
    path: str | os.PathLike[str],
    archive: str | os.PathLike[str],
    *,
    secret: bytes | str | None = None,
    progress: Progress | None = None,
) -> Head:
    """Restore an archive as a new store at `path`, whole or not at all. With `secret`, its seals are checked."""
    with read_source(os.fspath(archive), ImportOptions(format=ARCHIVE), None) as (source, _):
        assert isinstance(source, ArchiveSource)
        return source.create(path, secret_of(secret), progress)


def import_writer(namespace: str | None, *, actor: str | None, run: str | None, reason: str | None) -> EntryWriter:
    """Return the writer for an import. Its run gets a new name unless one is given."""
    run = f"import-{uuid.uuid4().hex[:12]}" if run is None else run
    return make_writer(DEFAULT_NAMESPACE if namespace is None else namespace, actor, run, reason)


def import_source(
    log: Log, source: Source, bad: BadRecords, writer: EntryWriter, dry_run: bool, progress: Progress | None
) -> ImportResult:
    """Append what the store lacks of a checked file, if the writer may write to the namespace."""
    run = None if isinstance(source, HistorySource) else writer.run
    namespace = None if isinstance(source, HistorySource) and source.is_whole_store else writer.namespace
    if isinstance(source, SqliteSource):
        writer = msgspec.structs.replace(writer, namespace=source.roots[0])
        namespace = writer.namespace if len(source.roots) == 1 else None
    try:
        if namespace is not None:
            log.view().read(lambda txn: require_writer(txn, writer, txn.last_seq()))
    except NotAWriterError:  # The first import of the same file may have set the list of allowed writers.
        added, present, notes = source.add(log, writer, True, None)
        if added or not present:
            raise
    else:
        added, present, notes = source.add(log, writer, dry_run, progress)
    if not dry_run:
        inform(
            "Imported a file of the format %s: %d added, %d already present, %d skipped.",
            source.format,
            added,
            present,
            bad.count,
        )
    return ImportResult(source.format, namespace, run, dry_run, added, present, notes, bad.count, bad.faults)


@contextmanager
def read_source(
    path: str | None, options: ImportOptions, progress: Progress | None
) -> Iterator[tuple[Source, BadRecords]]:
    """Read and check a file, or standard input if `path` is None. Yield its source and its bad records."""
    if options.format is not None:
        check_choice(options.format, IMPORTED, "format")
    if options.date_order is not None:
        check_choice(options.date_order, DATE_ORDERS, "date order")
    name = "standard input" if path is None else path
    with ExitStack() as stack:
        opener = SourceOpener(options, progress, stack)
        with _naming_errors(name):
            if path and os.path.isdir(path):
                source = opener.folder(path)
            else:
                source = opener.file(*stack.enter_context(_seekable(path)))
            if options.conversation is not None and source.format != CHAT:
                raise InvalidInputError(f"Its format is {source.format}, but only a chat's conversation can be named.")
            if options.date_order is not None and source.format != FACTS:
                raise InvalidInputError(f"Its format is {source.format}, but only facts take a date order.")
            if options.user is not None and source.format != MEM0:
                raise InvalidInputError(
                    f"Its format is {source.format}, but a user can be picked only from a mem0 file."
                )
        with _naming_errors(name) if isinstance(source, ArchiveSource) else nullcontext():  # An archive is read later.
            yield source, opener.bad


@contextmanager
def _naming_errors(name: str) -> Iterator[None]:
    """Put the file's name into each error that is raised while it is read."""
    try:
        with translate_os_errors(f"read {name}"):
            yield
    except InvalidInputError as error:
        raise InvalidInputError(f"Cannot import {name}. {error}") from None
    except MemoryError:
        raise InvalidInputError(f"Cannot import {name}. One of its records does not fit into memory.") from None


@contextmanager
def _seekable(path: str | None) -> Iterator[tuple[BinaryIO, str | None]]:
    """Open a file or standard input, and yield it with its path.

    A pipe is copied to a temporary file, which has no path, since detection reads the start twice.
    """
    with open(0, "rb", closefd=False) if path is None else open_keeping_locks(path) as file:
        if file.seekable():
            yield file, path
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy, None
