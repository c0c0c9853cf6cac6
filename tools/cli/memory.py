"""Commands on one entry: put, get, delete and add-message."""

from typing import Any

import click

from eventstore.tools.cli import options
from eventstore.tools.cli.opening import miss, reading, write
from eventstore.tools.cli.output import escape, failure, print_json, say, show_time, to_json
from eventstore.tools.cli.values import value_of


@options.store_command()
@click.argument("key")
@click.argument("value", required=False)
@options.from_json
@options.traits
@click.option("--probe", metavar="NAME", help="Instead of a VALUE: the application's function that gives it.")
@click.option("--valid-from", metavar="TIME", help="When it became true. By default, now.")
@click.option("--valid-until", metavar="TIME", help="When it stopped being true.")
@options.expect
@options.writing
def put(path: str, key: str, value: str | None, from_json: bool, as_json: bool, **flags: Any) -> None:
    """Write a new version of a key.

    Creates the store if there is none. A VALUE of - is read from standard input. Before any other that begins with a
    dash, such as -5, put --.

    \b
      eventstore put agent.mem home Oslo -n users/alice --reason "said in chat"
      eventstore put agent.mem trip '{"nights": 3}' --from-json -n users/alice
    """
    if (value is None) == (flags["probe"] is None):
        raise click.UsageError("Give either a VALUE or --probe.")
    data = None if value is None else value_of(value, from_json)
    entry = write(path, flags, lambda memory: memory.put(key, data, **options.given(flags)), create=True)
    print_json(entry) if as_json else say(f"Put {key} in {entry.namespace} at seq {entry.seq}.")


@options.store_command()
@click.argument("key")
@options.valid_at
@click.option("--include-expired", is_flag=True, help="Also if it has expired.")
@options.viewing
def get(
    path: str, key: str, namespace: str, at: str | None, valid_at: str | None, include_expired: bool, as_json: bool
) -> None:
    """Print a key's value, now or at a point.

    \b
      eventstore get agent.mem home -n users/alice
      eventstore get agent.mem home -n users/alice --at 2026-03-01
    """
    with reading(path, namespace, at, must_exist=False) as view:
        entry = view.get(key, valid_at=valid_at, include_expired=True)
    if entry is None:
        raise miss(key, namespace, at, valid_at)
    if entry.expired and entry.expires_at:
        expiry = f"{key!r} in namespace {namespace!r} expired at {show_time(entry.expires_at)}."
        if not include_expired:
            raise failure(f"{expiry} --include-expired shows it.")
        say(expiry, err=True)
    if as_json:
        print_json(entry)
    elif entry.probe:
        from eventstore.tools.cli.entries import show_value  # Any other get does without it.

        say(show_value(entry))
    elif isinstance(entry.value, str):
        click.echo(escape(entry.value, keep_lines=True))
    else:
        click.echo(to_json(entry.message if entry.value is None else entry.value))


@options.store_command()
@click.argument("key")
@options.expect
@options.writing
def delete(path: str, key: str, as_json: bool, **flags: Any) -> None:
    """End a key's value.

    History keeps every version, until you erase them.

    \b
      eventstore delete agent.mem home -n users/alice --reason "moved away"
    """
    namespace = flags["namespace"]
    entry = write(path, flags, lambda memory: memory.delete(key, **flags))
    if entry is None:
        raise miss(key, namespace)
    print_json(entry) if as_json else say(f"Deleted {key} in {namespace} at seq {entry.seq}. History keeps it.")


@options.store_command("add-message")
@click.argument("value", metavar="CONTENT")
@click.option("--from-json", is_flag=True, help="CONTENT is JSON: a list of parts, or a whole message.")
@click.option("--role", metavar="NAME", help="Such as assistant, system or tool. By default, user.")
@click.option("--author", metavar="NAME", help="The speaker's name.")
@click.option("--conversation", metavar="NAME", help="The conversation that it is part of.")
@click.option("--tool-call-id", metavar="ID", help="The call that a tool's result answers.")
@click.option("--timestamp", metavar="TIME", help="When it was sent. By default, now.")
@options.writing
def add_message(path: str, value: str, from_json: bool, as_json: bool, **flags: Any) -> None:
    """Add a chat message.

    Creates the store if there is none.

    \b
      eventstore add-message agent.mem "I moved to Oslo" -n users/alice
    """
    content = value_of(value, from_json)
    entry = write(path, flags, lambda memory: memory.add_message(content, **flags), create=True)
    print_json(entry) if as_json else say(f"Added {entry.key} to {entry.namespace}.")
