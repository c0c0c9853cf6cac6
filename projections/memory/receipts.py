"""Receipts: events that record which entries an agent was shown.

A receipt stays when those entries are erased, so it holds no value and no query.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.log.log import Log
from eventstore.log.points import point_data
from eventstore.projections.context.build import Context
from eventstore.projections.context.shown import layout_data
from eventstore.projections.entries import system_events
from eventstore.projections.entries.schema import is_thread_message_key
from eventstore.projections.entries.writer import EntryWriter, PendingWrite
from eventstore.projections.search.types import Hit, Hits


def receipt(log: Log, writer: EntryWriter, shown: Context | Sequence[Hit]) -> PendingWrite:
    """Return the write of a receipt for a context, or for the hits of one search."""
    if isinstance(shown, Context):
        _require_same_log(log, shown.log_id, "That context is")
        data = {"of": "context", "point": point_data(shown.point), **layout_data(log.view(), shown.pieces)}
        seqs = [piece.seq for piece in shown.pieces]
    elif isinstance(shown, list | tuple) and all(isinstance(hit, Hit) for hit in shown):
        data, seqs = _search_data(log, shown), list(dict.fromkeys(hit.seq for hit in shown))
        data |= _places(log, shown, seqs)
    else:
        raise InvalidInputError(f"record takes what context() or search() returns, not {shown!r:.40}.")
    writer = msgspec.structs.replace(writer, causes=tuple(dict.fromkeys((*seqs, *writer.causes))))
    return writer.system_event(system_events.RECEIPT, data | {"shown": len(seqs)})


def _search_data(log: Log, hits: Sequence[Hit]) -> dict[str, Any]:
    if not hits and not isinstance(hits, Hits):  # The caller has filtered all of them out.
        return {"of": "search"}
    search = hits.search if isinstance(hits, Hits) else hits[0].search
    if any(hit.search != search for hit in hits):
        raise InvalidInputError("These hits are of several searches. Record those of each by themselves.")
    _require_same_log(log, search.log_id, "Those hits are")
    described = {name: getattr(search, name) for name in ("namespace", "options", "ranker", "model")}
    of = {"of": "search"} if search.similar_to is None else {"of": "similar", "seq": search.similar_to}
    filtered = {} if search.where is None else {"filtered": True}  # The filter itself may hold users' text.
    return {**of, **filtered, "point": point_data(search.point), **described}


def _places(log: Log, hits: Sequence[Hit], seqs: list[int]) -> dict[str, Any]:
    """Return, for each cited event, where it holds the hits that are a thread's messages. One event can hold many."""
    if not (entries := [hit.entry for hit in hits if is_thread_message_key(hit.entry.key)]):
        return {}
    from eventstore.projections.entries.thread_messages import ThreadReader

    view, until = log.view(), hits[0].search.point.seq
    threads = {name: ThreadReader(view, name, until) for name in {entry.namespace for entry in entries}}
    places: dict[int, list[Any]] = {seq: [] for seq in seqs}
    for entry in entries:
        places[entry.seq].append(threads[entry.namespace].place_of(entry))
    return {"places": list(places.values())}


def _require_same_log(log: Log, log_id: str, subject: str) -> None:
    if log_id != log.log_id:
        raise InvalidInputError(f"{subject} from another store, where the same seqs mean other events.")
