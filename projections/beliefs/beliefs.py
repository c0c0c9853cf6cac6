"""Belief revision: learning, confirming, refuting and merging entries, and listing the doubtful ones.

The writes are ordinary puts and deletes, so `history` shows them with their evidence.
"""

from collections.abc import Iterator, Sequence
from inspect import isawaitable, iscoroutinefunction
from itertools import islice, pairwise, takewhile
from typing import Any, Literal

import msgspec

from eventstore.errors import ConflictError, InvalidInputError
from eventstore.format.events import Causes, Event
from eventstore.format.validate import canonical_bytes, check_name
from eventstore.log.drafts import check_causes
from eventstore.projections.beliefs.backlog import unlearned_messages
from eventstore.projections.beliefs.facts import Extractor, check_extractor, discard
from eventstore.projections.beliefs.learner import Learner, Learning
from eventstore.projections.beliefs.observing import (
    MAX_VERSIONS_SCANNED,
    inherited_attributes,
    was_refuted,
    without_none,
)
from eventstore.projections.beliefs.portions import DEFAULT_PORTION_SIZE
from eventstore.projections.entries import system_events
from eventstore.projections.entries.attributes import (
    ANCHOR,
    CONFIRMED,
    FACT,
    GRADES,
    GUESS,
    STATED,
    STRATA,
    SUMMARY,
    Attributes,
    Ttl,
    is_long_term,
)
from eventstore.projections.entries.models import to_plain
from eventstore.projections.entries.preconditions import key_unchanged
from eventstore.projections.entries.reader import EntryReader, can_expire
from eventstore.projections.entries.resolve import has_future_version
from eventstore.projections.entries.schema import DELETE, PUT, Entry, entry_of, has_same_value
from eventstore.projections.entries.settings import Settings
from eventstore.projections.entries.writer import EntryWriter, PendingWrite, with_ttl
from eventstore.projections.memory.memory import writer_of
from eventstore.projections.memory.transaction import transact
from eventstore.projections.memory.view import MemoryView, check_limit, check_view, reader_of
from eventstore.util.reporting import Progress


class Doubt(msgspec.Struct, frozen=True):
    """An entry that needs review: an unchecked guess, a stale fact, or a fact whose value keeps changing."""

    entry: Entry
    why: Literal["unchecked", "stale", "flipping"]


