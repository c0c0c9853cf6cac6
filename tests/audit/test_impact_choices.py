"""`impact` of several events, a run or an actor."""

import pytest

from eventstore import EventStore, InvalidInputError, Memory, impact, revert
from support import cli, note, seqs


def spread(store):
    crawl = Memory(store, "team", actor="crawler", run="crawl-7")
    bank, fee = crawl.put("bank", "XX00"), crawl.put("fee", 99)
    Memory(store, "team", actor="crawler", run="crawl-8").put("hours", "nine")
    ada = Memory(store, "ada")
    ada.put("quote", 199, causes=[fee])
    receipt = ada.record(ada.context(include=[crawl]))
    ada.put("answer", "XX00", causes=[receipt])
    ada.put("payee", "XX00", causes=[bank, receipt])


def ways(effects):
    return [(each.seq, each.via, each.depth, each.distance) for each in effects]


def test_a_run_an_actor_and_seqs_choose_and_narrow_each_other(store):
    spread(store)
    whole = [(4, "derivation", 0, 1), (5, "exposure", 1, 1), (6, "exposure", 1, 2), (7, "derivation", 0, 1)]
    assert ways(impact(store, runs=["crawl-7"])) == ways(impact(store, 1, seqs=[2])) == whole
    assert ways(impact(store, written_by="crawler")) == whole
    assert [each.via for each in impact(store, runs=["crawl-8"], written_by="crawler")] == ["exposure"] * 3
    assert impact(store, seqs=[1], runs=["crawl-8"]) == []
    assert ways(impact(Memory(store).at(4), runs=["crawl-7"], include_chosen=True)) == [
        (1, "chosen", 0, 0),
        (2, "chosen", 0, 0),
        whole[0],
    ]


@pytest.mark.parametrize("depth", [0, 1])
def test_a_revert_undoes_the_writes_that_impact_finds_within_its_depth(store, depth):
    spread(store)
    found = impact(store, runs=["crawl-7"], include_chosen=True)
    puts = [each.seq for each in found if each.depth <= depth and each.type == "memory.put"]
    assert revert(store, runs=["crawl-7"], depth=depth).reverted == puts


def test_a_revert_and_the_value_that_it_restored_can_be_left_out(store, memory):
    memory.put("bank", "NO93")
    poison = memory.put("bank", "XX00")
    revert(store, seqs=[poison])
    assert [each.type for each in impact(store, poison)] == ["memory.retraction", "memory.put"]
    assert impact(store, poison, follow_reverts=False) == []


def test_an_erased_event_still_leads_to_what_cites_it(store):
    spread(store)
    store.erase("team", "fee")
    assert seqs(impact(store, 2)) == [4, 5, 6, 7]


def test_both_scans_report_progress():
    with EventStore.in_memory() as store:
        store.append([note(run="r")] * 12_000)
        for call in (impact, lambda store, **chosen: revert(store, dry_run=True, **chosen)):
            steps = []
            call(store, runs=["other"], progress=lambda *step, steps=steps: steps.append(step))
            assert steps == [(10_000, 12_000), (12_000, 12_000)]


@pytest.mark.parametrize("chosen", [{}, {"runs": "crawl-7"}, {"runs": [""]}, {"seqs": [99]}, {"written_by": 5}])
def test_a_bad_choice_is_refused(store, chosen):
    spread(store)
    with pytest.raises(InvalidInputError):
        impact(store, **chosen)


def test_the_command_takes_the_same_choices(path):
    with EventStore(path) as store:
        spread(store)
    by_run = cli("impact", path, "--run", "crawl-7").output
    assert [line.split()[0] for line in by_run.splitlines()] == ["4", "5", "6", "7"]
    assert (
        cli("impact", path, "bank", "2", "-n", "team").output
        == cli("impact", path, "--actor", "crawler").output
        == by_run
    )
    assert cli("impact", path, "--run", "crawl-7", "--include-chosen").output.count("(chosen)") == 2
    assert "No event matches" in cli("impact", path, "--run", "typo", exit_code=1).output
    assert "Say what to follow" in cli("impact", path, exit_code=2).output
