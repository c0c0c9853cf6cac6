"""The language of `where`, which `entries` and `search` share."""

from datetime import UTC, date, datetime, timedelta, timezone

import pytest

from eventstore import EventStore, InvalidInputError, Memory
from support import keys

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
METADATA = {
    "bare": None,
    "one": {"n": 1},
    "float": {"n": 1.0},
    "five": {"n": 5, "trip": {"to": "Oslo", "year": 2025}},
    "true": {"n": True},
    "text": {"n": "1"},
    "null": {"n": None},
    "nan": {"n": float("nan")},
    "time": {"n": NOON},
    "list": {"n": ["a", 7], "trip": [{"to": "Oslo"}]},
    "dots": {"trip.to": "Rome", "trip": {"to": "Bonn", "a.b": 1}, "v1.2": {"ok": True}},
}


@pytest.fixture(scope="module")
def filled():
    with EventStore.in_memory() as store:
        for key, metadata in METADATA.items():
            Memory(store).put(key, "tea", metadata=metadata)
        yield Memory(store)


def all_but(names):
    return " ".join(METADATA.keys() - set(names.split()))


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({}, all_but("")),
        ({"n": 1}, "one float"),
        ({"n": {"$eq": True}}, "true"),
        ({"n": "1"}, "text"),
        ({"n": None}, "bare null dots"),
        ({"n": float("nan")}, ""),
        ({"n": NOON.astimezone(timezone(timedelta(hours=2)))}, "time"),
        ({"n": {"$ne": 1}}, all_but("one float")),
        ({"n": {"$ne": None}}, all_but("bare null dots")),
        ({"n": {"$exists": True}}, all_but("bare dots")),
        ({"n.deeper": {"$exists": False}}, all_but("")),
        ({"n": {"$gt": 1}}, "five"),
        ({"n": {"$gte": 1, "$lt": 5}}, "one float"),
        ({"n": {"$lte": 5.0}}, "one float five"),
        ({"n": {"$gt": ""}}, "text"),
        ({"n": {"$gt": NOON - timedelta(days=1)}}, "time"),
        ({"n": {"$in": [5, True, "a"]}}, "five true list"),
        ({"n": {"$in": (None, "1")}}, "bare null dots text"),
        ({"n": {"$in": []}}, ""),
        ({"n": "a"}, "list"),
        ({"n": {"$ne": "a"}}, all_but("list")),
        ({"n": ("a", 7.0)}, "list"),
        ({"n": [7, "a"]}, ""),
        ({"trip.to": "Oslo"}, "five"),
        ({"trip": {"year": {"$gt": 2024}}}, "five"),
        ({"trip": {"$eq": {"to": "Oslo"}}}, "list"),
        ({"trip": {"$eq": {"year": 2025, "to": "Oslo"}}}, "five"),
        ({"trip.to": "Rome", "trip": {"to": "Bonn"}, "trip.a.b": 1, "v1.2": {"ok": True}}, "dots"),
        ({"n": 5, "trip.to": "Rome"}, ""),
        ({"$or": [{"n": True}, {"$and": [{"n": {"$gt": 0}}, {"trip": {"$exists": True}}]}]}, "true five"),
        ({"$or": [{"n": 1}, {"n": 5}], "trip.year": 2025}, "five"),
        (nested(32), ""),
        ({"n": {"$in": list(range(2, 10_000))}}, "five list"),
    ],
    ids=lambda each: str(each)[:50] if type(each) is dict else "",
)
def test_a_filter_keeps_exactly_the_entries_that_match(filled, where, expected):
    assert keys(filled.entries(where=where)) == sorted(expected.split())
    assert sorted(hit.entry.key for hit in filled.search("tea", None, where=where)) == sorted(expected.split())


def containing_itself():
    where = {}
    where["$and"] = [where, where]
    return where


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("n = 1", "filter is a dict, not str"),
        ([], "filter is a dict, not list"),
        ({"n": {"$like": "a"}}, r"no operator '\$like'. Choose from \$eq"),
        ({"$not": {"n": 1}}, r"no operator '\$not'"),
        ({"$or": [{}, {"a": {"b": {"$nin": [1]}}}]}, r"no operator '\$nin'"),
        ({"n": {"$gt": 1, "m": 2}}, "no operator 'm'"),
        ({"$gt": 1}, "needs a path"),
        ({"n": {"$or": [1, 2]}}, "joins whole filters"),
        ({"$and": []}, "one or more filters"),
        ({"$or": {"n": 1}}, "one or more filters"),
        ({"$or": [1]}, "filter is a dict, not int"),
        ({"n": {"$in": "ab"}}, "takes a list"),
        ({"n": {"$exists": 1}}, "true or false"),
        ({"n": {"$gt": True}}, "have an order"),
        ({"n": {"$lt": None}}, "have an order"),
        ({"n": {"$lt": NOON.replace(tzinfo=None)}}, "without a time zone"),
        ({"n": {"$in": [[date(2026, 3, 1)]]}}, "metadata cannot hold"),
        ({"n": {1, 2}}, "metadata cannot hold"),
        ({1: 1}, "path in a filter is text"),
        ({"n" * 1025: 1}, "up to 1,024 characters"),
        (nested(33), "more than 32 deep"),
        (containing_itself(), "more than 10,000 values"),
        ({"n": {"$in": list(range(10_000))}}, "more than 10,000 values"),
    ],
    ids=lambda each: each if type(each) is str else "",
)
def test_a_bad_filter_is_refused_even_if_there_is_nothing_to_filter(where, message):
    with EventStore.in_memory() as store:
        with pytest.raises(InvalidInputError, match=message):
            Memory(store).entries(where=where, limit=0)
        with pytest.raises(InvalidInputError, match=message):
            Memory(store).search("", where=where)
