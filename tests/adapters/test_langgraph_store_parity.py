"""LangGraphStore gives the answers of SqliteStore: order, values, filters and long names."""

import asyncio
import dataclasses
import enum
import itertools
import random
import uuid
from collections import Counter, OrderedDict, defaultdict, namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone
from types import MappingProxyType

import pytest
from langgraph.store.base import GetOp, Item, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.sqlite import SqliteStore

from eventstore import EventStore, InvalidInputError, Memory
from eventstore.tools.adapters.langgraph import LangGraphStore
from support import START, files_holding


class Colour(enum.Enum):
    RED = "red"
    MIXED = (1, date(2026, 1, 2))


class Size(enum.IntEnum):
    LARGE = 3


class Name(str):
    def __str__(self):
        return "not its text"


@dataclasses.dataclass
class Visit:
    who: object
    when: object


ID = uuid.UUID(int=7)
LABELS = ["alice", "alice-2", "Alice", "store", "a/b", "100%", "é\n", "%~", "l" * 1500, "m" * 480, "n" * 975]
KEYS = ["k1", "k2", "", "%", "%k1", "%~k", "eventstore.settings", "message/000000000001", "é" * 600, "é" * 601]
EXTRAS = [
    *(ID, date(5, 1, 2), time(1, 2), time(1, 2, 3, 400), datetime.fromisoformat("2026-03-01T12:00:00.5")),
    *(Colour.RED, Colour.MIXED, Size.LARGE, Name("text"), (1, (2, ID)), 2**63, -0.5, True, None, "\0"),
    *(OrderedDict(a=ID), Counter("aab"), defaultdict(list, a=[1]), Visit(ID, [date(2026, 3, 1)]), Visit(1, "x")),
]
FILTERS = [
    *(None, None, None, {"n": 1}, {"n": 1.0}, {"n": {"$gt": 1}}, {"n": {"$gte": 1, "$lt": 3}}, {"n": {"$ne": None}}),
    *({"tag": None}, {"tag": "9"}, {"tag": {"$ne": "9"}}, {"tag": {"$gt": "10"}}, {"tag": {"$lte": 9}, "n": 2}),
    *({"inner.n": 1}, {"inner.n": {"$lt": 1}}, {"inner.none": {"$ne": 1}}, {"flag": True}, {"flag": {"$ne": False}}),
    *({"list": [1, {"a": 1}]}, {"list": (1, {"a": 1, "b": 2})}, {"list": 1}, {"day": {"$gte": "2026-03-02"}}),
]


def by_user(labels):
    return f"users/{labels[0][:9].encode().hex()}"


def plain(result):
    if isinstance(result, list):
        return list(map(plain, result))
    return (result.namespace, result.key, result.value) if isinstance(result, Item) else result


@pytest.fixture
def theirs():
    """A SqliteStore in which each row gets a later time than the last. Its own clock counts whole seconds."""
    seconds = itertools.count()
    with SqliteStore.from_conn_string(":memory:") as store:
        store.conn.create_function("current_timestamp", 0, lambda: str(START + timedelta(seconds=next(seconds))))
        yield store


def random_operation(rng, namespaces):
    labels, key, roll = rng.choice(namespaces), rng.choice(KEYS), rng.random()
    if roll < 0.45:
        value = {
            "n": rng.randrange(4),
            "inner": {"n": rng.randrange(2)},
            "list": [1, rng.choice([{"a": 1}, {"a": 1, "b": 2}])],
            "tag": rng.choice(["9", "10", "100"]),
            "flag": rng.random() < 0.5,
            "day": date(2026, 3, rng.randint(1, 3)),
            "extra": rng.choice(EXTRAS),
        }
        return PutOp(labels, key, {name: item for name, item in value.items() if rng.random() < 0.8})
    if roll < 0.55:
        return PutOp(labels, key, None)
    if roll < 0.65:
        return GetOp(labels, key)
    page = rng.choice([0, 2, 100, 100]), rng.choice([0, 0, 1, 3])
    if roll < 0.9:
        return SearchOp(labels[: rng.randint(0, 3)], rng.choice(FILTERS), *page, rng.choice([None, "unheard"]))
    conditions = [("prefix", labels[:1]), ("prefix", ("*", *labels[1:2])), ("suffix", labels[-1:]), ("suffix", ("*",))]
    chosen = tuple(MatchCondition(*each) for each in rng.sample(conditions, rng.randrange(3)))
    return ListNamespacesOp(chosen, rng.choice([None, 1, 2]), *page)


@pytest.mark.parametrize("root", ["langgraph", "store", by_user, lambda labels: f"last{len(labels[-1])}"])
def test_random_operations_give_the_answers_of_the_sqlite_store(store, clock, theirs, root, request):
    """The test's name is the seed, so each backend and root gets other operations."""
    rng, ours, answers = random.Random(request.node.name), LangGraphStore(store, root), 0
    namespaces = [tuple(rng.choices(LABELS, k=rng.randint(1, 2))) for _ in range(4)]
    namespaces += [(*labels, *rng.choices(LABELS, k=rng.randint(1, 2))) for labels in namespaces]
    for _ in range(100):
        clock.move(seconds=rng.randrange(2))
        ops = [random_operation(rng, namespaces) for _ in range(rng.randint(1, 4))]
        results = plain(asyncio.run(ours.abatch(ops)) if rng.random() < 0.2 else ours.batch(ops))
        assert results == plain(theirs.batch(ops)), ops
        answers += sum(map(bool, results))
    assert answers > 20


