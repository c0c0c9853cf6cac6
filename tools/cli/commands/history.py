"""Commands that read history: log, history, diff and replay."""

import heapq
from collections.abc import Callable, Iterable
from itertools import chain, islice

import click

from eventstore import Event, EventStore, Memory, Point
from eventstore.format.validate import check_namespace
from eventstore.log.txn import ReadTxn
from eventstore.projections.entries.schema import Change, has_metadata, has_same_value
from eventstore.projections.memory.view import MemoryView, reader_of
from eventstore.projections.threads.saver_events import PART, is_thread_event
from eventstore.projections.threads.steps import StepDecoder
from eventstore.store import log_of
from eventstore.tools.cli import options
from eventstore.tools.cli.csv_output import csv_printer
from eventstore.tools.cli.open_store import not_found, open_store, require_namespace
from eventstore.tools.cli.output import print_json, print_json_line, print_line, show_time, to_json
from eventstore.tools.cli.progress import until_ctrl_c
from eventstore.tools.cli.render import show_attribution, show_entry, show_event, show_value, show_version
from eventstore.tools.present.ranges import range_of, start_of
from eventstore.tools.present.thread_steps import json_with_steps
from eventstore.tools.present.wording import count
from eventstore.tools.textio.temp_db import TempDb, open_temp_db
from eventstore.util.times import EARLIEST_US


