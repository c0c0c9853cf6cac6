"""A thread's outline: its branches, and the rows of each conversation on a branch, with the messages that have left.

A branch is the path from the first checkpoint of the root graph to one without a child, and is named by that one's id.
Everything here is worked out from the ledger, and reads no event.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

import msgspec

from eventstore.projections.threads.branch import main_channel, name_of
from eventstore.projections.threads.ledger import ROOT, Ledger
from eventstore.projections.threads.saver_events import ROOT_GRAPH
from eventstore.projections.threads.shapes import MESSAGES

_MAX_CACHED_CONVERSATIONS = 8


class Row(msgspec.Struct, eq=False):
    """One message of a conversation: its key, the number of its last version, and those of its `earlier` ones.

    `left_at` is the seq of the checkpoint that no longer held it, or of the deletion of its step, or 0.
    """

    key: int
    number: int
    earlier: tuple[int, ...] = ()
    left_at: int = 0


class Rows(msgspec.Struct):
    """The rows of one conversation in order, and the position of each by key."""

    ordered: list[Row]
    positions: dict[int, int]


class Path(msgspec.Struct):
    """The checkpoints that a branch shares with no branch listed before it, oldest first, and the one before them."""

    keys: list[str]
    fork: str | None

    @property
    def id(self) -> str:
        return self.keys[-1].removeprefix(ROOT_GRAPH)


class _RowBuilder:
    """Follows a list of messages from checkpoint to checkpoint. One that leaves stays behind the one before it."""

    def __init__(self, ledger: Ledger) -> None:
        self._messages = ledger.messages
        self._live: dict[int, Row] = {}
        self._latest: dict[int, Row] = {}  # A message that comes back gets a new row, which hides its old one.
        self._behind: dict[int | None, list[Row]] = defaultdict(list)  # by the key of the live row before them

    def append(self, numbers: Iterable[int]) -> list[Row]:
        """Add messages at the end, and return the rows that are new."""
        added = []
        for number in numbers:
            if (row := self._live.get(key := self._messages[number].key)) is None:
                added.append(row := Row(key, number))
                self._live[key] = self._latest[key] = row
            elif row.number != number:
                row.earlier, row.number = (*row.earlier, row.number), number
        return added

    def replace(self, numbers: list[int], seq: int) -> list[Row]:
        """Change the list to these messages, and return the rows that are new."""
        keys = [self._messages[number].key for number in numbers]
        kept, previous = set(keys), None
        for key, row in self._live.items():
            if key in kept:
                previous = key
            else:
                row.left_at = seq
                self._behind[previous] += [row, *self._behind.pop(key, ())]
        added = self.append(numbers)
        self._live = {key: self._live[key] for key in keys}
        return added

    def has(self, number: int) -> bool:
        return self._messages[number].key in self._latest

    def add_left(self, number: int, seq: int) -> None:
        """Add a message that was written, but that the list never held."""
        if not self.has(number):
            key = self._messages[number].key
            self._latest[key] = Row(key, number, left_at=seq)
            self._behind[next(reversed(self._live), None)].append(self._latest[key])

    def rows(self) -> list[Row]:
        found = list(self._behind[None])
        for key, row in self._live.items():
            found += [row, *self._behind.get(key, ())]
        return [row for row in found if self._latest[row.key] is row]


class Outline:
    """The outline of a thread since it was last deleted. It caches what it works out, and is not thread-safe."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._checkpoints = ledger.checkpoints
        self._rows: dict[tuple[str | None, str], Rows] = {}
        self._own: dict[str, list[int]] = {}

    @cached_property
    def paths(self) -> list[Path]:
        """The branches: the current one, and then the others, the latest first."""
        saved = {key: each for key, each in self._checkpoints.items() if each.seq and each.graph == ROOT}
        ends = sorted(saved.keys() - {each.parent for each in saved.values()}, reverse=True)
        found, seen = [], set[str]()
        for end in [self.ledger.latest[ROOT], *ends] if ROOT in self.ledger.latest else ends:
            if keys := self._ancestry(end, seen):
                found.append(Path(keys, self._parent(keys[0])))
                seen.update(keys)
        return found

    @cached_property
    def path_of(self) -> dict[str, Path]:
        """By the key of a checkpoint of the root graph, the first branch that has it."""
        return {key: path for path in self.paths for key in path.keys}

    @cached_property
    def names(self) -> list[str | None]:
        """The conversations, the main one first."""
        return [None, *self._others] if self.paths else []

    @property
    def lacks_start(self) -> bool:
        """Whether the first checkpoint names a parent that is not there, as when old steps were erased."""
        return self._checkpoints[self.paths[0].keys[0]].parent is not None

    def deleted_at(self, key: str) -> int:
        """Return the seq of the event that deleted a checkpoint, or 0."""
        checkpoint = self._checkpoints[key]
        return checkpoint.deleted_at if checkpoint.deleted_at > checkpoint.seq else 0

    def rows(self, name: str | None, path: Path) -> Rows:
        """Return a conversation's rows on a branch. That of a subgraph has all its runs, whatever the branch."""
        if (name, path.id) not in self._rows:
            if len(self._rows) >= _MAX_CACHED_CONVERSATIONS:
                del self._rows[next(iter(self._rows))]
            rows = self._follow(path.keys[-1], self._main) if name is None else self._other_rows(name, path)
            self._rows[name, path.id] = Rows(rows, {row.key: position for position, row in enumerate(rows)})
        return self._rows[name, path.id]

    def own_messages(self, path: Path) -> list[int]:
        """Return the versions that a branch's main conversation gained after its fork, in order."""
        if path.id not in self._own:
            self._own[path.id] = self._gained(path)
        return self._own[path.id]

    def _gained(self, path: Path) -> list[int]:
        ledger, main, found = self.ledger, self._main, []
        for parent, key in zip([path.fork, *path.keys], path.keys, strict=False):
            if parent is None or (added := ledger.appended(parent, key, main)) is None:
                before = set(ledger.held(parent, main) if parent else ())
                added = [number for number in ledger.held(key, main) if number not in before]
            found += added
        return list(dict.fromkeys([*found, *self._written(path.keys[-1], main)]))

    def last_message(self, key: str | None) -> int | None:
        """Return the last version in the main conversation at a checkpoint of the root graph."""
        return self.ledger.last_held(key, self._main) if key in self.path_of and key else None

    def find(self, number: int, preferred: tuple[str | None, Path]) -> tuple[str | None, Path] | None:
        """Return a conversation and a branch that have a version of a message, or else another version of it."""
        key, homes = self.ledger.messages[number].key, self._homes.get(number, [])
        paths = [preferred[1], self.paths[0], *(self.path_of[home] for home in homes if home in self.path_of)]
        fallback = None
        for name, path in [preferred, *((name, path) for name in self.names for path in paths)]:
            rows = self.rows(name, path)
            if key in rows.positions:
                row = rows.ordered[rows.positions[key]]
                if number in (row.number, *row.earlier):
                    return name, path
                fallback = fallback or (name, path)
        return fallback

    @cached_property
    def _main(self) -> str:
        return main_channel(self.ledger.channels or [channel for graph, channel in self._keys if graph == ROOT])

    @cached_property
    def _keys(self) -> dict[tuple[str, str], set[int]]:
        """By graph and channel, the keys of the messages that were stored there. Some that it inherited are missing."""
        found: dict[tuple[str, str], set[int]] = defaultdict(set)
        for key, channel, numbers, _ in self._stored:
            found[self._checkpoints[key].graph, channel].update(numbers)
        return {place: {self.ledger.messages[each].key for each in numbers} for place, numbers in found.items()}

    @cached_property
    def _stored(self) -> list[tuple[str, str, list[int], bool]]:
        """Each stored list once: its checkpoint, its channel, what it adds, and whether it is a write."""
        found, seen = [], set[int]()
        for key, checkpoint in self._checkpoints.items():
            lists = [(channel, stored, False) for channel, stored in checkpoint.lists.items()]
            lists += [
                (each.channel, each.stored, True)
                for each in checkpoint.writes
                if each.is_list or each.channel in (MESSAGES, *self.ledger.channels)
            ]
            for channel, stored, is_write in lists if checkpoint.seq else ():
                if stored not in seen and (numbers := self.ledger.stored_in(stored)):
                    found.append((key, channel, numbers, is_write))
                seen.add(stored)
        return found

    @cached_property
    def _homes(self) -> dict[int, list[str]]:
        """By version, the first checkpoint of the root graph that held it, and the first that it was written to."""
        found: dict[int, dict[bool, str]] = defaultdict(dict)
        for key, _, numbers, is_write in self._stored:
            for number in numbers if key in self.path_of else ():
                found[number].setdefault(is_write, key)
        for path in self.paths[1:]:  # No checkpoint stores the list of a delta channel.
            for number in self.own_messages(path):
                found[number].setdefault(False, path.keys[-1])
        return {number: [key for _, key in sorted(homes.items())] for number, homes in found.items()}

    @cached_property
    def _ever_held(self) -> set[tuple[str, str, int]]:
        """The graph, the channel and the key of each message that any checkpoint holds."""
        lists = [
            (self._checkpoints[key].graph, channel, numbers)
            for key, channel, numbers, is_write in self._stored
            if not is_write
        ]
        if self.ledger.is_delta(ROOT, self._main):
            lists += [(ROOT, self._main, self.own_messages(path)) for path in self.paths]
        return {(graph, name, self.ledger.messages[each].key) for graph, name, numbers in lists for each in numbers}

    @cached_property
    def _others(self) -> dict[str, list[tuple[str, str]]]:
        """By name, the graphs and channels that have messages which the main conversation never had."""
        found: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for (graph, channel), keys in self._keys.items():
            if not keys <= self._main_keys:
                found[str(name_of((True, graph, channel)))].append((graph, channel))
        return dict(found)

    @property
    def _main_keys(self) -> set[int]:
        return self._keys.get((ROOT, self._main), set())

    @cached_property
    def _ends(self) -> dict[str, str]:
        """By graph, the key of its latest checkpoint, even if all are deleted."""
        saved = sorted((key, each.graph) for key, each in self._checkpoints.items() if each.seq)
        return {graph: key for key, graph in saved} | self.ledger.latest

    def _other_rows(self, name: str, path: Path) -> list[Row]:
        found: dict[int, Row] = {}
        for graph, channel in self._others.get(name, ()):
            rows = self._follow(path.keys[-1] if graph == ROOT else self._ends[graph], channel)
            found |= {row.key: row for row in rows if row.key not in self._main_keys}
        return list(found.values())

    def _follow(self, end: str, channel: str) -> list[Row]:
        """Return the rows of a channel, from the first checkpoint of a graph to the writes after its last."""
        ledger, builder, keys = self.ledger, _RowBuilder(self.ledger), self._ancestry(end, set())
        graph, deleted_from = self._checkpoints[end].graph, self._deleted_from(keys)
        deleted: list[tuple[Row, int]] = []
        for position, (parent, key) in enumerate(zip([None, *keys], keys, strict=False)):
            seq = self._checkpoints[key].seq
            if parent is None or (numbers := ledger.appended(parent, key, channel)) is None:
                added = builder.replace(ledger.held(key, channel), seq)
            else:
                added = builder.append(numbers)
            for number in self._written(parent, channel) if parent else ():
                if not builder.has(number) and (graph, channel, ledger.messages[number].key) not in self._ever_held:
                    builder.add_left(number, seq)
            if position >= deleted_from:
                deleted += [(row, self.deleted_at(key)) for row in added]
        writes = [write for write in self._checkpoints[end].writes if write.channel == channel]
        if writes:
            builder.replace(ledger.held(end, channel, with_pending=True), writes[-1].seq)
        for write in writes:
            for number in ledger.stored_in(write.stored) if (seq := write.deleted_at or self.deleted_at(end)) else ():
                builder.add_left(number, seq)
        for row, seq in deleted:
            row.left_at = row.left_at or seq
        return builder.rows()

    def _deleted_from(self, keys: list[str]) -> int:
        """Return the position from which on a path was deleted. Pruned ancestors of a live checkpoint do not count."""
        graph = self._checkpoints[keys[-1]].graph
        shared = self.path_of if graph == ROOT else {}
        end = len(keys)
        while end and self.deleted_at(key := keys[end - 1]):
            if key in shared and not self.deleted_at(shared[key].keys[-1]):
                break
            end -= 1
        return end

    def _written(self, key: str, channel: str) -> Iterator[int]:
        writes = (write for write in self._checkpoints[key].writes if write.channel == channel)
        return (number for write in writes for number in self.ledger.stored_in(write.stored))

    def _parent(self, key: str) -> str | None:
        parent = self._checkpoints[key].parent
        return parent if parent and self._checkpoints[parent].seq else None

    def _ancestry(self, end: str, stop: set[str]) -> list[str]:
        """Return the keys of a checkpoint and its ancestors, oldest first, back to one that is in `stop`."""
        found: dict[str, None] = {}
        key: str | None = end
        while key and key not in stop and key not in found:
            found[key] = None
            key = self._parent(key)
        return list(reversed(found))
