"""Restoring a log from its records, such as those of an archive, into a new store."""

import sqlite3
from collections.abc import Iterable

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.log.copy import bulk_load
from eventstore.log.scan import EventAndRecord
from eventstore.log.seals import Secret
from eventstore.storage.kv import LOG_ID_KEY, PRIMARY, BulkTarget
from eventstore.storage.lmdb.create import create_filled
from eventstore.storage.sqlite_table import SqliteTable
from eventstore.util.reporting import Progress
from eventstore.verify.chain import verify_rows
from eventstore.verify.event_checks import VerifyJob
from eventstore.verify.report import Findings


class ArchivedLog(msgspec.Struct, frozen=True):
    """A whole log outside a store. `records` yields its `size` events from the first, and can be read only once."""

    log_id: str
    size: int
    records: Iterable[EventAndRecord]


def restore(log: ArchivedLog, folder: str, secret: Secret | None, progress: Progress | None) -> None:
    """Create a store that holds the log. Nobody can open it until it has verified, and a failure leaves no store."""
    create_filled(folder, log.log_id, PRIMARY, lambda table: _load_and_verify(log, table, secret, progress))


def check_restore(
    log: ArchivedLog, database: sqlite3.Connection, secret: Secret | None, progress: Progress | None
) -> None:
    """Make all the checks of `restore` in an empty temporary database, and create no store.

    A store in a temporary folder would outlive a kill, out of reach of any erasure. One in memory would grow with the
    log.
    """
    table = SqliteTable(database)
    table.put([(LOG_ID_KEY, bytes.fromhex(log.log_id))])
    _load_and_verify(log, table, secret, progress)


def _load_and_verify(log: ArchivedLog, table: BulkTarget, secret: Secret | None, progress: Progress | None) -> None:
    bulk_load(table, log.records, log.size, progress)
    findings = Findings(log_id=log.log_id, role=PRIMARY)
    verify_rows(table, findings, VerifyJob(secret.material if secret else None), None)
    if findings.faults:
        raise InvalidInputError(f"Its log does not verify. {findings.faults[0].message}")
