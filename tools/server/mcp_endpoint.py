"""MCP over streamable HTTP. It keeps no sessions, so any server of a store can answer any request.

The token's first namespace is the memory, and its others are included in each context.
"""

import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Message, Receive, Scope, Send

from eventstore.tools.access.scoped_store import ScopedStore
from eventstore.tools.access.tokens import READ, WRITE
from eventstore.tools.mcp.agent_tools import with_agent_tools
from eventstore.tools.mcp.memory_tools import memory_tools
from eventstore.tools.mcp.server import OfferedTools, error_result, make_server
from eventstore.tools.reads import RunReads
from eventstore.tools.server.arguments import require_limits
from eventstore.tools.server.endpoint import method_not_allowed, read_body
from eventstore.tools.server.errors import http_error_of
from eventstore.tools.server.gate import STORE
from eventstore.tools.server.limits import require_within
from eventstore.tools.server.service import Service

PATH = "/mcp"

_IDLE_SECONDS, _MAX_RUN_SECONDS = 30 * 60, 24 * 3600
_READ_ONLY = "This memory is read-only, since the token lacks the right 'write'."


class _Run:
    """One token's calls, from a pause to the next. Its writes cite what it has read."""

    def __init__(self, now: float) -> None:
        self.name, self.reads = f"mcp-{uuid.uuid4().hex[:12]}", RunReads()
        self.started = self.last_call = now

    def has_ended(self, now: float) -> bool:
        return now - self.last_call > _IDLE_SECONDS or now - self.started > _MAX_RUN_SECONDS


class McpEndpoint:
    """The ASGI application of `/mcp`."""

    def __init__(self, service: Service) -> None:
        self._service, self._toolset = service, memory_tools(None)
        self._runs: dict[str, _Run] = {}  # by token, the least recently used first
        self._manager = StreamableHTTPSessionManager(
            make_server(self._toolset.instructions, self._list_tools, self._call_tool),
            json_response=True,
            stateless=True,
            max_request_body_size=service.limits.max_body_bytes,
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._manager.run():
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        store: ScopedStore = scope[STORE]
        if scope["method"] != "POST":
            raise method_not_allowed("POST")
        store.require(READ)
        store.namespace(None)
        self._service.requests.take(store.token.id)
        try:
            unread = [await read_body(scope, receive, self._service)]

            async def replay() -> Message:
                return {"type": "http.request", "body": unread.pop()} if unread else await receive()

            await self._manager.handle_request(scope, replay, send)
        finally:
            self._service.requests.release(store.token.id)

    async def _list_tools(self, context: ServerRequestContext[Any], _: object) -> types.ListToolsResult:
        store = _store_of(context)
        return await self._service.run("read", store.token.id, self._tools_of(store).definitions)

    async def _call_tool(
        self, context: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        service, store = self._service, _store_of(context)
        run = self._run_of(store.token.id)
        try:
            memory, tools = store.tracked_memory(run.reads, run.name), self._tools_of(store)
            return await service.run("slow", store.token.id, lambda: tools.call(memory, call))
        except MCPError:
            raise
        except Exception as error:
            return error_result(str(http_error_of(error)))

    def _tools_of(self, store: ScopedStore) -> OfferedTools:
        included = [store.memory(name) for name in (store.token.namespaces or [])[1:]]
        toolset = with_agent_tools(self._toolset, included)
        return OfferedTools(toolset, None if WRITE in store.token.rights else _READ_ONLY, self._within_limits)

    def _within_limits(self, arguments: msgspec.Struct) -> msgspec.Struct:
        """Apply the API's limits. A page is shortened instead of refused, since a tool's schema offers a longer one."""
        limits = self._service.limits
        if getattr(arguments, "limit", 0) > limits.max_page:
            arguments = msgspec.structs.replace(arguments, limit=limits.max_page)
        require_limits(arguments, limits)
        require_within(len(getattr(arguments, "facts", ())), limits.max_batch, "`facts`", "items")
        return arguments

    def _run_of(self, token_id: str) -> _Run:
        now, runs = time.monotonic(), self._runs
        run = runs.pop(token_id, None)
        while runs and runs[oldest := next(iter(runs))].has_ended(now):
            del runs[oldest]
        run = runs[token_id] = _Run(now) if run is None or run.has_ended(now) else run
        run.last_call = now
        return run


def _store_of(context: ServerRequestContext[Any]) -> ScopedStore:
    assert context.request is not None
    store: ScopedStore = context.request.scope[STORE]
    return store
