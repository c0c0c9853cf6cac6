"""Revert: undoing writes by appending. A retraction makes events of a key count as if they had never been written.

If that makes an earlier version current again, a copy of it follows. The copy gives the key a new seq, so that `expect`
notices the change. It is valid from its own time, so it changes no answer about the past.
"""

import uuid
from collections.abc import Iterator, Sequence
from itertools import takewhile

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.events import Event, HasSeq
from eventstore.format.scope import check_scope
from eventstore.format.validate import check_name, check_namespace
from eventstore.log.drafts import Draft, draft_event, numbered_key
from eventstore.log.log import Log
from eventstore.log.points import At, Point, check_seq
from eventstore.log.request_keys import earlier_batch, keyed
from eventstore.log.retry import StaleReadError, retry_if_stale
from eventstore.log.tombstones import Attribution
from eventstore.log.txn import ReadTxn, WriteTxn
from eventstore.log.view import LogView
from eventstore.projections.audit.revert_targets import Choice, Targets
from eventstore.projections.audit.selection import check_selection, require_lists
from eventstore.projections.audit.thread_rewind import AffectedThread, ThreadPlan, plan_thread
from eventstore.projections.entries import resolve, system_events
from eventstore.projections.entries.attributes import SUMMARY, WORKING_TASK
from eventstore.projections.entries.preconditions import require_among
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import MESSAGE, MESSAGE_PREFIX, RETRACTION, Change, Entry, entry_of
from eventstore.projections.entries.settings import DEFAULTS, Settings, settings_of
from eventstore.projections.entries.summary_lookup import entries_quoting
from eventstore.projections.entries.writer import EntryWriter, PendingWrite, make_writer
from eventstore.projections.memory.transaction import advance_caches
from eventstore.projections.memory.view import check_limit
from eventstore.store import EventStore, log_of
from eventstore.util.reporting import Progress

DEFAULT_DEPTH = 1

_MAX_ATTEMPTS = _MAX_ROUNDS = 20
_FEW_EVENTS = 2000  # Writers can wait while this many are read.
_SETTINGS_KEY, _COMPLETION_KEY = (
    system_events.key_of(system_events.SETTINGS),
    system_events.key_of(system_events.COMPLETION),
)


class Conflict(msgspec.Struct, frozen=True):
    """A later write that a revert has `kept`, although it may rest on the events that were `reverted`."""

    reverted: list[int]
    kept: Entry


class Reversion(msgspec.Struct, frozen=True):
    """The result of a revert.

    `changes` are those of the keys' present values. `run` is the revert's own, by which it can itself be reverted.
    """

    run: str
    dry_run: bool
    reverted: list[int] = []
    changes: list[Change] = []
    conflicts: list[Conflict] = []
    not_undone: list[Event] = []
    threads: list[AffectedThread] = []


class _KeyPlan(msgspec.Struct):
    """The writes that undo the chosen events of one key, and their part of the result."""

    writes: list[PendingWrite] = []
    reverted: list[int] = []
    change: Change | None = None
    conflict: Conflict | None = None
    has_copy: bool = False


