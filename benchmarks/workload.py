"""The writes that every contender gets: 30 words, about 200 bytes, under one of a fifth as many keys."""

import random
import string
from collections.abc import Iterator

Write = tuple[str, dict[str, str]]

NAMESPACE = "users/alice"
BATCH = 1000


def make_writes(count: int, seed: int = 0) -> list[Write]:
    rng = random.Random(seed)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 8))) for _ in range(5000)]
    keys = [f"key-{number}" for number in range(count // 5)] * 5
    rng.shuffle(keys)
    return [(key, {"text": " ".join(rng.choices(words, k=30))}) for key in keys]


def batches(writes: list[Write], size: int = BATCH) -> Iterator[list[Write]]:
    return (writes[start : start + size] for start in range(0, len(writes), size))
