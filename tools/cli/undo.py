"""Commands that follow causes, and undo what they led to: why, impact and revert."""

from typing import Any

import click

from eventstore import MemoryView
from eventstore import impact as impact_of
from eventstore import revert as revert_writes
from eventstore import why as causes_of
from eventstore.projections.audit.provenance import DEFAULT_DEPTH, MAX_DEPTH, Cause
from eventstore.projections.audit.reverts import Reversion
from eventstore.spans import show_spans, spans_of
from eventstore.tools.cli import options
from eventstore.tools.cli.entries import show_version
from eventstore.tools.cli.events import describe, show_event
from eventstore.tools.cli.opening import open_store, reading
from eventstore.tools.cli.output import brief, failure, print_json, say, say_section
from eventstore.tools.wording import count

_LINES_SHOWN = 50

_subject = click.argument("subject", metavar="KEY|SEQ")


@options.store_command()
@_subject
@click.option(
    "--depth",
    metavar="N",
    type=click.IntRange(0, MAX_DEPTH),
    default=DEFAULT_DEPTH,
    show_default=True,
    help="How many causes deep.",
)
@options.viewing
def why(path: str, subject: str, depth: int, namespace: str, at: str | None, as_json: bool) -> None:
    """Tell who wrote an entry, why, and what led to it.

    A number is a seq, unless the namespace has such a key.

    \b
      eventstore why agent.mem home -n users/alice
    """
    with reading(path, namespace, at, must_exist=False) as view:
        root = causes_of(view, _key_or_seq(view, subject), depth=depth)
    print_json(root) if as_json else _print_tree(root, "", "")


@options.store_command()
@_subject
@options.viewing
def impact(path: str, subject: str, namespace: str, at: str | None, as_json: bool) -> None:
    """List all that came from an event, in any namespace.

    A number is a seq, unless the namespace has such a key.

    \b
      eventstore impact agent.mem 2
    """
    with reading(path, namespace, at, must_exist=False) as view:
        events = impact_of(view, _key_or_seq(view, subject))
    for event in events:
        print_json(event) if as_json else say(show_event(event))
    if not events and not as_json:
        say("No event names it as a cause.")


@options.store_command()
@click.argument("seqs", metavar="[SEQ]...", type=int, nargs=-1)
@click.option("--to", metavar="POINT", help="All that was written after this seq, time or tag.")
@click.option("--run", "runs", metavar="NAME", multiple=True, help="What this run wrote. Repeat it for more.")
@click.option("--actor", "written_by", metavar="NAME", help="What this actor wrote.")
@options.prefix
@click.option("--derived", is_flag=True, help="Also all that came from it, as with a SEQ.")
@options.dry_run
@click.option("--as-actor", "actor", metavar="NAME", help="Who reverts.")
@options.reason
@options.as_json
def revert(path: str, as_json: bool, **flags: Any) -> None:
    """Undo writes, and keep the later good ones.

    It appends, and so destroys nothing. A SEQ is undone with all that came from it. Here --run and --actor say what
    to undo, as they say what to list in log. Exits with 1 if there is nothing to undo.

    \b
      eventstore revert agent.mem --run crawl-7 --dry-run
      eventstore revert agent.mem --to before-move -n users/alice --as-actor ops
    """
    if flags["to"] is None and not (flags["seqs"] or flags["runs"] or flags["written_by"]):
        raise click.UsageError("Say what to revert: SEQ, --to, --run or --actor.")
    with open_store(path, create=False, readonly=flags["dry_run"]) as store:
        done = revert_writes(store, **flags)
    print_json(done) if as_json else _print_reversion(done)
    if not done.reverted:
        hint = " --actor says whose writes to undo, and --as-actor who reverts." if flags["written_by"] else ""
        cause = "what matches cannot be undone" if done.not_undone else "no write matches, or it is undone already"
        raise failure(f"Nothing was reverted: {cause}.{hint}")


def _key_or_seq(view: MemoryView, subject: str) -> str | int:
    is_seq = subject.isascii() and subject.isdecimal() and len(subject) < 20 and not view.history(subject)
    return int(subject) if is_seq else subject


def _print_tree(node: Cause, own_indent: str, indent: str) -> None:
    say(f"{own_indent}{node.event.seq}  {describe(node.event)}")
    for cause in node.causes:
        is_last = cause is node.causes[-1]
        _print_tree(cause, indent + ("└─ " if is_last else "├─ "), indent + ("   " if is_last else "│  "))


def _print_reversion(done: Reversion) -> None:
    if done.reverted:
        events = f"{count(len(done.reverted), 'event')} ({show_spans(spans_of(done.reverted))})"
        say(f"Would revert {events}." if done.dry_run else f"Reverted {events}, as run {done.run}.")
    changes = [
        f"{change.namespace}  {change.key}: "
        + " -> ".join(show_version(entry, brief) if entry else "(none)" for entry in (change.before, change.after))
        for change in done.changes
    ]
    kept = [
        f"{each.kept.namespace}  {each.kept.key}: {show_version(each.kept, brief)}, from seq {each.kept.seq}"
        for each in done.conflicts
    ]
    _print_lines("Changes:", changes)
    _print_lines("Conflicts, in which the later write is kept:", kept)
    _print_lines("Cannot be undone:", [show_event(event).strip() for event in done.not_undone])


def _print_lines(title: str, lines: list[str]) -> None:
    more = [f"and {len(lines) - _LINES_SHOWN:,} more, which --json lists"] if len(lines) > _LINES_SHOWN else []
    say_section(title, lines[:_LINES_SHOWN] + more)
