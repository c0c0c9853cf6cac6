"""Access control and security headers for the viewer."""

import secrets

from starlette.datastructures import MutableHeaders, QueryParams
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'none'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cache-Control": "no-store",  # A browser's cache would keep what is erased later.
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_FORBIDDEN_MESSAGE = (
    "This address lacks the viewer's token, which changes at each start. Use the one that `eventstore view` printed."
)


class SecurityMiddleware:
    """Requires a loopback Host header and the token, and adds the security headers to every response.

    The token is in every URL and not in a cookie, because a browser would send a cookie to every other port of this
    host too. The `ticket` can be exchanged for the token once. It is used to start the browser, whose command line
    other users can read.
    """

    def __init__(self, app: ASGIApp, token: str, ticket: str | None) -> None:
        self._app = app
        self._token = token
        self._ticket = ticket
        self._check_host = TrustedHostMiddleware(self._check_token, ["127.0.0.1", "localhost"], www_redirect=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await self._check_host(scope, receive, send_with_headers)

    async def _check_token(self, scope: Scope, receive: Receive, send: Send) -> None:
        query, handler = QueryParams(scope["query_string"]), self._app
        if self._ticket and _matches(query.get("ticket"), self._ticket):
            self._ticket, handler = None, RedirectResponse(f"/?token={self._token}")
        elif not _matches(query.get("token"), self._token):
            handler = PlainTextResponse(_FORBIDDEN_MESSAGE, 403)
        await handler(scope, receive, send)


def _matches(given: str | None, secret: str) -> bool:
    return secrets.compare_digest((given or "").encode(), secret.encode())
