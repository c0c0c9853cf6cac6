"""The live entries as a JSON document, by stratum."""

from datetime import datetime
from typing import Any

import msgspec

from eventstore.projections.memory import marks
from eventstore.projections.memory.entries import Entry
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.settings import DEFAULTS
from eventstore.projections.memory.traits import FACT, SHORT_LIVED_STRATA, STATED, STRATA
from eventstore.times import format_us, to_us
from eventstore.tools.formats import memory_json
from eventstore.tools.json_values import dump_json
from eventstore.tools.wording import count, entries


def to_json(reading: Reading) -> tuple[bytes, int, list[str]]:
    live = sorted(reading.entries(), key=lambda entry: entry.seq)
    settings = msgspec.structs.asdict(reading.settings())
    document = {
        "format": memory_json.NAME,
        "version": memory_json.VERSION,
        "log_id": reading.log.backend.log_id,
        "namespace": reading.namespace,
        "seq": reading.point.seq,
        "time": format_us(reading.point.time_us),
        "settings": {name: value for name, value in settings.items() if value != getattr(DEFAULTS, name)},
        "strata": {stratum: [_item(entry) for entry in live if entry.stratum == stratum] for stratum in STRATA},
        "messages": [_message(entry) for entry in live if entry.message is not None],
    }
    return f"{dump_json(document, indent=2)}\n".encode(), len(live), _losses(reading, len(live))


def _item(entry: Entry) -> dict[str, Any]:
    fields = {
        "kind": None if entry.kind == FACT else entry.kind,
        "grade": None if entry.grade == STATED else entry.grade,
        "weight": entry.weight,
        "probe": entry.probe,
        "valid_from": _time(entry.valid_from),
        "valid_until": _time(entry.valid_until),
        "sources": entry.sources or None,
    }
    expiry = {"expires_at": _time(entry.expires_at)} if entry.expires_at or entry.stratum in SHORT_LIVED_STRATA else {}
    return {"key": entry.key, "value": entry.value} | expiry | _with_writer(fields, entry)


def _message(entry: Entry) -> dict[str, Any]:
    return _with_writer({"message": entry.message, "timestamp": _time(entry.valid_from)}, entry)


def _with_writer(fields: dict[str, Any], entry: Entry) -> dict[str, Any]:
    fields |= {name: getattr(entry, name) for name in ("conversation", "origin", "seq", "actor", "reason")}
    return {name: value for name, value in fields.items() if value is not None}


def _time(moment: datetime | None) -> str | None:
    return format_us(to_us(moment)) if moment else None


def _losses(reading: Reading, live: int) -> list[str]:
    losses = []
    if expired := sum(entry.expired for entry in reading.entries(include_expired=True)):
        losses.append(f"Left out {entries(expired)} that had expired.")
    if others := sum(not entry.deleted for entry in reading.history(None)) - live - expired:
        losses.append(f"Left out {count(others, 'version')}: replaced, deleted, or not valid at this time.")
    if any(map(reading.last_mark, (marks.TOUCH, marks.RECEIPT, marks.MAINTENANCE))):
        losses.append("Left out the uses, decay and promotions.")
    if reading.last_mark(marks.SNAPSHOT):
        losses.append("Left out the snapshots, which the continuity format holds.")
    return losses
