"""Taking events out of the indexes, which leaves the rows that the remaining events alone would have given."""

from array import array
from collections import defaultdict

from eventstore import indexes
from eventstore.backends.base import Row, Writer, last_under, walk
from eventstore.events import Event
from eventstore.spans import Span, add_to


class Unindexing:
    """Takes events in ascending order, and touches each run and each key's lists once."""

    def __init__(self) -> None:
        self._runs: dict[bytes, list[Span]] = defaultdict(list)
        self._lanes: dict[bytes, array[int]] = defaultdict(lambda: array("Q"))
        self._rows: list[bytes] = []
        self._idempotency_rows: list[Row] = []

    def add(self, event: Event) -> None:
        for prefix in indexes.runs_of(event.namespace):
            add_to(self._runs[prefix], event.seq)
        if event.idempotency_key is not None:
            row_key = indexes.idempotency_row(event.namespace, event.idempotency_key)
            self._idempotency_rows.append((row_key, indexes.pack(event.seq)))
        if event.key is not None:
            slot = indexes.slot_of(event.namespace, event.key)
            self._lanes[slot + (indexes.UNDATED if event.valid_from is None else indexes.DATED)].append(event.seq)
            if event.valid_from is not None:
                self._rows.append(indexes.valid_from_key(slot, event.valid_from, event.seq))

    def apply(self, writer: Writer) -> None:
        writer.delete(self._rows)
        # A copy may already hold a later event that uses the key again.
        writer.delete([row_key for row_key, seq in self._idempotency_rows if writer.get(row_key) == seq])
        for prefix, spans in self._runs.items():
            for span in spans:
                _cut_run(writer, prefix, *span)
        for lane, seqs in self._lanes.items():
            rows, gone = _rows_under(writer, lane), set(seqs)
            kept = (seq for _, packed in rows for seq in indexes.unpack_list(packed) if seq not in gone)
            ceilings = _rows_under(writer, lane[:-1] + indexes.CEILINGS) if lane.endswith(indexes.DATED) else []
            writer.delete([key for key, _ in rows + ceilings])
            writer.put(indexes.list_rows(writer, lane, b"".join(map(indexes.pack, kept))))


def _rows_under(writer: Writer, prefix: bytes) -> list[Row]:
    return list(walk(writer.scan, prefix, prefix + b"\xff\xff"))


def _cut_run(writer: Writer, prefix: bytes, first: int, last: int) -> None:
    if row := last_under(writer, prefix, indexes.pack(first + 1)):
        start, end = indexes.seq_of(row[0]), int.from_bytes(row[1])
        writer.delete([row[0]])
        pieces = (start, min(end, first - 1)), (last + 1, end)
        writer.put([(prefix + indexes.pack(low), indexes.pack(high)) for low, high in pieces if low <= high])
