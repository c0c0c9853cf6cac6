"""Maintenance: decays short-term memory, promotes much-used entries, and summarises faded messages.

The events record each decision and each summary, so a replay does not make them again.
"""

from collections.abc import Callable, Iterator, Sequence

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.events import Event
from eventstore.projections.entries import system_events
from eventstore.projections.entries.attributes import SUMMARY, Attributes
from eventstore.projections.entries.preconditions import key_unchanged, no_event_since
from eventstore.projections.entries.reader import EntryReader, can_expire
from eventstore.projections.entries.schema import PUT, SUMMARY_PREFIX, Entry, entry_of
from eventstore.projections.entries.tool_calls import exchanges, is_tool_message
from eventstore.projections.entries.writer import EntryWriter, PendingWrite
from eventstore.projections.windows.eviction import decayed
from eventstore.projections.windows.state import live_items, window_state_of

Summariser = Callable[[list[Entry]], str]

MIN_MESSAGES_TO_SUMMARISE = 3
MAX_MESSAGES_PER_SUMMARY = 256


class Maintenance(msgspec.Struct, frozen=True):
    """The result of one maintenance: its seq, the entries that it promoted, and the summaries that it wrote."""

    seq: int
    promoted: list[Entry]
    summaries: list[Entry]


class MaintenancePlanner:
    """Plans the writes of one maintenance. It caches summaries, so that a retry does not call the summariser again."""

    def __init__(self, writer: EntryWriter, summariser: Summariser | None) -> None:
        if summariser is not None and not callable(summariser):
            raise InvalidInputError(f"The summariser must be a function of a list of entries, not {summariser!r:.40}.")
        self._writer = writer
        from eventstore.projections.windows.summariser import summarise  # Its patterns are slow to compile.

        self._summariser = summariser or summarise
        self._texts: dict[tuple[int, ...], str] = {}

    def __call__(self, reader: EntryReader, about_to_change: str | None = None) -> list[PendingWrite]:
        """Return the maintenance event, then the summaries. The key `about_to_change` is not promoted."""
        state = window_state_of(reader)
        settings, short_term = state.meta.settings, live_items(reader, state.short.items.values())
        promoted = {
            entry.key: item.seq
            for item, entry in short_term
            if item.touches >= settings.promote_after_touches
            and not (can_expire(entry) or is_tool_message(entry) or entry.key == about_to_change)
        }
        evicted = list(filter(None, reader.get_many(state.meta.unsummarised)))
        staying = [entry for _, entry in short_term if entry.message is not None and entry.key not in promoted]
        fading = {item.seq for item, _ in short_term if decayed(item.relevance, settings.decay) < settings.fade_below}
        decay = self._writer.system_event(system_events.MAINTENANCE, {"promoted": list(promoted.values())})
        unchanged = no_event_since(system_events.MAINTENANCE, reader), no_event_since(system_events.SETTINGS, reader)
        return [decay.only_if(*unchanged), *map(self._summary, _to_summarise(evicted, staying, fading))]

    def _summary(self, messages: list[Entry]) -> PendingWrite:
        seqs = tuple(entry.seq for entry in messages)
        if seqs not in self._texts:
            text = self._summariser(list(messages))
            if type(text) is not str or not text.strip():
                raise InvalidInputError(f"The summariser must return some text, not {text!r:.40}. Nothing was written.")
            self._texts[seqs] = text
        attributes = Attributes(kind=SUMMARY, conversation=messages[0].conversation)
        write = self._writer.put(SUMMARY_PREFIX, self._texts[seqs], attributes, sources=seqs, numbered=True)
        return write.only_if(*(key_unchanged(entry.namespace, entry.key, entry) for entry in messages))


def maintenance_of(reader: EntryReader, events: Sequence[Event]) -> Maintenance:
    """Return the result of the maintenance in a committed batch."""
    decay = next(event for event in events if event.type == system_events.MAINTENANCE)
    summaries = [entry_of(event) for event in events if event.type == PUT and event.seq > decay.seq]
    return Maintenance(decay.seq, list(filter(None, map(reader.written, decay.data["promoted"]))), summaries)


def _to_summarise(evicted: list[Entry], staying: list[Entry], fading: set[int]) -> Iterator[list[Entry]]:
    """Yield the messages for each summary. A tool call is held back until its results have arrived and faded."""
    evicted_seqs, faded = {entry.seq for entry in evicted}, []
    for exchange in exchanges(sorted(evicted + staying, key=lambda entry: entry.seq)):
        seqs = {entry.seq for entry in exchange.messages} - evicted_seqs
        if not seqs or (seqs <= fading and not exchange.unanswered):
            faded += exchange.messages
    groups: dict[str | None, list[Entry]] = {}
    for entry in sorted(faded, key=lambda entry: entry.seq) if len(faded) >= MIN_MESSAGES_TO_SUMMARISE else ():
        groups.setdefault(entry.conversation, []).append(entry)
    for group in groups.values():
        yield from (
            group[start : start + MAX_MESSAGES_PER_SUMMARY] for start in range(0, len(group), MAX_MESSAGES_PER_SUMMARY)
        )
