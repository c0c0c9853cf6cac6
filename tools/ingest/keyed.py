"""Importing versions of keys, as plain facts, the MCP graph and mem0 do.

A version's idempotency key is a hash of its content, so it is imported once. Versions of one key with the same time, or
with none, differ only by their order, so their hash also covers the version before. It does not cover metadata, so that
a file which gains or loses a column is still recognised.
"""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from datetime import datetime
from functools import cache
from itertools import groupby
from typing import Any

import msgspec
from msgspec.structs import replace

from eventstore.format.records import Body
from eventstore.format.validate import MAX_EVENT_BYTES, canonical_bytes
from eventstore.log.drafts import draft_body, start_in_utc
from eventstore.log.view import MAX_KEYS_PER_TXN
from eventstore.projections.entries.attributes import FACT, LEARNING, Attributes
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import PUT, VERSION, Entry, entry_of, has_metadata
from eventstore.projections.entries.writer import DEFAULT_ATTRIBUTES as DEFAULT_ATTRIBUTES
from eventstore.projections.entries.writer import INHERITED, EntryWriter, PendingWrite, Replacement, put_data, with_ttl
from eventstore.tools.ingest.batching import ADDED, PRESENT, BatchedSource, ImportStep
from eventstore.tools.ingest.key_state import KeyState, NewKey, find_new_keys, is_imported, version_name
from eventstore.tools.ingest.record_checks import BadRecords, check_size
from eventstore.tools.ingest.source import superseded_notes
from eventstore.tools.present.wording import count
from eventstore.tools.textio.temp_db import TempDb
from eventstore.util.reporting import Progress
from eventstore.util.times import LATEST_US, to_us

SUPERSEDED = "superseded"

_ONE_ADDED = (ADDED,)

_TABLE = "CREATE TABLE versions (key, time_us, encoded)"
_INDEX = "CREATE INDEX versions_by_key ON versions (key, time_us)"
# Each key with the number of its versions, and the version itself if it is the only one and is small.
_KEYS = """
    SELECT key, total, CASE WHEN total = 1 AND length(encoded) <= 16384 THEN encoded END
    FROM (SELECT min(rowid) AS first, count(*) AS total FROM versions GROUP BY key ORDER BY first)
    CROSS JOIN versions ON versions.rowid = first ORDER BY first
"""
_UNIQUE_KEYS = "SELECT key, 1, CASE WHEN length(encoded) <= 16384 THEN encoded END FROM versions ORDER BY rowid"
_COUNT_KEYS = "SELECT count(DISTINCT key) FROM versions"
_COUNT_FUTURE = f"SELECT count(*) FROM versions WHERE time_us > ? AND time_us < {LATEST_US}"
_TIES = "SELECT count(DISTINCT key) FROM (SELECT key FROM versions GROUP BY key, time_us HAVING count(*) > 1)"
_VERSIONS = "SELECT encoded FROM versions WHERE key = ? ORDER BY time_us, rowid"


