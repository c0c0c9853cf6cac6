"""Where along the log the damage, the losses, the erasures and the repairs lie."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from eventstore import Event, EventStore, HealthReport
from eventstore.tools.viewer.reading import readable, sound

Span = tuple[int, int]  # its first and last seq

_FINEST = 300  # Spans that are closer than this part of the log are drawn as one.


class Account(msgspec.Struct):
    """An erasure or a repair. `request` says who asked and why, unless that was erased."""

    event: Event
    request: Event | None
    spans: dict[str, list[Span]]

    @property
    def action(self) -> str:
        return self.event.type.rpartition(".")[2]

    def size(self, fate: str) -> int:
        return _size(self.spans[fate])


class Mark(msgspec.Struct):
    seq: int
    last_seq: int
    events: int


class Lane(msgspec.Struct):
    fate: str
    marks: list[Mark]
    events: int


class Strip(msgspec.Struct):
    total: int
    lanes: list[Lane]


def accounts_of(store: EventStore, head: int) -> list[Account]:
    accounts = []
    for event in sound(readable(store, 0, head, ".log")):
        if event.type in ("eventstore.erasure", "eventstore.repair"):
            request = next(sound(readable(store, 0, event.seq, ".requests", reverse=True)), None)
            spans = {fate: [(a, b) for a, b in event.data.get(fate, ())] for fate in ("erased", "restored", "lost")}
            accounts.append(Account(event, request if request and request.time == event.time else None, spans))
    return accounts


def strip_of(report: HealthReport | None, accounts: Sequence[Account], head: int) -> Strip:
    faults = report.faults if report else []
    damaged = _merged((fault.seq, fault.last_seq or fault.seq) for fault in faults if fault.seq)
    total = max(head, report.total if report else 0, damaged[-1][1] if damaged else 0)
    lanes = {"damaged": damaged, "lost": _still_lost(accounts), "erased": _all(accounts, "erased")}
    lanes["repaired"] = _all(accounts, "restored")
    return Strip(total, [Lane(fate, _marks(spans, total // _FINEST), _size(spans)) for fate, spans in lanes.items()])


def bodiless(accounts: Sequence[Account], after: int, until: int) -> int:
    """Count the events in a range that were erased or lost, and that no namespace's index leads to."""
    spans = _merged([*_all(accounts, "erased"), *_still_lost(accounts)])
    return sum(max(0, min(last, until) - max(first - 1, after)) for first, last in spans)


def _all(accounts: Sequence[Account], fate: str) -> list[Span]:
    return _merged(span for account in accounts for span in account.spans[fate])


def _still_lost(accounts: Sequence[Account]) -> list[Span]:
    lost: list[Span] = []
    for account in accounts:
        found_again = _merged(account.spans["restored"] + account.spans["erased"]) if lost else []
        lost = _merged([*_without(lost, found_again), *account.spans["lost"]])
    return lost


def _size(spans: Iterable[Span]) -> int:
    return sum(last - first + 1 for first, last in spans)


def _marks(spans: Iterable[Span], within: int) -> list[Mark]:
    marks: list[Mark] = []
    for first, last in sorted(spans):
        if not marks or first > marks[-1].last_seq + 1 + within:
            marks.append(Mark(first, first - 1, 0))
        mark = marks[-1]
        mark.events += max(0, last - max(first - 1, mark.last_seq))
        mark.last_seq = max(mark.last_seq, last)
    return marks


def _merged(spans: Iterable[Span]) -> list[Span]:
    return [(mark.seq, mark.last_seq) for mark in _marks(spans, 0)]


def _without(spans: Iterable[Span], holes: Sequence[Span]) -> Iterator[Span]:
    for first, last in spans:
        for start, end in holes:
            if start <= last and end >= first:
                if start > first:
                    yield first, start - 1
                first = end + 1
        if first <= last:
            yield first, last
