"""Rendering entries as text for a model.

What these functions return is part of a prompt's layout, which must not change: see `context/layout.py`.
"""

import re
from collections.abc import Iterator
from typing import Any

from eventstore.projections.entries.schema import Entry, is_summary_key

INPUT_FIELDS = ("arguments", "input")  # A call's input is the model's own, and its fields mean nothing to an API.
PROSE_FIELDS = ("content", "text", "output", *INPUT_FIELDS)  # A model reads these as text, whatever they hold.

_MEDIA = ("image", "image_url", "input_image", "audio", "input_audio", "file", "input_file", "document")
_FIELDS_SHOWN_APART = ("role", "name", "content")
REASONING_PARTS = ("thinking", "redacted_thinking", "reasoning")
REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks")
_MIN_ENCODED_CHARACTERS = 200
# These are compiled on first use, so that a program that only gets and puts starts faster.
_DATA_URL_START = r"data:([\w.+-]{1,40}/[\w.+-]{1,80})[\w;=.-]{0,80};base64,"
_DATA_URL = rf"(?a){_DATA_URL_START}[\w+/=-]{{{_MIN_ENCODED_CHARACTERS},}}"
_ENCODED = rf"(?a){_DATA_URL_START}[\w+/=-]*|(?<![\w+/=-])[\w+/=-]{{{_MIN_ENCODED_CHARACTERS},}}"


def text_of(entry: Entry) -> str:
    """Return a value or a whole message as text. A message's images, files and encrypted fields are only named."""
    if entry.message is None:
        return f"(live: ask the probe {entry.probe})" if entry.probe and not entry.probed else as_text(entry.value)
    rest = {
        name: value for name, value in entry.message.items() if name not in _FIELDS_SHOWN_APART and value is not None
    }
    return " ".join([*map(_text_of_part, _parts(entry)), *([as_text(readable(rest, ""))] if rest else [])])


def text_for_model(entry: Entry) -> str:
    """Like `text_of`, but an image or a file that is stored in a keyed entry, or within a text, is only named too."""
    text = text_of(entry)
    if "base64" not in text:
        return text
    return re.sub(_DATA_URL, r"(\1)", text if entry.message is not None else as_text(_without_files(entry.value)))


def without_inline_files(value: Any, field: str = "") -> Any:
    """Return a message with a name in the place of each data URL within its text, which a model could not read."""
    if type(value) is str:
        return re.sub(_DATA_URL, r"(\1)", value) if field in PROSE_FIELDS else value
    if type(value) is list:
        return [without_inline_files(item, field) for item in value]
    if type(value) is not dict or is_media(value):
        return value
    return {name: without_inline_files(item, field if field in INPUT_FIELDS else name) for name, item in value.items()}


def without_reasoning(message: dict[str, Any]) -> dict[str, Any]:
    """Return a message without its thinking parts and fields. Of a reasoning item, only the type is left."""
    if message.get("type") == "reasoning":
        return message if "role" in message else {"type": "reasoning"}
    kept = {name: value for name, value in message.items() if name not in REASONING_FIELDS}
    if type(parts := kept.get("content")) is list:
        kept["content"] = [part for part in parts if type(part) is not dict or part.get("type") not in REASONING_PARTS]
    return kept


def is_encoded(text: str) -> bool:
    """Say whether a whole text is encoded data: a data URL, or a long run of base64 or hex digits."""
    is_candidate = len(text) >= _MIN_ENCODED_CHARACTERS or text.startswith("data:")
    return is_candidate and next(encoded_runs(text, 1), None) == (0, len(text))


def encoded_runs(text: str, before: int) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each run of encoded data that starts before a position."""
    pattern = re.compile(_ENCODED)
    for run in pattern.finditer(text, 0, before + 2 * _MIN_ENCODED_CHARACTERS):
        whole = pattern.match(text, run.start()) or run
        if run.start() < before and (run[1] or len(set(run[0])) > 8):  # A rule of dashes is not data.
            yield whole.span()


def prose_of(entry: Entry) -> str:
    """Return only the words of a message, without its tool calls and other fields."""
    return "\n".join(text for part in _parts(entry) if (text := _prose_of_part(part)))


def is_nameless(entry: Entry) -> bool:
    """Say whether the entry's key was generated, and so means nothing to a reader."""
    return entry.message is not None or entry.origin is not None or is_summary_key(entry.key)


def speaker_of(entry: Entry) -> str:
    """Return a message's author and role, as far as it has them."""
    names = [as_text(name) for name in (entry.author, entry.role) if name]
    return "{} ({})".format(*names) if len(names) == 2 else "".join(names)


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    import json  # A program that only gets and puts starts faster without it.

    return json.dumps(value, ensure_ascii=False, default=str)


def is_media(part: Any) -> bool:
    """Say whether a part of a message is an image, a recording or a file, rather than text."""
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
    return as_text(readable(part, "content")) if prose is None else prose


def readable(value: Any, field: str) -> Any:
    """Return a field of a message with a name in the place of each image, file, signature and encrypted text."""
    if type(value) is str:
        return "(encoded)" if field not in PROSE_FIELDS and is_encoded(value) else value
    if type(value) is list:
        return [readable(item, field) for item in value]
    if type(value) is not dict or field in INPUT_FIELDS:
        return value
    if field in PROSE_FIELDS and is_media(value):
        return f"({value['type']})"
    return {name: readable(item, name) for name, item in value.items()}


def _without_files(value: Any) -> Any:
    if type(value) is list:
        return list(map(_without_files, value))
    if type(value) is not dict:
        return value
    if value.get("type") == "base64" and "data" in value:
        return f"({as_text(value.get('media_type', 'file'))})"
    return {name: _without_files(item) for name, item in value.items()}