def revert(
    store: EventStore,
    *,
    to: At | None = None,
    runs: Sequence[str] = (),
    written_by: str | None = None,
    seqs: Sequence[int | HasSeq] = (),
    namespace: str | None = None,
    derived: bool | None = None,
    depth: int | None = None,
    exclude: Sequence[int | HasSeq] = (),
    exclude_runs: Sequence[str] = (),
    exclude_namespaces: Sequence[str] = (),
    within: Sequence[str] | None = None,
    rewind_threads: bool = False,
    dry_run: bool = False,
    actor: str | None = None,
    run: str | None = None,
    reason: str | None = None,
    idempotency_key: str | None = None,
    progress: Progress | None = None,
) -> Reversion:
    """Undo, in one batch, the writes after a point, of runs, of an actor, or with these seqs. Each choice narrows.

    Copies of them are always undone too. So is, with `derived`, what came from them by its causes, through at most
    `depth` prompts: by default one, which is what was written while they were in the prompt. `derived` is the default
    if you give `seqs` or `depth`. Nothing outside the prefix `namespace` is undone. What is excluded stays, and so does
    what came only from it. Events outside the prefixes `within` count as absent: they are not undone, followed or
    listed. `actor`, `run` and `reason` are those of the revert itself. A retry with the same `idempotency_key`, actor
    and choices writes nothing, and returns the first result.

    The LangGraph threads that are affected are listed. `rewind_threads` also takes each back to its last clean
    checkpoint, which removes its later turns too.
    """
    log = log_of(store)
    require_lists(
        runs=runs, seqs=seqs, exclude=exclude, exclude_runs=exclude_runs, exclude_namespaces=exclude_namespaces
    )
    if to is None and not runs and written_by is None and not seqs:
        raise InvalidInputError("Say what to revert: a point, runs, an actor, or seqs.")
    if check_limit(depth, "depth") is not None and derived is False:
        raise InvalidInputError(
            "A depth says how far to follow what was derived, so it does not go with derived=False."
        )
    follows = bool(seqs or depth is not None) if derived is None else derived
    view = log.view(fresh=True)
    head = view.seq()
    selection = check_selection(seqs, runs, written_by, head)
    choice = Choice(
        after=max(0 if to is None else view.seq(to), selection.after),
        selection=selection,
        scope=check_scope(within),
        namespace=None if namespace is None else check_namespace(namespace),
        depth=(DEFAULT_DEPTH if depth is None else depth) if follows else None,
        excluded_seqs=frozenset(check_seq(seq, head) for seq in exclude),
        excluded_runs=frozenset(check_name(name, "run") for name in exclude_runs),
        excluded_namespaces=tuple(map(check_namespace, exclude_namespaces)),
    )
    writer = make_writer("any", actor, f"revert-{uuid.uuid4().hex[:12]}" if run is None else run, reason)
    request = None
    if idempotency_key is not None and not dry_run:
        asked = msgspec.to_builtins([str(to), msgspec.structs.replace(choice, after=0), rewind_threads], order="sorted")
        request = keyed(Attribution(actor, writer.run, reason).request("revert"), idempotency_key, asked)

    def attempt() -> Reversion:
        now = log.view(fresh=True)
        first = next(earlier_batch(now, request), None) if request else None
        if first is None:
            return _attempt(log, _Plan(choice, writer, dry_run, bool(rewind_threads)), request, progress)
        # Planning again, at the point where the first attempt did, gives its result.
        plan = _Plan(choice, msgspec.structs.replace(writer, run=first.run), dry_run, bool(rewind_threads))
        plan.update(now, Point(first.seq - 1, first.time_us), progress)
        return plan.reversion

    return retry_if_stale(attempt, _MAX_ATTEMPTS)


def _attempt(log: Log, plan: "_Plan", request: Draft | None, progress: Progress | None) -> Reversion:
    """Plan under no lock, and finish under it, so that no writer can keep the revert out. Only an erasure can."""
    view = log.view(fresh=True)
    last_erasure = view.last_erasure()
    plan.update(view, view.point(), progress)
    if plan.reversion.dry_run or not (plan.writes or request):
        return plan.reversion
    log.require_writable()
    for _ in range(_MAX_ROUNDS):
        view = log.view(fresh=True)
        if (point := view.point()).seq - plan.until <= _FEW_EVENTS:
            break
        plan.update(view, point)

    def finish(txn: WriteTxn) -> list[Event]:
        if txn.last_erasure() != last_erasure:
            raise StaleReadError("Erasures keep overtaking the revert, so nothing was written. Try again.")
        if request and any(earlier_batch(txn.view(), request)):
            raise StaleReadError("The same revert was made meanwhile. Try again for its result.")
        if (now := txn.now()).seq > plan.until:
            plan.update(txn.view(), now)
        drafts = [*filter(None, [request]), *(write.draft for write in plan.writes)]
        return txn.append(drafts) if drafts else []

    by_namespace: dict[str, list[Event]] = {}
    for event in log.write(finish):
        by_namespace.setdefault(event.namespace, []).append(event)
    for events in by_namespace.values():
        if any(event.type == RETRACTION for event in events):
            advance_caches(log, events)
    return plan.reversion


