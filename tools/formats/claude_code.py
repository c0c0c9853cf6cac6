"""Importing Claude Code's transcripts.

The lines form a tree, in which a rewind or an edit starts a branch. Only the branch of a session's last message is
imported. An answer has a line for each of its blocks, and these become one message.

A message's idempotency key is made from its first line's uuid, and its origin lists the uuids of all its lines. So if
an answer was imported while it was being written, the next import adds only the rest of it.
"""

from collections import Counter
from collections.abc import Generator, Iterable

import msgspec
from blake3 import blake3

from eventstore.errors import InvalidInputError
from eventstore.format.validate import canonical_bytes
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import entry_of
from eventstore.projections.entries.writer import EntryWriter
from eventstore.tools.formats.claude_blocks import as_content
from eventstore.tools.formats.claude_code_lines import Line, Said, read_line
from eventstore.tools.formats.conversations import OTHER_BRANCH, chat_message, left_out_notes
from eventstore.tools.ingest.batching import ADDED, PRESENT, BatchedSource, ImportStep
from eventstore.tools.ingest.message_segments import ChatMessage
from eventstore.tools.ingest.record_checks import BadRecords
from eventstore.tools.ingest.source import find_imported
from eventstore.tools.present.format_names import CLAUDE_CODE
from eventstore.tools.textio.records import Record
from eventstore.tools.textio.temp_db import TempDb
from eventstore.util.reporting import Progress

_SUBAGENTS = "{} of subagents"

_decode = msgspec.msgpack.Decoder(Said).decode


class ClaudeCodeSource(BatchedSource):
    """Imports one or more transcripts. Only the links between the lines are kept in memory."""

    format = CLAUDE_CODE

    def __init__(self, records: Iterable[Record], bad: BadRecords, database: TempDb) -> None:
        self._run, self._left_out = database.execute, Counter[str]()
        self._run("CREATE TABLE said (number INTEGER PRIMARY KEY, encoded)")
        self._lines: list[Line] = []
        seen = set()
        for line, said in filter(None, bad.convert_or_skip(records, lambda record: read_line(record.value))):
            if (line.conversation, line.uuid) not in seen:  # A resumed session may repeat earlier lines.
                seen.add((line.conversation, line.uuid))
                if said:
                    self._run("INSERT INTO said VALUES (?, ?)", (len(self._lines), msgspec.msgpack.encode(said)))
                self._lines.append(line)
        self._messages = _grouped(self._lines, self._imported())
        self.record_count = len(self._messages)
        if not self._messages:
            raise bad.empty_file_error("messages")
        for numbers in self._messages:
            if len(numbers) > 1:
                self._check_whole(numbers)

    def steps(self, reader: EntryReader, writer: EntryWriter, progress: Progress) -> Generator[ImportStep, None, None]:
        for numbers in self._messages:
            missing, key = self._missing(reader, numbers)
            if not missing:
                yield ImportStep([PRESENT])
                continue
            item = self._message(missing)
            write = writer.message(
                item.message, str(item.conversation), item.timestamp, item.origin, metadata=item.metadata
            )
            yield ImportStep([ADDED], [write.with_idempotency_key(key)])

    def notes(self, outcomes: Counter[str]) -> list[str]:
        return left_out_notes(self._left_out)

    def _imported(self) -> list[int]:
        """Return the numbers of the lines to import, and count the other messages."""
        has_main = any(line.role and not line.is_sidechain for line in self._lines)
        chosen, numbers = _chosen(self._lines), []
        for number, line in enumerate(self._lines):
            if line.role is None:
                continue
            reason = line.left_out if number in chosen else OTHER_BRANCH
            if reason := _SUBAGENTS if line.is_sidechain and has_main else reason:
                self._left_out[reason] += 1
            else:
                numbers.append(number)
        return numbers

    def _check_whole(self, numbers: list[int]) -> None:
        try:
            self._message(numbers)
        except InvalidInputError as error:
            raise InvalidInputError(f"In the message {self._lines[numbers[0]].uuid!r:.80}: {error}") from None

    def _missing(self, reader: EntryReader, numbers: list[int]) -> tuple[list[int], str]:
        """Return the lines of a message that are not stored yet, and a free idempotency key for them."""
        while numbers:
            first = self._lines[numbers[0]]
            name = f"{CLAUDE_CODE}:{blake3(canonical_bytes((first.conversation, first.uuid))).hexdigest(16)}"
            earlier, free = find_imported(reader, name)
            if not earlier:
                return numbers, free
            event = reader.log.event(earlier)
            origin = None if event.is_placeholder else entry_of(event).origin
            stored = set((origin or {}).get("fields", {}).get("ids", ()))
            numbers = [number for number in numbers[1:] if self._lines[number].uuid not in stored]
        return [], ""

    def _message(self, numbers: list[int]) -> ChatMessage:
        query = "SELECT encoded FROM said WHERE number = ?"
        first, *_ = parts = [_decode(self._run(query, [number]).fetchone()[0]) for number in numbers]
        message = {"role": first.role, "content": as_content([block for part in parts for block in part.blocks])}
        name, ids = self._lines[numbers[0]].conversation, {"ids": [part.uuid for part in parts]}
        return chat_message(message, name, first.time, CLAUDE_CODE, ids, **first.details)


def _chosen(lines: list[Line]) -> set[int]:
    """Return the numbers of the lines on the way to each conversation's last message.

    Parallel tool calls and their results branch off that way, and belong to it too.
    """
    parents, chosen = _parents(lines), set[int]()
    for number in {line.conversation: number for number, line in enumerate(lines) if line.role}.values():
        while number >= 0 and number not in chosen:
            chosen.add(number)
            number = parents[number]
    responses = {(lines[number].conversation, lines[number].response) for number in chosen if lines[number].response}
    chosen |= {number for number, line in enumerate(lines) if (line.conversation, line.response) in responses}
    calls = {(lines[number].conversation, call) for number in chosen for call in lines[number].calls}
    calls -= {(lines[number].conversation, call) for number in chosen for call in lines[number].results}
    answers = {(line.conversation, call): number for number, line in enumerate(lines) for call in line.results}
    return chosen | {answers[call] for call in calls if call in answers}


def _parents(lines: list[Line]) -> list[int]:
    """Return the number of each line's parent, or -1. Where a link is broken, that is the session's line before."""
    own = {(line.conversation, line.uuid): number for number, line in enumerate(lines)}
    earlier: dict[str | None, int] = {}
    last: dict[str, int] = {}
    parents = []
    for number, line in enumerate(lines):
        before = last.get(line.conversation, -1) if line.parent or line.follows_compaction else -1
        parent = own.get((line.conversation, line.parent or ""), earlier.get(line.parent, before))
        if parent >= number and (line.follows_compaction or parent == number):
            parent = before
        parents.append(parent)
        earlier[line.uuid] = last[line.conversation] = number
    return parents


def _grouped(lines: list[Line], numbers: list[int]) -> list[list[int]]:
    """Return the lines of each message. The results of an answer's first calls may come between its lines."""
    messages: list[list[int]] = []
    answers: dict[str, list[int]] = {}  # the one that each conversation is in
    for number in numbers:
        line, answer = lines[number], answers.get(lines[number].conversation)
        if answer and line.response and lines[answer[0]].response == line.response:
            answer.append(number)
            continue
        messages.append([number])
        if not line.results:
            answers[line.conversation] = messages[-1]
    return messages
