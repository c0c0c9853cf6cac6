"""Converts the library's stored events to events of the log, and back.

    namespace  ROOT/APPLICATION/PURPOSE/ORIGINATOR_ID    the purpose is `events` or `snapshots`
    key        the originator's version, in 12 digits, so that the index sorts by it
    type       "topic:" and the topic, since a bare topic might start with a reserved prefix
    data       state            the bytes; or their text; or a JSON object's fields, if they encode to the same bytes
               head             that object's leading fields, if the library wrote them
               originator_id    only if it is text: a UUID is read from the namespace
               notification_id  only among `events`

The head is stored separately because it would otherwise fill an event's line in `eventstore log`.
"""

import json
from contextlib import suppress
from itertools import takewhile
from typing import Any
from uuid import UUID

from eventsourcing.persistence import Notification, StoredEvent

from eventstore.errors import IntegrityError, InvalidInputError
from eventstore.format.events import Event
from eventstore.format.validate import check_name, check_text, check_value
from eventstore.log.drafts import SEQ_DIGITS, numbered_key
from eventstore.projections.entries.schema import newer_format_error
from eventstore.tools.adapters.ids import segment

MAX_VERSION: int = 10**SEQ_DIGITS - 1
NOTIFICATION_ID = "notification_id"

_TYPE_PREFIX = "topic:"
_HEAD_FIELDS = ("timestamp", "originator_topic", "topic")
_encode_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode  # Stored states depend on it.


def namespace_of(aggregates: str, originator_id: UUID | str) -> str:
    if not isinstance(originator_id, UUID | str):
        raise InvalidInputError(f"An originator id must be a UUID or a str, not {type(originator_id).__name__}.")
    return f"{aggregates}/{segment(_text_of(originator_id))}"


def key_of(version: int) -> str:
    if not isinstance(version, int) or not 0 <= version <= MAX_VERSION:
        raise InvalidInputError(f"A version must be a whole number from 0 to {MAX_VERSION:,}, not {version!r:.40}.")
    return numbered_key("", version)


def type_of(stored: StoredEvent) -> str:
    return check_name(_TYPE_PREFIX + check_text(stored.topic, "topic"), "topic with its prefix")


def data_of(stored: StoredEvent) -> dict[str, Any]:
    if not isinstance(stored.state, bytes | bytearray | memoryview):
        raise InvalidInputError(f"The state of {stored.topic} must be bytes, not {type(stored.state).__name__}.")
    data = _encode_state(bytes(stored.state))
    if isinstance(stored.originator_id, str):
        data["originator_id"] = check_text(_text_of(stored.originator_id), "originator id")
    return data


def topic_of(event: Event) -> str:
    return event.type.removeprefix(_TYPE_PREFIX)


def id_of(event: Event) -> int:
    """Return an event's notification id."""
    return int(checked_data(event)[NOTIFICATION_ID])


def stored_event_of(event: Event) -> StoredEvent:
    return StoredEvent(*_fields_of(event))


def notification_of(event: Event) -> Notification:
    return Notification(*_fields_of(event), id_of(event))


def checked_data(event: Event, type_prefix: str = _TYPE_PREFIX) -> Any:
    """Return an event's data, after checking that this adapter wrote it in a known version."""
    if not event.type.startswith(type_prefix):
        raise IntegrityError(
            f"Event {event.seq} has the type {event.type!r}, and is in {event.namespace!r}, where only eventsourcing "
            "may write. Erase it by its key, or give the application another namespace.",
            event.seq,
        )
    if event.version != 1:
        raise newer_format_error(event)
    return event.data


def _text_of(originator_id: UUID | str) -> str:
    """Return an id as plain text. For a subclass of str, such as an enum, `str()` may differ from its value."""
    return str.__str__(originator_id) if isinstance(originator_id, str) else str(originator_id)


def _encode_state(state: bytes) -> dict[str, Any]:
    """Return the state as JSON fields, text or bytes: the most readable form that restores the exact bytes."""
    data: dict[str, Any] = {"state": state}
    with suppress(ValueError, RecursionError):
        data["state"] = text = state.decode()
        if type(fields := json.loads(text)) is dict and _encode_json(fields) == text:
            check_value({"state": fields}, "the state")
            head = {name: fields.pop(name) for name in list(takewhile(_HEAD_FIELDS.__contains__, fields))}
            return {"state": fields, "head": head} if head else {"state": fields}
    return data


def _fields_of(event: Event) -> tuple[UUID | str, int, str, bytes]:
    data = checked_data(event)
    state = data["state"]
    if type(state) is dict:
        state = _encode_json(data.get("head", {}) | state)
    originator_id = data["originator_id"] if "originator_id" in data else UUID(event.namespace.rpartition("/")[2])
    return originator_id, int(str(event.key)), topic_of(event), state.encode() if type(state) is str else state