class _Plan:
    """The writes of a revert, and its result. An update plans anew only the keys that were written to meanwhile."""

    def __init__(self, choice: Choice, writer: EntryWriter, dry_run: bool, rewind_threads: bool) -> None:
        self.writes: list[PendingWrite] = []
        self.reversion = Reversion(str(writer.run), dry_run)
        self._targets, self._writer = Targets(choice), writer
        self._keys: dict[str, dict[str, _KeyPlan]] = {}  # by namespace
        self._threads: dict[tuple[str, int], ThreadPlan] = {}  # by namespace and its last seq
        self._rewind_threads = rewind_threads

    @property
    def until(self) -> int:
        return self._targets.until

    def update(self, log: LogView, point: Point, progress: Progress | None = None) -> None:
        for namespace, key in self._targets.extend(log, point.seq, progress):
            if key == _COMPLETION_KEY:
                self._keys.pop(namespace, None)
            self._keys.get(namespace, {}).pop(str(key), None)
        self.writes = []
        self.reversion = Reversion(self.reversion.run, self.reversion.dry_run, not_undone=[*self._targets.not_undone])
        for namespace in self._targets.by_key:
            self._undo(EntryReader(log, namespace, point), msgspec.structs.replace(self._writer, namespace=namespace))
        for chosen in filter(None, self._targets.by_thread.values()):
            self._undo_thread(log, chosen, point)
        self.reversion.reverted.sort()
        self.reversion.not_undone.sort(key=lambda event: event.seq)

    def _undo_thread(self, log: LogView, chosen: list[Event], point: Point) -> None:
        until = point.seq
        state = chosen[0].namespace, log.read(ReadTxn.last_seq_in, chosen[0].namespace, until)
        if state not in self._threads:
            self._threads[state] = plan_thread(log, chosen, until, self._writer, rewind=self._rewind_threads)
        plan, done = self._threads[state], self.reversion
        self.writes += [PendingWrite(draft_event(event)) for event in plan.events]
        done.reverted.extend(plan.reverted)
        done.not_undone.extend(plan.not_undone)
        if plan.affected:
            seqs = sorted(seq for run in plan.later_runs if run for seq in self._targets.other_puts.get(run, ()))
            puts = (put for put in map(log.event, seqs) if not put.is_placeholder)
            now = ((put, EntryReader(log, put.namespace, point).get(str(put.key))) for put in puts)
            items = [entry for put, entry in now if entry and put.seq in (entry.seq, *entry.sources)]
            done.threads.append(msgspec.structs.replace(plan.affected, later_items=items))

    def _undo(self, reader: EntryReader, writer: EntryWriter) -> None:
        by_key, done = self._targets.by_key[reader.namespace], self.reversion
        settings, completions = by_key.get(_SETTINGS_KEY, set()), by_key.get(_COMPLETION_KEY, set())
        new_settings = _settings_without(reader, settings)
        require_among(new_settings.writers, writer, None)
        if new_settings != reader.settings():
            self.writes.append(
                writer.with_reason(None, sorted(settings)).system_event(
                    system_events.SETTINGS, msgspec.structs.asdict(new_settings)
                )
            )
            done.reverted.extend(settings)
        for seq in completions if reader.namespace not in self._keys else ():
            before = Point(seq - 1, reader.log.event(seq).time_us)
            for task in reader.at(before).tail(WORKING_TASK):
                by_key.setdefault(task.key, set())
        plans = self._keys.setdefault(reader.namespace, {})
        for key in sorted(by_key.keys() - {_SETTINGS_KEY, _COMPLETION_KEY}):
            plan = plans.get(key) or plans.setdefault(key, _undo_key(reader, writer, key, by_key[key], completions))
            done.reverted.extend(plan.reverted)
            done.conflicts.extend(filter(None, [plan.conflict]))
        done.reverted.extend(completions if any(plan.has_copy for plan in plans.values()) else ())
        done.conflicts.extend(self._edits_under_other_names(reader, plans))
        self._add_writes(reader, writer, plans)

    def _edits_under_other_names(self, reader: EntryReader, plans: dict[str, _KeyPlan]) -> Iterator[Conflict]:
        """Yield the edits that stay, and whose entry has been renamed since."""
        for key, origins in self._targets.edits.get(reader.namespace, {}).items():
            entry = None if key in plans else reader.get(key)
            if entry and entry.seq in origins:
                yield Conflict([origins[entry.seq]], entry)

    def _add_writes(self, reader: EntryReader, writer: EntryWriter, plans: dict[str, _KeyPlan]) -> None:
        """Add each key's writes, and delete the summaries of messages that the revert leaves deleted."""
        changes = {key: plan.change for key, plan in sorted(plans.items()) if plan.change}
        ended = {each.before.seq for each in changes.values() if each.before and each.before.message and not each.after}

        def is_deleted_message(seq: int) -> bool:
            key = numbered_key(MESSAGE_PREFIX, seq)
            is_live = changes[key].after if key in changes else reader.get(key)
            return not is_live and reader.log.event(seq).type == MESSAGE

        quoting = {
            key: change.before
            for key, change in changes.items()
            if change.after and change.after.kind == SUMMARY and any(map(is_deleted_message, change.after.sources))
        }
        if ended:
            found = reader.log.read(lambda txn: list(entries_quoting(txn, reader.namespace, ended, reader.point)))
            quoting |= {entry.key: entry for entry, _ in found if entry.key not in changes}
        for key, plan in sorted(plans.items()):
            self.writes += plan.writes[:-1] if key in quoting and plan.has_copy else plan.writes
        for key, before in quoting.items():
            self.writes.append(writer.delete(key))
            changes.pop(key, None)
            changes.update({key: Change(reader.namespace, key, before, None)} if before else {})
        self.reversion.changes.extend(changes.values())


