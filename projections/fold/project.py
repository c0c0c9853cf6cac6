"""Computes a projection's state at any point, by folding events from the nearest cached state."""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any, Protocol, TypeVar

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.events import Event
from eventstore.format.validate import check_name, check_namespace
from eventstore.log.points import At
from eventstore.log.view import LogView
from eventstore.projections.fold.state_cache import StateCache
from eventstore.store import EventStore, log_of

State = TypeVar("State")
Upgrades = Mapping[tuple[str, int], Callable[[Any], Any]]


class Projection(Protocol[State]):
    """State as a pure function of events: `apply` must not read the clock, the network or a model.

    Caches are found by `name` and `version`, so raise the version whenever the result would change.
    A projection may also have:

    - `upgrades`, which maps (type, version) to a function from that version's data to the next version's;
    - `dump(state)` and `load(data)`, if its state is more than dicts, lists and plain values;
    - `is_pure = True`, if its state comes from its own events alone. Its cache then outlives an erasure in another
      namespace. Otherwise every erasure deletes that cache.
    """

    @property
    def name(self) -> str: ...

    @property
    def version(self) -> int: ...

    def initial(self) -> State:
        """Return a new state, as it is before any event."""

    def apply(self, state: State, event: Event, /) -> State | None:
        """Return the next state. None keeps `state`, changed in place or not, unless `initial()` is None too."""


def project(
    store: EventStore, projection: Projection[State], namespace: str | None = None, at: At | None = None
) -> State:
    """Return the projection's state at a point, over the whole log or the namespaces under a prefix.

    The state is the caller's own: changing it changes no cache.
    """
    log = log_of(store)
    _check_projection(projection)
    if namespace is not None:
        check_namespace(namespace)
    view = log.view()
    is_pure = getattr(projection, "is_pure", False) is True
    return fold(view, projection, namespace, view.seq(at), below=True, reads_all=not is_pure)


def fold(
    log: LogView,
    projection: Projection[State],
    namespace: str | None,
    until: int,
    *,
    below: bool,
    max_events: int | None = None,
    reads_all: bool = False,
) -> State:
    """Return a projection's state at the seq `until`, using and updating its cache.

    Without `below`, it covers exactly one namespace, as the built-in projections do. With `max_events` it may stop
    before `until`, which is useful only for advancing the cache. `reads_all` is as in `StateCache`.
    """
    scope = f"{namespace}/" if namespace and below else namespace
    while True:
        cache = StateCache(log, projection, scope, reads_all=reads_all)
        if (saved := cache.nearest(until)) or cache.is_current():  # Otherwise an erasure has just moved the points.
            break
    initial = projection.initial()
    state: Any
    after, since_permanent, state = saved or (0, 0, initial)
    events = log.events(after, until) if namespace is None else log.events_in(namespace, after, until, below=below)
    upgrades: Upgrades | None = getattr(projection, "upgrades", None)
    unsaved = 0
    for event in islice(events, max_events and max(max_events, 4 * cache.min_events_to_save)):
        result = projection.apply(state, _upgrade(event, upgrades) if upgrades else event)
        if result is not None or initial is None:
            state = result
        unsaved += 1
        if since_permanent + unsaved >= cache.events_between_permanent:
            cache.save_permanent(event, state)
            since_permanent = unsaved = 0
    if unsaved >= cache.min_events_to_save:
        cache.save_recent(event, state, since_permanent + unsaved)
    final: State = state
    return final


def _upgrade(event: Event, upgrades: Upgrades) -> Event:
    while step := upgrades.get((event.type, event.version)):
        event = msgspec.structs.replace(event, data=step(event.data), version=event.version + 1)
    return event


def _check_projection(projection: object) -> None:
    if isinstance(projection, type):
        raise InvalidInputError(f"project takes an instance, not a class: pass {projection.__name__}().")
    if missing := [part for part in ("name", "version", "initial", "apply") if not hasattr(projection, part)]:
        raise InvalidInputError(f"{type(projection).__name__} is not a projection: it lacks {', '.join(missing)}.")
    if hasattr(projection, "dump") != hasattr(projection, "load"):
        raise InvalidInputError("A projection's dump(state) and load(data) go together: give it both, or neither.")
    check_name(getattr(projection, "name", None), "projection's name")
    if type(getattr(projection, "version", None)) is not int:
        raise InvalidInputError("A projection's version must be a whole number.")
