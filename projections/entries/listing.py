"""Listing a namespace's entries in the order of their keys, from any key on, without reading the others.

The index is almost in that order. It differs in two ways, and a listing corrects both, one chunk of keys at a time:

- A key comes after the keys that begin with it. So a key that belongs in a chunk, and that the index has only later,
  is a prefix of the chunk's last key. Those few are looked up by name.
- Keys that share their first 64 bytes are in the order of their hashes. A chunk takes all of them, and sorts them.
"""

from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain, groupby

from eventstore.format.validate import RESERVED_KEY_PREFIX
from eventstore.log.txn import SORTED_KEY_BYTES, KeyVersions
from eventstore.log.view import MAX_KEYS_PER_TXN
from eventstore.projections.entries.attributes import ALL_KINDS, Choices, check_choices
from eventstore.projections.entries.live_keys import Found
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
    is_wanted = partial(_may_be_of, kinds=kinds)
    if valid_at is None:
        keys = reader.live_keys(include_expired=include_expired).walk(after, is_wanted=is_wanted if kinds else None)
    else:
        keys = reader.log.map_keys(KeyVersions.whole_key, reader.namespace, start=after)

    def entries_of(chunk: dict[str, Found]) -> Iterator[Entry | None]:
        wanted = {key: found for key, found in chunk.items() if is_wanted(key)}
        unread = reader.resolve_many([found for found in wanted.values() if isinstance(found, str)], resolver)
        return (next(unread) if isinstance(found, str) else found for found in wanted.values())

    found = (entry for chunk in _sorted_chunks(keys, after) for entry in entries_of(chunk) if entry)
    return filter(matches, (entry for entry in found if kinds is None or entry.kind in kinds))


def _may_be_of(key: str, kinds: Collection[str] | None) -> bool:
    """Say, by its name alone, whether a key may have an entry of one of these kinds."""
    if key.startswith(RESERVED_KEY_PREFIX):
        return False
    return kinds is None or any((kind == "message") == is_message_key(key) for kind in kinds)


def _sorted_chunks(keys: Iterator[Found], after: str) -> Iterator[dict[str, Found]]:
    """Yield, in order and by name, every key after `after`, along with some names that are not keys."""
    for chunk in _index_chunks(keys):
        last = _name_of(chunk[-1])
        prefixes = (last[:end] for end in range(1, min(len(last), SORTED_KEY_BYTES + 1)))
        by_name = {_name_of(found): found for found in chain(prefixes, chunk)}
        if names := sorted(name for name in by_name if name > after):
            yield {name: by_name[name] for name in names}
            after = names[-1]


def _index_chunks(keys: Iterator[Found]) -> Iterator[list[Found]]:
    """Yield the keys in the index's order, in growing chunks that never part keys with the same first 64 bytes."""
    chunk: list[Found] = []
    size = _FIRST_CHUNK_KEYS
    for _, group in groupby(keys, lambda found: _name_of(found).encode()[:SORTED_KEY_BYTES]):
        chunk += group
        if len(chunk) >= size:
            yield chunk
            chunk, size = [], min(2 * size, 4 * MAX_KEYS_PER_TXN)
    if chunk:
        yield chunk


def _name_of(found: Found) -> str:
    return found if isinstance(found, str) else found.key
