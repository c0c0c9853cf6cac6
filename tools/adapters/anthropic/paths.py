"""Converts the paths that a model writes to keys under `/memories`. Errors use the wording of the SDK's file tool."""

import json
import re

import msgspec
from anthropic.tools import ToolError

from eventstore.format.validate import MAX_NAME_BYTES

ROOT = "/memories"

# Control codes, line separators, bidirectional controls and lone surrogates. Any of them could forge a listing's line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

INVALID = "not a path this module accepts"
OUTSIDE = "path leads outside the root"
MISSING = "no such file or directory"
EXISTS = "already exists"
NOT_A_FILE = "not a regular file"
NOT_A_DIRECTORY = "not a directory"
INTO_ITSELF = "file system error (EINVAL)"


class MemoryPath(msgspec.Struct, frozen=True):
    """A path as the model wrote it. Answers repeat it in that form, `written`."""

    written: str

    def __post_init__(self) -> None:
        if not f"{self.written}/".startswith(f"{ROOT}/"):
            raise ToolError(f"Path must start with {ROOT}, got: {self.written}")

    def key(self) -> str:
        """Return the path without `.`, `..` and extra slashes. It must not leave the root, even temporarily."""
        names = [ROOT]
        for name in self.written.split("/")[2:]:
            if name == "..":
                names.pop()
            elif name not in ("", "."):
                names.append(name)
            if not names:
                raise self.error(OUTSIDE)
        key = "/".join(names)
        if _UNPRINTABLE.search(key):
            raise self.error(INVALID, "the name has a character that cannot be shown")
        if len(key.encode()) > MAX_NAME_BYTES:
            raise self.error(INVALID, "the path is too long")
        return key

    def error(self, problem: str, detail: str | None = None) -> ToolError:
        """Return the error for a problem with this path, in the format of the SDK's file tool."""
        relative = _UNPRINTABLE.sub("\ufffd", self.written.removeprefix(ROOT).lstrip("/"))
        return ToolError(
            f"memory: {problem}: {json.dumps(relative, ensure_ascii=False)}{f'. {detail}' if detail else ''}"
        )


def is_reachable(key: str) -> bool:
    """Return whether some path resolves to this key. Other writers may have put any key into the memory."""
    names = key.removesuffix("/").split("/")[1:]
    return {"", ".", ".."}.isdisjoint(names) and not _UNPRINTABLE.search(key)


def parents_of(key: str) -> list[str]:
    """Return the directories between the root and a key, outermost first."""
    return [key[:end] for end in range(len(ROOT) + 1, len(key)) if key[end] == "/"]
