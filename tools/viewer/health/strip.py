"""The health strip: a chart of where the damaged, lost, erased and repaired events lie in the log."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from eventstore import Event, EventStore, HealthReport
from eventstore.tools.viewer.event_reader import read_with_gaps, without_gaps
from eventstore.util.spans import Span, size_of

_RESOLUTION = 300  # Spans closer together than 1/300 of the log are drawn as one.


class AuditEvent(msgspec.Struct):
    """An erasure or a repair, with the spans of seqs that it erased, restored or declared lost.

    `request` is the event that says who asked for it and why, unless that was erased.
    """

    event: Event
    request: Event | None
    spans: dict[str, list[Span]]

    @property
    def action(self) -> str:
        return self.event.type.rpartition(".")[2]

    def size(self, status: str) -> int:
        return size_of(self.spans[status])


class StripSegment(msgspec.Struct):
    """A range of seqs that is drawn as one block. `events` counts those in it that have the row's status."""

    seq: int
    last_seq: int
    events: int


class StripRow(msgspec.Struct):
    """The events with one status: "damaged", "lost", "erased" or "repaired"."""

    status: str
    segments: list[StripSegment]
    events: int


class Strip(msgspec.Struct):
    """The chart's rows, over a log of `total` events."""

    total: int
    rows: list[StripRow]


def read_audit_events(store: EventStore, head: int) -> list[AuditEvent]:
    """Return the erasures and repairs up to seq `head`, oldest first."""
    audit_events = []
    for event in without_gaps(read_with_gaps(store, 0, head, ".log")):
        if event.type in ("eventstore.erasure", "eventstore.repair"):
            request = next(without_gaps(read_with_gaps(store, 0, event.seq, ".requests", reverse=True)), None)
            spans = {
                status: [(a, b) for a, b in event.data.get(status, ())] for status in ("erased", "restored", "lost")
            }
            audit_events.append(AuditEvent(event, request if request and request.time == event.time else None, spans))
    return audit_events


def build_strip(report: HealthReport | None, audit_events: Sequence[AuditEvent], head: int) -> Strip:
    faults = report.faults if report else []
    damaged = _merged((fault.seq, fault.last_seq or fault.seq) for fault in faults if fault.seq)
    total = max(head, report.total if report else 0, damaged[-1][1] if damaged else 0)
    rows = {"damaged": damaged, "lost": _still_lost(audit_events), "erased": _spans_with_status(audit_events, "erased")}
    rows["repaired"] = _spans_with_status(audit_events, "restored")
    return Strip(
        total,
        [StripRow(status, _segments(spans, total // _RESOLUTION), size_of(spans)) for status, spans in rows.items()],
    )


def count_placeholders(audit_events: Sequence[AuditEvent], after: int, until: int) -> int:
    """Count the erased and lost events in a range. They are not in any namespace's index."""
    spans = _merged([*_spans_with_status(audit_events, "erased"), *_still_lost(audit_events)])
    return sum(max(0, min(last, until) - max(first - 1, after)) for first, last in spans)


def _spans_with_status(audit_events: Sequence[AuditEvent], status: str) -> list[Span]:
    return _merged(span for audit_event in audit_events for span in audit_event.spans[status])


def _still_lost(audit_events: Sequence[AuditEvent]) -> list[Span]:
    """Return the events that were declared lost, and not restored or erased later."""
    lost: list[Span] = []
    for audit_event in audit_events:
        no_longer_lost = _merged(audit_event.spans["restored"] + audit_event.spans["erased"]) if lost else []
        lost = _merged([*_subtract(lost, no_longer_lost), *audit_event.spans["lost"]])
    return lost


def _segments(spans: Iterable[Span], max_gap: int) -> list[StripSegment]:
    """Join spans that overlap or are at most `max_gap` events apart."""
    segments: list[StripSegment] = []
    for first, last in sorted(spans):
        if not segments or first > segments[-1].last_seq + 1 + max_gap:
            segments.append(StripSegment(first, first - 1, 0))
        segment = segments[-1]
        segment.events += max(0, last - max(first - 1, segment.last_seq))
        segment.last_seq = max(segment.last_seq, last)
    return segments


def _merged(spans: Iterable[Span]) -> list[Span]:
    return [(segment.seq, segment.last_seq) for segment in _segments(spans, 0)]


def _subtract(spans: Iterable[Span], holes: Sequence[Span]) -> Iterator[Span]:
    for first, last in spans:
        for start, end in holes:
            if start <= last and end >= first:
                if start > first:
                    yield first, start - 1
                first = end + 1
        if first <= last:
            yield first, last
