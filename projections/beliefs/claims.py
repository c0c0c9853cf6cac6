"""Deciding what an extractor's claims about one key write.

Messages may be learned long after they were sent, so what was said later wins, whatever was written later. The claims
are applied one at a time, in the order in which they were said, so it does not matter how they fall into portions.

Among versions, the latest start wins, and none can be shortened. To end a version early, a delete ends them all, and
those that stay are written again.
"""

from msgspec.structs import replace

from eventstore.errors import ConflictError, InvalidInputError
from eventstore.format.validate import canonical_bytes
from eventstore.log.txn import ReadTxn
from eventstore.projections.beliefs.facts import NO_END, Claim
from eventstore.projections.beliefs.observing import inherited_attributes, was_refuted
from eventstore.projections.beliefs.versions import (
    Version,
    holding_at,
    last_dated_start,
    last_deletion,
    live_versions,
    still_live,
    version_of,
)
from eventstore.projections.entries.attributes import ANCHOR, CONFIRMED, FACT, GUESS, Attributes
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.writer import EntryWriter, PendingWrite
from eventstore.util.reporting import warn
from eventstore.util.times import EARLIEST_US, from_us


class OutdatedResultError(ConflictError):
    """What an extractor was given has changed in a way that makes its result useless."""


def is_protected(entry: Entry) -> bool:
    """Say whether an extractor may only read an entry: an anchor, a probe, or context such as a handover's notes."""
    return entry.kind != FACT or entry.probe is not None


def plan_key(reader: EntryReader, writer: EntryWriter, claims: list[Claim], seen: int) -> list[PendingWrite]:
    """Return the writes for the claims about one key. The extractor saw the memory at the seq `seen`."""
    key = claims[0].key
    entries = reader.log.read_key(reader.namespace, key, live_versions, reader.point)
    planner = _KeyPlanner(reader, writer, claims, entries)
    protected = next(filter(is_protected, entries), None)
    if protected is None:
        planner.apply_claims()
    if (protected or planner.replaces) and reader.log.read(ReadTxn.last_seq, reader.namespace, key) > seen:
        raise OutdatedResultError(f"{key!r} was written to meanwhile")
    if protected:
        _refuse_changes(protected, claims)
    return planner.writes


def _refuse_changes(entry: Entry, claims: list[Claim]) -> None:
    changes = [claim for claim in claims if entry.probe or not _is_same(claim.value, entry.value)]
    if not all(claim.is_droppable for claim in changes):
        what = "live state from a probe" if entry.probe else "an anchor" if entry.kind == ANCHOR else "not a fact"
        raise InvalidInputError(f"An extractor cannot change or remove {entry.key!r}, which is {what}.")
    if changes:
        warn("Left out the model's change to the read-only entry with seq %d.", entry.seq)


