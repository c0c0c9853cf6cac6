"""eventsourcing's recorders, made from an open store."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from enum import Enum
from uuid import UUID, uuid4

import pytest
from eventsourcing import persistence, sqlite
from eventsourcing.persistence import StoredEvent, Tracking
from hypothesis import given, settings
from hypothesis import strategies as st

from eventstore import EventStore, IntegrityError, repair
from eventstore.format import records
from eventstore.tools.adapters.eventsourcing import (
    EventStoreAggregateRecorder,
    EventStoreApplicationRecorder,
    EventStoreProcessRecorder,
    EventStoreTrackingRecorder,
)
from support import PATIENCE_SECONDS, destroy, note, queued_writes, wait_until, writer_lock_held


def event(originator_id, version=1, topic="shop:Paid", state=b"{}"):
    return StoredEvent(originator_id, version, topic, state)


def ids(notifications):
    return [notification.id for notification in notifications]


def outcome(method, *arguments, **options):
    try:
        return method(*arguments, **options)
    except persistence.IntegrityError:
        return "conflict"


def random_call(rng, step):
    def bound(most):
        return rng.choice([None, rng.randint(-1, most)])

    def some_event():
        return event(rng.choice(["a", "a/b", "", "é"]), rng.randint(0, 40), rng.choice("xyz"), rng.randbytes(3))

    tracking = Tracking(rng.choice(["up", "up/stream"]), step + rng.randint(-30, 5))
    versions = {"gt": bound(42), "lte": bound(42), "desc": rng.random() < 0.5, "limit": rng.choice([None, 0, 1, 7])}
    section = bound(90), rng.randint(0, 12), bound(90), rng.sample("xyz", rng.randint(0, 2))
    return rng.choice(
        [
            ("insert_events", [[some_event() for _ in range(rng.randint(0, 3))]], {}),
            ("insert_events", [[some_event() for _ in range(rng.randint(0, 2))]], {"tracking": tracking}),
            ("insert_tracking", [tracking], {}),
            ("select_events", [some_event().originator_id], versions),
            ("select_notifications", section, {"inclusive_of_start": rng.random() < 0.5}),
            ("max_notification_id", [], {}),
            ("max_tracking_id", [tracking.application_name], {}),
        ]
    )


@pytest.mark.parametrize("seed", range(5))
def test_random_calls_get_sqlites_answers_though_the_log_is_shared(seed):
    rng, store = random.Random(seed), EventStore.in_memory()
    ours, other = EventStoreProcessRecorder(store, name="Shop"), EventStoreProcessRecorder(store, name="Shop/events")
    with closing(sqlite.SQLiteDatastore(":memory:", originator_id_type="text")) as database:
        theirs = sqlite.SQLiteProcessRecorder(database)
        theirs.create_table()
        for step in range(600):
            name, arguments, options = random_call(rng, step)
            expected = outcome(getattr(theirs, name), *arguments, **options)
            assert outcome(getattr(ours, name), *arguments, **options) == expected, (step, name, arguments, options)
            if rng.random() < 0.3:
                other.insert_events([event(uuid4())], tracking=Tracking("up", step))
                store.append([note()])
    assert ours.max_notification_id() > 50


STATES = [
    *(b"", b"\xff\x00", b"null", b"[1]", b'"text"', b"{}", b'{"a": 1}', b'{"a":1,"a":2}', b'\xef\xbb\xbf{"a":1}'),
    *(b'{"a":1.0}', b'{"a":1.10}', b'{"a":-0.0}', b'{"a":-0}', b'{"a":1e999}', b'{"a":NaN}', b'{"a":1e+22}'),
    *(b'{"a":"\\u00e9"}', b'{"a":"\\ud800"}', '{"é":"🐈"}'.encode(), b'{"a":%d}' % 2**64, b'{"a":%s}' % (b"9" * 5000)),
    *(b'{"timestamp":1}', b'{"topic":1,"timestamp":2,"a":3}', b'{"a":1,"timestamp":2}', b'{"head":{},"state":1}'),
    *(b'{"a":%s%s}' % (b"[" * depth, b"]" * depth) for depth in (98, 99, 100, 5000)),
]


def test_awkward_states_come_back_byte_for_byte(store):
    recorder = EventStoreApplicationRecorder(store)
    recorder.insert_events([event("a", version, state=state) for version, state in enumerate(STATES)])
    assert [each.state for each in recorder.select_events("a")] == STATES
    assert [each.state for each in recorder.select_notifications(None, 100)] == STATES


VALUES = st.recursive(st.none() | st.integers() | st.floats() | st.text(), lambda inner: st.lists(inner, max_size=3))
OBJECTS = st.dictionaries(st.sampled_from(["timestamp", "topic"]) | st.text(max_size=3), VALUES, max_size=4)


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.binary() | OBJECTS.map(lambda value: json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()))
def test_any_state_comes_back_byte_for_byte(state):
    recorder = EventStoreAggregateRecorder(EventStore.in_memory())
    recorder.insert_events([event("a", state=state)])
    assert recorder.select_events("a") == [event("a", state=state)]


def test_ids_keep_their_type_and_topics_may_be_any(store):
    recorder = EventStoreApplicationRecorder(store)
    names = [uuid4(), str(uuid4()), "", "a", "a/000000000001", "a%2F", "\n", "x" * 3000, "x" * 3001]
    recorder.insert_events([event(name, topic="memory.domain:Note.Created") for name in names])
    assert [each.originator_id for each in recorder.select_notifications(1, 100)] == names
    assert [recorder.select_events(name) for name in names] == [
        [event(name, topic="memory.domain:Note.Created")] for name in names
    ]


def test_an_id_of_a_subclass_of_str_is_its_text_whatever_it_prints_as(store):
    recorder, shop = EventStoreApplicationRecorder(store), Enum("Shop", {"MAIN": "main"}, type=str).MAIN
    recorder.insert_events([event(shop)])
    assert recorder.select_events(shop) == recorder.select_events("main") == [event("main")]


def test_what_is_stored_is_pinned(store):
    one = UUID(int=1)
    EventStoreProcessRecorder(store, name="Shop", namespace="apps").insert_events(
        [event(one, state=b'{"timestamp":1,"eur":5}'), event("b", 0, state=b"text"), event("b", 1, state=b"\xff")],
        tracking=Tracking("Web", 7),
    )
    EventStoreAggregateRecorder(store, name="Shop", namespace="apps", purpose="snapshots").insert_events([event(one)])
    assert [(each.namespace, each.key, each.type, each.sources) for each in store.read()] == [
        (f"apps/Shop/events/{one}", "000000000001", "topic:shop:Paid", ()),
        ("apps/Shop/events/b", "000000000000", "topic:shop:Paid", ()),
        ("apps/Shop/events/b", "000000000001", "topic:shop:Paid", ()),
        ("apps/Shop/tracking", "eventstore.position/Web", "eventsourcing.tracking", ()),
        (f"apps/Shop/snapshots/{one}", "000000000001", "topic:shop:Paid", (1,)),
    ]
    assert [each.data for each in store.read()] == [
        {"state": {"eur": 5}, "head": {"timestamp": 1}, "notification_id": 1},
        {"state": "text", "originator_id": "b", "notification_id": 2},
        {"state": b"\xff", "originator_id": "b", "notification_id": 3},
        {"notification_id": 7},
        {"state": {}},
    ]


def test_reads_and_writes_seek(store, monkeypatch):
    recorder = EventStoreProcessRecorder(store)
    for start in range(0, 2000, 100):
        recorder.insert_events([event("a", start + n + 1) for n in range(100)], tracking=Tracking("up", start))
        store.append([note()] * 100)
    head = store.head.seq
    decoded, decode = [], records.decode_record
    monkeypatch.setattr(records, "decode_record", lambda *given: decoded.append(given[0]) or decode(*given))

    def costs(most, answer):
        assert 0 < len(set(decoded) - {head} if store.url else decoded) <= most  # A replica checks its head, too.
        decoded.clear()
        return answer

    assert costs(2, recorder.select_events("a", gt=1000, lte=1002)) == [event("a", 1001), event("a", 1002)]
    assert costs(1, recorder.select_events("a", lte=700, desc=True, limit=1)) == [event("a", 700)]
    assert costs(16, ids(recorder.select_notifications(1000, 3))) == [1000, 1001, 1002]
    assert costs(16, ids(recorder.select_notifications(5, 10, 6, topics=["none"]))) == []
    assert costs(16, next(recorder.subscribe(gt=1500)).id) == 1501
    assert costs(1, recorder.max_notification_id()) == 2000
    assert costs(1, recorder.max_tracking_id("up")) == 1900
    assert costs(4, recorder.insert_events([event("a", 2001)], tracking=Tracking("up", 1901))) == [2001]


def test_threads_share_a_commit_and_only_a_conflict_fails(path):
    with EventStore(path) as store, ThreadPoolExecutor(6) as pool:
        recorder = EventStoreApplicationRecorder(store)
        with writer_lock_held(path):
            futures = [pool.submit(outcome, recorder.insert_events, [event(name), event(name, 2)]) for name in "abcdaa"]
            wait_until(lambda: queued_writes(store) == 6)
        outcomes = [future.result() for future in futures]
    assert sorted(each for each in outcomes if each != "conflict") == [[1, 2], [3, 4], [5, 6], [7, 8]]


@pytest.mark.parametrize("seed", range(4))
def test_an_id_is_never_given_twice_whatever_is_erased(seed):
    rng, store = random.Random(seed), EventStore.in_memory()
    recorder, given_ids, kept = EventStoreApplicationRecorder(store), [], {}
    for _ in range(80):
        name, dice = rng.choice("abc"), rng.random()
        if dice < 0.55:
            version = len(kept.setdefault(name, []))
            new = recorder.insert_events([event(name, version + n) for n in range(rng.randint(1, 3))])
            kept[name] += new
            given_ids += new
        elif dice < 0.7:
            store.append([note()] * 2)
        elif dice < 0.9:
            store.erase(recorder.namespace_of(name), purge=False)
            kept.pop(name, None)
        elif dice < 0.95:
            store.erase("default", purge=False)
        else:
            store.erase("eventsourcing", purge=False)
            kept.clear()
        left, start = sorted(each for some in kept.values() for each in some), rng.choice([0, *given_ids])
        assert ids(recorder.select_notifications(start, 1000)) == [each for each in left if each >= start]
        assert recorder.max_notification_id() == max(left, default=None)
    assert given_ids == sorted(set(given_ids))


def test_damage_is_no_conflict_and_a_lost_events_id_is_not_given_again(path):
    with EventStore(path) as store:
        for name in "ab":
            EventStoreApplicationRecorder(store).insert_events([event(name)])
        store.append([note()] * 3)
    destroy(path, 2)
    with EventStore(path) as store, pytest.raises(persistence.DatabaseError, match="Event 2") as caught:
        EventStoreApplicationRecorder(store).select_events("b")
    assert (type(caught.value), type(caught.value.__cause__)) == (persistence.DatabaseError, IntegrityError)
    repair(path, accept_loss=True)
    with EventStore(path) as store:
        assert EventStoreApplicationRecorder(store).insert_events([event("c")]) == [3]


def test_one_who_read_before_an_erasure_cannot_bring_the_aggregate_back(store):
    events, snapshots = EventStoreApplicationRecorder(store), EventStoreAggregateRecorder(store, purpose="snapshots")
    events.insert_events([event("a"), event("a", 2), event("b")])
    store.erase(events.namespace_of("a"))
    for recorder, stale in (events, event("a", 3)), (snapshots, event("a", 2)):
        with pytest.raises(persistence.IntegrityError, match="has had an erasure"):
            recorder.insert_events([stale])
        assert recorder.select_events("a") == []
    events.insert_events([event("b", 2), event("a"), event("a", 2)])
    events.insert_events([event(topic, topic=topic) for topic in ("no.such:Dog.Created", ":.", ".a:b.c", "a.b")])
    snapshots.insert_events([event("b", 2), event("b")])
    assert snapshots.select_events("b") == events.select_events("b") == [event("b"), event("b", 2)]


@pytest.mark.parametrize(
    ("bad", "options", "message"),
    [
        (event(7), {}, "UUID or a str, not int"),
        (event("\ud800"), {}, "lone surrogate"),
        (event("b", -1), {}, "from 0 to 999,999,999,999"),
        (event("b", 10**12), {}, "from 0 to 999,999,999,999"),
        (event("b", "1"), {}, "whole number"),
        (event("b", state="text"), {}, "must be bytes, not str"),
        (event("b", state=b"\xff" * 2**24), {}, "16 MiB"),
        (event("b", topic="x" * 1024), {}, "limit is 1,024"),
        (event("b"), {"actor": 7}, "actor must be a str"),
        (event("b"), {"tracking": Tracking("up", "7")}, "whole number"),
    ],
)
def test_bad_input_is_refused_by_name_with_its_whole_batch(bad, options, message):
    store = EventStore.in_memory()
    with pytest.raises(persistence.DataError, match=message):
        EventStoreProcessRecorder(store).insert_events([event("a"), bad], **options)
    assert store.head.seq == 0


def test_a_strangers_event_among_the_aggregates_is_named(store):
    recorder = EventStoreApplicationRecorder(store)
    store.append([note(namespace=recorder.namespace_of("a"), key="k")])
    with pytest.raises(persistence.DatabaseError, match="Event 1 has the type 'note'"):
        recorder.insert_events([event("b")])
    store.erase(recorder.namespace_of("a"), key="k")
    assert recorder.insert_events([event("b")]) == [2]


def test_a_store_that_takes_no_writes_raises_the_librarys_errors(path):
    with EventStore(path) as store:
        recorder = EventStoreApplicationRecorder(store)
        recorder.insert_events([event("a")])
    with pytest.raises(persistence.InterfaceError, match="closed"):
        recorder.select_events("a")
    with EventStore(path, readonly=True) as store:
        recorder = EventStoreApplicationRecorder(store)
        assert recorder.select_events("a") == [event("a")]
        with pytest.raises(persistence.OperationalError, match="readonly"):
            recorder.insert_events([event("b")])


def test_a_views_events_go_in_with_its_position_or_not_at_all(store):
    view = EventStoreTrackingRecorder(store, name="Totals")
    view.insert_tracking(Tracking("Shop", 4), [note(1)])
    with pytest.raises(persistence.IntegrityError, match="has reached 4"):
        view.insert_tracking(Tracking("Shop", 4), [note(2)])
    with pytest.raises(persistence.DataError, match="type set"):
        view.insert_tracking(Tracking("Shop", 5), [note({3})])
    assert ([each.data for each in store.read(type="note")], view.max_tracking_id("Shop")) == ([1], 4)


def test_a_subscription_serves_nothing_that_was_erased_after_it_read_ahead(store):
    recorder = EventStoreApplicationRecorder(store)
    recorder.insert_events([event(name) for name in "abc"])
    with recorder.subscribe() as subscription:
        assert next(subscription).originator_id == "a"
        store.erase(recorder.namespace_of("b"))
        assert next(subscription).originator_id == "c"
        store.erase("eventsourcing")
        recorder.insert_events([event("d")])
        assert next(subscription).originator_id == "d"


def test_a_subscription_does_not_step_over_damage(path):
    with EventStore(path) as store:
        EventStoreApplicationRecorder(store).insert_events([event("a", version) for version in range(40)])
    destroy(path, 4)
    with EventStore(path) as store, EventStoreApplicationRecorder(store).subscribe() as subscription:
        assert [next(subscription).id for _ in range(3)] == [1, 2, 3]
        for name in "bc":
            EventStoreApplicationRecorder(store).insert_events([event(name)])
            with pytest.raises(persistence.DatabaseError, match="Event 4"):
                next(subscription)


@pytest.mark.parametrize("ending", ["stop", "close"])
def test_a_subscription_waits_for_its_position_and_topics_until_it_is_ended(ending, path):
    with EventStore(path) as store:
        recorder, got = EventStoreApplicationRecorder(store), []
        subscription = recorder.subscribe(gt=2, topics=["x"])
        consumer = threading.Thread(target=lambda: [got.append(each.id) for each in subscription], daemon=True)
        consumer.start()
        for version, topic in enumerate("xxxyx"):
            recorder.insert_events([event("a", version, topic)])
        wait_until(lambda: 5 in got)
        (subscription.stop if ending == "stop" else store.close)()
        consumer.join(PATIENCE_SECONDS)
    assert (got, consumer.is_alive()) == ([3, 5], False)
