"""Reading records out of a data file that LMDB cannot be trusted with.

It ignores the tree, and searches the bytes for the nodes of LMDB's leaves that have a record's key:

    value's size (u32) || flags (u16) || key's size (u16) = 9 || "r" || seq || the value, or the number of its page

So it finds what a cut or a dead page has orphaned, and also stale copies in free pages, and writes that were never
committed. It keeps only what matches its own hash. Which of those belong to the log is for the chain to say.
"""

import os
import re
import struct
from array import array
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress

from eventstore import records
from eventstore.backends.base import LOG_ID_KEY, SCAN_BYTES, Row
from eventstore.errors import IntegrityError
from eventstore.events import ERASED, Event, Head
from eventstore.values import MAX_EVENT_BYTES

_NODE = struct.Struct("=IHH")
_KEY_BYTES = len(records.record_key(0))
_RECORD_NODE = re.compile(b"(?=" + re.escape(struct.pack("=H", _KEY_BYTES) + records.TABLE + b"\0\0\0") + b")")
_LOG_ID_NODE = re.compile(re.escape(_NODE.pack(16, 0, len(LOG_ID_KEY)) + LOG_ID_KEY) + b"(.{16})", re.DOTALL)
_ON_ITS_OWN_PAGES, _PAGE_HEADER_BYTES = 1, 16
_PAGE_SIZES = tuple(dict.fromkeys((os.sysconf("SC_PAGE_SIZE"), 4096, 16384, 32768)))
_CHUNK_BYTES, _OVERLAP_BYTES = 1 << 16, 64
_LARGEST_RECORD = MAX_EVENT_BYTES + 1024
_MOST_MISSING = 10_000_000  # A seq that far past all the others comes from some value that looks like a record.


class Salvage:
    """It holds no record itself, only where each node stands. A file that is missing yields nothing."""

    def __init__(self, data_path: str) -> None:
        self.log_ids: set[str] = set()
        self.erasures: set[int] = set()  # that its erased records name
        self._first = array("Q")  # by seq
        self._more: dict[int, list[int]] = {}
        self._descriptor = None
        with suppress(FileNotFoundError, NotADirectoryError):
            self._descriptor = os.open(data_path, os.O_RDONLY)
        self.size = 0 if self._descriptor is None else os.fstat(self._descriptor).st_size
        for start in range(0, self.size, _CHUNK_BYTES):
            self._search(start)

    @property
    def highest_seq(self) -> int:
        return max(0, len(self._first) - 1)

    def candidates(self, seq: int) -> list[tuple[Event, bytes]]:
        first = self._first[seq : seq + 1]
        found = (self._read_node(node, seq) for node in (*filter(None, first), *self._more.get(seq, ())))
        return list(filter(None, found))

    def end_from(self, known: Head | None) -> int:
        """Return where the log ends: with the last batch that is no older than the known head, which may lag.

        An older one that stands past the head was never committed.
        """
        seq, since_us = known.seq if known else 0, None
        if known:
            before = (
                event for earlier in range(min(seq, self.highest_seq), 0, -1) for event, _ in self.candidates(earlier)
            )
            since_us = next((event.time_us for event in before if event.seq < seq or event.hash == known.hash), None)
        for later in range(self.highest_seq, seq, -1):
            if any(
                event.ends_batch and (since_us is None or event.time_us >= since_us)
                for event, _ in self.candidates(later)
            ):
                return later
        return seq

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def _search(self, start: int) -> None:
        chunk = self._read(start, _CHUNK_BYTES + _OVERLAP_BYTES)
        self.log_ids.update(found[1].hex() for found in _LOG_ID_NODE.finditer(chunk))
        for found in _RECORD_NODE.finditer(chunk):
            node, seq = start + found.start() - 6, int.from_bytes(chunk[found.start() + 3 : found.start() + 11])
            is_plausible = node > 0 and found.start() < _CHUNK_BYTES and 0 < seq < self.size // 64 + _MOST_MISSING
            if is_plausible and (sound := self._read_node(node, seq)):
                if sound[0].type == ERASED:
                    self.erasures.add(sound[0].data["by"])
                self._first.frombytes(bytes(8 * max(0, seq + 1 - len(self._first))))
                if self._first[seq]:
                    self._more.setdefault(seq, []).append(node)
                else:
                    self._first[seq] = node

    def _read_node(self, node: int, seq: int) -> tuple[Event, bytes] | None:
        header = self._read(node, _NODE.size + _KEY_BYTES + 8).ljust(_NODE.size, b"\0")
        size, flags, _ = _NODE.unpack_from(header)
        starts = [node + _NODE.size + _KEY_BYTES]
        if flags & _ON_ITS_OWN_PAGES and len(header) == _NODE.size + _KEY_BYTES + 8:
            [page] = struct.unpack("=Q", header[-8:])
            starts = [page * page_size + _PAGE_HEADER_BYTES for page_size in _PAGE_SIZES]
        for start in starts if size <= _LARGEST_RECORD else ():
            with suppress(IntegrityError):
                return records.decode_record(seq, record := self._read(start, size)), record
        return None

    def _read(self, start: int, size: int) -> bytes:
        """A sector that cannot be read counts as damaged."""
        with suppress(OSError):
            return (
                os.pread(self._descriptor, size, start) if self._descriptor is not None and start < self.size else b""
            )
        return b""


class SalvagedRecords:
    """The salvage as a table of records up to `end`, for a verification that LMDB could not finish."""

    def __init__(self, salvage: Salvage, end: int, log_id: str) -> None:
        self._salvage = salvage
        self._end = end
        self._log_id = log_id

    def get(self, key: bytes) -> bytes | None:
        if key == LOG_ID_KEY:
            return bytes.fromhex(self._log_id)
        seq = int.from_bytes(key[1:])
        found = self._salvage.candidates(seq) if key.startswith(records.TABLE) and seq <= self._end else []
        if len(found) > 1:
            linked = {event.prev_hash for event, _ in self._salvage.candidates(seq + 1)}
            found.sort(key=lambda each: (each[0].hash in linked, each[0].is_placeholder))
        return found[-1][1] if found else None

    def get_many(self, keys: Iterable[bytes]) -> list[Row]:
        return [(key, value) for key in keys if (value := self.get(key))]

    def before(self, key: bytes) -> Row | None:
        return next(iter(self.scan(b"", key, 1, True)), None)

    def scan(self, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Row]:
        everything = range(1, self._end + 1)
        seqs = everything[slice(*(bisect_left(everything, bound, key=records.record_key) for bound in (low, high)))]
        rows: list[Row] = []
        size = 0
        for key in map(records.record_key, seqs[::-1] if reverse else seqs):
            if record := self.get(key):
                rows.append((key, record))
                size += len(record)
            if len(rows) >= limit or size > SCAN_BYTES:
                break
        return rows
