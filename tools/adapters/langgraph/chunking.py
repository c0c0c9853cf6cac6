"""Content-defined chunking of serialized values, so that similar values share most of their stored bytes.

Each cut depends only on the bytes around it, so an insertion or a removal moves only the cuts near it. Cuts fall at the
ends of serialized messages where there are any, and are otherwise found by a rolling hash. Neither needs the value to
be parsed, so a message list is deduplicated inside a `Send` or a subgraph's input as well as in its own channel. The
chunks' names are grouped into parts in the same way, level by level, which keeps a rope short. Readers only concatenate
a rope's items, so the choice of cuts may change between releases.
"""

from collections.abc import Callable, Iterator
from zlib import crc32

from blake3 import blake3

from eventstore.format.validate import canonical_bytes
from eventstore.projections.threads.ropes import Rope
from eventstore.tools.adapters.langgraph.messages import MESSAGE_START, OBJECT_END
from eventstore.tools.adapters.langgraph.thread_cache import ThreadCache

_MIN_CHUNK_BYTES, _MAX_CHUNK_BYTES = 512, 1536  # With its last chunk, a rope mostly fits into half an LMDB page.
_MAX_MESSAGE_BYTES = 1024 * 1024  # A long message is one chunk, since each chunk costs a lookup to read.
_MIN_HEADER_BYTES, _MAX_HEADER_BYTES = 32, 96  # A value starts with its lengths, which change whenever it grows.
_CANDIDATE_GAP_BYTES = 128
_OPAQUE_CHUNK_BYTES = 1024 * 1024
_MAX_INLINE_BYTES = 256  # about the overhead of storing a part as a separate event
_MAX_NAMES_PER_PART = 32
_MAX_JOINED_BYTES = 128 * 1024
_HASH_BYTES = 16
_HASH_MULTIPLIER = 0x9F3779B97F4B7D15F39DC1615DEDC935


class Chunker(dict[str, Rope]):
    """Turns bytes into ropes, and collects their parts by name, whether or not those are already stored."""

    def __init__(self, cache: Callable[[], ThreadCache]) -> None:
        self._cache = cache

    def to_rope(self, data: bytes, *, opaque: bool) -> Rope:
        """Split bytes into a rope. `opaque` bytes, such as ciphertext, never repeat, so are split only by size."""
        if opaque and len(data) > _MAX_CHUNK_BYTES:
            starts = range(0, len(data), _OPAQUE_CHUNK_BYTES)
            return [self._add_part([data[start : start + _OPAQUE_CHUNK_BYTES]]) for start in starts]
        if len(data) <= _MAX_CHUNK_BYTES:
            return [data]
        start = next(_hash_cuts(data, _MIN_HEADER_BYTES, _MAX_HEADER_BYTES))
        names, end = self._add_chunks(data, start)
        # Both ends are likely to differ in the next version, so they stay inline, here and at each level of the tree.
        return [data[:start], *self._build_tree(names), data[end:]]

    def by_reference(self, rope: Rope) -> Rope:
        """Return an equivalent rope that is cheap to repeat: a long one is replaced by the name of a new part."""
        return [self._add_part(rope)] if sum(map(len, rope)) > _MAX_INLINE_BYTES else rope

    def to_store(self, name: str, is_stored: Callable[[str], bool]) -> Rope:
        """Return the rope to store for a part.

        A group of chunks that a growing value has just completed, so that only its last ones are new, is stored as
        their bytes. That writes them once more, and saves every later reader a lookup for each.
        """
        rope = self[name]
        names = [item for item in rope if isinstance(item, str) and item in self]
        chunks = [item for each in names for item in self[each] if isinstance(item, bytes)]
        if 1 < len(rope) == len(names) == len(chunks) and sum(map(len, chunks)) <= _MAX_JOINED_BYTES:
            stored = list(map(is_stored, names))
            if stored[0] and stored == sorted(stored, reverse=True):
                return [b"".join(chunks)]
        return rope

    def _add_chunks(self, data: bytes, start: int) -> tuple[list[str], int]:
        """Add the chunks from `start` on, and return their names and the offset of the short rest.

        A chunk is mostly followed by the same one as last time. Comparing is far cheaper than cutting and hashing.
        """
        names: list[str] = []
        name, next_chunks = "", self._cache().next_chunks
        while start + _MAX_CHUNK_BYTES <= len(data):
            known = next_chunks.get(name)
            if known and data.startswith(known[1], start):
                name, chunk = known
                self[name] = [chunk]
            else:
                chunk = data[start : _next_cut(data, start)]
                name = self._add_part([chunk])
                if names:
                    next_chunks.remember(names[-1], (name, chunk), len(chunk))
            names.append(name)
            start += len(chunk)
        return names, start

    def _build_tree(self, names: list[str]) -> list[str]:
        """Group names into parts, recursively, until only a few are left."""
        groups = list(_groups(names))
        if len(groups) < 3:
            return names
        return [*groups[0], *self._build_tree([self._add_part([*group]) for group in groups[1:-1]]), *groups[-1]]

    def _add_part(self, rope: Rope) -> str:
        name = blake3(canonical_bytes(rope)).hexdigest(16)
        self[name] = rope
        return name


def _next_cut(data: bytes, start: int) -> int:
    """Return the end of the chunk that begins at `start`."""
    low, high = start + _MIN_CHUNK_BYTES, start + _MAX_CHUNK_BYTES
    cuts = [*_object_ends(data, low, high)] or _long_message_end(data, start) or _hash_cuts(data, low, high)
    # If the first one were taken, the cuts after a removed message might never realign.
    return min(cuts, key=lambda cut: crc32(data[cut - _MIN_CHUNK_BYTES : cut]))


def _object_ends(data: bytes, low: int, high: int) -> Iterator[int]:
    """Yield the offsets in a range at which a message, or another pydantic object, ends."""
    while (found := data.find(OBJECT_END, low, high)) >= 0:
        yield (low := found + len(OBJECT_END))


def _long_message_end(data: bytes, start: int) -> list[int]:
    """Return the end of the message that begins near `start` and outlasts an ordinary chunk, if there is one."""
    begins = data.rfind(MESSAGE_START, max(0, start - _MAX_HEADER_BYTES), start + _MAX_CHUNK_BYTES)
    end = next(_object_ends(data, begins, start + _MAX_MESSAGE_BYTES), 0) if begins >= 0 else 0
    return [end] if end > start + _MAX_CHUNK_BYTES else []


def _hash_cuts(data: bytes, low: int, high: int) -> Iterator[int]:
    """Yield the offsets of a range's lowest hash value. That is nearly always zero, except in repetitive text."""
    first = low - 2 * _HASH_BYTES
    # Each byte of this product is a hash of the 16 or so bytes up to it: a rolling hash, at the speed of C.
    product = int.from_bytes(data[first:high], "little") * _HASH_MULTIPLIER
    hashes = product.to_bytes(high - first + _HASH_BYTES, "little")[low - first : high - first]
    offset = next(found for lowest in range(256) if (found := hashes.find(lowest)) >= 0)
    while offset >= 0:
        yield low + offset
        offset = hashes.find(hashes[offset], offset + _CANDIDATE_GAP_BYTES)


def _groups(names: list[str]) -> Iterator[list[str]]:
    """Split names into groups whose boundaries depend on the names themselves."""
    group: list[str] = []
    for name in names:
        group.append(name)
        if (len(group) > 1 and name[-1] in "08") or len(group) == _MAX_NAMES_PER_PART:
            yield group
            group = []
    yield group
