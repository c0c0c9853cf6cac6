"""Routes for the log's events: reading them, following them, and appending one's own."""

from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta

from eventstore import Event, InvalidInputError, NewEvent, Point
from eventstore.tools.access.scoped_store import ScopedStore
from eventstore.tools.access.tokens import READ, WRITE
from eventstore.tools.server import results
from eventstore.tools.server.arguments import Arguments, Causes, Count, Namespace, Value, When
from eventstore.tools.server.feed import Feed
from eventstore.tools.server.paging import Paged, page, page_of
from eventstore.tools.server.route import Call, Routes

routes = Routes()

_Prefix = Annotated[
    str | None,
    Meta(description="Only this namespace and, without `key`, those under it. By default, the token's whole scope."),
]
_FILTERS = ("key", "type", "actor", "run")


class OwnEvent(Arguments, kw_only=True):
    type: Annotated[str, Meta(description="A stable name that does not begin with `memory.` or `eventstore.`.")]
    namespace: Namespace = None
    key: str | None = None
    data: Value | None = None
    version: Annotated[int, Meta(ge=1, lt=2**32, description="The version of the data's shape.")] = 1
    run: str | None = None
    reason: str | None = None
    causes: Causes = []
    sources: Annotated[Causes, Meta(description="Causes whose content it copies. Erasing one erases it too.")] = []
    valid_from: When = None


class Expectation(Arguments, kw_only=True):
    """The last seq of a key or, without one, in and under a namespace. 0 means that there is none."""

    seq: Count
    namespace: Namespace = None
    key: str | None = None


class AppendEvents(Arguments, kw_only=True):
    events: Annotated[list[OwnEvent], Meta(min_length=1)]
    expect: Annotated[list[Expectation], Meta(max_length=1000)] = []


class ListEvents(Paged, kw_only=True):
    namespace: _Prefix = None
    after: Annotated[Count | str, Meta(description="Only events after this point.")] = 0
    reverse: Annotated[bool, Meta(description="Newest first.")] = False
    key: str | None = None
    type: str | None = None
    actor: str | None = None
    run: str | None = None


class Follow(Arguments, kw_only=True):
    namespace: _Prefix = None
    after: Annotated[Count | str | None, Meta(description="Begin after this point. By default, now.")] = None
    key: str | None = None
    type: str | None = None
    actor: str | None = None
    run: str | None = None


@routes.add("POST", "/v1/events", WRITE, results.WrittenBatch, pool="write", takes_idempotency_key=True)
def append_events(call: Call, arguments: AppendEvents) -> dict[str, Any]:
    """Append events of your own types, all or none."""
    named = call.store.namespace
    events = [NewEvent(namespace=named(each.namespace), **each.options("namespace")) for each in arguments.events]
    expect = {(named(each.namespace), each.key): each.seq for each in arguments.expect}
    if len(expect) < len(arguments.expect):
        raise InvalidInputError("`expect` names a key or a namespace twice.")
    return {"written": call.store.append(events, expect, call.idempotency_key)}


@routes.add("GET", "/v1/events", READ, page_of(results.Event), pool="slow")
def list_events(call: Call, arguments: ListEvents) -> bytes:
    """List events, oldest first."""

    def after(point: Point, seq: int | None) -> Iterator[tuple[int, Event]]:
        start, end = call.store.seq(arguments.after), point.seq
        if seq is not None:
            start, end = (start, min(end, seq - 1)) if arguments.reverse else (seq, end)
        events = call.store.read(start, end, arguments.namespace, reverse=arguments.reverse, **_filters(arguments))
        return ((event.seq, event) for event in events)

    return page(call, arguments, results.Event, int, after)


@routes.add("GET", "/v1/feed", READ, None, media_types=("text/event-stream",), is_stream=True)
def follow(call: Call, arguments: Follow) -> Feed:
    """Follow new events, as server-sent events.

    Each message has an event's seq as its `id`, and the `Event` as its `data`. A message of the type `error` has an
    `Error`, and ends the stream.
    """

    def read(store: ScopedStore, after: int, until: int) -> Iterator[Event]:
        return store.read(after, until, arguments.namespace, reverse=False, **_filters(arguments))

    read(call.store, 0, 0)  # This checks the filters, while a refusal can still have its status.
    if call.last_event_id and not call.last_event_id.isdecimal():
        raise InvalidInputError("Last-Event-ID must be the `id` of a message of this feed, which is a seq.")
    start = call.last_event_id or arguments.after
    prefixes = call.store.token.namespaces if arguments.namespace is None else [arguments.namespace]
    return Feed(call.store.seq(start), start is None, prefixes, read)


def _filters(arguments: ListEvents | Follow) -> dict[str, str | None]:
    return {name: getattr(arguments, name) for name in _FILTERS}
