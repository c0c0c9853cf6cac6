"""What a put takes over from the version that it replaces, and whether a back-dated put overrides that version.

Both are decided inside the write transaction and recorded in the event, so a replay decides nothing.
"""

from collections.abc import Collection, Iterable
from datetime import datetime
from itertools import chain
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.events import Event
from eventstore.format.records import Body
from eventstore.log.drafts import Draft, draft_body
from eventstore.log.lineage import READ, SHOWN
from eventstore.log.points import Point
from eventstore.log.txn import ReadTxn
from eventstore.projections.entries import resolve
from eventstore.projections.entries.attributes import ANCHOR, SHORT_LIVED_STRATA, SUMMARY
from eventstore.projections.entries.creation import created_at, recorded_creation
from eventstore.projections.entries.reader import apply_expiry
from eventstore.projections.entries.schema import DELETE, PUT, RETRACTION, entry_of, is_undated, version_for
from eventstore.projections.entries.settings import default_ttl_us, settings_at
from eventstore.projections.entries.writer import INHERITED, Replacement
from eventstore.util.times import EARLIEST_US, LATEST_US, from_us, to_us

# A version that has ended took over the same attributes, so a put need not step over all of them to find those.
_MAX_ENDED_VERSIONS = 8

_KEPT_FIELDS = ("embed", "item")  # Only the put of a LangGraph item can change these.

_Name = tuple[str, str]  # a namespace and a key
_Version = Event | Body  # in the log, or earlier in the same batch


class BatchState:
    """Tracks the memory as each put of a batch finds it: the log, and the writes before it in the batch.

    `drafts` are the writes so far, as they are to be appended. `overrides` are the positions of those that need a
    pointer.
    """

    def __init__(self, txn: ReadTxn, now: Point) -> None:
        self.drafts: list[Draft] = []
        self.overrides: list[int] = []
        self._txn, self._now = txn, now
        self._pending: dict[_Name, list[Body]] = {}  # those of each key's puts since its last delete that can matter
        self._deleted: set[_Name] = set()
        self._overridden: set[_Name] = set()  # the keys with no undated put since an overriding one

    @property
    def has_deletes(self) -> bool:
        return bool(self._deleted)

    def add(self, draft: Draft, replacement: Replacement | None) -> None:
        """Add the batch's next write, with what it takes over from the version that it replaces."""
        body = draft.body
        name = body.namespace, str(body.key)
        if body.type == DELETE:
            self._deleted.add(name)
            self._pending.pop(name, None)
        elif body.type == PUT and not draft.numbered:
            if replacement:
                stored = (
                    None
                    if name in self._deleted
                    else resolve.current(self._txn.key(*name), self._now, _MAX_ENDED_VERSIONS)
                )
                previous = self._replaced(name, body, stored)
                has_attributes = previous and len(previous.data) > 1
                fields = self._inherited(body, previous, replacement.omitted) if previous and has_attributes else {}
                if previous and replacement.is_item:
                    fields["item"] = body.data.get("item", {}) | {"created_at": self._created_at(name, previous)}
                elif previous and has_attributes:
                    fields |= {
                        each: previous.data[each]
                        for each in _KEPT_FIELDS
                        if each in previous.data and each not in body.data
                    }
                if replacement.may_override and body.valid_from and self._overrides(name, body):
                    fields["overrides"] = True
                draft = _with_fields(draft, fields, previous) if fields else draft
            if self._overridden and is_undated(body):
                self._overridden.discard(name)
            self._remember(name, draft.body)
        self.drafts.append(draft)

    def _remember(self, name: _Name, body: Body) -> None:
        """Keep one put of each sort for a key, the one that begins last, so that a large batch takes linear time."""
        if name not in self._pending:
            self._pending[name] = [body]
        elif resolve.lasts_past(body.data, self._now.time_us):
            pending = self._pending[name]
            rival = next((each for each in pending if self._sort_of(each) == self._sort_of(body)), None)
            if rival is None or self._start_us(rival) <= self._start_us(body):
                pending[:] = [*(each for each in pending if each is not rival), body]

    def _sort_of(self, body: Body) -> tuple[bool, ...]:
        is_future = self._start_us(body) > self._now.time_us
        return is_future, body.valid_from is None, "undated" in body.data, "valid_until" in body.data

    def _replaced(self, name: _Name, body: Body, current: Event | None) -> _Version | None:
        """Return the version that a put replaces: the one that holds when it begins, or else the current one."""
        if (start_us := self._start_us(body)) > self._now.time_us:
            scheduled = None
            if name not in self._deleted:
                scheduled = resolve.valid_at(self._txn.key(*name), self._now, start_us, self._now.seq)
            if found := self._winner(name, scheduled, start_us):
                return found
        return self._winner(name, current, self._now.time_us)

    def _winner(self, name: _Name, stored: Event | None, time_us: int) -> _Version | None:
        """Return the version that holds at a time: the log's, or one from this batch. An expired one counts as none."""
        winner: _Version | None = stored
        for body in self._pending.get(name, ()):
            is_later = winner is None or "overrides" in body.data or self._start_us(body) >= self._start_us(winner)
            if is_later and self._holds(body, time_us):
                winner = body
        if stored and winner is stored and len(stored.data) > 1:  # Only one with more than a value can expire.
            return stored if apply_expiry(self._txn, stored, self._now, False) else None
        return winner

    def _inherited(self, body: Body, previous: _Version, omitted: Collection[str]) -> dict[str, Any]:
        """Return the fields that a put takes over from the version before. It raises if an anchor would expire."""
        fields = {name: previous.data[name] for name in INHERITED if name in previous.data and name in omitted}
        if body.data.get("kind") == ANCHOR and fields.get("stratum") in SHORT_LIVED_STRATA:
            del fields["stratum"]
        if fields.get("kind") == ANCHOR and ("ttl_us" in body.data or body.data.get("stratum") in SHORT_LIVED_STRATA):
            raise InvalidInputError(
                f"{body.key!r} in namespace {body.namespace!r} is an anchor, and an anchor cannot expire. "
                "To write a version that expires, give it another kind, such as fact."
            )
        if fields.get("kind") == SUMMARY and "conversation" in previous.data:
            fields["conversation"] = previous.data["conversation"]
        could_expire = "ttl_us" in previous.data or "expires_at" in previous.data
        if fields.get("stratum") in SHORT_LIVED_STRATA and "ttl_us" in omitted and could_expire:
            default_us = default_ttl_us(settings_at(self._txn, body.namespace, self._now.seq), fields["stratum"])
            if default_us is not None:
                fields["ttl_us"] = max(default_us, previous.data.get("ttl_us", 0))
        return fields

    def _created_at(self, name: _Name, previous: _Version) -> datetime:
        if recorded := recorded_creation(previous.data.get("origin"), previous.data.get("item")):
            return recorded
        if isinstance(previous, Event):
            return created_at(self._txn.key(*name), entry_of(previous))
        return from_us(self._start_us(previous))

    def _overrides(self, name: _Name, body: Body) -> bool:
        """Say whether a dated put is open-ended, and only versions without a date keep it from being current.

        A version with a later date makes it a piece of history instead, unless that one is only a temporary exception
        to the undated version. The put gets a pointer if it is the first to override one of those.
        """
        if "valid_until" in body.data:
            return False
        start_us, now_us = self._start_us(body), self._now.time_us
        pending = (each for each in reversed(self._pending.get(name, ())) if self._start_us(each) > start_us)
        later: Iterable[tuple[_Version, bool]] = ((each, False) for each in pending if self._holds(each, now_us))
        if name not in self._deleted:
            later = chain(later, resolve.later_versions(self._txn.key(*name), self._now, start_us))
        undated_us, temporary_us, needs_pointer = start_us, LATEST_US, False
        for version, is_overridden in later:
            if is_undated(version):
                undated_us = max(undated_us, self._start_us(version))
                needs_pointer |= not is_overridden
            elif "valid_until" not in version.data:
                return False
            elif version.valid_from:
                temporary_us = min(temporary_us, self._start_us(version))
        if not start_us < undated_us < temporary_us:
            return False
        if needs_pointer and name not in self._overridden:
            self.overrides.append(len(self.drafts))
        self._overridden.add(name)
        return True

    def _holds(self, body: Body, time_us: int) -> bool:
        return self._start_us(body) <= time_us and resolve.lasts_past(body.data, time_us)

    def _start_us(self, version: _Version) -> int:
        if version.valid_from:
            return to_us(version.valid_from)
        return version.time_us if isinstance(version, Event) else self._now.time_us


