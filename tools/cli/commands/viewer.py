"""Commands that show a store in a browser: view and report."""

import os
import sys
from typing import TYPE_CHECKING, Any

import click

from eventstore import EventStore, check_health
from eventstore.store import address_of
from eventstore.tools.cli import options
from eventstore.tools.cli.options import secret_and_witness
from eventstore.tools.cli.output import escape, print_line
from eventstore.tools.cli.progress import progress_bar, until_ctrl_c
from eventstore.tools.cli.values import read_if_given
from eventstore.tools.present.health import advice
from eventstore.util.advice import RESTORE_LOST
from eventstore.util.extras import require_extra
from eventstore.util.urls import Url, redact_location

if TYPE_CHECKING:
    from eventstore.tools.viewer.store_spec import StoreSpec


@options.store_command()
@click.option(
    "--port",
    metavar="N",
    type=click.IntRange(0, 65535),
    default=0,
    help="The port to listen on. By default, a free one.",
)
@click.option("--no-browser", is_flag=True, help="Print the address without opening a browser.")
@options.checkpoint_flags
def view(path: str, port: int, no_browser: bool, checkpoint: str | None, public_key: str | None) -> None:
    """Browse the store's history in a web browser.

    Prints an address, and opens it if run in a terminal. The server is read-only, accepts only local connections and
    runs until Ctrl-C. Anyone with the address can read the whole store. Needs the viewer extra.

    \b
      eventstore view agent.mem
    """
    spec = _store_spec(path, checkpoint, public_key)
    with require_extra("viewer", "The viewer"):
        from eventstore.tools.viewer.web.server import serve

    def announce(url: str, one_time_url: str) -> None:
        print_line(f"Showing {redact_location(path)}, read-only, until Ctrl-C:", err=True)
        click.echo(url)
        if not no_browser and sys.stdout.isatty():
            click.launch(one_time_url)

    with until_ctrl_c():
        serve(spec, port, announce, lambda warning: click.echo(escape(warning, keep_lines=True), err=True))


@options.store_command()
@options.file("-o", "--output", required=True, help="The HTML file to write.")
@options.prefix
@options.range_flags
@click.option(
    "--seq", metavar="N", type=click.IntRange(1, 2**62), help="Report on the incident that began at this event."
)
@click.option("--run", metavar="NAME", help="Report on what this run's events reached.")
@click.option("--actor", metavar="NAME", help="Report on what this actor's events reached.")
@click.option(
    "--depth",
    metavar="N",
    type=click.IntRange(0, 2**62),
    help="Plan the incident's revert through this many prompts. By default, 1.",
)
@click.option("--rewind-threads", is_flag=True, help="Plan the incident's revert with threads taken back.")
@click.option("--parts", is_flag=True, help="Also list the events that hold pieces of LangGraph threads' long values.")
@options.signing_key
@options.checkpoint_flags
def report(path: str, checkpoint: str | None, public_key: str | None, signing_key: str | None, **flags: Any) -> None:
    """Write an audit report as one HTML file.

    The report has a range's changes, conversations and events, or else an incident and what a revert of it would do. It
    ends with the store's health and a checkpoint. If the store is degraded, the report is still written, and the exit
    status is 1. Needs the viewer extra.

    \b
      eventstore report agent.mem -o audit.html -n users/alice --since 2026-03-01
      eventstore report agent.mem -o incident.html --seq 2
    """
    options.check_range(flags["since"], flags["after"])
    if flags["output"] == "-" or (os.path.exists(flags["output"]) and not os.path.isfile(flags["output"])):
        raise click.UsageError("--output must name a file.")
    spec = _store_spec(path, checkpoint, public_key)
    from eventstore.tools.viewer.report.job import ReportOptions, write_report_isolated

    with progress_bar("Verifying") as progress:
        report_options = ReportOptions(signing_key=read_if_given(signing_key), **flags)
        health, problem = write_report_isolated(spec, report_options, progress)
    if problem:
        print_line(f"Wrote {report_options.output}, with only the store's health. {problem}")
    else:
        print_line(f"Wrote {report_options.output}. The store is {health.state}, at trust level {health.trust_level}.")
    if not health.ok:
        print_line(advice(health) if health.faults else RESTORE_LOST)
    raise click.exceptions.Exit(0 if health.ok and not problem else 1)


def _store_spec(path: str, checkpoint: str | None, public_key: str | None) -> "StoreSpec":
    from eventstore.tools.viewer.store_spec import StoreSpec  # This needs the viewer extra.

    if public_key is not None and checkpoint is None:
        raise click.UsageError("--public-key needs --checkpoint.")
    note, key = read_if_given(checkpoint), read_if_given(public_key)
    if note is not None:  # Reject an invalid checkpoint now, before a child process starts.
        check_health(EventStore.in_memory(), checkpoint=note, public_key=key)
    if (address := address_of(path)) and "replica" not in Url(path).settings:
        path = Url(path, replica=address.replica).full_url  # Child processes use this command's replica.
    return StoreSpec(path, checkpoint=note, public_key=key, **secret_and_witness())
