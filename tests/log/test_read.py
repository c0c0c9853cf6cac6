import threading

import pytest

from eventstore import EventStore, InvalidInputError, Memory
from support import PATIENCE_SECONDS, note, seqs

LOOK_ALIKES = ["acme", "acme-corp", "ACME", "ac_e", "a%"]


def test_look_alike_namespaces_never_see_each_others_data(store):
    for name in LOOK_ALIKES:
        Memory(store, name).put("k", name)
        Memory(store, f"{name}/child").put("k", f"below {name}")
    for name in LOOK_ALIKES:
        memory = Memory(store, name)
        assert [event.data["value"] for event in store.read(namespace=name)] == [name, f"below {name}"]
        assert [event.data["value"] for event in store.read(namespace=name, key="k")] == [name]
        assert [entry.value for entry in (memory.get("k"), *memory.entries(), *memory.history())] == [name] * 3
        assert store.namespaces(name) == [name, f"{name}/child"]
    assert list(store.read(namespace="a")) == list(store.read(namespace="acme/chi")) == []


def test_filters_combine(store):
    store.append(
        [
            note(namespace="a", key="x", actor="ann", run="r1"),
            note(namespace="b", key="x", actor="ann", run="r2", type="other"),
            note(namespace="a", key="y", actor="bob", run="r1", type="other"),
        ]
    )
    assert seqs(store.read(key="x")) == [1, 2]
    assert seqs(store.read(type="other", reverse=True)) == [3, 2]
    assert seqs(store.read(actor="ann", run="r1")) == [1]
    assert seqs(store.read(namespace="a", type="other")) == [3]


@pytest.mark.parametrize("reverse", [False, True])
def test_long_spans_cross_chunks_and_index_rows_whole(store, reverse):
    names = ["a", "a", "a/b", "c", "a/b/c", "a", "a"]
    events = []
    for start, size in ((0, 1), (1, 1400), (1401, 33), (1434, 1066)):
        events += store.append(
            note(n, namespace=names[n % 7], key=f"k{n % 2}", valid_from="2020-01-01" if n % 5 == 0 else None)
            for n in range(start, start + size)
        )
    for after, until in ((0, 2500), (1, 2), (700, 2222), (1400, 1401), (9, 9), (20, 10)):
        span = events[after:until][:: -1 if reverse else 1]
        assert list(store.read(after, until, reverse=reverse)) == span
        assert list(store.read(after, until, "a", reverse)) == [event for event in span if event.namespace != "c"]
        of_key = [event for event in span if (event.namespace, event.key) == ("a", "k1")]
        assert list(store.read(after, until, "a", reverse, key="k1")) == of_key


def test_a_read_ends_at_the_head_of_its_call_and_blocks_no_writer(store):
    store.append([note(n) for n in range(50)])
    for event in store.read():
        store.append([note(causes=[event])])
    assert store.head.seq == 100


@pytest.mark.parametrize("arguments", [{"namespace": "a/"}, {"until": 1}, {"after": -1}, {"key": 5}, {"after": 1.0}])
def test_bad_arguments_are_refused_at_the_call_not_at_the_first_event(store, arguments):
    with pytest.raises(InvalidInputError):
        store.read(**arguments)


def test_follow_yields_the_past_and_then_what_others_append(store):
    store.append([note(1, namespace="a"), note(2, namespace="a")])
    following = store.follow(after=1, namespace="a", timeout_seconds=PATIENCE_SECONDS)
    assert next(following).data == 2
    writer = threading.Timer(0.05, store.append, [[note(3, namespace="b"), note(4, namespace="a/b")]])
    writer.start()
    assert next(following).data == 4
    writer.join()


def test_follow_ends_at_its_timeout_or_when_the_store_closes(path):
    store = EventStore(path)
    store.append([note()])
    assert seqs(store.follow(timeout_seconds=0.01)) == [1]
    with pytest.raises(InvalidInputError, match="timeout_seconds"):
        store.follow(timeout_seconds="1")
    following = store.follow()
    next(following)
    store.close()
    assert list(following) == []


def test_namespaces_lists_those_of_a_point_and_not_the_stores_own(store):
    store.append([note(namespace="b/c"), note(namespace="a")])
    store.tag("v1")
    assert (store.namespaces(), store.namespaces(at=1), store.namespaces(at=0)) == (["a", "b/c"], ["b/c"], [])


def test_info_counts_events_and_bytes_by_namespace_and_type(store):
    store.append([note(bytes(5000), namespace="a"), note(namespace="b"), note(namespace="b", type="other")])
    info = store.info()
    assert (info.head, info.log_id, info.role, info.format) == (store.head, store.log_id, "primary", 1)
    assert {name: usage.events for name, usage in info.by_namespace.items()} == {"a": 1, "b": 2}
    assert info.by_type["other"].bytes == 100 + len(b"\x9c\xa5other\xa1b") + 10  # fields left at their defaults
    assert 5100 < info.by_namespace["a"].bytes < 5130
