"""Decodes one event of a thread, for people and for JSON.

A checkpoint repeats the whole state, so only what differs from its parent is given. A list that begins with all of an
earlier one is given by its new items.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from eventstore.format.events import Event
from eventstore.log.view import LogView
from eventstore.projections.threads.payloads import Payloads
from eventstore.projections.threads.saver_events import (
    CHECKPOINT,
    INPUT,
    WRITES,
    Value,
    is_signal,
    is_thread_event,
    key_of,
)
from eventstore.projections.threads.values import or_placeholder


class Update(NamedTuple):
    """A channel's value or write, or with `is_appended`, the items by which it extends the list before it."""

    channel: str
    value: Any
    is_appended: bool = False


class StepDecoder:
    """Decodes the events of any threads of one log. It caches parts, so keep it for one call only."""

    def __init__(self, log: LogView) -> None:
        self._payloads = Payloads(log, "")

    can_decode = staticmethod(is_thread_event)

    def updates(self, event: Event) -> list[Update]:
        """Return what a task wrote, or the values of a checkpoint that differ from its parent's."""
        return list(self._updates(event))

    def decoded(self, event: Event) -> dict[str, Any] | None:
        """Return a checkpoint or a task's writes as plain data, or None for any other event."""
        if event.type not in (CHECKPOINT, WRITES) or not is_thread_event(event):
            return None
        updates = [
            {"channel": channel, "appended" if is_appended else "value": or_placeholder(value)}
            for channel, value, is_appended in self._updates(event)
        ]
        if event.type == WRITES:
            return {"task_path": event.data["task_path"], "task_id": event.data["task_id"], "writes": updates}
        place = {name: event.data.get(name) for name in ("thread_id", "checkpoint_ns", "parent")}
        return place | {"metadata": or_placeholder(self.metadata(event)), "changes": updates}

    def metadata(self, saved: Event) -> Any:
        return self._payloads_of(saved).load(saved.data["metadata"])

    def _updates(self, event: Event) -> Iterator[Update]:
        payloads, data = self._payloads_of(event), event.data
        if event.type == WRITES:
            values: list[tuple[str, Value]] = [(channel, value) for _, channel, value in data["writes"]]
            saved = earlier = self._checkpoint(event, str(event.key))
        else:
            values, saved = list(data["values"].items()), event
            earlier = self._checkpoint(event, key_of(data["checkpoint_ns"], data["parent"])) if data["parent"] else None
        is_root = not (saved and saved.data["checkpoint_ns"])
        before = earlier.data["values"] if earlier else {}
        outer = self._root_values(saved) if saved and not is_root else {}
        for channel, value in values:
            is_repeated = event.type == CHECKPOINT and before.get(channel) == value
            if is_repeated or (is_signal(channel) and not (channel == INPUT and is_root)):
                continue
            old = before.get(channel) or outer.get(channel)
            if old and (items := payloads.appended(old, value)) is not None:
                yield Update(channel, [or_placeholder(item.decoded()) for item in items], True)
            else:
                yield Update(channel, payloads.load(value))

    def _root_values(self, saved: Event) -> dict[str, Value]:
        """Return the values of the root's checkpoint from which a subgraph was started."""
        metadata = self.metadata(saved)
        parents = metadata.get("parents") if type(metadata) is dict else None
        root = self._checkpoint(saved, key_of("", str(parents.get("")))) if type(parents) is dict else None
        return root.data["values"] if root else {}

    def _checkpoint(self, event: Event, key: str) -> Event | None:
        """Return the checkpoint under a key, if it was saved before an event."""
        events = self._payloads.log.events_of(event.namespace, key, 0, event.seq)
        return next((each for each in events if each.type == CHECKPOINT and is_thread_event(each)), None)

    def _payloads_of(self, event: Event) -> Payloads:
        if event.namespace != self._payloads.namespace:
            self._payloads = Payloads(self._payloads.log, event.namespace)
        return self._payloads
