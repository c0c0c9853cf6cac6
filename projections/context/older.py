"""Reading the entries that have left the two windows, for a context that has room for them or must list them."""

from collections.abc import Callable, Container, Iterator
from itertools import chain, islice
from typing import Any

from eventstore.log.drafts import numbered_key
from eventstore.log.txn import SORTED_KEY_BYTES
from eventstore.projections.entries.attributes import is_long_term
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import MESSAGE_PREFIX, Entry
from eventstore.projections.windows.state import WindowState

MAX_KEYS_READ_AT_ONCE = 1024


class DeferredSeqs:
    """A list of seqs that is read when it is first needed. It compares and pickles as that list."""

    def __init__(self, read: Callable[[], list[int]]) -> None:
        self._read: Callable[[], list[int]] = read

    def get(self) -> list[int]:
        seqs = self._read()
        self._read = lambda: seqs
        return seqs

    def __eq__(self, other: object) -> bool:
        return self.get() == (other.get() if isinstance(other, DeferredSeqs) else other)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.get(),)

    def __repr__(self) -> str:
        return "[...]"


def older_facts(reader: EntryReader, state: WindowState) -> Iterator[Entry]:
    """Yield the long-term entries that were evicted, lazily, and without reading any message.

    They come newest first within each portion of entries. No index lists all keys by age.
    """
    if not state.max_keys_outside:
        return
    live = reader.live_keys()
    keyed = chain(
        live.entries(stop=numbered_key(MESSAGE_PREFIX, 0)),
        live.entries(start=numbered_key(MESSAGE_PREFIX, reader.point.seq + 1)),
    )
    while portion := list(islice(keyed, MAX_KEYS_READ_AT_ONCE)):
        facts = (entry for entry in portion if entry.key not in state.items and is_long_term(entry.kind, entry.stratum))
        yield from sorted(facts, key=lambda entry: entry.seq, reverse=True)


def other_entries(reader: EntryReader, known_keys: Container[str]) -> Iterator[Entry]:
    """Yield the live entries whose keys are not among the known ones. It takes a seek for every live key."""

    def is_unknown(key: str) -> bool:  # This is only the start of a long key, to the last whole character.
        return key not in known_keys or len(key.encode()) > SORTED_KEY_BYTES - 4

    found = reader.live_keys().walk(is_wanted=is_unknown)
    return (each for each in found if isinstance(each, Entry) and each.key not in known_keys)
