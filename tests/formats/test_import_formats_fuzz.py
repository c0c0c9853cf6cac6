"""Seeded fuzzers for dates, citations, zips and the importers. Only InvalidInputError may come out."""

import copy
import os
import random
from datetime import datetime, timedelta

import pytest

import import_samples as samples
from api_rules import APIS
from eventstore import EventStore, InvalidInputError, Memory
from eventstore.tools.formats.chatgpt_citations import plain_text
from eventstore.tools.formats.fact_dates import ColumnDates

EXAMPLES = int(os.environ.get("EVENTSTORE_FUZZ_EXAMPLES", "40"))
SEED = int(os.environ.get("EVENTSTORE_FUZZ_SEED", "0"))
ODD = [None, True, 0, -1, 2**64, 1e300, float("nan"), "", " ", "\ud800", "\0", "x" * 2000, [], {}, [[]], [{}], [None]]
FILES = {
    "chatgpt": [samples.CHATGPT],
    "claude": [samples.CLAUDE],
    "claude-code": samples.CLAUDE_CODE,
    "mcp": samples.GRAPH,
    "mem0": samples.PAGES,
    "facts": samples.FACTS,
    "chat": [{"conversations": [{"id": "c", "messages": [{"role": "user", "content": "Hi", "timestamp": 1}]}]}],
}


@pytest.fixture
def rng():
    print(f"EVENTSTORE_FUZZ_SEED={SEED}")
    return random.Random(SEED)


def places(value):
    for key in list(value) if type(value) is dict else range(len(value)) if type(value) is list else ():
        yield value, key
        yield from places(value[key])


def mutated(rng, records):
    records = copy.deepcopy(records)
    for _ in range(rng.randint(1, 3)):
        if found := list(places(records)):
            (holder, key), (other, other_key), choice = rng.choice(found), rng.choice(found), rng.random()
            if choice < 0.2:
                del holder[key]
            else:
                holder[key] = copy.deepcopy(other[other_key] if choice < 0.5 else rng.choice(ODD))
    return records


def check_import(tmp_path, content, **options):
    with EventStore.in_memory() as store:
        try:
            samples.load(store, tmp_path, content, **options)
        except InvalidInputError:
            assert store.head.seq == 0
            return
        assert samples.load(store, tmp_path, content, **options).added == 0
        context = Memory(store).context()
        assert all(context.for_api(api) for api in APIS)


@pytest.mark.parametrize("format", FILES)
def test_fuzz_the_structure_of_a_file(tmp_path, rng, format):
    for _ in range(EXAMPLES):
        content = samples.json_lines(mutated(rng, FILES[format]))
        check_import(tmp_path, content, skip_bad=rng.random() < 0.3, format=rng.choice([None, format]))


def test_fuzz_zips(tmp_path, rng):
    def damaged(content):
        content = bytearray(content)
        for _ in range(rng.randint(0, 2)):
            at = rng.choice([rng.randrange(60), -rng.randrange(1, 100)])
            content[at] = rng.choice([0, 1, 255, rng.randrange(256)])
        return bytes(content)

    for _ in range(EXAMPLES):
        inner = damaged(samples.zipped({"conversations.json": [samples.CLAUDE]}))
        check_import(tmp_path, rng.choice([inner, damaged(samples.zipped({"a.zip": inner}))]))


def test_fuzz_dates(rng):
    forms = ["%d/%m/%Y %H:%M", "%d.%m.%y %I:%M %p", "%B %d, %Y at %I:%M%p", "%a, %d %b %y %H:%M GMT", "%Y/%m/%d %H:%M"]
    for _ in range(10 * EXAMPLES):
        time = datetime.fromisoformat("1970-01-01T00:00Z") + timedelta(minutes=rng.randrange(50_000_000))
        typed = time.strftime(rng.choice(forms))
        assert ColumnDates("dmy").parse("date", typed) == time
        at, dates = rng.randrange(len(typed)), ColumnDates(None)
        typed = typed[:at] + rng.choice([*"09/.-:+ tz²٣\0\ud800", "", "pm", "0000"]) + typed[at + rng.randrange(3) :]
        try:
            dates.observe("date", typed, "Line 2")
            dates.settle()
            parsed = dates.parse("date", typed)
        except InvalidInputError:
            continue
        assert parsed.utcoffset() == timedelta(0)


def test_fuzz_citations(rng):
    pieces = [
        *"\ue200\ue201\ue202\ue203\ue204【†】 \n🌊",
        samples.CITE,
        "entity",
        "url",
        '["a","b"]',
        "[",
        "{}",
        "word",
    ]
    for _ in range(10 * EXAMPLES):
        metadata = mutated(rng, {"content_references": [samples.TIDES], "citations": [{"start_ix": 0, "metadata": {}}]})
        plain = plain_text("".join(rng.choices(pieces, k=rng.randrange(12))), metadata)
        assert not any("\ue200" <= letter <= "\ue206" for letter in plain)
