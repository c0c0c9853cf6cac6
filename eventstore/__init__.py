"""Memory for AI agents that can be replayed, audited and trusted."""

from eventstore.errors import (
    ClosedError,
    ConflictError,
    EventStoreError,
    IntegrityError,
    InvalidInputError,
    LockTimeoutError,
    NewerFormatError,
    NotAStoreError,
    ReadOnlyError,
    StorageError,
)
from eventstore.events import Event, Head, NewEvent
from eventstore.points import Point
from eventstore.projections.health import HealthReport, check_health
from eventstore.projections.memory.batch import MemoryBatch
from eventstore.projections.memory.entries import Change, Entry
from eventstore.projections.memory.memory import Memory
from eventstore.projections.memory.view import MemoryView
from eventstore.projections.projection import Projection, project
from eventstore.store import EventStore

__all__ = [
    "Change",
    "ClosedError",
    "ConflictError",
    "Entry",
    "Event",
    "EventStore",
    "EventStoreError",
    "Head",
    "HealthReport",
    "IntegrityError",
    "InvalidInputError",
    "LockTimeoutError",
    "Memory",
    "MemoryBatch",
    "MemoryView",
    "NewEvent",
    "NewerFormatError",
    "NotAStoreError",
    "Point",
    "Projection",
    "ReadOnlyError",
    "StorageError",
    "check_health",
    "project",
]
