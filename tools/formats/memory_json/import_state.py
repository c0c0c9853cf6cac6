"""Importing an export without history. Original times become valid time, and newer values in the store are kept."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from eventstore.errors import InvalidInputError
from eventstore.format.validate import canonical_bytes, check_namespace, check_value
from eventstore.log.drafts import numbered_key
from eventstore.log.log import Log
from eventstore.projections.entries import system_events
from eventstore.projections.entries.attributes import STRATA, Attributes, check_choice
from eventstore.projections.entries.preconditions import require_writer
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.resolve import current_and_future_versions
from eventstore.projections.entries.schema import (
    MESSAGE_PREFIX,
    SUMMARY_PREFIX,
    TRACE,
    Entry,
    is_override,
    is_summary_key,
)
from eventstore.projections.entries.settings import DEFAULTS, Settings, check_settings, default_ttl_us
from eventstore.projections.entries.writer import EntryWriter, PendingWrite, compose_message
from eventstore.tools.formats.memory_json.document import OUT_OF_MEMORY, Document, Item, Message, NamespaceContents
from eventstore.tools.formats.memory_json.event_checks import check_record
from eventstore.tools.formats.memory_json.event_records import EventRecord, absolute, with_seqs
from eventstore.tools.formats.memory_json.event_targets import EventTargets
from eventstore.tools.formats.memory_json.history_times import is_clock_reading
from eventstore.tools.ingest.source import (
    Plan,
    SingleBatchSource,
    content_names,
    find_imported,
    may_follow_erased,
    superseded_notes,
    with_previous,
)
from eventstore.tools.present.format_names import JSON
from eventstore.tools.present.wording import count
from eventstore.tools.textio.json_limits import within_memory
from eventstore.util.reporting import Progress
from eventstore.util.times import from_us, start_us, to_us


class _FileItem(msgspec.Struct):
    """An item or a message of the file. `namespace` is relative. `name` is a hash of its content."""

    location: str
    namespace: str
    stratum: str | None
    item: Item | Message
    name: str = ""


class JsonSource(SingleBatchSource):
    """A checked document. It is imported as one batch, however many namespaces it has."""

    format = JSON

    @within_memory(OUT_OF_MEMORY)
    def __init__(self, document: Document) -> None:
        self.document = document
        _time(document.time)
        self.settings: dict[str, dict[str, object]] = {}
        ordered: list[tuple[int, _FileItem | EventRecord]] = []
        for namespace, contents in (("", document), *((each.namespace, each) for each in document.children)):
            try:
                if namespace in self.settings:
                    raise InvalidInputError("It is listed twice.")
                check_namespace(absolute(namespace, "root"))
                self.settings[namespace] = check_settings(contents.settings)
                ordered += [*_checked_entries(namespace, contents), *_checked_events(namespace, contents)]
            except InvalidInputError as error:
                where = "" if contents is document else f"In the namespace {namespace!r:.80}: "
                raise InvalidInputError(f"{where}{error}") from None
        self.file_items = [each for _, each in sorted(ordered, key=lambda pair: pair[0])]

    @within_memory(OUT_OF_MEMORY)
    def add(
        self, log: Log, writer: EntryWriter, dry_run: bool, progress: Progress | None
    ) -> tuple[int, int, list[str]]:
        return super().add(log, writer, dry_run, progress)

    def plan(self, reader: EntryReader, writer: EntryWriter) -> Plan:
        return _Planner(self, reader, writer).plan()


class _Planner:
    """Decides which of a document's items and events the store lacks, and drafts their writes."""

    def __init__(self, source: JsonSource, root: EntryReader, writer: EntryWriter) -> None:
        self._source, self._root, self._writer = source, root, writer
        document = source.document
        self._is_origin = (document.log_id, document.namespace) == (root.log.log_id, root.namespace)
        self._exported_at = _time(document.time)
        self._plan = Plan({"format": JSON, "log_id": document.log_id, "seq": document.seq})
        self._events = EventTargets(root.log, root.point.seq)
        self._settings: dict[str, Settings] = {}
        self._seqs: dict[int | None, int] = {}  # from the file's seqs to those here,
        self._positions: dict[int | None, int] = {}  # or to positions in this batch
        self._superseded = 0
        self._diverged: set[str] = set()

    def plan(self) -> Plan:
        plan = self._plan
        self._add_settings()
        for each in self._source.file_items:
            if isinstance(each, EventRecord):
                self._add_event(each)
            else:
                self._add_entry(each)
        written = {write.draft.body.namespace for write in (*plan.preamble, *plan.items)}
        for namespace in written - {self._root.namespace}:
            self._root.log.read(require_writer, replace(self._writer, namespace=namespace), self._root.point.seq)
        if plan.items:
            plan.items[0] = plan.items[0].only_if(self._events.check_no_new_saves)
        plan.notes += superseded_notes(self._superseded)
        if self._diverged:
            which = count(len(self._diverged), "thread or aggregate", "threads or aggregates")
            plan.notes.append(f"Left out the new events of {which} that changed here, such as {min(self._diverged)}.")
        return plan

    def _reader_and_writer(self, namespace: str) -> tuple[EntryReader, EntryWriter]:
        target = check_namespace(absolute(namespace, self._root.namespace))
        return EntryReader(self._root.log, target, self._root.point), replace(self._writer, namespace=target)

    def _add_settings(self) -> None:
        """Take over the file's settings in each namespace that has none of its own."""
        for namespace, settings in self._source.settings.items():
            reader, writer = self._reader_and_writer(namespace)
            effective, wanted = reader.settings(), replace(DEFAULTS, **settings)
            if settings and wanted != effective:
                whose = f" for {reader.namespace}" if namespace else ""
                if reader.last_system_event(system_events.SETTINGS):
                    self._plan.notes.append(f"Left out the file's settings{whose}, since the namespace has its own.")
                else:
                    effective = wanted
                    self._plan.preamble.append(
                        writer.system_event(system_events.SETTINGS, msgspec.structs.asdict(effective))
                    )
                    self._plan.notes.append(f"Took over the file's settings{whose}: {', '.join(settings)}.")
            self._settings[namespace] = effective

    def _add_entry(self, each: _FileItem) -> None:
        """Draft an item's write, unless the store has the item already or a newer value."""
        (reader, writer), item = self._reader_and_writer(each.namespace), each.item
        earlier, free = find_imported(reader, f"json:{each.name}")
        has_key = isinstance(item, Item) and (self._is_origin or not is_summary_key(item.key))
        key = item.key if isinstance(item, Item) else numbered_key(MESSAGE_PREFIX, item.seq or 0)
        written = reader.history(key) if has_key or (self._is_origin and item.seq) else ()
        history = [entry for entry in written if not entry.reverted and entry.deleted_as != "reverted"]
        here = reader.get(key, include_expired=True) if history else None
        same = next((entry.seq for entry in history[::-1] if _is_same(entry, each)), 0) or earlier
        if same and (not has_key or (here and here.seq == same) or _is_scheduled(reader, key, same)):
            self._seqs[item.seq] = same
            self._plan.already_present += 1
        elif isinstance(item, Item) and history and _is_superseded(reader, item, bool(earlier), same, here, history):
            self._superseded += 1
        else:
            sources = list(filter(None, map(self._translate, getattr(item, "sources", ()))))
            each = replace(each, item=self._correct_times(item))
            write = _write(writer, each, self._settings[each.namespace], sources, renumber=not has_key)
            self._append(item.seq, write.with_idempotency_key(free))

    def _add_event(self, record: EventRecord) -> None:
        namespace = self._reader_and_writer(record.namespace)[0].namespace
        if seq := self._events.find(record, namespace):
            self._seqs[record.seq] = seq
            self._plan.already_present += 1
        elif self._events.has_diverged(record, namespace):
            self._diverged.add(namespace)
        elif translated := with_seqs(record, self._translate):
            self._append(record.seq, PendingWrite(self._events.draft(translated, namespace)))

    def _append(self, seq: int | None, write: PendingWrite) -> None:
        self._positions[seq] = len(self._plan.items)
        self._plan.items.append(write)

    def _translate(self, seq: int) -> int | None:
        """Return the log's seq for one of the file's or, within this batch, its offset from the next write."""
        position = self._positions.get(seq)
        return self._seqs.get(seq) if position is None else position - len(self._plan.items)

    def _correct_times(self, item: Item | Message) -> Item | Message:
        """Correct the times of an item that was written while the exported log's clock was ahead of this one.

        It counts from now, unless its writer stated a date. A TTL keeps what was left of it.
        """
        start, now = _time(item.valid_from if isinstance(item, Item) else item.timestamp), self._root.point.time
        written = (_time(item.written_at) or start) if isinstance(item, Item) else start
        if not (start and written and self._exported_at and now < written <= self._exported_at):
            return item
        if isinstance(item, Message):
            return replace(item, timestamp=None)
        if (expiry := _time(item.expires_at)) and expiry > self._exported_at:
            item = replace(item, expires_at=(now + (expiry - self._exported_at)).isoformat())
        is_from_clock = item.seq is not None and is_clock_reading(to_us(start), to_us(written))
        return replace(item, valid_from=None) if is_from_clock else item


