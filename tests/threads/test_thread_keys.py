"""An entry under one of the keys of a thread's saver leaves the thread as it is."""

import pytest
from thread_graphs import THREAD, thread_of

from eventstore import EventStore, Memory, check_health, erase_before, revert
from exporting import chatbot, on, say
from support import drop_caches

LONG = " ".join(f"zebra{number}" for number in range(600))
EARLY_KEYS = [f"checkpoint/{number}" for number in range(-9, 0)]
OTHER_KEYS = ["checkpoint/", "checkpoint/z", "subgraph/0123456789abcdef/z", "part/z", "langgraph.thread"]


def keys_of(store):
    return sorted({event.key for event in store.read(namespace=THREAD)})


def answers(store):
    graph, thread = chatbot(store, "langgraph"), thread_of(store)
    return {
        "states": [values(each.values["messages"], "content") for each in graph.get_state_history(on(), limit=2)],
        "messages": values(thread.messages()),
        "transcript": [each.text for each in thread.transcript().messages],
        "hits": sorted(hit.entry.value for hit in thread.search("zebra7 tea", None, kind="message")),
    }


def values(items, field="value"):
    return [getattr(each, field) for each in items]


def put(store, keys):
    with thread_of(store).batch() as batch:
        return [batch.put(key, ["mine"]) for key in keys]


def put_and_delete(store, keys):
    put(store, keys)
    for key in keys:
        thread_of(store).delete(key)


def put_and_revert(store, keys):
    before = store.point()
    put(store, keys)
    revert(store, to=before)


def put_and_erase_the_cause(store, keys):
    cause = Memory(store, "users/bob").put("k", 1)
    for key in keys:
        thread_of(store).put(key, "mine", causes=[cause])
    store.erase("users/bob", derived=True, purge=False)
    assert thread_of(store).entries() == []


@pytest.mark.parametrize("write", [put, put_and_delete, put_and_revert, put_and_erase_the_cause])
def test_entries_under_a_threads_keys_hide_nothing(clock, eager_ranges, write):
    with EventStore.in_memory(clock=clock) as store:
        graph = chatbot(store, "langgraph")
        say(graph, LONG)
        cutoff = clock.move(days=1)
        say(graph, "tea")
        expected = answers(store)
        assert expected["messages"][0] == LONG
        write(store, [*keys_of(store), *EARLY_KEYS, *OTHER_KEYS])
        assert answers(store) == expected
        drop_caches(store)
        assert answers(store) == expected
        assert erase_before(store, cutoff, purge=False).events
        assert answers(store) == expected
        assert check_health(store).faults == []
        chatbot(store, "langgraph").checkpointer.delete_thread("t")
        assert thread_of(store).messages() == []


def test_entries_that_were_there_first_do_not_stand_in_for_a_threads_events(store):
    with EventStore.in_memory() as other:
        chatbot(other, "langgraph").update_state(on(), {"messages": [{"role": "user", "content": LONG, "id": "1"}]})
        keys = [*keys_of(other), *EARLY_KEYS, *OTHER_KEYS]
    put(store, keys)
    graph = chatbot(store, "langgraph")
    graph.update_state(on(), {"messages": [{"role": "user", "content": LONG, "id": "1"}]})
    assert {key for key in keys if key.startswith("part/")} & {
        event.key for event in store.read() if event.type == "langgraph.part"
    }
    assert values(graph.get_state(on()).values["messages"], "content") == values(thread_of(store).messages()) == [LONG]
    assert values(map(thread_of(store).get, keys)) == [["mine"]] * len(keys)
