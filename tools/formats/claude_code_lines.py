"""Reading one line of a Claude Code transcript: its place in the session, and what was said in it."""

import re
from datetime import datetime
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.validate import check_name
from eventstore.tools.formats.claude_blocks import Block, is_reasoning, text_block
from eventstore.tools.formats.conversations import NO_TEXT, REASONING, chat_message, well_formed
from eventstore.tools.ingest.record_checks import convert_to, describe_value, parse_time
from eventstore.tools.present.format_names import CLAUDE_CODE

_OWN = "{} that Claude Code wrote itself"
_SUMMARY = "{} with the summary of a compaction"
_SPEAKERS = ("user", "assistant")
_OPENING_TYPES = {"summary": "leafUuid", "file-history-snapshot": "messageId", "queue-operation": "operation"}
_OWN_TEXT = re.compile(
    r"\s*(<(local-command-\w+|task-notification|ide_opened_file|ide_selection)>|\[Request interrupted by user)"
)
_REMINDER, _REMINDER_END = "<system-reminder>", "</system-reminder>"


class _Message(msgspec.Struct):
    content: str | list[Block] | None = None
    id: str | None = None
    model: str | None = None


class _Fields(msgspec.Struct, rename="camel"):
    type: str
    uuid: str
    session_id: str | None = None
    parent_uuid: str | None = None
    logical_parent_uuid: str | None = None
    subtype: str | None = None
    timestamp: str | float | None = None
    agent_id: str | None = None
    is_sidechain: bool | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    is_api_error_message: bool | None = None
    cwd: str | None = None
    git_branch: str | None = None


class Said(msgspec.Struct, array_like=True):
    """What a line adds to a message. `details` become the message's metadata."""

    uuid: str
    role: str
    blocks: list[Block]
    time: datetime | None
    details: dict[str, str | None]


class Line(msgspec.Struct, gc=False):
    """A line's place in its session.

    `role` is None unless it is a message. `follows_compaction` says that it continues what came before, even without a
    parent. `response` is the id that the lines of one answer share. `left_out` is the reason why it is not imported.
    """

    uuid: str
    parent: str | None
    conversation: str
    is_sidechain: bool
    follows_compaction: bool
    role: str | None = None
    response: str | None = None
    calls: tuple[str, ...] = ()
    results: tuple[str, ...] = ()
    left_out: str | None = None


def looks_like(value: Any) -> bool:
    if type(value) is not dict or type(kind := value.get("type")) is not str or value.keys() & {"role", "key"}:
        return False
    is_linked = "uuid" in value and ("parentUuid" in value or "sessionId" in value)
    return is_linked or _OPENING_TYPES.get(kind) in value


def read_line(value: Any) -> tuple[Line, Said | None] | None:
    """Return a line's place and what it says, or None for a line outside the conversation, such as a title."""
    if type(value) is not dict or "type" not in value:
        raise InvalidInputError(f"A line of a Claude Code transcript needs a 'type'. {describe_value(value)}")
    if "uuid" not in value and value["type"] not in _SPEAKERS:
        return None
    fields = convert_to(value, _Fields)
    is_compaction = fields.subtype == "compact_boundary" or bool(fields.is_compact_summary)
    parent = fields.parent_uuid or fields.logical_parent_uuid
    line = Line(check_name(fields.uuid, "uuid"), parent, _name(fields), bool(fields.is_sidechain), is_compaction)
    if (given := value.get("message") if fields.type in _SPEAKERS else _queued_prompt(value)) is None:
        if fields.type in _SPEAKERS:
            raise InvalidInputError("It has no 'message'.")
        return line, None
    message = convert_to(well_formed(given), _Message)
    line.role = "assistant" if fields.type == "assistant" else "user"
    line.response = message.id if line.role == "assistant" else None
    content = [text_block(message.content)] if isinstance(message.content, str) else message.content or []
    blocks = [kept for block in content if (kept := _kept(block, line.role))]
    line.calls = tuple(str(each.get("id")) for each in blocks if each.get("type") == "tool_use")
    line.results = tuple(str(each.get("tool_use_id")) for each in blocks if each.get("type") == "tool_result")
    line.left_out = _reason_to_leave_out(fields, message, content, blocks)
    if line.left_out:
        return line, None
    details = {"model": message.model, "cwd": fields.cwd, "git_branch": fields.git_branch}
    time = parse_time(fields.timestamp)
    chat_message({"role": line.role, "content": blocks}, line.conversation, time, CLAUDE_CODE, {}, **details)
    return line, Said(line.uuid, line.role, blocks, time, details)


def _name(fields: _Fields) -> str:
    """Return the name of a line's conversation. A subagent has one of its own."""
    name = fields.session_id or CLAUDE_CODE
    return check_name(f"{name}/agent-{fields.agent_id or 'unnamed'}" if fields.is_sidechain else name, "session's id")


def _queued_prompt(value: dict[str, Any]) -> dict[str, Any] | None:
    """Return the message that the user typed while Claude was working, which is stored as an attachment."""
    attachment = value.get("attachment")
    if type(attachment) is not dict or attachment.get("type") != "queued_command" or attachment.get("isMeta"):
        return None
    origin = attachment.get("origin")
    is_typed = type(origin) is not dict or origin.get("kind") == "human"
    return (
        {"content": attachment.get("prompt")}
        if is_typed and attachment.get("commandMode") in (None, "prompt")
        else None
    )


def _reason_to_leave_out(fields: _Fields, message: _Message, content: list[Block], blocks: list[Block]) -> str | None:
    if fields.is_compact_summary:
        return _SUMMARY
    if fields.is_meta or fields.is_api_error_message or message.model == "<synthetic>":
        return _OWN
    if blocks:
        return None
    if any(map(is_reasoning, content)):
        return REASONING
    return _OWN if any(str(block.get("text", "")).strip() for block in content) else NO_TEXT


def _kept(block: Block, role: str) -> Block | None:
    if block.get("type") != "text":
        return None if is_reasoning(block) else block
    text = convert_to(block.get("text"), str)
    if role == "user":
        text = _as_typed(text)
    return text_block(text) if text.strip() and text != "(no content)" else None


def _as_typed(text: str) -> str:
    """Return what the user typed, without what Claude Code put around it."""
    start = 0
    while text.startswith(_REMINDER, start) and (end := text.find(_REMINDER_END, start)) >= 0:
        start = end + len(_REMINDER_END)
        while text[start : start + 1].isspace():
            start += 1
    text = text[start:]
    if text.startswith("<command-name>") and not _element(text, "command-args"):  # such as /clear
        return ""
    if text.startswith(("<command-name>", "<command-message>")):
        return f"{_element(text, 'command-name')} {_element(text, 'command-args')}".strip()
    return "" if _OWN_TEXT.match(text) else text


def _element(text: str, name: str) -> str:
    return text.partition(f"<{name}>")[2].partition(f"</{name}>")[0].strip()
