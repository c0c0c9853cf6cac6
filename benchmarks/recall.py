"""How much of the labelled evidence a search finds, beside SQLite's FTS5 and bm25s, and what each feature adds.

    python -m benchmarks.recall FOLDER

FOLDER holds NAME.jsonl, a chat with a message a line, and NAME.questions.json, an array of objects with a `question`
and its `evidence`: the lines that answer it, counted from 0. Each chat is a namespace. No language model takes part.
"""

import json
import re
import sqlite3
import statistics
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import bm25s
import click
import msgspec
import Stemmer

from eventstore import Embedder, EventStore, Memory
from eventstore.projections.memory.view import reader_of
from eventstore.projections.search.bm25 import WEIGHTS
from eventstore.projections.search.query import Searcher
from eventstore.tools.embedding import local_embedder

TOP = 10
BUDGET_TOKENS = 2000
MESSAGES_A_MAINTENANCE = 20

FEATURES = {  # each with the weights that switch it off
    "a share for the neighbouring messages": {"to_later": (), "to_earlier": ()},
    "more for the answer to a question": {"to_answer": 0.0},
    "a share of the conversation's best score": {"conversation": 0.0},
    "the author is named": {"author": 0.0},
    "the month is named": {"month": 0.0},
}

Finder = Callable[[str], Collection[int]]  # from a question to lines


class Chat:
    def __init__(self, store: EventStore, file: Path) -> None:
        self.store, self.name = store, file.stem
        self.messages = [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]
        self.questions = json.loads(file.with_suffix(".questions.json").read_text(encoding="utf-8"))
        self.texts = [f"{message['name']}: {message['content']}" for message in self.messages]
        self.lines: dict[int, int] = {}  # by seq
        self.plain, self.summarised = self._add("plain", maintain=False), self._add("summarised", maintain=True)

    def recalls(self, find: Finder) -> list[float]:
        pairs = ((set(each["evidence"]), find(each["question"])) for each in self.questions)
        return [len(evidence.intersection(found)) / len(evidence) for evidence, found in pairs]

    def _add(self, design: str, *, maintain: bool) -> Memory:
        memory = Memory(self.store, f"{design}/{self.name}")
        for line, message in enumerate(self.messages):
            fields = {name: message[name] for name in ("role", "conversation", "timestamp")}
            self.lines[memory.add_message(message["content"], author=message["name"], **fields).seq] = line
            if maintain and (line + 1) % MESSAGES_A_MAINTENANCE == 0:
                memory.maintain()
        return memory


def fts5(chat: Chat) -> Finder:
    database = sqlite3.connect(":memory:")
    database.execute("CREATE VIRTUAL TABLE chat USING fts5(text, tokenize='porter unicode61')")
    database.executemany("INSERT INTO chat(rowid, text) VALUES (?, ?)", enumerate(chat.texts))
    select = f"SELECT rowid FROM chat WHERE chat MATCH ? ORDER BY rank LIMIT {TOP}"
    return lambda question: [row[0] for row in database.execute(select, [any_of(re.findall(r"\w+", question))])]


def any_of(words: list[str]) -> str:
    return " OR ".join(f'"{word}"' for word in words)


def with_bm25s(chat: Chat) -> Finder:
    options = {"stopwords": "en", "stemmer": Stemmer.Stemmer("english"), "show_progress": False}
    index = bm25s.BM25()
    index.index(bm25s.tokenize(chat.texts, **options), show_progress=False)
    return lambda question: index.retrieve(bm25s.tokenize(question, **options), k=TOP, show_progress=False)[0][0]


def search(embedder: Embedder | None) -> Callable[[Chat], Finder]:
    def finder(chat: Chat) -> Finder:
        memory = Memory(chat.store, chat.plain.namespace, embedder=embedder)
        return lambda question: [chat.lines[hit.seq] for hit in memory.search(question, TOP)]

    return finder


def ablated(*off: dict[str, object]) -> Callable[[Chat], Finder]:
    """The weights are not public, so these rows alone go round `Memory.search`."""
    weights = msgspec.structs.replace(WEIGHTS, **{name: value for each in off for name, value in each.items()})

    def finder(chat: Chat) -> Finder:
        searcher = Searcher(reader_of(chat.plain), None, weights=weights)
        return lambda question: [chat.lines[hit.seq] for hit in searcher.search(question, TOP)]

    return finder


def context(design: str, *, searches: bool = False, embedder: Embedder | None = None) -> Callable[[Chat], Finder]:
    """A message counts as found if it is shown, or if a summary that stands for it quotes a sentence of it."""

    def finder(chat: Chat) -> Finder:
        memory = Memory(chat.store, getattr(chat, design).namespace, embedder=embedder)

        def shown(question: str | None) -> Iterator[int]:
            for piece in memory.context(BUDGET_TOKENS, query=question).pieces:
                if piece.entry.message:
                    yield chat.lines[piece.seq]
                quotes = [line.partition(": ")[2] for line in str(piece.entry.value).splitlines()]
                sentences = [each for quote in quotes for each in re.split(r"(?<=[.!?]) ", quote) if each]
                for line in map(chat.lines.__getitem__, piece.entry.sources):
                    if any(sentence in chat.messages[line]["content"] for sentence in sentences):
                        yield line

        always = [] if searches else list(shown(None))
        return lambda question: list(shown(question)) if searches else always

    return finder


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model/--no-model", default=True, help="Also measure with the local model.")
def main(folder: Path, model: bool) -> None:
    """Print evidence recall on the chats in FOLDER."""
    measure(folder, model=model)


def measure(folder: Path, *, model: bool) -> None:
    store, embedder = EventStore.in_memory(), local_embedder() if model else None
    chats = [Chat(store, file) for file in sorted(folder.glob("*.jsonl"))]
    if not chats:
        raise click.UsageError(f"{folder} holds no NAME.jsonl.")
    click.echo(f"{sum(len(c.messages) for c in chats):,} messages, {sum(len(c.questions) for c in chats):,} questions")

    def table(*titles: str) -> None:
        click.echo(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")

    def row(title: str, *contenders: Callable[[Chat], Finder], by_chat: bool = False) -> None:
        cells = []
        for contender in contenders:
            recalls = [chat.recalls(contender(chat)) for chat in chats]
            means = [100 * statistics.mean(each) for each in recalls]
            cells.append(f"{100 * statistics.mean(recall for each in recalls for recall in each):.1f}")
            cells += [f"{min(means):.1f} to {max(means):.1f}"] if by_chat else []
        click.echo(f"| {title} | {' | '.join(cells)} |")

    table("Ranking", f"Recall@{TOP}", "Its range over the chats")
    row("SQLite FTS5, porter stemmer", fts5, by_chat=True)
    row("bm25s, with its stop words and the same stemmer", with_bm25s, by_chat=True)
    row("eventstore, BM25 alone", ablated(*FEATURES.values()), by_chat=True)
    row("eventstore", search(None), by_chat=True)
    if embedder:
        row("eventstore, with the local model", search(embedder), by_chat=True)

    table("Feature", "Added to those above it", "All but this one")
    for number, (title, off) in enumerate(FEATURES.items(), 1):
        row(title, ablated(*list(FEATURES.values())[number:]), ablated(off))

    table(f"A context of {BUDGET_TOKENS:,} tokens", "Evidence in it")
    row("recent messages only", context("plain"))
    row("with summaries", context("summarised"))
    row("with search", context("plain", searches=True))
    row("with summaries and search", context("summarised", searches=True))
    if embedder:
        row("with search by the local model", context("plain", searches=True, embedder=embedder))


if __name__ == "__main__":
    main()
