"""Salvage: reading a damaged store without LMDB. Any of the store's files may be corrupt or missing.

It ignores the B-tree, and searches the data file's bytes for LMDB leaf nodes that have a record's key:

    value's size (u32) || flags (u16) || key's size (u16) = 9 || "r" || seq || the value, or the number of its page

So it finds records that truncation or a bad page has orphaned, but also stale copies in free pages, and writes that
were never committed. It keeps only records that match their own hash. The hash chain then decides which of them belong
to the log.
"""

import os
import re
import struct
from array import array
from bisect import bisect_left
from contextlib import suppress
from itertools import pairwise

from eventstore.errors import IntegrityError, NotAStoreError
from eventstore.format import records
from eventstore.format.events import ERASED, Event, Head
from eventstore.format.validate import MAX_EVENT_BYTES
from eventstore.storage.kv import BACKUP, LOG_ID_KEY, PRIMARY, REPLICA, SCAN_BYTES, UNPURGED_KEY, Row
from eventstore.storage.lmdb import head_file, manifest
from eventstore.storage.lmdb.create import has_store
from eventstore.storage.lmdb.environment import DATA_FILE
from eventstore.storage.lmdb.volumes import KEPT_PREFIX
from eventstore.util.fs import FOLDER_MODE, inherit_access, sync_folder, write_file

_NODE = struct.Struct("=IHH")
_KEY_BYTES = len(records.record_key(0))
_RECORD_NODE = re.compile(b"(?=" + re.escape(struct.pack("=H", _KEY_BYTES) + records.TABLE + b"\0\0\0") + b")")
_LOG_ID_NODE = re.compile(re.escape(_NODE.pack(16, 0, len(LOG_ID_KEY)) + LOG_ID_KEY) + b"(.{16})", re.DOTALL)
_UNPURGED_NODE = _NODE.pack(0, 0, len(UNPURGED_KEY)) + UNPURGED_KEY
_OVERFLOW_FLAG, _PAGE_HEADER_BYTES = 1, 16
_PAGE_SIZES = tuple(dict.fromkeys((os.sysconf("SC_PAGE_SIZE"), 4096, 16384, 32768)))
_CHUNK_BYTES, _OVERLAP_BYTES = 1 << 16, 64
_RETRY_BYTES = 4096
_MAX_RECORD_BYTES = MAX_EVENT_BYTES + 1024
_MAX_MISSING_EVENTS = 10_000_000  # A seq further past the others is from user data that looks like a record.


