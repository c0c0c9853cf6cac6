"""Statistics of a store: its events and bytes, by namespace and by type."""

import os
from collections import defaultdict
from contextlib import suppress
from datetime import datetime

import msgspec

from eventstore.format import records
from eventstore.format.events import Head
from eventstore.log import scan
from eventstore.log.log import Log
from eventstore.storage.kv import store_format
from eventstore.util.reporting import Progress


class Usage(msgspec.Struct):
    """A number of events, and the bytes of their records."""

    events: int = 0
    bytes: int = 0


class Info(msgspec.Struct, frozen=True):
    """A description of a store: its identity, its head, and what uses its space."""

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


def collect_info(log: Log, path: str | None, url: str | None, progress: Progress | None) -> Info:
    """Read the whole log, and return its statistics."""
    by_namespace: dict[str, Usage] = defaultdict(Usage)
    by_type: dict[str, Usage] = defaultdict(Usage)
    first = last = None
    total = log.view().seq()
    # Tombstones are not checked, so that this also describes a backup whose last run was interrupted.
    for last, record in scan.checked_records(scan.record_rows(log, 0, total), 0, total):
        first = first or last
        for usage in (by_namespace[last.namespace or "(erased or lost)"], by_type[last.type]):
            usage.events += 1
            usage.bytes += len(record)
        if progress and not last.seq % 4096:
            progress(last.seq, total)
    return Info(
        path=path,
        url=url,
        format=log.read(store_format),
        log_id=log.backend.log_id,
        role=log.backend.role,
        head=Head(last.seq, last.hash) if last else records.EMPTY_HEAD,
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
            with suppress(FileNotFoundError):  # A cache may be deleted at any time.
                total += os.path.getsize(os.path.join(folder, name))
    return total
