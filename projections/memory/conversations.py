"""Which messages belong to which conversation. No index has that, so it is a cached projection."""

from collections.abc import Iterator

from eventstore.drafts import numbered_key
from eventstore.events import Event
from eventstore.log import Log
from eventstore.projections.memory.entries import MESSAGE, MESSAGE_PREFIX, is_memory_event
from eventstore.projections.projection import fold


class _Conversations:
    name = "memory.conversations"
    version = 1

    def initial(self) -> dict[str, list[int]]:
        return {}

    def apply(self, state: dict[str, list[int]], event: Event) -> None:
        if event.type == MESSAGE and is_memory_event(event) and "conversation" in event.data:
            state.setdefault(event.data["conversation"], []).append(event.seq)


def message_keys(log: Log, namespace: str, conversation: str, until: int) -> Iterator[str]:
    """Yield the keys of a conversation's messages, newest first, deleted ones included."""
    seqs = fold(log, _Conversations(), namespace, until, below=False).get(conversation, [])
    return (numbered_key(MESSAGE_PREFIX, seq) for seq in reversed(seqs))
