"""Tracks which entries a model was shown in one run, so that everything it then writes cites them as exposures.

A write cites a few entries directly. Otherwise a receipt in the write's own batch lists them, and later writes cite
that receipt. So a read alone appends nothing, and each entry is listed once however often it is read.

Every eighth receipt cites the seven before it, which writes then no longer cite, and so on for every 64th. Both the
causes of a write and the levels that `why` must descend grow only with the logarithm of the number of receipts.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from eventstore.format.events import Event
from eventstore.log.drafts import draft_body
from eventstore.log.lineage import RECEIPT, SHOWN
from eventstore.log.log import Log
from eventstore.log.view import LogView
from eventstore.projections.entries.schema import MESSAGE, TYPES, is_message_key, version_for
from eventstore.projections.entries.writer import EntryWriter, PendingWrite
from eventstore.projections.memory.memory import Memory
from eventstore.projections.memory.transaction import commit
from eventstore.projections.search.types import Embedder
from eventstore.store import EventStore

MAX_CITED_DIRECTLY = 32

_MAX_ENTRIES_PER_RECEIPT = 1000
_RECEIPTS_PER_GROUP = 8


class ShownEntry(Protocol):
    @property
    def seq(self) -> int: ...

    @property
    def key(self) -> str: ...


class _Citations(NamedTuple):
    """What a write cites to cover the first `reads` of a run: `receipts`, and the entries that are `unlisted` in them.

    A receipt that is not yet committed has a negative number: -1 for the first event of its batch, then -2, and so on.
    """

    reads: int = 0
    unlisted: tuple[int, ...] = ()
    receipts: tuple[int, ...] = ()
    receipt_count: int = 0
    first_receipt: int = 0
    last_erasure: int = 0


class RunReads:
    """The entries that one run has shown to its model.

    Threads may share it without a lock: the reads only grow, and the citations of any of its commits stay valid.
    """

    def __init__(self) -> None:
        self._seqs: list[int] = []
        self._is_message: dict[int, bool] = {}
        self._context: tuple[tuple[int, ...], frozenset[int]] = (), frozenset()
        self._citations = _Citations()

    def add(self, entries: Iterable[ShownEntry]) -> None:
        for entry in entries:
            if entry.seq not in self._is_message:
                self._seqs.append(entry.seq)
                self._is_message[entry.seq] = is_message_key(entry.key)

    def add_context(self, receipt: int, entries: Sequence[ShownEntry]) -> None:
        """Add a context's entries. Until the next context, writes cite its receipt, which gives the exact prompt."""
        self.add(entries)
        self._context = (receipt,), frozenset(entry.seq for entry in entries)

    def commit(
        self, log: Log, writer: EntryWriter, writes: Sequence[PendingWrite], idempotency_key: str | None
    ) -> list[Event]:
        """Commit writes with all the reads so far among their causes, after any receipts that this takes."""
        if writes[0].draft.body.type == RECEIPT:  # The model did not write it.
            return commit(log, writer, writes, idempotency_key)
        view = log.view()
        cited = self._catch_up(view)
        context, in_context = self._context
        direct = [seq for seq in cited.unlisted if seq not in in_context]
        receipts: list[PendingWrite] = []
        if direct and not self._can_cite_directly(view, direct, writes):
            (cited, receipts), direct = _list_in_receipts(cited, writer), []
        citing = (
            _citing(write, (*context, *_as_causes(cited.receipts, position)), direct)
            for position, write in enumerate(writes, len(receipts))
        )
        if events := commit(log, writer, [*receipts, *citing], idempotency_key):
            first, *seqs = (events[~each].seq if each < 0 else each for each in (cited.first_receipt, *cited.receipts))
            self._citations = cited._replace(first_receipt=first, receipts=tuple(seqs))
        return events[len(receipts) :]

    def _catch_up(self, log: LogView) -> _Citations:
        """Return the citations with the new reads, and without what has been erased.

        An erasure that takes the receipts may leave entries of other namespaces, which must then be listed again.
        """
        cited, end, last_erasure = self._citations, len(self._seqs), log.last_erasure()
        is_erased = last_erasure != cited.last_erasure
        if is_erased and cited.first_receipt and log.event(cited.first_receipt).is_placeholder:
            cited = _Citations()
        if is_erased and any(log.event(seq).is_placeholder for seq in self._context[0]):
            self._context = (), frozenset()
        seqs = dict.fromkeys((*cited.unlisted, *self._seqs[cited.reads : end]))
        unlisted = tuple(seq for seq in seqs if not (is_erased and log.event(seq).is_placeholder))
        return cited._replace(reads=end, unlisted=unlisted, last_erasure=last_erasure)

    def _can_cite_directly(self, log: LogView, seqs: list[int], writes: Sequence[PendingWrite]) -> bool:
        """Say whether there are few reads, and the writes' own causes can say that they were only shown."""
        if len(seqs) > MAX_CITED_DIRECTLY:
            return False
        has_messages = any(map(self._is_message.get, seqs))
        for body in (write.draft.body for write in writes):
            # Learning takes a message among a fact's causes for its evidence.
            if body.type not in TYPES or (has_messages and body.type != MESSAGE):
                return False
            # A source cannot also be marked as shown, and a revert keeps another run's edit of what it has not seen.
            sources = (log.event(seq) for seq in body.causes[: body.source_count] if seq in seqs)
            if any(source.key == body.key and source.run != body.run for source in sources):
                return False
        return True


