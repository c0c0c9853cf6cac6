"""Importing the results of mem0's `get_all` and `history`. A memory is the key `mem0/ID`, and each text a version."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from eventstore.errors import InvalidInputError
from eventstore.format.validate import check_name, check_value
from eventstore.projections.entries.attributes import Attributes, check_choice
from eventstore.tools.formats.mem0_merge import MemoryMerge, user_of, with_metadata
from eventstore.tools.ingest.batching import ImportStep
from eventstore.tools.ingest.key_state import KeyState
from eventstore.tools.ingest.keyed import KeyedSource, Version
from eventstore.tools.ingest.record_checks import BadRecords, convert_to, describe_value, list_names, parse_time
from eventstore.tools.present.format_names import MEM0
from eventstore.tools.present.wording import count
from eventstore.tools.textio.records import Record
from eventstore.tools.textio.temp_db import TempDb
from eventstore.util.times import EARLIEST_US, end_us, from_us

KEY_PREFIX = "mem0/"

_ADD, _UPDATE, _DELETE = _EVENTS = ("ADD", "UPDATE", "DELETE")
_DEFAULT_TOP_K = 20
_OTHERS = "of other users"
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


class _Pages:
    """Finds out whether a file has all the pages of the hosted API, each of which has `count` and `next`."""

    def __init__(self) -> None:
        self.total = 0
        self._ids: set[str] = set()
        self._has_next = self._has_last = False

    def add(self, page: dict[str, Any]) -> None:
        if type(total := page.get("count")) is int:
            self.total = max(self.total, total)
        self._has_next |= bool(page.get("next"))
        self._has_last |= "next" in page and not page["next"]
        if "count" in page or "next" in page:
            self._ids.update(str(each.get("id")) for each in page["results"] if type(each) is dict)

    def notes(self) -> list[str]:
        advice = "Save the other pages too, in one file or folder, and import that."
        if len(self._ids) < self.total:
            return [f"The export is incomplete: its pages hold {len(self._ids):,} of {self.total:,} memories. {advice}"]
        lacks_last = self._has_next and not self._has_last and not self.total
        return [f"The export is incomplete: it names a next page. {advice}"] if lacks_last else []


def looks_like(value: Any) -> bool:
    fields = set(value) if type(value) is dict else set()
    return _is_page(value) or fields >= {"id", "memory"} or fields >= {"memory_id", "event"}


class Mem0Source(KeyedSource):
    """Imports mem0's memories and changes. With `user` it takes that user's, and without it allows only one user."""

    format = MEM0
    adds_single_version_as_is = False

    def __init__(self, records: Iterable[Record], bad: BadRecords, database: TempDb, user: str | None) -> None:
        self._user = None if user is None else check_name(user, "user")
        self._users: set[str] = set()
        self._seen = Counter[str]()
        self._has_relations = False
        self._pages = _Pages()
        super().__init__(bad.convert_or_skip(self._unwrap(records), self._version), bad, database)
        if user is None and len(self._users) > 1:
            raise InvalidInputError(
                f"It mixes the memories of {len(self._users):,} users: {list_names(self._users)}. "
                "Import each into a namespace of their own, with --user."
            )
        if user is not None and self._users and user not in self._users:
            raise InvalidInputError(f"It has no memory of the user {user!r}, only of {list_names(self._users)}.")

    def rank(self, version: Version) -> int:
        return 0  # Keep the file's order: a change without a time is placed after the row before it.

    def steps_for(self, key_state: KeyState, versions: Iterable[Version], total: int) -> Iterator[ImportStep]:
        merge = MemoryMerge(key_state, list(versions))
        yield merge.step() if self._user is None or merge.is_of(self._user) else ImportStep([_OTHERS] * total)

    def notes(self, outcomes: Counter[str]) -> list[str]:
        notes, seen = super().notes(outcomes), self._seen
        notes += self._pages.notes()
        if seen["memories"] == _DEFAULT_TOP_K and not self._pages.total:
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

    def _unwrap(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            if type(record.value) is list:  # one memory's history, in a list of histories
                record = replace(record, value={"results": record.value})
            if _is_page(record.value):
                page = record.value
                if type(page["results"]) is dict:  # a page whose results are a whole result of get_all
                    record = replace(record, value=(page := page | page["results"]))
                self._has_relations |= bool(page.get("relations"))
                self._pages.add(page)
                yield from record.items("results")
            else:
                yield record

    def _version(self, record: Record) -> Version:
        fields = record.value
        if type(fields) is not dict or not fields.keys() & {"memory", "memory_id"}:
            raise InvalidInputError(f"A memory needs a 'memory', and a change a 'memory_id'. {describe_value(fields)}")
        kept = {name: value for name, value in fields.items() if name not in _NOT_KEPT and value is not None}
        attributes = Attributes(origin={"format": MEM0, "fields": kept})
        check_value(attributes.origin, "origin")
        created, changed = parse_time(fields.get("created_at")), parse_time(fields.get("updated_at"))
        if "memory" in fields:
            version = self._of_memory(convert_to(fields, _Memory), changed or created, attributes)
        else:
            version = self._of_change(convert_to(fields, _Change), created, changed, attributes)
        if (user := user_of(version)) is not None:
            self._users.add(user)
        return version

    def _of_memory(self, memory: _Memory, time: datetime | None, attributes: Attributes) -> Version:
        if memory.expiration_date:
            attributes = attributes.changed(expires_at=from_us(end_us(memory.expiration_date, EARLIEST_US)))
        version = Version(_key(memory.id), memory.memory, time, None, attributes)
        with_metadata(version).checked()
        self._seen["memories"] += 1
        return version

    def _of_change(
        self, change: _Change, created: datetime | None, changed: datetime | None, attributes: Attributes
    ) -> Version:
        event = check_choice(change.event.upper(), _EVENTS, "event")
        if event != _DELETE and change.new_memory is None:
            raise InvalidInputError(f"The {event} has no 'new_memory'.")
        time = (changed or created) if event == _ADD else changed
        version = Version(
            _key(change.memory_id), None if event == _DELETE else change.new_memory, time, None, attributes
        )
        with_metadata(version).checked()
        self._seen.update([event] if time else [event, "untimed"])
        return version if time else replace(version, valid_until=created)


def _is_page(value: Any) -> bool:
    results = value.get("results") if type(value) is dict else None
    return type(results.get("results") if type(results) is dict else results) is list


def _key(memory_id: str | int) -> str:
    return KEY_PREFIX + check_name(str(memory_id), "memory's id")
