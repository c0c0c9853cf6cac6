"""The commands that a model hands on to its user. A model chooses the keys, so no key may act on a shell."""

import os
import re
import shlex
from collections.abc import Sequence

import msgspec

_NOT_PLAIN = re.compile(rb"[^\w ./]")


class Commands(msgspec.Struct, frozen=True):
    """The paths are absolute, since the user's shell is somewhere else. `flags` are those that open the store."""

    program: str
    path: str
    namespace: str
    flags: Sequence[tuple[str, str]] = ()

    def erase(self, key: str) -> str | None:
        """Return None for a key with a NUL, which no argument can hold.

        There is no --yes, so the user sees what would go. The key comes first, so that a line which was cut short
        cannot name the whole namespace.
        """
        return None if "\0" in key else self._line("erase", ("key", key))

    def revert(self, run: str) -> str:
        return self._line("revert", ("run", run))

    def _line(self, command: str, subject: tuple[str, str]) -> str:
        flags = (f"--{name}={_quoted(value)}" for name, value in (subject, ("namespace", self.namespace), *self.flags))
        return " ".join((_quoted(self.program), command, _quoted(self.path), *flags))


def _quoted(word: str) -> str:
    """Return a shell's word of printable characters, on one line.

    Quotes alone would let control codes through to the terminal, and in fish a backslash can escape the closing one.
    So printf spells such a word out. A shell strips the newlines that end its output, and those are added again.
    """
    if word.isprintable() and "\\" not in word:
        return shlex.quote(word)
    body = word.rstrip("\n")
    spelled = _NOT_PLAIN.sub(lambda match: b"\\%03o" % ord(match[0]), os.fsencode(body)).decode()
    return f"\"$(printf '{spelled}')\"" + r"$'\n'" * (len(word) - len(body))
