"""Running a function in a forked process under strace, which records its system calls and can fail one of them.

A fork needs no imports, so a run takes a fraction of the time that a new interpreter would.
"""

import os
import re
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from benchmarks.power_cuts.promises import Note, write_note
from benchmarks.power_cuts.trace import Call, parse
from eventstore.util import fs

KILL = "KILL"

_TIMEOUT_SECONDS = 60
_OPTIONS = ["-f", "-y", "-xx", "-s", str(1 << 24), "-e", "trace=%file,%desc,%process", "-e", "raw=read,pread64"]


@dataclass(frozen=True)
class Fault:
    """The `number`th call with this name, in each thread, fails with the errno `effect`, or kills the process."""

    call: str
    number: int
    effect: str

    def options(self) -> list[str]:
        """Return strace's options. Other programs are left alone, since their calls would be counted, and fail, too."""
        effect = "signal=KILL" if self.effect == KILL else f"error={self.effect}"
        return ["-b", "execve", "-e", f"inject={self.call}:{effect}:when={self.number}"]


def record(work: Callable[[], None], fault: Fault | None = None) -> list[Call]:
    """Return the calls that `work` makes. An exception that escapes it is noted in the trace."""
    with tempfile.NamedTemporaryFile("r", dir=scratch_folder()) as trace:
        read_end, write_end = os.pipe()
        if not (tracer := os.fork()):
            _trace_child(work, [*_OPTIONS, *(fault.options() if fault else []), "-o", trace.name], write_end)
        os.close(write_end)
        with open(read_end) as messages:
            first = messages.readline()
            if attached := re.search(r"Process (\d+) attached", first):
                os.kill(int(attached[1]), signal.SIGUSR1)
                messages.read()
        os.waitpid(tracer, 0)
        if not attached:
            raise RuntimeError(f"strace did not start. {first}")
        return list(parse(trace))


def scratch_folder() -> str | None:
    """Return a folder in memory, if there is one. The model needs no real disk, and syncs there cost nothing."""
    return "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


def _trace_child(work: Callable[[], None], options: list[str], messages: int) -> NoReturn:
    """Fork the worker, and become strace. Many systems let a process trace only its own descendants."""
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
        if worker := os.fork():
            os.dup2(messages, 2)
            os.execvp("strace", ["strace", *options, "-p", str(worker)])
        os.close(messages)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_TIMEOUT_SECONDS)
        signal.sigwait({signal.SIGUSR1})
        _note_places_of_syncs()
        work()
    except BaseException as error:
        last = traceback.extract_tb(error.__traceback__)[-3:]
        places = ", ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in last)
        write_note(Note("escaped", value=f"{error!r:.500} at {places}"))
    finally:
        os._exit(0)


def _note_places_of_syncs() -> None:
    """Before each of our own syncs, note which line asked for it, so that the model can take out that one."""
    real_fsync = os.fsync

    def fsync(descriptor: int) -> None:
        frame = sys._getframe(1)
        while frame.f_back and (frame.f_code.co_filename == fs.__file__ or frame.f_code.co_name == "_write_durably"):
            frame = frame.f_back
        what = "folder" if sys._getframe(2).f_code is fs.sync_folder.__code__ else "file"
        place = f"{Path(frame.f_code.co_filename).name} {frame.f_code.co_name}, {what} (line {frame.f_lineno})"
        write_note(Note("sync", value=place))
        real_fsync(descriptor)

    os.fsync = fsync
