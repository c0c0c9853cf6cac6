"""Tombstones, the records of erased or lost events, and the audit events that justify them.

An audit event records an erasure or a repair. It cannot be erased, so it holds only seqs, ids and codes. Who asked, and
why, is in an ordinary request event at the start of its batch. A tombstone must name an audit event, and be listed in
it.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from eventstore.errors import IntegrityError
from eventstore.format import records
from eventstore.format.events import BOOKKEEPING, BOOKKEEPING_NAMESPACE, ERASED, LOST, Event, NewEvent
from eventstore.log import indexes, lookups
from eventstore.log.drafts import Draft, draft_event
from eventstore.log.indexes import IndexRemoval
from eventstore.storage.kv import LAST_ERASURE_KEY, UNPURGED_KEY, KvReader, KvWriter, Readable
from eventstore.storage.kv import last_erasure as last_erasure
from eventstore.util import advice
from eventstore.util.spans import Span, covers, seqs_in

ERASURE, REPAIR, REQUEST = "eventstore.erasure", "eventstore.repair", "eventstore.request"
REQUEST_NAMESPACE = ".requests"

_SPANS_PER_EVENT = 1024
_MAX_CACHED_EVENTS = 64


class Attribution(msgspec.Struct, frozen=True):
    """Who asked for an erasure, a repair or a seal, and why."""

    actor: str | None = None
    run: str | None = None
    reason: str | None = None

    def request(self, action: str) -> Draft:
        """Return the request event, which can be erased like any other."""
        who = msgspec.structs.asdict(self)
        return draft_event(NewEvent(type=REQUEST, namespace=REQUEST_NAMESPACE, data={"action": action}, **who))


class PendingErasureError(IntegrityError):
    """A tombstone names an audit event that is past the end of the log."""


class TombstoneChecker:
    """Checks tombstones against their audit events. It caches a few, since neighbours mostly name the same one."""

    def __init__(self, source: Readable) -> None:
        self._source = source
        self._cache: dict[int, Event] = {}

    def require(self, placeholder: Event) -> None:
        """Raise IntegrityError unless a later audit event lists this one as erased or lost."""
        seq, by = placeholder.seq, placeholder.data["by"]
        kind, field = (ERASURE, "erased") if placeholder.type == ERASED else (REPAIR, "lost")
        if by not in self._cache and by > self._source.read(lookups.last_seq):
            raise PendingErasureError(
                f"Event {seq} is marked as {field} by event {by}, which is past the log's end. That is damage, unless "
                "this is a backup that has yet to catch up.",
                seq,
            )
        audit_event = self._event(by) if by > seq else None
        if not (
            audit_event
            and audit_event.flags & BOOKKEEPING
            and audit_event.type == kind
            and covers(audit_event.data[field], seq)
        ):
            raise IntegrityError(
                f"Event {seq} has no body, and nothing accounts for it as {field}.", seq, advice=advice.REPAIR
            )

    def _event(self, seq: int) -> Event:
        if seq not in self._cache:
            if len(self._cache) >= _MAX_CACHED_EVENTS:
                self._cache.clear()
            self._cache[seq] = self._source.read(lookups.event_at, seq)
        return self._cache[seq]


def erasure_drafts(spans: Sequence[Span]) -> list[Draft]:
    """Return the audit events for an erasure of these spans of seqs."""
    starts = range(0, len(spans), _SPANS_PER_EVENT)
    return [audit_draft(ERASURE, {"erased": spans[start : start + _SPANS_PER_EVENT]}) for start in starts]


def audit_draft(event_type: str, data: dict[str, Any]) -> Draft:
    """Return the draft of an audit event."""
    return draft_event(NewEvent(type=event_type, namespace=BOOKKEEPING_NAMESPACE, data=data))


def is_audit_event(event: Event, event_type: str) -> bool:
    return bool(event.flags & BOOKKEEPING) and event.type == event_type


def holds_erased_bytes(reader: KvReader) -> bool:
    """Return whether the table's file needs a purge."""
    return reader.get(UNPURGED_KEY) is not None


def has_bodies(reader: KvReader, erasures: Iterable[Event]) -> bool:
    """Return whether any event that these erasures list has not been replaced with a tombstone yet."""
    seqs = (seq for erasure in erasures for seq in seqs_in(erasure.data["erased"]))
    return any(records.looks_present(reader.get(records.record_key(seq)) or b"") for seq in seqs)


def apply_erasures(writer: KvWriter, erasures: Iterable[Event]) -> None:
    """Replace the events that these erasures list with tombstones, and remove them from the indexes.

    This runs in the store itself, and in each backup or replica when the erasure reaches it.
    """
    for erasure in erasures:
        removal = IndexRemoval()
        for seq in seqs_in(erasure.data["erased"]):
            key = records.record_key(seq)
            record = writer.get(key) or b""
            event = records.decode_record(seq, record)
            if not event.is_placeholder:
                removal.add(event)
            if event.type != LOST and (tombstone := records.as_erased(record, erasure.seq)) != record:
                writer.put([(key, tombstone)] if event.is_placeholder else [(key, tombstone), (UNPURGED_KEY, b"")])
        removal.apply(writer)
        writer.put([(LAST_ERASURE_KEY, indexes.pack(erasure.seq))])