class Version(msgspec.Struct, frozen=True, omit_defaults=True):
    """One version of a key in a file. `undated` says that `valid_from` is only when it was written."""

    key: str
    value: Any
    valid_from: datetime | None = None
    valid_until: datetime | None = None
    attributes: Attributes = DEFAULT_ATTRIBUTES
    undated: bool = False
    metadata: dict[str, Any] | None = None

    def content(self) -> bytes:
        """Return the bytes by which a second import recognises the version. Stored idempotency keys depend on them."""
        return canonical_bytes((self.key, self.value, self.valid_from, self.valid_until, self.attributes))

    def put(self, writer: EntryWriter, attributes: Attributes, idempotency_key: str | None = None) -> PendingWrite:
        """Return the put, which takes nothing over from the entry before."""
        return writer.put(
            self.key,
            self.value,
            attributes.changed(metadata=self.metadata) if self.metadata else attributes,
            valid_from=self.valid_from,
            valid_until=self.valid_until,
            undated=self.undated,
            idempotency_key=idempotency_key,
        )

    def write(self, writer: EntryWriter, attributes: Attributes | None = None) -> PendingWrite:
        """Return the put. If the file gives no attributes or no metadata, it keeps those of the entry before."""
        attributes = attributes or self.attributes
        put = self.put(writer, attributes)
        return PendingWrite(put.draft, put.conditions, self.replacement(attributes))

    def replacement(self, attributes: Attributes) -> Replacement:
        """Return what the put takes over from the entry before."""
        is_plain = attributes.kind == FACT and attributes.stratum == LEARNING and attributes.expires_at is None
        return _replacement(is_plain, bool(self.metadata))

    def checked(self) -> "Version":
        """Return the version if it can be written. Only a very large one is drafted, to find its exact size."""
        attributes = self.attributes.changed(metadata=self.metadata) if self.metadata else self.attributes
        data = put_data(self.key, self.value, attributes, self.valid_from, self.valid_until, self.undated)
        if self.valid_from is not None:
            start_in_utc(self.valid_from)
        if len(_encode(data)) > MAX_EVENT_BYTES // 2:
            check_size(self.put(EntryWriter("check"), self.attributes).draft.encoded, "entry")
        return self


@cache
def _replacement(is_plain: bool, has_own_metadata: bool) -> Replacement:
    omitted = frozenset((*INHERITED, "ttl_us") if is_plain else ["metadata"])
    return Replacement(omitted - {"metadata"} if has_own_metadata else omitted)


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Version).decode


class _StoredVersions(msgspec.Struct, gc=False):
    """A key's versions in the temporary database. They can be iterated more than once."""

    database: TempDb
    key: str

    def __iter__(self) -> Iterator[Version]:
        return (_decode(encoded) for [encoded] in self.database.execute(_VERSIONS, [self.key]))


class _Row(msgspec.Struct, gc=False):
    """One of a key's `total` versions. `is_tied` means the same time as the one before. A repeat has no `name`."""

    version: Version
    name: str | None
    number: int
    total: int
    is_tied: bool


