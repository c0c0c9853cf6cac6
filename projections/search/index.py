"""The terms of every version in a scope, and when each version stood.

Versions are numbered in log order, and here called documents. Nothing is ever taken out: a document that is replaced,
deleted or reverted gets a flip, with the seq at which that happened. So the index as it was at a point is a beginning
of each column, and one saved state serves all the points before it.

A document stands while it counts or may yet come to. Whether it does count at a view's time is for the log to say.
"""

import struct
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from itertools import compress

import msgspec

from eventstore.events import Event
from eventstore.indexes import slot_of
from eventstore.log import Log
from eventstore.points import Point
from eventstore.projections.memory.entries import (
    DELETE,
    MESSAGE_PREFIX,
    Entry,
    entry_of,
    is_memory_event,
    is_message_key,
    is_retraction,
)
from eventstore.projections.memory.resolution import still_to_count
from eventstore.projections.memory.texts import prose_of
from eventstore.projections.search.wording import wording_of
from eventstore.projections.search.words import Analyser, words_of
from eventstore.times import EARLIEST_US, to_us

NOBODY = -1
COUNT_BITS = 8  # A posting's code is the document's length, followed by so many bits of the term's count.

_MOST_COUNT, _MOST_LENGTH = (1 << COUNT_BITS) - 1, (1 << 32 - COUNT_BITS) - 1
_POSTING = struct.Struct("II")
_COLUMNS = ("seqs", "length_sums", "facet_of", "valid_from", "earlier", "later", "flips", "flip_seqs", "flip_sums")
_QUESTION_MARKS = ("?", "\uff1f", "\u061f")

Postings = dict[str, bytearray]  # For each term, pairs of a document and a code.
Codes = dict[int, int]  # by document
Thread = tuple[str, str | None]  # a namespace, and a conversation in it


