"""The witness: a file that records the log's head, out of reach of the store's writers, to detect a rollback.

    the 64 bytes of a head file || seq of the last erasure (8) || number of spans (8) || checksum (8) || spans

    spans    = first seq (8) || last seq (8), for each span ever erased
    checksum = BLAKE3("W" || seq of the last erasure || spans)[:8]

The spans let a restore from an older backup repeat the erasures that were made since. They are synced. The head is not:
a head that lags only protects fewer events.

The first 88 bytes are written in one piece, which a disk does not tear, and only after the spans that they count are
durable. A file that is empty, or is just 88 zeros, is a witness whose start a power cut interrupted.
"""

import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from blake3 import blake3

from eventstore.errors import IntegrityError, StorageError
from eventstore.format.events import Head
from eventstore.log import lookups, scan, tombstones
from eventstore.storage.kv import LOG_ID_KEY, KvReader, OpenTxn, Readable
from eventstore.storage.lmdb.head_file import HEAD_BYTES, decode_head, encode_head, unverified_head
from eventstore.util import advice
from eventstore.util.fs import FILE_MODE, sync_descriptor, sync_folder, translate_os_errors, unlock_and_close
from eventstore.util.reporting import warn
from eventstore.util.spans import Span

_ERASURES = struct.Struct(">QQ8s")
_FIXED_BYTES = HEAD_BYTES + _ERASURES.size
_SPAN = struct.Struct(">QQ")
_NOT_STARTED = (b"", bytes(_FIXED_BYTES))


class WitnessState(msgspec.Struct, frozen=True):
    """What a witness file has recorded, apart from its spans."""

    log_id: str
    head: Head
    last_erasure: int


