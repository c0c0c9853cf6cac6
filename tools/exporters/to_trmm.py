"""The two windows as a TRMM file. What was imported from one goes back as it came."""

from collections import Counter
from typing import Any

import msgspec

from eventstore.projections.memory.entries import Entry
from eventstore.projections.memory.exchanges import is_turn
from eventstore.projections.memory.holdings import held, retention_of
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.retention import SHORT_TERM
from eventstore.projections.memory.texts import is_nameless, text_of
from eventstore.projections.memory.traits import ANCHOR, CONTEXT, FACT, LEARNING, LONG_TERM_KINDS, STATED
from eventstore.projections.memory.windows import Place, Window
from eventstore.tools.formats import TRMM, trmm
from eventstore.tools.formats.headers import last_header
from eventstore.tools.wording import entries

_LOSSES = {
    "outside": "Left out {}: outside the two windows.",
    "surplus": f"Left out {{}} with the lowest scores: a TRMM window holds {trmm.WINDOW_RECORDS}.",
    "cut": f"Cut {{}} to {trmm.CONTENT_BYTES} bytes.",
    "key": 'Wrote {} as "key: value", since TRMM has no keys.',
    "text": "Turned the value of {} into text.",
    "speaker": "Left out the speaker and the conversation of {}.",
    "traits": "Left out the stratum, grade, weight, expiry or valid time of {}.",
    "kind": "Changed the kind of {}, since in TRMM the kind decides the window.",
    "uses": f"Capped the uses of {{}} at {trmm.MOST_USES:,}.",
    "written": "Left out the time, writer and history of {}.",
}


def to_trmm(reading: Reading) -> tuple[bytes, int, list[str]]:
    state, lost = retention_of(reading), Counter[str]()
    short_term, long_term = (_records(reading, window, lost) for window in (state.short, state.long))
    exported = len(short_term) + len(long_term)
    lost["outside"] = sum(1 for _ in reading.entries()) - exported - lost["surplus"]
    losses = [sentence.format(entries(lost[name])) for name, sentence in _LOSSES.items() if lost[name]]
    counters = _counters(reading)
    if max(counters.turn_count, counters.total_tokens) > trmm.MOST_COUNTED:
        losses.append(f"Capped the counts of turns and tokens at {trmm.MOST_COUNTED:,}.")
        counters.turn_count = min(counters.turn_count, trmm.MOST_COUNTED)
        counters.total_tokens = min(counters.total_tokens, trmm.MOST_COUNTED)
    return trmm.encode(trmm.TrmmFile(counters, short_term, long_term)), exported, losses


def _records(reading: Reading, window: Window, lost: Counter[str]) -> list[trmm.Record]:
    pairs = held(reading, window.places.values())
    pairs.sort(key=lambda pair: (pair[0].kind == ANCHOR, pair[0].score(pair[0].uses), pair[0].seq))
    kept = sorted(pairs[-trmm.WINDOW_RECORDS :], key=lambda pair: pair[1].seq)
    lost["surplus"] += len(pairs) - len(kept)
    return [_record(place, entry, window.name == SHORT_TERM, lost) for place, entry in kept]


def _record(place: Place, entry: Entry, is_short_term: bool, lost: Counter[str]) -> trmm.Record:
    origin = _trmm_origin(entry)
    kind = entry.kind if is_short_term != (entry.kind in LONG_TERM_KINDS) else CONTEXT if is_short_term else FACT
    has_key = not is_nameless(entry)
    text = f"{entry.key}: {text_of(entry)}" if has_key else text_of(entry)
    content = origin.get("content", b"")
    if content.decode(errors="replace") != text:
        content = text.encode()
    limits = entry.weight is not None or entry.expires_at or entry.valid_until or entry.stated_from
    lost.update(
        cut=len(content) > trmm.CONTENT_BYTES,
        key=has_key,
        text=text_of(entry) != entry.value,
        speaker=entry.message is not None and not origin,
        traits=entry.message is None and bool(limits or (entry.stratum, entry.grade) != (LEARNING, STATED)),
        kind=kind != entry.kind,
        uses=place.uses > trmm.MOST_USES,
        written=not origin,
    )
    if len(content) > trmm.CONTENT_BYTES:
        content = content[: trmm.CONTENT_BYTES].decode(errors="ignore").encode()  # between two characters
    millionths = int(place.relevance * trmm.RELEVANCE_SCALE + 1e-6)  # Dividing by the scale may have lost a little.
    return trmm.Record(kind, content, millionths, min(place.uses, trmm.MOST_USES), origin.get("timestamp", 0))


def _counters(reading: Reading) -> trmm.Counters:
    """Count as Trinity does, on from an imported file's counts: a turn is a user's message, and a token a byte."""
    header = last_header(reading, TRMM)
    counters = msgspec.convert(header.data, trmm.Counters) if header else trmm.Counters()
    previous: Entry | None = None
    for entry in reading.history(None, header.seq if header else 0):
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
