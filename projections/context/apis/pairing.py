"""Matching tool calls with their results, and bringing both into the form and the order that an API requires."""

from collections import deque
from collections.abc import Iterator

from eventstore.projections.context.apis.history import (
    ANTHROPIC,
    ASSISTANT,
    CHAT,
    USER,
    Call,
    Message,
    Opaque,
    Part,
    Result,
    Text,
    with_label,
)
from eventstore.projections.context.apis.own_fields import valid_name

_MAX_ID_LENGTH = 64
_MAX_CHAT_ID_LENGTH = 40
_MAX_ANTHROPIC_NAME_LENGTH = 128
_MAX_CALLS_PER_MESSAGE = 128  # in Chat Completions
_SERVER_TOOLS = ("web_search", "web_fetch", "code_execution", "bash_code_execution", "text_editor_code_execution")


def pair_calls(history: list[Message], api: str) -> None:
    """Give each call its result and a valid id, and remove the calls and results that lack each other.

    A built-in tool's call and result become `Opaque` parts for their own API, and an ordinary call for the others.
    """
    _match(history)
    waiting = _waiting_calls(history)
    used_ids: set[str] = set()
    builtin_ids: set[str] = set()
    replaced: dict[Part, Part | None] = {}
    for message in history:
        for position, call in enumerate(message.parts):
            if not isinstance(call, Call) or (call.result is None and call not in waiting):
                continue
            _drop_missing_references(call, builtin_ids)
            if call.is_builtin and _can_stay_builtin(call, api, used_ids):
                used_ids |= _ids_of(call)
                builtin_ids |= _ids_of(call)
                for part in filter(None, (call, call.result)):
                    replaced[part] = Opaque(api=api, stored=part.stored) if part.stored else None
            elif call.result:
                _make_ordinary(call, call.result, api, used_ids, f"call_{message.seq}_{position}")
                replaced |= {call: call, call.result: call.result}
    for message in history:
        kept = (replaced.get(part) if isinstance(part, Call | Result) else part for part in message.parts)
        message.parts = [part for part in kept if part and (not isinstance(part, Opaque) or part.stored_for(api))]


def _match(history: list[Message]) -> None:
    """A result answers the latest message that has a call with its id. Further results are added to the first."""
    calls: dict[tuple[str | None, str], deque[Call]] = {}
    for message in history:
        seen: set[str] = set()
        for part in message.parts:
            if isinstance(part, Call):
                if part.id not in seen:
                    seen.add(part.id)
                    calls[message.conversation, part.id] = deque()
                calls[message.conversation, part.id].append(part)
                if part.stored and part.stored["type"] == "local_shell_call":  # Its output may name the item instead.
                    calls[message.conversation, str(part.stored["id"])] = deque([part])
            elif isinstance(part, Result) and (candidates := calls.get((message.conversation, part.call_id))):
                if candidates[0].result and len(candidates) > 1:
                    candidates.popleft()
                if first := candidates[0].result:
                    first.parts += part.parts
                    first.is_error = part.is_error
                else:
                    candidates[0].result = part


def _waiting_calls(history: list[Message]) -> set[Call]:
    """Return the calls that the API itself is still running, and that it needs back in order to go on.

    They are a server tool's or a program's, when nothing has been said or erased since.
    """
    waiting: set[Call] = set()
    callers = set()
    for message in reversed(history):
        for part in reversed(message.parts):
            if not isinstance(part, Call | Result | Opaque):
                return waiting
            if isinstance(part, Call) and part.stored:
                if part.result:
                    callers.add(_caller_of(part))
                elif part.stored["type"] == "server_tool_use" or part.id in callers:
                    waiting.add(part)
        if message.role is None:
            break
    return waiting


def _caller_of(part: Part) -> str | None:
    """Return the id of the program or the server tool that made a call."""
    caller = (part.stored or {}).get("caller")
    name = caller.get("caller_id", caller.get("tool_id")) if type(caller) is dict else None
    return name and str(name)


