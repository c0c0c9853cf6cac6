"""The model of a disk: which changes a run made to the files under one folder, and when each became durable.

It promises only what POSIX does:

- A write or a truncation is durable once its file is synced. A write through O_DSYNC syncs only itself.
- A new, renamed or removed name is durable once its folder is synced. Syncing the file does not do it.
- A rename within a folder is atomic. One between folders is a change to each.
- As on Linux, the writes that a failed sync covered may stay lost, even if a later sync succeeds.

Owners and modes are not modelled. Any other call that may change these files raises UnknownCall.
"""

import os
import re
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.power_cuts.promises import Note, read_note
from benchmarks.power_cuts.trace import Call

NEVER = sys.maxsize
LOCK_FILE = "lock.mdb"  # LMDB writes it through a map, which no trace shows. Its content must not matter after a cut.
LMDB_PAGES, LMDB_META = "LMDB: fdatasync of the pages", "LMDB: O_DSYNC write of the meta page"

_CHANGES_NO_CONTENT = re.compile(
    r"(new)?[fl]?stat(at|x|fs)?(64)?|f?statfs|f?access(at2?)?|readlink(at)?|getdents64|pread64|flock|ioctl|fadvise64"
    r"|[fl]?ch(mod|own)(at)?|execve"
)


class UnknownCall(Exception):
    """The run made a call whose effect on the files the model does not know."""


@dataclass(eq=False)
class Node:
    """A file or a folder, with what it held before the run: bytes, or nodes by name."""

    initial: "bytes | dict[str, Node]"


@dataclass(eq=False)
class Change:
    """A write of `data` at `offset`, a truncation to `offset`, or a change to a folder's `names`.

    `made` and `durable` are moments: positions among the run's calls.
    """

    node: Node
    made: int
    description: str
    offset: int = 0
    data: bytes | None = None
    names: dict[str, Node | None] = field(default_factory=dict)
    durable: int = NEVER


@dataclass
class _OpenFile:
    node: Node
    path: str
    is_synchronous: bool
    offset: int = 0


