"""Choosing what goes into an agent's prompt: the entries that matter most, within a budget of tokens."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import Any, TypeVar

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.validate import check_name
from eventstore.projections.context.cuts import Matcher
from eventstore.projections.context.layout import MESSAGE, RECALLED, SECTIONS, section_of
from eventstore.projections.context.older import MAX_KEYS_READ_AT_ONCE, DeferredSeqs, older_facts, other_entries
from eventstore.projections.context.outdated import Outdated, outdated_among
from eventstore.projections.context.packing import Packer
from eventstore.projections.context.prompt import Prompt
from eventstore.projections.entries.attributes import ANCHOR, SUMMARY
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.tokens import TokenCounter, check_counter
from eventstore.projections.entries.tool_calls import Exchange, exchanges, is_tool_message
from eventstore.projections.windows.state import WindowState, live_items

T = TypeVar("T")

DEFAULT_BUDGET_TOKENS = 4000
HITS_OFFERED = 50

_ALWAYS_RECENT = 10  # A conversation needs its last few messages word for word, even if a summary covers them.
_MAX_EARLIER_IN_EXCHANGE = 64


class Context(Prompt, frozen=True, rename={"_left_out": "left_out"}):
    """What an agent should be shown, within a budget of tokens.

    `missing_anchors` has the keys of the anchors that did not fit. If over 1,024 entries have left the windows,
    `left_out` is read on first use, and needs the store to be open then.
    """

    budget_tokens: int
    _left_out: Any
    missing_anchors: list[str]

    @property
    def left_out(self) -> list[int]:
        """The seqs of all the live entries that are not in it, except other conversations' messages."""
        return self._left_out.get() if isinstance(self._left_out, DeferredSeqs) else self._left_out


class Source(msgspec.Struct, frozen=True):
    """One memory that a context draws on, with the hits that a search found in it."""

    reader: EntryReader
    state: WindowState
    found: Sequence[Entry] = ()
    matcher: Matcher | None = None


def build_context(
    sources: Sequence[Source], budget_tokens: int, conversation: str | None, count_tokens: TokenCounter | None
) -> Context:
    """Return a context from each source's windows and hits, and from the recent messages of the first source."""
    if type(budget_tokens) is not int or budget_tokens < 0:
        raise InvalidInputError(f"budget_tokens must be a whole number from 0, not {budget_tokens!r:.40}.")
    if conversation is not None:
        check_name(conversation, "conversation")
    count_tokens = check_counter(count_tokens)
    own = sources[0]
    ranked = [_ranked_entries(source, conversation, is_own=source is own) for source in sources]
    recent_exchanges = _recent_exchanges(own.reader, own.state, conversation, ranked[0])
    recent = [entry for exchange in recent_exchanges for entry in exchange.messages]
    outdated: dict[int, list[Outdated]] = {}
    for source, entries in zip(sources, ranked, strict=True):
        said = (*entries, *recent) if source is own else entries
        outdated |= outdated_among(source.reader, said, source.found, source.state.meta.has_causes)
    matchers = {entry.seq: source.matcher for source in sources for entry in source.found}
    packer = Packer(budget_tokens, count_tokens, outdated, matchers, is_labelled=len(sources) > 1)

    for exchange in reversed(recent_exchanges):
        if exchange.is_whole:
            packer.offer(MESSAGE, exchange.messages)
    offered = {entry.seq: entry for entry in recent}
    by_section = [_by_section(entry for entry in entries if entry.seq not in offered) for entries in ranked]
    for section in SECTIONS:
        for entry in _interleaved([sections[section] for sections in by_section]):
            packer.offer(section, [offered.setdefault(entry.seq, entry)])
    for entry in _interleaved([_hits(source, offered) for source in sources]):
        packer.offer(RECALLED, [offered.setdefault(entry.seq, entry)])
    pieces = packer.pack(_interleaved([_older_facts(source, offered) for source in sources]))

    shown = {piece.seq for piece in pieces}
    anchors = sorted(entry.key for entry in chain(*ranked) if entry.kind == ANCHOR and entry.seq not in shown)
    left_out = _left_out(sources, conversation, offered, shown)
    reader = own.reader
    return Context(reader.log.log_id, reader.namespace, reader.point, pieces, budget_tokens, left_out, anchors)


