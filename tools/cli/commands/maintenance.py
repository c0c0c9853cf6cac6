"""Commands that maintain a memory: touch, maintain, complete-task and settings."""

from typing import Any

import click
import msgspec

from eventstore.projections.entries.settings import Settings
from eventstore.projections.windows.maintenance import Maintenance
from eventstore.tools.cli import options
from eventstore.tools.cli.open_store import open_view, write
from eventstore.tools.cli.output import print_json, print_line
from eventstore.tools.present.wording import count, entries


@options.store_command()
@click.argument("key")
@options.write_flags
def touch(path: str, key: str, as_json: bool, **flags: Any) -> None:
    """Record a use of an entry, raising its retention score.

    \b
      eventstore touch agent.mem home -n users/alice
    """
    event = write(path, flags, lambda memory: memory.touch(key, **flags))
    if as_json:
        print_json(event)
    else:
        print_line(f"Counted a use of {key} in {event.namespace} at seq {event.seq}.")


@options.store_command()
@options.write_flags
def maintain(path: str, as_json: bool, **flags: Any) -> None:
    """Decay, promote and summarise short-term memory.

    It uses the default summariser.

    \b
      eventstore maintain agent.mem -n users/alice
    """
    done = write(path, flags, lambda memory: memory.maintain(**flags))
    if as_json:
        print_json(done)
    else:
        print_line(show_maintenance(done))


@options.store_command("complete-task")
@options.write_flags
def complete_task(path: str, as_json: bool, **flags: Any) -> None:
    """Expire all entries in the working_task stratum now.

    \b
      eventstore complete-task agent.mem -n users/alice
    """
    event = write(path, flags, lambda memory: memory.complete_task(**flags))
    if as_json:
        print_json(event)
    else:
        print_line(f"Completed the task in {event.namespace} at seq {event.seq}.")


@options.store_command()
@click.argument("changes", metavar="[NAME=VALUE]...", nargs=-1)
@click.option(
    "--writer", "writers", metavar="ACTOR", multiple=True, help="Allow only this actor to write. Can be repeated."
)
@click.option("--any-writer", is_flag=True, help="Allow every actor to write again.")
@options.at
@options.write_flags
def settings(
    path: str,
    changes: tuple[str, ...],
    writers: tuple[str, ...],
    any_writer: bool,
    at: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Show or change a namespace's settings.

    A change applies from now on, and creates the store if there is none.

    \b
      eventstore settings agent.mem short_term_capacity=64 -n users/alice
      eventstore settings agent.mem --writer assistant -n users/alice
    """
    if writers and any_writer:
        raise click.UsageError("Give --writer or --any-writer, not both.")
    changed = dict(map(_parse_change, changes))
    if writers or any_writer:
        changed["writers"] = writers or None
    if changed and at is not None:
        raise click.UsageError("Settings can only change from now on, so a change cannot be used with --at.")
    if changed:
        current = write(path, flags, lambda memory: memory.configure(**flags | changed), create=True)
    else:
        with open_view(path, flags["namespace"], at, must_exist=False) as view:
            current = view.settings()
    if as_json:
        print_json(current)
        return
    for name, value in msgspec.structs.asdict(current).items():
        shown = ", ".join(value or ["(anyone)"]) if name == "writers" else value
        print_line(f"{name:<25} {shown if isinstance(shown, str) else format(shown, '.15g')}")


def show_maintenance(done: Maintenance) -> str:
    folded = count(sum(len(summary.sources) for summary in done.summaries), "message")
    return (
        f"Decayed short-term memory at seq {done.seq}, promoted {entries(len(done.promoted))}, and folded {folded} "
        f"into {count(len(done.summaries), 'summary', 'summaries')}."
    )


def _parse_change(change: str) -> tuple[str, Any]:
    name, _, text = change.partition("=")
    name = name.strip().replace("-", "_")
    if name == "writers":
        raise click.UsageError("Name the writers with --writer.")
    if name not in Settings.__struct_fields__:
        raise click.UsageError(f"There is no setting {name!r}. Run the command without changes to list them.")
    if name == "language":
        return name, text.strip().lower()
    try:
        number = float(text)
    except ValueError:
        raise click.UsageError(f"Write a change as NAME=NUMBER, not {change!r}.") from None
    return name, int(number) if number.is_integer() else number
