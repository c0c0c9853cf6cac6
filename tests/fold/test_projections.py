import collections
import random
import shutil
from unittest.mock import ANY

import pytest

from eventstore import EventStore, InvalidInputError, project
from eventstore.projections.fold import overlay
from eventstore.projections.fold.state_cache import MAX_RECENT_POINTS
from support import note, raw_rows


class Totals:
    name, version = "totals", 1

    def __init__(self):
        self.applied = 0

    def initial(self):
        return {}

    def apply(self, state, event):
        self.applied += 1
        state[event.key] = state.get(event.key, 0) + event.data
        return state


def add(store, count, namespace="shop", amount=1):
    store.append([note(amount, namespace=namespace, key=f"k{number % 2}") for number in range(count)])


def work_of(store, *arguments, **options):
    totals = Totals()
    return project(store, totals, *arguments, **options), totals.applied


def cache_files(path):
    return sorted(file for file in (path / "volume-1" / "caches").rglob("*") if file.is_file())


def test_a_projection_folds_a_prefix_or_everything_at_any_point(store):
    for namespace in ("shop", "shop/eu", "shopping"):
        add(store, 2, namespace)
    assert project(store, Totals(), namespace="shop") == {"k0": 2, "k1": 2}
    assert project(store, Totals(), namespace="shop", at=3) == {"k0": 2, "k1": 1}
    assert project(store, Totals()) == {"k0": 3, "k1": 3}
    assert project(store, Totals(), at=0) == project(store, Totals(), "none") == {}


def test_a_cache_catches_up_step_by_step_and_keeps_points_along_the_way(store):
    add(store, 3500)
    assert work_of(store, "shop") == ({"k0": 1750, "k1": 1750}, 3500)
    add(store, 50, "elsewhere")
    assert work_of(store, "shop")[1] == 0
    add(store, 2)
    assert work_of(store, "shop") == ({"k0": 1751, "k1": 1751}, 2)
    assert work_of(store, "shop", 2010) == ({"k0": 1005, "k1": 1005}, 10)


def test_catching_up_equals_rebuilding_equals_reading_at_that_point_later(store):
    rng, answers = random.Random(7), {}
    for _ in range(40):
        add(store, rng.randint(1, 90), rng.choice(["shop", "shop/eu", "other"]), rng.randint(-5, 5))
        answers[store.head.seq] = project(store, Totals(), "shop")
    for seq in rng.sample(sorted(answers), len(answers)):
        rebuilt = {}
        for event in store.read(until=seq, namespace="shop"):
            Totals().apply(rebuilt, event)
        assert answers[seq] == rebuilt == project(store, Totals(), "shop", seq)


def test_the_state_is_the_callers_own(store):
    add(store, 2)
    for _ in range(3):
        assert project(store, Totals()).pop("k0") == 1


def test_a_new_version_rebuilds(store):
    class Doubled(Totals):
        version = 2

        def apply(self, state, event):
            return super().apply(super().apply(state, event), event)

    add(store, 2)
    project(store, Totals())
    assert project(store, Doubled()) == {"k0": 2, "k1": 2}


def test_returning_none_keeps_the_state_unless_none_is_a_state(store):
    class Last:
        name, version = "last", 1

        def __init__(self, start):
            self.start, self.name = start, f"last from {start}"

        def initial(self):
            return self.start

        def apply(self, state, event):
            return event.data

    store.append([note("a"), note(None)])
    assert (project(store, Last("")), project(store, Last(None))) == ("a", None)


shared = [0]


@pytest.mark.parametrize(
    "start",
    [(1, 2), {1}, collections.Counter(), {"a": (1,)}, {(1, 2): 3}, [shared, shared], [2**70], ["\udc80"]],
    ids=ascii,
)
def test_a_state_that_would_come_back_different_is_not_cached(store, caplog, start):
    class Holding(Totals):
        def initial(self):
            return start

        def apply(self, state, event):
            return state

    add(store, 1)
    project(store, Holding())
    assert project(store, Holding()) is start
    assert "Give it dump(state) and load(data)" in caplog.text


def test_dump_and_load_let_any_state_be_cached(store):
    class Keys(Totals):
        dump, load = staticmethod(sorted), staticmethod(set)

        def initial(self):
            return set()

        def apply(self, state, event):
            self.applied += 1
            return state | {event.key}

    add(store, 2)
    first, second = Keys(), Keys()
    assert project(store, first) == project(store, second) == {"k0", "k1"}
    assert (first.applied, second.applied) == (2, 0)


