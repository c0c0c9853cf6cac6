"""The MCP server on standard input and output, and the parts that the one over HTTP shares with it.

It uses that package's low-level server, since the high-level one would reword errors that `--graph` must keep.
"""

import asyncio
import signal
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from typing import Any

from eventstore import Embedder, EventStore, EventStoreError, Memory
from eventstore.format.validate import MAX_NAME_BYTES
from eventstore.tools.mcp.agent_tools import with_agent_tools
from eventstore.tools.mcp.graph_tools import GRAPH_TOOLS
from eventstore.tools.mcp.memory_tools import memory_tools
from eventstore.tools.mcp.shell_commands import ShellCommands
from eventstore.tools.mcp.tool import Limiter, Tool, Toolset
from eventstore.tools.reads import RunReads, TrackedMemory
from eventstore.util.extras import require_extra

with require_extra("mcp", "The MCP server"):
    from mcp import MCPError, types
    from mcp.server.context import ServerRequestContext
    from mcp.server.lowlevel import Server
    from mcp.server.stdio import stdio_server

_READ_ONLY = "This memory is read-only. Only the user can change that, by removing --read-only."
_MAX_ACTOR_CHARACTERS = MAX_NAME_BYTES // 4


class OfferedTools:
    """The tools that one client may call. With `read_only`, which says why, those that write are left out."""

    def __init__(self, toolset: Toolset, read_only: str | None, limit: Limiter | None = None) -> None:
        self._toolset, self._read_only, self._limit = toolset, read_only, limit
        self._tools = {tool.name: tool for tool in toolset.tools if not (read_only and tool.writes)}

    def definitions(self) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(map(_tool_definition, self._tools.values())))

    def call(self, memory: TrackedMemory, call: types.CallToolRequestParams) -> types.CallToolResult:
        """Run a tool. An unknown name is an error of the protocol, and not a result for the model."""
        if call.name not in self._tools:
            if self._read_only and any(tool.name == call.name for tool in self._toolset.tools):
                return error_result(self._read_only)
            names = ", ".join(self._tools)
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {call.name!r:.80}. The tools are {names}.")
        result = self._tools[call.name].call(memory, call.arguments or {}, self._limit)
        text = self._toolset.to_text(result)
        return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=result)


class McpSession:
    """One client's session.

    Its writes go to the namespace of `commands` as one `run`, and cite what it has read. `undo` is the shell command
    that reverts them. `include` names the other memories in an agent's context.
    """

    def __init__(
        self,
        store: EventStore,
        commands: ShellCommands,
        *,
        graph: bool,
        agent: bool,
        include: Sequence[str],
        read_only: bool,
        embedder: Embedder | None,
    ) -> None:
        self.run = f"mcp-{uuid.uuid4().hex[:12]}"
        self.undo = None if read_only else commands.revert(self.run)
        self._memory = partial(TrackedMemory, store, commands.namespace, RunReads(), run=self.run, embedder=embedder)
        toolset = GRAPH_TOOLS if graph else memory_tools(commands)
        if agent:
            toolset = with_agent_tools(toolset, [Memory(store, name, embedder=embedder) for name in include])
        self._instructions = toolset.instructions
        self._tools = OfferedTools(toolset, _READ_ONLY if read_only else None)
        # A model may send several calls at once and expects them to run in order. A single thread keeps that order,
        # even after a cancelled call that has already started and so keeps running.
        self._worker = ThreadPoolExecutor(1)

    def serve(self) -> None:
        """Serve until the client disconnects. Meanwhile, all other output goes to standard error."""
        # On Ctrl-C, exit at once: Python would wait for the thread that reads stdin. No acknowledged write is lost.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        try:
            with self._worker:
                asyncio.run(self._serve())
        except* BrokenPipeError:
            pass

    async def _serve(self) -> None:
        write_notice = (
            f"If the user wants to undo all that this connection wrote, give them this command to run: {self.undo}"
            if self.undo
            else "Here it is read-only, so you cannot save or remove anything."
        )
        server = make_server(f"{self._instructions} {write_notice}", self._list_tools, self._call_tool)
        async with stdio_server() as (requests, responses):
            await server.run(requests, responses, server.create_initialization_options())

    async def _list_tools(self, _: ServerRequestContext[Any], __: object) -> types.ListToolsResult:
        return self._tools.definitions()

    async def _call_tool(
        self, context: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        return await asyncio.wrap_future(self._worker.submit(self._run_tool, call, _actor(context)))

    def _run_tool(self, call: types.CallToolRequestParams, actor: str | None) -> types.CallToolResult:
        try:
            return self._tools.call(self._memory(actor=actor), call)
        except EventStoreError as error:
            return error_result(str(error))


def make_server(instructions: str, list_tools: Callable[..., Any], call_tool: Callable[..., Any]) -> Server[Any]:
    return Server(
        "eventstore",
        version=version("eventstore-memory"),
        instructions=instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def error_result(message: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=message)], is_error=True)


def _actor(context: ServerRequestContext[Any]) -> str | None:
    """Return the client's name, which is recorded as the actor of its writes."""
    client = context.session.client_params
    return (client.client_info.name[:_MAX_ACTOR_CHARACTERS] or None) if client else None


def _tool_definition(tool: Tool) -> types.Tool:
    return types.Tool(
        name=tool.name,
        title=tool.name.replace("_", " ").capitalize(),
        description=tool.description,
        input_schema=tool.input_schema,
        output_schema=tool.output_schema,
        annotations=types.ToolAnnotations(
            read_only_hint=not tool.writes,
            destructive_hint=tool.replaces or tool.removes,
            idempotent_hint=tool.removes or not tool.writes,
            open_world_hint=False,
        ),
    )
