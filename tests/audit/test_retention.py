import math
import random
from datetime import timedelta

import pytest

from eventstore import Beliefs, EventStore, InvalidInputError, Memory, Traces, erase_before, revert
from eventstore.store import log_of
from eventstore.util.spans import seqs_in
from random_agents import act, projections
from support import START, cli, drop_caches, files_holding, keys, note, values


def test_old_messages_and_versions_that_no_longer_count_go_and_the_rest_stays(store, memory, clock):
    settings = memory.configure(decay=0.1)
    for value in ("Paris", "Oslo"):
        memory.put("home", value)
    memory.put("pet", "cat")
    memory.delete("pet")
    memory.put("page", "/", stratum="navigation")
    memory.put("base", "returns")
    memory.put("base", "for now", valid_until="2027-01-01")
    memory.put("plan", "to come", valid_from="2027-01-01")
    for text in "abc":
        memory.add_message(text)
    Traces(memory).record("q", "execute", "old")
    cutoff = clock.move(days=1)
    memory.maintain()
    memory.add_message("recent")
    for value in (1, 2):
        memory.put("new", value)
    assert erase_before(store, cutoff, dry_run=True).events == 9
    erase_before(store, cutoff)
    assert values(memory.history()) == ["Oslo", "returns", "for now", "to come", "recent", 1, 2]
    assert (memory.settings(), Traces(memory).names(), erase_before(store, cutoff).events) == (settings, [], 0)


def test_a_current_fact_stays_though_it_was_copied_from_what_goes(store, memory, clock):
    for key in "ab":
        memory.put(key, key)
    Beliefs(memory).merge(["a", "b"], "merged", "ab")
    memory.put("home", "Oslo", grade="guess")
    Beliefs(memory).confirm("home", [1])
    memory.put("pet", "cat")
    revert(store, seqs=[memory.put("pet", "poison")])
    erase_before(store, clock.move(days=1))
    assert [(entry.key, entry.value) for entry in memory.history()] == [
        ("merged", "ab"),
        ("home", "Oslo"),
        ("pet", "cat"),
    ]


def reasons(done):
    return {seq: kept.reason for kept in done.kept for seq in seqs_in(kept.spans)}


@pytest.mark.parametrize("how", ["replaced", "deleted", "expired", "completed", "ended", "overridden"])
def test_a_version_ages_from_when_it_stopped_being_current(store, memory, clock, how):
    options = {
        "expired": {"ttl": timedelta(days=99)},
        "completed": {"stratum": "working_task", "ttl": math.inf},
        "ended": {"valid_until": START + timedelta(days=99)},
    }
    if how != "ended":
        memory.put("home", "Rome")
    clock.move(seconds=1)
    paris = memory.put("home", "Paris", **options.get(how, {}))
    clock.move(days=99)
    bad = Memory(store, memory.namespace, run="bad")
    {
        "replaced": lambda: bad.put("home", "Mars"),
        "overridden": lambda: bad.put("home", "Mars", valid_from="2020-01-01"),
        "deleted": lambda: bad.delete("home"),
        "completed": bad.complete_task,
    }.get(how, list)()
    clock.move(days=1)
    done = erase_before(store, clock.now - timedelta(days=90))
    assert (done.events, list(reasons(done))) == (paris.seq - 1, [paris.seq])
    assert memory.at(clock.now - timedelta(days=50)).get("home") == paris
    if how not in ("expired", "ended"):
        undone = revert(store, runs=["bad"])
        assert memory.get("home").value == "Paris"
        revert(store, runs=[undone.run])
    erase_before(store, clock.move(days=91) - timedelta(days=90))
    assert "Paris" not in values(memory.history())


def test_a_version_that_a_recent_revert_has_uncovered_stays(store, memory, clock):
    memory.put("k", "first")
    good, bad = memory.put("k", "good"), memory.put("k", "bad")
    cutoff = clock.move(days=100)
    clock.move(days=1)
    later = memory.put("k", "later")
    revert(store, seqs=[bad])
    assert erase_before(store, cutoff).spans == [(1, 1)]
    revert(store, seqs=[later])
    assert memory.get("k").sources == (good.seq,)


def test_an_expired_version_stays_while_it_hides_another(store, memory, clock):
    hiding = memory.put("k", "expires", valid_from="2026-02-01", ttl=60)
    cutoff = clock.move(days=1)
    memory.put("k", "hidden", valid_from="2026-01-01")
    assert ("hide" in reasons(erase_before(store, cutoff))[hiding.seq], memory.get("k")) == (True, None)


