"""Importing versions of keys: what plain facts, the MCP graph and mem0's memories have in common.

A version is named by a hash of what it says, and is imported once under that name. Versions of one key with the same
time, or with none, are known only by their order, so there the hash covers the one before as well.
"""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec

from eventstore.progress import Progress
from eventstore.projections.memory.entries import Entry, entry_of
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.traits import Traits
from eventstore.projections.memory.writes import Write, Writer, with_ttl
from eventstore.times import LATEST_US, to_us
from eventstore.tools.importers.batching import ADDED, PRESENT, BatchedSource, Step
from eventstore.tools.importers.checking import BadRecords, check_size
from eventstore.tools.importers.sources import overtaken_notes
from eventstore.tools.importers.targets import Target, is_imported, name_for
from eventstore.tools.scratch import Scratch
from eventstore.tools.wording import count
from eventstore.values import canonical

OVERTAKEN = "overtaken"
PLAIN = Traits()

_TABLE = "CREATE TABLE versions (key, time_us, encoded)"
_INDEX = "CREATE INDEX versions_by_key ON versions (key, time_us)"
_KEYS = "SELECT key, count(*) FROM versions GROUP BY key ORDER BY min(rowid)"
_TO_COME = f"SELECT count(*) FROM versions WHERE time_us > ? AND time_us < {LATEST_US}"
_TIES = "SELECT count(DISTINCT key) FROM (SELECT key FROM versions GROUP BY key, time_us HAVING count(*) > 1)"
_VERSIONS = "SELECT encoded FROM versions WHERE key = ? ORDER BY time_us, rowid"


class Version(msgspec.Struct, frozen=True, array_like=True):
    key: str
    value: Any
    valid_from: datetime | None = None
    valid_until: datetime | None = None
    traits: Traits = PLAIN

    def write(self, writer: Writer, traits: Traits | None = None) -> Write:
        traits = traits or self.traits
        return writer.put(self.key, self.value, traits, valid_from=self.valid_from, valid_until=self.valid_until)

    def checked(self) -> "Version":
        check_size(self.write(Writer("check")).draft.encoded, "entry")
        return self


_decode = msgspec.msgpack.Decoder(Version).decode


class _Waiting(msgspec.Struct, gc=False):
    """A key's versions in the scratch database. They can be gone through more than once."""

    database: Scratch
    key: str

    def __iter__(self) -> Iterator[Version]:
        return (_decode(encoded) for [encoded] in self.database.execute(_VERSIONS, [self.key]))


class _Row(msgspec.Struct, gc=False):
    """One of a key's `total` versions. If it `is_tied`, it has the time of the one before. A repeat has no name."""

    version: Version
    name: str | None
    number: int
    total: int
    is_tied: bool


class KeyedSource(BatchedSource):
    """Keys go in the order in which the file first names them, and a key's versions in the order of their times."""

    format: str

    def __init__(self, versions: Iterable[Version], bad: BadRecords, database: Scratch) -> None:
        self._database, self._run = database, database.execute
        self._to_come = 0
        self._run(_TABLE)
        rows = ((version.key, self.rank(version), msgspec.msgpack.encode(version)) for version in versions)
        self.record_count = database.executemany("INSERT INTO versions VALUES (?, ?, ?)", rows).rowcount
        if self.record_count <= 0:
            raise bad.nothing_left("records")
        self._run(_INDEX)

    def rank(self, version: Version) -> int:
        return to_us(version.valid_from) if version.valid_from else LATEST_US

    def steps(self, reading: Reading, writer: Writer, progress: Progress) -> Generator[Step, None, None]:
        [self._to_come] = self._run(_TO_COME, [reading.point.time_us]).fetchone()
        for key, total in self._run(_KEYS):
            yield from self.steps_for(Target(reading, writer, key), _Waiting(self._database, key), total)

    def steps_for(self, target: Target, versions: Iterable[Version], total: int) -> Iterator[Step]:
        """A tie is decided by log order. So a version that was erased or reverted cannot go before one that stayed."""
        ties = (row for row in self._rows(versions, total) if row.is_tied) if total > 1 and target.last_seq else ()
        last_here = {row.version.valid_from: row.number for row in ties if row.name and target.imported_as(row.name)[0]}
        for row in self._rows(versions, total):
            yield _step(target, row, is_passed=row.number < last_here.get(row.version.valid_from, 0))

    def _rows(self, versions: Iterable[Version], total: int) -> Iterator[_Row]:
        previous_content, previous_from, name = b"", None, None
        for number, version in enumerate(versions, 1):
            content, is_tied = canonical(version), number > 1 and version.valid_from == previous_from
            if content == previous_content:
                yield _Row(version, None, number, total, is_tied)
            else:
                name = name_for(self.format, content, name if is_tied else None)
                yield _Row(version, name, number, total, is_tied)
            previous_content, previous_from = content, version.valid_from

    def count_keys_without_order(self) -> int:
        """Count the keys that have several versions with the same time, or with none."""
        return int(self._run(_TIES).fetchone()[0])

    def notes(self, outcomes: Counter[str]) -> list[str]:
        notes = overtaken_notes(outcomes[OVERTAKEN])
        if self._to_come:
            records = count(self._to_come, "record")
            notes.append(f"Found a future time in {records}. Until then, get and search pass over such an entry.")
        return notes


def _step(target: Target, row: _Row, *, is_passed: bool) -> Step:
    if row.name is None:
        return Step([PRESENT])
    version, (earlier, free) = row.version, target.imported_as(row.name)
    if earlier:
        is_replaced = row.number == row.total and earlier != target.last_seq and _is_replaced(target, version)
        return Step([OVERTAKEN if is_replaced else PRESENT])
    if row.total == 1 and any(_says(entry_of(event), version) for event in target.puts()):
        return Step([PRESENT if _is_current(target, version) else OVERTAKEN])  # It came here by another way.
    ends = {} if row.is_tied else _other_ends(target, version)
    is_reopened = version.valid_until is None and any(ends.values())
    if is_passed or is_reopened or target.has_overtaken(version.valid_from):
        return Step([OVERTAKEN])
    traits = with_ttl(version.traits, None, target.reading.log, target.reading.namespace)
    outlasting = [seq for seq, end in ends.items() if version.valid_until and (not end or end > version.valid_until)]
    return Step([ADDED], target.guarded([version.write(target.writer, traits).once(free)], outlasting))


def _other_ends(target: Target, version: Version) -> dict[int, datetime | None]:
    """Return, by seq, the ends with which the same value was imported for the same start.

    One that lasts longer than the version would hold again after it, and so has to be retracted.
    """
    events = target.starting_at(version.valid_from) if version.valid_from else ()
    return {
        event.seq: event.data.get("valid_until")
        for event in events
        if is_imported(event) and canonical(event.data["value"]) == canonical(version.value)
    }


def _is_replaced(target: Target, version: Version) -> bool:
    if version.valid_from is None:
        return not _is_current(target, version)
    return not all(_says(entry_of(event), version) for event in target.starting_at(version.valid_from)[:1])


def _is_current(target: Target, version: Version) -> bool:
    here = target.reading.get(target.key)
    return here is not None and _says(here, version)


def _says(here: Entry, version: Version) -> bool:
    traits = version.traits
    return (
        canonical(here.value) == canonical(version.value)
        and version.valid_from in (None, here.valid_from)
        and version.valid_until == here.valid_until
        and (traits == PLAIN or (traits.kind, traits.stratum, traits.grade) == (here.kind, here.stratum, here.grade))
    )
