"""A whole log as JSON Lines, with its hashes and seals. docs/format.md says what the records hold.

{"format": "eventstore.archive", "version": 1, "log_id": ..., "seq": the last, "hash": the last}
{"seq": 1, "hash": ..., "record": the record in base64}
"""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import msgspec

from eventstore import records
from eventstore.copies.copying import Stored
from eventstore.errors import IntegrityError, InvalidInputError
from eventstore.events import Head
from eventstore.tools.text_input import Record

NAME = "eventstore.archive"
VERSION = 1


class Header(msgspec.Struct, frozen=True):
    format: str
    version: int
    log_id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    seq: int
    hash: str


class _Line(msgspec.Struct, frozen=True):
    seq: int
    hash: str
    record: bytes


def looks_like(document: Any) -> bool:
    return type(document) is dict and document.get("format") == NAME


def encode(log_id: str, head: Head, found: Iterable[Stored]) -> Iterator[bytes]:
    yield msgspec.json.encode(Header(NAME, VERSION, log_id, head.seq, head.hash.hex())) + b"\n"
    for event, record in found:
        yield msgspec.json.encode(_Line(event.seq, event.hash.hex(), record)) + b"\n"


def decode_header(document: Any) -> Header:
    if not looks_like(document):
        raise InvalidInputError(f'It is no archive: those begin with an object that has "format": "{NAME}".')
    if document.get("version") != VERSION:
        raise InvalidInputError(
            f"It is version {document.get('version')!r:.20} of the archive, and this release reads {VERSION}."
        )
    try:
        return msgspec.convert(document, Header)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"Its first line is damaged: {error}.") from None


def decode_records(header: Header, lines: Iterable[Record]) -> Iterator[Stored]:
    head = records.EMPTY
    for found in lines:
        if found.fault:
            raise InvalidInputError(found.fault)
        try:
            line = msgspec.convert(found.value, _Line)
            event = records.decode_record(head.seq + 1, line.record)
            if (line.seq, line.hash, event.prev_hash) != (event.seq, event.hash.hex(), head.hash):
                raise records.damaged(event.seq, "does not follow from the line before, or is not what its line says")
        except (msgspec.ValidationError, IntegrityError) as error:
            raise InvalidInputError(f"{found.place} is damaged: {str(error).rstrip('.')}.") from None
        yield event, line.record
        head = Head(event.seq, event.hash)
    if (head.seq, head.hash.hex()) != (header.seq, header.hash):
        raise InvalidInputError(
            f"It ends at event {head.seq:,}, and not with the event {header.seq:,} that its first line names."
        )
