"""`import_file`: a file is read and checked to its end, and only then is what the namespace lacks appended."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import BinaryIO

import msgspec

from eventstore.backends.files import refusals
from eventstore.errors import InvalidInputError
from eventstore.events import Head
from eventstore.log import Log
from eventstore.names import DEFAULT_NAMESPACE
from eventstore.progress import Progress
from eventstore.projections.memory.committing import require_writer
from eventstore.projections.memory.traits import check_choice
from eventstore.projections.memory.writes import Writer, make_writer
from eventstore.store import EventStore, log_of, secret_of
from eventstore.tools.formats import ARCHIVE, CHAT, IMPORTED, MEM0
from eventstore.tools.importers.checking import BadRecords
from eventstore.tools.importers.detection import Choices, Opener
from eventstore.tools.importers.from_archive import ArchiveSource
from eventstore.tools.importers.sources import Source


class ImportResult(msgspec.Struct, frozen=True):
    """The counts are of entries, snapshots or steps. `notes` says, in sentences, what was left out or needs a look.

    `skipped` counts the bad records, and `faults` has the place and the cause for each of the first 1,000.
    """

    format: str
    namespace: str
    run: str
    dry_run: bool
    added: int
    already_present: int
    notes: list[str]
    skipped: int
    faults: list[str]


def import_file(
    store: EventStore,
    path: str | os.PathLike[str],
    namespace: str = DEFAULT_NAMESPACE,
    *,
    format: str | None = None,
    dry_run: bool = False,
    skip_bad: bool = False,
    conversation: str | None = None,
    user: str | None = None,
    actor: str | None = None,
    run: str | None = None,
    reason: str | None = None,
    progress: Progress | None = None,
) -> ImportResult:
    """Import a file, whose `format` by default is detected. The import is one `run`, new by default.

    The formats are "chat", "chatgpt", "facts", "mcp", "mem0", "json", "trmm", "continuity" and "qgc1". A bad record
    refuses the file, unless `skip_bad`. `conversation` names a chat file's conversation, if the file does not, and
    `user` picks one user's memories from a file of mem0.
    """
    log, writer = log_of(store), import_writer(namespace, actor=actor, run=run, reason=reason)
    choices = Choices(format=format, conversation=conversation, user=user, skip_bad=skip_bad)
    with read_source(os.fspath(path), choices, None) as (source, bad):
        return import_source(log, source, bad, writer, dry_run, progress)


def import_archive(
    path: str | os.PathLike[str],
    archive: str | os.PathLike[str],
    *,
    secret: bytes | str | None = None,
    progress: Progress | None = None,
) -> Head:
    """Make a new store at `path` with an archive's log, whole or not at all. With `secret`, its seals are checked."""
    with read_source(os.fspath(archive), Choices(format=ARCHIVE), None) as (source, _):
        assert isinstance(source, ArchiveSource)
        return source.create(path, secret_of(secret), progress)


def import_writer(namespace: str, *, actor: str | None, run: str | None, reason: str | None) -> Writer:
    return make_writer(namespace, actor, f"import-{uuid.uuid4().hex[:12]}" if run is None else run, reason)


def import_source(
    log: Log, source: Source, bad: BadRecords, writer: Writer, dry_run: bool, progress: Progress | None
) -> ImportResult:
    log.read(require_writer, writer, log.seq(None))
    added, present, notes = source.add(log, writer, dry_run, progress)
    return ImportResult(
        source.format, writer.namespace, str(writer.run), dry_run, added, present, notes, bad.count, bad.faults
    )


@contextmanager
def read_source(path: str | None, choices: Choices, progress: Progress | None) -> Iterator[tuple[Source, BadRecords]]:
    """Read and check a file or, with no path, standard input."""
    if choices.format is not None:
        check_choice(choices.format, IMPORTED, "format")
    name = "standard input" if path is None else path
    with ExitStack() as stack:
        opener = Opener(choices, progress, stack)
        with _explained(name):
            if path and os.path.isdir(path):
                source = opener.folder(path)
            else:
                source = opener.file(stack.enter_context(_seekable(path)))
            if choices.conversation is not None and source.format != CHAT:
                raise InvalidInputError(f"Its format is {source.format}, and only a chat's conversation can be named.")
            if choices.user is not None and source.format != MEM0:
                raise InvalidInputError(f"Its format is {source.format}, and only from mem0's can a user be picked.")
        with _explained(name) if isinstance(source, ArchiveSource) else nullcontext():  # It is read later.
            yield source, opener.bad


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        with refusals(f"read {name}"):
            yield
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
