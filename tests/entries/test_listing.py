"""Pages of `entries`."""

import random

import pytest

from eventstore import EventStore, IntegrityError, InvalidInputError, Memory
from support import edit_record, flip_last_bit, keys, values

STEMS = ["", "a", "é" * 31, "x" * 62, "x" * 64, "x" * 61 + "😀", "eventstore", "message/"]


def random_key(rng):
    return rng.choice(STEMS) + "".join(rng.choices("ab\0é😀", k=rng.randint(0, 4))) or "a"


def paged(view, limit, **options):
    found = []
    while page := view.entries(after=found[-1].key if found else None, limit=limit, **options):
        assert len(found) % limit == 0 < len(page) <= limit
        found += page
    return found


@pytest.mark.seeds(4)
def test_pages_add_up_to_the_sorted_listing_whatever_the_keys(store, seed):
    rng, memory, points = random.Random(seed), Memory(store), []
    memory.configure(long_term_capacity=1000)
    for _ in range(3):
        with memory.batch() as batch:
            for _ in range(80):
                batch.put(random_key(rng), 0, kind=rng.choice(["fact", "context"]), metadata={"n": rng.randrange(3)})
            for _ in range(15):
                batch.delete(random_key(rng))
            batch.add_message("Hi", metadata={"n": 1})
        points.append(memory.point)
    for view in (memory.at(points[0]), memory):
        whole = view.entries()
        assert paged(view, rng.choice([3, 7, 40])) == view.entries(limit=10**30) == whole
        chosen = [entry for entry in whole if entry.metadata["n"] == 1 and entry.kind != "fact"]
        assert paged(view, 4, where={"n": 1}, kind=["context", "message"]) == chosen
        for after in (random_key(rng) for _ in range(25)):
            assert view.entries(after=after, limit=20) == [entry for entry in whole if entry.key > after][:20]


def test_a_page_does_not_read_the_keys_far_from_it(path):
    with EventStore(path) as store, Memory(store).batch() as batch:
        for number in range(1000):
            batch.put(f"k{number:03}", number)
        batch.put("k", "the index has this one last")
    for seq in (200, 700):
        edit_record(path, seq, flip_last_bit)
    with EventStore(path) as store:
        assert keys(Memory(store).entries(limit=2)) == ["k", "k000"]
        assert values(Memory(store).entries(after="k499", limit=50)) == list(range(500, 550))
        with pytest.raises(IntegrityError):
            Memory(store).entries(after="k650", limit=100)


def test_only_the_probes_of_the_page_are_called(store):
    called = []
    memory = Memory(store, probes={name: lambda name=name: called.append(name) or name.upper() for name in "abcd"})
    for name in "abcd":
        memory.put(name, None, probe=name, metadata={"shown": name != "b"})
    assert (values(memory.entries(where={"shown": True}, after="a", limit=1)), called) == (["C"], ["c"])


def test_a_page_can_be_of_another_valid_time_or_include_what_expired(memory, clock):
    memory.put("a", "now", ttl=60, metadata={"n": 1})
    memory.put("b", "then", valid_from="2020-01-01", valid_until="2021-01-01", metadata={"n": 1})
    clock.move(minutes=2)
    assert memory.entries(where={"n": 1}) == []
    assert keys(memory.entries(where={"n": 1}, include_expired=True)) == ["a"]
    assert keys(memory.entries(limit=5, valid_at="2020-06-01")) == ["b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": -1}, "limit must be 0 or more"),
        ({"after": 7}, "must be a str, not int"),
        ({"kind": "facts"}, "no kind 'facts'"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with EventStore.in_memory() as store, pytest.raises(InvalidInputError, match=message):
        Memory(store).entries(**options)
