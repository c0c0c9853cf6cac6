"""Random histories, compared at every point with a model that is the definition written out in plain Python."""

import dataclasses
import tempfile
from datetime import datetime, timedelta

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from eventstore import ConflictError, EventStore, InvalidInputError, Memory, project
from support import START, Clock, faults_in_process, note, seqs

NAMESPACES, KEYS = ["a", "a/b", "ab"], ["x", "y"]
TIMES = [START + timedelta(hours=hours) for hours in range(-2, 9)]

namespaces, keys = st.sampled_from([*NAMESPACES, "a", "a"]), st.sampled_from([*KEYS, "x"])
times = st.none() | st.sampled_from(TIMES)
writes = st.tuples(st.sampled_from(["put", "put", "put", "delete", "message"]), keys, st.integers(0, 2), times, times)


@dataclasses.dataclass
class Written:
    seq: int
    time: datetime
    namespace: str
    kind: str
    key: str | None = None
    value: object = None
    valid_from: datetime | None = None
    valid_until: datetime | None = None


def resolve(log, namespace, key, seq, valid_at):
    mine = [written for written in log[:seq] if (written.namespace, written.key) == (namespace, key)]
    holding = [
        version
        for version in mine
        if version.kind in ("put", "message")
        and (version.valid_from or version.time) <= valid_at
        and (version.valid_until is None or valid_at < version.valid_until)
        and not any(end.kind == "delete" and end.seq > version.seq and end.time <= valid_at for end in mine)
    ]
    return max(holding, key=lambda version: (version.valid_from or version.time, version.seq), default=None)


def state(log, namespace, seq, valid_at):
    known = sorted({written.key for written in log if written.key})
    found = (resolve(log, namespace, key, seq, valid_at) for key in known)
    return [(version.key, version.seq, version.value) for version in found if version]


def seen(entries):
    return [(entry.key, entry.seq, entry.value) for entry in entries]


class Seqs:
    name, version = "seqs", 1

    def initial(self):
        return []

    def apply(self, state, event):
        return [*state, event.seq]