@options.store_command()
@options.namespace_filter("Only this namespace and those under it. With --key, this one alone.")
@click.option("--key", metavar="KEY", help="Only this key's events.")
@click.option("--type", metavar="NAME", help="Only events of this type.")
@click.option("--actor", metavar="NAME", help="Only this actor's events.")
@click.option("--run", metavar="NAME", help="Only this run's events.")
@options.range_flags
@click.option("--reverse", is_flag=True, help="List the newest first.")
@options.limit("Stop after this many events.")
@options.follow("wait for new events")
@click.option("--placeholders", is_flag=True, help="Include erased and lost events. Not allowed with filters.")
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
    begins with an apostrophe. The steps of LangGraph threads are decoded. The parts in which their long values are
    stored are listed only with --json, --type or --key.

    \b
      eventstore log agent.mem -n users --actor assistant --since 2026-03-01
      eventstore log agent.mem --csv > events.csv
      eventstore log agent.mem --follow
    """
    if follow and (reverse or until is not None):
        raise click.UsageError("--follow cannot be used with --reverse or --until.")
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    if placeholders and (follow or any((namespace, key, type, actor, run))):
        raise click.UsageError(
            "--placeholders cannot be used with a filter or --follow: an erased event has nothing to filter by."
        )
    options.check_range(since, after)
    with open_store(path, readonly=True) as store, until_ctrl_c(follow):
        start = start_of(store, since, after) if until is None else range_of(store, since, after, until).start
        if follow:
            events = store.follow(start, namespace=namespace, key=key, type=type, actor=actor, run=run)
        else:
            events = store.read(
                start, until, namespace, reverse, key=key, type=type, actor=actor, run=run, placeholders=placeholders
            )
        if not (as_json or type or key):
            events = (event for event in events if event.type != PART or not is_thread_event(event))
        shown, show = 0, _event_printer(StepDecoder(log_of(store).view()), as_csv, as_json)
        for event in islice(events, limit):
            show(event)
            shown += 1
        if not shown and not as_json:
            print_line("No event matches.", err=True)


@options.store_command()
@click.argument("key", required=False)
@options.read_flags
def history(path: str, key: str | None, namespace: str, at: str | None, as_json: bool) -> None:
    """List every change to a key, with its actor and reason.

    Without KEY, it lists every change in the namespace and in those below it.

    \b
      eventstore history agent.mem home -n users/alice
    """
    with open_store(path, readonly=True) as store:
        names = [namespace] if key is not None else _namespaces(store, namespace, at)
        memories = (Memory(store, name) for name in names)
        histories = ((memory if at is None else memory.at(at)).history(key) for memory in memories)
        entries = list(heapq.merge(*histories, key=lambda entry: entry.seq))
    if not entries:
        raise not_found(key, namespace, at)
    for entry in entries:
        if as_json:
            print_json(entry)
        else:
            what = show_version(entry) + ("  (reverted since)" if entry.reverted else "")
            where = ("" if entry.namespace == namespace else f"{entry.namespace}  ") + ("" if key else f"{entry.key}  ")
            print_line(f"{entry.seq:>6}  {show_time(entry.time)}  {where}{what}{show_attribution(entry)}")


@options.store_command()
@click.argument("start", metavar="POINT")
@click.argument("end", metavar="[POINT]", required=False)
@options.prefix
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
        names = _namespaces(store, namespace, max(first, second, key=lambda point: point.seq))
        changes = chain.from_iterable(Memory(store, name).diff(first, second) for name in names)
        has_changes = _print_changes(changes, as_json)
        _mention_other_events(store, names, *sorted((first.seq, second.seq)))
        if has_changes:
            return
        _require_subtree(store, namespace)
    if not as_json:
        print_line(f"No difference{_in_namespace(namespace)} between seq {first.seq} and seq {second.seq}.")


@options.store_command()
@options.prefix
@options.at
@options.valid_at
@options.as_json
def replay(path: str, namespace: str | None, at: str | None, valid_at: str | None, as_json: bool) -> None:
    """Show all of memory as it was at a point.

    It lists each namespace's facts, and then its messages.

    \b
      eventstore replay agent.mem --at 2026-03-01
      eventstore replay agent.mem -n users/alice
    """
    with open_store(path, readonly=True) as store, open_temp_db() as database:
        point = store.point(at)
        database.execute("CREATE TABLE lines (is_message, key, line, PRIMARY KEY (is_message, key)) WITHOUT ROWID")
        names = _namespaces(store, namespace, point)
        shown = sum(_print_in_order(database, Memory(store, name).at(point), valid_at, as_json) for name in names)
        _mention_other_events(store, names, 0, point.seq)
        if not shown:
            _require_subtree(store, namespace)
    if not as_json:
        when = f" ({show_time(point.time)})" if point.time_us > EARLIEST_US else ""
        print_line(f"{count(shown, 'entry', 'entries')}{_in_namespace(namespace)} at seq {point.seq}{when}.")


def _event_printer(steps: StepDecoder, as_csv: bool, as_json: bool) -> Callable[[Event], None]:
    if as_json:
        return lambda event: print_json_line(json_with_steps(steps, event))
    return csv_printer(steps) if as_csv else lambda event: print_line(show_event(event, steps))


def _namespaces(store: EventStore, namespace: str | None, at: Point | str | None) -> list[str]:
    """Return a namespace and those below it, or all. If it has none below it, the others are not scanned."""
    if namespace is None:
        return store.namespaces(at=at)
    has_children = log_of(store).view().read(ReadTxn.last_seq_below, check_namespace(namespace))
    return store.namespaces(namespace, at=at) if has_children else [namespace]


def _require_subtree(store: EventStore, namespace: str | None) -> None:
    if namespace is not None and next(store.read(namespace=namespace), None) is None:
        require_namespace(store, namespace)


def _mention_other_events(store: EventStore, namespaces: list[str], after: int, until: int) -> None:
    """Warn about namespaces whose range begins with a non-memory event, such as a ledger. A thread is shown."""
    log = log_of(store).view()
    firsts = (next(log.events_in(name, after, until, below=False), None) for name in namespaces)
    foreign = (event for event in firsts if event and not (event.type.startswith("memory.") or is_thread_event(event)))
    if others := [event.namespace for event in foreign]:
        where = others[0] + (f" and {count(len(others) - 1, 'more namespace')}" if others[1:] else "")
        print_line(f"Not shown: events that are not memory entries, in {where}. Use log or export for those.", err=True)


def _in_namespace(namespace: str | None) -> str:
    return "" if namespace is None else f" in namespace {namespace!r}"


def _print_in_order(database: TempDb, view: MemoryView, valid_at: str | None, as_json: bool) -> int:
    """Print a view's entries sorted by key, with messages last, and return their number.

    They are sorted in a temporary database: the index orders long keys only by a prefix, and a namespace may not fit in
    memory.
    """
    show = to_json if as_json else show_entry
    reader = reader_of(view)
    rows = ((entry.message is not None, entry.key.encode(), show(entry)) for entry in reader.entries(valid_at))
    of_thread = [show(entry) for entry in thread.entries()] if (thread := reader.thread(valid_at)) else []
    shown = database.executemany("INSERT INTO lines VALUES (?, ?, ?)", rows).rowcount + len(of_thread)
    if shown and not as_json:
        print_line(view.namespace)
    own = (line for [line] in database.execute("SELECT line FROM lines ORDER BY is_message, key"))
    for line in chain(own, of_thread):
        if as_json:
            print_json_line(line)
        else:
            print_line(f"  {line}")
    database.execute("DELETE FROM lines")
    return shown


def _print_changes(changes: Iterable[Change], as_json: bool) -> bool:
    """Print changes under their namespaces, and return whether there were any."""
    namespace = None
    for change in changes:
        if as_json:
            print_json(change)
        else:
            if change.namespace != namespace:
                print_line(change.namespace)
            print_line(f"  {_change_line(change)}")
        namespace = change.namespace
    return namespace is not None


def _change_line(change: Change) -> str:
    write = change.after or change.deletion
    origin = f"  at seq {write.seq}{show_attribution(write)}" if write else ""
    if change.after is None:
        assert change.before is not None
        return f"- {show_entry(change.before)}{origin}"
    if change.before is None:
        return f"+ {show_entry(change.after)}{origin}"
    before, after = change.before, change.after
    is_same = has_same_value(before, after) and before.message == after.message
    what = show_value(before) + ("" if is_same else f" -> {show_value(after)}")
    if not has_metadata(before, after.metadata):
        what += f"  metadata {to_json(before.metadata or {})} -> {to_json(after.metadata or {})}"
    return f"~ {change.key} = {what}{origin}"
