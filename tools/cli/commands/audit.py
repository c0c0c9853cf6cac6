"""Commands for provenance and undo: why, impact and revert."""

from typing import Any

import click

import eventstore
from eventstore import AffectedThread, MemoryView, Shown
from eventstore.projections.audit.provenance import DEFAULT_DEPTH, MAX_DEPTH, Cause, seq_of
from eventstore.projections.audit.revert import Reversion
from eventstore.projections.memory.view import reader_of
from eventstore.projections.threads.steps import StepDecoder
from eventstore.tools.cli import options
from eventstore.tools.cli.commands.context import print_shown
from eventstore.tools.cli.open_store import open_store, open_view
from eventstore.tools.cli.output import failure, print_json, print_json_line, print_line, print_section, truncate
from eventstore.tools.cli.progress import progress_bar
from eventstore.tools.cli.render import describe_event, show_event, show_version
from eventstore.tools.present.thread_steps import json_with_steps
from eventstore.tools.present.wording import count
from eventstore.util.spans import show_spans, spans_of

_MAX_LINES_SHOWN = 50


@options.store_command()
@click.argument("subject", metavar="KEY|SEQ")
@click.option(
    "--depth",
    metavar="N",
    type=click.IntRange(0, MAX_DEPTH),
    default=DEFAULT_DEPTH,
    show_default=True,
    help="How many levels of causes to show.",
)
@options.read_flags
def why(path: str, subject: str, depth: int, namespace: str, at: str | None, as_json: bool) -> None:
    """Show who wrote an entry, why, and what caused it.

    If it cites a receipt, the prompt that was shown follows. A number is read as a seq, unless the namespace has such a
    key.

    \b
      eventstore why agent.mem home -n users/alice
    """
    with open_view(path, namespace, at, must_exist=False) as view:
        root = eventstore.why(view, _key_or_seq(view, subject), depth=depth)
        steps = StepDecoder(reader_of(view).log)
        if as_json:
            print_json_line(json_with_steps(steps, root))
            return
        _print_tree(steps, root, "", "")
        for prompt in _nearest_prompts(root):
            print_line()
            print_line(f"What receipt {prompt.receipt} says was shown:")
            print_shown(prompt)


@options.store_command()
@click.argument("subjects", metavar="[KEY|SEQ]...", nargs=-1)
@click.option("--run", "runs", metavar="NAME", multiple=True, help="Follow this run's events. Can be repeated.")
@click.option("--actor", "written_by", metavar="NAME", help="Follow this actor's events.")
@click.option("--include-chosen", is_flag=True, help="Also list the events that are followed.")
@click.option(
    "--follow-reverts/--no-follow-reverts",
    default=True,
    help="Also list the reverts of these events, and what came from those. By default, yes.",
)
@options.read_flags
def impact(
    path: str,
    subjects: tuple[str, ...],
    namespace: str,
    at: str | None,
    as_json: bool,
    include_chosen: bool,
    **flags: Any,
) -> None:
    """List what resulted from events, a run or an actor.

    It covers all namespaces. An event is "derived" if causes alone link it, and "exposed" if the link goes through a
    receipt. The depth counts those receipts. A number is read as a seq, unless the namespace has such a key. Several
    kinds of choice narrow each other, as for revert.

    \b
      eventstore impact agent.mem 2
      eventstore impact agent.mem --run crawl-7
    """
    if not (subjects or flags["runs"] or flags["written_by"]):
        raise click.UsageError("Say what to follow: KEY, SEQ, --run or --actor.")
    with open_view(path, namespace, at, must_exist=False) as view:
        seqs = [seq_of(view, _key_or_seq(view, subject)) for subject in subjects]
        with progress_bar("Scanning") as progress:
            found = eventstore.impact(view, seqs=seqs, include_chosen=True, progress=progress, **flags)
        if not found:
            raise failure("No event matches.")
        events = [event for event in found if include_chosen or event.via != "chosen"]
        steps = StepDecoder(reader_of(view).log)
        for event in events:
            if as_json:
                print_json_line(json_with_steps(steps, event))
            elif event.via == "chosen":
                print_line(f"{show_event(event, steps)}  (chosen)")
            else:
                way = f"exposed, depth {event.depth}" if event.via == "exposure" else "derived"
                print_line(f"{show_event(event, steps)}  ({way}, {count(event.distance, 'link')} away)")
    if not events and not as_json:
        print_line(f"No {'event names it' if len(found) == 1 else 'other event names one of them'} as a cause.")


