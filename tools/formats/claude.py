"""Reading the conversations of Claude's data export as messages, in the shape of Anthropic's API.

One answer in the export holds its tool calls and their results. The API has the results in a message of the user, so
such an answer becomes several messages.
"""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.validate import check_name
from eventstore.projections.entries.tool_calls import objects_in
from eventstore.tools.formats.claude_blocks import Block, as_content, is_reasoning, text_block
from eventstore.tools.formats.conversations import (
    ATTACHMENTS,
    NO_TEXT,
    OTHER_BRANCH,
    REASONING_PARTS,
    ExportedMessages,
    chat_message,
    well_formed,
)
from eventstore.tools.ingest.message_segments import ChatMessage
from eventstore.tools.ingest.record_checks import convert_to, describe_value, parse_time
from eventstore.tools.present.format_names import CLAUDE

_ROOT = "00000000-0000-4000-8000-000000000000"  # the parent of a conversation's first message


class _Message(msgspec.Struct):
    sender: str
    uuid: str | None = None
    parent_message_uuid: str | None = None
    created_at: str | float | None = None
    text: str | None = None
    content: list[Block] | str | None = None
    attachments: list[dict[str, Any]] | None = None
    files: list[Any] | None = None


class _Heading(msgspec.Struct):
    uuid: str


class _Conversation(msgspec.Struct):
    chat_messages: list[_Message]
    name: str | None = None
    model: str | None = None
    created_at: str | float | None = None
    current_leaf_message_uuid: str | None = None


def looks_like(value: Any) -> bool:
    return type(value) is dict and "chat_messages" in value


class ClaudeMessages(ExportedMessages):
    """The checked messages of Claude's export."""

    format = CLAUDE

    def name_of(self, value: Any) -> str | None:
        if type(value) is not dict or not value.keys() & {"chat_messages", "uuid"}:
            raise InvalidInputError(f"A conversation of Claude needs 'chat_messages'. {describe_value(value)}")
        return None if value.get("chat_messages") in (None, []) else convert_to(value, _Heading).uuid

    def messages_in(self, value: dict[str, Any], name: str, left_out: Counter[str]) -> list[ChatMessage]:
        conversation = convert_to(well_formed(value), _Conversation)
        time, times = parse_time(conversation.created_at), list[datetime | None]()
        for message in conversation.chat_messages:
            times.append(time := parse_time(message.created_at) or time)
        branch, messages = _chosen_branch(conversation, times), []
        left_out[OTHER_BRANCH] += len(times) - len(branch)
        for index in branch:
            message = conversation.chat_messages[index]
            said = list(_split(message, _blocks(message, check_name(message.uuid or str(index), "uuid"), left_out)))
            left_out[NO_TEXT] += not said
            ids = {"id": message.uuid} if message.uuid else {}
            details = {"title": conversation.name, "model": conversation.model}
            messages += [chat_message(each, name, times[index], CLAUDE, ids, **details) for each in said]
        return messages


def _chosen_branch(conversation: _Conversation, times: list[datetime | None]) -> list[int]:
    """Return the positions of the messages that lead to the current one, or else to the latest.

    A message whose parent is not given, or not in the export, follows the one before it.
    """
    messages = conversation.chat_messages
    positions = {message.uuid: index for index, message in enumerate(messages) if message.uuid}
    are_openings = all(each.parent_message_uuid == _ROOT and each.sender == messages[0].sender for each in messages)
    if not are_openings and not any(message.parent_message_uuid in positions for message in messages):
        return list(range(len(messages)))
    parents = [_parent(message, index, positions) for index, message in enumerate(messages)]
    leaves = set(range(len(messages))).difference(parents) or {len(messages) - 1}
    latest = max(leaves, key=lambda leaf: (time.timestamp() if (time := times[leaf]) else 0, leaf))
    index, branch = positions.get(conversation.current_leaf_message_uuid or "", latest), dict[int, None]()
    while index >= 0:
        if index in branch:
            raise InvalidInputError(f"The chosen branch comes back to the message {messages[index].uuid!r:.80}.")
        branch[index], index = None, parents[index]
    return list(reversed(branch))


