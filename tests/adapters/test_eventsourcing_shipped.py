"""The test cases that eventsourcing ships for its persistence modules, each in a log that holds other data already."""

import os
import unittest
from uuid import uuid4

import pytest
from eventsourcing.persistence import StoredEvent, Tracking
from eventsourcing.tests import application, persistence, projection
from eventsourcing.utils import Environment, get_topic

from eventstore import EventStore, Memory, NewEvent
from eventstore.tools.adapters import eventsourcing as adapter
from support import faults_in_process


class Counters(adapter.EventStoreTrackingRecorder, projection.EventCountersView):
    def get_created_event_counter(self):
        return self._count("created")

    def get_subsequent_event_counter(self):
        return self._count("subsequent")

    def incr_created_event_counter(self, tracking):
        self._add("created", tracking)

    def incr_subsequent_event_counter(self, tracking):
        self._add("subsequent", tracking)

    def _count(self, key):
        return next((event.data for event in self.store.read(namespace=self.namespace, key=key, reverse=True)), 0)

    def _add(self, key, tracking):
        self.insert_tracking(
            tracking, [NewEvent(type="counted", namespace=self.namespace, key=key, data=self._count(key) + 1)]
        )


def factory_of(case):
    factory = adapter.EventStoreFactory(os.environ)
    case.addCleanup(factory.close)
    return factory


def recorder(method, *arguments):
    return {"create_recorder": lambda case: getattr(factory_of(case), method)(*arguments)}


def set_up_factory(case):
    case.env = Environment("TestCase", os.environ)
    persistence.InfrastructureFactoryTestCase.setUp(case)


TEXT_IDS = {"new_originator_id": lambda _: f"order/{uuid4()}"}
SUBSCRIBING = {"test_insert_subscribe": persistence.ApplicationRecorderTestCase.optional_test_insert_subscribe}
FACTORY = {
    "setUp": set_up_factory,
    "expected_factory_class": lambda _: adapter.EventStoreFactory,
    "expected_aggregate_recorder_class": lambda _: adapter.EventStoreAggregateRecorder,
    "expected_application_recorder_class": lambda _: adapter.EventStoreApplicationRecorder,
    "expected_tracking_recorder_class": lambda _: adapter.EventStoreTrackingRecorder,
    "expected_process_recorder_class": lambda _: adapter.EventStoreProcessRecorder,
    "tracking_recorder_subclass": lambda _: Counters,
}
VIEW = {"construct_event_counters_view": lambda case: factory_of(case).tracking_recorder(Counters)}

# Each shipped case, what it leaves to a persistence module, and how many tests it has.
CASES = {
    "aggregates": (persistence.AggregateRecorderTestCase, recorder("aggregate_recorder"), 2),
    "text ids": (persistence.AggregateRecorderTestCase, recorder("aggregate_recorder") | TEXT_IDS, 2),
    "snapshots": (persistence.AggregateRecorderTestCase, recorder("aggregate_recorder", "snapshots"), 2),
    "notifications": (persistence.ApplicationRecorderTestCase, recorder("application_recorder") | SUBSCRIBING, 5),
    "tracking": (persistence.TrackingRecorderTestCase, recorder("tracking_recorder"), 2),
    "processes": (persistence.ProcessRecorderTestCase, recorder("process_recorder"), 4),
    "no interleaving": (persistence.NonInterleavingNotificationIDsBaseCase, recorder("application_recorder"), 1),
    "factory": (persistence.InfrastructureFactoryTestCase, FACTORY, 9),
    "application": (application.ApplicationTestCase, {}, 12),
    "example": (
        application.ExampleApplicationTestCase,
        {"expected_factory_topic": get_topic(adapter.EventStoreFactory)},
        1,
    ),
    "view": (projection.EventCountersViewTestCase, VIEW, 1),
    "projection": (projection.AggregateEventCountersProjectionTestCase, {"view_class": Counters}, 2),
    "event-sourced projection": (projection.EventSourcedProjectionTestCase, {}, 1),
}


def share(path):
    with EventStore(path) as store:
        Memory(store, "users/alice").put("home", "Paris")
        other = adapter.EventStoreProcessRecorder(store, name="Other")
        other.insert_events([StoredEvent(uuid4(), 1, "topic1", b"other")], tracking=Tracking("upstream1", 99))
        return store.head.seq


@pytest.mark.filterwarnings("always:'log' is deprecated")  # One of them looks for this warning.
@pytest.mark.parametrize("name", CASES)
def test_a_shipped_case_passes_in_full(name, tmp_path, monkeypatch):
    base, members, count = CASES[name]
    monkeypatch.setenv("PERSISTENCE_MODULE", adapter.__name__)
    result, appended = unittest.TestResult(), 0
    for number, case in enumerate(unittest.defaultTestLoader.loadTestsFromTestCase(type("Ours", (base,), members))):
        path = tmp_path / f"{number}.mem"
        monkeypatch.setenv("EVENTSTORE_PATH", str(path))
        before = share(path)
        case.run(result)
        with EventStore(path) as store:
            assert faults_in_process(store) == []
            appended += store.head.seq - before
    assert not (problems := result.errors + result.failures), "\n".join(trace for _, trace in problems)
    assert (result.testsRun, result.skipped) == (count, [])
    assert appended or name == "factory"


def test_no_shipped_case_is_left_out():
    shipped = {
        case
        for module in (application, persistence, projection)
        for case in vars(module).values()
        if isinstance(case, type) and issubclass(case, unittest.TestCase)
        if unittest.defaultTestLoader.getTestCaseNames(case)
    }
    without_recorders = {persistence.TranscoderTestCase, projection.TaggedDecisionCountersProjectionTestCase}
    assert shipped - {base for base, _, _ in CASES.values()} == without_recorders
