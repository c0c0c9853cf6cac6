"""Memory for AI agents that can be replayed, audited and trusted."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eventstore.errors import (
        ClosedError,
        ConflictError,
        EventStoreError,
        InDoubtError,
        IntegrityError,
        InvalidInputError,
        LockTimeoutError,
        MissingExtraError,
        NewerFormatError,
        NotAStoreError,
        NotAWriterError,
        NotFoundError,
        ReadOnlyError,
        StorageError,
        UnavailableError,
    )
    from eventstore.events import Event, Head, NewEvent
    from eventstore.points import Point
    from eventstore.projections.audit.aging import erase_before
    from eventstore.projections.audit.provenance import impact, why
    from eventstore.projections.audit.reverts import revert
    from eventstore.projections.beliefs import Beliefs
    from eventstore.projections.continuity.comparisons import Comparison
    from eventstore.projections.continuity.continuity import Continuity
    from eventstore.projections.continuity.snapshots import Snapshot
    from eventstore.projections.health.generations import health_history, record_health
    from eventstore.projections.health.mending import promote, repair
    from eventstore.projections.health.report import HealthReport, check_health
    from eventstore.projections.memory.awaited import AsyncMemory, AsyncMemoryView
    from eventstore.projections.memory.batch import MemoryBatch
    from eventstore.projections.memory.context import Context
    from eventstore.projections.memory.entries import Change, Entry
    from eventstore.projections.memory.memory import Memory
    from eventstore.projections.memory.settings import Settings
    from eventstore.projections.memory.view import MemoryView
    from eventstore.projections.projection import Projection, project
    from eventstore.projections.search.hits import Embedder, Hit
    from eventstore.projections.traces import Traces
    from eventstore.proofs.notes import keygen
    from eventstore.proofs.proofs import check_proof
    from eventstore.store import EventStore

# Each is loaded when first asked for, so that a process pays at its start only for what it uses.
_MODULES = {
    "errors": (
        "ClosedError",
        "ConflictError",
        "EventStoreError",
        "InDoubtError",
        "IntegrityError",
        "InvalidInputError",
        "LockTimeoutError",
        "MissingExtraError",
        "NewerFormatError",
        "NotAStoreError",
        "NotAWriterError",
        "NotFoundError",
        "ReadOnlyError",
        "StorageError",
        "UnavailableError",
    ),
    "events": ("Event", "Head", "NewEvent"),
    "points": ("Point",),
    "projections.audit.aging": ("erase_before",),
    "projections.audit.provenance": ("impact", "why"),
    "projections.audit.reverts": ("revert",),
    "projections.beliefs": ("Beliefs",),
    "projections.continuity.comparisons": ("Comparison",),
    "projections.continuity.continuity": ("Continuity",),
    "projections.continuity.snapshots": ("Snapshot",),
    "projections.health.generations": ("health_history", "record_health"),
    "projections.health.mending": ("promote", "repair"),
    "projections.health.report": ("HealthReport", "check_health"),
    "projections.memory.awaited": ("AsyncMemory", "AsyncMemoryView"),
    "projections.memory.batch": ("MemoryBatch",),
    "projections.memory.context": ("Context",),
    "projections.memory.entries": ("Change", "Entry"),
    "projections.memory.memory": ("Memory",),
    "projections.memory.settings": ("Settings",),
    "projections.memory.view": ("MemoryView",),
    "projections.projection": ("Projection", "project"),
    "projections.search.hits": ("Embedder", "Hit"),
    "projections.traces": ("Traces",),
    "proofs.notes": ("keygen",),
    "proofs.proofs": ("check_proof",),
    "store": ("EventStore",),
}

__all__ = [
    "AsyncMemory",
    "AsyncMemoryView",
    "Beliefs",
    "Change",
    "ClosedError",
    "Comparison",
    "ConflictError",
    "Context",
    "Continuity",
    "Embedder",
    "Entry",
    "Event",
    "EventStore",
    "EventStoreError",
    "Head",
    "HealthReport",
    "Hit",
    "InDoubtError",
    "IntegrityError",
    "InvalidInputError",
    "LockTimeoutError",
    "Memory",
    "MemoryBatch",
    "MemoryView",
    "MissingExtraError",
    "NewEvent",
    "NewerFormatError",
    "NotAStoreError",
    "NotAWriterError",
    "NotFoundError",
    "Point",
    "Projection",
    "ReadOnlyError",
    "Settings",
    "Snapshot",
    "StorageError",
    "Traces",
    "UnavailableError",
    "check_health",
    "check_proof",
    "erase_before",
    "health_history",
    "impact",
    "keygen",
    "project",
    "promote",
    "record_health",
    "repair",
    "revert",
    "why",
]

if not TYPE_CHECKING:  # Else a type checker would take any misspelt name for one of ours.

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"{__name__}.{module}"), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
