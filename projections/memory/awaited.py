"""`Memory` for asyncio. Each call is `Memory`'s own, run in a thread, so it has the same arguments and promises.

A cancelled write is like one whose process was killed: it is whole in the log, maybe a moment later, or not at all.
"""

import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any, Concatenate, Self, TypeVar

from eventstore.errors import InvalidInputError
from eventstore.events import Causes
from eventstore.names import DEFAULT_NAMESPACE
from eventstore.points import At, Point
from eventstore.projections.memory import following
from eventstore.projections.memory.batch import MemoryBatch
from eventstore.projections.memory.entries import Entry
from eventstore.projections.memory.memory import Memory, writer_of
from eventstore.projections.memory.reading import Probes
from eventstore.projections.memory.view import MemoryView
from eventstore.projections.search.hits import Embedder
from eventstore.store import EventStore, log_of
from eventstore.waiting import P, T, awaiting, in_thread

View = TypeVar("View", bound=MemoryView)


def _awaited(method: Callable[Concatenate[View, P], T]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return await in_thread(lambda: method(self._view(), *arguments, **keywords))

    return call


class AsyncMemoryView:
    """What `AsyncMemory.at()` returns. Its point is pinned by its first call, or by awaiting the view itself."""

    def __init__(self, namespace: str, find: Callable[[], MemoryView]) -> None:
        self._namespace, self._find = namespace, find
        self._found: MemoryView | None = None
        self._finding = threading.Lock()

    @property
    def namespace(self) -> str:
        return self._namespace

    async def point(self) -> Point:
        return await in_thread(lambda: self._view().point)

    def at(self, point: At | None) -> "AsyncMemoryView":
        return AsyncMemoryView(self._namespace, lambda: self._view().at(point))

    get = _awaited(MemoryView.get)
    entries = _awaited(MemoryView.entries)
    messages = _awaited(MemoryView.messages)
    conversations = _awaited(MemoryView.conversations)
    tail = _awaited(MemoryView.tail)
    short_term = _awaited(MemoryView.short_term)
    long_term = _awaited(MemoryView.long_term)
    scores = _awaited(MemoryView.scores)
    departures = _awaited(MemoryView.departures)
    search = _awaited(MemoryView.search)
    similar = _awaited(MemoryView.similar)
    context = _awaited(MemoryView.context)
    settings = _awaited(MemoryView.settings)
    history = _awaited(MemoryView.history)
    diff = _awaited(MemoryView.diff)

    def __await__(self) -> Generator[Any, None, Self]:
        yield from in_thread(self._view).__await__()
        return self

    def __repr__(self) -> str:
        return f"<async memory of {self._namespace!r}>"

    def _view(self) -> MemoryView:
        with self._finding:
            self._found = self._found or self._find()
            return self._found


class AsyncMemoryBatch(MemoryBatch):
    """For `async with`. Its methods only collect, and so are not awaited."""

    def __enter__(self) -> Self:
        raise InvalidInputError("This batch would block the event loop. Write: async with memory.batch() as batch.")

    async def __aenter__(self) -> Self:
        return super().__enter__()

    async def __aexit__(self, exception_type: object, *_: object) -> None:
        await in_thread(self.__exit__, exception_type)


class AsyncMemory(AsyncMemoryView):
    """Tasks that write at once share a commit. `sync` is the `Memory` behind it, for the classes that take one."""

    def __init__(
        self,
        store: EventStore,
        namespace: str = DEFAULT_NAMESPACE,
        *,
        actor: str | None = None,
        run: str | None = None,
        causes: Causes = (),
        probes: Probes | None = None,
        embedder: Embedder | None = None,
    ) -> None:
        memory = Memory(store, namespace, actor=actor, run=run, causes=causes, probes=probes, embedder=embedder)
        for name, probe in (probes or {}).items():
            if iscoroutinefunction(probe):
                raise InvalidInputError(f"The probe {name!r} is async. Pass a plain function: it runs in a thread.")
        super().__init__(namespace, lambda: memory)
        self._memory, self._log = memory, log_of(store)

    @property
    def sync(self) -> Memory:
        return self._memory

    put = _awaited(Memory.put)
    delete = _awaited(Memory.delete)
    add_message = _awaited(Memory.add_message)
    touch = _awaited(Memory.touch)
    record = _awaited(Memory.record)
    maintain = _awaited(Memory.maintain)
    complete_task = _awaited(Memory.complete_task)
    configure = _awaited(Memory.configure)

    def batch(
        self, *, reason: str | None = None, causes: Causes = (), idempotency_key: str | None = None
    ) -> AsyncMemoryBatch:
        return AsyncMemoryBatch(*writer_of(self._memory, reason, causes), idempotency_key)

    def follow(
        self, after: At = 0, *, stratum: str | None = None, timeout_seconds: float | None = None
    ) -> AsyncIterator[Entry]:
        """It holds no thread while it waits."""
        return awaiting(lambda: following.watch(self._log, self._namespace, after, stratum, timeout_seconds))