class TrackedMemory(Memory):
    """A memory whose writes cite what is in `reads`. The tool that shows an entry to the model adds it there."""

    __slots__ = ("reads",)

    def __init__(
        self,
        store: EventStore,
        namespace: str,
        reads: RunReads,
        *,
        actor: str | None,
        run: str,
        embedder: Embedder | None = None,
    ) -> None:
        super().__init__(store, namespace, actor=actor, run=run, embedder=embedder)
        self.reads = reads
        self._writer = replace(self._writer, committer=reads.commit)


def _list_in_receipts(cited: _Citations, writer: EntryWriter) -> tuple[_Citations, list[PendingWrite]]:
    """Return the receipts for the unlisted entries, and the citations once they open a batch."""
    seqs, count, writes = cited.receipts, cited.receipt_count, list[PendingWrite]()
    for position, start in enumerate(range(0, len(cited.unlisted), _MAX_ENTRIES_PER_RECEIPT)):
        count += 1
        kept, groups = len(seqs), count
        while groups % _RECEIPTS_PER_GROUP == 0:
            kept, groups = kept - (_RECEIPTS_PER_GROUP - 1), groups // _RECEIPTS_PER_GROUP
        shown = cited.unlisted[start : start + _MAX_ENTRIES_PER_RECEIPT]
        causes = (*shown, *_as_causes(seqs[kept:], position))
        receipt_writer = EntryWriter(writer.namespace, writer.actor, writer.run, causes=causes)
        writes.append(receipt_writer.system_event(RECEIPT, {"of": "reads", SHOWN: len(shown)}))
        seqs = (*seqs[:kept], ~position)
    first = cited.first_receipt or ~0
    return cited._replace(unlisted=(), receipts=seqs, receipt_count=count, first_receipt=first), writes


def _as_causes(receipts: Iterable[int], position: int) -> list[int]:
    """Return receipts as the causes of the event at a position in the batch, from which new ones are counted back."""
    return [~each - position if each < 0 else each for each in receipts]


def _citing(write: PendingWrite, receipts: Sequence[int], shown: Sequence[int]) -> PendingWrite:
    """Return a write with more causes. A receipt is a plain cause, since it counts as an exposure by itself."""
    if not receipts and not shown:
        return write
    body = write.draft.body
    named = dict.fromkeys((*body.causes, *receipts))
    exposures = [seq for seq in shown if seq not in named]
    data = (body.data or {}) | {SHOWN: len(exposures)} if exposures else body.data
    body = replace(body, causes=(*named, *exposures), data=data, version=version_for(body.type, data))
    return replace(write, draft=draft_body(body, write.draft.numbered))
