"""The `import` and `export` commands."""

import sys
from contextlib import ExitStack
from typing import Any

import click

from eventstore import EventStore, Memory, MemoryView, NotAStoreError
from eventstore.format.validate import DEFAULT_NAMESPACE
from eventstore.store import log_of, secret_of
from eventstore.tools.cli import options
from eventstore.tools.cli.open_store import open_store, require_namespace
from eventstore.tools.cli.options import secret_and_witness
from eventstore.tools.cli.output import print_json, print_line
from eventstore.tools.cli.progress import progress_bar
from eventstore.tools.exporters import export_content, export_file
from eventstore.tools.formats.archive import ArchiveSource
from eventstore.tools.formats.detection import ImportOptions
from eventstore.tools.importers import ImportResult, import_source, import_writer, read_source
from eventstore.tools.present.format_names import (
    ARCHIVE,
    BINARY,
    CHATS,
    CONTINUITY,
    CSV,
    EXPORTED,
    IMPORTED,
    JSON,
    MARKDOWN,
    QGC,
    SQLITE,
)
from eventstore.tools.present.wording import count, entries
from eventstore.tools.textio.typed_dates import DATE_ORDERS
from eventstore.util.urls import redact_location

_NOUNS = dict.fromkeys(CHATS, "message") | {CONTINUITY: "snapshot", QGC: "step", ARCHIVE: "event", SQLITE: "record"}

_file = click.argument("file", type=options.FILE)


@options.store_command("import")
@_file
@options.namespace
@click.option(
    "--format",
    metavar="NAME",
    type=click.Choice(IMPORTED),
    help=f"The file's format, if it is not detected: {', '.join(IMPORTED)}.",
)
@click.option("--skip-bad", is_flag=True, help="Leave out bad records and list them, instead of refusing the file.")
@click.option("--conversation", metavar="NAME", help="A name for a chat file's conversation, if it has none.")
@click.option("--user", metavar="ID", help="Import only this user's memories from a mem0 file.")
@click.option(
    "--date-order",
    type=click.Choice(DATE_ORDERS),
    help="The order of day, month and year in dates such as 01/02/2024, if a table of facts does not settle it.",
)
@options.dry_run
@options.attribution_flags
@options.as_json
def import_(
    path: str,
    file: str,
    namespace: str,
    format: str | None,
    dry_run: bool,
    skip_bad: bool,
    conversation: str | None,
    user: str | None,
    date_order: str | None,
    as_json: bool,
    **flags: str | None,
) -> None:
    """Import chats, facts, an export or another system's memory.

    FILE, or standard input for -, is checked to its end before anything is written. Importing it again adds only what
    is missing. Creates the store if there is none. An archive is restored as a new store, so STORE must not
    exist yet.

    The SQLite file of LangGraph's SqliteSaver or SqliteStore, or of the Agents SDK's SQLiteSession, goes where the
    adapter with the root -n finds it. That is by default langgraph, or agents for sessions.

    \b
      eventstore import agent.mem chat.jsonl -n users/alice
      eventstore import agent.mem facts.csv --skip-bad --dry-run
    """
    writer = import_writer(namespace, **flags)
    choices = ImportOptions(
        format=format,
        conversation=conversation,
        user=user,
        date_order=date_order,
        skip_bad=skip_bad,
        namespace=None if options.is_default("namespace") else namespace,
        run=flags["run"],
        reason=flags["reason"],
    )
    with ExitStack() as stack:
        with progress_bar("Checking") as progress:
            source, bad = stack.enter_context(read_source(None if file == "-" else file, choices, progress))
        if isinstance(source, ArchiveSource):
            _restore(source, path, dry_run, as_json)
            return
        store = stack.enter_context(_open_for_dry_run(path) if dry_run else open_store(path))
        with progress_bar("Counting" if dry_run else "Importing") as progress:
            result = import_source(log_of(store), source, bad, writer, dry_run, progress)
    if as_json:
        print_json(result)
        return
    for line in (_outcome(result), *result.notes, *_skipped(result)):
        print_line(line)


