"""Routes that read and write entries."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Annotated, Any, Literal

from msgspec import Meta

from eventstore import Change, Entry, InvalidInputError, NotFoundError, Point
from eventstore.projections.entries.listing import sorted_entries
from eventstore.projections.entries.schema import is_message_key
from eventstore.projections.memory.listings import history_until
from eventstore.projections.memory.view import reader_of
from eventstore.tools.access.tokens import READ, WRITE
from eventstore.tools.server import results
from eventstore.tools.server.api.fields import Kind, MessageFields, Stratum, Write, write_options
from eventstore.tools.server.arguments import (
    WHERE,
    Arguments,
    AtPoint,
    Causes,
    Count,
    Namespace,
    Value,
    When,
    parse_where,
)
from eventstore.tools.server.paging import Paged, page, page_of
from eventstore.tools.server.route import Call, Routes, always
from eventstore.tools.server.write_queue import Queued

routes = Routes()

_Expect = Annotated[
    Count | None,
    Meta(description="The seq of the key's present entry, or 0 for none. If it is not, the status is 409."),
]


class GetEntry(AtPoint, kw_only=True):
    key: str
    valid_at: When = None
    include_expired: bool = False


class ListEntries(Paged, kw_only=True):
    where: Annotated[str | None, Meta(description=f"As JSON text. {WHERE}")] = None
    kind: list[Kind] = []
    valid_at: When = None
    include_expired: bool = False


class PutFields(Write, kw_only=True):
    key: str
    value: Value
    metadata: Annotated[
        Value | None, Meta(description="An object to filter by. Without it, the key keeps its own. `{}` clears that.")
    ] = None
    kind: Literal["fact", "anchor", "context", "summary"] | None = None
    stratum: Stratum | None = None
    grade: Literal["guess", "stated", "confirmed"] | None = None
    weight: float | None = None
    ttl: Annotated[float | None, Meta(description="The seconds until it expires.")] = None
    expect: _Expect = None
    valid_from: When = None
    valid_until: When = None


class DeleteFields(Write, kw_only=True):
    key: str
    expect: _Expect = None


class PutEntry(PutFields, kw_only=True):
    namespace: Namespace = None
    run: str | None = None


class DeleteEntry(DeleteFields, kw_only=True):
    namespace: Namespace = None
    run: str | None = None


class BatchPut(PutFields, tag_field="op", tag="put"):
    pass


class BatchDelete(DeleteFields, tag_field="op", tag="delete"):
    pass


class BatchMessage(MessageFields, tag_field="op", tag="add_message"):
    pass


class WriteBatch(Arguments, kw_only=True):
    writes: Annotated[list[BatchPut | BatchDelete | BatchMessage], Meta(min_length=1)]
    namespace: Namespace = None
    run: str | None = None
    reason: str | None = None
    causes: Causes = []


class ListHistory(Paged, kw_only=True):
    key: Annotated[str | None, Meta(description="By default, all keys.")] = None


class ListChanges(Paged, kw_only=True):
    start: Annotated[Count | str, Meta(description="The point to compare `at` with.")]
    key: Annotated[list[str], Meta(description="Only these keys.")] = []


def _is_one_seek(arguments: GetEntry) -> bool:
    return arguments.at is None and arguments.valid_at is None and not is_message_key(arguments.key)


@routes.add("GET", "/v1/entry", READ, results.Entry, is_quick=_is_one_seek)
def get_entry(call: Call, arguments: GetEntry) -> Entry:
    """Get a key's entry."""
    memory = call.store.memory(arguments.namespace)
    view = memory if arguments.at is None else memory.at(arguments.at)
    entry = view.get(arguments.key, valid_at=arguments.valid_at, include_expired=arguments.include_expired)
    if entry is None:
        raise NotFoundError(f"No {arguments.key!r} in namespace {memory.namespace!r}.")
    return entry


