"""Turning writes to a memory into drafts of events, with the conditions under which they may be appended."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from eventstore.errors import ConflictError, InvalidInputError
from eventstore.format.events import Causes, Event, NewEvent
from eventstore.format.records import MAX_SEQ
from eventstore.format.validate import (
    RESERVED_KEY_PREFIX,
    check_name,
    check_text,
    check_value,
    check_writable_namespace,
)
from eventstore.log.drafts import Draft, check_causes, check_expected_seq, draft_event
from eventstore.log.lineage import SHOWN
from eventstore.log.log import Log
from eventstore.log.points import Point
from eventstore.log.txn import ReadTxn
from eventstore.projections.entries import resolve, system_events
from eventstore.projections.entries.attributes import (
    FACT,
    LEARNING,
    SHORT_LIVED_STRATA,
    STATED,
    SUMMARY,
    Attributes,
    Ttl,
    check_metadata,
    ttl_to_us,
)
from eventstore.projections.entries.models import to_plain
from eventstore.projections.entries.reader import current_entry
from eventstore.projections.entries.schema import (
    DELETE,
    MESSAGE,
    MESSAGE_PREFIX,
    PUT,
    RETRACTION,
    TYPES,
    Entry,
    is_message_key,
    require_own_key,
    version_for,
)
from eventstore.projections.entries.settings import default_ttl_us, settings_at
from eventstore.util.times import EARLIEST_US, When, format_us, from_us, start_us

INHERITED = ("kind", "stratum", "weight", "metadata")  # A put that omits one of these keeps that of the key's entry.
DEFAULT_ATTRIBUTES = Attributes()

# A check inside the write transaction. It raises to refuse the batch, and returns False if there is nothing to do.
WriteCondition = Callable[[ReadTxn, Point], bool]


class Replacement(msgspec.Struct, frozen=True):
    """What a put leaves to be decided in the write transaction, against the version that it replaces.

    `omitted` names those of `INHERITED` and ttl_us that the caller did not give. The put of a LangGraph item,
    `is_item`, has its own `embed`, and records when its key was created. Others keep the entry's `embed` and `item`.
    """

    omitted: frozenset[str]
    may_override: bool = False
    is_item: bool = False


_NO_ATTRIBUTES = None, None, STATED, None, None, None, None
_INHERITS_ALL = Replacement(frozenset({*INHERITED, "ttl_us"}), may_override=True)


class PendingWrite(msgspec.Struct, frozen=True):
    """A write that is ready to be committed: its draft, and the conditions that must hold then."""

    draft: Draft
    conditions: Sequence[WriteCondition] = ()
    replacement: Replacement | None = None

    def only_if(self, *conditions: WriteCondition) -> "PendingWrite":
        """Return this write with more conditions."""
        return PendingWrite(self.draft, (*conditions, *self.conditions), self.replacement)

    def with_idempotency_key(self, idempotency_key: str) -> "PendingWrite":
        """Return this write with an idempotency key of its own."""
        return PendingWrite(self.draft.with_idempotency_key(idempotency_key), self.conditions, self.replacement)

    def inheriting(self, omitted: Iterable[str], *, may_override: bool = False) -> "PendingWrite":
        """Return this put, set to take the omitted attributes over from the key's entry."""
        return PendingWrite(self.draft, self.conditions, Replacement(frozenset(omitted), may_override))


