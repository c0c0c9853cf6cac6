"""Walking through a namespace's keys or messages in the index's order, past the keys that have no entry any more."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain

from eventstore.format.validate import RESERVED_KEY_PREFIX
from eventstore.log.drafts import numbered_key
from eventstore.log.points import Point
from eventstore.log.txn import KeyVersions, key_position
from eventstore.log.view import LogView
from eventstore.projections.entries import resolve
from eventstore.projections.entries.conversations import spans_of
from eventstore.projections.entries.dead_ranges import Dead, DeadRanges, Scan, dead_keys, skip_dead
from eventstore.projections.entries.expiry import apply_expiry
from eventstore.projections.entries.schema import MESSAGE_PREFIX, Entry
from eventstore.util.spans import Span

KEYS, KEYS_OR_EXPIRED = "keys", "keys or expired"  # the names of the two walks over all keys

_MAX_SPANS_WALKED_APART = 4
_RESERVED = Dead(steps=0)

Found = Entry | str  # A key's entry, or only its name if it was not read or has none yet.


class LiveKeys:
    """Reads the keys of one namespace at one point. A key is dead if only a new write can give it an entry again."""

    def __init__(self, log: LogView, namespace: str, point: Point, *, include_expired: bool = False) -> None:
        self._log, self._namespace, self._point, self._include_expired = log, namespace, point, include_expired
        self._walk = KEYS_OR_EXPIRED if include_expired else KEYS
        self._ranges: dict[str, DeadRanges] = {}

    def walk(
        self,
        start: str | None = None,
        stop: str | None = None,
        *,
        reverse: bool = False,
        is_wanted: Callable[[str], bool] | None = None,
    ) -> Iterator[Found]:
        """Yield what the keys between two bounds have, which are those of `ReadTxn.keys`.

        `is_wanted` gets a `sorted_key`. A key that it refuses is not read, and so is named unless known to be dead.
        """

        def read(key: KeyVersions) -> tuple[bytes, Found | Dead]:
            if (name := key.sorted_key).startswith(RESERVED_KEY_PREFIX):
                return key.position, _RESERVED
            return key.position, self._read(key) if is_wanted is None or is_wanted(name) else key.whole_key()

        def scan(bound: bytes | None) -> Iterator[tuple[bytes, Found | Dead]]:
            return self._log.map_keys(read, self._namespace, start=start, stop=stop, reverse=reverse, bound=bound)

        return self._skip_dead(self._walk, scan, reverse, _is_name if is_wanted else None)

    def entries(self, start: str | None = None, stop: str | None = None, *, reverse: bool = False) -> Iterator[Entry]:
        return (found for found in self.walk(start, stop, reverse=reverse) if isinstance(found, Entry))

    def messages(self, conversation: str | None, *, reverse: bool, beyond: str | None = None) -> Iterator[Entry]:
        """Yield all messages or a conversation's, oldest first or newest first, beginning behind the key `beyond`."""
        until = self._point.seq
        spans = [(1, until)] if conversation is None else spans_of(self._log, self._namespace, conversation, until)
        if len(spans) > _MAX_SPANS_WALKED_APART:  # Its ranges reach across the messages of other conversations.
            scan = partial(self._scan_spans, spans, reverse, beyond)
            found = self._skip_dead(conversation_walk(spans[0][0]), scan, reverse)
        else:
            bounds = (_bounds(span, reverse, beyond) for span in (reversed(spans) if reverse else spans))
            walks = (self.walk(start, stop, reverse=reverse) for start, stop in bounds if start <= stop)
            found = chain.from_iterable(walks)
        return (each for each in found if isinstance(each, Entry) and each.message is not None and each.key != beyond)

    def save_range_around(self, key: str) -> None:
        """Walk from a key to the next live one on either side, which saves the dead range in between."""
        if key_position(self._namespace, key) not in self._ranges.get(self._walk, ()):
            next(self.walk(start=key), None)
            next(self.walk(stop=key, reverse=True), None)

    def save_range_in(self, conversation: str, keys: Iterable[str]) -> None:
        """Like `save_range_around` for each of a conversation's keys, if the conversation has a walk of its own."""
        spans = spans_of(self._log, self._namespace, conversation, self._point.seq)
        if len(spans) > _MAX_SPANS_WALKED_APART:
            walk = conversation_walk(spans[0][0])
            for key in keys:
                if key_position(self._namespace, key) not in self._ranges.get(walk, ()):
                    for reverse in False, True:
                        next(self._skip_dead(walk, partial(self._scan_spans, spans, reverse, key), reverse), None)

    def catch_up(self) -> None:
        """Bring the saved ranges up to this point, and add the first keys, if time has ended them since."""
        self._ranges_of(self._walk)
        next(self.walk(), None)

    def _scan_spans(
        self, spans: Sequence[Span], reverse: bool, beyond: str | None, bound: bytes | None
    ) -> Iterator[tuple[bytes, Found | Dead]]:
        def read(key: KeyVersions) -> tuple[bytes, Found | Dead]:
            return key.position, self._read(key)

        def key_of(span: Span) -> str:
            return numbered_key(MESSAGE_PREFIX, span[0 if reverse else 1])

        splits = [len(spans) if reverse else 0]
        if bound is not None:
            splits.append(bisect_left(spans, bound, key=lambda span: key_position(self._namespace, key_of(span))))
        if beyond is not None:
            splits.append((bisect_right if reverse else bisect_left)(spans, beyond, key=key_of))
        for number in reversed(range(min(splits))) if reverse else range(max(splits), len(spans)):
            start, stop = _bounds(spans[number], reverse, beyond)
            if start <= stop:
                yield from self._log.map_keys(
                    read, self._namespace, start=start, stop=stop, reverse=reverse, bound=bound
                )

    def _skip_dead(
        self,
        walk: str,
        scan: Scan[Found | Dead],
        reverse: bool,
        needs_ranges: Callable[[Found | Dead], bool] | None = None,
    ) -> Iterator[Found]:
        ranges = partial(self._ranges_of, walk)
        if walk in self._ranges:  # They are open already, so trying without them saves nothing.
            return self._ranges[walk].walk(scan, _as_read, None, self._point.time_us, reverse)
        return skip_dead(scan, _as_read, ranges, self._point.time_us, reverse=reverse, needs_ranges=needs_ranges)

    def _ranges_of(self, walk: str) -> DeadRanges:
        if walk not in self._ranges:
            self._ranges[walk] = dead_keys(self._log, self._namespace, walk, self._point.seq)
        return self._ranges[walk]

    def _read(self, key: KeyVersions) -> Found | Dead:
        point = self._point
        event = resolve.current(key, point)
        if entry := apply_expiry(key.txn, event, point, self._include_expired):
            return entry
        may_come = (event and "valid_until" in event.data) or resolve.has_future_version(key, point)
        return key.whole_key() if may_come else Dead(point.time_us)


def conversation_walk(first_seq: int) -> str:
    """Return the name of the walk over a conversation, from the seq of its first message."""
    return f"conversation {first_seq}"


def _bounds(span: Span, reverse: bool, beyond: str | None) -> tuple[str, str]:
    start, stop = numbered_key(MESSAGE_PREFIX, span[0]), numbered_key(MESSAGE_PREFIX, span[1])
    if beyond is None:
        return start, stop
    return (start, min(stop, beyond)) if reverse else (max(start, beyond), stop)


def _as_read(found: Found | Dead) -> Found | Dead:
    return found


def _is_name(found: Found | Dead) -> bool:
    return isinstance(found, str)
