"""Finds the namespaces of items by their labels, when a root function may have put them anywhere in the log.

The directory is a cached projection of the whole log. It is sorted text that is searched as it is stored, so a new
process decodes only the lines that it needs. Writers keep it near the head.
"""

import re
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from eventstore.errors import EventStoreError
from eventstore.format.events import Event
from eventstore.log.log import Log
from eventstore.log.view import LogView
from eventstore.projections.entries.schema import PUT
from eventstore.projections.entries.upkeep import is_sampled
from eventstore.projections.fold.cache import cache_epoch
from eventstore.projections.fold.project import fold
from eventstore.projections.fold.state_cache import StateCache
from eventstore.tools.adapters.langgraph.item_names import HASHED, STORE

_STORE_SEGMENT = re.compile(f"/{STORE}(?=/)")
_GAP, _END = b"\xfe", b"\xff"  # UTF-8 has neither.
_EVENTS_BETWEEN_CATCH_UPS = 64
_MAX_EVENTS_PER_CATCH_UP = 2048
_EVENTS_AS_COSTLY_AS_A_NAME = 8


class Directory(NamedTuple):
    """The namespaces that may hold items, as sorted lines.

    A namespace has a line for each place at which its root may end: what follows, a slash, `_GAP`, and the root. So
    "users/ann/store/ann/notes" is listed under "/store/ann/notes/". One with a hashed label has nothing before the gap.
    """

    text: bytes = b""

    def candidates(self, path: str) -> set[str]:
        """Return the namespaces whose labels may begin as a path does."""
        lines = (*self._lines_from(f"{path}/".encode()), *self._lines_from(_GAP))
        return {(root + rest[:-1]).decode() for rest, _, root in (line.partition(_GAP) for line in lines)}

    def including(self, namespaces: Iterable[str]) -> "Directory":
        parts: list[bytes | memoryview] = []
        text, copied = memoryview(self.text), 0
        for line in sorted(line for namespace in namespaces for line in _lines_of(namespace)):
            if not self.text.startswith(line + _END, offset := self._offset_of(line)):
                parts += text[copied:offset], line + _END
                copied = offset
        return Directory(b"".join([*parts, text[copied:]])) if parts else self

    def _lines_from(self, prefix: bytes) -> Iterator[bytes]:
        offset = self._offset_of(prefix)
        while self.text.startswith(prefix, offset):
            yield (line := self._line_at(offset))
            offset += len(line) + len(_END)

    def _offset_of(self, line: bytes) -> int:
        """Return where a line begins, or would be inserted."""
        return bisect_left(range(len(self.text)), line, key=self._line_at)

    def _line_at(self, offset: int) -> bytes:
        return self.text[self.text.rfind(_END, 0, offset) + 1 : self.text.find(_END, offset)]


class _Kept(NamedTuple):
    """A handle's directory, which goes up to the seq `until`."""

    epoch: Hashable
    until: int
    directory: Directory


def directory_at(log: LogView, until: int) -> Directory:
    """Return a directory that goes at least up to a seq. A handle keeps it, and adds only the events since."""
    epoch = cache_epoch(log)
    kept: _Kept | None = log.derived.get(_Kept)
    if kept is None or kept.epoch != epoch or until - kept.until > _MAX_EVENTS_PER_CATCH_UP:
        directory = _from_index(log, until) or fold(log, _DirectoryFold(), None, until, below=True).merged()
    elif until > kept.until:
        written = filter(may_put_item, log.events(kept.until, until))
        directory = kept.directory.including({event.namespace for event in written})
    else:
        return kept.directory
    log.derived[_Kept] = _Kept(epoch, until, directory)
    return directory


def drop_erased_directory(log: LogView) -> None:
    """Drop the handle's directory after another handle's erasure, since it may have an erased name."""
    if (kept := log.derived.get(_Kept)) and kept.epoch != cache_epoch(log):
        log.derived.pop(_Kept, None)


def advance_directory(log: Log, events: Sequence[Event]) -> None:
    """At about every 64th event that a store appends, bring the saved directory closer to the head."""
    if any(is_sampled(event.seq, _EVENTS_BETWEEN_CATCH_UPS) for event in events):
        max_events = max(_MAX_EVENTS_PER_CATCH_UP, 2 * len(events))
        with suppress(EventStoreError):  # The write is durable, and must not seem to have failed.
            fold(log.view(), _DirectoryFold(), None, events[-1].seq, below=True, max_events=max_events)


def may_put_item(event: Event) -> bool:
    return event.type == PUT and f"/{STORE}" in event.namespace


def _from_index(log: LogView, until: int) -> Directory | None:
    """Build and save the directory from the log's index of namespaces, or return None if a fold costs less.

    Every erasure deletes the saved directory, and a fold would then read the whole log.
    """
    cache = StateCache(log, _DirectoryFold(), None)
    unfolded = until - cache.last_seq(until)
    if unfolded <= _MAX_EVENTS_PER_CATCH_UP:
        return None
    names = list(islice(log.namespaces(until), limit := unfolded // _EVENTS_AS_COSTLY_AS_A_NAME))
    if len(names) == limit:
        return None
    with_items = (name for name in names if f"/{STORE}" in name and _has_put(log, name, until))
    directory = Directory().including(with_items)
    cache.save_recent(log.event(until), _State(directory, set()), 0)
    return directory


def _has_put(log: LogView, namespace: str, until: int) -> bool:
    return any(map(may_put_item, log.events_in(namespace, 0, until, below=False)))


def _lines_of(namespace: str) -> list[bytes]:
    if HASHED in namespace:
        return [_GAP + namespace.encode()]
    ends = (found.start() for found in _STORE_SEGMENT.finditer(f"{namespace}/"))
    return [f"{namespace[end:]}/".encode() + _GAP + namespace[:end].encode() for end in ends]


class _State(NamedTuple):
    saved: Directory
    added: set[str]

    def merged(self) -> Directory:
        return self.saved.including(self.added)


class _DirectoryFold:
    """The projection."""

    name = "eventstore.langgraph.directory"
    version = 1
    _state_bytes_per_event = 8192  # Saving only copies and hashes the text.

    def initial(self) -> _State:
        return _State(Directory(), set())

    def apply(self, state: _State, event: Event) -> None:
        if may_put_item(event):
            state.added.add(event.namespace)

    def dump(self, state: _State) -> bytes:
        return state.merged().text

    def load(self, data: bytes) -> _State:
        return _State(Directory(data), set())
