"""Forks: separate stores that start with a log's history up to a point, and have a log id of their own."""

from collections.abc import Iterator

from eventstore.format import records
from eventstore.format.events import ERASED
from eventstore.log import points, scan, tombstones
from eventstore.log.append import append_within
from eventstore.log.copy import bulk_load, make_resealer
from eventstore.log.log import Log
from eventstore.log.scan import EventAndRecord
from eventstore.log.seals import SealingWriter
from eventstore.log.tombstones import apply_erasures
from eventstore.storage.kv import PRIMARY, BulkTarget, KvWriter
from eventstore.storage.lmdb.create import create_filled
from eventstore.storage.lmdb.manifest import new_log_id
from eventstore.util.reporting import Progress
from eventstore.util.spans import Span, append_seq


def fork(log: Log, folder: str, at: points.At | None, progress: Progress | None) -> None:
    """Create a fork in `folder`.

    Events that are erased or lost in the log are so in the fork too. If the fork ends before the event that recorded
    that, it appends an erasure or a repair event of its own.
    """
    until = log.read(points.end_of_batch, log.view(fresh=True).point(at)).seq
    log_id = new_log_id()
    erased: list[Span] = []
    lost: list[Span] = []

    def source_records() -> Iterator[EventAndRecord]:
        for event, record in scan.stored_records(log, 0, until):
            if event.is_placeholder and event.data["by"] > until:
                append_seq(erased if event.type == ERASED else lost, event.seq)
                if event.type != ERASED:
                    record = records.lost_record(event.seq, event.time_us, event.prev_hash, event.hash, until + 1)
            yield event, record

    def record_missing_bodies(writer: KvWriter) -> None:
        drafts = [tombstones.audit_draft(tombstones.REPAIR, {"restored": [], "lost": lost})] if lost else []
        writer = SealingWriter(writer, log.secret) if log.secret else writer
        apply_erasures(
            writer, append_within(writer, [*drafts, *tombstones.erasure_drafts(erased)], log.clock)[len(drafts) :]
        )

    def fill(staging: BulkTarget) -> None:
        bulk_load(staging, map(make_resealer(log.secret, log_id), source_records()), until, progress)
        if erased or lost:
            staging.write(record_missing_bodies)

    create_filled(folder, log_id, PRIMARY, fill)
