"""Carrying out an erasure that the log has recorded: in the store itself, or in a copy that it has just reached."""

from collections.abc import Iterable

from eventstore import bookkeeping, indexes, records
from eventstore.backends.base import Reader, Writer
from eventstore.events import LOST, Event
from eventstore.spans import seqs_in
from eventstore.unindexing import Unindexing


def has_bodies(reader: Reader, erasures: Iterable[Event]) -> bool:
    seqs = (seq for erasure in erasures for seq in seqs_in(erasure.data["erased"]))
    return any(records.is_ordinary(reader.get(records.record_key(seq)) or b"") for seq in seqs)


def wipe(writer: Writer, erasures: Iterable[Event]) -> None:
    for erasure in erasures:
        unindexing = Unindexing()
        for seq in seqs_in(erasure.data["erased"]):
            key = records.record_key(seq)
            record = writer.get(key) or b""
            event = records.decode_record(seq, record)
            if not event.is_placeholder:
                unindexing.add(event)
            if event.type != LOST and (wiped := records.as_erased(record, erasure.seq)) != record:
                writer.put([(key, wiped)] if event.is_placeholder else [(key, wiped), (bookkeeping.UNPURGED_KEY, b"")])
        unindexing.apply(writer)
        writer.put([(bookkeeping.LAST_ERASURE_KEY, indexes.pack(erasure.seq))])
