"""One model's vectors for the documents of an index, and the exact search among them. It needs numpy.

A vector is scaled to a fixed length and rounded to whole numbers. No sum of products can then pass 2**24, so float32
holds each exactly, and a similarity is the same in whatever order a machine adds it up.

Embedding may cost money, so each call's vectors are saved at once, as a part of the cache under their last seq.
"""

import threading
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from eventstore import lookups
from eventstore.errors import InvalidInputError
from eventstore.log import Log
from eventstore.progress import Progress
from eventstore.projections.caches import Cache
from eventstore.projections.memory.entries import entry_of
from eventstore.projections.search.filters import Admits
from eventstore.projections.search.hits import Embedder
from eventstore.projections.search.index import Index, Standing
from eventstore.projections.search.ranking import Scores
from eventstore.projections.search.wording import meaning_of

CLOSEST = 256
MOST_CHARACTERS = 4000
MOST_DIMENSIONS = 16_384

_LENGTH = 4000  # Rounding adds at most 64 to it, and 4,064 squared is below 2**24.
_TEXTS_A_CALL = 64
_MOST_SMALL_PARTS = 16
_STORED = np.dtype("<i2")

_Rows = NDArray[np.float32]
_Part = tuple[list[int], bytes]  # seqs, and their vectors


class Vectors:
    version = 1

    def __init__(self, model: str) -> None:
        self.name = f"memory.vectors {model}"
        self._model = model
        self._rows: _Rows = np.zeros((0, 0), np.float32)
        self._has = np.zeros(0, np.bool_)
        self._loaded: set[int] = set()
        self._small_parts: dict[int, list[int]] = {}  # their documents
        self._lock = threading.RLock()

    def fill(
        self,
        log: Log,
        index: Index,
        standing: Standing,
        embedder: Embedder,
        open_cache: Callable[[], Cache | None],
        progress: Progress | None,
    ) -> None:
        """Give each standing document its vector: from the cache, where any process may have put it, or the model."""
        with self._lock:
            if not self._missing(standing):
                return
            if cache := open_cache():
                self._load(cache, index, standing.size)
            missing = self._missing(standing)
            for start in range(0, len(missing), _TEXTS_A_CALL):
                documents = missing[start : start + _TEXTS_A_CALL]
                if self._embed(log, index, documents, embedder) and (cache := open_cache()):
                    self._save(log, cache, index, documents)
                if progress:
                    progress(start + len(documents), len(missing))

    def closeness(self, query: str, standing: Standing, admits: Admits, embedder: Embedder) -> Scores:
        """Return the closest documents, with 1 for the first, down to 0 for the first that is left out.

        Models spread their similarities very differently, and this evens that out.
        """
        rows, text = self._rows[: standing.size], query[:MOST_CHARACTERS]
        if not rows.size:
            return {}
        answer = [embedder.embed_query(text)] if embedder.embed_query else embedder.embed([text])
        similarity = rows @ self._scaled(answer, 1)[0]
        candidates = np.flatnonzero((similarity > 0) & _mask_of(standing)[: len(rows)])
        in_order = map(int, candidates[np.argsort(similarity[candidates], kind="stable")[::-1]])
        closest = {each: float(similarity[each]) for each in islice(filter(admits, in_order), CLOSEST + 1)}
        best = max(closest.values(), default=0.0)
        floor = closest.popitem()[1] if len(closest) > CLOSEST else 0.0
        if best == floor:
            return dict.fromkeys(closest, 1.0)
        return {each: (value - floor) / (best - floor) for each, value in closest.items() if value > floor}

    def _missing(self, standing: Standing) -> list[int]:
        self._make_room(standing.size, self._rows.shape[1])
        missing: list[int] = np.flatnonzero(_mask_of(standing) & ~self._has[: standing.size]).tolist()
        return missing

    def _make_room(self, size: int, width: int) -> None:
        length, old_width = self._rows.shape
        if size > length or width != old_width:
            grown = length if size <= length else max(size, length + length // 4)
            rows = np.zeros((grown, width), np.float32)
            rows[:length, :old_width] = self._rows
            self._rows, self._has = rows, np.pad(self._has, (0, grown - length))

    def _embed(self, log: Log, index: Index, documents: list[int], embedder: Embedder) -> bool:
        """Return whether any had a text. Services refuse an empty one, whose vector here is all zeros."""
        events = {document: log.read(lookups.event_at, index.seqs[document]) for document in documents}
        texts = {each: meaning_of(entry_of(event)) for each, event in events.items() if not event.is_placeholder}
        texts = {each: text[:MOST_CHARACTERS] for each, text in texts.items() if text.strip()}
        if texts:
            self._put(list(texts), self._scaled(embedder.embed(list(texts.values())), len(texts)))
        self._has[documents] = True
        return bool(texts)

    def _put(self, documents: Sequence[int], rows: NDArray[Any]) -> None:
        self._make_room(max(documents) + 1, self._same_width(rows))
        self._rows[documents], self._has[documents] = rows, True

    def _scaled(self, answer: Any, count: int) -> _Rows:
        try:
            rows = np.array(list(answer), np.float64)
        except (TypeError, ValueError) as error:
            raise InvalidInputError(f"The model {self._model!r} must return vectors of numbers: {error}") from None
        if rows.ndim != 2 or len(rows) != count or not 0 < rows.shape[1] <= MOST_DIMENSIONS:
            raise InvalidInputError(
                f"The model {self._model!r} must return one vector a text, of 1 to {MOST_DIMENSIONS:,} numbers. "
                f"For {count} it returned the shape {rows.shape}."
            )
        if not np.isfinite(rows).all():
            raise InvalidInputError(f"The model {self._model!r} returned NaN or an infinity.")
        self._same_width(rows)
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        scaled: _Rows = np.rint(rows * _LENGTH / np.where(lengths, lengths, 1)).astype(np.float32)
        return scaled

    def _same_width(self, rows: NDArray[Any]) -> int:
        width: int = rows.shape[1]
        if self._rows.shape[1] not in (0, width):
            raise InvalidInputError(
                f"The model {self._model!r} has given vectors of {self._rows.shape[1]} numbers, and of {width}. "
                "Another model needs another name."
            )
        return width

    def _load(self, cache: Cache, index: Index, size: int) -> None:
        """A part may reach past the point. It is then read again, when more is needed."""
        for number in set(cache.seqs()) - self._loaded:
            saved = cache.saved_at(number)
            seqs, packed = msgspec.msgpack.decode(saved, type=_Part) if saved else ([], b"")
            if documents := [bisect_left(index.seqs, seq) for seq in seqs if seq <= index.seqs[size - 1]]:
                self._put(documents, np.frombuffer(packed, _STORED).reshape(len(seqs), -1)[: len(documents)])
                if len(documents) == len(seqs):
                    self._note(number, documents)

    def _save(self, log: Log, cache: Cache, index: Index, documents: list[int]) -> None:
        """A search after each message makes a part for each, so now and then the small ones are joined."""
        joined = list(self._small_parts) if len(self._small_parts) >= _MOST_SMALL_PARTS else []
        documents = sorted({*documents, *(each for number in joined for each in self._small_parts.pop(number))})
        seqs = [index.seqs[document] for document in documents]
        part = [seqs, self._rows[documents].astype(_STORED).tobytes()]
        cache.replace(log.read(lookups.event_at, seqs[-1]), part, joined)
        self._note(seqs[-1], documents)

    def _note(self, number: int, documents: list[int]) -> None:
        self._loaded.add(number)
        if len(documents) < _TEXTS_A_CALL:
            self._small_parts[number] = documents


def _mask_of(standing: Standing) -> NDArray[np.bool_]:
    return np.ones(standing.size, np.bool_) if standing.mask is None else np.frombuffer(standing.mask, np.bool_)
