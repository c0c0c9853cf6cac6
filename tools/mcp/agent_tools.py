"""The MCP tools of an agent's loop, which `--agent` and the HTTP server add: messages, context, causes and learning.

The docstrings of the tools, and any of a Struct, are sent to the model.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import wraps
from itertools import accumulate
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from eventstore import Entry, InvalidInputError, Memory, NotFoundError, Shown
from eventstore.projections.audit import provenance
from eventstore.projections.beliefs.model_format import spoken
from eventstore.projections.context.build import DEFAULT_BUDGET_TOKENS
from eventstore.projections.entries.schema import entry_of, is_memory_event
from eventstore.projections.memory.listings import messages_after
from eventstore.tools.mcp.learning_tools import LEARNING_TOOLS, ShownPortion, portion_at
from eventstore.tools.mcp.memory_tools import MAX_VALUE_CHARACTERS, EntryPage, Limit, page_with_note, take_page
from eventstore.tools.mcp.tool import Handler, Tool, Toolset
from eventstore.tools.present.json_values import decode_tagged
from eventstore.tools.reads import TrackedMemory

MAX_BUDGET_TOKENS = 20_000
_MAX_SHOWN_CHARACTERS = 10 * MAX_BUDGET_TOKENS

_Conversation = Annotated[str | None, Meta(description="The name of the conversation, if there are several.")]
_Receipt = Annotated[int, Meta(description="The seq of the event that records this context.")]


class AddMessage(msgspec.Struct, forbid_unknown_fields=True):
    content: Annotated[str, Meta(min_length=1, max_length=MAX_VALUE_CHARACTERS, description="The words, verbatim.")]
    role: Literal["user", "assistant"] = "user"
    conversation: _Conversation = None
    receipt: Annotated[int | None, Meta(description="For an answer: the receipt of the context behind it.")] = None
    metadata: Annotated[dict[str, Any] | None, Meta(description="Labels to filter by later.")] = None


class BuildContext(msgspec.Struct, forbid_unknown_fields=True):
    query: Annotated[str | None, Meta(description="The user's question, to add what matches it.")] = None
    conversation: _Conversation = None
    budget_tokens: Annotated[int, Meta(ge=0, le=MAX_BUDGET_TOKENS)] = DEFAULT_BUDGET_TOKENS
    api: Annotated[
        Literal["anthropic", "openai-chat", "openai-responses"] | None,
        Meta(description="For programs: also return it as the arguments of a request to this API."),
    ] = None


class ShowReceipt(msgspec.Struct, forbid_unknown_fields=True):
    receipt: _Receipt


class ReadMessages(msgspec.Struct, forbid_unknown_fields=True):
    conversation: _Conversation = None
    before: Annotated[
        str | None, Meta(description="For the next page: only messages before the one with this key.")
    ] = None
    limit: Limit = 20


class Why(msgspec.Struct, forbid_unknown_fields=True):
    key: Annotated[str, Meta(description="The exact key of an entry or a message.")]
    limit: Limit = 20


class AddedMessage(msgspec.Struct):
    key: str
    seq: int


class ContextResult(msgspec.Struct, omit_defaults=True):
    text: str
    receipt: _Receipt
    request: dict[str, Any] | None = None


class ShownResult(msgspec.Struct, omit_defaults=True):
    text: str
    is_exact: Annotated[bool, Meta(description="The text is confirmed to be the one that was shown.")]
    note: Annotated[str | None, Meta(description="How the text may differ from the one that was shown.")] = None


def with_agent_tools(toolset: Toolset, included: Sequence[Memory]) -> Toolset:
    return replace(toolset, tools=[*toolset.tools, *agent_tools(included)])


def agent_tools(included: Sequence[Memory]) -> list[Tool]:
    """Return the tools. The user chooses the `included` memories, which reach the model only as part of a context."""

    def add_message(memory: TrackedMemory, arguments: AddMessage) -> AddedMessage:
        """Save one message of the conversation, so that it can be recalled and learned from later."""
        entry = memory.add_message(
            arguments.content,
            role=arguments.role,
            conversation=arguments.conversation,
            metadata=decode_tagged(arguments.metadata),
            causes=[] if arguments.receipt is None else [_own_prompt(memory, included, arguments.receipt).receipt],
        )
        if arguments.role == "user":  # It is what the model goes on to answer.
            memory.reads.add([entry])
        return AddedMessage(entry.key, entry.seq)

    def context(memory: TrackedMemory, arguments: BuildContext) -> ContextResult:
        """Get what matters most in the memory, within a budget of tokens: rules, facts, matches for a query and recent
        messages. It records a receipt, by which the user can later see what you were shown.
        """
        built = memory.context(
            arguments.budget_tokens, query=arguments.query, conversation=arguments.conversation, include=included
        )
        request = built.for_api(arguments.api) if arguments.api else None
        receipt = memory.record(built).seq
        memory.reads.add_context(receipt, [piece.entry for piece in built.pieces])
        return ContextResult(built.text, receipt, request)

    def shown(memory: TrackedMemory, arguments: ShowReceipt) -> ShownResult:
        """Read an earlier context as it was, given its receipt. Use it when asked what an answer was based on."""
        prompt = _own_prompt(memory, included, arguments.receipt)
        starts = accumulate((len(piece.text) for piece in prompt.pieces), initial=0)
        fitting = (piece for piece, start in zip(prompt.pieces, starts, strict=False) if start < _MAX_SHOWN_CHARACTERS)
        memory.reads.add(piece.entry for piece in fitting if not piece.is_erased)
        if len(prompt.text) <= _MAX_SHOWN_CHARACTERS:
            return ShownResult(prompt.text, prompt.is_exact, prompt.note)
        note = f"It is too long, so this is its beginning. The user can run: eventstore shown STORE {prompt.receipt}"
        return ShownResult(prompt.text[:_MAX_SHOWN_CHARACTERS], False, note)

    learning = (replace(tool, handler=_tracking_portions(tool.handler)) for tool in LEARNING_TOOLS)
    return [
        Tool(add_message, writes=True),
        Tool(messages),
        Tool(context, writes=True),
        Tool(shown),
        Tool(why),
        *learning,
    ]


def messages(memory: TrackedMemory, arguments: ReadMessages) -> EntryPage:
    """Read the stored messages, newest first. Use it to see what was said, in order; to find a topic, use recall."""
    found = messages_after(memory.at(None), arguments.conversation, arguments.before, reverse=True)
    entries, has_more = take_page(memory, found, arguments.limit)
    return page_with_note(
        entries, f"There are older ones: call again with before={entries[-1].key!r}." if has_more else None
    )


def why(memory: TrackedMemory, arguments: Why) -> EntryPage:
    """List what an entry or an answer came from, nearest first: the messages and entries that it cites, and those that
    had been shown when it was written. Use it when asked why you believe or said something.
    """
    nodes, found = provenance.why(memory, arguments.key, within=[memory.namespace]).causes, dict[int, Entry]()
    for node in nodes:  # It grows meanwhile.
        if node.event.namespace == memory.namespace:
            nodes += node.causes
            found |= {node.event.seq: entry_of(node.event)} if is_memory_event(node.event) else {}
    entries, has_more = take_page(memory, found.values(), arguments.limit)
    note = "There are more distant causes." if has_more else None
    return page_with_note(entries, note if entries else "It names no cause in this memory.")


def _tracking_portions(handler: Handler) -> Handler:
    """Return a learning tool's handler, made to count the facts and messages of a portion as read."""

    @wraps(handler)
    def tracking(memory: TrackedMemory, arguments: Any) -> msgspec.Struct:
        result = handler(memory, arguments)
        if isinstance(result, ShownPortion) and result.portion and (portion := portion_at(memory.at(result.portion))):
            memory.reads.add([*portion.facts, *portion.background.read(), *spoken(portion.messages)])
        return result

    return tracking


def _own_prompt(memory: Memory, included: Sequence[Memory], receipt: int) -> Shown:
    """Return a receipt's prompt if it is this memory's, and shows no others but the included ones.

    The error tells nothing about other namespaces.
    """
    allowed = {each.namespace for each in (memory, *included)}
    with suppress(InvalidInputError, NotFoundError):
        prompt = memory.shown(receipt)
        if prompt.namespace == memory.namespace and all(p.is_erased or p.source in allowed for p in prompt.pieces):
            return prompt
    scope = "and those that it includes" if included else "alone"
    raise NotFoundError(f"{receipt} is not the receipt of a context from this memory {scope}.")
