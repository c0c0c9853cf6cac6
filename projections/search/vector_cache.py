"""Saved vectors, which all processes share.

Embedding may cost money, so the vectors from each call are saved at once, as a segment under their last seq. Each row
names the events that its text came from, so that an erasure removes only the vectors of what it erases.
"""

from collections.abc import Iterator
from contextlib import suppress

from blake3 import blake3

from eventstore.errors import IntegrityError
from eventstore.format import cache_rows
from eventstore.format.cache_rows import Rows
from eventstore.log.view import Blobs, LogView
from eventstore.projections.fold.cache import ScopeBlobs, cache_group
from eventstore.projections.search.index_cache import CachedIndex
from eventstore.projections.search.old_vectors import old_segments

TEXTS_PER_CALL = 64

_VERSION = 2
_MAX_SMALL_SEGMENTS = 16


class VectorCache:
    """The segments of one model. Its caller holds a lock."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._name = f"memory.vectors {_VERSION} {model}"
        self._small_segments: set[int] = set()

    def segments(self, log: LogView, cached: CachedIndex, first_seq: int) -> Iterator[Rows]:
        """Yield the segments that may have a row for `first_seq` or a later event: ours, and then 0.1.0's."""
        group = self._group(cached)
        while True:
            stored = ScopeBlobs(log, cached.scope.name)
            for seq in stored.blobs.seqs(group):
                if seq >= first_seq and (rows := self._load(log, stored.blobs, group, seq)):
                    self._note_size(seq, rows)
                    yield rows
            for rows in old_segments(log, self._model, cached.scope.name, first_seq):
                if not log.handle.readonly:
                    self._save(log, stored.blobs, group, rows)
                yield rows
            if stored.is_current():  # Otherwise an erasure has moved them meanwhile.
                return

    def save(self, log: LogView, cached: CachedIndex, rows: Rows) -> None:
        """Save a segment, merging in the small ones if there are many: a search after each message creates one each."""
        group = self._group(cached)
        while rows and not log.handle.readonly:
            stored = ScopeBlobs(log, cached.scope.name)
            if not cached.watch.is_intact(log):
                erased = cached.watch.erased(log)
                rows = [] if erased is None else [row for row in rows if not row[0].is_gone(erased.__contains__)]
            if rows:
                self._save(log, stored.blobs, group, rows)
            if stored.is_current():
                return

    def _save(self, log: LogView, blobs: Blobs, group: str, rows: Rows) -> None:
        merged = set(self._small_segments) if len(self._small_segments) >= _MAX_SMALL_SEGMENTS else set()
        last = max([*merged, *(name.seq for name, _ in rows)])
        merged = (merged | {last}).intersection(blobs.seqs(group))
        earlier = (row for seq in merged for row in self._load(log, blobs, group, seq))
        rows = list({name: row for name, row in (*earlier, *rows) if len(row) == len(rows[0][1])}.items())
        blobs.save(group, last, cache_rows.encode(self._origin(log, last), rows))
        for seq in merged - {last}:
            blobs.drop(group, seq)
        if len(self._small_segments) >= _MAX_SMALL_SEGMENTS:
            self._small_segments.clear()
        self._note_size(last, rows)

    def _load(self, log: LogView, blobs: Blobs, group: str, seq: int) -> Rows:
        with suppress(IntegrityError):  # A search raises this itself, if it needs the damaged event.
            return cache_rows.decode(self._origin(log, seq), blobs.load(group, seq) or b"")
        return []

    def _note_size(self, seq: int, rows: Rows) -> None:
        (self._small_segments.add if len(rows) < TEXTS_PER_CALL else self._small_segments.discard)(seq)

    def _origin(self, log: LogView, seq: int) -> bytes:
        """Return what ties a segment to its model and its history. An erased event keeps its hash."""
        return blake3(b"V" + log.event(seq).hash + self._name.encode()).digest()

    def _group(self, cached: CachedIndex) -> str:
        return cache_rows.GROUP_PREFIX + cache_group(self._name, cached.scope.name)
