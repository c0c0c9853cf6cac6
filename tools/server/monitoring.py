"""The server's metrics and its log. Neither holds stored text, a namespace, a key or a token's secret."""

import logging
import sys
import traceback
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache

import msgspec
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from eventstore.tools.server.errors import logger

METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_BUCKETS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_LOGGERS_WITHOUT_USER_TEXT = ("eventstore", "uvicorn")


class Monitor:
    """Counts and logs the requests of one server."""

    def __init__(self, open_streams: Callable[[], int]) -> None:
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
        if logger.isEnabledFor(logging.INFO):
            fields = {"method": method, "route": route, "status": status, "ms": round(1000 * seconds, 2)}
            record = logger.makeRecord(logger.name, logging.INFO, "", 0, "request", (), None)
            record.fields = fields | {"token_id": token_id}
            logger.handle(record)  # `logger.info` would also walk the stack.

    def metrics(self, head_seq: int) -> bytes:
        self._head.set(head_seq)
        return generate_latest(self._registry)


class JsonFormatter(logging.Formatter):
    """Formats a record as one line of JSON.

    An exception's message, and the messages of other libraries, may quote a request. So those are left out.
    """

    def format(self, record: logging.LogRecord) -> str:
        is_safe = record.name.partition(".")[0] in _LOGGERS_WITHOUT_USER_TEXT
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().strip() if is_safe else f"Logged at {record.module}:{record.lineno}.",
            **getattr(record, "fields", {}),
        }
        if record.exc_info and record.exc_info[0]:
            frames = traceback.extract_tb(record.exc_info[2])
            line["exception"] = record.exc_info[0].__name__
            line["frames"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return msgspec.json.encode(line).decode()


def log_as_json(*, with_requests: bool) -> None:
    """Send this process's log to standard error."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("eventstore").setLevel(logging.INFO)
    logger.setLevel(logging.INFO if with_requests else logging.WARNING)
