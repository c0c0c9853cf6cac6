"""Fuzzing the JSON record reader against the standard library, with windows that end anywhere."""

import io
import json
import re

from fuzzing import examples, mutate_text, showing

from eventstore import InvalidInputError
from eventstore.tools.textio import json_limits, json_records

SCALARS = ["null", "true", "-Infinity", "-1.5e-7", "1" + "0" * 320 + ".5e-300", "12345678901234567890123", '""']
SCALARS += [r'"\\"', r'"\"[{,\\\""', r'"\ud83d\ude00 é😀\n"', '"\u2028 text that is longer than any token"']
NAMES = ["results", "children", "strata", "key", "[", ""]


def any_text(rng, depth=4):
    def gap():
        return rng.choice(["", "", "", " ", "\n", "\n\n\t"])

    brackets = rng.choice(["[]", "{}", "{}", None]) if depth else None
    if not brackets:
        return rng.choice(SCALARS)
    names = [f'"{name}"{gap()}:' * (brackets == "{}") for name in rng.sample(NAMES, rng.randrange(4))]
    members = [f"{gap()}{name}{gap()}{any_text(rng, depth - 1)}{gap()}" for name in names]
    if brackets == "{}" and rng.random() < 0.2:
        members.insert(0, f'"format": "{json_limits.EXPORT_NAME}"')
    return brackets[0] + (",".join(members) or gap()) + brackets[1]


def read(text):
    return list(json_records.read_json(io.StringIO(text)))


def counted(value):
    items = value.values() if type(value) is dict else value if type(value) is list else None
    return 0 if items is None else max(len(items), 1) + sum(map(counted, items))


def test_fuzz_valid_json_is_read_as_the_standard_library_reads_it(monkeypatch):
    for rng in examples(60):
        monkeypatch.setattr(json_records, "WINDOW_CHARACTERS", rng.choice([1, 2, 3, 7, 30, 330, 10_000]))
        text = any_text(rng) + rng.choice(["", "\n"])
        with showing(text):
            value = json.loads(text)
            expected = value if type(value) is list else [value]
            assert [(record.value, record.fault) for record in read(text)] == [(each, None) for each in expected]


def test_fuzz_damaged_json_is_refused_or_read_as_the_standard_library_reads_it(monkeypatch):
    for rng in examples(60):
        monkeypatch.setattr(json_records, "WINDOW_CHARACTERS", rng.choice([1, 5, 30, 10_000]))
        text = mutate_text(rng, any_text(rng))
        with showing(text):
            try:
                records = read(text)
            except InvalidInputError:
                continue
            has_odd_space = re.search("[\x0b\x0c\x1c-\x1f]", text)  # The reader allows it between items.
            if not has_odd_space and not any(record.fault for record in records):
                expected, rest = [], text
                while rest := rest.lstrip():
                    value, end = json.JSONDecoder().raw_decode(rest)
                    expected, rest = expected + (value if type(value) is list else [value]), rest[end:]
                assert repr([record.value for record in records]) == repr(expected)


def test_fuzz_values_are_counted_wherever_the_text_is_cut():
    for rng in examples(30):
        text, size, at = any_text(rng), json_limits.JsonSize(), 0
        while piece := text[at : (at := at + rng.randint(1, 9))]:
            size.add(piece)
        with showing(text):
            assert (size.characters, size.values) == (len(text), counted(json.loads(text)))
