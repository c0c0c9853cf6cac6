"""Rebuilding a prompt from its receipt, and the fields that a receipt needs for that.

A receipt outlives the erasure of what it lists, so these fields hold no text: only each piece's section, its cut, the
seqs behind its note, and a digest that an erasure makes useless. docs/format.md describes them.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from eventstore.errors import InvalidInputError, NotFoundError
from eventstore.format.events import ERASED, Event
from eventstore.log.lineage import RECEIPT
from eventstore.log.points import Point
from eventstore.log.txn import ReadTxn
from eventstore.log.view import LogView
from eventstore.projections.context.cuts import Cut
from eventstore.projections.context.layout import (
    LAYOUT_VERSION,
    MESSAGE,
    RECALLED,
    Piece,
    Rendering,
    render,
    rendering_of,
    section_of,
)
from eventstore.projections.context.outdated import UNNAMED, Outdated
from eventstore.projections.context.prompt import Prompt
from eventstore.projections.entries.schema import (
    Entry,
    entry_of,
    has_known_version,
    is_memory_event,
    newer_format_error,
)
from eventstore.projections.entries.tokens import estimate_tokens
from eventstore.util.times import to_us

Difference = Literal["cuts_unknown", "erased", "probed", "unchecked", "mismatch"]

_EXPLANATIONS: dict[Difference, str] = {
    "cuts_unknown": "The cuts are unknown: this receipt lists only the entries, so each is given whole, and may have "
    "had another label.",
    "erased": "Part of it has been erased since, so the rest cannot be checked against the receipt's digest.",
    "probed": "It held the answers of probes, which are never stored.",
    "unchecked": "The receipt has no digest to check it against, as happens when it is imported into another store.",
    "mismatch": "It does not match the receipt's digest: the context was edited before it was recorded.",
}


class Shown(Prompt, frozen=True):
    """A prompt as it was shown, rebuilt from its receipt. Its `tokens` are by the default estimate.

    `differences` says in what ways its text may differ from the original.
    """

    receipt: int
    differences: list[Difference]

    @property
    def is_exact(self) -> bool:
        """Whether the text is the original, as the receipt's digest confirms."""
        return not self.differences

    @property
    def cuts_known(self) -> bool:
        """False for a receipt of a search, or one that release 0.1.0 wrote."""
        return "cuts_unknown" not in self.differences

    @property
    def note(self) -> str | None:
        """The differences, in words."""
        return " ".join(_EXPLANATIONS[each] for each in self.differences) or None


class RecordedPiece(msgspec.Struct, frozen=True, omit_defaults=True):
    """One of a receipt's `pieces`. One that has only a section is stored as that name.

    `outdated` has, for each fact in its note, the seq that changed it (0 if it is unnamed) and whether that deleted it.
    An `absent` piece was not in the export that this receipt was imported from, and has no cause.
    """

    section: str
    cut: Cut | None = None
    outdated: tuple[tuple[Annotated[int, Meta(ge=0, le=2**62)], bool], ...] = ()
    probed: bool = False
    absent: bool = False


def layout_data(log: LogView, pieces: Sequence[Piece]) -> dict[str, Any]:
    """Return the fields of a receipt from which these pieces can be rebuilt."""
    data: dict[str, Any] = {"layout": LAYOUT_VERSION, "pieces": [_stored(_recorded(piece)) for piece in pieces]}
    if any(rendering_of(piece).is_labelled for piece in pieces):
        data["labelled"] = True
    return data | {"digest": _digest(log, pieces)}


def recorded_pieces(data: dict[str, Any]) -> list[RecordedPiece]:
    return [
        RecordedPiece(each) if type(each) is str else msgspec.convert(each, RecordedPiece) for each in data["pieces"]
    ]


def with_translated_seqs(
    data: dict[str, Any], shown: Sequence[int], translate: Callable[[int], int | None]
) -> dict[str, Any]:
    """Return a receipt's data for another log. It loses its digest, since the events get other salts there."""
    seqs, pieces = iter(shown), []
    for piece in recorded_pieces(data):
        if piece.absent or not translate(next(seqs)):
            pieces.append(RecordedPiece(piece.section, absent=True))
        else:
            outdated = tuple(((seq and translate(seq)) or 0, is_deleted) for seq, is_deleted in piece.outdated)
            pieces.append(msgspec.structs.replace(piece, outdated=outdated))
    return data | {"pieces": list(map(_stored, pieces)), "digest": None}


