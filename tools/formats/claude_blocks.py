"""The content blocks of Anthropic's messages, as Claude's export and Claude Code's transcripts hold them."""

from typing import Any

Block = dict[str, Any]


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def is_reasoning(block: Block) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking")


def as_content(blocks: list[Block]) -> str | list[Block]:
    """Return a message's content: a string if it is all text, and otherwise the blocks."""
    is_text = all(block.get("type") == "text" for block in blocks)
    return "\n\n".join(block["text"] for block in blocks) if is_text else blocks
