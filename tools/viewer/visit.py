"""One request: the place that its URL names, the store at that point, and links from there."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

import msgspec

from eventstore import EventStore, IntegrityError, InvalidInputError, Memory, MemoryView, Point
from eventstore.tools.viewer.outline import Outline
from eventstore.tools.viewer.reading import last_seq
from eventstore.tools.viewer.site import Site
from eventstore.tools.viewer.tree import Tree

_Count = Annotated[int, msgspec.Meta(ge=1, le=2**62)]


class Place(msgspec.Struct, frozen=True, omit_defaults=True, rename={"namespace": "n", "start": "from", "query": "q"}):
    """A URL's parameters. `position` (0 to 1 along the timeline) and `step` are moves, which redirect to an `at`."""

    namespace: str | None = None
    key: str | None = None
    seq: _Count | None = None
    start: str | None = None
    at: str | None = None
    query: str | None = None
    below: bool = False
    actor: str | None = None
    run: str | None = None
    type: str | None = None
    everywhere: bool = False
    group: str | None = None
    whole: bool = False
    before: _Count | None = None
    page: _Count = 1
    axis: Literal["time", "events"] | None = None
    position: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    step: Annotated[int, msgspec.Meta(ge=-1000, le=1000)] | None = None
    token: str = ""


def place_of(parameters: Mapping[str, str]) -> Place:
    try:
        return msgspec.convert({name: value for name, value in parameters.items() if value}, Place, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"This address has a parameter that makes no sense. {error}.") from None


class Visit:
    """Whatever reads the store raises IntegrityError if it could not be opened."""

    def __init__(self, site: Site, page: str, place: Place) -> None:
        self.site = site
        self.page = page
        self.place = place

    @cached_property
    def outline(self) -> Outline:
        if self.site.outline is None:
            raise IntegrityError(str(self.site.problem))
        return self.site.outline

    @property
    def store(self) -> EventStore:
        return self.outline.store

    @cached_property
    def head(self) -> int:
        self.outline.catch_up(head := last_seq(self.store))
        return head

    @property
    def tree(self) -> Tree:
        return self.outline.tree(self.head)

    @property
    def tags(self) -> dict[str, Point]:
        return self.outline.tags(self.head)

    @property
    def namespace(self) -> str:
        return self.place.namespace or "default"

    @cached_property
    def point(self) -> Point:
        head, point = self.head, self.store.point(self.place.at)
        return point if point.seq <= head else self.store.point(head)  # A page shows one head throughout.

    @cached_property
    def seq(self) -> int:
        """The point's seq, also if the event there is damaged."""
        try:
            return self.point.seq
        except IntegrityError as error:
            if self.place.at is not None and self.place.at != str(error.seq):
                raise
            return self.head if self.place.at is None else int(self.place.at)

    @property
    def until(self) -> int:
        """Where this page of a list begins, going back."""
        return min(self.seq, self.place.before - 1) if self.place.before else self.seq

    @cached_property
    def view(self) -> MemoryView:
        return Memory(self.store, self.namespace).at(self.point)

    def to(self, page: str, /, **fields: Any) -> str:
        """Link to a page, in this namespace and at this point unless `fields` say otherwise."""
        here = self.place
        kept: dict[str, Any] = {"namespace": here.namespace, "at": here.at, "axis": here.axis, "token": here.token}
        return _url(page, Place(**kept | fields))

    def here(self, **changes: Any) -> str:
        """Link to this page with some changes, and to the start of its list unless they say otherwise."""
        reset = {"before": None, "page": 1, "position": None, "step": None}
        return _url(self.page, msgspec.structs.replace(self.place, **reset | changes))

    def file(self, path: str) -> str:
        return _url(path, Place(token=self.place.token))


def _url(page: str, place: Place) -> str:
    fields = {name: 1 if value is True else value for name, value in msgspec.to_builtins(place).items()}
    return f"/{'' if page == 'memory' else page}?{urlencode(fields, safe='/:')}"
