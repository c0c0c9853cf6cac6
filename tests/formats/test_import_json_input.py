"""The streaming reader agrees with the standard parser, wherever its window happens to end."""

import io
import json
import random

import pytest

from eventstore import InvalidInputError
from eventstore.tools.textio import json_records

SCALARS = [None, True, -12345.5e-7, 10**18, float("-inf"), "", 'a "long" text\n with 😀 and \\ in it, é' * 2]


def any_value(rng, depth=3):
    kind = rng.choice([list, dict, None]) if depth else None
    items = [any_value(rng, depth - 1) for _ in range(rng.randrange(4) if kind else 0)]
    return rng.choice(SCALARS) if kind is None else items if kind is list else dict(zip("abc", items, strict=False))


def read(text):
    return list(json_records.read_json(io.StringIO(text)))


@pytest.mark.parametrize("seed", range(20))
def test_values_lines_and_faults_do_not_depend_on_the_window(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(json_records, "WINDOW_CHARACTERS", rng.randint(1, 30))
    items = [any_value(rng) for _ in range(12)]
    texts = [json.dumps(item, indent=rng.choice([None, 1])) for item in items]
    text = "[\n" + ",\n".join(texts) + "]"
    starts = [2 + sum(each.count("\n") + 1 for each in texts[:number]) for number in range(12)]
    expected = [(f"Line {line}, item {n}", item) for n, (line, item) in enumerate(zip(starts, items, strict=True), 1)]
    assert [(record.location, record.value) for record in read(text)] == expected
    [wrapped] = read(f'{{"n": 1, "results": {text}}}')
    assert [(record.location, record.value) for record in wrapped.items("results")] == expected

    at = rng.randrange(2, len(text))
    broken = text[:at] + "\0" + text[at:]
    with pytest.raises(json.JSONDecodeError) as standard:
        json.loads(broken)
    with pytest.raises(InvalidInputError, match=f"Line {standard.value.lineno}, column {standard.value.colno} "):
        read(broken)
    with pytest.raises(InvalidInputError, match="not valid JSON"):
        read(text[:at])
