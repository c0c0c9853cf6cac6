"""The time of a keyword query over one large namespace, beside SQLite's FTS5 on the same texts."""

import json
import os
import random
import sqlite3
import statistics
import string
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import accumulate, cycle, islice
from pathlib import Path

import click

from benchmarks.workload import NAMESPACE, batches, make_writes
from eventstore import EventStore, Memory
from eventstore.projections.search.folding import words_of
from eventstore.projections.search.stop_words import STOP_WORDS

QUERIES = 200
ROUNDS = 3
TOP = 10
LEFT_OUT = frozenset(STOP_WORDS["english"].split())

Workload = tuple[list[dict[str, str]], list[str]]  # messages or, without a name, facts; and queries


def even_words(count: int) -> Workload:
    rng, texts = random.Random(1), [data["text"] for _, data in make_writes(count)]
    queries = [" ".join(rng.sample(text.split(), 3)) for text in rng.sample(texts, QUERIES)]
    return [{"content": text} for text in texts], queries


def zipf_words(count: int) -> Workload:
    """As in speech. The hundred commonest words stand for stop words, and are in no query."""
    rng = random.Random(2)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(4, 9))) for _ in range(50_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    texts, common = [rng.choices(words, cum_weights=weights, k=30) for _ in range(count)], set(words[:100])
    queries = [" ".join([word for word in text if word not in common][:4]) for text in rng.sample(texts, QUERIES)]
    return [{"content": " ".join(text)} for text in texts], queries


def repeated_chats(count: int, folder: Path) -> Workload:
    files = sorted(folder.glob("*.jsonl"))
    said = [json.loads(line) | {"file": file.stem} for file in files for line in file.read_text("utf-8").splitlines()]
    asked = [
        each["question"] for file in files for each in json.loads(file.with_suffix(".questions.json").read_bytes())
    ]
    messages = [
        message | {"conversation": f"{number // len(said)}/{message['file']}/{message['conversation']}"}
        for number, message in enumerate(islice(cycle(said), count))
    ]
    return messages, random.Random(3).sample(asked, min(QUERIES, len(asked)))


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def any_word(query: str) -> str:
    return " OR ".join(f'"{word}"' for word in words_of(query) if word not in LEFT_OUT)


def rows(database: sqlite3.Connection, select: str, match: str) -> list[tuple[str]]:
    return database.execute(select, [match]).fetchall()


def fill(memory: Memory, database: sqlite3.Connection, entries: list[dict[str, str]]) -> None:
    for part in batches(list(enumerate(entries))):
        with memory.batch() as batch:
            for number, entry in part:
                if "name" in entry:
                    batch.add_message(entry["content"], author=entry["name"], conversation=entry["conversation"])
                else:
                    batch.put(f"key-{number}", entry["content"])
    database.execute("CREATE VIRTUAL TABLE texts USING fts5(text, tokenize='porter unicode61')")
    texts = ([f"{entry.get('name', f'key-{number}')}: {entry['content']}"] for number, entry in enumerate(entries))
    database.executemany("INSERT INTO texts VALUES (?)", texts)
    database.execute("INSERT INTO texts(texts) VALUES ('optimize')")
    database.commit()


def measure(title: str, entries: list[dict[str, str]], queries: list[str]) -> None:
    """FTS5 gets its queries ready made and without stop words, which would slow it down several times."""
    with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(f"{folder}/fts5.db")) as database:
        path = os.path.join(folder, "agent.mem")
        with EventStore(path) as store:
            fill(Memory(store, NAMESPACE), database, entries)
            building = milliseconds(partial(Memory(store, NAMESPACE).search, queries[0]))
        with EventStore(path) as store:
            memory, select = Memory(store, NAMESPACE), f"SELECT text FROM texts(?) ORDER BY rank LIMIT {TOP}"
            loading = milliseconds(partial(memory.search, queries[0]))
            ours, theirs = [], []
            for turn in batches(queries * ROUNDS, QUERIES // 10):
                ours += [milliseconds(partial(memory.search, query, TOP)) for query in turn]
                theirs += [milliseconds(partial(rows, database, select, any_word(query))) for query in turn]
    warm, fts5 = statistics.median(ours), statistics.median(theirs)
    click.echo(
        f"| {title} | {warm:.2f} ms | {fts5:.2f} ms | {fts5 / warm:.1f} | {loading:,.0f} ms | {building:,.0f} ms |"
    )


@click.command(help=__doc__)
@click.argument("chats", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--entries", default=100_000, show_default=True, help="Entries in the namespace.")
def main(chats: Path | None, entries: int) -> None:
    click.echo(
        "| Entries | Warm query | FTS5 | Times as fast | First in a process | With no cache |\n" + "|---" * 6 + "|"
    )
    measure("Facts, of 5,000 equally common words", *even_words(entries))
    measure("Facts, of 50,000 words by Zipf's law", *zipf_words(entries))
    if chats:
        measure("Messages, the chats repeated", *repeated_chats(entries, chats))


if __name__ == "__main__":
    main()
