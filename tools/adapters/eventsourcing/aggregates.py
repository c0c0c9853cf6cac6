"""An aggregate's events, or its snapshots: a namespace with a key for each version."""

from itertools import islice

from eventstore import indexes, lookups
from eventstore.backends.base import Reader, walk
from eventstore.events import Event
from eventstore.tools.adapters.eventsourcing.stored import MAX_VERSION, key_of


def select(
    reader: Reader, namespace: str, gt: int | None, lte: int | None, desc: bool, limit: int | None
) -> list[Event]:
    """Seek to one end of a range of versions. It is one transaction, so an erasure cannot leave half a history."""
    first = 0 if gt is None else max(0, gt + 1)
    last = MAX_VERSION if lte is None else min(MAX_VERSION, lte)
    if first > last:
        return []
    low, high = indexes.slot_of(namespace, key_of(first)), indexes.slot_of(namespace, key_of(last)) + b"\xff"
    rows = islice(walk(reader.scan, low, high, reverse=desc), limit)
    # A version is written once, so its slot has one row, with one seq. All these slots are of one length.
    return [lookups.event_in_slot(reader, row_key[: len(low)], indexes.seq_of(seqs)) for row_key, seqs in rows]


def seq_of(reader: Reader, namespace: str, version: int) -> int:
    """Return the seq of a version, or 0."""
    return lookups.last_seq_of(reader, namespace, key_of(version))
