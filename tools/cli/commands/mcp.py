"""The command that serves a memory to an MCP client."""

import os
import sys

import click

from eventstore import Memory
from eventstore.format.validate import check_writable_namespace
from eventstore.location import check_path
from eventstore.tools.cli import options
from eventstore.tools.cli.open_store import open_store
from eventstore.tools.cli.output import print_line
from eventstore.tools.mcp.shell_commands import ShellCommands
from eventstore.util.temporary import suspend_temporary_scope
from eventstore.util.urls import is_url, redact_location


@options.store_command()
@options.namespace
@click.option("--read-only", is_flag=True, help="Offer only the tools that read.")
@click.option("--graph", is_flag=True, help="Offer the reference memory server's nine tools instead.")
@click.option("--agent", is_flag=True, help="Also offer tools for messages, the context, receipts and learning.")
@click.option(
    "--include",
    metavar="NAME",
    multiple=True,
    help="With --agent, add this namespace's entries and hits to each context. Can be repeated.",
)
@options.embedder_flags
def mcp(
    path: str,
    namespace: str,
    read_only: bool,
    graph: bool,
    agent: bool,
    include: tuple[str, ...],
    semantic: bool,
    model: str | None,
) -> None:
    """Serve one memory to an MCP client.

    The client starts this command, and communicates over standard input and output. Creates the store if there is none,
    unless --read-only is given. Requires the mcp extra.

    \b
      eventstore mcp agent.mem -n users/alice
    """
    if graph and (semantic or model is not None):
        raise click.UsageError("--graph does not search by meaning, so it cannot be used with --semantic or --model.")
    if graph and agent:
        raise click.UsageError("--graph offers only the reference server's tools, so it cannot be used with --agent.")
    if include and not agent:
        raise click.UsageError("--include adds memories to the context tool, so it needs --agent.")
    include = tuple(dict.fromkeys(map(check_writable_namespace, include)))
    commands = ShellCommands(
        _program_path(),
        redact_location(path) if is_url(path) else check_path(path),
        check_writable_namespace(namespace),
        _secret_and_witness_flags(),
    )
    from eventstore.tools.mcp.server import McpSession  # It needs the extra, and takes a second to load.

    embedder = options.load_embedder(semantic, model)
    with suspend_temporary_scope(), open_store(path, readonly=read_only) as store:
        connection = McpSession(
            store, commands, graph=graph, agent=agent, include=include, read_only=read_only, embedder=embedder
        )
        mode = f"as run {connection.run}. To undo its writes: {connection.undo}" if connection.undo else "read-only."
        print_line(f"Serving {namespace} in {store.url or store.path}, {mode}", err=True)
        for name in include:  # It may be a typing mistake, or a memory that others have yet to fill.
            if not Memory(store, name).history(limit=1):
                print_line(f"The included namespace {name} has no entries yet.", err=True)
        connection.serve()


def _program_path() -> str:
    """Return how to run this program from a shell. Clients often start it from a virtual environment not on PATH."""
    return os.path.abspath(sys.argv[0]) if os.path.basename(sys.argv[0]) == "eventstore" else "eventstore"


def _secret_and_witness_flags() -> list[tuple[str, str]]:
    """Return the --secret-file and --witness flags, to repeat in the commands that the server suggests."""
    meta = click.get_current_context().meta
    if meta["secret_file"] == "-":
        raise click.UsageError("Standard input carries the protocol, and cannot hold the secret too.")
    files = {"secret-file": meta["secret_file"], "witness": meta["witness"]}
    return [(flag, check_path(file)) for flag, file in files.items() if file]
