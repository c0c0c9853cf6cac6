"""Single questions about the log, answered inside one transaction. Every event that they return is checked."""

from eventstore import indexes, records
from eventstore.backends.base import Reader
from eventstore.errors import IntegrityError
from eventstore.events import Event


def event_at(reader: Reader, seq: int) -> Event:
    record = reader.get(records.record_key(seq))
    if record is None:
        raise records.damaged(seq, "is missing")
    return records.decode_record(seq, record)


def event_in_slot(reader: Reader, slot: bytes, seq: int) -> Event:
    """Return the event that the index lists under a key, having made sure that it belongs there."""
    event = event_at(reader, seq)
    if event.key is None or indexes.slot_of(event.namespace, event.key) != slot:
        raise misfiled(seq)
    return event


def last_seq(reader: Reader) -> int:
    row = reader.before(records.TABLE_END)
    return indexes.seq_of(row[0]) if row and row[0].startswith(records.TABLE) else 0


def last_event(reader: Reader) -> Event | None:
    seq = last_seq(reader)
    return event_at(reader, seq) if seq else None


def last_seq_by(reader: Reader, time_us: int, until: int) -> int:
    """Return the last seq up to `until` that was appended by `time_us`, or 0. Times never run backwards."""
    low, high = 0, until
    while low < high:
        middle = (low + high + 1) // 2
        if event_at(reader, middle).time_us <= time_us:
            low = middle
        else:
            high = middle - 1
    return low


def last_seq_of(reader: Reader, namespace: str, key: str | None) -> int:
    """Return the last seq of a key, or with no key, of a namespace and all below it. 0 means none."""
    if key is not None:
        slot = indexes.slot_of(namespace, key)
        lanes = slot + indexes.UNDATED, slot + indexes.DATED
        return max(indexes.last_listed(reader, lane, records.MAX_SEQ) for lane in lanes)
    prefixes = indexes.runs_in(namespace), indexes.runs_below(namespace)
    return max(indexes.last_in_runs(reader, prefix, records.MAX_SEQ) for prefix in prefixes)


def seq_of_idempotency_key(reader: Reader, namespace: str, key: str) -> int:
    """Return the seq of the event that was appended under this idempotency key, or 0."""
    return int.from_bytes(reader.get(indexes.idempotency_row(namespace, key)) or b"")


def misfiled(seq: int) -> IntegrityError:
    return IntegrityError(f"An index is damaged: it lists event {seq} under another name than its own.", seq)
