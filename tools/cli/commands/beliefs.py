"""Commands for belief revision: learn, unlearned, observe, confirm, refute, merge and review."""

import uuid
from typing import Any

import click
import msgspec

from eventstore import Beliefs, EventStore, EventStoreError, Learning, Memory, model_extractor
from eventstore.projections.beliefs.learner import MAX_PORTION_SIZE
from eventstore.projections.beliefs.portions import DEFAULT_PORTION_SIZE
from eventstore.tools.cli import options
from eventstore.tools.cli.model_command import ModelCommand
from eventstore.tools.cli.open_store import open_store, open_view, require_namespace, write
from eventstore.tools.cli.output import failure, print_json, print_line, truncate
from eventstore.tools.cli.progress import progress_bar
from eventstore.tools.cli.render import show_entry, show_version
from eventstore.tools.cli.values import parse_value
from eventstore.tools.present.wording import count, entries

_evidence = click.option(
    "--evidence",
    metavar="SEQ",
    type=int,
    multiple=True,
    required=True,
    help="An event to cite as evidence. Can be repeated.",
)

_conversation = click.option("--conversation", metavar="NAME", help="Only the messages of this conversation.")
_below = click.option("--below", is_flag=True, help="Also the messages of the namespaces under this one.")


@options.store_command()
@click.option("--command", metavar="COMMAND", help="The model: a command that reads a prompt and prints the reply.")
@click.option("--instructions", metavar="TEXT", help="A rule to add to the prompt, such as what to keep.")
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=600,
    show_default=True,
    help="How long to wait for one reply.",
)
@click.option("--skip", is_flag=True, help="Mark the messages as learned from, without asking a model.")
@_conversation
@_below
@options.limit("Only the first N unlearned messages.")
@click.option(
    "--portion-size",
    metavar="N",
    type=click.IntRange(1, MAX_PORTION_SIZE),
    default=DEFAULT_PORTION_SIZE,
    show_default=True,
    help="The most messages in one prompt.",
)
@options.embedder_flags
@options.write_flags
def learn(
    path: str, command: str | None, instructions: str | None, timeout: float, skip: bool, as_json: bool, **flags: Any
) -> None:
    """Have a language model turn new messages into facts.

    The command gets each prompt on standard input. It is split into words as a shell would, and run without one. The
    writes get a run of their own, by which revert undoes them.

    \b
      eventstore learn agent.mem -n users/alice --command "ollama run llama3.2"
    """
    if skip == (command is not None):
        raise click.UsageError("Name the model with --command, or else give --skip.")
    extractor = (
        model_extractor(ModelCommand(command, timeout), instructions=instructions) if command is not None else None
    )
    embedder = options.load_embedder(flags.pop("semantic"), flags.pop("model"))
    namespace, actor, run = flags.pop("namespace"), flags.pop("actor"), flags.pop("run")
    if run is None:  # A retry must have the run of its first attempt.
        key = flags["idempotency_key"]
        name = uuid.uuid4() if key is None else uuid.uuid5(uuid.NAMESPACE_OID, ascii((namespace, key)))
        run = f"learn-{name.hex[:12]}"
    with open_store(path, create=False) as store, progress_bar("Learning") as progress:
        _require_messages(store, namespace, flags["below"])
        beliefs = Beliefs(Memory(store, namespace, actor=actor, run=run, embedder=embedder))
        try:
            learned = beliefs.learn(extractor or (lambda *_: []), progress=progress, **flags)
        except EventStoreError as error:
            if notes := getattr(error, "__notes__", None):
                raise failure(" ".join([str(error), *notes, f"Their run is {run}."])) from error
            raise
    if as_json:
        print_json({"run": run, **msgspec.structs.asdict(learned)})
    else:
        _print_learning(learned, "Skipped" if skip else "Learned from", run)


def _print_learning(learned: Learning, verb: str, run: str) -> None:
    for change in learned.changes:
        versions = (show_version(entry, truncate) for entry in (change.before, change.after) if entry)
        print_line(
            f"{'+' if not change.before else '~' if change.after else '-'} {change.key} = {' -> '.join(versions)}"
        )
    for entry in learned.not_current:
        print_line(f"  {show_entry(entry, truncate)}, not current")
    done = f"{verb} {count(len(learned.messages), 'message')}, as run {run}."
    print_line(done if learned.messages else "No message is unlearned.")


