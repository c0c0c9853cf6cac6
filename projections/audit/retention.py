"""Retention: erasing the messages that are older than a cutoff, and the versions that had ended by then."""

from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from eventstore.admin.erase import Erasure, erase
from eventstore.admin.erase_selection import Kept, Selection, has_values
from eventstore.errors import InvalidInputError
from eventstore.format.events import Event, NewEvent
from eventstore.format.validate import RESERVED_NAMESPACE_PREFIX, check_name, check_namespace, is_under
from eventstore.log.points import Point
from eventstore.log.tombstones import Attribution
from eventstore.log.txn import KeyVersions, ReadTxn
from eventstore.log.view import LogView
from eventstore.projections.audit.thread_retention import ThreadVerdict, judge_thread
from eventstore.projections.entries import resolve, system_events
from eventstore.projections.entries.attributes import SUMMARY
from eventstore.projections.entries.reader import apply_expiry
from eventstore.projections.entries.schema import MESSAGE, PUT, RETRACTION, TRACE, TYPES, entry_of, is_override_pointer
from eventstore.projections.entries.tool_calls import call_ids
from eventstore.projections.search.thread_vectors import keep_vectors
from eventstore.projections.threads import saver_events
from eventstore.store import EventStore, log_of
from eventstore.util.reporting import Progress
from eventstore.util.spans import spans_of
from eventstore.util.times import When, start_us, to_us

_AGING = frozenset({*TYPES, RETRACTION, TRACE})
_USES = (
    system_events.RECEIPT,
    system_events.TOUCH,
    system_events.REPEAT,
)  # No version depends on them, so each can go by itself.
_AGGREGATE_PREFIX = "topic:"  # of the types that the adapter for `eventsourcing` writes

_CURRENT = "These versions were current after the cutoff, or will be."
_HIDING = "These expired versions hide others that stay, and that would otherwise become current."
_FOLLOWING = "These follow an event of their key that stays, and a key loses only its oldest events."
_OWN_TYPE = "These have event types of your own, which go only if you name them."
_ACTIVE_AGGREGATE = "These belong to an aggregate that was written to after the cutoff, and that needs all its events."
_REASON = "These have a reason, and the memory's settings, windows or handovers depend on them."
_STORE_RECORD = "These tags and requests have a reason. They go only if you erase their namespace or key."
_COPY = "These copy events that were erased, and are themselves current or recent."


def erase_before(
    store: EventStore,
    before: When,
    namespace: str | None = None,
    *,
    types: Sequence[str] = (),
    purge: bool = True,
    dry_run: bool = False,
    actor: str | None = None,
    run: str | None = None,
    reason: str | None = None,
    progress: Progress | None = None,
) -> Erasure:
    """Erase what is older than a time and has not counted since, everywhere or under a prefix.

    That is messages with their summaries, traces, the old steps of LangGraph threads, and versions that were replaced,
    deleted or expired before that time. Facts read the same at every point since. Your own events stay, unless `types`
    names them; a name may be a pattern such as "click.*". The result's `kept` lists what is old and stays, and why.
    """
    log, before_us = log_of(store), start_us(before)
    if not isinstance(types, list | tuple):
        raise InvalidInputError(f"types must be a list of event types, not {type(types).__name__}.")
    if before_us > log.view(fresh=True).point().time_us:
        raise InvalidInputError(f"{before} is in the future. A time without a zone means UTC.")
    prefix = None if namespace is None else check_namespace(namespace)
    selection = _RetentionSelection(before_us, prefix, [check_name(name, "type") for name in types])
    return erase(log, selection, Attribution(actor, run, reason), purging=purge, dry_run=dry_run, progress=progress)


class _KeyEvent(NamedTuple):
    """What retention needs to know of one event of a key. `keep_reason` is set if its type must be kept."""

    seq: int
    type: str
    keep_reason: str | None
    valid_from_us: int | None
    points_to: int | None


