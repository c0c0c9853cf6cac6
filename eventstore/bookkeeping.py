"""The log's account of its own erasures and repairs.

These events cannot be erased, so they hold only seqs, ids and codes. Who asked, and why, is in the ordinary event
that opens their batch. A record that has no body must name one of them, and be listed there.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from eventstore import lookups
from eventstore.backends.base import Reader, Source
from eventstore.drafts import Draft, draft_event
from eventstore.errors import IntegrityError
from eventstore.events import BOOKKEEPING, BOOKKEEPING_NAMESPACE, ERASED, Event, NewEvent
from eventstore.spans import Span, covers

ERASURE, REPAIR, REQUEST = "eventstore.erasure", "eventstore.repair", "eventstore.request"
REQUEST_NAMESPACE = ".requests"

LAST_ERASURE_KEY = b"mlast_erasure"
UNPURGED_KEY = b"munpurged"  # is there while the table's file may still hold erased bytes

_SPANS_AN_EVENT = 1024
_EVENTS_REMEMBERED = 64


class Asker(msgspec.Struct, frozen=True):
    actor: str | None = None
    run: str | None = None
    reason: str | None = None

    def request(self, action: str) -> Draft:
        who = msgspec.structs.asdict(self)
        return draft_event(NewEvent(type=REQUEST, namespace=REQUEST_NAMESPACE, data={"action": action}, **who))


class Pending(IntegrityError):
    """A record names an erasure or a repair that the log has not reached."""


class Accounts:
    """Checks records that have no body. Neighbours mostly name the same event, so it remembers the last few."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._known: dict[int, Event] = {}

    def require(self, placeholder: Event) -> None:
        seq, by = placeholder.seq, placeholder.data["by"]
        kind, field = (ERASURE, "erased") if placeholder.type == ERASED else (REPAIR, "lost")
        if by not in self._known and by > self._source.read(lookups.last_seq):
            raise Pending(
                f"Event {seq} is marked as {field} by event {by}, which is past the log's end. That is damage, unless "
                "this is a backup that has yet to catch up.",
                seq,
            )
        account = self._event(by) if by > seq else None
        if not (account and account.flags & BOOKKEEPING and account.type == kind and covers(account.data[field], seq)):
            raise IntegrityError(f"Event {seq} has no body, and nothing accounts for it as {field}.", seq)

    def _event(self, seq: int) -> Event:
        if seq not in self._known:
            if len(self._known) >= _EVENTS_REMEMBERED:
                self._known.clear()
            self._known[seq] = self._source.read(lookups.event_at, seq)
        return self._known[seq]


def erasure_drafts(spans: Sequence[Span]) -> list[Draft]:
    starts = range(0, len(spans), _SPANS_AN_EVENT)
    return [draft(ERASURE, {"erased": spans[start : start + _SPANS_AN_EVENT]}) for start in starts]


def draft(event_type: str, data: dict[str, Any]) -> Draft:
    return draft_event(NewEvent(type=event_type, namespace=BOOKKEEPING_NAMESPACE, data=data))


def is_account(event: Event, event_type: str) -> bool:
    return bool(event.flags & BOOKKEEPING) and event.type == event_type


def last_erasure(reader: Reader) -> int:
    return int.from_bytes(reader.get(LAST_ERASURE_KEY) or b"")


def holds_erased_bytes(reader: Reader) -> bool:
    return reader.get(UNPURGED_KEY) is not None