def _checked_entries(namespace: str, contents: NamespaceContents) -> list[tuple[int, _FileItem]]:
    """Check a namespace's items, and return each with the seq by which it is ordered.

    An item that was added by hand has no seq, and stays after the one before it.
    """
    file_items = [
        _FileItem(f"Item {number} of {check_choice(stratum, STRATA, 'stratum')}", namespace, stratum, item)
        for stratum, items in contents.strata.items()
        for number, item in enumerate(items, 1)
    ]
    keys = Counter(each.item.key for each in file_items if isinstance(each.item, Item))
    if twice := [key for key, times in keys.items() if times > 1]:
        raise InvalidInputError(f"It has the key {twice[0]!r:.80} twice, and one of the values would be lost.")
    file_items += [
        _FileItem(f"Scheduled item {number} of {check_choice(stratum, STRATA, 'stratum')}", namespace, stratum, item)
        for stratum, items in contents.scheduled.items()
        for number, item in enumerate(items, 1)
    ]
    file_items += [
        _FileItem(f"Message {number}", namespace, None, item) for number, item in enumerate(contents.messages, 1)
    ]
    seq, ordered = 0, []
    for each in file_items:
        seq = getattr(each.item, "created_seq", None) or each.item.seq or seq
        ordered.append((seq, each))
    ordered.sort(key=lambda pair: pair[0])
    file_items = [each for _, each in ordered]
    for each in file_items:
        try:
            _write(EntryWriter("check"), each, DEFAULTS, [], renumber=False)
        except InvalidInputError as error:
            raise InvalidInputError(f"{each.location}: {error}") from None
    for each, name in zip(file_items, content_names(_identities(file_items)), strict=True):
        each.name = name
    return ordered


