"""The interface of an import source, and the helpers by which sources recognise what was imported before."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any, Protocol

import msgspec
from blake3 import blake3

from eventstore.format.events import Event
from eventstore.format.validate import canonical_bytes
from eventstore.log.log import Log
from eventstore.log.tombstones import ERASURE
from eventstore.log.txn import ReadTxn
from eventstore.log.view import LogView
from eventstore.projections.entries import system_events
from eventstore.projections.entries.preconditions import no_event_since
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.resolve import retracted
from eventstore.projections.entries.writer import EntryWriter, PendingWrite
from eventstore.projections.memory.transaction import transact_with_result
from eventstore.tools.present.wording import entries
from eventstore.util.reporting import Progress


class Source(Protocol):
    """A file that has been read and checked, and is ready to be appended."""

    @property
    def format(self) -> str: ...

    def add(
        self, log: Log, writer: EntryWriter, dry_run: bool, progress: Progress | None
    ) -> tuple[int, int, list[str]]:
        """Append what the store lacks. Return how many items were added, how many were present, and the notes."""


class Plan(msgspec.Struct):
    """The writes of a single-batch import.

    `header` has the file's own metadata, which an event keeps so that an export can restore it. `preamble` is written
    before the `items`, and is not counted.
    """

    header: dict[str, Any]
    preamble: list[PendingWrite] = []
    items: list[PendingWrite] = []
    already_present: int = 0
    notes: list[str] = []


class SingleBatchSource(ABC):
    """The base class of sources that are appended as one batch.

    The batch begins with the file's header event, by which two imports at once detect each other.
    """

    @abstractmethod
    def plan(self, reader: EntryReader, writer: EntryWriter) -> Plan: ...

    def add(
        self, log: Log, writer: EntryWriter, dry_run: bool, progress: Progress | None
    ) -> tuple[int, int, list[str]]:
        def make_plan(reader: EntryReader) -> tuple[list[PendingWrite], Plan]:
            plan = self.plan(reader, writer)
            is_known = not plan.items and not plan.preamble and has_header(reader, plan.header)
            header = writer.system_event(system_events.HEADER, plan.header).only_if(
                no_event_since(system_events.HEADER, reader)
            )
            return [] if is_known else [header, *plan.preamble, *plan.items], plan

        if dry_run:
            view = log.view()
            _, plan = make_plan(EntryReader(view, writer.namespace, view.point()))
        else:
            plan = transact_with_result(log, writer, make_plan)
        return len(plan.items), plan.already_present, plan.notes


def last_header(reader: EntryReader, format: str, **fields: object) -> Event | None:
    """Return the last header event of a format that also has these fields."""
    wanted = {"format": format, **fields}.items()
    return next(
        (event for event in reader.system_events(system_events.HEADER, reverse=True) if wanted <= event.data.items()),
        None,
    )


def has_header(reader: EntryReader, header: dict[str, Any]) -> bool:
    return any(event.data == header for event in reader.system_events(system_events.HEADER))


def content_names(contents: Iterable[Any]) -> Iterator[str]:
    """Yield a name for each content. It is the same in any file, and repeats within a file are numbered."""
    seen = Counter[str]()
    for content in contents:
        digest = blake3(canonical_bytes(content)).hexdigest(8)
        seen[digest] += 1
        yield digest if seen[digest] == 1 else f"{digest}-{seen[digest]}"


def with_previous(contents: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """Pair each message with the one before it. Alone, a "yes" would match that of another conversation."""
    return pairwise(chain([None], contents))


def find_imported(reader: EntryReader, name: str) -> tuple[int, str]:
    """Return the seq at which an earlier import appended the item, or 0, and an unused idempotency key.

    An item that was deleted is still found, and so stays deleted. One that was reverted counts as never written.
    """

    def look_up(txn: ReadTxn) -> tuple[int, str]:
        earlier, free = 0, name
        while seq := txn.seq_of_idempotency_key(reader.namespace, free):
            key = txn.key(reader.namespace, str(txn.event(seq).key))
            earlier, free = earlier if seq in retracted(key, reader.point.seq) else seq, f"{name}:{seq}"
        return earlier, free

    return reader.log.read(look_up)


def may_follow_erased(log: LogView, seq: int) -> bool:
    """Say whether a later erasure removed events from before this seq. They may have been imports of the same key."""
    erasures = log.audit_events(ERASURE, seq, log.last_erasure())
    return any(erasure.data["erased"][0][0] < seq for erasure in erasures)


def superseded_notes(number: int) -> list[str]:
    return [f"Left out {entries(number)} that the namespace has changed or deleted since."] if number else []
