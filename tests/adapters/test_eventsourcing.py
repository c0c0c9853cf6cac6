"""Applications, systems and projections of eventsourcing that name the store as their persistence module."""

import gc
import os
from contextlib import ExitStack
from datetime import timedelta
from uuid import NAMESPACE_URL, uuid5

import pytest
from eventsourcing import persistence, system
from eventsourcing.application import AggregateNotFoundError, Application
from eventsourcing.cipher import AESCipher
from eventsourcing.domain import Aggregate, event
from eventsourcing.projection import Projection, ProjectionRunner

from eventstore import EventStore, Memory, check_health, erase_before
from eventstore.tools.adapters import eventsourcing as adapter
from support import PATIENCE_SECONDS, ROOT, SECRET, cli, files_holding, python_command, run_python, running, wait_until


class Dog(Aggregate):
    def __init__(self, name):
        self.name, self.tricks = name, []

    @staticmethod
    def create_id(name):
        return uuid5(NAMESPACE_URL, name)

    @event("Taught")
    def teach(self, trick):
        self.tricks.append(trick)


class Puppy(Dog):
    INITIAL_VERSION = 0


class Veteran(Dog):
    INITIAL_VERSION = 100


class School(Application):
    snapshotting_intervals = {Dog: 3}  # noqa: RUF012 (the library declares it)

    def enrol(self, name, *tricks, **origin):
        dog = Dog(name)
        for trick in tricks:
            dog.teach(trick)
        return [recording.notification.id for recording in self.save(dog, **origin)]

    def dog(self, name, **options):
        return self.repository.get(Dog.create_id(name), **options)


class Entry(Aggregate):
    def __init__(self, position):
        self.position = position


class Register(system.ProcessApplication):
    """Makes a new aggregate of each notification, so that only its tracking keeps it from doing so twice."""

    def policy(self, domain_event, processing_event):
        processing_event.collect_events(Entry(processing_event.tracking.notification_id))

    def positions(self):
        return [self.mapper.to_domain_event(each).position for each in self.recorder.select_notifications(1, 10_000)]


class Tricks(Projection):
    topics = (f"{__name__}:Dog.Taught",)

    def __init__(self, view):
        super().__init__(view)
        self.seen = []

    def process_event(self, domain_event, tracking):
        self.seen.append(domain_event.trick)
        self.view.insert_tracking(tracking)


SYSTEM = system.System([[School, Register]])
FOLDERS = [str(ROOT / "tests" / name) for name in ("adapters", "helpers")]
PRELUDE = f"sys.path[:0] = {FOLDERS!r}; from {__name__} import *\n"


@pytest.fixture(autouse=True)
def environment(path, monkeypatch):
    monkeypatch.setenv("PERSISTENCE_MODULE", "eventstore.tools.adapters.eventsourcing")
    monkeypatch.setenv("EVENTSTORE_PATH", str(path))


def test_an_application_keeps_its_aggregates_and_snapshots_beside_other_data(path):
    with School() as school, EventStore(path) as store:
        assert school.enrol("Fido", *"abcdef") == [1, 2, 3, 4, 5, 6, 7]
        Memory(store, "users/alice").put("dog", "Fido")
        assert school.enrol("Rex") == [8]
        assert Application().save(Aggregate())[0].notification.id == 1
    with School() as school:
        fido = school.dog("Fido")
        school.take_snapshot(fido.id, version=2)
        assert [snapshot.originator_version for snapshot in school.snapshots.get(fido.id)] == [2, 3, 6]
        assert (fido.tricks, school.dog("Fido", version=5).tricks) == (list("abcdef"), list("abcd"))
        assert [each.id for each in school.notification_log["6,10"].items] == [6, 7, 8]
    assert check_health(path).state == "healthy"


def test_the_log_shows_the_topic_the_state_and_who_saved(path):
    with School() as school:
        school.enrol("Fido", "roll over", actor="ann", run="r1", reason="first day")
    created, taught = cli("log", path).stdout.splitlines()
    assert f"topic:{__name__}:Dog.Created  eventsourcing/School/events/{Dog.create_id('Fido')}" in created
    assert '{"state": {"name": "Fido"}' in created
    assert '{"state": {"trick": "roll over"}' in taught
    assert taught.endswith("[by ann; in run r1; reason: first day]")


def test_a_compressed_and_encrypted_state_comes_back(path):
    env = {"COMPRESSOR_TOPIC": "zlib", "CIPHER_KEY": AESCipher.create_key(16)}
    with School(env) as school:
        school.enrol("Fido", "roll over", "sit")
        assert school.dog("Fido").tricks == ["roll over", "sit"]
    assert files_holding(path, "roll over", "Dog.Taught") == ["Dog.Taught"]


