"""The MCP server on standard input and output. This is the only module that needs the `mcp` package.

It uses that package's low-level server, since the high-level one would reword errors that `--graph` must keep.
"""

import asyncio
import signal
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from typing import Any

import msgspec

from eventstore import Embedder, EventStore, EventStoreError, Memory, ReadOnlyError
from eventstore.format.validate import MAX_NAME_BYTES
from eventstore.tools.mcp.agent_tools import agent_tools
from eventstore.tools.mcp.graph_tools import GRAPH_TOOLS
from eventstore.tools.mcp.memory_tools import memory_tools
from eventstore.tools.mcp.shell_commands import ShellCommands
from eventstore.tools.mcp.tool import Tool
from eventstore.tools.reads import RunReads, TrackedMemory
from eventstore.util.extras import require_extra

with require_extra("mcp", "The MCP server"):
    from mcp import MCPError, types
    from mcp.server.context import ServerRequestContext
    from mcp.server.lowlevel import Server
    from mcp.server.stdio import stdio_server

_MAX_ACTOR_CHARACTERS = MAX_NAME_BYTES // 4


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
        self._toolset = GRAPH_TOOLS if graph else memory_tools(commands)
        if agent:
            added = agent_tools([Memory(store, name, embedder=embedder) for name in include])
            self._toolset = msgspec.structs.replace(self._toolset, tools=[*self._toolset.tools, *added])
        self._tools = {tool.name: tool for tool in self._toolset.tools if not (read_only and tool.writes)}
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
        server: Server[Any] = Server(
            "eventstore",
            version=version("eventstore-memory"),
            instructions=f"{self._toolset.instructions} {write_notice}",
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        async with stdio_server() as (requests, responses):
            await server.run(requests, responses, server.create_initialization_options())

    async def _list_tools(self, _: ServerRequestContext[Any], __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(map(_tool_definition, self._tools.values())))

    async def _call_tool(
        self, context: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        return await asyncio.wrap_future(self._worker.submit(self._run_tool, call, _actor(context)))

    def _run_tool(self, call: types.CallToolRequestParams, actor: str | None) -> types.CallToolResult:
        try:
            result = self._find_tool(call.name).call(self._memory(actor=actor), call.arguments or {})
        except EventStoreError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        text = self._toolset.to_text(result)
        return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=result)

    def _find_tool(self, name: str) -> Tool:
        """Return a tool. An unknown name is an error of the protocol, and not a result for the model."""
        if name in self._tools:
            return self._tools[name]
        if any(tool.name == name for tool in self._toolset.tools):
            raise ReadOnlyError("This memory is read-only. Only the user can change that, by removing --read-only.")
        raise MCPError(types.INVALID_PARAMS, f"There is no tool {name!r:.80}. The tools are {', '.join(self._tools)}.")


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
