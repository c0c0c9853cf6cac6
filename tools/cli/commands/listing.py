"""Commands that list what a store holds: namespaces and keys."""

import shlex
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from eventstore.format.validate import check_text
from eventstore.projections.entries.listing import sorted_entries
from eventstore.projections.memory.view import reader_of
from eventstore.tools.cli import options
from eventstore.tools.cli.open_store import open_store, open_view
from eventstore.tools.cli.output import print_json, print_line

T = TypeVar("T")


@options.store_command()
@options.prefix
@click.option("--after", metavar="NAME", default="", help="Start after this namespace: the last of the page before.")
@options.limit("Stop after this many namespaces.")
@options.at
@options.as_json
def namespaces(path: str, namespace: str | None, after: str, limit: int | None, at: str | None, as_json: bool) -> None:
    """List the namespaces that have events, sorted.

    \b
      eventstore namespaces agent.mem
      eventstore namespaces agent.mem -n users --at before-move
    """
    with open_store(path, readonly=True) as store:
        found = ({"namespace": name} for name in store.namespaces(namespace, at=at) if name > after)
    _print_page(found, lambda each: each["namespace"], limit, as_json, "No namespace matches.")


@options.store_command()
@options.where
@options.kinds
@click.option("--after", metavar="KEY", default="", help="Start after this key: the last of the page before.")
@options.limit("Stop after this many keys.")
@options.valid_at
@options.read_flags
def keys(path: str, namespace: str, at: str | None, after: str, limit: int | None, as_json: bool, **flags: Any) -> None:
    """List the keys of a namespace's live entries, sorted.

    With --json, it prints each key's whole entry.

    \b
      eventstore keys agent.mem -n users/alice --kind fact --limit 100
      eventstore keys agent.mem -n users/alice --where '{"done": {"$ne": true}}'
    """
    start = check_text(after, "key to start after")
    with open_view(path, namespace, at) as view:
        found = sorted_entries(reader_of(view), flags["where"], flags["kind"] or None, start, flags["valid_at"])
        _print_page(found, lambda entry: entry.key, limit, as_json, f"No key in namespace {namespace!r} matches.")


def _print_page(found: Iterable[T], name_of: Callable[[T], str], limit: int | None, as_json: bool, empty: str) -> None:
    """Print up to `limit` names, one on a line. Remarks go to standard error, so that a script gets only the names."""
    name = None
    for number, each in enumerate(found):
        if number == limit:
            how = "" if name is None else f" Continue with --after={shlex.quote(name)}"
            print_line(f"There are more.{how}", err=True)
            return
        name = name_of(each)
        if as_json:
            print_json(each)
        else:
            print_line(name)
    if name is None and not as_json:
        print_line(empty, err=True)
