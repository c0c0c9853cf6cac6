"""Points in history: a seq, a time or a tag's name, each resolved to a seq and a time."""

import re
from datetime import date, datetime
from typing import Any

import msgspec

from eventstore import lookups
from eventstore.backends.base import Reader
from eventstore.errors import InvalidInputError
from eventstore.events import HasSeq
from eventstore.names import check_name
from eventstore.times import EARLIEST_US, LATEST_US, Clock, When, end_us, format_us, from_us, start_us, to_us

TAG_TYPE = "eventstore.tag"
TAG_NAMESPACE = ".tags"

_SEQ = re.compile(r"\s*-?[0-9]{1,30}\s*")
_NUMBER_OR_DATE = re.compile(r"\s*(\d{4}-\d\d.*|[-+.]*\d[-+.,:/_\s\d]*([eE][-+]?\d+)?)\s*", re.DOTALL)


class Point(msgspec.Struct, frozen=True):
    """A place in history, pinned: the events up to `seq`, seen at `time`."""

    seq: int
    time_us: int

    def __post_init__(self) -> None:
        if not EARLIEST_US <= self.time_us <= LATEST_US:
            raise InvalidInputError("A point's time must be in the years 1 to 9999.")

    @property
    def time(self) -> datetime:
        return from_us(self.time_us)


At = int | When | Point | HasSeq | dict[str, Any]  # The last is a point as an event records it.


def resolve(reader: Reader, at: At | None, clock: Clock) -> Point:
    """Pin a point; None means now. A point past the head or in the future is refused."""
    if isinstance(at, str):
        if _SEQ.fullmatch(at):
            at = int(at)
        elif not _NUMBER_OR_DATE.fullmatch(at):
            return _find_tag(reader, at)
    if at is None:
        return now(reader, clock)
    if type(at) is dict and at.keys() == {"seq", "time"}:
        at = Point(at["seq"], start_us(at["time"]))
    if isinstance(at, str | date):
        return _at_time(reader, at, clock)
    seq = getattr(at, "seq", at)
    if type(seq) is not int:
        raise InvalidInputError(f"A point is a seq, a time or a tag's name, not {at!r:.80}.")
    head = lookups.last_seq(reader)
    if not 0 <= seq <= head:
        raise InvalidInputError(f"There is no point {seq}: the log runs from 0, before any event, to {head}.")
    if isinstance(at, Point):
        return at
    return Point(seq, lookups.event_at(reader, seq).time_us if seq else EARLIEST_US)


def resolve_seq(reader: Reader, at: At | None, clock: Clock) -> int:
    """Return only a point's seq. For a seq, or now, this reads no event, and so works next to a damaged one."""
    head = lookups.last_seq(reader)
    if at is None:
        return head
    if isinstance(at, str) and _SEQ.fullmatch(at):
        at = int(at)
    return at if type(at) is int and 0 <= at <= head else resolve(reader, at, clock).seq


def now(reader: Reader, clock: Clock) -> Point:
    """Return the head, at a time that is never before its own."""
    last = lookups.last_event(reader)
    return Point(last.seq, max(clock(), last.time_us)) if last else Point(0, clock())


def end_of_batch(reader: Reader, point: Point) -> Point:
    seq = point.seq
    while seq and not lookups.event_at(reader, seq).ends_batch:
        seq += 1
    return Point(seq, point.time_us)


def check_tag_name(name: object) -> str:
    name = check_name(name, "tag's name")
    if _NUMBER_OR_DATE.fullmatch(name):
        raise InvalidInputError(
            f"A tag cannot be named {name!r}, which looks like a number or a date. Try {'v' + name.strip()!r}."
        )
    return name


def point_data(point: Point) -> dict[str, object]:
    return {"seq": point.seq, "time": point.time}


def point_of(data: dict[str, Any]) -> Point:
    return Point(data["seq"], to_us(data["time"]))


def _find_tag(reader: Reader, name: str) -> Point:
    seq = lookups.last_seq_of(reader, TAG_NAMESPACE, check_name(name, "point"))
    if not seq:
        raise InvalidInputError(
            f"There is no tag named {name!r}. A point is a seq, a time such as 2026-03-01, or a tag's name."
        )
    tag = lookups.event_at(reader, seq)
    if (tag.namespace, tag.key) != (TAG_NAMESPACE, name):
        raise lookups.misfiled(seq)
    return point_of(tag.data)


def _at_time(reader: Reader, when: When, clock: Clock) -> Point:
    present = now(reader, clock)
    time_us = end_us(when, present.time_us)
    if time_us > present.time_us:
        raise InvalidInputError(
            f"{when} is in the future: it is now {format_us(present.time_us)}. A time without a zone means UTC."
        )
    return Point(lookups.last_seq_by(reader, time_us, present.seq), time_us)
