"""Walking back through one key's events, past those that are dead, and finding out which are retracted.

A retraction is valid from the beginning of time, so a key's retractions lie together at the start of its index by
`valid_from`, and so do the pointers to its overriding puts.
"""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import takewhile
from typing import TypeVar

from eventstore.format.events import Event
from eventstore.format.records import MAX_SEQ
from eventstore.log.txn import KeyVersions
from eventstore.projections.entries.dead_ranges import Dead, DeadRanges, Scan, skip_dead, steps_for
from eventstore.projections.entries.schema import DELETE, RETRACTION, is_override_pointer, is_retraction
from eventstore.util.times import EARLIEST_US, to_us

T = TypeVar("T")
Rank = tuple[int, int]  # a valid_from and a seq

NEVER_LIVE = Dead()

# The walks over a key's versions. Those that have ended are dead in the first two, of which one is for future times, so
# that it does not displace the ranges of the present. In the last, all but the deletes are dead.
VALID, AHEAD, WRITTEN, DELETES = "valid", "ahead", "written", "deletes"
RETRACTIONS = "retractions"
WALKS = (
    *(f"{index} {walk}" for index in ("undated", "dated") for walk in (VALID, AHEAD, WRITTEN)),
    f"undated {DELETES}",
    RETRACTIONS,
)

_MAX_SHORTCUTS = 4


