"""Commands that show a store in a browser: view and report."""

import os
import sys
from typing import TYPE_CHECKING, Any

import click

from eventstore import EventStore, check_health
from eventstore.extras import needing
from eventstore.tools.cli import options
from eventstore.tools.cli.output import escape, say
from eventstore.tools.cli.progress import progress_bar, until_ctrl_c
from eventstore.tools.cli.trust import secret_and_witness
from eventstore.tools.cli.values import read_if_given
from eventstore.urls import shown

if TYPE_CHECKING:
    from eventstore.tools.viewer.opening import Opening


@options.store_command()
@click.option("--port", metavar="N", type=click.IntRange(0, 65535), default=0, help="By default, any that is free.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@options.against_checkpoint
def view(path: str, port: int, no_browser: bool, checkpoint: str | None, public_key: str | None) -> None:
    """Look through the store's history in a browser.

    It prints an address, and on a terminal opens it. It serves this machine alone, until Ctrl-C, and writes nothing.
    Whoever has the address can read the whole store. It needs the extra viewer.

    \b
      eventstore view agent.mem
    """
    opening = _opening(path, checkpoint, public_key)
    with needing("viewer", "The viewer"):
        from eventstore.tools.viewer.serving import serve

    def announce(url: str, one_time_url: str) -> None:
        say(f"Showing {shown(path)}, read-only, until Ctrl-C:", err=True)
        click.echo(url)
        if not no_browser and sys.stdout.isatty():
            click.launch(one_time_url)

    with until_ctrl_c():
        serve(opening, port, announce, lambda warning: click.echo(escape(warning, keep_lines=True), err=True))


@options.store_command()
@options.file("-o", "--output", required=True, help="The HTML file to write.")
@options.prefix
@options.event_range
@options.signing_key
@options.against_checkpoint
def report(path: str, checkpoint: str | None, public_key: str | None, signing_key: str | None, **flags: Any) -> None:
    """Write an audit report as one HTML file.

    It has a range's changes, the store's health and a checkpoint. Exits with 1 if the store is degraded, and writes
    the report all the same. It needs the extra viewer.

    \b
      eventstore report agent.mem -o audit.html -n users/alice --since 2026-03-01
    """
    options.check_range(flags["since"], flags["after"])
    if flags["output"] == "-" or (os.path.exists(flags["output"]) and not os.path.isfile(flags["output"])):
        raise click.UsageError("--output must name a file.")
    opening = _opening(path, checkpoint, public_key)
    from eventstore.tools.viewer.report_job import Order, report_on

    with progress_bar("Verifying") as progress:
        order = Order(signing_key=read_if_given(signing_key), **flags)
        health, problem = report_on(opening, order, progress)
    if problem:
        say(f"Wrote {order.output}, with the store's health alone. {problem}")
    else:
        say(f"Wrote {order.output}. The store is {health.state}, at trust level {health.trust_level}.")
    raise click.exceptions.Exit(0 if health.ok and not problem else 1)


def _opening(path: str, checkpoint: str | None, public_key: str | None) -> "Opening":
    from eventstore.tools.viewer.opening import Opening  # It needs the extra.

    if public_key is not None and checkpoint is None:
        raise click.UsageError("--public-key is for checking a --checkpoint.")
    note, key = read_if_given(checkpoint), read_if_given(public_key)
    if note is not None:  # This refuses a file that is no checkpoint.
        check_health(EventStore.in_memory(), checkpoint=note, public_key=key)
    return Opening(path, checkpoint=note, public_key=key, **secret_and_witness())
