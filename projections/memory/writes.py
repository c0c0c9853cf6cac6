"""Turning writes to memory into events, with the conditions on which they may be appended."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from eventstore import indexes
from eventstore.backends.base import Reader
from eventstore.drafts import Draft, check_causes, check_expected_seq, draft_event
from eventstore.errors import ConflictError, InvalidInputError
from eventstore.events import Causes, NewEvent
from eventstore.log import Log
from eventstore.names import RESERVED_KEY_PREFIX, check_name, check_text, check_writable_namespace
from eventstore.points import Point
from eventstore.projections.memory import marks, resolution
from eventstore.projections.memory.entries import (
    DELETE,
    MESSAGE,
    MESSAGE_PREFIX,
    PUT,
    RETRACTION,
    Entry,
    is_message_key,
)
from eventstore.projections.memory.models import to_plain
from eventstore.projections.memory.reading import current_entry
from eventstore.projections.memory.settings import default_ttl_us, settings_at
from eventstore.projections.memory.traits import SHORT_LIVED_STRATA, SUMMARY, Traits, Ttl, ttl_to_us
from eventstore.records import MAX_SEQ
from eventstore.times import EARLIEST_US, When, format_us, from_us, start_us
from eventstore.values import check_value

# Looks at the log as it is just before the append. It raises to refuse, and returns False if nothing is to be done.
Condition = Callable[[Reader, Point], bool]


class Write(msgspec.Struct, frozen=True):
    draft: Draft
    conditions: Sequence[Condition] = ()

    def only_if(self, *conditions: Condition) -> "Write":
        return Write(self.draft, (*conditions, *self.conditions))

    def once(self, idempotency_key: str) -> "Write":
        return Write(self.draft.with_idempotency_key(idempotency_key), self.conditions)


class Writer(msgspec.Struct, frozen=True):
    """Who writes where, and what goes with each of their writes."""

    namespace: str
    actor: str | None = None
    run: str | None = None
    reason: str | None = None
    causes: tuple[int, ...] = ()

    def explained(self, reason: str | None, causes: Causes) -> "Writer":
        """Return this writer with another reason, if one is given, and more causes."""
        if reason is None and causes == ():
            return self
        all_causes = tuple(dict.fromkeys((*self.causes, *check_causes(causes))))
        return Writer(self.namespace, self.actor, self.run, self.reason if reason is None else reason, all_causes)

    def put(
        self,
        key: str,
        value: Any,
        traits: Traits,
        *,
        expect: int | None = None,
        valid_from: When | None = None,
        valid_until: When | None = None,
        sources: Sequence[int] = (),
        numbered: bool = False,
    ) -> Write:
        if is_message_key(_check_key(key)):
            raise InvalidInputError(f"Keys like {key!r} belong to messages, which can be deleted but not changed.")
        if traits.probe is not None and value is not None:
            raise InvalidInputError("An entry with a probe stores no value: pass None, and the probe will give it.")
        data = {"value": to_plain(value), **traits.as_data()}
        conditions = self._expecting(key, expect)
        if valid_until is not None:
            until_us = start_us(valid_until)
            data["valid_until"] = from_us(until_us)
            if valid_from is None:
                conditions.append(lambda _, now: _require_interval(now.time_us, until_us))
            else:
                _require_interval(start_us(valid_from), until_us)
        return Write(self._draft(PUT, key, data, valid_from, sources, numbered), conditions)

    def delete(
        self, key: str, expect: int | None = None, *, only_if_present: bool = False, deleted_as: str | None = None
    ) -> Write:
        conditions = self._expecting(_check_key(key), expect)
        if only_if_present:
            slot = indexes.slot_of(self.namespace, key)
            conditions.append(
                lambda reader, now: (
                    current_entry(reader, slot, now, include_expired=True) is not None
                    or resolution.has_value_to_come(reader, slot, now)
                )
            )
        return Write(self._draft(DELETE, key, deleted_as and {"as": deleted_as}), conditions)

    def message(
        self,
        message: dict[str, Any],
        conversation: str | None,
        timestamp: When | None,
        origin: dict[str, Any] | None = None,
        sources: Sequence[int] = (),
    ) -> Write:
        check_value(message, "message")
        data: dict[str, Any] = {"message": message}
        if conversation is not None:
            data["conversation"] = check_name(conversation, "conversation")
        if timestamp is not None:
            data["timestamp"] = from_us(start_us(timestamp))
        if origin is not None:
            data["origin"] = origin
        return Write(self._draft(MESSAGE, MESSAGE_PREFIX, data, sources=sources, numbered=True))

    def copy(
        self, entry: Entry, valid_from: When | None, *, grade: str | None = None, expect: int | None = None
    ) -> Write:
        """Write an entry again, citing it. The copy of a summary stands for the same messages."""
        traits = traits_of(entry).changed(grade=grade or entry.grade)
        sources = (entry.seq, *(entry.sources if entry.kind == SUMMARY else ()))
        return self.put(
            entry.key,
            entry.value,
            traits,
            expect=expect,
            valid_from=valid_from,
            valid_until=entry.valid_until,
            sources=sources,
        )

    def retraction(self, key: str, seqs: Sequence[int], *, ends: bool) -> Write:
        data = {"retracts": seqs, "ends": ends}
        return Write(self.explained(None, seqs)._draft(RETRACTION, key, data, from_us(EARLIEST_US)))

    def event(self, event_type: str, key: str, data: dict[str, Any]) -> Write:
        return Write(self._draft(event_type, key, data))

    def mark(self, mark: str, data: dict[str, Any]) -> Write:
        return self.event(mark, marks.key_of(mark), data)

    def _draft(
        self,
        event_type: str,
        key: str,
        data: Any,
        valid_from: When | None = None,
        sources: Sequence[int] = (),
        numbered: bool = False,
    ) -> Draft:
        event = NewEvent(
            type=event_type,
            namespace=self.namespace,
            key=key,
            data=data,
            actor=self.actor,
            run=self.run,
            reason=self.reason,
            causes=self.causes,
            valid_from=valid_from,
            sources=sources,
        )
        return draft_event(event, numbered=numbered)

    def _expecting(self, key: str, expect: int | None) -> list[Condition]:
        if expect is None:
            return []
        check_expected_seq(expect)

        def is_as_expected(reader: Reader, now: Point) -> bool:
            entry = current_entry(reader, indexes.slot_of(self.namespace, key), now, include_expired=True)
            actual = entry.seq if entry and not entry.expired else 0
            if actual != expect:
                found = "only an expired one, which counts as none" if entry and entry.expired else _describe(actual)
                raise ConflictError(
                    f"Expected {key!r} in namespace {self.namespace!r} to have {_describe(expect)}, but it has "
                    f"{found}. Read it again and retry."
                )
            return True

        return [is_as_expected]


def make_writer(namespace: str, actor: str | None, run: str | None, reason: str | None, causes: Causes = ()) -> Writer:
    """Return a writer, or refuse it now rather than at its first write."""
    return Writer(
        check_writable_namespace(namespace),
        None if actor is None else check_name(actor, "actor"),
        None if run is None else check_name(run, "run"),
        None if reason is None else check_text(reason, "reason"),
        () if causes == () else check_causes(causes),
    )


def traits_of(entry: Entry) -> Traits:
    return Traits(
        entry.kind,
        str(entry.stratum),
        str(entry.grade),
        entry.weight,
        entry.probe,
        expires_at=entry.expires_at,
        conversation=entry.conversation,
        origin=entry.origin,
    )


def with_ttl(traits: Traits, ttl: Ttl | None, log: Log, namespace: str) -> Traits:
    """Give the traits the caller's TTL, or else the one that is set for their stratum now. The event records it."""
    if ttl is not None:
        ttl_us = ttl_to_us(ttl)
    elif traits.stratum in SHORT_LIVED_STRATA:
        ttl_us = default_ttl_us(log.refresh().read(settings_at, namespace, MAX_SEQ), traits.stratum)
    else:
        return traits
    return traits.changed(ttl_us=ttl_us)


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
    return key


def _describe(seq: int) -> str:
    return f"the entry with seq {seq}" if seq else "no entry"


def _require_interval(from_us: int, until_us: int) -> bool:
    if until_us <= from_us:
        raise InvalidInputError(
            f"valid_until ({format_us(until_us)}) must be after valid_from ({format_us(from_us)}), "
            "which by default is now."
        )
    return True
