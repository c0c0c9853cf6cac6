"""The rules that `observe` and `learn` share: what a new version inherits, and which guesses stay guesses."""

from itertools import islice, pairwise
from typing import Any

from eventstore.format.validate import canonical_bytes
from eventstore.projections.entries.attributes import ANCHOR, Attributes, Ttl
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.writer import with_ttl
from eventstore.util.times import to_us

MAX_VERSIONS_SCANNED = 30


def was_refuted(reader: EntryReader, key: str, value: Any) -> bool:
    steps = pairwise(islice(reader.history(key, reverse=True), MAX_VERSIONS_SCANNED))
    refuted = (older.value for newer, older in steps if newer.deleted_as == "refuted")
    return canonical_bytes(value) in map(canonical_bytes, refuted)


def inherited_attributes(
    reader: EntryReader, key: str, old: Entry | None, given: dict[str, Any], ttl: Ttl | None
) -> Attributes:
    """Return a new version's attributes: those given, and otherwise the previous one's, even if expired or deleted.

    A copy, such as a confirmation, has no TTL of its own, so the TTL comes from the first version with that expiry
    time.
    """
    recent = islice(reader.history(key, reverse=True), MAX_VERSIONS_SCANNED)
    versions = [entry for entry in recent if not (entry.deleted or entry.reverted)]
    given = {"metadata": old and old.metadata} | given  # As for a put, metadata ends with its entry.
    given |= {"embed": old.embed, "item": old.item} if old else {}
    old = old or next(iter(versions), None)
    if old is None:
        return with_ttl(Attributes(**given), ttl, reader.log.handle, reader.namespace)
    kept = without_none(kind=old.kind, stratum=old.stratum, weight=old.weight, conversation=old.conversation)
    attributes = Attributes(**kept | given)
    if ttl is None and old.expires_at and attributes.stratum == old.stratum and attributes.kind != ANCHOR:
        first = [entry for entry in (old, *versions) if entry.expires_at == old.expires_at][-1]
        return attributes.changed(ttl_us=max(1, to_us(old.expires_at) - first.time_us))
    return with_ttl(attributes, ttl, reader.log.handle, reader.namespace)


def without_none(**attributes: Any) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
