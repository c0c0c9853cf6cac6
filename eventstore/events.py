"""Events as callers see them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Protocol

import msgspec

from eventstore.names import DEFAULT_NAMESPACE
from eventstore.times import When, from_us

ENDS_BATCH = 0b01
BOOKKEEPING = 0b10
KNOWN_FLAGS = ENDS_BATCH | BOOKKEEPING

BOOKKEEPING_NAMESPACE = ".log"
ERASED, LOST = "eventstore.erased", "eventstore.lost"  # the types of placeholders


class HasSeq(Protocol):
    @property
    def seq(self) -> int: ...


Causes = Sequence[int | HasSeq]


class NewEvent(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """An event to append.

    `version` is that of the shape of `data`. `causes` names earlier events, by seq or as events or entries;
    a negative number counts back within the batch, so -1 is the event just before this one. `valid_from` is
    when what the event says became true, if that is not the time of the append. `sources` are further causes,
    whose content the event copies or sums up: it is erased with them.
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
        """The causes whose content it copies. They come first."""
        return self.causes[: self.source_count]

    @property
    def time(self) -> datetime:
        """When the store appended it, in UTC."""
        return from_us(self.time_us)

    @property
    def is_placeholder(self) -> bool:
        """It stands for an event that was erased or lost, and its data names the event that records that."""
        return not self.namespace

    @property
    def ends_batch(self) -> bool:
        return bool(self.flags & ENDS_BATCH)


class Head(msgspec.Struct, frozen=True):
    """The last event's seq and hash. An empty log has seq 0 and 32 zero bytes."""

    seq: int
    hash: bytes
