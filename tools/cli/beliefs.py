"""Commands that keep memory true: observe, confirm, refute, merge and review."""

from typing import Any

import click

from eventstore import Beliefs
from eventstore.tools.cli import options
from eventstore.tools.cli.entries import show_entry
from eventstore.tools.cli.opening import reading, write
from eventstore.tools.cli.output import brief, print_json, say
from eventstore.tools.cli.values import value_of
from eventstore.tools.wording import entries

_evidence = click.option(
    "--evidence", metavar="SEQ", type=int, multiple=True, required=True, help="An event that shows it. Repeat it."
)


@options.store_command()
@click.argument("key")
@click.argument("value")
@options.from_json
@options.traits
@options.writing
def observe(path: str, key: str, value: str, from_json: bool, as_json: bool, **flags: Any) -> None:
    """Write a value only if it is a surprise.

    The same value again confirms a guess, and otherwise appends nothing. Creates the store if there is none.

    \b
      eventstore observe agent.mem editor vim -n users/alice --grade guess
    """
    data = value_of(value, from_json)
    entry = write(path, flags, lambda memory: Beliefs(memory).observe(key, data, **options.given(flags)), create=True)
    if as_json:
        print_json(entry)
    elif entry is None:
        say(f"Nothing new: {key} has that value already.")
    else:
        say(f"{'Confirmed' if entry.sources else 'Put'} {key} in {entry.namespace} at seq {entry.seq}.")


@options.store_command()
@click.argument("key")
@_evidence
@options.expect
@options.writing
def confirm(path: str, key: str, as_json: bool, **flags: Any) -> None:
    """Grade an entry as confirmed, citing evidence.

    \b
      eventstore confirm agent.mem editor -n users/alice --evidence 2
    """
    entry = write(path, flags, lambda memory: Beliefs(memory).confirm(key, **flags))
    print_json(entry) if as_json else say(f"Confirmed {key} in {entry.namespace} at seq {entry.seq}.")


@options.store_command()
@click.argument("key")
@_evidence
@options.expect
@options.writing
def refute(path: str, key: str, as_json: bool, **flags: Any) -> None:
    """End an entry as untrue, citing evidence.

    \b
      eventstore refute agent.mem editor -n users/alice --evidence 2
    """
    entry = write(path, flags, lambda memory: Beliefs(memory).refute(key, **flags))
    print_json(entry) if as_json else say(f"Refuted {key} in {entry.namespace} at seq {entry.seq}. History keeps it.")


@options.store_command()
@click.argument("keys", metavar="KEY...", nargs=-1, required=True)
@click.option("--into", metavar="KEY", required=True, help="One of the keys, or a free one.")
@click.option("--value", metavar="VALUE", required=True, help="The merged entry's value.")
@options.from_json
@options.writing
def merge(path: str, keys: tuple[str, ...], value: str, from_json: bool, as_json: bool, **flags: Any) -> None:
    """Replace near-duplicates with one entry that cites them.

    \b
      eventstore merge agent.mem home city --into home --value Oslo -n users/alice
    """
    data = value_of(value, from_json)
    entry = write(path, flags, lambda memory: Beliefs(memory).merge(keys, value=data, **flags))
    print_json(entry) if as_json else say(f"Merged {entries(len(entry.sources))} into {entry.key} at seq {entry.seq}.")


@options.store_command()
@options.viewing
def review(path: str, namespace: str, at: str | None, as_json: bool) -> None:
    """List unchecked guesses, and stale or flipping facts.

    \b
      eventstore review agent.mem -n users/alice
    """
    with reading(path, namespace, at) as view:
        doubts = Beliefs(view).review()
    for doubt in doubts:
        print_json(doubt) if as_json else say(f"{doubt.why:<9}  {doubt.entry.seq:>6}  {show_entry(doubt.entry, brief)}")
    if not doubts and not as_json:
        say(f"Nothing in namespace {namespace!r} needs a review.")
