"""Keeping memory true: confirming and refuting entries, writing only on surprise, merging, and reviewing.

These are puts and deletes like any other, so `history` shows them with their evidence.
"""

from collections.abc import Sequence
from itertools import islice, pairwise
from typing import Any

from eventstore.drafts import check_causes
from eventstore.errors import ConflictError, InvalidInputError
from eventstore.events import Causes, Event
from eventstore.indexes import slot_of
from eventstore.lookups import event_at
from eventstore.names import check_name
from eventstore.projections.doubts import VERSIONS_LOOKED_AT, Doubt, review
from eventstore.projections.memory import marks
from eventstore.projections.memory.committing import decide, still
from eventstore.projections.memory.entries import DELETE, PUT, Entry, entry_of, says_the_same
from eventstore.projections.memory.memory import writer_of
from eventstore.projections.memory.models import to_plain
from eventstore.projections.memory.reading import Reading, can_expire
from eventstore.projections.memory.resolution import has_value_to_come
from eventstore.projections.memory.traits import (
    ANCHOR,
    CONFIRMED,
    FACT,
    GRADES,
    GUESS,
    STATED,
    STRATA,
    SUMMARY,
    Traits,
    Ttl,
)
from eventstore.projections.memory.view import MemoryView, check_view, reading_of
from eventstore.projections.memory.writes import Write, Writer, with_ttl
from eventstore.times import to_us
from eventstore.values import canonical


class Beliefs:
    """Over a view from `at()`, it can only review."""

    def __init__(self, memory: MemoryView) -> None:
        self._memory = check_view(memory)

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
        """Write the key's entry again, graded confirmed and citing the evidence. It keeps its time of expiry."""
        log, writer = writer_of(self._memory, reason, (*_check_evidence(evidence), *check_causes(causes)))

        def plan(reading: Reading) -> list[Write]:
            return [_confirmation(writer, _belief(reading, key), expect)]

        def is_repeat(events: list[Event]) -> bool:
            is_put = (events[0].type, events[0].key) == (PUT, key)
            return is_put and events[0].data.get("grade") == CONFIRMED and _cites(events[0], writer)

        return entry_of(decide(log, writer, plan, idempotency_key, is_repeat)[0])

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

        def plan(reading: Reading) -> list[Write]:
            unchanged = still(reading.namespace, key, _belief(reading, key))
            return [writer.delete(key, expect, deleted_as="refuted").only_if(unchanged)]

        def is_repeat(events: list[Event]) -> bool:
            return (events[0].type, events[0].key) == (DELETE, key) and _cites(events[0], writer)

        return entry_of(decide(log, writer, plan, idempotency_key, is_repeat)[0])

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
        """Write only on surprise, and return what was written, or None.

        A new or other value is a new version, with the kind, stratum, weight and TTL of the one before unless they
        are given. The same value confirms a guess that was never refuted, and otherwise appends nothing. With an
        idempotency key it appends a mark even then, so that a late retry cannot overwrite a newer value.
        """
        log, writer = writer_of(self._memory, reason, causes)
        plain, given = to_plain(value), _given(grade=grade, kind=kind, stratum=stratum, weight=weight)
        writer.put(key, plain, with_ttl(Traits(**given), ttl, log, writer.namespace))  # A repeat is checked too.

        def plan(reading: Reading) -> list[Write]:
            old = _belief(reading, key) if reading.get(key) else None
            unchanged = still(reading.namespace, key, old)
            if old and canonical(old.value) == canonical(plain):
                if old.grade == GUESS and not _was_refuted(reading, old):
                    return [_confirmation(writer, old, None)]
                return [writer.mark(marks.REPEAT, {"seq": old.seq}).only_if(unchanged)] if idempotency_key else []
            traits = _traits_after(reading, key, old, given, ttl)
            return [writer.put(key, plain, traits, sources=_summed_up([old] if old else [])).only_if(unchanged)]

        def is_repeat(events: list[Event]) -> bool:
            event = events[0]
            return _has_put(log.read(event_at, event.data["seq"]) if event.type == marks.REPEAT else event, key, plain)

        events = decide(log, writer, plan, idempotency_key, is_repeat)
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
        """Replace entries with one that cites them. `into` is one of the keys, or a free one.

        It gets their weakest grade, and otherwise lasts as long as the most lasting of them.
        """
        log, writer = writer_of(self._memory, reason, causes)
        if not isinstance(keys, list | tuple) or len({check_name(key, "key") for key in keys}) < 2:
            raise InvalidInputError(f"merge takes a list of two or more different keys, not {keys!r:.60}.")
        check_name(into, "key")
        keys, plain = list(dict.fromkeys(keys)), to_plain(value)

        def plan(reading: Reading) -> list[Write]:
            entries = {key: _belief(reading, key) for key in keys}
            if into not in entries and reading.get(into):
                raise ConflictError(f"{into!r} has a value already. To merge that too, name it among the keys.")
            unchanged = (still(reading.namespace, key, entries.get(key)) for key in {*keys, into})
            deletes = [writer.delete(key, deleted_as="merged") for key in keys if key != into]  # First, to make room.
            citing = writer.explained(None, range(-len(deletes), 0))
            return [*deletes, _merger(reading, citing, list(entries.values()), into, plain).only_if(*unchanged)]

        def is_repeat(events: list[Event]) -> bool:
            return _has_put(events[-1], into, plain) and {event.key for event in events} == {*keys, into}

        return entry_of(decide(log, writer, plan, idempotency_key, is_repeat)[-1])

    def review(self) -> list[Doubt]:
        """Return, by key, the guesses that nothing has checked, and the facts that are stale or keep flipping."""
        return review(reading_of(self._memory))


