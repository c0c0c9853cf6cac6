"""A request for a page: its URL parameters, the store at the chosen point, and links to other pages."""

from functools import cached_property
from typing import Any

import msgspec

from eventstore import EventStore, IntegrityError, Memory, MemoryView, Point
from eventstore.tools.viewer.event_reader import last_seq
from eventstore.tools.viewer.web.namespace_tree import NamespaceTree
from eventstore.tools.viewer.web.params import PageParams, page_url
from eventstore.tools.viewer.web.state import ViewerState
from eventstore.tools.viewer.web.store_cache import StoreCache

_VALID_TIME_PAGES = ("entries", "entry", "search", "conversations", "conversation")
_TREE_PAGES = ("memory", "entries", "diff", "search", "conversations", "continuity", "namespaces")
_NAMESPACE_VIEWS = {  # page -> the view that shows the same for another namespace
    **{page: page for page in ("entries", "conversations", "diff", "search", "events", "continuity")},
    "entry": "entries",
    "conversation": "conversations",
    "shown": "conversations",
    "event": "events",
    "data": "events",
}
_FILTERS = ("start", "query", "where", "below", "actor", "run", "type")  # They mean the same in any namespace.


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

    @property
    def uses_valid_time(self) -> bool:
        return self.page in _VALID_TIME_PAGES

    @property
    def may_lack_namespaces(self) -> bool:
        """Whether this page covers the namespaces under one, and damage may hide some of them."""
        return self.page in _TREE_PAGES and self.tree.is_incomplete

    @property
    def namespace_view(self) -> str | None:
        """The page that choosing another namespace leads to, or None for its memory."""
        return self.params.view if self.page == "namespaces" else _NAMESPACE_VIEWS.get(self.page)

    def url_in(self, namespace: str) -> str:
        """Return the URL of this view in another namespace, with the filters that do not depend on the namespace."""
        view = self.namespace_view or "memory"
        filters = {name: getattr(self.params, name) for name in _FILTERS} if view == self.page else {}
        return self.url_for(view, namespace=namespace, **filters)

    def url_for(self, page: str, /, **fields: Any) -> str:
        """Return the URL of a page, in this namespace, at this point and valid time, unless `fields` override them."""
        params = self.params
        kept: dict[str, Any] = {
            "namespace": params.namespace,
            "at": params.at,
            "valid_at": params.valid_at,
            "axis": params.axis,
            "token": params.token,
        }
        return page_url(page, PageParams(**kept | fields))

    def url_with(self, **changes: Any) -> str:
        """Return this page's URL with some parameters changed. Paging is reset unless `changes` set it."""
        reset = {"before": None, "page": 1, "position": None, "step": None}
        if changes.keys() & {"at", "valid_at", "step"} and self.params.after != "end":
            reset["after"] = None  # A cursor may name what did not exist then, while a list always has an end.
        return page_url(self.page, msgspec.structs.replace(self.params, **reset | changes))

    def static_url(self, path: str) -> str:
        return page_url(path, PageParams(token=self.params.token))
