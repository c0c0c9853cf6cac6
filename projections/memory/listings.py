"""A namespace's history and messages as lazy lists that start anywhere, so a late page costs what the first does."""

import heapq
from collections.abc import Iterator
from functools import cache

from msgspec.structs import replace

from eventstore.errors import IntegrityError
from eventstore.format.validate import check_name
from eventstore.log.points import Point
from eventstore.projections.entries import resolve
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import Entry, is_thread_message_key
from eventstore.projections.memory.view import MemoryView, reader_of
from eventstore.util import advice


def history_until(view: MemoryView, key: str | None, until: int) -> Iterator[Entry]:
    """Yield a view's `history` up to a seq, newest first. Reverts after that seq still mark what they undid."""
    reader = reader_of(view)
    is_of_thread = key is not None and is_thread_message_key(check_name(key, "key"))
    thread = reader.thread() if key is None or is_of_thread else None
    of_thread = (entry for entry in reversed(thread.history(key) if thread else []) if entry.seq <= until)
    own = () if is_of_thread and thread else _own_history(reader, key, until)
    return heapq.merge(own, of_thread, key=lambda entry: entry.seq, reverse=True)


def messages_after(view: MemoryView, conversation: str | None, key: str | None, *, reverse: bool) -> Iterator[Entry]:
    """Yield a view's `messages`, oldest first or with `reverse` newest first, beginning behind the one with a key."""
    if conversation is not None:
        check_name(conversation, "conversation")
    reader = reader_of(view)
    if reader.thread():
        return _thread_messages(view, conversation, key, reverse)
    return reader.live_keys().messages(conversation, reverse=reverse, beyond=key)


def _own_history(reader: EntryReader, key: str | None, until: int) -> Iterator[Entry]:
    @cache
    def retracted(name: str) -> set[int]:
        return reader.log.read_key(reader.namespace, name, resolve.retracted, reader.point.seq)

    for entry in reader.at(Point(min(until, reader.point.seq), reader.point.time_us)).history(key, reverse=True):
        yield replace(entry, reverted=entry.seq in retracted(entry.key))


def _thread_messages(view: MemoryView, conversation: str | None, key: str | None, reverse: bool) -> Iterator[Entry]:
    has_more = True
    while has_more:
        if reverse:
            page = view.transcript(conversation, before=key, last=key is None)
        else:
            page = view.transcript(conversation, after=key)
        if damaged := [gap.first_seq for gap in page.gaps if gap.status == "damaged"]:
            raise IntegrityError(f"Event {damaged[0]} is damaged.", damaged[0], advice=advice.REPAIR)
        for message in reversed(page.messages) if reverse else page.messages:
            key = message.entry.key
            if message.removal is None:
                yield message.entry
        has_more = page.has_earlier if reverse else page.has_later