def _drop_missing_references(call: Call, builtin_ids: set[str]) -> None:
    """Remove what refers to a program or an approval that is not sent as one."""
    for part in filter(None, (call, call.result)):
        if part.stored and (caller := _caller_of(part)) and caller not in builtin_ids:
            del part.stored["caller"]
    if call.stored and str(call.stored.get("approval_request_id")) not in builtin_ids:
        call.stored.pop("approval_request_id", None)


def _can_stay_builtin(call: Call, api: str, used_ids: set[str]) -> bool:
    if call.stored_for(api) is None or not used_ids.isdisjoint(_ids_of(call)):
        return False
    if api == ANTHROPIC and not (call.name in _SERVER_TOOLS or call.name.startswith("tool_search_tool_")):
        return False  # a tool of the beta API
    return call.result is None or (call.result.is_builtin and call.result.stored_for(api) is not None)


def _ids_of(call: Call) -> set[str]:
    """Return the ids of a built-in call, which may not be changed and may not occur twice in a request."""
    stored = [part.stored or {} for part in (call, call.result) if part]
    return {str(fields[name]) for fields in stored for name in ("id", "call_id") if name in fields}


def _make_ordinary(call: Call, result: Result, api: str, used_ids: set[str], spare_id: str) -> None:
    """Make a call valid as a function's. `spare_id` is the same in each request, so a cached prompt still matches."""
    if call.is_builtin or result.is_builtin:
        call.stored = result.stored = None
    if call.id in used_ids or not _is_valid_id(call.id, api):
        call.id = spare_id if spare_id not in used_ids else f"{spare_id}_{len(used_ids)}"
        while call.id in used_ids:
            call.id += "_"
    used_ids.add(call.id)
    result.call_id = call.id
    call.name = valid_name(call.name, _MAX_ANTHROPIC_NAME_LENGTH) if api == ANTHROPIC else valid_name(call.name)
    if result.is_error and api != ANTHROPIC and not _says_error(result.parts):  # Only Anthropic has a field for it.
        result.parts = with_label("Error", result.parts) if result.parts else [Text("Error")]


def _is_valid_id(name: str, api: str) -> bool:
    if api == ANTHROPIC and name != valid_name(name):
        return False
    return name not in ("", "None") and len(name) <= (_MAX_CHAT_ID_LENGTH if api == CHAT else _MAX_ID_LENGTH)


def _says_error(parts: list[Part]) -> bool:
    return bool(parts) and isinstance(parts[0], Text) and parts[0].text[:5].lower() == "error"


def with_results_after_calls(history: list[Message]) -> Iterator[Message]:
    """Yield the paired history so that each message with calls is directly followed by one with just their results.

    Calls that were stored as one item each are gathered into the assistant's message before them.
    """
    turn = Message(ASSISTANT, [])
    for message in history:
        if message.role != ASSISTANT:
            yield from _with_results(turn)
            turn = Message(ASSISTANT, [])
            if said := [part for part in message.parts if not isinstance(part, Result)]:
                yield Message(message.role, said, author=message.author)
            continue
        for position, part in enumerate(message.parts):
            starts_anew = position == 0 and not isinstance(part, Call) and not _ends_in_call(turn)
            if isinstance(part, Result) or starts_anew:
                yield from _with_results(turn)
                turn = Message(ASSISTANT, [])
            if not isinstance(part, Result):
                turn.parts.append(part)
                turn.author = turn.author or message.author
    yield from _with_results(turn)


def _ends_in_call(turn: Message) -> bool:
    return bool(turn.parts) and isinstance(turn.parts[-1], Call)


def _with_results(turn: Message) -> Iterator[Message]:
    """Yield the assistant's message with its calls last, and then their results."""
    said = [part for part in turn.parts if not isinstance(part, Call)]
    calls = [part for part in turn.parts if isinstance(part, Call)]
    if said and not calls:
        yield turn
    for start in range(0, len(calls), _MAX_CALLS_PER_MESSAGE):
        group = calls[start : start + _MAX_CALLS_PER_MESSAGE]
        yield Message(ASSISTANT, [*(() if start else said), *group], author=turn.author)
        yield Message(USER, [call.result for call in group if call.result])
