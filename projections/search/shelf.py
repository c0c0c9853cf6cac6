"""Indexes that are at hand: kept in the process, saved as caches, and brought up to a point when a search asks."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import msgspec

from eventstore import streams
from eventstore.events import Event
from eventstore.log import Log
from eventstore.progress import Progress
from eventstore.projections.caches import Cache, epoch_of
from eventstore.projections.search.index import Index
from eventstore.projections.search.ranking import RANKER

if TYPE_CHECKING:
    from eventstore.projections.search.vectors import Vectors

_MOST_INDEXES, _MOST_DOCUMENTS = 256, 500_000
_UNSAVED_SHARE = 32  # An index is saved whole, once it has grown by this many events and by this part of itself.
_EVENTS_A_REPORT = 5000


class Scope(msgspec.Struct, frozen=True):
    """What one index covers: a namespace and, with `below`, those under it."""

    namespace: str
    below: bool

    @property
    def name(self) -> str:
        return f"{self.namespace}/" if self.below else self.namespace


class IndexFold:
    """The index as a projection. Its name holds all that its terms depend on."""

    version = 1

    def __init__(self, log: Log, language: str) -> None:
        self.name = f"memory.search {language} {RANKER} {sys.byteorder}"
        self._log = log
        self._language = language

    def initial(self) -> Index:
        return Index(self._language)

    def apply(self, state: Index, event: Event) -> None:
        state.apply(self._log, event)

    def dump(self, state: Index) -> bytes:
        return state.dump()

    def load(self, data: bytes) -> Index:
        index = self.initial()
        index.load(data)
        return index


class Shelved:
    """One scope's index, with its vectors by model. It is good until the next erasure or repair.

    The index only grows, so what a search learned of it under `up_to` stays true afterwards.
    """

    def __init__(self, scope: Scope, language: str, epoch: tuple[int, int]) -> None:
        self.scope, self.epoch = scope, epoch
        self.vectors: dict[str, Vectors] = {}
        self._language = language
        self._index: Index | None = None
        self._until = self._unsaved = 0
        self._lock = threading.RLock()

    @property
    def size(self) -> int:
        return len(index.seqs) if (index := self._index) else 0

    @contextmanager
    def up_to(self, log: Log, until: int, progress: Progress | None) -> Iterator[Index]:
        """Lend the index to one thread, with all the events up to a seq."""
        with self._lock:
            index, self._index = self._index, None  # If it is interrupted in mid-event, it is not used again.
            if index is None:
                fold = IndexFold(log, self._language)
                saved = Cache(log, fold, self.scope.name).nearest(log.seq(None))
                (self._until, index), self._unsaved = saved or (0, fold.initial()), 0
            if until > self._until:
                self._catch_up(log, index, until, progress)
            self._index = index
            yield index

    def cache(self, log: Log, projection: "IndexFold | Vectors") -> Cache | None:
        """Return where to save, unless an erasure has come since this was built."""
        cache = Cache(log, projection, self.scope.name)
        return cache if epoch_of(log) == self.epoch else None

    def _catch_up(self, log: Log, index: Index, until: int, progress: Progress | None) -> None:
        event, after = None, self._until
        for event in streams.in_namespace(log, self.scope.namespace, after, until, below=self.scope.below):
            index.apply(log, event)
            self._unsaved += 1
            if progress and self._unsaved % _EVENTS_A_REPORT == 0:
                progress(event.seq - after, until - after)
        self._until = until
        if progress:
            progress(until - after, until - after)
        if event and self._unsaved >= max(_UNSAVED_SHARE, len(index.seqs) // _UNSAVED_SHARE):
            self._unsaved = 0
            if cache := self.cache(log, IndexFold(log, self._language)):
                cache.replace(event, index, [seq for seq in cache.seqs() if seq < event.seq])


def shelved(log: Log, scope: Scope, language: str) -> Shelved:
    """Return what this opening has of the scope, making room among those that were used longest ago."""
    epoch, shelf = epoch_of(log), log.derived
    found = shelf.get((scope, language))
    if not isinstance(found, Shelved) or found.epoch != epoch:
        _make_room(log, epoch)
        found = shelf.setdefault((scope, language), Shelved(scope, language, epoch))
    shelf.pop((scope, language), None)
    shelf[scope, language] = found
    return found if found.epoch == epoch else shelved(log, scope, language)


def _make_room(log: Log, epoch: tuple[int, int]) -> None:
    documents = 0
    indexes = [(name, other) for name, other in log.derived.copy().items() if isinstance(other, Shelved)]
    for position, (name, other) in enumerate(reversed(indexes), 1):
        documents += other.size
        if other.epoch != epoch or position >= _MOST_INDEXES or (documents > _MOST_DOCUMENTS and position > 1):
            log.derived.pop(name, None)
