"""The `caches` phase of a health check: comparing the saved states of projections with a fresh replay."""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

import msgspec

from eventstore.log.view import LogView
from eventstore.projections.beliefs.backlog import Backlog
from eventstore.projections.context.outdated import Citations
from eventstore.projections.entries import system_events
from eventstore.projections.entries.conversation_list import TallyFold
from eventstore.projections.entries.conversations import ConversationIndex
from eventstore.projections.entries.settings import DEFAULTS, settings_of
from eventstore.projections.entries.thread_messages import LedgerFold
from eventstore.projections.fold.cache import Cache, cache_group
from eventstore.projections.fold.state_cache import PERMANENT_PART
from eventstore.projections.health.range_check import wrong_ranges
from eventstore.projections.search.index_cache import IndexFold, Scope
from eventstore.projections.threads.payloads import Payloads
from eventstore.projections.windows.state import WindowFold
from eventstore.verify.report import Phase


def check_caches(log: LogView, phase: Phase) -> None:
    """Report each cache that differs from a replay. One that fails its checksum is never used, so it is not a fault."""
    last_erasure = log.last_erasure()
    unchecked = set(log.caches.groups(last_erasure))
    faults = []
    for projection, scope in _builtin_projections(log) if unchecked else ():
        parts = {
            group: part
            for part in ("", PERMANENT_PART)
            if (group := cache_group(projection.name, scope.name, part)) in unchecked
        }
        if parts:
            unchecked -= parts.keys()
            faults += [(seq, scope.namespace) for seq in _wrong_points(log, projection, scope, parts.values())]
            if not unchecked:
                break
    faults.sort(key=itemgetter(1))
    faults += wrong_ranges(log, unchecked)
    if log.last_erasure() != last_erasure:
        phase.skip("An erasure changed the caches during the check.")
        return
    for seq, namespace in faults:
        phase.fail(seq, f"A cache of namespace {namespace!r} at event {seq} differs from a fresh replay.")
    if unchecked:
        phase.note = (
            f"Skipped {len(unchecked):,} caches of custom projections or embedding models, which it cannot replay."
        )


def _builtin_projections(log: LogView) -> Iterator[tuple[Any, Scope]]:
    """Yield each built-in projection and scope that could have a cache, beginning with those that writes save.

    A search index can exist for any namespace prefix, in any language that was ever set there.
    """
    head = log.seq()
    namespaces = set(log.namespaces(head))
    parents = {namespace.rpartition("/")[0] for namespace in namespaces}
    above = {parent[:end] for parent in parents - {""} for end, char in enumerate(parent + "/") if char == "/"}
    prefixes = sorted(namespaces | above)
    citations = Citations(log, recent=True), Citations(log, recent=False)
    for fold in WindowFold(log), ConversationIndex(), *citations, TallyFold(log):
        yield from ((fold, Scope(prefix, False)) for prefix in prefixes)
    for prefix in prefixes:
        has_settings = prefix in namespaces and log.read(system_events.last, prefix, system_events.SETTINGS, head)
        settings = system_events.every(log, prefix, system_events.SETTINGS, head) if has_settings else ()
        for language in {DEFAULTS.language, *(settings_of(event).language for event in settings)}:
            yield from ((IndexFold(log, language), Scope(prefix, below)) for below in (False, True))
        yield LedgerFold(Payloads(log, prefix)), Scope(prefix, False)
        yield from ((Backlog(log, prefix), Scope(prefix, below)) for below in (False, True))


def _wrong_points(log: LogView, projection: Any, scope: Scope, parts: Iterable[str]) -> list[int]:
    """Return the seqs at which a projection's saved state differs from its replayed state."""
    caches = [Cache(log, projection, scope.name, part=part) for part in parts]
    state, after, wrong = projection.initial(), 0, []
    points = [(seq, cache) for cache in caches for seq in cache.seqs()]
    for seq, cache in sorted(points, key=lambda point: point[0]):
        if (saved := cache.saved_at(seq)) is not None:
            for event in log.events_in(scope.namespace, after, seq, below=scope.below):
                projection.apply(state, event)
            after = seq
            wrong += [seq] if saved != msgspec.msgpack.encode(projection.dump(state)) else []
    return wrong
