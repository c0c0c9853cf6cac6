"""The event types of a memory, and `Entry`, which is how callers see them.

docs/format.md lists the data of each type.
"""

import re
from datetime import datetime
from typing import Any, Literal, Protocol

import msgspec

from eventstore.errors import InvalidInputError, NewerFormatError
from eventstore.format.events import Event
from eventstore.format.records import Body
from eventstore.format.validate import canonical_bytes
from eventstore.log.drafts import SEQ_DIGITS
from eventstore.log.lineage import READ, RECEIPT, SHOWN
from eventstore.projections.entries.attributes import FACT, LEARNING, STATED
from eventstore.util.times import LATEST_US, from_us

PUT, MESSAGE, DELETE = "memory.put", "memory.message", "memory.delete"
RETRACTION, TRACE = "memory.retraction", "memory.trace"  # These have keys too, but are not versions.
TYPES = frozenset({PUT, MESSAGE, DELETE})
VERSION, VERSION_2 = 1, 2
# An event is written as version 2 only if its data has one of these fields, so that 0.1.0 can read all the others.
_VERSION_2_FIELDS = {
    PUT: {"overrides", "metadata", "embed", "item", SHOWN, READ},
    MESSAGE: {"metadata", SHOWN, READ},
    DELETE: {SHOWN, READ},
    RETRACTION: {"override"},
    RECEIPT: {"layout"},
}
MESSAGE_PREFIX = "message/"
THREAD_MESSAGE_PREFIX = "message/lg-"  # for the messages of a LangGraph thread, which have no events of their own
SUMMARY_PREFIX = "summary/"

_MESSAGE_KEY = re.compile(rf"{MESSAGE_PREFIX}[0-9]{{{SEQ_DIGITS}}}")
_THREAD_MESSAGE_KEY = re.compile(rf"{THREAD_MESSAGE_PREFIX}[0-9a-f]{{16}}")
_SUMMARY_KEY = re.compile(rf"{SUMMARY_PREFIX}[0-9]{{{SEQ_DIGITS}}}")


class TypedData(Protocol):
    """An event, or its record in an export."""

    @property
    def type(self) -> str: ...

    @property
    def version(self) -> int: ...

    @property
    def data(self) -> Any: ...


class Entry(msgspec.Struct, frozen=True, gc=False, repr_omit_defaults=True):
    """One version of a key's value, or one chat message. In `history`, it can also be a deletion.

    A message's `value` is its content. `stated_from` is the valid_from that the writer gave, if any. `valid_until` is
    also as it was written: a later version or a delete does not change it. `sources` are those of its causes whose
    content it copies or summarises. `metadata` is None if it has none.

    `embed` lists the paths of the only fields that an embedder may see, and is None if it may see the key and all of
    them. `item` is what `LangGraphStore` records beside a value: `created_at`, and a `key` or `labels` that are too
    long for the log's names.
    """

    namespace: str
    key: str
    value: Any
    seq: int
    time_us: int
    actor: str | None = None
    run: str | None = None
    reason: str | None = None
    causes: tuple[int, ...] = ()
    stated_from: datetime | None = None
    valid_until: datetime | None = None
    kind: str = FACT
    stratum: str | None = LEARNING
    grade: str | None = STATED
    weight: float | None = None
    expires_at: datetime | None = None
    expired: bool = False
    probe: str | None = None
    probed: bool = False
    sources: tuple[int, ...] = ()
    origin: dict[str, Any] | None = None
    deleted: bool = False
    deleted_as: str | None = None
    reverted: bool = False
    conversation: str | None = None
    message: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    embed: list[str] | None = None
    item: dict[str, Any] | None = None

    def __hash__(self) -> int:
        return hash(self.seq)  # The value and the metadata may be unhashable.

    @property
    def time(self) -> datetime:
        """When it was written."""
        return from_us(self.time_us)

    @property
    def valid_from(self) -> datetime:
        """When it became true, or for a message, when it was sent. By default, when it was written."""
        return self.stated_from or self.time

    @property
    def role(self) -> str | None:
        return self.message.get("role") if self.message else None

    @property
    def author(self) -> str | None:
        return self.message.get("name") if self.message else None


class Change(msgspec.Struct, frozen=True):
    """The difference in one key between two points. `before` is None if it was added, and `after` if it was removed.

    `deletion` is the delete that removed it, or None if it expired or its valid time ended.
    """

    namespace: str
    key: str
    before: Entry | None
    after: Entry | None
    deletion: Entry | None = None

    @property
    def action(self) -> Literal["added", "changed", "removed"]:
        return "added" if self.before is None else "removed" if self.after is None else "changed"


def is_message_key(key: str) -> bool:
    return key.startswith(MESSAGE_PREFIX) and _MESSAGE_KEY.fullmatch(key) is not None


def is_thread_message_key(key: str) -> bool:
    return key.startswith(THREAD_MESSAGE_PREFIX) and _THREAD_MESSAGE_KEY.fullmatch(key) is not None


