"""A report's range: its wording, its refusals, and damage at its ends."""

import re

import pytest

from eventstore import EventStore, InvalidInputError, Memory
from eventstore.tools.present.ranges import range_of
from eventstore.tools.viewer import write_report
from support import SECRET, cli, destroy
from viewing import text_of

pytestmark = pytest.mark.in_ram


def daily(path, clock, **options):
    """Event N is written at noon on March N."""
    with EventStore(path, clock=clock, **options) as store:
        for day in range(1, 8):
            Memory(store, "users/alice").put(f"day{day}", f"text{day}")
            clock.move(days=1)
    return path


def listed(output):
    return re.findall(r"text(\d)", output.read_text().partition('<div id="events">')[2])


@pytest.mark.parametrize("doomed", [[1], [2], [3], [4], [5], [6], [7], [5, 6, 7], [2, 3]])
def test_a_range_has_its_sound_events_and_any_damaged_one_that_may_belong(path, clock, doomed):
    destroy(daily(path, clock), *doomed)
    with EventStore(path, readonly=True) as store:
        for ends in ("2026-03-03", None, "2026-03-05"), (None, 2, 5), (None, "2026-03-02", "5"):
            found = range_of(store, *ends)
            seqs = set(range(found.start.seq + 1, found.last_seq + 1))
            assert {3, 4, 5} <= seqs <= {3, 4, 5, *doomed}


@pytest.mark.parametrize("secret", [None, SECRET])
def test_a_damaged_last_event_leaves_the_sound_ones_in_a_range(path, clock, tmp_path, monkeypatch, secret):
    if secret:
        monkeypatch.setenv("EVENTSTORE_SECRET", secret)
    destroy(daily(path, clock, secret=secret), 7)
    output, flags = tmp_path / "audit.html", ["-n", "users/alice", "--since", "2026-03-03", "--until", "2026-03-31"]
    assert "--from BACKUP" in cli("report", path, "-o", output, *flags, exit_code=1).stdout
    text = text_of(output.read_text().partition("<main>")[2])
    assert listed(output) == list("3456")
    assert re.search("Since 2026-03-03 UTC from seq 3 Until 2026-03-31 23:59:59 UTC up to seq 7 .* 4 changes", text)
    assert re.search("--from BACKUP.*7 damaged 1 event", text)


@pytest.mark.parametrize(
    "ends",
    [
        {"since": "2026-03-04", "until": "2026-03-03"},
        {"since": "2026-03-05", "until": "2026-03-02"},
        {"since": "2026-03-03T15:00", "until": "2026-03-03T14:00"},
        {"since": "2026-03-03T12:00:00.000001", "until": 3},
        {"since": "2026-02-02", "until": "2026-02-01"},
        {"since": "2026-03-01", "until": 0},
        {"after": "2026-03-03T15:00", "until": "2026-03-03T14:00"},
        {"after": 4, "until": 3},
    ],
)
def test_a_range_that_begins_after_its_end_is_refused(path, clock, tmp_path, ends):
    with EventStore(daily(path, clock)) as store, pytest.raises(InvalidInputError, match="after its end"):
        write_report(store, tmp_path / "audit.html", **ends)


def test_a_range_of_one_instant_has_its_event(path, clock, tmp_path):
    with EventStore(daily(path, clock)) as store:
        write_report(store, tmp_path / "audit.html", since="2026-03-03T12:00", until="2026-03-03T12:00")
    assert listed(tmp_path / "audit.html") == ["3"]


@pytest.mark.parametrize("doomed", [[7], [4], [4, 6, 7]])
@pytest.mark.parametrize("until", [None, "2026-03-31"])
def test_damage_leaves_an_incident_as_far_as_it_can_be_followed(path, clock, tmp_path, doomed, until):
    destroy(daily(path, clock), *doomed)
    output = tmp_path / "audit.html"
    with EventStore(path, readonly=True) as store:
        assert not write_report(store, output, seq=2, until=until).ok
    text = text_of(output.read_text())
    assert listed(output) == ["2"]
    assert f"only how far it had reached by seq {doomed[0] - 1}. Event {doomed[0]} is damaged" in text
    assert "eventstore revert" not in text


def test_an_incident_after_the_reports_end_is_refused_as_such(path, clock, tmp_path):
    with EventStore(daily(path, clock)) as store, pytest.raises(InvalidInputError, match="later than the report's end"):
        write_report(store, tmp_path / "audit.html", seq=5, until=3)
