"""Entries as text for a model, and what that text costs."""

from collections.abc import Callable
from typing import Any

from eventstore.errors import InvalidInputError
from eventstore.projections.memory.entries import Entry, is_summary_key

TokenCounter = Callable[[str], int]

_BYTES_A_TOKEN = 4
_MEDIA = ("image", "image_url", "input_image", "audio", "input_audio", "file", "input_file", "document")
_NOT_SAID = ("role", "name", "content")


def estimate_tokens(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // _BYTES_A_TOKEN)


def check_counter(count_tokens: TokenCounter | None) -> TokenCounter:
    """Return the estimate, or the caller's counter with its answers checked."""
    if count_tokens is None:
        return estimate_tokens
    if not callable(count_tokens):
        raise InvalidInputError(f"count_tokens must be a function of a text, not {count_tokens!r:.40}.")

    def count(text: str) -> int:
        tokens = count_tokens(text)
        if type(tokens) is not int or tokens < 0:
            raise InvalidInputError(f"count_tokens must return a whole number from 0, not {tokens!r:.40}.")
        return tokens

    return count


def text_of(entry: Entry) -> str:
    """Return a value, or all that a message says. An image or the like is named only: its bytes are no tokens."""
    if entry.message is None:
        return f"(live: ask the probe {entry.probe})" if entry.probe and not entry.probed else as_text(entry.value)
    rest = {name: value for name, value in entry.message.items() if name not in _NOT_SAID and value is not None}
    return " ".join([*map(_text_of_part, _parts(entry)), *([as_text(rest)] if rest else [])])


def prose_of(entry: Entry) -> str:
    """Return only the words of a message, without its tool calls and other fields."""
    return "\n".join(text for part in _parts(entry) if (text := _prose_of_part(part)))


def is_nameless(entry: Entry) -> bool:
    """Say whether the entry's key was made up for it, and so tells a reader nothing."""
    return entry.message is not None or entry.origin is not None or is_summary_key(entry.key)


def speaker_of(entry: Entry) -> str:
    names = [as_text(name) for name in (entry.author, entry.role) if name]
    return "{} ({})".format(*names) if len(names) == 2 else "".join(names)


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    import json  # A program that only gets and puts starts faster without it.

    return json.dumps(value, ensure_ascii=False, default=str)


def is_media(part: Any) -> bool:
    if type(part) is not dict or part.get("type") not in _MEDIA:
        return False
    return type(part.get("source")) is not dict or part["source"].get("type") not in ("text", "content")


def _parts(entry: Entry) -> list[Any]:
    return entry.value if type(entry.value) is list else [] if entry.value is None else [entry.value]


def _prose_of_part(part: Any) -> str | None:
    text = part.get("text") if type(part) is dict else part
    return text if type(text) is str else None


def _text_of_part(part: Any) -> str:
    if is_media(part):
        return f"({part['type']})"
    prose = _prose_of_part(part)
    return as_text(part) if prose is None else prose
