"""The one shape of every error that the server returns, and the status for each of the library's errors."""

import logging
from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta
from starlette.responses import Response

from eventstore import errors

JSON = "application/json"
CODES = {
    400: "invalid_input",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    408: "timeout",
    409: "conflict",
    413: "too_large",
    421: "unknown_host",
    429: "too_many_requests",
    500: "internal",
    503: "unavailable",
}

logger = logging.getLogger("eventstore.server")

_RETRY_SOON = {"Retry-After": "1"}
_CLIENT_ERRORS: dict[type[Exception], int] = {
    errors.InvalidInputError: 400,
    errors.ForbiddenError: 403,
    errors.NotAWriterError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
}
# The library's own messages for these may name a file, a database or another user's event. They go to the log instead.
_SERVER_ERRORS: dict[type[Exception], tuple[int, str, str]] = {
    errors.ReadOnlyError: (403, "read_only", "This server's store takes no writes."),
    errors.IntegrityError: (500, "damaged", "The store is damaged. Its operator can repair it from a backup."),
    errors.NewerFormatError: (500, "newer_format", "A later release wrote this data. The server needs an upgrade."),
    errors.InDoubtError: (
        503,
        "in_doubt",
        "It is not known whether the write took effect. Read to find out, or repeat it with its Idempotency-Key.",
    ),
    errors.LockTimeoutError: (503, "busy", "Another writer holds the store, so nothing was written. Try again."),
    errors.EventStoreError: (503, "unavailable", "The store cannot be used now. The server's log has the cause."),
}


class Problem(msgspec.Struct):
    code: Annotated[str, Meta(description="A stable name for the kind of error.")]
    message: Annotated[str, Meta(description="The cause, for people. Its wording may change.")]


class Error(msgspec.Struct):
    """The body of every response with a status of 400 or more."""

    error: Problem


class HttpError(Exception):
    """A refusal, with its status and a message that the client may see."""

    def __init__(
        self, status: int, message: str, headers: Mapping[str, str] | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code = status, code or CODES[status]
        self.headers = headers or (_RETRY_SOON if status in (429, 503) else None)

    def body(self) -> bytes:
        message = str(self).encode(errors="backslashreplace").decode()
        return msgspec.json.encode(Error(Problem(self.code, message)))

    def response(self) -> Response:
        return Response(self.body(), self.status, self.headers, JSON)


def http_error_of(error: Exception) -> HttpError:
    """Return what a client is told about an exception. What it is not told is logged."""
    if isinstance(error, HttpError):
        return error
    for kind in type(error).__mro__:
        if kind in _CLIENT_ERRORS:
            return HttpError(_CLIENT_ERRORS[kind], str(error))
        if kind in _SERVER_ERRORS:
            status, code, message = _SERVER_ERRORS[kind]
            logger.error("%s: %s", type(error).__name__, error)
            return HttpError(status, message, code=code)
    logger.error("A request failed unexpectedly.", exc_info=error)
    return HttpError(500, "The server failed unexpectedly. Its log has the place.")
