"""The layout of a prompt: how an entry becomes a line of text.

A receipt records the layout's version and each piece's `Rendering`, and `Memory.shown` rebuilds the text from them. So
the text that `render` gives for version 1 must never change, and that includes what `text_of`, `apply_cut` and
`describe` contribute to it. To change the layout, raise `LAYOUT_VERSION`, and go on rendering old receipts as before.
"""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from eventstore.projections.context.cuts import Cut, apply_cut
from eventstore.projections.context.outdated import Outdated, describe
from eventstore.projections.entries.attributes import (
    ANCHOR,
    CONTEXT,
    GUESS,
    IDENTITY,
    LEARNING,
    NAVIGATION,
    PREFERENCE,
    SUMMARY,
    WORKING_TASK,
)
from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.text import (
    is_nameless,
    speaker_of,
    text_for_model,
    text_of,
    without_inline_files,
    without_reasoning,
)

LAYOUT_VERSION = 1
MESSAGE, RECALLED = "message", "recalled"
SECTIONS = (ANCHOR, IDENTITY, PREFERENCE, WORKING_TASK, LEARNING, NAVIGATION, CONTEXT, SUMMARY, RECALLED, MESSAGE)


class Rendering(msgspec.Struct, frozen=True):
    """The choices that were made for one piece. With these, its entry and section determine its text."""

    is_labelled: bool = False
    cut: Cut | None = None
    changes: Sequence[Outdated] = ()


class Piece(msgspec.Struct, frozen=True):
    """One entry of a prompt, as a line of text with its newline.

    Any further lines are indented, so stored text cannot pose as another piece. If it `is_cut`, so is its `entry`.
    For a message or a summary, `outdated` names the facts that came from it and have changed since.
    A piece that `shown` returns `is_erased` if its entry is gone. That entry is then empty, apart from its seq.
    """

    section: str
    entry: Entry
    text: str
    tokens: int
    is_cut: bool = False
    outdated: str | None = None
    is_erased: bool = False
    _rendering: Rendering = Rendering()

    @property
    def seq(self) -> int:
        return self.entry.seq

    @property
    def source(self) -> str:
        """The namespace that it came from."""
        return self.entry.namespace


def rendering_of(piece: Piece) -> Rendering:
    return piece._rendering


def section_of(entry: Entry) -> str:
    """Return the section of an entry that is neither a hit nor a recent message."""
    if entry.kind == ANCHOR:
        return ANCHOR
    if entry.stratum in (IDENTITY, PREFERENCE, WORKING_TASK, NAVIGATION):
        return entry.stratum
    return entry.kind if entry.kind in (CONTEXT, SUMMARY) else LEARNING


def render(section: str, entry: Entry, rendering: Rendering, count_tokens: Callable[[str], int]) -> Piece:
    """Return the piece for an entry, which is given whole. Only a recent message keeps its reasoning."""
    whole = entry
    if rendering.cut:
        entry = _with_value(section, entry, apply_cut(value_to_cut(section, entry), rendering.cut))
    elif entry.message is not None and section != MESSAGE:
        entry = _with_message(entry, without_reasoning(entry.message))
    elif entry.message is not None and "base64," in text_of(entry):
        entry = _with_message(entry, without_inline_files(entry.message))
    name = _name_of(section, entry)
    source = f" from {entry.namespace}" if rendering.is_labelled else ""
    label = f"[{section}{source}] {name}{' (a guess)' if entry.grade == GUESS else ''}".rstrip()
    note = describe(rendering.changes) if rendering.changes else None
    label += f" ({'outdated' if entry.message is not None else 'partly outdated'}: {note})" if note else ""
    text = "\n  ".join(f"{label}{':' if name else ''} {text_for_model(entry)}".splitlines()) + "\n"
    is_cut = bool(rendering.cut) or (entry is not whole and entry != whole)
    return Piece(section, entry, text, count_tokens(text), is_cut, note, False, rendering)


def value_to_cut(section: str, entry: Entry) -> Any:
    """Return what a cut of this piece applies to. A chat message keeps its fields, and all else is only text."""
    if entry.message is None:
        return text_for_model(entry)
    if section == MESSAGE:
        return without_inline_files(entry.message)
    return text_for_model(_with_message(entry, without_reasoning(entry.message)))


def _with_value(section: str, entry: Entry, value: Any) -> Entry:
    if entry.message is None:
        return msgspec.structs.replace(entry, value=value)
    speaker = {name: entry.message[name] for name in ("role", "name") if name in entry.message}
    return _with_message(entry, value if section == MESSAGE else speaker | {"content": value})


def _with_message(entry: Entry, message: dict[str, Any]) -> Entry:
    return msgspec.structs.replace(entry, message=message, value=message.get("content"))


def _name_of(section: str, entry: Entry) -> str:
    if entry.message is None:
        return (entry.conversation and f"of {entry.conversation}") or "" if is_nameless(entry) else entry.key
    if section != RECALLED:
        return speaker_of(entry)
    sent = entry.valid_from  # The log keeps times in UTC, without the sender's zone.
    return f"{sent.date()} {sent:%H:%M} UTC {speaker_of(entry)}".strip()