class EntryWriter(msgspec.Struct, frozen=True):
    """Builds the writes to one namespace. Each gets this writer's actor, run, reason and causes.

    Its puts, messages and deletes also cite `exposures`, marked as `exposure_kind`: see `log/lineage.py`.
    A `committer` takes the place of `commit` for them, and so can add to their causes and to their batch.
    """

    namespace: str
    actor: str | None = None
    run: str | None = None
    reason: str | None = None
    causes: tuple[int, ...] = ()
    exposures: tuple[int, ...] = ()
    exposure_kind: str = SHOWN
    committer: "Callable[[Log, EntryWriter, Sequence[PendingWrite], str | None], list[Event]] | None" = None

    def exposed_to(self, seqs: Iterable[int], kind: str) -> "EntryWriter":
        """Return this writer with the events that were shown or read before its writes."""
        return msgspec.structs.replace(self, exposures=tuple(dict.fromkeys(seqs)), exposure_kind=kind)

    def with_reason(self, reason: str | None, causes: Causes) -> "EntryWriter":
        """Return this writer with another reason, if one is given, and more causes."""
        if reason is None and causes == ():
            return self
        all_causes = tuple(dict.fromkeys((*self.causes, *check_causes(causes))))
        return msgspec.structs.replace(self, reason=self.reason if reason is None else reason, causes=all_causes)

    def put(
        self,
        key: str,
        value: Any,
        attributes: Attributes,
        *,
        expect: int | None = None,
        valid_from: When | None = None,
        valid_until: When | None = None,
        sources: Sequence[int] = (),
        numbered: bool = False,
        undated: bool = False,
        idempotency_key: str | None = None,
    ) -> PendingWrite:
        """Return a put. `undated` says that `valid_from` is only when the value was first written, here or elsewhere.

        A back-dated put then overrides this version, as it would have overridden the original.
        """
        data = put_data(key, value, attributes, valid_from, valid_until, undated)
        conditions: Sequence[WriteCondition] = () if expect is None else self._expecting(key, expect)
        if valid_until is not None and valid_from is None:
            until_us = start_us(valid_until)
            conditions = [*conditions, lambda _, now: _require_interval(now.time_us, until_us)]
        return PendingWrite(self._draft(PUT, key, data, valid_from, sources, numbered, idempotency_key), conditions)

    def delete(
        self,
        key: str,
        expect: int | None = None,
        *,
        only_if_present: bool = False,
        deleted_as: str | None = None,
        sources: Sequence[int] = (),
    ) -> PendingWrite:
        """Return a delete. With `only_if_present`, nothing is appended if the key has no value to end."""
        conditions = self._expecting(_check_key(key), expect)
        if only_if_present:

            def has_a_value(txn: ReadTxn, now: Point) -> bool:
                versions = txn.key(self.namespace, key)
                entry = current_entry(versions, now, include_expired=True)
                return entry is not None or resolve.has_future_version(versions, now)

            conditions.append(has_a_value)
        return PendingWrite(self._draft(DELETE, key, deleted_as and {"as": deleted_as}, sources=sources), conditions)

    def message(
        self,
        message: dict[str, Any],
        conversation: str | None,
        timestamp: When | None,
        origin: dict[str, Any] | None = None,
        sources: Sequence[int] = (),
        metadata: dict[str, Any] | None = None,
    ) -> PendingWrite:
        """Return the write of a chat message. Its key is numbered with its seq when it is appended."""
        check_value(message, "message")
        data: dict[str, Any] = {"message": message}
        if conversation is not None:
            data["conversation"] = check_name(conversation, "conversation")
        if timestamp is not None:
            data["timestamp"] = from_us(start_us(timestamp))
        if origin is not None:
            data["origin"] = origin
        if metadata is not None and check_metadata(metadata):
            data["metadata"] = metadata
        return PendingWrite(self._draft(MESSAGE, MESSAGE_PREFIX, data, sources=sources, numbered=True))

    def copy(
        self, entry: Entry, valid_from: When | None, *, grade: str | None = None, expect: int | None = None
    ) -> PendingWrite:
        """Return a put that repeats an entry and cites it. The copy of a summary also cites the same messages."""
        attributes = attributes_of(entry).changed(grade=grade or entry.grade)
        sources = (entry.seq, *(entry.sources if entry.kind == SUMMARY else ()))
        return self.put(
            entry.key,
            entry.value,
            attributes,
            expect=expect,
            valid_from=valid_from,
            valid_until=entry.valid_until,
            sources=sources,
        )

    def retraction(self, key: str, seqs: Sequence[int], *, ends: bool) -> PendingWrite:
        """Return an event that retracts earlier ones of a key. `ends` says whether the key's current value goes."""
        data = {"retracts": seqs, "ends": ends}
        return PendingWrite(self.with_reason(None, seqs)._draft(RETRACTION, key, data, from_us(EARLIEST_US)))

    def event(self, event_type: str, key: str, data: dict[str, Any]) -> PendingWrite:
        return PendingWrite(self._draft(event_type, key, data))

    def system_event(self, event_type: str, data: dict[str, Any]) -> PendingWrite:
        """Return a system event, under the reserved key of its type."""
        return self.event(event_type, system_events.key_of(event_type), data)

    def _draft(
        self,
        event_type: str,
        key: str,
        data: Any,
        valid_from: When | None = None,
        sources: Sequence[int] = (),
        numbered: bool = False,
        idempotency_key: str | None = None,
    ) -> Draft:
        causes = self.causes
        if self.exposures and event_type in TYPES:
            named = {*causes, *sources}
            if exposures := [seq for seq in self.exposures if seq not in named]:
                causes, data = (*causes, *exposures), (data or {}) | {self.exposure_kind: len(exposures)}
        event = NewEvent(
            type=event_type,
            version=version_for(event_type, data),
            namespace=self.namespace,
            key=key,
            data=data,
            actor=self.actor,
            run=self.run,
            reason=self.reason,
            causes=causes,
            valid_from=valid_from,
            sources=sources,
        )
        return draft_event(event, numbered=numbered, idempotency_key=idempotency_key)

    def _expecting(self, key: str, expect: int | None) -> list[WriteCondition]:
        if expect is None:
            return []
        check_expected_seq(expect)

        def is_as_expected(txn: ReadTxn, now: Point) -> bool:
            entry = current_entry(txn.key(self.namespace, key), now, include_expired=True)
            actual = entry.seq if entry and not entry.expired else 0
            if actual != expect:
                found = "only an expired one, which counts as none" if entry and entry.expired else _describe(actual)
                raise ConflictError(
                    f"Expected {key!r} in namespace {self.namespace!r} to have {_describe(expect)}, but it has "
                    f"{found}. Read it again and retry."
                )
            return True

        return [is_as_expected]