def test_own_events_stay_unless_their_types_are_named(store, clock):
    store.append([note(type="ledger.entry", namespace="ledger", key=key) for key in ("a", None)])
    store.append([note(type=name, namespace="web", key=key) for name in ("click.a", "click.b") for key in ("a", None)])
    said = Memory(store, "chat").add_message("private")
    store.append(
        [note(key="alone", sources=[said]), note(type="ledger.entry", namespace="ledger", key="a", sources=[said])]
    )
    store.tag("kept")
    cutoff = clock.move(days=1)
    store.append([note(type="click.a", namespace="web", key="a")])
    done = erase_before(store, cutoff)
    assert (done.spans, sorted(reasons(done))) == ([(7, 8)], [1, 2, 3, 4, 5, 6, 9])
    assert erase_before(store, cutoff, "ledger", types=["click.*"]).events == 0
    assert (erase_before(store, cutoff, types=["click.*"]).spans, list(store.tags())) == ([(3, 6)], ["kept"])
    for options in ({"before": "2999-01-01"}, {"before": cutoff, "types": "click.a"}):
        with pytest.raises(InvalidInputError, match=r"future|list"):
            erase_before(store, **options)


def test_old_text_goes_or_is_listed(path, clock):
    with EventStore(path, clock=clock) as store:
        memory = Memory(store)
        fact = memory.put("home", "Oslo")
        memory.record(memory.search("QUERY"), reason="QUERY")
        memory.touch("home", reason="TOUCHED")
        plain = memory.record(memory.context())
        memory.configure(decay=0.1, reason="SETTINGS")
        cutoff = clock.move(days=1)
        sent = [memory.add_message(f"IMPORTED in {year}.", timestamp=f"{year}-06-01") for year in (2019, 2020, 2021)]
        recent = memory.add_message("recent", timestamp=cutoff)
        memory.maintain()
        memory.delete(sent[0].key)
        shown = cli("erase", path, "--before", cutoff.isoformat(), "--dry-run").stdout
        done = erase_before(store, cutoff)
        assert files_holding(path, "QUERY", "TOUCHED", "IMPORTED", "SETTINGS") == ["SETTINGS"]
        assert (sorted(reasons(done)), memory.entries()) == ([fact.seq, 5], [fact, recent])
        assert (list(store.read(type="memory.receipt")), all(each.reason in shown for each in done.kept)) == (
            [plain],
            True,
        )


def test_a_revert_that_overtakes_retention_keeps_what_it_has_uncovered(store, memory, clock, monkeypatch):
    memory.put("k", "good")
    bad, cutoff, log = memory.put("k", "bad"), clock.move(days=1), log_of(store)
    write = log.write

    def overtaken(*arguments):
        monkeypatch.setattr(log, "write", write)
        revert(store, seqs=[bad])
        return write(*arguments)

    monkeypatch.setattr(log, "write", overtaken)
    assert (erase_before(store, cutoff).events, memory.get("k", valid_at=START).value) == (0, "good")


@pytest.mark.seeds(8)
def test_retention_changes_no_fact_from_the_cutoff_on_and_leaves_every_projection_whole(store, clock, seed):
    rng, memory = random.Random(seed), Memory(store, "agent")

    def facts(cutoff):
        found, now = [], clock.now
        found += [memory.at(point).entries() for point in (cutoff, *range(store.point(cutoff).seq + 1, head + 1))]
        for hours in (0, 3, 6, 12):
            clock.now = now + timedelta(hours=hours)
            found.append(memory.entries())
        clock.now = now
        return [[entry for entry in each if entry.kind not in ("message", "summary")] for each in found]

    for _ in range(150):
        act(rng, store, memory, clock)
    head, cutoff = store.head.seq, START + (clock.now - START) * rng.choice([0.5, 1])
    before = facts(cutoff)
    assert erase_before(store, cutoff).events
    assert facts(cutoff) == before
    assert [entry for entry in memory.messages() if entry.time < cutoff] == []
    seen = projections(memory), keys(gone.entry for gone in memory.departures())
    drop_caches(store)
    assert (projections(memory), keys(gone.entry for gone in memory.departures())) == seen


def test_a_tools_result_goes_with_its_call(store, memory, clock):
    def call():
        return memory.add_message({"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"})

    def result():
        return memory.add_message({"type": "function_call_output", "call_id": "c", "output": "x"})

    call()
    cutoff = clock.move(days=1)
    result()
    recent = [call(), result()]
    erase_before(store, cutoff)
    assert memory.messages() == recent


def test_the_old_reasons_of_tags_and_requests_are_listed(store, memory, clock):
    memory.put("k", 1)
    store.tag("plain"), store.tag("explained", reason="why"), store.erase("users", reason="request 17")
    done = erase_before(store, clock.move(days=1))
    assert [(kept.namespace, kept.spans) for kept in done.kept] == [(".requests", [(4, 4)]), (".tags", [(3, 3)])]
