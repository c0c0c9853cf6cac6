"""Grouping the messages that a model's API refuses apart: a tool call and its results, or reasoning and what it led to.

It knows the shapes of OpenAI's chat completions and responses, and of Anthropic's messages.
"""

from collections.abc import Iterable
from typing import Any

import msgspec

from eventstore.projections.entries.schema import Entry

_FOLLOWING_ITEM = "the item after a reasoning item"  # It stands among the ids of unanswered calls.
_CALLER_ITEMS = ("mcp_approval_response", "compaction_trigger", "configuration_update")


class Exchange(msgspec.Struct, eq=False):
    """Messages that are sent together or not at all: a plain one, a call with its results, or a reasoning item with
    the rest of its response and their results.

    It is whole unless a call or a result is missing, or nothing follows the reasoning.
    """

    messages: list[Entry]
    unanswered: set[str]
    lacks_call: bool = False

    @property
    def is_whole(self) -> bool:
        return not self.unanswered and not self.lacks_call


def exchanges(oldest_first: Iterable[Entry]) -> list[Exchange]:
    """Group messages, in the order in which the groups began. Ids may be reused: a result answers the latest call."""
    entries, groups = list(oldest_first), _Groups()
    for entry in entries:
        groups.add(entry)
    found: dict[Exchange, None] = {}
    for entry, first in zip(entries, groups.joined, strict=True):
        exchange = groups.current(first)
        exchange.messages.append(entry)
        found[exchange] = None
    return list(found)


class _Groups:
    """Decides which exchange each message is in. A message that belongs to two exchanges merges them."""

    def __init__(self) -> None:
        self.joined: list[Exchange] = []  # for each message, the exchange that it joined
        self._merged_into: dict[Exchange, Exchange] = {}
        self._callers: dict[tuple[str | None, str], tuple[Exchange, str]] = {}
        self._reasoning: dict[str | None, Exchange] = {}  # by conversation, while the response goes on

    def add(self, entry: Entry) -> None:
        message, conversation = entry.message or {}, entry.conversation
        calls, results = call_ids(entry)
        other_names, mentioned = _loose_ids(message)
        answered = [self._callers.get((conversation, name)) for name in results]
        related = answered + [self._callers.get((conversation, name)) for name in mentioned]
        reasoning = self._reasoning_before(message, conversation)
        exchange = self._merge([*reasoning, *(caller for caller, _ in filter(None, related))])
        exchange.lacks_call |= None in answered
        exchange.unanswered -= {name for _, name in filter(None, answered)}
        exchange.unanswered |= calls
        for name, call in (other_names | {name: name for name in calls}).items():
            self._callers[conversation, name] = exchange, call
        if message.get("type") == "reasoning":
            exchange.unanswered.add(_FOLLOWING_ITEM)
            self._reasoning[conversation] = exchange
        elif reasoning:
            exchange.unanswered.discard(_FOLLOWING_ITEM)
            self._reasoning[conversation] = exchange
        self.joined.append(exchange)

    def current(self, exchange: Exchange) -> Exchange:
        """Return the exchange that this one has become part of."""
        passed = []
        while exchange in self._merged_into:
            passed.append(exchange)
            exchange = self._merged_into[exchange]
        self._merged_into.update(dict.fromkeys(passed, exchange))
        return exchange

    def _reasoning_before(self, message: dict[str, Any], conversation: str | None) -> list[Exchange]:
        """Return the exchange of the reasoning that led to this message, if there is one."""
        exchange = self._reasoning.pop(conversation, None)
        if exchange is None or not is_from_model(message):
            return []
        is_first = _FOLLOWING_ITEM in self.current(exchange).unanswered
        return [exchange] if is_first or message.get("type") not in ("reasoning", None) else []

    def _merge(self, related: list[Exchange]) -> Exchange:
        exchange, *others = dict.fromkeys(map(self.current, related)) or [Exchange([], set())]
        for other in others:
            exchange.unanswered |= other.unanswered
            exchange.lacks_call |= other.lacks_call
            self._merged_into[other] = exchange
        return exchange


def is_tool_message(entry: Entry) -> bool:
    """Say whether a message makes or answers a tool call, or is a reasoning item. None of them is of use alone."""
    return any(call_ids(entry)) or (entry.message or {}).get("type") == "reasoning"


