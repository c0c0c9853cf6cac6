import itertools
import math

import pytest
from blake3 import blake3

from eventstore import Continuity, InvalidInputError, Point
from eventstore.projections.continuity.comparisons import Counts
from eventstore.tools.cli.sparkline import sparkline
from support import START, keys


@pytest.fixture
def continuity(memory):
    return Continuity(memory)


def test_a_snapshot_has_its_point_a_digest_and_only_the_figures_given(store, memory, continuity):
    memory.put("home", "Oslo")
    memory.add_message("hi")
    bare, full = continuity.snapshot(), continuity.snapshot(phi_cc=1, valence=-128, energy=0, arousal=None)
    hashes = b"".join(event.hash for event in store.read(until=2))
    assert (bare.seq, bare.point, bare.digest) == (3, memory.at(2).point, blake3(b"S" + hashes).digest())
    assert (bare.figures, bare.phi_cc, bare.soul_version, bare.time) == ({}, None, None, START)
    assert (full.figures, full.digest) == ({"phi_cc": 1.0, "valence": -128, "energy": 0}, bare.digest)
    memory.put("home", "Bonn")
    assert continuity.digest() != bare.digest == Continuity(memory.at(bare.point)).digest()
    assert (continuity.snapshots(), continuity.snapshots(1), Continuity(memory.at(3)).snapshots()) == (
        [bare, full],
        [full],
        [bare],
    )


@pytest.mark.parametrize(
    "figure",
    [
        {"valence": -129},
        {"valence": 0.5},
        {"arousal": -1},
        {"energy": 128},
        {"energy": True},
        {"soul_version": 32768},
        {"phi_cc": -0.1},
        {"phi_cc": math.nan},
        {"trace_g": -math.inf},
        {"trace_g": 10**400},
        {"prior_drift": "high"},
        {"mood": 1},
    ],
    ids=lambda figure: str(figure)[:24],
)
def test_a_figure_out_of_range_is_refused_by_name(store, continuity, figure):
    for write in (continuity.snapshot, lambda **figure: continuity.handover("notes", **figure)):
        with pytest.raises(InvalidInputError, match=next(iter(figure))):
            write(**figure)
    assert store.head.seq == 0


def test_comparing_counts_what_was_kept_changed_added_and_dropped(memory, continuity):
    memory.put("name", "Ada", stratum="identity")
    memory.put("tone", "brief", stratum="preference")
    for key in "abcd":
        memory.put(key, 1)
    first = continuity.snapshot()
    memory.put("a", 1, grade="confirmed")
    memory.put("b", 2)
    memory.delete("c")
    memory.put("d", 1, stratum="preference")
    memory.put("page", 1, stratum="navigation")
    second = continuity.snapshot()
    memory.put("name", "Eve", stratum="identity")
    step = continuity.compare(first, second)
    assert step.strata == {
        "identity": Counts(kept=1),
        "preference": Counts(kept=1, added=1),
        "learning": Counts(kept=1, changed=1, dropped=2),
    }
    assert (step.total, step.total.kept_share, step.identity_changed) == (Counts(3, 1, 1, 2), 0.5, False)
    assert (continuity.steps(), continuity.steps(1), continuity.compare(second).identity_changed) == ([step], [], True)
    assert continuity.compare(0, first).total.kept_share is None


def test_trajectories_and_drift_use_only_what_was_recorded(continuity, clock):
    assert (continuity.trajectories(), continuity.largest_drift(), continuity.steps()) == ({}, None, [])
    times = []
    for figures in ({"prior_drift": 0.9, "energy": 5}, {"prior_drift": 0.2}, {"prior_drift": 0.1}, {"energy": 0}):
        times.append(clock.move(minutes=1))
        continuity.snapshot(**figures)
    assert continuity.trajectories() == {
        "prior_drift": [(times[0], 0.9), (times[1], 0.2), (times[2], 0.1)],
        "energy": [(times[0], 5), (times[3], 0)],
    }
    assert [continuity.largest_drift(last) for last in (100, 3, 2, 1)] == [0.9, 0.2, 0.1, None]


