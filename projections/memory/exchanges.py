"""Which messages go together: a tool call and its results. A model's API refuses the one without the other.

The shapes are those of OpenAI's chat completions and responses, and of Anthropic's messages.
"""

from collections.abc import Iterable
from typing import Any

import msgspec

from eventstore.projections.memory.entries import Entry


class Exchange(msgspec.Struct):
    """One message, or a call with its results. It is not whole while a result is missing, or if the call is."""

    messages: list[Entry]
    unanswered: set[str]
    lacks_call: bool = False

    @property
    def is_whole(self) -> bool:
        return not self.unanswered and not self.lacks_call


def exchanges(oldest_first: Iterable[Entry]) -> list[Exchange]:
    """Group messages, in the order in which the groups began. Ids may be reused: a result answers the latest call."""
    found: list[Exchange] = []
    callers: dict[tuple[str | None, str], Exchange] = {}
    for entry in oldest_first:
        calls, results = _ids(entry.message or {})
        answered = [callers.get((entry.conversation, name)) for name in results]
        exchange = next(filter(None, answered), None)
        if exchange is None:
            found.append(exchange := Exchange([], set()))
        for other in answered:
            if other is None:
                exchange.lacks_call = True
            elif other is not exchange and other.messages:  # One message answers the calls of two.
                exchange.messages += other.messages
                exchange.unanswered |= other.unanswered
                exchange.lacks_call |= other.lacks_call
                other.messages = []
                callers.update({name: exchange for name, caller in callers.items() if caller is other})
        exchange.messages.append(entry)
        exchange.unanswered = exchange.unanswered - results | calls
        callers.update({(entry.conversation, name): exchange for name in calls})
    return [exchange for exchange in found if exchange.messages]


def is_tool_message(entry: Entry) -> bool:
    return any(_ids(entry.message or {}))


def is_turn(entry: Entry) -> bool:
    """Say whether the user spoke. Anthropic gives tool results the user's role too."""
    return entry.role == "user" and not is_tool_message(entry)


def _ids(message: dict[str, Any]) -> tuple[set[str], set[str]]:
    """Return the ids of the calls that a message makes, and of those that it answers."""
    calls = [call.get("id") for call in _objects(message.get("tool_calls"))]
    results = [message.get("tool_call_id")] if message.get("role") == "tool" else []
    if type(message.get("function_call")) is dict:
        calls.append(message["function_call"].get("name"))
    if message.get("role") == "function":
        results.append(message.get("name"))
    if "call_id" in message:
        (results if str(message.get("type")).endswith("_output") else calls).append(message["call_id"])
    for part in _objects(message.get("content")):
        if part.get("type") == "tool_use":
            calls.append(part.get("id"))
        elif part.get("type") == "tool_result":
            results.append(part.get("tool_use_id"))
    return set(map(str, calls)), set(map(str, results))


def _objects(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if type(item) is dict] if type(items) is list else []
