"""Validating exported events before they are appended. A malformed memory event would break every later read."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from eventstore.errors import InvalidInputError
from eventstore.format.validate import (
    RESERVED_KEY_PREFIX,
    check_namespace,
    check_text,
    check_value,
    check_writable_namespace,
    check_writable_type,
)
from eventstore.log.drafts import numbered_key
from eventstore.log.lineage import READ, SHOWN
from eventstore.log.points import TAG_NAMESPACE, TAG_TYPE, check_tag_name
from eventstore.projections.audit.traces import TRACE_PREFIX
from eventstore.projections.context.shown import RecordedPiece, recorded_pieces
from eventstore.projections.continuity.snapshots import FLOAT_FIGURES, INTEGER_FIGURES
from eventstore.projections.entries import system_events
from eventstore.projections.entries.attributes import Attributes
from eventstore.projections.entries.schema import (
    DELETE,
    MESSAGE,
    MESSAGE_PREFIX,
    PUT,
    RETRACTION,
    TRACE,
    TYPES,
    VERSION,
    VERSION_2,
    is_message_key,
    is_override,
    version_for,
)
from eventstore.projections.entries.settings import Settings, check_settings
from eventstore.tools.formats.memory_json.document import Origin
from eventstore.tools.formats.memory_json.event_records import EventRecord, Seq, absolute
from eventstore.tools.formats.memory_json.event_targets import draft_of
from eventstore.util.times import EARLIEST_US, start_us

_Count = Annotated[int, Meta(ge=0)]
_Fields = dict[str, Any]
_Metadata = Annotated[_Fields, Meta(min_length=1)]


class _Point(msgspec.Struct):
    seq: _Count
    time: datetime


def _shape(required: _Fields, **optional: Any) -> type[msgspec.Struct]:
    """Return a struct type that validates an event's data."""
    fields: list[Any] = [*required.items(), *((name, kind, msgspec.UNSET) for name, kind in optional.items())]
    return msgspec.defstruct("data", fields)


_ATTRIBUTES = dict.fromkeys(("kind", "stratum", "grade", "probe", "conversation"), str) | {
    "weight": float,
    "ttl_us": _Count,
}
_PUT: _Fields = _ATTRIBUTES | {"valid_until": datetime, "expires_at": datetime, "origin": Origin, "undated": bool}
_MESSAGE: _Fields = {"conversation": str, "timestamp": datetime, "origin": Origin}
_EXPOSURES: _Fields = dict.fromkeys((SHOWN, READ), _Count)
_FIGURES: _Fields = dict.fromkeys(FLOAT_FIGURES, float) | dict.fromkeys(INTEGER_FIGURES, int)
_SHAPES: dict[tuple[str, int], Any] = {
    (PUT, VERSION): _shape({"value": Any}, **_PUT),
    (PUT, VERSION_2): _shape(
        {"value": Any}, overrides=bool, metadata=_Metadata, embed=list[str], item=_Fields, **_PUT, **_EXPOSURES
    ),
    (MESSAGE, VERSION): _shape({"message": _Fields}, **_MESSAGE),
    (MESSAGE, VERSION_2): _shape({"message": _Fields}, metadata=_Metadata, **_MESSAGE, **_EXPOSURES),
    (DELETE, VERSION): dict[Literal["as"], str] | None,
    (DELETE, VERSION_2): _shape({}, **{"as": str}, **_EXPOSURES),
    (RETRACTION, VERSION): _shape({"retracts": list[Seq], "ends": bool}),
    (RETRACTION, VERSION_2): _shape({"retracts": list[Seq], "ends": bool, "override": Seq}),
    (TRACE, VERSION): _shape({"stage": str, "rank": _Count, "content": Any}, confidence=float, origin=_Fields),
    (system_events.SETTINGS, VERSION): _shape(dict.fromkeys(Settings.__struct_fields__, Any)),
    (system_events.TOUCH, VERSION): _shape({"seq": Seq}),
    (system_events.REPEAT, VERSION): _shape({"seq": Seq}),
    (system_events.RECEIPT, VERSION): _shape({"of": str, "shown": _Count}, point=_Point, seq=Seq, namespace=str),
    (system_events.RECEIPT, VERSION_2): _shape(
        {"of": str, "shown": _Count, "layout": int, "pieces": list[str | RecordedPiece], "digest": bytes | None},
        point=_Point,
        labelled=bool,
    ),
    (system_events.MAINTENANCE, VERSION): _shape({"promoted": list[Seq]}),
    (system_events.LEARNING, VERSION): _shape({"messages": list[Seq]}),
    (system_events.COMPLETION, VERSION): _Fields,
    (system_events.HANDOVER, VERSION): _shape({"writes": _Count, "messages": _Count}),
    (system_events.SNAPSHOT, VERSION): _shape({}, point=_Point, digest=bytes, timestamp=datetime, **_FIGURES),
    (system_events.HEADER, VERSION): _shape({"format": str}),
}


