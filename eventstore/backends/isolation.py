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
_END = b"eventstore ended\n"  # A caller that ignores SIGCHLD gets the status 0 even of a process that was killed.
_PROGRAM = """
import resource, signal, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would be a copy of the store.
signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # A daemon may have left it ignored, and then no child can be awaited.
from {module} import {name}
from eventstore.backends.isolation import send_end
{name}(sys.stdin.buffer.read())
send_end()
"""


class Crashed(Exception):
    """The process died of the signal named in the message."""


def send(line: bytes) -> None:
    """In the isolated process, hand one line to the caller."""
    sys.stdout.buffer.write(_MARK + line + b"\n")
    sys.stdout.buffer.flush()


def send_end() -> None:
    """Only a function that ends the process itself has to call this."""
    sys.stdout.buffer.write(_END)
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
        last_words, has_ended = "", False
        try:
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(argument)
            for line in process.stdout:
                if line == _END:
                    has_ended = True
                elif not line.startswith(_MARK):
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
        if not has_ended:
            raise Crashed("a signal")