def _parent(message: _Message, index: int, positions: dict[str, int]) -> int:
    parent = message.parent_message_uuid
    return -1 if parent in (None, _ROOT) else positions.get(parent or "", index - 1)


def _blocks(message: _Message, id: str, left_out: Counter[str]) -> list[Block]:
    """Return a message's content as the API takes it. `text` repeats the blocks, and is all that old exports have."""
    given = [text_block(message.content)] if isinstance(message.content, str) else message.content or []
    left_out[REASONING_PARTS] += any(map(is_reasoning, given))
    blocks = list(_converted(given, id))
    if not blocks and not any(map(is_reasoning, given)) and (message.text or "").strip():
        blocks = [text_block(message.text or "")]
    attachments = message.attachments or []
    texts = [each for each in attachments if type(each.get("extracted_content")) is str and each["extracted_content"]]
    left_out[ATTACHMENTS] += bool(message.files) or len(texts) < len(attachments)
    return [*map(_attachment, texts), *blocks]


def _converted(blocks: list[Block], id: str) -> Iterator[Block]:
    """Yield the text, calls and results. Without ids, as in older exports, a result answers the first open call."""
    open_calls: dict[str, list[str]] = {}
    answered = Counter[str]()
    for number, block in enumerate(blocks):
        kind, tool = block.get("type"), str(block.get("name") or "tool")
        if kind == "tool_use":
            open_calls.setdefault(tool, []).append(call := str(block.get("id") or f"{id}-{number}"))
            yield {"type": kind, "id": call, "name": tool, "input": block.get("input") or {}}
        elif kind == "tool_result":
            if tool not in open_calls and open_calls:
                tool = next(reversed(open_calls))
            first = open_calls.get(tool, [])[answered[tool] : answered[tool] + 1]
            answered[tool] += len(first)
            call = str(block.get("tool_use_id") or next(iter(first), f"{id}-{number}"))
            result = {"type": kind, "tool_use_id": call, "content": _result_text(block.get("content"))}
            yield result | ({"is_error": True} if block.get("is_error") else {})
        elif not is_reasoning(block) and type(text := block.get("text")) is str and text.strip():
            yield text_block(text + _cited(block))


def _cited(block: Block) -> str:
    sources = objects_in([each.get("details") or each for each in objects_in(block.get("citations"))])
    urls = dict.fromkeys(source["url"] for source in sources if type(source.get("url")) is str)
    return f" ({', '.join(urls)})" if urls else ""


def _result_text(content: Any) -> str:
    """Return a result as text. Its items may be pages or files, which the API has no block for."""
    if type(content) is str:
        return content
    items = objects_in(content if type(content) is list else [content])
    fields = ([item.get(name) for name in ("title", "url", "file_path", "text")] for item in items)
    texts = ("\n".join(field for field in each if type(field) is str and field) for each in fields)
    return "\n\n".join(text or f"({item.get('type')} not shown)" for text, item in zip(texts, items, strict=True))


def _attachment(attachment: dict[str, Any]) -> Block:
    return text_block(f"{attachment.get('file_name') or 'Pasted text'}:\n{attachment['extracted_content']}")


def _split(message: _Message, blocks: list[Block]) -> Iterator[dict[str, Any]]:
    role = {"human": "user"}.get(message.sender.lower(), message.sender.lower())
    if role not in ("user", "assistant", "system"):
        raise InvalidInputError(f"A message's sender must be 'human' or 'assistant', not {message.sender!r:.40}.")
    for is_result, group in groupby(blocks, lambda block: block["type"] == "tool_result"):
        yield {"role": "user" if is_result else role, "content": as_content(list(group))}
