"""Exact nearest-neighbour search by cosine similarity over the documents of an index. It needs numpy.

Vectors are scaled to a fixed norm and rounded to integers. No dot product can then exceed 2**24, so float32 holds each
exactly, and a similarity does not depend on the order in which a machine adds.

Embedding may cost money, so the vectors from each call are saved at once, as a cache segment under their last seq.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from eventstore.errors import InvalidInputError
from eventstore.log.view import LogView
from eventstore.projections.entries.schema import Entry
from eventstore.projections.fold.cache import Cache
from eventstore.projections.search.bm25 import Scores
from eventstore.projections.search.entry_text import embedded_text
from eventstore.projections.search.filters import DocFilter
from eventstore.projections.search.index import InvertedIndex, LiveDocs
from eventstore.projections.search.types import Embedder
from eventstore.util.atfork import cache_lock
from eventstore.util.reporting import Progress

MAX_NEIGHBOURS = 256
MAX_EMBEDDED_CHARACTERS = 4000
MAX_DIMENSIONS = 16_384

_NORM = 4000  # Rounding adds at most 64 to it, and 4,064 squared is below 2**24.
_TEXTS_PER_CALL = 64
_MAX_SMALL_SEGMENTS = 16
_STORED_DTYPE = np.dtype("<i2")

_Rows = NDArray[np.float32]


class _Segment(msgspec.Struct, array_like=True):
    """Saved vectors. If some are of a thread's messages, which can share a seq, `keys` tells the documents apart."""

    seqs: list[int] = []
    packed: bytes = b""
    keys: list[str] = []


