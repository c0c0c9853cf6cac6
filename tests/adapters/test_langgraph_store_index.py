"""LangGraph's `index`: which text reaches the embedder, and the scores that come of it."""

import asyncio
import random
import zlib

import pytest
from langgraph.store.base import get_text_at_path
from langgraph.store.memory import InMemoryStore

from eventstore import Beliefs, Embedder, EventStore, InvalidInputError, Memory, revert
from eventstore.projections.search.field_paths import texts_at
from eventstore.tools.adapters.langgraph import LangGraphStore
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file

N, NAMESPACE = ("n",), "langgraph/store/n"


def embed(texts):
    """Gives each text its own direction."""
    generators = (random.Random(zlib.crc32(text.encode())) for text in texts)
    return [[rng.gauss() for _ in range(8)] for rng in generators]


async def embed_async(texts):
    return embed(texts)


@pytest.fixture
def sent():
    return []


@pytest.fixture
def embedder(sent):
    return Embedder("recorded", lambda texts: sent.extend(texts) or embed(texts))


def fill(items):
    items.put(N, "PRIVATE key", {"number": "PRIVATE tea"}, index=False, ttl=60)
    items.put(N, "PRIVATE note", {"title": "public tea", "body": "PRIVATE"}, index=["title"], ttl=60)
    items.put(N, "open", {"text": "coffee"})


def search_in_every_way(store, embedder, root="langgraph"):
    memory = Memory(store, f"{root}/store/n", embedder=embedder)
    memory.search("drink")
    memory.search("drink", valid_at="2100-01-01")
    memory.context(100, query="drink")
    Memory(store, root, embedder=embedder).search("drink", below=True)
    for entry in memory.entries():
        memory.similar(entry.key)
    LangGraphStore(store, root, embedder=embedder).search((), query="drink")
    LangGraphStore(store, root, index={"embed": embedder.embed}).search((), query="drink")