def is_turn(entry: Entry) -> bool:
    """Say whether a message is one that the user wrote. Anthropic gives tool results the user's role too.

    The totals of conversations at past points depend on it, so its answer for a message must never change.
    """
    return entry.role == "user" and not any(_ids_in_common_fields(entry.message or {}))


def is_from_model(message: dict[str, Any]) -> bool:
    """Say whether a message, or an item of the Responses API, is part of a model's response."""
    if "role" in message:
        return bool(message["role"] == "assistant")
    kind = str(message.get("type"))
    if kind.endswith("_output"):
        return kind == "program_output" or message.get("execution") == "server"
    return "type" in message and kind not in _CALLER_ITEMS


def call_ids(entry: Entry) -> tuple[set[str], set[str]]:
    """Return the ids of the calls that a message makes, and of those in earlier messages that it answers."""
    return call_ids_in(entry.message or {})


def call_ids_in(message: dict[str, Any]) -> tuple[set[str], set[str]]:
    """Like `call_ids`, for a message that is not in an entry."""
    calls: set[str] = set()
    results: set[str] = set()
    for item in items_of(message):
        made, answered = _ids_in_common_fields(item)
        if (name := item_call_id(item)) is not None:
            (answered if is_output_item(item) else made).append(name)
        if type(caller := item.get("caller")) is dict and "caller_id" in caller:
            answered.append(caller["caller_id"])  # A program that waits for its own calls is sent without an output.
        if made or answered:
            results |= set(map(str, answered)) - calls
            calls = calls - set(map(str, answered)) | set(map(str, made))
    return calls, results


def item_call_id(item: dict[str, Any]) -> str | None:
    """Return the id that pairs a call of the Responses API with its output, or None if the item is neither."""
    kind = item.get("type")
    if "call_id" in item or kind in ("tool_search_call", "tool_search_output"):  # A search by the server has no id.
        return str(item.get("call_id"))
    if kind in ("local_shell_call_output", "mcp_approval_request"):
        return str(item.get("id"))
    return str(item.get("approval_request_id")) if kind == "mcp_approval_response" else None


def is_output_item(item: dict[str, Any]) -> bool:
    """Say whether an item of the Responses API answers a call."""
    return str(item.get("type")).endswith("_output") or item.get("type") == "mcp_approval_response"


def items_of(message: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the messages inside a whole response of one of OpenAI's APIs, or else the message itself."""
    if "role" not in message and "type" not in message:
        if message.get("object") == "response":
            return objects_in(message.get("output"))
        if choices := objects_in(message.get("choices")):
            return objects_in([choices[0].get("message")])
    return [message]


def objects_in(items: Any) -> list[dict[str, Any]]:
    """Return the dicts in a field that should be a list of them."""
    return [item for item in items if type(item) is dict] if type(items) is list else []


def _ids_in_common_fields(message: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    calls = [call.get("id") for call in objects_in(message.get("tool_calls"))]
    results = [message.get("tool_call_id")] if message.get("role") == "tool" else []
    if type(message.get("function_call")) is dict:
        calls.append(message["function_call"].get("name"))
    if message.get("role") == "function":
        results.append(message.get("name"))
    if "call_id" in message:
        (results if str(message.get("type")).endswith("_output") else calls).append(message["call_id"])
    for part in objects_in(message.get("content")):
        if part.get("type") == "tool_use":
            calls.append(part.get("id"))
        elif part.get("type") == "tool_result":
            results.append(part.get("tool_use_id"))
    return calls, results


def _loose_ids(message: dict[str, Any]) -> tuple[dict[str, str], set[str]]:
    """Return the links that join messages without making either incomplete alone.

    They are further names by which later messages may refer to a call here, each with that call's id, and the ids of
    earlier calls that this message continues. A tool that the API itself runs may give its result in a later message.
    """
    names, mentioned = {}, []
    if message.get("type") == "local_shell_call" and "id" in message:
        names[str(message["id"])] = str(message.get("call_id"))
    if message.get("type") == "mcp_call":
        mentioned.append(message.get("approval_request_id"))
    for part in objects_in(message.get("content")):
        kind = str(part.get("type"))
        if kind.endswith("_tool_use"):
            names[str(part.get("id"))] = str(part.get("id"))
        elif kind.endswith("_tool_result"):
            mentioned.append(part.get("tool_use_id"))
        if type(part.get("caller")) is dict:
            mentioned.append(part["caller"].get("tool_id"))
    return names, {str(name) for name in mentioned if name is not None} - names.keys()
