"""Saved vectors, which all processes share.

Embedding may cost money, so the vectors from each call are saved at once, as a segment under their last seq. Each row
names the events that its text came from, so that an erasure removes only the vectors of what it erases.
"""

from collections.abc import Iterator, Set
from contextlib import suppress
from typing import NamedTuple

from blake3 import blake3

from eventstore.errors import IntegrityError
from eventstore.format import cache_rows
from eventstore.format.cache_rows import Rows
from eventstore.log.view import Blobs, LogView
from eventstore.projections.fold.cache import ScopeBlobs, cache_group
from eventstore.projections.search.index_cache import CachedIndex
from eventstore.projections.search.old_vectors import old_segments

TEXTS_PER_CALL = 64

_VERSION = 3
_MAX_SMALL_SEGMENTS = 16


class Segments(NamedTuple):
    """The saved segments of one scope and one model. The model has the same `group` in every scope."""

    log: LogView
    blobs: Blobs
    group: str

    def seqs(self) -> list[int]:
        return self.blobs.seqs(self.group)

    def load(self, seq: int) -> Rows:
        with suppress(IntegrityError):  # A search raises this itself, if it needs the damaged event.
            return cache_rows.decode(self._origin(seq), self.blobs.load(self.group, seq) or b"")
        return []

    def save(self, rows: Rows, merged: Set[int] = frozenset()) -> tuple[int, Rows]:
        """Save rows as one segment with those of the `merged` ones, and return its seq and all its rows."""
        last = max([*merged, *(name.seq for name, _ in rows)])
        replaced = {*merged, last}.intersection(self.seqs())
        earlier = (row for seq in replaced for row in self.load(seq))
        rows = list({name: row for name, row in (*earlier, *rows) if len(row) == len(rows[0][1])}.items())
        self.blobs.save(self.group, last, cache_rows.encode(self._origin(last), rows))
        for seq in replaced - {last}:
            self.blobs.drop(self.group, seq)
        return last, rows

    def _origin(self, seq: int) -> bytes:
        """Return what ties a segment to its model and its history. An erased event keeps its hash."""
        return blake3(b"V" + self.log.event(seq).hash + self.group.encode()).digest()


def saved_groups(log: LogView) -> set[str]:
    """Return the group of each model that has saved vectors in any scope."""
    return {group for group in log.caches.groups(log.last_erasure()) if group.startswith(cache_rows.GROUP_PREFIX)}


class VectorCache:
    """The segments of one model. Its caller holds a lock."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._group = cache_rows.GROUP_PREFIX + cache_group(f"memory.vectors {_VERSION} {model}", None)
        self._small_segments: set[int] = set()

    def segments(self, log: LogView, cached: CachedIndex, first_seq: int) -> Iterator[Rows]:
        """Yield the segments that may have a row for `first_seq` or a later event: ours, and then 0.1.0's."""
        while True:
            stored = ScopeBlobs(log, cached.scope.name)
            segments = Segments(log, stored.blobs, self._group)
            for seq in segments.seqs():
                if seq >= first_seq and (rows := segments.load(seq)):
                    self._note_size(seq, rows)
                    yield rows
            for rows in old_segments(log, self._model, cached.scope.name, first_seq):
                if not log.handle.readonly:
                    self._save(segments, rows)
                yield rows
            if stored.is_current():  # Otherwise an erasure has moved them meanwhile.
                return

    def save(self, log: LogView, cached: CachedIndex, rows: Rows) -> None:
        """Save a segment, merging in the small ones if there are many: a search after each message creates one each."""
        while rows and not log.handle.readonly:
            stored = ScopeBlobs(log, cached.scope.name)
            if not cached.watch.is_intact(log):
                erased = cached.watch.erased(log)
                rows = [] if erased is None else [row for row in rows if not row[0].is_gone(erased.__contains__)]
            if rows:
                self._save(Segments(log, stored.blobs, self._group), rows)
            if stored.is_current():
                return

    def _save(self, segments: Segments, rows: Rows) -> None:
        merged = set(self._small_segments) if len(self._small_segments) >= _MAX_SMALL_SEGMENTS else set()
        saved = segments.save(rows, merged)
        self._small_segments -= merged
        self._note_size(*saved)

    def _note_size(self, seq: int, rows: Rows) -> None:
        (self._small_segments.add if len(rows) < TEXTS_PER_CALL else self._small_segments.discard)(seq)
