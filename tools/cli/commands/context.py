"""Commands for an agent's prompt: context builds one, and shown rebuilds one from its receipt."""

from typing import Any

import click

from eventstore import Context, Memory, Prompt, Shown
from eventstore.projections.context.build import DEFAULT_BUDGET_TOKENS
from eventstore.projections.context.prompt import APIS
from eventstore.tools.cli import options
from eventstore.tools.cli.open_store import open_caching_store, open_store, require_namespace, write
from eventstore.tools.cli.output import print_json, print_line
from eventstore.tools.present.json_fields import fields_of
from eventstore.tools.present.wording import count, entries

_api = click.option(
    "--api",
    type=click.Choice(APIS),
    help="Print it as JSON arguments for a request to this API.",
)


def budget_flags(command: options.Function) -> options.Function:
    size = click.option(
        "--budget-tokens",
        metavar="N",
        type=int,
        default=DEFAULT_BUDGET_TOKENS,
        show_default=True,
        help="The maximum size of the context, in tokens.",
    )
    conversation = click.option(
        "--conversation", metavar="NAME", help="Take recent messages only from this conversation."
    )
    return size(conversation(command))


@options.store_command()
@budget_flags
@click.option("--query", metavar="TEXT", help="Add the entries that best match this text.")
@click.option(
    "--include", metavar="NAME", multiple=True, help="Add this namespace's entries and hits. Can be repeated."
)
@_api
@options.embedder_flags
@options.record
@options.at
@options.write_flags
def context(
    path: str,
    budget_tokens: int,
    conversation: str | None,
    query: str | None,
    include: tuple[str, ...],
    api: str | None,
    semantic: bool,
    model: str | None,
    record: bool,
    at: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Show the memory context for an agent's prompt.

    Each piece is shown with its seq.

    \b
      eventstore context agent.mem -n users/alice --budget-tokens 2000
    """
    if query is None and (semantic or model):
        raise click.UsageError("--semantic and --model are for a --query.")
    options.check_recording(record)
    embedder = options.load_embedder(semantic, model)
    with open_store(path, readonly=True) if query is None else open_caching_store(path) as store:
        own, *others = (Memory(store, name, embedder=embedder) for name in (flags["namespace"], *include))
        for name in include or [own.namespace]:  # A new user has nothing yet but what is included.
            require_namespace(store, name)
        prompt = own.at(at).context(budget_tokens, query=query, conversation=conversation, include=others)
        receipt = (
            write(path, flags, lambda memory: memory.record(prompt, **flags), create=bool(include)).seq
            if record
            else None
        )
        if not _print_for_programs(prompt, fields_of(prompt) | {"receipt": receipt} if as_json else None, api):
            print_context(prompt)
    if receipt and not as_json:
        print_line(f"Recorded the receipt at seq {receipt}.", err=bool(api))


@options.store_command()
@click.argument("receipt", type=int)
@_api
@options.as_json
def shown(path: str, receipt: int, api: str | None, as_json: bool) -> None:
    """Show the prompt that a receipt records.

    It is the text that the model saw, whatever was written since. RECEIPT is the receipt's seq, which why lists among
    the causes of an answer.

    \b
      eventstore shown agent.mem 14
    """
    with open_store(path, readonly=True) as store:
        prompt = Memory(store).shown(receipt)
    if not _print_for_programs(prompt, fields_of(prompt) if as_json else None, api):
        print_shown(prompt)
    elif prompt.note and not as_json:
        print_line(prompt.note, err=True)


def print_context(shown: Context) -> None:
    _print_pieces(shown)
    left_out = f" Left out: {entries(len(shown.left_out))}." if shown.left_out else ""
    print_line(
        f"{count(len(shown.pieces), 'piece')}, about {shown.tokens:,} of {shown.budget_tokens:,} tokens.{left_out}"
    )
    if shown.missing_anchors:
        print_line(f"These anchors do not fit: {', '.join(shown.missing_anchors)}. Raise --budget-tokens.")


def print_shown(prompt: Shown) -> None:
    _print_pieces(prompt)
    verdict = prompt.note or "This is the exact text: it matches the receipt's digest."
    print_line(f"{count(len(prompt.pieces), 'piece')}, as of seq {prompt.point.seq}. {verdict}")


def _print_pieces(prompt: Prompt) -> None:
    for piece in prompt.pieces:
        first, *rest = piece.text.splitlines()
        print_line(f"{piece.seq or '':>6}  {first}")
        for line in rest:
            print_line(f"{'':>6}  {line}")


def _print_for_programs(prompt: Prompt, fields: dict[str, Any] | None, api: str | None) -> bool:
    """Print the --json fields, the arguments for an --api, or both, and say whether anything was asked for."""
    request = prompt.for_api(api) if api else None
    if fields or request:
        print_json(request if fields is None else fields | ({"request": request} if request else {}))
    return bool(fields or request)
