"""The inputs of a write as one list for people, with the pieces of a prompt in their places."""

from collections.abc import Iterable

import msgspec

from eventstore import Entry, Event, EventStore, Piece
from eventstore.projections.audit.inputs import Inputs, inputs_of
from eventstore.projections.entries.schema import is_thread_message_key
from eventstore.tools.present.event_content import entry_in


class Input(msgspec.Struct, frozen=True):
    """One event of a `record`, with its `piece` if the record has a prompt."""

    record: Inputs
    seq: int
    piece: Piece | None = None


def list_inputs(store: EventStore, seq: int) -> list[tuple[Inputs, list[Input]]]:
    """Return each record of an event's inputs, with its items in their order. It reads only a prompt's items."""
    return [(record, list(_items(record))) for record in inputs_of(store, seq)]


def _items(record: Inputs) -> Iterable[Input]:
    if record.prompt:
        return (Input(record, piece.seq, piece) for piece in record.prompt.pieces)
    return (Input(record, seq) for seq in record.seqs)


def whole_entry(item: Input, event: Event) -> Entry | None:
    """Return the entry of an item whose event is given, or None if it is not one. A piece's own entry may be cut."""
    piece = item.piece
    return piece.entry if piece and is_thread_message_key(piece.entry.key) else entry_in(event)
