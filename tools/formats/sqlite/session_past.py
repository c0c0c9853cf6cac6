"""What a session has held so far, by which an import knows the messages that it did not bring, or that were erased."""

from bisect import bisect_right
from datetime import datetime
from math import inf
from typing import Any

from eventstore.log.lineage import RECEIPT
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import MESSAGE, MESSAGE_PREFIX, is_message_key
from eventstore.tools.ingest.key_state import is_imported, version_name
from eventstore.tools.present.format_names import SQLITE


class SessionPast:
    """A session's messages, deleted ones included. Its own are those that a program or a copy added, not an import."""

    def __init__(self, reader: EntryReader) -> None:
        self.has_events = False
        self._own: list[int] = []
        self._own_by_content: dict[str, list[int]] = {}
        self._removed_at: dict[int, int] = {}
        imported, mentioned = dict[int, str](), set[int]()
        for event in reader.log.events_in(reader.namespace, 0, reader.point.seq, below=False):
            self.has_events = True
            if event.type == MESSAGE:
                mentioned.update(event.causes[: event.source_count])
                if is_imported(event):
                    imported[event.seq] = str(event.key)
                else:
                    self._own.append(event.seq)
                    self._own_by_content.setdefault(_digest(event.data["message"]), []).append(event.seq)
            elif event.type == RECEIPT and event.data["of"] == "history":
                mentioned.update(event.causes)
            elif event.key and is_message_key(event.key):
                seq = int(event.key.removeprefix(MESSAGE_PREFIX))
                self._removed_at.setdefault(seq, event.seq)
                mentioned.add(seq)
        self.live_imports = {seq for seq, key in imported.items() if reader.get(key)}
        gone = map(reader.log.event, mentioned.difference(imported, self._own))
        self._erased_until_us = max((event.time_us for event in gone if event.is_placeholder), default=-inf)

    def copy_of(self, item: dict[str, Any], after: int) -> int:
        """Return the seq of an own message that equals the item and was the next one after a seq, or 0."""
        same = self._own_by_content.get(_digest(item), []) if self._own else []
        for position in range(bisect_right(self._own, after), len(self._own) if same and same[-1] > after else 0):
            candidate = same[bisect_right(same, after)]
            if self._own[position] == candidate:
                return candidate
            if self._removed_at.get(self._own[position], inf) > candidate:
                break
        return 0

    def may_have_erased(self, time: datetime | None) -> bool:
        """Say whether a message is older than an erased one that the session still refers to, as a summary does."""
        return time is not None and time.timestamp() * 1e6 <= self._erased_until_us


def _digest(item: dict[str, Any]) -> str:
    return version_name(SQLITE, item)
