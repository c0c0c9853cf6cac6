"""Finds which keys differ between two points, in one namespace or many. The result holds no values, to stay small."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from eventstore import Entry, EventStore, IntegrityError, Memory, Point
from eventstore.tools.viewer.entries.changes import GROUPS, ExplainedChange, explain, group_of
from eventstore.util.reporting import Progress


class ChangedKey(NamedTuple):
    namespace: str
    key: str
    group: str


class ChangedKeys(msgspec.Struct, frozen=True):
    """The keys that differ and their `counts`, by group. `damaged` has the namespaces that could not be compared."""

    start: Point
    end: Point
    keys: list[ChangedKey]
    counts: dict[str, int]
    damaged: list[str]

    def explained(self, store: EventStore, chosen: Sequence[ChangedKey]) -> list[ExplainedChange]:
        """Read the changes of some of the keys, with their causes."""
        found = {}
        for namespace in {each.namespace for each in chosen}:
            memory = Memory(store, namespace)
            keys, end = [each.key for each in chosen if each.namespace == namespace], memory.at(self.end)
            for change in memory.diff(self.start, self.end, keys=keys):
                found[namespace, change.key] = explain(change, end, self.start.seq)
        return [found[each[:2]] for each in chosen if each[:2] in found]  # One may just have been erased.


def find_changed_keys(
    store: EventStore,
    start: Point,
    end: Point,
    keys_by_namespace: Mapping[str, Iterable[str] | None],
    accepts: Callable[[Entry], bool],
    progress: Progress | None = None,
) -> ChangedKeys:
    """Compare some keys of each namespace, or for None, all. A change counts if `accepts` its old or its new entry.

    Damage raises IntegrityError if there is only one namespace. Otherwise the others are still compared.
    """
    found, damaged = list[ChangedKey](), []
    for done, (namespace, keys) in enumerate(keys_by_namespace.items()):
        if progress and done:
            progress(done, len(keys_by_namespace))
        try:
            changes = Memory(store, namespace).diff(start, end, keys=keys)
        except IntegrityError:
            if len(keys_by_namespace) == 1:
                raise
            damaged.append(namespace)
            continue
        wanted = (each for each in changes if any(map(accepts, filter(None, (each.before, each.after)))))
        found += (ChangedKey(namespace, each.key, group_of(each)) for each in wanted)
    found.sort(key=lambda each: GROUPS.index(each.group))
    return ChangedKeys(start, end, found, Counter(each.group for each in found), damaged)
