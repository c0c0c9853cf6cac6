"""Arguments and options that several commands share, and the progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import click

from eventstore.names import DEFAULT_NAMESPACE
from eventstore.usage import Progress

Command = TypeVar("Command", bound=Callable[..., Any])

store = click.argument("path", metavar="STORE", type=click.Path(readable=False))
namespace = click.option("-n", "--namespace", default=DEFAULT_NAMESPACE, show_default=True, help="Whose memory.")
any_namespace = click.option("-n", "--namespace", help="Only this namespace's memory. By default, all.")
at = click.option("--at", metavar="POINT", help="As it was at this seq, time or tag. By default, now.")
valid_at = click.option("--valid-at", metavar="TIME", help="What was true at this time, as far as was known then.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")
cause = click.option("--cause", "causes", metavar="SEQ", type=int, multiple=True, help="An event that led to this.")
expect = click.option("--expect", metavar="SEQ", type=int, help="Only if the entry's seq is this, or 0 for no entry.")
idempotency_key = click.option("--idempotency-key", help="A retry with the same key writes nothing more.")


def who_and_why(command: Command) -> Command:
    command = click.option("--reason", help="Why.")(command)
    command = click.option("--run", help="The run that this is part of.")(command)
    return click.option("--actor", help="Who writes.")(command)


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    """Show a bar on a terminal, but only for work that takes more than one step."""
    with ExitStack() as stack:
        bar = None

        def advance(done: int, total: int) -> None:
            nonlocal bar
            if bar is None and done < total and sys.stderr.isatty():
                bar = stack.enter_context(click.progressbar(length=total, label=label, file=sys.stderr))
            if bar is not None:
                bar.update(done - bar.pos)

        yield advance
