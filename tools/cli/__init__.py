"""The `eventstore` command. Each command parses, calls the library and prints."""

import io
import sys
from typing import Any

import click

from eventstore.errors import EventStoreError
from eventstore.tools.cli import audit, importing, memory, store
from eventstore.tools.cli.output import escape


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
            raise click.ClickException(escape(str(error))) from error

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_Commands,
    commands=[
        memory.put,
        memory.get,
        memory.delete,
        importing.import_file,
        audit.log,
        audit.history,
        audit.diff,
        audit.replay,
        store.tag,
        store.info,
        store.verify,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="eventstore-memory", prog_name="eventstore")
def main() -> None:
    """Memory for AI agents that can be replayed, audited and trusted.

    STORE is a folder. A POINT in its history is a seq, a time (2026-03-01, 2026-03-01T14:30Z) or a tag's name.
    """
