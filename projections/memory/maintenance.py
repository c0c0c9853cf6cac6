"""Maintenance: short-term memory decays, what keeps being used is promoted, and faded messages are summed up.

The events record each decision and each summary, so a replay makes none of them again.
"""

from collections.abc import Callable, Iterator, Sequence

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.events import Event
from eventstore.projections.memory import marks
from eventstore.projections.memory.committing import no_new, still
from eventstore.projections.memory.entries import PUT, SUMMARY_PREFIX, Entry, entry_of
from eventstore.projections.memory.exchanges import exchanges, is_tool_message
from eventstore.projections.memory.holdings import held, retention_of
from eventstore.projections.memory.reading import Reading, can_expire
from eventstore.projections.memory.traits import SUMMARY, Traits
from eventstore.projections.memory.windows import decayed
from eventstore.projections.memory.writes import Write, Writer

Summariser = Callable[[list[Entry]], str]

FEWEST_TO_SUMMARISE = 3
MOST_TO_A_SUMMARY = 256


class Maintenance(msgspec.Struct, frozen=True):
    seq: int
    promoted: list[Entry]
    summaries: list[Entry]


class Planner:
    """Plans one maintenance, maybe several times over. It asks the summariser only once for the same messages."""

    def __init__(self, writer: Writer, summariser: Summariser | None) -> None:
        if summariser is not None and not callable(summariser):
            raise InvalidInputError(f"The summariser must be a function of a list of entries, not {summariser!r:.40}.")
        self._writer = writer
        from eventstore.projections.memory.summaries import summarise  # Its patterns are slow to compile.

        self._summariser = summariser or summarise
        self._texts: dict[tuple[int, ...], str] = {}

    def __call__(self, reading: Reading, about_to_change: str | None = None) -> list[Write]:
        state = retention_of(reading)
        rules, short_term = state.beside.settings, held(reading, state.short.places.values())
        promoted = {
            entry.key: place.seq
            for place, entry in short_term
            if place.touches >= rules.promote_after_touches
            and not (can_expire(entry) or is_tool_message(entry) or entry.key == about_to_change)
        }
        evicted = list(filter(None, reading.get_many(state.beside.unsummarised)))
        staying = [entry for _, entry in short_term if entry.message is not None and entry.key not in promoted]
        fading = {place.seq for place, _ in short_term if decayed(place.relevance, rules.decay) < rules.fade_below}
        decay = self._writer.mark(marks.MAINTENANCE, {"promoted": list(promoted.values())})
        unchanged = no_new(marks.MAINTENANCE, reading), no_new(marks.SETTINGS, reading)
        return [decay.only_if(*unchanged), *map(self._summary, _to_summarise(evicted, staying, fading))]

    def _summary(self, messages: list[Entry]) -> Write:
        seqs = tuple(entry.seq for entry in messages)
        if seqs not in self._texts:
            text = self._summariser(list(messages))
            if type(text) is not str or not text.strip():
                raise InvalidInputError(f"The summariser must return some text, not {text!r:.40}. Nothing was written.")
            self._texts[seqs] = text
        traits = Traits(kind=SUMMARY, conversation=messages[0].conversation)
        write = self._writer.put(SUMMARY_PREFIX, self._texts[seqs], traits, sources=seqs, numbered=True)
        return write.only_if(*(still(entry.namespace, entry.key, entry) for entry in messages))


def maintenance_of(reading: Reading, events: Sequence[Event]) -> Maintenance:
    """Return what a batch's maintenance did."""
    decay = next(event for event in events if event.type == marks.MAINTENANCE)
    summaries = [entry_of(event) for event in events if event.type == PUT and event.seq > decay.seq]
    return Maintenance(decay.seq, list(filter(None, map(reading.written, decay.data["promoted"]))), summaries)


def _to_summarise(evicted: list[Entry], staying: list[Entry], fading: set[int]) -> Iterator[list[Entry]]:
    """Yield the messages for each summary. A tool call waits for its results to come, and to fade too."""
    gone, faded = {entry.seq for entry in evicted}, []
    for exchange in exchanges(sorted(evicted + staying, key=lambda entry: entry.seq)):
        seqs = {entry.seq for entry in exchange.messages} - gone
        if not seqs or (seqs <= fading and not exchange.unanswered):
            faded += exchange.messages
    groups: dict[str | None, list[Entry]] = {}
    for entry in sorted(faded, key=lambda entry: entry.seq) if len(faded) >= FEWEST_TO_SUMMARISE else ():
        groups.setdefault(entry.conversation, []).append(entry)
    for group in groups.values():
        yield from (group[start : start + MOST_TO_A_SUMMARY] for start in range(0, len(group), MOST_TO_A_SUMMARY))
