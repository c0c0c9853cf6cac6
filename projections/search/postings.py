"""Postings lists: for each term, the documents that have it.

A list is bytes: pairs of a document and `length << TF_BITS | tf`, where tf is the term frequency, in document order.
"""

import struct
import sys
from array import array
from bisect import bisect_left
from itertools import chain, compress
from operator import not_

import msgspec

from eventstore.projections.search.analysis import MAX_CACHED_TOKENS, SLICE_CHARACTERS, TermCounter
from eventstore.projections.search.liveness import LiveDocs

TF_BITS = 8

_MAX_TF, _MAX_LENGTH = (1 << TF_BITS) - 1, (1 << 32 - TF_BITS) - 1
_POSTING = struct.Struct("II")
# Where the last posting of a list has the lowest byte of its document, and its tf.
_DOCUMENT_BYTE, _TF_BYTE = (-8, -4) if sys.byteorder == "little" else (-5, -1)
_MIN_DEAD_POSTINGS = 64

# Most terms never get a second pair, so a list is bytes, which the terms of a document share, until it grows.
Postings = dict[str, bytes | bytearray]
TermPostings = dict[int, int]  # document -> packed length and tf, for one term


class PostingsWriter:
    """Appends documents to postings lists."""

    def __init__(self, postings: Postings, counter: TermCounter) -> None:
        self._postings, self._counter = postings, counter
        # The list of each recurring token that is just one term. Most tokens are, and then cost a single look-up.
        self._lists: dict[str, bytearray] = {}

    def add(self, text: str, document: int) -> int:
        """Add a document that is newer than all others, and return its length."""
        if len(text) > SLICE_CHARACTERS:
            return self._add_long(text, document)
        tokens = text.split()
        lists = list(map(self._lists.get, tokens))
        size = len(tokens)
        if others := [*compress(tokens, map(not_, lists))]:
            terms, length = self._counter.terms(others, document)
            size += length - len(others)
        posting = _POSTING.pack(document, size << TF_BITS | 1)
        if others:
            self._start_or_find(terms, posting, lists)
            self._remember(others)
        number, lowest = posting[:4], posting[_DOCUMENT_BYTE]
        for found in filter(None, lists):
            if found[_DOCUMENT_BYTE] != lowest or found[-8:-4] != number:
                found += posting
            elif found[_TF_BYTE] < _MAX_TF:
                found[_TF_BYTE] += 1
        return size

    def _start_or_find(self, terms: list[str], posting: bytes, lists: list[bytearray | None]) -> None:
        """Start the list of each new term with a posting, and add the lists of the others to `lists`."""
        postings = self._postings
        for term in terms:
            if (known := postings.get(term)) is None:
                postings[term] = posting
            else:
                if not isinstance(known, bytearray):
                    known = postings[term] = bytearray(known)
                lists.append(known)

    def _remember(self, tokens: list[str]) -> None:
        if len(self._lists) > MAX_CACHED_TOKENS:
            self._lists.clear()
        for token in tokens:
            if (term := self._counter.only_term(token)) and type(found := self._postings[term]) is bytearray:
                self._lists[token] = found

    def _add_long(self, text: str, document: int) -> int:
        counts, size = self._counter.count(text, document)
        postings, length = self._postings, min(size, _MAX_LENGTH) << TF_BITS
        once = _POSTING.pack(document, length | 1)
        for term, tf in counts.items():
            posting = once if tf == 1 else _POSTING.pack(document, length | min(tf, _MAX_TF))
            if type(known := postings.get(term)) is bytearray:
                known += posting
            else:
                postings[term] = posting if known is None else bytearray(known + posting)
        return size


class _Pruned(msgspec.Struct, frozen=True, gc=False):
    """The first `covered_bytes` of a list, without the postings that were dead at `since`: see `LiveDocs.moment`."""

    pairs: bytes
    covered_bytes: int
    since: tuple[int, int]


class PostingsReader:
    """Reads the live postings of terms.

    If most of a list is dead, it keeps a copy of the rest for the searches that follow. The copies together are at most
    half the size of the lists, whatever is searched for.
    """

    def __init__(self, postings: Postings) -> None:
        self._postings = postings
        self._pruned: dict[str, _Pruned] = {}

    def live(self, term: str, live_docs: LiveDocs) -> TermPostings:
        """Return a term's postings for the live documents, oldest first."""
        if (whole := self._postings.get(term)) is None:
            return {}
        pruned = self._pruned.get(term)
        is_usable = pruned and live_docs.has_only_lost_since(pruned.since)
        pairs = array("I", pruned.pairs + whole[pruned.covered_bytes :] if pruned and is_usable else whole)
        documents = pairs[::2]
        del documents[bisect_left(documents, live_docs.size) :]
        postings = zip(documents, pairs[1::2], strict=False)
        if live_docs.mask is None:
            return dict(postings)
        found = dict(compress(postings, map(live_docs.mask.__getitem__, documents)))
        is_mostly_dead = len(documents) - len(found) >= max(len(found), _MIN_DEAD_POSTINGS)
        if is_mostly_dead and live_docs.moment and 2 * len(documents) == len(pairs):
            kept = array("I", chain.from_iterable(found.items()))
            self._pruned[term] = _Pruned(kept.tobytes(), len(whole), live_docs.moment)
        return found
