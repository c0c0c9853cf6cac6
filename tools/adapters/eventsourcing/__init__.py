"""A persistence module for the eventsourcing library: PERSISTENCE_MODULE=eventstore.tools.adapters.eventsourcing."""

from eventstore.util.extras import require_extra

with require_extra("eventsourcing", "The eventsourcing adapter"):
    from eventstore.tools.adapters.eventsourcing.factory import EventStoreFactory
    from eventstore.tools.adapters.eventsourcing.recorders import (
        EventStoreAggregateRecorder,
        EventStoreApplicationRecorder,
        EventStoreProcessRecorder,
        EventStoreTrackingRecorder,
    )

__all__ = [
    "EventStoreAggregateRecorder",
    "EventStoreApplicationRecorder",
    "EventStoreFactory",
    "EventStoreProcessRecorder",
    "EventStoreTrackingRecorder",
]
