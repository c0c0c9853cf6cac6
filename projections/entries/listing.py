"""Listing a namespace's entries in the order of their keys, from any key on, without reading the others.

The index is almost in that order. It differs in two ways, and a listing corrects both, one chunk of keys at a time:

- A key comes after the keys that begin with it. So a key that belongs in a chunk, and that the index has only later,
  is a prefix of the chunk's last key. Those few are looked up by name.
- Keys that share their first 64 bytes are in the order of their hashes. A chunk takes all of them, and sorts them.
"""

from collections.abc import Collection, Iterator
from itertools import groupby

from eventstore.format.validate import RESERVED_KEY_PREFIX
from eventstore.log.txn import SORTED_KEY_BYTES, KeyVersions
from eventstore.log.view import MAX_KEYS_PER_TXN
from eventstore.projections.entries.attributes import ALL_KINDS, Choices, check_choices
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import Entry, is_message_key
from eventstore.projections.entries.where import compile_where
from eventstore.util.times import When

_FIRST_CHUNK_KEYS = 16


def sorted_entries(
    reader: EntryReader,
    where: object = None,
    kind: Choices | None = None,
    after: str = "",
    valid_at: When | None = None,
    include_expired: bool = False,
) -> Iterator[Entry]:
    """Check the filters, and then lazily yield the entries that pass them, by key. It calls no probe."""
    matches = None if where is None else compile_where(where)
    kinds = check_choices(kind, "kind", ALL_KINDS)
    resolver = reader.resolver(valid_at, include_expired)
    wanted = ([key for key in keys if _may_be_of(key, kinds)] for keys in _sorted_chunks(reader, after))
    found = (entry for keys in wanted for entry in reader.resolve_many(keys, resolver) if entry)
    return filter(matches, (entry for entry in found if kinds is None or entry.kind in kinds))


def _may_be_of(key: str, kinds: Collection[str] | None) -> bool:
    """Say, by its name alone, whether a key may have an entry of one of these kinds."""
    if key.startswith(RESERVED_KEY_PREFIX):
        return False
    return kinds is None or any((kind == "message") == is_message_key(key) for kind in kinds)


def _sorted_chunks(reader: EntryReader, after: str) -> Iterator[list[str]]:
    """Yield, in order, every key after `after`, along with some names that are not keys."""
    for chunk in _index_chunks(reader, after):
        prefixes = (chunk[-1][:end] for end in range(1, min(len(chunk[-1]), SORTED_KEY_BYTES + 1)))
        if keys := sorted(key for key in {*chunk, *prefixes} if key > after):
            yield keys
            after = keys[-1]


def _index_chunks(reader: EntryReader, start: str) -> Iterator[list[str]]:
    """Yield the keys in the index's order, in growing chunks that never part keys with the same first 64 bytes."""
    keys = reader.log.map_keys(_whole_key, reader.namespace, start=start)
    chunk: list[str] = []
    size = _FIRST_CHUNK_KEYS
    for _, group in groupby(keys, lambda key: key.encode()[:SORTED_KEY_BYTES]):
        chunk += group
        if len(chunk) >= size:
            yield chunk
            chunk, size = [], min(2 * size, 4 * MAX_KEYS_PER_TXN)
    if chunk:
        yield chunk


def _whole_key(key: KeyVersions) -> str:
    """Return a key's name. The index has only the start of a long one, so that is read from an event."""
    name = key.sorted_key
    return name if len(name.encode()) < SORTED_KEY_BYTES else str(key.event(key.first_seq()).key)