@options.store_command()
@click.argument("seqs", metavar="[SEQ]...", type=int, nargs=-1)
@click.option("--to", metavar="POINT", help="Undo everything written after this seq, time or tag.")
@click.option("--run", "runs", metavar="NAME", multiple=True, help="Undo this run's writes. Can be repeated.")
@click.option("--actor", "written_by", metavar="NAME", help="Undo this actor's writes.")
@options.prefix
@click.option("--derived/--no-derived", default=None, help="Also undo derived writes. By default, only with a SEQ.")
@click.option(
    "--depth",
    metavar="N",
    type=click.IntRange(0),
    help="Follow derived writes through this many prompts. By default, 1.",
)
@click.option(
    "--exclude", metavar="SEQ", type=int, multiple=True, help="Keep this event and the writes derived from it."
)
@click.option("--exclude-run", "exclude_runs", metavar="NAME", multiple=True, help="Keep this run's writes.")
@click.option(
    "--exclude-namespace",
    "exclude_namespaces",
    metavar="NAME",
    multiple=True,
    help="Keep the writes in this namespace and those under it.",
)
@click.option("--rewind-threads", is_flag=True, help="Take LangGraph threads back to their last clean checkpoint.")
@options.dry_run
@click.option("--as-actor", "actor", metavar="NAME", help="The actor to record for the revert itself.")
@options.reason
@options.as_json
def revert(path: str, as_json: bool, **flags: Any) -> None:
    """Undo chosen writes, and keep all other writes.

    It only appends, so no history is lost. A SEQ is undone together with what was derived from it, and what was written
    while it was in a prompt. Here --run and --actor select the writes to undo, as they select events in log. Exits with
    1 if there is nothing to undo.

    \b
      eventstore revert agent.mem --run crawl-7 --dry-run
      eventstore revert agent.mem --to before-move -n users/alice --as-actor ops
    """
    if flags["to"] is None and not (flags["seqs"] or flags["runs"] or flags["written_by"]):
        raise click.UsageError("Say what to revert: SEQ, --to, --run or --actor.")
    with open_store(path, create=False, readonly=flags["dry_run"]) as store:
        reversion = eventstore.revert(store, **flags)
    if as_json:
        print_json(reversion)
    else:
        _print_reversion(reversion)
    if not reversion.reverted:
        hint = " --actor says whose writes to undo, and --as-actor who reverts." if flags["written_by"] else ""
        cause = "what matches cannot be undone" if reversion.not_undone else "no write matches, or it is undone already"
        cause = "only threads are affected, and they need --rewind-threads" if reversion.threads else cause
        raise failure(f"Nothing was reverted: {cause}.{hint}")


def _key_or_seq(view: MemoryView, subject: str) -> str | int:
    is_seq = subject.isascii() and subject.isdecimal() and len(subject) < 20 and not view.history(subject)
    return int(subject) if is_seq else subject


def _print_tree(steps: StepDecoder, node: Cause, own_indent: str, indent: str) -> None:
    print_line(f"{own_indent}{node.event.seq}  {describe_event(node.event, steps)}")
    for cause in node.causes:
        is_last = cause is node.causes[-1]
        _print_tree(steps, cause, indent + ("└─ " if is_last else "├─ "), indent + ("   " if is_last else "│  "))


def _nearest_prompts(node: Cause) -> list[Shown]:
    """Return the prompt of the first receipt on each path from an event."""
    return [node.shown] if node.shown else [prompt for cause in node.causes for prompt in _nearest_prompts(cause)]


def _print_reversion(reversion: Reversion) -> None:
    if reversion.reverted:
        events = f"{count(len(reversion.reverted), 'event')} ({show_spans(spans_of(reversion.reverted))})"
        print_line(f"Would revert {events}." if reversion.dry_run else f"Reverted {events}, as run {reversion.run}.")
    changes = [
        f"{change.namespace}  {change.key}: "
        + " -> ".join(show_version(entry, truncate) if entry else "(none)" for entry in (change.before, change.after))
        for change in reversion.changes
    ]
    kept = [
        f"{each.kept.namespace}  {each.kept.key}: {show_version(each.kept, truncate)}, from seq {each.kept.seq}"
        for each in reversion.conflicts
    ]
    _print_lines("Changes:", changes)
    _print_lines("Conflicts, in which the later write is kept:", kept)
    in_threads = {thread.namespace for thread in reversion.threads}
    others = [event for event in reversion.not_undone if event.namespace not in in_threads]
    _print_lines(_threads_title(reversion), list(map(_thread_line, reversion.threads)))
    later = [
        f"{item.namespace}  {item.key}: {show_version(item, truncate)}, from seq {item.seq}"
        for thread in reversion.threads
        for item in thread.later_items
    ]
    _print_lines("Kept, but written by later turns of those threads:", later)
    _print_lines("Cannot be undone:", [show_event(event).strip() for event in others])


def _threads_title(reversion: Reversion) -> str:
    if not any(thread.is_rewound for thread in reversion.threads):
        return "Threads that still hold it, which --rewind-threads takes back:"
    return "Threads that would be taken back:" if reversion.dry_run else "Threads that were taken back:"


def _thread_line(thread: AffectedThread) -> str:
    target = f"checkpoint {thread.clean_checkpoint_id}" if thread.clean_checkpoint_id else "the start"
    return f"{thread.namespace}  to {target}, dropping {count(thread.later_checkpoints, 'checkpoint')}"


def _print_lines(title: str, lines: list[str]) -> None:
    more = [f"and {len(lines) - _MAX_LINES_SHOWN:,} more, which --json lists"] if len(lines) > _MAX_LINES_SHOWN else []
    print_section(title, lines[:_MAX_LINES_SHOWN] + more)
