"""Receipts: which entries an agent was shown. They outlive their erasure, so they hold no value and no query."""

from collections.abc import Sequence
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.log import Log
from eventstore.points import point_data
from eventstore.projections.memory import marks
from eventstore.projections.memory.context import Context
from eventstore.projections.memory.writes import Write, Writer
from eventstore.projections.search.hits import Hit, Hits


def receipt(log: Log, writer: Writer, shown: Context | Sequence[Hit]) -> Write:
    if isinstance(shown, Context):
        _require_same_log(log, shown.log_id, "That context is")
        data, seqs = {"of": "context", "point": point_data(shown.point)}, [piece.seq for piece in shown.pieces]
    elif isinstance(shown, list | tuple) and all(isinstance(hit, Hit) for hit in shown):
        data, seqs = _search_data(log, shown), list(dict.fromkeys(hit.seq for hit in shown))
    else:
        raise InvalidInputError(f"record takes what context() or search() returns, not {shown!r:.40}.")
    writer = msgspec.structs.replace(writer, causes=tuple(dict.fromkeys((*seqs, *writer.causes))))
    return writer.mark(marks.RECEIPT, data | {"shown": len(seqs)})


def _search_data(log: Log, hits: Sequence[Hit]) -> dict[str, Any]:
    if not hits and not isinstance(hits, Hits):  # The caller has filtered all of them out.
        return {"of": "search"}
    search = hits.search if isinstance(hits, Hits) else hits[0].search
    if any(hit.search != search for hit in hits):
        raise InvalidInputError("These hits are of several searches. Record those of each by themselves.")
    _require_same_log(log, search.log_id, "Those hits are")
    told = {name: getattr(search, name) for name in ("namespace", "options", "ranker", "model")}
    of = {"of": "search"} if search.similar_to is None else {"of": "similar", "seq": search.similar_to}
    return {**of, "point": point_data(search.point), **told}


def _require_same_log(log: Log, log_id: str, subject: str) -> None:
    if log_id != log.backend.log_id:
        raise InvalidInputError(f"{subject} from another store, where the same seqs mean other events.")
