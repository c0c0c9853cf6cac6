"""Importing the sessions of the Agents SDK's `SQLiteSession`, as the messages that `AgentsSession` reads.

It needs no SDK. The table of messages may have any name. `AdvancedSQLiteSession` keeps all branches in that table, and
says in a second one which rows belong to each.
"""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from eventstore.errors import InvalidInputError
from eventstore.format.validate import check_namespace
from eventstore.projections.entries.preconditions import may_write
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.tool_calls import call_ids, is_from_model
from eventstore.projections.entries.writer import EntryWriter, PendingWrite, compose_message
from eventstore.tools.adapters.ids import segment
from eventstore.tools.adapters.turns import Call, Turn, as_entry, is_output, link_items
from eventstore.tools.formats.sqlite.session_past import SessionPast
from eventstore.tools.formats.sqlite.tables import (
    TableImporter,
    Tables,
    in_namespace,
    object_in,
    quoted,
    text_in,
    time_in,
)
from eventstore.tools.ingest.batching import ADDED, BATCH_BYTES, BATCH_RECORDS, PRESENT, ImportStep
from eventstore.tools.ingest.key_state import version_name
from eventstore.tools.ingest.record_checks import FieldNames, check_size
from eventstore.tools.ingest.source import find_imported
from eventstore.tools.present.format_names import SQLITE
from eventstore.tools.present.wording import count
from eventstore.tools.textio.records import Record

COLUMNS = "id session_id message_data created_at"

_OUT_OF_ORDER = "message before an imported one"
_BRANCHES, _BRANCH_COLUMNS = "message_structure", "session_id message_id branch_id sequence_number"

# The copy of the database is private, and this temporary table is the import's own index into it.
_PLAN = """
    CREATE TEMP TABLE imported_rows (session_id, table_name, row_id, position, is_bad);
    CREATE INDEX temp.imported_rows_in_order ON imported_rows (session_id, position);
"""
_ALL_ROWS = "INSERT INTO temp.imported_rows SELECT session_id, ?, rowid, id, FALSE FROM main.{table}"
_MAIN_BRANCH = f"""
    {_ALL_ROWS} WHERE session_id NOT IN (SELECT session_id FROM {_BRANCHES})
    UNION ALL
    SELECT message.session_id, ?1, message.rowid, sequence_number, FALSE
    FROM {_BRANCHES} AS branch JOIN main.{{table}} AS message ON message.id = message_id WHERE branch_id = 'main'
"""
_BRANCHED_TABLE = f"SELECT \"table\" FROM pragma_foreign_key_list('{_BRANCHES}') WHERE \"from\" = 'message_id'"
_IN_TWO_TABLES = "SELECT session_id FROM temp.imported_rows GROUP BY session_id HAVING count(DISTINCT table_name) > 1"
_SESSIONS = "SELECT session_id FROM temp.imported_rows GROUP BY session_id ORDER BY min(rowid)"
_ROWS = """
    SELECT rowid, table_name, row_id FROM temp.imported_rows WHERE session_id IS ? AND NOT is_bad ORDER BY position
"""
_ROW = "SELECT id, message_data, created_at FROM main.{table} WHERE rowid = ?"


class _Message(NamedTuple):
    namespace: str
    item: dict[str, Any]
    time: datetime | None
    name: str
    size: int

    def write(self, writer: EntryWriter) -> PendingWrite:
        return writer.message(self.item, None, self.time)


class _NewTurn:
    """The new messages of one turn. They go into one batch, so that each can cite those that prompted it."""

    def __init__(self, writer: EntryWriter) -> None:
        self._writer = writer
        self._messages: list[_Message] = []
        self._has_response = False
        self._size = 0

    def ends_before(self, message: _Message) -> bool:
        is_input = not (is_from_model(message.item) or is_output(message.item))
        return (is_input and self._has_response) or len(self._messages) >= BATCH_RECORDS or self._size >= BATCH_BYTES

    def add(self, message: _Message) -> None:
        self._messages.append(message)
        self._has_response |= is_from_model(message.item)
        self._size += message.size

    def step(self, earlier_calls: dict[str, Call]) -> ImportStep:
        items, writes = [message.item for message in self._messages], []
        links, _ = link_items(Turn(), items, earlier_calls, inputs=0, is_one_run=False)
        for own, (message, link) in enumerate(zip(self._messages, links, strict=True), -len(items)):
            write = message.write(replace(self._writer, causes=link.causes_from(own)))
            writes.append(write.with_idempotency_key(message.name).only_if(may_write(self._writer)))
        return ImportStep([ADDED] * len(writes), writes)


