"""Reads the vectors that release 0.1.0 saved, so that an upgrade does not pay for embedding them again.

    checksum || count (u64) || msgpack([seqs, their vectors])

They have no scope, so every erasure deletes them. The checksum covers the log's last erasure too, so none is read that
a killed erasure has left behind.
"""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
from blake3 import blake3

from eventstore.errors import IntegrityError
from eventstore.format.cache_rows import RowName, Rows
from eventstore.log.view import LogView
from eventstore.projections.fold.cache import cache_group

_CHECKSUM_BYTES, _COUNT_BYTES = 32, 8


def old_segments(log: LogView, model: str, scope: str, first_seq: int) -> Iterator[Rows]:
    """Yield the valid segments that may have a row for `first_seq` or a later event."""
    name, caches = f"memory.vectors {model}", log.caches
    group = cache_group(name, scope)
    for seq in caches.seqs(group):
        if seq >= first_seq and (rows := _rows_in(log, caches.load(group, seq) or b"", seq, name, scope)):
            yield rows


def _rows_in(log: LogView, blob: bytes, seq: int, name: str, scope: str) -> Rows:
    origin, content = msgspec.msgpack.encode([name, "1", scope, log.last_erasure()]), blob[_CHECKSUM_BYTES:]
    with suppress(IntegrityError):  # A search raises this itself, if it needs the damaged event.
        if blake3(b"C" + log.event(seq).hash + origin + content).digest() == blob[:_CHECKSUM_BYTES]:
            seqs, vectors = msgspec.msgpack.decode(content[_COUNT_BYTES:], type=tuple[list[int], bytes])
            size = len(vectors) // len(seqs)
            return [(RowName(each), vectors[number * size : (number + 1) * size]) for number, each in enumerate(seqs)]
    return []
