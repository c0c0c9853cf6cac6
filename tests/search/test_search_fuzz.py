"""A seeded fuzzer of the query parser and the analyser."""

import os
import random

import pytest

from eventstore import EventStore, Memory
from eventstore.projections.search.analysis import Analyser, TermCounter
from eventstore.projections.search.identifiers import identifiers_in
from eventstore.projections.search.matches import matcher_for
from eventstore.projections.search.parsing import message_as_query, parse_query

EXAMPLES = int(os.environ.get("EVENTSTORE_FUZZ_EXAMPLES", "150"))
SEED = int(os.environ.get("EVENTSTORE_FUZZ_SEED", "0"))
PIECES = [
    *'"""\'**.,:/\\-_+#@()=?\n\t\0      \u201c\u201d\u2018\u2019\u00ab\u0301\u0640\u05f4\u200d\uff9e\ufdfa\u00bd\u0130',
    *("tea", "the", "Haus", "haust\u00fcr", "getURLs", "10", "v1.2", "C", "::", "\u6210\u8bed", "\uc9d1\uc740"),
    *("\u05d1", "\u05d1\u05d9\u05ea", "\u0627\u0644", "\u0645\u062f\u0631\u0633\u0629"),
]


def random_text(rng):
    def piece():
        return (
            rng.choice(PIECES)
            if rng.random() < 0.9
            else chr(rng.choice([rng.randrange(0xD800), rng.randrange(0xE000, 0x20000)]))
        )

    return "".join(piece() for _ in range(rng.randrange(14)))


@pytest.mark.parametrize("language", ["english", "german", "arabic", "none"])
def test_fuzz_queries_and_texts(language):
    rng, analyser = random.Random(f"{SEED} {language}"), Analyser(language)
    warm = TermCounter(analyser, {})
    for _ in range(EXAMPLES):
        text, query = random_text(rng), random_text(rng)
        counts, length = warm.count(text, 0)
        assert (counts, length) == TermCounter(analyser, {}).count(text, 0), text
        assert {*identifiers_in(text)} <= counts.keys() or not text.isascii(), text
        assert set(analyser.sequence(text).split()) <= counts.keys(), text
        assert not parse_query(message_as_query(query), analyser).is_all_quoted, query
        assert all(0 <= start < end <= len(text) for start, end, _ in matcher_for(query, language)(text)), (query, text)
        with EventStore.in_memory() as store:
            memory = Memory(store)
            memory.configure(language=language)
            memory.put("k", text)
            assert not length or memory.search(text), text
            before = memory.at(None)
            hits = before.search(query)
            assert len(memory.search(query, all_words=True)) <= len(hits), (query, text)
            memory.put("other", f"{query} {random_text(rng)}")
            memory.search(query)
            assert before.search(query) == hits, (query, text)
