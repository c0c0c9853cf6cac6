"""How a namespace's entries differ between two points."""

from collections.abc import Collection

from eventstore.points import Point
from eventstore.projections.memory.entries import Change, Entry, says_the_same
from eventstore.projections.memory.reading import Reading


def differences(first: Reading, second: Reading, keys: Collection[str] | None = None) -> list[Change]:
    pairs = (
        first.beside(second) if keys is None else zip(*(each.get_many(keys) for each in (first, second)), strict=True)
    )
    changes = []
    for old, new in pairs:
        if old and not new:
            changes.append(Change(first.namespace, old.key, old, None, _deletion(old, first, second)))
        elif new and not (old and says_the_same(old, new)):
            changes.append(Change(first.namespace, new.key, old, new))
    return sorted(changes, key=lambda change: change.key)


def _deletion(entry: Entry, first: Reading, second: Reading) -> Entry | None:
    """Return the delete that ended the key's value, unless that had run out before."""
    deletion = next((write for write in second.history(entry.key, first.point.seq) if write.deleted), None)
    return deletion if deletion and second.at(Point(deletion.seq - 1, deletion.time_us)).get(entry.key) else None
