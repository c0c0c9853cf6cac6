"""Exact nearest-neighbour search by cosine similarity over the documents of an index. It needs numpy.

Vectors are scaled to a fixed norm and rounded to integers. No dot product can then exceed 2**24, so float32 holds each
exactly, and a similarity does not depend on the order in which a machine adds.

A process holds the vectors of live documents only, and a few more. The others stay in the `VectorCache`.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress, islice
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from eventstore.errors import InvalidInputError
from eventstore.format.cache_rows import RowName, Rows
from eventstore.log.view import LogView
from eventstore.projections.entries.schema import Entry
from eventstore.projections.search.bm25 import Scores
from eventstore.projections.search.entry_text import embedded_text
from eventstore.projections.search.filters import DocFilter
from eventstore.projections.search.index import InvertedIndex, LiveDocs
from eventstore.projections.search.index_cache import CachedIndex
from eventstore.projections.search.types import Embedder
from eventstore.projections.search.vector_cache import TEXTS_PER_CALL, VectorCache
from eventstore.util.atfork import cache_lock
from eventstore.util.reporting import Progress

MAX_NEIGHBOURS = 256
MAX_EMBEDDED_CHARACTERS = 4000
MAX_DIMENSIONS = 16_384

_NORM = 4000  # Rounding adds at most 64 to it, and 4,064 squared is below 2**24.
_STORED_DTYPE = np.dtype("<i2")
_MAX_DEAD_ROWS = 256  # or a quarter of the live ones, if that is more
_MAX_UNUSED_BYTES = 16 << 20

_Rows = NDArray[np.float32]
_Mask = NDArray[np.bool_]


class Matrix(msgspec.Struct, frozen=True):
    """The vectors for one search, the document of each, and a mask of the live documents. It never changes."""

    model: str
    vectors: _Rows
    documents: NDArray[np.intp]
    is_live: _Mask

    def similarities(self, query: str, doc_filter: DocFilter, embedder: Embedder) -> Scores:
        """Return the nearest documents' similarities, scaled from 1 for the best to 0 for the first one left out.

        The scaling is needed because models spread their similarities very differently.
        """
        if not (self.vectors.size and self.is_live.size):
            return {}
        similarity = self._by_document(self.vectors @ self._query_vector(query, embedder))
        candidates = np.flatnonzero(similarity > 0)
        in_order = map(int, candidates[np.argsort(similarity[candidates], kind="stable")[::-1]])
        nearest = {each: float(similarity[each]) for each in islice(filter(doc_filter, in_order), MAX_NEIGHBOURS + 1)}
        best = max(nearest.values(), default=0.0)
        floor = nearest.popitem()[1] if len(nearest) > MAX_NEIGHBOURS else 0.0
        if best == floor:
            return dict.fromkeys(nearest, 1.0)
        return {each: (value - floor) / (best - floor) for each, value in nearest.items() if value > floor}

    def cosines(self, query: str, embedder: Embedder) -> _Rows | None:
        """Return each document's cosine similarity to a query, NaN if it has no vector. None means that none has."""
        if not (self.vectors.size and self.is_live.size):
            return None
        cosines: _Rows = np.clip(self.vectors @ self._query_vector(query, embedder) / _NORM**2, -1, 1)
        cosines[[each for each in np.flatnonzero(cosines == 0) if not self.vectors[each].any()]] = np.nan
        return self._by_document(cosines)

    def _by_document(self, by_row: _Rows) -> _Rows:
        values = np.full(max(len(self.is_live), self.documents.max() + 1), np.nan, np.float32)
        values[self.documents] = by_row
        values = values[: len(self.is_live)]
        values[~self.is_live] = np.nan
        return values

    def _query_vector(self, query: str, embedder: Embedder) -> _Rows:
        text = query[:MAX_EMBEDDED_CHARACTERS]
        output = [embedder.embed_query(text)] if embedder.embed_query else embedder.embed([text])
        vector: _Rows = _quantise(self.model, output, 1, self.vectors.shape[1])[0]
        return vector


