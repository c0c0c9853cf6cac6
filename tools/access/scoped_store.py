"""`ScopedStore`: a store as one token may use it. The server's routes get this, and never the store itself.

Two rules hold for every call. A namespace outside the token's scope is refused by its name alone, whether or not it
exists. An event outside it is treated like one that does not exist.
"""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from eventstore import (
    Cause,
    Effect,
    Embedder,
    Erasure,
    Event,
    EventStore,
    ForbiddenError,
    HealthReport,
    IntegrityError,
    InvalidInputError,
    Memory,
    NewEvent,
    NotFoundError,
    Point,
    Reversion,
    Shown,
    check_health,
    impact,
    revert,
    why,
)
from eventstore.format.scope import NamespaceScope
from eventstore.format.validate import DEFAULT_NAMESPACE, check_name, check_writable_namespace
from eventstore.log import lineage
from eventstore.log.drafts import check_causes
from eventstore.log.points import At, point_of
from eventstore.log.txn import ReadTxn
from eventstore.projections.entries.preconditions import require_writer
from eventstore.projections.entries.system_events import RECEIPT
from eventstore.projections.entries.writer import make_writer
from eventstore.projections.memory.batch import DeferredBatch
from eventstore.projections.threads import saver_events
from eventstore.store import log_of
from eventstore.tools.access.tokens import TOKEN_NAMESPACE, Token
from eventstore.tools.reads import RunReads, TrackedMemory

E = TypeVar("E", bound=Event)