class VersionWalks:
    """Walks one key's events up to the seq `until`, within one transaction.

    The events in `without` count as retracted too. Nothing that follows from that is saved, nor what the walks that are
    named in `unsaved` find.
    """

    def __init__(
        self, key: KeyVersions, until: int, without: Collection[int] = (), *, unsaved: Collection[str] = ()
    ) -> None:
        self._key, self._until, self._without, self._unsaved = key, until, without, unsaved
        self._ranges: dict[str, DeadRanges] = {}
        self._gone = set(without)
        self._overrides: list[int] = []
        self._unread = key.by_valid_from(EARLIEST_US, until)  # Retractions are read newest first, as far as needed.
        self._newest = self._next = next(self._unread, (0, 0))[1]
        self._untouched: set[int] = set()
        self._may_be_many = bool(self._newest) and key.is_long()  # retractions, or seqs in one

    def undated(self, walk: str, read: Callable[[int], T | Dead], after: int, until: int, time_us: int) -> Iterator[T]:
        """Yield `read` of the undated seqs with `after < seq <= until`, newest first, unless they are dead."""

        def scan(bound: bytes | None) -> Iterator[tuple[bytes, int]]:
            last = until if bound is None else min(until, _number_before(bound, 8))
            while (seq := self._key.last_undated(last)) > after:
                yield seq.to_bytes(8), seq
                last = seq - 1

        return self._walk(f"undated {walk}", (RETRACTION,), scan, read, time_us)

    def dated(self, walk: str, read: Callable[[int], T | Dead], low: Rank, high_us: int, time_us: int) -> Iterator[T]:
        """Yield `read` of the dated seqs that begin by `high_us`, down to the rank `low`, unless they are dead."""

        def scan(bound: bytes | None) -> Iterator[tuple[bytes, int]]:
            high = high_us, MAX_SEQ
            if bound is not None:
                offset_us, seq = divmod(_number_before(bound, 16), 1 << 64)
                high = min(high, (offset_us + EARLIEST_US, min(seq, MAX_SEQ)))
            ranks = takewhile(low.__le__, self._key.by_valid_from(*high))
            return ((dated_position(*rank), rank[1]) for rank in ranks if rank[1] <= self._until)

        return self._walk(f"dated {walk}", (RETRACTION, DELETE), scan, read, time_us)

    def is_retracted(self, seq: int) -> bool:
        """Say whether an event is retracted. Only the retractions that came after it are read."""
        if self._next > seq and seq not in self._gone and not self._is_untouched(seq):
            self._read_after(seq)
        return seq in self._gone

    def all_retracted(self) -> set[int]:
        self._read_after(0)
        return self._gone

    def overrides_after(self, version: Event) -> list[int]:
        """Return the seqs that the pointers to overriding puts lead to, among the events after a version."""
        if not self._newest or self._key.last_dated(self._until) <= version.seq:
            return []
        if self._next > version.seq and not self._is_untouched(version.seq):
            self._read_after(version.seq)
        earlier = (self._key.event(seq) for _, seq in self._key.by_valid_from(EARLIEST_US, version.seq))
        pointers = filter(is_override_pointer, takewhile(lambda event: event.time_us == version.time_us, earlier))
        of_batch = [each.seq + each.data["override"] for each in pointers if not self.is_retracted(each.seq)]
        return [seq for seq in {*self._overrides, *of_batch} if version.seq < seq <= self._until]

    def _read_after(self, seq: int) -> None:
        while self._next > seq:
            if self._next not in self._gone:
                event = self._key.event(self._next)
                if is_retraction(event):
                    self._gone.update(event.data["retracts"])
                elif is_override_pointer(event):
                    self._overrides.append(event.seq + event.data["override"])
            self._next = next(self._unread, (0, 0))[1]

    def _is_untouched(self, seq: int) -> bool:
        """Say whether the unread retractions after an event are retracted or name only later ones, with no pointer.

        That spares reading them all for an old version that stays current. In this walk, the time is the negated seq.
        """
        if not self._may_be_many:
            return False

        def scan(bound: bytes | None) -> Iterator[tuple[bytes, int]]:
            last = self._next if bound is None else min(self._next, _number_before(bound, 8))
            rows = takewhile(lambda rank: rank[1] > seq, self._key.by_valid_from(EARLIEST_US, last))
            return ((later.to_bytes(8), later) for _, later in rows)

        def read(later: int) -> int | Dead:
            if not is_retraction(event := self._key.event(later)):
                return later if is_override_pointer(event) else NEVER_LIVE
            if (oldest := min(event.data["retracts"], default=later)) > seq:
                return Dead(1 - oldest, steps_for(event))
            self._read_after(later)
            return Dead(steps=steps_for(event)) if later in self._gone else later

        may_try = seq not in self._untouched and len(self._untouched) < _MAX_SHORTCUTS
        if may_try and not any(self._walk(RETRACTIONS, (RETRACTION,), scan, read, -seq)):
            self._untouched.add(seq)
        return seq in self._untouched

    def _walk(
        self, walk: str, causes: tuple[str, ...], scan: Scan[int], read: Callable[[int], T | Dead], time: int
    ) -> Iterator[T]:
        """`causes` are the types of event that make others dead in this walk."""
        needs_ranges = self._newest.__ge__ if self._may_be_many else None
        ranges = partial(self._ranges_of, walk, causes)
        return skip_dead(scan, read, ranges, time, reverse=True, needs_ranges=needs_ranges)

    def _ranges_of(self, walk: str, causes: tuple[str, ...]) -> DeadRanges | None:
        if walk not in self._ranges and self._key.is_long():
            first = self._key.event(self._key.first_seq())
            changes = partial(self._changes, first, causes)
            log, name = self._key.txn.view(), f"{walk} {first.seq}"
            may_save = not self._without and walk.rpartition(" ")[2] not in self._unsaved
            self._ranges[walk] = DeadRanges(log, first.namespace, name, self._until, changes, may_save=may_save)
        return self._ranges.get(walk)

    def _changes(self, first: Event, causes: tuple[str, ...], after: int) -> Iterator[bytes | None]:
        txn = self._key.txn

        def revives(seqs: Collection[int]) -> bool:
            return any(txn.event(seq).type in causes for seq in seqs if seq <= after)

        if revives(self._without):
            yield None
        if txn.last_seq(first.namespace, first.key) > after:
            for event in txn.view().events_of(first.namespace, str(first.key), after, self._until):
                if is_retraction(event) and revives(event.data["retracts"]):
                    yield None
                yield dated_position(to_us(event.valid_from), event.seq) if event.valid_from else b""


def dated_position(valid_from: int, seq: int) -> bytes:
    return (valid_from - EARLIEST_US).to_bytes(8) + seq.to_bytes(8)


def _number_before(bound: bytes, width: int) -> int:
    """Return, as a number, the last position of `width` bytes that comes before a bound."""
    return int.from_bytes(bound[:width]) - (len(bound) == width)
