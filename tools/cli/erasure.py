"""Commands that destroy: erase and purge."""

import sys
from functools import partial
from typing import Any

import click

from eventstore import erase_before
from eventstore.erasure import Erasure
from eventstore.store import log_of
from eventstore.tools.cli import options
from eventstore.tools.cli.opening import miss, open_store
from eventstore.tools.cli.output import print_json, say, say_section
from eventstore.tools.cli.progress import progress_bar
from eventstore.tools.wording import count

_NAMESPACES_SHOWN = 20


@options.store_command()
@options.narrowing_namespace("This namespace and those under it. With --key, this one alone.")
@click.option("--key", metavar="KEY", help="Only this key.")
@click.option("--derived", is_flag=True, help="Also the keys that came from it.")
@click.option("--before", metavar="TIME", help="Only what is older, and no longer counts.")
@click.option("--no-purge", is_flag=True, help="Only hide it for now. Its bytes stay until a purge.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@options.dry_run
@options.who_and_why
@options.as_json
def erase(
    path: str,
    namespace: str | None,
    key: str | None,
    derived: bool,
    before: str | None,
    no_purge: bool,
    yes: bool,
    dry_run: bool,
    as_json: bool,
    **who: Any,
) -> None:
    """Erase a namespace, a key or what is old, for good.

    It shows what would go and asks, unless you give --yes. The reason is kept in the log, so do not name the person
    in it.

    \b
      eventstore erase agent.mem -n users/bob --yes
      eventstore erase agent.mem -n users/alice --key home --dry-run
      eventstore erase agent.mem --before 2026-03-02 --yes
    """
    if before is not None and (key is not None or derived):
        raise click.UsageError("--before goes with neither --key nor --derived.")
    if namespace is None and before is None:
        raise click.UsageError("Say what to erase: -n NAMESPACE, or --before TIME.")
    if not (yes or dry_run or (sys.stdin and sys.stdin.isatty())):
        raise click.UsageError("Erasing cannot be undone. Give --yes, or see what would go with --dry-run.")
    with open_store(path, create=False, readonly=dry_run) as store:
        work = (
            partial(store.erase, str(namespace), key, derived=derived)
            if before is None
            else partial(erase_before, store, before, namespace)
        )
        if not (yes or dry_run) and (preview := work(dry_run=True)).events:
            _print_erasure(preview)
            click.confirm("Erase these for good?", abort=True)
        with progress_bar("Purging") as progress:
            done = work(purge=not no_purge, dry_run=dry_run, progress=progress, **who)
    if not done.events and before is None:
        if any("lost events" in place for place in done.out_of_reach):
            say("Some events are lost. If a repair restores them, erase again.", err=True)
        raise miss(key, str(namespace))
    print_json(done) if as_json else _print_erasure(done)


@options.store_command()
@options.as_json
def purge(path: str, as_json: bool) -> None:
    """Rid the store's files of what was erased.

    It is needed after erase --no-purge. It writes a fresh volume, and needs the room for one. Others may go on
    writing meanwhile.

    \b
      eventstore purge agent.mem
    """
    with open_store(path, create=False) as store, progress_bar("Purging") as progress:
        was_needed, kept = store.purge(progress=progress), log_of(store).backend.kept_by_repairs()
    if as_json:
        print_json({"purged": was_needed, "kept": kept})
        return
    say("Purged." if was_needed else "There is nothing to purge.")
    for place in kept:
        say(f"Erased data may still be in {place}, until repair --discard-damaged.")


def _print_erasure(done: Erasure) -> None:
    if not done.events:
        say("There is nothing to erase.")
        return
    events = count(done.events, "event")
    state = (
        "They are purged from the store's files." if done.purged else "They are hidden, but in the files until a purge."
    )
    say(f"Would erase {events}." if done.dry_run else f"Erased {events}, as event {done.seq} records. {state}")
    for name, number in list(done.by_namespace.items())[:_NAMESPACES_SHOWN]:
        say(f"{number:>10,}  {name}")
    if len(done.by_namespace) > _NAMESPACES_SHOWN:
        say(f"{'':>10}  and {len(done.by_namespace) - _NAMESPACES_SHOWN:,} more namespaces, which --json lists")
    say_section("Out of its reach:", done.out_of_reach)
