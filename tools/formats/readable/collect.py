"""Turning a subtree into the rows of a readable export: facts, conversations, threads, traces and other events."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from eventstore.format.events import Event
from eventstore.projections.audit.traces import TRACE_PREFIX
from eventstore.projections.entries import system_events
from eventstore.projections.entries.attributes import FACT, LEARNING, STATED
from eventstore.projections.entries.resolve import retracted
from eventstore.projections.entries.schema import (
    DELETE,
    MESSAGE,
    PUT,
    RETRACTION,
    TRACE,
    Entry,
    entry_of,
    is_memory_event,
    is_message_key,
    is_retraction,
)
from eventstore.tools.formats.readable.rows import Row
from eventstore.tools.formats.readable.text import message_text, speaker_of, time_text, value_text
from eventstore.tools.formats.readable.threads import thread_rows
from eventstore.tools.formats.subtree import Subtree

_FACTS, _CONVERSATION = "Facts", "Conversation"
_HIDDEN_SYSTEM_FIELDS = ("point", "digest", "namespace", "options", "log_id")  # internal, or about other namespaces


def rows_of(subtree: Subtree, history: bool) -> Iterator[Row]:
    """Yield the rows by namespace, and within each by section."""
    for namespace in (subtree.root.namespace, *subtree.children()):
        for row in _NamespaceRows(subtree, namespace, history).rows():
            subtree.exported += 1
            yield row


class _NamespaceRows:
    """Builds the rows of one namespace."""

    def __init__(self, subtree: Subtree, namespace: str, history: bool) -> None:
        self._subtree, self._namespace, self._history = subtree, namespace, history

    def rows(self) -> Iterator[Row]:
        subtree, namespace = self._subtree, self._namespace
        sections: dict[str, list[Row]] = defaultdict(list, {_FACTS: []})
        for row in self._versions() if self._history else self._live_versions():
            sections[row.section].append(row)
        sections[_FACTS].sort(key=lambda row: row.name)
        for rows in sections.values():
            yield from rows
        if thread := subtree.thread(namespace):
            yield from thread_rows(thread, subtree.reader(namespace), self._history, subtree.lost)
        steps = [self._step(event) for event in subtree.other_events(namespace) if event.type == TRACE]
        yield from sorted(steps, key=lambda row: row.section)
        for event in subtree.other_events(namespace):
            if event.type != TRACE:
                yield self._other(event)
        if self._history:
            yield from self._system_events()
        else:
            subtree.lost["settings"] += bool(subtree.has(namespace, system_events.SETTINGS))

    def _live_versions(self) -> Iterator[Row]:
        """Yield the current entries, and then those that will be current later."""
        current, scheduled = self._subtree.live_entries(self._namespace)
        yield from map(self._entry, current)
        for entry in scheduled:
            if not entry.expired:
                row = self._entry(entry)
                is_future = entry.valid_from > self._subtree.root.point.time
                row.details.insert(0, "not yet valid" if is_future else "valid again later")
                yield row
            else:
                self._subtree.lost["expired"] += 1

    def _versions(self) -> Iterator[Row]:
        """Yield every write, delete and revert, oldest first. A message's deletion goes in its conversation."""
        if not self._subtree.has(self._namespace, PUT, MESSAGE, DELETE, RETRACTION):
            return
        reader = self._subtree.reader(self._namespace)
        current = {entry.seq: entry for entry in reader.entries(include_expired=True)}
        events = [
            each for each in self._subtree.events_in(self._namespace) if is_memory_event(each) or is_retraction(each)
        ]
        reverted = {
            seq
            for key in {str(event.key) for event in events if event.type == RETRACTION}
            for seq in reader.log.read_key(self._namespace, key, retracted, reader.point.seq)
        }
        last_delete = {each.key: each.seq for each in events if each.type == DELETE and each.seq not in reverted}
        sections: dict[str, str] = {}
        for event in events:
            entry = current.get(event.seq) or entry_of(event)
            row = self._removal(event, entry, sections) if entry.deleted else self._entry(entry)
            sections[entry.key] = row.section
            if event.seq in reverted:
                row.details.insert(0, "reverted later")
            elif event.seq in current:
                row.details.insert(0, "expired" if entry.expired else "current")
            elif not entry.deleted:
                is_deleted = event.seq < last_delete.get(event.key, 0)
                row.details.insert(0, "deleted later" if is_deleted else self._why_not_current(entry))
            yield row

    def _why_not_current(self, entry: Entry) -> str:
        now = self._subtree.root.point.time
        if entry.valid_from > now:
            return "not yet valid"
        return "ended" if entry.valid_until and entry.valid_until <= now else "replaced"

    def _entry(self, entry: Entry) -> Row:
        lost = self._subtree.lost
        if entry.message is not None:
            section = f"{_CONVERSATION} {entry.conversation}" if entry.conversation else _CONVERSATION
            row = self._row(entry, section, speaker_of(entry.message) or "message", message_text(entry.message, lost))
            row.time = entry.valid_from
            row.details += [f"stored {time_text(entry.time)}"] if entry.stated_from and self._history else []
        else:
            text = f"(looked up when needed, by {entry.probe})" if entry.probe else value_text(entry.value, lost)
            row = self._row(entry, _FACTS, entry.key, text)
            attributes = entry.kind, entry.stratum, entry.grade
            times = {"valid from": entry.stated_from, "valid until": entry.valid_until, "expires": entry.expires_at}
            row.details += [
                attribute.replace("_", " ")
                for attribute in attributes
                if attribute and attribute not in (FACT, LEARNING, STATED)
            ]
            row.details += [f"{name} {time_text(moment)}" for name, moment in times.items() if moment]
            row.details += [] if entry.weight is None else [f"weight {entry.weight:g}"]
        if entry.metadata:
            row.text += "\n" + value_text({"metadata": entry.metadata}, lost)
        if entry.origin and (fields := _origin_fields(entry)):
            row.text += "\n" + value_text({f"from {entry.origin['format']}": fields}, lost)
        return row

    def _removal(self, event: Event, entry: Entry, sections: dict[str, str]) -> Row:
        name = f"message no. {int(entry.key.rpartition('/')[2])}" if is_message_key(entry.key) else entry.key
        row = self._row(entry, sections.get(entry.key, _FACTS), name, "", causes=event.type == DELETE)
        if event.type == RETRACTION:
            row.details.insert(0, f"revert of {_numbers(event.data['retracts'])}")
        else:
            row.details.insert(0, f"deleted ({entry.deleted_as})" if entry.deleted_as else "deleted")
        return row

    def _step(self, event: Event) -> Row:
        section = f"Trace {str(event.key).removeprefix(TRACE_PREFIX)}"
        row = self._row(event, section, event.data["stage"], value_text(event.data["content"], self._subtree.lost))
        row.details += [f"confidence {event.data['confidence']:g}"] if "confidence" in event.data else []
        return row

    def _other(self, event: Event) -> Row:
        text = "" if event.data is None else value_text(event.data, self._subtree.lost)
        row = self._row(event, "Other records", event.type, text)
        row.details += [f"key {event.key}"] if event.key else []
        row.details += [f"valid from {time_text(event.valid_from)}"] if event.valid_from else []
        return row

    def _system_events(self) -> Iterator[Row]:
        has_system_events = self._subtree.has(self._namespace, *system_events.SYSTEM_TYPES)
        for event in self._subtree.events_in(self._namespace) if has_system_events else ():
            if event.type in system_events.SYSTEM_TYPES:
                data = {name: value for name, value in event.data.items() if name not in _HIDDEN_SYSTEM_FIELDS}
                text = value_text(data, self._subtree.lost) if data else ""
                yield self._row(event, "Settings and use", event.type.removeprefix("memory."), text)

    def _row(self, written: Entry | Event, section: str, name: str, text: str, *, causes: bool = True) -> Row:
        row = Row(namespace=self._namespace, section=section, name=name, text=text, time=written.time)
        row.actor, row.run, row.reason = written.actor, written.run, written.reason
        if not self._history:
            self._subtree.lost["links"] += len(written.causes)
            return row
        row.seq = written.seq
        if causes and (seqs := self._subtree.inside(written.causes)):
            row.details.append(f"based on {_numbers(seqs)}")
        return row


def _origin_fields(entry: Entry) -> dict[str, Any]:
    """Return the fields that an import kept, without those that the entry's metadata repeats."""
    shown = {"metadata": entry.metadata} | entry.metadata if entry.metadata else {}
    fields = (entry.origin or {}).get("fields", {})
    return {name: value for name, value in fields.items() if name not in shown or shown[name] != value}


def _numbers(seqs: list[int]) -> str:
    return "no. " + ", ".join(map(str, seqs))
