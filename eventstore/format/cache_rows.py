"""The format of a cache blob from which an erasure can remove single rows, such as the vectors of erased entries.

    checksum || header length (u32) || header || rows

The rows have equal sizes. The header is msgpack: the blob's origin, a name for each row, and a BLAKE3 hash of the rows.
The checksum is a BLAKE3 hash of the header, so an erasure reads only the header of a blob that it leaves as it is.
"""

from collections.abc import Callable, Sequence
from io import BytesIO
from typing import BinaryIO

import msgspec
from blake3 import blake3

GROUP_PREFIX = "rows-"  # begins the name of each group of such blobs

_CHECKSUM_BYTES, _LENGTH_BYTES = 32, 4
_MAX_HEADER_BYTES = 1 << 26


class RowName(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """What a row was made from: the event `seq`, and any `others`. `label` tells the rows of one event apart."""

    seq: int
    label: str = ""
    others: tuple[int, ...] = ()

    def is_gone(self, is_erased: Callable[[int], bool]) -> bool:
        return is_erased(self.seq) or any(map(is_erased, self.others))


Rows = Sequence[tuple[RowName, bytes]]


class _Header(msgspec.Struct, array_like=True):
    origin: bytes
    names: list[RowName]
    digest: bytes


def encode(origin: bytes, rows: Rows) -> bytes:
    """Return the blob for some rows. `origin` identifies the history and the function that they came from."""
    content = b"".join(row for _, row in rows)
    header = msgspec.msgpack.encode(_Header(origin, [name for name, _ in rows], blake3(content).digest()))
    return b"".join((_checksum(header), len(header).to_bytes(_LENGTH_BYTES), header, content))


def decode(origin: bytes, blob: bytes) -> Rows:
    """Return a blob's rows, or none if it is damaged or has another origin."""
    header = _read_header(file := BytesIO(blob))
    return _read_rows(file, header) if header and header.origin == origin else []


def without_erased(file: BinaryIO, is_erased: Callable[[int], bool]) -> bytes | None:
    """Return a blob without its erased rows, or None if it has no such row. Empty bytes mean that nothing is left."""
    if (header := _read_header(file)) is None:
        return b""
    if not any(name.is_gone(is_erased) for name in header.names):
        return None
    kept = [(name, row) for name, row in _read_rows(file, header) if not name.is_gone(is_erased)]
    return encode(header.origin, kept) if kept else b""


def _read_header(file: BinaryIO) -> _Header | None:
    checksum, length = file.read(_CHECKSUM_BYTES), int.from_bytes(file.read(_LENGTH_BYTES))
    header = file.read(min(length, _MAX_HEADER_BYTES))
    return msgspec.msgpack.decode(header, type=_Header) if checksum == _checksum(header) else None


def _read_rows(file: BinaryIO, header: _Header) -> Rows:
    content = file.read()
    if blake3(content).digest() != header.digest:
        return []
    size = len(content) // len(header.names)
    return [(name, content[number * size : (number + 1) * size]) for number, name in enumerate(header.names)]


def _checksum(header: bytes) -> bytes:
    return blake3(b"R" + header).digest()
