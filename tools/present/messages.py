"""A message as one text for people: the parts that a transcript shows, without ids and encoded data."""

import re

from eventstore.projections.entries.message_parts import parts_of, speaker_name
from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.transcript_types import MessagePart, is_session

__all__ = ["is_session", "message_text", "speaker_name"]


def message_text(entry: Entry) -> str:
    """Return a message's words and tool results as they are, and each of its other parts in parentheses."""
    return " ".join(filter(None, map(_part_text, parts_of(entry)))) or "(no text)"


def _part_text(part: MessagePart) -> str:
    if part.kind in ("text", "result"):
        return f"(error) {part.text}".rstrip() if part.is_error else part.text
    detail = re.sub(r"\n *", " ", part.text)
    if part.kind == "call":
        return f"(calls {part.name} {detail})" if detail else f"(calls {part.name})"
    return f"({part.name or part.kind}: {detail})" if detail else f"({part.name or part.kind})"
