"""Commands on files: import and export."""

import sys
from contextlib import ExitStack

import click

from eventstore import EventStore, NotAStoreError
from eventstore.store import log_of
from eventstore.tools.cli import options
from eventstore.tools.cli.opening import reading
from eventstore.tools.cli.output import print_json, say
from eventstore.tools.exporters.exporting import export_bytes, export_file
from eventstore.tools.formats import CHAT, CONTINUITY, EXPORTED, IMPORTED, JSON
from eventstore.tools.importers.importing import ImportResult, import_source, import_writer, read_source
from eventstore.tools.wording import count, entries

_file = click.argument("file", type=click.Path(readable=False))


@click.command("import")
@options.store
@_file
@options.namespace
@click.option("--format", type=click.Choice(IMPORTED), help="By default, it is detected.")
@click.option("--dry-run", is_flag=True, help="Check and count, but write nothing.")
@click.option("--conversation", metavar="NAME", help="A name for a chat file's conversation, if it has none.")
@options.who_and_why
@options.as_json
def import_(
    path: str,
    file: str,
    namespace: str,
    format: str | None,
    dry_run: bool,
    conversation: str | None,
    as_json: bool,
    **flags: str | None,
) -> None:
    """Add a chat, an exported memory, a TRMM file or a continuity region.

    FILE, or standard input for -, is checked to its end before anything is written. Importing it again adds
    only what is missing. Creates the store if there is none.

    \b
      eventstore import agent.mem chat.jsonl -n users/alice
    """
    writer = import_writer(namespace, **flags)
    with ExitStack() as stack:
        with options.progress_bar("Checking") as progress:
            source = stack.enter_context(read_source(None if file == "-" else file, format, conversation, progress))
        store = stack.enter_context(_as_it_is(path) if dry_run else EventStore(path))
        with options.progress_bar("Counting" if dry_run else "Importing") as progress:
            result = import_source(log_of(store), source, writer, dry_run, progress)
    if as_json:
        print_json(result)
        return
    for line in (_outcome(result), *result.notes):
        say(line)


@click.command()
@options.store
@_file
@click.option("--format", type=click.Choice(EXPORTED), help="By default json, unless FILE ends in .trmm or .smd.")
@click.option("--capacity", metavar="N", type=int, help="The slots of a continuity ring.")
@options.viewing
def export(
    path: str, file: str, format: str | None, capacity: int | None, namespace: str, at: str | None, as_json: bool
) -> None:
    """Write a memory to a file, and say what its format cannot hold.

    A FILE of - is standard output.

    \b
      eventstore export agent.mem out.trmm --format trmm -n users/alice
    """
    if file == "-" and as_json:
        raise click.UsageError("--json is for the report. For JSON on standard output, give --format json.")
    with reading(path, namespace, at) as view:
        if file == "-":
            content, result = export_bytes(view, format, capacity)
            if result.format != JSON and sys.stdout.isatty():
                raise click.UsageError(f"The {result.format} format is binary. Give a FILE, or redirect the output.")
            sys.stdout.buffer.write(content)
        else:
            result = export_file(view, file, format, capacity=capacity)
    if as_json:
        print_json(result)
        return
    if file != "-":
        say(f"Wrote {_items(result.exported, result.format)} of {namespace} to {file}, as {result.format}.")
    for loss in result.losses:
        click.echo(loss, err=file == "-")


def _as_it_is(path: str) -> EventStore:
    try:
        return EventStore(path, readonly=True)
    except NotAStoreError:
        return EventStore.in_memory()


def _outcome(result: ImportResult) -> str:
    if not result.added:
        has = f"has the file's {_items(result.already_present, result.format)} already"
        return (
            f"Nothing to add: {f'{result.namespace} {has}' if result.already_present else 'the file holds no records'}."
        )
    added = f"{_items(result.added, result.format)} to {result.namespace}"
    present = f" {result.already_present:,} more were there already." if result.already_present else ""
    return f"Would add {added}.{present}" if result.dry_run else f"Added {added}, as run {result.run}.{present}"


def _items(number: int, format: str) -> str:
    return (
        count(number, "message" if format == CHAT else "snapshot") if format in (CHAT, CONTINUITY) else entries(number)
    )
