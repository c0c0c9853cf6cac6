"""An append-only inverted index of every version of every entry in a scope.

Each version is a document, numbered in log order. A document is live if it is the current version of its key, or a
future-dated one. Nothing is ever removed: when a document is replaced, deleted or reverted, the index records a
liveness change with its seq. The index at an earlier point is therefore a prefix of each array, and one saved index
serves all points before it.

Live documents are only candidates. The log decides which version is current at a view's time. The exception is a
message of a LangGraph thread, which has no time of its own: see `thread_documents`.
"""

import struct
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import compress
from typing import cast

import msgspec

from eventstore.format.events import Event
from eventstore.log.points import Point
from eventstore.log.view import LogView
from eventstore.projections.entries.resolve import current_and_future_versions
from eventstore.projections.entries.schema import (
    DELETE,
    MESSAGE_PREFIX,
    Entry,
    entry_of,
    is_memory_event,
    is_message_key,
    is_override,
    is_retraction,
)
from eventstore.projections.entries.text import prose_of
from eventstore.projections.entries.thread_messages import is_step, read_entry
from eventstore.projections.search.analysis import Analyser, TermCounter
from eventstore.projections.search.entry_text import indexed_text
from eventstore.projections.search.folding import words_of
from eventstore.projections.search.identifiers import MARK
from eventstore.projections.search.related_words import Rule
from eventstore.projections.search.thread_documents import ThreadDocuments, ThreadIndexer
from eventstore.projections.search.vocabulary import Vocabulary
from eventstore.projections.threads.payloads import Payloads
from eventstore.util.times import EARLIEST_US, to_us

NO_DOCUMENT = -1
TF_BITS = 8  # A posting packs the document's length and the term frequency as `length << TF_BITS | tf`.

_MAX_TF, _MAX_LENGTH = (1 << TF_BITS) - 1, (1 << 32 - TF_BITS) - 1
_POSTING = struct.Struct("II")
# The arrays of an index, in the order in which they are saved.
_COLUMNS = (
    "seqs",
    "length_sums",
    "facet_of",
    "valid_from",
    "previous_message",
    "next_message",
    "changed_documents",
    "change_seqs",
    "dead_length_sums",
)
_QUESTION_MARKS = ("?", "\uff1f", "\u061f")

# term -> postings list: (document, packed length and tf) pairs, by document. Most terms never get a second pair, so a
# list is bytes, which the terms of a document share, until it grows.
Postings = dict[str, bytes | bytearray]
TermPostings = dict[int, int]  # document -> packed length and tf, for one term
ConversationId = tuple[str, str | None]  # (namespace, conversation)


