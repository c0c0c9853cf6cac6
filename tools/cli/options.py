"""Arguments and options that several commands share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.core import ParameterSource

from eventstore.names import DEFAULT_NAMESPACE
from eventstore.projections.memory.traits import GRADES, KINDS, STRATA
from eventstore.tools.cli import trust

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from eventstore import Embedder

Function = TypeVar("Function", bound=Callable[..., Any])

# The library checks paths, in its own words. These types only tell the shell what to complete.
FILE = click.Path(readable=False)


class _Folder(click.Path):
    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        return [CompletionItem(incomplete, type="dir")]


FOLDER = _Folder(readable=False)


def file(*names: str, help: str, required: bool = False) -> Callable[[Function], Function]:
    return click.option(*names, metavar="FILE", type=FILE, help=help, required=required)


def limit(help: str) -> Callable[[Function], Function]:
    return click.option("--limit", metavar="N", type=click.IntRange(0, 2**62), help=help)


def follow(what: str) -> Callable[[Function], Function]:
    return click.option("-f", "--follow", is_flag=True, help=f"Then {what}, until Ctrl-C.")


def narrowing_namespace(help: str) -> Callable[[Function], Function]:
    """For the commands that cover more than one memory."""
    return click.option("-n", "--namespace", metavar="NAME", help=help)


namespace = click.option(
    "-n", "--namespace", metavar="NAME", default=DEFAULT_NAMESPACE, show_default=True, help="Whose memory."
)
any_namespace = narrowing_namespace("Only this namespace's memory. By default, all.")
prefix = narrowing_namespace("Only this namespace and those under it. By default, all.")
at = click.option("--at", metavar="POINT", help="As it was at this seq, time or tag. By default, now.")
valid_at = click.option("--valid-at", metavar="TIME", help="What was true at this time, as far as was known then.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON: one document, or one object a line.")
from_json = click.option("--from-json", is_flag=True, help="The value is JSON, not text.")
dry_run = click.option("--dry-run", is_flag=True, help="Say what it would do, and change nothing.")
reason = click.option("--reason", help="Why.")
cause = click.option(
    "--cause", "causes", metavar="SEQ", type=int, multiple=True, help="An event that led to this. Repeat it for more."
)
expect = click.option("--expect", metavar="SEQ", type=int, help="Only if the entry's seq is this, or 0 for no entry.")
record = click.option("--record", is_flag=True, help="Append a receipt of what was shown.")
idempotency_key = click.option(
    "--idempotency-key", metavar="KEY", help="A retry with the same key writes nothing more."
)
signing_key = file("--signing-key", help="Sign the checkpoint with this key from keygen.")


def store_command(name: str | None = None) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command whose first argument is STORE, and whose last flags are the store's secret and witness."""

    def make(function: Callable[..., None]) -> click.Command:
        command = click.command(name)(click.argument("path", metavar="STORE", type=FOLDER)(function))
        command.params += [
            _trust_flag("secret-file", "The secret of the store's seals."),
            _trust_flag("witness", "The store's witness."),
        ]
        return command

    return make


def who_and_why(command: Function) -> Function:
    actor = click.option("--actor", metavar="NAME", help="Who writes.")
    return _with(command, actor, click.option("--run", metavar="NAME", help="The run that this is part of."), reason)


def against_checkpoint(command: Function) -> Function:
    return _with(
        command,
        file("--checkpoint", help="An earlier checkpoint, which must still hold."),
        file("--public-key", help="The key that must have signed that checkpoint."),
    )


def event_range(command: Function) -> Function:
    """The command must call `check_range`."""
    return _with(
        command,
        click.option("--since", metavar="TIME", help="From this time on. A bare date means its start."),
        click.option("--after", metavar="POINT", help="After this seq, time or tag."),
        click.option("--until", metavar="POINT", help="Up to and with this seq, time or tag."),
    )


def check_range(since: str | None, after: str | None) -> None:
    if since is not None and after is not None:
        raise click.UsageError("Give --since or --after, not both.")


def check_recording(record: bool) -> None:
    """Otherwise `search --actor bob` would pass for a filter, and do nothing."""
    parameters = click.get_current_context().params
    if not record and any(parameters.get(name) for name in ("actor", "run", "reason", "causes", "idempotency_key")):
        raise click.UsageError("Here --actor, --run, --reason and their like say who records, and so need --record.")


def viewing(command: Function) -> Function:
    """The flags of a command that reads one memory."""
    return _with(command, namespace, at, as_json)


def writing(command: Function) -> Function:
    """The flags of a command that writes to one memory."""
    return _with(command, namespace, who_and_why, cause, idempotency_key, as_json)


def traits(command: Function) -> Function:
    return _with(
        command,
        click.option("--kind", type=click.Choice(KINDS), help="What it is. By default, fact."),
        click.option(
            "--stratum",
            type=click.Choice(STRATA),
            help="What it is about. By default, learning.",
        ),
        click.option("--grade", type=click.Choice(GRADES), help="How far it is believed. By default, stated."),
        click.option("--weight", metavar="NUMBER", type=float, help="What its retention score is multiplied by."),
        click.option(
            "--ttl", metavar="SECONDS", type=float, help="How long it lasts. By default, as its stratum says."
        ),
    )


def embedder(command: Function) -> Function:
    return _with(
        command,
        click.option("--semantic", is_flag=True, help="Search by meaning too, with the local model."),
        click.option("--model", metavar="NAME", help="The same, with this model: a folder, or a name on Hugging Face."),
    )


def load_embedder(semantic: bool, model: str | None) -> "Embedder | None":
    if not semantic and model is None:
        return None
    from eventstore.tools.embedding import local_embedder

    return local_embedder() if model is None else local_embedder(model)


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def is_default(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is ParameterSource.DEFAULT


def _trust_flag(name: str, help: str) -> click.Option:
    variable = "EVENTSTORE_" + name.upper().replace("-", "_")
    return click.Option(
        [f"--{name}"],
        metavar="FILE",
        type=FILE,
        envvar=variable,
        show_envvar=True,
        expose_value=False,
        callback=trust.keep,
        help=help,
    )


def _with(command: Function, *flags: Callable[[Function], Function]) -> Function:
    for flag in reversed(flags):
        command = flag(command)
    return command