@routes.add("PUT", "/v1/entry", WRITE, results.Written, pool="write", is_quick=always, takes_idempotency_key=True)
def put_entry(call: Call, arguments: PutEntry) -> Queued:
    """Write a new version of a key."""
    batch = call.store.batch(arguments.namespace, arguments.run, call.idempotency_key)
    batch.put(**write_options(call, arguments))
    return Queued(batch.commit, itemgetter(0))


@routes.add("DELETE", "/v1/entry", WRITE, results.Written, pool="write", takes_idempotency_key=True)
def delete_entry(call: Call, arguments: DeleteEntry) -> Entry:
    """End a key's value, or take out a message. History keeps it.

    If there is nothing to end, the status is 404, unless the request has an Idempotency-Key.
    """
    memory = call.store.memory(arguments.namespace, arguments.run)
    deletion = memory.delete(**write_options(call, arguments), idempotency_key=call.idempotency_key)
    if deletion is None:
        raise NotFoundError(f"No {arguments.key!r} in namespace {memory.namespace!r}.")
    return deletion


@routes.add("GET", "/v1/entries", READ, page_of(results.Entry), pool="slow")
def list_entries(call: Call, arguments: ListEntries) -> bytes:
    """List the live entries, by key."""
    memory, where = call.store.memory(arguments.namespace), parse_where(arguments.where)
    filters = arguments.valid_at, arguments.include_expired

    def after(point: Point, key: str | None) -> Iterator[tuple[str, Entry]]:
        found = sorted_entries(reader_of(memory.at(point)), where, arguments.kind or None, key or "", *filters)
        return ((entry.key, entry) for entry in found)

    return page(call, arguments, results.Entry, str, after)


@routes.add("POST", "/v1/batch", WRITE, results.WrittenBatch, pool="write", is_quick=always, takes_idempotency_key=True)
def write_batch(call: Call, arguments: WriteBatch) -> Queued:
    """Make several writes to one namespace, all or none.

    Every `expect` is compared with the memory as it was before the batch.
    """
    batch = call.store.batch(
        arguments.namespace, arguments.run, call.idempotency_key, arguments.reason, arguments.causes
    )
    methods: dict[type, Any] = {BatchPut: batch.put, BatchDelete: batch.delete, BatchMessage: batch.add_message}
    for index, write in enumerate(arguments.writes):
        try:
            methods[type(write)](**write_options(call, write))
        except InvalidInputError as error:
            raise InvalidInputError(f"At index {index} of the batch: {error}") from None
    return Queued(batch.commit, lambda events: {"written": events})


@routes.add("GET", "/v1/history", READ, page_of(results.Entry), pool="slow")
def list_history(call: Call, arguments: ListHistory) -> bytes:
    """List the writes to a key or to a namespace, newest first."""
    memory = call.store.memory(arguments.namespace)

    def after(point: Point, last: tuple[int, int] | None) -> Iterator[tuple[tuple[int, int], Entry]]:
        found = history_until(memory.at(point), arguments.key, max(0, last[0]) if last else point.seq)
        for seq, entries in groupby(found, lambda entry: entry.seq):  # A thread's step can hold several messages.
            for number, entry in enumerate(entries):
                if not last or seq < last[0] or number > last[1]:
                    yield (seq, number), entry

    return page(call, arguments, results.Entry, tuple[int, int], after)


@routes.add("GET", "/v1/diff", READ, page_of(results.Change), pool="slow")
def list_changes(call: Call, arguments: ListChanges) -> bytes:
    """List, by key, how a namespace's memory differs from that at another point."""
    memory = call.store.memory(arguments.namespace)

    def after(point: Point, key: str | None) -> Iterator[tuple[str, Change]]:
        changes = {each.key: each for each in memory.diff(arguments.start, point, keys=arguments.key or None)}
        return ((each, changes[each]) for each in sorted(changes) if key is None or each > key)

    return page(call, arguments, results.Change, str, after)
