"""Calls to any of LangGraph's savers or stores, so that one coroutine can serve sync and async callers alike."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.log.aio import in_thread

T = TypeVar("T")


class CopyResult(msgspec.Struct):
    """The outcome of a copy. `added` and `already_present` count checkpoints or items.

    `left_out` names what the target has changed, and so keeps: the ids of threads, or each item's namespace and key.
    """

    added: int = 0
    already_present: int = 0
    left_out: list[Any] = []


class Backend:
    """A saver or store. For an async caller it uses the async methods, or failing those the sync ones in a thread."""

    def __init__(self, backend: object, kind: type, role: str, *, is_async: bool) -> None:
        if not isinstance(backend, kind):
            raise InvalidInputError(
                f"The {role} must be a {kind.__name__}, not {type(backend).__name__}. "
                "If it came from from_conn_string, enter it with `with` first."
            )
        self._backend, self._is_async = backend, is_async

    async def call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        if self._is_async:
            with suppress(NotImplementedError):
                return await getattr(self._backend, f"a{method}")(*arguments, **keywords)
        return await self._run(lambda: getattr(self._backend, method)(*arguments, **keywords))

    async def scan(self, config: object, visit: Callable[[Any], object]) -> None:
        """Visit the checkpoints that a saver lists. It may hold its lock meanwhile, so `visit` must not call it."""
        saver: Any = self._backend
        if self._is_async:
            with suppress(NotImplementedError):
                async for saved in saver.alist(config):
                    visit(saved)
                return

        def work() -> None:
            for saved in saver.list(config):
                visit(saved)

        await self._run(work)

    async def _run(self, work: Callable[[], T]) -> T:
        if self._is_async:
            return await in_thread(work)
        try:
            return work()
        except asyncio.InvalidStateError as error:
            raise InvalidInputError(
                f"{type(self._backend).__name__} is async. In its event loop, await acopy_checkpoints or acopy_items."
            ) from error


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine whose backends are not async. It never waits, so it needs no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("A sync copy has awaited something.")