class Witness:
    """A witness file, which any number of processes may share."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._synced_erasure: int | None = None  # the last erasure in the file when this object last synced it

    def exists(self) -> bool:
        return self._read_start() not in _NOT_STARTED

    def read(self) -> WitnessState:
        """Return the recorded state. Call this before reading the log, or a write in between looks like a rollback."""
        if (content := self._read_start()) in _NOT_STARTED:
            raise IntegrityError(
                f"The witness {self.path} is missing. Opening the store for writing with it starts one."
            )
        return self._decode(content)

    def erased(self) -> list[Span]:
        """Return the spans of all seqs that were ever erased."""
        with self._locked(os.O_RDONLY, fcntl.LOCK_SH) as descriptor:
            return list(_SPAN.iter_unpack(self._spans(descriptor)))

    def check(self, reader: KvReader, seen: WitnessState) -> None:
        """Raise IntegrityError unless the log holds the event that the witness saw."""
        if not is_same_log(reader, seen.log_id):
            raise IntegrityError(f"The witness {self.path} belongs to another log, or the store was replaced.")
        seq, last = seen.head.seq, lookups.last_seq(reader)
        if last < seq:
            raise IntegrityError(
                f"The log ends at event {last}, but the witness {self.path} saw it reach {seq}: the store was cut "
                "short or rolled back.",
                last + 1,
                advice=f"Repair it with {advice.REPAIR_COMMAND}, or, if this is a backup, promote it.",
            )
        if seq and lookups.event_at(reader, seq).hash != seen.head.hash:
            raise IntegrityError(f"Event {seq} is not the one that the witness {self.path} saw there.", seq)

    def update(self, source: Readable) -> None:
        """Check the log against the witness, and then record its head and new erasures. A missing file is created."""
        with self._locked(os.O_RDWR | os.O_CREAT, fcntl.LOCK_EX) as descriptor:
            content = os.pread(descriptor, _FIXED_BYTES + 1, 0)
            seen = None if content in _NOT_STARTED else self._decode(content)
            current, spans = source.read(self._current_state, seen)
            head = encode_head(current.log_id, current.head)
            if not seen:
                sync_folder(os.path.dirname(self.path))
                _write_durably(descriptor, head + _erasure_fields(0, b""), 0)
                if current.head.seq:  # A mistyped path would otherwise pass for a witness that agrees.
                    warn("Started a new witness at %s, from event %d on.", self.path, current.head.seq)
            if current.last_erasure != (seen.last_erasure if seen else 0):
                packed = self._spans(descriptor) + _packed(spans)
                _write_durably(descriptor, packed, _FIXED_BYTES)
                _write_durably(descriptor, head + _erasure_fields(current.last_erasure, packed), 0)
            elif seen and seen.last_erasure != self._synced_erasure:
                _write_again(descriptor, head + content[HEAD_BYTES:_FIXED_BYTES])
            elif seen and current != seen:
                os.pwrite(descriptor, head, 0)
            self._synced_erasure = current.last_erasure

    def _read_start(self) -> bytes:
        """Return the fixed part and the byte after it, or nothing if the file is missing."""
        try:
            with self._locked(os.O_RDONLY, fcntl.LOCK_SH) as descriptor:
                return os.pread(descriptor, _FIXED_BYTES + 1, 0)
        except StorageError as error:
            if isinstance(error.__cause__, FileNotFoundError | NotADirectoryError):
                return b""
            raise

    def _spans(self, descriptor: int) -> bytes:
        content = os.pread(descriptor, os.fstat(descriptor).st_size, 0).ljust(_FIXED_BYTES, b"\0")
        last_erasure, span_count, checksum = _ERASURES.unpack_from(content, HEAD_BYTES)
        packed = content[_FIXED_BYTES : _FIXED_BYTES + span_count * _SPAN.size]
        if checksum != _checksum(last_erasure, packed):
            raise IntegrityError(f"The list of erasures in the witness {self.path} is damaged.")
        return packed

    def _current_state(self, reader: KvReader, seen: WitnessState | None) -> tuple[WitnessState, list[Span]]:
        """Return the log's state, and the spans that were erased since `seen`."""
        if seen:
            self.check(reader, seen)
        lookups.last_event(reader)  # This raises for a damaged head, which must not be recorded.
        current = WitnessState(
            (reader.get(LOG_ID_KEY) or b"").hex(), unverified_head(reader), tombstones.last_erasure(reader)
        )
        after = seen.last_erasure if seen else 0
        erasures = scan.audit_events(OpenTxn(reader), tombstones.ERASURE, after, current.last_erasure)
        return current, [span for event in erasures for span in event.data["erased"]]

    def _decode(self, content: bytes) -> WitnessState:
        if len(content) < _FIXED_BYTES or (found := decode_head(content[:HEAD_BYTES])) is None:
            raise IntegrityError(f"{self.path} is damaged, or is not a witness file.")
        return WitnessState(*found, _ERASURES.unpack_from(content, HEAD_BYTES)[0])

    @contextmanager
    def _locked(self, flags: int, mode: int) -> Iterator[int]:
        with translate_os_errors(f"use the witness {self.path}"):
            descriptor = os.open(self.path, flags, FILE_MODE)
            try:
                fcntl.flock(descriptor, mode)  # Nobody holds it for longer than a read or a small write.
                yield descriptor
            finally:
                unlock_and_close(descriptor)


def is_same_log(reader: KvReader, log_id: str) -> bool:
    """Return whether the log has or had this id. A repair that loses a hash gives it a new id, and records the old."""
    if reader.get(LOG_ID_KEY) == bytes.fromhex(log_id):
        return True
    repairs = scan.audit_events(OpenTxn(reader), tombstones.REPAIR, 0, lookups.last_seq(reader))
    return any(event.data.get("former_log_id") == log_id for event in repairs)


def _packed(spans: list[Span]) -> bytes:
    return b"".join(_SPAN.pack(*span) for span in spans)


def _write_durably(descriptor: int, content: bytes, offset: int) -> None:
    while content:  # On a disk that is nearly full, a write may take only a part.
        written = os.pwrite(descriptor, content, offset)
        content, offset = content[written:], offset + written
    sync_descriptor(descriptor)


def _write_again(descriptor: int, fixed: bytes) -> None:
    """Make durable what an earlier update wrote. Its sync may have failed, and a second one alone would do nothing."""
    _write_durably(descriptor, fixed, 0)


def _erasure_fields(last_erasure: int, packed: bytes) -> bytes:
    return _ERASURES.pack(last_erasure, len(packed) // _SPAN.size, _checksum(last_erasure, packed))


def _checksum(last_erasure: int, packed: bytes) -> bytes:
    return blake3(b"W" + last_erasure.to_bytes(8) + packed).digest(8)
