"""A witness: the head, in a file that whoever can write the store cannot reach.

    the 64 bytes of a head file || seq of the last erasure (8) || number of spans (8) || checksum (8) || spans

    spans    = first seq (8) || last seq (8), for each span ever erased
    checksum = BLAKE3("W" || seq of the last erasure || spans)[:8]

The spans let a restore from an older backup erase again what was erased since. They are synced. The head is not: if
it lags, it only vouches for less.
"""

import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from blake3 import blake3

from eventstore import bookkeeping, lookups, streams
from eventstore.backends.base import LOG_ID_KEY, Reader, Source, Within
from eventstore.backends.files import FILE_MODE, refusals, sync_folder
from eventstore.backends.headfile import HEAD_BYTES, decode_head, encode_head, stated_head
from eventstore.errors import IntegrityError
from eventstore.events import Head
from eventstore.notices import warn
from eventstore.spans import Span

_ERASURES = struct.Struct(">QQ8s")
_FIXED_BYTES = HEAD_BYTES + _ERASURES.size
_SPAN = struct.Struct(">QQ")


class Testimony(msgspec.Struct, frozen=True):
    log_id: str
    head: Head
    last_erasure: int


class Witness:
    def __init__(self, path: str) -> None:
        self.path = path

    def exists(self) -> bool:
        return os.path.exists(self.path) and os.path.getsize(self.path) > 0

    def read(self) -> Testimony:
        """Read it before the log, never after."""
        if not self.exists():
            raise IntegrityError(
                f"The witness {self.path} is missing. Opening the store for writing with it starts one."
            )
        with self._locked(os.O_RDONLY, fcntl.LOCK_SH) as descriptor:
            return self._decode(os.pread(descriptor, _FIXED_BYTES, 0))

    def erased(self) -> list[Span]:
        with self._locked(os.O_RDONLY, fcntl.LOCK_SH) as descriptor:
            return list(_SPAN.iter_unpack(self._spans(descriptor)))

    def check(self, reader: Reader, seen: Testimony) -> None:
        """Raise IntegrityError unless the log holds the event that the witness saw."""
        if not is_same_log(reader, seen.log_id):
            raise IntegrityError(f"The witness {self.path} belongs to another log, or the store was replaced.")
        seq, last = seen.head.seq, lookups.last_seq(reader)
        if last < seq:
            raise IntegrityError(
                f"The log ends at event {last}, but the witness {self.path} saw it reach {seq}: the store was cut "
                "short or rolled back. Repair it from a backup, or, if this is a backup, promote it.",
                last + 1,
            )
        if seq and lookups.event_at(reader, seq).hash != seen.head.hash:
            raise IntegrityError(f"Event {seq} is not the one that the witness {self.path} saw there.", seq)

    def note(self, source: Source) -> None:
        """Raise the witness to the log's head, if that follows from what it saw. A missing one is started."""
        with self._locked(os.O_RDWR | os.O_CREAT, fcntl.LOCK_EX) as descriptor:
            content = os.pread(descriptor, _FIXED_BYTES, 0)
            seen = self._decode(content) if content else None
            now, spans = source.read(self._news, seen)
            if now == seen:
                return
            head = encode_head(now.log_id, now.head)
            if seen and now.last_erasure == seen.last_erasure:
                os.pwrite(descriptor, head, 0)
                return
            packed = (self._spans(descriptor) if seen else b"") + _packed(spans)
            fixed = head + _ERASURES.pack(
                now.last_erasure, len(packed) // _SPAN.size, _checksum(now.last_erasure, packed)
            )
            for offset, part in [(_FIXED_BYTES, packed), (0, fixed)] if seen else [(0, fixed + packed)]:
                os.pwrite(descriptor, part, offset)
                os.fsync(descriptor)
            if not seen:
                sync_folder(os.path.dirname(self.path))
            if not seen and now.head.seq:  # A mistyped path would otherwise pass for a witness that agrees.
                warn("Started a new witness at %s, from event %d on.", self.path, now.head.seq)

    def _spans(self, descriptor: int) -> bytes:
        content = os.pread(descriptor, os.fstat(descriptor).st_size, 0).ljust(_FIXED_BYTES, b"\0")
        last_erasure, number, checksum = _ERASURES.unpack_from(content, HEAD_BYTES)
        packed = content[_FIXED_BYTES : _FIXED_BYTES + number * _SPAN.size]
        if checksum != _checksum(last_erasure, packed):
            raise IntegrityError(f"The list of erasures in the witness {self.path} is damaged.")
        return packed

    def _news(self, reader: Reader, seen: Testimony | None) -> tuple[Testimony, list[Span]]:
        if seen:
            self.check(reader, seen)
        lookups.last_event(reader)  # Vouch only for an event that is sound.
        now = Testimony((reader.get(LOG_ID_KEY) or b"").hex(), stated_head(reader), bookkeeping.last_erasure(reader))
        after = seen.last_erasure if seen else 0
        accounts = streams.accounts_of(Within(reader), bookkeeping.ERASURE, after, now.last_erasure)
        return now, [span for event in accounts for span in event.data["erased"]]

    def _decode(self, content: bytes) -> Testimony:
        if len(content) < _FIXED_BYTES or (found := decode_head(content[:HEAD_BYTES])) is None:
            raise IntegrityError(f"{self.path} is damaged, or is no witness.")
        return Testimony(*found, _ERASURES.unpack_from(content, HEAD_BYTES)[0])

    @contextmanager
    def _locked(self, flags: int, mode: int) -> Iterator[int]:
        with refusals(f"use the witness {self.path}"):
            descriptor = os.open(self.path, flags, FILE_MODE)
            try:
                fcntl.flock(descriptor, mode)  # Nobody holds it for longer than a read or a small write.
                yield descriptor
            finally:
                fcntl.flock(descriptor, fcntl.LOCK_UN)
                os.close(descriptor)


def is_same_log(reader: Reader, log_id: str) -> bool:
    """A log that lost a hash has taken a new id, and the repair names the old one."""
    if reader.get(LOG_ID_KEY) == bytes.fromhex(log_id):
        return True
    repairs = streams.accounts_of(Within(reader), bookkeeping.REPAIR, 0, lookups.last_seq(reader))
    return any(event.data.get("former_log_id") == log_id for event in repairs)


def _packed(spans: list[Span]) -> bytes:
    return b"".join(_SPAN.pack(*span) for span in spans)


def _checksum(last_erasure: int, packed: bytes) -> bytes:
    return blake3(b"W" + last_erasure.to_bytes(8) + packed).digest(8)
