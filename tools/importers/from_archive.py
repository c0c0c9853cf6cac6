"""An archive, back as the store that it was."""

import os
import shutil
from collections.abc import Iterable
from functools import partial
from typing import Any, NoReturn

from eventstore import EventStore, promote
from eventstore.backends.base import LOG_ID_KEY, PRIMARY, Table
from eventstore.backends.creation import create_filled
from eventstore.checks.findings import Findings
from eventstore.checks.tally import Expected
from eventstore.checks.verification import verify_rows
from eventstore.copies.filling import fill_table
from eventstore.errors import InvalidInputError
from eventstore.events import Head
from eventstore.log import Log
from eventstore.progress import Progress
from eventstore.projections.memory.writes import Writer
from eventstore.seals import Secret
from eventstore.store import address_of, check_path
from eventstore.tools.formats import ARCHIVE, archive
from eventstore.tools.scratch import ScratchTable, scratch
from eventstore.tools.text_input import Record


class ArchiveSource:
    """Unlike the other sources, it is checked as it is written, into a store that nobody can open until then."""

    format = ARCHIVE

    def __init__(self, first: Any, rest: Iterable[Record]) -> None:
        self._header, self._rest = archive.decode_header(first), rest

    def add(self, log: Log, writer: Writer, dry_run: bool, progress: Progress | None) -> NoReturn:
        raise InvalidInputError("It is an archive, which becomes a store of its own: use import_archive.")

    def create(self, path: str | os.PathLike[str], secret: Secret | None, progress: Progress | None) -> Head:
        """The way into a database is that of any store: a folder, its backup, and a promotion."""
        if (address := address_of(path)) is None:
            create_filled(check_path(path), self._header.log_id, PRIMARY, partial(self._fill, secret, progress))
            return self._head
        folder, key = f"{address.replica}.import", secret.material if secret else None
        shutil.rmtree(folder, ignore_errors=True)  # what a killed import has left
        try:
            self.create(folder, secret, progress)
            with EventStore(folder, readonly=True, secret=key) as store:
                store.backup(path)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        promote(path, secret=key)
        return self._head

    def check(self, secret: Secret | None, progress: Progress | None) -> Head:
        """A store in a temporary folder would outlive a kill, where no erasure reaches it."""
        with scratch() as database:
            table = ScratchTable(database)
            table.put([(LOG_ID_KEY, bytes.fromhex(self._header.log_id))])
            self._fill(secret, progress, table)
        return self._head

    @property
    def _head(self) -> Head:
        return Head(self._header.seq, bytes.fromhex(self._header.hash))

    def _fill(self, secret: Secret | None, progress: Progress | None, fresh: Table) -> None:
        fill_table(fresh, archive.decode_records(self._header, self._rest), self._header.seq, progress)
        findings = Findings(log_id=self._header.log_id, role=PRIMARY)
        verify_rows(fresh, findings, Expected(secret.material if secret else None), None)
        if findings.faults:
            raise InvalidInputError(f"Its log does not verify. {findings.faults[0].message}")