class Facet(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What filters and the ranking ask of a document. Many share one."""

    namespace: str
    conversation: str | None
    kind: str
    stratum: str | None
    grade: str | None
    author: tuple[str, ...] = ()
    asks: bool = False


class Standing(msgspec.Struct, frozen=True, gc=False):
    """Of the first `size` documents, `count` stand, with `length` terms in all. No `mask` means that all do."""

    size: int
    count: int
    length: int
    mask: bytearray | None = None


class Index:
    def __init__(self, language: str) -> None:
        self.analyser = Analyser(language)
        self.notes: Postings = {}
        self.messages: Postings = {}
        self.keys: list[str] = []
        self.facets: list[Facet] = []
        self.expires_us: dict[int, int] = {}
        self.valid_until_us: dict[int, int] = {}
        self.seqs, self.facet_of, self.valid_from = array("q"), array("i"), array("q")
        self.earlier, self.later = array("i"), array("i")  # a message's neighbours in its conversation
        self.length_sums = array("q", [0])
        self.flips, self.flip_seqs = array("i"), array("q")
        self.flip_sums = array("q", [0])  # the length of all that does not stand, after each flip
        self._stands = bytearray()
        self._facet_numbers: dict[Facet, int] = {}
        self._of_key: dict[tuple[str, str], tuple[int, ...]] = {}  # the documents that stand, but for messages
        self._last_message: dict[Thread, int] = {}

    def facet(self, document: int) -> Facet:
        return self.facets[self.facet_of[document]]

    def standing_at(self, point: Point) -> Standing:
        size, flips = bisect_right(self.seqs, point.seq), bisect_right(self.flip_seqs, point.seq)
        mask = None
        if flips:
            mask = self._stands.copy()
            for document in self.flips[flips:]:
                mask[document] ^= 1
            del mask[size:]
        length = self.length_sums[size] - self.flip_sums[flips]
        return self._less_ended(size, length, mask, point.time_us, self.expires_us, self.valid_until_us)

    def written_by(self, point: Point) -> Standing:
        """For another valid time, any version may count that has not expired."""
        size = bisect_right(self.seqs, point.seq)
        return self._less_ended(size, self.length_sums[size], None, point.time_us, self.expires_us)

    def apply(self, log: Log, event: Event) -> None:
        if is_retraction(event):
            self._stand(event, self._still_to_count(log, event))
        elif is_memory_event(event) and event.type == DELETE:
            self._stand(event, ())
        elif is_memory_event(event):
            self._write(event, entry_of(event))

    def dump(self) -> bytes:
        columns = [memoryview(getattr(self, name)) for name in _COLUMNS]
        state = (
            self.notes,
            self.messages,
            self.keys,
            self.facets,
            self.expires_us,
            self.valid_until_us,
            self._stands,
            columns,
        )
        return msgspec.msgpack.encode(state)

    def load(self, data: bytes) -> None:
        state = msgspec.msgpack.decode(data, type=_Saved)
        (
            self.notes,
            self.messages,
            self.keys,
            self.facets,
            self.expires_us,
            self.valid_until_us,
            self._stands,
            columns,
        ) = state
        for field, column in zip(_COLUMNS, columns, strict=True):
            setattr(self, field, array(getattr(self, field).typecode, column))
        self._facet_numbers = {facet: number for number, facet in enumerate(self.facets)}
        for document, facet in enumerate(map(self.facets.__getitem__, self.facet_of)):
            if facet.kind == "message":
                self._last_message[facet.namespace, facet.conversation] = document
            elif self._stands[document]:
                name = facet.namespace, self.keys[document]
                self._of_key[name] = (*self._of_key.get(name, ()), document)

    def _less_ended(
        self, size: int, length: int, mask: bytearray | None, now_us: int, *all_ends_us: dict[int, int]
    ) -> Standing:
        for ends_us in filter(None, all_ends_us):
            mask = bytearray([1]) * size if mask is None else mask
            for document in compress(ends_us, map(now_us.__ge__, ends_us.values())):
                if document < size and mask[document]:
                    mask[document] = 0
                    length -= self._length_of(document)
        return Standing(size, size if mask is None else mask.count(1), length, mask)

    def _write(self, event: Event, entry: Entry) -> None:
        """The latest version that has begun and never ends outranks, for good, all that began before it."""
        document, name, now_us = self._add(entry), (entry.namespace, entry.key), event.time_us
        if entry.message is not None:
            return
        self._of_key[name] = versions = (*self._of_key.get(name, ()), document)
        if len(versions) > 1:
            starts, ends = self.valid_from, self.valid_until_us
            lasting = [(starts[each], each) for each in versions if starts[each] <= now_us and each not in ends]
            floor = max(lasting, default=(EARLIEST_US, 0))
            going_on = (each for each in versions if each not in ends or ends[each] > now_us)
            self._stand(event, tuple(each for each in going_on if (starts[each], each) >= floor))

    def _add(self, entry: Entry) -> int:
        document, terms = len(self.seqs), self.analyser.terms(wording_of(entry))
        postings = self.notes if entry.message is None else self.messages
        length, pack = min(len(terms), _MOST_LENGTH) << COUNT_BITS, _POSTING.pack
        once = pack(document, length | 1)
        for term, count in Counter(terms).items():
            posting = once if count == 1 else pack(document, length | min(count, _MOST_COUNT))
            try:
                postings[term] += posting
            except KeyError:
                postings[term] = bytearray(posting)
        self.seqs.append(entry.seq)
        self.keys.append(entry.key)
        self.length_sums.append(self.length_sums[-1] + len(terms))
        self.facet_of.append(self._number_of(_facet_of(entry)))
        self.valid_from.append(to_us(entry.stated_from) if entry.stated_from else entry.time_us)
        for ends_us, end in (self.expires_us, entry.expires_at), (self.valid_until_us, entry.valid_until):
            if end:
                ends_us[document] = to_us(end)
        self._stands.append(1)
        self._link(document, entry)
        return document

    def _length_of(self, document: int) -> int:
        return self.length_sums[document + 1] - self.length_sums[document]

    def _number_of(self, facet: Facet) -> int:
        number = self._facet_numbers.setdefault(facet, len(self.facets))
        if number == len(self.facets):
            self.facets.append(facet)
        return number

    def _link(self, document: int, entry: Entry) -> None:
        earlier, thread = NOBODY, (entry.namespace, entry.conversation)
        if entry.message is not None:
            earlier, self._last_message[thread] = self._last_message.get(thread, NOBODY), document
        self.earlier.append(earlier)
        self.later.append(NOBODY)
        if earlier != NOBODY:
            self.later[earlier] = document

    def _still_to_count(self, log: Log, event: Event) -> tuple[int, ...]:
        slot, point = slot_of(event.namespace, str(event.key)), Point(event.seq, event.time_us)
        return tuple(bisect_left(self.seqs, version.seq) for version in log.read(still_to_count, slot, point))

    def _stand(self, event: Event, documents: tuple[int, ...]) -> None:
        """Let these documents of the event's key stand from now on, and no others."""
        name = event.namespace, str(event.key)
        if is_message_key(name[1]):
            before = self._standing_message(*name)
        else:
            before = self._of_key.pop(name, ())
            self._of_key.update({name: documents} if documents else {})
        for document in sorted(set(before).symmetric_difference(documents)):
            self._stands[document] ^= 1
            length = self._length_of(document)
            self.flips.append(document)
            self.flip_seqs.append(event.seq)
            self.flip_sums.append(self.flip_sums[-1] + (-length if self._stands[document] else length))

    def _standing_message(self, namespace: str, key: str) -> tuple[int, ...]:
        """A message's key names its seq. A batch may delete one that there never was."""
        document = bisect_left(self.seqs, int(key.removeprefix(MESSAGE_PREFIX)))
        is_there = self.keys[document : document + 1] == [key] and self.facet(document).namespace == namespace
        return (document,) if is_there and self._stands[document] else ()


_Saved = tuple[Postings, Postings, list[str], list[Facet], dict[int, int], dict[int, int], bytearray, list[bytes]]


def codes_of(postings: Postings, term: str, standing: Standing) -> Codes:
    """Return the standing documents that have a term, oldest first."""
    if term not in postings:
        return {}
    pairs = array("I", postings[term])
    documents = pairs[::2]
    del documents[bisect_left(documents, standing.size) :]
    coded = zip(documents, pairs[1::2], strict=False)
    return dict(coded if standing.mask is None else compress(coded, map(standing.mask.__getitem__, documents)))


def _facet_of(entry: Entry) -> Facet:
    if entry.message is None:
        return Facet(entry.namespace, entry.conversation, entry.kind, entry.stratum, entry.grade)
    author = tuple(words_of(entry.author)) if isinstance(entry.author, str) else ()
    asks = prose_of(entry).rstrip().endswith(_QUESTION_MARKS)
    return Facet(entry.namespace, entry.conversation, entry.kind, None, None, author, asks)
