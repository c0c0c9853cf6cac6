"""Builds the shell commands that a model passes on to its user. The model chooses the keys, so all are quoted."""

import os
import re
import shlex
from collections.abc import Sequence

import msgspec

_NOT_PLAIN = re.compile(rb"[^\w ./]")


class ShellCommands(msgspec.Struct, frozen=True):
    """Builds commands for one store and namespace. `flags` are the options that open the store.

    The paths are absolute, since the user's shell has another working directory.
    """

    program: str
    path: str
    namespace: str
    flags: Sequence[tuple[str, str]] = ()

    def erase(self, key: str) -> str | None:
        """Return the command that erases a key, or None if the key has a NUL, which no argument can hold.

        It has no --yes, so the user sees what would be erased. The key comes first, so that a truncated line cannot
        erase the whole namespace.
        """
        return None if "\0" in key else self._line("erase", ("key", key))

    def revert(self, run: str) -> str:
        return self._line("revert", ("run", run))

    def _line(self, command: str, subject: tuple[str, str]) -> str:
        flags = (f"--{name}={_quote(value)}" for name, value in (subject, ("namespace", self.namespace), *self.flags))
        return " ".join((_quote(self.program), command, _quote(self.path), *flags))


def _quote(word: str) -> str:
    """Quote a word for a shell, using only printable characters on one line.

    Quotes alone would let control codes reach the terminal, and in fish a backslash can escape the closing quote. So
    such a word is written as escapes for printf. A shell strips trailing newlines from that output, so they are added
    again.
    """
    if word.isprintable() and "\\" not in word:
        return shlex.quote(word)
    body = word.rstrip("\n")
    escaped = _NOT_PLAIN.sub(lambda match: b"\\%03o" % ord(match[0]), os.fsencode(body)).decode()
    return f"\"$(printf '{escaped}')\"" + r"$'\n'" * (len(word) - len(body))
