"""Committing writes to a memory. `commit` checks who may write, and applies the rules of a put.

Only a revert and the import of a history do without it: they use `Log.write`, and check the writers themselves.
`transact` runs a command that reads and then writes, with optimistic concurrency.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from eventstore.errors import ConflictError, EventStoreError, InvalidInputError
from eventstore.format.events import Event
from eventstore.format.validate import check_name
from eventstore.log.append import Batch, Outcome, Precondition, idempotency_conflict, is_draft_of, write_batches
from eventstore.log.drafts import Draft
from eventstore.log.log import Log
from eventstore.log.points import Point
from eventstore.log.request_keys import batch_under
from eventstore.log.retry import StaleReadError, retry_if_stale
from eventstore.log.txn import ReadTxn
from eventstore.log.view import LogView
from eventstore.projections.context.outdated import Citations
from eventstore.projections.entries.conversations import ConversationIndex
from eventstore.projections.entries.live_keys import LiveKeys
from eventstore.projections.entries.preconditions import require_writer
from eventstore.projections.entries.put_rules import BatchState, as_first_decided, override_pointer
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import (
    DELETE,
    MESSAGE,
    MESSAGE_PREFIX,
    PUT,
    is_message_key,
    is_override_pointer,
    is_retraction,
)
from eventstore.projections.entries.summary_lookup import entries_quoting
from eventstore.projections.entries.system_events import COMPLETION
from eventstore.projections.entries.upkeep import is_sampled, sampled_endings, save_dead_ranges
from eventstore.projections.entries.writer import EntryWriter, PendingWrite
from eventstore.projections.fold.project import fold
from eventstore.projections.windows.state import WindowFold
from eventstore.util.times import Clock, format_us

T = TypeVar("T")

_MIN_LEAD_US, _MAX_LEAD_US = 1_000_000, 60_000_000  # A TTL may run out a tenth late, within these bounds.
_EVENTS_BETWEEN_CATCH_UPS = 256
_MAX_EVENTS_PER_CATCH_UP = 2048
_MAX_CONVERSATIONS_PER_CATCH_UP = 64


class Commit(NamedTuple):
    """The arguments of one `commit`."""

    writer: EntryWriter
    writes: Sequence[PendingWrite]
    idempotency_key: str | None


def commit(log: Log, writer: EntryWriter, writes: Sequence[PendingWrite], idempotency_key: str | None) -> list[Event]:
    """Append the writes as one batch, and return an event for each. Conditions see the memory as it was before it.

    The batch may hold more events: pointers to overriding puts before the writes, and deletes of summaries after them.
    """
    if writer.committer:
        return writer.committer(log, replace(writer, committer=None), writes, idempotency_key)
    drafts, precondition = _prepare(writer, writes, idempotency_key)
    try:
        events = log.append(drafts, precondition=precondition)
    except ConflictError as conflict:
        return _finish(log, writes, idempotency_key, conflict)
    return _finish(log, writes, idempotency_key, events)


def commit_each(log: Log, commits: Sequence[Commit]) -> list[Outcome]:
    """Like `commit` for each of several independent batches, with one sync. Return each one's events or error.

    This gives one thread, such as a server's, the group commit that many threads get from `commit`.
    """
    log.require_writable()
    outcomes: dict[int, Outcome] = {}
    batches: dict[int, Batch] = {}
    for number, each in enumerate(commits):
        try:
            drafts, precondition = _prepare(*each)
            batches[number] = Batch(drafts, None, precondition)
        except EventStoreError as error:
            outcomes[number] = error
    for number, outcome in log.write(lambda txn: write_batches(lambda: batches, txn)).items():
        try:
            outcomes[number] = _finish(log, commits[number].writes, commits[number].idempotency_key, outcome)
        except EventStoreError as error:
            outcomes[number] = error
    return [outcomes[number] for number in range(len(commits))]


def _prepare(
    writer: EntryWriter, writes: Sequence[PendingWrite], idempotency_key: str | None
) -> tuple[list[Draft], Precondition]:
    """Return a batch's drafts, and the precondition that checks and completes them in the write transaction."""
    conditions = [condition for write in writes for condition in write.conditions]
    drafts = _with_key([write.draft for write in writes], idempotency_key)

    def precondition(txn: ReadTxn, time_us: int) -> bool:
        now = Point(txn.last_seq(), time_us)
        require_writer(txn, writer, now.seq)
        for condition in conditions:
            if not condition(txn, now):
                return False
        state = BatchState(txn, now)
        for write in writes:
            state.add(write.draft, write.replacement)
        batch = state.drafts
        _require_running_clock(batch, time_us, txn.clock_us)
        if state.overrides or state.has_deletes:
            batch = [*_override_pointers(state), *batch, *_summary_deletes(txn, now, batch)]
        drafts[:] = _with_key(batch, idempotency_key)
        return True

    return drafts, precondition