class Beliefs:
    """Learns, confirms, refutes, merges and reviews the facts of a memory. A view from `at()` can only be read."""

    def __init__(self, memory: MemoryView) -> None:
        if isinstance(getattr(memory, "sync", None), MemoryView):
            raise InvalidInputError("Beliefs would block the event loop. For an AsyncMemory, use AsyncBeliefs.")
        self._memory = check_view(memory)

    def learn(
        self,
        extractor: Extractor,
        *,
        conversation: str | None = None,
        below: bool = False,
        limit: int | None = None,
        portion_size: int = DEFAULT_PORTION_SIZE,
        progress: Progress | None = None,
        reason: str | None = None,
        causes: Causes = (),
        idempotency_key: str | None = None,
    ) -> Learning:
        """Turn the messages that were not yet learned from into facts.

        `extractor(messages, facts)` gets up to `portion_size` messages at a time, with the related facts, and returns a
        list of `Fact`. It runs under no lock. Each result is recorded in one batch, or if the extractor raises, not at
        all. `conversation`, `below` and `limit` choose the messages, as in `unlearned`.
        """
        if iscoroutinefunction(check_extractor(extractor)):
            raise _async_extractor_error()
        learner = Learner(
            self._memory, conversation, below, limit, portion_size, progress, reason, causes, idempotency_key
        )
        with learner.noting_progress():
            while portion := learner.next_portion():
                result = extractor(*portion.arguments())
                if isawaitable(result):
                    discard(result)
                    raise _async_extractor_error()
                learner.record(portion, result)
        return learner.result

    def unlearned(
        self, *, conversation: str | None = None, below: bool = False, limit: int | None = None
    ) -> list[Entry]:
        """Return the live messages that were not yet learned from, in log order, and with `limit`, the first ones.

        `below` takes in the messages of the namespaces under this one.
        """
        return list(islice(unlearned_messages(reader_of(self._memory), conversation, bool(below)), check_limit(limit)))

    def confirm(
        self,
        key: str,
        evidence: Causes,
        *,
        expect: int | None = None,
        reason: str | None = None,
        causes: Causes = (),
        idempotency_key: str | None = None,
    ) -> Entry:
        """Write the key's entry again with the grade confirmed, citing the evidence. Its expiry time is kept."""
        log, writer = writer_of(self._memory, reason, (*_check_evidence(evidence), *check_causes(causes)))

        def plan(reader: EntryReader) -> list[PendingWrite]:
            return [_confirmation(writer, _require_belief(reader, key), expect)]

        def is_repeat(events: list[Event]) -> bool:
            is_put = (events[0].type, events[0].key) == (PUT, key)
            return is_put and events[0].data.get("grade") == CONFIRMED and _cites(events[0], writer)

        return entry_of(transact(log, writer, plan, idempotency_key, is_repeat)[0])

    def refute(
        self,
        key: str,
        evidence: Causes,
        *,
        expect: int | None = None,
        reason: str | None = None,
        causes: Causes = (),
        idempotency_key: str | None = None,
    ) -> Entry:
        """Delete the key's entry as refuted, citing the evidence, and return the deletion."""
        log, writer = writer_of(self._memory, reason, (*_check_evidence(evidence), *check_causes(causes)))

        def plan(reader: EntryReader) -> list[PendingWrite]:
            unchanged = key_unchanged(reader.namespace, key, _require_belief(reader, key))
            return [writer.delete(key, expect, deleted_as="refuted").only_if(unchanged)]

        def is_repeat(events: list[Event]) -> bool:
            return (events[0].type, events[0].key) == (DELETE, key) and _cites(events[0], writer)

        return entry_of(transact(log, writer, plan, idempotency_key, is_repeat)[0])

    def observe(
        self,
        key: str,
        value: Any,
        *,
        grade: str = STATED,
        kind: str | None = None,
        stratum: str | None = None,
        weight: float | None = None,
        ttl: Ttl | None = None,
        reason: str | None = None,
        causes: Causes = (),
        idempotency_key: str | None = None,
    ) -> Entry | None:
        """Write a value only if it is new information, and return what was written, or None.

        A new or different value becomes a new version, which inherits the previous kind, stratum, weight and TTL unless
        they are given. The same value confirms a guess that was never refuted, and otherwise appends nothing. With an
        idempotency key it appends a system event even then, so that a late retry cannot overwrite a newer value.
        """
        log, writer = writer_of(self._memory, reason, causes)
        plain, given = to_plain(value), without_none(grade=grade, kind=kind, stratum=stratum, weight=weight)
        # This write is discarded. Building it validates the arguments, even if the value turns out to be a repeat.
        writer.put(key, plain, with_ttl(Attributes(**given), ttl, log, writer.namespace))

        def plan(reader: EntryReader) -> list[PendingWrite]:
            old = _require_belief(reader, key) if reader.get(key) else None
            unchanged = key_unchanged(reader.namespace, key, old)
            if old and canonical_bytes(old.value) == canonical_bytes(plain):
                if old.grade == GUESS and not was_refuted(reader, key, old.value):
                    return [_confirmation(writer, old, None)]
                return (
                    [writer.system_event(system_events.REPEAT, {"seq": old.seq}).only_if(unchanged)]
                    if idempotency_key
                    else []
                )
            attributes = inherited_attributes(reader, key, old, given, ttl)
            return [
                writer.put(key, plain, attributes, sources=_summarised_seqs([old] if old else [])).only_if(unchanged)
            ]

        def is_repeat(events: list[Event]) -> bool:
            event = events[0]
            return _has_put(
                log.view().event(event.data["seq"]) if event.type == system_events.REPEAT else event, key, plain
            )

        events = transact(log, writer, plan, idempotency_key, is_repeat)
        return entry_of(events[0]) if events and events[0].type == PUT else None

    def merge(
        self,
        keys: Sequence[str],
        into: str,
        value: Any,
        *,
        reason: str | None = None,
        causes: Causes = (),
        idempotency_key: str | None = None,
    ) -> Entry:
        """Replace entries with one that cites them. `into` is one of the keys, or an unused key.

        The new entry gets their weakest grade, and lasts as long as the longest-lived of them.
        """
        log, writer = writer_of(self._memory, reason, causes)
        if not isinstance(keys, list | tuple) or len({check_name(key, "key") for key in keys}) < 2:
            raise InvalidInputError(f"merge takes a list of two or more different keys, not {keys!r:.60}.")
        check_name(into, "key")
        keys, plain = list(dict.fromkeys(keys)), to_plain(value)

        def plan(reader: EntryReader) -> list[PendingWrite]:
            entries = {key: _require_belief(reader, key) for key in keys}
            if into not in entries and reader.get(into):
                raise ConflictError(f"{into!r} has a value already. To merge that too, name it among the keys.")
            unchanged = (key_unchanged(reader.namespace, key, entries.get(key)) for key in {*keys, into})
            # The deletes come first, so that the merged entry evicts nothing from its window.
            deletes = [writer.delete(key, deleted_as="merged") for key in keys if key != into]
            citing = writer.with_reason(None, range(-len(deletes), 0))
            return [*deletes, _merged_write(reader, citing, list(entries.values()), into, plain).only_if(*unchanged)]

        def is_repeat(events: list[Event]) -> bool:
            return _has_put(events[-1], into, plain) and {event.key for event in events} == {*keys, into}

        return entry_of(transact(log, writer, plan, idempotency_key, is_repeat)[-1])

    def review(self) -> list[Doubt]:
        """Return the unchecked guesses, and the facts that are stale or keep changing, sorted by key."""
        return review(reader_of(self._memory))


