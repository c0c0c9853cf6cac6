"""The one way by which writes to memory reach the log."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from eventstore import indexes, lookups
from eventstore.backends.base import Reader
from eventstore.batches import key_taken
from eventstore.errors import ConflictError, EventStoreError, NotAWriterError
from eventstore.events import Event
from eventstore.log import Log
from eventstore.names import check_name
from eventstore.points import Point
from eventstore.projections.memory import marks
from eventstore.projections.memory.conversations import Membership
from eventstore.projections.memory.entries import MESSAGE, Entry
from eventstore.projections.memory.reading import Reading, current_entry
from eventstore.projections.memory.retention import RetentionFold
from eventstore.projections.memory.settings import GOLDEN
from eventstore.projections.memory.writes import Condition, Write, Writer
from eventstore.projections.projection import fold

_MOST_ATTEMPTS = 1000
_EVENTS_BETWEEN_CATCH_UPS = 256
_MOST_EVENTS_A_CATCH_UP = 2048
_MOST_CONVERSATIONS_A_CATCH_UP = 64


class _Overtaken(ConflictError):
    """What a command read has changed since."""


def commit(log: Log, writer: Writer, writes: Sequence[Write], idempotency_key: str | None) -> list[Event]:
    """Append the writes as one batch. Their conditions all see the memory as it was before it."""
    conditions = [condition for write in writes for condition in write.conditions]

    def guard(reader: Reader, time_us: int) -> bool:
        last_seq = lookups.last_seq(reader)
        require_writer(reader, writer, last_seq)
        return not conditions or all(condition(reader, Point(last_seq, time_us)) for condition in conditions)

    events = log.append([write.draft for write in writes], guard=guard, idempotency_key=idempotency_key)
    _keep_caches_near(log, events)
    return events


def decide(
    log: Log,
    writer: Writer,
    plan: Callable[[Reading], Sequence[Write]],
    idempotency_key: str | None,
    is_repeat: Callable[[list[Event]], bool],
) -> list[Event]:
    """Run a command that reads and then writes, planning it anew if another writer overtakes it.

    A retry would plan something else, having its own first attempt to read. So the idempotency key is looked up
    first, and `is_repeat` says whether the events that it names are this command's. The point is pinned before
    that, so no plan reads an attempt that the lookup missed.
    """
    log.require_writable()
    attempts_left = _MOST_ATTEMPTS
    while True:
        reading = Reading(log, writer.namespace, log.point(None))
        if earlier := _appended_under(log, writer.namespace, idempotency_key):
            first = earlier[0]
            is_same_writer = (first.actor, first.run, first.reason) == (writer.actor, writer.run, writer.reason)
            if is_same_writer and is_repeat(earlier):
                return earlier
            raise key_taken(writer.namespace, str(idempotency_key), first.seq)
        log.read(require_writer, writer, reading.point.seq)  # A plan may call a model: refuse before that.
        try:
            writes = plan(reading)
            return commit(log, writer, writes, idempotency_key) if writes else []
        except ConflictError as conflict:
            is_passing = isinstance(conflict, _Overtaken) or _appended_under(log, writer.namespace, idempotency_key)
            attempts_left -= 1
            if not (is_passing and attempts_left):
                raise


def still(namespace: str, key: str, entry: Entry | None) -> Condition:
    """The key must have the entry that the plan read."""

    def holds(reader: Reader, now: Point) -> bool:
        actual = current_entry(reader, indexes.slot_of(namespace, key), now)
        if (actual and actual.seq) != (entry and entry.seq):
            raise _Overtaken(f"Other writers keep changing {key!r} in namespace {namespace!r}. Try again.")
        return True

    return holds


def no_new(mark: str, reading: Reading) -> Condition:
    """No such mark may have come since the plan's reading."""

    def holds(reader: Reader, now: Point) -> bool:
        if marks.first_after(reader, reading.namespace, mark, reading.point.seq, now.seq):
            raise _Overtaken(f"Other writers keep appending {mark} to namespace {reading.namespace!r}. Try again.")
        return True

    return holds


def may_write(writer: Writer) -> Condition:
    """For a batch that reaches into further namespaces than that of `commit`'s writer."""

    def holds(reader: Reader, now: Point) -> bool:
        require_writer(reader, writer, now.seq)
        return True

    return holds


def require_writer(reader: Reader, writer: Writer, until: int) -> None:
    settings = marks.last(reader, writer.namespace, marks.SETTINGS, until)
    if settings:
        require_among(settings.data["writers"], writer, settings.seq)


def require_among(writers: Sequence[str] | None, writer: Writer, set_at: int | None) -> None:
    if writers and writer.actor not in writers:
        who = "This write names no actor" if writer.actor is None else f"The actor {writer.actor!r} is not among them"
        source = f", as event {set_at} has set" if set_at else ""
        names = ", ".join(map(repr, writers))
        raise NotAWriterError(f"Namespace {writer.namespace!r} takes writes only from {names}{source}. {who}.")


def _appended_under(log: Log, namespace: str, idempotency_key: str | None) -> list[Event]:
    if idempotency_key is None:
        return []
    seq = log.read(lookups.seq_of_idempotency_key, namespace, check_name(idempotency_key, "idempotency key"))
    events = [log.read(lookups.event_at, seq)] if seq else []
    while events and not events[-1].ends_batch:
        events.append(log.read(lookups.event_at, events[-1].seq + 1))
    return events


def _keep_caches_near(log: Log, events: list[Event]) -> None:
    """Now and then, move on the caches that a context needs, so that a new process finds little left to fold.

    Writers share no count. Multiples of the golden ratio pick one seq in so many, evenly also among every second
    or tenth seq, which is what a namespace gets when others write in turn. The work is bounded, and so after the
    caches were deleted it takes several of these steps to catch up.
    """
    if not any(event.seq * GOLDEN % 1 * _EVENTS_BETWEEN_CATCH_UPS < 1 for event in events):
        return
    last, most_events = events[-1], max(_MOST_EVENTS_A_CATCH_UP, 2 * len(events))
    with suppress(EventStoreError):  # The write is durable, and must not seem to have failed.
        state = fold(log, RetentionFold(log), last.namespace, last.seq, below=False, most_events=most_events)
        # Membership grows with the conversations, and a bulk import of short ones would load it for every batch.
        conversations = {event.data.get("conversation") for event in events if event.type == MESSAGE}
        if state.beside.has_conversations and len(conversations) <= _MOST_CONVERSATIONS_A_CATCH_UP:
            fold(log, Membership(), last.namespace, last.seq, below=False, most_events=most_events)
