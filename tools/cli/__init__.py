"""The `eventstore` command. Each command parses, calls the library and prints."""

import io
import sys
from importlib import import_module
from typing import Any

import click

from eventstore.errors import EventStoreError
from eventstore.tools.cli.output import escape
from eventstore.urls import is_url, shown

# Each section's module, and the commands in it. A module is loaded only when needed, so that a command starts fast.
_SECTIONS = {
    "Entries": ("memory", ("put", "get", "delete", "add-message")),
    "What is at hand": ("recall", ("context", "short-term", "long-term", "tail", "conversations", "departures")),
    "Search": ("search", ("search", "similar")),
    "Upkeep": ("upkeep", ("touch", "maintain", "complete-task", "settings")),
    "Beliefs": ("beliefs", ("observe", "confirm", "refute", "merge", "review")),
    "Continuity": ("continuity", ("snapshot", "continuity", "handover", "handover-due", "resume")),
    "History": ("audit", ("log", "history", "diff", "replay")),
    "Audit and undo": ("undo", ("why", "impact", "revert")),
    "In a browser": ("viewer", ("view", "report")),
    "Traces": ("traces", ("trace", "add-step")),
    "Erasure": ("erasure", ("erase", "purge")),
    "Health": ("health", ("verify", "health", "repair")),
    "Copies": ("copies", ("backup", "promote", "fork")),
    "Seals and proofs": ("proofs", ("seal", "keygen", "checkpoint", "prove", "check-proof")),
    "Files": ("files", ("import", "export")),
    "Serving": ("mcp", ("mcp",)),
    "The store": ("store", ("tag", "info")),
}
COMMANDS = {name: module for module, names in _SECTIONS.values() for name in names}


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
            raise click.ClickException(escape(_without_passwords(str(error), ctx))) from error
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

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, (_, names) in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), load_command(name).get_short_help_str(80)) for name in names])


def _without_passwords(message: str, ctx: click.Context) -> str:
    """A URL in the wrong place would be quoted as a file's name, a key or a spare argument."""
    for url in ctx.meta["urls"]:
        message = message.replace(url, shown(url))
    return message


def load_command(name: str) -> click.Command:
    members = vars(import_module(f"{__name__}.{COMMANDS[name]}")).values()
    return next(member for member in members if isinstance(member, click.Command) and member.name == name)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="eventstore-memory", prog_name="eventstore")
def main() -> None:
    """Memory for AI agents that can be replayed, audited and trusted.

    STORE is a folder, or a URL such as postgresql://host/db?name=agents. A POINT in its history is a seq, a time
    (2026-03-01, 2026-03-01T14:30Z) or a tag's name.
    """
