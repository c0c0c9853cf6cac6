"""Exporting a subtree without history: one JSON document with its entries by stratum, and its other events."""

import heapq
from collections.abc import Iterator
from datetime import datetime
from itertools import repeat
from typing import Any

import msgspec

from eventstore.projections.entries.attributes import FACT, SHORT_LIVED_STRATA, STATED, STRATA
from eventstore.projections.entries.creation import created_at
from eventstore.projections.entries.schema import TRACE, Entry
from eventstore.projections.entries.settings import DEFAULTS
from eventstore.projections.threads.saver_events import StoredThread
from eventstore.projections.threads.values import or_placeholder
from eventstore.tools.formats.mcp_graph import ENTITY_PREFIX, RELATION_PREFIX
from eventstore.tools.formats.memory_json import document
from eventstore.tools.formats.memory_json.event_records import fields_of, record_of, relative
from eventstore.tools.formats.subtree import OWN, THREAD, Subtree
from eventstore.tools.formats.thread_state import GraphState, graph_states
from eventstore.tools.present.json_values import dump_json
from eventstore.tools.textio.json_limits import JsonSize, excess_in
from eventstore.util.times import format_us, to_us

_INDENT = "  "
_VERSION_2_FIELDS = frozenset({"events", "scheduled", "created_seq", "written_at", "metadata", "embed", "item"})
_ITEM_STORE = "store"  # a segment of the namespaces that hold LangGraph's items


class _Streamed(dict[str, Any]):
    """An object whose fields may be iterators, which are written as arrays without being held in memory."""


def to_json(subtree: Subtree) -> Iterator[bytes]:
    """Yield the document in pieces. It has the lowest version that can hold the subtree."""
    root, children = subtree.root, subtree.children()
    contents = _contents(subtree, root.namespace)
    fields = {name for items in (*contents["strata"].values(), contents["messages"]) for item in items for name in item}
    is_plain = not (children or _VERSION_2_FIELDS & {*contents, *fields})
    version = document.PLAIN_VERSION if is_plain else document.VERSION
    top = _Streamed(document.header(root, version) | _item_by_item(contents))
    if not is_plain:
        top["children"] = (_child(subtree, namespace) for namespace in children)
    size, item_excess = JsonSize(), None
    for text in _encoded(top, "\n"):
        size.add(text)
        item_excess = item_excess or excess_in(text)
        yield text.encode()
    yield b"\n"
    if item_excess:
        subtree.warnings.append(
            f"An import will refuse it, since one of its items has {item_excess}. An archive has no such limit."
        )
    elif excess := size.excess(is_export=True):
        subtree.warnings.append(
            f"An import will refuse it, since it has {excess}. "
            "Export the namespaces below it one by one, or with history, which has no such limit."
        )


def _item_by_item(contents: dict[str, Any]) -> dict[str, Any]:
    """Return the contents in a form that makes each item a piece of its own, so that its size can be checked."""
    streamed = dict(contents)
    for name in contents.keys() & {"strata", "scheduled"}:
        streamed[name] = _Streamed({stratum: iter(items) if items else [] for stratum, items in contents[name].items()})
    if contents.get("messages"):
        streamed["messages"] = iter(contents["messages"])
    return streamed


def _child(subtree: Subtree, namespace: str) -> _Streamed:
    contents = _contents(subtree, namespace)
    contents["strata"] = {stratum: items for stratum, items in contents["strata"].items() if items}
    filled = {name: value for name, value in contents.items() if value}
    return _Streamed({"namespace": relative(namespace, subtree.root.namespace)} | _item_by_item(filled))


def _contents(subtree: Subtree, namespace: str) -> dict[str, Any]:
    """Return a namespace's part of the document. Its `events` are an iterator."""
    live, scheduled = subtree.live_entries(namespace)
    subtree.exported += len(live) + len(scheduled)
    settings = msgspec.structs.asdict(subtree.reader(namespace).settings())
    created = _created(subtree, namespace, live)
    contents: dict[str, Any] = {
        "settings": {name: value for name, value in settings.items() if value != getattr(DEFAULTS, name)},
        "strata": {
            stratum: [_item(subtree, entry, created.get(entry.key)) for entry in live if entry.stratum == stratum]
            for stratum in STRATA
        },
        "messages": [_message(subtree, entry) for entry in live if entry.message is not None],
    }
    for entry in scheduled:
        contents.setdefault("scheduled", {}).setdefault(entry.stratum, []).append(_item(subtree, entry, None))
    if thread := subtree.thread(namespace):
        contents["thread"] = map(_graph_state, graph_states(thread, subtree.reader(namespace)))
    if subtree.has(namespace, TRACE, THREAD, OWN):
        contents["events"] = _events(subtree, namespace, thread)
    return contents