def require_own_key(key: str) -> str:
    """Return a key that is to be written to, or refuse that of a LangGraph thread's message."""
    if is_thread_message_key(key):
        raise InvalidInputError(
            f"Keys like {key!r} belong to the messages of LangGraph threads, which only their graphs can change. "
            "Use update_state with a RemoveMessage, revert with rewind_threads, or erase the thread."
        )
    return key


def is_summary_key(key: str) -> bool:
    return _SUMMARY_KEY.fullmatch(key) is not None


def version_for(event_type: str, data: Any) -> int:
    """Return the version of a memory's event with this data."""
    fields = _VERSION_2_FIELDS.get(event_type)
    return VERSION_2 if fields and type(data) is dict and not fields.isdisjoint(data) else VERSION


def has_known_version(event: Event) -> bool:
    """Say whether this release can read a memory's event."""
    return event.version == VERSION or event.version == version_for(event.type, event.data)


def is_memory_event(event: Event) -> bool:
    """Say whether an event is a put, a message or a delete. It raises for a version that this release cannot read.

    Users' own events may share a namespace, and even a key, with a memory, which ignores them.
    """
    if event.type not in TYPES:
        return False
    if event.version != VERSION and not has_known_version(event):
        raise newer_format_error(event)
    return True


def is_retraction(event: Event) -> bool:
    """Say whether an event is a revert's retraction of earlier events of its key."""
    if event.type != RETRACTION or is_override_pointer(event):
        return False
    if event.version != VERSION:
        raise newer_format_error(event)
    return True


def is_override(event: TypedData) -> bool:
    """Say whether an event is a back-dated put that wins over the undated versions written before it."""
    return event.version == VERSION_2 and event.type == PUT and "overrides" in event.data


def is_undated(put: Event | Body) -> bool:
    """Say whether the writer of a version gave it neither a start nor an end."""
    return (put.valid_from is None or "undated" in put.data) and "valid_until" not in put.data


def is_override_pointer(event: TypedData) -> bool:
    """Say whether an event is the pointer that opens the batch of an overriding put."""
    return event.version == VERSION_2 and event.type == RETRACTION and "override" in event.data


def is_change(event: Event) -> bool:
    """Say whether `history` lists an event. It lists a retraction, as a deletion, if that ended the key's value."""
    return is_memory_event(event) or (is_retraction(event) and event.data["ends"])


def newer_format_error(event: Event) -> NewerFormatError:
    """Return the error for an event whose version this release cannot read."""
    return NewerFormatError(
        f"Event {event.seq} is version {event.version} of {event.type}, which this release cannot read. "
        "Upgrade eventstore-memory."
    )


def has_same_value(one: Entry, other: Entry) -> bool:
    """Say whether two entries have the same value and the same probe."""
    return one.seq == other.seq or canonical_bytes((one.value, one.probe)) == canonical_bytes(
        (other.value, other.probe)
    )


def has_metadata(entry: Entry, metadata: dict[str, Any] | None) -> bool:
    """Say whether an entry has exactly this metadata. The order of its fields does not matter."""
    return canonical_bytes(entry.metadata) == canonical_bytes(metadata or None)


def entry_of(event: Event) -> Entry:
    """Return an event's entry as it was written. Whether it has expired depends on the view, and is not set here."""
    key, data = event.key or "", event.data
    if event.type == PUT and len(data) == 1 and not event.source_count:  # The usual case, spelled out for speed.
        return Entry(
            event.namespace,
            key,
            data["value"],
            event.seq,
            event.time_us,
            event.actor,
            event.run,
            event.reason,
            event.causes,
            event.valid_from,
        )
    written = event.seq, event.time_us, event.actor, event.run, event.reason, event.causes
    if event.type == PUT:
        return Entry(
            event.namespace,
            key,
            data["value"],
            *written,
            event.valid_from,
            data.get("valid_until"),
            data.get("kind", FACT),
            data.get("stratum", LEARNING),
            data.get("grade", STATED),
            data.get("weight"),
            _expiry_of(event),
            probe=data.get("probe"),
            sources=event.sources,
            origin=data.get("origin"),
            conversation=data.get("conversation"),
            metadata=data.get("metadata"),
            embed=data.get("embed"),
            item=data.get("item"),
        )
    if event.type in (DELETE, RETRACTION):
        return Entry(
            event.namespace,
            key,
            None,
            *written,
            kind="message" if is_message_key(key) else FACT,
            stratum=None,
            grade=None,
            deleted=True,
            deleted_as="reverted" if event.type == RETRACTION else (data or {}).get("as"),
        )
    message = data["message"]
    return Entry(
        event.namespace,
        key,
        message.get("content"),
        *written,
        data.get("timestamp"),
        kind="message",
        stratum=None,
        grade=None,
        sources=event.sources,
        origin=data.get("origin"),
        conversation=data.get("conversation"),
        message=message,
        metadata=data.get("metadata"),
    )


def _expiry_of(event: Event) -> datetime | None:
    if "ttl_us" in event.data:
        return from_us(min(event.time_us + event.data["ttl_us"], LATEST_US))
    expires_at: datetime | None = event.data.get("expires_at")
    return expires_at
