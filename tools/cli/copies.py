"""Commands that make or use a copy of a store: backup, promote and fork."""

from contextlib import suppress
from typing import Any

import click

from eventstore import promote as promote_backup
from eventstore.tools.cli import options
from eventstore.tools.cli.health import print_repair
from eventstore.tools.cli.opening import open_store
from eventstore.tools.cli.output import print_json, say
from eventstore.tools.cli.trust import given
from eventstore.tools.wording import count
from eventstore.urls import shown

_folder = click.argument("folder", type=click.Path(readable=False))


@click.command()
@options.store
@_folder
@click.option("-f", "--follow", is_flag=True, help="Then keep it current, until Ctrl-C.")
@options.as_json
def backup(path: str, folder: str, follow: bool, as_json: bool) -> None:
    """Make a backup, or bring one up to date.

    Others may go on writing meanwhile. The backup is a store that can be read, and takes no writes. FOLDER may also
    be a URL: to move a store into PostgreSQL or out of it, back it up there, and promote the backup.

    \b
      eventstore backup agent.mem copy.mem
    """
    with open_store(path, readonly=True) as store, suppress(*[KeyboardInterrupt] * follow):
        while True:
            with options.progress_bar("Copying") as progress:
                done = store.backup(folder, progress=progress)
            erasures = " It applied erasures, and purged the backup." if done.purged else ""
            print_json(done) if as_json else say(
                f"Copied {count(done.copied, 'event')}. {shown(folder)} is at seq {done.head.seq}.{erasures}"
            )
            if not follow:
                return
            next(store.follow(done.head.seq))


@click.command()
@options.store
@click.option("--accept-loss", is_flag=True, help="Record the events that only the witness saw as lost.")
@options.dry_run
@options.who_and_why
@options.as_json
def promote(path: str, as_json: bool, **flags: Any) -> None:
    """Turn a backup into the live store.

    The old store must never be written again.

    \b
      eventstore promote copy.mem --witness /mnt/audit/agent.witness
    """
    with options.progress_bar("Promoting") as progress:
        done = promote_backup(path, progress=progress, **flags, **given())
    if as_json:
        print_json(done)
        return
    say(f"{shown(path)} {'would become' if done.dry_run else 'is now'} the live store.")
    print_repair(done)
    unknown = "that the witness was not told of" if given()["witness"] else "that was made after its last run"
    say(f"Repeat any erasure {unknown}.")


@click.command()
@options.store
@_folder
@options.at
@options.as_json
def fork(path: str, folder: str, at: str | None, as_json: bool) -> None:
    """Make a separate store with the history up to a point.

    Later erasures do not reach it.

    \b
      eventstore fork agent.mem trial.mem --at before-upgrade
    """
    with (
        open_store(path, readonly=True) as store,
        options.progress_bar("Copying") as progress,
        store.fork(folder, at, progress=progress) as forked,
    ):
        made = {"path": forked.path, "log_id": forked.log_id, "head": forked.head}
        print_json(made) if as_json else say(
            f"Made a store at {folder}, with {count(forked.head.seq, 'event')} and an id of its own."
        )
