"""Random histories, compared at every point with a model that is the definition written out in plain Python."""

import dataclasses
import math
import tempfile
from datetime import datetime, timedelta

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from eventstore import ConflictError, EventStore, InvalidInputError, Memory, erase_before, impact, project, revert
from eventstore.util.spans import seqs_in
from sampling import amount
from support import START, Clock, faults_in_process, note, seqs

NAMESPACES, KEYS = ["a", "a/b", "ab"], ["x", "y"]
TIMES = [START + timedelta(hours=hours) for hours in range(-2, 9)]

namespaces, keys = st.sampled_from([*NAMESPACES, "a", "a"]), st.sampled_from([*KEYS, "x"])
times = st.none() | st.sampled_from(TIMES)
picks = st.integers(0, 999)  # stands for one of the events so far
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
    causes: tuple = ()
    overrides: bool = False
    is_copy: bool = False
    retracted_at: float = math.inf

    @property
    def start(self):
        return self.valid_from or self.time

    @property
    def is_undated(self):
        return self.kind == "put" and not (self.valid_from or self.valid_until)


def holding(log, namespace, key, seq, valid_at):
    mine = [each for each in log[:seq] if (each.namespace, each.key) == (namespace, key) and each.retracted_at > seq]
    return [
        version
        for version in mine
        if version.kind in ("put", "message")
        and version.start <= valid_at
        and (version.valid_until is None or valid_at < version.valid_until)
        and not any(end.kind == "delete" and end.seq > version.seq and end.time <= valid_at for end in mine)
    ]


def resolve(log, namespace, key, seq, valid_at):
    versions = holding(log, namespace, key, seq, valid_at)
    last_override = max((each.seq for each in versions if each.overrides), default=0)
    overridden = max((each.seq for each in versions if each.is_undated and each.seq < last_override), default=0)
    standing = [each for each in versions if each.valid_from or each.seq > overridden]
    return max(standing, key=lambda version: (version.start, version.seq), default=None)


def overrides(log, namespace, key, start, now):
    """An open-ended put wins over later undated versions, unless a later dated one makes it history."""
    later = [version for version in holding(log, namespace, key, len(log), now) if version.start > start]
    undated = [version.start for version in later if version.is_undated]
    dated = [version for version in later if version.valid_from]
    return bool(undated) and all(version.valid_until and version.start > max(undated) for version in dated)


def receipts_between(log, sources):
    """Return, for the sources and all that came from them, the fewest receipts on a path from one of them."""
    depths = {seq: int(log[seq - 1].kind == "receipt") for seq in sources}
    for each in log:
        if each.seq not in depths and (known := [depths[seq] for seq in each.causes if seq in depths]):
            depths[each.seq] = min(known) + (each.kind == "receipt")
    return depths


