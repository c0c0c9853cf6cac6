"""What a search takes and gives. These load nothing heavy, so that a program which never searches starts fast."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.names import check_name
from eventstore.points import Point
from eventstore.projections.memory.entries import Entry

Choices = str | Sequence[str]


class Embedder(msgspec.Struct, frozen=True):
    """An embedding model. Its vectors are cached under the name `model`, so another model needs another name.

    `embed` takes a list of texts, and returns a vector for each. `embed_query` takes one text, and is for models
    that embed a query differently.
    """

    model: str
    embed: Callable[[list[str]], Any]
    embed_query: Callable[[str], Any] | None = None

    def __post_init__(self) -> None:
        check_name(self.model, "model's name")
        if not callable(self.embed) or not (self.embed_query is None or callable(self.embed_query)):
            raise InvalidInputError("An Embedder takes a name, and then a function from a list of texts to vectors.")


class Search(msgspec.Struct, frozen=True):
    """All that a ranking depends on. `at(point).search(query, **options)` repeats it, with that ranker and model.

    For `similar`, the query is the key, and `similar_to` the seq of its entry.
    """

    log_id: str
    namespace: str
    point: Point
    query: str
    options: dict[str, Any]
    ranker: str
    model: str | None
    similar_to: int | None = None


class Hit(msgspec.Struct, frozen=True):
    """Scores order the hits of one search, and mean nothing beside those of another."""

    entry: Entry
    score: float
    search: Search

    @property
    def seq(self) -> int:
        return self.entry.seq

    def __repr__(self) -> str:
        return f"Hit(score={self.score:.4g}, entry={self.entry!r})"


class Hits(list[Hit]):
    """It knows its search even if that found nothing, of which there can be a receipt too."""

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
