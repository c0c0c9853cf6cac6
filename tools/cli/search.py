"""Commands that find entries by what they say."""

import re
from typing import Any

import click

from eventstore.projections.memory.traits import GRADES, KINDS, STRATA
from eventstore.projections.search.hits import Hit
from eventstore.tools.cli import options
from eventstore.tools.cli.entries import show_entry
from eventstore.tools.cli.opening import searching, write
from eventstore.tools.cli.output import failure, print_json, say, show_time
from eventstore.tools.cli.progress import progress_bar

_EXCERPT_CHARACTERS = 200

_limit = click.option(
    "--limit", metavar="N", type=click.IntRange(1), default=10, show_default=True, help="The most hits."
)


@options.store_command()
@click.argument("words", metavar="QUERY", nargs=-1, required=True)
@_limit
@click.option("--kind", type=click.Choice((*KINDS, "message")), multiple=True, help="Only this kind, or these.")
@click.option("--stratum", type=click.Choice(STRATA), multiple=True, help="Only this stratum, or these.")
@click.option("--grade", type=click.Choice(GRADES), multiple=True, help="Only this grade, or these.")
@click.option("--conversation", metavar="NAME", multiple=True, help="Only this conversation, or these.")
@click.option("--since", metavar="TIME", help="Only what was written from this time on.")
@click.option("--until", metavar="TIME", help="Only what was written up to this time.")
@click.option("--valid-since", metavar="TIME", help="Only what became true, or was sent, from this time on.")
@options.valid_at
@click.option("--below", is_flag=True, help="Also the namespaces under this one.")
@options.embedder
@options.record
@options.at
@options.writing
def search(
    path: str,
    words: tuple[str, ...],
    limit: int,
    below: bool,
    semantic: bool,
    model: str | None,
    record: bool,
    at: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Find the entries that best match a text.

    QUERY is plain text, in which no character or word has a special meaning. Exits with 1 if nothing matches. If it
    may write to the store's folder, it saves its index there.

    \b
      eventstore search agent.mem "where is home?" -n users/alice
      eventstore search agent.mem lisbon -n users --below --kind message
    """
    options.check_recording(record)
    names = ("kind", "stratum", "grade", "conversation", "since", "until", "valid_since", "valid_at")
    filters = {name: value for name in names if (value := flags.pop(name)) not in (None, ())}
    namespace, embedder = flags["namespace"], options.load_embedder(semantic, model)
    with searching(path, namespace, at, embedder, below=below) as view, progress_bar("Indexing") as progress:
        hits = view.search(" ".join(words), limit, below=below, progress=progress, **filters)
    receipt = write(path, flags, lambda memory: memory.record(hits, **flags), create=below).seq if record else None
    _print_hits(hits, as_json, with_namespace=below)
    if receipt:
        say(f"Recorded the receipt at seq {receipt}.", err=as_json)
    if not hits:
        where = f"{'in and under' if below else 'in'} namespace {namespace!r}{f' at {at}' if at else ''}"
        raise failure(f"Nothing {where} matches{' with these filters' if filters else ''}.")


@options.store_command()
@click.argument("key")
@_limit
@options.embedder
@options.viewing
def similar(
    path: str, key: str, limit: int, semantic: bool, model: str | None, namespace: str, at: str | None, as_json: bool
) -> None:
    """List the entries most like a key's, as candidates for merge.

    \b
      eventstore similar agent.mem home -n users/alice
    """
    with searching(path, namespace, at, options.load_embedder(semantic, model)) as view:
        hits = view.similar(key, limit)
    _print_hits(hits, as_json, with_namespace=False)
    if not hits and not as_json:
        say(f"Nothing in namespace {namespace!r} is like {key!r}.")


def _print_hits(hits: list[Hit], as_json: bool, *, with_namespace: bool) -> None:
    if hits and not as_json:
        say(f"{'Seq':>6}  {'Score':>6}  {'Valid from':<20}  Entry")
    for hit in hits:
        if as_json:
            print_json(hit)
        else:
            place = f"{hit.entry.namespace}  " if with_namespace else ""
            shown = show_entry(hit.entry, lambda text: _excerpt(text, hits[0].search.query))
            say(f"{hit.seq:>6}  {hit.score:6.2f}  {show_time(hit.entry.valid_from)}  {place}{shown}")


def _excerpt(text: str, query: str) -> str:
    """Shorten a long text around the longest word of the query that it holds as typed."""
    if len(text) <= _EXCERPT_CHARACTERS:
        return text
    words = sorted(re.findall(r"\w+", query), key=len, reverse=True)
    found = next(filter(None, (re.search(re.escape(word), text, re.IGNORECASE) for word in words)), None)
    start = found.start() - _EXCERPT_CHARACTERS // 4 if found and found.end() > _EXCERPT_CHARACTERS else 0
    end = start + _EXCERPT_CHARACTERS
    return f"{'...' if start > 0 else ''}{text[max(0, start) : end]}{'...' if end < len(text) else ''}"
