import csv
import io
import random

import pytest

from eventstore import (
    Beliefs,
    ConflictError,
    EventStore,
    InvalidInputError,
    Memory,
    NotAWriterError,
    NotFoundError,
    impact,
    revert,
    why,
)
from eventstore.store import log_of
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from random_agents import act, projections
from support import cli, cli_json, drop_caches, keys, note, seqs, values


def tree(node):
    return (node.event.seq, *map(tree, node.causes)) if node.causes else f"{node.event.seq}{'+' * node.has_more}"


def state(view, valid_at=None, but=""):
    entries = (entry for entry in view.entries(valid_at=valid_at) if entry.stratum != but)
    return {entry.key: (entry.value, entry.kind, entry.grade, entry.expires_at) for entry in entries}


def test_three_bad_facts_among_a_hundred_are_traced_to_their_run_and_undone_alone(path):
    with EventStore(path) as store:
        good, bad = Memory(store, run="good"), Memory(store, actor="scraper", run="bad")
        for number in range(100):
            good.put(f"k{number}", "true")
            if number in (10, 50, 90):
                bad.put("k5" if number == 10 else f"new{number}", "false", reason="read on a web page")
        before = {entry.key: entry for entry in good.entries()}
        assert why(good, "k5").event.run == "bad"
        assert "[by scraper; in run bad; reason: read on a web page]" in cli("why", path, "new50").stdout
        assert (cli_json("revert", path, "--run", "bad", "--dry-run")[0]["reverted"], store.head.seq) == (
            [12, 53, 94],
            103,
        )
        assert 'k5: "false" -> "true"' in cli("revert", path, "--run", "bad").stdout
        assert values(good.entries()) == ["true"] * 100
        assert [entry.key for entry in good.entries() if entry != before[entry.key]] == ["k5"]
        assert "undone already" in cli("revert", path, "--run", "bad", exit_code=1).stderr


def test_why_goes_down_to_what_was_shown_and_impact_the_other_way(store, memory):
    said = memory.add_message("I live in Oslo")
    home = memory.put("home", "Oslo", causes=[said])
    receipt = memory.record(memory.context())
    plan = memory.put("plan", "fly from Oslo", causes=[receipt])
    memory.put("other", 1)
    ticket = Memory(store, "shop").put("ticket", 1, causes=[plan, receipt])
    assert tree(why(store, ticket)) == (6, (4, "3+"), (3, "2+", "1"))
    assert (tree(why(memory, "plan", depth=1)), tree(why(memory.at(2), "home"))) == ((4, "3+"), (2, "1"))
    assert (seqs(impact(store, home)), seqs(impact(memory.at(4), "home")), impact(store, 5)) == ([3, 4, 6], [3, 4], [])
    assert why(memory, memory.delete("other").key).event.type == "memory.delete"
    for source, what, error in (
        (store, "home", InvalidInputError),
        (store, 99, InvalidInputError),
        (memory, "no", NotFoundError),
    ):
        with pytest.raises(error):
            why(source, what)


def test_a_revert_retracts_a_version_wholly_and_leaves_the_past_as_it_was(store, memory, clock):
    good = memory.put("home", "Paris", kind="anchor")
    clock.move(days=1)
    bad = memory.put("home", "Mars", valid_from="2020-01-01"), memory.put("home", "Mars")
    clock.move(days=1)
    done = revert(store, seqs=list(bad), actor="auditor", reason="poison")
    restored = memory.get("home")
    assert (restored.value, restored.sources, restored.kind, memory.long_term()) == (
        "Paris",
        (1,),
        "anchor",
        [restored],
    )
    assert [memory.get("home", valid_at=when) for when in ("2021-01-01", "2026-03-02")] == [None, good]
    assert (memory.at(3).get("home").value, done.changes[0].after) == ("Mars", good)
    assert [(entry.value, entry.reverted, entry.deleted_as) for entry in memory.history("home")] == [
        ("Paris", False, None),
        *[("Mars", True, None)] * 2,
        (None, False, "reverted"),
        ("Paris", False, None),
    ]
    assert not store.path or "it was reverted" in cli("departures", store.path, "-n", "users/alice").stdout
    assert ("Mars", "reverted") in [(gone.entry.value, gone.why) for gone in memory.departures("home")]
    with pytest.raises(ConflictError):
        memory.put("home", "x", expect=good.seq)
    revert(store, runs=[done.run])
    assert memory.get("home").value == "Mars"


