"""Memory's event types, and the entries that they stand for. docs/format.md lists each type's data."""

import re
from datetime import datetime
from typing import Any, Literal

import msgspec

from eventstore.drafts import SEQ_DIGITS
from eventstore.errors import NewerFormatError
from eventstore.events import Event
from eventstore.projections.memory.traits import FACT, LEARNING, STATED
from eventstore.times import LATEST_US, from_us
from eventstore.values import canonical

PUT, MESSAGE, DELETE = "memory.put", "memory.message", "memory.delete"
RETRACTION, TRACE = "memory.retraction", "memory.trace"  # These have keys too, but are no versions.
TYPES = frozenset({PUT, MESSAGE, DELETE})
VERSION = 1
MESSAGE_PREFIX = "message/"
SUMMARY_PREFIX = "summary/"

_MESSAGE_KEY = re.compile(rf"{MESSAGE_PREFIX}[0-9]{{{SEQ_DIGITS}}}")
_SUMMARY_KEY = re.compile(rf"{SUMMARY_PREFIX}[0-9]{{{SEQ_DIGITS}}}")


class Entry(msgspec.Struct, frozen=True, gc=False, repr_omit_defaults=True):
    """One version of one memory, or in `history` its deletion. A message's `value` is its content.

    `stated_from` is the valid_from that the writer gave, if any. A later version or a delete does not change
    `valid_until`: it, too, is as written. `sources` are those of its causes whose content it copies or sums up.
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
    """How one key differs between two points. `before` is None if it was added, and `after` if it was removed.

    `deletion` is the delete that ended `before`, for a key that was removed and did not just run out.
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


def is_summary_key(key: str) -> bool:
    return _SUMMARY_KEY.fullmatch(key) is not None


def is_memory_event(event: Event) -> bool:
    """Users' own events may share a namespace and even a key with memory, which leaves them out."""
    if event.type not in TYPES:
        return False
    if event.version != VERSION:
        raise too_new(event)
    return True


def is_retraction(event: Event) -> bool:
    if event.type == RETRACTION and event.version != VERSION:
        raise too_new(event)
    return event.type == RETRACTION


def is_change(event: Event) -> bool:
    """Say whether `history` lists it. A retraction is a deletion there, if it ended the key's value."""
    return is_memory_event(event) or (is_retraction(event) and event.data["ends"])


def too_new(event: Event) -> NewerFormatError:
    return NewerFormatError(
        f"Event {event.seq} is version {event.version} of {event.type}, which this release cannot read. "
        "Upgrade eventstore-memory."
    )


def says_the_same(one: Entry, other: Entry) -> bool:
    return one.seq == other.seq or canonical((one.value, one.probe)) == canonical((other.value, other.probe))


def entry_of(event: Event) -> Entry:
    """Return the entry as it was written: whether it has expired is for a view to say."""
    key, data = event.key or "", event.data
    written = event.seq, event.time_us, event.actor, event.run, event.reason, event.causes
    if event.type == PUT:
        if len(data) == 1 and not event.source_count:
            return Entry(event.namespace, key, data["value"], *written, event.valid_from)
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
            deleted_as="reverted" if event.type == RETRACTION else data and data.get("as"),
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
    )


def _expiry_of(event: Event) -> datetime | None:
    if "ttl_us" in event.data:
        return from_us(min(event.time_us + event.data["ttl_us"], LATEST_US))
    expires_at: datetime | None = event.data.get("expires_at")
    return expires_at
