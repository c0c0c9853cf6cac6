"""Commands that look into history: log, history, diff and replay."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import click

from eventstore import EventStore, Memory, Point
from eventstore.projections.memory.entries import Change
from eventstore.projections.memory.view import MemoryView, reading_of
from eventstore.times import EARLIEST_US
from eventstore.tools.cli import options
from eventstore.tools.cli.entries import show_entry, show_origin, show_value, show_version
from eventstore.tools.cli.events import csv_printer, show_event
from eventstore.tools.cli.opening import miss, open_store, reading, require_namespace
from eventstore.tools.cli.output import print_json, print_json_line, say, show_time, to_json
from eventstore.tools.cli.progress import until_ctrl_c
from eventstore.tools.ranges import start_of
from eventstore.tools.scratch import Scratch, scratch
from eventstore.tools.wording import count


@options.store_command()
@options.narrowing_namespace("Only this namespace and those under it. With --key, this one alone.")
@click.option("--key", metavar="KEY", help="Only this key.")
@click.option("--type", metavar="NAME", help="Only this event type.")
@click.option("--actor", metavar="NAME", help="Only this actor's events.")
@click.option("--run", metavar="NAME", help="Only this run's events.")
@options.event_range
@click.option("--reverse", is_flag=True, help="Newest first.")
@options.limit("Stop after this many events.")
@options.follow("wait for new events")
@click.option("--placeholders", is_flag=True, help="Also the events that were erased or lost. It goes with no filter.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@options.as_json
def log(
    path: str,
    since: str | None,
    after: str | None,
    until: str | None,
    reverse: bool,
    limit: int | None,
    follow: bool,
    placeholders: bool,
    as_csv: bool,
    as_json: bool,
    namespace: str | None,
    key: str | None,
    type: str | None,
    actor: str | None,
    run: str | None,
) -> None:
    """List events of every type, oldest first.

    Long values are cut short, except with --json or --csv. In CSV, a cell that a spreadsheet would run as a formula
    begins with an apostrophe.

    \b
      eventstore log agent.mem -n users --actor assistant --since 2026-03-01
      eventstore log agent.mem --csv > events.csv
      eventstore log agent.mem --follow
    """
    if follow and (reverse or until is not None):
        raise click.UsageError("--follow goes with neither --reverse nor --until.")
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    if placeholders and (follow or any((namespace, key, type, actor, run))):
        raise click.UsageError("An erased event has nothing to filter by, and --placeholders goes with no filter.")
    options.check_range(since, after)
    with open_store(path, readonly=True) as store, until_ctrl_c(follow):
        start = start_of(store, since, after)
        if follow:
            events = store.follow(start, namespace=namespace, key=key, type=type, actor=actor, run=run)
        else:
            events = store.read(
                start, until, namespace, reverse, key=key, type=type, actor=actor, run=run, placeholders=placeholders
            )
        shown, show = 0, csv_printer() if as_csv else print_json if as_json else lambda event: say(show_event(event))
        for event in islice(events, limit):
            show(event)
            shown += 1
        if not shown and not as_json:
            say("No event matches.", err=True)


@options.store_command()
@click.argument("key", required=False)
@options.viewing
def history(path: str, key: str | None, namespace: str, at: str | None, as_json: bool) -> None:
    """List every change to a key, with who and why.

    Without KEY, every change in the namespace.

    \b
      eventstore history agent.mem home -n users/alice
    """
    with reading(path, namespace, at, must_exist=False) as view:
        entries = view.history(key)
    if not entries:
        raise miss(key, namespace, at)
    for entry in entries:
        if as_json:
            print_json(entry)
        else:
            what = show_version(entry) + ("  (reverted since)" if entry.reverted else "")
            say(f"{entry.seq:>6}  {show_time(entry.time)}  {'' if key else entry.key + '  '}{what}{show_origin(entry)}")


@options.store_command()
@click.argument("start", metavar="POINT")
@click.argument("end", metavar="[POINT]", required=False)
@options.any_namespace
@options.as_json
def diff(path: str, start: str, end: str | None, namespace: str | None, as_json: bool) -> None:
    """Show how memory differs between two points.

    The second point is now by default. + is added, - removed and ~ changed.

    \b
      eventstore diff agent.mem before-move -n users/alice
      eventstore diff agent.mem 1 9
    """
    with open_store(path, readonly=True) as store:
        first, second = store.point(start), store.point(end)
        memories = _memories(store, namespace, max(first, second, key=lambda point: point.seq))
        changes = chain.from_iterable(memory.diff(first, second) for memory in memories)
        if _print_changes(changes, as_json):
            return
        require_namespace(store, namespace)
    if not as_json:
        say(f"No difference{_in(namespace)} between seq {first.seq} and seq {second.seq}.")


@options.store_command()
@options.any_namespace
@options.at
@options.valid_at
@options.as_json
def replay(path: str, namespace: str | None, at: str | None, valid_at: str | None, as_json: bool) -> None:
    """Show all of memory as it was at a point.

    It lists each namespace's facts, and then its messages.

    \b
      eventstore replay agent.mem --at 2026-03-01
    """
    with open_store(path, readonly=True) as store, scratch() as database:
        point = store.point(at)
        database.execute("CREATE TABLE lines (is_message, key, line, PRIMARY KEY (is_message, key)) WITHOUT ROWID")
        shown = sum(
            _print_in_order(database, memory.at(point), valid_at, as_json)
            for memory in _memories(store, namespace, point)
        )
        if not shown:
            require_namespace(store, namespace)
    if not as_json:
        when = f" ({show_time(point.time)})" if point.time_us > EARLIEST_US else ""
        say(f"{count(shown, 'entry', 'entries')}{_in(namespace)} at seq {point.seq}{when}.")


def _memories(store: EventStore, namespace: str | None, point: Point) -> Iterator[Memory]:
    return (Memory(store, name) for name in (store.namespaces(at=point) if namespace is None else [namespace]))


def _in(namespace: str | None) -> str:
    return "" if namespace is None else f" in namespace {namespace!r}"


def _print_in_order(database: Scratch, view: MemoryView, valid_at: str | None, as_json: bool) -> int:
    """The index's order is not quite that of the keys, and a namespace may be too large to sort in memory."""
    show = to_json if as_json else show_entry
    rows = (
        (entry.message is not None, entry.key.encode(), show(entry)) for entry in reading_of(view).entries(valid_at)
    )
    shown = database.executemany("INSERT INTO lines VALUES (?, ?, ?)", rows).rowcount
    if shown and not as_json:
        say(view.namespace)
    for [line] in database.execute("SELECT line FROM lines ORDER BY is_message, key"):
        if as_json:
            print_json_line(line)
        else:
            say(f"  {line}")
    database.execute("DELETE FROM lines")
    return shown


def _print_changes(changes: Iterable[Change], as_json: bool) -> bool:
    """Say whether there were any."""
    namespace = None
    for change in changes:
        if as_json:
            print_json(change)
        else:
            if change.namespace != namespace:
                say(change.namespace)
            say(f"  {_change_line(change)}")
        namespace = change.namespace
    return namespace is not None


def _change_line(change: Change) -> str:
    write = change.after or change.deletion
    origin = f"  at seq {write.seq}{show_origin(write)}" if write else ""
    if change.after is None:
        assert change.before is not None
        return f"- {show_entry(change.before)}{origin}"
    if change.before is None:
        return f"+ {show_entry(change.after)}{origin}"
    return f"~ {change.key} = {show_value(change.before)} -> {show_value(change.after)}{origin}"
