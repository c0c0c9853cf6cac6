"""Exporting a subtree with history: a JSON array with a header, and then one event on each line."""

from collections.abc import Iterator

import msgspec

from eventstore.format.events import Event
from eventstore.format.validate import is_under
from eventstore.projections.entries import system_events
from eventstore.projections.threads.steps import StepDecoder
from eventstore.tools.formats.memory_json import document
from eventstore.tools.formats.memory_json.event_records import EventRecord, fields_of, record_of, relative, with_seqs
from eventstore.tools.formats.subtree import WHOLE_STORE, Subtree
from eventstore.tools.present.json_values import dump_json
from eventstore.tools.textio.json_limits import excess_in

_SEARCH_FIELDS = ("namespace", "options", "ranker", "model")


def to_history(subtree: Subtree) -> Iterator[bytes]:
    """Yield the file in pieces."""
    yield f"[\n{dump_json(document.header(subtree.root) | {'history': True})}".encode()
    previous: Event | None = None
    steps = StepDecoder(subtree.root.log)
    for event in subtree.events():
        if record := _record(subtree, event):
            record.same_batch = previous is not None and not previous.ends_batch and previous.time_us == event.time_us
            subtree.exported += 1
            record.decoded = steps.decoded(event)
            if excess_in(line := dump_json(fields_of(record))):  # An import would refuse it.
                line = dump_json(fields_of(msgspec.structs.replace(record, decoded=None)))
                if excess := excess_in(line):
                    subtree.warnings.append(f"An import will refuse it, since event {event.seq} has {excess}.")
            yield f",\n{line}".encode()
            previous = event
    yield b"\n]\n"


def _record(subtree: Subtree, event: Event) -> EventRecord | None:
    """Return the event's record, without any reference to a namespace outside the export."""
    root = subtree.root.namespace
    subtree.inside(event.causes)
    record = record_of(event, relative(event.namespace, root))
    if event.type == system_events.RECEIPT and root != WHOLE_STORE and (searched := event.data.get("namespace")):
        if is_under(searched, root):
            record.data = event.data | {"namespace": relative(searched, root)}
        else:
            record.data = {name: value for name, value in event.data.items() if name not in _SEARCH_FIELDS}
    return with_seqs(record, lambda seq: seq if subtree.holds(seq) else None)
