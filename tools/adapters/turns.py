"""Decides what each item of a turn cites. A turn is one run's input, and all that the model and its tools add to it.

- An input cites nothing, so that a revert never takes a user's own message with an earlier one.
- A model's item cites the receipt of the history, the input, and the outputs before it.
- A tool's output cites its call, and is exposed to what the tool read.
- An encrypted item does not show its kind, so it cites the input and the item before it.

In the batch that is being planned, a negative number stands for an item of it, counted from its end.

The items are the Agents SDK's. This needs no SDK, so that an import of its files links them in the same way.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.tool_calls import call_ids_in, is_from_model

Item = dict[str, Any]

MAX_REPEATED = 16  # Of the causes that many items share, each cites this many, and the rest through other items.


class Turn(NamedTuple):
    """What the model's next items cite: `prompt`, `outputs`, and `latest`, which no other item has cited yet."""

    prompt: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()
    latest: tuple[int, ...] = ()
    awaits_model: bool = False

    @property
    def causes(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys((*self.prompt, *self.outputs, *self.latest)))

    def committed(self, last_seq: int) -> "Turn":
        """Return this turn with the seqs that the items of its batch got."""
        prompt, outputs, latest = (
            tuple(seq if seq > 0 else last_seq + 1 + seq for seq in seqs)
            for seqs in (self.prompt, self.outputs, self.latest)
        )
        return Turn(prompt, outputs, latest, self.awaits_model)


class Link(NamedTuple):
    """An item's causes. `call` is the item that it answers, and `is_response` marks what came from the prompt."""

    causes: tuple[int, ...] = ()
    call: Item | None = None
    is_response: bool = False

    def causes_from(self, own: int) -> tuple[int, ...]:
        """Return the causes as a write takes them, counted back from the item, whose own number is `own`."""
        return tuple(dict.fromkeys(cause - own if cause < 0 else cause for cause in self.causes))


class Call(NamedTuple):
    seq: int
    item: Item


def as_entry(item: Item) -> Entry:
    """Return an item that is not stored yet as an entry, for the functions that tell its kind."""
    return Entry("", "", None, 0, 0, message=item)


def is_opaque(item: dict[str, Any]) -> bool:
    """Say whether an item does not show what kind it is, as with those that `EncryptedSession` stores."""
    return "role" not in item and "type" not in item


def is_output(item: Item) -> bool:
    calls, results = call_ids_in(item)
    return bool(results) and not calls


def input_length(items: Sequence[Item]) -> int:
    """Return how many items of a run's first batch are its input, which may quote a model and its tools."""
    is_input = (not (is_from_model(item) or is_output(item)) for item in reversed(items))
    return next((len(items) - position for position, found in enumerate(is_input) if found), 0)


def link_items(
    turn: Turn, items: Sequence[Item], earlier_calls: Mapping[str, Call], *, inputs: int, is_one_run: bool
) -> tuple[list[Link], Turn]:
    """Return what each item cites, and the turn after them. The first `inputs` items are the run's input.

    Unless they are of one run, as in a copied conversation, each input after a response begins another turn.
    """
    linker = _Linker(turn, dict(earlier_calls))
    links = []
    for position, item in enumerate(items):
        own, (calls, results) = position - len(items), call_ids_in(item)
        answered = [linker.calls[name] for name in sorted(results) if name in linker.calls]
        if results and not calls:
            links.append(linker.output(own, answered))
        elif position >= inputs and is_from_model(item):
            links.append(linker.response(own, answered, is_reasoning=item.get("type") == "reasoning"))
        elif position >= inputs and is_opaque(item) and is_one_run:
            links.append(linker.opaque(own, is_first=not position))
        else:
            links.append(linker.input(own, begins_turn=not is_one_run))
        linker.unanswered -= results
        linker.unanswered |= calls
        linker.calls.update(dict.fromkeys(calls, Call(own, item)))
    return links, linker.turn()


class _Linker:
    """Follows a turn through one batch."""

    def __init__(self, turn: Turn, calls: dict[str, Call]) -> None:
        self.calls = calls
        self.unanswered: set[str] = set()
        self._prompt, self._outputs, self._latest = turn.prompt, turn.outputs, dict.fromkeys(turn.latest)
        self._awaits_model = turn.awaits_model
        self._has_response = False
        self._shared: tuple[int, ...] | None = None  # the causes of the further items of the current response
        self._reasoning: tuple[int, ...] = ()

    def turn(self) -> Turn:
        return Turn(self._prompt, self._outputs, tuple(self._latest), self._awaits_model and not self.unanswered)

    def input(self, own: int, *, begins_turn: bool) -> Link:
        if begins_turn and self._has_response:
            self._prompt, self._outputs, self._latest, self._has_response = (), (), {}, False
        self._prompt = (*self._prompt[:1], *(*self._prompt[1:], own)[-MAX_REPEATED:])
        self._add(own)
        return Link()

    def output(self, own: int, answered: list[Call]) -> Link:
        for call in answered:
            self._latest.pop(call.seq, None)
        self._outputs = (*self._outputs, own)[-MAX_REPEATED:]
        self._add(own)
        return Link(tuple(call.seq for call in answered), answered[0].item if answered else {})

    def response(self, own: int, answered: list[Call], *, is_reasoning: bool) -> Link:
        if (causes := self._shared) is None:
            causes, self._latest, self._reasoning = self.turn().causes, {}, ()
            self._shared = causes if len(causes) <= 3 * MAX_REPEATED else (*self._prompt, own)
        causes = (*causes, *self._reasoning, *(call.seq for call in answered))
        self._reasoning = (own,) if is_reasoning else self._reasoning
        self._latest[own], self._has_response, self._awaits_model = None, True, False
        return Link(causes, is_response=True)

    def opaque(self, own: int, *, is_first: bool) -> Link:
        causes, self._latest = self.turn().causes, {}
        self._add(own)
        return Link(causes, {} if is_first else None, is_first)

    def _add(self, own: int) -> None:
        self._latest[own], self._shared, self._awaits_model = None, None, True
