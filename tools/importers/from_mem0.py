"""What mem0's `get_all` and `history` return. A memory is the key `mem0/ID`, and each of its texts a version.

A delete here holds only from when it is written. So for mem0's earlier deletion, the versions get its time as their
valid_until, and the delete follows them. A version that was imported before its end or its metadata were known is
retracted and written again, which a revert of this import undoes like any other write.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from eventstore.errors import InvalidInputError
from eventstore.names import check_name
from eventstore.projections.memory.entries import PUT, entry_of
from eventstore.projections.memory.traits import Traits, check_choice
from eventstore.projections.memory.writes import Write
from eventstore.times import EARLIEST_US, end_us, format_us, from_us, to_us
from eventstore.tools.formats import MEM0
from eventstore.tools.importers.batching import ADDED, PRESENT, Step
from eventstore.tools.importers.checking import BadRecords, listed, shaped, time_of, what_it_has
from eventstore.tools.importers.keyed import OVERTAKEN, KeyedSource, Target, Version, is_imported
from eventstore.tools.importers.scratch import Scratch
from eventstore.tools.text_input import Record
from eventstore.tools.wording import count
from eventstore.values import check_value

KEY_PREFIX = "mem0/"

_ADD, _UPDATE, _DELETE = _EVENTS = ("ADD", "UPDATE", "DELETE")
_DEFAULT_TOP_K = 20
_OTHERS = "of other users"
_INSTANT = timedelta(microseconds=1)
_NOT_KEPT = frozenset(  # These are in the entry already, or follow from it.
    ("id", "memory_id", "memory", "old_memory", "new_memory", "event", "is_deleted", "hash", "created_at", "updated_at")
)


class _Memory(msgspec.Struct):
    id: str | int
    memory: str
    user_id: str | int | None = None
    expiration_date: str | None = None


class _Change(msgspec.Struct):
    memory_id: str | int
    event: str
    new_memory: str | None = None


def looks_like(value: Any) -> bool:
    fields = set(value) if type(value) is dict else set()
    return _is_page(value) or fields >= {"id", "memory"} or fields >= {"memory_id", "event"}


class Mem0Source(KeyedSource):
    """With `user`, only that user's memories are taken. Without, the file may have only one user's.

    Among the versions that wait, a deletion has the value None, and a change whose time is unknown has only an
    earliest time, as its valid_until.
    """

    format = MEM0

    def __init__(self, records: Iterable[Record], bad: BadRecords, database: Scratch, user: str | None) -> None:
        self._user = None if user is None else check_name(user, "user")
        self._users: set[str] = set()
        self._seen = Counter[str]()
        self._has_relations = False
        super().__init__(bad.sift(self._unwrapped(records), self._version), bad, database)
        if user is None and len(self._users) > 1:
            raise InvalidInputError(
                f"It mixes the memories of {len(self._users):,} users: {listed(self._users)}. "
                "Import each into a namespace of their own, with --user."
            )
        if user is not None and self._users and user not in self._users:
            raise InvalidInputError(f"It has no memory of the user {user!r}, only of {listed(self._users)}.")

    def rank(self, version: Version) -> int:
        return 0  # A change without a time is placed by the row before it, so the file's order must last until then.

    def steps_for(self, target: Target, versions: Iterable[Version], count: int) -> Iterator[Step]:
        rows, stored = list(versions), _stored(target)
        if self._user is not None and not any(_user_of(each) == self._user for each in (*rows, *stored.values())):
            yield Step([_OTHERS] * count)
            return
        deletion = next((row for row in rows if row.value is None), None)
        plan = _Plan(self, target, stored, deletion)
        plan.add(_in_order(row for row in rows if row.value is not None))
        yield plan.step(count)

    def notes(self, outcomes: Counter[str]) -> list[str]:
        notes, seen = super().notes(outcomes), self._seen
        if seen["memories"] == _DEFAULT_TOP_K:
            notes.append(
                f"The file has exactly {_DEFAULT_TOP_K} memories, which is all that get_all returns by default. "
                "If there are more, call it with a higher top_k, and import again."
            )
        if outcomes[_OTHERS]:
            notes.append(f"Left out {count(outcomes[_OTHERS], 'record')} of memories not known to be {self._user}'s.")
        if self._user is None and not self._users and seen[_ADD] > 1:
            notes.append(
                f"The history of these {seen[_ADD]:,} memories names no user. If they are of several, revert this, "
                "and import first get_all and then the history with --user."
            )
        if seen["untimed"]:
            notes.append(
                f"Found no updated_at in {count(seen['untimed'], 'change')}. Such an update holds from just after "
                "the version before it, and such a deletion from now."
            )
        return notes + ["Left out the relations of mem0's graph."] * self._has_relations

    def _unwrapped(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            if type(record.value) is list:  # one memory's history, among those of others
                record = Record(record.place, {"results": record.value})
            if _is_page(record.value):
                self._has_relations |= bool(record.value.get("relations"))
                yield from record.items("results")
            else:
                yield record

    def _version(self, record: Record) -> Version:
        fields = record.value
        if type(fields) is not dict or not fields.keys() & {"memory", "memory_id"}:
            raise InvalidInputError(f"A memory needs a 'memory', and a change a 'memory_id'. {what_it_has(fields)}")
        origin = {name: value for name, value in fields.items() if name not in _NOT_KEPT and value is not None}
        check_value(origin, "the memory")
        traits = Traits(origin={"format": MEM0, "fields": origin})
        born, changed = time_of(fields.get("created_at")), time_of(fields.get("updated_at"))
        if "memory" in fields:
            version = self._of_memory(shaped(fields, _Memory), changed or born, traits)
        else:
            version = self._of_change(shaped(fields, _Change), born, changed, traits)
        if (user := _user_of(version)) is not None:
            self._users.add(user)
        return version

    def _of_memory(self, memory: _Memory, time: datetime | None, traits: Traits) -> Version:
        if memory.expiration_date:
            traits = traits.changed(expires_at=from_us(end_us(memory.expiration_date, EARLIEST_US)))
        version = Version(_key(memory.id), memory.memory, time, None, traits).checked()
        self._seen["memories"] += 1
        return version

    def _of_change(self, change: _Change, born: datetime | None, changed: datetime | None, traits: Traits) -> Version:
        event = check_choice(change.event.upper(), _EVENTS, "event")
        if event != _DELETE and change.new_memory is None:
            raise InvalidInputError(f"The {event} has no 'new_memory'.")
        time = (changed or born) if event == _ADD else changed
        version = Version(_key(change.memory_id), None if event == _DELETE else change.new_memory, time, None, traits)
        version.checked()
        self._seen.update([event] if time else [event, "untimed"])
        return version if time else replace(version, valid_until=born)


class _Plan:
    """The writes for one memory. `stored` has its imported versions, by seq."""

    def __init__(
        self, source: KeyedSource, target: Target, stored: dict[int, Version], deletion: Version | None
    ) -> None:
        self._source, self._target, self._stored = source, target, stored
        self._outcomes: list[str] = []
        self._wanted: dict[int, Version] = dict(stored)
        self._new: list[Version] = []
        self._deletion = deletion if deletion and self._takes_deletion() else None

    def add(self, versions: Iterable[Version]) -> None:
        past = self._target.past
        for version in versions:
            earlier, _ = self._target.imported_as(self._name(version))
            if earlier:
                if earlier in self._wanted and past.deleted_us is None and not past.is_edited_since:
                    self._wanted[earlier] = _joined(self._wanted[earlier], version)
            elif self._target.has_overtaken(version.valid_from):
                self._outcomes.append(OVERTAKEN)
            else:
                self._outcomes.append(ADDED)
                self._new.append(version)

    def step(self, count: int) -> Step:
        """All of the `count` records that were neither added nor overtaken are present."""
        end = self._deletion.valid_from if self._deletion else None
        wanted = {seq: _ended(version, end) for seq, version in self._wanted.items()}
        anew = {seq: version for seq, version in wanted.items() if version != self._stored[seq]}
        versions = sorted((*anew.values(), *(_ended(version, end) for version in self._new)), key=_start_us)
        writes = [self._once(version, version.write(self._target.writer)) for version in versions]
        if self._deletion:
            writer = self._target.writer
            reason = writer.reason or (f"deleted in mem0 at {format_us(to_us(end))}" if end else None)
            writes.append(self._once(self._deletion, writer.explained(reason, ()).delete(self._target.key)))
        outcomes = self._outcomes + [PRESENT] * (count - len(self._outcomes))
        return Step(outcomes, self._target.guarded(writes, anew) if writes else ())

    def _takes_deletion(self) -> bool:
        if self._target.imported_as(self._source.name_for(self._target.key))[0]:
            return False
        self._outcomes.append(OVERTAKEN if self._target.past.is_edited_since else ADDED)
        return not self._target.past.is_edited_since

    def _name(self, version: Version) -> str:
        content = () if version.value is None else (version.value, version.valid_from)
        return self._source.name_for(version.key, *content)

    def _once(self, version: Version, write: Write) -> Write:
        return write.once(self._target.imported_as(self._name(version))[1])


def _is_page(value: Any) -> bool:
    return type(value) is dict and type(value.get("results")) is list


def _key(memory_id: str | int) -> str:
    return KEY_PREFIX + check_name(str(memory_id), "memory's id")


def _fields_of(version: Version) -> dict[str, Any]:
    fields: dict[str, Any] = (version.traits.origin or {}).get("fields", {})
    return fields


def _user_of(version: Version) -> str | None:
    user = _fields_of(version).get("user_id")
    return None if user is None else str(user)


def _start_us(version: Version) -> float:
    return to_us(version.valid_from) if version.valid_from else float("inf")


def _stored(target: Target) -> dict[int, Version]:
    entries = (entry_of(event) for event in target.events() if event.type == PUT and is_imported(event))
    return {
        entry.seq: Version(
            entry.key,
            entry.value,
            entry.stated_from,
            entry.valid_until,
            Traits(expires_at=entry.expires_at, origin=entry.origin),
        )
        for entry in entries
    }


def _in_order(rows: Iterable[Version]) -> list[Version]:
    """Give each version its time, and make one of those that both get_all and the history have."""
    versions: dict[tuple[str, datetime | None], Version] = {}
    latest = None
    for row in rows:
        if row.valid_from is None:
            earliest = latest or row.valid_until
            row = replace(row, valid_from=earliest and earliest + _INSTANT, valid_until=None)
        latest, identity = row.valid_from, (row.value, row.valid_from)
        versions[identity] = _joined(versions[identity], row) if identity in versions else row
    return sorted(versions.values(), key=_start_us)


def _joined(version: Version, other: Version) -> Version:
    """Return the version with what only the other has: the history lacks the user and the metadata."""
    origin = {"format": MEM0, "fields": _fields_of(other) | _fields_of(version)}
    return replace(
        version, traits=Traits(expires_at=version.traits.expires_at or other.traits.expires_at, origin=origin)
    )


def _ended(version: Version, end: datetime | None) -> Version:
    if end is None or version.valid_from is None:
        return version
    return replace(version, valid_until=max(end, version.valid_from + _INSTANT))