@options.store_command()
@_file
@click.option(
    "--format", type=click.Choice(EXPORTED), help="By default json, unless FILE ends in .md, .csv, .trmm, .smd or .qgc."
)
@click.option("--history", is_flag=True, help="Include every earlier version, delete and revert.")
@click.option("--all", "whole_store", is_flag=True, help="Export every namespace and tag, as JSON with history.")
@click.option("--capacity", metavar="N", type=int, help="The number of slots in a continuity ring.")
@click.option("--trace", metavar="NAME", help="The trace for a QGC1 file. By default, the last.")
@options.read_flags
def export(
    path: str,
    file: str,
    format: str | None,
    namespace: str,
    at: str | None,
    whole_store: bool,
    as_json: bool,
    **choices: Any,
) -> None:
    """Write a memory, or the whole store, to a file.

    It exports a namespace with all below it, and reports what the format cannot hold. JSON can be imported again.
    Markdown and CSV are for people to read. A FILE of - is standard output.

    \b
      eventstore export agent.mem alice.json -n users/alice
      eventstore export agent.mem alice.md -n users/alice --history
      eventstore export agent.mem all.json --all
      eventstore export agent.mem log.jsonl --format archive
    """
    if file == "-" and as_json:
        raise click.UsageError(
            "--json applies to the report, which needs a FILE. For JSON on standard output, give --format json."
        )
    if format == ARCHIVE and (at is not None or namespace != DEFAULT_NAMESPACE):
        raise click.UsageError("An archive holds the whole log, so it takes neither --namespace nor --at.")
    if whole_store and (at is not None or not options.is_default("namespace") or format not in (None, JSON, ARCHIVE)):
        raise click.UsageError("--all writes the whole store as JSON. Leave out --namespace, --at and --format.")
    if file == "-" and format in BINARY and sys.stdout.isatty():
        raise click.UsageError(f"The {format} format is binary. Give a FILE, or redirect the output.")
    with open_store(path, readonly=True) as store:
        source: EventStore | MemoryView = store
        choices["history"] |= whole_store
        if format != ARCHIVE and not whole_store:
            memory = Memory(store, namespace)
            if next(store.read(namespace=namespace), None) is None:
                require_namespace(store, namespace)
            source = memory.at(at)
        if file == "-":
            content, finished = export_content(source, format, **choices)
            sys.stdout.buffer.writelines(content)
            result = finished()
        else:
            result = export_file(source, file, format, **choices)
    if as_json:
        print_json(result)
        return
    if file != "-":
        whose = f" of {result.namespace}" if result.namespace else ""
        if result.children:
            children = count(len(result.children), "namespace")
            whose += f" and {children} below it" if result.namespace else f" of {children}"
        is_mixed = result.format in (MARKDOWN, CSV) or (
            result.format == JSON and (choices["history"] or result.children)
        )
        what = count(result.exported, "record") if is_mixed else _items(result.exported, result.format)
        print_line(f"Wrote {what}{whose} to {file}, as {result.format}.")
    for loss in result.losses:
        print_line(loss, err=file == "-")


def _restore(source: ArchiveSource, path: str, dry_run: bool, as_json: bool) -> None:
    """Restore an archive as a new store, or only check it, and print the head."""
    secret = secret_of(secret_and_witness()["secret"])
    with progress_bar("Checking" if dry_run else "Importing") as progress:
        head = source.check(secret, progress) if dry_run else source.create(path, secret, progress)
    done = "The archive is sound, with" if dry_run else f"Made a store at {redact_location(path)}, with"
    if as_json:
        print_json(head)
    else:
        print_line(f"{done} {count(head.seq, 'event')}. Head: {head.hash.hex()}")


def _open_for_dry_run(path: str) -> EventStore:
    """Open a store read-only. If there is none, return an empty one, so that a dry run creates nothing."""
    try:
        return open_store(path, readonly=True)
    except NotAStoreError:
        return EventStore.in_memory()


def _outcome(result: ImportResult) -> str:
    """Return the first line of an import's report."""
    format = ARCHIVE if result.run is None else result.format  # Like an archive, a history file consists of events.
    target = result.namespace or "the store"
    if not result.added:
        if result.already_present:
            has = _items(result.already_present, format)
            return f"Nothing to add: {target} has the file's {has} already."
        return "Nothing to add." if result.notes else "Nothing to add: the file holds no records."
    added = f"{_items(result.added, format)} to {target}"
    present = f" {result.already_present:,} more were there already." if result.already_present else ""
    run = "" if result.run is None else f", as run {result.run}"
    return f"Would add {added}.{present}" if result.dry_run else f"Added {added}{run}.{present}"


def _skipped(result: ImportResult) -> list[str]:
    if not result.skipped:
        return []
    which = f". The first {len(result.faults):,}" if result.skipped > len(result.faults) else ""
    heading = f"{'Would skip' if result.dry_run else 'Skipped'} {count(result.skipped, 'bad record')}{which}:"
    return [heading, *(f"  {fault}" for fault in result.faults)]


def _items(number: int, format: str) -> str:
    return count(number, _NOUNS[format]) if format in _NOUNS else entries(number)
