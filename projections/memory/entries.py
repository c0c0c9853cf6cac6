"""Memory's event types, and the entries that they stand for.

    memory.put      {"value": ..., "valid_until": time}                        valid_from is the event's own
    memory.message  {"message": {...}, "conversation": text, "timestamp": time}   under the key message/SEQ
    memory.delete   no data

All are at version 1, and all fields but the first may be absent.
"""

import re
from datetime import datetime
from typing import Any, Literal

import msgspec

from eventstore.drafts import SEQ_DIGITS
from eventstore.errors import NewerFormatError
from eventstore.events import Event
from eventstore.times import from_us

PUT, MESSAGE, DELETE = "memory.put", "memory.message", "memory.delete"
TYPES = frozenset({PUT, MESSAGE, DELETE})
VERSION = 1
MESSAGE_PREFIX = "message/"

_MESSAGE_KEY = re.compile(rf"{MESSAGE_PREFIX}[0-9]{{{SEQ_DIGITS}}}")


class Entry(msgspec.Struct, frozen=True, repr_omit_defaults=True):
    """One version of one memory, or in `history` its deletion. A message's `value` is its content.

    `stated_from` is the valid_from that the writer gave, if any. A later version or a delete does not change
    `valid_until`: it, too, is as written.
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
    kind: str = "fact"
    deleted: bool = False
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


def is_memory_event(event: Event) -> bool:
    """Users' own events may share a namespace and even a key with memory, which leaves them out."""
    if event.type not in TYPES:
        return False
    if event.version != VERSION:
        raise NewerFormatError(
            f"Event {event.seq} is version {event.version} of {event.type}, and this release reads version "
            f"{VERSION}. Upgrade eventstore-memory."
        )
    return True


def entry_of(event: Event) -> Entry:
    key, data = event.key or "", event.data
    written = event.seq, event.time_us, event.actor, event.run, event.reason, event.causes
    if event.type == PUT:
        return Entry(event.namespace, key, data["value"], *written, event.valid_from, data.get("valid_until"))
    if event.type == DELETE:
        kind = "message" if is_message_key(key) else "fact"
        return Entry(event.namespace, key, None, *written, kind=kind, deleted=True)
    message = data["message"]
    return Entry(
        event.namespace,
        key,
        message.get("content"),
        *written,
        data.get("timestamp"),
        kind="message",
        conversation=data.get("conversation"),
        message=message,
    )