def rebuild_shown(log: LogView, receipt: Event) -> Shown:
    """Return the prompt of a receipt. It reads the receipt's causes, and nothing that was written since."""
    _require_receipt(log, receipt)
    data, differences = receipt.data, list[Difference]()
    events = [log.event(seq) for seq in receipt.causes[: data["shown"]]]
    if "layout" in data:
        recorded = recorded_pieces(data)
        pieces = list(_rebuilt(log, recorded, iter(events), data.get("labelled", False)))
        differences += _check(log, pieces, recorded, data["digest"])
    else:
        is_labelled = len({event.namespace for event in events if not event.is_placeholder}) > 1
        pieces = list(_whole_pieces(log, data, events, is_labelled))
        differences += ["cuts_unknown", "erased"] if any(piece.is_erased for piece in pieces) else ["cuts_unknown"]
    point = data.get("point") or {"seq": receipt.seq - 1, "time": receipt.time}
    pinned = Point(point["seq"], to_us(point["time"]))
    return Shown(log.log_id, receipt.namespace, pinned, pieces, receipt.seq, differences)


def _require_receipt(log: LogView, event: Event) -> None:
    if event.is_placeholder:
        raise NotFoundError(f"Event {event.seq} {_gone(event)}.")
    if event.type != RECEIPT:
        cited = next((seq for seq in event.causes if log.event(seq).type == RECEIPT), None)
        hint = f"It cites the receipt {cited}." if cited else "It cites no receipt either."
        raise InvalidInputError(f"Event {event.seq} is a {event.type}, not a receipt. {hint}")
    if not has_known_version(event) or event.data.get("layout", LAYOUT_VERSION) != LAYOUT_VERSION:
        raise newer_format_error(event)


def _recorded(piece: Piece) -> RecordedPiece:
    rendering = rendering_of(piece)
    outdated = tuple((change.seq, change.is_deleted) for change in rendering.changes)
    return RecordedPiece(piece.section, rendering.cut, outdated, piece.entry.probed)


def _stored(piece: RecordedPiece) -> Any:
    return piece.section if piece == RecordedPiece(piece.section) else msgspec.to_builtins(piece)


def _digest(log: LogView, pieces: Sequence[Piece]) -> bytes | None:
    """Return the digest of the pieces' text, keyed by every event that the text came from.

    A probe's answer is left out, since no erasure could make the digest forget it.
    """
    named = (change.seq for piece in pieces for change in rendering_of(piece).changes if change.seq)
    text = "".join(piece.text for piece in pieces if not piece.entry.probe)
    return log.read(ReadTxn.erasable_digest, [*(piece.seq for piece in pieces), *named], text.encode())


def _check(
    log: LogView, pieces: list[Piece], recorded: list[RecordedPiece], digest: bytes | None
) -> Iterator[Difference]:
    if any(piece.probed for piece in recorded):
        yield "probed"
    if any(piece.is_erased for piece in pieces) or (actual := _digest(log, pieces)) is None:
        yield "erased"
    elif digest != actual:
        yield "unchecked" if digest is None else "mismatch"


def _rebuilt(
    log: LogView, recorded: list[RecordedPiece], events: Iterator[Event], is_labelled: bool
) -> Iterator[Piece]:
    for piece in recorded:
        event = None if piece.absent else next(events)
        if event is None or not is_memory_event(event):
            yield _missing(piece.section, event)
        else:
            changes = tuple(
                Outdated((seq and log.event(seq).key) or UNNAMED, is_deleted, seq) for seq, is_deleted in piece.outdated
            )
            yield render(piece.section, entry_of(event), Rendering(is_labelled, piece.cut, changes), estimate_tokens)


def _whole_pieces(log: LogView, data: dict[str, Any], events: list[Event], is_labelled: bool) -> Iterator[Piece]:
    """Yield the pieces of a receipt that has no layout. A step of a LangGraph thread may have held several hits."""
    places = data.get("places")
    is_aligned = type(places) is list and len(places) == len(events)  # An import may have dropped some causes.
    for position, event in enumerate(events):
        if places is None or event.is_placeholder or is_memory_event(event):
            yield _whole(event, data["of"], is_labelled)
            continue
        from eventstore.projections.entries.thread_messages import ThreadReader

        thread = ThreadReader(log, event.namespace, event.seq)
        for entry in thread.first_written(event.seq, places[position] if is_aligned else None):
            yield render(RECALLED, entry, Rendering(is_labelled), estimate_tokens)


def _whole(event: Event, of: str, is_labelled: bool) -> Piece:
    """Return the piece for an entry of a receipt that has no layout."""
    if not is_memory_event(event):
        return _missing(RECALLED if of != "context" else "unknown", event)
    entry = entry_of(event)
    section = RECALLED if of != "context" else section_of(entry) if entry.message is None else MESSAGE
    return render(section, entry, Rendering(is_labelled), estimate_tokens)


def _missing(section: str, event: Event | None) -> Piece:
    text = f"[{section}] ({f'entry {event.seq} {_gone(event)}' if event else 'erased, or not exported'})\n"
    entry = Entry("", "", None, event.seq if event else 0, event.time_us if event else 0)
    return Piece(section, entry, text, estimate_tokens(text), is_erased=True)


def _gone(placeholder: Event) -> str:
    return "was erased" if placeholder.type == ERASED else "was lost"
