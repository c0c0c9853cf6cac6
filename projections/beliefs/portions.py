"""Portions: what one call of an extractor is given. That is some unlearned messages, and the facts related to them."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest

import msgspec

from eventstore.format.validate import RESERVED_KEY_PREFIX
from eventstore.log.points import Point
from eventstore.log.txn import KeyVersions
from eventstore.projections.beliefs.background import Background, MessagesWithBackground
from eventstore.projections.beliefs.facts import sent_at
from eventstore.projections.beliefs.versions import live_versions
from eventstore.projections.entries.attributes import ANCHOR, CONTEXT, FACT
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import MESSAGE_PREFIX, SUMMARY_PREFIX, Entry
from eventstore.projections.entries.text import prose_of, text_of
from eventstore.projections.memory.view import MemoryView, reader_of
from eventstore.projections.search.parsing import message_as_query
from eventstore.projections.windows.state import live_items, window_state_of
from eventstore.util.times import to_us

DEFAULT_PORTION_SIZE = 50
MAX_PORTION_CHARACTERS = 12_000
MAX_RELATED_FACTS = 50

_KINDS = (FACT, ANCHOR, CONTEXT)
_MAX_KEYS_SCANNED = 1000
_MAX_QUERY_CHARACTERS = 2000
_FAR_FUTURE = "9000-01-01"
_BACKDATED_US = 3_600_000_000
# The keys around those of messages and summaries, which have a digit after the prefix. "/" and ":" adjoin the digits.
_KEY_RANGES = (("", f"{MESSAGE_PREFIX}/"), (f"{MESSAGE_PREFIX}:", f"{SUMMARY_PREFIX}/"), (f"{SUMMARY_PREFIX}:", None))


class Portion(msgspec.Struct, frozen=True):
    """The messages and facts for one call of an extractor, as they were at the seq `seen`."""

    seen: int
    messages: list[Entry]
    facts: list[Entry]
    background: Background

    def arguments(self) -> tuple[list[Entry], list[Entry]]:
        """Return an extractor's arguments, as lists that it may change."""
        return MessagesWithBackground(self.messages, self.background), list(self.facts)

    def shown(self) -> list[Entry]:
        """Return what the extractor may have read beside the messages."""
        return [*self.facts, *(self.background.found or ())]


def next_portion(view: MemoryView, backlog: Iterable[Entry], size: int = DEFAULT_PORTION_SIZE) -> Portion | None:
    """Return the portion that begins a backlog, or None if that is empty. The view must be pinned."""
    messages = list(_first_messages(islice(backlog, size)))
    if not messages:
        return None
    background = Background(reader_of(view), messages)
    return Portion(view.point.seq, messages, _related_facts(view, messages, background), background)


def _first_messages(backlog: Iterable[Entry]) -> Iterator[Entry]:
    """Yield one message, and as many more as fit.

    Imported and live messages are kept apart. A fact that cites all its messages is as new as the last of them, and so
    one greeting of today would make a whole old chat count as new.
    """
    characters, first = 0, None
    for message in backlog:
        characters += len(text_of(message))
        if first and (characters > MAX_PORTION_CHARACTERS or _is_backdated(message) != _is_backdated(first)):
            return
        first = first or message
        yield message


def _is_backdated(message: Entry) -> bool:
    return message.time_us - sent_at(message)[0] > _BACKDATED_US


def _related_facts(view: MemoryView, messages: list[Entry], background: Background) -> list[Entry]:
    """Return the related facts by key. A key's values that are still to come stand before its current one."""
    reader = reader_of(view)
    facts = _all_facts_if_few(reader)
    if facts is None:
        keys = _related_keys(view, [*messages, *background.read()])
        facts = [each for key in keys for each in reader.log.read_key(reader.namespace, key, _facts_of, reader.point)]
    return sorted(facts, key=lambda entry: (entry.key, -to_us(entry.valid_from)))


def _related_keys(view: MemoryView, messages: list[Entry]) -> list[str]:
    """Return the keys of the anchors and of the plans, and some more: each message's best hits, then the newest."""
    reader = reader_of(view)
    items = window_state_of(reader).items.values()
    at_hand = [entry for _, entry in live_items(reader, items)]
    queries = dict.fromkeys((prose_of(each) or text_of(each))[:_MAX_QUERY_CHARACTERS] for each in messages)
    ranks = zip_longest(*(view.search(message_as_query(query), MAX_RELATED_FACTS, kind=_KINDS) for query in queries))
    found = chain((hit.entry for rank in ranks for hit in rank if hit), reversed(at_hand))
    others = dict.fromkeys(entry.key for entry in found if entry.kind in (FACT, CONTEXT))
    # A search sees one valid time. The last finds the plans without an end, and the windows have all recent ones.
    everything = message_as_query(" ".join(queries)[:_MAX_QUERY_CHARACTERS])
    hits = view.search(everything, MAX_RELATED_FACTS, kind=_KINDS, valid_since=reader.point.time, valid_at=_FAR_FUTURE)
    plans = chain(
        (hit.entry.key for hit in hits), (item.key for item in items if item.starts_us > reader.point.time_us)
    )
    anchors = (entry.key for entry in at_hand if entry.kind == ANCHOR)
    return list(dict.fromkeys([*anchors, *islice(plans, MAX_RELATED_FACTS), *islice(others, MAX_RELATED_FACTS)]))


def _all_facts_if_few(reader: EntryReader) -> list[Entry] | None:
    ranges = (
        reader.log.map_keys(lambda key: _facts_of(key, reader.point), reader.namespace, start=start, stop=stop)
        for start, stop in _KEY_RANGES
    )
    facts = []
    for scanned, entries in enumerate(chain.from_iterable(ranges)):
        facts += entries
        if len(facts) > MAX_RELATED_FACTS or scanned == _MAX_KEYS_SCANNED:
            return None
    return facts


def _facts_of(key: KeyVersions, point: Point) -> list[Entry]:
    if key.sorted_key.startswith(RESERVED_KEY_PREFIX):
        return []
    return [entry for entry in live_versions(key, point) if entry.kind in _KINDS and not entry.expired]
