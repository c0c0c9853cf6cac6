"""Erasure: removing the bodies of selected events from the log.

One transaction replaces the records, which hides them at once. LMDB leaves the old bytes in its file, until a purge.
"""

from collections import Counter
from collections.abc import Iterator

import msgspec

from eventstore.admin.erase_selection import Kept, Selection
from eventstore.admin.purge import drop_outdated_caches, purge_files
from eventstore.errors import IntegrityError, StorageError
from eventstore.format.events import LOST, Event
from eventstore.format.scope import WHOLE_LOG
from eventstore.log import lookups, scan, tombstones
from eventstore.log.cache_upkeep import CacheUpkeep
from eventstore.log.drafts import draft_events
from eventstore.log.log import Log
from eventstore.log.request_keys import earlier_batch, keyed
from eventstore.log.tombstones import Attribution, apply_erasures
from eventstore.log.txn import WriteTxn
from eventstore.util.reporting import Progress, inform
from eventstore.util.spans import Span, show_spans, size_of, spans_of

_ALWAYS_OUT_OF_REACH = (
    "Forks, exports and archives that were made earlier.",
    "Backups, until their next run, and any copy of one.",
    "Freed blocks of the disk, and snapshots of the file system.",
)


class Erasure(msgspec.Struct, frozen=True):
    """The result of an erasure: what it removed, and what remains.

    `seq` is the event that records it, or None for a dry run or if there was nothing to erase. Among the remaining
    events, `derived` ones have an erased event among their causes, `exposed` ones were written while an erased one was
    in the prompt, and `cited` ones are the messages and entries that erased ones were made from. `kept` lists what
    retention had to keep, and why. `lost` lists the log's lost events, which could not be examined, and which a backup
    may still hold.
    """

    seq: int | None
    events: int
    spans: list[Span]
    by_namespace: dict[str, int]
    dry_run: bool
    purged: bool
    out_of_reach: list[str]
    derived: list[Span] = []
    exposed: list[Span] = []
    cited: list[Span] = []
    kept: list[Kept] = []
    lost: list[Span] = []


def erase(
    log: Log,
    selection: Selection,
    attribution: Attribution,
    *,
    purging: bool,
    dry_run: bool,
    progress: Progress | None,
    idempotency_key: str | None = None,
) -> Erasure:
    """Erase the selected events and, with `purging`, purge their bytes.

    Most of the selection is made without a lock. It is extended under the writer lock, to cover what was appended
    meanwhile. A retry with an `idempotency_key` only finishes the purge. It returns the first erasure's `seq`, `events`
    and `spans`, since the rest was erased with them.
    """
    request = attribution.request("erase")
    if not dry_run:
        log.require_writable()
        if idempotency_key is not None:
            request = keyed(request, idempotency_key, selection.arguments())
    view = log.view()
    seen, earlier = view.seq(), list(earlier_batch(view, request))
    if not earlier:
        selection.extend(view, 0, seen)
        if not dry_run:
            selection.prepare(view)

    def work(txn: WriteTxn) -> list[Event]:
        before, erasures = txn.last_erasure(), append_and_apply(txn)
        if not log.shared:  # A replica carries its caches over by itself, for the erasures of any host.
            upkeep.before_commit(before, txn.last_erasure(), selection.namespaces)
        return erasures

    def append_and_apply(txn: WriteTxn) -> list[Event]:
        earlier.extend(earlier_batch(txn.view(), request))
        if earlier:
            return earlier[1:]
        selection.extend(txn.view(), seen, txn.last_seq())
        spans = spans_of(sorted(selection.namespaces))
        if not spans and idempotency_key is None:  # With a key it is recorded, or a retry could take later events.
            return []
        if replacements := selection.replacements(txn.view()):
            txn.append(draft_events(replacements))
        _, *erasures = txn.append([request, *tombstones.erasure_drafts(spans)])
        apply_erasures(txn.rows, erasures)
        return erasures

    with CacheUpkeep(log.backend) as upkeep:
        erasures = earlier[1:] if dry_run or earlier else log.write(work)
    seq = erasures[-1].seq if erasures else None
    if seq:
        log.forget_erased()
    if seq and earlier:
        drop_outdated_caches(log)
    if seq and not earlier:
        inform("Erased events: %d, recorded at seq %d.", len(selection.namespaces), seq)
    if purging and not dry_run:
        try:
            log.view(fresh=True)
            # A lost event cannot be selected, but may be one that was meant, and damaged files may still hold it.
            purge_files(log, progress, discard_damaged=bool(seq or any(scan.ever_lost(log, seen))))
        except (StorageError, IntegrityError) as error:
            done = f"The erasure at seq {seq} has hidden its events, but they are not purged. " if seq else ""
            error.args = (f"{done}{error} Fix this, then run `eventstore purge`.",)
            raise
    lost = _lost_events(log) if selection.scope == WHOLE_LOG else []  # A lost event lies in no narrower scope.
    other_copies = [*_describe_other_copies(log, lost), *_ALWAYS_OUT_OF_REACH]
    if earlier:
        spans = [(first, last) for erasure in erasures for first, last in erasure.data["erased"]]
        return Erasure(seq, size_of(spans), spans, {}, dry_run, purging, other_copies, lost=lost)
    derived, exposed, cited = selection.derived(), selection.exposed(), selection.cited()
    return Erasure(
        seq,
        len(selection.namespaces),
        spans_of(sorted(selection.namespaces)),
        dict(sorted(Counter(selection.namespaces.values()).items())),
        dry_run,
        purging and not dry_run,
        [*_describe_remaining(derived, exposed, cited), *other_copies],
        derived,
        exposed,
        cited,
        selection.kept(),
        lost,
    )


def _describe_remaining(derived: list[Span], exposed: list[Span], cited: list[Span]) -> Iterator[str]:
    if cited:
        yield f"Messages and entries that these cite, and that may hold the same text: {show_spans(cited)}."
    if derived:
        yield f"Events that came from these, and stay until their keys are erased: {show_spans(derived)}."
    if exposed:
        yield f"Events that were exposed to these, in a prompt, and stay: {show_spans(exposed)}."


def _lost_events(log: Log) -> list[Span]:
    once_lost = set(scan.ever_lost(log, log.view().seq()))
    return spans_of(seq for seq in sorted(once_lost) if log.read(lookups.event_at, seq).type == LOST)


def _describe_other_copies(log: Log, lost: list[Span]) -> Iterator[str]:
    if lost:
        yield f"Whatever the lost events held, in the backups that still have them: {show_spans(lost)}."
    if log.shared:
        yield "The replicas of hosts that are offline, until they next connect."
        yield "PostgreSQL's write-ahead log until it is recycled, its archives, its base backups and its dumps."