def test_upgrades_bring_old_versions_of_an_event_to_the_newest(store):
    class Cents(Totals):
        upgrades = {("note", 1): lambda euros: {"eur": euros}, ("note", 2): lambda data: data["eur"] * 100}  # noqa: RUF012

    store.append([note(1, key="k"), note({"eur": 2}, key="k", version=2), note(50, key="k", version=3)])
    assert project(store, Cents()) == {"k": 350}
    assert next(store.read()).data == 1


@pytest.mark.parametrize(
    ("projection", "message"),
    [
        (Totals, r"pass Totals\(\)"),
        (object(), "lacks name, version"),
        (type("Half", (Totals,), {"dump": list})(), "both, or neither"),
    ],
)
def test_what_is_no_projection_is_refused(store, projection, message):
    with pytest.raises(InvalidInputError, match=message):
        project(store, projection)


def test_caches_outlive_the_process_are_bounded_and_can_be_deleted(path):
    with EventStore(path) as store:
        for _ in range(40):
            add(store, 2)
            project(store, Totals())
    assert len(cache_files(path)) == MAX_RECENT_POINTS
    with EventStore(path) as store:
        assert work_of(store) == ({"k0": 40, "k1": 40}, 0)
        shutil.rmtree(path / "volume-1" / "caches")
        assert work_of(store) == ({"k0": 40, "k1": 40}, 80)


def test_a_cache_with_any_byte_changed_or_cut_off_is_rebuilt(path):
    with EventStore(path) as store:
        add(store, 4)
        project(store, Totals())
        [file] = cache_files(path)
        good = file.read_bytes()
        for position in range(len(good)):
            for bad in (good[:position], good[:position] + bytes([good[position] ^ 1]) + good[position + 1 :]):
                file.write_bytes(bad)
                assert work_of(store) == ({"k0": 2, "k1": 2}, 4)


def test_a_cache_from_another_history_is_not_used(path, tmp_path):
    for folder, amount in ((path, 1), (tmp_path / "other", 7)):
        with EventStore(folder) as store:
            add(store, 2, amount=amount)
            project(store, Totals())
    shutil.copy(*cache_files(tmp_path / "other"), *cache_files(path))
    with EventStore(path) as store:
        assert work_of(store) == ({"k0": 1, "k1": 1}, 2)


def test_a_cache_from_before_an_erasure_is_not_used(path):
    with EventStore(path) as store:
        add(store, 2)
        project(store, Totals())
    with raw_rows(path) as rows:
        rows.put(b"mlast_erasure", (2).to_bytes(8))
    with EventStore(path) as store:
        assert work_of(store)[1] == 2


def test_every_point_stays_near_a_saved_one_however_the_history_was_read(path):
    with EventStore(path) as store:
        for _ in range(60):
            add(store, 700)
            project(store, Totals())
        for seq in range(41_999, 0, -1500):
            assert work_of(store, at=seq) == (
                {"k0": (seq + 1) // 2, "k1": seq // 2},
                seq % 2000 if seq < 39_000 else ANY,
            )
        assert work_of(store)[1] == 0
    assert len(cache_files(path)) == 21 + MAX_RECENT_POINTS


def test_the_saved_points_of_a_large_state_take_few_bytes_an_event(path):
    with EventStore(path) as store:
        store.append([note(1, key=f"{number % 1000:0200}") for number in range(30_000)])
        project(store, Totals())
    assert 16 < sum(file.stat().st_size for file in cache_files(path)) / 30_000 < 48


def test_a_read_only_store_keeps_its_points_in_the_process_until_an_erasure(path):
    with EventStore(path) as store:
        add(store, 2010)
        add(store, 2, "other")
    with EventStore(path, readonly=True) as store:
        assert [work_of(store, at=at)[1] for at in (None, None, 2004)] == [2012, 0, 4]
        assert cache_files(path) == []
        with EventStore(path) as writer:
            writer.erase("shop")
        assert project(store, Totals(), at=2012) == {"k0": 1, "k1": 1}


def test_a_read_only_store_forgets_its_oldest_points_when_they_grow_too_many(path, monkeypatch):
    monkeypatch.setattr(overlay, "_MAX_BYTES_IN_PROCESS", 120)
    with EventStore(path) as store:
        for namespace in "abc":
            add(store, 2, namespace)
    with EventStore(path, readonly=True) as store:
        assert [work_of(store, namespace)[1] for namespace in "abccba"] == [2, 2, 2, 0, 0, 2]
