"""The phases of a health check that need to know what events mean."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from eventstore import streams
from eventstore.checks.findings import Phase
from eventstore.log import Log
from eventstore.points import Point
from eventstore.projections.caches import Cache, group_of
from eventstore.projections.memory import marks
from eventstore.projections.memory.conversations import Membership
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.retention import RetentionFold
from eventstore.projections.memory.settings import DEFAULTS, settings_of
from eventstore.projections.saved_points import MILESTONES
from eventstore.projections.search.shelf import IndexFold, Scope
from eventstore.projections.traces import out_of_order, steps_of, trace_names


def check_caches(log: Log, phase: Phase) -> None:
    """A cache that fails its checksum is never used, and so is no fault. One that passes must equal a replay."""
    unchecked, last_erasure = set(log.caches.groups()), log.last_erasure()
    faults = []
    for projection, scope in _own_projections(log) if unchecked else ():
        parts = {
            group: part
            for part in ("", MILESTONES)
            if (group := group_of(projection.name, scope.name, part)) in unchecked
        }
        if parts:
            unchecked -= parts.keys()
            faults += [(seq, scope.namespace) for seq in _wrong_points(log, projection, scope, parts.values())]
    if log.last_erasure() != last_erasure:
        phase.skip("An erasure dropped the caches during the check.")
        return
    for seq, namespace in faults:
        phase.fail(seq, f"A cache of namespace {namespace!r} at event {seq} differs from a fresh replay.")
    if unchecked:
        phase.note = f"Not replayed, for want of their code: {len(unchecked):,} caches of other projections or models."


def check_traces(log: Log, phase: Phase) -> None:
    point = Point(log.seq(None), 0)
    for namespace in streams.namespaces(log, point.seq):
        reading = Reading(log, namespace, point)
        for name in trace_names(reading):
            for step in out_of_order(steps_of(reading, name)):
                phase.fail(step.seq, f"In trace {name!r} of {namespace!r}, the stage {step.stage!r} comes too late.")


def _own_projections(log: Log) -> Iterator[tuple[Any, Scope]]:
    """A search index may be of any prefix, in any language that was ever set there."""
    head = log.seq(None)
    namespaces = set(streams.namespaces(log, head))
    prefixes = {namespace[:end] for namespace in namespaces for end, mark in enumerate(namespace + "/") if mark == "/"}
    for prefix in sorted(prefixes):
        has_settings = prefix in namespaces and log.read(marks.last, prefix, marks.SETTINGS, head)
        settings = marks.every(log, prefix, marks.SETTINGS, head) if has_settings else ()
        for language in {DEFAULTS.language, *(settings_of(event).language for event in settings)}:
            yield from ((IndexFold(log, language), Scope(prefix, below)) for below in (False, True))
        yield from ((fold, Scope(prefix, False)) for fold in (RetentionFold(log), Membership()))


def _wrong_points(log: Log, projection: Any, scope: Scope, parts: Iterable[str]) -> list[int]:
    caches = [Cache(log, projection, scope.name, part=part) for part in parts]
    state, after, wrong = projection.initial(), 0, []
    points = [(seq, cache) for cache in caches for seq in cache.seqs()]
    for seq, cache in sorted(points, key=lambda point: point[0]):
        if (saved := cache.saved_at(seq)) is not None:
            for event in streams.in_namespace(log, scope.namespace, after, seq, below=scope.below):
                projection.apply(state, event)
            after = seq
            wrong += [seq] if saved != msgspec.msgpack.encode(projection.dump(state)) else []
    return wrong
