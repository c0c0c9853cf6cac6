"""Finding outdated messages: those that a fact cites, where that fact has since been replaced or deleted."""

import struct
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from eventstore.format.events import Event
from eventstore.format.records import MAX_SEQ
from eventstore.format.validate import is_under
from eventstore.log.lineage import cited_causes
from eventstore.log.txn import ReadTxn
from eventstore.log.view import LogView
from eventstore.projections.entries.attributes import SUMMARY
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.resolve import retracted
from eventstore.projections.entries.schema import MESSAGE, PUT, Entry, entry_of, has_same_value, is_memory_event
from eventstore.projections.fold.project import fold
from eventstore.projections.windows.state import window_state_of

_PAIR = struct.Struct(">QQ")  # a message's seq, and that of a put which cites it
_MAX_RECENT_BYTES = 4096 * _PAIR.size
_MAX_KEYS_NAMED = 3
UNNAMED = "a fact"


class Outdated(msgspec.Struct, frozen=True):
    """A key whose value came from a message and has changed since.

    `seq` is the event that changed it, and `corrected_by` are that event's causes. If the key may not be named, it is
    `UNNAMED`, and `seq` is 0.
    """

    key: str
    is_deleted: bool
    seq: int
    corrected_by: tuple[int, ...] = ()


class Citations:
    """A projection of the citations in a namespace, as sorted pairs of a message or summary and a put that cites it.

    With `recent` it keeps those of the newest messages only, so that a context's cost does not grow with the history.
    """

    version = 1
    _reads_below = True  # for `Cache`: a cited message may be in a namespace below

    def __init__(self, log: LogView, *, recent: bool) -> None:
        self.name = "memory.recent_citations" if recent else "memory.citations"
        self._log, self._is_recent = log, recent

    def initial(self) -> bytearray:
        return bytearray()

    def apply(self, pairs: bytearray, event: Event) -> None:
        is_citing = event.causes and event.type == PUT and is_memory_event(event)
        for seq in cited_causes(event)[event.source_count :] if is_citing else ():
            cause = self._log.event(seq)
            is_said = cause.type == MESSAGE or (cause.type == PUT and cause.data.get("kind") == SUMMARY)
            if is_said and is_under(cause.namespace, event.namespace):
                start = _start_of(pairs, seq + 1)
                pairs[start:start] = _PAIR.pack(seq, event.seq)
        if self._is_recent:
            del pairs[:-_MAX_RECENT_BYTES]

    def dump(self, pairs: bytearray) -> bytes:
        return bytes(pairs)

    def load(self, data: bytes) -> bytearray:
        return bytearray(data)


def outdated_among(
    reader: EntryReader, entries: Iterable[Entry], found: Iterable[Entry], has_causes: bool = True
) -> dict[int, list[Outdated]]:
    """Return, by seq, what has changed of the facts that came from these messages and summaries.

    `entries` are recent, and `found` may be of any age. `has_causes` is False if no put of the namespace has any. The
    facts may also be in a namespace above, as a user's are above their sessions.
    """
    found = [entry for entry in found if _cited_as(entry)]
    quoted = {entry.seq: seqs for entry in (*entries, *found) if (seqs := _cited_as(entry))}
    oldest_found = min((min(quoted[entry.seq]) for entry in found), default=MAX_SEQ)
    changes: dict[int, dict[str, Outdated]] = defaultdict(dict)
    for facts in ([reader] if has_causes else []) + _parents_with_causes(reader) if quoted else ():
        pairs = _pairs_of(facts, oldest_found)
        for seq, cited in quoted.items():
            for change in (change for each in cited for change in _changes(facts, pairs, each)):
                if facts is not reader:  # Another namespace's keys are not for this prompt.
                    change = msgspec.structs.replace(change, key=UNNAMED, seq=0)
                changes[seq][change.key] = change
    return {seq: list(by_key.values()) for seq, by_key in changes.items()}


