"""Undoing writes by appending: a retraction takes versions out of a key's history as if they had never been written.

Where an earlier version so counts again, a copy of it follows. That gives the key a new seq, so that `expect` notices.
The copy is valid from its own time, so it changes no answer about the past.
"""

import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

import msgspec

from eventstore import bookkeeping, lookups, streams
from eventstore.backends.base import Reader
from eventstore.errors import ConflictError, InvalidInputError
from eventstore.events import Event, HasSeq
from eventstore.indexes import slot_of
from eventstore.log import Log
from eventstore.names import RESERVED_NAMESPACE_PREFIX, check_name, check_namespace, is_under
from eventstore.points import At, Point
from eventstore.projections.audit.provenance import check_seq
from eventstore.projections.memory import marks, resolution
from eventstore.projections.memory.committing import require_among
from eventstore.projections.memory.entries import DELETE, RETRACTION, Change, Entry, entry_of, is_memory_event
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.settings import DEFAULTS, Settings, settings_of
from eventstore.projections.memory.traits import WORKING_TASK
from eventstore.projections.memory.writes import Write, Writer, make_writer
from eventstore.store import EventStore, log_of

_MOST_ATTEMPTS = 20


class Conflict(msgspec.Struct, frozen=True):
    """A key had a later write, which was `kept`, though it may rest on what was `reverted`."""

    reverted: list[int]
    kept: Entry


class Reversion(msgspec.Struct, frozen=True):
    """`changes` are those of the keys' present values. `run` is the revert's own, by which it can be reverted."""

    run: str
    dry_run: bool
    reverted: list[int] = []
    changes: list[Change] = []
    conflicts: list[Conflict] = []
    not_undone: list[Event] = []


class _Choice(msgspec.Struct, frozen=True):
    after: int
    runs: frozenset[str]
    actor: str | None
    seqs: frozenset[int]
    namespace: str | None
    derived: bool

    def names(self, event: Event) -> bool:
        return (
            (not self.runs or event.run in self.runs)
            and self.actor in (None, event.actor)
            and (not self.seqs or event.seq in self.seqs)
            and (self.namespace is None or is_under(event.namespace, self.namespace))
        )


def revert(
    store: EventStore,
    *,
    to: At | None = None,
    runs: Sequence[str] = (),
    written_by: str | None = None,
    seqs: Sequence[int | HasSeq] = (),
    namespace: str | None = None,
    derived: bool = False,
    dry_run: bool = False,
    actor: str | None = None,
    run: str | None = None,
    reason: str | None = None,
) -> Reversion:
    """Undo, in one batch, the writes after a point, of runs, of an actor, or with these seqs. Each choice narrows.

    What copies them goes too. With `seqs` or `derived`, so does all that came from them by its causes. `namespace` is
    a prefix. `actor`, `run` and `reason` are those of the revert itself.
    """
    log = log_of(store)
    if not isinstance(runs, list | tuple) or not isinstance(seqs, list | tuple):
        raise InvalidInputError("runs and seqs must be lists.")
    if to is None and not runs and written_by is None and not seqs:
        raise InvalidInputError("Say what to revert: a point, runs, an actor, or seqs.")
    log.refresh(at_once=True)
    chosen = frozenset(check_seq(seq, log.seq(None)) for seq in seqs)
    choice = _Choice(
        max(0 if to is None else log.seq(to), min(chosen, default=1) - 1),
        frozenset(check_name(name, "run") for name in runs),
        None if written_by is None else check_name(written_by, "actor"),
        chosen,
        None if namespace is None else check_namespace(namespace),
        derived or bool(chosen),
    )
    writer = make_writer("any", actor, f"revert-{uuid.uuid4().hex[:12]}" if run is None else run, reason)
    for _ in range(_MOST_ATTEMPTS):
        plan = _Plan(log, choice, writer, dry_run)
        if dry_run or not plan.writes or log.append([write.draft for write in plan.writes], guard=plan.still_holds):
            return plan.reversion
    raise ConflictError("Other writers keep changing the keys that are to be reverted. Stop them, and try again.")


