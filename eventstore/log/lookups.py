"""Point lookups in the log, inside one transaction. Every event that they return is checked against its hash."""

from eventstore.errors import IntegrityError
from eventstore.format import records
from eventstore.format.events import Event
from eventstore.log import indexes
from eventstore.storage.kv import KvReader
from eventstore.util import advice


def event_at(reader: KvReader, seq: int) -> Event:
    record = reader.get(records.record_key(seq))
    if record is None:
        raise records.damage_error(seq, "is missing")
    return records.decode_record(seq, record)


def hash_and_time(reader: KvReader, seq: int) -> tuple[bytes, int]:
    """Return an event's hash and time. For a large event, this is much faster than `event_at`."""
    if (record := reader.get(records.record_key(seq))) is None:
        raise records.damage_error(seq, "is missing")
    return records.hash_and_time(seq, record)


def last_seq(reader: KvReader) -> int:
    row = reader.before(records.TABLE_END)
    return indexes.seq_of(row[0]) if row and row[0].startswith(records.TABLE) else 0


def last_event(reader: KvReader) -> Event | None:
    seq = last_seq(reader)
    return event_at(reader, seq) if seq else None


def last_seq_by(reader: KvReader, time_us: int, until: int) -> int:
    """Return the last seq up to `until` that was appended by `time_us`, or 0, by binary search on event times."""
    low, high = 0, until
    while low < high:
        middle = (low + high + 1) // 2
        if event_at(reader, middle).time_us <= time_us:
            low = middle
        else:
            high = middle - 1
    return low


def last_seq_of(reader: KvReader, namespace: str, key: str | None) -> int:
    """Return the last seq of a key, or with no key, of a namespace and all below it. 0 means none."""
    if key is not None:
        return indexes.last_of_key(reader, indexes.key_prefix(namespace, key))
    return max(
        indexes.last_in_ranges(reader, indexes.ranges_in(namespace), records.MAX_SEQ),
        indexes.last_in_ranges(reader, indexes.ranges_below(namespace), records.MAX_SEQ),
    )


def seq_of_idempotency_key(reader: KvReader, namespace: str, key: str) -> int:
    """Return the seq of the event that was appended under this idempotency key, or 0."""
    return int.from_bytes(reader.get(indexes.idempotency_row(namespace, key)) or b"")


def index_mismatch(seq: int) -> IntegrityError:
    """Return the error for an index row that lists an event under the wrong key or namespace."""
    return IntegrityError(
        f"An index is damaged: it lists event {seq} under another name than its own.", seq, advice=advice.REPAIR
    )
