"""The public types of search. This module imports nothing slow, so that a program that never searches starts fast."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.validate import check_name
from eventstore.log.points import Point
from eventstore.projections.entries.schema import Entry


class Embedder(msgspec.Struct, frozen=True):
    """An embedding model. Its vectors are cached under the name `model`, so each model needs its own name.

    `embed` takes a list of texts, and returns a vector for each. `embed_query` takes one text, and is for models that
    embed queries differently.
    """

    model: str
    embed: Callable[[list[str]], Any]
    embed_query: Callable[[str], Any] | None = None

    def __post_init__(self) -> None:
        check_name(self.model, "model's name")
        if not callable(self.embed) or not (self.embed_query is None or callable(self.embed_query)):
            raise InvalidInputError("An Embedder takes a name, and then a function from a list of texts to vectors.")


class Search(msgspec.Struct, frozen=True):
    """The inputs of a search. With the same ranker and model, `at(point).search(query, where=where, **options)`
    repeats it.

    A receipt holds `options`, and outlives an erasure. So `query` and `where`, which hold users' data, stand apart.
    For `similar`, `query` is the key, and `similar_to` is the seq of its entry.
    """

    log_id: str
    namespace: str
    point: Point
    query: str
    options: dict[str, Any]
    ranker: str
    model: str | None
    similar_to: int | None = None
    where: Mapping[str, Any] | None = None


class Hit(msgspec.Struct, frozen=True):
    """One search result. Scores are comparable only within one search."""

    entry: Entry
    score: float
    search: Search

    @property
    def seq(self) -> int:
        return self.entry.seq

    def __repr__(self) -> str:
        return f"Hit(score={self.score:.4g}, entry={self.entry!r})"


class Hits(list[Hit]):
    """A list of hits that also holds its `Search`, so that a search with no hits can get a receipt too."""

    def __init__(self, search: Search, found: Iterable[tuple[float, Entry]]) -> None:
        super().__init__(Hit(entry, score, search) for score, entry in found)
        self.search = search


def check_embedder(embedder: object) -> Embedder | None:
    if embedder is not None and not isinstance(embedder, Embedder):
        raise InvalidInputError(
            "embedder must be an Embedder. Its vectors are cached by name, so wrap a function as "
            "Embedder('my-model', function)."
        )
    return embedder
