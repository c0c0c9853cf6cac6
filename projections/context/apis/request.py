"""Building the arguments of a request from a prompt's system text and its recent messages."""

from collections.abc import Iterable

from eventstore.projections.context.apis import anthropic, openai_chat, openai_responses
from eventstore.projections.context.apis.history import (
    ANTHROPIC,
    CHAT,
    RESPONSES,
    USER,
    Json,
    Message,
    with_label,
)
from eventstore.projections.context.apis.reading import read_history
from eventstore.projections.entries.schema import Entry

_WRITERS = {ANTHROPIC: anthropic.request, CHAT: openai_chat.request, RESPONSES: openai_responses.request}


def request_for(api: str, system: str, entries: Iterable[Entry]) -> Json:
    """Return a request's arguments. An entry without a message stands for one that was erased."""
    history = read_history(entries)
    _name_users(history, api)
    return _WRITERS[api](system, history)


def _name_users(history: list[Message], api: str) -> None:
    """If several users speak, put into the text each name that the API has no field for, or cannot spell."""
    spoken = [each for each in history if each.role == USER and each.parts]
    if len({message.author for message in spoken if message.author}) > 1:
        for message in spoken:
            if message.author and (api != CHAT or not message.author.isascii()):
                message.parts = with_label(message.author, message.parts)