def test_each_type_comes_back_as_from_the_sqlite_store_and_finds_its_item(theirs):
    with EventStore.in_memory() as store:
        ours = LangGraphStore(store)
        for extra in EXTRAS:
            for each in (ours, theirs):
                each.put(("n",), "k", OrderedDict(extra=extra))
            assert repr(ours.get(("n",), "k").value) == repr(theirs.get(("n",), "k").value)
            assert [len(ours.search(("n",), filter={"extra": {name: extra}})) for name in ("$eq", "$ne")] == [1, 0]


def test_what_only_postgres_or_only_the_log_holds_is_taken_too(store):
    items, point = LangGraphStore(store), namedtuple("Point", "x y")(1, 2)
    kept = {"bytes": b"\xff", "infinity": float("inf"), "time": START.astimezone(timezone(timedelta(hours=2)))}
    items.put(("n",), "kept", kept)
    items.put(
        ("n",), "mixed", kept | {7: point, None: MappingProxyType({1.5: ID, True: 0}), Name("k"): 1, Size.LARGE: 2}
    )
    assert items.get(("n",), "kept").value == kept
    assert items.get(("n",), "mixed").value == kept | {"7": [1, 2], "null": {"1.5": str(ID), "true": 0}, "k": 1, "3": 2}


def nested(wrap, levels):
    value = ID
    for _ in range(levels):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"id": ID, "tags": [{1}]}, r"value\['tags'\]\[0\]: it is of type set"),
        ({1: "a", "1": "b"}, "both become '1'"),
        ({(1, 2): "a"}, "key of type tuple"),
        ({"deep": nested(lambda inner: OrderedDict(a=inner), 2000)}, "more than 100 deep"),
        ({"wide": [ID, nested(lambda inner: [inner, inner, "x" * 10_000], 60)]}, "16 MiB"),
    ],
    ids=["set", "clash", "tuple key", "deep", "wide"],
)
def test_a_value_that_has_no_conversion_is_refused(value, message):
    with EventStore.in_memory() as store, pytest.raises(InvalidInputError, match=message):
        LangGraphStore(store).put(("n",), "k", value)


@pytest.mark.parametrize(
    ("wanted", "keys"),
    [
        ({"at": START}, ["text", "time"]),
        ({"at": START.isoformat()}, ["text", "time"]),
        ({"at": {"$gt": START.date() - timedelta(days=1)}}, ["text", "time"]),
        ({"at": {"$lt": datetime(2000, 1, 1, tzinfo=UTC)}}, ["old"]),
        ({"id": {"$in": {ID, uuid.UUID(int=8)}}}, ["old"]),
        ({"pets[1].name": "Rex"}, ["old"]),
        ({"pets.-1.name": MappingProxyType({"$gte": "Rex"})}, ["old"]),
        ({"pets[2]": {"$exists": True}}, []),
        ({"pets": [{"name": {"$ne": "Rex"}}, {"name": "Rex"}]}, ["old"]),
    ],
)
def test_a_filter_finds_times_in_any_form_and_leads_into_lists(wanted, keys):
    with EventStore.in_memory() as store:
        items = LangGraphStore(store)
        items.put(("n",), "old", {"at": date(1999, 1, 1), "id": ID, "pets": [{"name": "Bo"}, {"name": "Rex"}]})
        items.put(("n",), "time", {"at": START})
        items.put(("n",), "text", {"at": START.isoformat()})
        assert [item.key for item in items.search(("n",), filter=wanted)] == keys


def test_names_that_fit_keep_their_place(store):
    label, key = "l" * (1024 - len("langgraph/store/")), "k" * 1024
    Memory(store, f"langgraph/store/{label}").put(key, {"n": 1})
    items = LangGraphStore(store)
    items.put((label, "child"), key + "k", {"n": 2})
    assert plain(items.search((label,))) == [((label, "child"), key + "k", {"n": 2}), ((label,), key, {"n": 1})]


def test_long_names_are_erased_with_their_item(path):
    label, key = "l" * 2000 + "LABEL", "k" * 2000 + "KEYS"
    with EventStore(path) as store:
        items = LangGraphStore(store)
        for labels, name in (("alice",), key), ((label,), "k"), ((label, "child"), "k"):
            items.put(labels, name, {"text": "tea"}, ttl=5)
        Memory(store, (place := items.locate(("alice",), key))[0]).put(place[1], {"text": "green tea"})
        assert [(item.namespace, item.key) for item in items.search((), query="green", limit=1)] == [(("alice",), key)]
        assert items.list_namespaces() == [("alice",), (label,), (label, "child")]
        store.erase(*place)
        assert files_holding(path, "LABEL", "KEYS") == ["LABEL"]
        store.erase(items.locate((label,), "")[0])
        assert (files_holding(path, "LABEL", "KEYS"), items.search(())) == ([], [])