def test_later_good_writes_are_kept_and_listed_as_is_what_cannot_be_undone(store, memory):
    bad = Memory(store, "users/alice", actor="intruder")
    bad.put("home", "Mars")
    Memory(store, "shop", actor="intruder").put("price", 0)
    [order] = store.append([note(actor="intruder")])
    later = memory.put("home", "Oslo")
    assert revert(store, written_by="intruder", namespace="shop", dry_run=True).reverted == [2]
    done = revert(store, written_by="intruder")
    assert (memory.get("home"), Memory(store, "shop").entries(), done.not_undone) == (later, [], [order])
    assert [(conflict.reverted, conflict.kept) for conflict in done.conflicts] == [([1], later)]


def test_reverted_text_leaves_the_context_with_its_summaries_merges_and_confirmations(store, memory):
    bad = Memory(store, "users/alice", run="bad")
    memory.configure(decay=0.1)
    memory.put("city", "Oslo")
    for writer, text in (memory, "Trains are nice."), (bad, "POISON is the code."), (memory, "Boats too."):
        writer.add_message(text)
    memory.maintain()
    for key in ("town", "fact"):
        bad.put(key, "POISON")
    Beliefs(memory).merge(["city", "town"], "home", "Oslo or POISON")
    derived = memory.put("derived", "own words", causes=[Beliefs(memory).confirm("fact", [1])])
    assert memory.context().text.count("POISON") == 4
    revert(store, runs=["bad"])
    assert values(piece.entry for piece in memory.context().pieces) == [
        "own words",
        "Oslo",
        "Trains are nice.",
        "Boats too.",
    ]
    assert revert(store, runs=["bad"], derived=True).reverted == [derived.seq]


def test_deletes_completions_and_settings_are_undone_too(store, memory):
    said = memory.add_message("hi")
    memory.put("goal", "book", stratum="working_task")
    memory.configure(writers=["chief", "intruder"])
    before, intruder = state(memory), Memory(store, "users/alice", actor="intruder")
    intruder.delete(said.key)
    intruder.complete_task()
    intruder.configure(writers=["intruder"], decay=0)
    with pytest.raises(NotAWriterError):
        revert(store, written_by="intruder")
    assert revert(store, written_by="intruder", actor="chief").reverted == [4, 5, 6]
    assert (state(memory), memory.settings(), keys(memory.short_term())) == (
        before,
        memory.at(3).settings(),
        [said.key, "goal"],
    )


def test_a_revert_leaves_an_anchor_that_is_still_to_come_its_place(store, memory, clock):
    memory.put("k", "rule", kind="anchor", valid_from="2026-03-02")
    for write in (lambda: memory.put("k", "oops"), lambda: memory.delete("k")):
        revert(store, seqs=[write()])
    clock.move(days=1)
    assert memory.context().text == "[anchor] k: rule\n"


