"""The `eventstore` command: its table of subcommands, their lazy loading, and error handling."""

import gc
import io
import sys
from importlib import import_module
from typing import Any

import click

from eventstore.errors import EventStoreError
from eventstore.tools.cli.output import failure
from eventstore.util.temporary import temporary_scope
from eventstore.util.urls import is_url, redact_location

# Heading in --help -> module in `commands` -> its commands. A module is imported only when needed, so that a command
# starts fast. --help describes the first group and only names the others' commands. --help-all describes every group.
COMMAND_GROUPS = {
    "Everyday commands": {
        "entries": "put get delete",
        "search": "search",
        "history": "history diff",
        "audit": "why revert",
        "health": "verify",
        "viewer": "view",
    },
    "Messages, prompts and listings": {"entries": "add-message", "context": "context", "listing": "namespaces keys"},
    "History and provenance": {"history": "replay log", "store": "tag", "audit": "impact", "context": "shown"},
    "Erasure": {"erase": "erase purge"},
    "Import and export": {"files": "import export"},
    "Serving over HTTP and MCP": {"serve": "serve create-token tokens revoke-token", "mcp": "mcp"},
    "Health, backup and repair": {"health": "health repair", "backup": "backup promote fork", "store": "info"},
    "Proofs and audit reports": {"proofs": "checkpoint prove check-proof keygen seal", "viewer": "report"},
    "Inspecting and maintaining memory": {
        "windows": "short-term long-term tail conversations departures",
        "maintenance": "maintain touch settings",
        "beliefs": "learn unlearned observe review confirm refute merge",
        "search": "similar",
    },
    "Handovers, snapshots and traces": {
        "continuity": "handover handover-due resume snapshot continuity",
        "maintenance": "complete-task",
        "traces": "add-step trace",
    },
}
COMMANDS = {
    name: module for group in COMMAND_GROUPS.values() for module, names in group.items() for name in names.split()
}


class _LazyGroup(click.Group):
    """A click group that imports each command on demand, and reports expected errors without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        try:
            with temporary_scope():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click then exits quietly, as `| head` expects.
        except (EventStoreError, OSError) as error:
            raise failure(_without_passwords(str(error), ctx)) from error
        except click.ClickException as error:
            if (message := _without_passwords(error.format_message(), ctx)) == error.format_message():
                raise
            raise (click.UsageError if isinstance(error, click.UsageError) else click.ClickException)(message) from None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["urls"] = [url for argument in args if is_url(url := argument[max(0, argument.find("postgres")) :])]
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return load_command(cmd_name) if cmd_name in COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Find the command, or suggest a similar name. click's own suggestions cover only loaded commands."""
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from difflib import get_close_matches

            if matches := get_close_matches(args[0], COMMANDS, 1, cutoff=0.65):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {matches[0]!r}?")
        name, command, rest = super().resolve_command(ctx, args)
        takes_namespace = command is not None and any(parameter.name == "namespace" for parameter in command.params)
        return name, command, _with_long_namespace(rest) if takes_namespace else rest

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        everyday, *others = COMMAND_GROUPS
        _describe_group(everyday, formatter)
        if ctx.meta.get("help_all"):
            for group in others:
                _describe_group(group, formatter)
            return
        with formatter.section("More commands"):
            for group in others:
                names = ", ".join(" ".join(COMMAND_GROUPS[group].values()).split())
                _write_unbroken(f"{group}: {names}", formatter)


def _describe_group(group: str, formatter: click.HelpFormatter) -> None:
    """Write a line on each of a group's commands, and the first example of its first command."""
    commands, width = commands_in_group(group), max(map(len, COMMANDS))
    with formatter.section(group):
        formatter.write_dl([(str(each.name).ljust(width), each.get_short_help_str(80)) for each in commands])
        formatter.write(f"  $ {examples_of(commands[0])[0]}\n")


def _write_unbroken(text: str, formatter: click.HelpFormatter) -> None:
    """Write wrapped text. click's own wrapping would break a command's name at its hyphen."""
    from textwrap import fill

    formatter.write(fill(text, formatter.width, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False))
    formatter.write("\n")


def _show_all_help(ctx: click.Context, _: click.Parameter, is_given: bool) -> None:
    if is_given and not ctx.resilient_parsing:
        ctx.meta["help_all"] = True
        click.echo(ctx.get_help())
        ctx.exit()


def _with_long_namespace(args: list[str]) -> list[str]:
    """Replace -n with --namespace, which saves importing difflib on almost every command.

    click first tries -n as a long flag, and imports difflib to build an error that it then discards. The arguments are
    left alone if -n follows another flag, whose value it may be, or if they include --.
    """
    if "-n" not in args or "--" in args or ((index := args.index("-n")) and args[index - 1].startswith("-")):
        return args
    return [*args[:index], "--namespace", *args[index + 1 :]]


def _without_passwords(message: str, ctx: click.Context) -> str:
    """Hide the password of any URL argument in a message. A misplaced URL may be quoted as a file name or key."""
    for url in ctx.meta["urls"]:
        message = message.replace(url, redact_location(url))
    return message


def load_command(name: str) -> click.Command:
    members = vars(import_module(f"{__name__}.commands.{COMMANDS[name]}")).values()
    return next(member for member in members if isinstance(member, click.Command) and member.name == name)


def commands_in_group(group: str) -> list[click.Command]:
    return [load_command(name) for names in COMMAND_GROUPS[group].values() for name in names.split()]


def examples_of(command: click.Command) -> list[str]:
    """Return a command's examples: the last paragraph of its help, which click does not wrap."""
    return [line.strip() for line in str(command.help).partition("\b")[2].strip().splitlines()]


@click.group(
    cls=_LazyGroup,
    subcommand_metavar="COMMAND STORE [ARGS]...",
    epilog="Run eventstore COMMAND --help for a command's flags and examples.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="eventstore-memory", prog_name="eventstore")
@click.option(
    "--help-all",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_all_help,
    help="Describe every command and exit.",
)
def main() -> None:
    """Memory for AI agents, with history, provenance and undo.

    STORE is a folder, which the first put creates, or a postgresql:// URL. It holds one memory per namespace, which you
    choose with -n. A POINT in its history is a seq (an event's number), a time (2026-03-01T14:30Z), a date or a tag.
    """


def run() -> None:
    """The entry point of the `eventstore` script."""
    try:
        main()
    finally:
        gc.freeze()  # Skips the garbage collection at exit, which takes a sixth of a short command's time.
