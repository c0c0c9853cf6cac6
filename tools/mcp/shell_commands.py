"""Builds the shell commands that a model passes on to its user. The model chooses the keys, so all are quoted."""

from collections.abc import Sequence

import msgspec

from eventstore.tools.present.shell_words import quote_word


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
        flags = (
            f"--{name}={quote_word(value)}" for name, value in (subject, ("namespace", self.namespace), *self.flags)
        )
        return " ".join((quote_word(self.program), command, quote_word(self.path), *flags))
