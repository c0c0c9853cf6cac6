"""`Service`: what all the requests to one server share, and the threads in which they use the store."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, TextIO, TypeVar
from weakref import WeakValueDictionary

from eventstore import Embedder, EventStore
from eventstore.tools.access.scoped_store import ScopedStore
from eventstore.tools.access.tokens import Token, find_token
from eventstore.tools.server.errors import HttpError
from eventstore.tools.server.limits import MAX_OPEN_REQUESTS, BodyDeadlines, Limits, RateLimiter, Slots
from eventstore.tools.server.monitoring import Monitor

T = TypeVar("T")
Pool = Literal["read", "write", "commit", "slow", "feed"]

# Separate pools keep writers that wait for the lock, and long searches, from taking the threads of quick reads.
_THREADS: dict[Pool, int] = {"read": 16, "write": 64, "commit": 1, "slow": 16, "feed": 2}
_SLOW_THREADS_PER_TOKEN = 4
_CHALLENGE = {"WWW-Authenticate": "Bearer"}


class Service:
    """The store, the settings, the worker threads and the counters of one server."""

    def __init__(
        self,
        store: EventStore,
        limits: Limits,
        embedder: Embedder | None,
        signing_key: str | None,
        request_log: TextIO | None,
    ) -> None:
        self.store, self.limits, self.signing_key = store, limits, signing_key
        self.is_local = store.url is None  # A quick read then takes less time than handing it to a thread.
        self.rate = RateLimiter(limits.rate)
        self.requests = Slots("requests", MAX_OPEN_REQUESTS)
        self.streams = Slots("streams", limits.max_streams, limits.max_total_streams)
        self.monitor = Monitor(lambda: self.streams.total, request_log)
        self.body_deadlines = BodyDeadlines()
        self._just_found: dict[str, Token] = {}
        self._embedder = embedder
        self._pools = {name: ThreadPoolExecutor(size, f"eventstore-{name}") for name, size in _THREADS.items()}
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def authenticate(self, text: str) -> ScopedStore:
        """Return the store as a token may use it, or refuse. It blocks on a shared log."""
        if not text:
            raise HttpError(401, "Send a token in the header `Authorization: Bearer TOKEN`.", _CHALLENGE)
        if (token := find_token(self.store, text)) is None:
            raise HttpError(401, "The token is unknown, expired or revoked.", _CHALLENGE)
        return ScopedStore(self.store, token, self._embedder)

    async def aauthenticate(self, text: str) -> ScopedStore:
        """`authenticate` for the event loop."""
        return self.authenticate(text) if self.is_local else await self.run("read", "", lambda: self.authenticate(text))

    async def authenticate_arrival(self, text: str) -> ScopedStore:
        """`aauthenticate` for a request that has just arrived. Those that arrive together share a token's lookup.

        The event loop runs its callbacks in order. So a request that runs before the lookup is forgotten was already
        waiting when it was made, and none that is sent after a revocation can share one from before.
        """
        if token := self._just_found.get(text):
            return ScopedStore(self.store, token, self._embedder)
        store = await self.aauthenticate(text)
        if self.is_local:  # Otherwise, more requests have arrived during the lookup.
            self._just_found[text] = store.token
            asyncio.get_running_loop().call_soon(self._just_found.pop, text)
        return store

    async def run(self, pool: Pool, token_id: str, work: Callable[[], T]) -> T:
        """Run blocking work in a thread. No token can take all the threads for slow work."""
        loop = asyncio.get_running_loop()
        if pool != "slow":
            return await loop.run_in_executor(self._pools[pool], work)
        async with self._turns.setdefault(token_id, asyncio.Semaphore(_SLOW_THREADS_PER_TOKEN)):
            return await loop.run_in_executor(self._pools[pool], work)

    def close(self) -> None:
        """Wait for the work that has begun. The store stays open."""
        for pool in self._pools.values():
            pool.shutdown(cancel_futures=True)
