"""LangGraph's `index` configuration, and the search by meaning that it asks for.

As in LangGraph's stores, each text that an item's fields select has a vector, and the item's score is the highest
cosine similarity among them. The first texts of all items share one cached matrix, the second texts another, and so on.
"""

import asyncio
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

from langgraph.store.base import Embeddings, IndexConfig, ensure_embeddings

from eventstore.errors import InvalidInputError
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import Entry
from eventstore.projections.search.field_paths import WHOLE_VALUE, texts_at
from eventstore.projections.search.index_cache import Scope, cached_index
from eventstore.projections.search.types import Embedder
from eventstore.util.extras import require_extra

MAX_VECTORS_PER_ITEM = 16  # The last of them covers all further texts together.

# The event loop of the async call that this thread works for. An async `embed` function runs on it.
calling_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("calling_loop", default=None)

# SqliteStore reads its fields from `text_fields`. The search is exact, so PostgresStore's `ann_index_config` is unused.
_OPTIONS = ("embed", "dims", "fields", "text_fields", "distance_type", "ann_index_config")


class ItemIndex:
    """A checked `index` configuration. `fields` are the paths for an item that names none, or None for all of it."""

    def __init__(self, config: IndexConfig) -> None:
        options = _checked_options(config)
        with require_extra("vectors", "LangGraphStore's index"):
            import numpy  # noqa: F401
        self.embeddings = ensure_embeddings(options["embed"])
        self.fields = embedded_paths(options.get("fields") or options.get("text_fields") or None)
        self._model = f"{_model_name(options['embed'])} {options.get('dims')}"
        self._is_async_only = hasattr(self.embeddings, "afunc") and not hasattr(self.embeddings, "func")

    def embedder(self) -> Embedder:
        """Return the model, for use in this call."""
        if not self._is_async_only:
            return Embedder(self._model, self.embeddings.embed_documents, self.embeddings.embed_query)
        if (loop := calling_loop.get()) is None:
            raise InvalidInputError("The index's embed function is async. Use asearch, or give it a sync function.")
        return Embedder(
            self._model,
            lambda texts: asyncio.run_coroutine_threadsafe(self.embeddings.aembed_documents(texts), loop).result(),
        )

    def nearest(self, reader: EntryReader, query: str, embedder: Embedder) -> Iterator[tuple[float, Entry]]:
        """Yield the entries that have a text, in and under the reader's namespace, with their scores, best first."""
        import numpy as np

        from eventstore.projections.search.vectors import Vectors

        log, point = reader.log, reader.point
        cached = cached_index(log, Scope(reader.namespace, True), reader.settings().language)
        with cached.caught_up_to(log, point.seq, None) as index:
            live_docs = index.live_docs_at(point)
        best = np.full(live_docs.size, np.nan, np.float32)
        for position in range(MAX_VECTORS_PER_ITEM):
            name = f"{self._model} {self.fields} {position}"
            vectors = cached.vectors.setdefault(name, Vectors(name, partial(self._text_at, position)))
            matrix = vectors.fill(log, cached, index, live_docs, embedder, None)
            if (cosines := matrix.cosines(query, embedder)) is None:
                break
            best = np.fmax(best, cosines)
        scores, current = np.nan_to_num(best), reader.resolver(None)
        for document in map(int, np.argsort(scores, kind="stable")[::-1]):
            if live_docs.mask is None or live_docs.mask[document]:
                entry = log.read_key(index.facet(document).namespace, index.keys[document], current)
                if entry and entry.seq == index.seqs[document] and self._texts(entry):
                    yield float(scores[document]), entry

    def _texts(self, entry: Entry) -> list[str]:
        paths = (self.fields or [WHOLE_VALUE]) if entry.embed is None else entry.embed
        return list(filter(str.strip, texts_at(entry.value, paths))) if type(entry.value) is dict else []

    def _text_at(self, position: int, entry: Entry) -> str:
        end = position + 1 if position + 1 < MAX_VECTORS_PER_ITEM else None
        return "\n".join(self._texts(entry)[position:end])


def embedded_paths(index: object) -> list[str] | None:
    """Return a put's `embed` for its `index` argument: no paths for False, and None if it leaves the choice open."""
    if index is None or index is True:
        return None
    paths = [] if index is False else [index] if isinstance(index, str) else index
    if not isinstance(paths, list | tuple) or not all(isinstance(path, str) for path in paths):
        raise InvalidInputError(f"The fields to index are a list of paths, False or None, not {index!r:.40}.")
    return list(map(str.__str__, paths))


def _checked_options(config: object) -> Mapping[str, Any]:
    if not isinstance(config, Mapping) or config.get("embed") is None:
        raise InvalidInputError("index is LangGraph's IndexConfig, such as {'embed': embeddings, 'dims': 1536}.")
    if not (isinstance(config["embed"], str | Embeddings) or callable(config["embed"])):
        raise InvalidInputError(f"embed is an Embeddings, a function or a model's name, not {config['embed']!r:.40}.")
    if unknown := [name for name in config if name not in _OPTIONS]:
        raise InvalidInputError(f"index has no option {unknown[0]!r:.40}. Choose from {', '.join(_OPTIONS)}.")
    if config.get("distance_type", "cosine") != "cosine":
        raise InvalidInputError(f"The only distance_type is 'cosine', not {config['distance_type']!r:.40}.")
    return config


def _model_name(embed: object) -> str:
    """Return the name under which a model's vectors are cached. LangGraph's configuration has none of its own."""
    if isinstance(embed, str):
        return embed
    named: Any = embed if hasattr(embed, "__qualname__") else type(embed)
    owner = getattr(embed, "__self__", embed)
    settings = (getattr(owner, name, None) for name in ("model", "model_name", "model_id", "deployment"))
    return " ".join([f"{named.__module__}.{named.__qualname__}", *(each for each in settings if isinstance(each, str))])
