"""Keeps the items of recently read sessions in this process, so that a read checks and decodes only what is new.

Each item was checked against its hash when it was first read. Every read then asks the log for the session's last
event, and confirms by its hash that the cached items are of the same history. An erasure or a repair drops them all.
Items are kept encoded, so each caller gets objects of its own.
"""

from bisect import bisect_left
from collections import OrderedDict
from typing import Any

import msgspec

from eventstore.format.events import BOOKKEEPING_NAMESPACE, Event
from eventstore.format.records import MAX_SEQ
from eventstore.log.points import Point
from eventstore.log.txn import ReadTxn, index_mismatch
from eventstore.log.view import LogView
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import is_retraction
from eventstore.projections.entries.tool_calls import call_ids_in
from eventstore.tools.adapters.openai_agents.live_messages import (
    adds_message,
    changes_message,
    item_of,
    last_messages,
    seq_of_message,
    unmatched_ids,
)
from eventstore.util.atfork import cache_lock

MAX_BYTES = 32 << 20  # for all the sessions of one open store

_BYTES_PER_ITEM, _BYTES_PER_SESSION = 100, 1000  # roughly what Python needs beside the encoded items
_MAX_EVENTS_TO_CATCH_UP = 64
_SPARE_ITEMS = 32  # kept beyond a limit, so that a read after a few pops is still served

_encode, _decode = msgspec.msgpack.encode, msgspec.msgpack.Decoder().decode


class _Tail(msgspec.Struct, frozen=True):
    """A session's last items as of the event `seq`. It `is_complete` if there are no earlier ones."""

    seq: int
    hash: bytes
    seqs: list[int]
    encoded: list[bytes]
    size_bytes: int
    is_complete: bool
    watched_ids: frozenset[str]

    def covers(self, limit: int | None) -> bool:
        return self.is_complete or (limit is not None and limit <= len(self.seqs))


class _Cache:
    """The tails of one epoch, least recently used first."""

    def __init__(self, epoch: tuple[int, int]) -> None:
        self.epoch = epoch
        self.tails: OrderedDict[str, _Tail] = OrderedDict()
        self._size_bytes = 0
        self._lock = cache_lock()

    def keep(self, namespace: str, tail: _Tail) -> None:
        with self._lock:
            if old := self.tails.pop(namespace, None):
                self._size_bytes -= old.size_bytes
            if tail.size_bytes <= MAX_BYTES:
                self.tails[namespace] = tail
                self._size_bytes += tail.size_bytes
            while self._size_bytes > MAX_BYTES:
                self._size_bytes -= self.tails.popitem(last=False)[1].size_bytes


def last_items(
    log: LogView, namespace: str, limit: int | None, until: int = MAX_SEQ
) -> tuple[list[int], list[dict[str, Any]]]:
    """Return the seqs and the items of a session's last messages up to a seq, oldest first."""
    cache: _Cache | None = log.derived.get(_Cache)
    tail = cache.tails.get(namespace) if cache else None
    epoch, events = log.read(_epoch_and_events, namespace, tail.seq if tail else MAX_SEQ, until)
    if cache is None or cache.epoch != epoch:
        cache = log.derived[_Cache] = _Cache(epoch)
        tail = None
    if not events or limit == 0:
        return [], []
    last = events[-1]
    if tail and tail.hash != last.hash:
        tail = _caught_up(tail, events[1:], limit) if tail.hash == events[0].hash else None
    if tail and tail.covers(limit):
        cache.keep(namespace, tail)
        start = -(limit or 0)
        return tail.seqs[start:], list(map(_decode, tail.encoded[start:]))

    wanted = limit + _SPARE_ITEMS if tail and limit else limit
    messages, watched_ids = last_messages(EntryReader(log, namespace, Point(last.seq, last.time_us)), wanted)
    seqs, items = [event.seq for event in messages], list(map(item_of, messages))
    encoded = list(map(_encode, items))
    is_complete = wanted is None or len(seqs) < wanted
    size_bytes = _BYTES_PER_SESSION + _size_bytes(encoded)
    cache.keep(namespace, _Tail(last.seq, last.hash, seqs, encoded, size_bytes, is_complete, watched_ids))
    return seqs[-(limit or 0) :], items[-(limit or 0) :]


def _epoch_and_events(txn: ReadTxn, namespace: str, first: int, until: int) -> tuple[tuple[int, int], list[Event]]:
    """Return the epoch, and a namespace's events from `first` on. If they are none or too many, return its last."""
    seqs = [txn.last_seq_in(namespace, until)]
    while seqs[-1] > first and len(seqs) <= _MAX_EVENTS_TO_CATCH_UP:
        seqs.append(txn.last_seq_in(namespace, seqs[-1] - 1))
    events = [txn.event(seq) for seq in (reversed(seqs) if seqs[-1] == first else seqs[:1]) if seq]
    for event in events:
        if event.namespace != namespace:
            raise index_mismatch(event.seq)
    return (txn.last_erasure(), txn.last_seq_in(BOOKKEEPING_NAMESPACE)), events


def _caught_up(tail: _Tail, events: list[Event], limit: int | None) -> _Tail | None:
    """Return a tail with the later events applied, or None if the session has to be read anew."""
    if not tail.is_complete and unmatched_ids(map(item_of, filter(adds_message, events))):
        return None  # Their calls may have been reverted before the tail begins.
    seqs, encoded, size_bytes, is_complete = tail.seqs[:], tail.encoded[:], tail.size_bytes, tail.is_complete
    for event in events:
        if adds_message(event):
            if tail.watched_ids and not all(map(tail.watched_ids.isdisjoint, call_ids_in(item_of(event)))):
                return None
            seqs.append(event.seq)
            encoded.append(_encode(item_of(event)))
            size_bytes += _size_bytes(encoded[-1:])
        elif changes_message(event):
            if is_retraction(event):
                return None
            seq = seq_of_message(event)
            deleted = slice(bisect_left(seqs, seq), bisect_left(seqs, seq + 1))
            size_bytes -= _size_bytes(encoded[deleted])
            del seqs[deleted], encoded[deleted]
    if limit and (not is_complete or size_bytes > MAX_BYTES):  # Nobody reads it all, so it need not grow.
        unused = slice(-max(limit + _SPARE_ITEMS, 0 if is_complete else len(tail.seqs)))
        size_bytes -= _size_bytes(encoded[unused])
        is_complete = is_complete and not seqs[unused]
        del seqs[unused], encoded[unused]
    return _Tail(events[-1].seq, events[-1].hash, seqs, encoded, size_bytes, is_complete, tail.watched_ids)


def _size_bytes(encoded: list[bytes]) -> int:
    return sum(map(len, encoded)) * 3 // 2 + _BYTES_PER_ITEM * len(encoded)  # msgspec allocates up to 50% more.
