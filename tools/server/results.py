"""The API's result types. Each lists the fields of the library's type of that name that go to a client.

A result is converted by attribute. Every `Seqs` field passes the token's scope on the way, so no route can forget to.
"""

from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from eventstore.tools.access.scoped_store import ScopedStore
from eventstore.tools.present.json_values import encode_tagged
from eventstore.tools.server.arguments import Value

Span = Annotated[list[int], Meta(min_length=2, max_length=2, description="A first and a last seq.")]


class Seqs(list[int]):
    """The causes of an event, without those outside the token's scope."""


class Hash(bytes):
    """A BLAKE3 hash."""


class Point(Struct):
    """A point in history: the events up to `seq`, as seen at `time`."""

    seq: int
    time: datetime


class Written(Struct):
    """A write that is durable. Its `seq` can be a cause, a point, or the `expect` of the key's next write."""

    namespace: str
    key: str | None
    seq: int
    time: datetime


class WrittenBatch(Struct):
    written: list[Written]


class Entry(Struct):
    """One version of a key's value, or one message. In a history, it can also be a deletion."""

    namespace: str
    key: str
    value: Value
    seq: int
    time: datetime
    kind: str
    stratum: str | None
    grade: str | None
    weight: float | None
    actor: str | None
    run: str | None
    reason: str | None
    causes: Seqs
    expires_at: datetime | None
    expired: bool
    probe: str | None
    sources: Seqs
    origin: Value | None
    deleted: bool
    deleted_as: str | None
    reverted: bool
    valid_from: datetime
    valid_until: datetime | None
    stated_from: datetime | None
    conversation: str | None
    role: Value | None
    author: Value | None
    message: Value | None
    metadata: Value | None


class Change(Struct):
    """The difference in one key between two points."""

    namespace: str
    key: str
    action: Literal["added", "changed", "removed"]
    before: Entry | None
    after: Entry | None
    deletion: Entry | None


class Event(Struct):
    """An event of the log."""

    seq: int
    time: datetime
    type: str
    version: int
    namespace: str
    key: str | None
    data: Value
    actor: str | None
    run: str | None
    reason: str | None
    causes: Seqs
    sources: Seqs
    valid_from: datetime | None
    idempotency_key: str | None
    ends_batch: bool
    hash: Hash
    prev_hash: Hash


class Effect(Event):
    """An event that resulted from a chosen one: by a derivation, or only by an exposure in a prompt or a read."""

    via: Literal["derivation", "exposure", "chosen"]
    depth: int
    distance: int


class Cause(Struct):
    """An event and its causes. If it `has_more`, some are too deep, listed elsewhere, or outside the token's scope."""

    event: Event
    causes: list["Cause"]
    has_more: bool


class ConversationInfo(Struct):
    namespace: str
    name: str | None
    kind: Literal["conversation", "session", "thread"]
    messages: int
    speakers: list[str]
    first_time: datetime | None
    last_time: datetime | None


class Hit(Struct):
    entry: Entry
    score: float


class Hits(Struct):
    hits: list[Hit]
    point: Point
    receipt: int | None


class Piece(Struct):
    """One entry of a prompt."""

    seq: int
    section: str
    text: str
    tokens: int
    is_cut: bool
    outdated: str | None
    is_erased: bool
    source: str
    entry: Entry


class Prompt(Struct):
    namespace: str
    point: Point
    tokens: int
    text: str
    messages: Value
    pieces: list[Piece]
    receipt: int | None


class Context(Prompt):
    """What to show a model. `request` has the arguments for the chosen `api`. Cite `receipt` in the answer."""

    budget_tokens: int
    missing_anchors: list[str]
    request: Any


class Shown(Prompt):
    """A prompt as it was shown. `note` says how its text may differ from the original."""

    is_exact: bool
    note: str | None


class Conflict(Struct):
    """A later write that a revert has kept, although it may rest on what was reverted."""

    reverted: list[int]
    kept: Entry


class AffectedThread(Struct):
    """A LangGraph thread with steps that came from what is reverted."""

    namespace: str
    thread_id: str
    clean_checkpoint_id: str | None
    later_checkpoints: int
    is_rewound: bool
    later_items: list[Entry]


class Reversion(Struct):
    """The result of a revert. By its `run`, it can itself be reverted."""

    run: str
    dry_run: bool
    reverted: list[int]
    changes: list[Change]
    conflicts: list[Conflict]
    not_undone: list[Event]
    threads: list[AffectedThread]


class Erasure(Struct):
    """What an erasure removed. The events that are `derived`, `exposed` or `cited` remain."""

    seq: int | None
    events: int
    spans: list[Span]
    by_namespace: dict[str, int]
    dry_run: bool
    purged: bool
    out_of_reach: list[str]
    derived: list[Span]
    exposed: list[Span]
    cited: list[Span]


class Checkpoint(Struct):
    checkpoint: Annotated[str, Meta(description="The text to save, for `eventstore verify --checkpoint`.")]


class Proof(Struct):
    proof: Annotated[str, Meta(description="The text to save, for `eventstore check-proof`.")]


class Head(Struct):
    seq: int
    hash: Hash


class Fault(Struct):
    seq: int | None
    last_seq: int | None
    message: str


class Phase(Struct):
    name: str
    verdict: Literal["passed", "failed", "skipped"]
    faults: list[Fault]
    fault_count: int
    note: str | None


class HealthReport(Struct):
    ok: bool
    state: Literal["healthy", "repaired", "degraded"]
    trust_level: Literal["none", "chain", "sealed", "witnessed"]
    total: int
    healthy: int
    repaired: int
    erased: int
    broken: int
    lost: int
    head: Head
    unfinished_purge: bool
    phases: list[Phase]
    warnings: list[str]


class Token(Struct):
    """A token. `namespaces` is null if it has all."""

    id: str
    name: str
    namespaces: list[str] | None
    rights: list[str]
    created_at: datetime
    expires_at: datetime | None


class Status(Struct):
    status: Literal["ok"]


SCHEMAS: dict[type, dict[str, Any]] = {
    Value: {
        "description": 'Any JSON. Bytes are `{"$base64": "..."}`, a time is `{"$datetime": "..."}`, and NaN or an '
        'infinity is `{"$float": "nan"}`. An object that looks like one of these is wrapped in `{"$dict": ...}`.'
    },
    Seqs: {"type": "array", "items": {"type": "integer"}, "description": Seqs.__doc__},
    Hash: {"type": "string", "pattern": "^[0-9a-f]{64}$"},
}

_encode = msgspec.json.Encoder(enc_hook=lambda each: each.hex() if isinstance(each, Hash) else each.content).encode


def to_json(result: object, kind: Any, store: ScopedStore) -> bytes:
    """Return one of the library's results as the JSON of one of these types."""
    return _encode(msgspec.convert(result, kind, from_attributes=True, dec_hook=partial(_convert, store)))


def _convert(store: ScopedStore, kind: type, value: Any) -> object:
    if kind is Seqs:
        return Seqs(store.visible(value) if value else ())
    if kind is Hash:
        return Hash(value)
    return Value(value if value is None or type(value) is str else encode_tagged(value))
