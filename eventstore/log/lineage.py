"""The links between events: copies, derivations and exposures.

A copy names its `sources`, and a derivation its `causes`. An exposure only says that a cause was at hand. There are two
kinds, which an event marks among its causes:

- What was *shown* was in a model's prompt. That is a receipt's first causes, and what cites the receipt was written in
  response to them. An adapter without receipts marks a write's last causes as shown.
- What was *read* was fetched by the program in the run that wrote the event, as by a LangGraph node.

A path's depth is the number of exposures on it. An erasure is final, and so counts both kinds. A revert counts only
what was shown, since a prompt holds far more that has nothing to do with the answer.
"""

from collections.abc import Callable, Iterator

from eventstore.format.events import Event

RECEIPT = "memory.receipt"
SHOWN, READ = "shown", "read"  # fields of an entry's data: how many of its last causes are exposures of that kind

_ENTRY_TYPES = ("memory.put", "memory.message", "memory.delete")
_ADAPTER_RECEIPTS = ("reads", "history")
_TYPES_THAT_ONLY_READ = ("langgraph.checkpoint", "langgraph.writes", "langgraph.reads")


def start_depth(source: Event) -> int:
    """Return the depth of an event at which paths start: 1 for a receipt, since what cites it is only exposed."""
    return int(source.type == RECEIPT)


def exposures(event: Event) -> tuple[str | None, range]:
    """Return the kind of an event's exposures, and their positions among its causes."""
    end = len(event.causes)
    if event.type == RECEIPT:
        return SHOWN, range(event.data[SHOWN])
    if event.type in _TYPES_THAT_ONLY_READ:
        return READ, range(end)
    if event.type in _ENTRY_TYPES and event.data and (kind := next(filter(event.data.get, (SHOWN, READ)), None)):
        return kind, range(end - event.data[kind], end)
    return None, range(0)


def adapter_exposures(event: Event) -> list[int]:
    """Return the causes that an adapter recorded as exposures by itself, with no receipt that the program asked for."""
    if event.type == RECEIPT and event.data["of"] not in _ADAPTER_RECEIPTS:
        return []
    return [event.causes[position] for position in exposures(event)[1]]


def has_adapter_exposures(event: Event) -> bool:
    """Say whether an event with causes has any `adapter_exposures`. Its data need not be well formed."""
    if event.type in _TYPES_THAT_ONLY_READ:
        return True
    data = event.data if type(event.data) is dict else {}
    if event.type == RECEIPT:
        return data.get("of") in _ADAPTER_RECEIPTS
    return event.type in _ENTRY_TYPES and bool(data.get(SHOWN) or data.get(READ))


def cited_causes(event: Event) -> list[int]:
    """Return the causes that an event's writer named, including its sources: all that are not exposures."""
    exposed = exposures(event)[1]
    return [cause for position, cause in enumerate(event.causes) if position not in exposed]


def links(event: Event, depth_of: Callable[[int], int | None], *, count_reads: bool) -> Iterator[tuple[int, int]]:
    """Yield `(depth, cause)` for each cause that has a depth: the event's own depth if reached through that cause."""
    kind, exposed = exposures(event)
    counted = exposed if count_reads or kind == SHOWN else ()
    for position, cause in enumerate(event.causes):
        if (depth := depth_of(cause)) is not None:
            yield max(start_depth(event), depth + (position in counted)), cause
