"""The archive format: a whole log as JSON Lines, with its hashes and seals.

A header is followed by one line for each event. docs/format.md describes the records.

{"format": "eventstore.archive", "version": the store's format, "log_id": ..., "seq": the last, "hash": the last}
{"seq": 1, "hash": ..., "record": the record in base64}
"""

import os
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, NoReturn

import msgspec

from eventstore import EventStore, promote
from eventstore.admin.restore import ArchivedLog, check_restore, restore
from eventstore.errors import IntegrityError, InvalidInputError
from eventstore.format import records
from eventstore.format.events import Head
from eventstore.format.records import FIRST_FORMAT, NEWEST_FORMAT
from eventstore.location import check_path
from eventstore.log.log import Log
from eventstore.log.scan import EventAndRecord, checked_records
from eventstore.log.seals import Secret
from eventstore.projections.entries.writer import EntryWriter
from eventstore.store import address_of
from eventstore.tools.present.format_names import ARCHIVE
from eventstore.tools.textio.records import Record
from eventstore.tools.textio.temp_db import open_temp_db
from eventstore.util.reporting import Progress, inform
from eventstore.util.temporary import temporary_path, temporary_scope

NAME = "eventstore.archive"


class ArchiveHeader(msgspec.Struct, frozen=True):
    """An archive's first line: the log's id, and the seq and hash of its last event."""

    format: str
    version: int
    log_id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    seq: int
    hash: str


class _ArchiveLine(msgspec.Struct, frozen=True):
    seq: int
    hash: str
    record: bytes


def looks_like(document: Any) -> bool:
    return type(document) is dict and document.get("format") == NAME


def encode(log_format: int, log_id: str, head: Head, found: Iterable[EventAndRecord]) -> Iterator[bytes]:
    yield msgspec.json.encode(ArchiveHeader(NAME, log_format, log_id, head.seq, head.hash.hex())) + b"\n"
    for event, record in found:
        yield msgspec.json.encode(_ArchiveLine(event.seq, event.hash.hex(), record)) + b"\n"


def decode_header(document: Any) -> ArchiveHeader:
    if not looks_like(document):
        raise InvalidInputError(f'It is not an archive, which begins with an object that has "format": "{NAME}".')
    if document.get("version") not in (FIRST_FORMAT, NEWEST_FORMAT):
        raise InvalidInputError(
            f"It is version {document.get('version')!r:.20} of the archive, and this release reads up to "
            f"{NEWEST_FORMAT}."
        )
    try:
        return msgspec.convert(document, ArchiveHeader)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise InvalidInputError(f"Its first line is damaged: {error}.") from None


def decode_records(header: ArchiveHeader, lines: Iterable[Record]) -> Iterator[EventAndRecord]:
    """Yield the events on the lines after the header, checked. An error names the damaged line."""
    head, place, line = records.EMPTY_HEAD, "", _ArchiveLine(0, "", b"")

    def parse_lines() -> Iterator[tuple[int, bytes]]:
        nonlocal place, line
        for found in lines:
            if found.fault:
                raise InvalidInputError(found.fault)
            place = found.location
            line = msgspec.convert(found.value, _ArchiveLine)
            yield line.seq, line.record

    try:
        for event, record in checked_records(parse_lines(), 0, 0):  # The end is compared with the header below.
            if (line.seq, line.hash) != (event.seq, event.hash.hex()):
                raise records.damage_error(event.seq, "is not what its line says")
            yield event, record
            head = Head(event.seq, event.hash)
    except (msgspec.ValidationError, UnicodeEncodeError, IntegrityError) as error:
        problem = error.problem if isinstance(error, IntegrityError) else str(error)
        raise InvalidInputError(f"{place} is damaged: {problem.rstrip('.')}.") from None
    if (head.seq, head.hash.hex()) != (header.seq, header.hash):
        raise InvalidInputError(
            f"It ends at event {head.seq:,}, and not with the event {header.seq:,} that its first line names."
        )


class ArchiveSource:
    """An archive that is being imported.

    Unlike other sources, it becomes a store of its own, and is checked while that store is written.
    """

    format = ARCHIVE

    def __init__(self, first: Any, rest: Iterable[Record]) -> None:
        self._header, self._rest = decode_header(first), rest

    def add(self, log: Log, writer: EntryWriter, dry_run: bool, progress: Progress | None) -> NoReturn:
        raise InvalidInputError("It is an archive, which becomes a store of its own: use import_archive.")

    @temporary_scope()
    def create(self, path: str | os.PathLike[str], secret: Secret | None, progress: Progress | None) -> Head:
        """Restore the archive as a new store. For a URL, it is restored to a folder, backed up there, and promoted."""
        if address_of(path) is None:
            restore(self._log, check_path(path), secret, progress)
            inform("Imported an archive of %d events.", self._head.seq)
            return self._head
        folder, key = temporary_path("import"), secret.material if secret else None
        self.create(folder, secret, progress)
        with EventStore(folder, readonly=True, secret=key) as store:
            store.backup(path)
        promote(path, secret=key)
        return self._head

    def check(self, secret: Secret | None, progress: Progress | None) -> Head:
        """Verify the archive without creating a store, in bounded memory. Even a kill leaves no file behind."""
        with open_temp_db() as database:
            check_restore(self._log, database, secret, progress)
        return self._head

    @property
    def _head(self) -> Head:
        return Head(self._header.seq, bytes.fromhex(self._header.hash))

    @property
    def _log(self) -> ArchivedLog:
        return ArchivedLog(self._header.log_id, self._header.seq, decode_records(self._header, self._rest))
