import pickle
from datetime import UTC, datetime

import pytest

from eventstore import ClosedError, ConflictError, EventStore, Head, IntegrityError, InvalidInputError, NewEvent
from support import START, note, seqs


def test_an_event_comes_back_with_all_that_was_supplied(store):
    [first] = store.append([note()])
    new = NewEvent(
        type="order.paid",
        version=3,
        namespace="shop/eu",
        key="17",
        data={"eur": 5},
        actor="till",
        run="r1",
        reason="card accepted",
        causes=[first],
        valid_from="2020-01-02",
    )
    [event] = store.append([new], idempotency_key="pay-17")
    assert (event.seq, event.time, event.prev_hash, event.ends_batch) == (2, START, first.hash, True)
    assert (event.type, event.version, event.namespace, event.key) == ("order.paid", 3, "shop/eu", "17")
    assert (event.data, event.actor, event.run, event.reason) == ({"eur": 5}, "till", "r1", "card accepted")
    assert (event.causes, event.idempotency_key) == ((1,), "pay-17")
    assert event.valid_from == datetime(2020, 1, 2, tzinfo=UTC)
    assert list(store.read()) == [first, event]
    assert store.head == Head(2, event.hash)


def test_an_empty_log_has_a_head_of_zeros_and_an_empty_batch_adds_nothing(store):
    assert store.append([]) == []
    assert store.head == Head(0, bytes(32))


def test_a_batch_shares_its_time_and_marks_its_end(store):
    events = store.append(note(n) for n in range(3))
    assert [(event.time, event.ends_batch) for event in events] == [(START, False), (START, False), (START, True)]


def test_equal_events_get_different_hashes_from_their_salts(clock):
    assert len({EventStore.in_memory(clock=clock).append([note("123456")])[0].hash for _ in range(3)}) == 3


def test_changing_a_value_after_the_append_changes_no_event(store):
    data = {"items": [1]}
    [event] = store.append([note(data)])
    data["items"].append(2)
    assert event.data == next(store.read()).data == {"items": [1]}


def test_order_holds_when_the_clock_stands_still_or_steps_back(store, clock):
    store.append([note(1)])
    store.append([note(2)])
    clock.move(hours=-1)
    store.append([note(3)])
    assert store.point().time == START
    later = clock.move(hours=2)
    store.append([note(4)])
    assert [(event.data, event.time) for event in store.read()] == [(1, START), (2, START), (3, START), (4, later)]
    assert store.point(START).seq == 3


def test_a_clock_without_a_zone_is_refused():
    with pytest.raises(InvalidInputError, match="time zone"):
        EventStore.in_memory(clock=datetime.now).append([note()])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"type": ""}, "type is empty"),
        ({"type": "memory.put"}, "reserved"),
        ({"type": "eventstore.tag"}, "reserved"),
        ({"namespace": ".tags"}, "reserved"),
        ({"namespace": "a//b"}, "empty segment"),
        ({"namespace": "/a"}, "empty segment"),
        ({"namespace": "a/"}, "empty segment"),
        ({"namespace": "a\nb"}, "control character"),
        ({"namespace": "é" * 513}, "1,026 bytes"),
        ({"namespace": None}, "must be a str"),
        ({"key": "k" * 1025}, "1,025 bytes"),
        ({"key": 17}, "must be a str, not int"),
        ({"key": "\ud800"}, "lone surrogate"),
        ({"version": 0}, "version"),
        ({"version": True}, "version"),
        ({"actor": 5}, "actor must be a str"),
        ({"reason": b"why"}, "reason must be a str"),
        ({"causes": 1}, "list of seqs"),
        ({"causes": [0]}, "seq of an earlier event"),
        ({"causes": ["1"]}, "seq of an earlier event"),
        ({"causes": [2]}, "not an earlier event"),
        ({"causes": [-2]}, "past the start of its batch"),
        ({"valid_from": "soon"}, "not a time"),
    ],
)
def test_one_bad_event_refuses_its_whole_batch(store, fields, message):
    with pytest.raises(InvalidInputError, match=message):
        store.append([note("good"), note("bad", **fields)])
    assert store.head.seq == 0


@pytest.mark.parametrize("events", [note(), [{"type": "note"}], None])
def test_append_takes_only_a_list_of_new_events(store, events):
    with pytest.raises(InvalidInputError, match="list of NewEvent"):
        store.append(events)