def _ranked_entries(source: Source, conversation: str | None, *, is_own: bool) -> list[Entry]:
    """Return what the windows hold apart from short-term messages, best first.

    They rank by touches, not by uses: being shown counts as a use, so the same entries would be shown for ever.
    """
    items = (item for item in source.state.items.values() if item.is_long_term or item.kind != MESSAGE)
    is_any = conversation is None or not is_own
    best_first = sorted(
        live_items(source.reader, items),
        key=lambda pair: (
            is_any or pair[1].conversation in (conversation, None),
            pair[0].score(pair[0].touches),
            pair[1].seq,
        ),
        reverse=True,
    )
    return list(source.reader.probed_if_possible(entry for _, entry in best_first))


def _recent_exchanges(
    reader: EntryReader, state: WindowState, conversation: str | None, entries: list[Entry]
) -> list[Exchange]:
    """Return the last live messages, back to those that a summary covers, oldest first and in their exchanges.

    They come from the log, since the window may have evicted some for a flood of notes, or for other conversations. An
    exchange that begins before the oldest of them is taken whole.
    """
    summarised = {seq for entry in entries if entry.kind == SUMMARY for seq in entry.sources}
    live = reader.newest_messages(conversation)
    newest_first = list(islice(live, state.meta.settings.short_term_capacity))
    recent, past_summary = set(), False
    for position, entry in enumerate(newest_first):
        past_summary |= entry.seq in summarised and entry.seq not in state.short.items
        if position < _ALWAYS_RECENT or entry.seq in state.short.items or not past_summary:
            recent.add(entry.seq)
    if newest_first and _may_continue_an_exchange(newest_first[-1]):
        newest_first += islice(live, _MAX_EARLIER_IN_EXCHANGE)
    return [each for each in exchanges(reversed(newest_first)) if any(entry.seq in recent for entry in each.messages)]


def _may_continue_an_exchange(entry: Entry) -> bool:
    return is_tool_message(entry) or "type" in (entry.message or {})


def _by_section(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    sections = defaultdict(list)
    for entry in entries:
        sections[section_of(entry)].append(entry)
    return sections


def _hits(source: Source, offered: dict[int, Entry]) -> list[Entry]:
    """Return a source's hits but for reasoning items. It calls their probes, but none that was called already."""
    found = (entry for entry in source.found if (entry.message or {}).get("type") != "reasoning")
    return [offered.get(entry.seq) or next(source.reader.probed_if_possible([entry])) for entry in found]


def _older_facts(source: Source, offered: dict[int, Entry]) -> Iterator[Entry]:
    unseen = (entry for entry in older_facts(source.reader, source.state) if entry.seq not in offered)
    return source.reader.probed_if_possible(unseen)


def _interleaved(lists: Sequence[Sequence[T] | Iterator[T]]) -> Iterator[T]:
    """Yield the best of each source, then the second best of each, and so on, so that none crowds out another."""
    return (item for turn in zip_longest(*lists) for item in turn if item is not None)


def _left_out(
    sources: Sequence[Source], conversation: str | None, offered: dict[int, Entry], shown: set[int]
) -> list[int] | DeferredSeqs:
    """Return the seqs of what is not shown. In a large memory they are deferred, since listing them reads every key."""

    def belongs(source: Source, entry: Entry) -> bool:
        return entry.message is None or (source is sources[0] and conversation in (None, entry.conversation))

    def read() -> list[int]:
        seqs = set(offered)
        for source in sources:
            known = {entry.key for entry in offered.values() if entry.namespace == source.reader.namespace}
            if source.state.max_keys_outside:
                seqs.update(entry.seq for entry in other_entries(source.reader, known) if belongs(source, entry))
        return sorted(seqs - shown)

    is_large = sum(source.state.max_keys_outside for source in sources) > MAX_KEYS_READ_AT_ONCE
    return DeferredSeqs(read) if is_large else read()