class KeyedSource(BatchedSource):
    """The base class of sources whose records are versions of keys.

    Keys are imported in the order in which they first appear in the file, and a key's versions in the order of their
    times.
    """

    format: str
    adds_single_version_as_is = True  # If so, a new key with one version may bypass `steps_for`.

    def __init__(self, versions: Iterable[Version], bad: BadRecords, database: TempDb) -> None:
        self._database, self._run = database, database.execute
        self._future_count = self._metadata_left_out = 0
        self._run(_TABLE)
        rows = ((version.key, self.rank(version), _encode(version)) for version in versions)
        self.record_count = database.executemany("INSERT INTO versions VALUES (?, ?, ?)", rows).rowcount
        if self.record_count <= 0:
            raise bad.empty_file_error("records")
        self._run(_INDEX)
        self._has_unique_keys = self._run(_COUNT_KEYS).fetchone()[0] == self.record_count

    def rank(self, version: Version) -> int:
        """Return the number by which a key's versions are sorted. Ties keep the file's order."""
        return to_us(version.valid_from) if version.valid_from else LATEST_US

    def steps(self, reader: EntryReader, writer: EntryWriter, progress: Progress) -> Generator[ImportStep, None, None]:
        [self._future_count] = self._run(_COUNT_FUTURE, [reader.point.time_us]).fetchone()
        self._metadata_left_out = 0
        keys = self._run(_UNIQUE_KEYS if self._has_unique_keys else _KEYS)
        while chunk := keys.fetchmany(MAX_KEYS_PER_TXN):
            new_keys = reader.log.read(find_new_keys, reader.namespace, [key for key, _, _ in chunk])
            for key, total, only in chunk:
                new = new_keys.get(key)
                if new and only and self.adds_single_version_as_is:  # the usual case, in fewer steps
                    version = _decode(only)
                    put = _put(reader, writer, version, version_name(self.format, version.content(), None))
                    yield ImportStep(_ONE_ADDED, (put.only_if(new),))
                else:
                    versions = (_decode(only),) if only else _StoredVersions(self._database, key)
                    yield from self.steps_for(KeyState(reader, writer, key, new), versions, total)

    def steps_for(self, key_state: KeyState, versions: Iterable[Version], total: int) -> Iterator[ImportStep]:
        """Return the steps for one key. A new key has no history to compare with, so all its versions are added."""
        if key_state.new is None:
            return self._compared_steps(key_state, versions, total)
        return (_added_to_new_key(key_state, key_state.new, row) for row in self._rows(versions, total))

    def _compared_steps(self, key_state: KeyState, versions: Iterable[Version], total: int) -> Iterator[ImportStep]:
        """Yield the steps for a key that may have a history.

        Log order decides between versions with the same time. So one that was erased or reverted is not written again
        if a later one with that time is still stored.
        """
        ties = (row for row in self._rows(versions, total) if row.is_tied) if total > 1 and key_state.last_seq else ()
        last_here = {
            row.version.valid_from: row.number for row in ties if row.name and key_state.find_imported(row.name)[0]
        }
        for row in self._rows(versions, total):
            step = _step(key_state, row, is_outranked=row.number < last_here.get(row.version.valid_from, 0))
            if row.name and row.version.metadata and step.outcomes == [PRESENT]:
                step = self._with_new_metadata(key_state, row.version, row.name) or step
            yield step

    def _with_new_metadata(self, key_state: KeyState, version: Version, name: str) -> ImportStep | None:
        """Return the step that writes the current version again, if it was imported with other metadata.

        One that was imported with none is left alone: release 0.1.0 imported every file that way.
        """
        here = key_state.reader.get(key_state.key)
        if here is None or not _matches(here, version) or has_metadata(here, version.metadata):
            return None
        earlier, free = key_state.find_imported(name)
        if here.seq == earlier and here.metadata:
            return _added(key_state, version, free)
        self._metadata_left_out += here.metadata is None
        return None

    def _rows(self, versions: Iterable[Version], total: int) -> Iterator[_Row]:
        """Yield a row for each version. One that repeats the version before gets no name."""
        previous_from, name, number = None, None, 1
        for content, group in groupby(versions, Version.content):
            version, repeats = _first_with_last_metadata(group)
            is_tied = number > 1 and version.valid_from == previous_from
            name = version_name(self.format, content, name if is_tied else None)
            yield _Row(version, name, number, total, is_tied)
            for each in range(repeats):
                yield _Row(version, None, number + 1 + each, total, True)
            previous_from, number = version.valid_from, number + 1 + repeats

    def count_keys_without_order(self) -> int:
        """Count the keys that have several versions with the same time, or with none."""
        return 0 if self._has_unique_keys else int(self._run(_TIES).fetchone()[0])

    def notes(self, outcomes: Counter[str]) -> list[str]:
        notes = superseded_notes(outcomes[SUPERSEDED])
        if self._future_count:
            records = count(self._future_count, "record")
            notes.append(f"Found a future time in {records}. Until then, get and search skip such an entry.")
        if self._metadata_left_out:
            notes.append(
                f"Left out the metadata of {count(self._metadata_left_out, 'record')} that the namespace already has "
                "without any. To add it, revert their earlier import and import again, or put them with it."
            )
        return notes


def _first_with_last_metadata(equal_versions: Iterator[Version]) -> tuple[Version, int]:
    """Return the one version that stands for several with the same content, and the number of the others."""
    version, repeats = next(equal_versions), 0
    for repeat in equal_versions:
        version, repeats = replace(version, metadata=repeat.metadata or version.metadata), repeats + 1
    return version, repeats


