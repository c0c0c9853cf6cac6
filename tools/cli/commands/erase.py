"""Commands that remove data permanently: erase and purge."""

import sys
from functools import partial
from typing import Any

import click

from eventstore import erase_before
from eventstore.admin.erase import Erasure
from eventstore.admin.erase_selection import Kept
from eventstore.admin.purge import list_damaged_files
from eventstore.store import log_of
from eventstore.tools.cli import options
from eventstore.tools.cli.open_store import not_found, open_store
from eventstore.tools.cli.output import print_json, print_line, print_section
from eventstore.tools.cli.progress import progress_bar
from eventstore.tools.present.wording import count
from eventstore.util.advice import RESTORE_LOST
from eventstore.util.spans import show_spans

_NAMESPACES_SHOWN = 20


@options.store_command()
@options.namespace_filter("This namespace and those under it. With --key, this one alone.")
@click.option("--key", metavar="KEY", help="Only this key.")
@click.option("--derived", is_flag=True, help="Also the keys that were derived from it.")
@click.option("--cited", is_flag=True, help="Also the messages that it cites, which may hold the same text.")
@click.option("--before", metavar="TIME", help="Only older messages, and versions that had ended by then.")
@click.option(
    "--type",
    "types",
    metavar="NAME",
    multiple=True,
    help="With --before, also erase your own events of this type. Can be repeated.",
)
@click.option("--no-purge", is_flag=True, help="Only hide it for now. Its bytes stay until a purge.")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@options.dry_run
@options.attribution_flags
@options.as_json
def erase(
    path: str,
    namespace: str | None,
    key: str | None,
    derived: bool,
    cited: bool,
    before: str | None,
    types: tuple[str, ...],
    no_purge: bool,
    yes: bool,
    dry_run: bool,
    as_json: bool,
    **who: Any,
) -> None:
    """Permanently erase a namespace, a key or old data.

    It shows what would be erased and asks for confirmation, unless you give --yes. The reason is kept in the log, so
    do not name the person in it.

    \b
      eventstore erase agent.mem -n users/bob --yes
      eventstore erase agent.mem -n users/alice --key home --dry-run
      eventstore erase agent.mem --before 2026-03-02 --yes
    """
    if before is not None and (key is not None or derived or cited):
        raise click.UsageError("--before does not go with --key, --derived or --cited.")
    if types and before is None:
        raise click.UsageError("--type needs --before.")
    if namespace is None and before is None:
        raise click.UsageError("Say what to erase: -n NAMESPACE, or --before TIME.")
    if not (yes or dry_run or (sys.stdin and sys.stdin.isatty())):
        raise click.UsageError("Erasing cannot be undone. Give --yes, or see what would be erased with --dry-run.")
    with open_store(path, create=False, readonly=dry_run) as store:
        work = (
            partial(store.erase, str(namespace), key, derived=derived, cited=cited)
            if before is None
            else partial(erase_before, store, before, namespace, types=types)
        )
        if not (yes or dry_run) and (preview := work(dry_run=True)).events:
            _print_erasure(preview)
            click.confirm("Erase these for good?", abort=True)
        with progress_bar("Purging") as progress:
            result = work(purge=not no_purge, dry_run=dry_run, progress=progress, **who)
    if not result.events and before is None:
        if result.lost:
            print_line("Some events are lost. If a repair restores them, erase again.", err=True)
        raise not_found(key, str(namespace))
    if as_json:
        print_json(result)
    else:
        _print_erasure(result)


@options.store_command()
@options.as_json
def purge(path: str, as_json: bool) -> None:
    """Remove erased data from the store's files.

    It is needed after erase --no-purge. It writes a new volume, and needs the disk space for it. Others may go on
    writing meanwhile.

    \b
      eventstore purge agent.mem
    """
    with open_store(path, create=False) as store, progress_bar("Purging") as progress:
        was_needed, kept = store.purge(progress=progress), list_damaged_files(log_of(store))
    if as_json:
        print_json({"purged": was_needed, "kept": kept})
    else:
        print_line("Purged." if was_needed else "There is nothing to purge.")


def _print_erasure(result: Erasure) -> None:
    if not result.events:
        print_line("There is nothing to erase.")
        _print_kept(result)
        return
    events = count(result.events, "event")
    state = (
        "They are purged from the store's files."
        if result.purged
        else "They are hidden, but in the files until a purge."
    )
    print_line(
        f"Would erase {events}." if result.dry_run else f"Erased {events}, as event {result.seq} records. {state}"
    )
    for name, number in list(result.by_namespace.items())[:_NAMESPACES_SHOWN]:
        print_line(f"{number:>10,}  {name}")
    if len(result.by_namespace) > _NAMESPACES_SHOWN:
        print_line(
            f"{'':>10}  and {len(result.by_namespace) - _NAMESPACES_SHOWN:,} more namespaces, which --json lists"
        )
    _print_kept(result)
    print_section("Out of its reach:", result.out_of_reach)
    if result.lost and result.dry_run:
        print_line(f"Warning: some events are lost. {RESTORE_LOST}")
    if result.cited and result.dry_run:
        print_line("Give --cited to erase the messages and entries that these cite as well.")


def _print_kept(result: Erasure) -> None:
    by_reason: dict[str, list[Kept]] = {}
    for kept in result.kept:
        by_reason.setdefault(kept.reason, []).append(kept)
    lines = []
    for reason, groups in by_reason.items():
        where = groups[0].namespace if len(groups) == 1 else count(len(groups), "namespace")
        spans = show_spans(sorted(span for kept in groups for span in kept.spans))
        lines.append(f"{count(sum(kept.events for kept in groups), 'event')} in {where} ({spans}). {reason}")
    print_section("Kept:", lines)
