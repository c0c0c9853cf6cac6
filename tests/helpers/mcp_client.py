"""A real MCP client of a server process, for tests that are not async."""

import json
import os
import uuid
from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, stdio_client
from mcp.types import Implementation

from eventstore import Memory
from eventstore.tools.reads import RunReads, TrackedMemory
from support import COMMAND, PATIENCE_SECONDS


class Session:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client
        self.tools = {tool.name: tool for tool in portal.call(client.list_tools).tools}

    def send(self, tool, arguments):
        """Return a future of the whole result. The client checks a result against the tool's output schema."""
        return self.portal.start_task_soon(self.client.call_tool, tool, arguments)

    def call(self, tool, **arguments):
        return content(self.send(tool, arguments))

    def refusal(self, tool, **arguments):
        result = self.send(tool, arguments).result()
        assert result.is_error, result
        return result.content[0].text

    def answer(self, tool, arguments):
        """All that a client can see of a call."""
        result = self.send(tool, arguments).result()
        return result.is_error, [block.text for block in result.content], json.dumps(result.structured_content)


def content(future):
    result = future.result()
    assert not result.is_error, result.content
    return result.structured_content


@contextmanager
def connected(command, *, name="desk", mode="auto", log=os.devnull, **process):
    server = StdioServerParameters(command=command[0], args=list(map(str, command[1:])), **process)
    with open(log, "w") as errors, start_blocking_portal() as portal:
        client = Client(
            stdio_client(server, errors),
            client_info=Implementation(name=name, version="1"),
            mode=mode,
            read_timeout_seconds=PATIENCE_SECONDS,
        )
        with portal.wrap_async_context_manager(client):
            yield Session(portal, client)


def serving(path, *flags, **options):
    return connected([COMMAND, "mcp", path, *flags], **options)


def caller(store, tools):
    """One connection to users/alice in this process, for tests that need many connections or many calls."""
    memory = TrackedMemory(store, "users/alice", RunReads(), actor="desk", run=uuid.uuid4().hex)
    return lambda name, /, **arguments: next(tool for tool in tools if tool.name == name).call(memory, arguments)


def emptied(store):
    """A server takes a second to start, so tests share one, and erase its memory. It must go on working."""
    store.erase("users")
    return Memory(store, "users/alice")
