"""Importing ChatGPT's messages without repeating those that release 0.1.0 imported.

That release stored citation markup as it was, and tool calls as text. Such a message differs from what is stored now,
so it is recognised by a digest of its earlier form.
"""

from collections.abc import Generator, Iterable

from blake3 import blake3

from eventstore.format.validate import canonical_bytes
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.resolve import retracted
from eventstore.projections.entries.schema import MESSAGE, is_memory_event
from eventstore.projections.entries.writer import EntryWriter
from eventstore.tools.formats.chatgpt import ChatGptMessages
from eventstore.tools.ingest.batching import PRESENT, ImportStep
from eventstore.tools.ingest.message_segments import ChatMessage
from eventstore.tools.ingest.messages import ChatSource
from eventstore.tools.ingest.record_checks import BadRecords
from eventstore.tools.present.format_names import CHATGPT
from eventstore.tools.textio.records import Record
from eventstore.tools.textio.temp_db import TempDb
from eventstore.util.reporting import Progress

_TABLES = """
    CREATE TABLE earlier_forms (digest);
    CREATE TABLE stored_forms (digest PRIMARY KEY) WITHOUT ROWID;
"""
_ARE_STORED = "SELECT digest IN stored_forms FROM earlier_forms ORDER BY rowid"


class ChatGptSource(ChatSource):
    """Imports a ChatGPT export."""

    def __init__(self, records: Iterable[Record], bad: BadRecords, database: TempDb) -> None:
        self._forms, self._has_changed_forms = database, False
        database.executescript(_TABLES)
        super().__init__(ChatGptMessages(records, bad, self._keep_earlier_form), None, database)

    def steps(self, reader: EntryReader, writer: EntryWriter, progress: Progress) -> Generator[ImportStep, None, None]:
        steps = super().steps(reader, writer, progress)
        if not self._has_changed_forms:
            yield from steps
            return
        self._read_stored_forms(reader)
        try:
            for step, [is_stored] in zip(steps, self._forms.execute(_ARE_STORED).fetchall(), strict=True):
                yield ImportStep([PRESENT]) if is_stored else step
        finally:
            steps.close()

    def _keep_earlier_form(self, item: ChatMessage, earlier: dict[str, object]) -> None:
        self._has_changed_forms |= earlier != item.message
        self._forms.execute("INSERT INTO earlier_forms VALUES (?)", [_digest(item.conversation, item.origin, earlier)])

    def _read_stored_forms(self, reader: EntryReader) -> None:
        log, namespace, until = reader.log, reader.namespace, reader.point.seq
        self._forms.execute("DELETE FROM stored_forms")
        for event in log.events_in(namespace, 0, until, below=False):
            origin = event.data.get("origin") if event.type == MESSAGE and is_memory_event(event) else None
            if not origin or origin.get("format") != CHATGPT:
                continue
            if event.key is None or event.seq not in log.read_key(namespace, event.key, retracted, until):
                digest = _digest(event.data.get("conversation"), origin, event.data["message"])
                self._forms.execute("REPLACE INTO stored_forms VALUES (?)", [digest])


def _digest(conversation: object, origin: dict[str, object] | None, message: object) -> bytes:
    fields = (origin or {}).get("fields")
    return blake3(canonical_bytes((conversation, fields.get("id") if type(fields) is dict else None, message))).digest()