def _undo_key(reader: EntryReader, writer: EntryWriter, key: str, seqs: set[int], completions: set[int]) -> _KeyPlan:
    """Plan the retraction of some events of a key, and the copy of the version that this makes current."""
    plan, point, read_key = _KeyPlan(), reader.point, reader.log.read_key
    gone_now = read_key(reader.namespace, key, resolve.retracted_among, point.seq, seqs)
    if seqs and gone_now == seqs:
        gone = read_key(reader.namespace, key, resolve.retracted, point.seq)
        seqs = set() if gone == read_key(reader.namespace, key, resolve.retracted, point.seq, seqs) else seqs
    before, event = reader.get(key), read_key(reader.namespace, key, resolve.current_without, point, seqs)
    after = entry_of(event) if event else None
    if after and _has_expired(reader, after, completions):
        after = None
    is_changed = (before and before.seq) != (after and after.seq)
    if seqs:
        plan.writes.append(writer.retraction(key, sorted(seqs), ends=bool(before) and is_changed))
        plan.reverted.extend(seqs - gone_now)
        later = (entry for entry in reader.history(key, min(seqs), reverse=True) if entry.seq not in seqs)
        if kept := next((entry for entry in later if not entry.reverted and entry.deleted_as != "reverted"), None):
            plan.conflict = Conflict(sorted(seqs), kept)
    if is_changed:
        plan.change = Change(reader.namespace, key, before, after)
    if is_changed and after and after.message is None:
        plan.writes.append(writer.with_reason(None, [-1] if seqs else sorted(completions)).copy(after, None))
        plan.has_copy = True
    return plan


def _has_expired(reader: EntryReader, entry: Entry, undone: set[int]) -> bool:
    """Say whether an entry has expired, not counting the completions of its task that are being `undone`."""
    if entry.expires_at and entry.expires_at <= reader.point.time:
        return True
    later = takewhile(lambda event: event.seq > entry.seq, reader.system_events(system_events.COMPLETION, reverse=True))
    return entry.stratum == WORKING_TASK and any(event.seq not in undone for event in later)


def _settings_without(reader: EntryReader, undone: set[int]) -> Settings:
    """Return the settings as they would be without some events, by applying what each of the others changed."""
    previous = new_settings = DEFAULTS
    for event in reader.system_events(system_events.SETTINGS):
        new = msgspec.structs.asdict(settings_of(event))
        if event.seq not in undone:
            new_settings = msgspec.structs.replace(
                new_settings, **{name: new[name] for name in new if new[name] != getattr(previous, name)}
            )
        previous = settings_of(event)
    return new_settings
