"""The arguments and options that several commands share."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.core import ParameterSource

from eventstore.errors import InvalidInputError
from eventstore.format.validate import DEFAULT_NAMESPACE
from eventstore.projections.entries.attributes import ALL_KINDS, GRADES, KINDS, STRATA
from eventstore.tools.textio.small_files import SECRET_VARIABLE, read_secret

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from eventstore import Embedder


Function = TypeVar("Function", bound=Callable[..., Any])

# The library validates paths and words the errors. These types only drive shell completion.
FILE = click.Path(readable=False)


class _Folder(click.Path):
    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        return [CompletionItem(incomplete, type="dir")]


FOLDER = _Folder(readable=False)


def _parse_object(context: click.Context, parameter: click.Parameter, text: str | None) -> dict[str, Any] | None:
    """Parse a flag's JSON object, in which a datetime or bytes may be spelled out as in an export."""
    if text is None:
        return None
    from eventstore.tools.textio.json_objects import parse_object  # slow to import, and seldom needed

    try:
        return parse_object(text)
    except InvalidInputError as error:
        raise click.BadParameter(str(error)) from None


def metadata(help: str) -> Callable[[Function], Function]:
    return click.option(
        "--metadata", metavar="JSON", callback=_parse_object, help=f"A JSON object to filter by with --where. {help}"
    )


def file(*names: str, help: str, required: bool = False) -> Callable[[Function], Function]:
    return click.option(*names, metavar="FILE", type=FILE, help=help, required=required)


def limit(help: str) -> Callable[[Function], Function]:
    return click.option("--limit", metavar="N", type=click.IntRange(0, 2**62), help=help)


def follow(what: str) -> Callable[[Function], Function]:
    return click.option("-f", "--follow", is_flag=True, help=f"Then {what}, until Ctrl-C.")


def namespace_filter(help: str) -> Callable[[Function], Function]:
    """Return an optional -n flag, for commands that cover all namespaces by default."""
    return click.option("-n", "--namespace", metavar="NAME", help=help)


namespace = click.option(
    "-n", "--namespace", metavar="NAME", default=DEFAULT_NAMESPACE, show_default=True, help="The namespace to use."
)
prefix = namespace_filter("Only this namespace and those under it. By default, all.")
at = click.option("--at", metavar="POINT", help="Read the state at this seq, time or tag. By default, now.")
valid_at = click.option("--valid-at", metavar="TIME", help="Show what was valid at this time, as known now or at --at.")
where = click.option(
    "--where", metavar="JSON", callback=_parse_object, help="Only entries whose metadata matches this JSON filter."
)
kinds = click.option("--kind", type=click.Choice(ALL_KINDS), multiple=True, help="Only this kind. Can be repeated.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON: one document, or one object per line.")
from_json = click.option("--from-json", is_flag=True, help="Parse the value as JSON.")
dry_run = click.option("--dry-run", is_flag=True, help="Show what would be done, and change nothing.")
reason = click.option("--reason", help="The reason to record with the write.")
cause = click.option(
    "--cause",
    "causes",
    metavar="SEQ",
    type=int,
    multiple=True,
    help="An event that led to this write. Can be repeated.",
)
expect = click.option(
    "--expect", metavar="SEQ", type=int, help="Write only if the entry has this seq. 0 means no entry."
)
record = click.option("--record", is_flag=True, help="Append a receipt: an event that lists what was shown.")
idempotency_key = click.option(
    "--idempotency-key", metavar="KEY", help="Make retries safe: the same key is written only once."
)
signing_key = file("--signing-key", help="Sign the checkpoint with this key from keygen.")


def store_command(name: str | None = None) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command whose first argument is STORE, and whose last flags are the store's secret and witness."""

    def make(function: Callable[..., None]) -> click.Command:
        command = click.command(name)(click.argument("path", metavar="STORE", type=FOLDER)(function))
        command.params += [
            _file_option_from_env("secret-file", "The file with the secret that seals the store's events."),
            _file_option_from_env("witness", "The witness file, which detects a rollback of the store."),
        ]
        return command

    return make


