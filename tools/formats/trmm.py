"""Importing and exporting TRMM v1, the memory file of the Trinity agent.

A file holds the short-term and the long-term window. Each record becomes an entry with the same relevance and uses, and
is exported again unchanged. All numbers are little-endian.

    header, 40 bytes    u64 conversation_id, "TRMM", u32 turn_count, total_tokens, short-term count, long-term count,
                        u32 checksum, u16 version, u16 flags, 4 bytes of padding
    record, 532 bytes   u32 relevance in millionths, i64 timestamp, u16 length, u16 access count, u8 type,
                        512 bytes of content, 3 bytes of padding

The short-term records come first. The checksum is the 32-bit FNV-1a of the records, whose padding may hold anything.
This is what Trinity writes; the layout that it published differs.
"""

import struct
from collections import Counter
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.projections.entries.attributes import (
    ANCHOR,
    CONTEXT,
    FACT,
    LEARNING,
    LONG_TERM_KINDS,
    STATED,
    Attributes,
)
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.text import is_nameless, text_of
from eventstore.projections.entries.tool_calls import is_turn
from eventstore.projections.entries.writer import EntryWriter, PendingWrite
from eventstore.projections.windows.eviction import Window, WindowItem
from eventstore.projections.windows.state import SHORT_TERM, live_items, window_state_of
from eventstore.tools.ingest.source import (
    Plan,
    SingleBatchSource,
    content_names,
    find_imported,
    last_header,
    with_previous,
)
from eventstore.tools.present.format_names import TRMM
from eventstore.tools.present.wording import count, entries

KINDS = ("message", "summary", "fact", "context", "anchor")  # by their number in the file
WINDOW_RECORDS = 256
CONTENT_BYTES = 512
MAX_USES = 0xFFFF
MAX_COUNT = 0xFFFFFFFF
RELEVANCE_SCALE = 1_000_000
MAX_RECORDS = 10_000

_MAGIC = b"TRMM"
_HEADER = struct.Struct("<Q4sIIIIIHH4x")
_RECORD = struct.Struct("<IqHHB512s3x")

MAX_FILE_BYTES = _HEADER.size + MAX_RECORDS * _RECORD.size


_LOSSES = {
    "outside": "Left out {}: outside the two windows.",
    "surplus": f"Left out {{}} with the lowest scores: a TRMM window holds {WINDOW_RECORDS}.",
    "cut": f"Cut {{}} to {CONTENT_BYTES} bytes.",
    "key": 'Wrote {} as "key: value", since TRMM has no keys.',
    "text": "Turned the value of {} into text.",
    "speaker": "Left out the speaker and the conversation of {}.",
    "attributes": "Left out the stratum, grade, weight, expiry or valid time of {}.",
    "metadata": "Left out the metadata of {}.",
    "kind": "Changed the kind of {}, since in TRMM the kind decides the window.",
    "uses": f"Capped the uses of {{}} at {MAX_USES:,}.",
    "written": "Left out the time, writer and history of {}.",
}


class TrmmRecord(msgspec.Struct, frozen=True):
    """One record of a file. `content` may end in mid-character. `timestamp` has no unit, and 0 means unknown."""

    kind: str
    content: bytes
    relevance_millionths: int
    uses: int
    timestamp: int


class Counters(msgspec.Struct):
    """The counts in a file's header."""

    conversation_id: int = 0
    turn_count: int = 0
    total_tokens: int = 0


class TrmmFile(msgspec.Struct, frozen=True):
    """A decoded file."""

    counters: Counters
    short_term: list[TrmmRecord]
    long_term: list[TrmmRecord]
    trailing_bytes: int = 0


def looks_like(prefix: bytes) -> bool:
    return prefix[8:12] == _MAGIC and b"\0" in prefix[: _HEADER.size]  # Text has no NUL.