def describe(changes: Sequence[Outdated]) -> str:
    """Return a few words for a prompt, on one line."""
    named = [f"{change.key} {'was deleted' if change.is_deleted else 'has changed'}" for change in changes]
    rest = [f"and {len(named) - _MAX_KEYS_NAMED} more"] if len(named) > _MAX_KEYS_NAMED else []
    return " ".join(", ".join([*named[:_MAX_KEYS_NAMED], *rest]).split())


def _cited_as(entry: Entry) -> tuple[int, ...]:
    """Return the seqs by which a fact may cite what an entry says."""
    return (entry.seq, *entry.sources) if entry.kind == SUMMARY else (entry.seq,) if entry.message is not None else ()


def _parents_with_causes(reader: EntryReader) -> list[EntryReader]:
    names = (reader.namespace[:end] for end, character in enumerate(reader.namespace) if character == "/")
    written = (name for name in names if reader.log.read(ReadTxn.last_seq_in, name, reader.point.seq))
    parents = (EntryReader(reader.log, name, reader.point) for name in written)
    return [parent for parent in parents if window_state_of(parent).meta.has_causes]


def _pairs_of(reader: EntryReader, oldest: int) -> bytearray:
    """Return the recent citations, or all of them if those do not reach back to a seq."""
    log, namespace, until = reader.log, reader.namespace, reader.point.seq
    pairs = fold(log, Citations(log, recent=True), namespace, until, below=False)
    if len(pairs) == _MAX_RECENT_BYTES and oldest <= _PAIR.unpack_from(pairs)[0]:
        return fold(log, Citations(log, recent=False), namespace, until, below=False)
    return pairs


def _start_of(pairs: bytearray, message: int) -> int:
    starts = range(0, len(pairs), _PAIR.size)
    return _PAIR.size * bisect_left(starts, message, key=lambda start: _PAIR.unpack_from(pairs, start)[0])


def _changes(reader: EntryReader, pairs: bytearray, message: int) -> Iterator[Outdated]:
    """Yield the changes to the facts that cite a message.

    A fact that was only ever history, or is yet to begin, or has merely expired, makes no message outdated.
    """
    citing = _PAIR.iter_unpack(pairs[_start_of(pairs, message) : _start_of(pairs, message + 1)])
    facts = [fact for _, seq in citing if (fact := reader.written(seq)) and _has_held(reader, fact)]
    for key in dict.fromkeys(fact.key for fact in facts):
        first, *later = (fact for fact in facts if fact.key == key)
        # A new version may cite the old message beside the one that corrects it.
        if change := _change_since(reader, [first, *(fact for fact in later if max(fact.causes) == message)]):
            yield change


def _change_since(reader: EntryReader, versions: list[Entry]) -> Outdated | None:
    """Return how a key differs now from all these versions of it, following it into any entry it was merged into."""
    first = versions[0]
    current = reader.at(reader.point).get(first.key, include_expired=True)
    if current is not None:
        is_newer = current.seq > first.seq or current.valid_from > first.valid_from
        is_changed = is_newer and not any(has_same_value(current, version) for version in versions)
        return Outdated(first.key, False, current.seq, current.causes) if is_changed else None
    later = reader.history(first.key, first.seq, reverse=True)
    delete = next(
        (each for each in later if each.deleted and not each.reverted and each.deleted_as != "reverted"), None
    )
    if delete is None or delete.deleted_as == "renamed":
        return None
    if delete.deleted_as != "merged":
        return Outdated(first.key, True, delete.seq, delete.causes)
    batch = reader.log.events(delete.seq, reader.point.seq)
    merged = next((event for event in batch if event.ends_batch), None)
    return _change_since(reader, [entry_of(merged)]) if merged and merged.type == PUT else None


def _has_held(reader: EntryReader, fact: Entry) -> bool:
    is_over = fact.valid_until is not None and fact.valid_until <= fact.time
    is_backfill = is_over and "undated" not in reader.log.event(fact.seq).data  # An undated one held when it was said.
    is_retracted = fact.seq in reader.log.read_key(fact.namespace, fact.key, retracted, reader.point.seq)
    return not (is_backfill or is_retracted) and fact.valid_from <= reader.point.time
