"""The change feed, as server-sent events.

Each client reads the log from its own position, at its own pace. So nothing is queued for a slow one, and a reconnect
is only another position. One watcher follows the head, and wakes the feeds whose namespaces were written to.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import msgspec
from sse_starlette import EventSourceResponse, ServerSentEvent

from eventstore import Event, EventStoreError
from eventstore.tools.access.scoped_store import ScopedStore
from eventstore.tools.access.tokens import TOKEN_NAMESPACE
from eventstore.tools.server import results
from eventstore.tools.server.errors import http_error_of
from eventstore.tools.server.service import Service

_EVERYTHING = ""
_MAX_SEQS_PER_READ = 5000
_MAX_BYTES_PER_READ = 256 * 1024
_MAX_IDLE_SECONDS = 15  # A feed checks its token at least this often.
_RETRY_SECONDS = 1
_PAUSE_SECONDS_PER_FEED, _MAX_PAUSE_SECONDS = 0.001, 0.5  # Many feeds read less often, and then more at a time.


class Feed(msgspec.Struct):
    """What a client follows: the events that `read` gives for each range behind `position`.

    They lie under the `prefixes`, or with None, anywhere. If it `announces` its start, a client that loses the
    connection before any event can still resume.
    """

    position: int
    announces: bool
    prefixes: Sequence[str] | None
    read: Callable[[ScopedStore, int, int], Iterator[Event]]


class Feeds:
    """The open feeds of one server."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._by_prefix: dict[str, set[asyncio.Event]] = defaultdict(set)
        self._count = 0
        self._watcher: asyncio.Task[None] | None = None

    def response(self, feed: Feed, bearer: str) -> EventSourceResponse:
        return EventSourceResponse(self._messages(feed, bearer), sep="\n")

    async def _messages(self, feed: Feed, bearer: str) -> AsyncIterator[bytes]:
        yield ServerSentEvent(id=str(feed.position) if feed.announces else None, comment="open", sep="\n").encode()
        with self._subscription(feed.prefixes) as has_news:
            while True:
                has_news.clear()
                try:
                    messages, is_behind = await self._service.run("feed", "", partial(self._read, feed, bearer))
                except Exception as error:
                    yield ServerSentEvent(http_error_of(error).body().decode(), event="error", sep="\n").encode()
                    return
                if messages:
                    yield messages
                if not is_behind:
                    await asyncio.sleep(min(self._count * _PAUSE_SECONDS_PER_FEED, _MAX_PAUSE_SECONDS))
                    with suppress(TimeoutError):
                        await asyncio.wait_for(has_news.wait(), _MAX_IDLE_SECONDS)

    def _read(self, feed: Feed, bearer: str) -> tuple[bytes, bool]:
        """Return a feed's next messages, and whether the log has more already."""
        head = self._service.authenticate(bearer).seq(None)
        store = self._service.authenticate(bearer)  # Again, so that nothing from after a revocation is sent.
        until, messages = min(head, feed.position + _MAX_SEQS_PER_READ), bytearray()
        for event in feed.read(store, feed.position, until):
            data = results.to_json(event, results.Event, store).decode()
            messages += ServerSentEvent(data, id=str(event.seq), sep="\n").encode()
            if len(messages) >= _MAX_BYTES_PER_READ:
                until = event.seq
                break
        feed.position = until
        return bytes(messages), until < head

    @contextmanager
    def _subscription(self, prefixes: Sequence[str] | None) -> Iterator[asyncio.Event]:
        has_news, names = asyncio.Event(), {TOKEN_NAMESPACE, *((_EVERYTHING,) if prefixes is None else prefixes)}
        for name in names:
            self._by_prefix[name].add(has_news)
        self._count += 1
        self._watcher = self._watcher or asyncio.create_task(self._watch())
        try:
            yield has_news
        finally:
            for name in names:
                self._by_prefix[name].discard(has_news)
                if not self._by_prefix[name]:
                    del self._by_prefix[name]
            self._count -= 1
            if not self._count:
                self._watcher.cancel()
                self._watcher = None

    async def _watch(self) -> None:
        store = self._service.store
        while True:
            with suppress(EventStoreError):  # The feeds that it concerns meet it themselves, and report it.
                start = await self._service.run("feed", "", lambda: store.head.seq)
                self._wake(TOKEN_NAMESPACE)  # That is every feed, for what was written before `start`.
                async for event in store.afollow(start):
                    self._wake(event.namespace)
            self._wake(TOKEN_NAMESPACE)
            await asyncio.sleep(_RETRY_SECONDS)

    def _wake(self, namespace: str) -> None:
        """Wake the feeds of a namespace, and of all above it."""
        while True:
            for has_news in self._by_prefix.get(namespace, ()):
                has_news.set()
            if namespace == _EVERYTHING:
                return
            namespace = namespace.rpartition("/")[0]