def make_writer(
    namespace: str, actor: str | None, run: str | None, reason: str | None, causes: Causes = ()
) -> EntryWriter:
    """Return a writer, having checked its names, so that a bad one is refused before the first write."""
    return EntryWriter(
        check_writable_namespace(namespace),
        None if actor is None else check_name(actor, "actor"),
        None if run is None else check_name(run, "run"),
        None if reason is None else check_text(reason, "reason"),
        () if causes == () else check_causes(causes),
    )


def put_data(
    key: str, value: Any, attributes: Attributes, valid_from: When | None, valid_until: When | None, undated: bool
) -> dict[str, Any]:
    """Check the key, the value and the interval of a put, and return its event's data."""
    if is_message_key(_check_key(key)):
        raise InvalidInputError(f"Keys like {key!r} belong to messages, which can be deleted but not changed.")
    if attributes.probe is not None and value is not None:
        raise InvalidInputError("An entry with a probe stores no value: pass None, and the probe will give it.")
    data = {"value": to_plain(value)}
    if attributes is not DEFAULT_ATTRIBUTES:
        data |= attributes.as_data()
    if undated and valid_from is not None:
        data["undated"] = True
    if valid_until is not None:
        until_us = start_us(valid_until)
        data["valid_until"] = from_us(until_us)
        if valid_from is not None:
            _require_interval(start_us(valid_from), until_us)
    return data


def attributes_of(entry: Entry) -> Attributes:
    """Return an entry's attributes, for writing it again."""
    return Attributes(
        entry.kind,
        str(entry.stratum),
        str(entry.grade),
        entry.weight,
        entry.probe,
        expires_at=entry.expires_at,
        conversation=entry.conversation,
        origin=entry.origin,
        metadata=entry.metadata,
        embed=entry.embed,
        item=entry.item,
    )


def build_put(
    log: Log,
    writer: EntryWriter,
    key: str,
    value: Any,
    kind: str | None,
    stratum: str | None,
    grade: str,
    weight: float | None,
    ttl: Ttl | None,
    probe: str | None,
    expect: int | None,
    valid_from: When | None,
    valid_until: When | None,
    metadata: dict[str, Any] | None,
) -> PendingWrite:
    """Return the write for the arguments of `Memory.put`."""
    if (kind, stratum, grade, weight, ttl, probe, metadata) == _NO_ATTRIBUTES:  # the usual put
        put = writer.put(key, value, DEFAULT_ATTRIBUTES, expect=expect, valid_from=valid_from, valid_until=valid_until)
        return PendingWrite(put.draft, put.conditions, _INHERITS_ALL)
    attributes = Attributes(
        FACT if kind is None else kind,
        LEARNING if stratum is None else stratum,
        grade,
        weight,
        probe,
        metadata=metadata,
    )
    attributes = with_ttl(attributes, ttl, log, writer.namespace)
    write = writer.put(key, value, attributes, expect=expect, valid_from=valid_from, valid_until=valid_until)
    given = ("kind", kind), ("stratum", stratum), ("weight", weight), ("ttl_us", ttl), ("metadata", metadata)
    return write.inheriting([name for name, attribute in given if attribute is None], may_override=True)


def with_ttl(attributes: Attributes, ttl: Ttl | None, log: Log, namespace: str) -> Attributes:
    """Return the attributes with the caller's TTL, or else with the one that is set for their stratum now."""
    if ttl is not None:
        ttl_us = ttl_to_us(ttl)
    elif attributes.stratum in SHORT_LIVED_STRATA:
        ttl_us = default_ttl_us(log.view().read(settings_at, namespace, MAX_SEQ), attributes.stratum)
    else:
        return attributes
    return attributes.changed(ttl_us=ttl_us)


def compose_message(content: Any, **fields: Any) -> dict[str, Any]:
    """Return a chat message from its content and its other fields, or from a whole message, left as it is."""
    given = {name: value for name, value in fields.items() if value is not None}
    for name, what in (("role", "role"), ("name", "author"), ("tool_call_id", "tool_call_id")):
        if name in given:
            check_name(given[name], what)
    if type(content) is dict:
        if not content:
            raise InvalidInputError("A dict is taken as the whole message, and this one is empty.")
        if clash := [name for name in given if content.get(name, given[name]) != given[name]]:
            raise InvalidInputError(f"The message has a {clash[0]!r} already, and another one was passed with it.")
        return content | given
    if content is not None and not isinstance(content, str | list | tuple):
        raise InvalidInputError(
            f"A message's content is text, a list of parts or None, not {type(content).__name__}. "
            "A whole message is passed as a dict."
        )
    return {"role": "user", "content": content} | given


def _check_key(key: str) -> str:
    if check_name(key, "key").startswith(RESERVED_KEY_PREFIX):
        raise InvalidInputError(f"The key {key!r} is reserved, as are all that begin {RESERVED_KEY_PREFIX!r}.")
    return require_own_key(key)


def _describe(seq: int) -> str:
    return f"the entry with seq {seq}" if seq else "no entry"


def _require_interval(from_us: int, until_us: int) -> bool:
    if until_us <= from_us:
        raise InvalidInputError(
            f"valid_until ({format_us(until_us)}) must be after valid_from ({format_us(from_us)}), "
            "which by default is now."
        )
    return True
