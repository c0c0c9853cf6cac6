"""The limits on what one request and one token may use, and the counters that enforce them."""

import asyncio
import math
import time

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.tools.server.errors import HttpError

MAX_OPEN_REQUESTS = 256  # of one token, apart from its streams
BODY_TIMEOUT_SECONDS = 60

_BURST_SECONDS = 2


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """The server's limits. `rate` is in requests a second, and 0 turns it off.

    `rate` and `max_streams` apply to each token, in each server. Feeds and exports are streams.
    """

    max_body_bytes: int = 4 * 1024 * 1024
    max_batch: int = 1000
    max_query_characters: int = 4096
    max_page: int = 1000
    rate: float = 1000
    max_streams: int = 256
    max_total_streams: int = 4096

    def __post_init__(self) -> None:
        for name, value in msgspec.structs.asdict(self).items():
            least = 0 if name == "rate" else 1
            if not isinstance(value, int | float) or not least <= value < math.inf:
                raise InvalidInputError(f"{name} must be a number of at least {least}, not {value!r:.40}.")


def require_within(size: int, limit: int, what: str, unit: str, status: int = 400) -> None:
    if size > limit:
        raise HttpError(status, f"{what} has {size:,} {unit}, and this server's limit is {limit:,}.")


class RateLimiter:
    """A token bucket for each bearer token, which holds two seconds' worth of requests. Only the event loop uses it."""

    def __init__(self, rate: float) -> None:
        self._rate, self._capacity = rate, max(1.0, _BURST_SECONDS * rate)
        self._buckets: dict[str, tuple[float, float]] = {}  # what was left in each, and when

    def admit(self, token_id: str) -> None:
        if not self._rate:
            return
        now = time.monotonic()
        left, then = self._buckets.get(token_id, (self._capacity, now))
        left = min(self._capacity, left + (now - then) * self._rate)
        if left < 1:
            retry = {"Retry-After": str(math.ceil((1 - left) / self._rate))}
            raise HttpError(429, f"This token may make {self._rate:g} requests a second.", retry)
        self._buckets[token_id] = left - 1, now


class BodyDeadlines:
    """Ends the reading of bodies that take too long. They share a timer, since nearly all are complete at once."""

    def __init__(self) -> None:
        self._deadlines: dict[asyncio.Timeout, float] = {}
        self._timer: asyncio.TimerHandle | None = None

    def watch(self, timeout: asyncio.Timeout) -> None:
        """Give a deadline to a timeout that has been entered. `forget` it before it is left."""
        loop = asyncio.get_running_loop()
        self._deadlines[timeout] = deadline = loop.time() + BODY_TIMEOUT_SECONDS
        self._timer = self._timer or loop.call_at(deadline, self._start_own_timers)

    def forget(self, timeout: asyncio.Timeout) -> None:
        self._deadlines.pop(timeout, None)

    def _start_own_timers(self) -> None:
        deadlines, self._deadlines, self._timer = self._deadlines, {}, None
        for timeout, deadline in deadlines.items():
            timeout.reschedule(deadline)


class Slots:
    """Counts what each token has open, and refuses more than a limit. Only the event loop uses it."""

    def __init__(self, what: str, per_token: int, in_all: float = math.inf) -> None:
        self.total = 0
        self._what, self._per_token, self._in_all = what, per_token, in_all
        self._taken = dict[str, int]()

    def take(self, token_id: str) -> None:
        taken = self._taken.get(token_id, 0)
        if taken >= self._per_token:
            raise HttpError(429, f"This token has {self._per_token:,} open {self._what}, which is its limit.")
        if self.total >= self._in_all:
            raise HttpError(429, f"This server has {self.total:,} open {self._what}, which is its limit.")
        self._taken[token_id] = taken + 1
        self.total += 1

    def release(self, token_id: str) -> None:
        self._taken[token_id] -= 1
        self.total -= 1
