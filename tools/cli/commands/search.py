"""Commands that search memory: search and similar."""

from typing import Any

import click

from eventstore.projections.context.cuts import Matcher, excerpt
from eventstore.projections.entries.attributes import GRADES, STRATA
from eventstore.projections.search.types import Hit
from eventstore.tools.cli import options
from eventstore.tools.cli.open_store import open_search_view, write
from eventstore.tools.cli.output import TIME_WIDTH, failure, print_json, print_line, show_time
from eventstore.tools.cli.progress import progress_bar
from eventstore.tools.cli.render import show_entry
from eventstore.tools.present.ranges import check_times

_EXCERPT_CHARACTERS = 200

_limit = click.option(
    "--limit", metavar="N", type=click.IntRange(1), default=10, show_default=True, help="The maximum number of hits."
)


@options.store_command()
@click.argument("words", metavar="QUERY", nargs=-1, required=True)
@_limit
@options.where
@options.kinds
@click.option("--stratum", type=click.Choice(STRATA), multiple=True, help="Only this stratum. Can be repeated.")
@click.option("--grade", type=click.Choice(GRADES), multiple=True, help="Only this grade. Can be repeated.")
@click.option("--conversation", metavar="NAME", multiple=True, help="Only this conversation. Can be repeated.")
@click.option("--since", metavar="TIME", help="Only entries written from this time on.")
@click.option("--until", metavar="TIME", help="Only entries written up to this time.")
@click.option("--valid-since", metavar="TIME", help="Only entries that became true, or were sent, from this time on.")
@options.valid_at
@click.option("--below", is_flag=True, help="Also search the namespaces under this one.")
@click.option("--all-words", is_flag=True, help="Only entries that have every word of the query.")
@options.embedder_flags
@options.record
@options.at
@options.write_flags
def search(
    path: str,
    words: tuple[str, ...],
    limit: int,
    below: bool,
    all_words: bool,
    semantic: bool,
    model: str | None,
    record: bool,
    at: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Find the entries that best match a text.

    QUERY is plain text, which may have "quoted phrases" and prefixes, as in paint*. Exits with 1 if nothing matches.
    The search index is saved in the store's folder, if that is writable.

    \b
      eventstore search agent.mem "where is home?" -n users/alice
      eventstore search agent.mem lisbon -n users --below --kind message
    """
    from eventstore.projections.search.matches import matcher_for  # Only a search should pay for loading it.

    options.check_recording(record)
    names = ("where", "kind", "stratum", "grade", "conversation", "since", "until", "valid_since", "valid_at")
    filters = {name: value for name in names if (value := flags.pop(name)) not in (None, ())}
    if "since" in filters and "until" in filters:
        check_times(filters["since"], filters["until"])
    namespace, embedder = flags["namespace"], options.load_embedder(semantic, model)
    with open_search_view(path, namespace, at, embedder, below=below) as view, progress_bar("Indexing") as progress:
        query = " ".join(words)
        hits = view.search(query, limit, below=below, all_words=all_words, progress=progress, **filters)
        matcher = matcher_for(query, view.settings().language)
    receipt = write(path, flags, lambda memory: memory.record(hits, **flags), create=below).seq if record else None
    _print_hits(hits, as_json, matcher, with_namespace=below)
    if receipt:
        print_line(f"Recorded the receipt at seq {receipt}.", err=as_json)
    if not hits:
        where = f"{'in and under' if below else 'in'} namespace {namespace!r}{f' at {at}' if at else ''}"
        raise failure(f"Nothing {where} matches{' with these filters' if filters else ''}.")


@options.store_command()
@click.argument("key")
@_limit
@options.embedder_flags
@options.read_flags
def similar(
    path: str, key: str, limit: int, semantic: bool, model: str | None, namespace: str, at: str | None, as_json: bool
) -> None:
    """List entries similar to a key's, as candidates to merge.

    \b
      eventstore similar agent.mem home -n users/alice
    """
    with open_search_view(path, namespace, at, options.load_embedder(semantic, model)) as view:
        hits = view.similar(key, limit)
    _print_hits(hits, as_json, None, with_namespace=False)
    if not hits and not as_json:
        print_line(f"Nothing in namespace {namespace!r} is like {key!r}.")


def _print_hits(hits: list[Hit], as_json: bool, matcher: Matcher | None, *, with_namespace: bool) -> None:
    if hits and not as_json:
        print_line(f"{'Seq':>6}  {'Score':>6}  {'Valid from':<{TIME_WIDTH}}  Entry")
    for hit in hits:
        if as_json:
            print_json(hit)
        else:
            prefix = f"{hit.entry.namespace}  " if with_namespace else ""
            shown = show_entry(hit.entry, lambda text: _excerpt(text, matcher))
            valid_from = show_time(hit.entry.valid_from)
            print_line(f"{hit.seq:>6}  {hit.score:6.2f}  {valid_from:<{TIME_WIDTH}}  {prefix}{shown}")


def _excerpt(text: str, matcher: Matcher | None) -> str:
    """Shorten a long text to the part around its best matches."""
    if len(text) <= _EXCERPT_CHARACTERS:
        return text
    start, end = excerpt(text, _EXCERPT_CHARACTERS, matcher)
    return f"{'...' if start > 0 else ''}{text[start:end]}{'...' if end < len(text) else ''}"
