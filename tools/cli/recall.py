"""Commands that show what an agent has at hand, and what it no longer has."""

from itertools import chain
from typing import Any

import click

from eventstore import Memory, MemoryView
from eventstore.projections.memory.context import DEFAULT_BUDGET_TOKENS, Context
from eventstore.projections.memory.departures import Departure
from eventstore.projections.memory.traits import STRATA
from eventstore.tools.cli import options
from eventstore.tools.cli.entries import show_entry
from eventstore.tools.cli.fields import fields_of
from eventstore.tools.cli.opening import miss, reading, searching, write
from eventstore.tools.cli.output import brief, print_json, say, show_time
from eventstore.tools.cli.progress import until_ctrl_c
from eventstore.tools.wording import count, entries

_WHY = {
    "evicted": "the window was full, and it ranked lowest",
    "summarised": "it had faded, and a summary stands for it",
    "promoted": "it kept being used, and moved to long-term memory",
    "moved": "its key's place went with a version for another time",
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


def budget_flags(command: options.Function) -> options.Function:
    size = click.option(
        "--budget-tokens",
        metavar="N",
        type=int,
        default=DEFAULT_BUDGET_TOKENS,
        show_default=True,
        help="The context's size.",
    )
    conversation = click.option("--conversation", metavar="NAME", help="Take the recent messages from this one alone.")
    return size(conversation(command))


@options.store_command()
@budget_flags
@click.option("--query", metavar="TEXT", help="Add the entries that best match this.")
@options.embedder
@options.record
@options.at
@options.writing
def context(
    path: str,
    budget_tokens: int,
    conversation: str | None,
    query: str | None,
    semantic: bool,
    model: str | None,
    record: bool,
    at: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Show what an agent puts in its prompt.

    Each piece is shown with its seq.

    \b
      eventstore context agent.mem -n users/alice --budget-tokens 2000
    """
    if query is None and (semantic or model):
        raise click.UsageError("--semantic and --model are for a --query.")
    options.check_recording(record)
    place = path, flags["namespace"], at
    with reading(*place) if query is None else searching(*place, options.load_embedder(semantic, model)) as view:
        shown = view.context(budget_tokens, query=query, conversation=conversation)
    receipt = write(path, flags, lambda memory: memory.record(shown, **flags)).seq if record else None
    if as_json:
        print_json(fields_of(shown) | {"receipt": receipt})
        return
    print_context(shown)
    if receipt:
        say(f"Recorded the receipt at seq {receipt}.")


@options.store_command("short-term")
@options.viewing
def short_term(path: str, namespace: str, at: str | None, as_json: bool) -> None:
    """List short-term memory, with retention scores.

    With --json, each entry also has the fields of its score.

    \b
      eventstore short-term agent.mem -n users/alice
    """
    with reading(path, namespace, at) as view:
        _print_window(view.at(None), "short_term", as_json)


@options.store_command("long-term")
@options.viewing
def long_term(path: str, namespace: str, at: str | None, as_json: bool) -> None:
    """List long-term memory, with retention scores.

    With --json, each entry also has the fields of its score.

    \b
      eventstore long-term agent.mem -n users/alice --at 2026-03-01
    """
    with reading(path, namespace, at) as view:
        _print_window(view.at(None), "long_term", as_json)


@options.store_command()
@click.argument("stratum", metavar="STRATUM", type=click.Choice(STRATA))
@options.limit("Only the last ones.")
@options.follow("wait for its changes")
@options.viewing
def tail(
    path: str, stratum: str, limit: int | None, follow: bool, namespace: str, at: str | None, as_json: bool
) -> None:
    """List the live entries of one stratum.

    STRATUM is identity, preference, learning, working_task or navigation.

    \b
      eventstore tail agent.mem preference -n users/alice --follow
    """
    if follow and at is not None:
        raise click.UsageError("--follow does not go with --at.")
    with reading(path, namespace, at, must_exist=not follow) as view, until_ctrl_c(follow):
        pinned = view.at(None)
        listed = pinned.tail(stratum, limit=limit)
        if not listed and not as_json:
            say(f"Nothing is live in {stratum} of namespace {namespace!r}.", err=True)
        changes = view.follow(pinned.point, stratum=stratum) if follow and isinstance(view, Memory) else ()
        for entry in chain(listed, changes):
            print_json(entry) if as_json else say(f"{entry.seq:>6}  {show_time(entry.time)}  {show_entry(entry)}")


@options.store_command()
@options.viewing
def conversations(path: str, namespace: str, at: str | None, as_json: bool) -> None:
    """Count each conversation's messages, turns and tokens.

    \b
      eventstore conversations agent.mem -n users/alice
    """
    with reading(path, namespace, at) as view:
        found = view.conversations()
    if not as_json:
        say(f"{'Messages':>8}  {'Turns':>6}  {'Tokens':>9}  {'Last':<20}  Conversation" if found else "No messages.")
    for each in found:
        counts = f"{each.messages:>8,}  {each.turns:>6,}  {each.tokens:>9,}"
        print_json(each) if as_json else say(f"{counts}  {show_time(each.last_time)}  {each.name or '(none)'}")


@options.store_command()
@click.argument("key", required=False)
@options.viewing
def departures(path: str, key: str | None, namespace: str, at: str | None, as_json: bool) -> None:
    """Tell when and why entries left a window, or the memory.

    Without KEY, for every key.

    \b
      eventstore departures agent.mem home -n users/alice
    """
    with reading(path, namespace, at) as view:
        found = view.departures(key)
        if not found and key is not None and not view.history(key):
            raise miss(key, namespace, at)
    for departure in found:
        print_json(departure) if as_json else say(_departure_line(departure))
    if not found and not as_json:
        say(f"{'Nothing' if key is None else f'No version of {key!r}'} has left a window or the memory.")


def print_context(shown: Context) -> None:
    for piece in shown.pieces:
        first, *rest = piece.text.splitlines()
        say(f"{piece.seq:>6}  {first}")
        for line in rest:
            say(f"{'':>6}  {line}")
    left_out = f" Left out: {entries(len(shown.left_out))}." if shown.left_out else ""
    say(f"{count(len(shown.pieces), 'piece')}, about {shown.tokens:,} of {shown.budget_tokens:,} tokens.{left_out}")
    if shown.missing_anchors:
        say(f"These anchors do not fit: {', '.join(shown.missing_anchors)}. Raise --budget-tokens.")


def _print_window(view: MemoryView, window: str, as_json: bool) -> None:
    held, scores = getattr(view, window)(), view.scores()
    if held and not as_json:
        say(f"{'Seq':>6}  Score  Uses  Entry")
    for entry in held:
        score = scores[entry.key]
        if as_json:
            print_json(fields_of(entry) | fields_of(score))
        else:
            say(f"{entry.seq:>6}  {score.score:5.3f}  {score.uses:>4}  {show_entry(entry, brief)}")
    if not as_json:
        capacity = getattr(view.settings(), f"{window}_capacity")
        overfull = " It is overfull, since anchors never leave." if len(held) > capacity else ""
        say(f"{entries(len(held))} of {capacity:,} in {window.replace('_', '-')} memory.{overfull}")


def _departure_line(departure: Departure) -> str:
    entry, cause = departure.entry, f" at seq {departure.cause}" if departure.cause else ""
    left = "the memory" if departure.left == "memory" else f"{departure.left.replace('_', '-')} memory"
    return f"{show_time(departure.time)}  {entry.key} (seq {entry.seq}) left {left}{cause}: {_WHY[departure.why]}"