def decode(content: bytes) -> TrmmFile:
    """Parse a file, and refuse one that is truncated or fails its checksum."""
    if content[8:12] != _MAGIC:
        raise InvalidInputError("It is not a TRMM file: it does not have TRMM at offset 8.")
    if len(content) < _HEADER.size:
        raise InvalidInputError(
            f"It is cut short: it has {len(content)} bytes, and a TRMM header needs {_HEADER.size}."
        )
    conversation_id, _, turns, tokens, short, long, checksum, version, _ = _HEADER.unpack_from(content)
    if version != 1:
        raise InvalidInputError(f"It is TRMM version {version}, and only version 1 is known.")
    size = _HEADER.size + (short + long) * _RECORD.size
    if len(content) < size:
        raise InvalidInputError(
            f"It is cut short: its header counts {short + long:,} records, which take {size:,} bytes, and it has "
            f"{len(content):,}."
        )
    body = content[_HEADER.size : size]
    if (actual := _fnv1a(body)) != checksum:
        raise InvalidInputError(
            f"It is damaged: its header has the checksum {checksum:08x}, and its records {actual:08x}."
        )
    records = [_record(number, *fields) for number, fields in enumerate(_RECORD.iter_unpack(body), 1)]
    return TrmmFile(Counters(conversation_id, turns, tokens), records[:short], records[short:], len(content) - size)


def encode(file: TrmmFile) -> bytes:
    body = b"".join(
        _RECORD.pack(
            each.relevance_millionths,
            each.timestamp,
            len(each.content),
            each.uses,
            KINDS.index(each.kind),
            each.content,
        )
        for each in (*file.short_term, *file.long_term)
    )
    conversation_id, turns, tokens = msgspec.structs.astuple(file.counters)
    sizes = len(file.short_term), len(file.long_term)
    return _HEADER.pack(conversation_id, _MAGIC, turns, tokens, *sizes, _fnv1a(body), 1, 0) + body


class TrmmSource(SingleBatchSource):
    """Imports a file's records as entries."""

    format = TRMM

    def __init__(self, file: TrmmFile) -> None:
        self._file = file
        self._records = [*file.short_term, *file.long_term]

    def plan(self, reader: EntryReader, writer: EntryWriter) -> Plan:
        plan = Plan({"format": TRMM} | msgspec.structs.asdict(self._file.counters), notes=self._notes())
        messages = with_previous(record.content for record in self._records if record.kind == "message")
        names = content_names(
            (each.kind, next(messages) if each.kind == "message" else each.content) for each in self._records
        )
        long_term = 0
        for name, record in zip(names, self._records, strict=True):
            earlier, free = find_imported(reader, f"trmm:{name}")
            if earlier:
                plan.already_present += 1
            else:
                long_term += record.kind in LONG_TERM_KINDS
                plan.items.append(self._write(writer, f"trmm/{name}", record).with_idempotency_key(free))
        state = window_state_of(reader)
        for window, number in (state.short, len(plan.items) - long_term), (state.long, long_term):
            if number and (surplus := len(live_items(reader, window.items.values())) + number - window.capacity) > 0:
                name = window.name.replace("_", "-")
                plan.notes.append(
                    f"The {name} window is over its capacity by {surplus:,}. Evicted entries can still be read."
                )
        return plan

    def _write(self, writer: EntryWriter, key: str, record: TrmmRecord) -> PendingWrite:
        relevance = record.relevance_millionths / RELEVANCE_SCALE
        origin: dict[str, Any] = {
            "format": TRMM,
            "relevance": relevance,
            "uses": record.uses,
            "timestamp": record.timestamp,
        }
        text = record.content.decode(errors="replace")
        if not _is_text(record):
            origin["content"] = record.content
        if record.kind == "message":  # The file does not say who spoke, so the message has no role.
            return writer.message({"content": text}, f"trmm-{self._file.counters.conversation_id}", None, origin)
        return writer.put(key, text, Attributes(kind=record.kind, origin=origin))

    def _notes(self) -> list[str]:
        file, notes = self._file, []
        if broken := sum(not _is_text(record) for record in self._records):
            notes.append(
                f"The text of {count(broken, 'record')} is cut in mid-character, or is not UTF-8. The value has U+FFFD "
                "there, and the origin has the exact bytes."
            )
        misplaced = sum(record.kind in LONG_TERM_KINDS for record in file.short_term)
        if misplaced := misplaced + sum(record.kind not in LONG_TERM_KINDS for record in file.long_term):
            notes.append(f"Moved {count(misplaced, 'record')} to the other window, where its type belongs.")
        if file.trailing_bytes:
            notes.append(f"Left out {count(file.trailing_bytes, 'byte')} after the last record.")
        return notes


