"""Arguments and options that several commands share, and the progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import click

from eventstore import Embedder
from eventstore.names import DEFAULT_NAMESPACE
from eventstore.projections.memory.context import DEFAULT_BUDGET_TOKENS
from eventstore.projections.memory.traits import GRADES, KINDS, STRATA
from eventstore.tools.cli import trust
from eventstore.usage import Progress

Command = TypeVar("Command", bound=Callable[..., Any])

namespace = click.option("-n", "--namespace", default=DEFAULT_NAMESPACE, show_default=True, help="Whose memory.")
any_namespace = click.option("-n", "--namespace", help="Only this namespace's memory. By default, all.")
at = click.option("--at", metavar="POINT", help="As it was at this seq, time or tag. By default, now.")
valid_at = click.option("--valid-at", metavar="TIME", help="What was true at this time, as far as was known then.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")
from_json = click.option("--from-json", is_flag=True, help="VALUE is JSON, not text.")
dry_run = click.option("--dry-run", is_flag=True, help="Say what it would do, and change nothing.")
cause = click.option("--cause", "causes", metavar="SEQ", type=int, multiple=True, help="An event that led to this.")
expect = click.option("--expect", metavar="SEQ", type=int, help="Only if the entry's seq is this, or 0 for no entry.")
record = click.option("--record", is_flag=True, help="Append a receipt of it.")
idempotency_key = click.option("--idempotency-key", help="A retry with the same key writes nothing more.")
signing_key = click.option("--signing-key", metavar="FILE", help="Sign the checkpoint with this key from keygen.")
since = click.option("--since", metavar="TIME", help="From this time on. A bare date means its start.")
after = click.option("--after", metavar="POINT", help="After this seq, time or tag.")
until = click.option("--until", metavar="POINT", help="Up to and with this seq, time or tag.")


def store(command: Command) -> Command:
    return trust.flags(click.argument("path", metavar="STORE", type=click.Path(readable=False))(command))


def who_and_why(command: Command) -> Command:
    command = click.option("--reason", help="Why.")(command)
    command = click.option("--run", help="The run that this is part of.")(command)
    return click.option("--actor", help="Who writes.")(command)


def against_checkpoint(command: Command) -> Command:
    command = click.option("--public-key", metavar="FILE", help="The key that must have signed it.")(command)
    return click.option("--checkpoint", metavar="FILE", help="An earlier checkpoint, which must still hold.")(command)


def viewing(command: Command) -> Command:
    """The flags of a command that reads one memory."""
    return _with(command, namespace, at, as_json)


def writing(command: Command) -> Command:
    """The flags of a command that writes to one memory."""
    return _with(command, namespace, who_and_why, cause, idempotency_key, as_json)


def traits(command: Command) -> Command:
    return _with(
        command,
        click.option("--kind", type=click.Choice(KINDS), help="By default, fact."),
        click.option("--stratum", type=click.Choice(STRATA), help="By default, learning."),
        click.option("--grade", type=click.Choice(GRADES), help="By default, stated."),
        click.option("--weight", type=float, help="What its retention score is multiplied by."),
        click.option("--ttl", metavar="SECONDS", type=float, help="When it expires. By default, as its stratum does."),
    )


def budget(command: Command) -> Command:
    return _with(
        command,
        click.option(
            "--budget-tokens",
            metavar="N",
            type=int,
            default=DEFAULT_BUDGET_TOKENS,
            show_default=True,
            help="The context's size.",
        ),
        click.option("--conversation", metavar="NAME", help="Take the recent messages from this one alone."),
    )


def embedder(command: Command) -> Command:
    return _with(
        command,
        click.option("--semantic", is_flag=True, help="Search by meaning too, with the local model."),
        click.option("--model", metavar="NAME", help="The same, with this model: a folder, or a name on Hugging Face."),
    )


def load_embedder(semantic: bool, model: str | None) -> Embedder | None:
    if not semantic and model is None:
        return None
    from eventstore.tools.embedding import local_embedder

    return local_embedder() if model is None else local_embedder(model)


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _with(command: Command, *flags: Callable[[Command], Command]) -> Command:
    for flag in reversed(flags):
        command = flag(command)
    return command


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
