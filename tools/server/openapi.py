"""Describes the routes in OpenAPI 3.1."""

import inspect
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from eventstore.tools.server import results
from eventstore.tools.server.errors import JSON, Error
from eventstore.tools.server.route import Route

LIVENESS, READINESS, DESCRIPTION = "/livez", "/readyz", "/openapi.json"

_SCHEMAS = "#/components/schemas/"
_PROBES = {
    LIVENESS: ("liveness", "Answer if the process is running."),
    READINESS: ("readiness", "Answer with 200 if the store can be read, and otherwise with 503."),
}
_IDEMPOTENCY_KEY = "Idempotency-Key", "A retry with the same key and arguments returns the first result."
_LAST_EVENT_ID = "Last-Event-ID", "The id of the last event received. It takes the place of `after`."


def describe(routes: Sequence[Route]) -> dict[str, Any]:
    kinds = [Error, results.Status, *(route.arguments for route in routes), *filter(None, (r.result for r in routes))]
    references, schemas = msgspec.json.schema_components(
        kinds, schema_hook=results.SCHEMAS.__getitem__, ref_template=_SCHEMAS + "{name}"
    )
    schema_of = dict(zip(kinds, references, strict=True))
    error = {"default": _response("An error.", {JSON: schema_of[Error]})}
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        operation = _operation(route, schema_of, schemas)
        operation["responses"] |= error
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    for path, (name, summary) in _PROBES.items():
        responses = {"200": _response("All is well.", {JSON: schema_of[results.Status]})} | error
        paths[path] = {"get": {"operationId": name, "summary": summary, "security": [], "responses": responses}}
    queries = {route.arguments.__name__ for route in routes if not route.has_body}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "eventstore",
            "version": version("eventstore-memory"),
            "description": "Memory for AI agents that can be replayed, audited and trusted. MCP is at `/mcp`.",
        },
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": {name: _without_defaults(schema) for name, schema in schemas.items() if name not in queries},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, schema_of: dict[Any, Any], schemas: dict[str, Any]) -> dict[str, Any]:
    summary, _, details = str(inspect.getdoc(route.handler)).partition("\n\n")
    right = f"Needs the right `{route.right}`." if route.right else "Takes any token."
    content = {
        kind: schema_of.get(route.result, {} if kind == JSON else {"type": "string"}) for kind in route.media_types
    }
    headers = [_IDEMPOTENCY_KEY] if route.takes_idempotency_key else []
    headers += [_LAST_EVENT_ID] if "text/event-stream" in route.media_types else []
    operation: dict[str, Any] = {
        "operationId": route.handler.__name__,
        "summary": summary,
        "description": " ".join([*details.split(), right]),
        "parameters": [
            {"name": name, "in": "header", "description": text, "schema": {"type": "string"}} for name, text in headers
        ],
        "responses": {"200": _response("The result.", content)},
    }
    if route.has_body:
        operation["requestBody"] = {"required": True, "content": {JSON: {"schema": schema_of[route.arguments]}}}
    else:
        query = _without_defaults(schemas[route.arguments.__name__])
        operation["parameters"] += [
            _parameter(name, schema, name in query["required"]) for name, schema in query["properties"].items()
        ]
    return operation


def _parameter(name: str, schema: dict[str, Any], is_required: bool) -> dict[str, Any]:
    """Describe a query parameter. It cannot be null, since it is left out instead."""
    options = [option for option in schema.get("anyOf", [schema]) if option != {"type": "null"}]
    described = {"description": schema["description"]} if "description" in schema else {}
    plain = options[0] if len(options) == 1 else {"anyOf": options}
    return {"name": name, "in": "query", "required": is_required, "schema": plain} | described


def _response(description: str, content: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {kind: {"schema": schema} for kind, schema in content.items()}}


def _without_defaults(schema: dict[str, Any]) -> dict[str, Any]:
    """Move a schema's defaults into its descriptions, since client generators make a field with a default required."""
    properties = {}
    for name, field in schema["properties"].items():
        properties[name] = {key: value for key, value in field.items() if key != "default"}
        if field.get("default"):
            default = msgspec.json.encode(field["default"]).decode()
            properties[name]["description"] = f"{field.get('description', '')} By default, {default}.".strip()
    return schema | {"properties": properties}