def _finish(log: Log, writes: Sequence[PendingWrite], idempotency_key: str | None, outcome: Outcome) -> list[Event]:
    if isinstance(outcome, ConflictError):  # The stored put includes inherited fields, so a retry can look like one.
        outcome = _first_attempt(log, writes, idempotency_key) or outcome
    if isinstance(outcome, EventStoreError):
        raise outcome
    advance_caches(log, outcome)
    return _without_additions(outcome)


def transact(
    log: Log,
    writer: EntryWriter,
    plan: Callable[[EntryReader], Sequence[PendingWrite]],
    idempotency_key: str | None,
    is_repeat: Callable[[list[Event]], bool],
) -> list[Event]:
    """Run a command that reads and then writes, and run it again if what it read has changed before the commit.

    A caller's retry would read its own first attempt, and plan something else. So the idempotency key is looked up
    first, and `is_repeat` says whether the events that it names are this command's. The point is pinned before that,
    so no plan reads an attempt that the lookup missed.
    """
    log.require_writable()

    def attempt() -> list[Event]:
        view = log.view()
        reader = EntryReader(view, writer.namespace, view.point())
        if earlier := _without_additions(_appended_under(view, writer.namespace, idempotency_key)):
            first = earlier[0]
            is_same_writer = (first.actor, first.run, first.reason) == (writer.actor, writer.run, writer.reason)
            if is_same_writer and is_repeat(earlier):
                return earlier
            raise idempotency_conflict(writer.namespace, str(idempotency_key), first.seq)
        view.read(require_writer, writer, reader.point.seq)  # A plan may call a model: refuse before that.
        try:
            writes = plan(reader)
            return commit(log, writer, writes, idempotency_key) if writes else []
        except ConflictError as conflict:
            if _appended_under(log.view(), writer.namespace, idempotency_key):  # Another attempt got in first.
                raise StaleReadError(str(conflict)) from conflict
            raise

    return retry_if_stale(attempt)


def transact_with_result(
    log: Log, writer: EntryWriter, plan: Callable[[EntryReader], tuple[Sequence[PendingWrite], T]]
) -> T:
    """Like `transact`, for a plan that returns a result beside its writes. Return that of the attempt that commits."""
    answers: list[T] = []

    def writes_of(reader: EntryReader) -> Sequence[PendingWrite]:
        writes, answer = plan(reader)
        answers[:] = [answer]
        return writes

    transact(log, writer, writes_of, idempotency_key=None, is_repeat=lambda _: False)
    return answers[0]


def _override_pointers(state: BatchState) -> list[Draft]:
    """Return the events that open a batch with overriding puts."""
    drafts, overrides = state.drafts, state.overrides
    for position, draft in enumerate(drafts if overrides else ()):  # The log would take the pointers for the cause.
        if (cause := min(draft.body.causes, default=0)) < -position:
            raise InvalidInputError(f"Cause {cause} counts back past the start of its batch.")
    return [override_pointer(drafts[at].body, len(overrides) - number + at) for number, at in enumerate(overrides)]


def _summary_deletes(txn: ReadTxn, now: Point, drafts: Sequence[Draft]) -> list[Draft]:
    """Return a delete for each summary that quotes a message which the batch deletes.

    Each has the message's delete as its source, so that reverting that one brings the summary back too.
    """
    positions: dict[str, dict[int, int]] = {}  # by namespace and message
    for position, draft in enumerate(drafts):
        if draft.body.type == DELETE and is_message_key(key := str(draft.body.key)):
            positions.setdefault(draft.body.namespace, {})[int(key.removeprefix(MESSAGE_PREFIX))] = position
    deletes: list[Draft] = []
    for namespace, messages in positions.items():
        written = {draft.body.key for draft in drafts if draft.body.namespace == namespace}
        for entry, message in entries_quoting(txn, namespace, messages.keys(), now):
            if entry.key in written:
                continue  # The batch itself rewrites or deletes it.
            body, offset = drafts[messages[message]].body, messages[message] - len(drafts) - len(deletes)
            writer = EntryWriter(namespace, body.actor, body.run, body.reason)
            deletes.append(writer.delete(entry.key, sources=[offset]).draft)
    return deletes