class _KeyPlanner:
    """Collects the `writes` to one key, and tracks its live versions as they will be after each.

    `replaces` says whether the writes change what holds now or later.
    """

    def __init__(self, reader: EntryReader, writer: EntryWriter, claims: list[Claim], entries: list[Entry]) -> None:
        self.writes: list[PendingWrite] = []
        self.replaces = False
        self._reader, self._writer, self._key, self._now_us = reader, writer, claims[0].key, reader.point.time_us
        # Of what one message says, a removal comes first: "I left Paris for Oslo".
        self._claims = sorted(claims, key=lambda claim: (claim.said, claim.value is not None, claim.start_us))
        self._live = [version_of(reader, entry) for entry in entries]
        self._inherited = inherited_attributes(reader, self._key, reader.get(self._key), {}, None).changed(kind=FACT)
        self._deleted = last_deletion(reader, self._key)
        earliest_us = min((claim.start_us for claim in claims if claim.is_dated), default=self._now_us)
        self._dated_us = reader.log.read_key(reader.namespace, self._key, last_dated_start, reader.point, earliest_us)

    def apply_claims(self) -> None:
        for claim in self._claims:
            newer = [each for each in self._live if each.claim.said > claim.said]
            is_old = any(each.claim.start_us <= self._now_us for each in newer)
            if claim.value is None:
                older = [each for each in self._live if each not in newer and not each.expired]
                self._end([] if is_old else older, claim, "refuted")
            elif hidden := holding_at(newer, claim.start_us):
                self._add_under(hidden, claim)
            elif is_old or claim.said < self._deleted:
                self._add_history(claim)
            else:
                self._add_latest(claim)

    def _add_under(self, newer: Version, claim: Claim) -> None:
        """Handle a claim about a time of which the memory knows better. Only a repeat leaves a version, as evidence."""
        if _is_repeat(claim, newer) and not _is_cited(claim, newer):
            attributes = self._attributes_of_repeat(newer)
            self._put(replace(newer.claim, causes=claim.causes, said=claim.said), attributes)
            self._copy(replace(newer, attributes=attributes), cause=len(self.writes) - 1)

    def _add_history(self, claim: Claim) -> None:
        """Write a claim that is older than what the memory knows, so that it outlasts no ending that was said later."""
        ends = [each.claim.end_us for each in self._live if _is_same(each.claim.value, claim.value)]
        end_us = min(claim.end_us, *ends, self._deleted[0] if claim.said < self._deleted else NO_END)
        if claim.start_us < end_us:
            self._put(replace(claim, end_us=end_us), self._inherited.changed(grade=claim.grade))

    def _add_latest(self, claim: Claim) -> None:
        """Write a claim that was said after all that holds now."""
        attributes = self._inherited.changed(grade=claim.grade)
        held = holding_at(self._live, max(claim.start_us, self._now_us))
        if held and _is_repeat(claim, held):
            claim = _with_times_of(held.claim, claim)
            if _is_cited(claim, held) and (claim.start_us, claim.end_us) == (held.claim.start_us, held.claim.end_us):
                return
            attributes = self._attributes_of_repeat(held)
        else:
            claim = claim if held else self._until_known_end(claim)
            self.replaces |= claim.end_us > self._now_us
        self._make_room(claim, attributes)
        self._put(claim, attributes, may_override=True)

    def _make_room(self, claim: Claim, attributes: Attributes) -> None:
        """End the versions that a claim ends, and see to it that no earlier one wins over it by a later start.

        Such a rival is covered, by the claim's value with the rival's start. If the claim has no end, the rival is
        deleted too, and the cover only corrects the past.
        """
        earlier = [each for each in self._live if each.claim.said < claim.said]
        ended = [each for each in earlier if _is_ended_by(each.claim, claim)]
        rivals = [each for each in earlier if claim.end_us > self._now_us and _would_hide(each.claim, claim)]
        others = (each.claim for each in rivals if not _is_same(each.claim.value, claim.value))
        covers = [replace(claim, start_us=other.start_us) for other in others]
        if claim.end_us != NO_END:
            self._end(ended, claim)
            for cover in covers:
                self._put(cover, attributes)
        elif self._dated_us <= claim.start_us and all(map(_is_undated, rivals)):  # The put will override them.
            self._live = [each for each in self._live if each not in rivals]
            self._end(ended, claim)
        else:
            citing = self._writer.with_reason(None, claim.causes)
            self.writes += [_put_of(citing, each, attributes, ()) for each in covers if each.start_us <= self._now_us]
            self._end([*ended, *rivals], claim)

    def _until_known_end(self, claim: Claim) -> Claim:
        """Give a claim the end of the same value in the key's history, if that end was said later."""
        entry = self._reader.get(self._key, from_us(claim.start_us))
        if entry is None or entry.valid_until is None or not _is_same(entry.value, claim.value):
            return claim
        known = version_of(self._reader, entry).claim
        return replace(claim, end_us=min(claim.end_us, known.end_us)) if known.said > claim.said else claim

    def _attributes_of_repeat(self, version: Version) -> Attributes:
        """Return a version's attributes for a repeat of it, which confirms a guess that was never refuted."""
        is_confirmed = version.attributes.grade == GUESS and not was_refuted(
            self._reader, self._key, version.claim.value
        )
        return version.attributes.changed(origin=None, grade=CONFIRMED if is_confirmed else version.attributes.grade)

    def _end(self, versions: list[Version], claim: Claim, deleted_as: str | None = None) -> None:
        """Delete the key, and write again the live versions other than these."""
        if not versions:
            return
        kept = [each for each in self._live if each not in versions and not each.expired]
        position, self._live, self._dated_us, self.replaces = len(self.writes), [], EARLIEST_US, True
        self.writes.append(self._writer.with_reason(None, claim.causes).delete(self._key, deleted_as=deleted_as))
        for version in kept:
            self._copy(version, cause=position)

    def _put(self, claim: Claim, attributes: Attributes, *, may_override: bool = False) -> None:
        """Write a claim. If a later message of the portion removes the key, its valid time ends when that was sent."""
        removals = (each.said[0] for each in self._claims if each.value is None and each.said > claim.said)
        end_us = next(removals, NO_END)
        written = replace(claim, end_us=end_us) if claim.start_us < end_us < claim.end_us else claim
        write = _put_of(self._writer.with_reason(None, claim.causes), written, attributes, ())
        self.writes.append(write.inheriting((), may_override=may_override))
        self._track(Version(claim, attributes))

    def _copy(self, version: Version, cause: int) -> None:
        """Write a version again. It cites the write at the position `cause`, so that a revert undoes them together."""
        causes = (cause - len(self.writes), *(() if version.source else version.claim.causes))
        sources = (version.source,) if version.source else ()
        self.writes.append(_put_of(self._writer.with_reason(None, causes), version.claim, version.attributes, sources))
        self._track(version)

    def _track(self, version: Version) -> None:
        self._live = still_live([*(each for each in self._live if each is not version), version], self._now_us)
        if not _is_undated(version) and version.claim.start_us <= self._now_us < version.claim.end_us:
            self._dated_us = max(self._dated_us, version.claim.start_us)


