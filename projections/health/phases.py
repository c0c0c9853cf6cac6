"""The phases of a health check that need to know what events mean."""

from typing import Any

import msgspec

from eventstore import streams
from eventstore.findings import Phase
from eventstore.log import Log
from eventstore.points import Point
from eventstore.projections.caches import Cache, group_of
from eventstore.projections.memory.conversations import Membership
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.retention import RetentionFold
from eventstore.projections.traces import out_of_order, steps_of, trace_names


def check_caches(log: Log, phase: Phase) -> None:
    """A cache that fails its checksum is never used, and so is no fault. One that passes must equal a replay."""
    unchecked, last_erasure = set(log.caches.groups()), log.last_erasure()
    faults = []
    for namespace in streams.namespaces(log, log.seq(None)) if unchecked else ():
        for projection in (RetentionFold(log), Membership()):
            if (group := group_of(projection.name, namespace)) in unchecked:
                unchecked.remove(group)
                faults += [(seq, namespace) for seq in _wrong_points(log, projection, namespace, group)]
    if log.last_erasure() != last_erasure:
        phase.skip("An erasure dropped the caches during the check.")
        return
    for seq, namespace in faults:
        phase.fail(seq, f"A cache of namespace {namespace!r} at event {seq} differs from a fresh replay.")
    if unchecked:
        phase.note = f"Not replayed, for want of their code: the caches of {len(unchecked):,} other projections."


def check_traces(log: Log, phase: Phase) -> None:
    point = Point(log.seq(None), 0)
    for namespace in streams.namespaces(log, point.seq):
        reading = Reading(log, namespace, point)
        for name in trace_names(reading):
            for step in out_of_order(steps_of(reading, name)):
                phase.fail(step.seq, f"In trace {name!r} of {namespace!r}, the stage {step.stage!r} comes too late.")


def _wrong_points(log: Log, projection: Any, namespace: str, group: str) -> list[int]:
    cache, state, after, wrong = Cache(log, projection, namespace), projection.initial(), 0, []
    for seq in log.caches.seqs(group):
        if (saved := cache.saved_at(seq)) is not None:
            for event in streams.in_namespace(log, namespace, after, seq, below=False):
                projection.apply(state, event)
            after = seq
            wrong += [seq] if saved != msgspec.msgpack.encode(projection.dump(state)) else []
    return wrong
