"""Bearer tokens. They are recorded in the log, so all servers of a store share them, and see a revocation at once.

A token is 256 random bits, and only its BLAKE3 hash is stored. Its id is the start of that hash, and is the key of its
events. It works only under the log id at which it was made, so not in a fork. Nor does it work while a later event is
lost, since that may have been its revocation.
"""

import heapq
import hmac
import re
import secrets
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

import msgspec
from blake3 import blake3

from eventstore.errors import InvalidInputError, NotFoundError
from eventstore.format.events import BOOKKEEPING_NAMESPACE, LOST, Event, NewEvent
from eventstore.format.scope import check_scope
from eventstore.format.validate import check_name, check_writable_namespace
from eventstore.log.drafts import draft_event
from eventstore.log.tombstones import REPAIR
from eventstore.log.txn import ReadTxn
from eventstore.log.view import LogView
from eventstore.projections.entries.attributes import check_choice
from eventstore.projections.entries.schema import newer_format_error
from eventstore.store import EventStore, log_of
from eventstore.util.times import When, end_us, format_us, from_us, to_us

TOKEN_NAMESPACE = ".tokens"
CREATION, REVOCATION = "eventstore.token", "eventstore.revocation"
READ, WRITE, AUDIT, ADMIN = RIGHTS = ("read", "write", "audit", "admin")

_TEXT = re.compile(r"es_[0-9a-f]{64}")
_ID_BYTES = 8


class Token(msgspec.Struct, frozen=True):
    """What is known of a token. Its `name` is the actor of its writes, and its `id` is not secret.

    It reaches `namespaces` and those under them, or if that is None, all. Its `status` is "void" in a fork, and
    after the accepted loss of a later event, which may have been its revocation.
    """

    id: str
    name: str
    namespaces: list[str] | None
    rights: list[str]
    created_at: datetime
    expires_at: datetime | None
    status: Literal["active", "expired", "revoked", "void"]


def create_token(
    store: EventStore,
    name: str,
    namespaces: Sequence[str] | None,
    *,
    rights: Sequence[str] = (READ, WRITE),
    expires_at: When | None = None,
    actor: str | None = None,
    run: str | None = None,
    reason: str | None = None,
) -> tuple[str, Token]:
    """Make a token for the server, and return its secret text, which is not kept, and its description.

    `namespaces` are prefixes, and None means all. `rights` are among "read", "write", "audit" and "admin", and none
    implies another. Several tokens may have one name, so that a new one can overlap with the one that it replaces.
    """
    log = log_of(store)
    view = log.view(fresh=True)
    prefixes = check_scope(namespaces).prefixes
    if not isinstance(rights, list | tuple) or not rights:
        raise InvalidInputError(f"rights must be a list with some of {', '.join(RIGHTS)}.")
    granted = {check_choice(right, RIGHTS, "right") for right in rights}
    text = f"es_{secrets.token_hex(32)}"
    digest = _digest(text)
    data = {
        "name": check_name(name, "token's name"),
        "namespaces": None if prefixes is None else list(map(check_writable_namespace, prefixes)),
        "rights": [right for right in RIGHTS if right in granted],
        "expires_at": None if expires_at is None else _future_time(expires_at, view.clock_us()),
        "digest": digest,
        "log_id": view.log_id,
    }
    event = NewEvent(
        type=CREATION, namespace=TOKEN_NAMESPACE, key=_id_of(digest), data=data, actor=actor, run=run, reason=reason
    )
    return text, _token_of(view, log.append([draft_event(event)])[0], 0)


def list_tokens(store: EventStore) -> list[Token]:
    """Return every token that was made, oldest first."""
    view = log_of(store).view(fresh=True)
    events = list(view.events_in(TOKEN_NAMESPACE, 0, view.seq(), below=False))
    revoked = {event.key for event in events if event.type == REVOCATION}
    lost = _last_lost_seq(view)
    return [_token_of(view, each, lost, is_revoked=each.key in revoked) for each in events if each.type == CREATION]


