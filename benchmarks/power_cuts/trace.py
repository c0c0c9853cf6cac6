"""Parsing the output of `strace -f -y -xx`, in which every string and path is hex, and so holds no comma or quote."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_CALL = re.compile(r"(\w+)\((.*)\) += (-?\w+|\?)(.*)")
_UNFINISHED = " <unfinished ...>"
_STRING = re.compile(r'"([^"]*)"')
_DESCRIPTOR_PATH = re.compile(r"<(\\x[^>]*)>")
_PATH = re.compile(r'(?:<([^>]*)>, )?"([^"]*)"')
_TAKES_DATA = re.compile(r"p?(write|read)v?(64|2)?")


@dataclass(frozen=True)
class Call:
    """One system call. `result` is None if it failed or never returned.

    `overlap` is the number of calls, by other threads, that ended while this one was running. `ordinal` counts its
    thread's calls of this name, as strace does to inject a fault.
    """

    thread: int
    name: str
    text: str
    result: int | None
    is_injected: bool
    overlap: int
    ordinal: int

    def number(self, position: int) -> int:
        """Return an argument that is a number or a descriptor."""
        return int(self.text.split(", ")[position].partition("<")[0], 0)

    def data(self) -> bytes:
        """Return all its strings, joined."""
        return b"".join(map(_unhex, _STRING.findall(self.text)))

    def paths(self) -> list[str]:
        """Return the paths that it names or, if there are none, those of its descriptors."""
        named = [] if _TAKES_DATA.fullmatch(self.name) else _PATH.findall(self.text)
        found = [os.path.join(_unhex(folder), _unhex(name)) for folder, name in named]
        found = found or [_unhex(path) for path in _DESCRIPTOR_PATH.findall(self.text)]
        return [os.path.normpath(os.fsdecode(path)) for path in found]


def parse(lines: Iterable[str]) -> Iterator[Call]:
    """Yield the calls in the order in which they ended."""
    started: dict[str, tuple[str, int]] = {}
    ordinals: Counter[tuple[str, str]] = Counter()
    count = 0
    for line in lines:
        thread, text = line.rstrip("\n").split(maxsplit=1)
        if text.startswith(("+++", "---")) or text.endswith("<detached ...>"):
            continue
        if text.endswith(_UNFINISHED):
            started[thread] = text.removesuffix(_UNFINISHED), count
            continue
        start = count
        if text.startswith("<... "):
            beginning, start = started.pop(thread)
            text = beginning + text.partition(" resumed>")[2]
        if not (found := _CALL.fullmatch(text)):
            raise ValueError(f"This line of the trace is not a system call: {line[:200]}")
        name, arguments, result, remark = found.groups()
        value = None if result in ("?", "-1") else int(result, 16 if result.startswith("0x") else 10)
        ordinals[thread, name] += 1
        yield Call(int(thread), name, arguments, value, "(INJECTED)" in remark, count - start, ordinals[thread, name])
        count += 1


def _unhex(text: str) -> bytes:
    return bytes.fromhex(text.replace("\\x", ""))
