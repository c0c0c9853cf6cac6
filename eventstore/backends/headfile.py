"""The head, kept outside the data file, so that a log that lost its tail is noticed.

One flipped bit in an LMDB meta page silently undoes the last commit, and so does putting back an older data
file. The head file is overwritten after each commit, under the writer lock. It is not synced: after a power cut
it may lag, which is harmless, but it is never ahead of what was durable.

    log_id (16) || seq (u64, big-endian) || hash (32) || the first 8 bytes of BLAKE3("H" || all that)
"""

import os
import struct
from contextlib import suppress

from blake3 import blake3

from eventstore import records
from eventstore.backends.base import Reader
from eventstore.backends.files import FILE_MODE
from eventstore.errors import IntegrityError
from eventstore.events import Head

NAME = "head"

_FIELDS = struct.Struct(">16sQ32s")
_CHECKSUM_BYTES = 8

HEAD_BYTES = _FIELDS.size + _CHECKSUM_BYTES


def encode_head(log_id: str, head: Head) -> bytes:
    fields = _FIELDS.pack(bytes.fromhex(log_id), head.seq, head.hash)
    return fields + blake3(b"H" + fields).digest(_CHECKSUM_BYTES)


def decode_head(content: bytes) -> tuple[str, Head] | None:
    """Return the log's id and head, or None if the bytes are garbled."""
    fields, checksum = content[: _FIELDS.size], content[_FIELDS.size :]
    if checksum != blake3(b"H" + fields).digest(_CHECKSUM_BYTES):
        return None
    log_id, seq, event_hash = _FIELDS.unpack(fields)
    return log_id.hex(), Head(seq, event_hash)


class HeadFile:
    def __init__(self, folder: str, log_id: str) -> None:
        self._path = os.path.join(folder, NAME)
        self._log_id = log_id

    def read(self) -> Head | None:
        """Return the head, or None if the file is missing or garbled. Read it before the log, never after."""
        for _ in range(3):  # A read that overlaps a write can be torn.
            try:
                descriptor = os.open(self._path, os.O_RDONLY)
            except FileNotFoundError:
                return None
            try:
                content = os.read(descriptor, HEAD_BYTES)
            finally:
                os.close(descriptor)
            if found := decode_head(content):
                if found[0] != self._log_id:
                    raise IntegrityError(f"{self._path} belongs to another log than the store's manifest names.")
                return found[1]
        return None

    def write(self, head: Head) -> None:
        with suppress(OSError):  # The commit is durable already, and a lagging head is harmless.
            descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, FILE_MODE)
            try:
                os.write(descriptor, encode_head(self._log_id, head))
            finally:
                os.close(descriptor)

    def check(self, reader: Reader, noted: Head | None) -> None:
        """Raise IntegrityError unless the log still holds the event that the head file named."""
        if noted is None or not noted.seq:
            return
        record = reader.get(records.record_key(noted.seq))
        if record is not None and records.stated_hash(record) == noted.hash:
            return
        way_out = "Repair the store."
        if record is None:
            last = stated_head(reader).seq
            if last < noted.seq:
                raise IntegrityError(
                    f"The log has lost its tail: it ends at event {last}, but had reached {noted.seq}. {way_out}",
                    last + 1,
                )
            return  # A gap is found by whoever reads there.
        try:
            records.decode_record(noted.seq, record)
        except IntegrityError:
            return  # And so is a damaged event. The others stay readable.
        raise IntegrityError(f"Event {noted.seq} is not the one that was appended there. {way_out}", noted.seq)


def stated_head(reader: Reader) -> Head:
    """Return what the last record claims, unchecked."""
    row = reader.before(records.TABLE_END)
    if row is None or not row[0].startswith(records.TABLE):
        return records.EMPTY
    return Head(int.from_bytes(row[0][-8:]), records.stated_hash(row[1]))
