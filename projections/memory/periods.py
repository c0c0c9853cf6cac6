"""The working period: what has been written since the last handover."""

import msgspec

from eventstore.events import Event
from eventstore.projections.memory.entries import MESSAGE


class Period(msgspec.Struct, array_like=True):
    writes: int = 0
    messages: int = 0
    last_write_us: int = 0
    longest_gap_us: int = 0  # between two of its writes

    def after_handover(self, writes: int, messages: int) -> "Period":
        """Return what a handover that covers so much leaves over: what others wrote while it was being prepared."""
        return Period(max(0, self.writes - writes), max(0, self.messages - messages), self.last_write_us)

    def add(self, write: Event) -> None:
        if self.writes:
            self.longest_gap_us = max(self.longest_gap_us, write.time_us - self.last_write_us)
        self.writes += 1
        self.messages += write.type == MESSAGE
        self.last_write_us = write.time_us
