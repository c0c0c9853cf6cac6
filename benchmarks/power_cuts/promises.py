"""What a run has promised so far. A step notes each promise in the trace, right after the call that makes it returns.

A note is a lookup of a path that cannot exist. So it is in order with the writes, and is itself no write to be failed.
"""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from benchmarks.power_cuts.trace import Call

AS_WRITTEN, ABSENT, ANYTHING = "as written", "absent", "anything"

_EXTENDED = {"stored", "may_lack", "erased", "witnessed_erased"}
_PREFIX = b"/dev/null/note "


class Note(NamedTuple):
    """A promise about the store or file called `name`, or a remark on the run. `Promises` lists the kinds."""

    kind: str
    name: str = ""
    value: Any = None


def write_note(note: Note) -> None:
    os.access(_PREFIX + json.dumps(note).encode(), os.F_OK)


def read_note(call: Call) -> Note | None:
    if "access" in call.name and (path := call.data()).startswith(_PREFIX):
        return Note(*json.loads(path.removeprefix(_PREFIX)))
    return None


@dataclass
class Promises:
    """The promises about one store. Each field is set by the notes of the same kind; those in `_EXTENDED` only grow."""

    stored: list[tuple[int, str]] = field(default_factory=list)  # seqs with their hashes; an empty store has seq 0
    may_lack: list[int] = field(default_factory=list)  # seqs whose erasure or loss was asked for
    erased: list[int] = field(default_factory=list)
    purged: bool = False  # no file holds erased bytes
    secrets: Sequence[str | None] = (None,)  # one of these opens it; there are two while it is being sealed
    has_backup: bool = False
    has_witness: bool = False
    witnessed: bool = False  # the witness exists
    witnessed_erased: list[int] = field(default_factory=list)
    lost_head_file: bool = False
    promoted: bool = False
    needs: str | None = None  # "repair" or "promote", until that has returned
    files: dict[str, str] = field(default_factory=dict)  # other files and folders, with what must be there


def promises_of(notes: Iterable[Note]) -> dict[str, Promises]:
    """Return the promises by the name of their store."""
    found: dict[str, Promises] = {}
    for kind, name, value in notes:
        if kind == "forgotten":
            del found[name]
        elif name:
            promises = found.setdefault(name, Promises())
            earlier = getattr(promises, kind)
            if kind in _EXTENDED:
                value = earlier + value
            setattr(promises, kind, earlier | value if isinstance(earlier, dict) else value)
    return found
