"""Fitting entries into a budget of tokens, as lines of a prompt."""

from collections import deque
from typing import Any

import msgspec

from eventstore.projections.memory.entries import Entry
from eventstore.projections.memory.exchanges import is_turn
from eventstore.projections.memory.texts import TokenCounter, as_text, is_media, is_nameless, speaker_of, text_of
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

MESSAGE, RECALLED = "message", "recalled"
SECTIONS = (ANCHOR, IDENTITY, PREFERENCE, WORKING_TASK, LEARNING, NAVIGATION, CONTEXT, SUMMARY, RECALLED, MESSAGE)

_SHARERS = (RECALLED, MESSAGE, CONTEXT, SUMMARY, LEARNING, NAVIGATION)
_SHORTEST_CUT = 100  # in characters
_NEVER_CUT = frozenset({"id", "tool_call_id", "tool_use_id", "call_id", "name", "type", "role"})


class Piece(msgspec.Struct, frozen=True):
    """One entry as a line, with its newline. Further lines are indented, so stored text cannot pose as a piece.

    If it `is_cut`, so is its `entry`, and the text says so.
    """

    section: str
    entry: Entry
    text: str
    tokens: int
    is_cut: bool = False

    @property
    def seq(self) -> int:
        return self.entry.seq


_Offer = list[Piece]


class Packer:
    """Shares the budget out among the sections. What is offered together goes in together, or not at all."""

    def __init__(self, budget_tokens: int, count_tokens: TokenCounter) -> None:
        self._left = budget_tokens
        self._count_tokens = count_tokens
        self._offers: dict[str, deque[_Offer]] = {section: deque() for section in SECTIONS}
        self._taken: list[_Offer] = []
        self._shown: dict[int, _Offer] = {}  # by the seq of each piece

    def offer(self, section: str, entries: list[Entry]) -> None:
        """Offer a section's entries best first, and messages newest first."""
        self._offers[section].append([self._piece(section, entry) for entry in entries])

    def pack(self) -> list[Piece]:
        """Return the pieces by section, and oldest first within each. A tool's results directly follow the call."""
        self._take(ANCHOR, self._left)
        messages = self._offers[MESSAGE]
        request = next((offer for offer in messages if is_turn(offer[0].entry)), None)
        urgent = [offer for offer in messages if offer is messages[0] or offer is request][::-1]
        urgent = [offer for offer in urgent if not self._take_out(offer, offer, self._left // 4)]
        for section in (IDENTITY, WORKING_TASK, PREFERENCE):
            self._take(section, self._left)
        for waiting, offer in enumerate(urgent, -len(urgent)):
            room = self._left // -waiting
            self._take_out(offer, self._fitted(offer, room), room)
        self._offers[RECALLED] = deque(self._fitted(offer, self._left // 2) for offer in self._offers[RECALLED])
        fitted = (self._fitted(offer, self._left) for offer in messages)
        self._offers[MESSAGE] = deque(offer for offer in fitted if _cost(offer) <= self._left)
        for divisor in (2, 1):
            for section in _SHARERS:
                self._take(section, self._left // divisor)
        self._taken.sort(key=lambda offer: (SECTIONS.index(offer[0].section), offer[0].seq))
        return [piece for offer in self._taken for piece in offer]

    def _take(self, section: str, most_tokens: int) -> None:
        """Take each offer that fits. Messages stop at the first that does not, so as to leave no gap in the talk.

        Nothing is shown twice: a recalled message that turns out to be recent moves to its place in the talk.
        """
        offers, passed_over = self._offers[section], []
        while offers:
            twins = [self._shown[piece.seq] for piece in offers[0] if piece.seq in self._shown]
            if twins and section != MESSAGE:
                offers.popleft()
            elif (cost := _cost(offers[0]) - sum(map(_cost, twins))) <= most_tokens:
                most_tokens -= cost
                self._add(offers.popleft(), twins)
            elif section == MESSAGE:
                return
            else:
                passed_over.append(offers.popleft())
        offers.extend(passed_over)

    def _take_out(self, offer: _Offer, fitted: _Offer, most_tokens: int) -> bool:
        """Take a message out of its turn, if it fits."""
        if _cost(fitted) > most_tokens:
            return False
        self._offers[MESSAGE].remove(offer)
        self._add(fitted, [])
        return True

    def _add(self, offer: _Offer, instead_of: list[_Offer]) -> None:
        for twin in instead_of:
            self._taken.remove(twin)
        self._left -= _cost(offer) - sum(map(_cost, instead_of))
        self._taken.append(offer)
        self._shown |= {piece.seq: offer for piece in offer}

    def _fitted(self, offer: _Offer, room: int) -> _Offer:
        """Return messages whole if they fit the room, or else cut to half of it, as far as they can be."""
        cut, characters = offer, 4 * room
        while _cost(offer) > room and _cost(cut) > room // 2 and characters >= _SHORTEST_CUT:
            cut = [self._cut(piece, characters) for piece in offer]
            characters = characters * 3 // 4
        return cut

    def _cut(self, piece: Piece, characters: int) -> Piece:
        message = _shortened(piece.entry.message, characters, piece.seq)
        if message == piece.entry.message:
            return piece
        entry = msgspec.structs.replace(piece.entry, message=message, value=message.get("content"))
        return msgspec.structs.replace(self._piece(piece.section, entry), is_cut=True)

    def _piece(self, section: str, entry: Entry) -> Piece:
        if entry.message is not None:
            name = (
                f"{entry.valid_from.date()} {speaker_of(entry)}".strip() if section == RECALLED else speaker_of(entry)
            )
        else:
            name = (entry.conversation and f"of {entry.conversation}") or "" if is_nameless(entry) else entry.key
        label = f"[{section}] {name}{' (a guess)' if entry.grade == GUESS else ''}".rstrip()
        text = "\n  ".join(f"{label}{':' if name else ''} {text_of(entry)}".splitlines()) + "\n"
        return Piece(section, entry, text, self._count_tokens(text))


def _shortened(value: Any, characters: int, seq: int) -> Any:
    if type(value) is str and len(value) > characters:
        return f"{value[:characters]}... (cut: entry {seq} has {len(value) - characters:,} more characters)"
    if type(value) is dict and not is_media(value):
        return {name: _shortened_field(name, item, characters, seq) for name, item in value.items()}
    return [_shortened(item, characters, seq) for item in value] if type(value) is list else value


def _shortened_field(name: str, value: Any, characters: int, seq: int) -> Any:
    """A call's arguments are JSON in a string, and must stay so."""
    if name == "arguments" and type(value) is str and len(value) > characters:
        return as_text({"cut": _shortened(value, characters, seq)})
    return value if name in _NEVER_CUT else _shortened(value, characters, seq)


def _cost(offer: _Offer) -> int:
    return sum(piece.tokens for piece in offer)