class Facet(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The attributes of a document that filters and reranking use. Documents with equal attributes share one."""

    namespace: str
    conversation: str | None
    kind: str
    stratum: str | None
    grade: str | None
    author: tuple[str, ...] = ()
    is_question: bool = False


_Times = dict[int, int]
_Saved = dict[str, bytes]
_SavedIndex = tuple[
    _Saved, _Saved, dict[str, int], list[str], list[Facet], _Times, _Times, bytearray, list[bytes], ThreadDocuments
]


class LiveDocs(msgspec.Struct, frozen=True, gc=False):
    """The live documents at a point, with their BM25 statistics.

    Of the first `size` documents, `count` are live, with `length` terms in total. `mask` has a 1 for each live
    document, and is None if all are live.
    """

    size: int
    count: int
    length: int
    mask: bytearray | None = None


class InvertedIndex:
    """Postings lists by term, and arrays of metadata by document. Keyed entries and messages have separate postings."""

    def __init__(self, language: str) -> None:
        self.analyser = Analyser(language)
        self.keyed_postings: Postings = {}
        self.message_postings: Postings = {}
        self.spellings: dict[str, int] = {}  # each word that is not its own stem -> the first document with it
        self._attach_words()
        self.keys: list[str] = []
        self.facets: list[Facet] = []
        self.expires_us: dict[int, int] = {}
        self.valid_until_us: dict[int, int] = {}
        self.seqs, self.facet_of, self.valid_from = array("q"), array("i"), array("q")
        self.previous_message, self.next_message = array("i"), array("i")  # within a conversation
        self.length_sums = array("q", [0])  # prefix sums of the documents' lengths
        # The liveness changes, in log order: which document became live or dead, and at which seq.
        self.changed_documents, self.change_seqs = array("i"), array("q")
        self.dead_length_sums = array("q", [0])  # the total length of dead documents, after each change
        self._threads = ThreadIndexer()
        self._is_live = bytearray()
        self._facet_numbers: dict[Facet, int] = {}
        self._live_by_key: dict[
            tuple[str, str], tuple[int, ...]
        ] = {}  # live documents by (namespace, key), except messages
        self._last_message: dict[ConversationId, int] = {}

    def facet(self, document: int) -> Facet:
        return self.facets[self.facet_of[document]]

    def postings_of(self, term: str, live_docs: LiveDocs) -> tuple[TermPostings, TermPostings]:
        """Return a term's live postings among keyed entries, and those among messages."""
        return _live_postings(self.keyed_postings, term, live_docs), _live_postings(
            self.message_postings, term, live_docs
        )

    def related_terms(self, rule: Rule | None, live_docs: LiveDocs) -> set[str]:
        """Return the terms of the words that a rule accepts. A word that was written after the point has no effect."""
        terms: set[str] = set()
        for word in set(rule.candidates(self.vocabulary)) if rule else ():
            if rule and not word.startswith(MARK) and rule.accepts(word):
                terms.add(word)
                if self.spellings.get(word, live_docs.size) < live_docs.size:
                    terms.update(self.analyser.stems(word))
        return terms

    def is_in_thread(self, document: int) -> bool:
        """Say whether a document is a message of a LangGraph thread. Only those can share a seq."""
        return document in self._threads.messages

    def label(self, document: int) -> str:
        """Return what tells a document from any other that its event could give. Only a thread's message needs one."""
        message = self._threads.messages.get(document)
        return f"{message.key} {message.digest}" if message else ""

    def entries(self, log: LogView, documents: Iterable[int]) -> dict[int, Entry]:
        """Return the documents' entries as they were written, without those that have been erased since."""
        found, payloads = {}, Payloads(log, "")
        for document in documents:
            if message := self._threads.messages.get(document):
                facet = self.facet(document)
                payloads = payloads if payloads.namespace == facet.namespace else Payloads(log, facet.namespace)
                entry = read_entry(payloads, message, facet.conversation)
            else:
                entry = None if (event := log.event(self.seqs[document])).is_placeholder else entry_of(event)
            if entry:
                found[document] = entry
        return found

    def live_docs_at(self, point: Point) -> LiveDocs:
        """Return the documents that were live at a point, by undoing the liveness changes after it."""
        size, changes = bisect_right(self.seqs, point.seq), bisect_right(self.change_seqs, point.seq)
        mask = None
        if changes:
            mask = self._is_live.copy()
            for document in self.changed_documents[changes:]:
                mask[document] ^= 1
            del mask[size:]
        length = self.length_sums[size] - self.dead_length_sums[changes]
        return self._without_ended(size, length, mask, point.time_us, self.expires_us, self.valid_until_us)

    def unexpired_docs_at(self, point: Point) -> LiveDocs:
        """Return every unexpired version written up to a point: the candidates for a search at another valid time."""
        size = bisect_right(self.seqs, point.seq)
        return self._without_ended(size, self.length_sums[size], None, point.time_us, self.expires_us)

    def apply(self, log: LogView, event: Event) -> None:
        """Index the next event of the scope."""
        if is_retraction(event):
            self._set_live(event, self._live_versions(log, event))
        elif is_memory_event(event) and event.type == DELETE:
            self._set_live(event, ())
        elif is_override(event):
            name = event.namespace, str(event.key)
            self._live_by_key[name] = (*self._live_by_key.get(name, ()), self._add(entry_of(event)))
            self._set_live(event, self._live_versions(log, event))
        elif is_memory_event(event):
            self._write(event, entry_of(event))
        elif is_step(event):
            ended, entries = self._threads.apply(log, event, len(self.seqs))
            self._toggle(event, ended)
            for entry in entries:
                self._add(entry, event.seq)

    def dump(self) -> bytes:
        columns = [memoryview(getattr(self, name)) for name in _COLUMNS]
        state = (
            self.keyed_postings,
            self.message_postings,
            self.spellings,
            self.keys,
            self.facets,
            self.expires_us,
            self.valid_until_us,
            self._is_live,
            columns,
            self._threads.dump(),
        )
        return msgspec.msgpack.encode(state)

    def load(self, data: bytes) -> None:
        """Restore the result of `dump`, and rebuild the lookup tables that it omits."""
        state = msgspec.msgpack.decode(data, type=_SavedIndex)
        (
            keyed_postings,
            message_postings,
            self.spellings,
            self.keys,
            self.facets,
            self.expires_us,
            self.valid_until_us,
            self._is_live,
            columns,
            threads,
        ) = state
        self.keyed_postings, self.message_postings = cast(Postings, keyed_postings), cast(Postings, message_postings)
        self._attach_words()
        self._threads = ThreadIndexer(threads)
        for field, column in zip(_COLUMNS, columns, strict=True):
            setattr(self, field, array(getattr(self, field).typecode, column))
        self._facet_numbers = {facet: number for number, facet in enumerate(self.facets)}
        for document, facet in enumerate(map(self.facets.__getitem__, self.facet_of)):
            if facet.kind == "message":
                self._last_message[facet.namespace, facet.conversation] = document
            elif self._is_live[document]:
                name = facet.namespace, self.keys[document]
                self._live_by_key[name] = (*self._live_by_key.get(name, ()), document)

    def _attach_words(self) -> None:
        self.vocabulary = Vocabulary(self.keyed_postings, self.message_postings, self.spellings)
        self._counter = TermCounter(self.analyser, self.spellings)

    def _without_ended(
        self, size: int, length: int, mask: bytearray | None, now_us: int, *all_ends_us: dict[int, int]
    ) -> LiveDocs:
        """Return the live documents, without those whose expiry or end of validity has passed."""
        for ends_us in filter(None, all_ends_us):
            mask = bytearray([1]) * size if mask is None else mask
            for document in compress(ends_us, map(now_us.__ge__, ends_us.values())):
                if document < size and mask[document]:
                    mask[document] = 0
                    length -= self._length_of(document)
        return LiveDocs(size, size if mask is None else mask.count(1), length, mask)

    def _write(self, event: Event, entry: Entry) -> None:
        """Add a version, and mark as dead the versions of its key that can never be current again.

        Those have ended, or began before the latest version that has begun and has no end.
        """
        document, name, now_us = self._add(entry), (entry.namespace, entry.key), event.time_us
        if entry.message is not None:
            return
        self._live_by_key[name] = versions = (*self._live_by_key.get(name, ()), document)
        if len(versions) > 1:
            starts, ends = self.valid_from, self.valid_until_us
            open_ended = [(starts[each], each) for each in versions if starts[each] <= now_us and each not in ends]
            floor = max(open_ended, default=(EARLIEST_US, 0))
            not_ended = (each for each in versions if each not in ends or ends[each] > now_us)
            self._set_live(event, tuple(each for each in not_ended if (starts[each], each) >= floor))

    def _add(self, entry: Entry, seq: int | None = None) -> int:
        """Append a live document and its postings, and return its number. Its seq is the entry's, unless given."""
        document = len(self.seqs)
        counts, size = self._counter.count(indexed_text(entry), document)
        postings = self.keyed_postings if entry.message is None else self.message_postings
        length, pack = min(size, _MAX_LENGTH) << TF_BITS, _POSTING.pack
        once = pack(document, length | 1)
        for term, tf in counts.items():
            posting = once if tf == 1 else pack(document, length | (tf if tf < _MAX_TF else _MAX_TF))
            if type(known := postings.get(term)) is bytearray:
                known += posting
            else:
                postings[term] = posting if known is None else bytearray(known + posting)
        self.seqs.append(seq or entry.seq)
        self.keys.append(entry.key)
        self.length_sums.append(self.length_sums[-1] + size)
        self.facet_of.append(self._facet_number(_facet_of(entry)))
        self.valid_from.append(to_us(entry.stated_from) if entry.stated_from else entry.time_us)
        if entry.expires_at:
            self.expires_us[document] = to_us(entry.expires_at)
        if entry.valid_until:
            self.valid_until_us[document] = to_us(entry.valid_until)
        self._is_live.append(1)
        self._link(document, entry)
        return document

    def _length_of(self, document: int) -> int:
        return self.length_sums[document + 1] - self.length_sums[document]

    def _facet_number(self, facet: Facet) -> int:
        number = self._facet_numbers.setdefault(facet, len(self.facets))
        if number == len(self.facets):
            self.facets.append(facet)
        return number

    def _link(self, document: int, entry: Entry) -> None:
        """Link a message to the previous one in its conversation."""
        previous, conversation = NO_DOCUMENT, (entry.namespace, entry.conversation)
        if entry.message is not None:
            previous, self._last_message[conversation] = self._last_message.get(conversation, NO_DOCUMENT), document
        self.previous_message.append(previous)
        self.next_message.append(NO_DOCUMENT)
        if previous != NO_DOCUMENT:
            self.next_message[previous] = document

    def _live_versions(self, log: LogView, event: Event) -> tuple[int, ...]:
        """Ask the log which documents of the event's key are live after the event."""
        point = Point(event.seq, event.time_us)
        versions = log.read_key(event.namespace, str(event.key), current_and_future_versions, point)
        return tuple(bisect_left(self.seqs, version.seq) for version in versions)

    def _set_live(self, event: Event, documents: tuple[int, ...]) -> None:
        """Make exactly these documents of the event's key live, and record each change."""
        name = event.namespace, str(event.key)
        if is_message_key(name[1]):
            before = self._live_message(*name)
        else:
            before = self._live_by_key.pop(name, ())
            self._live_by_key.update({name: documents} if documents else {})
        self._toggle(event, sorted(set(before).symmetric_difference(documents)))

    def _toggle(self, event: Event, documents: list[int]) -> None:
        """Make the live ones of these documents dead, and the dead ones live, and record each change."""
        for document in documents:
            self._is_live[document] ^= 1
            length = self._length_of(document)
            self.changed_documents.append(document)
            self.change_seqs.append(event.seq)
            self.dead_length_sums.append(self.dead_length_sums[-1] + (-length if self._is_live[document] else length))

    def _live_message(self, namespace: str, key: str) -> tuple[int, ...]:
        """Find a live message by the seq in its key. A batch may delete a message that never existed."""
        document = bisect_left(self.seqs, int(key.removeprefix(MESSAGE_PREFIX)))
        exists = self.keys[document : document + 1] == [key] and self.facet(document).namespace == namespace
        return (document,) if exists and self._is_live[document] else ()


def _live_postings(postings: Postings, term: str, live_docs: LiveDocs) -> TermPostings:
    """Return a term's postings for the live documents, oldest first."""
    if term not in postings:
        return {}
    pairs = array("I", postings[term])
    documents = pairs[::2]
    del documents[bisect_left(documents, live_docs.size) :]
    postings_of_term = zip(documents, pairs[1::2], strict=False)
    return dict(
        postings_of_term
        if live_docs.mask is None
        else compress(postings_of_term, map(live_docs.mask.__getitem__, documents))
    )


def _facet_of(entry: Entry) -> Facet:
    if entry.message is None:
        return Facet(entry.namespace, entry.conversation, entry.kind, entry.stratum, entry.grade)
    author = tuple(words_of(entry.author)) if isinstance(entry.author, str) else ()
    is_question = prose_of(entry).rstrip().endswith(_QUESTION_MARKS)
    return Facet(entry.namespace, entry.conversation, entry.kind, None, None, author, is_question)
