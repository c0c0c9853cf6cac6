"""Checking many consecutive records at once, a column at a time, and without decoding their bodies unless asked.

It only ever says that all is well, or nothing. Then the caller goes through `records.decode_record`, which says what
is wrong where. So whatever passes here must pass there.
"""

import struct
from collections.abc import Sequence
from operator import itemgetter

import msgspec
from blake3 import blake3

from eventstore import records
from eventstore.events import KNOWN_FLAGS, Event
from eventstore.records import BODY_START, LINK_END, LINK_START
from eventstore.times import EARLIEST_US, LATEST_US

_body_of = itemgetter(slice(BODY_START, None))


class Stretch(msgspec.Struct, frozen=True):
    """Records that are present, match their hashes, and each follow from the one before."""

    unsealed: list[bytes]
    seqs: tuple[int, ...]
    times_us: tuple[int, ...]
    hashes: tuple[bytes, ...]
    prev_hashes: tuple[bytes, ...]
    flags: tuple[int, ...]

    def events(self) -> list[Event] | None:
        try:
            bodies = list(map(records.decode_body, map(_body_of, self.unsealed)))
        except records.UNDECODABLE:
            return None
        columns = self.seqs, self.times_us, self.hashes, self.prev_hashes, self.flags, bodies
        return list(map(records.make_event, *columns)) if all(body.namespace for body in bodies) else None


def check_stretch(first: int, found: Sequence[bytes]) -> Stretch | None:
    """`found` are the records that were stored from number `first` on."""
    try:
        unsealed = [record[record[0] :] for record in found]
        hashes, prev_hashes, seqs, times_us, flags, states = zip(*map(records.unpack_header, unsealed), strict=True)
    except (IndexError, struct.error):
        return None
    is_sound = (
        states.count(records.PRESENT) == len(found)
        and seqs == tuple(range(first, first + len(found)))
        and prev_hashes[1:] == hashes[:-1]
        and max(flags) <= KNOWN_FLAGS
        and EARLIEST_US <= min(times_us) <= max(times_us) <= LATEST_US
        and tuple(_hashes_of(unsealed)) == hashes
    )
    return Stretch(unsealed, seqs, times_us, hashes, prev_hashes, flags) if is_sound else None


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
