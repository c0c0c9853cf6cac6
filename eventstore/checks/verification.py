"""Checking a whole log: its chain, causes, accounts, seals and indexes, and what was seen of it from outside.

Nothing here trusts the order or the keys of the rows, and every phase goes on past its first fault.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from blake3 import blake3

from eventstore import bookkeeping, indexes, lookups, records
from eventstore.backends.base import SCAN_ROWS, Reader, Row, Source
from eventstore.checks import index_audit
from eventstore.checks.findings import NOT_ASKED_FOR, Findings, Phase
from eventstore.checks.screening import Screen
from eventstore.checks.tally import Cleared, Expected, Tally
from eventstore.errors import IntegrityError
from eventstore.events import Event
from eventstore.progress import Progress

_PAST_ALL_KEYS = b"\xff" * 16


def verify_rows(
    source: Source,
    findings: Findings,
    expected: Expected,
    progress: Progress | None,
    *,
    has_indexes: bool = True,
    screened: Iterable[list[Cleared]] | None = None,
) -> None:
    """Check the log up to its present head, which should be `findings.total` or later.

    `screened` are the parts of a screening that others do. Without them, it is done here.
    """
    until = _last_seq(source, findings.total)
    tally, listings, first = Tally(source, findings, expected), 0, 1
    checks_indexes = has_indexes and not expected.chain_only
    if screened is None:
        screened = Screen(source, expected).parts() if has_indexes else ()
    inside = itertools.takewhile(
        lambda cleared: cleared.last < until and cleared.last_erasure == source.read(bookkeeping.last_erasure),
        itertools.chain.from_iterable(screened),
    )
    for cleared in itertools.chain(inside, [None]):
        for chunk in _sound_events(source, findings, first, cleared.first - 1 if cleared else until, cleared is None):
            for event, record in chunk:
                tally.add(event, record)
            present = [event for event, _ in chunk if not event.is_placeholder]
            if checks_indexes and findings.chain.verdict == "passed" and present:
                listings += _check_index_rows(source, present, findings.indexes)
            if progress:
                progress(chunk[-1][0].seq, until)
        if cleared is None or findings.is_cut_short:
            break
        tally.pass_over(cleared)
        listings, first = listings + cleared.listings, cleared.last + 1
    tally.finish(until)
    if expected.chain_only:
        for phase in (findings.causes, findings.indexes):
            phase.skip(NOT_ASKED_FOR)
    elif not has_indexes or findings.chain.verdict != "passed" or findings.accounts.verdict == "failed":
        findings.indexes.skip("Indexes can only be compared with a sound chain in a sound file.")
    elif findings.indexes.verdict == "passed":
        _check_for_extra_rows(source, until, listings, tally.last_erasure, findings.indexes)


def _last_seq(source: Source, at_least: int) -> int:
    try:
        return max(at_least, min(source.read(lookups.last_seq), records.MAX_SEQ))
    except IntegrityError:
        return records.MAX_SEQ


def _sound_events(
    source: Source, findings: Findings, first: int, until: int, is_the_rest: bool
) -> Iterator[list[tuple[Event, bytes]]]:
    """Yield, in chunks, the events that match their hashes, and report all that lies or lacks between them."""
    chain, expected, low = findings.chain, first, records.record_key(first)
    while expected <= until:
        try:
            rows = source.read(_rows_from, low, SCAN_ROWS if is_the_rest else min(SCAN_ROWS, until - expected + 1))
        except IntegrityError as error:
            chain.fail(expected, f"Event {expected} and those after it cannot be read. {error}")
            findings.is_cut_short = True
            return
        events = []
        hasher = blake3()
        for key, record in rows:
            seq = indexes.seq_of(key)
            if expected > until:
                break
            if key != records.record_key(seq) or seq < expected:
                chain.fail(expected, f"A stray row stands where event {expected} belongs.")
                continue
            try:
                event = records.decode_record(seq, record, hasher)
            except IntegrityError as error:
                if seq == expected:
                    chain.fail(seq, str(error))
                    findings.total = max(findings.total, seq)
                    expected += 1
                continue
            if seq > expected:
                span = f"Event {expected} is" if expected == seq - 1 else f"Events {expected} to {seq - 1} are"
                chain.fail(expected, f"{span} missing or damaged.", seq - 1)
            events.append((event, record))
            expected = seq + 1
        if events:
            yield events
        if not rows or rows[-1][0] < low:
            break
        low = rows[-1][0] + b"\0"
    if expected <= until:
        if findings.head_file.verdict == "skipped":  # Otherwise that says how many there were.
            findings.total = max(findings.total, expected)
        chain.fail(expected, f"The log is missing or damaged from event {expected} on.", max(findings.total, expected))


def _rows_from(reader: Reader, low: bytes, limit: int) -> list[Row]:
    """Return a chunk of rows, or as much of it as lies before a dead page."""
    while True:
        try:
            return reader.scan(low, _PAST_ALL_KEYS, limit, False)
        except IntegrityError:
            if limit == 1:
                raise
            limit //= 2


def _check_index_rows(source: Source, events: Sequence[Event], phase: Phase) -> int:
    """Report the events that an index does not lead to, and return how many times they should be listed."""
    try:
        lost, listings = source.read(index_audit.find_unlisted, events)
    except IntegrityError as error:
        phase.fail(events[0].seq, f"The indexes of events {events[0].seq} to {events[-1].seq} are unreadable. {error}")
        return 0
    for seq in lost:
        phase.fail(seq, f"An index has lost event {seq}.")
    return listings


def _check_for_extra_rows(source: Source, until: int, listings: int, last_erasure: int, phase: Phase) -> None:
    try:
        if index_audit.lists_more(source, until, listings):
            phase.fail(None, "The indexes hold rows that no event accounts for.")
        if source.read(bookkeeping.last_erasure) != last_erasure:
            phase.fail(None, "The note of the last erasure is wrong.")
    except IntegrityError as error:
        phase.fail(None, str(error))