def secret_and_witness() -> dict[str, Any]:
    """Return the current command's `secret` and `witness`, as arguments for `EventStore`.

    The secret comes from a file or the environment, never from an argument, which other users could see.
    """
    meta = click.get_current_context().meta
    secret = read_secret(meta["secret_file"]) if meta["secret_file"] else os.environ.get(SECRET_VARIABLE, "").strip()
    return {"secret": secret or None, "witness": meta["witness"]}


def attribution_flags(command: Function) -> Function:
    actor = click.option("--actor", metavar="NAME", help="The actor to record as the writer.")
    return _apply_flags(
        command, actor, click.option("--run", metavar="NAME", help="The run to record with the write."), reason
    )


def checkpoint_flags(command: Function) -> Function:
    return _apply_flags(
        command,
        file("--checkpoint", help="An earlier checkpoint that the log must still match."),
        file("--public-key", help="The key that must have signed that checkpoint."),
    )


def range_flags(command: Function) -> Function:
    """Add --since, --after and --until. The command must call `check_range`."""
    return _apply_flags(
        command,
        click.option("--since", metavar="TIME", help="Start at this time. A date means the start of that day."),
        click.option("--after", metavar="POINT", help="Start after this seq, time or tag."),
        click.option("--until", metavar="POINT", help="End at this seq, time or tag, inclusive."),
    )


def check_range(since: str | None, after: str | None) -> None:
    if since is not None and after is not None:
        raise click.UsageError("Give --since or --after, not both.")


def check_recording(record: bool) -> None:
    """Reject attribution flags without --record. `search --actor bob` would look like a filter, and do nothing."""
    parameters = click.get_current_context().params
    if not record and any(parameters.get(name) for name in ("actor", "run", "reason", "causes", "idempotency_key")):
        raise click.UsageError(
            "--actor, --run, --reason, --cause and --idempotency-key describe the receipt, and so need --record."
        )


def read_flags(command: Function) -> Function:
    """Add the flags of a command that reads one memory."""
    return _apply_flags(command, namespace, at, as_json)


def write_flags(command: Function) -> Function:
    """Add the flags of a command that writes to one memory."""
    return _apply_flags(command, namespace, attribution_flags, cause, idempotency_key, as_json)


def attribute_flags(command: Function) -> Function:
    return _apply_flags(
        command,
        click.option("--kind", type=click.Choice(KINDS), help="The entry's kind. By default, unchanged, or fact."),
        click.option(
            "--stratum",
            type=click.Choice(STRATA),
            help="The entry's category. By default, unchanged, or learning.",
        ),
        click.option("--grade", type=click.Choice(GRADES), help="How certain the entry is. By default, stated."),
        click.option("--weight", metavar="NUMBER", type=float, help="A multiplier for the entry's retention score."),
        click.option(
            "--ttl", metavar="SECONDS", type=float, help="Time until the entry expires. By default, set by its stratum."
        ),
    )


def embedder_flags(command: Function) -> Function:
    return _apply_flags(
        command,
        click.option("--semantic", is_flag=True, help="Also search by meaning, with the local embedding model."),
        click.option(
            "--model", metavar="NAME", help="Like --semantic, with this model: a folder or a Hugging Face name."
        ),
    )


def load_embedder(semantic: bool, model: str | None) -> "Embedder | None":
    if not semantic and model is None:
        return None
    from eventstore.tools.embedding import local_embedder

    return local_embedder() if model is None else local_embedder(model)


def without_none(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def is_default(name: str) -> bool:
    """Return whether the user left a parameter of the current command unset."""
    return click.get_current_context().get_parameter_source(name) is ParameterSource.DEFAULT


def _file_option_from_env(name: str, help: str) -> click.Option:
    variable = "EVENTSTORE_" + name.upper().replace("-", "_")
    return click.Option(
        [f"--{name}"],
        metavar="FILE",
        type=FILE,
        envvar=variable,
        show_envvar=True,
        expose_value=False,
        callback=_save_in_context,
        help=help,
    )


def _save_in_context(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
    context.meta[str(parameter.name)] = value


def _apply_flags(command: Function, *flags: Callable[[Function], Function]) -> Function:
    for flag in reversed(flags):
        command = flag(command)
    return command
