"""An archive, back as the store that it was."""

from collections.abc import Iterable
from typing import Any, NoReturn

from eventstore.backends.base import PRIMARY, Table
from eventstore.backends.creation import create_filled
from eventstore.copies.copying import write_all
from eventstore.errors import InvalidInputError
from eventstore.events import Head
from eventstore.findings import Findings
from eventstore.log import Log
from eventstore.projections.memory.writes import Writer
from eventstore.seals import Secret
from eventstore.tally import Expected
from eventstore.tools.formats import ARCHIVE, archive
from eventstore.tools.text_input import Record
from eventstore.usage import Progress
from eventstore.verification import verify_rows


class ArchiveSource:
    """Unlike the other sources, it is checked as it is written, into a store that nobody can open until then."""

    format = ARCHIVE

    def __init__(self, first: Any, rest: Iterable[Record]) -> None:
        self._header, self._rest = archive.decode_header(first), rest

    def add(self, log: Log, writer: Writer, dry_run: bool, progress: Progress | None) -> NoReturn:
        raise InvalidInputError("It is an archive, which becomes a store of its own: use import_archive.")

    def create(self, folder: str, secret: Secret | None, progress: Progress | None) -> Head:
        header = self._header

        def fill(fresh: Table) -> None:
            write_all(fresh, archive.decode_records(header, self._rest), header.seq, progress)
            findings = Findings(log_id=header.log_id, role=PRIMARY)
            verify_rows(fresh, findings, Expected(secret.material if secret else None), None)
            if findings.faults:
                raise InvalidInputError(f"Its log does not verify. {findings.faults[0].message}")

        create_filled(folder, header.log_id, PRIMARY, fill)
        return Head(header.seq, bytes.fromhex(header.hash))