def _checked_events(namespace: str, contents: NamespaceContents) -> Iterator[tuple[int, EventRecord]]:
    for number, record in enumerate(contents.events, 1):
        try:
            if record.type.startswith("memory.") and record.type != TRACE:
                raise InvalidInputError(f"Only an export with history can hold an event of the type {record.type!r}.")
            check_record(record := replace(record, namespace=namespace))
        except InvalidInputError as error:
            raise InvalidInputError(f"Event {number}: {error}") from None
        yield record.seq, record


def _write(
    writer: EntryWriter, file_item: _FileItem, settings: Settings, sources: list[int], *, renumber: bool
) -> PendingWrite:
    """Return an item's write. With `renumber`, a summary gets a new key from its new seq."""
    item, stratum = file_item.item, str(file_item.stratum)
    origin = msgspec.to_builtins(item.origin, builtin_types=(bytes, datetime))
    check_value(origin, "origin")
    writer = writer.with_reason(writer.reason or item.reason, ())
    if isinstance(item, Message):
        message = compose_message(item.message)
        return writer.message(message, item.conversation, item.timestamp, origin, metadata=item.metadata)
    _time(item.written_at)  # This refuses text that is not a time.
    attributes = Attributes(
        item.kind,
        stratum,
        item.grade,
        item.weight,
        item.probe,
        default_ttl_us(settings, stratum) if item.expires_at is msgspec.UNSET else None,
        _time(item.expires_at),
        item.conversation,
        origin,
        item.metadata,
        item.embed,
        item.item,
    )
    return writer.put(
        SUMMARY_PREFIX if renumber else item.key,
        item.value,
        attributes,
        valid_from=item.valid_from,
        valid_until=item.valid_until,
        sources=sources,
        numbered=renumber,
        undated=_is_undated(item),
    )


