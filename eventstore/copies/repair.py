"""Repair: a fresh volume from the records that match the chain, and an event that says what was done."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

import msgspec

from eventstore import bookkeeping, records
from eventstore.backends import volumes
from eventstore.backends.base import PRIMARY, T, Writer
from eventstore.backends.files import inherit_access, write_file
from eventstore.backends.headfile import NAME as HEAD_FILE
from eventstore.backends.headfile import encode_head, stated_head
from eventstore.backends.locks import WriterLock
from eventstore.backends.manifest import new_log_id
from eventstore.backends.wreck import Wreck
from eventstore.batches import append_within
from eventstore.bookkeeping import Asker
from eventstore.copies.copying import resealing
from eventstore.copies.filling import fill_table
from eventstore.copies.recovery import Recovery
from eventstore.errors import ConflictError, IntegrityError, ReadOnlyError
from eventstore.progress import Progress
from eventstore.seals import SealingWriter, Secret
from eventstore.spans import Span, show_spans, size_of
from eventstore.times import Clock
from eventstore.wiping import wipe
from eventstore.witness import Witness

_LOCK_TIMEOUT_SECONDS = 30
_RECORDS_LOOKED_AT = 64


class Repair(msgspec.Struct, frozen=True):
    """`seq` is that of the event which records it: None for a dry run, or if the store `was_sound`.

    `erased` are events that were erased after the backup, and so again. `kept` is where the damaged files are, and
    `discarded` where those of earlier repairs were. `still_lost` counts the losses that were accepted before.
    """

    seq: int | None = None
    was_sound: bool = False
    dry_run: bool = False
    restored: list[Span] = []
    lost: list[Span] = []
    erased: list[Span] = []
    new_log_id: bool = False
    kept: str | None = None
    discarded: list[str] = []
    still_lost: int = 0


class Order(msgspec.Struct, frozen=True, kw_only=True):
    """What to repair, and how. `findings` are the names of the phases that failed, and `total` the events seen."""

    folder: str
    backup: str | None = None
    findings: list[str]
    total: int
    accept_loss: bool
    dry_run: bool
    promoting: bool = False
    keeping: bool = True
    secret: Secret | None
    witness: Witness | None
    asker: Asker
    clock: Clock
    progress: Progress | None


def mend(order: Order) -> Repair:
    """Writers wait until it is done, and so does a run of the backup."""

    def with_backup() -> Repair:
        return with_writer_lock(order.backup, lambda: _mend(order)) if order.backup else _mend(order)

    with volumes.renewing(order.folder, time.monotonic() + _LOCK_TIMEOUT_SECONDS):
        return with_writer_lock(order.folder, with_backup)


def with_writer_lock(folder: str, work: Callable[[], T]) -> T:
    with closing(WriterLock()) as lock:
        return lock.run(folder, work, time.monotonic() + _LOCK_TIMEOUT_SECONDS)


def _mend(order: Order) -> Repair:
    with ExitStack() as stack:
        wreck = stack.enter_context(closing(Wreck(order.folder)))
        backup = stack.enter_context(closing(Wreck(order.backup))) if order.backup else None
        _check(order, wreck, backup)
        witness = order.witness
        seen = witness.read() if witness else None
        if (
            seen
            and seen.log_id != wreck.log_id
            and not any(each.has_had_id(seen.log_id) for each in (wreck, backup) if each)
        ):
            raise ConflictError("The witness belongs to another log.")
        recovery = Recovery(wreck, backup, order.secret, seen, witness.erased() if witness else [], order.total)
        if not (order.findings or order.promoting or recovery.restored):
            return Repair(was_sound=True, dry_run=order.dry_run)
        outcome = Repair(
            None, False, order.dry_run, recovery.restored, recovery.lost, recovery.erased, recovery.has_lost_a_hash
        )
        if order.dry_run:
            return outcome
        if recovery.lost and not order.accept_loss:
            way_out = "Promote a newer" if order.promoting else "Name a newer" if backup else "Name a"
            raise IntegrityError(
                f"There is no good copy of {size_of(recovery.lost):,} of the events: {show_spans(recovery.lost)}. "
                f"Nothing was changed. {way_out} backup, or accept the loss.",
                recovery.lost[0][0],
            )
        if recovery.doubtful and not order.accept_loss:
            raise IntegrityError(
                f"Events {show_spans(recovery.doubtful)} are marked as erased, but neither the log nor a witness has "
                "that erasure. Nothing was changed. Accept their loss to record it.",
                recovery.doubtful[0][0],
            )
        return _rewrite(order, wreck, recovery, outcome, max(wreck.salvage.size, backup.salvage.size if backup else 0))


def _check(order: Order, wreck: Wreck, backup: Wreck | None) -> None:
    if wreck.role != PRIMARY and not order.promoting:
        raise ReadOnlyError(f"{order.folder} is a {wreck.role}, and takes no repair. Make a new one, or promote it.")
    if backup and backup.log_id != wreck.log_id:
        raise ConflictError(f"{order.backup} holds another log, or is from before this one took a new id.")
    own = list(_some_seals(wreck))
    seals = [*own, *(_some_seals(backup) if backup else ())]
    if order.secret is None and any(len(seal) == records.SEAL_BYTES for seal in seals):
        raise ReadOnlyError("The store is sealed, and can only be repaired with its secret.")
    deciding = [seal for seal in own if len(seal) == records.SEAL_BYTES] or seals
    if order.secret and deciding and not any(seal.startswith(order.secret.key_id) for seal in deciding):
        raise IntegrityError(
            "The store's records are not sealed with this secret: give its present one. Nothing was changed."
        )


def _some_seals(wreck: Wreck) -> Iterator[bytes]:
    seqs = range(1, wreck.salvage.highest_seq + 1)
    for seq in seqs[:: max(1, len(seqs) // _RECORDS_LOOKED_AT)]:
        yield from (records.seal_of(record) for _, record in wreck.salvage.candidates(seq))


def _rewrite(order: Order, wreck: Wreck, recovery: Recovery, outcome: Repair, room_bytes: int) -> Repair:
    folder, secret = order.folder, order.secret
    log_id = new_log_id() if outcome.new_log_id else wreck.log_id
    data = {"restored": recovery.restored, "lost": recovery.lost, "findings": order.findings}
    drafts = [
        order.asker.request("promote" if order.promoting else "repair"),
        bookkeeping.draft(bookkeeping.REPAIR, data | ({"former_log_id": wreck.log_id} if outcome.new_log_id else {})),
        *bookkeeping.erasure_drafts(recovery.erased),
    ]

    def account(writer: Writer) -> None:
        writer = SealingWriter(writer, secret) if secret else writer
        wipe(writer, append_within(writer, drafts, order.clock)[2:])

    with volumes.fresh_volume(folder, log_id, room_bytes) as fresh:
        found = recovery.stored(recovery.end + 2, order.clock())
        fill_table(fresh, map(resealing(secret, log_id), found), recovery.end, order.progress)
        fresh.write(account)
        head, kept = fresh.read(stated_head), wreck.keep() if order.keeping else None
        volumes.switch(folder, fresh, log_id, PRIMARY)
    write_file(os.path.join(folder, HEAD_FILE), encode_head(log_id, head), sync=True)
    inherit_access(os.path.join(folder, HEAD_FILE), folder)
    volumes.drop_leftovers(folder, fresh.name)
    return msgspec.structs.replace(outcome, seq=recovery.end + 2, kept=kept)
