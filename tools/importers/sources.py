"""What an importer is, and the part that is common to those which append a file as one batch."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any, Protocol

import msgspec
from blake3 import blake3

from eventstore import lookups
from eventstore.backends.base import Reader
from eventstore.indexes import slot_of
from eventstore.log import Log
from eventstore.progress import Progress
from eventstore.projections.memory import marks
from eventstore.projections.memory.committing import no_new
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.resolution import retracted
from eventstore.projections.memory.writes import Write, Writer
from eventstore.tools.formats.headers import has_header
from eventstore.tools.planning import carry_out
from eventstore.tools.wording import entries
from eventstore.values import canonical


class Source(Protocol):
    """A file that has been read and checked."""

    @property
    def format(self) -> str: ...

    def add(self, log: Log, writer: Writer, dry_run: bool, progress: Progress | None) -> tuple[int, int, list[str]]:
        """Append what the namespace lacks. Return how much that is, how much it had already, and any notes."""


class Plan(msgspec.Struct):
    """`preamble` goes before the `items`, and is not counted."""

    header: dict[str, Any]
    preamble: list[Write] = []
    items: list[Write] = []
    already_present: int = 0
    notes: list[str] = []


class WholeSource(ABC):
    """Its batch begins with the file's header, by which two imports at once notice each other."""

    @abstractmethod
    def plan(self, reading: Reading, writer: Writer) -> Plan: ...

    def add(self, log: Log, writer: Writer, dry_run: bool, progress: Progress | None) -> tuple[int, int, list[str]]:
        def planned(reading: Reading) -> tuple[list[Write], Plan]:
            plan = self.plan(reading, writer)
            is_known = not plan.items and not plan.preamble and has_header(reading, plan.header)
            header = writer.mark(marks.HEADER, plan.header).only_if(no_new(marks.HEADER, reading))
            return [] if is_known else [header, *plan.preamble, *plan.items], plan

        if dry_run:
            _, plan = planned(Reading(log, writer.namespace, log.point(None)))
        else:
            plan = carry_out(log, writer, planned)
        return len(plan.items), plan.already_present, plan.notes


def names_for(contents: Iterable[Any]) -> Iterator[str]:
    """Yield a name for each content that is the same in any file, and tells its repeats in one file apart."""
    seen = Counter[str]()
    for content in contents:
        digest = blake3(canonical(content)).hexdigest(8)
        seen[digest] += 1
        yield digest if seen[digest] == 1 else f"{digest}-{seen[digest]}"


def in_context(contents: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """Pair each message with the one before. By itself, a "yes" would pass for that of another conversation."""
    return pairwise(chain([None], contents))


def imported_as(reading: Reading, name: str) -> tuple[int, str]:
    """Return the seq under which an earlier import appended the item, or 0, and an idempotency key that is free.

    So what was deleted stays deleted. What was reverted counts as never written.
    """

    def look(reader: Reader) -> tuple[int, str]:
        earlier, free = 0, name
        while seq := lookups.seq_of_idempotency_key(reader, reading.namespace, free):
            slot = slot_of(reading.namespace, str(lookups.event_at(reader, seq).key))
            earlier, free = earlier if seq in retracted(reader, slot, reading.point.seq) else seq, f"{name}:{seq}"
        return earlier, free

    return reading.log.read(look)


def overtaken_notes(number: int) -> list[str]:
    return [f"Left out {entries(number)} that the namespace has changed or deleted since."] if number else []
