"""An exported memory, back as entries. Their original times become valid time, so a newer value here stays."""

import re
from collections import Counter
from typing import Any

import msgspec

from eventstore.drafts import numbered_key
from eventstore.errors import InvalidInputError
from eventstore.projections.memory import marks
from eventstore.projections.memory.entries import MESSAGE_PREFIX, SUMMARY_PREFIX, Entry
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.settings import DEFAULTS, Settings, check_settings, default_ttl_us
from eventstore.projections.memory.traits import STRATA, Traits, check_choice
from eventstore.projections.memory.writes import Write, Writer, compose_message
from eventstore.times import from_us, start_us
from eventstore.tools.formats import JSON
from eventstore.tools.formats.memory_json import Document, Item, Message
from eventstore.tools.importers.sources import Plan, WholeSource, imported_as, names_for
from eventstore.tools.wording import entries
from eventstore.values import canonical

_NUMBERED_SUMMARY = re.compile(f"{SUMMARY_PREFIX}[0-9]{{12}}")  # Its number is a seq of the store that it came from.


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
                _write(Writer("check"), each, DEFAULTS, [])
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
        seqs: dict[int | None, int] = {}  # from the file's to those here, and to positions in this batch
        positions: dict[int | None, int] = {}
        outdated = 0
        for name, each in zip(names_for(map(_identity, self._listed)), self._listed, strict=True):
            item, here = each.item, reading.get(_key(each.item))
            if seq := here.seq if here and _is_same(here, each) else imported_as(reading, f"json:{name}"):
                seqs[item.seq] = seq
                plan.already_present += 1
                continue
            cited = item.sources if isinstance(item, Item) else []
            sources = [
                seqs.get(old) or positions[old] - len(plan.items) for old in cited if old in seqs or old in positions
            ]
            positions[item.seq] = len(plan.items)
            plan.items.append(_write(writer, each, rules, sources).once(f"json:{name}"))
            outdated += _is_outdated(item, here)
        if outdated:
            plan.notes.append(
                f"Kept the namespace's newer value for {entries(outdated)}. The file's is in the history."
            )
        return plan


def _in_order_of_writing(listed: list[_Listed]) -> list[_Listed]:
    """An item that was added by hand has no seq, and stays after the one that it follows."""
    seq, ranked = 0, []
    for each in listed:
        seq = each.item.seq or seq
        ranked.append((seq, each))
    return [each for _, each in sorted(ranked, key=lambda pair: pair[0])]


def _write(writer: Writer, listed: _Listed, rules: Settings, sources: list[int]) -> Write:
    item, stratum = listed.item, str(listed.stratum)
    origin = msgspec.to_builtins(item.origin, builtin_types=(bytes,))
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
        from_us(start_us(item.expires_at)) if isinstance(item.expires_at, str) else None,
        item.conversation,
        origin,
    )
    numbered = _NUMBERED_SUMMARY.fullmatch(item.key) is not None
    return writer.put(
        SUMMARY_PREFIX if numbered else item.key,
        item.value,
        traits,
        valid_from=item.valid_from,
        valid_until=item.valid_until,
        sources=sources,
        numbered=numbered,
    )


def _identity(listed: _Listed) -> Any:
    """Seqs differ from store to store, so they are no part of it."""
    item = listed.item
    if isinstance(item, Message):
        return item.message, item.conversation, item.timestamp
    key = None if _NUMBERED_SUMMARY.fullmatch(item.key) else item.key
    return key, _content(item, listed.stratum), item.valid_from, item.valid_until, item.expires_at or None


def _key(item: Item | Message) -> str:
    return item.key if isinstance(item, Item) else numbered_key(MESSAGE_PREFIX, item.seq or 0)


def _content(item: Item | Entry, stratum: str | None) -> Any:
    return item.value, item.kind, stratum, item.grade, item.weight, item.probe


def _is_same(here: Entry, listed: _Listed) -> bool:
    item = listed.item
    if isinstance(item, Message):
        is_same_time = item.timestamp is not None and here.valid_from == from_us(start_us(item.timestamp))
        return is_same_time and canonical((here.message, here.conversation)) == canonical(
            (item.message, item.conversation)
        )
    return canonical(_content(here, here.stratum)) == canonical(_content(item, listed.stratum))


def _is_outdated(item: Item | Message, here: Entry | None) -> bool:
    if not (here and isinstance(item, Item) and item.valid_from) or _NUMBERED_SUMMARY.fullmatch(item.key):
        return False
    return from_us(start_us(item.valid_from)) < here.valid_from
