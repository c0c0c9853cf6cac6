"""The state of a key that an import is about to write: what earlier imports wrote, and what others did since."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import takewhile
from typing import Any

import msgspec
from blake3 import blake3

from eventstore.format.events import Event
from eventstore.format.validate import canonical_bytes
from eventstore.log.points import Point
from eventstore.log.retry import StaleReadError
from eventstore.log.txn import ReadTxn
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.resolve import retracted
from eventstore.projections.entries.schema import DELETE, PUT, is_memory_event, is_retraction
from eventstore.projections.entries.writer import EntryWriter, PendingWrite
from eventstore.tools.ingest.source import find_imported, may_follow_erased
from eventstore.tools.present.format_names import FACTS, MCP, MEM0, SQLITE
from eventstore.util.times import to_us

_IMPORT_KEY = re.compile(rf"(?:{FACTS}|{MCP}|{MEM0}|{SQLITE}):[0-9a-f]{{32}}(?::[0-9]+)?")


class KeyHistory(msgspec.Struct):
    """A summary of a key's history, without reverted writes.

    `is_edited_since` says that someone else wrote to the key after an import did. `deleted_us` is the time of its last
    delete. `copies` are the seqs of the writes by which reverts restored versions that have not been erased.
    """

    was_imported: bool = False
    is_edited_since: bool = False
    deleted_us: int | None = None
    copies: list[int] = []


class NewKey(msgspec.Struct, frozen=True, gc=False):
    """A key that had no event at the seq `found_at`. As a write's condition, it raises if the key has one by then."""

    namespace: str
    key: str
    found_at: int

    def __call__(self, txn: ReadTxn, now: Point) -> bool:
        if now.seq != self.found_at and txn.last_seq(self.namespace, self.key):
            raise _changed_error(self.namespace, self.key)
        return True


