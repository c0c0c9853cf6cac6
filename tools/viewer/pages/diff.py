"""The diff page: how the memory in and under a namespace differs between two points.

Every key is compared, since a value can expire or become valid without a write. That runs as a background job, whose
result is cached. While it is slow, the page shows its progress and the best answer at hand.
"""

import time
from collections import defaultdict
from itertools import islice
from typing import Any

import msgspec

from eventstore import Point
from eventstore.tools.viewer.entries.changed_keys import ChangedKeys, find_changed_keys
from eventstore.tools.viewer.entries.filters import FilterBox
from eventstore.tools.viewer.entries.row_format import RowFormat
from eventstore.tools.viewer.event_reader import WRITE_TYPES, read_with_gaps, without_gaps
from eventstore.tools.viewer.web.background import JobPending
from eventstore.tools.viewer.web.paging import paginate
from eventstore.tools.viewer.web.request import PageRequest
from eventstore.tools.viewer.web.scope import Scope
from eventstore.util.reporting import Progress

_MAX_WAIT_SECONDS = 1
_MAX_EVENTS_MEANWHILE = 2000
_SLOW_SECONDS = 0.25
_REUSE_FACTOR = 20  # A slow diff up to now is reused for this many times as long as it took, unless there is a write.


class _Slot(msgspec.Struct):
    """The last result of one diff, as it is cached. A diff up to now is good until `reuse_until`, a monotonic time."""

    found: ChangedKeys | None = None
    reuse_until: float = 0


class _Answer(msgspec.Struct):
    """A diff. While its job is `pending`, `found` is an earlier result, one that `is_partial`, or None."""

    found: ChangedKeys | None = None
    pending: JobPending | None = None
    is_partial: bool = False


def diff_page(request: PageRequest) -> dict[str, Any]:
    params, scope, row_format = request.params, Scope(request), RowFormat(request.params.where)
    start_param = params.start or _last_tag(request) or "0"
    start = request.store.point(start_param)
    answer = _Answer() if row_format.filter.problem else _compare(request, scope, start, row_format.filter)
    values = msgspec.structs.asdict(answer) | {"start_param": start_param, "scope": scope, "format": row_format}
    if (found := answer.found) is None:
        return values
    group = params.group if params.group in found.counts else None
    page = paginate([key for key in found.keys if key.group == group] if group else found.keys, params.page)
    return values | {"page": page, "group": group, "changes": found.explained(request.store, page.items)}


def _last_tag(request: PageRequest) -> str | None:
    """Return the latest tag before the chosen point, which is the default start of a diff."""
    earlier = [(point.seq, name) for name, point in request.tags.items() if point.seq + 1 < request.seq]
    return max(earlier)[1] if earlier else None


def _compare(request: PageRequest, scope: Scope, start: Point, box: FilterBox) -> _Answer:
    store, end, is_now = request.store, request.point, request.params.at is None
    name = "diff", scope.namespace, scope.below, box.text, start, None if is_now else end
    slot = request.store_cache.cached(name, _Slot)

    def cached() -> ChangedKeys | None:
        found = slot.found
        is_stale = found and is_now and (time.monotonic() >= slot.reuse_until or _has_news(request, found.end))
        return None if is_stale else found

    def compare(progress: Progress) -> ChangedKeys:
        if found := cached():  # The job before this one has just found it.
            return found
        began = time.monotonic()
        found = find_changed_keys(store, start, end, dict.fromkeys(scope.namespaces()), box.accepts, progress)
        seconds = time.monotonic() - began
        slot.found, slot.reuse_until = found, began + _REUSE_FACTOR * seconds if seconds > _SLOW_SECONDS else 0
        return found

    try:  # The job's key is new each time, so that no request waits for it without a timeout.
        return _Answer(cached() or request.state.jobs.run("diff", object(), _MAX_WAIT_SECONDS, compare))
    except JobPending as pending:
        if slot.found:
            return _Answer(slot.found, pending)
        return _Answer(_compare_written_keys(request, scope, start, box), pending, is_partial=True)


def _has_news(request: PageRequest, since: Point) -> bool:
    return next(read_with_gaps(request.store, since.seq, request.seq, request.namespace), None) is not None


def _compare_written_keys(request: PageRequest, scope: Scope, start: Point, box: FilterBox) -> ChangedKeys | None:
    """Compare only the keys that were written between the points, or return None if there are too many."""
    after, until = sorted((start.seq, request.seq))
    events = list(islice(read_with_gaps(request.store, after, until, scope.namespace), _MAX_EVENTS_MEANWHILE + 1))
    if len(events) > _MAX_EVENTS_MEANWHILE:
        return None
    keys = defaultdict[str, set[str]](set)
    for event in without_gaps(events):
        if event.type in WRITE_TYPES and event.key and event.namespace in scope:
            keys[event.namespace].add(event.key)
    return find_changed_keys(request.store, start, request.point, dict(sorted(keys.items())), box.accepts)