class Disk:
    """The history of the files under `root`. Create it before the run, and then `replay` the run's calls.

    With `without`, the syncs made at that place in the source have no effect.
    """

    def __init__(self, root: str, before: Node, without: str | None = None) -> None:
        self.top = before
        self.changes: list[Change] = []
        self.notes: list[tuple[int, Note]] = []
        self.syncs: list[tuple[int, str, Call]] = []  # the moment of each, and its place in the source
        self.touched: list[tuple[Call, str]] = []  # every call on these files, with its path under the root
        self.end = 0
        self.first_fault = NEVER  # the moment of an injected error, or of a kill
        self._root, self._without = root, without
        self._names: dict[Node, dict[str, Node]] = {}
        self._unsynced: dict[Node, list[Change]] = defaultdict(list)
        self._tables: dict[int, dict[int, _OpenFile]] = {}
        self._sync_places: dict[int, str] = {}

    def replay(self, calls: list[Call]) -> None:
        """Add the calls of one process, with its threads and children."""
        self._tables = {}
        if self.end:
            self.first_fault = self.end
        clones = {call.result: call for call in calls if re.fullmatch(r"clone3?|v?fork", call.name)}
        for call in calls:
            self.end += 1
            if call.is_injected:
                self.first_fault = min(self.first_fault, self.end)
            if call.thread not in self._tables:
                clone = clones.get(call.thread)
                inherited = self._tables.setdefault(clone.thread, {}) if clone else {}
                self._tables[call.thread] = inherited if clone and "CLONE_FILES" in clone.text else dict(inherited)
            if not (note := read_note(call)):
                self._apply(call)
            elif note.kind == "sync":
                self._sync_places[call.thread] = note.value
            else:
                self.notes.append((self.end, note))

    def _apply(self, call: Call) -> None:
        table = self._tables[call.thread]
        if call.name in ("read", "pread64"):  # These are traced without their data, and so without their path.
            paths = [table[call.number(0)].path] if call.number(0) in table else []
        else:
            paths = call.paths()
        if not any(f"{path}/".startswith(f"{self._root}/") for path in paths):
            if call.name == "execve" and call.result is not None:  # Python opens every file with O_CLOEXEC.
                table.clear()
            return
        self.touched.append((call, os.path.relpath(paths[-1], self._root)))
        if call.name in ("fsync", "fdatasync"):
            self._sync(call)
        elif call.name == "close":
            table.pop(call.number(0), None)
        elif call.result is not None and not _CHANGES_NO_CONTENT.fullmatch(call.name):
            if call.name not in _HANDLERS:
                raise UnknownCall(f"The model does not know {call.name} on {paths}.")
            _HANDLERS[call.name](self, call, paths)

    def _open(self, call: Call, paths: list[str]) -> None:
        if re.search("O_APPEND|O_TMPFILE|O_DIRECT\\b", call.text):
            raise UnknownCall(f"The model does not know the flags with which {paths[0]} was opened.")
        if (node := self._find(paths[0])) is None:
            self._set_names("create", {paths[0]: (node := Node(b""))})
        elif "O_TRUNC" in call.text:
            self._add(Change(node, self.end, f"truncate {self._short(paths[0])}"))
        self._tables[call.thread][call.result or 0] = _OpenFile(node, paths[0], bool(re.search("O_D?SYNC", call.text)))

    def _write(self, call: Call, paths: list[str]) -> None:
        file, data = self._file(call), call.data()[: call.result]
        if len(data) != call.result:
            raise UnknownCall(f"The trace lacks part of a write to {paths[0]}.")
        offset = call.number(-1) if call.name.startswith("p") else file.offset
        file.offset += 0 if call.name.startswith("p") else len(data)
        change = Change(file.node, self.end, f"write {len(data)} at {offset} of {self._short(paths[0])}", offset, data)
        self._add(change)
        if file.is_synchronous:
            self.end += 1
            self.syncs.append((self.end, LMDB_META, call))
            if self._without != LMDB_META:
                change.durable = self.end

    def _truncate(self, call: Call, paths: list[str]) -> None:
        node = self._file(call).node if call.name == "ftruncate" else self._existing(paths[0])
        self._add(Change(node, self.end, f"truncate {self._short(paths[0])}", call.number(1)))

    def _move_offset(self, call: Call, paths: list[str]) -> None:
        file = self._file(call)
        file.offset = (call.result or 0) + (file.offset if call.name == "read" else 0)

    def _duplicate(self, call: Call, paths: list[str]) -> None:
        if "F_SETFL" in call.text:
            raise UnknownCall(f"The model does not know a change of the flags of {paths[0]}.")
        if call.name != "fcntl" or "F_DUPFD" in call.text:
            self._tables[call.thread][call.result or 0] = self._file(call)

    def _map(self, call: Call, paths: list[str]) -> None:
        if "PROT_WRITE" in call.text and "MAP_SHARED" in call.text and os.path.basename(paths[0]) != LOCK_FILE:
            raise UnknownCall(f"The model cannot see writes through a map of {paths[0]}.")

    def _make_folder(self, call: Call, paths: list[str]) -> None:
        self._set_names("mkdir", {paths[0]: Node({})})

    def _remove(self, call: Call, paths: list[str]) -> None:
        self._set_names("remove", {paths[0]: None})

    def _link(self, call: Call, paths: list[str]) -> None:
        self._set_names("link", {paths[1]: self._existing(paths[0])})

    def _rename(self, call: Call, paths: list[str]) -> None:
        if "RENAME_EXCHANGE" in call.text:
            raise UnknownCall(f"The model does not know an exchange of {paths}.")
        self._set_names("rename", {paths[0]: None, paths[1]: self._existing(paths[0])})

    def _sync(self, call: Call) -> None:
        node = self._file(call).node
        place = LMDB_PAGES if call.name == "fdatasync" else self._sync_places[call.thread]
        self.syncs.append((self.end, place, call))
        is_failed_write = call.is_injected and isinstance(node.initial, bytes)
        if place == self._without or (call.result is None and not is_failed_write):
            return
        began = self.end - call.overlap
        for change in () if is_failed_write else self._unsynced[node]:
            if change.made < began:
                change.durable = min(change.durable, self.end)
        self._unsynced[node] = [change for change in self._unsynced[node] if change.made >= began]

    def _set_names(self, action: str, nodes: dict[str, Node | None]) -> None:
        description = " ".join([action, *map(self._short, nodes)])
        for folder in dict.fromkeys(map(os.path.dirname, nodes)):
            names = {os.path.basename(path): node for path, node in nodes.items() if os.path.dirname(path) == folder}
            parent = self._existing(folder)
            self._add(Change(parent, self.end, description, names=names))
            self._names[parent] = with_names(self._entries(parent), names)

    def _add(self, change: Change) -> None:
        self.changes.append(change)
        self._unsynced[change.node].append(change)

    def _file(self, call: Call) -> _OpenFile:
        if (file := self._tables[call.thread].get(call.number(0))) is None:
            raise UnknownCall(f"The trace does not show the opening of {call.paths()}, which {call.name} uses.")
        return file

    def _entries(self, folder: Node) -> dict[str, Node]:
        assert isinstance(folder.initial, dict)
        return self._names.get(folder, folder.initial)

    def _find(self, path: str) -> Node | None:
        if path == self._root:
            return self.top
        return self._entries(self._existing(os.path.dirname(path))).get(os.path.basename(path))

    def _existing(self, path: str) -> Node:
        if not path.startswith(self._root) or (node := self._find(path)) is None:
            raise UnknownCall(f"The run used {path}, which the model does not have.")
        return node

    def _short(self, path: str) -> str:
        return os.path.relpath(path, self._root)


_HANDLERS = {
    name: handler
    for names, handler in {
        "open openat": Disk._open,
        "write writev pwrite64 pwritev": Disk._write,
        "truncate ftruncate": Disk._truncate,
        "read lseek": Disk._move_offset,
        "fcntl dup dup2 dup3": Disk._duplicate,
        "mmap": Disk._map,
        "mkdir mkdirat": Disk._make_folder,
        "unlink unlinkat rmdir": Disk._remove,
        "link linkat": Disk._link,
        "rename renameat renameat2": Disk._rename,
    }.items()
    for name in names.split()
}


def with_names(entries: dict[str, Node], names: dict[str, Node | None]) -> dict[str, Node]:
    """Return a folder's entries after a change."""
    return {name: node for name, node in {**entries, **names}.items() if node}


def read_nodes(path: Path, linked: dict[int, Node] | None = None) -> Node:
    """Return the node of a real file or folder. Hard links share one."""
    linked = {} if linked is None else linked
    if path.is_dir():
        return Node({child.name: read_nodes(child, linked) for child in sorted(path.iterdir())})
    return linked.setdefault(path.stat().st_ino, Node(path.read_bytes()))
