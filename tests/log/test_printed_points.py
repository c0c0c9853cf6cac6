"""Points in the forms in which the command line and the viewer print them."""

import pytest

from eventstore import InvalidInputError
from support import note, seqs


@pytest.fixture
def long(store, clock):
    """Events 1 to 1,234 on 1 March at noon, and one more 0.4 seconds later. It is a day after that."""
    store.append([note()] * 1234)
    clock.move(seconds=0.4)
    store.append([note()])
    clock.move(days=1)
    return store


def test_a_printed_point_is_accepted(long):
    expected = {
        "#162": 162,
        "1,234": 1234,
        "Seq 12": 12,
        " seq 1,234 ": 1234,
        "#0": 0,
        "now": 1235,
        "Now": 1235,
        "2026-03-01 12:00:00 UTC": 1234,
        "2026-03-01 12:00:00": 1234,
        "2026-03-01 12:00:00.400000 utc": 1235,
        "2026-03-01 UTC": 1235,
    }
    assert {text: long.point(text).seq for text in expected} == expected
    assert seqs(long.read("1,233", "now")) == [1234, 1235]


def test_text_that_only_resembles_a_point_is_refused(long):
    for text, message in (
        ("1,23", "not a time"),
        ("0,123", "not a time"),
        ("#", "no tag named"),
        ("#9,999", "no point 9999"),
        ("2026-03-01 12:00+01:00 UTC", "not a time"),
    ):
        with pytest.raises(InvalidInputError, match=message):
            long.point(text)


def test_a_tag_wins_over_the_other_meaning_of_its_name(store):
    store.append([note()])
    for name in ("now", "#2", "Seq 2"):
        store.tag(name, 1)
        assert (store.point(name).seq, seqs(store.read(until=name))) == (1, [1])
