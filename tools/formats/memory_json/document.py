"""The schema of the JSON export, which people can read and edit.

Version 1 holds the current entries of one namespace, by stratum. Version 2 adds scheduled versions, stated dates,
metadata, other events and the namespaces below it. An export with history is an array instead: a `HistoryHeader`, and
then a record for each event.
"""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import UNSET, Meta, UnsetType

from eventstore.errors import InvalidInputError
from eventstore.projections.entries.attributes import FACT, STATED
from eventstore.projections.entries.reader import EntryReader
from eventstore.tools.formats import trmm
from eventstore.tools.formats.memory_json.event_records import EventRecord
from eventstore.tools.present.json_values import decode_tagged
from eventstore.tools.textio.json_limits import EXPORT_NAME, within_memory
from eventstore.util.times import format_us

T = TypeVar("T")

NAME = EXPORT_NAME
PLAIN_VERSION, VERSION = 1, 2
OUT_OF_MEMORY = (
    "An export without history is imported at once, and this one is past the limit of this process's memory. "
    "Export its namespaces one by one, or with history, which is read as a stream."
)

_Seq = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class _Fields(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The base of the export's objects. It refuses unknown fields, so that a misspelled one is not silently dropped."""


class Origin(_Fields):
    """Where an entry was first imported from. The numbers are a TRMM record's, and `fields` are mem0's or ChatGPT's."""

    format: str
    relevance: Annotated[float, Meta(ge=0, le=trmm.MAX_COUNT / trmm.RELEVANCE_SCALE)] | UnsetType = UNSET
    uses: Annotated[int, Meta(ge=0, le=trmm.MAX_USES)] | UnsetType = UNSET
    timestamp: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | UnsetType = UNSET
    content: Annotated[bytes, Meta(max_length=trmm.CONTENT_BYTES)] | UnsetType = UNSET
    fields: dict[str, Any] | UnsetType = UNSET


class _Written(_Fields, kw_only=True):
    """The fields that items and messages share."""

    metadata: dict[str, Any] | None = None
    conversation: str | None = None
    origin: Origin | None = None
    seq: _Seq | None = None
    actor: str | None = None
    reason: str | None = None


class Item(_Written):
    """One version of a key.

    Without `expires_at` it gets the TTL of its stratum, and with null it never expires. `created_seq` is the seq of the
    key's first version, which keeps the MCP graph in order. `written_at` is present if `valid_from` is a date that the
    writer stated, and not just the time of the write. `embed` and `item` are as in `Entry`.
    """

    key: str
    value: Any
    kind: str = FACT
    grade: str = STATED
    weight: float | None = None
    probe: str | None = None
    valid_from: str | None = None
    valid_until: str | None = None
    expires_at: str | UnsetType | None = UNSET
    sources: list[int] = []
    created_seq: int | None = None
    written_at: str | None = None
    embed: list[str] | None = None
    item: dict[str, Any] | None = None


class Message(_Written):
    message: dict[str, Any]
    timestamp: str | None = None


class NamespaceContents(_Fields, kw_only=True):
    """What one namespace holds. `scheduled` has the versions that are not current yet, by stratum.

    `thread` is a LangGraph thread's present state for people to read. An import ignores it, and takes the `events`.
    """

    settings: dict[str, Any] = {}
    strata: dict[str, list[Item]] = {}
    scheduled: dict[str, list[Item]] = {}
    messages: list[Message] = []
    thread: Any = None
    events: list[EventRecord] = []


class Child(NamespaceContents, kw_only=True):
    """A namespace below the exported one. `namespace` is relative to that."""

    namespace: str


class Document(NamespaceContents, kw_only=True):
    """An export without history."""

    format: str
    version: int
    log_id: str | None = None
    namespace: str | None = None
    seq: _Seq | None = None
    time: str | None = None
    children: list[Child] = []


class HistoryHeader(_Fields, kw_only=True):
    """The first item of an export with history. `namespace` is None for a whole store."""

    format: str
    version: Literal[2]
    log_id: str
    namespace: str | None
    seq: int
    time: str
    history: Literal[True]


def header(reader: EntryReader, version: int = VERSION) -> dict[str, Any]:
    return {
        "format": NAME,
        "version": version,
        "log_id": reader.log.log_id,
        "namespace": reader.namespace or None,
        "seq": reader.point.seq,
        "time": format_us(reader.point.time_us),
    }


def looks_like(document: Any) -> bool:
    return type(document) is dict and document.get("format") == NAME


def decode(document: Any) -> Document | HistoryHeader:
    """Check the first JSON value of an export, and return it as a document or a header."""
    if not looks_like(document):
        raise InvalidInputError(f'It is not an exported memory, which is an object with "format": "{NAME}".')
    if type(version := document.get("version")) is int and version not in (PLAIN_VERSION, VERSION):
        raise InvalidInputError(f"It is version {version} of the export, and this release reads up to {VERSION}.")
    if "history" in document:
        return convert(document, HistoryHeader)
    if version == VERSION and "children" not in document:
        raise InvalidInputError(f'It is version {VERSION} of the export, which needs "children", even if that is [].')
    with within_memory(OUT_OF_MEMORY):
        return convert(document, Document)


def convert(value: Any, shape: type[T]) -> T:
    """Convert parsed JSON to one of the export's types, decoding tagged values such as `{"$base64": ...}`."""
    try:
        return msgspec.convert(decode_tagged(value), shape)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"{error}.") from None
    except UnicodeEncodeError as error:
        raise InvalidInputError(f"It has text that is not valid Unicode: {error.object!r:.40}.") from None
    except RecursionError:
        raise InvalidInputError("It is nested too deep.") from None
