"""Commands that show the windows: short-term, long-term, tail, conversations, departures."""

from itertools import chain

import click

from eventstore import Memory, MemoryView
from eventstore.projections.entries.attributes import STRATA
from eventstore.projections.windows.departures import Departure
from eventstore.tools.cli import options
from eventstore.tools.cli.open_store import not_found, open_view
from eventstore.tools.cli.output import TIME_WIDTH, print_json, print_line, show_time, truncate
from eventstore.tools.cli.progress import until_ctrl_c
from eventstore.tools.cli.render import show_entry
from eventstore.tools.present.json_fields import fields_of
from eventstore.tools.present.wording import entries

_DEPARTURE_REASONS = {
    "evicted": "the window was full, and it ranked lowest",
    "summarised": "it had faded, and a summary replaced it",
    "promoted": "it kept being used, and moved to long-term memory",
    "moved": "its place in the window went to a version with another valid time",
    "reverted": "it was reverted",
    "replaced": "another version took over",
    "deleted": "it was deleted",
    "refuted": "it was refuted",
    "merged": "it was merged into another entry",
    "renamed": "it was given another key",
    "expired": "it expired",
    "completed": "its task was completed",
    "ended": "its valid time ended",
}


@options.store_command("short-term")
@options.read_flags
def short_term(path: str, namespace: str, at: str | None, as_json: bool) -> None:
    """List short-term memory, with retention scores.

    With --json, each entry also has the fields of its score.

    \b
      eventstore short-term agent.mem -n users/alice
    """
    with open_view(path, namespace, at) as view:
        _print_window(view.at(None), "short_term", as_json)


@options.store_command("long-term")
@options.read_flags
def long_term(path: str, namespace: str, at: str | None, as_json: bool) -> None:
    """List long-term memory, with retention scores.

    With --json, each entry also has the fields of its score.

    \b
      eventstore long-term agent.mem -n users/alice --at 2026-03-01
    """
    with open_view(path, namespace, at) as view:
        _print_window(view.at(None), "long_term", as_json)


@options.store_command()
@click.argument("stratum", metavar="STRATUM", type=click.Choice(STRATA))
@options.limit("List only the last N entries.")
@options.follow("wait for its changes")
@options.read_flags
def tail(
    path: str, stratum: str, limit: int | None, follow: bool, namespace: str, at: str | None, as_json: bool
) -> None:
    """List the current entries of one stratum.

    STRATUM is identity, preference, learning, working_task or navigation.

    \b
      eventstore tail agent.mem preference -n users/alice --follow
    """
    if follow and at is not None:
        raise click.UsageError("--follow cannot be used with --at.")
    with open_view(path, namespace, at, must_exist=not follow) as view, until_ctrl_c(follow):
        pinned = view.at(None)
        listed = pinned.tail(stratum, limit=limit)
        if not listed and not as_json:
            print_line(f"Nothing is live in {stratum} of namespace {namespace!r}.", err=True)
        changes = view.follow(pinned.point, stratum=stratum) if follow and isinstance(view, Memory) else ()
        for entry in chain(listed, changes):
            if as_json:
                print_json(entry)
            else:
                print_line(f"{entry.seq:>6}  {show_time(entry.time)}  {show_entry(entry)}")


@options.store_command()
@options.read_flags
def conversations(path: str, namespace: str, at: str | None, as_json: bool) -> None:
    """Count each conversation's messages, turns and tokens.

    \b
      eventstore conversations agent.mem -n users/alice
    """
    with open_view(path, namespace, at) as view:
        found = view.conversations()
    if not as_json:
        header = f"{'Messages':>8}  {'Turns':>6}  {'Tokens':>9}  {'Last':<{TIME_WIDTH}}  Conversation"
        print_line(header if found else "No messages.")
    for each in found:
        counts = f"{each.messages:>8,}  {each.turns:>6,}  {each.tokens:>9,}"
        if as_json:
            print_json(each)
        else:
            print_line(f"{counts}  {show_time(each.last_time):<{TIME_WIDTH}}  {each.name or '(none)'}")


@options.store_command()
@click.argument("key", required=False)
@options.read_flags
def departures(path: str, key: str | None, namespace: str, at: str | None, as_json: bool) -> None:
    """Show when and why entries left a window or the memory.

    Without KEY, it covers every key.

    \b
      eventstore departures agent.mem home -n users/alice
    """
    with open_view(path, namespace, at) as view:
        found = view.departures(key)
        if not found and key is not None and not view.history(key):
            raise not_found(key, namespace, at)
    for departure in found:
        if as_json:
            print_json(departure)
        else:
            print_line(_departure_line(departure))
    if not found and not as_json:
        print_line(f"{'Nothing' if key is None else f'No version of {key!r}'} has left a window or the memory.")


def _print_window(view: MemoryView, window: str, as_json: bool) -> None:
    listed, scores = getattr(view, window)(), view.scores()
    if listed and not as_json:
        print_line(f"{'Seq':>6}  Score  Uses  Entry")
    for entry in listed:
        score = scores[entry.key]
        if as_json:
            print_json(fields_of(entry) | fields_of(score))
        else:
            print_line(f"{entry.seq:>6}  {score.score:5.3f}  {score.uses:>4}  {show_entry(entry, truncate)}")
    if not as_json:
        capacity = getattr(view.settings(), f"{window}_capacity")
        overfull = " It is overfull, since anchors never leave." if len(listed) > capacity else ""
        print_line(f"{entries(len(listed))} of {capacity:,} in {window.replace('_', '-')} memory.{overfull}")


def _departure_line(departure: Departure) -> str:
    entry, cause = departure.entry, f" at seq {departure.cause}" if departure.cause else ""
    left = "the memory" if departure.left == "memory" else f"{departure.left.replace('_', '-')} memory"
    reason = _DEPARTURE_REASONS[departure.why]
    return f"{show_time(departure.time)}  {entry.key} (seq {entry.seq}) left {left}{cause}: {reason}"