class Vectors:
    """One model's vectors for one index, as a matrix with a row for each live document that has a text.

    `text_of` gives the text that is embedded for an entry. Each such function needs its own name as `model`.
    """

    def __init__(self, model: str, text_of: Callable[[Entry], str] = embedded_text) -> None:
        self._model, self._text_of = model, text_of
        self._cache = VectorCache(model)
        # Rows are only appended, or copied to a new array, so a `Matrix` that shares the first of them never changes.
        self._rows: _Rows = np.zeros((0, 0), np.float32)
        self._documents = np.zeros(0, np.intp)
        self._names: list[RowName] = []
        self._is_known = np.zeros(0, np.bool_)  # by document: whether it has a row, or has no text
        self._latest = np.zeros(0, np.bool_)  # the live documents of the latest point that was searched
        # Rows outside the matrix: those from before an erasure, and the dead ones of a handle that cannot save them.
        self._unused: dict[tuple[int, str], tuple[RowName, bytes]] = {}
        self._lock, self._rows_lock = cache_lock(), cache_lock()  # The second is never held while the model runs.

    def fill(
        self,
        log: LogView,
        cached: CachedIndex,
        index: InvertedIndex,
        live_docs: LiveDocs,
        embedder: Embedder,
        progress: Progress | None,
    ) -> Matrix:
        """Give each live document a vector: from the cache, which all processes share, or else from the model."""
        is_live = _mask_of(live_docs)
        with self._lock:
            if len(is_live) >= len(self._latest):
                self._latest = is_live
            if len(is_live) > len(self._is_known):
                self._is_known = np.pad(self._is_known, (0, len(is_live) + len(is_live) // 4 - len(self._is_known)))
            self._drop_dead_rows(is_live, put_aside=log.handle.readonly)
            if missing := self._missing(is_live):
                self._load(log, cached, index, missing)
                missing = self._missing(is_live)
            if self._unused and len(is_live):
                self._limit_unused(index.seqs[len(self._latest) - 1])
            for start in range(0, len(missing), TEXTS_PER_CALL):
                documents = missing[start : start + TEXTS_PER_CALL]
                self._cache.save(log, cached, self._embed(log, index, documents, embedder, len(missing) - start))
                if progress:
                    progress(start + len(documents), len(missing))
            count = len(self._names)
            return Matrix(self._model, self._rows[:count], self._documents[:count], is_live)

    def without(self, is_erased: Callable[[int], bool]) -> "Vectors":
        """Return the vectors that an erasure leaves, for the index that is built after it."""
        with self._rows_lock:
            rows = [*self._unused.values(), *zip(self._names, _packed(self._rows[: len(self._names)]), strict=True)]
        new = Vectors(self._model, self._text_of)
        new._put_aside((name, row) for name, row in rows if not name.is_gone(is_erased))
        return new

    def _missing(self, is_live: _Mask) -> list[int]:
        missing: list[int] = np.flatnonzero(is_live & ~self._is_known[: len(is_live)]).tolist()
        return missing

    def _drop_dead_rows(self, is_live: _Mask, *, put_aside: bool) -> None:
        """Keep only the rows for this point and for the latest, if the others have grown to a fifth of all."""
        if (count := len(self._names)) <= _MAX_DEAD_ROWS:
            return
        if count <= (needed := np.count_nonzero(is_live & self._is_known[: len(is_live)])) + needed // 4:
            return
        is_wanted = self._latest.copy()
        is_wanted[: len(is_live)] |= is_live
        documents = self._documents[:count]
        is_kept = is_wanted[documents]
        if count > (kept := int(np.count_nonzero(is_kept))) + max(_MAX_DEAD_ROWS, kept // 4):
            self._is_known[documents[~is_kept]] = False
            with self._rows_lock:
                if put_aside:
                    self._put_aside(
                        zip(compress(self._names, ~is_kept), _packed(self._rows[:count][~is_kept]), strict=True)
                    )
                self._rows, self._documents = self._rows[:count][is_kept], documents[is_kept]
                self._names = list(compress(self._names, is_kept))

    def _put_aside(self, rows: Iterable[tuple[RowName, bytes]]) -> None:
        self._unused.update(((name.seq, name.label), (name, row)) for name, row in rows)

    def _limit_unused(self, until: int) -> None:
        """Forget the oldest unused rows beyond the limit. Those after the seq `until` have not been asked for yet."""
        with self._rows_lock:
            excess = len(self._unused) - _MAX_UNUSED_BYTES // len(next(iter(self._unused.values()))[1])
            for key in list(islice((key for key in self._unused if key[0] <= until), max(0, excess))):
                del self._unused[key]

    def _load(self, log: LogView, cached: CachedIndex, index: InvertedIndex, missing: list[int]) -> None:
        """Take the rows of as many of these documents as have one already."""
        wanted = {(index.seqs[document], index.label(document)): document for document in missing}

        def take(rows: Rows) -> None:
            room = len(wanted)
            found = [(wanted.pop(key), name, row) for name, row in rows if (key := (name.seq, name.label)) in wanted]
            if found:
                documents, names, packed = zip(*found, strict=True)
                matrix = np.frombuffer(b"".join(packed), _STORED_DTYPE).reshape(len(found), -1)
                self._add(documents, names, matrix, room)

        with self._rows_lock:
            unused = [self._unused.pop(key) for key in wanted if key in self._unused]
        take(unused)
        for rows in self._cache.segments(log, cached, min(wanted)[0]) if wanted else ():
            take(rows)
            if not wanted:
                break

    def _embed(self, log: LogView, index: InvertedIndex, documents: list[int], embedder: Embedder, room: int) -> Rows:
        """Embed the documents, and return their rows. Embedding services reject empty texts, so those get none."""
        texts, names = {}, []
        for document in documents:
            view, seq = log.recording(), index.seqs[document]  # A thread's message may be stored in several events.
            entry = index.entries(view, [document]).get(document)
            if entry and (text := self._text_of(entry)).strip():
                texts[document] = text[:MAX_EMBEDDED_CHARACTERS]
                names.append(RowName(seq, index.label(document), tuple(sorted(view.seqs - {seq}))))
        rows = self._rows[:0]
        if texts:
            rows = _quantise(self._model, embedder.embed(list(texts.values())), len(texts), self._rows.shape[1])
            self._add(list(texts), names, rows, min(room, 16 * (len(self._names) + len(texts))))
        self._is_known[documents] = True
        return list(zip(names, _packed(rows), strict=True))

    def _add(self, documents: Sequence[int], names: Sequence[RowName], rows: NDArray[Any], room: int) -> None:
        """Append rows. If the matrix must grow, it gets `room` for as many as are expected, these included."""
        _check_width(self._model, self._rows.shape[1], rows)
        start, end = len(self._names), len(self._names) + len(names)
        with self._rows_lock:
            if end > len(self._rows):
                grown = np.zeros((start + max(room, start // 4), rows.shape[1]), np.float32)
                grown[:start, : self._rows.shape[1]] = self._rows[:start]
                self._rows, self._documents = grown, np.pad(self._documents[:start], (0, len(grown) - start))
            self._rows[start:end], self._documents[start:end] = rows, documents
            self._names += names
        self._is_known[list(documents)] = True


def _quantise(model: str, output: Any, count: int, width: int) -> _Rows:
    """Validate a model's output, scale each vector to `_NORM`, and round it."""
    try:
        rows = np.array(list(output), np.float64)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"The model {model!r} must return vectors of numbers: {error}") from None
    if rows.ndim != 2 or len(rows) != count or not 0 < rows.shape[1] <= MAX_DIMENSIONS:
        raise InvalidInputError(
            f"The model {model!r} must return one vector per text, of 1 to {MAX_DIMENSIONS:,} numbers. "
            f"For {count} it returned the shape {rows.shape}."
        )
    if not np.isfinite(rows).all():
        raise InvalidInputError(f"The model {model!r} returned NaN or an infinity.")
    _check_width(model, width, rows)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    scaled: _Rows = np.rint(rows * _NORM / np.where(lengths, lengths, 1)).astype(np.float32)
    return scaled


def _check_width(model: str, width: int, rows: NDArray[Any]) -> None:
    if width not in (0, rows.shape[1]):
        raise InvalidInputError(
            f"The model {model!r} returned vectors of {width} numbers, and now of {rows.shape[1]}. "
            "Give each model its own name."
        )


def _packed(rows: _Rows) -> list[bytes]:
    return [row.tobytes() for row in rows.astype(_STORED_DTYPE)]


def _mask_of(live_docs: LiveDocs) -> _Mask:
    return np.ones(live_docs.size, np.bool_) if live_docs.mask is None else np.frombuffer(live_docs.mask, np.bool_)
