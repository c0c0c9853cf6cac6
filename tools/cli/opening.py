"""From a command's flags to the memory that it works on."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

import click

from eventstore import EventStore, Memory, MemoryView, NotAStoreError, StorageError
from eventstore.tools.cli.options import is_default
from eventstore.tools.cli.output import failure
from eventstore.tools.cli.trust import secret_and_witness

if TYPE_CHECKING:
    from eventstore import Embedder

T = TypeVar("T")


def open_store(path: str, **options: Any) -> EventStore:
    """Open it with the command's secret and witness."""
    return EventStore(path, **secret_and_witness() | options)


@contextmanager
def reading(path: str, namespace: str, at: str | None, *, must_exist: bool = True) -> Iterator[MemoryView]:
    with open_store(path, readonly=True) as store:
        memory = Memory(store, namespace)
        if must_exist:
            require_namespace(store, namespace)
        yield memory if at is None else memory.at(at)


@contextmanager
def searching(
    path: str, namespace: str, at: str | None, embedder: "Embedder | None", *, below: bool = False
) -> Iterator[MemoryView]:
    """A search appends nothing, but only an opening that may write saves the index for the next command."""
    with ExitStack() as stack:
        store = stack.enter_context(open_store(path, readonly=True))  # This one checks the witness, and leaves it be.
        with suppress(StorageError):
            store = stack.enter_context(open_store(path, create=False, witness=None))
        memory = Memory(store, namespace, embedder=embedder)
        if not (below and next(store.read(namespace=namespace), None)):
            require_namespace(store, namespace)
        yield memory if at is None else memory.at(at)


def write(path: str, flags: dict[str, Any], work: Callable[[Memory], T], *, create: bool = False) -> T:
    """Take the namespace, the actor and the run out of `flags`, and do the work as that memory."""
    namespace, actor, run = flags.pop("namespace"), flags.pop("actor"), flags.pop("run")
    try:
        store = open_store(path, create=False)
    except NotAStoreError:
        if not create:
            raise
        # A write that is refused should not leave an empty store behind.
        work(Memory(EventStore.in_memory(), namespace, actor=actor, run=run))
        store = open_store(path)
    with store:
        if not create:
            require_namespace(store, namespace)
        return work(Memory(store, namespace, actor=actor, run=run))


def require_namespace(store: EventStore, namespace: str | None) -> None:
    """An empty answer for a namespace that never had an event is more likely a slip than an answer."""
    if namespace is None or any(event.namespace == namespace for event in islice(store.read(0, None, namespace), 1)):
        return
    if namespace not in (found := store.namespaces(namespace)):
        below = f" Under it: {', '.join(found[:5])}{' and more' if len(found) > 5 else ''}." if found else ""
        raise failure(f"Nothing was ever written in namespace {namespace!r}.{below or _hint()}")


def miss(key: str | None, namespace: str, at: str | None = None, valid_at: str | None = None) -> click.ClickException:
    what = "Nothing" if key is None else f"No {key!r}"
    when = (f" at {at}" if at else "") + (f" that is valid at {valid_at}" if valid_at else "")
    return failure(f"{what} in namespace {namespace!r}{when}.{_hint()}")


def _hint() -> str:
    """The commonest miss is a forgotten -n."""
    return " Name another with -n." if is_default("namespace") else ""
