"""Writing a request to OpenAI's Chat Completions API."""

from collections.abc import Iterator

from eventstore.projections.context.apis import media
from eventstore.projections.context.apis.history import (
    CHAT,
    NO_MESSAGE,
    USER,
    Call,
    Json,
    Media,
    Message,
    Part,
    Result,
    Text,
)
from eventstore.projections.context.apis.own_fields import valid_name
from eventstore.projections.context.apis.pairing import pair_calls, with_results_after_calls

_AUDIO_FORMATS = {"audio/wav": "wav", "audio/mpeg": "mp3"}


def request(system: str, history: list[Message]) -> Json:
    """Return `messages`, of which the first has the system text, if there is any."""
    pair_calls(history, CHAT)
    messages: list[Json] = [{"role": "system", "content": system}] if system else []
    for message in with_results_after_calls(history):
        if results := [part for part in message.parts if isinstance(part, Result)]:
            messages += _tool_messages(results)
        else:
            messages.append(_message(message))
    return {"messages": messages or [{"role": USER, "content": NO_MESSAGE}]}


def _message(message: Message) -> Json:
    written: Json = {"role": message.role, "content": media.plain_text(message.parts) or None}
    if message.role == USER:
        parts = list(map(_user_part, message.parts))
        written["content"] = parts[0]["text"] if len(parts) == 1 and parts[0].keys() == {"type", "text"} else parts
    if message.author:
        written["name"] = valid_name(message.author)
    if calls := [_call(part) for part in message.parts if isinstance(part, Call)]:
        written["tool_calls"] = calls
    return written


def _call(call: Call) -> Json:
    if call.is_custom:
        return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": call.arguments}}
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _tool_messages(results: list[Result]) -> Iterator[Json]:
    """Yield a message for each result. It can hold only text, so media follows them all in a message of the user."""
    attached: list[Json] = []
    for result in results:
        texts = []
        for part in result.parts:
            if isinstance(part, Media) and (written := _media_part(part)):
                texts.append(f"({part.kind} in the next user message)")
                attached += [{"type": "text", "text": f"From the result of the tool call {result.call_id}:"}, written]
            else:
                texts.append(_user_part(part)["text"])
        yield {"role": "tool", "tool_call_id": result.call_id, "content": "\n\n".join(texts)}
    if attached:
        yield {"role": USER, "content": attached}


def _user_part(part: Part) -> Json:
    if isinstance(part, Media):
        return _media_part(part) or {"type": "text", "text": media.text_for(part)}
    assert isinstance(part, Text)
    return part.stored_for(CHAT) or {"type": "text", "text": part.text}


def _media_part(part: Media) -> Json | None:
    media_type, data = media.inline_data(part)
    if part.kind == media.IMAGE and (url := media.image_url(part)):
        return {"type": "image_url", "image_url": {"url": url} | ({"detail": part.detail} if part.detail else {})}
    if part.kind == media.AUDIO and media_type in _AUDIO_FORMATS:
        return {"type": "input_audio", "input_audio": {"data": data, "format": _AUDIO_FORMATS[media_type]}}
    if part.kind == media.FILE and media_type == media.PDF:
        file = {"filename": media.file_name(part), "file_data": media.data_url(media_type, data)}
        return {"type": "file", "file": file}
    if part.kind == media.FILE and (file_id := media.openai_file_id(part)):
        return {"type": "file", "file": {"file_id": file_id}}
    return None