def is_under(namespace, prefix):
    return f"{namespace}/".startswith(f"{prefix}/")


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

    def record(self, *fields, **named):
        self.log.append(Written(len(self.log) + 1, self.now, *fields, **named))

    def record_batch(self, namespace, batch, causes=()):
        """Pointers to overriding puts open the batch."""
        start = len(self.log)
        for kind, key, value, valid_from, valid_until in batch:
            is_open = kind == "put" and valid_from and not valid_until
            wins = bool(is_open and overrides(self.log, namespace, key, valid_from, self.now))
            fields = {"put": (key, value, valid_from, valid_until), "delete": (key,), "message": (None, str(value))}
            self.record(namespace, kind, *fields[kind], causes=causes, overrides=wins)
        pointers = list(self.store.read(start, type="memory.retraction"))
        assert {each.key for each in pointers} <= {each.key for each in self.log[start:] if each.overrides}
        self.log[start:start] = [Written(0, self.now, namespace, "other", each.key) for each in pointers]
        for seq, written in enumerate(self.log[start:], start + 1):
            written.seq, written.key = seq, written.key or f"message/{seq:012}"

    def pick(self, number, *kinds):
        found = [each for each in self.log if each.kind in kinds]
        return found[number % len(found)] if found else None

    def facts(self, seq, valid_at):
        found = ((name, *entry) for name in NAMESPACES for entry in state(self.log, name, seq, valid_at))
        return [(namespace, key, value) for namespace, key, _, value in found if key in KEYS]

    def note_erasure(self, done):
        for seq in seqs_in(done.spans):
            self.log[seq - 1] = Written(seq, self.log[seq - 1].time, "", "erased")
        while len(self.log) < (done.seq or 0):
            self.record(".log", "other")
        self.retries.clear()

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
        self.record_batch(namespace, batch)

    @rule(namespace=namespaces, key=keys, value=st.integers(0, 2), start=times, stale=st.booleans())
    def put_under_expect(self, namespace, key, value, start, stale):
        memory, expect = Memory(self.store, namespace), self.current_seq(namespace, key)
        if stale:
            with pytest.raises(ConflictError):
                memory.put(key, value, valid_from=start, expect=expect + 1)
        else:
            memory.put(key, value, valid_from=start, expect=expect)
            self.record_batch(namespace, [("put", key, value, start, None)])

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
        self.record(namespace, "own", key)

    @rule(namespace=namespaces, key=keys, value=st.integers(0, 2), cited=st.lists(picks, min_size=1, max_size=2))
    def put_with_causes(self, namespace, key, value, cited):
        found = (self.pick(number, "put", "message", "receipt") for number in cited)
        causes = tuple({each.seq for each in found if each})
        Memory(self.store, namespace).put(key, value, causes=causes)
        self.record_batch(namespace, [("put", key, value, None, None)], causes)

    @rule(shown=namespaces, namespace=namespaces, key=keys)
    def show_a_context_and_write(self, shown, namespace, key):
        receipt = Memory(self.store, namespace).record(context := Memory(self.store, shown).context())
        self.record(namespace, "receipt", causes=tuple(piece.seq for piece in context.pieces))
        Memory(self.store, namespace).put(key, 0, causes=[receipt])
        self.record_batch(namespace, [("put", key, 0, None, None)], (receipt.seq,))

    @precondition(lambda self: self.pick(0, "put", "delete", "message"))
    @rule(number=picks, depth=st.sampled_from([None, 0, 1, 1, 2]))
    def revert_an_event(self, number, depth):
        source = self.pick(number, "put", "delete", "message").seq
        depths = receipts_between(self.log, [source])
        found = {source: 0} | {each.seq: each.depth for each in impact(self.store, source)}
        assert found.items() >= depths.items()
        chosen = {source: 0}
        for each in self.log[source:]:
            known = [chosen[seq] + (each.kind == "receipt") for seq in each.causes if seq in chosen]
            if known and (each.is_copy or (depth is not None and min(known) <= depth)):
                chosen[each.seq] = min(known)
        undone = [each for each in self.log if each.seq in chosen and each.kind != "receipt"]
        undone = [each for each in undone if each.retracted_at == math.inf]
        done = revert(self.store, seqs=[source], **({"derived": False} if depth is None else {"depth": depth}))
        assert (done.reverted, done.not_undone) == (seqs(undone), [])
        for each in undone:
            each.retracted_at = 0
        expected = self.facts(len(self.log), self.now)
        for event in self.store.read(len(self.log)):
            if event.type == "memory.put":
                fields = event.key, event.data["value"], None, event.data.get("valid_until")
                self.record(event.namespace, "put", *fields, causes=event.sources, is_copy=True)
                continue
            self.record(event.namespace, "end" if event.data["ends"] else "other", event.key)
            for each in undone:
                each.retracted_at = event.seq if each.seq in event.data["retracts"] else each.retracted_at
        assert self.facts(len(self.log), self.now) == expected

    @precondition(lambda self: len(self.log) > 15)
    @rule(namespace=namespaces, key=st.none() | keys, derived=st.booleans())
    def erase(self, namespace, key, derived):
        def is_inside(each):
            return each.namespace == namespace if key else is_under(each.namespace, namespace)

        named = {each.seq for each in self.log if is_inside(each) and key in (None, each.key)}
        depths = receipts_between(self.log, named)
        reached = [each for each in self.log if each.kind == "put" and each.seq in depths.keys() - named]
        taken = {
            (each.namespace, each.key) for each in reached if derived and (not depths[each.seq] or is_inside(each))
        }
        gone = named | {each.seq for each in self.log if (each.namespace, each.key) in taken}
        self.check_the_pinned_views()
        done = self.store.erase(namespace, key, derived=derived, purge=False)
        assert set(seqs_in(done.spans)) == gone
        left = [each.seq for each in reached if each.seq not in gone]
        assert set(left) <= set(seqs_in(done.derived + done.exposed))
        assert derived or [seq for seq in left if depths[seq]] == [seq for seq in seqs_in(done.exposed) if seq in left]
        self.note_erasure(done)

    @precondition(lambda self: len(self.log) > 10)
    @rule(hours=st.integers(0, 3))
    def apply_retention(self, hours):
        cutoff = self.now - timedelta(hours=hours)
        old = [each for each in self.log if each.time < cutoff]
        valid_times = {cutoff, self.now, *(time for time in TIMES if time > cutoff)}
        window = [(seq, time) for seq in range(len(old), len(self.log) + 1) for time in valid_times]
        before = [self.facts(*point) for point in window]
        needed = {entry[1] for name in NAMESPACES for point in window for entry in state(self.log, name, *point)}
        self.check_the_pinned_views()
        done = erase_before(self.store, cutoff, purge=False)
        gone, kept = set(seqs_in(done.spans)), set(seqs_in(span for each in done.kept for span in each.spans))
        for each in old:
            earlier = [w for w in old[: each.seq] if (w.namespace, w.key) == (each.namespace, each.key)]
            was_reverted = any(w.retracted_at < math.inf and w.key == each.key for w in self.log)
            if each.kind in ("own", "message"):
                assert each.seq in (kept if each.kind == "own" else gone)
            elif each.kind == "put" and (was_reverted or any(w.kind in ("own", "other") for w in earlier)):
                assert each.seq in gone ^ kept
            elif each.kind == "put":
                assert each.seq in (kept if needed & set(seqs(earlier)) else gone)
        self.note_erasure(done)
        assert [self.facts(*point) for point in window] == before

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
        return [w.seq for w in self.log[:until] if is_under(w.namespace, namespace)]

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
            assert seen(memory.entries(limit=2)) == state(self.log, namespace, len(self.log), self.now)[:2]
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
                    assert seqs(view.history(key)) == [
                        n for n in of_key if self.log[n - 1].kind not in ("other", "own")
                    ]

    def teardown(self):
        try:
            self.check_the_pinned_views()
            self.check_every_point()
            assert faults_in_process(self.store) == []
        finally:
            self.store.close()


@pytest.mark.in_ram
@pytest.mark.parametrize("on_disk", [True, False], ids=["lmdb", "memory with eager ranges"])
def test_the_store_agrees_with_the_model_at_every_point(tmp_path, on_disk, request):
    if not on_disk:
        request.getfixturevalue("eager_ranges")
    run_state_machine_as_test(
        seed(2026 + on_disk)(lambda: History(tempfile.mkdtemp(dir=tmp_path) if on_disk else None)),
        settings=settings(
            max_examples=amount(8, long=25),
            stateful_step_count=40,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