def _created(subtree: Subtree, namespace: str, live: list[Entry]) -> dict[str, int]:
    """Return the seq at which each key was created. The MCP graph lists its items by it."""
    created: dict[str, int] = {}
    keys = {entry.key for entry in live if entry.key.startswith((ENTITY_PREFIX, RELATION_PREFIX))}
    for entry in subtree.reader(namespace).history(None) if keys else ():
        if entry.key in keys and not entry.reverted and entry.deleted_as != "reverted":
            created[entry.key] = 0 if entry.deleted else created.get(entry.key) or entry.seq
    return created


def _graph_state(state: GraphState) -> dict[str, Any]:
    """Return the state of a thread's root graph, or of a subgraph, for people to read."""
    values = {channel: or_placeholder(value) for channel, value in state.values.items()}
    for channel, entries in state.messages.items():
        values[channel] = [
            {"key": each.key, "seq": each.seq, "timestamp": _time(each.time), "message": each.message}
            for each in entries
        ]
    pending = [{"channel": channel, "value": or_placeholder(value)} for _, channel, value in state.pending]
    place = {"checkpoint_ns": state.checkpoint.checkpoint_ns, "checkpoint_id": state.checkpoint.id}
    return place | {"values": values, "pending_writes": pending}


def _events(subtree: Subtree, namespace: str, thread: StoredThread | None) -> Iterator[dict[str, Any]]:
    events = subtree.other_events(namespace)
    if thread:
        subtree.lost["deleted checkpoints"] += thread.count_deleted()
        events = iter(heapq.merge(events, thread.present_events(), key=lambda event: event.seq))
    for record in map(record_of, events):
        record.sources, record.causes = subtree.inside(record.sources), subtree.inside(record.causes)
        subtree.exported += 1
        yield fields_of(record)


def _item(subtree: Subtree, entry: Entry, created: int | None) -> dict[str, Any]:
    is_dated = entry.stated_from and "undated" not in subtree.root.log.event(entry.seq).data
    fields = {
        "kind": None if entry.kind == FACT else entry.kind,
        "grade": None if entry.grade == STATED else entry.grade,
        "weight": entry.weight,
        "probe": entry.probe,
        "valid_from": _time(entry.valid_from),
        "valid_until": _time(entry.valid_until),
        "written_at": _time(entry.time) if is_dated else None,
        "sources": subtree.inside(entry.sources) or None,
        "created_seq": None if created == entry.seq else created or None,
        "embed": entry.embed,
        "item": _langgraph_fields(subtree, entry),
    }
    expiry = {"expires_at": _time(entry.expires_at)} if entry.expires_at or entry.stratum in SHORT_LIVED_STRATA else {}
    return {"key": entry.key, "value": entry.value} | expiry | _with_writer(subtree, fields, entry)


def _langgraph_fields(subtree: Subtree, entry: Entry) -> dict[str, Any] | None:
    """Return an entry's `item`, with its time of creation also if only earlier versions tell that."""
    if type(entry.value) is not dict or _ITEM_STORE not in entry.namespace.split("/"):
        return entry.item
    created = subtree.root.log.read_key(entry.namespace, entry.key, created_at, entry)
    return entry.item if created == entry.valid_from else (entry.item or {}) | {"created_at": created}


def _message(subtree: Subtree, entry: Entry) -> dict[str, Any]:
    subtree.lost["links"] += len(entry.sources)
    return _with_writer(subtree, {"message": entry.message, "timestamp": _time(entry.valid_from)}, entry)


def _with_writer(subtree: Subtree, fields: dict[str, Any], entry: Entry) -> dict[str, Any]:
    """Add the fields that items and messages share, and drop those that are None."""
    fields |= {name: getattr(entry, name) for name in ("metadata", "conversation", "origin", "seq", "actor", "reason")}
    subtree.lost["links"] += len(entry.causes) - len(entry.sources)
    return {name: value for name, value in fields.items() if value is not None}


def _time(moment: datetime | None) -> str | None:
    return format_us(to_us(moment)) if moment else None


def _encoded(value: Any, newline: str) -> Iterator[str]:
    """Yield indented JSON in pieces. `newline` is a line break with the indentation of the value's own level."""
    if not isinstance(value, _Streamed | Iterator):
        yield dump_json(value, indent=len(_INDENT)).replace("\n", newline)
        return
    is_object, inner, separator = isinstance(value, _Streamed), newline + _INDENT, ""
    labels = (f'"{name}": ' for name in value) if is_object else repeat("")
    members = zip(labels, value.values() if isinstance(value, _Streamed) else value, strict=False)
    yield "{" if is_object else "["
    for label, member in members:
        yield separator + inner + label
        yield from _encoded(member, inner)
        separator = ","
    yield newline + ("}" if is_object else "]")
