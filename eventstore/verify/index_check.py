"""Checking that the indexes miss nothing and add nothing, in constant memory, while others append.

First, the lookups that readers use must find every event, which also counts the postings that there should be. Then the
indexes hold nothing else if they have no more postings than that.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from eventstore.format.events import Event
from eventstore.log import indexes, lookups, scan
from eventstore.storage.kv import KvReader, Readable, last_under
from eventstore.util.spans import spans_of


def find_unindexed(reader: KvReader, events: Sequence[Event]) -> tuple[list[int], int]:
    """Return the seqs of those ascending events that an index misses, and how many postings all of them should have."""
    unindexed: set[int] = set()
    postings = 0
    for prefix, seqs in _seq_ranges(events):
        postings += len(seqs)
        if not indexes.range_covers(reader, prefix, seqs[0], seqs[-1]):
            unindexed.update([seq for seq in seqs if not indexes.range_covers(reader, prefix, seq, seq)] or seqs)
    plain, others = [], []
    for event in events:
        if event.idempotency_key is not None or (event.valid_from is not None and event.key is not None):
            others.append(event)
        elif event.key is not None:
            plain.append(event)
    remaining = _not_in_older_lists(reader, _not_in_newest_list(reader, plain))
    postings += len(plain) - len(remaining)
    for event in others + remaining:
        found = _find_by_keys(reader, event)
        postings += len(found)
        if not all(found):
            unindexed.add(event.seq)
    return sorted(unindexed), postings


def _seq_ranges(events: Sequence[Event]) -> Iterator[tuple[bytes, range]]:
    """Yield the unbroken seq ranges of these events, each with the index prefix that should list it."""
    open_ranges: dict[bytes, range] = {}
    for namespace, group in groupby(events, attrgetter("namespace")):
        seqs = [event.seq for event in group]
        for first, last in [(seqs[0], seqs[-1])] if seqs[-1] - seqs[0] < len(seqs) else spans_of(seqs):
            for prefix in indexes.ranges_of(namespace):
                seq_range = open_ranges.get(prefix)
                if seq_range and seq_range.stop != first:
                    yield prefix, seq_range
                open_ranges[prefix] = range(
                    seq_range.start if seq_range and seq_range.stop == first else first, last + 1
                )
    yield from open_ranges.items()


def _not_in_newest_list(reader: KvReader, events: list[Event]) -> list[Event]:
    """Return those of these undated events that are not in their key's newest version list.

    Most are in it. A lookup finds whatever is in such a list as long as it is sorted, which `count_postings` checks.
    """
    _, postings = indexes.key_rows(events)
    get = reader.get
    return [event for event, (key, seq) in zip(events, postings, strict=True) if (get(key) or b"").find(seq) % 8]


def _not_in_older_lists(reader: KvReader, events: list[Event]) -> list[Event]:
    """Return those of these ascending, undated events that still need a lookup of their own.

    For consecutive versions in one row, looking up the first and the last is enough. The lookup of one in between could
    end elsewhere only if another row had the first too, which `count_postings` would count.
    """
    remaining = []
    for (namespace, key), group in groupby(events, attrgetter("namespace", "key")):
        run = list(group)
        while len(run) > 2:
            prefix = indexes.key_prefix(namespace, key) + indexes.UNDATED
            listed = indexes.list_up_to(reader, prefix, run[-1].seq)
            found = tuple(event.seq for event in run[-len(listed) :])
            if found != listed[-len(found) :] or indexes.last_listed(reader, prefix, found[0]) != found[0]:
                break
            del run[-len(found) :]
        remaining += run
    return remaining


def _find_by_keys(reader: KvReader, event: Event) -> list[bool]:
    """Return, for each posting that an event's key and idempotency key need, whether it is there."""
    found = []
    if event.idempotency_key is not None:
        found.append(lookups.seq_of_idempotency_key(reader, event.namespace, event.idempotency_key) == event.seq)
    if event.key is not None:
        prefix = indexes.key_prefix(event.namespace, event.key)
        kind = indexes.UNDATED if event.valid_from is None else indexes.DATED
        found.append(indexes.last_listed(reader, prefix + kind, event.seq) == event.seq)
        if event.valid_from is not None:
            found.append(reader.get(indexes.valid_from_key(prefix, event.valid_from, event.seq)) == b"")
    return found


def count_postings(source: Readable, until: int) -> int | None:
    """Return how many postings the indexes have up to `until`, or None if any is out of order or past the head.

    A max valid-from row that is wrong, missing or superfluous gives None too.
    """
    postings = highest = 0
    for table in indexes.TABLES:
        for key, value in scan.rows(source, table, bytes([table[0] + 1])):
            prefix, kind, rest = indexes.split_row_key(key) if table == indexes.KEYS else (b"", b"", b"")
            if kind == indexes.MAX_VALID_FROM or (kind == indexes.DATED and len(rest) == 8):
                if not source.read(_has_right_max_valid_from, prefix, rest):
                    return None
                if kind == indexes.MAX_VALID_FROM:
                    continue
            if table == indexes.NAMESPACES:
                first, last = indexes.seq_of(key), int.from_bytes(value)
                if first <= until:
                    postings += max(1, min(last, until) - first + 1)
            else:
                seqs = indexes.unpack_list(value or key[-8:]) or (0,)
                if len(value) % 8 or tuple(sorted(seqs)) != seqs:
                    return None
                last = seqs[-1]
                postings += len(seqs) if last <= until else sum(seq <= until for seq in seqs)
            if last > highest:
                highest = last
    return postings if highest <= source.read(lookups.last_seq) else None


def _has_right_max_valid_from(reader: KvReader, prefix: bytes, first: bytes) -> bool:
    seqs, stored_max = (reader.get(prefix + kind + first) for kind in (indexes.DATED, indexes.MAX_VALID_FROM))
    _, before = last_under(reader, prefix + indexes.MAX_VALID_FROM, first) or (None, b"")
    return seqs is not None and stored_max == indexes.max_valid_from(reader, before, seqs)
