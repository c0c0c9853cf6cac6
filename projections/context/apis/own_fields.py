"""Making valid what eventstore itself puts into a message: an author's name, and the ChatGPT importer's pointers."""

import re
import unicodedata
import zlib
from typing import Any

from eventstore.projections.context.apis.history import Json

_POINTER_TYPES = ("image", "audio", "file")


def with_valid_own_fields(message: Json) -> Json:
    """Return a message as it was stored, except for a name or a pointer that Chat Completions would refuse."""
    message = dict(message)
    if message.get("name") and message.get("role") not in (None, "function"):  # Otherwise it names a tool.
        if "type" in message:
            del message["name"]  # Only Chat Completions has names, and its messages have no type.
        else:
            message["name"] = valid_name(str(message["name"]))
    if type(message.get("content")) is list:
        message["content"] = [_without_pointer(part) for part in message["content"]]
    return message


def valid_name(name: str, max_length: int = 64) -> str:
    """Return a name in ASCII letters, digits, `_` and `-`, which every API accepts for a speaker or a tool.

    Accents are dropped, and other letters become their code points, so that speakers stay apart in every script.
    """
    letters = (each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    spelled = "".join(each if each.isascii() or each.isspace() else f"u{ord(each):x}" for each in letters)
    valid = re.sub(r"[^\w-]", "_", spelled, flags=re.ASCII) or "_"
    return valid if len(valid) <= max_length else f"{valid[: max_length - 9]}_{zlib.crc32(name.encode()):08x}"


def _without_pointer(part: Any) -> Any:
    """Replace a pointer into ChatGPT's own storage, which no API can follow, by a note."""
    is_media = type(part) is dict and part.get("type") in _POINTER_TYPES
    if is_media and ("content_type" in part or "asset_pointer" in part):
        return {"type": "text", "text": not_shown(part["type"])}
    return part


def not_shown(kind: str, name: str = "") -> str:
    """Return the text that stands for an image, a file or a recording that cannot be sent."""
    return f"({kind} not shown: {name})" if name else f"({kind} not shown)"
