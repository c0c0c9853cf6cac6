"""Validating and encoding the events that a caller wants to append, before any lock is taken."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.events import NewEvent
from eventstore.format.records import MAX_SEQ, Body, decode_body, encode_body
from eventstore.format.validate import (
    MAX_EVENT_BYTES,
    TOO_LARGE,
    check_name,
    check_namespace,
    check_text,
    check_value,
    check_writable_namespace,
    check_writable_type,
)
from eventstore.util.times import When, from_us, start_us

Expectations = Mapping[tuple[str, str | None], int]

SEQ_DIGITS = 12

_IMMUTABLE_TYPES = frozenset({str, bytes, int, float, bool, type(None)})


class Draft(msgspec.Struct, frozen=True, gc=False):
    """A validated and encoded event that has no seq, time or hash yet.

    `body` is what readers will get from `encoded`, even if the caller later changes its objects. A
    `numbered` draft gets its own seq appended to its key, which makes keys unique and sorts them in log order.
    """

    body: Body
    encoded: bytes
    numbered: bool = False

    def numbered_as(self, seq: int) -> "Draft":
        return draft_body(msgspec.structs.replace(self.body, key=numbered_key(self.body.key or "", seq)))

    def with_idempotency_key(self, key: str) -> "Draft":
        body = msgspec.structs.replace(self.body, idempotency_key=check_name(key, "idempotency key"))
        return draft_body(body, self.numbered)


def numbered_key(prefix: str, seq: int) -> str:
    return f"{prefix}{seq:0{SEQ_DIGITS}}"


def draft_events(events: Iterable[NewEvent]) -> list[Draft]:
    """Validate and encode a user's events, which may not use the reserved types and namespaces."""
    if not isinstance(events, Iterable):
        raise InvalidInputError(f"append takes a list of NewEvent, not {type(events).__name__}.")
    drafts: list[Draft] = []
    allowed: tuple[str, str] | None = None  # Neighbours mostly share their type and namespace.
    for event in events:
        try:
            if not isinstance(event, NewEvent):
                raise InvalidInputError(f"append takes a list of NewEvent, and got a {type(event).__name__}.")
            if not allowed or event.type is not allowed[0] or event.namespace is not allowed[1]:
                allowed = check_writable_type(event.type), check_writable_namespace(event.namespace)
            check_value(event.data, "data")
            drafts.append(draft_event(event))
        except InvalidInputError as error:
            if not drafts:
                raise
            raise InvalidInputError(f"At index {len(drafts)} of the batch: {error}") from None
    return drafts


def draft_event(event: NewEvent, *, numbered: bool = False, idempotency_key: str | None = None) -> Draft:
    """Validate and encode an event whose type, namespace and data the caller has already checked."""
    version = event.version
    if type(version) is not int or not 0 < version < 2**32:
        raise InvalidInputError(f"The version must be a whole number from 1, not {version!r:.40}.")
    causes = () if event.causes == () else check_causes(event.causes)
    sources = () if event.sources == () else tuple(dict.fromkeys(check_causes(event.sources)))
    body = Body(
        event.type,
        event.namespace,
        None if event.key is None else check_name(event.key, "key"),
        event.data,
        version,
        None if event.actor is None else check_name(event.actor, "actor"),
        None if event.run is None else check_name(event.run, "run"),
        None if event.reason is None else check_text(event.reason, "reason"),
        tuple(dict.fromkeys(sources + causes)) if sources else causes,
        None if idempotency_key is None else check_name(idempotency_key, "idempotency key"),
        None if event.valid_from is None else start_in_utc(event.valid_from),
        len(sources),
    )
    return draft_body(body, numbered)


def draft_body(body: Body, numbered: bool = False) -> Draft:
    """Encode a valid body. The caller gives it up, but may keep and change its data."""
    data = body.data
    if is_flat := type(data) is dict and _IMMUTABLE_TYPES.issuperset(map(type, data.values())):
        body.data = data.copy()  # That equals the decoded data, and is much faster to make.
    encoded = encode_body(body)
    if len(encoded) > MAX_EVENT_BYTES:
        raise InvalidInputError(f"The event takes {len(encoded):,} bytes, {TOO_LARGE}.")
    return Draft(body if is_flat else decode_body(encoded), encoded, numbered)


def start_in_utc(when: When) -> datetime:
    """Return the instant that `when` names, as it is stored."""
    return when if type(when) is datetime and when.tzinfo is UTC else from_us(start_us(when))


def check_causes(causes: Any) -> tuple[int, ...]:
    """Return the seqs of causes that were given as numbers, events or entries."""
    if isinstance(causes, str | bytes) or not isinstance(causes, Iterable):
        raise InvalidInputError(f"causes must be a list of seqs, not {type(causes).__name__}.")
    seqs: tuple[Any, ...] = tuple(getattr(cause, "seq", cause) for cause in causes)
    for seq in seqs:
        if type(seq) is not int or not 0 < abs(seq) < 2**63:
            raise InvalidInputError(f"A cause must be the seq of an earlier event, not {seq!r:.40}.")
    return seqs


def check_expected_seq(seq: object) -> int:
    if type(seq) is not int or not 0 <= seq <= MAX_SEQ:
        raise InvalidInputError(f"expect takes a seq, or 0 for none, not {seq!r:.40}.")
    return seq


def check_expectations(expect: Expectations) -> Expectations:
    if not isinstance(expect, Mapping) or any(type(subject) is not tuple or len(subject) != 2 for subject in expect):
        raise InvalidInputError("expect must look like {(namespace, key): seq}, with None for any key.")
    return {
        (check_namespace(namespace), None if key is None else check_name(key, "key")): check_expected_seq(seq)
        for (namespace, key), seq in expect.items()
    }
