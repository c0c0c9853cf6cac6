"""The messages on a thread's current branch, by conversation, and how each event changes them.

The conversation without a name is the root graph's channel `messages`, or else its first channel to hold messages. Its
other channels, and those of subgraphs that are running or keep their state, are named conversations. Each has only the
messages that no earlier one has.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from eventstore.projections.threads.ledger import ROOT, Ledger, without_common_start
from eventstore.projections.threads.shapes import MESSAGES

_Channel = tuple[bool, str, str]  # whether it is not the main channel, its graph, and its name


class Shown(NamedTuple):
    """A version of a message on the current branch: its number in the ledger, and its conversation."""

    number: int
    conversation: str | None


def main_messages(ledger: Ledger) -> list[int]:
    """Return the numbers of the main conversation's messages, in order."""
    return next((numbers for (is_other, _, _), numbers in _channels(ledger).items() if not is_other), [])


def all_messages(ledger: Ledger) -> dict[int, Shown]:
    """Return the messages of all conversations by key, in order."""
    found: dict[int, Shown] = {}
    for channel, numbers in _channels(ledger).items():
        conversation = name_of(channel)
        for number in numbers:
            found.setdefault(ledger.messages[number].key, Shown(number, conversation))
    return found


class BranchTracker:
    """Follows `all_messages` from event to event. When messages are only added, that costs a step for each new one."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._channels: dict[_Channel, list[int]] = {}
        self._holders: dict[int, dict[_Channel, int]] = defaultdict(dict)  # by key
        self._shown: dict[int, Shown] = {}
        self.changes()

    def changes(self) -> list[tuple[Shown | None, Shown | None]]:
        """Return, before and after, each message that has changed since the last call."""
        found = []
        for key in dict.fromkeys(self._update_holders()):
            before, after = self._shown.pop(key, None), None
            if holders := self._holders[key]:
                channel = min(holders)
                after = self._shown[key] = Shown(holders[channel], name_of(channel))
            else:
                del self._holders[key]
            found += [(before, after)] if before != after else []
        return found

    def _update_holders(self) -> Iterator[int]:
        """Note which channels hold each message now, and yield the keys for which that may have changed."""
        earlier, self._channels, messages = self._channels, _channels(self.ledger), self.ledger.messages
        for channel in self._channels | earlier:
            old, new = earlier.get(channel, []), self._channels.get(channel, [])
            if new[: len(old)] == old:
                removed, added = [], new[len(old) :]
            else:
                kept = set(old).intersection(new)
                removed, added = ([number for number in each if number not in kept] for each in (old, new))
            for number in removed:
                self._holders[key := messages[number].key].pop(channel, None)
                yield key
            for number in added:
                self._holders[key := messages[number].key][channel] = number
                yield key


def _channels(ledger: Ledger) -> dict[_Channel, list[int]]:
    """Return the channels in order, the main one first. The others lack the start that they share with it."""
    found = {(graph, channel): numbers for graph, channel, numbers in ledger.current()}
    held = [channel for (graph, channel), numbers in found.items() if numbers and graph == ROOT]
    main = ROOT, main_channel(ledger.channels or held)
    shared = found.pop(main, [])
    others = {(True, *name): without_common_start(found[name], shared) for name in sorted(found)}
    return {(False, *main): shared} | others


def main_channel(names: list[str]) -> str:
    """Return which of the root graph's channels of messages is the main conversation."""
    return MESSAGES if MESSAGES in names or not names else names[0]


def name_of(channel: _Channel) -> str | None:
    """Return a conversation's name: a root channel's, or a subgraph's nodes and any channel other than `messages`."""
    is_other, graph, name = channel
    nodes = [segment.partition(":")[0] for segment in graph.split("|")] if graph else []
    return "/".join(nodes if nodes and name == MESSAGES else [*nodes, name]) if is_other else None