def _step(key_state: KeyState, row: _Row, *, is_outranked: bool) -> ImportStep:
    """Decide whether a version is already present, superseded, or to be added."""
    if row.name is None:
        return ImportStep([PRESENT])
    version, (earlier, free) = row.version, key_state.find_imported(row.name)
    if earlier:
        is_replaced = row.number == row.total and earlier != key_state.last_seq and _is_replaced(key_state, version)
        return ImportStep([SUPERSEDED if is_replaced else PRESENT])
    if row.total == 1 and any(_matches(entry_of(event), version) for event in key_state.puts()):
        return ImportStep(
            [PRESENT if _is_current(key_state, version) else SUPERSEDED]
        )  # It was written without an import.
    ends = {} if row.is_tied else _other_ends(key_state, version)
    is_reopened = version.valid_until is None and any(ends.values())
    if is_outranked or is_reopened or key_state.has_superseded(version.valid_from):
        return ImportStep([SUPERSEDED])
    outlasting = [seq for seq, end in ends.items() if version.valid_until and (not end or end > version.valid_until)]
    return _added(key_state, version, free, outlasting)


def _added(key_state: KeyState, version: Version, idempotency_key: str, retracted: Iterable[int] = ()) -> ImportStep:
    put = _put(key_state.reader, key_state.writer, version, idempotency_key)
    write = PendingWrite(put.draft, put.conditions, version.replacement(version.attributes))
    return ImportStep(_ONE_ADDED, key_state.guarded([write], retracted))


def _added_to_new_key(key_state: KeyState, new: NewKey, row: _Row) -> ImportStep:
    """Like `_added`, with nothing to retract. The first version also has no entry to take anything over from."""
    if row.name is None:
        return ImportStep([PRESENT])
    put = _put(key_state.reader, key_state.writer, row.version, row.name)
    if row.number == 1:
        return ImportStep(_ONE_ADDED, (put.only_if(new),))
    conditions = key_state.is_untouched, *put.conditions
    return ImportStep(
        _ONE_ADDED, (PendingWrite(put.draft, conditions, row.version.replacement(row.version.attributes)),)
    )


def _put(reader: EntryReader, writer: EntryWriter, version: Version, name: str) -> PendingWrite:
    """Return the put of a version that has been checked. The usual one, a bare value, is not checked again."""
    attributes = version.attributes
    if attributes is not DEFAULT_ATTRIBUTES or version.metadata or version.valid_until or writer.exposures:
        return version.put(writer, with_ttl(attributes, None, reader.log.handle, writer.namespace), name)
    body = Body(PUT, writer.namespace, version.key, {"value": version.value}, VERSION, writer.actor, writer.run)
    body.reason, body.causes, body.idempotency_key = writer.reason, writer.causes, name
    body.valid_from = version.valid_from
    if version.undated and version.valid_from:
        body.data["undated"] = True
    return PendingWrite(draft_body(body))


def _other_ends(key_state: KeyState, version: Version) -> dict[int, datetime | None]:
    """Return, by seq, the `valid_until` of each imported version with the same value and start.

    One that lasts longer than the new version would be current again after it, so it has to be retracted.
    """
    events = key_state.starting_at(version.valid_from) if version.valid_from else ()
    return {
        event.seq: event.data.get("valid_until")
        for event in events
        if is_imported(event) and canonical_bytes(event.data["value"]) == canonical_bytes(version.value)
    }


def _is_replaced(key_state: KeyState, version: Version) -> bool:
    if version.valid_from is None:
        return not _is_current(key_state, version)
    return not all(_matches(entry_of(event), version) for event in key_state.starting_at(version.valid_from)[:1])


def _is_current(key_state: KeyState, version: Version) -> bool:
    here = key_state.reader.get(key_state.key)
    return here is not None and _matches(here, version)


def _matches(here: Entry, version: Version) -> bool:
    """Say whether a stored entry has a version's value, times and attributes."""
    attributes = version.attributes
    return (
        canonical_bytes(here.value) == canonical_bytes(version.value)
        and version.valid_from in (None, here.valid_from)
        and version.valid_until == here.valid_until
        and (
            attributes == DEFAULT_ATTRIBUTES
            or (attributes.kind, attributes.stratum, attributes.grade) == (here.kind, here.stratum, here.grade)
        )
    )
