"""Verifying a whole log: its chain, causes, tombstones, seals and indexes, and any witness or checkpoint.

This has its own record loop, apart from `scan.checked_records`, because every phase goes on past its first fault. It
trusts neither the order nor the keys of the rows.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

from blake3 import blake3

from eventstore.errors import IntegrityError
from eventstore.format import records
from eventstore.format.events import Event
from eventstore.log import indexes, lookups, tombstones
from eventstore.storage.kv import SCAN_ROWS, KvReader, Readable, Row
from eventstore.util.reporting import Progress
from eventstore.verify import index_check
from eventstore.verify.event_checks import EventChecker, VerifiedRange, VerifyJob
from eventstore.verify.fast_pass import FastPass
from eventstore.verify.report import CHAIN_ONLY_NOTE, Findings, Phase

_PAST_ALL_KEYS = b"\xff" * 16


def verify_rows(
    source: Readable,
    findings: Findings,
    job: VerifyJob,
    progress: Progress | None,
    *,
    has_indexes: bool = True,
    fast_pass_results: Iterable[list[VerifiedRange]] | None = None,
) -> None:
    """Check the log up to its current head, which should be `findings.total` or later, and fill in `findings`.

    `fast_pass_results` is given if worker processes run the fast pass. Otherwise it runs here. The events that
    it did not verify are checked one by one.
    """
    until = _last_seq(source, findings.total)
    checker, postings, first = EventChecker(source, findings, job), 0, 1
    checks_indexes = has_indexes and not job.chain_only
    count_stored = cache(partial(index_check.count_postings, source, until))
    if fast_pass_results is None:
        fast_pass_results = FastPass(source, job).parts() if has_indexes else ()
    elif checks_indexes and findings.structure.verdict == "passed":
        with suppress(IntegrityError):
            count_stored()  # now, while the workers are busy
    verified_ranges = itertools.takewhile(
        lambda verified: verified.last < until and verified.last_erasure == source.read(tombstones.last_erasure),
        itertools.chain.from_iterable(fast_pass_results),
    )
    for verified in itertools.chain(verified_ranges, [None]):
        for chunk in _sound_events(
            source, findings, first, verified.first - 1 if verified else until, verified is None
        ):
            for event, record in chunk:
                checker.add(event, record)
            present = [event for event, _ in chunk if not event.is_placeholder]
            if checks_indexes and findings.chain.verdict == "passed" and present:
                postings += _check_index_rows(source, present, findings.indexes)
            if progress:
                progress(chunk[-1][0].seq, until)
        if verified is None or findings.is_cut_short:
            break
        checker.add_verified(verified)
        postings, first = postings + verified.postings, verified.last + 1
    checker.finish(until)
    if job.chain_only:
        for phase in (findings.causes, findings.indexes):
            phase.skip(CHAIN_ONLY_NOTE)
    elif not has_indexes or findings.chain.verdict != "passed" or findings.accounts.verdict == "failed":
        findings.indexes.skip("Indexes can only be compared with a sound chain in a sound file.")
    elif findings.indexes.verdict == "passed":
        _check_for_extra_rows(source, count_stored, postings, checker.last_erasure, findings.indexes)


def _last_seq(source: Readable, at_least: int) -> int:
    try:
        return max(at_least, min(source.read(lookups.last_seq), records.MAX_SEQ))
    except IntegrityError:
        return records.MAX_SEQ


def _sound_events(
    source: Readable, findings: Findings, first: int, until: int, is_tail: bool
) -> Iterator[list[tuple[Event, bytes]]]:
    """Yield chunks of the events that match their hashes, and report the missing, damaged and stray rows."""
    chain, expected, low = findings.chain, first, records.record_key(first)
    while expected <= until:
        try:
            rows = source.read(_rows_from, low, SCAN_ROWS if is_tail else min(SCAN_ROWS, until - expected + 1))
        except IntegrityError as error:
            chain.fail(expected, f"Event {expected} and those after it cannot be read. {error.problem}")
            findings.is_cut_short = True
            return
        events = []
        hasher = blake3()
        for key, record in rows:
            seq = indexes.seq_of(key)
            if expected > until:
                break
            if key != records.record_key(seq) or seq < expected:
                chain.fail(expected, f"There is a stray row where event {expected} belongs.")
                continue
            try:
                event = records.decode_record(seq, record, hasher)
            except IntegrityError as error:
                if seq == expected:
                    chain.fail(seq, error.problem)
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
        if findings.head_file.verdict == "skipped":  # Otherwise the head file has given the total.
            findings.total = max(findings.total, expected)
        chain.fail(expected, f"The log is missing or damaged from event {expected} on.", max(findings.total, expected))


def _rows_from(reader: KvReader, low: bytes, limit: int) -> list[Row]:
    """Return a chunk of rows, or the part of it that comes before an unreadable page."""
    while True:
        try:
            return reader.scan(low, _PAST_ALL_KEYS, limit, False)
        except IntegrityError:
            if limit == 1:
                raise
            limit //= 2


def _check_index_rows(source: Readable, events: Sequence[Event], phase: Phase) -> int:
    """Report the events that an index misses, and return how many postings these events should have."""
    try:
        lost, postings = source.read(index_check.find_unindexed, events)
    except IntegrityError as error:
        phase.fail(
            events[0].seq, f"The indexes of events {events[0].seq} to {events[-1].seq} are unreadable. {error.problem}"
        )
        return 0
    for seq in lost:
        phase.fail(seq, f"An index has lost event {seq}.")
    return postings


def _check_for_extra_rows(
    source: Readable, count_stored: Callable[[], int | None], postings: int, last_erasure: int, phase: Phase
) -> None:
    try:
        if (stored := count_stored()) is None or stored > postings:
            phase.fail(None, "The indexes hold rows that no event accounts for.")
        if source.read(tombstones.last_erasure) != last_erasure:
            phase.fail(None, "The record of the last erasure is wrong.")
    except IntegrityError as error:
        phase.fail(None, error.problem)
