"""The public event types: `NewEvent` to append, `Event` as it is read back, and `Head`."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Protocol

import msgspec

from eventstore.format.validate import DEFAULT_NAMESPACE
from eventstore.util.times import When, from_us

# The bits of a record's flags.
ENDS_BATCH = 0b01
BOOKKEEPING = 0b10  # The event is one of the log's own, such as an erasure or a repair.
KNOWN_FLAGS = ENDS_BATCH | BOOKKEEPING

BOOKKEEPING_NAMESPACE = ".log"
ERASED, LOST = "eventstore.erased", "eventstore.lost"  # the types of placeholders


class HasSeq(Protocol):
    """Anything that identifies an event by its seq, such as an event or an entry."""

    @property
    def seq(self) -> int: ...


Causes = Sequence[int | HasSeq]


class NewEvent(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """An event to append.

    `version` is the schema version of `data`. `causes` names earlier events, by seq or as events or entries; a negative
    number counts back within the batch, so -1 is the event just before this one. `valid_from` is when the event's
    statement became true, if that is not the time of the append. `sources` are further causes whose content the event
    copies or summarises: erasing one of them erases this event too.
    """

    type: str
    namespace: str = DEFAULT_NAMESPACE
    key: str | None = None
    data: Any = None
    version: int = 1
    actor: str | None = None
    run: str | None = None
    reason: str | None = None
    causes: Causes = ()
    valid_from: When | None = None
    sources: Causes = ()


class Event(msgspec.Struct, frozen=True, gc=False):
    """An event in the log, checked against its hash."""

    seq: int
    time_us: int
    hash: bytes
    prev_hash: bytes
    flags: int
    type: str
    namespace: str
    key: str | None
    data: Any
    version: int
    actor: str | None
    run: str | None
    reason: str | None
    causes: tuple[int, ...]
    idempotency_key: str | None
    valid_from: datetime | None
    source_count: int

    @property
    def sources(self) -> tuple[int, ...]:
        """The causes whose content this event copies. They come first in `causes`."""
        return self.causes[: self.source_count]

    @property
    def time(self) -> datetime:
        """The time at which the event was appended, in UTC."""
        return from_us(self.time_us)

    @property
    def is_placeholder(self) -> bool:
        """Whether this replaces an erased or lost event. If so, `data["by"]` is the seq of the erasure or repair."""
        return not self.namespace

    @property
    def ends_batch(self) -> bool:
        return bool(self.flags & ENDS_BATCH)


class Head(msgspec.Struct, frozen=True):
    """The last event's seq and hash. An empty log has seq 0 and 32 zero bytes."""

    seq: int
    hash: bytes
