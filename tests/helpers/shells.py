"""Command lines as a user types them."""

import os
import re
import subprocess
from pathlib import Path

from support import COMMAND, PATIENCE_SECONDS


def environment():
    """The installed command, and its Python, come first on the PATH."""
    return os.environ | {"PATH": f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"}


def shell(line):
    """Return the output of a line that must succeed without a word on standard error."""
    options = {"capture_output": True, "text": True, "env": environment(), "timeout": PATIENCE_SECONDS}
    result = subprocess.run(line, shell=True, stdin=subprocess.DEVNULL, **options)
    assert (result.returncode, result.stderr) == (0, ""), line
    return result.stdout


def run_session(transcript):
    """Run each line that begins with `$ `, expect the output below it, in which `...` is any text, and count them."""
    before, *steps = re.split(r"^\$ ", transcript, flags=re.MULTILINE)
    assert not before
    for step in steps:
        line, _, expected = step.partition("\n")
        output = shell(line)
        assert re.fullmatch(".*".join(map(re.escape, expected.split("..."))), output, re.DOTALL), f"$ {line}\n{output}"
    return len(steps)