def review(reader: EntryReader) -> list[Doubt]:
    settings = reader.settings()
    doubts = (doubt for entry in reader.keyed_entries() for doubt in _doubts(reader, settings, entry))
    return sorted(doubts, key=lambda doubt: doubt.entry.key)


def _doubts(reader: EntryReader, settings: Settings, entry: Entry) -> Iterator[Doubt]:
    if entry.grade == GUESS:
        yield Doubt(entry, "unchecked")
    if entry.probe or not is_long_term(entry.kind, entry.stratum):
        return
    fresh_since_us = reader.point.time_us - settings.stale_after_seconds * 1_000_000
    if entry.time_us <= fresh_since_us:
        if entry.kind != ANCHOR:
            yield Doubt(entry, "stale")
    elif _count_value_changes(reader, entry.key, fresh_since_us, settings.flips_to_review) >= settings.flips_to_review:
        yield Doubt(entry, "flipping")


def _count_value_changes(reader: EntryReader, key: str, since_us: float, enough: int) -> int:
    """Count the changes of value since `since_us` and since the last confirmation."""
    versions = (entry for entry in reader.history(key, reverse=True) if not (entry.deleted or entry.reverted))
    steps = pairwise(islice(versions, max(MAX_VERSIONS_SCANNED, 2 * enough)))
    unsettled = takewhile(lambda step: step[0].time_us > since_us and not _is_confirmation(*step), steps)
    return sum(not has_same_value(newer, older) for newer, older in unsettled)


def _is_confirmation(newer: Entry, older: Entry) -> bool:
    return newer.grade == CONFIRMED and has_same_value(newer, older)


def _require_belief(reader: EntryReader, key: str) -> Entry:
    """Return a key's entry, or raise if it is missing, a message or a probe."""
    entry = reader.require(check_name(key, "key"))
    if entry.message is not None:
        raise InvalidInputError(f"{key!r} is a message, not a belief. Put its content under a key of its own.")
    if entry.probe:
        raise InvalidInputError(f"{key!r} is live state: the probe {entry.probe!r} gives its value at each read.")
    return entry


def _confirmation(writer: EntryWriter, entry: Entry, expect: int | None) -> PendingWrite:
    write = writer.copy(entry, entry.stated_from, grade=CONFIRMED, expect=expect)
    return write.only_if(key_unchanged(entry.namespace, entry.key, entry))


def _summarised_seqs(entries: list[Entry]) -> list[int]:
    """Return the messages that any summaries among the entries cover. A summary's replacement covers them too."""
    return [seq for entry in entries if entry.kind == SUMMARY for seq in entry.sources]


def _merged_write(
    reader: EntryReader, writer: EntryWriter, entries: list[Entry], into: str, value: Any
) -> PendingWrite:
    for entry in entries:
        if reader.log.read_key(entry.namespace, entry.key, has_future_version, reader.point):
            raise ConflictError(f"{entry.key!r} has a future-dated value, which a merge would end.")
    ends = [entry.valid_until for entry in entries if entry.valid_until]
    sources = [*(entry.seq for entry in entries), *_summarised_seqs(entries)]
    valid_until = max(ends) if len(ends) == len(entries) else None
    return writer.put(into, value, _merged_attributes(entries, into), valid_until=valid_until, sources=sources)


def _merged_attributes(entries: list[Entry], into: str) -> Attributes:
    by_precedence = sorted(entries, key=lambda entry: (entry.key == into, entry.seq))
    kinds = {entry.kind for entry in entries}
    ends = [entry.expires_at for entry in entries if entry.expires_at]
    lasting = [entry for entry in entries if not can_expire(entry)] or entries
    paths = [entry.embed for entry in entries if entry.embed is not None]
    return Attributes(
        ANCHOR if ANCHOR in kinds else kinds.pop() if len(kinds) == 1 else FACT,
        min((str(entry.stratum) for entry in lasting), key=STRATA.index),
        min((str(entry.grade) for entry in entries), key=GRADES.index),
        max(entries, key=lambda entry: 1 if entry.weight is None else entry.weight).weight,
        expires_at=max(ends) if len(ends) == len(entries) else None,
        metadata={name: value for entry in by_precedence for name, value in (entry.metadata or {}).items()},
        embed=[path for path in paths[0] if all(path in each for each in paths)] if paths else None,
        item=next((entry.item for entry in entries if entry.key == into), None),
    )


def _async_extractor_error() -> InvalidInputError:
    return InvalidInputError("The extractor or its model is async. Write: await AsyncBeliefs(memory).learn(extractor).")


def _check_evidence(evidence: Causes) -> tuple[int, ...]:
    seqs = check_causes([evidence] if isinstance(evidence, int | Entry | Event) else evidence)
    if not seqs:
        raise InvalidInputError("Cite some evidence: the seq of a message, an entry or any other earlier event.")
    return seqs


def _cites(event: Event, writer: EntryWriter) -> bool:
    return set(writer.causes) <= set(event.causes)


def _has_put(event: Event, key: str, value: Any) -> bool:
    return (event.type, event.key) == (PUT, key) and canonical_bytes(event.data["value"]) == canonical_bytes(value)