class History(RuleBasedStateMachine):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.clock = Clock()
        self.store = EventStore(self.folder, clock=self.clock) if folder else EventStore.in_memory(clock=self.clock)
        self.log, self.tags, self.views, self.retries = [], {}, [], []

    @property
    def now(self):
        return max([self.clock.now, *(written.time for written in self.log[-1:])])

    def record(self, *fields):
        self.log.append(Written(len(self.log) + 1, self.now, *fields))

    def current_seq(self, namespace, key):
        version = resolve(self.log, namespace, key, len(self.log), self.now)
        return version.seq if version else 0

    @rule(hours=st.integers(-2, 2))
    def move_the_clock(self, hours):
        self.clock.move(hours=hours)

    @rule(namespace=namespaces, batch=st.lists(writes, min_size=1, max_size=4))
    def write_a_batch(self, namespace, batch):
        idempotency_key = str(len(self.log))

        def write():
            with Memory(self.store, namespace).batch(idempotency_key=idempotency_key) as open_batch:
                for kind, key, value, start, end in batch:
                    if kind == "put":
                        open_batch.put(key, value, valid_from=start, valid_until=end)
                    elif kind == "delete":
                        open_batch.delete(key)
                    else:
                        open_batch.add_message(str(value))
            return open_batch.entries

        if any(kind == "put" and end and end <= (start or self.now) for kind, _, _, start, end in batch):
            with pytest.raises(InvalidInputError):
                write()
            return
        self.retries.append((write, write()))
        for kind, key, value, start, end in batch:
            if kind == "message":
                self.record(namespace, kind, f"message/{len(self.log) + 1:012}", str(value))
            else:
                self.record(namespace, kind, key, *((value, start, end) if kind == "put" else ()))

    @rule(namespace=namespaces, key=keys, value=st.integers(0, 2), start=times, stale=st.booleans())
    def put_under_expect(self, namespace, key, value, start, stale):
        memory, expect = Memory(self.store, namespace), self.current_seq(namespace, key)
        if stale:
            with pytest.raises(ConflictError):
                memory.put(key, value, valid_from=start, expect=expect + 1)
        else:
            memory.put(key, value, valid_from=start, expect=expect)
            self.record(namespace, "put", key, value, start)

    @rule(namespace=namespaces, key=keys)
    def delete(self, namespace, key):
        moments = [self.now, *(moment for moment in TIMES if moment > self.now)]
        something = any(resolve(self.log, namespace, key, len(self.log), moment) for moment in moments)
        assert (Memory(self.store, namespace).delete(key) is not None) == something
        if something:
            self.record(namespace, "delete", key)

    @rule(namespace=namespaces, key=st.none() | keys, start=times)
    def append_an_event_of_the_users_own(self, namespace, key, start):
        last = max(self.seqs_of(namespace, key, len(self.log)), default=0)
        self.store.append([note(namespace=namespace, key=key, valid_from=start)], expect={(namespace, key): last})
        self.record(namespace, "other", key)

    @rule()
    def tag(self):
        name = f"tag {len(self.log)}"
        self.store.tag(name)
        self.tags[name] = len(self.log), self.now
        self.record(".tags", "other")

    @rule(namespace=namespaces)
    def pin_a_view(self, namespace):
        view = Memory(self.store, namespace).at(self.now)
        self.views.append((view, state(self.log, namespace, len(self.log), self.now)))

    @rule()
    def retry_the_batches(self):
        for write, first_result in self.retries[-3:]:
            assert write() == first_result

    @rule()
    def reopen(self):
        if self.folder:
            self.check_the_pinned_views()
            self.store.close()
            self.store = EventStore(self.folder, clock=self.clock)

    def seqs_of(self, namespace, key, until):
        if key:
            return [w.seq for w in self.log[:until] if (w.namespace, w.key) == (namespace, key)]
        return [w.seq for w in self.log[:until] if f"{w.namespace}/".startswith(f"{namespace}/")]

    def check_the_pinned_views(self):
        while self.views:
            view, expected = self.views.pop()
            assert seen(view.entries()) == expected

    @invariant()
    def the_present_agrees(self):
        assert self.store.head.seq == len(self.log)
        for namespace in NAMESPACES:
            memory = Memory(self.store, namespace)
            assert [getattr(memory.get(key), "seq", 0) for key in KEYS] == [
                self.current_seq(namespace, k) for k in KEYS
            ]
            assert project(self.store, Seqs(), namespace) == self.seqs_of(namespace, None, len(self.log))

    def check_every_point(self):
        points = [(seq, seq, written.time) for seq, written in enumerate(self.log, 1)]
        points += [(name, seq, time) for name, (seq, time) in self.tags.items()]
        points += [(time, sum(w.time <= time for w in self.log), time) for time in TIMES if time <= self.now]
        for namespace in NAMESPACES:
            memory = Memory(self.store, namespace)
            present = {key: value for key, _, value in state(self.log, namespace, len(self.log), self.now)}
            for point, seq, time in points:
                view, then = memory.at(point), state(self.log, namespace, seq, time)
                assert seen(view.entries()) == then
                for valid_at in TIMES:
                    assert seen(view.entries(valid_at=valid_at)) == state(self.log, namespace, seq, valid_at)
                differing = {key for key, _ in present.items() ^ {(key, value) for key, _, value in then}}
                assert [change.key for change in memory.diff(point)] == sorted(differing)
                assert project(self.store, Seqs(), namespace, point) == self.seqs_of(namespace, None, seq)
                for key in KEYS:
                    of_key = self.seqs_of(namespace, key, seq)
                    assert seqs(self.store.read(0, point, namespace, True, key=key)) == of_key[::-1]
                    assert seqs(view.history(key)) == [n for n in of_key if self.log[n - 1].kind != "other"]

    def teardown(self):
        try:
            self.check_the_pinned_views()
            self.check_every_point()
            assert faults_in_process(self.store) == []
        finally:
            self.store.close()


@pytest.mark.in_ram
@pytest.mark.parametrize("on_disk", [True, False], ids=["lmdb", "memory"])
def test_the_store_agrees_with_the_model_at_every_point(tmp_path, on_disk):
    run_state_machine_as_test(
        seed(2026 + on_disk)(lambda: History(tempfile.mkdtemp(dir=tmp_path) if on_disk else None)),
        settings=settings(
            max_examples=25,
            stateful_step_count=40,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
