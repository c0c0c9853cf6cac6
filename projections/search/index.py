"""An append-only inverted index of every version of every entry in a scope.

Each version is a document, numbered in log order. A document is live if it is the current version of its key, or may
yet become that: see `live_versions`. Nothing is ever removed, and `liveness` records when a document dies. The index at
an earlier point is therefore a prefix of each array, and one saved index serves all points before it.

Live documents are only candidates. The log decides which version is current at a view's time. The exception is a
message of a LangGraph thread, which has no time of its own: see `thread_documents`.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import cast

import msgspec

from eventstore.format.events import Event
from eventstore.log.points import Point
from eventstore.log.view import LogView
from eventstore.projections.entries.schema import (
    DELETE,
    MESSAGE,
    MESSAGE_PREFIX,
    Entry,
    entry_of,
    is_memory_event,
    is_message_key,
    is_override,
    is_override_pointer,
    is_retraction,
)
from eventstore.projections.entries.text import prose_of
from eventstore.projections.entries.thread_messages import is_step, read_entry
from eventstore.projections.search.analysis import Analyser, TermCounter
from eventstore.projections.search.entry_text import indexed_text
from eventstore.projections.search.folding import words_of
from eventstore.projections.search.identifiers import MARK
from eventstore.projections.search.live_versions import LiveVersions, is_temporary_copy
from eventstore.projections.search.liveness import LiveDocs as LiveDocs
from eventstore.projections.search.liveness import Liveness, SavedLiveness
from eventstore.projections.search.postings import Postings, PostingsReader, PostingsWriter, TermPostings
from eventstore.projections.search.related_words import Rule
from eventstore.projections.search.thread_documents import ThreadDocuments, ThreadIndexer, label_of
from eventstore.projections.search.vocabulary import Vocabulary
from eventstore.projections.threads.payloads import Payloads
from eventstore.util.times import EARLIEST_US, to_us

NO_DOCUMENT = -1

_COLUMNS = ("facet_of", "valid_from", "previous_message", "next_message")  # in the order in which they are saved
# A key gets a `LiveVersions` when it has more live versions than this, or is reverted after more events than this.
_FEW_VERSIONS = 8
_MAX_CACHED_AUTHORS = 64
_QUESTION_MARKS = ("?", "\uff1f", "\u061f")

_Name = tuple[str, str]  # a namespace and a key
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


_Saved = dict[str, bytes]
_SavedIndex = tuple[
    _Saved, _Saved, dict[str, int], list[str], list[Facet], SavedLiveness, list[bytes], ThreadDocuments, list[_Name]
]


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
        self._liveness = Liveness()
        self.seqs, self.facet_of, self.valid_from = self._liveness.seqs, array("i"), array("q")
        self.previous_message, self.next_message = array("i"), array("i")  # within a conversation
        self._threads = ThreadIndexer()
        self._words_of_author = lru_cache(_MAX_CACHED_AUTHORS)(lambda name: tuple(words_of(name)))
        self._facet_numbers: dict[Facet, int] = {}
        self._live_by_key: dict[_Name, Sequence[int]] = {}  # the live documents, except messages and tracked keys
        # A key with covered versions stays tracked even in a saved index, with None until its next event.
        self._tracked: dict[_Name, LiveVersions | None] = {}
        self._last_message: dict[ConversationId, int] = {}

    def facet(self, document: int) -> Facet:
        return self.facets[self.facet_of[document]]

    def postings_of(self, term: str, live_docs: LiveDocs) -> tuple[TermPostings, TermPostings]:
        """Return a term's live postings among keyed entries, and those among messages."""
        return self._keyed_reader.live(term, live_docs), self._message_reader.live(term, live_docs)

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
        return label_of(message) if message else ""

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
        """Return the documents that were live at a point."""
        return self._liveness.live_at(point)

    def unexpired_docs_at(self, point: Point) -> LiveDocs:
        """Return every unexpired version written up to a point: the candidates for a search at another valid time."""
        return self._liveness.unexpired_at(point)

    def apply(self, log: LogView, event: Event) -> None:
        """Index the next event of the scope."""
        name = event.namespace, event.key or ""
        if is_memory_event(event):
            added = None if event.type == DELETE else self._add(entry_of(event))
            if name in self._tracked or is_override(event):
                self._track(log, event, name, added)
            elif added is None:
                self._liveness.toggle(event.seq, self._take_live(name))
            elif event.type != MESSAGE:
                self._write(log, event, name, added)
        elif is_retraction(event) or (is_override_pointer(event) and name in self._tracked):
            self._track(log, event, name, None)
        elif is_step(event):
            ended, entries = self._threads.apply(log, event, len(self.seqs))
            self._liveness.toggle(event.seq, ended)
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
            self._liveness.dump(),
            columns,
            self._threads.dump(),
            sorted(name for name, versions in self._tracked.items() if versions is None or versions.covered),
        )
        return msgspec.msgpack.encode(state)

    def load(self, data: bytes) -> None:
        """Restore the result of `dump`, and rebuild the lookup tables that it omits."""
        state = msgspec.msgpack.decode(data, type=_SavedIndex)
        keyed, messages, self.spellings, self.keys, self.facets, liveness, columns, threads, tracked = state
        self._tracked = dict.fromkeys(tracked)
        self._liveness = Liveness(liveness)
        self.seqs = self._liveness.seqs
        self.keyed_postings, self.message_postings = cast(Postings, keyed), cast(Postings, messages)
        self._attach_words()
        self._threads = ThreadIndexer(threads)
        for field, column in zip(_COLUMNS, columns, strict=True):
            setattr(self, field, array(getattr(self, field).typecode, column))
        self._facet_numbers = {facet: number for number, facet in enumerate(self.facets)}
        live_by_key: dict[_Name, list[int]] = {}
        for document, facet in enumerate(map(self.facets.__getitem__, self.facet_of)):
            if facet.kind == "message":
                self._last_message[facet.namespace, facet.conversation] = document
            elif liveness.is_live[document]:
                live_by_key.setdefault((facet.namespace, self.keys[document]), []).append(document)
        self._live_by_key.update(live_by_key)

    def _attach_words(self) -> None:
        keyed, messages = self.keyed_postings, self.message_postings
        self.vocabulary = Vocabulary(keyed, messages, self.spellings)
        counter = TermCounter(self.analyser, self.spellings)
        self._keyed_writer, self._message_writer = PostingsWriter(keyed, counter), PostingsWriter(messages, counter)
        self._keyed_reader, self._message_reader = PostingsReader(keyed), PostingsReader(messages)

    def _write(self, log: LogView, event: Event, name: _Name, document: int) -> None:
        """Mark as dead the versions of a key that have ended or are superseded, now that it has a new one.

        This is what `LiveVersions` would do, without its memory, for the usual key that has few live versions.
        """
        if (before := self._live_by_key.get(name)) is None:
            self._live_by_key[name] = (document,)
        elif len(before) >= _FEW_VERSIONS or is_temporary_copy(event):
            self._track(log, event, name, document)
        else:
            versions, now_us = (*before, document), event.time_us
            starts, ends = self.valid_from, self._liveness.valid_until_us
            open_ended = [(starts[each], each) for each in versions if starts[each] <= now_us and each not in ends]
            baseline = max(open_ended, default=(EARLIEST_US, 0))
            not_ended = (each for each in versions if each not in ends or ends[each] > now_us)
            self._live_by_key[name] = live = tuple(each for each in not_ended if (starts[each], each) >= baseline)
            self._liveness.toggle(event.seq, [each for each in versions if each not in live])

    def _track(self, log: LogView, event: Event, name: _Name, added: int | None) -> None:
        """Apply an event to its key's `LiveVersions`. If it has none, replay the key's events into a new one."""
        new = () if added is None else (added,)  # It is live so far, though the key's versions do not have it yet.
        if versions := self._tracked.get(name):
            changed = self._documents_of(versions.apply(event))
        else:
            versions, replayed = LiveVersions(), 0
            for earlier in log.events_of(*name, 0, event.seq):
                versions.apply(earlier)
                replayed += 1
            live = self._documents_of(versions.live)
            changed = live.symmetric_difference(self._take_live(name))
            if replayed > _FEW_VERSIONS or versions.covered or name in self._tracked:
                self._tracked[name] = versions
            elif live and not is_message_key(name[1]):
                self._live_by_key[name] = tuple(sorted(live))
        self._liveness.toggle(event.seq, sorted(changed.symmetric_difference(new)))

    def _documents_of(self, seqs: Iterable[int]) -> set[int]:
        return {bisect_left(self.seqs, seq) for seq in seqs}

    def _take_live(self, name: _Name) -> Sequence[int]:
        """Return the live documents of a key that is not tracked, oldest first, and forget them."""
        return self._live_message(*name) if is_message_key(name[1]) else self._live_by_key.pop(name, ())

    def _add(self, entry: Entry, seq: int | None = None) -> int:
        """Append a live document and its postings, and return its number. Its seq is the entry's, unless given."""
        document, liveness = len(self.seqs), self._liveness
        writer = self._keyed_writer if entry.message is None else self._message_writer
        liveness.add(seq or entry.seq, writer.add(indexed_text(entry), document))
        self.keys.append(entry.key)
        self.facet_of.append(self._facet_number(entry))
        self.valid_from.append(to_us(entry.stated_from) if entry.stated_from else entry.time_us)
        if entry.expires_at:
            liveness.expires_us[document] = to_us(entry.expires_at)
        if entry.valid_until:
            liveness.valid_until_us[document] = to_us(entry.valid_until)
        self._link(document, entry)
        return document

    def _facet_number(self, entry: Entry) -> int:
        """Return the number of an entry's facet, which is added if it is new."""
        if entry.message is None:
            facet = Facet(entry.namespace, entry.conversation, entry.kind, entry.stratum, entry.grade)
        else:
            author = self._words_of_author(name) if isinstance(name := entry.author, str) else ()
            prose = entry.value if type(entry.value) is str else prose_of(entry)
            is_question = prose.rstrip().endswith(_QUESTION_MARKS)
            facet = Facet(entry.namespace, entry.conversation, entry.kind, None, None, author, is_question)
        if (number := self._facet_numbers.get(facet)) is None:
            number = self._facet_numbers[facet] = len(self.facets)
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

    def _live_message(self, namespace: str, key: str) -> tuple[int, ...]:
        """Find a live message by the seq in its key. A batch may delete a message that never existed."""
        document = bisect_left(self.seqs, int(key.removeprefix(MESSAGE_PREFIX)))
        exists = self.keys[document : document + 1] == [key] and self.facet(document).namespace == namespace
        return (document,) if exists and self._liveness.is_live[document] else ()
