"""`import_file`: a file is read and checked to its end, and only then is what the namespace lacks appended."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from io import TextIOWrapper
from itertools import chain, islice
from typing import BinaryIO

import msgspec

from eventstore.backends.files import refusals
from eventstore.errors import InvalidInputError
from eventstore.events import Head
from eventstore.log import Log
from eventstore.names import DEFAULT_NAMESPACE
from eventstore.projections.memory.committing import require_writer
from eventstore.projections.memory.traits import check_choice
from eventstore.projections.memory.writes import Writer, make_writer
from eventstore.store import EventStore, check_path, log_of, secret_of
from eventstore.tools.formats import (
    ARCHIVE,
    CHAT,
    CONTINUITY,
    IMPORTED,
    JSON,
    QGC,
    TRMM,
    archive,
    memory_json,
    qgc,
    ring,
    trmm,
)
from eventstore.tools.importers.chat import ChatSource
from eventstore.tools.importers.chat_file import ChatFile
from eventstore.tools.importers.from_archive import ArchiveSource
from eventstore.tools.importers.from_json import JsonSource
from eventstore.tools.importers.from_qgc import QgcSource
from eventstore.tools.importers.from_ring import RingSource
from eventstore.tools.importers.from_trmm import TrmmSource
from eventstore.tools.importers.sources import Source
from eventstore.tools.json_input import read_documents
from eventstore.usage import Progress

_OPENING_BYTES = 64


class ImportResult(msgspec.Struct, frozen=True):
    """The counts are of entries, snapshots or steps. `notes` says, in sentences, what was left out or needs a look."""

    format: str
    namespace: str
    run: str
    dry_run: bool
    added: int
    already_present: int
    notes: list[str]


def import_file(
    store: EventStore,
    path: str | os.PathLike[str],
    namespace: str = DEFAULT_NAMESPACE,
    *,
    format: str | None = None,
    dry_run: bool = False,
    conversation: str | None = None,
    actor: str | None = None,
    run: str | None = None,
    reason: str | None = None,
    progress: Progress | None = None,
) -> ImportResult:
    """Import a file of the format "chat", "json", "trmm", "continuity" or "qgc1", which by default is detected.

    `conversation` names a chat file's conversation, if the file does not. The import is one `run`, new by default.
    """
    log, writer = log_of(store), import_writer(namespace, actor=actor, run=run, reason=reason)
    with read_source(os.fspath(path), format, conversation, None) as source:
        return import_source(log, source, writer, dry_run, progress)


def import_archive(
    path: str | os.PathLike[str],
    archive: str | os.PathLike[str],
    *,
    secret: bytes | str | None = None,
    progress: Progress | None = None,
) -> Head:
    """Make a new store at `path` with an archive's log, whole or not at all. With `secret`, its seals are checked."""
    with read_source(os.fspath(archive), ARCHIVE, None, None) as source:
        assert isinstance(source, ArchiveSource)
        return source.create(check_path(path), secret_of(secret), progress)


def import_writer(namespace: str, *, actor: str | None, run: str | None, reason: str | None) -> Writer:
    return make_writer(namespace, actor, f"import-{uuid.uuid4().hex[:12]}" if run is None else run, reason)


def import_source(log: Log, source: Source, writer: Writer, dry_run: bool, progress: Progress | None) -> ImportResult:
    log.read(require_writer, writer, log.seq(None))
    added, present, notes = source.add(log, writer, dry_run, progress)
    return ImportResult(source.format, writer.namespace, str(writer.run), dry_run, added, present, notes)


@contextmanager
def read_source(
    path: str | None, format: str | None, conversation: str | None, progress: Progress | None
) -> Iterator[Source]:
    """Read and check a file or, with no path, standard input."""
    if format is not None:
        check_choice(format, IMPORTED, "format")
    name = "standard input" if path is None else path
    with ExitStack() as stack:
        with _explained(name, format):
            source = _read(stack.enter_context(_seekable(path)), format, conversation, progress, stack)
            if conversation is not None and source.format != CHAT:
                raise InvalidInputError(f"Its format is {source.format}, and only a chat's conversation can be named.")
        with _explained(name, format) if isinstance(source, ArchiveSource) else nullcontext():  # It is read later.
            yield source


@contextmanager
def _explained(name: str, format: str | None) -> Iterator[None]:
    try:
        with refusals(f"read {name}"):
            yield
    except UnicodeDecodeError:
        what = "UTF-8 text" if format else "UTF-8 text, a TRMM or QGC1 file, or a continuity region"
        raise InvalidInputError(f"Cannot import {name}. It is not {what}. If it is text, save it as UTF-8.") from None
    except InvalidInputError as error:
        raise InvalidInputError(f"Cannot import {name}. {error}") from None


@contextmanager
def _seekable(path: str | None) -> Iterator[BinaryIO]:
    with open(0 if path is None else path, "rb", closefd=path is not None) as file:
        if file.seekable():
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy


def _read(
    file: BinaryIO, format: str | None, conversation: str | None, progress: Progress | None, stack: ExitStack
) -> Source:
    start, opening, size = file.tell(), file.read(_OPENING_BYTES), os.fstat(file.fileno()).st_size
    file.seek(start)
    if format == TRMM or (format is None and trmm.looks_like(opening)):
        return TrmmSource(trmm.decode(_read_whole(file, trmm.MAX_FILE_BYTES)))
    if format == CONTINUITY or (format is None and ring.looks_like(opening)):
        return RingSource(ring.decode(_read_whole(file, ring.MAX_FILE_BYTES)))
    if format == QGC or (format is None and qgc.looks_like(opening)):
        return QgcSource(qgc.decode(_read_whole(file, qgc.MAX_FILE_BYTES)))
    documents = read_documents(stack.enter_context(TextIOWrapper(file, encoding="utf-8-sig")))
    first = list(islice(documents, 1))
    document = first[0][1] if first else None
    if format == ARCHIVE or (format is None and archive.looks_like(document)):
        return ArchiveSource(document, documents)
    if format == JSON or (format is None and memory_json.looks_like(document)):
        memory = memory_json.decode(document)
        if next(documents, None):
            raise InvalidInputError("It holds more than one JSON document. Import each memory by itself.")
        return JsonSource(memory)
    chat = ChatFile(chain(first, documents), conversation, progress and (lambda: progress(file.tell(), size)))
    return ChatSource(stack.enter_context(chat))


def _read_whole(file: BinaryIO, most_bytes: int) -> bytes:
    content = file.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise InvalidInputError(f"It has more than {most_bytes:,} bytes, which is the limit for its format.")
    return content
