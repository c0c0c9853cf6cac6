"""Writing a request to OpenAI's Responses API.

The API looks an item up by its id, and refuses a reasoning item without the item that followed it, or such an item
without its reasoning. So items keep their ids only where both are sent.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from eventstore.projections.context.apis import media
from eventstore.projections.context.apis.history import (
    ASSISTANT,
    NO_MESSAGE,
    RESPONSES,
    USER,
    Call,
    Json,
    Media,
    Message,
    Part,
    Result,
    Text,
)
from eventstore.projections.context.apis.pairing import pair_calls

_ID_PREFIXES = {"reasoning": "rs", "message": "msg", "function_call": "fc", "custom_tool_call": "ctc"}
_USER_PARTS = ("input_text", "input_video_reference")
_AUDIO_TYPES = ("audio/wav", "audio/mpeg", "audio/mp4", "audio/webm", "audio/ogg", "audio/pcm")


def request(system: str, history: list[Message]) -> Json:
    """Return `instructions` and `input`."""
    _unlink_after_erased(history)
    pair_calls(history, RESPONSES)
    custom = {part.result for each in history for part in each.parts if isinstance(part, Call) and part.is_custom}
    items: list[Json] = []
    used_ids: set[str] = set()
    for is_response, messages in groupby(history, lambda message: message.role == ASSISTANT):
        written = [item for message in messages for item in list(_items(message, custom)) or [None]]
        items += _with_whole_reasoning(written, used_ids) if is_response else filter(None, written)
    items = [item for item in items if item.get("type") != "compaction_trigger" or item is items[-1]]
    return {"instructions": system, "input": items or [{"role": USER, "content": NO_MESSAGE}]}


def _unlink_after_erased(history: list[Message]) -> None:
    """Make ordinary the calls that follow an erased message. It may have been their reasoning."""
    is_after_erased = False
    for message in history:
        is_reasoning = any(part.stored and part.stored["type"] == "reasoning" for part in message.parts)
        is_after_erased = message.role is None or (is_after_erased and message.role == ASSISTANT and not is_reasoning)
        for part in message.parts if is_after_erased else ():
            if isinstance(part, Call):
                part.stored = None


def _with_whole_reasoning(response: list[Json | None], used_ids: set[str]) -> Iterator[Json]:
    """Yield a response's items without reasoning that lost what followed it. None stands for an item left out."""
    pending: list[Json] = []
    has_reasoning = False
    for item in response:
        has_id = item is not None and _take_id(item, used_ids)
        if item and item.get("type") == "reasoning":
            pending += [item] if has_id else []
            has_reasoning = False
            continue
        if pending:
            has_reasoning = item is not None and (has_id or all(each.get("encrypted_content") for each in pending))
            yield from pending if has_reasoning else ()
            pending = []
        if item and item.get("type") in _ID_PREFIXES:
            yield item if has_id and has_reasoning else _without_id(item)
        elif item and (has_id or "id" not in item):
            yield item


def _take_id(item: Json, used_ids: set[str]) -> bool:
    """Say whether an item has an id that OpenAI gave it, and that no earlier item has."""
    name = item.get("id")
    if type(name) is not str or not name.startswith(_ID_PREFIXES.get(item.get("type", ""), "")):
        return False
    if item.get("type") == "local_shell_call_output":  # Its id is that of its call.
        return True
    is_new = name not in used_ids
    used_ids.add(name)
    return is_new


def _without_id(item: Json) -> Json:
    if item["type"] != "message":
        return {name: value for name, value in item.items() if name != "id"}
    text = "\n\n".join(part.get("text") or part["refusal"] for part in item["content"])
    return {"role": ASSISTANT, "content": text} | ({"phase": item["phase"]} if "phase" in item else {})


def _items(message: Message, custom: set[Result | None]) -> Iterator[Json | None]:
    for is_content, parts in groupby(message.parts, lambda part: isinstance(part, Text | Media)):
        if is_content:
            yield _message(message, list(parts))
            continue
        for part in parts:
            stored = part.stored_for(RESPONSES) or {}
            if isinstance(part, Call):
                kind, field = ("custom_tool_call", "input") if part.is_custom else ("function_call", "arguments")
                yield stored | {"type": kind, "call_id": part.id, "name": part.name, field: part.arguments}
            elif isinstance(part, Result):
                kind = "custom_tool_call_output" if part in custom else "function_call_output"
                yield stored | {"type": kind, "call_id": part.call_id, "output": _content(part.parts, in_result=True)}
            else:
                yield stored


def _message(message: Message, parts: list[Part]) -> Json:
    if message.role == ASSISTANT:
        content = list(map(_output_part, parts))
        return {"status": "completed"} | message.item | {"type": "message", "role": ASSISTANT, "content": content}
    return {"role": message.role, "content": _content(parts) if message.role == USER else media.plain_text(parts)}


def _output_part(part: Part) -> Json:
    stored = part.stored_for(RESPONSES) or {}
    if stored.get("type") in ("output_text", "refusal"):
        return stored
    return {"type": "output_text", "text": media.plain_text([part]), "annotations": []}


def _content(parts: list[Part], *, in_result: bool = False) -> Any:
    written = [_input_part(part, ("input_text",) if in_result else _USER_PARTS) for part in parts]
    if len(written) == 1 and written[0].keys() == {"type", "text"}:
        return written[0]["text"]
    return written or ""


def _input_part(part: Part, allowed_types: tuple[str, ...]) -> Json:
    stored = part.stored_for(RESPONSES) or {}
    if stored.get("type") in allowed_types:
        return stored
    if isinstance(part, Media):
        return _media_part(part) or {"type": "input_text", "text": media.text_for(part)}
    return {"type": "input_text", "text": media.plain_text([part])}


def _media_part(part: Media) -> Json | None:
    (media_type, data), file_id = media.inline_data(part), media.openai_file_id(part)
    if part.kind == media.AUDIO:
        return _audio_part(part)
    if part.kind == media.IMAGE:
        source = {"image_url": url} if (url := media.image_url(part)) else {"file_id": file_id}
        return {"type": "input_image", **source, "detail": part.detail or "auto"} if url or file_id else None
    if data:
        source = {
            "filename": media.file_name(part),
            "file_data": media.data_url(media_type, data) if media_type else data,
        }
    else:
        source = {"file_id": file_id} if file_id else {"file_url": media.web_url(part)}
    detail = {"detail": part.detail} if part.detail not in (None, "original") else {}
    return {"type": "input_file", **source, **detail} if all(source.values()) else None


def _audio_part(part: Media) -> Json | None:
    (media_type, data), file_id = media.inline_data(part), media.openai_file_id(part)
    if media_type not in _AUDIO_TYPES and not file_id:
        return None
    source = {"file_id": file_id} if file_id else {"audio_url": media.data_url(media_type, data)}
    stated = (part.stored_for(RESPONSES) or {}).get("format")
    has_format = type(stated) is dict and stated.get("type") in _AUDIO_TYPES
    return {"type": "input_audio", **source} | ({"format": stated} if has_format else {})