class ScopedStore:
    """A store as one token may use it, for the length of one request. The token's name is the actor of all writes."""

    __slots__ = ("_embedder", "_is_visible", "_scope", "_store", "token")

    def __init__(self, store: EventStore, token: Token, embedder: Embedder | None = None) -> None:
        self.token = token
        self._store, self._embedder = store, embedder
        self._scope = NamespaceScope(None if token.namespaces is None else tuple(token.namespaces))
        self._is_visible: dict[int, bool] = {}

    def require(self, right: str) -> None:
        if right not in self.token.rights:
            raise ForbiddenError(f"This needs the right {right!r}, and the token has {', '.join(self.token.rights)}.")

    def covers(self, namespace: str) -> bool:
        return namespace in self._scope and namespace != TOKEN_NAMESPACE

    def namespace(self, name: str | None) -> str:
        """Return a namespace if it is in the scope. None stands for the token's first."""
        if name is None:
            name = next(iter(self.token.namespaces or ()), DEFAULT_NAMESPACE)
        if check_writable_namespace(name) not in self._scope:
            raise ForbiddenError("That namespace is outside the token's scope. GET /v1/token gives the scope.")
        return name

    def memory(self, namespace: str | None, run: str | None = None) -> Memory:
        return Memory(self._store, self.namespace(namespace), actor=self.token.name, run=run, embedder=self._embedder)

    def batch(
        self,
        namespace: str | None,
        run: str | None,
        idempotency_key: str | None,
        reason: str | None = None,
        causes: Sequence[int] = (),
    ) -> DeferredBatch:
        writer = make_writer(self.namespace(namespace), self.token.name, run, reason, self.causes(causes))
        return DeferredBatch(log_of(self._store), writer, idempotency_key)

    def tracked_memory(self, reads: RunReads, run: str) -> TrackedMemory:
        """Return the memory of the token's first namespace, whose writes cite what a run has read."""
        name = self.namespace(None)
        return TrackedMemory(self._store, name, reads, actor=self.token.name, run=run, embedder=self._embedder)

    def point(self, at: At | None) -> Point:
        return self._store.point(at)

    def seq(self, at: At | None) -> int:
        return log_of(self._store).view().seq(at)

    def namespaces(self, prefix: str | None, at: Point) -> list[str]:
        return list(filter(self.covers, self._store.namespaces(prefix and self.namespace(prefix), at=at)))

    def event(self, seq: int) -> Event:
        view = log_of(self._store).view()
        if not (0 < seq <= view.seq() and self.covers((event := view.event(seq)).namespace)):
            raise NotFoundError(f"There is no event {seq} in the token's scope.")
        return event

    def causes(self, seqs: Sequence[int]) -> Sequence[int]:
        """Return the causes for a write if all are in the scope. A negative one is of the same batch."""
        for seq in seqs:
            if seq >= 0 and not self._is_visible.get(seq):
                self._is_visible[seq] = bool(self.event(seq))
        return seqs

    def visible(self, seqs: Sequence[int]) -> list[int]:
        """Return those of an event's causes that are in the scope."""
        if self.token.namespaces is None:
            return list(seqs)
        if unknown := [seq for seq in seqs if seq not in self._is_visible]:
            view = log_of(self._store).view()
            for seq in unknown:
                self._is_visible[seq] = False
                with suppress(IntegrityError):  # A damaged event has no known namespace.
                    self._is_visible[seq] = self.covers(view.event(seq).namespace)
        return [seq for seq in seqs if self._is_visible[seq]]

    def read(
        self, after: int, until: int, namespace: str | None, *, reverse: bool = False, **filters: str | None
    ) -> Iterator[Event]:
        """Like `EventStore.read`. Without a namespace it covers the whole scope, and a key is of the token's first."""
        prefixes: Sequence[str | None] = [None] if self.token.namespaces is None else self._scope.roots()
        if namespace is not None or filters.get("key") is not None:
            prefixes = [self.namespace(namespace)]
        chosen: dict[str, Any] = filters
        reads = [self._store.read(after, until, prefix, reverse, **chosen) for prefix in prefixes]
        events = heapq.merge(*reads, key=lambda event: event.seq, reverse=reverse)
        return (self._trimmed(event) for event in events if event.namespace != TOKEN_NAMESPACE)

    def append(
        self, events: Sequence[NewEvent], expect: dict[tuple[str, str | None], int], idempotency_key: str | None
    ) -> list[Event]:
        for namespace in {*(event.namespace for event in events), *(namespace for namespace, _ in expect)}:
            self.namespace(namespace)
        for event in events:
            if event.type in saver_events.TYPES:  # Scans of the whole store interpret these.
                raise InvalidInputError(f"The type {event.type!r} is reserved for LangGraphSaver.")
            self.causes([*check_causes(event.causes), *check_causes(event.sources)])
        view = log_of(self._store).view(fresh=True)
        for namespace in {event.namespace for event in events}:
            view.read(require_writer, make_writer(namespace, self.token.name, None, None), view.seq())
        attributed = [replace(event, actor=self.token.name) for event in events]
        return self._store.append(attributed, expect=expect or None, idempotency_key=idempotency_key)

    def shown(self, receipt: int) -> Shown:
        event = self.event(receipt)
        if event.type != RECEIPT and self.visible(event.causes) != list(event.causes):
            # The library's message would name the receipt that it cites.
            raise InvalidInputError(f"Event {receipt} is a {event.type}, not a receipt.")
        shown = Memory(self._store).shown(event)
        if not all(piece.is_erased or self.covers(piece.source) for piece in shown.pieces):
            raise ForbiddenError("That prompt also showed namespaces outside the token's scope.")
        return shown

    def recorded_point(self, namespace: str, idempotency_key: str | None) -> Point | None:
        """Return the point of the receipt with an idempotency key. A retry reads there, and so records the same."""
        if idempotency_key is None:
            return None
        view, key = log_of(self._store).view(fresh=True), check_name(idempotency_key, "idempotency key")
        seq = view.read(ReadTxn.seq_of_idempotency_key, self.namespace(namespace), key)
        event = view.event(seq) if seq else None
        return point_of(event.data["point"]) if event and event.type == RECEIPT and "point" in event.data else None

    def why(self, namespace: str | None, what: str | int, at: Point, depth: int) -> Cause:
        source, start = self._start(namespace, what)
        nodes = [why(source.at(at), start, depth=depth, within=self.token.namespaces)]
        for node in nodes:  # It grows meanwhile.
            node.event = self._trimmed(node.event)
            nodes += node.causes
        return nodes[0]

    def impact(self, namespace: str | None, what: str | int | None, at: Point, **choice: Any) -> list[Effect]:
        source, start = (self.memory(namespace), None) if what is None else self._start(namespace, what)
        return list(map(self._trimmed, impact(source.at(at), start, within=self.token.namespaces, **choice)))

    def revert(
        self, *, seqs: Sequence[int], exclude: Sequence[int], namespace: str | None, **options: Any
    ) -> Reversion:
        return revert(
            self._store,
            seqs=list(map(self.event, seqs)),
            exclude=list(map(self.event, exclude)),
            namespace=None if namespace is None else self.namespace(namespace),
            within=self.token.namespaces,
            actor=self.token.name,
            **options,
        )

    def erase(self, namespace: str, **options: Any) -> Erasure:
        name = self.namespace(namespace)
        return self._store.erase(name, within=self.token.namespaces, actor=self.token.name, **options)

    def checkpoint(self, at: At | None, signing_key: str | None) -> str:
        return self._store.checkpoint(at, signing_key=signing_key)

    def prove(self, seq: int | None, since: str | None, checkpoint: str, *, with_event: bool) -> str:
        event = None if seq is None else self.event(seq)
        if event and with_event and self.visible(event.causes) != list(event.causes):
            raise ForbiddenError("The event's record names causes outside the token's scope. Leave out with_event.")
        return self._store.prove(event, since=since, checkpoint=checkpoint, with_event=with_event)

    def health(self, *, chain_only: bool) -> HealthReport:
        if self.token.namespaces is not None:
            raise ForbiddenError("Health is of the whole store, so it needs a token for all namespaces.")
        return check_health(self._store, chain_only=chain_only)

    def _trimmed(self, event: E) -> E:
        """Return an event without what its data says of exposures outside the scope: their number, and their layout."""
        kind, positions = lineage.exposures(event)
        if not positions or event.type in saver_events.TYPES:
            return event
        if (count := len(self.visible(event.causes[positions.start : positions.stop]))) == len(positions):
            return event
        kept = ("of", "point") if event.type == RECEIPT else event.data
        return replace(event, data={name: value for name, value in event.data.items() if name in kept} | {kind: count})

    def _start(self, namespace: str | None, what: str | int) -> tuple[Memory, str | Event]:
        return self.memory(namespace), what if isinstance(what, str) else self.event(what)
