"""Writing a request to Anthropic's Messages API."""

from typing import Any

import msgspec

from eventstore.projections.context.apis import media
from eventstore.projections.context.apis.history import (
    ANTHROPIC,
    ASSISTANT,
    NO_MESSAGE,
    SYSTEM_ROLES,
    USER,
    Call,
    Json,
    Media,
    Message,
    Part,
    Result,
    Text,
)
from eventstore.projections.context.apis.pairing import pair_calls, with_results_after_calls

_MAX_CACHE_MARKS = 4
_THINKING = ("thinking", "redacted_thinking")
_USER_BLOCKS = ("text", "document", "search_result", "container_upload")
_RESULT_BLOCKS = ("text", "document", "search_result", "tool_reference", "browser_state")


def request(system: str, history: list[Message]) -> Json:
    """Return `system` and `messages`. Stored system messages join `system`, since few models take them elsewhere."""
    pair_calls(history, ANTHROPIC)
    instructions, messages = [], list[Json]()
    for message in with_results_after_calls(history):
        if message.role in SYSTEM_ROLES:
            instructions.append(media.plain_text(message.parts))
        elif message.role == ASSISTANT:
            _append(messages, ASSISTANT, _assistant_blocks(message.parts))
        else:
            _append(messages, USER, [_user_block(part, _USER_BLOCKS) for part in message.parts])
    _drop_earlier_thinking(messages)
    if not messages or messages[0]["role"] != USER:
        messages.insert(0, {"role": USER, "content": [_text(NO_MESSAGE)]})
    if messages[-1]["role"] != USER and not _is_paused(messages[-1]["content"]):
        _append(messages, USER, [_text(NO_MESSAGE)])  # Newer models refuse to continue a message of their own.
    _limit_cache_marks([block for message in messages for block in message["content"]])
    return {
        "system": "\n\n".join(filter(None, [*instructions, system])),
        "messages": [message | {"content": _shortest(message["content"])} for message in messages],
    }


def _append(messages: list[Json], role: str, blocks: list[Json]) -> None:
    """Add blocks so that the roles alternate. A message that begins with thinking must still begin with it."""
    if not blocks:
        return
    if messages and messages[-1]["role"] == role:
        if not _is_thinking(blocks[0]) or _is_thinking(messages[-1]["content"][0]):
            messages[-1]["content"] += blocks
            return
        messages.append({"role": USER, "content": [_text(NO_MESSAGE)]})
    messages.append({"role": role, "content": blocks})


def _assistant_blocks(parts: list[Part]) -> list[Json]:
    blocks = list(map(_assistant_block, parts))
    while blocks and _is_thinking(blocks[-1]):  # A message may not end in thinking.
        blocks.pop()
    return blocks


def _assistant_block(part: Part) -> Json:
    stored = part.stored_for(ANTHROPIC) or {}
    if isinstance(part, Call):
        arguments = {"input": part.arguments} if part.is_custom else msgspec.json.decode(part.arguments)
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments} | stored
    if isinstance(part, Text | Media) and stored.get("type") != "text":
        return _text(media.plain_text([part]))
    return stored


def _user_block(part: Part, allowed_types: tuple[str, ...]) -> Json:
    stored = part.stored_for(ANTHROPIC) or {}
    if isinstance(part, Result):
        return _result_block(part) | stored
    if isinstance(part, Media):
        if source := _source(part):
            kind = "image" if part.kind == media.IMAGE else "document"
            title = {"title": part.filename} if part.filename and kind == "document" else {}
            return {"type": kind, **title, **stored, "source": source}
        return _text(media.text_for(part))
    return stored if stored.get("type") in allowed_types else _text(media.plain_text([part]))


def _result_block(result: Result) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": result.call_id}
    if result.is_error:  # An error must have content, and all of it must be text.
        return block | {"content": media.plain_text(result.parts) or "Error", "is_error": True}
    content = [_user_block(part, _RESULT_BLOCKS) for part in result.parts]
    for inner in content:
        inner.pop("cache_control", None)  # It may be only on the outer block.
    return block | {"content": _shortest(content)} if content else block


def _source(part: Media) -> Json | None:
    media_type, data = media.inline_data(part)
    if part.kind == media.AUDIO:
        return None
    if part.file_id and part.api == ANTHROPIC:
        return {"type": "file", "file_id": part.file_id}
    if data and (media.image_url(part) if part.kind == media.IMAGE else media_type == media.PDF):
        return {"type": "base64", "media_type": media_type, "data": data}
    url = media.web_url(part)
    is_readable = part.kind == media.IMAGE or part.api == ANTHROPIC or url.partition("?")[0].lower().endswith(".pdf")
    return {"type": "url", "url": url} if url and is_readable else None


def _drop_earlier_thinking(messages: list[Json]) -> None:
    """Keep only the thinking since the user's last message, which a loop of tool calls needs.

    Newer models refuse thinking if the system text or a message before it has changed, as a context's do between turns.
    """
    is_earlier = False
    for message in reversed(messages):
        if is_earlier:
            message["content"] = [block for block in message["content"] if not _is_thinking(block)]
        is_earlier |= message["role"] == USER and message["content"][0]["type"] != "tool_result"


def _is_paused(blocks: list[Json]) -> bool:
    """Say whether the API stopped while it ran a tool. It goes on if the request ends with that message."""
    answered = {block.get("tool_use_id") for block in blocks}
    return any(block["type"] == "server_tool_use" and block["id"] not in answered for block in blocks)


def _limit_cache_marks(blocks: list[Json]) -> None:
    """Keep the newest marks that a request may have. One for five minutes may not come before one for an hour."""
    kept, has_hour = 0, False
    for block in reversed(blocks):
        if type(mark := block.pop("cache_control", None)) is dict:
            is_hour = mark.get("ttl") == "1h"
            if kept < _MAX_CACHE_MARKS and (is_hour or not has_hour):
                block["cache_control"], kept, has_hour = mark, kept + 1, is_hour


def _is_thinking(block: Json) -> bool:
    return block["type"] in _THINKING


def _shortest(blocks: list[Json]) -> Any:
    return blocks[0]["text"] if len(blocks) == 1 and blocks[0].keys() == {"type", "text"} else blocks


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