def _without_additions(events: list[Event]) -> list[Event]:
    """Return a batch's events without the pointers and the deletes of summaries that `commit` added."""
    return [
        each
        for each in events
        if each.type == PUT or not (is_override_pointer(each) or (each.source_count and each.type == DELETE))
    ]


def _with_key(drafts: list[Draft], idempotency_key: str | None) -> list[Draft]:
    if idempotency_key is not None and drafts:
        drafts[0] = drafts[0].with_idempotency_key(idempotency_key)
    return drafts


def _first_attempt(log: Log, writes: Sequence[PendingWrite], idempotency_key: str | None) -> list[Event]:
    """Return the events of an earlier commit of the same writes under this key, or none."""
    if idempotency_key is None:
        return []
    earlier = _appended_under(log.view(fresh=True), writes[0].draft.body.namespace, idempotency_key)
    stored = _without_additions(earlier)
    if len(stored) != len(writes):
        return []
    pairs = zip(writes, stored, strict=True)
    is_same = all(is_draft_of(as_first_decided(write.draft, write.replacement, event), event) for write, event in pairs)
    return earlier if is_same else []


def _require_running_clock(drafts: Sequence[Draft], time_us: int, clock: Clock) -> None:
    """Refuse a TTL that would run out much too late, since the log's time stands still while it is ahead."""
    ttls_us = [body.data["ttl_us"] for draft in drafts if (body := draft.body).type == PUT and "ttl_us" in body.data]
    clock_us = clock() if ttls_us else time_us
    if ttls_us and time_us - clock_us > min(max(min(ttls_us) // 10, _MIN_LEAD_US), _MAX_LEAD_US):
        raise InvalidInputError(
            f"An entry with a TTL would expire late, so nothing was written: the log's time is {format_us(time_us)}, "
            f"and this clock says {format_us(clock_us)}. If it is right, an earlier writer's was ahead. "
            "Run `eventstore health` for the cause and the way forward."
        )


def _appended_under(log: LogView, namespace: str, idempotency_key: str | None) -> list[Event]:
    if idempotency_key is None:
        return []
    return list(batch_under(log, namespace, check_name(idempotency_key, "idempotency key")))


def advance_caches(log: Log, events: list[Event]) -> None:
    """Update the caches that spare the next reader a walk over these events, which have just been appended."""
    if endings := sampled_endings(events):
        with suppress(EventStoreError):  # The write is durable, and must not seem to have failed.
            save_dead_ranges(log.view(), endings)
    is_due = any(is_sampled(each.seq, _EVENTS_BETWEEN_CATCH_UPS) or each.type == COMPLETION for each in events)
    if is_due or (endings and any(map(is_retraction, endings))):  # A retraction is slow to fold.
        _advance_folds(log, events)


def _advance_folds(log: Log, events: list[Event]) -> None:
    """About every 256th event, update the caches that a context needs, so that a new process has little to fold.

    Writers share no count. Multiples of the golden ratio pick one seq in so many, evenly also among every second
    or tenth seq, which is what a namespace gets when others write in turn. The work is bounded, and so after the
    caches were deleted it takes several of these steps to catch up.
    """
    last, max_events = events[-1], max(_MAX_EVENTS_PER_CATCH_UP, 2 * len(events))
    with suppress(EventStoreError):  # The write is durable, and must not seem to have failed.
        view = log.view().with_batch(events)
        state = fold(view, WindowFold(view), last.namespace, last.seq, below=False, max_events=max_events)
        # This index grows with the conversations, and a bulk import of short ones would load it for every batch.
        conversations = {event.data.get("conversation") for event in events if event.type == MESSAGE}
        if state.meta.has_conversations and len(conversations) <= _MAX_CONVERSATIONS_PER_CATCH_UP:
            fold(view, ConversationIndex(), last.namespace, last.seq, below=False, max_events=max_events)
        LiveKeys(view, last.namespace, view.point()).catch_up()  # Ranges may be dead only since after the last event.
        if state.meta.has_causes:
            fold(view, Citations(view, recent=True), last.namespace, last.seq, below=False, max_events=max_events)
