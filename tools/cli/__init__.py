"""The `eventstore` command. Each command parses, calls the library and prints."""

import gc
import io
import sys
from importlib import import_module
from typing import Any

import click

from eventstore.errors import EventStoreError
from eventstore.tools.cli.output import failure
from eventstore.urls import is_url, shown

# The commands by task, and under each task by module. A module is loaded only when needed, so that a command starts
# fast. The help shows the first example of each task's first command.
TASKS = {
    "Write and read": {"memory": "put get delete add-message", "search": "search", "recall": "context"},
    "Look back": {"history": "history diff replay log", "store": "tag", "undo": "why impact", "viewer": "view"},
    "Undo and erase": {"undo": "revert", "erasure": "erase purge"},
    "Import, export and serve": {"files": "import export", "mcp": "mcp"},
    "Check, back up and repair": {"health": "verify health repair", "copies": "backup promote fork", "store": "info"},
    "Prove it to others": {"proofs": "checkpoint prove check-proof keygen seal", "viewer": "report"},
    "Tend a memory": {
        "recall": "short-term long-term tail conversations departures",
        "upkeep": "maintain touch settings",
        "beliefs": "observe review confirm refute merge",
        "search": "similar",
    },
    "Follow an agent's work": {
        "continuity": "handover handover-due resume snapshot continuity",
        "upkeep": "complete-task",
        "traces": "add-step trace",
    },
}
COMMANDS = {name: module for task in TASKS.values() for module, names in task.items() for name in names.split()}


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects.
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
        """click would look for a likely name only among the commands that are loaded, which are none."""
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from difflib import get_close_matches

            if likely := get_close_matches(args[0], COMMANDS, 1, cutoff=0.65):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {likely[0]!r}?")
        name, command, rest = super().resolve_command(ctx, args)
        takes_namespace = command is not None and any(parameter.name == "namespace" for parameter in command.params)
        return name, command, _with_long_namespace(rest) if takes_namespace else rest

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for task in TASKS:
            commands = commands_for(task)
            with formatter.section(task):
                formatter.write_dl([(str(each.name).ljust(width), each.get_short_help_str(80)) for each in commands])
                for example in examples_of(commands[0])[:1]:
                    formatter.write(f"  $ {example}\n")


def _with_long_namespace(args: list[str]) -> list[str]:
    """click tries -n as a long flag first, and loads difflib for an error that it then drops.

    After a dash it may be a flag's value, and after -- it is no flag.
    """
    if "-n" not in args or "--" in args or ((place := args.index("-n")) and args[place - 1].startswith("-")):
        return args
    return [*args[:place], "--namespace", *args[place + 1 :]]


def _without_passwords(message: str, ctx: click.Context) -> str:
    """A URL in the wrong place would be quoted as a file's name, a key or a spare argument."""
    for url in ctx.meta["urls"]:
        message = message.replace(url, shown(url))
    return message


def load_command(name: str) -> click.Command:
    members = vars(import_module(f"{__name__}.{COMMANDS[name]}")).values()
    return next(member for member in members if isinstance(member, click.Command) and member.name == name)


def commands_for(task: str) -> list[click.Command]:
    return [load_command(name) for names in TASKS[task].values() for name in names.split()]


def examples_of(command: click.Command) -> list[str]:
    """They end its help, as a paragraph that click does not wrap."""
    return [line.strip() for line in str(command.help).partition("\b")[2].strip().splitlines()]


@click.group(
    cls=_Commands,
    subcommand_metavar="COMMAND STORE [ARGS]...",
    epilog="eventstore COMMAND --help has each command's flags and examples.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="eventstore-memory", prog_name="eventstore")
def main() -> None:
    """Memory for AI agents that can be replayed, audited and trusted.

    STORE is a folder, or a URL such as postgresql://host/db?name=agents. It holds a memory for each namespace,
    which -n names. A POINT in its history is a seq, a time (2026-03-01, 2026-03-01T14:30Z) or a tag's name.
    """


def run() -> None:
    """Run the command as a process of its own."""
    try:
        main()
    finally:
        gc.freeze()  # Else Python searches all that was imported for garbage: a sixth of a short command's time.
