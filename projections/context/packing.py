"""Fitting entries into a budget of tokens."""

from collections import deque
from collections.abc import Iterator, Mapping

import msgspec

from eventstore.projections.context.cuts import Cut, Matcher, choose_spans, simplified
from eventstore.projections.context.layout import (
    MESSAGE,
    RECALLED,
    SECTIONS,
    Piece,
    Rendering,
    render,
    rendering_of,
    section_of,
    value_to_cut,
)
from eventstore.projections.context.outdated import Outdated
from eventstore.projections.entries.attributes import (
    ANCHOR,
    CONTEXT,
    IDENTITY,
    LEARNING,
    NAVIGATION,
    PREFERENCE,
    SUMMARY,
    WORKING_TASK,
)
from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.tokens import TokenCounter
from eventstore.projections.entries.tool_calls import is_turn

_SHARING_SECTIONS = (RECALLED, MESSAGE, CONTEXT, SUMMARY, LEARNING, NAVIGATION)
_MIN_CUT_CHARACTERS = 100
_MAX_MISFITS = 256  # older facts in a row that are too large, after which no more are read

_Offer = list[Piece]


class Packer:
    """Divides a budget of tokens among the sections. Entries offered together go in together, or not at all."""

    def __init__(
        self,
        budget_tokens: int,
        count_tokens: TokenCounter,
        outdated: Mapping[int, list[Outdated]],
        matchers: Mapping[int, Matcher | None],
        *,
        is_labelled: bool,
    ) -> None:
        self._outdated = outdated
        self._matchers = matchers  # by the seq of each hit
        self._plain = Rendering(is_labelled)
        self._whole: dict[tuple[str, int], Piece] = {}  # each piece as it was offered, by section and seq
        self._entries: dict[int, Entry] = {}  # as they are stored, by seq
        self._request_seq = 0  # of the user's last message
        self._budget = self._left = budget_tokens
        self._short_message_tokens = 0
        self._count_tokens = count_tokens
        self._offers: dict[str, deque[_Offer]] = {section: deque() for section in SECTIONS}
        self._taken: list[_Offer] = []
        self._shown: dict[int, _Offer] = {}  # by the seq of each piece

    def offer(self, section: str, entries: list[Entry]) -> None:
        """Add candidates to a section. Offer its entries best first, and messages newest first."""
        is_request = section == MESSAGE and not self._request_seq and is_turn(entries[0])
        if section == MESSAGE and self._short_message_tokens > self._budget and not is_request:
            return  # Newer ones that need no cut fill the budget already, so this is not even rendered.
        self._offers[section].append(offer := [self._piece(section, entry) for entry in entries])
        if is_request:
            self._request_seq = entries[0].seq
        if section == MESSAGE and _cost(offer) <= self._budget // 8:
            self._short_message_tokens += _cost(offer)

    def pack(self, older_facts: Iterator[Entry]) -> list[Piece]:
        """Return the pieces by section, and oldest first within each. A tool's results directly follow the call.

        `older_facts` get the room that is left at the end, and are read only if there is some.
        """
        self._take(ANCHOR, self._left)
        messages = self._offers[MESSAGE]
        request = next((offer for offer in messages if offer[0].seq == self._request_seq), None)
        urgent = [offer for offer in messages if offer is messages[0] or offer is request][::-1]
        urgent = [offer for offer in urgent if not self._take_early(offer, offer, self._left // 4)]
        for section in (IDENTITY, WORKING_TASK, PREFERENCE):
            self._take(section, self._left)
        for waiting, offer in enumerate(urgent, -len(urgent)):
            room = self._left // -waiting
            self._take_early(offer, self._fitted(offer, room), room)
        self._offers[RECALLED] = deque(self._fitted(offer, self._left // 2) for offer in self._offers[RECALLED])
        fitted = (self._fitted(offer, self._left) for offer in messages)
        self._offers[MESSAGE] = deque(offer for offer in fitted if _cost(offer) <= self._left)
        for divisor in (2, 1):
            for section in _SHARING_SECTIONS:
                self._take(section, self._left // divisor)
        self._restore_cut_offers()
        self._fill(older_facts)
        self._taken.sort(key=lambda offer: (SECTIONS.index(offer[0].section), offer[0].seq))
        return [piece for offer in self._taken for piece in offer]

    def _take(self, section: str, max_tokens: int) -> None:
        """Take each offer that fits. Messages stop at the first that does not, so that the conversation has no gap.

        Nothing is shown twice: a recalled message that turns out to be recent moves to its place in the conversation.
        """
        offers, skipped = self._offers[section], []
        while offers:
            duplicates = [self._shown[piece.seq] for piece in offers[0] if piece.seq in self._shown]
            if duplicates and section != MESSAGE:
                offers.popleft()
            elif (cost := _cost(offers[0]) - sum(map(_cost, duplicates))) <= max_tokens:
                max_tokens -= cost
                self._add(offers.popleft(), duplicates)
            elif section == MESSAGE:
                return
            else:
                skipped.append(offers.popleft())
        offers.extend(skipped)

    def _take_early(self, offer: _Offer, fitted: _Offer, max_tokens: int) -> bool:
        """Take a message ahead of its turn, if it fits, and say whether it did."""
        if _cost(fitted) > max_tokens:
            return False
        self._offers[MESSAGE].remove(offer)
        self._add(fitted, [])
        return True

    def _add(self, offer: _Offer, instead_of: list[_Offer]) -> None:
        for duplicate in instead_of:
            self._taken.remove(duplicate)
        self._left -= _cost(offer) - sum(map(_cost, instead_of))
        self._taken.append(offer)
        self._shown |= {piece.seq: offer for piece in offer}

    def _restore_cut_offers(self) -> None:
        """Show whole what was cut to leave room for others, if they did not need it."""
        for offer in [offer for offer in self._taken if any(rendering_of(piece).cut for piece in offer)]:
            whole = [self._whole[piece.section, piece.seq] for piece in offer]
            if _cost(whole) - _cost(offer) <= self._left:
                self._add(whole, [offer])

    def _fill(self, older_facts: Iterator[Entry]) -> None:
        """Take older facts for as long as the smallest piece so far would still fit.

        If newer facts were turned away, and not just for being very large, the budget is full and nothing is read.
        """
        if self._offers[LEARNING] and self._left < self._budget // 10:
            return
        smallest, misfits = min((piece.tokens for piece in self._whole.values()), default=0), 0
        while smallest <= self._left and misfits < _MAX_MISFITS and (entry := next(older_facts, None)):
            piece = self._piece(section_of(entry), entry)
            smallest = min(smallest, piece.tokens)
            misfits = misfits + 1 if piece.tokens > self._left else 0
            if not misfits:
                self._add([piece], [])

    def _fitted(self, offer: _Offer, room: int) -> _Offer:
        """Return an offer whole if it fits the room, or else cut to half of it, as far as it can be.

        Reasoning goes first, unless it is of the turn in progress, where an API may ask for it. Then it goes last.
        """
        if _cost(offer) <= room:
            return offer
        is_past = offer[0].seq < self._request_seq
        for drops_reasoning, flattens in dict.fromkeys([(is_past, False), (is_past, True), (True, True)]):
            form, characters = Cut(0, (), drops_reasoning, flattens), 4 * room
            cut = [self._cut(piece, form, None) for piece in offer]
            while _cost(cut) > room // 2 and characters >= _MIN_CUT_CHARACTERS:
                cut = [self._cut(piece, form, characters) for piece in offer]
                characters = characters * 3 // 4
            if _cost(cut) <= room:
                break
        return cut

    def _cut(self, piece: Piece, form: Cut, characters: int | None) -> Piece:
        section, entry = piece.section, self._entries[piece.seq]
        if entry.probe:  # Its answer is not stored, so a cut could not be repeated.
            return piece
        whole = value_to_cut(section, entry)
        value, matcher = simplified(whole, form), self._matchers.get(entry.seq)
        spans = choose_spans(value, characters, matcher, keep_ends=section == MESSAGE) if characters else ()
        if not spans and value == whole:
            return piece
        rendering = msgspec.structs.replace(
            rendering_of(piece), cut=msgspec.structs.replace(form, seq=entry.seq, spans=spans)
        )
        return render(section, entry, rendering, self._count_tokens)

    def _piece(self, section: str, entry: Entry) -> Piece:
        self._entries[entry.seq] = entry
        changes = self._changes(section, entry) if entry.seq in self._outdated else ()
        rendering = msgspec.structs.replace(self._plain, changes=tuple(changes)) if changes else self._plain
        piece = self._whole[section, entry.seq] = render(section, entry, rendering, self._count_tokens)
        return piece

    def _changes(self, section: str, entry: Entry) -> list[Outdated]:
        """Return what has changed since a message. A recent one needs no note if its correction follows it."""
        changes = self._outdated[entry.seq]
        if section == MESSAGE:  # These are offered newest first, and taken without a gap.
            later = {piece.seq for offer in self._offers[MESSAGE] for piece in offer if piece.seq > entry.seq}
            changes = [change for change in changes if later.isdisjoint(change.corrected_by)]
        return changes


def _cost(offer: _Offer) -> int:
    return sum(piece.tokens for piece in offer)
