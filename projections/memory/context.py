"""What an agent puts in its prompt: the memories that matter most, within a budget."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.names import check_name
from eventstore.points import Point
from eventstore.projections.memory.entries import Entry
from eventstore.projections.memory.exchanges import exchanges
from eventstore.projections.memory.holdings import held
from eventstore.projections.memory.packing import MESSAGE, RECALLED, Packer, Piece
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.retention import Retention
from eventstore.projections.memory.texts import TokenCounter, check_counter
from eventstore.projections.memory.traits import (
    ANCHOR,
    CONTEXT,
    IDENTITY,
    LEARNING,
    NAVIGATION,
    PREFERENCE,
    SUMMARY,
    WORKING_TASK,
)
from eventstore.projections.memory.windows import Place

DEFAULT_BUDGET_TOKENS = 4000
HITS_OFFERED = 50

_ALWAYS_RECENT = 10  # The talk needs its last few messages word for word, even if a summary stands for them.


class Context(msgspec.Struct, frozen=True):
    """`left_out` has the seqs of the entries that did not fit, and of tool calls and results that lack each other."""

    log_id: str
    namespace: str
    point: Point
    budget_tokens: int
    pieces: list[Piece]
    left_out: list[int]
    missing_anchors: list[str]

    @property
    def tokens(self) -> int:
        return sum(piece.tokens for piece in self.pieces)

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces)

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The same for a chat API: a system message with all the rest, and then the messages verbatim."""
        system = "".join(piece.text for piece in self.pieces if not _is_for_chat(piece))
        chat = [piece.entry.message or {} for piece in self.pieces if _is_for_chat(piece)]
        return [{"role": "system", "content": system}, *chat] if system else chat

    def __str__(self) -> str:
        return self.text


def build_context(
    reading: Reading,
    state: Retention,
    budget_tokens: int,
    conversation: str | None,
    count_tokens: TokenCounter | None,
    found: Sequence[Entry] = (),
) -> Context:
    if type(budget_tokens) is not int or budget_tokens < 0:
        raise InvalidInputError(f"budget_tokens must be a whole number from 0, not {budget_tokens!r:.40}.")
    if conversation is not None:
        check_name(conversation, "conversation")
    packer = Packer(budget_tokens, check_counter(count_tokens))
    candidates = held(
        reading, (place for place in state.places.values() if place.is_long_term or place.kind != MESSAGE)
    )

    def rank(pair: tuple[Place, Entry]) -> tuple[bool, float, int]:
        """Being shown counts as a use, so ranking by uses would show the same entries for ever."""
        place, entry = pair
        return conversation is None or entry.conversation in (conversation, None), place.score(place.touches), entry.seq

    entries = list(reading.probed_if_possible(entry for _, entry in sorted(candidates, key=rank, reverse=True)))
    recent = _recent_messages(reading, state, conversation, entries)
    for exchange in reversed(exchanges(recent)):
        if exchange.is_whole:
            packer.offer(MESSAGE, exchange.messages)
    recent_seqs = {entry.seq for entry in recent}
    for entry in entries:
        if entry.seq not in recent_seqs:
            packer.offer(_section_of(entry), [entry])
    probed = {entry.seq: entry for entry in entries}  # so that no probe is asked twice
    for entry in found:
        packer.offer(RECALLED, [probed.get(entry.seq) or next(reading.probed_if_possible([entry]))])
    pieces = packer.pack()
    left_out = {entry.seq for entry in (*entries, *recent, *found)} - {piece.seq for piece in pieces}
    anchors = sorted(entry.key for entry in entries if entry.kind == ANCHOR and entry.seq in left_out)
    log_id = reading.log.backend.log_id
    return Context(log_id, reading.namespace, reading.point, budget_tokens, pieces, sorted(left_out), anchors)


def _recent_messages(reading: Reading, state: Retention, conversation: str | None, entries: list[Entry]) -> list[Entry]:
    """Return the last messages, back to those that a summary stands for, oldest first.

    They come from the log, since the window may have lost some to a flood of notes or to other conversations.
    """
    summarised = {seq for entry in entries if entry.kind == SUMMARY for seq in entry.sources}
    newest_first = islice(reading.newest_messages(conversation), state.beside.settings.short_term_capacity)
    recent, past_summary = [], False
    for position, entry in enumerate(filter(None, newest_first)):
        past_summary |= entry.seq in summarised and entry.seq not in state.short.places
        if position < _ALWAYS_RECENT or entry.seq in state.short.places or not past_summary:
            recent.append(entry)
    return recent[::-1]


def _section_of(entry: Entry) -> str:
    if entry.kind == ANCHOR:
        return ANCHOR
    if entry.stratum in (IDENTITY, PREFERENCE, WORKING_TASK, NAVIGATION):
        return entry.stratum
    return entry.kind if entry.kind in (CONTEXT, SUMMARY) else LEARNING


def _is_for_chat(piece: Piece) -> bool:
    """A chat API refuses a message that has neither a role nor a type, such as one from a TRMM file."""
    return piece.section == MESSAGE and not (piece.entry.message or {}).keys().isdisjoint(("role", "type"))