def _identities(file_items: list[_FileItem]) -> Iterator[Any]:
    """Yield what identifies each item in any file. That excludes seqs, also the one in a summary's key."""
    messages = with_previous(each.item.message for each in file_items if isinstance(each.item, Message))
    for each in file_items:
        item = each.item
        if isinstance(item, Message):
            before, _ = next(messages)
            yield item.message, item.conversation, item.timestamp or before
        else:
            times = item.valid_from, item.valid_until, item.expires_at or None
            yield None if is_summary_key(item.key) else item.key, _content(item, each.stratum), times


def _content(item: Item | Entry, stratum: str | None) -> Any:
    """Return what an item says. Stored idempotency keys depend on it, so a newer field adds a part only if set."""
    content = item.value, item.kind, stratum, item.grade, item.weight, item.probe
    if item.embed is not None:
        return (*content, item.metadata or None, item.embed)
    return (*content, item.metadata) if item.metadata else content


def _is_same(entry: Entry, file_item: _FileItem) -> bool:
    item = file_item.item
    if isinstance(item, Message):
        return canonical_bytes((entry.message, entry.conversation)) == canonical_bytes(
            (item.message, item.conversation)
        )
    return (
        canonical_bytes(_content(entry, entry.stratum)) == canonical_bytes(_content(item, file_item.stratum))
        and _time(item.valid_from) in (None, entry.valid_from)
        and _time(item.valid_until) == entry.valid_until
        and (item.expires_at is msgspec.UNSET or _time(item.expires_at) == entry.expires_at)
    )


def _is_scheduled(reader: EntryReader, key: str, seq: int) -> bool:
    """Say whether a version of a key is current or will be."""
    versions = reader.log.read_key(reader.namespace, key, current_and_future_versions, reader.point)
    return any(version.seq == seq for version in versions)


def _is_undated(item: Item) -> bool:
    """Say whether an item's `valid_from` is only the time at which it was written.

    An export marks each stated date with `written_at`, and an item written by hand has no `seq`. Exports of 0.1.0 mark
    nothing, so their items count as undated, which most are.
    """
    return item.seq is not None and item.written_at is None


def _is_superseded(
    reader: EntryReader, item: Item, was_imported: bool, same: int, here: Entry | None, history: list[Entry]
) -> bool:
    """Say whether the store has something newer than the item.

    An item with a time loses to a later version. One without loses to any edit since it was imported. `same` is the seq
    of a stored version with the item's content, or 0.
    """
    log, last = reader.log, history[-1]
    is_edited = not (log.event(last.seq).idempotency_key or "").startswith("json:")
    if (valid_from := _time(item.valid_from)) is None:
        return is_edited and (was_imported or may_follow_erased(log, history[0].seq))
    if is_edited and 0 < same < last.seq:
        return True
    if here is None:
        return last.deleted and valid_from <= last.time
    return valid_from < (here.time if is_override(log.event(here.seq)) else here.valid_from)


def _time(text: object) -> datetime | None:
    return from_us(start_us(text)) if isinstance(text, str) else None
