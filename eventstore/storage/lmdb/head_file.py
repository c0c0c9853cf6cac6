"""The head file: a copy of the log's head outside the data file, to detect a log that has lost its last events.

One flipped bit in an LMDB meta page silently undoes the last commit, and so does putting back an older data
file. The head file is overwritten after each commit, under the writer lock. It is not synced: after a power cut
it may lag, which is harmless, but it is never ahead of what was durable.

    log_id (16) || seq (u64, big-endian) || hash (32) || the first 8 bytes of BLAKE3("H" || all that)
"""

import os
import struct

from blake3 import blake3

from eventstore.errors import IntegrityError
from eventstore.format import records
from eventstore.format.events import Head
from eventstore.storage.kv import KvReader
from eventstore.util import advice
from eventstore.util.fs import FILE_MODE

NAME = "head"

_FIELDS = struct.Struct(">16sQ32s")
_CHECKSUM_BYTES = 8

HEAD_BYTES = _FIELDS.size + _CHECKSUM_BYTES


def encode_head(log_id: str, head: Head) -> bytes:
    fields = _FIELDS.pack(bytes.fromhex(log_id), head.seq, head.hash)
    return fields + blake3(b"H" + fields).digest(_CHECKSUM_BYTES)


def decode_head(content: bytes) -> tuple[str, Head] | None:
    """Return the log's id and head, or None if the bytes are corrupt."""
    fields, checksum = content[: _FIELDS.size], content[_FIELDS.size :]
    if checksum != blake3(b"H" + fields).digest(_CHECKSUM_BYTES):
        return None
    log_id, seq, event_hash = _FIELDS.unpack(fields)
    return log_id.hex(), Head(seq, event_hash)


class HeadFile:
    """The head file of one store."""

    def __init__(self, folder: str, log_id: str) -> None:
        self._path = os.fsencode(os.path.join(folder, NAME))
        self._log_id = log_id
        self._last_written: tuple[bytes, Head] | None = None  # Reading that back needs no decoding.

    def read(self) -> Head | None:
        """Return the head, or None if the file is missing or corrupt.

        Call this before the transaction begins, or a write in between looks like a lost tail.
        """
        for _ in range(3):  # A read that overlaps a write can be torn.
            try:
                descriptor = os.open(self._path, os.O_RDONLY)
            except FileNotFoundError:
                return None
            try:
                content = os.read(descriptor, HEAD_BYTES)
            finally:
                os.close(descriptor)
            if (written := self._last_written) and content == written[0]:
                return written[1]
            if found := decode_head(content):
                if found[0] != self._log_id:
                    path = os.fsdecode(self._path)
                    raise IntegrityError(f"{path} belongs to another log than the store's manifest names.")
                return found[1]
        return None

    def write(self, head: Head) -> None:
        content = encode_head(self._log_id, head)
        self._last_written = content, head
        try:
            descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, FILE_MODE)
            try:
                os.write(descriptor, content)
            finally:
                os.close(descriptor)
        except OSError:  # The commit is durable already, and a lagging head is harmless.
            pass

    def check(self, reader: KvReader, recorded: Head | None) -> None:
        """Raise IntegrityError unless the log still holds the event that the head file named."""
        if recorded is None or not recorded.seq:
            return
        record = reader.get(records.record_key(recorded.seq))
        if record is not None and records.unverified_hash(record) == recorded.hash:
            return
        if record is None:
            last = unverified_head(reader).seq
            if last < recorded.seq:
                raise IntegrityError(
                    f"The log has lost its tail: it ends at event {last}, but had reached {recorded.seq}.",
                    last + 1,
                    advice=advice.REPAIR,
                )
            return  # A missing record is reported when it is read.
        try:
            records.decode_record(recorded.seq, record)
        except IntegrityError:
            return  # So is a damaged one. The other events stay readable.
        raise IntegrityError(
            f"Event {recorded.seq} is not the one that was appended there.", recorded.seq, advice=advice.REPAIR
        )


def unverified_head(reader: KvReader) -> Head:
    """Return the seq and hash that the last record states, without checking them."""
    row = reader.before(records.TABLE_END)
    if row is None or not row[0].startswith(records.TABLE):
        return records.EMPTY_HEAD
    return Head(int.from_bytes(row[0][-8:]), records.unverified_hash(row[1]))
