"""A TRMM file's records as entries, each with its relevance and uses as it had them."""

from typing import Any

import msgspec

from eventstore.projections.memory.holdings import held, retention_of
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.traits import LONG_TERM_KINDS, Traits
from eventstore.projections.memory.writes import Write, Writer
from eventstore.tools.formats import TRMM, trmm
from eventstore.tools.importers.sources import Plan, WholeSource, imported_as, in_context, names_for
from eventstore.tools.wording import count


class TrmmSource(WholeSource):
    format = TRMM

    def __init__(self, file: trmm.TrmmFile) -> None:
        self._file = file
        self._records = [*file.short_term, *file.long_term]

    def plan(self, reading: Reading, writer: Writer) -> Plan:
        plan = Plan({"format": TRMM} | msgspec.structs.asdict(self._file.counters), notes=self._notes())
        said = in_context(record.content for record in self._records if record.kind == "message")
        names = names_for((each.kind, next(said) if each.kind == "message" else each.content) for each in self._records)
        long_term = 0
        for name, record in zip(names, self._records, strict=True):
            earlier, free = imported_as(reading, f"trmm:{name}")
            if earlier:
                plan.already_present += 1
            else:
                long_term += record.kind in LONG_TERM_KINDS
                plan.items.append(self._write(writer, f"trmm/{name}", record).once(free))
        state = retention_of(reading)
        for window, number in (state.short, len(plan.items) - long_term), (state.long, long_term):
            if number and (surplus := len(held(reading, window.places.values())) + number - window.capacity) > 0:
                name = window.name.replace("_", "-")
                plan.notes.append(
                    f"The {name} window is over its capacity by {surplus:,}. What leaves can still be read."
                )
        return plan

    def _write(self, writer: Writer, key: str, record: trmm.Record) -> Write:
        relevance = record.relevance_millionths / trmm.RELEVANCE_SCALE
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
        return writer.put(key, text, Traits(kind=record.kind, origin=origin))

    def _notes(self) -> list[str]:
        file, notes = self._file, []
        if broken := sum(not _is_text(record) for record in self._records):
            notes.append(
                f"The text of {count(broken, 'record')} is cut in mid-character, or is no UTF-8. The value has U+FFFD "
                "there, and the origin has the exact bytes."
            )
        astray = sum(record.kind in LONG_TERM_KINDS for record in file.short_term)
        if astray := astray + sum(record.kind not in LONG_TERM_KINDS for record in file.long_term):
            notes.append(f"Moved {count(astray, 'record')} to the other window, where its type belongs.")
        if file.trailing_bytes:
            notes.append(f"Left out {count(file.trailing_bytes, 'byte')} after the last record.")
        return notes


def _is_text(record: trmm.Record) -> bool:
    return record.content.decode(errors="replace").encode() == record.content