def override_pointer(put: Body, offset: int) -> Draft:
    """Return the event that leads a read to an overriding put, `offset` events later.

    A read meets it among the key's retractions. It would not meet the put, which is indexed by its earlier date.
    """
    data = {"retracts": [], "ends": False, "override": offset}
    body = Body(RETRACTION, put.namespace, put.key, data, version_for(RETRACTION, data), put.actor, put.run)
    return draft_body(msgspec.structs.replace(body, valid_from=from_us(EARLIEST_US)))


def as_first_decided(draft: Draft, replacement: Replacement | None, first: Event) -> Draft:
    """Give the retry of a put what was decided for its first attempt, so that the two can be compared."""
    if replacement is None or first.type != PUT:
        return draft
    decided = {*replacement.omitted, "overrides", "conversation", *_KEPT_FIELDS}
    if "stratum" not in replacement.omitted:
        decided.discard("ttl_us")
    return _with_fields(draft, {name: value for name, value in first.data.items() if name in decided}, first)


def _with_fields(draft: Draft, fields: dict[str, Any], previous: _Version | None) -> Draft:
    """Add fields to a put. If it takes a summary's place, it summarises the same messages, and cites them."""
    body, data = draft.body, draft.body.data | fields
    sources = previous.causes[: previous.source_count] if previous and fields.get("kind") == SUMMARY else ()
    for kind in data.keys() & {SHOWN, READ}:  # An exposure that becomes a source moves to the front.
        data[kind] = len(set(body.causes[len(body.causes) - data[kind] :]) - set(sources))
    return draft_body(
        msgspec.structs.replace(
            body,
            data=data,
            version=version_for(PUT, data),
            causes=tuple(dict.fromkeys((*sources, *body.causes))),
            source_count=len(sources),
        )
    )
