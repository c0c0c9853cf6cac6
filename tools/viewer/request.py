"""A request for a page: its URL parameters, the store at the chosen point, and links to other pages."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

import msgspec

from eventstore import EventStore, IntegrityError, InvalidInputError, Memory, MemoryView, Point
from eventstore.tools.viewer.event_reader import last_seq
from eventstore.tools.viewer.namespace_tree import NamespaceTree
from eventstore.tools.viewer.state import ViewerState
from eventstore.tools.viewer.store_cache import StoreCache

_Count = Annotated[int, msgspec.Meta(ge=1, le=2**62)]


class PageParams(
    msgspec.Struct, frozen=True, omit_defaults=True, rename={"namespace": "n", "start": "from", "query": "q"}
):
    """A page's query parameters.

    `position` (0 to 1 along the timeline) and `step` (a number of events) are moves, which redirect to an `at`.
    """

    namespace: str | None = None
    key: str | None = None
    seq: _Count | None = None
    start: str | None = None
    at: str | None = None
    valid_at: str | None = None
    query: str | None = None
    where: str | None = None
    conversation: str | None = None
    branch: str | None = None
    after: str | None = None
    depth: Annotated[int, msgspec.Meta(ge=0, le=1000)] | None = None
    rewind: bool = False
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


def parse_params(parameters: Mapping[str, str]) -> PageParams:
    try:
        return msgspec.convert({name: value for name, value in parameters.items() if value}, PageParams, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"This address has an invalid parameter. {error}.") from None


class PageRequest:
    """The context of one page, which its function and its template both receive.

    Members that read the store raise IntegrityError if it could not be opened.
    """

    def __init__(self, state: ViewerState, page: str, params: PageParams) -> None:
        self.state = state
        self.page = page
        self.params = params

    @cached_property
    def store_cache(self) -> StoreCache:
        if self.state.store_cache is None:
            raise IntegrityError(str(self.state.problem))
        return self.state.store_cache

    @property
    def store(self) -> EventStore:
        return self.store_cache.store

    @cached_property
    def head(self) -> int:
        self.store_cache.drop_if_stale(head := last_seq(self.store))
        return head

    @property
    def tree(self) -> NamespaceTree:
        return self.store_cache.tree(self.head)

    @property
    def tags(self) -> dict[str, Point]:
        return self.store_cache.tags(self.head)

    @property
    def namespace(self) -> str:
        return self.params.namespace or "default"

    @cached_property
    def point(self) -> Point:
        head, point = self.head, self.store.point(self.params.at)
        return point if point.seq <= head else self.store.point(head)  # The whole page uses the same head.

    @cached_property
    def seq(self) -> int:
        """The seq of the chosen point, even if the event there is damaged."""
        try:
            return self.point.seq
        except IntegrityError as error:
            if self.params.at is not None and self.params.at != str(error.seq):
                raise
            return self.head if self.params.at is None else int(self.params.at)

    @property
    def until(self) -> int:
        """The newest seq on this page of a newest-first list."""
        return min(self.seq, self.params.before - 1) if self.params.before else self.seq

    @cached_property
    def view(self) -> MemoryView:
        return Memory(self.store, self.namespace).at(self.point)

    def url_for(self, page: str, /, **fields: Any) -> str:
        """Return the URL of a page, in this namespace and at this point unless `fields` override them."""
        params = self.params
        kept: dict[str, Any] = {
            "namespace": params.namespace,
            "at": params.at,
            "axis": params.axis,
            "token": params.token,
        }
        return _url(page, PageParams(**kept | fields))

    def url_with(self, **changes: Any) -> str:
        """Return this page's URL with some parameters changed. Paging is reset unless `changes` set it."""
        reset = {"before": None, "page": 1, "position": None, "step": None}
        return _url(self.page, msgspec.structs.replace(self.params, **reset | changes))

    def static_url(self, path: str) -> str:
        return _url(path, PageParams(token=self.params.token))


def _url(page: str, params: PageParams) -> str:
    fields = {name: 1 if value is True else value for name, value in msgspec.to_builtins(params).items()}
    return f"/{'' if page == 'memory' else page}?{urlencode(fields, safe='/:')}"