class Salvage:
    """The records found in one data file. It holds only their offsets. A missing file has no records."""

    def __init__(self, data_path: str) -> None:
        self.log_ids: set[str] = set()
        self.erasures: set[int] = set()  # the seqs of the erasures that its tombstones name
        self.is_unpurged = False  # whether any page, in use or not, says that it may hold erased bytes
        self._first = array("Q")  # by seq, the offset of the first node found, or 0
        self._more: dict[int, list[int]] = {}  # by seq, the offsets of any others
        self._bad_pages: set[int] = set()
        self._is_searched = False
        self._descriptor = None
        with suppress(FileNotFoundError, NotADirectoryError):
            self._descriptor = os.open(data_path, os.O_RDONLY)
        self.size = 0 if self._descriptor is None else os.fstat(self._descriptor).st_size
        for start in range(0, self.size, _CHUNK_BYTES):
            self._search(start)
        self._is_searched = True

    @property
    def highest_seq(self) -> int:
        return max(0, len(self._first) - 1)

    def candidates(self, seq: int) -> list[tuple[Event, bytes]]:
        """Return every intact record with this seq, each with its event."""
        first = self._first[seq : seq + 1]
        found = (self._read_node(node, seq) for node in (*filter(None, first), *self._more.get(seq, ())))
        return list(filter(None, found))

    def find_end(self, known: Head | None) -> int:
        """Return the log's last seq: the end of the last batch that is not older than the known head, which may lag.

        A batch past the known head that has an earlier time was never committed.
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
        self.is_unpurged |= _UNPURGED_NODE in chunk
        for found in _RECORD_NODE.finditer(chunk):
            node, seq = start + found.start() - 6, int.from_bytes(chunk[found.start() + 3 : found.start() + 11])
            is_plausible = node > 0 and found.start() < _CHUNK_BYTES and 0 < seq < self.size // 64 + _MAX_MISSING_EVENTS
            if is_plausible and (intact := self._read_node(node, seq)):
                if intact[0].type == ERASED:
                    self.erasures.add(intact[0].data["by"])
                self._first.frombytes(bytes(8 * max(0, seq + 1 - len(self._first))))
                if self._first[seq]:
                    self._more.setdefault(seq, []).append(node)
                else:
                    self._first[seq] = node

    def _read_node(self, node: int, seq: int) -> tuple[Event, bytes] | None:
        header = self._read(node, _NODE.size + _KEY_BYTES + 8).ljust(_NODE.size, b"\0")
        size, flags, _ = _NODE.unpack_from(header)
        starts = [node + _NODE.size + _KEY_BYTES]
        if flags & _OVERFLOW_FLAG and len(header) == _NODE.size + _KEY_BYTES + 8:
            [page] = struct.unpack("=Q", header[-8:])
            starts = [page * page_size + _PAGE_HEADER_BYTES for page_size in _PAGE_SIZES]
        for start in starts if size <= _MAX_RECORD_BYTES else ():
            with suppress(IntegrityError):
                return records.decode_record(seq, record := self._read(start, size)), record
        return None

    def _read(self, start: int, size: int) -> bytes:
        """Return bytes of the file. After an error it tries each page by itself, to lose no more than it must."""
        if self._descriptor is None or start >= self.size:
            return b""
        try:
            return os.pread(self._descriptor, size, start)
        except OSError:
            end = min(start + size, self.size)
            bounds = [start, *range(start - start % _RETRY_BYTES + _RETRY_BYTES, end, _RETRY_BYTES), end]
            return b"".join(self._read_again(self._descriptor, *page) for page in pairwise(bounds))

    def _read_again(self, descriptor: int, start: int, end: int) -> bytes:
        """Return zeros for a page that the search cannot read, since a bad sector counts as damage.

        A page that fails only later raises, because a repair may have chosen one of its records by then.
        """
        if start // _RETRY_BYTES not in self._bad_pages:
            try:
                return os.pread(descriptor, end - start, start)
            except OSError:
                if self._is_searched:
                    raise
                self._bad_pages.add(start // _RETRY_BYTES)
        return bytes(end - start)


class SalvagedRecords:
    """A `KvReader` over the salvaged records up to `end`, for verifying a file that LMDB cannot read."""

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


class DamagedStore:
    """What can be recovered from a store's folder: its log id, its role, and the records of its best volume.

    `head` is the head file's, if that is intact and belongs to this log.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder
        declared = _manifest_if_intact(folder)
        volumes = sorted((name for name in os.listdir(folder) if re.fullmatch(r"volume-\d+", name)), key=_number)
        hinted = (role for role in (BACKUP, REPLICA) if role.encode() in _content(folder, manifest.NAME))
        self.role = declared.role if declared else next(hinted, PRIMARY)
        recorded = head_file.decode_head(_content(folder, head_file.NAME))
        claimed_ids = [*([declared.log_id] if declared else []), *([recorded[0]] if recorded else [])]
        salvages = {name: Salvage(os.path.join(folder, name, DATA_FILE)) for name in volumes or ["volume-1"]}

        def rank(name: str) -> tuple[bool, bool, bool, int]:
            """Rank a volume. A purge or a repair that was killed leaves two, and either may be the right one."""
            is_this_log = salvages[name].log_ids <= set(claimed_ids) or not salvages[name].log_ids.isdisjoint(
                claimed_ids
            )
            found = salvages[name].candidates(recorded[1].seq) if recorded else []
            has_head = any(recorded and event.hash == recorded[1].hash for event, _ in found)
            return is_this_log, has_head, declared is not None and name == declared.volume, salvages[name].highest_seq

        self._volumes = volumes
        self.salvage = salvages.pop(max(salvages, key=rank))
        for other in salvages.values():
            other.close()
        agreed = [log_id for log_id in claimed_ids if log_id in self.salvage.log_ids]
        if not (log_ids := agreed or claimed_ids[::-1] or sorted(self.salvage.log_ids)):
            self.close()
            raise IntegrityError(f"Nothing in {folder} says which log it held. Promote a backup in its place.")
        self.log_id = log_ids[0]
        self.head: Head | None = recorded[1] if recorded and recorded[0] == self.log_id else None

    def is_unpurged(self) -> bool:
        """Return whether the files show an erasure whose purge did not start, or did not finish."""
        return len(self._volumes) > 1 or self.salvage.is_unpurged

    def keep(self) -> str:
        """Set the damaged files aside in a new folder, and return it. Data files are hard-linked, not copied."""
        taken = (_number(name) for name in os.listdir(self.folder) if re.fullmatch(rf"{KEPT_PREFIX}\d+", name))
        kept = os.path.join(self.folder, f"{KEPT_PREFIX}{max(taken, default=0) + 1}")
        os.mkdir(kept, FOLDER_MODE)
        for volume in self._volumes:
            os.mkdir(os.path.join(kept, volume), FOLDER_MODE)
            with suppress(FileNotFoundError, NotADirectoryError):
                os.link(*(os.path.join(folder, volume, DATA_FILE) for folder in (self.folder, kept)))
            sync_folder(os.path.join(kept, volume))
        for name in (manifest.NAME, head_file.NAME):
            with suppress(FileNotFoundError), open(os.path.join(self.folder, name), "rb") as file:
                write_file(os.path.join(kept, name), file.read(), sync=True)
                inherit_access(os.path.join(kept, name), self.folder)
        sync_folder(kept)
        return kept

    def close(self) -> None:
        self.salvage.close()


def require_store(folder: str) -> None:
    """Raise NotAStoreError if the path holds no store. A damaged store passes."""
    with suppress(IntegrityError):
        if not has_store(folder):
            raise NotAStoreError(f"There is no store at {folder}.")
        manifest.read_manifest(folder)


def _manifest_if_intact(folder: str) -> manifest.Manifest | None:
    with suppress(IntegrityError, NotAStoreError):
        return manifest.read_manifest(folder)
    return None


def _content(folder: str, name: str) -> bytes:
    with suppress(FileNotFoundError), open(os.path.join(folder, name), "rb") as file:
        return file.read(4096)
    return b""


def _number(name: str) -> int:
    return int(name.rpartition("-")[2])