@pytest.mark.parametrize(
    "kind",
    [
        system.SingleThreadedRunner,
        system.NewSingleThreadedRunner,
        system.MultiThreadedRunner,
        system.NewMultiThreadedRunner,
    ],
)
def test_one_erasure_takes_an_aggregate_with_its_snapshots_and_followers_go_on(kind, path):
    with kind(SYSTEM) as runner:
        school, register = runner.get(School), runner.get(Register)
        given = school.enrol("Fido", "sit") + school.enrol("Rexford", "bite the postman", "hide")
        register.recorder.wait("School", given[-1], PATIENCE_SECONDS)
        rex = school.dog("Rexford")
        private = ["Rexford", "postman", str(rex.id)]
        assert (files_holding(path, *private), len(list(school.snapshots.get(rex.id)))) == (private, 1)

        cli("erase", path, "-n", school.recorder.namespace_of(rex.id), "--yes")

        assert files_holding(path, *private) == []
        with pytest.raises(AggregateNotFoundError):
            school.dog("Rexford")
        rex.teach("beg")
        with pytest.raises(persistence.IntegrityError):
            school.save(rex)
        given += school.enrol("Bello")
        wait_until(lambda: register.positions() == given)
        assert school.dog("Fido").tricks == ["sit"]
    assert check_health(path).state == "healthy"


@pytest.mark.parametrize("kind", [Puppy, Dog, Veteran])
def test_after_an_erasure_an_aggregate_can_begin_at_its_initial_version_and_at_no_later_one(kind):
    with School() as school:
        rex = kind("Rex")
        school.save(rex)
        school.recorder.store.erase(school.recorder.namespace_of(rex.id))
        rex.teach("beg")
        with pytest.raises(persistence.IntegrityError, match="erasure"):
            school.save(rex)
        school.save(kind("Rex"))
        assert school.dog("Rex").version == kind.INITIAL_VERSION


def test_erasing_the_root_takes_all_and_the_system_goes_on(path):
    with system.SingleThreadedRunner(SYSTEM, env={"EVENTSTORE_NAMESPACE": "tenants/acme"}) as runner:
        school = runner.get(School)
        school.enrol("Fido", "sit", "beg")
        school.recorder.store.erase("tenants/acme")
        assert (school.recorder.store.namespaces(), files_holding(path, "Fido", "acme")) == ([], [])
        assert school.enrol("Rex") == runner.get(Register).positions()


def test_a_follower_that_is_killed_again_and_again_processes_each_notification_once(path):
    follow = """
with School() as school, Register() as register:
    register.follow("School", school.notification_log)
    position = register.recorder.max_tracking_id("School") or 0
    register.pull_and_process("School", stop=position + 5)
    print(flush=True)
    register.pull_and_process("School")
"""
    with School() as school, Register() as register:
        given = school.save(*(Dog(str(number)) for number in range(600)))
        for _ in range(2):
            with running(python_command(PRELUDE + follow, path)) as process:
                assert process.stdout.readline() == "\n", process.stderr.read()
            assert register.positions() == list(range(1, register.recorder.max_tracking_id("School") + 1))
        register.follow("School", school.notification_log)
        register.pull_and_process("School")
        assert register.positions() == [recording.notification.id for recording in given]


def test_of_processes_that_save_one_version_one_wins_and_the_others_try_again(path):
    teach = """
with School() as school:
    dog, conflicts, left = school.dog("Fido"), 0, 15
    print(flush=True)
    input()
    while left:
        dog.teach(f"{sys.argv[2]}{left}")
        try:
            school.save(dog)
            left -= 1
        except persistence.IntegrityError:
            dog, conflicts = school.dog("Fido"), conflicts + 1
    print(conflicts)
"""
    with School() as school, ExitStack() as stack:
        school.enrol("Fido")
        processes = [stack.enter_context(running(python_command(PRELUDE + teach, path, name))) for name in "abc"]
        assert [process.stdout.readline() for process in processes] == ["\n"] * 3
        for process in processes:
            print(file=process.stdin, flush=True)
        assert sum(int(process.communicate(timeout=PATIENCE_SECONDS)[0]) for process in processes) >= 2
        assert sorted(school.dog("Fido").tricks) == sorted(f"{name}{n + 1}" for name in "abc" for n in range(15))
        assert [each.id for each in school.recorder.select_notifications(1, 100)] == list(range(1, 47))


def test_a_projection_hears_of_another_process_and_resumes_where_it_stopped(path):
    def projecting():
        return ProjectionRunner(
            application_class=School, projection_class=Tricks, view_class=adapter.EventStoreTrackingRecorder
        )

    with projecting() as runner:
        run_python(PRELUDE + "School().enrol('Fido', 'sit', 'beg')", path)
        runner.wait(3, PATIENCE_SECONDS)
    assert runner.projection.seen == ["sit", "beg"]
    School().enrol("Rex", "hide")
    with projecting() as runner:
        runner.wait(5, PATIENCE_SECONDS)
    assert runner.projection.seen == ["hide"]


