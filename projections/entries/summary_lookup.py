"""Finding the summaries that quote a message, also after they were merged with other summaries."""

from collections.abc import Iterator, Set

from eventstore.format.events import Event
from eventstore.log.drafts import numbered_key
from eventstore.log.points import Point
from eventstore.log.txn import ReadTxn
from eventstore.projections.entries.attributes import SUMMARY
from eventstore.projections.entries.reader import current_entry
from eventstore.projections.entries.schema import DELETE, PUT, SUMMARY_PREFIX, Entry, entry_of


def entries_quoting(txn: ReadTxn, namespace: str, messages: Set[int], now: Point) -> Iterator[tuple[Entry, int]]:
    """Yield the live summaries that quote any of these messages, each with the seq of one that it quotes.

    A summary's key holds its seq, so this reads only the summaries that are newer than the oldest of the messages.
    """
    quoted = {seq: seq for seq in messages}  # each event that holds the text of one, and that message
    found: set[int] = set()
    for versions in txn.keys(namespace, SUMMARY_PREFIX, start=numbered_key(SUMMARY_PREFIX, min(messages))):
        first = versions.event(versions.first_seq())
        for key in _keys_copying(txn, first, quoted, now) if not messages.isdisjoint(first.sources) else ():
            entry = current_entry(txn.key(namespace, key), now)
            if entry and entry.kind == SUMMARY and entry.seq in quoted and entry.seq not in found:
                found.add(entry.seq)
                yield entry, quoted[entry.seq]


def _keys_copying(txn: ReadTxn, summary: Event, quoted: dict[int, int], now: Point) -> Iterator[str]:
    """Yield a summary's key and those that it was merged into, after adding their copies of it to `quoted`."""
    waiting = [summary]
    while waiting:
        start = waiting.pop()
        for event in txn.view().events_of(start.namespace, str(start.key), start.seq - 1, now.seq):
            if event.type == PUT and (source := next((seq for seq in event.sources if seq in quoted), None)):
                quoted[event.seq] = quoted[source]
            elif event.type == DELETE and entry_of(event).deleted_as == "merged":
                while not event.ends_batch:  # The merged entry ends the batch.
                    event = txn.event(event.seq + 1)
                if event.type == PUT and event.seq not in quoted and not quoted.keys().isdisjoint(event.sources):
                    waiting.append(event)
        yield str(start.key)
