"""Commands on a store as a whole: tag and info."""

from typing import Any

import click

from eventstore import Point
from eventstore.admin.info import Usage
from eventstore.tools.cli import options
from eventstore.tools.cli.open_store import open_store
from eventstore.tools.cli.output import print_json, print_line, show_time
from eventstore.tools.cli.progress import progress_bar
from eventstore.util.temporary import is_temporary

_ROWS_SHOWN = 20


@options.store_command()
@click.argument("name", required=False)
@click.option("--at", metavar="POINT", help="The point to name. By default, now.")
@options.attribution_flags
@options.as_json
def tag(path: str, name: str | None, as_json: bool, **details: Any) -> None:
    """Give a point a permanent name, or list the tags.

    \b
      eventstore tag agent.mem before-upgrade
      eventstore tag agent.mem
    """
    if name is None:
        if any(value is not None for value in details.values()):
            raise click.UsageError("Give the new tag a NAME.")
        with open_store(path, readonly=True) as store:
            _print_tags(store.tags(), as_json)
        return
    with open_store(path, create=False) as store:
        point = store.tag(name, **details)
    if as_json:
        print_json(_tag_json(name, point))
    else:
        print_line(f"Tagged seq {point.seq} as {name}.")


@options.store_command()
@options.as_json
def info(path: str, as_json: bool) -> None:
    """Describe a store, its namespaces and what uses its space.

    It reads the whole log.

    \b
      eventstore info agent.mem
    """
    with open_store(path, readonly=True) as store, progress_bar("Reading") as progress:
        found = store.info(progress=progress)
    if as_json:
        print_json(found)
        return
    print_line(f"Store    {found.url or found.path}")
    if found.url and not is_temporary(str(found.path)):
        print_line(f"Replica  {found.path}")
    print_line(f"Log      {found.log_id} (format {found.format}, {found.role})")
    if found.first_time and found.last_time:
        print_line(f"Events   {found.head.seq:,}, from {show_time(found.first_time)} to {show_time(found.last_time)}")
        print_line(f"Head     {found.head.hash.hex()}")
    else:
        print_line("Events   0")
    print_line(f"On disk  {found.disk_bytes:,} bytes")
    _print_usage("Namespace", found.by_namespace)
    _print_usage("Type", found.by_type)


def _print_tags(tags: dict[str, Point], as_json: bool) -> None:
    for name, point in tags.items():
        if as_json:
            print_json(_tag_json(name, point))
        else:
            print_line(f"{point.seq:>6}  {show_time(point.time)}  {name}")
    if not tags and not as_json:
        print_line("No tags yet. Give a NAME to make one.", err=True)


def _tag_json(name: str, point: Point) -> dict[str, object]:
    return {"name": name, "seq": point.seq, "time": point.time}


def _print_usage(heading: str, usages: dict[str, Usage]) -> None:
    if not usages:
        return
    largest = sorted(usages.items(), key=lambda item: -item[1].bytes)
    print_line()
    print_line(f"{'Events':>10}  {'Bytes':>14}  {heading}")
    for name, usage in largest[:_ROWS_SHOWN]:
        print_line(f"{usage.events:>10,}  {usage.bytes:>14,}  {name}")
    if len(largest) > _ROWS_SHOWN:
        print_line(f"{'':>26}  and {len(largest) - _ROWS_SHOWN:,} smaller ones, which --json lists")