class Vectors:
    """One model's vectors for one index, as a matrix with a row for each document.

    `text_of` gives the text that is embedded for an entry. Each such function needs its own name as `model`.
    """

    version = 1

    def __init__(self, model: str, text_of: Callable[[Entry], str] = embedded_text) -> None:
        self.name = f"memory.vectors {model}"
        self._model, self._text_of = model, text_of
        self._rows: _Rows = np.zeros((0, 0), np.float32)
        self._has_vector = np.zeros(0, np.bool_)
        self._loaded: dict[int, list[int]] = {}  # a segment's seq -> its documents
        self._small_segments: dict[int, list[int]] = {}
        self._lock = cache_lock()

    def fill(
        self,
        log: LogView,
        index: InvertedIndex,
        live_docs: LiveDocs,
        embedder: Embedder,
        open_cache: Callable[[], Cache | None],
        progress: Progress | None,
    ) -> None:
        """Give each live document a vector: from the cache, which all processes share, or else from the model."""
        with self._lock:
            if not self._missing(live_docs):
                return
            if cache := open_cache():
                self._load(cache, index, live_docs.size)
            missing = self._missing(live_docs)
            for start in range(0, len(missing), _TEXTS_PER_CALL):
                documents = missing[start : start + _TEXTS_PER_CALL]
                if self._embed(log, index, documents, embedder) and (cache := open_cache()):
                    self._save(log, cache, index, documents)
                if progress:
                    progress(start + len(documents), len(missing))

    def similarities(self, query: str, live_docs: LiveDocs, doc_filter: DocFilter, embedder: Embedder) -> Scores:
        """Return the nearest documents' similarities, scaled from 1 for the best to 0 for the first one left out.

        The scaling is needed because models spread their similarities very differently.
        """
        rows = self._rows[: live_docs.size]
        if not rows.size:
            return {}
        similarity = rows @ self._query_vector(query, embedder)
        candidates = np.flatnonzero((similarity > 0) & _mask_of(live_docs)[: len(rows)])
        in_order = map(int, candidates[np.argsort(similarity[candidates], kind="stable")[::-1]])
        nearest = {each: float(similarity[each]) for each in islice(filter(doc_filter, in_order), MAX_NEIGHBOURS + 1)}
        best = max(nearest.values(), default=0.0)
        floor = nearest.popitem()[1] if len(nearest) > MAX_NEIGHBOURS else 0.0
        if best == floor:
            return dict.fromkeys(nearest, 1.0)
        return {each: (value - floor) / (best - floor) for each, value in nearest.items() if value > floor}

    def cosines(self, query: str, live_docs: LiveDocs, embedder: Embedder) -> _Rows | None:
        """Return each document's cosine similarity to a query, NaN for the zero vector. None means no vectors."""
        rows = self._rows[: live_docs.size]
        if not rows.size:
            return None
        cosines: _Rows = np.clip(rows @ self._query_vector(query, embedder) / _NORM**2, -1, 1)
        cosines[[each for each in np.flatnonzero(cosines == 0) if not rows[each].any()]] = np.nan
        return cosines

    def _query_vector(self, query: str, embedder: Embedder) -> _Rows:
        text = query[:MAX_EMBEDDED_CHARACTERS]
        output = [embedder.embed_query(text)] if embedder.embed_query else embedder.embed([text])
        vector: _Rows = self._quantise(output, 1)[0]
        return vector

    def _missing(self, live_docs: LiveDocs) -> list[int]:
        self._grow(live_docs.size, self._rows.shape[1])
        missing: list[int] = np.flatnonzero(_mask_of(live_docs) & ~self._has_vector[: live_docs.size]).tolist()
        return missing

    def _grow(self, size: int, width: int) -> None:
        length, old_width = self._rows.shape
        if size > length or width != old_width:
            grown = length if size <= length else max(size, length + length // 4)
            rows = np.zeros((grown, width), np.float32)
            rows[:length, :old_width] = self._rows
            self._rows, self._has_vector = rows, np.pad(self._has_vector, (0, grown - length))

    def _embed(self, log: LogView, index: InvertedIndex, documents: list[int], embedder: Embedder) -> bool:
        """Embed the documents, and return whether any had text.

        Embedding services reject empty texts, so those get the zero vector.
        """
        texts = {each: self._text_of(entry) for each, entry in index.entries(log, documents).items()}
        texts = {each: text[:MAX_EMBEDDED_CHARACTERS] for each, text in texts.items() if text.strip()}
        if texts:
            self._put(list(texts), self._quantise(embedder.embed(list(texts.values())), len(texts)))
        self._has_vector[documents] = True
        return bool(texts)

    def _put(self, documents: Sequence[int], rows: NDArray[Any]) -> None:
        self._grow(max(documents) + 1, self._check_width(rows))
        self._rows[documents], self._has_vector[documents] = rows, True

    def _quantise(self, output: Any, count: int) -> _Rows:
        """Validate a model's output, scale each vector to `_NORM`, and round it."""
        try:
            rows = np.array(list(output), np.float64)
        except (TypeError, ValueError) as error:
            raise InvalidInputError(f"The model {self._model!r} must return vectors of numbers: {error}") from None
        if rows.ndim != 2 or len(rows) != count or not 0 < rows.shape[1] <= MAX_DIMENSIONS:
            raise InvalidInputError(
                f"The model {self._model!r} must return one vector per text, of 1 to {MAX_DIMENSIONS:,} numbers. "
                f"For {count} it returned the shape {rows.shape}."
            )
        if not np.isfinite(rows).all():
            raise InvalidInputError(f"The model {self._model!r} returned NaN or an infinity.")
        self._check_width(rows)
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        scaled: _Rows = np.rint(rows * _NORM / np.where(lengths, lengths, 1)).astype(np.float32)
        return scaled

    def _check_width(self, rows: NDArray[Any]) -> int:
        width: int = rows.shape[1]
        if self._rows.shape[1] not in (0, width):
            raise InvalidInputError(
                f"The model {self._model!r} returned vectors of {self._rows.shape[1]} numbers, and now of {width}. "
                "Give each model its own name."
            )
        return width

    def _load(self, cache: Cache, index: InvertedIndex, size: int) -> None:
        """Load new segments. One that reaches past the first `size` documents is read again when more are needed."""
        for segment_seq in set(cache.seqs()) - self._loaded.keys():
            saved = cache.saved_at(segment_seq)
            segment = msgspec.msgpack.decode(saved, type=_Segment) if saved else _Segment()
            seqs, packed = segment.seqs, segment.packed
            documents = [bisect_left(index.seqs, seq) for seq in seqs if seq <= index.seqs[size - 1]]
            if segment.keys:
                documents = list(map(index.keys.index, segment.keys, documents))
            if documents:
                self._put(documents, np.frombuffer(packed, _STORED_DTYPE).reshape(len(seqs), -1)[: len(documents)])
                if len(documents) == len(seqs):
                    self._mark_loaded(segment_seq, documents)

    def _save(self, log: LogView, cache: Cache, index: InvertedIndex, documents: list[int]) -> None:
        """Save a segment, merging in the small ones if there are many: a search after each message creates one each."""
        merged = list(self._small_segments) if len(self._small_segments) >= _MAX_SMALL_SEGMENTS else []
        documents = sorted(
            {*documents, *(each for segment_seq in merged for each in self._small_segments.pop(segment_seq))}
        )
        documents = sorted({*documents, *self._loaded.get(index.seqs[documents[-1]], ())})  # It replaces that segment.
        seqs = [index.seqs[document] for document in documents]
        segment: list[Any] = [seqs, self._rows[documents].astype(_STORED_DTYPE).tobytes()]
        segment += [[index.keys[each] for each in documents]] if any(map(index.is_in_thread, documents)) else []
        cache.replace(log.event(seqs[-1]), segment, merged)
        self._mark_loaded(seqs[-1], documents)

    def _mark_loaded(self, segment_seq: int, documents: list[int]) -> None:
        self._loaded[segment_seq] = documents
        self._small_segments.pop(segment_seq, None)
        if len(documents) < _TEXTS_PER_CALL:
            self._small_segments[segment_seq] = documents


def _mask_of(live_docs: LiveDocs) -> NDArray[np.bool_]:
    return np.ones(live_docs.size, np.bool_) if live_docs.mask is None else np.frombuffer(live_docs.mask, np.bool_)