CHANGES = {
    "none": lambda store, items: None,
    "refresh": lambda store, items: items.search(N),
    "revert": lambda store, items: (
        items.put(N, "PRIVATE key", {"number": "PRIVATE"}, index=["other"]),
        items.delete(N, "PRIVATE note"),
        revert(store, to=3),
    ),
    "observe": lambda store, items: Beliefs(Memory(store, NAMESPACE)).observe("PRIVATE key", {"number": "PRIVATE 2"}),
    "merge": lambda store, items: Beliefs(Memory(store, NAMESPACE)).merge(
        ["PRIVATE key", "PRIVATE note"], into="PRIVATE note", value={"number": "PRIVATE"}
    ),
    "edit": lambda store, items: Memory(store, NAMESPACE).put("PRIVATE key", {"number": "PRIVATE too"}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_no_search_sends_what_a_put_kept_from_the_embedder(store, embedder, sent, change):
    fill(items := LangGraphStore(store))
    CHANGES[change](store, items)
    Memory(store, NAMESPACE, embedder=embedder).search("drink")
    assert sorted(sent) == ["drink", "open: text coffee", *([] if change == "merge" else ["public tea"])]
    search_in_every_way(store, embedder)
    assert [text for text in sent if "PRIVATE" in text] == []


@pytest.mark.parametrize("history", [False, True])
def test_an_import_keeps_it_from_the_embedder_too(store, embedder, sent, tmp_path, history):
    fill(LangGraphStore(store))
    export_file(Memory(store, "langgraph"), tmp_path / "items.json", history=history)
    import_file(store, tmp_path / "items.json", "moved")
    search_in_every_way(store, embedder, "moved")
    assert ("public tea" in sent, "PRIVATE" in str(sent)) == (True, False)


def test_an_item_that_is_not_indexed_is_listed_and_filtered_and_a_put_indexes_it_again(store, embedder):
    fill(items := LangGraphStore(store, embedder=embedder))
    assert [event.version for event in store.read()] == [2, 2, 1]
    assert (len(items.search(N)), len(items.search(N, filter={"number": "PRIVATE tea"}))) == (3, 1)
    assert {item.key for item in items.search(N, query="tea")} == {"PRIVATE note", "open"}
    assert len(LangGraphStore(store).search(N, query="tea")) == 3
    items.put(N, "PRIVATE key", {"number": "tea"})
    assert len(items.search(N, query="tea")) == 3


def test_the_fields_of_an_index_hold_for_older_items_and_for_other_readers(store, embedder, sent):
    LangGraphStore(store).put(("old",), "k", {"text": "older", "card": "PRIVATE"})
    items = LangGraphStore(store, index={"embed": embedder.embed, "dims": 8, "fields": ["text"]})
    items.put(N, "k", {"text": "newer", "card": "PRIVATE"})
    assert len(items.search((), query="drink")) == 2
    Memory(store, NAMESPACE, embedder=embedder).search("drink")
    assert sent == ["older", "newer", "drink", "newer", "drink"]


@pytest.mark.parametrize("fields", [None, ["title", "parts[*].text"]])
@pytest.mark.parametrize("function", [embed, embed_async])
def test_an_index_gives_the_scores_of_langgraphs_own_store(store, fields, function):
    rng, config = random.Random(1), {"embed": function, "dims": 8, "fields": fields}
    stores = LangGraphStore(store, lambda labels: f"users/{labels[0]}", index=config), InMemoryStore(index=config)

    async def answers(items):
        for labels, key, value, index in puts:
            await items.aput(labels, key, value, index)
        await items.adelete(("a",), "3")
        pages = [
            await items.asearch((), query="tea", limit=99),
            await items.asearch(("a",), query="x", limit=4, offset=1),
        ]
        pages.append(await items.asearch((), query="tea", filter={"odd": True}, limit=99))
        return [(item.key, item.score) for page in pages for item in page if item.score is not None]

    puts = [
        (
            ("a" if n % 3 == 0 else "b",),
            str(n),
            {"title": f"title {n}", "odd": n % 2 == 1, "parts": [{"text": f"{n} {at}"} for at in range(n % 4)]},
            rng.choice([None, None, None, False, ["parts[-1]"]]),
        )
        for n in range(24)
    ]
    ours, theirs = (asyncio.run(answers(each)) for each in stores)
    assert ours == [(key, pytest.approx(score, abs=1e-3)) for key, score in theirs]
    assert len(ours) > 20


def test_paths_select_what_langgraphs_select():
    rng = random.Random(1)
    value = {"a": {"b": "é", "c": [1, None, {"b": True}], "d": None}, "c": [{"b": 1.5, "a": {}}, ["x"]], "b": ""}
    steps = [
        ".a",
        ".b",
        ".c",
        ".d",
        ".*",
        "[*]",
        "[0]",
        "[-1]",
        "[2]",
        "[9]",
        "[x]",
        ".{b, a.b}",
        "{c[0],d}",
        "[",
    ]
    paths = ["$", "", *("".join(rng.choices(steps, k=rng.randint(1, 3))).lstrip(".") for _ in range(2000))]
    expected = {path: get_text_at_path(value, path) for path in paths}
    assert {path: texts_at(value, [path]) for path in paths} == expected
    assert sum(map(bool, expected.values())) > 50


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"index": {"dims": 8}}, "IndexConfig"),
        ({"index": {"embed": 8}}, "embed is an Embeddings"),
        ({"index": {"embed": embed, "field": ["text"]}}, "no option 'field'"),
        ({"index": {"embed": embed, "distance_type": "l2"}}, "only distance_type"),
        ({"index": {"embed": embed}, "embedder": Embedder("model", embed)}, "Pass one"),
        ({"index": {"embed": embed_async}}, "Use asearch"),
    ],
)
def test_an_index_that_cannot_work_is_refused(options, message):
    with EventStore.in_memory() as store, pytest.raises(InvalidInputError, match=message):
        LangGraphStore(store, **options).search(N, query="tea")