def test_a_handover_is_one_batch_of_notes_maintenance_and_a_snapshot(store, memory, continuity):
    memory.configure(decay=0.1)
    for text in "abc":
        memory.add_message(text)
    done = continuity.handover({"next": "hotel"}, lambda _: "abc", valence=5, reason="end of day")
    events = list(store.read(after=4))
    assert [(event.type.removeprefix("memory."), event.ends_batch) for event in events] == [
        *((name, False) for name in ("put", "maintenance", "put", "snapshot")),
        ("handover", True),
    ]
    assert (done.seq, done.notes, done.maintenance.summaries[0].value) == (9, {"next": "hotel"}, "abc")
    assert (done.snapshot.valence, done.snapshot.point) == (5, Point(4, events[0].time_us))
    assert done.snapshot.digest == Continuity(memory.at(4)).digest()


def test_resuming_gives_the_successor_what_it_needs_and_appends_nothing(store, memory, continuity):
    fresh = continuity.resume()
    assert (fresh.notes, fresh.snapshot, fresh.writes_since, fresh.context.pieces) == (None, None, 0, [])
    memory.put("goal", "Book a trip", stratum="working_task")
    memory.put("seat", "aisle", grade="guess")
    continuity.handover("First notes")
    done = continuity.handover("The hotel is next")
    continuity.snapshot()
    memory.add_message("Back again")
    head, found = store.head, continuity.resume()
    assert (found.notes, found.snapshot, found.writes_since) == ("The hotel is next", done.snapshot, 1)
    assert (keys(found.task), keys(found.guesses), found.context) == (["goal"], ["seat"], memory.context())
    assert "[context] handover/notes: The hotel is next" in found.context.text
    assert (Continuity(memory.at(6)).resume(0).notes, store.head) == ("First notes", head)


def test_a_handover_does_not_cover_what_was_written_while_it_was_prepared(memory, continuity):
    memory.configure(decay=0.1)
    for text in "abc":
        memory.add_message(text)
    continuity.handover("notes", lambda _: memory.put("meanwhile", 1).key)
    assert continuity.resume().writes_since == 1


def test_the_successor_learns_of_a_task_that_expired_uncompleted(memory, continuity, clock):
    memory.put("done", 1, stratum="working_task")
    memory.complete_task()
    memory.put("goal", "Book a trip", stratum="working_task")
    continuity.handover("Go on")
    clock.move(hours=60)
    for _ in range(2):
        found = continuity.resume()
        assert (found.task, keys(found.expired_task)) == ([], ["goal"])
        memory.add_message("Back again")
    continuity.handover("Seen")
    assert continuity.resume().expired_task == []


def test_a_change_of_identity_shows_whatever_its_kind(memory, continuity):
    for name in ("Ada", "Eve"):
        memory.put("name", name, kind="context", stratum="identity")
    assert continuity.compare(1).identity_changed


def test_a_handover_is_due_after_twenty_messages(memory, continuity):
    for limit in (20, 2):
        memory.configure(handover_messages=limit)
        for _ in range(limit):
            assert continuity.handover_due() is None
            last = memory.add_message("hi")
        assert continuity.handover_due() == "messages"
        continuity.handover("notes")
        assert Continuity(memory.at(last)).handover_due() == "messages"


def test_a_handover_is_due_after_a_gap_of_twelve_hours_in_the_work(memory, continuity, clock):
    for _ in range(2):
        clock.move(days=3)
        assert continuity.handover_due() is None
        memory.put("k", 1)
        clock.move(hours=12, microseconds=-1)
        assert continuity.handover_due() is None
        clock.move(microseconds=1)
        assert continuity.handover_due() == "gap"
        memory.add_message("I am back")
        assert continuity.handover_due() == "gap"
        continuity.handover("notes")


@pytest.mark.parametrize(
    ("series", "line"),
    [
        (range(8), "▁▂▃▄▅▆▇█"),
        ([0, 0], "▁▁"),
        ([3], "▅"),
        ([-1.7e308, 1.7e308], "▁█"),
        ([5] * 479 + [9], "▁" * 47 + "█"),
        ([0] + [5] * 479, "▁" + "█" * 47),
    ],
)
def test_a_sparkline_is_short_and_uses_its_whole_height(series, line):
    assert sparkline(series) == line


def test_steps_between_snapshots_far_apart_equal_comparisons(memory):
    continuity = Continuity(memory)
    for number, events in enumerate((1, 4100, 3, 1)):
        with memory.batch() as batch:
            for position in range(events):
                batch.put(f"k{position % 5}", number)
        continuity.snapshot()
    assert continuity.steps() == [continuity.compare(*pair) for pair in itertools.pairwise(continuity.snapshots())]
    assert [step.total.changed for step in continuity.steps()] == [1, 3, 1]
