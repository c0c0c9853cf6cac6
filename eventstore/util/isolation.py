"""Runs a job in a child process, and brings back its progress, results and errors.

LMDB maps its data file into memory, so reading a damaged one can kill the reader with a signal that Python cannot
catch. Files that may be damaged are therefore read in a child process.

The parent writes the job's arguments to the child's stdin. They may hold a secret, and anyone can read a command line.
The child answers on stdout with one line for each message: `_LINE_PREFIX`, and then an encoded (kind, payload) pair.

    result     a value that the job passed to `send_result`
    progress   (done, total)
    error      the message of the EventStoreError or OSError that ended the job
    heartbeat  nothing; see `exit_with_parent`
    end        nothing; the job has returned

The child imports this module, and every verification waits for a child to start, so the imports here are few.
"""

import marshal
import os
import signal
import sys
import threading
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, NoReturn, TypeVar, TypeVarTuple, get_type_hints

import msgspec

from eventstore.errors import EventStoreError, StorageError
from eventstore.util.fs import translate_os_errors
from eventstore.util.reporting import Progress

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_CRASH_SIGNALS = (signal.SIGBUS, signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE)
_LINE_PREFIX = b"eventstore> "  # distinguishes messages from warnings, and from what LMDB prints as it crashes
_PROGRESS_INTERVAL_SECONDS = 0.05
_HEARTBEAT_SECONDS = 0.5
_PROGRAM = """
import resource, signal
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would be a copy of the store.
signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # A daemon may have left it ignored, and then no child can be awaited.
from {module} import {name} as job
from eventstore.util.isolation import _child_main
_child_main(job)
"""

_send_lock = threading.RLock()
_next_progress_time = 0.0


class Crashed(Exception):
    """The child process was killed by the signal that the message names."""


def run_isolated(
    job: Callable[[*Arguments], None],
    *arguments: *Arguments,
    result_type: type[T] | None = None,
    progress: Progress | None = None,
    descriptors: Sequence[int] = (),
    meanwhile: Callable[[], None] | None = None,
) -> Iterator[T]:
    """Call `job(*arguments)` in a child process, and yield each result that it sends, as a `result_type`.

    `job` must be a module's top-level function. Its annotations give the types to which the arguments are decoded.
    The child inherits the file `descriptors`, and is killed if the caller stops iterating. `meanwhile` is called while
    the child starts, before any result is yielded. If it raises, the child is killed too.

    Raises Crashed if a bad read kills the child. Any other failure is raised as StorageError, which has the job's own
    message if the job raised an EventStoreError or an OSError.
    """
    with closing(_child_messages(job, arguments, descriptors, meanwhile)) as messages:
        for kind, payload in messages:
            if kind == "result":
                yield payload if result_type is None else msgspec.convert(payload, result_type)
            elif kind == "progress" and progress:
                progress(*payload)
            elif kind == "error":
                raise StorageError(payload)


def send_result(result: object) -> None:
    """In a job, send the parent a result. A job may send any number, and each survives a later crash."""
    _send("result", result)


def send_progress(done: int, total: int) -> None:
    """In a job, report progress to the parent. Calls in quick succession are dropped, except for a final one."""
    global _next_progress_time
    if done >= total or time.monotonic() >= _next_progress_time:
        _next_progress_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
        _send("progress", (done, total))


def exit_with_parent() -> None:
    """In a job, start a thread that ends the child soon after the parent ends. A job that forks must not call this.

    However the parent ends, its end of the pipe closes, and the thread's next heartbeat fails.
    """

    def send_heartbeats() -> None:
        with suppress(BrokenPipeError):
            while True:
                time.sleep(_HEARTBEAT_SECONDS)
                _send("heartbeat")
        os._exit(1)

    threading.Thread(target=send_heartbeats, daemon=True).start()


def _child_messages(
    job: Callable[..., None], arguments: object, descriptors: Sequence[int], meanwhile: Callable[[], None] | None
) -> Generator[tuple[str, Any], None, None]:
    """Start the child, yield its messages, and raise unless it ended normally."""
    import subprocess  # slow to import, and not needed in the child

    program = _PROGRAM.format(module=job.__module__, name=job.__name__)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with (
        translate_os_errors("start a process to read the store"),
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
        last_output, has_ended = "", False
        try:
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(_encode(arguments))
            if meanwhile:
                meanwhile()
            for line in process.stdout:
                if not line.startswith(_LINE_PREFIX):
                    last_output = line.decode(errors="replace").strip()
                elif message := _parse_line(line):
                    has_ended = message[0] == "end"
                    yield message
            status = process.wait()
        finally:
            process.kill()
    if -status in _CRASH_SIGNALS:
        raise Crashed(signal.Signals(-status).name)
    if status:
        raise StorageError(f"The process that read the store exited with status {status}. {last_output}")
    if not has_ended:  # A caller that ignores SIGCHLD gets status 0 even for a child that was killed.
        raise Crashed("a signal")


def _parse_line(line: bytes) -> tuple[str, Any] | None:
    """Return a line's message, or None if the child crashed while writing it."""
    try:
        kind, payload = _decode(line.removeprefix(_LINE_PREFIX).removesuffix(b"\n"))
    except (ValueError, EOFError):
        return None
    return kind, payload


def _child_main(job: Callable[..., None]) -> NoReturn:
    types, values = get_type_hints(job), _decode(sys.stdin.buffer.read())
    names = job.__code__.co_varnames[: len(values)]
    try:
        job(*(msgspec.convert(value, types.get(name, Any)) for name, value in zip(names, values, strict=True)))
    except (EventStoreError, OSError) as error:
        _send("error", str(error))
    with _send_lock:  # No other thread may send after the end.
        _send("end")
        os._exit(0)  # A normal exit would keep the parent waiting while the interpreter shuts down.


def _send(kind: str, payload: object = None) -> None:
    line = _LINE_PREFIX + _encode((kind, payload)) + b"\n"
    with _send_lock:
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()


def _encode(value: object) -> bytes:
    """Encode a value as one line, for another process of the same interpreter.

    msgspec's encoders refuse the lone surrogates of a file name that is not UTF-8, and `json` would be one more import.
    """
    return b64encode(marshal.dumps(msgspec.to_builtins(value)))


def _decode(encoded: bytes) -> Any:
    return marshal.loads(b64decode(encoded, validate=True))
