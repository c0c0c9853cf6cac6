"""The token estimate, against counts that tiktoken's o200k_base gave.

o200k_counts.json maps model-written and generated texts to those counts. The estimate was not fitted to them.
"""

import json
import random
import tracemalloc
from pathlib import Path

import pytest

from eventstore import Memory
from eventstore.projections.entries.tokens import estimate_tokens
from support import samples

RECORDED = json.loads(Path(__file__).with_name("o200k_counts.json").read_text(encoding="utf-8"))


def outside_the_band(counts, low=0.9, high=1.5):
    ratios = {text: estimate_tokens(text) / count for text, count in counts.items()}
    return {text: ratio for text, ratio in ratios.items() if not low <= ratio <= high}


def test_every_sample_is_within_the_band():
    cases = json.loads((samples("cases") / "prompts" / "token_counts.json").read_text(encoding="utf-8"))
    assert cases
    assert outside_the_band({case["text"]: case["o200k_base"] for case in cases}) == {}


@pytest.mark.parametrize("kind", RECORDED["texts"])
def test_data_code_and_other_languages_are_within_the_band(kind):
    assert outside_the_band(RECORDED["texts"][kind]) == {}


@pytest.mark.parametrize("kind", RECORDED["sentences"])
def test_one_sentence_is_near_the_band_and_a_conversation_is_well_within_it(kind):
    counts = RECORDED["sentences"][kind]
    assert outside_the_band(counts, 0.8, 2) == {}
    assert 1.05 <= sum(map(estimate_tokens, counts)) / sum(counts.values()) <= 1.3


@pytest.mark.parametrize(
    ("character", "count"), [(" ", 9), ("\n", 63), ("\t", 63), ("-", 16), ("x", 125), ("A", 125), ("0", 334)]
)
def test_a_long_run_costs_no_less_than_it_takes_and_far_less_than_its_length(character, count):
    assert count <= estimate_tokens(character * 1000) <= 1.5 * count + 50


def test_only_the_empty_text_is_free():
    assert estimate_tokens("") == 0
    characters = map(chr, [*range(0x3100), *range(0x3100, 0x110000, 257), 0xD800, 0xDFFF, 0x10FFFF])
    assert {estimate_tokens(character) for character in characters} <= {1, 2, 3, 4, 5}


def test_any_mixture_costs_about_what_its_lines_do():
    """A context adds up the counts of its lines."""
    rng = random.Random(0)
    for _ in range(300):
        lines = [f"[{''.join(rng.choices('aqxAZ019 -.é語🎉𠀀' + chr(0xDC80), k=40))}\n" for _ in range(5)]
        assert 0 <= sum(map(estimate_tokens, lines)) - estimate_tokens("".join(lines)) <= 2 * len(lines)


@pytest.mark.parametrize("line", ["Order 48213 left the depot.\n", "注文は倉庫を出ました 🚚\n"], ids=["ascii", "wide"])
def test_a_long_text_takes_a_few_times_its_size_in_memory(line):
    text = line * 30_000
    tracemalloc.start()
    try:
        tokens, (_, peak) = estimate_tokens(text), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert tokens == pytest.approx(300 * estimate_tokens(line * 100), rel=0.01)
    assert peak < 10 * len(text.encode())


def test_a_context_of_ids_stays_within_its_budget_by_the_true_count(store):
    memory, counts = Memory(store), RECORDED["texts"]["uuids"] | RECORDED["texts"]["hashes"]
    for text in counts:
        memory.add_message({"role": "user", "content": text})
    budget = sum(counts.values()) * 2 // 3
    shown = [counts[piece.entry.value] for piece in memory.context(budget).pieces if not piece.is_cut]
    assert budget // 3 < sum(shown) <= budget