def _belief(reading: Reading, key: str) -> Entry:
    entry = reading.require(check_name(key, "key"))
    if entry.message is not None:
        raise InvalidInputError(f"{key!r} is a message, which is no belief. Put what it says under a key of its own.")
    if entry.probe:
        raise InvalidInputError(f"{key!r} is live state: the probe {entry.probe!r} gives its value at each read.")
    return entry


def _confirmation(writer: Writer, entry: Entry, expect: int | None) -> Write:
    write = writer.copy(entry, entry.stated_from, grade=CONFIRMED, expect=expect)
    return write.only_if(still(entry.namespace, entry.key, entry))


def _was_refuted(reading: Reading, guess: Entry) -> bool:
    steps = pairwise(islice(reading.history(guess.key, reverse=True), VERSIONS_LOOKED_AT))
    return any(newer.deleted_as == "refuted" and says_the_same(older, guess) for newer, older in steps)


def _traits_after(reading: Reading, key: str, old: Entry | None, given: dict[str, Any], ttl: Ttl | None) -> Traits:
    """Take over from the version before, also if that has expired or was deleted. A copy has no TTL of its own."""
    recent = islice(reading.history(key, reverse=True), VERSIONS_LOOKED_AT)
    versions = [entry for entry in recent if not (entry.deleted or entry.reverted)]
    old = old or next(iter(versions), None)
    if old is None:
        return with_ttl(Traits(**given), ttl, reading.log, reading.namespace)
    kept = _given(kind=old.kind, stratum=old.stratum, weight=old.weight, conversation=old.conversation)
    traits = Traits(**kept | given)
    if ttl is None and old.expires_at and traits.stratum == old.stratum and traits.kind != ANCHOR:
        first = [entry for entry in (old, *versions) if entry.expires_at == old.expires_at][-1]
        return traits.changed(ttl_us=max(1, to_us(old.expires_at) - first.time_us))
    return with_ttl(traits, ttl, reading.log, reading.namespace)


def _summed_up(entries: list[Entry]) -> list[int]:
    """What takes a summary's place stands for the same messages."""
    return [seq for entry in entries if entry.kind == SUMMARY for seq in entry.sources]


def _merger(reading: Reading, writer: Writer, entries: list[Entry], into: str, value: Any) -> Write:
    for entry in entries:
        if reading.log.read(has_value_to_come, slot_of(entry.namespace, entry.key), reading.point):
            raise ConflictError(f"{entry.key!r} has a value that is still to come, which a merge would end.")
    ends = [entry.valid_until for entry in entries if entry.valid_until]
    sources = [*(entry.seq for entry in entries), *_summed_up(entries)]
    valid_until = max(ends) if len(ends) == len(entries) else None
    return writer.put(into, value, _merged_traits(entries), valid_until=valid_until, sources=sources)


def _merged_traits(entries: list[Entry]) -> Traits:
    kinds = {entry.kind for entry in entries}
    ends = [entry.expires_at for entry in entries if entry.expires_at]
    lasting = [entry for entry in entries if not can_expire(entry)] or entries
    return Traits(
        ANCHOR if ANCHOR in kinds else kinds.pop() if len(kinds) == 1 else FACT,
        min((str(entry.stratum) for entry in lasting), key=STRATA.index),
        min((str(entry.grade) for entry in entries), key=GRADES.index),
        max(entries, key=lambda entry: 1 if entry.weight is None else entry.weight).weight,
        expires_at=max(ends) if len(ends) == len(entries) else None,
    )


def _check_evidence(evidence: Causes) -> tuple[int, ...]:
    seqs = check_causes([evidence] if isinstance(evidence, int | Entry | Event) else evidence)
    if not seqs:
        raise InvalidInputError("Cite some evidence: the seq of a message, an entry or any other earlier event.")
    return seqs


def _cites(event: Event, writer: Writer) -> bool:
    return set(writer.causes) <= set(event.causes)


def _has_put(event: Event, key: str, value: Any) -> bool:
    return (event.type, event.key) == (PUT, key) and canonical(event.data["value"]) == canonical(value)


def _given(**traits: Any) -> dict[str, Any]:
    return {name: trait for name, trait in traits.items() if trait is not None}
