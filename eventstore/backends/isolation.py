"""Running a function in a process of its own. A damaged data file kills its reader with a signal, which
Python cannot catch, so suspect files are read this way."""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from eventstore.backends.files import refusals
from eventstore.errors import StorageError

_FATAL_READS = (signal.SIGBUS, signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE)
_MARK = b"eventstore> "  # sets our lines apart from warnings and from what LMDB prints as it dies
_PROGRAM = """
import resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would be a copy of the store.
from {module} import {name}
{name}(sys.stdin.buffer.read())
"""


class Crashed(Exception):
    """The process died of the signal named in the message."""


def send(line: bytes) -> None:
    """In the isolated process, hand one line to the caller."""
    sys.stdout.buffer.write(_MARK + line + b"\n")
    sys.stdout.buffer.flush()


def run_isolated(
    function: Callable[[bytes], None], argument: bytes, descriptors: Sequence[int] = ()
) -> Iterator[bytes]:
    """Yield the lines that `function(argument)` sends. It must be a module's top-level function.

    The argument goes through a pipe, since it may hold a secret, and anyone can read a command line.
    """
    import subprocess  # The isolated process loads this module too, and should start fast.

    program = _PROGRAM.format(module=function.__module__, name=function.__name__)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with (
        refusals("start a process to inspect the store"),
        subprocess.Popen(
            [sys.executable, "-P", "-c", program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            pass_fds=descriptors,
        ) as process,
    ):
        assert process.stdin is not None
        assert process.stdout is not None
        last_words = ""
        try:
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(argument)
            for line in process.stdout:
                if not line.startswith(_MARK):
                    last_words = line.decode(errors="replace").strip()
                elif line.endswith(b"\n"):
                    yield line.removeprefix(_MARK)
            status = process.wait()
        finally:
            process.kill()
        if -status in _FATAL_READS:
            raise Crashed(signal.Signals(-status).name)
        if status:
            raise StorageError(f"The process inspecting the store ended with status {status}. {last_words}")
