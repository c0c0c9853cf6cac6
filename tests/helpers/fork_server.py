"""Forks the processes that verify stores from one that has imported their code.

The tests verify stores thousands of times, and starting Python takes several times as long as the check itself.
"""

import io
import os
import resource
import signal
import subprocess
import sys
import threading

from eventstore.util import isolation
from eventstore.verify.worker import verify_in_child

_EXITED = b"exited with "


class ForkServer:
    """`child_messages` stands in for `isolation._child_messages`, and leaves to it what it cannot take."""

    def __init__(self):
        self._in_new_process = isolation._child_messages
        self._owner, self._lock = os.getpid(), threading.Lock()
        self._start()

    def child_messages(self, job, arguments, descriptors, meanwhile):
        if (
            job is not verify_in_child
            or meanwhile
            or os.getpid() != self._owner
            or not self._lock.acquire(blocking=False)
        ):
            yield from self._in_new_process(job, arguments, descriptors, meanwhile)
            return
        try:
            status, output = yield from self._verify(arguments)
        except BaseException:  # The child may still be running.
            self.close()
            self._start()
            raise
        finally:
            self._lock.release()
        if -status in isolation._CRASH_SIGNALS:
            raise isolation.Crashed(signal.Signals(-status).name)
        assert status == 0, output

    def close(self):
        with self._process:
            os.killpg(self._process.pid, signal.SIGKILL)

    def _start(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._process = subprocess.Popen([sys.executable, "-P", __file__], process_group=0, **pipes)

    def _verify(self, arguments):
        self._process.stdin.write(b"%s %s\n" % (isolation._encode(os.getcwd()), isolation._encode(arguments)))
        self._process.stdin.flush()
        output = ""
        for line in self._process.stdout:
            if line.startswith(_EXITED):
                return int(line.removeprefix(_EXITED)), output
            if not line.startswith(isolation._LINE_PREFIX):
                output += line.decode(errors="replace")
            elif message := isolation._parse_line(line):
                yield message
        raise AssertionError(f"The fork server has ended: {output}")


def _serve():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for folder, arguments in map(bytes.split, sys.stdin.buffer):
        if not (child := os.fork()):
            os.chdir(isolation._decode(folder))
            sys.stdin = io.TextIOWrapper(io.BytesIO(arguments))
            isolation._child_main(verify_in_child)
        os.write(1, b"\n%s%d\n" % (_EXITED, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))


if __name__ == "__main__":
    _serve()
