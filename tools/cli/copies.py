"""Commands that make or use a copy of a store: backup, promote and fork."""

from typing import Any

import click

from eventstore import promote as promote_backup
from eventstore.tools.cli import options
from eventstore.tools.cli.health import print_repair
from eventstore.tools.cli.opening import open_store
from eventstore.tools.cli.output import print_json, say
from eventstore.tools.cli.progress import progress_bar, until_ctrl_c
from eventstore.tools.cli.trust import secret_and_witness
from eventstore.tools.wording import count
from eventstore.urls import shown


@options.store_command()
@click.argument("folder", metavar="BACKUP", type=options.FOLDER)
@options.follow("keep it current")
@options.as_json
def backup(path: str, folder: str, follow: bool, as_json: bool) -> None:
    """Make a backup, or bring one up to date.

    Others may go on writing meanwhile. The backup is a store that can be read, and takes no writes. BACKUP is a
    folder or a URL: to move a store into PostgreSQL or out of it, back it up there, and promote the backup.

    \b
      eventstore backup agent.mem copy.mem
    """
    with open_store(path, readonly=True) as store, until_ctrl_c(follow):
        while True:
            with progress_bar("Copying") as progress:
                done = store.backup(folder, progress=progress)
            erasures = " It applied erasures, and purged the backup." if done.purged else ""
            line = f"Copied {count(done.copied, 'event')}. {shown(folder)} is at seq {done.head.seq}.{erasures}"
            print_json(done) if as_json else say(line)
            if not follow:
                return
            next(store.follow(done.head.seq))


@options.store_command()
@click.option("--accept-loss", is_flag=True, help="Record the events that only the witness saw as lost.")
@options.dry_run
@options.who_and_why
@options.as_json
def promote(path: str, as_json: bool, **flags: Any) -> None:
    """Turn a backup into the live store.

    The old store must never be written again.

    \b
      eventstore promote copy.mem --witness agent.witness
    """
    with progress_bar("Promoting") as progress:
        done = promote_backup(path, progress=progress, **flags, **secret_and_witness())
    if as_json:
        print_json(done)
        return
    say(f"{shown(path)} {'would become' if done.dry_run else 'is now'} the live store.")
    print_repair(done)
    unknown = (
        "that the witness was not told of" if secret_and_witness()["witness"] else "that was made after its last run"
    )
    say(f"Repeat any erasure {unknown}.")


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
    print_json(made) if as_json else say(line)
