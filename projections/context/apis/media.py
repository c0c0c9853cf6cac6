"""Reading images, files and recordings in any API's shape, and what the writers need to know of them."""

import base64
import re
from typing import Any

from eventstore.projections.context.apis.fields import accepted_fields
from eventstore.projections.context.apis.history import ANTHROPIC, CHAT, RESPONSES, Json, Media, Part, Text
from eventstore.projections.context.apis.own_fields import not_shown

IMAGE, FILE, AUDIO = "image", "file", "audio"
KINDS = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot"), IMAGE),
    **dict.fromkeys(("document", "file", "input_file"), FILE),
    **dict.fromkeys(("audio", "input_audio"), AUDIO),
}
PDF = "application/pdf"

_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")  # All three APIs take these, and no others.
_DETAILS = ("auto", "low", "high", "original")
_DATA_URL = re.compile(r"data:([^;,]*)(?:;[^;,]*)*?;base64,", re.IGNORECASE)
# How each format begins in base64. Anthropic refuses an image that is not of its stated type.
_SIGNATURES = {"/9j/": "image/jpeg", "iVBORw0KGg": "image/png", "R0lGOD": "image/gif", "JVBERi0": PDF}
_ENDINGS = {PDF: "pdf", "text/plain": "txt", "text/markdown": "md", "text/csv": "csv", "application/json": "json"}
_OTHER_NAMES = {"image/jpg": "image/jpeg", "audio/mp3": "audio/mpeg", "audio/x-wav": "audio/wav"}


def read_media(part: Json) -> Media:
    """Read a part whose type is in `KINDS`. One in no API's shape has neither a URL nor a file id."""
    kind, source = KINDS[part["type"]], part.get("source")
    if type(source) is dict:
        url = data_url(_text(source, "media_type"), _text(source, "data")) or _text(source, "url")
        stored = accepted_fields(ANTHROPIC, part)
        return Media(kind, url, _text(source, "file_id"), _text(part, "title"), api=ANTHROPIC, stored=stored)
    inner = part.get(part["type"])  # Chat Completions nests the fields under the type's name.
    fields = inner if type(inner) is dict else part
    name = _text(fields, "filename")
    stated_type = f"audio/{_text(fields, 'format')}" if kind == AUDIO else _type_of_file(name)
    url = data_url(stated_type, _text(fields, "file_data", "data"))
    url = url or _text(fields, "url", "image_url", "file_url", "audio_url")
    media = Media(kind, url, _text(fields, "file_id"), name, fields.get("detail"), api=CHAT)
    media.detail = media.detail if media.detail in _DETAILS else None
    if kind == AUDIO and fields is part and (media.url or media.file_id):
        media.api, media.stored = RESPONSES, accepted_fields(RESPONSES, part)
    return media


def data_url(media_type: str, data: str) -> str:
    return data if not data or data.startswith("data:") else f"data:{media_type};base64,{data}"


def is_data_url(text: str) -> bool:
    return _DATA_URL.match(text) is not None


def inline_data(media: Media) -> tuple[str, str]:
    """Return the media type and the base64 of media that is held in the message, or else two empty strings."""
    match = _DATA_URL.match(media.url)
    if match is None or not (data := media.url[match.end() :]):
        return "", ""
    found = next((name for start, name in _SIGNATURES.items() if data.startswith(start)), match[1].lower())
    return _OTHER_NAMES.get(found, found), data


def web_url(media: Media) -> str:
    return media.url if media.url[:8].lower().startswith(("http://", "https://")) else ""


def image_url(media: Media) -> str:
    """Return the URL or data URL of an image that the APIs can read, or else an empty string."""
    media_type, data = inline_data(media)
    return data_url(media_type, data) if media_type in _IMAGE_TYPES else web_url(media)


def openai_file_id(media: Media) -> str:
    return "" if media.api == ANTHROPIC else media.file_id


def file_name(media: Media) -> str:
    """Return a name for a file in the message. OpenAI requires one, and tells the format by its ending."""
    name, ending = media.filename or "file", _ENDINGS.get(inline_data(media)[0])
    return f"{name}.{ending}" if ending and not _type_of_file(name) else name


def note_for(media: Media) -> str:
    """Return the text that stands for media that cannot be sent."""
    return not_shown(media.kind, media.filename or web_url(media))


def text_for(media: Media) -> str:
    """Return a text file's content for an API that does not take the file, and for any other media a note."""
    media_type, data = inline_data(media)
    if media_type.startswith("text/") or media_type == "application/json":
        try:
            text = base64.b64decode(data).decode()
        except ValueError:
            text = ""
        if text.strip():
            return f"{media.filename}\n{text}" if media.filename else text
    return note_for(media)


def plain_text(parts: list[Part]) -> str:
    """Return parts as one string, for a message that cannot hold media, such as the system's or the assistant's."""
    shown = (part for part in parts if isinstance(part, Text | Media))
    return "\n\n".join(part.text if isinstance(part, Text) else note_for(part) for part in shown)


def _type_of_file(name: str) -> str:
    return next((media_type for media_type, ending in _ENDINGS.items() if name.lower().endswith(f".{ending}")), "")


def _text(fields: dict[str, Any], *names: str) -> str:
    return next((fields[name] for name in names if type(fields.get(name)) is str), "")
