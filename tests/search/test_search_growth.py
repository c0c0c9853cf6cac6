"""The work and the memory of a search follow what is live, not the history or the queries before it."""

import random
import sys
from collections import Counter
from datetime import timedelta
from importlib.machinery import SourceFileLoader
from types import ModuleType

import pytest

from eventstore import EventStore, Memory, revert
from eventstore.projections.search import postings
from eventstore.projections.search.analysis import Analyser, TermCounter
from eventstore.projections.search.liveness import LiveDocs
from eventstore.projections.search.postings import TF_BITS, PostingsReader, PostingsWriter
from support import ROOT, drop_caches

growth = ModuleType("search_growth")
SourceFileLoader(growth.__name__, str(ROOT / "benchmarks" / "search_growth.py")).exec_module(growth)


def lines_run(work, *arguments):
    """Return how many lines of Python a call runs."""
    count, previous = 0, sys.gettrace()

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        work(*arguments)
    finally:
        sys.settrace(previous)
    return count


@pytest.mark.parametrize("history", growth.HISTORIES.values(), ids=growth.HISTORIES)
def test_the_work_of_indexing_an_event_hardly_grows_with_its_keys_history(history):
    def lines_per_event(count):
        with EventStore.in_memory() as store:
            history(store, count)
            return lines_run(growth.build_index, store) / store.head.seq

    assert lines_per_event(240) < 1.3 * lines_per_event(60)


@pytest.mark.parametrize("kill", growth.DEATHS.values(), ids=growth.DEATHS)
def test_a_warm_search_does_not_visit_dead_versions(kill, monkeypatch):
    with EventStore.in_memory() as store:
        kill(memory := Memory(store), 10)
        growth.replaced(memory, 1)
        memory.search("tea")
        memory.put("key 0", "black tea")
        visited, compress = [], postings.compress
        for module in ("postings", "liveness"):
            monkeypatch.setattr(
                f"eventstore.projections.search.{module}.compress",
                lambda items, flags: compress(items, (visited.append(flag) or flag for flag in flags)),
            )
        assert len(memory.search("tea", None)) == 200
        assert 200 <= len(visited) < 220


@pytest.mark.parametrize("seed", range(4))
def test_a_search_that_skips_dead_versions_ranks_as_a_new_index_does(clock, monkeypatch, seed):
    monkeypatch.setattr(postings, "_MIN_DEAD_POSTINGS", 1)
    rng, seen = random.Random(seed), []
    with EventStore.in_memory(clock=clock) as store:
        memory = Memory(store)
        for _ in range(60):
            key, roll = f"k{rng.randrange(4)}", rng.random()
            if roll < 0.7 or not store.head.seq:
                memory.put(key, "tea " * rng.randint(1, 4), ttl=rng.choice([None, 3, 9]))
            elif roll < 0.8:
                memory.delete(key)
            elif roll < 0.9:
                revert(store, seqs=[rng.randint(1, store.head.seq)])
            clock.now += timedelta(seconds=rng.choice([0, 1, 2, 2]))
            for view in memory.at(None), rng.choice(seen)[0] if seen else memory.at(None):
                seen.append((view, view.search("tea", None)))
        for view, hits in seen:
            drop_caches(store)
            assert view.search("tea", None) == hits


def test_postings_have_each_terms_count_however_the_tokens_were_cached():
    rng, found, analyser = random.Random(1), {}, Analyser("english")
    tokens = ["tea", "Tea", "teas.", "it's", "green-tea", "greenTea", "!", "绿茶", "café", "x" * 50]
    tokens += map(str, range(300))
    texts = [" ".join(rng.choices(tokens, k=3) + rng.choices(tokens[:10], k=rng.randrange(6))) for _ in range(600)]
    texts += ["tea " * 300, "tea " * 20_000, ""]
    writer, expected = PostingsWriter(found, TermCounter(analyser, {})), {}
    for document, text in enumerate(texts):
        terms, length = TermCounter(analyser, {}).terms(text.split(), document)
        assert writer.add(text, document) == length
        for term, tf in Counter(terms).items():
            expected.setdefault(term, {})[document] = length << TF_BITS | min(tf, 255)
    everything = LiveDocs(len(texts), len(texts), 0)
    assert {term: PostingsReader(found).live(term, everything) for term in found} == expected


def test_queries_leave_a_bounded_memory_behind():
    assert growth.kept_bytes(32, size=12_000) < 4e6
