"""Records that wait on disk, for a reader that must look ahead before it can use them."""

import marshal
from collections.abc import Iterator

from msgspec.structs import astuple

from eventstore.tools.textio.records import Record
from eventstore.tools.textio.temp_db import TempDb


class RecordSpool:
    """Keeps records in a temporary database, and yields them in the order in which they were added."""

    def __init__(self, database: TempDb) -> None:
        self.size_bytes = 0
        self._database = database
        database.execute("CREATE TABLE spool (encoded)")

    def add(self, record: Record) -> None:
        encoded = marshal.dumps(astuple(record))
        self.size_bytes += len(encoded)
        self._database.execute("INSERT INTO spool VALUES (?)", [encoded])

    def __iter__(self) -> Iterator[Record]:
        for [encoded] in self._database.execute("SELECT encoded FROM spool ORDER BY rowid"):
            yield Record(*marshal.loads(encoded))
