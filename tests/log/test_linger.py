"""An append that lingers for another thread's commit."""

import threading
from concurrent.futures import ThreadPoolExecutor

from eventstore import EventStore, NewEvent
from eventstore.log import group_commit
from eventstore.log.drafts import draft_events
from eventstore.store import log_of


def test_a_lingering_append_that_nobody_joins_commits_by_itself(store):
    for number in range(3):
        (event,) = log_of(store).append(draft_events([NewEvent(type="note", data=number)]), linger=True)
        assert store.head.seq == event.seq


def test_a_lingering_append_is_committed_by_the_next_writer(monkeypatch):
    monkeypatch.setattr(group_commit, "_LINGER_SECONDS", 10)
    store, committers = EventStore.in_memory(), []

    def note_committer(*_):
        committers.append(threading.get_ident())
        return True

    with ThreadPoolExecutor(1) as pool:
        drafts = draft_events([NewEvent(type="early")])
        lingering = pool.submit(log_of(store).append, drafts, precondition=note_committer, linger=True)
        while not committers:
            store.append([NewEvent(type="late")])
        assert lingering.result() == list(store.read(type="early"))
    assert committers == [threading.get_ident()]
