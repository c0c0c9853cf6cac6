"""The server's metrics and its log. Neither holds stored text, a namespace, a key or a token's secret."""

import asyncio
import logging
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import TextIO

import msgspec
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_FLUSH_SECONDS = 0.05
_BUCKETS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_LOGGERS_WITHOUT_USER_TEXT = ("eventstore", "uvicorn")


class _RequestLine(msgspec.Struct):
    time: datetime
    method: str
    route: str
    status: int
    ms: float
    token_id: str | None
    level: str = "info"
    message: str = "request"


class Monitor:
    """Counts and logs the requests of one server."""

    def __init__(self, open_streams: Callable[[], int], request_log: TextIO | None) -> None:
        self._request_log, self._lines = request_log, list[_RequestLine]()
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Gauge("eventstore_open_streams", "Open feeds and exports.", registry=registry).set_function(open_streams)
        self._head = Gauge("eventstore_head_seq", "The seq of the log's last event.", registry=registry)
        requests = Counter(
            "eventstore_requests", "Answered requests.", ["method", "route", "status"], registry=registry
        )
        seconds = Histogram(
            "eventstore_request_seconds",
            "The time until a response begins.",
            ["method", "route"],
            registry=registry,
            buckets=_BUCKETS_SECONDS,
        )
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)  # `labels` takes a lock.

    def observe(self, method: str, route: str, status: int, seconds: float, token_id: str | None) -> None:
        """Record a request. `method` and `route` must be our own names, and never the client's text."""
        self._requests(method, route, status).inc()
        self._seconds(method, route).observe(seconds)
        if self._request_log:  # `logging`, with a write for each line, would add a fifth to the time of a get.
            if not self._lines:
                asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.flush)
            self._lines.append(
                _RequestLine(datetime.now(UTC), method, route, status, round(1e3 * seconds, 2), token_id)
            )

    def flush(self) -> None:
        """Write the request log's waiting lines. A log that cannot be written stops no request."""
        lines, self._lines = self._lines, []
        if self._request_log and lines:
            with suppress(OSError):
                self._request_log.write(msgspec.json.Encoder().encode_lines(lines).decode())
                self._request_log.flush()

    def metrics(self, head_seq: int) -> bytes:
        self._head.set(head_seq)
        return generate_latest(self._registry)


class JsonFormatter(logging.Formatter):
    """Formats a record as one line of JSON.

    An exception's message, and the messages of other libraries, may quote a request. So those are left out.
    """

    def format(self, record: logging.LogRecord) -> str:
        is_safe = record.name.partition(".")[0] in _LOGGERS_WITHOUT_USER_TEXT
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().strip() if is_safe else f"Logged at {record.module}:{record.lineno}.",
        }
        if record.exc_info and record.exc_info[0]:
            frames = traceback.extract_tb(record.exc_info[2])
            line["exception"] = record.exc_info[0].__name__
            line["frames"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return msgspec.json.encode(line).decode()


def log_as_json(output: TextIO) -> None:
    """Send this process's log, with its warnings, to a stream."""
    handler = logging.StreamHandler(output)
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("eventstore").setLevel(logging.INFO)
