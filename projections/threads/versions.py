"""Numbers every version of every message in a thread, and recognises it when it is seen again.

A message is recognised by its id and a digest of its content. One without an id is recognised by its digest among the
candidates that the caller gives, since the same words may be said twice. No text is kept, only where to find it.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec
from blake3 import blake3

from eventstore.projections.threads.payloads import Item
from eventstore.projections.threads.shapes import REMOVE_ALL, Removal, as_chat, comparable, read_message


class Message(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One version of a message, and where it was first written.

    All versions share `key`, and the number of the `first`. `id` is a hash of LangChain's id, or 0. `slot` is a channel
    of the checkpoint `seq`, or a position among the writes of that event. `size` is 0 if the value is unreadable.
    """

    key: int
    first: int
    id: int
    digest: int
    seq: int
    slot: str | int
    offset: int
    size: int


class MessageList(NamedTuple):
    """The numbers of a list's messages. None has a `first` above `top`, so a new message is known without a search."""

    numbers: list[int]
    top: int = -1


class Seen(NamedTuple):
    """What one serialized item is. For a removal, `id` is that of the message to remove."""

    id: int
    digest: int
    is_message: bool
    is_removal: bool = False


class Versions(msgspec.Struct, array_like=True, dict=True):
    """A thread's `messages`, by number, in the order in which they were first seen."""

    messages: list[Message] = []
    first_by_id: dict[int, int] = {}
    by_id_and_digest: dict[int, int] = {}
    repeats: dict[int, int] = {}  # by id or digest, how many keys were made from it

    def see(self, item: Item) -> Seen:
        """Decode an item, unless one with the same bytes was decoded before."""
        if (seen := self._seen.get(name := _hash(item.data))) is None:
            decoded = item.decoded()
            if isinstance(found := read_message(decoded), Removal):
                seen = Seen(_hash(found.id.encode()), 0, True, True)
            else:
                chat = found or as_chat(decoded)
                seen = Seen(_hash(chat.id.encode()) if chat.id else 0, _hash(comparable(chat)), found is not None)
            self._seen[name] = seen
        return seen

    def identify(
        self, seq: int, slot: str | int, items: list[Item], kept: MessageList, candidates: Iterable[int]
    ) -> list[int]:
        """Return the numbers of some items that follow the messages `kept`, and number those that are new.

        No message is in a list twice: a repetition is another message.
        """
        choice, found = _Choice(self.messages, kept, candidates), []
        for item in items:
            seen = self.see(item)
            number = self.by_id_and_digest.get(seen.id ^ seen.digest) if seen.id else None
            if number is None or not choice.is_free(number):
                number = choice.candidate_for(seen)
            if number is None:
                number, first = len(self.messages), self.first_by_id.get(seen.id)
                if first is not None and choice.is_free(first):
                    key = self.messages[first].key
                else:
                    key, first = self._new_key(seen, is_repeat=first is not None), number
                self.messages.append(Message(key, first, seen.id, seen.digest, seq, slot, item.offset, len(item.data)))
            if seen.id:
                self.first_by_id.setdefault(seen.id, self.messages[number].first)
                self.by_id_and_digest.setdefault(seen.id ^ seen.digest, number)
            choice.take(number)
            found.append(number)
        return found

    def forget_after(self, seq: int) -> None:
        """Let the versions that were first written after a seq count as new if they are written again."""
        known = self.by_id_and_digest.items()
        self.by_id_and_digest = {name: number for name, number in known if self.messages[number].seq <= seq}

    def list_of(self, numbers: list[int]) -> MessageList:
        return MessageList(numbers, max((self.messages[number].first for number in numbers), default=-1))

    def without_removals(self, items: list[Item]) -> tuple[list[Item], list[int], bool]:
        """Return a write's messages, the ids that it removes, and whether it removes all. An id's last use counts."""
        kept: dict[object, Item] = {}
        removed, clears = set[int](), False
        for item in items:
            seen = self.see(item)
            if not seen.is_removal:
                kept[seen.id or object()] = item
                removed.discard(seen.id)
            elif seen.id == _hash(REMOVE_ALL.encode()):
                kept, clears = {}, True
            else:
                kept.pop(seen.id, None)
                removed.add(seen.id)
        return list(kept.values()), sorted(removed), clears

    def overlap(self, numbers: list[int], following: Sequence[Seen | Message]) -> list[int]:
        """Return the longest end of a list that `following` begins with, if that begins with a message without an id.

        Such a run is a copy of those messages, as when a node returns the list that it was given.
        """
        most = min(len(numbers), len(following)) if following and not following[0].id else 0
        digests = [self.messages[number].digest for number in numbers[len(numbers) - most :]]
        wanted = [each.digest for each in following[:most]]
        starts = (start for start in range(most) if digests[start] == wanted[0])
        start = next((start for start in starts if digests[start:] == wanted[: most - start]), most)
        return numbers[len(numbers) - most + start :]

    def merged(self, start: MessageList, new: MessageList, removed: list[int]) -> MessageList:
        """Add messages to a list as `add_messages` does: another version of a message takes that one's place."""
        messages, top = self.messages, max(start.top, new.top)
        if not removed and new.numbers[: len(start.numbers)] == start.numbers:
            return new
        if not removed and all(messages[number].first > start.top for number in new.numbers):
            return MessageList(start.numbers + new.numbers, top)
        by_first = {messages[number].first: number for number in (*start.numbers, *new.numbers)}
        gone = set(map(self.first_by_id.get, removed))
        return MessageList([number for first, number in by_first.items() if first not in gone], top)

    @cached_property
    def _seen(self) -> dict[int, Seen]:
        return {}

    def _new_key(self, seen: Seen, *, is_repeat: bool) -> int:
        """Return a message's id, or else a hash of its digest and of the number of such messages so far."""
        if seen.id and not is_repeat:
            return seen.id
        name = seen.id or seen.digest
        self.repeats[name] = self.repeats.get(name, 0) + 1
        return _hash(b"%d %d" % (name, self.repeats[name]))


class _Choice:
    """The messages that one list has taken, and those that it may yet take. Both are read only if they are needed."""

    def __init__(self, messages: list[Message], kept: MessageList, candidates: Iterable[int]) -> None:
        self._messages, self._unread, self._candidates = messages, kept, candidates
        self._taken: set[int] = set()

    def take(self, number: int) -> None:
        self._taken.add(self._messages[number].first)

    def is_free(self, number: int) -> bool:
        """Say whether the list has no version of a message."""
        if (first := self._messages[number].first) <= self._unread.top:
            self._taken.update(self._messages[each].first for each in self._unread.numbers)
            self._unread = MessageList([])
        return first not in self._taken

    def candidate_for(self, seen: Seen) -> int | None:
        """Return the first free candidate with an item's content, and with no id or the same."""
        for alike in self._by_content[seen.id, seen.digest], self._by_content[0, seen.digest]:
            while alike:
                if self.is_free(number := alike.popleft()):
                    return number
        return None

    @cached_property
    def _by_content(self) -> dict[tuple[int, int], deque[int]]:
        found: dict[tuple[int, int], deque[int]] = defaultdict(deque)
        for number in self._candidates:
            found[self._messages[number].id, self._messages[number].digest].append(number)
        return found


def _hash(data: bytes) -> int:
    return int.from_bytes(blake3(data).digest(8))
