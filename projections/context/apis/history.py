"""A conversation in a form that belongs to no API.

A part keeps the object that it was read from, so that the API which it came from gets it back with all its fields.
"""

from typing import Any

import msgspec

ANTHROPIC, CHAT, RESPONSES = "anthropic", "openai-chat", "openai-responses"
USER, ASSISTANT = "user", "assistant"
SYSTEM_ROLES = ("system", "developer")
NO_MESSAGE = "(no message)"  # the text of a user's message that an API requires and the history lacks

Json = dict[str, Any]


class Part(msgspec.Struct, kw_only=True, eq=False):
    """A part of a message. `stored` has those of its fields that `api` accepts, or is None if it is not valid."""

    api: str | None = None
    stored: Json | None = None

    def stored_for(self, api: str) -> Json | None:
        return self.stored if self.api == api else None


class Text(Part):
    text: str


class Media(Part):
    """An image, a file or a recording: either a URL, which may be a data URL, or a file uploaded to `api`'s vendor."""

    kind: str
    url: str = ""
    file_id: str = ""
    filename: str = ""
    detail: str | None = None


class Opaque(Part):
    """A part that only its own API understands, such as signed reasoning. Other APIs do not get it."""


class Result(Part):
    """A tool's output. `is_builtin` says that its API has a type of its own for this tool."""

    call_id: str
    parts: list[Part]
    is_error: bool = False
    is_builtin: bool = False


class Call(Part):
    """A tool call. `arguments` is the text of a JSON object, or free text if the call `is_custom`."""

    id: str
    name: str
    arguments: str
    is_custom: bool = False
    is_builtin: bool = False
    result: Result | None = None


class Message(msgspec.Struct, eq=False):
    """One message or item. It has no `role` if it was erased. `item` has the fields of a Responses message."""

    role: str | None
    parts: list[Part]
    seq: int = 0
    conversation: str | None = None
    author: str | None = None
    item: Json = {}


def with_label(label: str, parts: list[Part]) -> list[Part]:
    """Return the parts with a label, such as a speaker's name, before their text."""
    if parts and isinstance(parts[0], Text):
        return [Text(f"{label}: {parts[0].text}"), *parts[1:]]
    return [Text(f"{label}:"), *parts]