def _put_of(writer: EntryWriter, claim: Claim, attributes: Attributes, sources: tuple[int, ...]) -> PendingWrite:
    return writer.put(
        claim.key,
        claim.value,
        attributes,
        valid_from=from_us(claim.start_us),
        valid_until=None if claim.end_us == NO_END else from_us(claim.end_us),
        sources=sources,
        undated=not claim.is_dated,
    )


def _with_times_of(known: Claim, repeat: Claim) -> Claim:
    """Return a repeat with the start and the end of the known version, where it gives none of its own."""
    if not repeat.is_dated and known.start_us <= repeat.start_us:
        repeat = replace(repeat, start_us=known.start_us, is_dated=known.is_dated)
    return replace(repeat, end_us=known.end_us) if repeat.end_us == NO_END else repeat


def _is_ended_by(known: Claim, claim: Claim) -> bool:
    """Say whether a claim gives a known value an earlier end, or gives a plan for it another start."""
    if not _is_same(known.value, claim.value) or (known.is_dated and known.start_us >= claim.end_us):
        return False
    is_moved = _is_plan(known, claim) and _is_plan(claim, claim) and known.start_us != claim.start_us
    return claim.end_us < known.end_us or (is_moved and claim.start_us < known.end_us)


def _would_hide(known: Claim, claim: Claim) -> bool:
    """Say whether a version that a claim corrects would win by its later start. Only a plan corrects a plan."""
    if _is_plan(known, claim) and not (_is_plan(claim, claim) and (claim.end_us != NO_END or known.end_us == NO_END)):
        return False
    return claim.start_us < known.start_us < claim.end_us


def _is_plan(claim: Claim, as_of: Claim) -> bool:
    """Say whether a claim was still to begin when `as_of` was said."""
    return claim.is_dated and claim.start_us > as_of.said[0]


def _is_undated(version: Version) -> bool:
    return not version.claim.is_dated and version.claim.end_us == NO_END


def _is_repeat(claim: Claim, version: Version) -> bool:
    return not version.expired and _is_same(claim.value, version.claim.value)


def _is_cited(claim: Claim, version: Version) -> bool:
    return set(claim.causes) <= set(version.claim.causes)


def _is_same(one: object, other: object) -> bool:
    return canonical_bytes(one) == canonical_bytes(other)
