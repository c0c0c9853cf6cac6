"""An exported memory, back as entries. Their original times become valid time, and what is newer here stays."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec

from eventstore.drafts import numbered_key
from eventstore.errors import InvalidInputError
from eventstore.lookups import event_at
from eventstore.projections.memory import marks
from eventstore.projections.memory.entries import MESSAGE_PREFIX, SUMMARY_PREFIX, Entry, is_summary_key
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.settings import DEFAULTS, Settings, check_settings, default_ttl_us
from eventstore.projections.memory.traits import STRATA, Traits, check_choice
from eventstore.projections.memory.writes import Write, Writer, compose_message
from eventstore.times import from_us, start_us
from eventstore.tools.formats import JSON
from eventstore.tools.formats.memory_json import Document, Item, Message
from eventstore.tools.importers.sources import Plan, WholeSource, imported_as, in_context, names_for, overtaken_notes
from eventstore.values import canonical, check_value


class _Listed(msgspec.Struct):
    place: str
    stratum: str | None
    item: Item | Message


class JsonSource(WholeSource):
    format = JSON

    def __init__(self, document: Document) -> None:
        self._document = document
        self._settings = msgspec.structs.replace(DEFAULTS, **check_settings(document.settings))
        listed = [
            _Listed(f"Item {number} of {check_choice(stratum, STRATA, 'stratum')}", stratum, item)
            for stratum, items in document.strata.items()
            for number, item in enumerate(items, 1)
        ]
        keys = Counter(each.item.key for each in listed if isinstance(each.item, Item))
        if twice := [key for key, times in keys.items() if times > 1]:
            raise InvalidInputError(f"It has the key {twice[0]!r:.80} twice, and one of the values would be lost.")
        listed += [_Listed(f"Message {number}", None, item) for number, item in enumerate(document.messages, 1)]
        self._listed = _in_order_of_writing(listed)
        for each in self._listed:
            try:
                _write(Writer("check"), each, DEFAULTS, [], renumber=False)
            except InvalidInputError as error:
                raise InvalidInputError(f"{each.place}: {error}") from None

    def plan(self, reading: Reading, writer: Writer) -> Plan:
        document, rules = self._document, reading.settings()
        plan = Plan({"format": JSON, "log_id": document.log_id, "seq": document.seq})
        if document.settings and self._settings != rules:
            if reading.last_mark(marks.SETTINGS):
                plan.notes.append("Left out the file's settings, since the namespace has its own.")
            else:
                rules = self._settings
                plan.preamble.append(writer.mark(marks.SETTINGS, msgspec.structs.asdict(rules)))
                plan.notes.append(f"Took over the file's settings: {', '.join(document.settings)}.")
        self._add_items(reading, writer, rules, plan)
        return plan

    def _add_items(self, reading: Reading, writer: Writer, rules: Settings, plan: Plan) -> None:
        is_home = (self._document.log_id, self._document.namespace) == (reading.log.backend.log_id, reading.namespace)
        seqs: dict[int | None, int] = {}  # from the file's seqs to those here,
        positions: dict[int | None, int] = {}  # or to positions in this batch
        overtaken = 0
        for name, each in zip(names_for(_identities(self._listed)), self._listed, strict=True):
            item, (earlier, free) = each.item, imported_as(reading, f"json:{name}")
            has_key = isinstance(item, Item) and (is_home or not is_summary_key(item.key))
            key = item.key if isinstance(item, Item) else numbered_key(MESSAGE_PREFIX, item.seq or 0)
            written = reading.history(key) if has_key or (is_home and item.seq) else ()
            history = [entry for entry in written if not entry.reverted and entry.deleted_as != "reverted"]
            here = reading.get(key, include_expired=True) if history else None
            same = next((entry.seq for entry in history[::-1] if _is_same(entry, each)), 0) or earlier
            if same and (not has_key or (here and here.seq == same)):
                seqs[item.seq] = same
                plan.already_present += 1
            elif isinstance(item, Item) and history and _is_overtaken(reading, item, bool(earlier), here, history[-1]):
                overtaken += 1
            else:
                cited = (old for old in getattr(item, "sources", ()) if old in seqs or old in positions)
                sources = [seqs.get(old) or positions[old] - len(plan.items) for old in cited]
                positions[item.seq] = len(plan.items)
                write = _write(writer, each, rules, sources, renumber=not has_key)
                plan.items.append(write.once(free))
        plan.notes += overtaken_notes(overtaken)


def _in_order_of_writing(listed: list[_Listed]) -> list[_Listed]:
    """An item that was added by hand has no seq, and stays after the one that it follows."""
    seq, ranked = 0, []
    for each in listed:
        seq = each.item.seq or seq
        ranked.append((seq, each))
    return [each for _, each in sorted(ranked, key=lambda pair: pair[0])]


def _write(writer: Writer, listed: _Listed, rules: Settings, sources: list[int], *, renumber: bool) -> Write:
    item, stratum = listed.item, str(listed.stratum)
    origin = msgspec.to_builtins(item.origin, builtin_types=(bytes, datetime))
    check_value(origin, "origin")
    writer = writer.explained(writer.reason or item.reason, ())
    if isinstance(item, Message):
        return writer.message(compose_message(item.message), item.conversation, item.timestamp, origin)
    traits = Traits(
        item.kind,
        stratum,
        item.grade,
        item.weight,
        item.probe,
        default_ttl_us(rules, stratum) if item.expires_at is msgspec.UNSET else None,
        _time(item.expires_at),
        item.conversation,
        origin,
    )
    return writer.put(
        SUMMARY_PREFIX if renumber else item.key,
        item.value,
        traits,
        valid_from=item.valid_from,
        valid_until=item.valid_until,
        sources=sources,
        numbered=renumber,
    )


def _identities(listed: list[_Listed]) -> Iterator[Any]:
    """Seqs differ from store to store, so they are no part of it, nor is the number in a summary's key."""
    said = in_context(each.item.message for each in listed if isinstance(each.item, Message))
    for each in listed:
        item = each.item
        if isinstance(item, Message):
            before, _ = next(said)
            yield item.message, item.conversation, item.timestamp or before
        else:
            times = item.valid_from, item.valid_until, item.expires_at or None
            yield None if is_summary_key(item.key) else item.key, _content(item, each.stratum), times


def _content(item: Item | Entry, stratum: str | None) -> Any:
    return item.value, item.kind, stratum, item.grade, item.weight, item.probe


def _is_same(entry: Entry, listed: _Listed) -> bool:
    item = listed.item
    if isinstance(item, Message):
        return canonical((entry.message, entry.conversation)) == canonical((item.message, item.conversation))
    return (
        canonical(_content(entry, entry.stratum)) == canonical(_content(item, listed.stratum))
        and _time(item.valid_from) in (None, entry.valid_from)
        and _time(item.valid_until) == entry.valid_until
        and (item.expires_at is msgspec.UNSET or _time(item.expires_at) == entry.expires_at)
    )


def _is_overtaken(reading: Reading, item: Item, was_imported: bool, here: Entry | None, last: Entry) -> bool:
    """An item with a time gives way to what is later. One without does to what was done since it was imported."""
    if valid_from := _time(item.valid_from):
        return valid_from < here.valid_from if here else last.deleted and valid_from <= last.time
    return was_imported and not (reading.log.read(event_at, last.seq).idempotency_key or "").startswith("json:")


def _time(text: object) -> datetime | None:
    return from_us(start_us(text)) if isinstance(text, str) else None
