"""Commands that read or write one entry: put, get, delete and add-message."""

from typing import Any

import click

from eventstore.tools.cli import options
from eventstore.tools.cli.open_store import not_found, open_view, write
from eventstore.tools.cli.output import escape, failure, print_json, print_line, show_time, to_json
from eventstore.tools.cli.values import parse_value


@options.store_command()
@click.argument("key")
@click.argument("value", required=False)
@options.from_json
@options.metadata("By default, unchanged. {} clears it.")
@options.attribute_flags
@click.option("--probe", metavar="NAME", help="Instead of a VALUE, name a function that supplies it on each read.")
@click.option("--valid-from", metavar="TIME", help="When the value became true. By default, now.")
@click.option("--valid-until", metavar="TIME", help="When the value stops being true.")
@options.expect
@options.write_flags
def put(path: str, key: str, value: str | None, from_json: bool, as_json: bool, **flags: Any) -> None:
    """Write a new version of a key.

    Creates the store if there is none. A VALUE of - is read from standard input. Put -- before any other VALUE that
    begins with a dash, such as -5.

    \b
      eventstore put agent.mem home Oslo -n users/alice --reason "said in chat"
      eventstore put agent.mem trip '{"nights": 3}' --from-json -n users/alice
      eventstore put agent.mem seat aisle --metadata '{"topic": "travel"}'
    """
    if (value is None) == (flags["probe"] is None):
        raise click.UsageError("Give either a VALUE or --probe.")
    data = None if value is None else parse_value(value, from_json)
    entry = write(path, flags, lambda memory: memory.put(key, data, **options.without_none(flags)), create=True)
    if as_json:
        print_json(entry)
    else:
        print_line(f"Put {key} in {entry.namespace} at seq {entry.seq}.")


@options.store_command()
@click.argument("key")
@options.valid_at
@click.option("--include-expired", is_flag=True, help="Print the value even if it has expired.")
@options.read_flags
def get(
    path: str, key: str, namespace: str, at: str | None, valid_at: str | None, include_expired: bool, as_json: bool
) -> None:
    """Print a key's value, now or at a point.

    \b
      eventstore get agent.mem home -n users/alice
      eventstore get agent.mem home -n users/alice --at 2026-03-01
    """
    with open_view(path, namespace, at, must_exist=False) as view:
        entry = view.get(key, valid_at=valid_at, include_expired=True)
    if entry is None:
        raise not_found(key, namespace, at, valid_at)
    if entry.expired and entry.expires_at:
        expiry = f"{key!r} in namespace {namespace!r} expired at {show_time(entry.expires_at)}."
        if not include_expired:
            raise failure(f"{expiry} --include-expired shows it.")
        print_line(expiry, err=True)
    if as_json:
        print_json(entry)
    elif entry.probe:
        from eventstore.tools.cli.render import show_value  # Imported here to keep a plain get fast.

        print_line(show_value(entry))
    elif isinstance(entry.value, str):
        click.echo(escape(entry.value, keep_lines=True))
    else:
        click.echo(to_json(entry.message if entry.value is None else entry.value))


@options.store_command()
@click.argument("key")
@options.expect
@options.write_flags
def delete(path: str, key: str, as_json: bool, **flags: Any) -> None:
    """Delete a key, and keep its history.

    Every version stays in the log until you erase it.

    \b
      eventstore delete agent.mem home -n users/alice --reason "moved away"
    """
    namespace = flags["namespace"]
    entry = write(path, flags, lambda memory: memory.delete(key, **flags))
    if entry is None:
        raise not_found(key, namespace)
    if as_json:
        print_json(entry)
    else:
        print_line(f"Deleted {key} in {namespace} at seq {entry.seq}. History keeps it.")


@options.store_command("add-message")
@click.argument("value", metavar="CONTENT")
@click.option("--from-json", is_flag=True, help="Parse CONTENT as JSON: a list of parts, or a whole message.")
@click.option("--role", metavar="NAME", help="The role, such as assistant, system or tool. By default, user.")
@click.option("--author", metavar="NAME", help="The speaker's name.")
@click.option("--conversation", metavar="NAME", help="The conversation to add the message to.")
@click.option("--tool-call-id", metavar="ID", help="For a tool's result, the ID of the call that it answers.")
@click.option("--timestamp", metavar="TIME", help="When the message was sent. By default, now.")
@options.metadata("It is never in a prompt.")
@options.write_flags
def add_message(path: str, value: str, from_json: bool, as_json: bool, **flags: Any) -> None:
    """Add a chat message.

    Creates the store if there is none.

    \b
      eventstore add-message agent.mem "I moved to Oslo" -n users/alice
    """
    content = parse_value(value, from_json)
    entry = write(path, flags, lambda memory: memory.add_message(content, **flags), create=True)
    if as_json:
        print_json(entry)
    else:
        print_line(f"Added {entry.key} to {entry.namespace}.")
