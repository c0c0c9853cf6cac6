"""`Memory` for asyncio. Each call is `Memory`'s own, run in a thread, so it has the same arguments and guarantees.

A cancelled write is like one whose process was killed: it is in the log whole, maybe a moment later, or not at all.
"""

from collections.abc import AsyncIterator, Callable, Generator
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any, Self

from eventstore.errors import InvalidInputError
from eventstore.format.events import Causes
from eventstore.format.validate import DEFAULT_NAMESPACE
from eventstore.log.aio import P, T, awaited, in_thread, iterate_async
from eventstore.log.points import At, Point
from eventstore.projections.entries import changes
from eventstore.projections.entries.reader import Probes
from eventstore.projections.entries.schema import Entry
from eventstore.projections.memory.batch import MemoryBatch
from eventstore.projections.memory.memory import Memory, writer_of
from eventstore.projections.memory.view import MemoryView
from eventstore.projections.search.types import Embedder
from eventstore.store import EventStore, log_of


def _taking_async_memories(method: Callable[P, T]) -> Callable[P, T]:
    """Let a method's `include` hold async memories and views."""

    @wraps(method)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        if isinstance(include := keywords.get("include"), list | tuple):
            keywords["include"] = [each._target() if isinstance(each, AsyncMemoryView) else each for each in include]
        return method(*arguments, **keywords)

    return call


class AsyncMemoryView:
    """A `MemoryView` for asyncio, from `AsyncMemory.at()`. Its first call pins its point, and so does awaiting it."""

    def __init__(self, namespace: str, find: Callable[[], MemoryView]) -> None:
        self._namespace, self._find = namespace, find
        self._found: list[MemoryView] = []  # Of calls that race, the first wins. A lock could hang a forked child.

    @property
    def namespace(self) -> str:
        return self._namespace

    async def point(self) -> Point:
        return await in_thread(lambda: self._target().point)

    def at(self, point: At | None) -> "AsyncMemoryView":
        return AsyncMemoryView(self._namespace, lambda: self._target().at(point))

    get = awaited(MemoryView.get)
    entries = awaited(MemoryView.entries)
    messages = awaited(MemoryView.messages)
    conversations = awaited(MemoryView.conversations)
    list_conversations = awaited(MemoryView.list_conversations)
    transcript = awaited(MemoryView.transcript)
    branches = awaited(MemoryView.branches)
    tail = awaited(MemoryView.tail)
    short_term = awaited(MemoryView.short_term)
    long_term = awaited(MemoryView.long_term)
    scores = awaited(MemoryView.scores)
    departures = awaited(MemoryView.departures)
    search = awaited(MemoryView.search)
    similar = awaited(MemoryView.similar)
    context = awaited(_taking_async_memories(MemoryView.context))
    shown = awaited(MemoryView.shown)
    settings = awaited(MemoryView.settings)
    history = awaited(MemoryView.history)
    diff = awaited(MemoryView.diff)

    def __await__(self) -> Generator[Any, None, Self]:
        yield from in_thread(self._target).__await__()
        return self

    def __repr__(self) -> str:
        return f"<async memory of {self._namespace!r}>"

    def _target(self) -> MemoryView:
        if not self._found:
            self._found.append(self._find())
        return self._found[0]


class AsyncMemoryBatch(MemoryBatch):
    """A `MemoryBatch` for `async with`. Its methods only collect writes, and so are not awaited."""

    def __enter__(self) -> Self:
        raise InvalidInputError("This batch would block the event loop. Write: async with memory.batch() as batch.")

    async def __aenter__(self) -> Self:
        return super().__enter__()

    async def __aexit__(self, exception_type: object, *_: object) -> None:
        await in_thread(self.__exit__, exception_type)


class AsyncMemory(AsyncMemoryView):
    """A `Memory` for asyncio. Tasks that write at once share a commit.

    `sync` is the `Memory` behind it, for the classes that take one.
    """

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

    put = awaited(Memory.put)
    delete = awaited(Memory.delete)
    add_message = awaited(Memory.add_message)
    touch = awaited(Memory.touch)
    record = awaited(Memory.record)
    maintain = awaited(Memory.maintain)
    complete_task = awaited(Memory.complete_task)
    configure = awaited(Memory.configure)

    def batch(
        self, *, reason: str | None = None, causes: Causes = (), idempotency_key: str | None = None
    ) -> AsyncMemoryBatch:
        return AsyncMemoryBatch(*writer_of(self._memory, reason, causes), idempotency_key)

    def follow(
        self, after: At = 0, *, stratum: str | None = None, timeout_seconds: float | None = None
    ) -> AsyncIterator[Entry]:
        """Like `Memory.follow`, for `async for`. It holds no thread while it waits."""
        return iterate_async(lambda: changes.watch(self._log, self._namespace, after, stratum, timeout_seconds))