def test_the_longest_names_work_and_stay_apart(store):
    namespace, keys = "n" * 1024, ["k" * 1023 + "a", "k" * 1023 + "b", "k" * 64, "k" * 65, "a\0b", "a"]
    store.append([note(key, namespace=namespace, key=key) for key in keys])
    for key in keys:
        assert [event.data for event in store.read(namespace=namespace, key=key)] == [key]


def test_causes_may_be_in_the_same_batch_by_seq_or_by_counting_back(store):
    store.append([note()])
    events = store.append([note(), note(causes=[2]), note(causes=[-1, -2, 1])])
    assert [event.causes for event in events] == [(), (2,), (3, 2, 1)]
    assert list(store.read(1)) == events


def test_expect_compares_the_last_seq_of_a_key(store):
    store.append([note(namespace="shop", key="17")], expect={("shop", "17"): 0})
    store.append([note(namespace="shop", key="18"), note(namespace="shop", key="17", valid_from=START)])
    with pytest.raises(ConflictError, match=r"key '17' in namespace 'shop' to be 1, but it is 3"):
        store.append([note(namespace="shop", key="17")], expect={("shop", "18"): 2, ("shop", "17"): 1})
    assert seqs(store.append([note()], expect={("shop", "17"): 3, ("shop/eu", "17"): 0})) == [4]


def test_expect_without_a_key_covers_what_a_read_of_the_namespace_does(store):
    store.append([note(namespace="shop"), note(namespace="shop/eu"), note(namespace="shopping")])
    with pytest.raises(ConflictError):
        store.append([note()], expect={("shop", None): 1})
    assert seqs(store.append([note()], expect={("shop", None): 2, ("none", None): 0})) == [4]


@pytest.mark.parametrize("expect", [{"shop": 1}, {("shop", "a"): -1}, {("shop", "a"): "1"}, {("", None): 0}, 3])
def test_a_malformed_expect_is_refused(store, expect):
    with pytest.raises(InvalidInputError):
        store.append([note()], expect=expect)


def test_a_retry_returns_the_first_result_though_its_expect_no_longer_holds(store, clock):
    def pay(data):
        events = [note(data, key="17"), note(causes=[-1])]
        return store.append(events, expect={("default", "17"): 0}, idempotency_key="pay")

    first = pay({"a": float("nan"), "b": (1, 2)})
    clock.move(days=1)
    again = pay({"b": [1, 2], "a": float("nan")})
    assert [event.hash for event in again] == [event.hash for event in first]
    assert store.head.seq == 2


@pytest.mark.parametrize(
    "other",
    [
        [note(1), note(3)],
        [note(1)],
        [note(1), note(2), note(3)],
        [note(True), note(2)],
        [note(1.0), note(2)],
        [note(1, actor="someone"), note(2)],
    ],
)
def test_the_same_idempotency_key_with_other_content_is_a_conflict(store, other):
    store.append([note(1), note(2)], idempotency_key="once")
    store.append([note(3)])
    with pytest.raises(ConflictError, match="used at event 1, with other content"):
        store.append(other, idempotency_key="once")
    assert store.head.seq == 3


def test_an_idempotency_key_belongs_to_the_first_events_namespace(store):
    store.append([note(namespace="a"), note(namespace="b")], idempotency_key="once")
    assert seqs(store.append([note(namespace="b")], idempotency_key="once")) == [3]


def test_a_refused_append_does_not_use_up_its_idempotency_key(store):
    with pytest.raises(ConflictError):
        store.append([note(1)], expect={("default", None): 5}, idempotency_key="once")
    assert seqs(store.append([note(2)], idempotency_key="once")) == [1]


@pytest.mark.parametrize("in_memory", [True, False])
def test_a_closed_store_says_so(path, in_memory):
    store = EventStore.in_memory() if in_memory else EventStore(path)
    store.append([note()])
    unread = store.read()
    store.close()
    store.close()
    for use in (lambda: store.head, lambda: store.append([note()]), lambda: next(unread)):
        with pytest.raises(ClosedError):
            use()


def test_an_integrity_error_keeps_its_seq_between_processes():
    assert pickle.loads(pickle.dumps(IntegrityError("damaged", 7))).seq == 7
