"""Seeded mutations of valid input, for the fuzzers. `make fuzz` runs them for longer, with a new seed."""

import copy
import json
import os
import random
from contextlib import contextmanager

SEED = os.environ.get("EVENTSTORE_FUZZ_SEED", "1")
EXAMPLES = int(os.environ.get("EVENTSTORE_FUZZ_EXAMPLES", "12"))

NUMBERS = [0, 1, -1, 2, 255, 2**31, 2**32, 2**62, 2**63 - 1, -(2**63), 0.5, 1e308, float("inf")]
TEXTS = ["", " ", "\0", "a/../b", "/", "é😀", "x" * 2000, "0001-01-01T00:00+23:00", "9999-12-31T23:59:59.999999-23:00"]
ODD_VALUES = [
    *NUMBERS,
    *TEXTS,
    *(None, True, 2**63, 2**64, -(2**64), 10**400, float("nan"), "\ud800", "9999-12-31T23:59:59Z", "1970-01-01"),
    *([], {}, [[]], [None], [0], [2**64], ["\ud800"], {"\ud800": 1}, {"": {}}, {"a": 2**64}),
    *({"$base64": "AA=="}, {"$base64": 1}, {"$float": "nan"}, {"$datetime": "2020-01-01"}, {"$dict": []}),
    json.loads("[" * 120 + "]" * 120),
]
ODD_BYTES = [
    b"\0",
    b"\xff" * 4,
    b"\xff" * 8,
    b"\0" * 8,
    b"\x7f\xf8",
    b"\x80",
    b"\n",
    b'"',
    b"\\",
    b"[" * 2000,
    b"9" * 30,
]


def examples(weight=1):
    """Yield a random generator for each example. Cheap fuzzers have a higher weight, and get more of them."""
    return (random.Random(f"{SEED}/{number}") for number in range(EXAMPLES * weight))


@contextmanager
def showing(example):
    """Add the seed and the input to a failure."""
    try:
        yield
    except BaseException as error:
        error.add_note(f"EVENTSTORE_FUZZ_SEED={SEED}, input {example!r:.3000}")
        raise


def mutate_bytes(rng, content):
    changed = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(min(len(changed), rng.choice([128, len(changed)])) + 1)  # Headers matter most.
        odd, length = rng.choice(ODD_BYTES), rng.randint(1, 16)
        start, end, new = rng.choice(
            [
                *[(at, at + 1, rng.randbytes(1))] * 3,
                *[(at, at + 1, bytes(byte ^ 1 << rng.randrange(8) for byte in changed[at : at + 1]))] * 3,
                *[(at, at + len(odd), odd)] * 3,
                (at, at, odd),
                (at, at, changed[at : at + length]),
                (at, at + length, b""),
                (at, len(changed), b""),
            ]
        )
        changed[start:end] = new
    return bytes(changed)


def mutate_text(rng, text):
    return mutate_bytes(rng, text.encode()).decode(errors="surrogateescape")


def mutate_value(rng, value):
    """Return parsed JSON in which one part is dropped, odd, or taken from another place."""
    value = copy.deepcopy(value)
    places = list(_places(value))
    (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
    alike = [each[name] for each, name in places if name == key]
    if rng.random() < 0.15:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(rng.choice([*rng.choices(ODD_VALUES, k=4), other[other_key], rng.choice(alike)]))
    return value


def _places(value):
    for key in value if type(value) is dict else range(len(value)) if type(value) is list else ():
        yield value, key
        yield from _places(value[key])
