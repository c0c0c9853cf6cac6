"""Ranges and times, as the commands take and print them."""

import pytest

from eventstore import EventStore, Memory
from support import cli, cli_json


@pytest.fixture
def three_days(path, clock):
    with EventStore(path, clock=clock) as store:
        for city in "Paris", "Oslo", "Rome":
            clock.move(microseconds=400_001)
            Memory(store).put("home", city)
            clock.move(days=1)
    return path


@pytest.mark.parametrize(
    "words",
    [
        ("log", "--since", "2026-03-03", "--until", "2026-03-02"),
        ("log", "--since", "2026-03-01T15:00", "--until", "2026-03-01T14:00"),
        ("log", "--since", "2026-03-03", "--until", 1),
        ("log", "--after", 3, "--until", 1),
        ("search", "Rome", "--since", "2026-03-03", "--until", "2026-03-02"),
    ],
)
def test_a_range_that_begins_after_its_end_is_refused(three_days, words):
    assert "after its end" in cli(words[0], three_days, *words[1:], exit_code=1).stderr


def test_a_range_of_one_day_is_that_day(three_days):
    day = "--since", "2026-03-03", "--until", "2026-03-03"
    assert [event["seq"] for event in cli_json("log", three_days, *day)] == [3]
    assert "Rome" in cli("search", three_days, "Rome", *day).stdout


@pytest.mark.parametrize("command", ["log", "history"])
def test_an_events_printed_time_is_a_point_that_includes_it(three_days, command):
    times = [line.split()[1] for line in cli(command, three_days).stdout.splitlines()]
    assert [cli("get", three_days, "home", "--at", time).stdout for time in times] == ["Paris\n", "Oslo\n", "Rome\n"]