def test_the_secret_and_the_witness_are_taken_as_a_command_takes_them(path, tmp_path):
    file, witness = tmp_path / "secret", tmp_path / "witness"
    file.write_text(SECRET + "\n")
    wrong = "another secret, as long"
    for number, env in enumerate(
        [
            {"EVENTSTORE_SECRET": f" {SECRET}\n"},
            {"EVENTSTORE_SECRET_FILE": str(file), "EVENTSTORE_SECRET": wrong},
            {"SCHOOL_EVENTSTORE_SECRET": SECRET, "EVENTSTORE_SECRET_FILE": str(tmp_path / "missing")},
        ]
    ):
        with School(env | {"EVENTSTORE_WITNESS": str(witness)}) as school:
            school.enrol(str(number))
    assert "witnessed" in cli("verify", path, "--secret-file", file, "--witness", witness).stdout
    with pytest.raises(persistence.OperationalError, match="sealed"):
        School().enrol("Rex")
    with pytest.raises(persistence.DatabaseError, match="another secret"):
        School({"EVENTSTORE_SECRET": wrong})


@pytest.mark.parametrize(
    ("env", "error", "message"),
    [
        ({"EVENTSTORE_PATH": ""}, OSError, "Set SCHOOL_EVENTSTORE_PATH or EVENTSTORE_PATH"),
        ({"EVENTSTORE_NAMESPACE": "apps/"}, persistence.DataError, "empty segment"),
        ({"EVENTSTORE_SECRET": "short"}, persistence.DataError, "at least 16 bytes"),
        ({"EVENTSTORE_SECRET_FILE": os.devnull}, persistence.DataError, "is empty"),
        (
            {"APPLICATION_RECORDER_TOPIC": "eventsourcing.popo:POPOApplicationRecorder"},
            persistence.InfrastructureFactoryError,
            "not a subclass of EventStoreApplicationRecorder",
        ),
    ],
)
def test_a_bad_setting_is_named_and_leaves_no_store(env, error, message, path):
    with pytest.raises(error, match=message):
        School(env)
    assert not path.exists()


def test_a_follower_may_have_its_own_store_and_opens_no_other(path, tmp_path):
    own = {"REGISTER_EVENTSTORE_PATH": str(tmp_path / "register.mem")}
    with School({"PERSISTENCE_MODULE": "eventsourcing.popo"}) as school, Register(own) as register:
        school.enrol("Fido", "sit")
        register.follow("School", school.notification_log)
        register.pull_and_process("School")
        assert register.positions() == [1, 2]
    assert not path.exists()


def test_closing_an_application_closes_its_store_but_the_garbage_collector_does_not():
    with School() as school:
        recorder = school.recorder
    with pytest.raises(persistence.InterfaceError):
        recorder.max_notification_id()
    school = School()
    school.cycle, recorder = school, school.recorder
    del school
    gc.collect()
    assert recorder.max_notification_id() is None


def test_retention_takes_a_recent_snapshot_with_its_idle_aggregate(store, clock):
    events = adapter.EventStoreApplicationRecorder(store)
    snapshots = adapter.EventStoreAggregateRecorder(store, purpose="snapshots")
    stored = persistence.StoredEvent("id", 1, "topic", b"{}")
    events.insert_events([stored])
    before = clock.move(days=1)
    clock.move(days=1)
    snapshots.insert_events([stored])
    assert erase_before(store, before).events == 0
    erase_before(store, before, types=["topic:*"])
    assert events.select_events("id") == snapshots.select_events("id") == []


def test_retention_spares_an_idle_followers_position(store, clock):
    recorder = adapter.EventStoreProcessRecorder(store)
    recorder.insert_events([persistence.StoredEvent("id", 1, "topic", b"{}")], tracking=persistence.Tracking("A", 7))
    clock.now += timedelta(days=2)
    assert erase_before(store, clock.now, types=["*"]).events == 1
    assert (recorder.select_events("id"), recorder.max_tracking_id("A")) == ([], 7)


def test_retention_never_takes_a_part_of_an_aggregate(store, clock):
    recorder = adapter.EventStoreApplicationRecorder(store)
    for version in (1, 2):
        cutoff = clock.move(days=1)
        recorder.insert_events([persistence.StoredEvent("id", version, "topic", b"{}")])
    done = erase_before(store, cutoff, types=["*"])
    assert (done.events, len(recorder.select_events("id")), "aggregate" in done.kept[0].reason) == (0, 2, True)
