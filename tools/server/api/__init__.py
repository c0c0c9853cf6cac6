"""The routes of the JSON API, version 1. The docstrings of the handlers and their arguments are its description."""

from eventstore.tools.server.api import audit, entries, events, messages, operations, recall

ROUTES = [*entries.routes, *messages.routes, *recall.routes, *audit.routes, *events.routes, *operations.routes]
