"""The saver keeps a long thread's cache up to date, within a share of the time that its graphs run."""

import pytest
from thread_graphs import CHAT, said, thread_of

from eventstore import EventStore, check_health
from eventstore.projections.entries.thread_messages import LedgerFold
from eventstore.tools.adapters.langgraph.runs import GraphRun


def replayed_by_a_new_reader(path, monkeypatch):
    """Return the share of the log that a first transcript replays, and what it says."""
    seqs, apply = [], LedgerFold.apply
    with monkeypatch.context() as patch, EventStore(path, readonly=True) as store:
        patch.setattr(LedgerFold, "apply", lambda *given: seqs.append(given[2].seq) or apply(*given))
        patch.setattr("eventstore.projections.entries.thread_transcript._SEQS_KEPT_BEHIND", 20)
        messages = thread_of(store).transcript(limit=None).messages
        return len(seqs) / store.head.seq, said(each.entry for each in messages)


@pytest.mark.parametrize(("step_seconds", "durability"), [(1, "sync"), (1, "exit"), (0, "sync")])
def test_only_graphs_that_take_time_pay_for_the_cache(tmp_path, monkeypatch, step_seconds, durability):
    monkeypatch.setattr(GraphRun, "lap_seconds", lambda _: step_seconds)
    with EventStore(path := tmp_path / "a.mem") as store:
        graph = CHAT.graph(store)
        for number in range(90):
            CHAT.say(graph, f"m{number}", durability=durability)
        expected = CHAT.expected(graph)
        assert check_health(store).ok
    share, messages = replayed_by_a_new_reader(path, monkeypatch)
    assert messages == expected
    assert share < 0.5 if step_seconds else share > 0.9


def test_a_cache_of_the_last_step_is_used(tmp_path, monkeypatch):
    with EventStore(path := tmp_path / "a.mem") as store:
        graph = CHAT.graph(store)
        for number in range(10):
            CHAT.say(graph, f"m{number}")
        expected = said(thread_of(store).messages())
    assert replayed_by_a_new_reader(path, monkeypatch) == (0, expected)