_TAG_SHAPE = _shape({"seq": _Count, "time": datetime})


def check_record(record: EventRecord, *, whole_store: bool = False) -> None:
    """Refuse a record that the library could not have written. Only the export of a `whole_store` may hold tags."""
    start_us(record.time)
    check_text(record.type, "type")
    check_value(record.data, "data")
    if any(seq >= record.seq for seq in (*record.sources, *record.causes)):
        raise InvalidInputError("It names a cause that is not an earlier event.")
    draft_of(record, check_namespace(absolute(record.namespace, "root")), record.idempotency_key or "checked")
    if whole_store and (record.type, record.namespace) == (TAG_TYPE, TAG_NAMESPACE):
        check_tag_name(record.key)
        _check_data(record, _TAG_SHAPE)
        return
    if whole_store:
        check_writable_namespace(record.namespace)
    if not record.type.startswith("memory."):
        check_writable_type(record.type)
        return
    if (record.type, record.version) not in _SHAPES:
        raise InvalidInputError(
            f"It is version {record.version} of {record.type}, which this release cannot read. "
            "Upgrade eventstore-memory."
        )
    _check_data(record, _SHAPES[record.type, record.version])
    if record.version != (version := version_for(record.type, record.data)):
        raise InvalidInputError(f"With this data, {record.type} has version {version}, not {record.version}.")
    if record.type in TYPES and any((record.data or {}).get(kind, 0) > len(record.causes) for kind in _EXPOSURES):
        raise InvalidInputError("It marks more causes as shown or read than it has.")
    if record.type == PUT:
        Attributes(**{name: value for name, value in record.data.items() if name in Attributes.__struct_fields__})
    elif record.type == system_events.SETTINGS:
        check_settings(record.data)
    elif record.type == system_events.RECEIPT and "layout" in record.data:
        _check_pieces(record)
    if not (record.key and _has_right_key(record, record.key)):
        raise InvalidInputError(f"An event of the type {record.type} cannot have the key {record.key!r:.80}.")
    if not _has_right_date(record):
        raise InvalidInputError(f"An event of the type {record.type} cannot have {record.valid_from} as valid_from.")


def _check_data(record: EventRecord, shape: Any) -> None:
    try:
        msgspec.convert(record.data, shape, builtin_types=(bytes, datetime))
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"Its data is not valid for {record.type}. {error}.") from None


def _check_pieces(receipt: EventRecord) -> None:
    pieces = recorded_pieces(receipt.data)
    if not sum(not piece.absent for piece in pieces) == receipt.data["shown"] <= len(receipt.causes):
        raise InvalidInputError("The pieces of this receipt do not match its causes.")
    if any(seq >= receipt.seq for piece in pieces for seq, _ in piece.outdated):
        raise InvalidInputError("A piece of this receipt names an event that is not an earlier one.")


def _has_right_key(record: EventRecord, key: str) -> bool:
    if record.type in system_events.SYSTEM_TYPES:
        return key == system_events.key_of(record.type)
    if record.type == MESSAGE:
        return key == numbered_key(MESSAGE_PREFIX, record.seq)
    if record.type == TRACE:
        return key.startswith(TRACE_PREFIX)
    if (record.type, record.version, key) == (RETRACTION, VERSION, system_events.LEARNING_KEY):
        return True
    return not (key.startswith(RESERVED_KEY_PREFIX) or (record.type == PUT and is_message_key(key)))


def _has_right_date(record: EventRecord) -> bool:
    if record.valid_from is None:
        return record.type != RETRACTION and not is_override(record)
    return record.type == PUT or (record.type == RETRACTION and start_us(record.valid_from) == EARLIEST_US)
