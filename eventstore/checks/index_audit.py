"""Proving that the indexes hide nothing and add nothing, in constant memory, while others append.

First, every event must be found by the lookups that readers use. Then the indexes hold nothing else if they
list no more seqs than that took.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from eventstore import indexes, lookups, streams
from eventstore.backends.base import Reader, Source, last_under
from eventstore.events import Event
from eventstore.spans import spans_of


def find_unlisted(reader: Reader, events: Sequence[Event]) -> tuple[list[int], int]:
    """Return those of these ascending events that an index misses, and how often they should all be listed."""
    unlisted: set[int] = set()
    listings = 0
    for prefix, seqs in _runs(events):
        listings += len(seqs)
        if not indexes.run_covers(reader, prefix, seqs[0], seqs[-1]):
            unlisted.update([seq for seq in seqs if not indexes.run_covers(reader, prefix, seq, seq)] or seqs)
    keyed = [event for event in events if event.key is not None or event.idempotency_key is not None]
    doubtful = _not_among_the_newest(reader, keyed)
    listings += len(keyed) - len(doubtful)
    for event in doubtful:
        found = _find_by_keys(reader, event)
        listings += len(found)
        if not all(found):
            unlisted.add(event.seq)
    return sorted(unlisted), listings


def _runs(events: Sequence[Event]) -> Iterator[tuple[bytes, range]]:
    """Yield the unbroken runs that these events make, with the prefix under which each should be listed."""
    open_runs: dict[bytes, range] = {}
    for namespace, group in groupby(events, attrgetter("namespace")):
        seqs = [event.seq for event in group]
        for first, last in [(seqs[0], seqs[-1])] if seqs[-1] - seqs[0] < len(seqs) else spans_of(seqs):
            for prefix in indexes.runs_of(namespace):
                run = open_runs.get(prefix)
                if run and run.stop != first:
                    yield prefix, run
                open_runs[prefix] = range(run.start if run and run.stop == first else first, last + 1)
    yield from open_runs.items()


def _not_among_the_newest(reader: Reader, events: list[Event]) -> list[Event]:
    """Most events need one listing, and have it in their key's newest list. Those lists are fetched in one call.

    A lookup finds what stands in that list if the list ascends, which `lists_more` sees to.
    """
    plain = [event for event in events if event.valid_from is None and event.idempotency_key is None]
    _, listings = indexes.key_rows(plain)
    lists = dict(reader.get_many(row_key for row_key, _ in listings))
    found = {
        event.seq for event, (key, seq) in zip(plain, listings, strict=True) if not lists.get(key, b"").find(seq) % 8
    }
    return [event for event in events if event.seq not in found]


def _find_by_keys(reader: Reader, event: Event) -> list[bool]:
    found = []
    if event.idempotency_key is not None:
        found.append(lookups.seq_of_idempotency_key(reader, event.namespace, event.idempotency_key) == event.seq)
    if event.key is not None:
        slot = indexes.slot_of(event.namespace, event.key)
        lane = indexes.UNDATED if event.valid_from is None else indexes.DATED
        found.append(indexes.last_listed(reader, slot + lane, event.seq) == event.seq)
        if event.valid_from is not None:
            found.append(reader.get(indexes.valid_from_key(slot, event.valid_from, event.seq)) == b"")
    return found


def lists_more(source: Source, until: int, listings: int) -> bool:
    """Say whether the indexes list seqs up to `until` more than `listings` times, out of order, or past the head.

    It says so too of a ceiling that is wrong, missing or spare.
    """
    highest = 0
    for table in indexes.TABLES:
        for key, value in streams.rows(source, table, bytes([table[0] + 1])):
            slot, letter, rest = indexes.split_row_key(key) if table == indexes.KEYS else (b"", b"", b"")
            if letter == indexes.CEILINGS or (letter == indexes.DATED and len(rest) == 8):
                if not source.read(_has_right_ceiling, slot, rest):
                    return True
                if letter == indexes.CEILINGS:
                    continue
            if table == indexes.NAMESPACES:
                first, last = indexes.seq_of(key), int.from_bytes(value)
                if first <= until:
                    listings -= max(1, min(last, until) - first + 1)
            else:
                seqs = indexes.unpack_list(value or key[-8:]) or (0,)
                if len(value) % 8 or tuple(sorted(seqs)) != seqs:
                    return True
                last = seqs[-1]
                listings -= len(seqs) if last <= until else sum(seq <= until for seq in seqs)
            if last > highest:
                highest = last
    return listings < 0 or highest > source.read(lookups.last_seq)


def _has_right_ceiling(reader: Reader, slot: bytes, first: bytes) -> bool:
    seqs, ceiling = (reader.get(slot + letter + first) for letter in (indexes.DATED, indexes.CEILINGS))
    _, before = last_under(reader, slot + indexes.CEILINGS, first) or (None, b"")
    return seqs is not None and ceiling == indexes.raised_by(reader, before, seqs)
