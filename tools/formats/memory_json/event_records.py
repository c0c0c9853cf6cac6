"""Events as records of a JSON export. The seqs in a record are those of the exported log."""

from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from eventstore.format.events import Event
from eventstore.log.lineage import READ, SHOWN
from eventstore.log.points import TAG_TYPE
from eventstore.projections.context.shown import with_translated_seqs
from eventstore.projections.entries import system_events
from eventstore.projections.entries.schema import RETRACTION, TYPES, is_override_pointer
from eventstore.tools.formats.subtree import WHOLE_STORE
from eventstore.util.times import format_us, to_us

HASH_BYTES = 8
_LISTS_OF_SEQS = {RETRACTION: "retracts", system_events.MAINTENANCE: "promoted", system_events.LEARNING: "messages"}

Seq = Annotated[int, Meta(ge=1, le=2**62)]


class EventRecord(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """One exported event.

    `namespace` is relative to the exported one. `hash` is the start of the event's hash, by which an import recognises
    it. `same_batch` says that it was appended together with the record before it. `sources` are not repeated in
    `causes`. `decoded` is the data of a LangGraph step for people to read, and an import ignores it.
    """

    seq: Seq
    time: str
    namespace: str = ""
    type: str
    key: str | None = None
    decoded: Any = None
    data: Any = None
    version: int = 1
    valid_from: str | None = None
    actor: str | None = None
    run: str | None = None
    reason: str | None = None
    sources: list[Seq] = []
    causes: list[Seq] = []
    same_batch: bool = False
    idempotency_key: str | None = None
    hash: Annotated[str, Meta(pattern=rf"^[0-9a-f]{{{2 * HASH_BYTES}}}\Z")]


def record_of(event: Event, namespace: str = "") -> EventRecord:
    return EventRecord(
        seq=event.seq,
        time=format_us(event.time_us),
        namespace=namespace,
        type=event.type,
        key=event.key,
        data=event.data,
        version=event.version,
        valid_from=format_us(to_us(event.valid_from)) if event.valid_from else None,
        actor=event.actor,
        run=event.run,
        reason=event.reason,
        sources=list(event.sources),
        causes=list(event.causes[event.source_count :]),
        idempotency_key=event.idempotency_key,
        hash=event.hash[:HASH_BYTES].hex(),
    )


def fields_of(record: EventRecord) -> dict[str, Any]:
    """Return the fields that differ from their defaults."""
    defaults = {"namespace": "", "version": 1, "sources": [], "causes": [], "same_batch": False}
    return {name: value for name, value in msgspec.structs.asdict(record).items() if value != defaults.get(name)}


def with_seqs(record: EventRecord, translate: Callable[[int], int | None]) -> EventRecord | None:
    """Return the record with the seqs that it cites translated. A seq without a translation is dropped.

    Return None if the record is meaningless without such a seq, as is the touch of an erased entry.
    """

    def translated(seqs: list[int]) -> list[int]:
        return [new for seq in seqs if (new := translate(seq))]

    data = record.data
    if record.type in (system_events.TOUCH, system_events.REPEAT) and not translate(data["seq"]):
        return None
    if record.type in (system_events.TOUCH, system_events.REPEAT, system_events.RECEIPT) and "seq" in data:
        new = translate(data["seq"])
        data = data | {"seq": new} if new else {name: value for name, value in data.items() if name != "seq"}
    if is_override_pointer(record):
        if not (put := translate(record.seq + data["override"])):
            return None
        data = data | {"override": put - (translate(record.seq) or 0)}
    if record.type == system_events.RECEIPT:
        shown = record.causes[: data["shown"]]
        data = with_translated_seqs(data, shown, translate) if "layout" in data else data
        data = data | {"shown": len(translated(shown))}
    elif record.type in TYPES and data:
        exposed = {kind: record.causes[len(record.causes) - data[kind] :] for kind in data.keys() & {SHOWN, READ}}
        data = data | {kind: len(translated(seqs)) for kind, seqs in exposed.items()}
    elif field := _LISTS_OF_SEQS.get(record.type):
        data = data | {field: translated(data[field])}
    return msgspec.structs.replace(
        record, data=data, sources=translated(record.sources), causes=translated(record.causes)
    )


def point_in(record: EventRecord) -> dict[str, Any] | None:
    """Return the seq and time of the point that a tag, a snapshot or a receipt names."""
    point: dict[str, Any] | None = None
    if record.type == TAG_TYPE:
        point = record.data
    elif record.type in (system_events.SNAPSHOT, system_events.RECEIPT):
        point = record.data.get("point")
    return point


def relative(namespace: str, root: str) -> str:
    """Return a namespace's path below the root of an export."""
    return namespace if root == WHOLE_STORE else namespace[len(root) + 1 :]


def absolute(namespace: str, root: str) -> str:
    """Return the full name of a namespace that is relative to a root."""
    return "/".join(filter(None, (root, namespace)))
