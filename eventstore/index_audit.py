"""Proving that the indexes hide nothing and add nothing, in constant memory, while others append.

First, every event must be found by the lookups that readers use. Then the indexes hold nothing else if they
list no more seqs than that took.
"""

from collections.abc import Sequence
from itertools import groupby

from eventstore import indexes, lookups, streams
from eventstore.backends.base import Reader, Source
from eventstore.events import Event


def find_unlisted(reader: Reader, events: Sequence[Event]) -> tuple[list[int], int]:
    """Return those of these ascending events that an index misses, and how often they should all be listed."""
    unlisted = set()
    listings = 0
    for (namespace, _), group in groupby(enumerate(events), lambda each: (each[1].namespace, each[1].seq - each[0])):
        seqs = [event.seq for _, event in group]
        for prefix in indexes.runs_of(namespace):
            listings += len(seqs)
            if not indexes.run_covers(reader, prefix, seqs[0], seqs[-1]):
                unlisted.update([seq for seq in seqs if not indexes.run_covers(reader, prefix, seq, seq)] or seqs)
    for event in events:
        found = _find_by_keys(reader, event)
        listings += len(found)
        if not all(found):
            unlisted.add(event.seq)
    return sorted(unlisted), listings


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
    """Say whether the indexes list seqs up to `until` more than `listings` times, or any seq past the head."""
    highest = 0
    for table in indexes.TABLES:
        for key, value in streams.rows(source, table, bytes([table[0] + 1])):
            if table == indexes.NAMESPACES:
                first, last = indexes.seq_of(key), int.from_bytes(value)
                if first <= until:
                    listings -= max(1, min(last, until) - first + 1)
            elif len(value) % 8:
                return True
            else:
                seqs = indexes.unpack_list(value or key[-8:]) or (0,)
                last = max(seqs)
                listings -= len(seqs) if last <= until else sum(seq <= until for seq in seqs)
            highest = max(highest, last)
    return listings < 0 or highest > source.read(lookups.last_seq)
