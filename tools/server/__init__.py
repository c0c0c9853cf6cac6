"""The network service that `eventstore serve` runs: a JSON API, a change feed and MCP. It needs the extra `server`.

A request passes through these steps:

    gate.py         checks the token, the Host, the Origin and the rate, and logs the outcome
    endpoint.py     checks the right, parses the arguments, and calls the route in a worker thread
    api/            the routes, which call the library through a `ScopedStore`
    results.py      converts the result to JSON
"""

from eventstore.util.extras import require_extra

with require_extra("server", "The server"):
    from eventstore.tools.server.app import create_app
    from eventstore.tools.server.limits import Limits

__all__ = ["Limits", "create_app"]
