"""A fast check of many consecutive records, a column at a time. Their bodies are decoded only on request.

The check accepts a whole block or returns None, without a diagnosis. The caller then falls back to
`records.decode_record`, which reports the exact fault. So every record that passes here must also pass there.
"""

import struct
from collections.abc import Sequence
from operator import itemgetter

import msgspec
from blake3 import blake3
from msgspec.structs import astuple

from eventstore.format import records
from eventstore.format.events import KNOWN_FLAGS, Event
from eventstore.format.records import BODY_START, LINK_END, LINK_START
from eventstore.util.times import EARLIEST_US, LATEST_US

_body_of = itemgetter(slice(BODY_START, None))


class RecordBlock(msgspec.Struct, frozen=True):
    """Consecutive records that are present, match their hashes and link to each other, as columns."""

    unsealed: list[bytes]
    seqs: tuple[int, ...]
    times_us: tuple[int, ...]
    hashes: tuple[bytes, ...]
    prev_hashes: tuple[bytes, ...]
    flags: tuple[int, ...]

    def events(self) -> list[Event] | None:
        """Decode the events, or return None if any body is invalid."""
        try:
            bodies = list(map(records.decode_body, map(_body_of, self.unsealed)))
        except records.UNDECODABLE:
            return None
        # An event has the fields of its header and then those of its body. Columns keep the loop out of Python.
        fields = dict(zip(records.Body.__struct_fields__, zip(*map(astuple, bodies), strict=True), strict=True))
        if any(fields["causes"]):
            fields["causes"] = tuple(map(records.absolute_causes, fields["causes"], self.seqs))
        header = self.seqs, self.times_us, self.hashes, self.prev_hashes, self.flags
        return list(map(Event, *header, *fields.values())) if all(fields["namespace"]) else None


def check_block(first: int, stored: Sequence[bytes]) -> RecordBlock | None:
    """Check the records that are stored from seq `first` on. Return None if any needs a closer look."""
    try:
        unsealed = [record[record[0] :] for record in stored]
        hashes, prev_hashes, seqs, times_us, flags, states = zip(*map(records.unpack_header, unsealed), strict=True)
    except (IndexError, struct.error):
        return None
    is_valid = (
        states.count(records.PRESENT) == len(stored)
        and seqs == tuple(range(first, first + len(stored)))
        and prev_hashes[1:] == hashes[:-1]
        and max(flags) <= KNOWN_FLAGS
        and EARLIEST_US <= min(times_us) <= max(times_us) <= LATEST_US
        and tuple(_hashes_of(unsealed)) == hashes
    )
    return RecordBlock(unsealed, seqs, times_us, hashes, prev_hashes, flags) if is_valid else None


def _hashes_of(unsealed: list[bytes]) -> list[bytes]:
    hasher, hashes = blake3(), []
    reset, update, digest = hasher.reset, hasher.update, hasher.digest
    for record in unsealed:
        update(record[LINK_END:])
        commitment = digest()
        reset()
        update(record[LINK_START:LINK_END] + commitment)
        hashes.append(digest())
        reset()
    return hashes
