"""Commands on one entry: put, get and delete."""

import sys
from typing import Any

import click

from eventstore import Entry, EventStore, InvalidInputError, Memory, MemoryView, NotAStoreError
from eventstore.tools.cli import options
from eventstore.tools.cli.output import escape, print_json, say, to_json
from eventstore.tools.json_input import parse_json
from eventstore.values import MAX_EVENT_BYTES, TOO_LARGE


@click.command()
@options.store
@click.argument("key")
@click.argument("value")
@options.namespace
@click.option("--from-json", is_flag=True, help="VALUE is JSON, not text.")
@click.option("--valid-from", metavar="TIME", help="When it became true. By default, now.")
@click.option("--valid-until", metavar="TIME", help="When it stopped being true.")
@options.expect
@options.who_and_why
@options.cause
@options.idempotency_key
@options.as_json
def put(
    path: str,
    key: str,
    value: str,
    namespace: str,
    from_json: bool,
    actor: str | None,
    run: str | None,
    as_json: bool,
    **details: Any,
) -> None:
    """Write a new version of a key.

    Creates the store if there is none. A VALUE of - is read from standard input. Before any other that
    begins with a dash, such as -5, put --.

    \b
      eventstore put agent.mem home Paris -n users/alice --reason "said in chat"
    """
    text = _read_standard_input() if value == "-" else value
    data = parse_json(text) if from_json else text

    def write(store: EventStore) -> Entry:
        return Memory(store, namespace, actor=actor, run=run).put(key, data, **details)

    try:
        store = EventStore(path, create=False)
    except NotAStoreError:
        write(EventStore.in_memory())  # A write that is refused should not leave an empty store behind.
        store = EventStore(path)
    with store:
        entry = write(store)
    print_json(entry) if as_json else say(f"Put {key} in {namespace} at seq {entry.seq}.")


@click.command()
@options.store
@click.argument("key")
@options.namespace
@options.at
@options.valid_at
@options.as_json
def get(path: str, key: str, namespace: str, at: str | None, valid_at: str | None, as_json: bool) -> None:
    """Print a key's value, now or at a point.

    \b
      eventstore get agent.mem home -n users/alice --at 2026-03-01
    """
    with EventStore(path, readonly=True) as store:
        entry = view_of(store, namespace, at).get(key, valid_at=valid_at)
    if entry is None:
        raise miss(key, namespace, at, valid_at)
    if as_json:
        print_json(entry)
    elif isinstance(entry.value, str):
        click.echo(escape(entry.value, keep_lines=True))
    else:
        click.echo(to_json(entry.message if entry.value is None else entry.value))


@click.command()
@options.store
@click.argument("key")
@options.namespace
@options.expect
@options.who_and_why
@options.cause
@options.idempotency_key
@options.as_json
def delete(
    path: str, key: str, namespace: str, actor: str | None, run: str | None, as_json: bool, **details: Any
) -> None:
    """End a key's value. History keeps every version.

    \b
      eventstore delete agent.mem home -n users/alice --reason "moved away"
    """
    with EventStore(path, create=False) as store:
        entry = Memory(store, namespace, actor=actor, run=run).delete(key, **details)
    if entry is None:
        raise miss(key, namespace)
    print_json(entry) if as_json else say(f"Deleted {key} in {namespace} at seq {entry.seq}. History keeps it.")


def view_of(store: EventStore, namespace: str, at: str | None) -> MemoryView:
    memory = Memory(store, namespace)
    return memory if at is None else memory.at(at)


def miss(key: str | None, namespace: str, at: str | None = None, valid_at: str | None = None) -> click.ClickException:
    what = "Nothing" if key is None else f"No {key!r}"
    when = (f" at {at}" if at else "") + (f" that is valid at {valid_at}" if valid_at else "")
    return click.ClickException(escape(f"{what} in namespace {namespace!r}{when}."))


def _read_standard_input() -> str:
    if sys.stdin is None:
        raise InvalidInputError("Standard input is closed.")
    content = sys.stdin.buffer.read(MAX_EVENT_BYTES + 1)
    if len(content) > MAX_EVENT_BYTES:
        raise InvalidInputError(f"The value takes {TOO_LARGE}.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInputError("Standard input is not UTF-8 text.") from None
