"""A language model behind a command that the user names, which reads a prompt on standard input and prints a reply."""

import os
import re
import shlex
import shutil
import subprocess

import click

from eventstore import InvalidInputError
from eventstore.tools.textio.small_files import SECRET_VARIABLE

_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class ModelCommand:
    """A function from a prompt to the reply. No shell runs, and stored text never reaches the command's arguments."""

    def __init__(self, command: str, timeout_seconds: float) -> None:
        try:
            self._words = shlex.split(command)
        except ValueError as error:
            raise click.UsageError(f"Cannot split --command into words: {str(error).lower()}.") from None
        if not self._words:
            raise click.UsageError("--command is empty.")
        if shutil.which(self._words[0]) is None:
            raise InvalidInputError(f"There is no program {self._words[0]!r} to run.")
        self._timeout_seconds = timeout_seconds

    def __call__(self, prompt: str) -> str:
        """Run the command. Its standard error is the user's, and it is not given the store's secret."""
        name = repr(self._words[0])
        try:
            done = subprocess.run(
                self._words,
                input=prompt.encode(),
                stdout=subprocess.PIPE,
                timeout=self._timeout_seconds,
                env={variable: value for variable, value in os.environ.items() if variable != SECRET_VARIABLE},
            )
        except subprocess.TimeoutExpired:
            raise InvalidInputError(f"{name} gave no reply in {self._timeout_seconds:g} seconds.") from None
        except OSError as error:
            raise InvalidInputError(f"Cannot run {name}: {error.strerror}.") from error
        if done.returncode:
            raise InvalidInputError(f"{name} failed, with exit code {done.returncode}.")
        try:
            return _TERMINAL_CODES.sub("", done.stdout.decode())
        except UnicodeDecodeError:
            raise InvalidInputError(f"{name} printed something that is not UTF-8.") from None
