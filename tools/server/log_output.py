"""The server's standard error, which no request waits for."""

import io
import os
import threading
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

_MAX_WAITING_BYTES = 4 * 1024 * 1024
_CLOSE_SECONDS = 2


class LogOutput(io.StringIO):
    """A text stream that a thread copies to a file descriptor, so that a full pipe holds up no writer.

    While too much is waiting, lines are dropped. A later line says how many.
    """

    def __init__(self, descriptor: int, max_waiting_bytes: int = _MAX_WAITING_BYTES) -> None:
        super().__init__()
        self._descriptor, self._max_waiting_bytes = descriptor, max_waiting_bytes
        self._waiting, self._waiting_bytes, self._dropped = deque[bytes](), 0, 0
        self._changed = threading.Condition()
        threading.Thread(target=self._copy, name="eventstore-log", daemon=True).start()

    def write(self, text: str) -> int:
        with self._changed:
            if self._waiting_bytes < self._max_waiting_bytes:
                self._add(text.encode())
            else:
                self._dropped += text.count("\n")
        return len(text)

    def close(self) -> None:
        """Give what is waiting a moment to be written."""
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting, _CLOSE_SECONDS)

    def _add(self, content: bytes) -> None:
        self._waiting.append(content)
        self._waiting_bytes += len(content)
        self._changed.notify_all()

    def _copy(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                rest = memoryview(self._waiting[0])
            with suppress(OSError):
                while rest:
                    rest = rest[os.write(self._descriptor, rest) :]
            with self._changed:
                self._waiting_bytes -= len(self._waiting.popleft())
                if self._dropped:
                    message, self._dropped = f"Dropped {self._dropped} lines, since the log was not being read.", 0
                    line = {"time": datetime.now(UTC), "level": "warning", "message": message}
                    self._add(msgspec.json.encode(line) + b"\n")
                self._changed.notify_all()
