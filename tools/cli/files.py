"""Commands on files: import and export."""

import sys
from contextlib import ExitStack
from typing import Any

import click

from eventstore import EventStore, NotAStoreError
from eventstore.names import DEFAULT_NAMESPACE
from eventstore.store import log_of, secret_of
from eventstore.tools.cli import options
from eventstore.tools.cli.opening import open_store, reading
from eventstore.tools.cli.output import print_json, say
from eventstore.tools.cli.progress import progress_bar
from eventstore.tools.cli.trust import secret_and_witness
from eventstore.tools.exporters.exporting import export_content, export_file
from eventstore.tools.formats import ARCHIVE, CHAT, CHATGPT, CONTINUITY, EXPORTED, IMPORTED, JSON, QGC
from eventstore.tools.importers.detection import Choices
from eventstore.tools.importers.from_archive import ArchiveSource
from eventstore.tools.importers.importing import ImportResult, import_source, import_writer, read_source
from eventstore.tools.wording import count, entries
from eventstore.urls import shown

_file = click.argument("file", type=options.FILE)


@options.store_command("import")
@_file
@options.namespace
@click.option("--format", type=click.Choice(IMPORTED), help="By default, it is detected.")
@click.option("--skip-bad", is_flag=True, help="Leave out bad records and list them, instead of refusing the file.")
@click.option("--conversation", metavar="NAME", help="A name for a chat file's conversation, if it has none.")
@click.option("--user", metavar="ID", help="From a file of mem0, only this user's memories.")
@options.dry_run
@options.who_and_why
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
    as_json: bool,
    **flags: str | None,
) -> None:
    """Add chats, facts or another system's memory from a file.

    FILE, or standard input for -, is checked to its end before anything is written. Importing it again adds only what
    is missing. Creates the store if there is none. An archive is restored as a new store, so for one there must be
    none.

    \b
      eventstore import agent.mem chat.jsonl -n users/alice
      eventstore import agent.mem facts.csv --skip-bad --dry-run
    """
    writer = import_writer(namespace, **flags)
    choices = Choices(format=format, conversation=conversation, user=user, skip_bad=skip_bad)
    with ExitStack() as stack:
        with progress_bar("Checking") as progress:
            source, bad = stack.enter_context(read_source(None if file == "-" else file, choices, progress))
        if isinstance(source, ArchiveSource):
            _restore(source, path, dry_run, as_json)
            return
        store = stack.enter_context(_as_it_is(path) if dry_run else open_store(path))
        with progress_bar("Counting" if dry_run else "Importing") as progress:
            result = import_source(log_of(store), source, bad, writer, dry_run, progress)
    if as_json:
        print_json(result)
        return
    for line in (_outcome(result), *result.notes, *_skipped(result)):
        say(line)


@options.store_command()
@_file
@click.option("--format", type=click.Choice(EXPORTED), help="By default json, unless FILE ends in .trmm, .smd or .qgc.")
@click.option("--capacity", metavar="N", type=int, help="The slots of a continuity ring.")
@click.option("--trace", metavar="NAME", help="The trace for a QGC1 file. By default, the last.")
@options.viewing
def export(
    path: str, file: str, format: str | None, namespace: str, at: str | None, as_json: bool, **choices: Any
) -> None:
    """Write a memory, or the whole log, to a file.

    It says what the format cannot hold. A FILE of - is standard output.

    \b
      eventstore export agent.mem alice.json -n users/alice
      eventstore export agent.mem log.jsonl --format archive
    """
    if file == "-" and as_json:
        raise click.UsageError("--json is for the report. For JSON on standard output, give --format json.")
    if format == ARCHIVE and (at is not None or namespace != DEFAULT_NAMESPACE):
        raise click.UsageError("An archive is of the whole log, so it goes with neither --namespace nor --at.")
    if file == "-" and format not in (None, JSON, ARCHIVE) and sys.stdout.isatty():
        raise click.UsageError(f"The {format} format is binary. Give a FILE, or redirect the output.")
    with open_store(path, readonly=True) if format == ARCHIVE else reading(path, namespace, at) as source:
        if file == "-":
            content, result = export_content(source, format, **choices)
            sys.stdout.buffer.writelines(content)
        else:
            result = export_file(source, file, format, **choices)
    if as_json:
        print_json(result)
        return
    if file != "-":
        whose = f" of {result.namespace}" if result.namespace else ""
        say(f"Wrote {_items(result.exported, result.format)}{whose} to {file}, as {result.format}.")
    for loss in result.losses:
        say(loss, err=file == "-")


def _restore(source: ArchiveSource, path: str, dry_run: bool, as_json: bool) -> None:
    secret = secret_of(secret_and_witness()["secret"])
    with progress_bar("Checking" if dry_run else "Importing") as progress:
        head = source.check(secret, progress) if dry_run else source.create(path, secret, progress)
    done = "The archive is sound, with" if dry_run else f"Made a store at {shown(path)}, with"
    print_json(head) if as_json else say(f"{done} {count(head.seq, 'event')}. Head: {head.hash.hex()}")


def _as_it_is(path: str) -> EventStore:
    try:
        return open_store(path, readonly=True)
    except NotAStoreError:
        return EventStore.in_memory()


def _outcome(result: ImportResult) -> str:
    if not result.added:
        if result.already_present:
            has = _items(result.already_present, result.format)
            return f"Nothing to add: {result.namespace} has the file's {has} already."
        return "Nothing to add." if result.notes else "Nothing to add: the file holds no records."
    added = f"{_items(result.added, result.format)} to {result.namespace}"
    present = f" {result.already_present:,} more were there already." if result.already_present else ""
    return f"Would add {added}.{present}" if result.dry_run else f"Added {added}, as run {result.run}.{present}"


def _skipped(result: ImportResult) -> list[str]:
    if not result.skipped:
        return []
    which = f". The first {len(result.faults):,}" if result.skipped > len(result.faults) else ""
    heading = f"{'Would skip' if result.dry_run else 'Skipped'} {count(result.skipped, 'bad record')}{which}:"
    return [heading, *(f"  {fault}" for fault in result.faults)]


def _items(number: int, format: str) -> str:
    noun = {CHAT: "message", CHATGPT: "message", CONTINUITY: "snapshot", QGC: "step", ARCHIVE: "event"}.get(format)
    return count(number, noun) if noun else entries(number)
