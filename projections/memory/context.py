"""What an agent puts in its prompt: the memories that matter most, within a budget."""

from collections import deque
from itertools import islice
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.names import check_name
from eventstore.points import Point
from eventstore.projections.memory.entries import Entry
from eventstore.projections.memory.exchanges import exchanges
from eventstore.projections.memory.holdings import held
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.retention import Retention
from eventstore.projections.memory.texts import TokenCounter, check_counter, is_nameless, speaker_of, text_of
from eventstore.projections.memory.traits import (
    ANCHOR,
    CONTEXT,
    GUESS,
    IDENTITY,
    LEARNING,
    NAVIGATION,
    PREFERENCE,
    SUMMARY,
    WORKING_TASK,
)

DEFAULT_BUDGET_TOKENS = 4000

_MESSAGE = "message"
SECTIONS = (ANCHOR, IDENTITY, PREFERENCE, WORKING_TASK, LEARNING, NAVIGATION, CONTEXT, SUMMARY, _MESSAGE)
_SHARERS = (_MESSAGE, CONTEXT, SUMMARY, LEARNING, NAVIGATION)


class Piece(msgspec.Struct, frozen=True):
    """One entry as a line, with its newline. Further lines are indented, so stored text cannot pose as a piece."""

    section: str
    entry: Entry
    text: str
    tokens: int

    @property
    def seq(self) -> int:
        return self.entry.seq


class Context(msgspec.Struct, frozen=True):
    """`left_out` has the seqs of the entries that did not fit, and of tool calls and results that lack each other."""

    log_id: str
    namespace: str
    point: Point
    budget_tokens: int
    pieces: list[Piece]
    left_out: list[int]

    @property
    def tokens(self) -> int:
        return sum(piece.tokens for piece in self.pieces)

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces)

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The same for a chat API: a system message with all the rest, and then the messages verbatim."""
        system = "".join(piece.text for piece in self.pieces if piece.section != _MESSAGE)
        chat = [piece.entry.message or {} for piece in self.pieces if piece.section == _MESSAGE]
        return [{"role": "system", "content": system}, *chat] if system else chat

    def __str__(self) -> str:
        return self.text


def build_context(
    reading: Reading, state: Retention, budget_tokens: int, conversation: str | None, count_tokens: TokenCounter | None
) -> Context:
    if type(budget_tokens) is not int or budget_tokens < 0:
        raise InvalidInputError(f"budget_tokens must be a whole number from 0, not {budget_tokens!r:.40}.")
    if conversation is not None:
        check_name(conversation, "conversation")
    packer = _Packer(budget_tokens, check_counter(count_tokens))
    notes = (place for place in state.short.places.values() if place.kind != _MESSAGE)
    candidates = held(reading, (*state.long.places.values(), *notes))
    # Being shown counts as a use, so ranking by uses would show the same entries for ever.
    candidates.sort(key=lambda pair: (pair[0].score(pair[0].touches), pair[0].seq), reverse=True)
    entries = reading.probed(entry for _, entry in candidates)
    recent = _recent_messages(reading, state, conversation, entries)
    for exchange in sorted(exchanges(recent), key=lambda exchange: -exchange.messages[-1].seq):
        if exchange.is_whole:
            packer.offer(_MESSAGE, exchange.messages)
    recent_seqs = {entry.seq for entry in recent}
    for entry in entries:
        if entry.seq not in recent_seqs:
            packer.offer(_section_of(entry), [entry])
    pieces = sorted(packer.pack(), key=lambda piece: (SECTIONS.index(piece.section), piece.seq))
    left_out = sorted({entry.seq for entry in (*entries, *recent)} - {piece.seq for piece in pieces})
    return Context(reading.log.backend.log_id, reading.namespace, reading.point, budget_tokens, pieces, left_out)


class _Packer:
    """Shares the budget out among the sections. What is offered together goes in together, or not at all."""

    def __init__(self, budget_tokens: int, count_tokens: TokenCounter) -> None:
        self._left = budget_tokens
        self._count_tokens = count_tokens
        self._offers: dict[str, deque[list[Piece]]] = {section: deque() for section in SECTIONS}
        self._taken: list[Piece] = []

    def offer(self, section: str, entries: list[Entry]) -> None:
        """Offer a section's entries best first."""
        lines = ((entry, _line(section, entry)) for entry in entries)
        self._offers[section].append([Piece(section, entry, text, self._count_tokens(text)) for entry, text in lines])

    def pack(self) -> list[Piece]:
        self._take(ANCHOR, self._left)
        if newest := self._offers[_MESSAGE] and _cost(self._offers[_MESSAGE][0]):
            self._take(_MESSAGE, min(newest, self._left // 4))  # A long list of preferences must not crowd it out.
        for section in (IDENTITY, WORKING_TASK, PREFERENCE):
            self._take(section, self._left)
        self._offers[_MESSAGE] = deque(offer for offer in self._offers[_MESSAGE] if _cost(offer) <= self._left)
        if self._offers[_MESSAGE] and not any(piece.section == _MESSAGE for piece in self._taken):
            self._take(_MESSAGE, _cost(self._offers[_MESSAGE][0]))
        for divisor in (2, 1):
            for section in _SHARERS:
                self._take(section, self._left // divisor)
        return self._taken

    def _take(self, section: str, most_tokens: int) -> None:
        """Take each offer that fits. Messages stop at the first that does not, so as to leave no gap in the talk."""
        offers, passed_over = self._offers[section], []
        while offers:
            if (cost := _cost(offers[0])) <= most_tokens:
                most_tokens, self._left = most_tokens - cost, self._left - cost
                self._taken += offers.popleft()
            elif section == _MESSAGE:
                return
            else:
                passed_over.append(offers.popleft())
        offers.extend(passed_over)


def _recent_messages(reading: Reading, state: Retention, conversation: str | None, entries: list[Entry]) -> list[Entry]:
    """Return the last messages that no summary stands for, oldest first.

    They come from the log, since the window may have lost some to a flood of notes or to other conversations.
    """
    summarised = {seq for entry in entries if entry.kind == SUMMARY for seq in entry.sources}
    recent, past_summary = [], False
    for entry in filter(None, islice(reading.newest_messages(conversation), state.settings.short_term_capacity)):
        if entry.seq in state.short.places or not (past_summary or entry.seq in summarised):
            recent.append(entry)
        else:
            past_summary = True
    return recent[::-1]


def _section_of(entry: Entry) -> str:
    if entry.kind == ANCHOR:
        return ANCHOR
    if entry.stratum in (IDENTITY, PREFERENCE, WORKING_TASK, NAVIGATION):
        return entry.stratum
    return entry.kind if entry.kind in (CONTEXT, SUMMARY) else LEARNING


def _line(section: str, entry: Entry) -> str:
    name = speaker_of(entry) if entry.message is not None else "" if is_nameless(entry) else entry.key
    line = f"[{section}] {name}{' (a guess)' if entry.grade == GUESS else ''}".rstrip()
    return "\n  ".join(f"{line}{':' if name else ''} {text_of(entry)}".splitlines()) + "\n"


def _cost(offer: list[Piece]) -> int:
    return sum(piece.tokens for piece in offer)
