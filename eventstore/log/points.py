"""Points in history: a seq, a time or a tag's name, each resolved to a seq and a time."""

import re
from datetime import date, datetime
from typing import Any, TypeGuard

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.events import HasSeq
from eventstore.format.validate import check_name
from eventstore.log import lookups
from eventstore.storage.kv import KvReader
from eventstore.util.seqs import parse_seq
from eventstore.util.times import EARLIEST_US, LATEST_US, Clock, When, end_us, format_us, from_us, start_us, to_us

TAG_TYPE = "eventstore.tag"
TAG_NAMESPACE = ".tags"

_NUMBER_OR_DATE = re.compile(r"\s*(\d{4}-\d\d.*|[-+.]*\d[-+.,:/_\s\d]*([eE][-+]?\d+)?)\s*", re.DOTALL)


class Point(msgspec.Struct, frozen=True):
    """A fixed point in history: the events up to `seq`, as seen at `time`."""

    seq: int
    time_us: int

    def __post_init__(self) -> None:
        if not EARLIEST_US <= self.time_us <= LATEST_US:
            raise InvalidInputError("A point's time must be in the years 1 to 9999.")

    @property
    def time(self) -> datetime:
        return from_us(self.time_us)


At = int | When | Point | HasSeq | dict[str, Any]  # The last is a point as an event records it.


def is_time(at: object) -> TypeGuard[When]:
    if isinstance(at, str):
        return bool(_NUMBER_OR_DATE.fullmatch(at)) and parse_seq(at) is None
    return isinstance(at, date)


def resolve(reader: KvReader, at: At | None, clock: Clock) -> Point:
    """Resolve any point except a time, for which see `LogView.point`. None means now. The seq must exist."""
    if isinstance(at, str):
        at = _read_text(reader, at)
        if isinstance(at, Point):
            return at
    if at is None:
        return now(reader, clock)
    if type(at) is dict and at.keys() == {"seq", "time"}:
        at = Point(at["seq"], start_us(at["time"]))
    seq = getattr(at, "seq", at)
    if type(seq) is not int:
        raise InvalidInputError(f"A point is a seq, a time or a tag's name, not {at!r:.80}.")
    head = lookups.last_seq(reader)
    if not 0 <= seq <= head:
        raise InvalidInputError(f"There is no point {seq}: the log runs from 0, before any event, to {head}.")
    if isinstance(at, Point):
        return at
    return Point(seq, lookups.hash_and_time(reader, seq)[1] if seq else EARLIEST_US)


def resolve_seq(reader: KvReader, at: At | None, clock: Clock) -> int:
    """Return only a point's seq. For a seq, or now, this reads no event, and so works next to a damaged one."""
    head = lookups.last_seq(reader)
    if isinstance(at, str):
        at = _read_text(reader, at)
    if at is None:
        return head
    return at if type(at) is int and 0 <= at <= head else resolve(reader, at, clock).seq


def resolve_time(reader: KvReader, when: When, clock: Clock, host_clock: Clock) -> tuple[int, bool]:
    """Return the instant that `when` names, and whether the log has a later event. The future is rejected."""
    last = lookups.last_event(reader)
    last_us = last.time_us if last else EARLIEST_US
    now_us = max(clock(), last_us)
    if end_us(when, now_us) > now_us:  # The caller may have got `when` from a host clock that is ahead of the log's.
        now_us = max(now_us, host_clock())
    time_us = end_us(when, now_us)
    if time_us > now_us:
        raise InvalidInputError(
            f"{when} is in the future: it is now {format_us(now_us)}. A time without a zone means UTC."
        )
    return time_us, time_us < last_us


def at_time(reader: KvReader, time_us: int) -> Point:
    return Point(lookups.last_seq_by(reader, time_us, lookups.last_seq(reader)), time_us)


def now(reader: KvReader, clock: Clock) -> Point:
    """Return the head, at the clock's time or the last event's, whichever is later."""
    seq = lookups.last_seq(reader)
    last_us = lookups.hash_and_time(reader, seq)[1] if seq else EARLIEST_US
    return Point(seq, max(clock(), last_us))


def end_of_batch(reader: KvReader, point: Point) -> Point:
    """Move a point inside a batch to the batch's last event."""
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
    """Return a point in the form in which events store it. `point_of` is the inverse."""
    return {"seq": point.seq, "time": point.time}


def point_of(data: dict[str, Any]) -> Point:
    return Point(data["seq"], to_us(data["time"]))


def _read_text(reader: KvReader, text: str) -> Point | int | None:
    """Return the tag's point or the seq that text names, or None for "now". A tag named "#12" or "now" wins."""
    seq = parse_seq(text)
    if (seq is None or not _NUMBER_OR_DATE.fullmatch(text)) and (tagged := _find_tag(reader, text)):
        return tagged
    if seq is None and text.strip().lower() != "now":
        raise InvalidInputError(
            f"There is no tag named {text!r}. A point is a seq, a time such as 2026-03-01, or a tag's name."
        )
    return seq


def _find_tag(reader: KvReader, name: str) -> Point | None:
    seq = lookups.last_seq_of(reader, TAG_NAMESPACE, check_name(name, "point"))
    if not seq:
        return None
    tag = lookups.event_at(reader, seq)
    if (tag.namespace, tag.key) != (TAG_NAMESPACE, name):
        raise lookups.index_mismatch(seq)
    return point_of(tag.data)


def check_seq(what: object, until: int) -> int:
    """Return the seq of an event, entry or number, or raise if it is not from 1 to `until`."""
    seq = getattr(what, "seq", what)
    if type(seq) is not int or not 1 <= seq <= until:
        raise InvalidInputError(f"There is no event {seq!r:.40}: the log has {until:,}.")
    return seq
