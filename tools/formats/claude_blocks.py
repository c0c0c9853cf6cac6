"""The content blocks of Anthropic's messages, as Claude's export and Claude Code's transcripts hold them."""

import json
import re
from typing import Any

from eventstore.errors import InvalidInputError

Block = dict[str, Any]

_SURROGATE = re.compile("[\ud800-\udfff]")


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def is_reasoning(block: Block) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking")


def as_content(blocks: list[Block]) -> str | list[Block]:
    """Return a message's content: a string if it is all text, and otherwise the blocks."""
    is_text = all(block.get("type") == "text" for block in blocks)
    return "\n\n".join(block["text"] for block in blocks) if is_text else blocks


def well_formed(value: Any) -> Any:
    """Put U+FFFD for each half of an emoji, which JavaScript leaves where it cuts a long text."""
    try:
        text, found = _SURROGATE.subn("\ufffd", json.dumps(value, ensure_ascii=False))
        return json.loads(text) if found else value
    except RecursionError:
        raise InvalidInputError("It is nested too deep.") from None
