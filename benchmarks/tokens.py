"""Compare the token estimate with o200k_base: `pip install tiktoken`, which downloads the vocabulary on first use.

The table gives the estimate divided by the true count. Its texts are generated, or come from the tests, whose sentences
are model-written and are measured alone and in twos. The costs were fitted to other texts of these kinds. Each of
FILES adds a row for its paragraphs.
"""

import base64
import json
import statistics
import string
import sysconfig
import uuid
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import combinations
from pathlib import Path
from random import Random

import click
import tiktoken

from eventstore.projections.entries.tokens import estimate_tokens

RECORDED = Path(__file__).parents[1] / "tests" / "entries" / "o200k_counts.json"
WORDS = ["order", "user", "price", "status", "item", "account", "report", "search", "image", "city", "invoice", "page"]
HOSTS = ["example.com", "www.example.org", "api.shop.example", "docs.example.net", "cdn3.media.example"]


def some(rng: Random, make: Callable[[Random], str], most: int, separators: Sequence[str] = "\n") -> str:
    return rng.choice(separators).join(make(rng) for _ in range(rng.randint(2, most)))


def an_id(rng: Random) -> str:
    return str(uuid.UUID(bytes=rng.randbytes(16), version=4))


def a_time(rng: Random) -> str:
    return datetime.fromtimestamp(rng.randrange(10**9, 2 * 10**9), UTC).isoformat()


def a_key(rng: Random) -> str:
    alphabet = rng.choice([string.ascii_letters, string.ascii_lowercase, string.ascii_uppercase]) + string.digits
    return "".join(rng.choices(alphabet, k=rng.randint(16, 32)))


def a_number(rng: Random) -> float:
    return round(rng.uniform(-1, 9) * 10 ** rng.randrange(7), rng.choice([None, None, 1, 2, 2, 6, 12]))


def numbers(rng: Random) -> str:
    separator, columns = rng.choice([",", ", ", " ", "\t", ";", " | "]), rng.randint(3, 8)
    return some(rng, lambda rng: separator.join(str(a_number(rng)) for _ in range(columns)), 6)


def hashes(rng: Random) -> str:
    size, before = rng.choice([8, 16, 20, 32]), rng.choice(["", "commit ", "sha256:", "0x"])
    case = rng.choice([str.lower, str.lower, str.upper])
    return some(rng, lambda rng: before + case(rng.randbytes(size).hex()), 5)


def encoded(rng: Random) -> str:
    encode = rng.choice([base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
    return encode(rng.choice([rng.randbytes(rng.randint(24, 400)), records(rng).encode()])).decode()


def a_url(rng: Random) -> str:
    parts = [
        *rng.choices(WORDS, k=6),
        "-".join(rng.sample(WORDS, 3)),
        str(rng.randrange(10**6)),
        an_id(rng),
        a_key(rng),
    ]
    query = "&".join(f"{rng.choice(WORDS)}={rng.choice(parts)}" for _ in range(rng.randrange(4)))
    return f"https://{rng.choice(HOSTS)}/{'/'.join(rng.sample(parts, rng.randint(1, 3)))}?{query}".rstrip("?")


def records(rng: Random) -> str:
    makers = rng.choices([an_id, a_key, a_time, a_number, lambda rng: rng.choice([*WORDS, True, None])], k=4)
    fields = {"id": rng.choice([an_id, a_key, a_number])} | dict(zip(rng.sample(WORDS, 4), makers, strict=True))
    rows = [{name: make(rng) for name, make in fields.items()} for _ in range(rng.randint(1, 4))]
    return json.dumps(rows, **rng.choice([{}, {"indent": 2}, {"separators": (",", ":")}]))


def a_log_line(rng: Random) -> str:
    address, level = ".".join(map(str, rng.randbytes(4))), rng.choice(["INFO", "WARNING", "ERROR"])
    return f"{a_time(rng)} {level:8}{address} GET /{rng.choice(WORDS)} took {rng.randrange(900)}ms"


def table(rng: Random) -> str:
    width = rng.randint(8, 24)
    rows = some(rng, lambda rng: f"| {rng.choice(WORDS):{width}} | {a_number(rng):{width}} |", 8)
    return f"| {'Name':{width}} | {'Total':{width}} |\n|{'-' * (width + 2)}|{'-' * (width + 2)}|\n{rows}"


def python(rng: Random) -> str:
    """A few lines of the standard library."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    lines = [line for line in rng.choice(files).read_text(encoding="utf-8").splitlines(keepends=True) if line.strip()]
    return "".join(lines[rng.randrange(max(len(lines) - 3, 1)) :][: rng.randint(3, 20)])


GENERATORS = {
    "python": python,
    "numbers": numbers,
    "json with ids": records,
    "hashes": hashes,
    "base64": encoded,
    "urls": lambda rng: some(rng, a_url, 4),
    "uuids": lambda rng: some(rng, an_id, 5, ["\n", ", "]),
    "keys": lambda rng: some(rng, a_key, 5, "\n "),
    "logs": lambda rng: some(rng, a_log_line, 5),
    "tables": table,
}


def texts_by_kind(count: int, files: Sequence[Path]) -> Iterator[tuple[str, list[str]]]:
    for kind, sentences in json.loads(RECORDED.read_text(encoding="utf-8"))["sentences"].items():
        yield f"{kind}, short", list(sentences)
        yield f"{kind}, two joined", [" ".join(two) for two in combinations(sentences, 2)]
    for kind, generate in GENERATORS.items():
        rng = Random(kind)
        yield kind, [generate(rng) for _ in range(count)]
    for file in files:
        yield file.name, [text for text in file.read_text(encoding="utf-8").split("\n\n") if text.strip()]


@click.command(help=__doc__)
@click.option("--texts", default=500, show_default=True, type=click.IntRange(1), help="Generated texts of each kind.")
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(texts: int, files: tuple[Path, ...]) -> None:
    encode = tiktoken.get_encoding("o200k_base").encode_ordinary
    click.echo("| Kind | Texts | Lowest | 5% | Median | 95% | Highest | From 0.9 to 1.5 |\n" + "|---" * 8 + "|")
    for kind, found in texts_by_kind(texts, files):
        if ratios := sorted(estimate_tokens(text) / len(encode(text)) for text in found):
            tail = len(ratios) // 20
            figures = ratios[0], ratios[tail], statistics.median(ratios), ratios[-1 - tail], ratios[-1]
            share = statistics.mean(0.9 <= ratio <= 1.5 for ratio in ratios)
            click.echo(f"| {kind} | {len(ratios)} | {' | '.join(f'{each:.2f}' for each in figures)} | {share:.1%} |")


if __name__ == "__main__":
    main()
