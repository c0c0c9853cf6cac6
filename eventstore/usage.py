"""What a store holds, and what takes its room."""

import os
from collections import defaultdict
from contextlib import suppress
from datetime import datetime

import msgspec

from eventstore import indexes, records, streams
from eventstore.backends.manifest import FORMAT_VERSION
from eventstore.events import Head
from eventstore.log import Log
from eventstore.progress import Progress


class Usage(msgspec.Struct):
    """A number of events, and the bytes of their records."""

    events: int = 0
    bytes: int = 0


class Info(msgspec.Struct, frozen=True):
    path: str | None
    url: str | None
    format: int
    log_id: str
    role: str
    head: Head
    first_time: datetime | None
    last_time: datetime | None
    disk_bytes: int  # of all its files: records, indexes, free pages and caches
    by_namespace: dict[str, Usage]
    by_type: dict[str, Usage]


def survey(log: Log, path: str | None, url: str | None, progress: Progress | None) -> Info:
    by_namespace: dict[str, Usage] = defaultdict(Usage)
    by_type: dict[str, Usage] = defaultdict(Usage)
    first = last = None
    total = log.seq(None)
    for key, record in streams.rows(log, records.record_key(1), records.record_key(total + 1)):
        seq = last.seq + 1 if last else 1
        if indexes.seq_of(key) != seq:
            raise records.damaged(seq, "is missing")
        last = records.decode_record(seq, record)
        first = first or last
        for usage in (by_namespace[last.namespace or "(erased or lost)"], by_type[last.type]):
            usage.events += 1
            usage.bytes += len(record)
        if progress and not seq % 4096:
            progress(seq, total)
    return Info(
        path=path,
        url=url,
        format=FORMAT_VERSION,
        log_id=log.backend.log_id,
        role=log.backend.role,
        head=Head(last.seq, last.hash) if last else records.EMPTY,
        first_time=first.time if first else None,
        last_time=last.time if last else None,
        disk_bytes=_disk_bytes(path) if path else 0,
        by_namespace=dict(sorted(by_namespace.items())),
        by_type=dict(sorted(by_type.items())),
    )


def _disk_bytes(path: str) -> int:
    total = 0
    for folder, _, names in os.walk(path):
        for name in names:
            with suppress(FileNotFoundError):  # A cache may go at any time.
                total += os.path.getsize(os.path.join(folder, name))
    return total
