"""Crash states: what a disk may hold after a power cut, with unsynced changes dropped, reordered and torn.

Each unsynced change survives or not, whatever became of the others, which covers every order in which a disk may write
them. A write may also be torn: any of its sectors survive, and the file may have grown with zeros in place of the rest.
"""

import os
import random
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from blake3 import blake3

from benchmarks.power_cuts.disk import LOCK_FILE, Change, Disk, Node, read_nodes, with_names
from benchmarks.power_cuts.promises import Note

SECTOR_BYTES = 512

Files = dict[str, bytes | None]  # content by path, with None for a folder; a folder comes before its files


@dataclass(frozen=True)
class CrashState:
    """A cut just after `moment`. Of each torn write, only the sectors with these numbers survive."""

    disk: Disk
    moment: int
    dropped: Collection[Change] = ()
    torn: dict[Change, Collection[int]] = field(default_factory=dict)

    def notes(self) -> list[Note]:
        return [note for moment, note in self.disk.notes if moment <= self.moment]

    def files(self) -> Files:
        surviving = defaultdict(list)
        for change in self.disk.changes:
            if change.made <= self.moment and change not in self.dropped:
                surviving[change.node].append(change)
        return dict(self._walk(self.disk.top, "", surviving))

    def describe(self) -> str:
        made = [change.description for change in self.disk.changes if change.made <= self.moment]
        lost = [change.description for change in self.dropped] + [f"part of {each.description}" for each in self.torn]
        more = f", and {len(lost) - 8} more" if len(lost) > 8 else ""
        last = made[-1] if made else "the start"
        return f"a cut at call {self.moment}, after {last}, that loses {', '.join(lost[:8]) or 'nothing'}{more}"

    def _walk(self, node: Node, path: str, surviving: dict[Node, list[Change]]) -> Iterator[tuple[str, bytes | None]]:
        if isinstance(node.initial, bytes):
            yield path, self._content(node.initial, surviving[node])
            return
        yield path, None
        entries = node.initial
        for change in surviving[node]:
            entries = with_names(entries, change.names)
        for name in sorted(entries):
            yield from self._walk(entries[name], os.path.join(path, name), surviving)

    def _content(self, initial: bytes, changes: list[Change]) -> bytes:
        content = bytearray(initial)
        for change in changes:
            start, end = change.offset, change.offset + len(change.data or b"")
            content += bytes(max(0, end - len(content)))
            if change.data is None:
                del content[start:]
            elif change not in self.torn:
                content[start:end] = change.data
            else:
                for sector in self.torn[change]:
                    low, high = max(start, sector * SECTOR_BYTES), min(end, (sector + 1) * SECTOR_BYTES)
                    content[low:high] = change.data[low - start : high - start]
        return bytes(content)


def unsynced(disk: Disk, moment: int) -> list[Change]:
    return [change for change in disk.changes if change.made <= moment < change.durable]


def acknowledgements(disk: Disk) -> list[int]:
    """Return the moments at which a promise was made. Of several with no change between them, the last is enough."""
    last = {}
    for moment, note in disk.notes:
        if moment and note.name:
            last[sum(change.made <= moment for change in disk.changes)] = moment
    return list(last.values())


def crash_points(disk: Disk) -> list[int]:
    """Return every moment after which a cut can leave a new state, or has more promises to keep."""
    return sorted({change.made for change in disk.changes} | set(acknowledgements(disk)))


def worst_case(disk: Disk, moment: int) -> CrashState:
    return CrashState(disk, moment, unsynced(disk, moment))


def plain_states(disk: Disk) -> Iterator[CrashState]:
    """Yield for each crash point the states that lose all, nothing, all but the last change, and that change's data."""
    for moment in crash_points(disk):
        changes = unsynced(disk, moment)
        yield from (CrashState(disk, moment, dropped) for dropped in (changes, (), changes[:-1]))
        if changes and changes[-1].data:
            yield CrashState(disk, moment, (), {changes[-1]: ()})


def random_states(disk: Disk, rng: random.Random) -> Iterator[CrashState]:
    """Yield states without end. Some lose nearly all that is unsynced, and some nearly nothing."""
    points = crash_points(disk)
    while True:
        moment, loss, tearing = rng.choice(points), rng.choice([0.1, 0.5, 0.9]), rng.choice([0, 0.3, 0.8])
        dropped, torn = [], {}
        for change in unsynced(disk, moment):
            if change.data and rng.random() < tearing:
                end = change.offset + len(change.data)
                sectors = range(change.offset // SECTOR_BYTES, (end - 1) // SECTOR_BYTES + 1)
                torn[change] = [sector for sector in sectors if rng.random() >= loss]
            elif rng.random() < loss:
                dropped.append(change)
        yield CrashState(disk, moment, dropped, torn)


def digest(files: Files) -> bytes:
    """Return what tells one state from another. The content of LMDB's lock file does not count."""
    hasher = blake3()
    for path, content in files.items():
        hasher.update(f"{path}\0{-1 if content is None else len(content)}\0".encode())
        hasher.update(b"" if content is None or path.endswith(LOCK_FILE) else content)
    return hasher.digest(16)


def read_files(root: Path) -> Files:
    """Return the files of a real folder."""
    return CrashState(Disk(str(root), read_nodes(root)), 0).files()


def write_files(files: Files, root: Path) -> None:
    """Build a state in a new folder. LMDB's lock files get noise, since any of their pages may have been written."""
    for path, content in files.items():
        if content is None:
            (root / path).mkdir()
        else:
            (root / path).write_bytes(blake3().digest(len(content)) if path.endswith(LOCK_FILE) else content)
