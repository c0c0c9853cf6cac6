"""The background of a portion: the messages just before it, without which an answer such as "Yes" means nothing."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from eventstore.log.points import Point
from eventstore.projections.beliefs.model_format import spoken
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import Entry

_MAX_PER_CONVERSATION = 4
_MAX_IN_ALL = 12  # With more conversations than this, each still gets one message.
_MAX_SCANNED = 100


class Background:
    """The last spoken messages of a portion's conversations before it. They are read only if they are asked for."""

    def __init__(self, reader: EntryReader, messages: list[Entry]) -> None:
        self._reader = reader
        self._firsts = {(each.namespace, each.conversation): each for each in reversed(messages)}
        self.found: list[Entry] | None = None

    def read(self) -> list[Entry]:
        if self.found is None:
            count = max(1, min(_MAX_PER_CONVERSATION, _MAX_IN_ALL // len(self._firsts)))
            found = (each for first in self._firsts.values() for each in islice(self._before(first), count))
            self.found = sorted(found, key=lambda message: message.seq)
        return self.found

    def _before(self, first: Entry) -> Iterator[Entry]:
        now = EntryReader(self._reader.log, first.namespace, self._reader.point)
        earlier = now.at(Point(first.seq - 1, first.time_us)).newest_messages(first.conversation)
        for message in islice(earlier, _MAX_SCANNED):
            if message.conversation == first.conversation and spoken([message]) and now.get(message.key):
                yield message


class MessagesWithBackground(list[Entry]):
    """The list of messages that an extractor gets. It also leads the ready extractor to their background.

    A function that filters or redacts the messages for that extractor makes a new list, and so passes none on.
    """

    def __init__(self, messages: Iterable[Entry], background: Background) -> None:
        super().__init__(messages)
        self._original, self._background = list(self), background

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def earlier(self) -> list[Entry]:
        """Return the background, unless this list was changed in place."""
        return self._background.read() if self == self._original else []
