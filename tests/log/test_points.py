from datetime import UTC, date, datetime, timedelta, timezone

import pytest

from eventstore import ConflictError, InvalidInputError, Point
from support import START, note, seqs


@pytest.fixture
def days(store, clock):
    """Events 1 and 2 on 1 March at noon, 3 on the 2nd, and 4 on the 3rd. It is an hour after that."""
    store.append([note(), note()])
    for _ in range(2):
        clock.move(days=1)
        store.append([note()])
    clock.move(hours=1)
    return store


@pytest.mark.parametrize(
    ("point", "seq"),
    [
        (0, 0),
        (1, 1),
        ("1", 1),
        (None, 4),
        (START, 2),
        (START - timedelta(microseconds=1), 0),
        (START.replace(tzinfo=None), 2),
        (datetime(2026, 3, 2, 13, tzinfo=timezone(timedelta(hours=2))), 2),
        ("2026-03-02T12:00", 3),
        ("2026-03-02 11:59:59Z", 2),
        ("2026-03-02t12:00:00z", 3),
        ("2026-03-02", 3),
        (date(2026, 3, 2), 3),
        ("2026-02-28", 0),
        ("0001-01-01", 0),
        ("2026-03-03", 4),
    ],
)
def test_a_point_resolves_to_its_seq(days, point, seq):
    assert days.point(point).seq == seq


def test_a_bare_date_means_its_end_and_today_means_now(days, clock):
    assert days.point("2026-03-02").time == datetime(2026, 3, 2, 23, 59, 59, 999999, tzinfo=UTC)
    assert days.point("2026-03-03").time == clock.now


@pytest.mark.parametrize(
    ("point", "message"),
    [
        (5, "no point 5"),
        (-1, "no point -1"),
        ("20260301", "no point 20260301"),
        ("2026-03-04", "in the future"),
        ("2026-03-03T13:00:01", "in the future"),
        ("2026-02-30", "not a time"),
        ("01/02/2026", "not a time"),
        ("yesterday", "no tag named 'yesterday'"),
        (True, "A point is"),
        (1.5, "A point is"),
        ("", "empty"),
    ],
)
def test_a_point_that_is_not_in_history_is_refused(days, point, message):
    with pytest.raises(InvalidInputError, match=message):
        days.point(point)


def test_a_tag_is_an_event_that_pins_a_seq_and_a_time(days, clock):
    now = clock.now
    days.tag("release", actor="ops", reason="before the upgrade")
    clock.move(days=9)
    days.append([note()])
    assert (days.point("release").seq, days.point("release").time) == (4, now)
    [event] = days.read(type="eventstore.tag")
    assert (event.seq, event.key, event.actor, event.reason) == (5, "release", "ops", "before the upgrade")
    assert seqs(days.read(after="release")) == [5, 6]


def test_a_tag_lands_on_the_end_of_its_batch(days):
    assert days.tag("first", 1).seq == 2
    days.tag("nothing", 0)
    days.tag("second day", "2026-03-02")
    assert {name: point.seq for name, point in days.tags().items()} == {"first": 2, "nothing": 0, "second day": 3}


def test_a_point_made_by_hand_cannot_tag_the_future(days):
    with pytest.raises(InvalidInputError, match="in the future"):
        days.tag("later", Point(1, 2**57))
    with pytest.raises(InvalidInputError, match="years 1 to 9999"):
        Point(1, 10**30)


def test_a_tag_never_moves(days):
    days.tag("v1", 3)
    with pytest.raises(ConflictError, match="already names point 3"):
        days.tag("v1")
    assert days.point("v1").seq == 3


@pytest.mark.parametrize("name", ["7", "-1", " 7 ", "1.5", "1e3", "2026-03-01", "2026-03-01T10:00Z", "1/2/26", "12:30"])
def test_a_tag_cannot_look_like_a_number_or_a_date(store, name):
    with pytest.raises(InvalidInputError, match="looks like a number or a date"):
        store.tag(name)
