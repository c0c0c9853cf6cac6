"""Commands that make or use a copy of a store: backup, promote and fork."""

from typing import Any

import click

from eventstore import promote as promote_backup
from eventstore.tools.cli import options
from eventstore.tools.cli.commands.health import print_repair
from eventstore.tools.cli.open_store import open_store
from eventstore.tools.cli.options import secret_and_witness
from eventstore.tools.cli.output import print_json, print_line
from eventstore.tools.cli.progress import progress_bar, until_ctrl_c
from eventstore.tools.present.wording import count
from eventstore.util.urls import redact_location


@options.store_command()
@click.argument("folder", metavar="BACKUP", type=options.FOLDER)
@options.follow("keep it current")
@options.as_json
def backup(path: str, folder: str, follow: bool, as_json: bool) -> None:
    """Make a backup, or bring one up to date.

    Others may go on writing meanwhile. The backup is a store that can be read but not written. BACKUP is a
    folder or a URL: to move a store into PostgreSQL or out of it, back it up there, and promote the backup.

    \b
      eventstore backup agent.mem copy.mem
    """
    with open_store(path, readonly=True) as store, until_ctrl_c(follow):
        while True:
            with progress_bar("Copying") as progress:
                result = store.backup(folder, progress=progress)
            erasures = " It applied erasures, and purged the backup." if result.purged else ""
            copied = f"Copied {count(result.copied, 'event')}."
            line = f"{copied} {redact_location(folder)} is at seq {result.head.seq}.{erasures}"
            if as_json:
                print_json(result)
            else:
                print_line(line)
            if not follow:
                return
            next(store.follow(result.head.seq))


@options.store_command()
@click.option(
    "--accept-loss",
    is_flag=True,
    help="The last resort: go on without the events that only the witness saw. "
    "An older or deleted value may come back.",
)
@options.dry_run
@options.attribution_flags
@options.as_json
def promote(path: str, as_json: bool, **flags: Any) -> None:
    """Turn a backup into the live store.

    If anything is left of the old store's folder, run repair --from BACKUP on it instead, which keeps its later events.
    The old store must never be written again.

    \b
      eventstore promote copy.mem --witness agent.witness
    """
    with progress_bar("Promoting") as progress:
        result = promote_backup(path, progress=progress, **flags, **secret_and_witness())
    if as_json:
        print_json(result)
        return
    print_line(f"{redact_location(path)} {'would become' if result.dry_run else 'is now'} the live store.")
    print_repair(result, promoting=True)
    unknown = (
        "that the witness did not record" if secret_and_witness()["witness"] else "that was made after its last run"
    )
    print_line(f"Repeat any erasure {unknown}.")


@options.store_command()
@click.argument("folder", type=options.FOLDER)
@options.at
@options.as_json
def fork(path: str, folder: str, at: str | None, as_json: bool) -> None:
    """Make a separate store with the history up to a point.

    Later erasures do not reach it.

    \b
      eventstore fork agent.mem trial.mem --at before-move
    """
    with (
        open_store(path, readonly=True) as store,
        progress_bar("Copying") as progress,
        store.fork(folder, at, progress=progress) as forked,
    ):
        made = {"path": forked.path, "log_id": forked.log_id, "head": forked.head}
        line = f"Made a store at {folder}, with {count(forked.head.seq, 'event')} and an id of its own."
    if as_json:
        print_json(made)
    else:
        print_line(line)