class KeyState:
    """Reads one key as it is just before an import appends to it, and guards those writes.

    `new` is given if `find_new_keys` found no event of the key, which saves reading it again.
    """

    __slots__ = ("_history", "key", "last_seq", "new", "reader", "writer")

    def __init__(self, reader: EntryReader, writer: EntryWriter, key: str, new: NewKey | None = None) -> None:
        self.key, self.writer, self.new = key, writer, new
        self.last_seq = reader.log.read(ReadTxn.last_seq, reader.namespace, key) if new is None else 0
        self._history: KeyHistory | None = None
        self.reader = reader if self.last_seq <= reader.point.seq else reader.at(reader.log.point())

    def find_imported(self, name: str) -> tuple[int, str]:
        return find_imported(self.reader, name) if self.last_seq else (0, name)

    def events(self) -> Iterator[Event]:
        """Yield, oldest first, the key's retractions and its writes that are not retracted."""
        if not self.last_seq:
            return
        log, namespace = self.reader.log, self.reader.namespace
        retracted_seqs = log.read_key(namespace, self.key, retracted, self.last_seq)
        for event in log.events_of(namespace, self.key, 0, self.last_seq):
            if is_retraction(event) or (is_memory_event(event) and event.seq not in retracted_seqs):
                yield event

    def puts(self) -> Iterator[Event]:
        return (event for event in self.events() if event.type == PUT)

    def starting_at(self, valid_from: datetime) -> list[Event]:
        """Return, newest first, the versions with exactly this `valid_from` that are not retracted."""
        time_us = to_us(valid_from)

        def look_up(txn: ReadTxn) -> list[Event]:
            key = txn.key(self.reader.namespace, self.key)
            retracted_seqs = retracted(key, self.last_seq)
            found = takewhile(lambda dated: dated[0] == time_us, key.by_valid_from(time_us))
            events = (txn.event(seq) for _, seq in found if seq <= self.last_seq and seq not in retracted_seqs)
            return [event for event in events if event.type == PUT and is_memory_event(event)]

        return self.reader.log.read(look_up) if self.last_seq else []

    @property
    def history(self) -> KeyHistory:
        self._history = self._history or self._read_history()
        return self._history

    def _read_history(self) -> KeyHistory:
        history, retraction_seq, edit_seq = KeyHistory(), 0, 0
        for event in self.events():
            if is_retraction(event):
                retraction_seq = 0 if event.ends_batch else event.seq  # A copy is in its retraction's batch.
            elif event.sources and event.seq == retraction_seq + 1:
                source = self.reader.log.event(event.sources[0])
                history.copies += [] if source.is_placeholder else [event.seq]
            elif is_imported(event):
                history.was_imported = True
                history.is_edited_since |= event.seq == retraction_seq + 1 > 1 and self._replaces(
                    retraction_seq, edit_seq
                )
            else:
                history.is_edited_since, edit_seq = history.was_imported, event.seq
            history.deleted_us = event.time_us if event.type == DELETE else history.deleted_us
        return history

    def _replaces(self, retraction_seq: int, before: int) -> bool:
        """Say whether a retraction replaced a version that was imported before a seq.

        The replacement then counts as imported before that seq too.
        """
        log = self.reader.log
        seqs = log.event(retraction_seq).data["retracts"]
        return any(is_imported(log.event(seq)) for seq in seqs if seq < before)

    def has_superseded(self, valid_from: datetime | None) -> bool:
        """Say whether importing a version would undo an edit or a delete in the store.

        A version with a time can only undo a delete, since a later value wins by valid time anyway.
        """
        if valid_from is None:
            return self.history.is_edited_since or self._may_be_edited_since()
        return self.history.deleted_us is not None and to_us(valid_from) <= self.history.deleted_us

    def _may_be_edited_since(self) -> bool:
        """Say whether the first remaining write may have replaced an imported version that retention has erased."""
        first = None if self.history.was_imported else next(self.events(), None)
        return first is not None and may_follow_erased(self.reader.log, first.seq)

    def guarded(self, writes: list[PendingWrite], superseded: Iterable[int] = ()) -> list[PendingWrite]:
        """Return the writes, on the condition that nobody else writes to the key first.

        They are preceded by a retraction of the `superseded` seqs and of any copy that a revert wrote. Such a copy is
        valid from the time of the revert, and would hide every imported version from before. Retracting it leaves the
        version that it copied.
        """
        if seqs := sorted({*superseded, *self.history.copies}):
            writes = [self.writer.retraction(self.key, seqs, ends=False), *writes]
            self.history.copies = []
        return [writes[0].only_if(self.is_untouched), *writes[1:]]

    def is_untouched(self, txn: ReadTxn, _: Point) -> bool:
        """The condition that only this import has written to the key since it was read. It raises otherwise."""
        if (seq := txn.last_seq(self.reader.namespace, self.key)) <= self.last_seq:
            return True
        last = txn.event(seq)
        if is_imported(last) and last.run == self.writer.run:  # The key's versions began in the batch before.
            return True
        raise _changed_error(self.reader.namespace, self.key)


def _changed_error(namespace: str, key: str) -> StaleReadError:
    return StaleReadError(f"Other writers keep changing {key!r} in namespace {namespace!r}. Try again.")


def find_new_keys(txn: ReadTxn, namespace: str, keys: Iterable[str]) -> dict[str, NewKey]:
    """Return those of the keys that have no event in the namespace."""
    seq = txn.last_seq()
    return {key: NewKey(namespace, key, seq) for key in keys if not txn.last_seq(namespace, key)}


def version_name(format: str, *content: Any) -> str:
    """Return the idempotency key for a version's content."""
    return f"{format}:{blake3(canonical_bytes(content)).hexdigest(16)}"


def is_imported(event: Event) -> bool:
    """Say whether a keyed import wrote the event."""
    return _IMPORT_KEY.fullmatch(event.idempotency_key or "") is not None
