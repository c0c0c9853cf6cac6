"""The search index's documents for the messages of LangGraph threads.

A message becomes a document when it joins the current branch, and that document dies when the message leaves it or is
edited. The document has the seq of the event that brought it in, which may be later than its entry's.
"""

import msgspec

from eventstore.format.events import Event
from eventstore.log.view import LogView
from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.thread_messages import read_entry
from eventstore.projections.threads.branch import BranchTracker
from eventstore.projections.threads.ledger import Ledger
from eventstore.projections.threads.payloads import Payloads
from eventstore.projections.threads.versions import Message


class ThreadDocuments(msgspec.Struct, array_like=True):
    """`messages` says where each document's message is stored. `live` has each thread's live documents, by key."""

    messages: dict[int, Message] = {}
    live: dict[str, dict[int, int]] = {}
    ledgers: dict[str, bytes] = {}


def label_of(message: Message) -> str:
    """Return what tells a message from the others that its event brings in."""
    return f"{message.key} {message.digest}"


class ThreadIndexer:
    """Follows the threads of one index. A saved thread's ledger is decoded only if the thread goes on."""

    def __init__(self, saved: ThreadDocuments | None = None) -> None:
        self._saved = saved or ThreadDocuments()
        self.messages = self._saved.messages
        self._trackers: dict[str, BranchTracker] = {}
        self._payloads: Payloads | None = None

    def apply(self, log: LogView, event: Event, next_document: int) -> tuple[list[int], list[Entry]]:
        """Return the documents that an event ends, and the entries of the new ones, numbered from `next_document`."""
        namespace, ended, entries = event.namespace, list[int](), list[Entry]()
        if not self._payloads or self._payloads.log is not log or self._payloads.namespace != namespace:
            self._payloads = Payloads(log, namespace)
        if namespace not in self._trackers:
            self._trackers[namespace] = BranchTracker(Ledger(self._saved.ledgers.get(namespace)))
        tracker, live = self._trackers[namespace], self._saved.live.setdefault(namespace, {})
        tracker.ledger.apply(self._payloads, event)
        messages = tracker.ledger.messages
        for before, after in tracker.changes():
            if before and messages[before.number].key in live:
                ended.append(live.pop(messages[before.number].key))
            if after and (entry := read_entry(self._payloads, messages[after.number], after.conversation)):
                document = live[messages[after.number].key] = next_document + len(entries)
                self.messages[document] = messages[after.number]
                entries.append(entry)
        return ended, entries

    def dump(self) -> ThreadDocuments:
        ledgers = self._saved.ledgers | {name: each.ledger.dump() for name, each in self._trackers.items()}
        return msgspec.structs.replace(self._saved, ledgers=ledgers)
