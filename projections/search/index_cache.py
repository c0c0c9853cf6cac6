"""The search index's cache: an LRU cache in the process, backed by saved copies, and updated when a search needs it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import msgspec

from eventstore.format.events import Event
from eventstore.log.view import LogView
from eventstore.projections.fold.cache import Cache, cache_epoch
from eventstore.projections.search.bm25 import RANKER
from eventstore.projections.search.index import InvertedIndex
from eventstore.util.atfork import cache_lock
from eventstore.util.reporting import Progress

if TYPE_CHECKING:
    from eventstore.projections.search.vectors import Vectors

_MAX_CACHED_INDEXES, _MAX_CACHED_DOCUMENTS = 256, 500_000
# An index is saved whole, so only after at least this many new events, and at least its size divided by this.
_SAVE_RATIO = 32
_EVENTS_PER_REPORT = 5000


class Scope(msgspec.Struct, frozen=True):
    """The namespaces that one index covers: `namespace` and, with `below`, those under it."""

    namespace: str
    below: bool

    @property
    def name(self) -> str:
        return f"{self.namespace}/" if self.below else self.namespace


class IndexFold:
    """The inverted index as a projection. Its name includes everything that the saved terms and postings depend on."""

    version = 4

    def __init__(self, log: LogView, language: str) -> None:
        self.name = f"memory.search {language} {RANKER} {sys.byteorder}"
        self._log = log
        self._language = language

    def initial(self) -> InvertedIndex:
        return InvertedIndex(self._language)

    def apply(self, state: InvertedIndex, event: Event) -> None:
        state.apply(self._log, event)

    def dump(self, state: InvertedIndex) -> bytes:
        return state.dump()

    def load(self, data: bytes) -> InvertedIndex:
        index = self.initial()
        index.load(data)
        return index


def cached_index(log: LogView, scope: Scope, language: str) -> "CachedIndex":
    """Return this handle's index of a scope, creating it if needed, and mark it as the most recently used."""
    epoch, cached = cache_epoch(log), log.derived
    found = cached.get((scope, language))
    if not isinstance(found, CachedIndex) or found.epoch != epoch:
        _evict(log, epoch)
        found = cached.setdefault((scope, language), CachedIndex(scope, language, epoch))
    cached.pop((scope, language), None)
    cached[scope, language] = found
    return found if found.epoch == epoch else cached_index(log, scope, language)


class CachedIndex:
    """One scope's index and its vectors by model. It is valid until the next erasure or repair.

    The index is append-only, so what a search read inside `caught_up_to` stays true after the lock is released.
    """

    def __init__(self, scope: Scope, language: str, epoch: tuple[int, int]) -> None:
        self.scope, self.epoch = scope, epoch
        self.vectors: dict[str, Vectors] = {}
        self._language = language
        self._index: InvertedIndex | None = None
        self._until = self._unsaved = 0
        self._lock = cache_lock()

    @property
    def size(self) -> int:
        return len(index.seqs) if (index := self._index) else 0

    @contextmanager
    def caught_up_to(self, log: LogView, until: int, progress: Progress | None) -> Iterator[InvertedIndex]:
        """Lock the index, apply the events up to the seq `until`, and yield it."""
        with self._lock:
            index, self._index = self._index, None  # An index that is interrupted mid-event must not be reused.
            if index is None:
                fold = IndexFold(log, self._language)
                saved = Cache(log, fold, self.scope.name).nearest(log.seq())
                (self._until, index), self._unsaved = saved or (0, fold.initial()), 0
            if until > self._until:
                self._catch_up(log, index, until, progress)
            self._index = index
            yield index

    def cache(self, log: LogView, projection: "IndexFold | Vectors") -> Cache | None:
        """Return the cache to save to, or None if there has been an erasure since this index was built."""
        cache = Cache(log, projection, self.scope.name)
        return cache if cache_epoch(log) == self.epoch else None

    def _catch_up(self, log: LogView, index: InvertedIndex, until: int, progress: Progress | None) -> None:
        event, after = None, self._until
        for event in log.events_in(self.scope.namespace, after, until, below=self.scope.below):
            index.apply(log, event)
            self._unsaved += 1
            if progress and self._unsaved % _EVENTS_PER_REPORT == 0:
                progress(event.seq - after, until - after)
        self._until = until
        if progress:
            progress(until - after, until - after)
        if event and self._unsaved >= max(_SAVE_RATIO, len(index.seqs) // _SAVE_RATIO):
            self._unsaved = 0
            if cache := self.cache(log, IndexFold(log, self._language)):
                cache.replace(event, index, [seq for seq in cache.seqs() if seq < event.seq])


def _evict(log: LogView, epoch: tuple[int, int]) -> None:
    """Drop stale indexes, and the least recently used ones that exceed the limits."""
    documents = 0
    indexes = [(name, other) for name, other in log.derived.copy().items() if isinstance(other, CachedIndex)]
    for position, (name, other) in enumerate(reversed(indexes), 1):
        documents += other.size
        if (
            other.epoch != epoch
            or position >= _MAX_CACHED_INDEXES
            or (documents > _MAX_CACHED_DOCUMENTS and position > 1)
        ):
            log.derived.pop(name, None)
