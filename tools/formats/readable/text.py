"""Stored values and messages as plain text, for people who do not read JSON."""

import re
from collections import Counter
from datetime import UTC, datetime
from typing import Any

from eventstore.projections.entries.text import is_media
from eventstore.projections.threads.values import Undecoded
from eventstore.tools.present.json_values import ACTIVE_CHARACTERS
from eventstore.tools.present.wording import count

_CONTROL = re.compile(f"[\x00-\x08\x0b-\x1f{ACTIVE_CHARACTERS}\ud800-\udfff]")
_LANGCHAIN_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "tool"}
_HIDDEN_MESSAGE_FIELDS = frozenset({"role", "name", "content", "type", "id", "status"})
_EMPTY: tuple[object, ...] = (None, "", [], {})


def printable(text: str) -> str:
    """Escape the characters that could control a terminal or reorder the text. Line breaks and tabs are kept."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def time_text(moment: datetime | None) -> str:
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat(" ", "seconds") + " UTC" if moment else ""


def value_text(value: Any, lost: Counter[str]) -> str:
    """Return a value as indented lines, one for each field or item. Bytes that are not text are counted as lost."""
    if isinstance(value, dict) and value:
        return "\n".join(_nested(f"{name}:", item, lost) for name, item in value.items())
    if isinstance(value, list | tuple) and value:
        return "\n".join("• " + value_text(item, lost).replace("\n", "\n  ") for item in value)
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            lost["binary"] += 1
            return f"({count(len(value), 'byte')} of binary data)"
    if isinstance(value, Undecoded):
        return str(value)
    if isinstance(value, datetime):
        return time_text(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "(empty)" if value in _EMPTY else str(value)


def speaker_of(message: dict[str, Any]) -> str:
    kind = str(message.get("role") or message.get("type") or "").removesuffix("MessageChunk")
    role = _LANGCHAIN_ROLES.get(kind.lower(), kind.replace("_", " "))
    name = message.get("name")
    return f"{name} ({role})" if name and role else str(name or role)


def message_text(message: dict[str, Any], lost: Counter[str]) -> str:
    """Return a message's content, followed by its other fields, such as tool calls."""
    content = message.get("content")
    parts = content if type(content) is list else [] if content in _EMPTY else [content]
    lines = [_part_text(part, lost) for part in parts]
    if rest := {
        name: value for name, value in message.items() if name not in _HIDDEN_MESSAGE_FIELDS and value not in _EMPTY
    }:
        lines.append(value_text(rest, lost))
    return "\n".join(lines)


def _part_text(part: Any, lost: Counter[str]) -> str:
    if type(part) is dict and type(part.get("text")) is str:
        return str(part["text"])
    text = value_text(part, lost)
    if is_media(part) and "base64" in text:
        lost["binary"] += 1
        return f"({part['type'].replace('_', ' ')})"
    return text


def _nested(label: str, value: Any, lost: Counter[str]) -> str:
    text = value_text(value, lost)
    is_block = "\n" in text or (isinstance(value, dict | list | tuple) and bool(value))
    return label + ("\n" + text).replace("\n", "\n  ") if is_block else f"{label} {text}"