class _RetentionSelection(Selection):
    """The events that retention erases, and those that it has to keep."""

    def __init__(self, before_us: int, prefix: str | None, types: Sequence[str]) -> None:
        super().__init__()
        self._before_us, self._prefix, self._types = before_us, prefix, types
        self._verdicts: dict[str, dict[str | None, list[int]]] = {}  # each namespace's seqs by why they stay, or None
        self._spared: dict[int, str] = {}
        self._threads: dict[str, ThreadVerdict] = {}

    def extend(self, log: LogView, after: int, until: int) -> None:
        self._cutoff = Point(log.read(ReadTxn.seq_at_time, self._before_us - 1, until), self._before_us)
        if not after:
            names = set(log.namespaces(until))
        else:  # A namespace is judged again if it has gained an event that can need older ones.
            names = {event.namespace for event in log.events(after, until) if _can_need_older(event)}
        for name in names:
            if name.startswith(RESERVED_NAMESPACE_PREFIX):
                old = log.events_in(name, 0, self._cutoff.seq, below=False) if self._prefix is None else ()
                self._verdicts[name] = {_STORE_RECORD: [event.seq for event in old if event.reason is not None]}
            elif self._prefix is None or is_under(name, self._prefix):
                for seq in self._verdicts.get(name, {}).get(None, ()):
                    self.namespaces.pop(seq, None)
                self._verdicts[name] = self._judge(log, name, until)
                self.namespaces |= dict.fromkeys(self._verdicts[name].get(None, ()), name)
        self.take_copies(log, after, until)

    def is_spared(self, log: LogView, copy: Event) -> bool:
        """Summaries go with their messages, and your own copies with their sources, if they take no other event along.

        A memory's other copies go in their own time.
        """
        if copy.type in _AGING:
            is_spared = copy.type != PUT or entry_of(copy).kind != SUMMARY
        else:
            earlier = log.events_of(copy.namespace, copy.key, 0, copy.seq - 1) if copy.key else ()
            is_spared = any(event.seq not in self.namespaces for event in earlier)
        if is_spared and copy.data is not None and copy.seq > self._cutoff.seq:
            self._spared[copy.seq] = copy.namespace
        return is_spared

    def prepare(self, log: LogView) -> None:
        keep_vectors(log, [name for name, thread in self._threads.items() if thread.is_thinned], self.namespaces)

    def replacements(self, log: LogView) -> list[NewEvent]:
        """Return the threads' records of erased reads, unless another erasure has just taken their checkpoints."""
        reads = (each for thread in self._threads.values() for each in thread.reads.items())
        return [event for seq, event in reads if not log.event(seq).is_placeholder]

    def kept(self) -> list[Kept]:
        groups = {(name, why): seqs for name, verdict in self._verdicts.items() for why, seqs in verdict.items() if why}
        for seq, name in self._spared.items():
            groups.setdefault((name, _COPY), []).append(seq)
        left = {group: sorted(seq for seq in seqs if seq not in self.namespaces) for group, seqs in groups.items()}
        return [Kept(*group, len(seqs), spans_of(seqs)) for group, seqs in sorted(left.items()) if seqs]

    def _judge(self, log: LogView, namespace: str, until: int) -> dict[str | None, list[int]]:
        """Return the namespace's old events, by the reason for which they stay. Those under None go."""
        verdict: dict[str | None, list[int]] = defaultdict(list)
        keys: dict[str, list[_KeyEvent]] = defaultdict(list)
        old_messages: set[str | None] = set()
        old_calls: set[tuple[str | None, str]] = set()
        has_thread, last_seq = False, 0
        aggregate: list[int] = []
        for event in log.events_in(namespace, 0, until, below=False):
            is_old, last_seq = event.seq <= self._cutoff.seq, event.seq
            if event.type == MESSAGE:
                message = entry_of(event)
                calls, results = ({(message.conversation, name) for name in ids} for ids in call_ids(message))
                # A tool's result goes with its call, since no model API takes it alone.
                goes = is_old or to_us(message.valid_from) < self._before_us or not old_calls.isdisjoint(results)
                old_calls -= calls
                if goes:
                    old_calls |= calls
                    old_messages.add(event.key)
                    verdict[None].append(event.seq)
            elif event.key in old_messages and event.type in _AGING:
                verdict[None].append(event.seq)
            elif event.type in saver_events.TYPES:
                has_thread = True
            elif event.type in system_events.SYSTEM_TYPES or not has_values(event):
                if is_old and event.reason is not None:
                    # An old learning event covers only old messages, which go too.
                    goes = event.type in _USES or event.key == system_events.LEARNING_KEY
                    verdict[None if goes else _REASON].append(event.seq)
            elif event.type.startswith(_AGGREGATE_PREFIX) and self._is_named(event.type):
                aggregate += [event.seq] if is_old else []
            elif event.key is None:
                verdict[None if self._is_named(event.type) else _OWN_TYPE] += [event.seq] if is_old else []
            elif is_old or event.key in keys:
                keys[event.key].append(self._key_event(event))
        verdict[None if last_seq <= self._cutoff.seq else _ACTIVE_AGGREGATE] += aggregate
        for key, events in keys.items():
            for seq, why in log.read_key(namespace, key, self._judge_key, events):
                verdict[why].append(seq)
        if has_thread:
            self._threads[namespace] = thread = judge_thread(log, namespace, self._cutoff.seq, until)
            for seq, why in thread.reasons.items():
                verdict[why].append(seq)
        return verdict

    def _key_event(self, event: Event) -> _KeyEvent:
        keep_reason = None if event.type in _AGING or self._is_named(event.type) else _OWN_TYPE
        valid_from_us = to_us(event.valid_from) if event.valid_from and event.type == PUT else None
        points_to = event.seq + event.data["override"] if is_override_pointer(event) else None
        return _KeyEvent(event.seq, event.type, keep_reason, valid_from_us, points_to)

    def _is_named(self, event_type: str) -> bool:
        return any(event_type == name or fnmatchcase(event_type, name) for name in self._types)

    def _judge_key(self, key: KeyVersions, events: list[_KeyEvent]) -> list[tuple[int, str | None]]:
        """Return each old event of a key, with the reason for which it stays, or None.

        A version is needed if it can be the answer at a point from the cutoff on, for a valid time from then on. A
        later put or delete can only hide versions, so it is enough to look at the cutoff, as it was and as each later
        revert has made it.
        """
        cutoff, old = self._cutoff, [each for each in events if each.seq <= self._cutoff.seq]
        reverts = (each.seq for each in events[len(old) :] if each.type == RETRACTION and not each.points_to)
        states = [(), *(resolve.retracted(key, seq) for seq in reverts)]
        winners = [each for gone in states for each in resolve.current_and_future_versions(key, cutoff, gone)]
        reasons = {each.seq: each.keep_reason for each in old if each.keep_reason}
        reasons |= {each.seq: _CURRENT for each in winners if apply_expiry(key.txn, each, cutoff, False)}
        first = min([cutoff.seq + 1, *reasons])
        for expired in sorted(winners, key=lambda each: each.seq, reverse=True):
            start_us = to_us(entry_of(expired).valid_from)
            dates = (each.valid_from_us for each in events if each.seq >= first and each.valid_from_us is not None)
            if expired.seq < first and any(date_us < start_us for date_us in dates):
                reasons[first := expired.seq] = _HIDING
        if pointers := [each.seq for each in old if each.points_to and each.seq < first <= each.points_to]:
            # A pointer stays with its put, and counts as that does.
            reasons |= {each.seq: reasons.get(each.points_to or 0, _FOLLOWING) for each in old if each.seq in pointers}
            first = pointers[0]
        return [(each.seq, None if each.seq < first else reasons.get(each.seq, _FOLLOWING)) for each in old]


def _can_need_older(event: Event) -> bool:
    return event.valid_from is not None or event.type in saver_events.TYPES or event.type.startswith(_AGGREGATE_PREFIX)