class SessionImporter(TableImporter):
    """Imports each session's messages in their order. New ones go to the end of the session."""

    def __init__(self, tables: Tables, names: list[str], root: str) -> None:
        self._run = tables.database.execute
        tables.database.executescript(_PLAN)
        branched = [name for [name] in self._run(_BRANCHED_TABLE)] if tables.has(_BRANCHES, _BRANCH_COLUMNS) else []
        for name in names:
            self._run((_MAIN_BRANCH if name in branched else _ALL_ROWS).format(table=quoted(name)), [name])
        if twice := self._run(_IN_TWO_TABLES).fetchone():
            raise InvalidInputError(
                f"It has the session {twice[0]!r:.60} in more than one of the tables {', '.join(names)}, and they "
                "would be mixed. Import copies of the file that have one of them each, into different namespaces."
            )
        self.root, self.record_count = root, tables.one("SELECT count(*) FROM temp.imported_rows")
        self._session_count = tables.one("SELECT count(DISTINCT session_id) FROM temp.imported_rows")
        self._branch_count = sum(tables.one(f"SELECT count(*) FROM {quoted(name)}") for name in names)
        self._branch_count -= self.record_count
        self._shortened = FieldNames()

    def records(self) -> Iterator[Record]:
        return (record for [session_id] in self._run(_SESSIONS) for record in self._records_of(session_id))

    def check(self, record: Record) -> _Message:
        try:
            message = self._message(record)
            check_size(message.write(EntryWriter(message.namespace)).draft.encoded, "message")
        except InvalidInputError:
            self._run("UPDATE temp.imported_rows SET is_bad = TRUE WHERE rowid = ?", [record.value[0]])
            raise
        return message

    def steps(self, reader: EntryReader, writer: EntryWriter) -> Iterator[ImportStep]:
        for [session_id] in self._run(_SESSIONS):
            if first := next(self._messages_of(session_id), None):
                yield from self._steps_for(session_id, *in_namespace(first.namespace, reader, writer))

    def notes(self, outcomes: Counter[str]) -> list[str]:
        found = f"{count(self.record_count, 'message')} of {count(self._session_count, 'session')}"
        notes = [f"Found {found}, for AgentsSession(id, store, {self.root!r})."]
        if self._branch_count > 0:
            notes.append(f"Left out {count(self._branch_count, 'message')} of other branches than main.")
        if outcomes[_OUT_OF_ORDER]:
            left_out = count(outcomes[_OUT_OF_ORDER], "message")
            notes.append(f"Left out {left_out} that would now come after later ones of the same session.")
        return notes + self._shortened.notes("Kept the imported messages that the file no longer has, in the sessions")

    def _steps_for(self, session_id: str, reader: EntryReader, writer: EntryWriter) -> Iterator[ImportStep]:
        past = SessionPast(reader)
        present = self._compare(session_id, reader, past) if past.has_events else {}
        last_here = max(present, default=0)
        turn, calls = _NewTurn(writer), dict[str, Call]()
        for number, message in enumerate(self._messages_of(session_id), 1):
            if number in present:
                calls.update(dict.fromkeys(call_ids(as_entry(message.item))[0], Call(present[number], message.item)))
                yield ImportStep([PRESENT])
            elif number < last_here or past.may_have_erased(message.time):
                yield ImportStep([_OUT_OF_ORDER])
            else:
                free = find_imported(reader, message.name)[1] if past.has_events else message.name
                if turn.ends_before(message):
                    yield turn.step(calls)
                    turn, calls = _NewTurn(writer), {}
                turn.add(message._replace(name=free))
        yield turn.step(calls)

    def _compare(self, session_id: str, reader: EntryReader, past: SessionPast) -> dict[int, int]:
        """Return the seq of each message that is here, by its number in the file. It was imported, or else copied."""
        present, after, is_in_step = dict[int, int](), 0, True
        for number, message in enumerate(self._messages_of(session_id), 1):
            seq = find_imported(reader, message.name)[0] or (past.copy_of(message.item, after) if is_in_step else 0)
            if seq:
                present[number] = after = seq
            is_in_step = bool(seq) or (is_in_step and past.may_have_erased(message.time))
        if past.live_imports - set(present.values()):
            self._shortened.add([session_id])
        return present

    def _records_of(self, session_id: object) -> Iterator[Record]:
        for own_id, table, rowid in self._run(_ROWS, [session_id]):
            cells = self._run(_ROW.format(table=quoted(table)), [rowid]).fetchone()
            yield Record(f"Message {cells[0]} of session {session_id!r:.60}", (own_id, session_id, *cells))

    def _messages_of(self, session_id: object) -> Iterator[_Message]:
        return map(self._message, self._records_of(session_id))

    def _message(self, record: Record) -> _Message:
        _, session_id, number, data, created_at = record.value
        namespace = check_namespace(f"{self.root}/sessions/{segment(text_in(session_id, 'session_id'))}")
        item, time = compose_message(object_in(data, "message_data")), time_in(created_at, "created_at")
        return _Message(namespace, item, time, version_name(SQLITE, number, time, data), len(data))
