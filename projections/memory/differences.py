"""How a namespace's entries differ between two points."""

from eventstore.points import Point
from eventstore.projections.memory.entries import Change, Entry, says_the_same
from eventstore.projections.memory.reading import Reading


def differences(first: Reading, second: Reading) -> list[Change]:
    before, after = ({entry.key: entry for entry in reading.entries()} for reading in (first, second))
    changes = []
    for key in sorted(before | after):
        old, new = before.get(key), after.get(key)
        if old and not new:
            changes.append(Change(first.namespace, key, old, None, _deletion(old, first, second)))
        elif not (old and new and says_the_same(old, new)):
            changes.append(Change(first.namespace, key, old, new))
    return changes


def _deletion(entry: Entry, first: Reading, second: Reading) -> Entry | None:
    """Return the delete that ended the key's value, unless that had run out before."""
    deletion = next((write for write in second.history(entry.key, first.point.seq) if write.deleted), None)
    return deletion if deletion and second.at(Point(deletion.seq - 1, deletion.time_us)).get(entry.key) else None
