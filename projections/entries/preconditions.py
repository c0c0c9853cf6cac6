"""Preconditions for writes to a memory, which are checked inside the write transaction."""

from collections.abc import Sequence

from eventstore.errors import NotAWriterError
from eventstore.format.events import HasSeq
from eventstore.log.points import Point
from eventstore.log.retry import StaleReadError
from eventstore.log.txn import ReadTxn
from eventstore.projections.entries import system_events
from eventstore.projections.entries.reader import EntryReader, current_entry
from eventstore.projections.entries.writer import EntryWriter, WriteCondition


def key_unchanged(namespace: str, key: str, entry: HasSeq | None) -> WriteCondition:
    """Return the condition that a key still has the entry which the plan read."""

    def holds(txn: ReadTxn, now: Point) -> bool:
        actual = current_entry(txn.key(namespace, key), now)
        if (actual and actual.seq) != (entry and entry.seq):
            raise StaleReadError(f"Other writers keep changing {key!r} in namespace {namespace!r}. Try again.")
        return True

    return holds


def no_event_since(event_type: str, reader: EntryReader) -> WriteCondition:
    """Return the condition that no system event of a type has come since the reader's point."""

    def holds(txn: ReadTxn, now: Point) -> bool:
        if system_events.first_after(txn, reader.namespace, event_type, reader.point.seq, now.seq):
            raise StaleReadError(
                f"Other writers keep appending {event_type} to namespace {reader.namespace!r}. Try again."
            )
        return True

    return holds


def may_write(writer: EntryWriter) -> WriteCondition:
    """Return the condition that a writer may write, for a batch that spans several namespaces."""

    def holds(txn: ReadTxn, now: Point) -> bool:
        require_writer(txn, writer, now.seq)
        return True

    return holds


def require_writer(txn: ReadTxn, writer: EntryWriter, until: int) -> None:
    """Raise NotAWriterError if the namespace's settings name its writers, and the actor is not among them."""
    settings = system_events.last(txn, writer.namespace, system_events.SETTINGS, until)
    if settings:
        require_among(settings.data["writers"], writer, settings.seq)


def require_among(writers: Sequence[str] | None, writer: EntryWriter, set_at: int | None) -> None:
    """Raise NotAWriterError unless the actor is among these writers. `set_at` is the seq that named them."""
    if writers and writer.actor not in writers:
        who = "This write names no actor" if writer.actor is None else f"The actor {writer.actor!r} is not among them"
        source = f", as event {set_at} has set" if set_at else ""
        names = ", ".join(map(repr, writers))
        raise NotAWriterError(f"Namespace {writer.namespace!r} takes writes only from {names}{source}. {who}.")
