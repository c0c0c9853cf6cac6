"""The MCP tools by which the client's own model is the extractor: one hands out a portion, and one records the result.

The server keeps nothing between the two. A portion is named by the seq at which it was read, and is read there again.
The docstrings of the tools, and any of a Struct, are sent to the model.
"""

from typing import Annotated

import msgspec
from msgspec import Meta

from eventstore import ConflictError, InvalidInputError, Memory, MemoryView
from eventstore.projections.beliefs.backlog import BacklogReader, unlearned_messages
from eventstore.projections.beliefs.claims import OutdatedResultError
from eventstore.projections.beliefs.learner import learning_of, record
from eventstore.projections.beliefs.model_format import (
    RULES,
    FoundFact,
    ShownFact,
    ShownMessage,
    facts_of,
    show_facts,
    show_messages,
)
from eventstore.projections.beliefs.portions import Portion, next_portion
from eventstore.projections.memory.memory import writer_of
from eventstore.projections.memory.view import reader_of
from eventstore.tools.mcp.memory_tools import MAX_VALUE_CHARACTERS
from eventstore.tools.mcp.tool import Tool

_MAX_FACTS = 100


class Unlearned(msgspec.Struct, forbid_unknown_fields=True):
    pass


class TextFact(FoundFact):  # Some clients refuse a schema in which a field has no type.
    value: Annotated[
        Annotated[str, Meta(max_length=MAX_VALUE_CHARACTERS)] | None,
        Meta(description="The fact, in words that stand alone."),
    ] = None


class Learn(msgspec.Struct, forbid_unknown_fields=True):
    portion: Annotated[int, Meta(ge=1, description="The portion, exactly as unlearned gave it.")]
    facts: Annotated[list[TextFact], Meta(max_length=_MAX_FACTS, description="What to add, change or remove.")]


class ShownPortion(msgspec.Struct):
    portion: Annotated[int | None, Meta(description="Pass this to learn. It is null if there is nothing to learn.")]
    known_facts: list[ShownFact]
    earlier_messages: Annotated[list[ShownMessage], Meta(description="Background only. They cannot be cited.")]
    messages: list[ShownMessage]
    note: str


class Learned(msgspec.Struct, omit_defaults=True):
    remaining: Annotated[int, Meta(description="How many messages are still unlearned.")]
    added: list[str] = []
    changed: list[str] = []
    removed: list[str] = []
    not_current: Annotated[list[str], Meta(description="Keys whose value was saved for the past or the future.")] = []


def unlearned(memory: Memory, arguments: Unlearned) -> ShownPortion:
    """Get the oldest chat messages that no facts were yet drawn from, with the related known facts. Read them, and
    then call learn with what should be added, changed or removed. Use it at the end of a conversation, or when asked
    to update the memory.
    """
    portion = portion_at(memory.at(None))
    if portion is None:
        return ShownPortion(None, [], [], [], "There is nothing to learn.")
    note = f"Call learn with this portion and the facts in these messages, even if there are none.\n{RULES}"
    messages, earlier = show_messages(portion.messages, portion.background.read())
    return ShownPortion(portion.seen, show_facts(portion.facts), earlier, messages, note)


def learn(memory: Memory, arguments: Learn) -> Learned:
    """Save the facts that you found in the messages from unlearned, and mark those messages as learned from. An empty
    list says that they hold nothing to remember. All is saved or nothing. If messages remain, call unlearned again.
    """
    portion, backlog = portion_at(memory.at(arguments.portion)), BacklogReader(below=False)
    try:
        # An erasure changes the past, so the portion may no longer be the one that the model has read.
        if reader_of(memory).log.last_erasure() > arguments.portion:
            raise OutdatedResultError("something was erased meanwhile")
        if portion is None:
            raise InvalidInputError(f"There is no portion {arguments.portion}. Call unlearned to get one.")
        facts = facts_of(arguments.facts, portion.messages, portion.facts)
        batch = record(memory, writer_of(memory, None, ())[1], portion, facts, backlog, idempotency_key=None)
    except OutdatedResultError as error:
        raise ConflictError(f"The facts were not saved, since {error}. Call unlearned again.") from None
    reader = reader_of(memory)
    done = learning_of(reader, batch)
    result = Learned(len(backlog.seqs(reader)), not_current=[entry.key for entry in done.not_current])
    for change in done.changes:
        getattr(result, change.action).append(change.key)
    return result


def portion_at(view: MemoryView) -> Portion | None:
    return next_portion(view, unlearned_messages(reader_of(view), None, below=False))


LEARNING_TOOLS = [Tool(unlearned), Tool(learn, writes=True, removes=True)]
