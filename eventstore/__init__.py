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
    NotAWriterError,
    NotFoundError,
    ReadOnlyError,
    StorageError,
)
from eventstore.events import Event, Head, NewEvent
from eventstore.points import Point
from eventstore.projections.beliefs import Beliefs, Doubt
from eventstore.projections.continuity.comparisons import Comparison, Counts
from eventstore.projections.continuity.continuity import Continuity
from eventstore.projections.continuity.handovers import Handover, Resumption
from eventstore.projections.continuity.snapshots import Snapshot
from eventstore.projections.health import HealthReport, check_health
from eventstore.projections.memory.batch import MemoryBatch
from eventstore.projections.memory.context import Context
from eventstore.projections.memory.conversations import Conversation
from eventstore.projections.memory.departures import Departure
from eventstore.projections.memory.entries import Change, Entry
from eventstore.projections.memory.holdings import Score
from eventstore.projections.memory.maintenance import Maintenance
from eventstore.projections.memory.memory import Memory
from eventstore.projections.memory.packing import Piece
from eventstore.projections.memory.settings import Settings
from eventstore.projections.memory.view import MemoryView
from eventstore.projections.projection import Projection, project
from eventstore.store import EventStore

__all__ = [
    "Beliefs",
    "Change",
    "ClosedError",
    "Comparison",
    "ConflictError",
    "Context",
    "Continuity",
    "Conversation",
    "Counts",
    "Departure",
    "Doubt",
    "Entry",
    "Event",
    "EventStore",
    "EventStoreError",
    "Handover",
    "Head",
    "HealthReport",
    "IntegrityError",
    "InvalidInputError",
    "LockTimeoutError",
    "Maintenance",
    "Memory",
    "MemoryBatch",
    "MemoryView",
    "NewEvent",
    "NewerFormatError",
    "NotAStoreError",
    "NotAWriterError",
    "NotFoundError",
    "Piece",
    "Point",
    "Projection",
    "ReadOnlyError",
    "Resumption",
    "Score",
    "Settings",
    "Snapshot",
    "StorageError",
    "check_health",
    "project",
]
