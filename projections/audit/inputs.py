"""The inputs of a write: what its model was shown or its run read, as receipts and exposures record it."""

from collections import deque
from collections.abc import Iterator
from typing import Literal

import msgspec

from eventstore.errors import IntegrityError
from eventstore.format.events import Event, HasSeq
from eventstore.log import lineage
from eventstore.log.points import check_seq
from eventstore.log.view import LogView
from eventstore.projections.audit.provenance import log_and_seq, seq_of
from eventstore.projections.context.shown import Shown, rebuild_shown
from eventstore.projections.entries.schema import MESSAGE, entry_of, is_memory_event
from eventstore.projections.memory.view import MemoryView
from eventstore.store import EventStore

Kind = Literal["context", "search", "history", "shown", "read", "cited"]

# An adapter's receipt lists only what is new, and cites earlier receipts for the rest.
_CHAINED_RECEIPTS: dict[str, Kind] = {"history": "history", "reads": "shown"}


class Inputs(msgspec.Struct, frozen=True):
    """The events that one record lists. `recorded_by` is the seq of that record: a receipt, or a write itself.

    `kind` is "context" or "search" for a receipt of one, which has the `prompt` unless a piece of it is damaged.
    It is "history" for a session's earlier items, "shown" for what a tool showed to the model, and "read" for what a
    node or a tool read. What is "cited" was named as a cause, which does not say that a model saw it.
    """

    kind: Kind
    recorded_by: int
    seqs: list[int]
    prompt: Shown | None = None


def inputs_of(source: EventStore | MemoryView, what: str | int | HasSeq) -> list[Inputs]:
    """Return the inputs of an event, or those that a receipt lists. `what` is as for `why`.

    They include the inputs of the messages of its own turn that it cites, such as what a tool read for its output.
    Without any record, only what it cites is returned.
    """
    log, until = log_and_seq(source)
    start = log.event(check_seq(seq_of(source, what), until))
    if start.type == lineage.RECEIPT:
        return [_of_receipt(log, start)]
    found: list[Inputs] = []
    queue, visited, has_receipt = deque([start]), {start.seq}, False
    while queue:
        event = queue.popleft()
        causes = list(_readable(log, lineage.cited_causes(event)))
        receipts = [cause for cause in causes if cause.type == lineage.RECEIPT]
        if not has_receipt:  # The receipts of what it cites are those of earlier prompts.
            found += [_of_receipt(log, receipt) for receipt in receipts]
            has_receipt = bool(receipts)
        kind, exposed = lineage.exposures(event)
        if exposed:
            seqs = [event.causes[position] for position in exposed]
            found.append(Inputs("shown" if kind == lineage.SHOWN else "read", event.seq, seqs))
        if event is start or entry_of(event).role != "user":  # A user's message begins the turn.
            turn = [cause for cause in causes if cause.seq not in visited and _is_of_same_turn(cause, event)]
            visited.update(cause.seq for cause in turn)
            queue += turn
    records = {each.recorded_by for each in found if each.kind != "read"}
    cited = [seq for seq in lineage.cited_causes(start) if seq not in records]
    return _with_shown_merged(found) + ([Inputs("cited", start.seq, cited)] if cited else [])


def _is_of_same_turn(cause: Event, event: Event) -> bool:
    is_alike = (cause.type, cause.namespace, cause.run) == (MESSAGE, event.namespace, event.run)
    return is_alike and is_memory_event(cause) and cause.seq not in event.sources


def _of_receipt(log: LogView, receipt: Event) -> Inputs:
    if kind := _CHAINED_RECEIPTS.get(receipt.data["of"]):
        return Inputs(kind, receipt.seq, sorted(set(_listed_in_chain(log, receipt))))
    try:
        prompt = rebuild_shown(log, receipt)
    except IntegrityError:
        prompt = None
    seqs = list(receipt.causes[: receipt.data[lineage.SHOWN]])
    return Inputs("context" if receipt.data["of"] == "context" else "search", receipt.seq, seqs, prompt)


def _listed_in_chain(log: LogView, last: Event) -> Iterator[int]:
    """Yield what a receipt and the earlier ones that it cites list. One that cannot be read stands for its list."""
    receipts, visited = [last], set[int]()
    while receipts:
        receipt = receipts.pop()
        yield from receipt.causes[: receipt.data[lineage.SHOWN]]
        cited = set(lineage.cited_causes(receipt)) - visited
        visited |= cited
        earlier = [event for event in _readable(log, sorted(cited)) if event.type == lineage.RECEIPT]
        yield from cited - {event.seq for event in earlier}
        receipts += earlier


def _with_shown_merged(found: list[Inputs]) -> list[Inputs]:
    """Return the inputs with all that tools showed as one list, since it is split among receipts only for its size."""
    shown = [each for each in found if each.kind == "shown"]
    if len(shown) < 2:
        return found
    seqs = sorted({seq for each in shown for seq in each.seqs})
    merged = Inputs("shown", max(each.recorded_by for each in shown), seqs)
    return [*(each for each in found if each.kind != "shown"), merged]


def _readable(log: LogView, seqs: list[int]) -> Iterator[Event]:
    for seq in seqs:
        try:
            yield log.event(seq)
        except IntegrityError:
            continue  # It is still listed by its seq.