def before_each_transaction(store, monkeypatch, work):
    """Let another writer come between every plan and its commit."""
    log = log_of(store)
    write = log.write

    def overtaken(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(log, "write", write)
            work()
        return write(*arguments)

    monkeypatch.setattr(log, "write", overtaken)


def test_a_writer_that_always_overtakes_a_revert_does_not_keep_it_out(store, memory, monkeypatch):
    memory.put("k", "good")
    bad = memory.put("k", "bad")
    before_each_transaction(store, monkeypatch, lambda: (memory.put("k", "newer"), memory.put("late", 1, causes=[bad])))
    done = revert(store, seqs=[bad])
    assert (done.reverted, values(each.kept for each in done.conflicts), values(memory.entries())) == (
        [2, 4],
        ["newer"],
        ["newer"],
    )


def test_a_revert_that_an_erasure_overtakes_writes_nothing_back(store, memory, monkeypatch):
    memory.put("k", "private")
    bad = memory.put("k", "bad")
    before_each_transaction(store, monkeypatch, lambda: store.erase("users", purge=False))
    assert (revert(store, seqs=[bad]).reverted, memory.history()) == ([], [])


@pytest.fixture
def incident(store):
    """Bob is shown a bad team fact once. All that he writes later cites a receipt of his own context."""
    team, bob = Memory(store, "team"), Memory(store, "users/bob", run="chat")
    fact = team.put("fact", "poison")
    team.put("derived", 1, causes=[fact])
    shown = bob.put("shown", 1, causes=[bob.record(team.search("poison"))])
    Memory(store, "users/bob", run="job").put("from_shown", 1, causes=[shown])
    bob.put("next", 1, causes=[bob.record(bob.context())])
    bob.put("last", 1, causes=[bob.record(bob.search("next"))])
    return fact


@pytest.mark.parametrize(
    ("options", "undone"),
    [
        ({}, "fact derived shown from_shown"),
        ({"derived": False}, "fact"),
        ({"depth": 0}, "fact derived"),
        ({"depth": 2}, "fact derived shown from_shown next"),
        ({"depth": 99}, "fact derived shown from_shown next last"),
        ({"depth": 99, "exclude": [4]}, "fact derived"),
        ({"exclude_runs": ["job"]}, "fact derived shown"),
        ({"exclude_namespaces": ["users"]}, "fact derived"),
        ({"namespace": "users/bob"}, "shown from_shown"),
    ],
)
def test_a_revert_follows_causes_and_one_receipt_unless_told_otherwise(store, incident, options, undone):
    done = revert(store, seqs=[incident], **options)
    assert (sorted(keys(done.changes)), done.not_undone) == (sorted(undone.split()), [])


def test_impact_says_how_far_each_event_is_and_by_what_way(store, incident):
    found = [
        (each.key, each.via, each.depth, each.distance) for each in impact(store, incident) if each.type == "memory.put"
    ]
    assert found == [
        ("derived", "derivation", 0, 1),
        ("shown", "exposure", 1, 2),
        ("from_shown", "exposure", 1, 3),
        ("next", "exposure", 2, 4),
        ("last", "exposure", 3, 6),
    ]
    assert impact(store, incident) == list(store.read(1))
    if store.path:
        assert "(exposed, depth 2, 4 links away)" in cli("impact", store.path, 1).stdout
        assert cli_json("impact", store.path, 1)[0]["via"] == "derivation"
        for flags, undone in (["--no-derived"], [1]), (["--depth", 2, "--exclude-run", "job"], [1, 2, 4, 7]):
            assert cli_json("revert", store.path, 1, "--dry-run", *flags)[0]["reverted"] == undone


@pytest.mark.parametrize("format", ["chat", "json", "trmm"])
def test_an_import_that_was_reverted_can_be_made_again(store, memory, tmp_path, format):
    file = tmp_path / "file"
    memory.add_message("hi")
    memory.put("k", 1)
    file.write_text('{"role": "user", "content": "hi"}\n' * 2) if format == "chat" else export_file(
        memory, file, format
    )
    for _ in range(2):
        result = import_file(store, file, "copy")
        assert (result.added, import_file(store, file, "copy").added, len(Memory(store, "copy").entries())) == (2, 0, 2)
        revert(store, runs=[result.run])


@pytest.mark.seeds(12)
def test_reverting_to_a_point_gives_what_would_have_been_without_all_since(store, clock, seed):
    rng, memory, points = random.Random(seed), Memory(store, "agent"), []
    for _ in range(4):
        for _ in range(30):
            act(rng, store, memory, clock)
            points.append(store.head.seq)
        point = rng.choice(points)
        then = memory.at(type(memory.point)(point, memory.point.time_us))
        revert(store, to=point)
        assert (state(memory), memory.settings()) == (state(then), then.settings())
        for when in ("2026-03-01T15:00", "2026-03-09"):
            assert state(memory, valid_at=when, but="working_task") == state(then, valid_at=when, but="working_task")
    seen = projections(memory)
    drop_caches(store)
    assert projections(memory) == seen


def test_a_revert_needs_to_be_told_what(store):
    for choice in (
        {},
        {"namespace": "a"},
        {"runs": "bad"},
        {"seqs": [9]},
        {"to": 0, "depth": -1},
        {"to": 0, "exclude_runs": "a"},
    ):
        with pytest.raises(InvalidInputError):
            revert(store, **choice)


def test_the_csv_log_keeps_text_from_acting_in_a_spreadsheet(path):
    with EventStore(path) as store:
        for text in ("=1+1", " @SUM(A1)", "-2", "a;=3", 'é,"\n\x1b'):
            store.append([note(-5, key=text, actor=text, reason=text)])
    rows = list(csv.DictReader(io.StringIO(cli("log", path, "--csv").stdout)))
    assert [row["key"] for row in rows] == ["'=1+1", "' @SUM(A1)", "'-2", "a;=3", 'é,"\\n\\x1b']
    assert (rows[0]["seq"], rows[0]["data"], all(row["actor"] == row["reason"] == row["key"] for row in rows)) == (
        "1",
        "'-5",
        True,
    )
