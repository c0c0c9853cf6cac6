"""The command that serves a memory to an MCP client."""

import os
import sys

import click

from eventstore.names import check_writable_namespace
from eventstore.store import check_path
from eventstore.tools.cli import options
from eventstore.tools.cli.opening import open_store
from eventstore.tools.cli.output import say
from eventstore.tools.mcp.commands import Commands
from eventstore.urls import is_url, shown


@options.store_command()
@options.namespace
@click.option("--read-only", is_flag=True, help="Offer only the tools that read.")
@click.option("--graph", is_flag=True, help="Offer instead the nine tools of the reference memory server.")
@options.embedder
def mcp(path: str, namespace: str, read_only: bool, graph: bool, semantic: bool, model: str | None) -> None:
    """Serve one memory to an MCP client.

    The client starts this command, and talks to it on standard input and output. Creates the store if there is none,
    unless --read-only. It needs the extra mcp.

    \b
      eventstore mcp agent.mem -n users/alice
    """
    if graph and (semantic or model is not None):
        raise click.UsageError("--graph searches for exact text, and goes with neither --semantic nor --model.")
    commands = Commands(
        _program(),
        shown(path) if is_url(path) else check_path(path),
        check_writable_namespace(namespace),
        _trust_flags(),
    )
    from eventstore.tools.mcp.server import Connection  # It needs the extra, and takes a second to load.

    embedder = options.load_embedder(semantic, model)
    with open_store(path, readonly=read_only) as store:
        connection = Connection(store, commands, graph=graph, read_only=read_only, embedder=embedder)
        terms = f"as run {connection.run}. To undo its writes: {connection.undo}" if connection.undo else "read-only."
        say(f"Serving {namespace} in {store.url or store.path}, {terms}", err=True)
        connection.serve()


def _program() -> str:
    """A client often starts it from a virtual environment, which the user's shell does not search."""
    return os.path.abspath(sys.argv[0]) if os.path.basename(sys.argv[0]) == "eventstore" else "eventstore"


def _trust_flags() -> list[tuple[str, str]]:
    kept = click.get_current_context().meta
    if kept["secret_file"] == "-":
        raise click.UsageError("Standard input carries the protocol, and cannot hold the secret too.")
    files = {"secret-file": kept["secret_file"], "witness": kept["witness"]}
    return [(flag, check_path(file)) for flag, file in files.items() if file]
