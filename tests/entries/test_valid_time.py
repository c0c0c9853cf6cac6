import random
from datetime import timedelta

import pytest

from eventstore import EventStore, InvalidInputError, Memory, check_health
from eventstore.admin.erase import Selection, erase
from eventstore.log import indexes, lookups
from eventstore.log.tombstones import Attribution
from eventstore.store import log_of
from support import START, failed, faults_in_process, note, peak_heap, raw_rows, seqs, verify_independently


@pytest.fixture
def memory(store):
    return Memory(store)


def home(view, valid_at=None):
    entry = view.get("home", valid_at=valid_at)
    return entry and entry.value


@pytest.mark.parametrize("until", [None, "2024-01-01"])
def test_a_fact_learned_today_about_2023(memory, clock, until):
    memory.put("home", "Oslo")
    yesterday = clock.now.date()
    clock.move(days=1)
    memory.put("home", "Paris", valid_from="2023-01-01", valid_until=until)
    assert home(memory, "2023-06-01") == "Paris"
    assert home(memory) == ("Oslo" if until else "Paris")
    assert home(memory.at(yesterday), "2023-06-01") is None
    assert home(memory, "2022-12-31") is None
    assert len(memory.diff(yesterday)) == (0 if until else 1)


def test_an_interval_is_half_open(memory):
    start, end, tick = START - timedelta(days=9), START - timedelta(days=2), timedelta(microseconds=1)
    memory.put("home", "Paris", valid_from=start, valid_until=end)
    assert [home(memory, when) for when in (start - tick, start, end - tick, end)] == [None, "Paris", "Paris", None]


def test_the_latest_valid_from_wins_and_then_the_highest_seq(memory):
    for value, year in (("b", 2022), ("a", 2020), ("b, corrected", 2022)):
        memory.put("home", value, valid_from=f"{year}-01-01")
    assert [home(memory, "2021-01-01"), home(memory), home(memory.at(2))] == ["a", "b, corrected", "b"]


def test_a_value_for_a_while_gives_way_to_the_one_before_it(memory, clock):
    memory.put("home", "Oslo")
    memory.put("home", "a hotel", valid_until=START + timedelta(days=7))
    during = memory.at(2)
    clock.move(days=8)
    assert [home(memory), home(during)] == ["Oslo", "a hotel"]
    assert [change.after.value for change in memory.diff(2)] == ["Oslo"]


def test_a_value_for_the_future_takes_over_when_its_time_comes(memory, clock):
    memory.put("home", "Rome", valid_from="2026-06-01")
    memory.put("home", "Oslo")
    assert [home(memory), home(memory, "2026-06-01")] == ["Oslo", "Rome"]
    clock.move(days=100)
    assert home(memory) == "Rome"


def test_a_delete_ends_validity_from_its_own_time(memory, clock):
    memory.put("home", "Paris", valid_from="2020-01-01")
    memory.put("home", "Oslo")
    clock.move(days=2)
    memory.delete("home")
    assert [home(memory, when) for when in ("2021-01-01", "2026-03-02", None)] == ["Paris", "Oslo", None]
    memory.put("home", "Bonn", valid_from="2026-03-02")
    assert home(memory) == "Bonn"


def test_a_delete_cancels_a_value_that_was_still_to_come(memory):
    memory.put("home", "Rome", valid_from="2030-01-01")
    assert memory.delete("home").deleted
    assert home(memory, "2031-01-01") is None
    assert memory.delete("home") is None


def test_valid_at_finds_the_messages_that_had_been_sent(memory, clock):
    old = memory.add_message("old", timestamp="2023-05-08T13:56Z")
    memory.add_message("new")
    clock.move(days=1)
    memory.delete(old.key)
    found = [seqs(memory.entries(valid_at=when)) for when in ("2023-05-07", "2023-05-08", "2026-03-01", "2026-03-02")]
    assert found == [[], [1], [1, 2], [2]]


@pytest.mark.parametrize("valid_from", [None, "2025-01-01"])
def test_an_empty_interval_is_refused(store, memory, valid_from):
    with pytest.raises(InvalidInputError, match="must be after valid_from"):
        memory.put("home", "Paris", valid_from=valid_from, valid_until="2025-01-01")
    assert store.head.seq == 0


@pytest.mark.parametrize("dated", [False, True])
def test_a_read_at_any_point_is_a_seek_not_a_replay(memory, monkeypatch, dated):
    first_day = START - timedelta(days=3000)
    with memory.batch() as batch:
        for number in range(3000):
            batch.put("home", number, valid_from=first_day + timedelta(days=number) if dated else None)
    loaded, event_at = [], lookups.event_at
    monkeypatch.setattr(lookups, "event_at", lambda reader, seq: loaded.append(seq) or event_at(reader, seq))
    assert [home(memory), home(memory.at(1500))] == [2999, 1499]
    assert home(memory, first_day + timedelta(days=7)) == (7 if dated else None)
    assert len(loaded) < 25


@pytest.mark.parametrize("lateness", [0, 0.1, 1])
def test_a_key_with_many_dated_versions_reads_right_at_every_point_also_after_an_erasure(store, clock, lateness):
    rng, memory = random.Random(1), Memory(store)
    days = [rng.randrange(150) if rng.random() < lateness else day for day in range(150)]
    for start in range(0, 150, 25):
        with memory.batch() as batch:
            for day in days[start : start + 25]:
                batch.put("home", day, valid_from=START - timedelta(days=200 - day))
        clock.move(seconds=1)
    for first in (1, 26):
        for seq in range(first, 151):
            latest = max(range(first, seq + 1), key=lambda each: (days[each - 1], each))
            assert memory.at(seq).get("home").seq == latest
        if first == 1:
            selection = Selection()
            selection.extend = lambda source, *_, chosen=selection: chosen.take(source, next(store.read(24)))
            erase(log_of(store), selection, Attribution(), purging=False, dry_run=False, progress=None)
    assert memory.at(25).get("home") is None


def test_a_read_in_the_past_steps_over_few_of_the_dated_versions_since(store, monkeypatch):
    with Memory(store).batch() as batch:
        for day in range(500):
            batch.put("home", day, valid_from=START - timedelta(days=500 - day))
    dated, seen = indexes.dated, []
    monkeypatch.setattr(indexes, "dated", lambda *arguments: (seen.append(row) or row for row in dated(*arguments)))
    assert home(Memory(store).at(65)) == 64
    assert len(seen) == 32


@pytest.mark.parametrize("edit", ["drop", "lower", "spare"])
def test_a_wrong_ceiling_is_reported(path, edit):
    with EventStore(path) as store:
        store.append([note(key="k", valid_from=f"{1900 + year}-01-01") for year in range(70)])
        assert faults_in_process(store) == []
    assert verify_independently(path).returncode == 0
    key = indexes.key_prefix("default", "k") + indexes.MAX_VALID_FROM + (33).to_bytes(8)
    with raw_rows(path) as rows:
        assert rows.delete(key) if edit == "drop" else rows.put(key + b"x" * (edit == "spare"), bytes(8))
    assert list(failed(check_health(path))) == ["indexes"]


def test_a_ceiling_is_found_without_holding_its_events(path):
    with EventStore(path) as store:
        store.append([note(bytes(1 << 20), key="k", valid_from="2020-01-01")] * 32)
        with peak_heap() as peak:
            store.append([note(key="k", valid_from="2020-01-01")])
    assert peak[0] < 8 << 20
