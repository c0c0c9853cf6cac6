"""The search index's cache: an LRU cache in the process, backed by saved copies, and updated when a search needs it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import msgspec

from eventstore.format.events import Event
from eventstore.log.txn import ReadTxn
from eventstore.log.view import LogView
from eventstore.projections.fold.cache import Cache
from eventstore.projections.fold.erasure_watch import ErasureWatch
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
    _drop_erased(log)
    name, cached = (scope, language), log.derived
    found: CachedIndex | None = cached.get(name)
    while found is None or not found.watch.is_intact(log):
        if found:
            found.forget_erased(log)
        _evict(log)
        found = cached.setdefault(name, CachedIndex(log, scope, language))
    cached.pop(name, None)
    cached[name] = found
    return found


class CachedIndex:
    """One scope's index and its vectors by model. It is valid until a repair, or an erasure in that scope.

    The index is append-only, so what a search read inside `caught_up_to` stays true after the lock is released.
    """

    def __init__(self, log: LogView, scope: Scope, language: str) -> None:
        self.scope = scope
        self.watch = ErasureWatch(log, scope.namespace, below=scope.below)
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
                (self._until, index), self._unsaved = self._load(log), 0
            if until > self._until:
                self._catch_up(log, index, until, progress)
            self._index = index
            yield index

    def _successor(self, log: LogView) -> "CachedIndex":
        """Return an empty index to replace this one after an erasure. It has the vectors of the entries that stay."""
        new = CachedIndex(log, self.scope, self._language)
        new.watch.cover(log, log.seq())
        if (erased := self.watch.erased(log)) is not None:
            new.vectors = {name: each.without(erased.__contains__) for name, each in self.vectors.copy().items()}
        return new

    def forget_erased(self, log: LogView) -> None:
        """If an erasure has touched this index, remove it from the handle, and keep only the vectors that stay."""
        if not self.watch.is_intact(log):
            name, last_seq = (self.scope, self._language), log.read(ReadTxn.last_seq, self.scope.namespace, None)
            log.derived.pop(name, None)
            if self.vectors and last_seq:
                log.derived[name] = self._successor(log)

    def _load(self, log: LogView) -> tuple[int, InvertedIndex]:
        """Return the latest saved index and its seq, or an empty one."""
        fold, head = IndexFold(log, self._language), log.seq()
        self.watch.cover(log, head)
        while True:
            cache = Cache(log, fold, self.scope.name)
            if (saved := cache.nearest(head)) or cache.is_current():  # Otherwise an erasure has just moved it.
                return saved or (0, fold.initial())

    def _catch_up(self, log: LogView, index: InvertedIndex, until: int, progress: Progress | None) -> None:
        event, after = None, self._until
        self.watch.cover(log, until)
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
            cache = Cache(log, IndexFold(log, self._language), self.scope.name)
            if self.watch.is_intact(log):
                cache.replace(event, index, [seq for seq in cache.seqs() if seq < event.seq])


def _drop_erased(log: LogView) -> None:
    """Once after another handle's erasure, drop the indexes that it touched, since they may never be searched again."""
    last_erasure = log.last_erasure()
    seen: tuple[int, ErasureWatch] | None = log.derived.get(_drop_erased)
    if seen and seen[0] >= last_erasure:
        return
    log.derived[_drop_erased] = last_erasure, ErasureWatch(log, "", below=False)
    if seen is None:
        return
    erased = seen[1].erased(log)
    for name, other in log.derived.copy().items():
        if isinstance(other, CachedIndex) and (erased is None or other.watch.has_any(erased)):
            if log.handle.readonly:  # Its vectors may be saved nowhere else.
                other.forget_erased(log)
            else:
                log.derived.pop(name, None)


def _evict(log: LogView) -> None:
    """Drop stale indexes, and the least recently used ones that exceed the limits."""
    documents = 0
    indexes = [(name, other) for name, other in log.derived.copy().items() if isinstance(other, CachedIndex)]
    for position, (name, other) in enumerate(reversed(indexes), 1):
        documents += other.size
        if position >= _MAX_CACHED_INDEXES or (documents > _MAX_CACHED_DOCUMENTS and position > 1):
            log.derived.pop(name, None)
        else:
            other.forget_erased(log)
