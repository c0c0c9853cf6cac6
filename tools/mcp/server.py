"""One connection on standard input and output. This is the only module that needs the `mcp` package.

It uses that package's low-level server: the high-level one would reword the errors that `--graph` must keep.
"""

import asyncio
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from typing import Any

from eventstore import Embedder, EventStore, EventStoreError, InvalidInputError, Memory, ReadOnlyError
from eventstore.extras import needing
from eventstore.names import MAX_NAME_BYTES
from eventstore.tools.mcp.commands import Commands
from eventstore.tools.mcp.graph_tools import GRAPH_TOOLS
from eventstore.tools.mcp.memory_tools import memory_tools
from eventstore.tools.mcp.tool import Tool

with needing("mcp", "The MCP server"):
    from mcp import types
    from mcp.server.context import ServerRequestContext
    from mcp.server.lowlevel import Server
    from mcp.server.stdio import stdio_server

_MOST_ACTOR_CHARACTERS = MAX_NAME_BYTES // 4


class Connection:
    """All its writes go to the namespace of `commands`, as one `run`, which the command `undo` reverts."""

    def __init__(
        self, store: EventStore, commands: Commands, *, graph: bool, read_only: bool, embedder: Embedder | None
    ) -> None:
        self.run = f"mcp-{uuid.uuid4().hex[:12]}"
        self.undo = None if read_only else commands.revert(self.run)
        self._memory = partial(Memory, store, commands.namespace, run=self.run, embedder=embedder)
        self._toolset = GRAPH_TOOLS if graph else memory_tools(commands)
        self._offered = {tool.name: tool for tool in self._toolset.tools if not (read_only and tool.writes)}
        # A model sends several calls at once, and means them in order. One thread keeps that order, also behind a
        # cancelled call that has begun and so runs on.
        self._worker = ThreadPoolExecutor(1)

    def serve(self) -> None:
        """Answer until the client hangs up. Meanwhile, all else that is printed goes to standard error."""
        # Python would first wait for the thread that reads standard input. A kill loses no acknowledged write.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        try:
            with self._worker:
                asyncio.run(self._serve())
        except* BrokenPipeError:
            pass

    async def _serve(self) -> None:
        terms = (
            f"If the user wants to undo all that this connection wrote, give them this command to run: {self.undo}"
            if self.undo
            else "Here it is read-only, so you cannot save or remove anything."
        )
        server: Server[Any] = Server(
            "eventstore",
            version=version("eventstore-memory"),
            instructions=f"{self._toolset.instructions} {terms}",
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        async with stdio_server() as (requests, answers):
            await server.run(requests, answers, server.create_initialization_options())

    async def _list_tools(self, _: ServerRequestContext[Any], __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(map(_described, self._offered.values())))

    async def _call_tool(
        self, context: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        return await asyncio.wrap_future(self._worker.submit(self._answer, call, _actor(context)))

    def _answer(self, call: types.CallToolRequestParams, actor: str | None) -> types.CallToolResult:
        try:
            result = self._tool(call.name).call(self._memory(actor=actor), call.arguments or {})
        except EventStoreError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        text = self._toolset.show(result)
        return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=result)

    def _tool(self, name: str) -> Tool:
        if name in self._offered:
            return self._offered[name]
        if any(tool.name == name for tool in self._toolset.tools):
            raise ReadOnlyError("This memory is read-only. Only the user can change that, by removing --read-only.")
        raise InvalidInputError(f"There is no tool {name!r:.80}. The tools are {', '.join(self._offered)}.")


def _actor(context: ServerRequestContext[Any]) -> str | None:
    client = context.session.client_params
    return (client.client_info.name[:_MOST_ACTOR_CHARACTERS] or None) if client else None


def _described(tool: Tool) -> types.Tool:
    return types.Tool(
        name=tool.name,
        title=tool.name.replace("_", " ").capitalize(),
        description=tool.description,
        input_schema=tool.input_schema,
        output_schema=tool.output_schema,
        annotations=types.ToolAnnotations(
            read_only_hint=not tool.writes,
            destructive_hint=tool.removes,
            idempotent_hint=tool.removes or not tool.writes,
            open_world_hint=False,
        ),
    )
