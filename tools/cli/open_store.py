"""Opens the store and the memory that a command's flags name."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

import click

from eventstore import EventStore, Memory, MemoryView, NotAStoreError, StorageError
from eventstore.tools.cli.options import is_default, secret_and_witness
from eventstore.tools.cli.output import failure

if TYPE_CHECKING:
    from eventstore import Embedder

T = TypeVar("T")


def open_store(path: str, **options: Any) -> EventStore:
    """Open a store with the current command's secret and witness."""
    return EventStore(path, **secret_and_witness() | options)


@contextmanager
def open_view(path: str, namespace: str, at: str | None, *, must_exist: bool = True) -> Iterator[MemoryView]:
    """Open a store read-only, and yield one namespace's memory, now or at a point."""
    with open_store(path, readonly=True) as store:
        memory = Memory(store, namespace)
        if must_exist:
            require_namespace(store, namespace)
        yield memory if at is None else memory.at(at)


@contextmanager
def open_caching_store(path: str) -> Iterator[EventStore]:
    """Open a store for reading, but with a writable handle if possible, so that its caches are saved."""
    with ExitStack() as stack:
        store = stack.enter_context(open_store(path, readonly=True))  # Checks the witness without updating it.
        with suppress(StorageError):
            store = stack.enter_context(open_store(path, create=False, witness=None))
        yield store


@contextmanager
def open_search_view(
    path: str, namespace: str, at: str | None, embedder: "Embedder | None", *, below: bool = False
) -> Iterator[MemoryView]:
    """Like `open_view`, for a search."""
    with open_caching_store(path) as store:
        memory = Memory(store, namespace, embedder=embedder)
        if not (below and next(store.read(namespace=namespace), None)):
            require_namespace(store, namespace)
        yield memory if at is None else memory.at(at)


def write(path: str, flags: dict[str, Any], work: Callable[[Memory], T], *, create: bool = False) -> T:
    """Call `work` with a writable memory. Its namespace, actor and run are popped from `flags`."""
    namespace, actor, run = flags.pop("namespace"), flags.pop("actor"), flags.pop("run")

    def attempt(store: EventStore) -> T:
        return work(Memory(store, namespace, actor=actor, run=run))

    with open_or_create(path, attempt) if create else open_store(path, create=False) as store:
        if not create:
            require_namespace(store, namespace)
        return attempt(store)


def open_or_create(path: str, write: Callable[[EventStore], object]) -> EventStore:
    """Open a store. A new one is made only if `write` succeeds in memory, so a refusal leaves no empty store behind."""
    try:
        return open_store(path, create=False)
    except NotAStoreError:
        write(EventStore.in_memory())
        return open_store(path)


def require_namespace(store: EventStore, namespace: str | None) -> None:
    """Fail if a namespace has never had an event, which is more likely a typo than a real empty result."""
    if namespace is None or any(event.namespace == namespace for event in islice(store.read(0, None, namespace), 1)):
        return
    if namespace not in (found := store.namespaces(namespace)):
        below = f" Under it: {', '.join(found[:5])}{' and more' if len(found) > 5 else ''}." if found else ""
        raise failure(f"Nothing was ever written in namespace {namespace!r}.{below or _namespace_hint()}")


def not_found(
    key: str | None, namespace: str, at: str | None = None, valid_at: str | None = None
) -> click.ClickException:
    """Return the error for a key, or a whole namespace, that has no entry."""
    what = "Nothing" if key is None else f"No {key!r}"
    when = (f" at {at}" if at else "") + (f" that is valid at {valid_at}" if valid_at else "")
    return failure(f"{what} in namespace {namespace!r}{when}.{_namespace_hint()}")


def _namespace_hint() -> str:
    """Suggest -n if it was not given, which is the commonest reason for finding nothing."""
    return " Choose another namespace with -n." if is_default("namespace") else ""