def revoke_token(
    store: EventStore, which: str, *, actor: str | None = None, run: str | None = None, reason: str | None = None
) -> list[Token]:
    """Revoke a token, given its id or its text, or all those with a name. Return them.

    No request with them succeeds after this returns, on any server of the store.
    """
    check_name(which, "token's id or name")
    wanted_id = _id_of(_digest(which)) if _TEXT.fullmatch(which) else which
    tokens = list_tokens(store)
    found = [each for each in tokens if each.id == wanted_id] or [each for each in tokens if each.name == which]
    if not found:
        raise NotFoundError("No token has that id or name. `eventstore tokens STORE` lists them.")
    events = [
        NewEvent(type=REVOCATION, namespace=TOKEN_NAMESPACE, key=each.id, actor=actor, run=run, reason=reason)
        for each in found
        if each.status != "revoked"
    ]
    log_of(store).append(list(map(draft_event, events)))
    return [msgspec.structs.replace(each, status="revoked") for each in found]


def find_token(store: EventStore, text: str) -> Token | None:
    """Return the token with this text if it is active. It allows a shared log no lag.

    Tokens that were found are kept until the next event that may concern any of them, so most calls take two seeks.
    """
    if not _TEXT.fullmatch(text):
        return None
    view, digest = log_of(store).view(fresh=True), _digest(text)
    state = view.read(_last_changes)
    known: _Known | None = view.derived.get(_Known)
    if known is None or known.state != state:
        known = view.derived[_Known] = _Known(state, _last_lost_seq(view))
    if (token := known.tokens.get(digest)) is None:
        event = view.read(_last_event, _id_of(digest))
        if event is None or event.type != CREATION or not hmac.compare_digest(event.data["digest"], digest):
            return None
        token = known.tokens[digest] = _token_of(view, event, known.last_lost_seq)
    return token if token.status == "active" and not _has_expired(token.expires_at, view) else None


class _Known(msgspec.Struct):
    """The tokens that a process has found, by digest, while the log's tokens and losses were in a `state`."""

    state: tuple[int, int]
    last_lost_seq: int
    tokens: dict[bytes, Token] = {}


def _last_changes(txn: ReadTxn) -> tuple[int, int]:
    return txn.last_seq_in(TOKEN_NAMESPACE), txn.last_seq_in(BOOKKEEPING_NAMESPACE)


def _digest(text: str) -> bytes:
    return blake3(b"eventstore token\0" + text.encode()).digest()


def _id_of(digest: bytes) -> str:
    return digest[:_ID_BYTES].hex()


def _last_event(txn: ReadTxn, token_id: str) -> Event | None:
    seq = txn.last_seq(TOKEN_NAMESPACE, token_id)
    return txn.key(TOKEN_NAMESPACE, token_id).event(seq) if seq else None


def _last_lost_seq(view: LogView) -> int:
    """Return the seq of the last event that is lost, or 0."""
    spans = [span for repair in view.audit_events(REPAIR, 0, view.seq()) for span in repair.data["lost"]]
    once_lost = heapq.merge(*(range(last, first - 1, -1) for first, last in spans), reverse=True)
    return next((seq for seq in once_lost if view.event(seq).type == LOST), 0)


def _has_expired(expires_at: datetime | None, view: LogView) -> bool:
    return expires_at is not None and to_us(expires_at) <= view.clock_us()


def _future_time(when: When, now_us: int) -> datetime:
    time_us = end_us(when, 0)  # A bare date means its end, also if it is today.
    if time_us <= now_us:
        raise InvalidInputError(f"The token would expire in the past: it is now {format_us(now_us)}.")
    return from_us(time_us)


def _token_of(view: LogView, creation: Event, last_lost_seq: int, *, is_revoked: bool = False) -> Token:
    if creation.version != 1:
        raise newer_format_error(creation)
    data, expires_at = creation.data, creation.data["expires_at"]
    status: Literal["active", "expired", "revoked", "void"] = "active"
    if is_revoked:
        status = "revoked"
    elif data["log_id"] != view.log_id or creation.seq < last_lost_seq:
        status = "void"
    elif _has_expired(expires_at, view):
        status = "expired"
    return Token(str(creation.key), data["name"], data["namespaces"], data["rights"], creation.time, expires_at, status)