def to_trmm(reader: EntryReader) -> tuple[bytes, int, list[str]]:
    """Return a namespace's two windows as a file, with the count of its records and the losses."""
    state, lost = window_state_of(reader), Counter[str]()
    short_term, long_term = (_records(reader, window, lost) for window in (state.short, state.long))
    exported = len(short_term) + len(long_term)
    lost["outside"] = sum(1 for _ in reader.entries()) - exported - lost["surplus"]
    losses = [sentence.format(entries(lost[name])) for name, sentence in _LOSSES.items() if lost[name]]
    counters = _counters(reader)
    if max(counters.turn_count, counters.total_tokens) > MAX_COUNT:
        losses.append(f"Capped the counts of turns and tokens at {MAX_COUNT:,}.")
        counters.turn_count = min(counters.turn_count, MAX_COUNT)
        counters.total_tokens = min(counters.total_tokens, MAX_COUNT)
    return encode(TrmmFile(counters, short_term, long_term)), exported, losses


def _record(
    number: int, relevance: int, timestamp: int, length: int, uses: int, kind: int, content: bytes
) -> TrmmRecord:
    if kind >= len(KINDS):
        raise InvalidInputError(f"Record {number} has the type {kind}, and the types are 0 to {len(KINDS) - 1}.")
    if length > CONTENT_BYTES:
        raise InvalidInputError(f"Record {number} claims {length} bytes of content, and has room for {CONTENT_BYTES}.")
    return TrmmRecord(KINDS[kind], content[:length], relevance, uses, timestamp)


def _fnv1a(content: bytes) -> int:
    checksum = 2166136261
    for byte in content:
        checksum = (checksum ^ byte) * 16777619 & 0xFFFFFFFF
    return checksum


def _is_text(record: TrmmRecord) -> bool:
    return record.content.decode(errors="replace").encode() == record.content


def _records(reader: EntryReader, window: Window, lost: Counter[str]) -> list[TrmmRecord]:
    """Return a window's records. If there are too many, keep the anchors and those with the highest scores."""
    pairs = live_items(reader, window.items.values())
    pairs.sort(key=lambda pair: (pair[0].kind == ANCHOR, pair[0].score(pair[0].uses), pair[0].seq))
    kept = sorted(pairs[-WINDOW_RECORDS:], key=lambda pair: pair[1].seq)
    lost["surplus"] += len(pairs) - len(kept)
    return [_record_of_entry(item, entry, window.name == SHORT_TERM, lost) for item, entry in kept]


def _record_of_entry(item: WindowItem, entry: Entry, is_short_term: bool, lost: Counter[str]) -> TrmmRecord:
    origin = _trmm_origin(entry)
    kind = entry.kind if is_short_term != (entry.kind in LONG_TERM_KINDS) else CONTEXT if is_short_term else FACT
    has_key = not is_nameless(entry)
    text = f"{entry.key}: {text_of(entry)}" if has_key else text_of(entry)
    content = origin.get("content", b"")
    if content.decode(errors="replace") != text:
        content = text.encode()
    limits = entry.weight is not None or entry.expires_at or entry.valid_until or entry.stated_from
    lost.update(
        cut=len(content) > CONTENT_BYTES,
        key=has_key,
        text=text_of(entry) != entry.value,
        speaker=entry.message is not None and not origin,
        attributes=entry.message is None and bool(limits or (entry.stratum, entry.grade) != (LEARNING, STATED)),
        metadata=entry.metadata is not None,
        kind=kind != entry.kind,
        uses=item.uses > MAX_USES,
        written=not origin,
    )
    if len(content) > CONTENT_BYTES:
        content = content[:CONTENT_BYTES].decode(errors="ignore").encode()  # between two characters
    millionths = int(item.relevance * RELEVANCE_SCALE + 1e-6)  # Dividing by the scale may have lost a little.
    return TrmmRecord(kind, content, millionths, min(item.uses, MAX_USES), origin.get("timestamp", 0))


def _counters(reader: EntryReader) -> Counters:
    """Count turns and tokens as Trinity does, starting from an imported file's counts.

    A turn is a user's message, and a token is a byte.
    """
    header = last_header(reader, TRMM)
    counters = msgspec.convert(header.data, Counters) if header else Counters()
    previous: Entry | None = None
    for entry in reader.history(None, header.seq if header else 0):
        if entry.message is None:
            continue
        if not (header and _trmm_origin(entry)):
            if previous and entry.conversation != previous.conversation:
                counters.conversation_id, counters.turn_count = (counters.conversation_id + 1) % 2**64, 0
            counters.turn_count += is_turn(entry)
            counters.total_tokens += len(text_of(entry).encode()) if entry.role in ("user", "assistant") else 0
        previous = entry
    return counters


def _trmm_origin(entry: Entry) -> dict[str, Any]:
    return entry.origin if entry.origin and entry.origin["format"] == TRMM else {}
