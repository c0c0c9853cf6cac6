"""`Route`: one operation of the API, from which its endpoint and its description are both made."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, get_type_hints

import msgspec

from eventstore.tools.access.scoped_store import ScopedStore
from eventstore.tools.server.errors import JSON
from eventstore.tools.server.limits import Limits
from eventstore.tools.server.service import Pool

Handler = TypeVar("Handler", bound=Callable[..., Any])


class Call(msgspec.Struct):
    """What a route gets beside its arguments."""

    store: ScopedStore
    limits: Limits
    idempotency_key: str | None
    last_event_id: str | None
    signing_key: str | None
    metrics: Callable[[int], bytes]


class Download(msgspec.Struct):
    """A result that is sent as it is made."""

    chunks: Iterable[bytes]
    media_type: str


class Route(msgspec.Struct, frozen=True, kw_only=True):
    """One operation. The name and docstring of `handler` are its id and description.

    Its `arguments` are the query of a GET or DELETE, and otherwise the body. What the handler returns is converted to
    `result`, after its commit if it is `Queued`. If `result` is None, it returns a `Download` or a `Feed`, of one of
    the `media_types`. A route with no `right` takes any token. `is_quick` says, given small arguments, that the handler
    needs no thread on a local store.
    """

    method: str
    path: str
    handler: Callable[[Call, Any], Any]
    arguments: type[msgspec.Struct]
    result: Any
    right: str | None
    pool: Pool = "read"
    media_types: tuple[str, ...] = (JSON,)
    is_stream: bool = False
    takes_idempotency_key: bool = False
    is_quick: Callable[[Any], bool] | None = None

    @property
    def has_body(self) -> bool:
        return self.method in ("POST", "PUT")


class Routes(list[Route]):
    """A list of routes, which `add` extends as a decorator."""

    def add(
        self, method: str, path: str, right: str | None, result: Any, **options: Any
    ) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            arguments = get_type_hints(handler)["arguments"]
            self.append(
                Route(
                    method=method,
                    path=path,
                    handler=handler,
                    arguments=arguments,
                    result=result,
                    right=right,
                    **options,
                )
            )
            return handler

        return register


def always(_: object) -> bool:
    return True
