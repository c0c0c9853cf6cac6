"""Routes about a token, its namespaces, and the store as a whole."""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta

from eventstore import ForbiddenError, HealthReport, Point
from eventstore.tools.access import Token
from eventstore.tools.access.tokens import AUDIT, READ
from eventstore.tools.exporters import export_content
from eventstore.tools.server import results
from eventstore.tools.server.arguments import Arguments, AtPoint
from eventstore.tools.server.errors import JSON
from eventstore.tools.server.monitoring import METRICS_TYPE
from eventstore.tools.server.paging import Paged, page, page_of
from eventstore.tools.server.route import Call, Download, Routes, always

routes = Routes()

_EXPORT_TYPES = {"json": JSON, "markdown": "text/markdown", "csv": "text/csv"}


class NoArguments(Arguments):
    pass


class ListNamespaces(Paged, kw_only=True):
    namespace: Annotated[str | None, Meta(description="Only it and those under it. By default, the whole scope.")] = (
        None
    )


class Export(AtPoint, kw_only=True):
    format: Literal["json", "markdown", "csv"] = "json"
    history: Annotated[bool, Meta(description="Every version, delete and revert, and not only the state.")] = False


class CheckHealth(Arguments, kw_only=True):
    chain_only: Annotated[bool, Meta(description="Check only hashes, links and seals, which is faster.")] = False


@routes.add("GET", "/v1/token", None, results.Token, is_quick=always)
def get_token(call: Call, arguments: NoArguments) -> Token:
    """Describe the token of this request."""
    return call.store.token


@routes.add("GET", "/v1/namespaces", READ, page_of(str), pool="slow")
def list_namespaces(call: Call, arguments: ListNamespaces) -> bytes:
    """List the namespaces that have events, by name."""

    def after(point: Point, last: str | None) -> Iterator[tuple[str, str]]:
        return ((name, name) for name in call.store.namespaces(arguments.namespace, point) if name > (last or ""))

    return page(call, arguments, str, str, after)


@routes.add("GET", "/v1/export", READ, None, pool="slow", media_types=tuple(_EXPORT_TYPES.values()), is_stream=True)
def export(call: Call, arguments: Export) -> Download:
    """Download a namespace with all under it, as `eventstore export` writes it.

    If the export fails after it has begun, as when events are erased meanwhile, the connection is cut.
    """
    view = call.store.memory(arguments.namespace).at(arguments.at)
    chunks, _ = export_content(view, arguments.format, arguments.history, None, None)
    return Download(chunks, _EXPORT_TYPES[arguments.format])


@routes.add("GET", "/v1/health", AUDIT, results.HealthReport, pool="slow")
def check_health(call: Call, arguments: CheckHealth) -> HealthReport:
    """Check every event of the store. The token must have all namespaces."""
    return call.store.health(chain_only=arguments.chain_only)


@routes.add("GET", "/metrics", AUDIT, None, media_types=("text/plain",))
def get_metrics(call: Call, arguments: NoArguments) -> Download:
    """Get this server's metrics, for Prometheus. The token must have all namespaces, or none."""
    if call.store.token.namespaces:
        raise ForbiddenError("Metrics are of the whole server, so they need a token for all namespaces, or for none.")
    return Download([call.metrics(call.store.seq(None))], METRICS_TYPE)
