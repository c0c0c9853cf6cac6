"""Memory for AI agents that can be replayed, audited and trusted."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eventstore.admin.backup import Backup
    from eventstore.admin.erase import Erasure
    from eventstore.admin.erase_selection import Kept
    from eventstore.admin.info import Info, Usage
    from eventstore.admin.repair import Repair
    from eventstore.errors import (
        ClosedError,
        ConflictError,
        EventStoreError,
        ForbiddenError,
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
    from eventstore.format.events import Event, Head, NewEvent
    from eventstore.format.signed_notes import keygen
    from eventstore.log.points import Point
    from eventstore.projections.audit.provenance import Cause, Effect, impact, why
    from eventstore.projections.audit.retention import erase_before
    from eventstore.projections.audit.revert import Conflict, Reversion, revert
    from eventstore.projections.audit.thread_rewind import AffectedThread
    from eventstore.projections.audit.traces import Step, TraceCheck, Traces
    from eventstore.projections.beliefs.aio import AsyncBeliefs
    from eventstore.projections.beliefs.beliefs import Beliefs, Doubt
    from eventstore.projections.beliefs.facts import Fact
    from eventstore.projections.beliefs.learner import Learning
    from eventstore.projections.beliefs.model_extractor import model_extractor
    from eventstore.projections.context.build import Context
    from eventstore.projections.context.layout import Piece
    from eventstore.projections.context.prompt import Prompt
    from eventstore.projections.context.shown import Shown
    from eventstore.projections.continuity.comparisons import Comparison, Counts
    from eventstore.projections.continuity.continuity import Continuity
    from eventstore.projections.continuity.handovers import Handover, Resumption
    from eventstore.projections.continuity.snapshots import Snapshot
    from eventstore.projections.entries.conversations import Conversation
    from eventstore.projections.entries.schema import Change, Entry
    from eventstore.projections.entries.settings import Settings
    from eventstore.projections.entries.transcript_types import (
        Branch,
        ConversationInfo,
        MessagePart,
        Transcript,
        TranscriptGap,
        TranscriptMessage,
    )
    from eventstore.projections.fold.project import Projection, project
    from eventstore.projections.health.check import HealthReport, check_health
    from eventstore.projections.health.history import Generation, health_history, record_health
    from eventstore.projections.health.repair import promote, repair
    from eventstore.projections.health.time_ahead import TimeAhead
    from eventstore.projections.memory.aio import AsyncMemory, AsyncMemoryBatch, AsyncMemoryView
    from eventstore.projections.memory.batch import MemoryBatch
    from eventstore.projections.memory.memory import Memory
    from eventstore.projections.memory.view import MemoryView
    from eventstore.projections.search.types import Embedder, Hit, Search
    from eventstore.projections.windows.departures import Departure
    from eventstore.projections.windows.maintenance import Maintenance
    from eventstore.projections.windows.state import Score
    from eventstore.proofs.documents import Proven, check_proof
    from eventstore.store import EventStore
    from eventstore.verify.report import Fault, Phase

# A name's module is imported when the name is first used, so that a process loads only what it needs.
_MODULES = {
    "admin.backup": ("Backup",),
    "admin.erase": ("Erasure",),
    "admin.erase_selection": ("Kept",),
    "admin.info": ("Info", "Usage"),
    "admin.repair": ("Repair",),
    "errors": (
        "ClosedError",
        "ConflictError",
        "EventStoreError",
        "ForbiddenError",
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
    "format.events": ("Event", "Head", "NewEvent"),
    "format.signed_notes": ("keygen",),
    "log.points": ("Point",),
    "projections.audit.provenance": ("Cause", "Effect", "impact", "why"),
    "projections.audit.retention": ("erase_before",),
    "projections.audit.revert": ("Conflict", "Reversion", "revert"),
    "projections.audit.thread_rewind": ("AffectedThread",),
    "projections.audit.traces": ("Step", "TraceCheck", "Traces"),
    "projections.beliefs.aio": ("AsyncBeliefs",),
    "projections.beliefs.beliefs": ("Beliefs", "Doubt"),
    "projections.beliefs.facts": ("Fact",),
    "projections.beliefs.learner": ("Learning",),
    "projections.beliefs.model_extractor": ("model_extractor",),
    "projections.context.build": ("Context",),
    "projections.context.layout": ("Piece",),
    "projections.context.prompt": ("Prompt",),
    "projections.context.shown": ("Shown",),
    "projections.continuity.comparisons": ("Comparison", "Counts"),
    "projections.continuity.continuity": ("Continuity",),
    "projections.continuity.handovers": ("Handover", "Resumption"),
    "projections.continuity.snapshots": ("Snapshot",),
    "projections.entries.conversations": ("Conversation",),
    "projections.entries.schema": ("Change", "Entry"),
    "projections.entries.settings": ("Settings",),
    "projections.entries.transcript_types": (
        "Branch",
        "ConversationInfo",
        "MessagePart",
        "Transcript",
        "TranscriptGap",
        "TranscriptMessage",
    ),
    "projections.fold.project": ("Projection", "project"),
    "projections.health.check": ("HealthReport", "check_health"),
    "projections.health.history": ("Generation", "health_history", "record_health"),
    "projections.health.repair": ("promote", "repair"),
    "projections.health.time_ahead": ("TimeAhead",),
    "projections.memory.aio": ("AsyncMemory", "AsyncMemoryBatch", "AsyncMemoryView"),
    "projections.memory.batch": ("MemoryBatch",),
    "projections.memory.memory": ("Memory",),
    "projections.memory.view": ("MemoryView",),
    "projections.search.types": ("Embedder", "Hit", "Search"),
    "projections.windows.departures": ("Departure",),
    "projections.windows.maintenance": ("Maintenance",),
    "projections.windows.state": ("Score",),
    "proofs.documents": ("Proven", "check_proof"),
    "store": ("EventStore",),
    "verify.report": ("Fault", "Phase"),
}

__all__ = [
    "AffectedThread",
    "AsyncBeliefs",
    "AsyncMemory",
    "AsyncMemoryBatch",
    "AsyncMemoryView",
    "Backup",
    "Beliefs",
    "Branch",
    "Cause",
    "Change",
    "ClosedError",
    "Comparison",
    "Conflict",
    "ConflictError",
    "Context",
    "Continuity",
    "Conversation",
    "ConversationInfo",
    "Counts",
    "Departure",
    "Doubt",
    "Effect",
    "Embedder",
    "Entry",
    "Erasure",
    "Event",
    "EventStore",
    "EventStoreError",
    "Fact",
    "Fault",
    "ForbiddenError",
    "Generation",
    "Handover",
    "Head",
    "HealthReport",
    "Hit",
    "InDoubtError",
    "Info",
    "IntegrityError",
    "InvalidInputError",
    "Kept",
    "Learning",
    "LockTimeoutError",
    "Maintenance",
    "Memory",
    "MemoryBatch",
    "MemoryView",
    "MessagePart",
    "MissingExtraError",
    "NewEvent",
    "NewerFormatError",
    "NotAStoreError",
    "NotAWriterError",
    "NotFoundError",
    "Phase",
    "Piece",
    "Point",
    "Projection",
    "Prompt",
    "Proven",
    "ReadOnlyError",
    "Repair",
    "Resumption",
    "Reversion",
    "Score",
    "Search",
    "Settings",
    "Shown",
    "Snapshot",
    "Step",
    "StorageError",
    "TimeAhead",
    "TraceCheck",
    "Traces",
    "Transcript",
    "TranscriptGap",
    "TranscriptMessage",
    "UnavailableError",
    "Usage",
    "check_health",
    "check_proof",
    "erase_before",
    "health_history",
    "impact",
    "keygen",
    "model_extractor",
    "project",
    "promote",
    "record_health",
    "repair",
    "revert",
    "why",
]

if not TYPE_CHECKING:  # Otherwise a type checker would take any misspelt name for one of ours.

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"{__name__}.{module}"), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
