"""Matching exported events against the target log: which of them it has already, and which it must not take.

An imported event keeps its idempotency key. One without a key gets `event:SEQ:HASH`, from the log where it was first
written. So it is recognised in a later export, in an export of a copy, and in that first log itself.
"""

import re
from typing import Any

from eventstore.errors import ConflictError
from eventstore.format.events import Event, NewEvent
from eventstore.format.validate import canonical_bytes
from eventstore.log.drafts import Draft, draft_event
from eventstore.log.points import Point
from eventstore.log.txn import ReadTxn
from eventstore.log.view import LogView
from eventstore.projections.entries.schema import MESSAGE, PUT, TRACE
from eventstore.projections.threads.saver_events import READS
from eventstore.tools.formats.memory_json.event_records import EventRecord

_IDENTITY = re.compile(r"event:([0-9]{1,19}):([0-9a-f]{16})")
_AGGREGATE_TYPE, _NOTIFICATION_ID = "topic:", "notification_id"  # as the eventsourcing adapter writes them
_SEQUENTIAL_TYPES = ("langgraph.", _AGGREGATE_TYPE, "eventsourcing.")  # Each builds on those before it.
_CONTENT = {PUT: "value", MESSAGE: "message", TRACE: "content"}


class EventTargets:
    """Finds and drafts exported events in the target log, as it is up to the seq `until`."""

    def __init__(self, log: LogView, until: int) -> None:
        self._log, self._until = log, until
        self._taken: set[tuple[str, str]] = set()  # the idempotency keys that imported events have kept
        self._last_found: dict[str, int] = {}  # by namespace, of the sequential events
        self._last_sequential: dict[str, Event | None] = {}  # by namespace
        self._applications: set[str] = set()

    def find(self, record: EventRecord, namespace: str) -> int:
        """Return the event's seq in the target log, or 0."""
        seq = self._log.read(self._find, record, namespace)
        if _is_sequential(record):
            self._last_found[namespace] = max(seq, self._last_found.get(namespace, 0))
        return seq

    def has_events_after(self, namespace: str, seq: int) -> bool:
        """Say whether this namespace alone has later events, other than those that retention has appended."""
        return any(event.type != READS for event in self._log.events_in(namespace, seq, self._until, below=False))

    def has_diverged(self, record: EventRecord, namespace: str) -> bool:
        """Say whether the event belongs to a thread or an aggregate that has its own writes in the target log."""
        if not record.type.startswith(_SEQUENTIAL_TYPES):
            return False
        is_version = record.type.startswith(_AGGREGATE_TYPE) and record.key is not None
        if is_version and self._log.read(ReadTxn.last_seq, namespace, record.key):
            return True
        if namespace not in self._last_sequential:
            events = self._log.events_in(namespace, 0, self._until, below=False, reverse=True)
            self._last_sequential[namespace] = next(filter(_is_sequential, events), None)
        if (last := self._last_sequential[namespace]) is None:
            return False
        return last.seq != self._last_found.get(namespace) and not _IDENTITY.fullmatch(last.idempotency_key or "")

    def draft(self, record: EventRecord, namespace: str) -> Draft:
        """Return the draft of an event that is to be added, or refuse it."""
        self._log.read(self._require_new_notification, record, namespace)
        key = record.idempotency_key
        if key is None or (namespace, key) in self._taken or self._is_used(namespace, key):
            return draft_of(record, namespace, _identity(record))
        self._taken.add((namespace, key))
        return draft_of(record, namespace, key)

    def check_no_new_saves(self, txn: ReadTxn, _: Point) -> bool:
        """Raise if an eventsourcing application that gets events has saved since `until`. It is a write condition."""
        for application in self._applications:
            if txn.last_seq(application, None) > self._until:
                raise ConflictError(f"The application in {application!r} saved during the import. Stop it first.")
        return True

    def _is_used(self, namespace: str, key: str) -> bool:
        return bool(self._log.read(ReadTxn.seq_of_idempotency_key, namespace, key))

    def _find(self, txn: ReadTxn, record: EventRecord, namespace: str) -> int:
        for key in filter(None, (_identity(record), record.idempotency_key)):
            identity, seq = _IDENTITY.fullmatch(key), txn.seq_of_idempotency_key(namespace, key)
            if 0 < seq <= self._until and (identity or _is_alike(txn.event(seq), record)):
                return seq
            if identity and 0 < (seq := int(identity[1])) <= self._until:
                event = txn.event(seq)
                if event.namespace == namespace and event.hash.hex().startswith(identity[2]):
                    return seq
        return 0

    def _require_new_notification(self, txn: ReadTxn, record: EventRecord, namespace: str) -> None:
        """Refuse a notification id that the application has already reached. Its followers would miss the event."""
        application = namespace.rpartition("/")[0]
        if (number := _notification_id(record)) is None or not application:
            return
        self._applications.add(application)
        if seq := txn.last_seq_below(application):
            reached = _notification_id(txn.event(seq))
            if reached is not None and reached >= number:
                raise ConflictError(
                    f"The eventsourcing application in {application!r} has reached notification {reached}, so it "
                    f"cannot take the file's notification {number}. Nothing was written. Import into a new namespace."
                )


def draft_of(record: EventRecord, namespace: str, idempotency_key: str) -> Draft:
    names = ("type", "key", "data", "version", "actor", "run", "reason", "causes", "sources", "valid_from")
    draft = draft_event(NewEvent(namespace=namespace, **{name: getattr(record, name) for name in names}))
    return draft.with_idempotency_key(idempotency_key)


def _is_sequential(event: Event | EventRecord) -> bool:
    """Say whether an event moves a thread or an aggregate on. Retention's record of erased reads does not."""
    return event.type.startswith(_SEQUENTIAL_TYPES) and event.type != READS


def _identity(record: EventRecord) -> str:
    return f"event:{record.seq}:{record.hash}"


def _is_alike(event: Event, record: EventRecord) -> bool:
    """Compare the fields that an import does not change. Two logs may use one idempotency key for different writes."""
    return canonical_bytes(_unchanging(event)) == canonical_bytes(_unchanging(record))


def _unchanging(event: Event | EventRecord) -> tuple[Any, ...]:
    content = event.data
    if event.type.startswith("memory."):
        content = (event.data[_CONTENT[event.type]], event.data.get("metadata")) if event.type in _CONTENT else None
    return event.type, event.actor, event.run, content


def _notification_id(event: Event | EventRecord) -> int | None:
    is_aggregate = event.type.startswith(_AGGREGATE_TYPE) and type(event.data) is dict
    number = event.data.get(_NOTIFICATION_ID) if is_aggregate else None
    return number if type(number) is int else None