def _require_messages(store: EventStore, namespace: str, below: bool) -> None:
    if not (below and next(store.read(namespace=namespace), None)):
        require_namespace(store, namespace)


@options.store_command()
@_conversation
@_below
@options.limit("Only the first N.")
@options.read_flags
def unlearned(path: str, namespace: str, at: str | None, as_json: bool, **flags: Any) -> None:
    """List the messages that were not yet learned from.

    \b
      eventstore unlearned agent.mem -n users/alice
    """
    with open_store(path, readonly=True) as store:
        _require_messages(store, namespace, flags["below"])
        messages = Beliefs(Memory(store, namespace).at(at)).unlearned(**flags)
    for message in messages:
        if as_json:
            print_json(message)
        else:
            print_line(f"{f'{message.namespace}  ' if flags['below'] else ''}{show_entry(message, truncate)}")
    if not messages and not as_json:
        print_line("No message is unlearned.")


@options.store_command()
@click.argument("key")
@click.argument("value")
@options.from_json
@options.attribute_flags
@options.write_flags
def observe(path: str, key: str, value: str, from_json: bool, as_json: bool, **flags: Any) -> None:
    """Write a value only if it differs from the current one.

    The same value again confirms a guess, and otherwise appends nothing. Creates the store if there is none.

    \b
      eventstore observe agent.mem editor vim -n users/alice --grade guess
    """
    data = parse_value(value, from_json)
    entry = write(
        path, flags, lambda memory: Beliefs(memory).observe(key, data, **options.without_none(flags)), create=True
    )
    if as_json:
        print_json(entry)
    elif entry is None:
        print_line(f"Nothing new: {key} has that value already.")
    else:
        print_line(f"{'Confirmed' if entry.sources else 'Put'} {key} in {entry.namespace} at seq {entry.seq}.")


@options.store_command()
@click.argument("key")
@_evidence
@options.expect
@options.write_flags
def confirm(path: str, key: str, as_json: bool, **flags: Any) -> None:
    """Mark an entry as confirmed, citing evidence.

    \b
      eventstore confirm agent.mem editor -n users/alice --evidence 2
    """
    entry = write(path, flags, lambda memory: Beliefs(memory).confirm(key, **flags))
    if as_json:
        print_json(entry)
    else:
        print_line(f"Confirmed {key} in {entry.namespace} at seq {entry.seq}.")


@options.store_command()
@click.argument("key")
@_evidence
@options.expect
@options.write_flags
def refute(path: str, key: str, as_json: bool, **flags: Any) -> None:
    """Delete an entry as untrue, citing evidence.

    \b
      eventstore refute agent.mem editor -n users/alice --evidence 2
    """
    entry = write(path, flags, lambda memory: Beliefs(memory).refute(key, **flags))
    if as_json:
        print_json(entry)
    else:
        print_line(f"Refuted {key} in {entry.namespace} at seq {entry.seq}. History keeps it.")


@options.store_command()
@click.argument("keys", metavar="KEY...", nargs=-1, required=True)
@click.option("--into", metavar="KEY", required=True, help="The merged entry's key: one of the keys, or an unused one.")
@click.option("--value", metavar="VALUE", required=True, help="The merged entry's value.")
@options.from_json
@options.write_flags
def merge(path: str, keys: tuple[str, ...], value: str, from_json: bool, as_json: bool, **flags: Any) -> None:
    """Replace near-duplicates with one entry that cites them.

    \b
      eventstore merge agent.mem home city --into home --value Oslo -n users/alice
    """
    data = parse_value(value, from_json)
    entry = write(path, flags, lambda memory: Beliefs(memory).merge(keys, value=data, **flags))
    if as_json:
        print_json(entry)
    else:
        print_line(f"Merged {entries(len(entry.sources))} into {entry.key} at seq {entry.seq}.")


@options.store_command()
@options.read_flags
def review(path: str, namespace: str, at: str | None, as_json: bool) -> None:
    """List unchecked guesses, and stale or unstable facts.

    \b
      eventstore review agent.mem -n users/alice
    """
    with open_view(path, namespace, at) as view:
        doubts = Beliefs(view).review()
    for doubt in doubts:
        if as_json:
            print_json(doubt)
        else:
            print_line(f"{doubt.why:<9}  {doubt.entry.seq:>6}  {show_entry(doubt.entry, truncate)}")
    if not doubts and not as_json:
        print_line(f"Nothing in namespace {namespace!r} needs a review.")
