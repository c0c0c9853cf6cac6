import collections
import enum
import math
import uuid
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventstore import EventStore, InvalidInputError, Memory
from support import note, peak_heap

MIB = 1024 * 1024


class Colour(enum.StrEnum):
    RED = "red"


def nested(levels):
    value = 1
    for _ in range(levels):
        value = [value]
    return value


def holding_itself():
    value = {}
    value["self"] = value
    return value


def doubling(levels):
    value = ["x" * 100]
    for _ in range(levels):
        value = [value, value]
    return value


scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**64 - 1),
    st.floats(),
    st.text(),
    st.binary(),
    st.datetimes(timezones=st.just(UTC)).map(lambda moment: moment.replace(fold=0)),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=20))
def test_every_supported_value_comes_back_exactly(value):
    store = EventStore.in_memory()
    store.append([note(value)])
    assert repr(next(store.read()).data) == repr(value)


def test_tuples_come_back_as_lists_and_times_in_utc(store):
    noon = datetime(2020, 1, 1, 12, 0, 0, 1, tzinfo=timezone(timedelta(hours=5, minutes=30)))
    store.append([note(((1, 2), noon, math.inf, b"\xff"))])
    data = next(store.read()).data
    assert data == [[1, 2], noon, math.inf, b"\xff"]
    assert data[1].tzinfo is UTC


@pytest.mark.parametrize(
    ("value", "cause", "way_out"),
    [
        ({1, 2}, "type set", "sorted(x)"),
        (uuid.UUID(int=1), "type UUID", "str(x)"),
        (Decimal("1.5"), "type Decimal", "str(x)"),
        (Path("a"), "type PosixPath", "str(x)"),
        (date(2020, 1, 1), "type date", "isoformat"),
        (timedelta(1), "type timedelta", "total_seconds"),
        (datetime(2020, 1, 1), "without a time zone", "tzinfo=UTC"),  # noqa: DTZ001
        (datetime.min.replace(tzinfo=timezone(timedelta(hours=1))), "outside the years", "isoformat"),
        (2**64, "beyond 64 bits", "as text"),
        (-(2**63) - 1, "beyond 64 bits", "as text"),
        ("a\udc80", "lone surrogate", "as bytes"),
        ({"\udc80": 1}, "lone surrogate", "as bytes"),
        ({1: "a"}, "key of type int", "every key a str"),
        (Colour.RED, "type Colour", "x.value"),
        (collections.OrderedDict(), "type OrderedDict", "dict(x)"),
        (collections.namedtuple("Pair", "a b")(1, 2), "type Pair", "tuple(x)"),
        (bytearray(b"a"), "type bytearray", "bytes(x)"),
        (msgspec.Raw(b"\xc1"), "type Raw", "Convert it"),
        (1j, "type complex", "Convert it"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_refusal_names_the_place_the_cause_and_a_way_out(store, value, cause, way_out):
    wrapped = {"items": [0, value]}
    for root, write in (
        ("data", lambda: store.append([note(wrapped)])),
        ("value", lambda: Memory(store).put("k", wrapped)),
    ):
        with pytest.raises(InvalidInputError) as refusal:
            write()
        assert f"{root}['items'][1]: " in str(refusal.value)
        assert cause in str(refusal.value)
        assert way_out in str(refusal.value)
    assert store.head.seq == 0


def test_nesting_ends_at_100(store):
    memory = Memory(store)
    store.append([note(nested(100))])
    memory.put("k", nested(100))
    assert next(store.read()).data == memory.get("k").value == nested(100)
    for value in (nested(101), nested(5000), holding_itself()):
        with pytest.raises(InvalidInputError, match="nested more than 100 deep"):
            memory.put("k", value)


def test_an_event_ends_at_16_mib(store):
    store.append([note(bytes(16 * MIB - 100))])
    assert len(next(store.read()).data) == 16 * MIB - 100
    for value in (bytes(16 * MIB), ["é" * MIB] * 9, [0.5] * (2 * MIB), doubling(90)):
        with pytest.raises(InvalidInputError, match="16 MiB"):
            store.append([note(value)])
    assert store.head.seq == 1


@pytest.mark.parametrize("fields", [1, 20])
def test_an_appended_event_keeps_its_data_when_the_caller_changes_theirs(store, fields):
    data = {f"n{number}": number for number in range(fields)}
    [event] = store.append([note(data, valid_from="2020-01-01T01:00+01:00")])
    data["n0"] = "changed"
    assert event.data["n0"] == 0
    assert repr(event) == repr(next(store.read()))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"n": 2**64}, r"data\['n'\]: it is an integer beyond 64 bits"),
        ({"n": "\ud800"}, r"data\['n'\]: it has text with a lone surrogate"),
        ({"\ud800": 1}, "lone surrogate"),
        ({1: 1}, "a key of type int"),
        ({"n": b"x" * (16 << 20)}, "16 MiB"),
    ],
    ids=range(5),
)
def test_a_small_flat_dict_is_refused_as_any_other_value(store, data, message):
    with pytest.raises(InvalidInputError, match=message):
        store.append([note(data)])


def test_causes_count_towards_the_limit_also_if_they_come_from_a_generator(store):
    store.append([note()] * 200)
    event = note({"n": 1}, reason="x" * ((16 << 20) - 100), causes=(seq for seq in range(1, 201)))
    with pytest.raises(InvalidInputError, match="16 MiB"):
        store.append([event])


@pytest.mark.parametrize("shape", [lambda text: {"n": text}, lambda text: {text: 1}], ids=["value", "name"])
def test_a_huge_flat_dict_is_refused_before_it_is_encoded(shape):
    store, event = EventStore.in_memory(), note(shape("x" * (32 << 20)))
    with peak_heap() as peak, pytest.raises(InvalidInputError, match="16 MiB"):
        store.append([event])
    assert peak[0] < 1 << 20