class _Plan:
    def __init__(self, log: Log, choice: _Choice, writer: Writer, dry_run: bool) -> None:
        self.writes: list[Write] = []
        self.reversion = Reversion(str(writer.run), dry_run)
        self._point = log.point(None)
        self._watched: list[tuple[str, str]] = []
        by_namespace: dict[str, list[Event]] = defaultdict(list)
        for event in _targets(log, choice, self._point.seq):
            is_undoable = is_memory_event(event) or event.type in (RETRACTION, marks.SETTINGS, marks.COMPLETION)
            (by_namespace[event.namespace] if is_undoable else self.reversion.not_undone).append(event)
        for namespace, events in by_namespace.items():
            self._undo(
                Reading(log, namespace, self._point), msgspec.structs.replace(writer, namespace=namespace), events
            )
        self.reversion.reverted.sort()

    def still_holds(self, reader: Reader, _: int) -> bool:
        is_unchanged = all(lookups.last_seq_of(reader, *name) <= self._point.seq for name in self._watched)
        return is_unchanged and bookkeeping.last_erasure(reader) <= self._point.seq

    def _undo(self, reading: Reading, writer: Writer, events: list[Event]) -> None:
        by_key: dict[str, set[int]] = defaultdict(set)
        for event in events:
            by_key[str(event.key)].add(event.seq)
        settings, completions = (by_key.pop(marks.key_of(mark), set()) for mark in (marks.SETTINGS, marks.COMPLETION))
        rules = _settings_without(reading, settings)
        require_among(rules.writers, writer, None)
        if rules != reading.settings():
            self.writes.append(
                writer.explained(None, sorted(settings)).mark(marks.SETTINGS, msgspec.structs.asdict(rules))
            )
            self.reversion.reverted.extend(settings)
        for completion in (event for event in events if event.seq in completions):
            for task in reading.at(Point(completion.seq - 1, completion.time_us)).tail(WORKING_TASK):
                by_key.setdefault(task.key, set())
        copies = sum(self._undo_key(reading, writer, key, seqs, completions) for key, seqs in sorted(by_key.items()))
        self.reversion.reverted.extend(completions if copies else ())
        watched = map(marks.key_of, (marks.SETTINGS, marks.COMPLETION, marks.MAINTENANCE))
        self._watched += [(reading.namespace, key) for key in (*by_key, *watched)]

    def _undo_key(self, reading: Reading, writer: Writer, key: str, seqs: set[int], completions: set[int]) -> bool:
        """Return whether a copy was needed."""
        slot, point = slot_of(reading.namespace, key), reading.point
        gone_now = reading.log.read(resolution.retracted, slot, point.seq)
        others_gone = reading.log.read(resolution.retracted, slot, point.seq, seqs) - seqs
        seqs = seqs if gone_now - seqs != others_gone or not seqs <= gone_now else set()
        before, event = reading.get(key), reading.log.read(resolution.current_without, slot, point, seqs)
        after = entry_of(event) if event else None
        if after and _has_expired(reading, after, completions):
            after = None
        is_changed = (before and before.seq) != (after and after.seq)
        if seqs:
            self.writes.append(writer.retraction(key, sorted(seqs), ends=bool(before) and is_changed))
            self.reversion.reverted.extend(seqs - gone_now)
            later = (entry for entry in reading.history(key, min(seqs), reverse=True) if entry.seq not in seqs)
            if kept := next((entry for entry in later if not entry.reverted and entry.deleted_as != "reverted"), None):
                self.reversion.conflicts.append(Conflict(sorted(seqs), kept))
        if is_changed:
            self.reversion.changes.append(Change(reading.namespace, key, before, after))
        if not (is_changed and after and after.message is None):
            return False
        self.writes.append(writer.explained(None, [-1] if seqs else sorted(completions)).copy(after, None))
        return True


def _targets(log: Log, choice: _Choice, until: int) -> Iterator[Event]:
    reached: set[int] = set()
    for event in streams.all_events(log, choice.after, until):
        if event.namespace.startswith(RESERVED_NAMESPACE_PREFIX):
            continue
        is_followed = choice.derived and event.type != RETRACTION  # An earlier revert cites them too, and must stand.
        if choice.names(event) or not reached.isdisjoint(event.causes if is_followed else event.sources):
            for seq in event.causes[event.source_count :] if event.sources else ():  # A merge takes its deletes along.
                cause = log.read(lookups.event_at, seq)
                is_own = cause.type == DELETE and cause.time_us == event.time_us and not cause.ends_batch
                if is_own and entry_of(cause).deleted_as in ("merged", "renamed") and seq not in reached:
                    yield cause
            reached.add(event.seq)
            yield event


def _has_expired(reading: Reading, entry: Entry, undone: set[int]) -> bool:
    if entry.expires_at and entry.expires_at <= reading.point.time:
        return True
    later = takewhile(lambda event: event.seq > entry.seq, reading.marks(marks.COMPLETION, reverse=True))
    return entry.stratum == WORKING_TASK and any(event.seq not in undone for event in later)


def _settings_without(reading: Reading, undone: set[int]) -> Settings:
    """Apply what each of the other settings events changed."""
    previous = rules = DEFAULTS
    for event in reading.marks(marks.SETTINGS):
        new = msgspec.structs.asdict(settings_of(event))
        if event.seq not in undone:
            rules = msgspec.structs.replace(
                rules, **{name: new[name] for name in new if new[name] != getattr(previous, name)}
            )
        previous = settings_of(event)
    return rules
