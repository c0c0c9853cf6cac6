"""What an entry is, beside its value: its kind, stratum, grade, weight, lifetime and probe."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.names import check_name
from eventstore.times import LATEST_US

FACT, ANCHOR, CONTEXT, SUMMARY = "fact", "anchor", "context", "summary"
KINDS = (FACT, ANCHOR, CONTEXT, SUMMARY)  # and "message", which only add_message writes
LONG_TERM_KINDS = (FACT, ANCHOR)

IDENTITY, PREFERENCE, LEARNING, WORKING_TASK, NAVIGATION = STRATA = (
    "identity",
    "preference",
    "learning",
    "working_task",
    "navigation",
)
SHORT_LIVED_STRATA = (WORKING_TASK, NAVIGATION)

GUESS, STATED, CONFIRMED = GRADES = ("guess", "stated", "confirmed")

Ttl = float | timedelta


class Traits(msgspec.Struct, frozen=True, omit_defaults=True):
    """Those that differ from these defaults are fields of a put's data. A copy has `expires_at` instead of a TTL."""

    kind: str = FACT
    stratum: str = LEARNING
    grade: str = STATED
    weight: float | None = None
    probe: str | None = None
    ttl_us: int | None = None
    expires_at: datetime | None = None
    conversation: str | None = None
    origin: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.kind == "message":
            raise InvalidInputError("Messages are written with add_message, not with kind='message'.")
        check_choice(self.kind, KINDS, "kind")
        check_choice(self.stratum, STRATA, "stratum")
        check_choice(self.grade, GRADES, "grade")
        if self.weight is not None and not (type(self.weight) in (int, float) and 0 <= self.weight <= 1e6):
            raise InvalidInputError(f"The weight must be a number from 0 to a million, not {self.weight!r:.40}.")
        if self.probe is not None:
            check_name(self.probe, "probe's name")
        if self.conversation is not None:
            check_name(self.conversation, "conversation")
        if self.kind == ANCHOR and (self.ttl_us or self.expires_at or self.stratum in SHORT_LIVED_STRATA):
            raise InvalidInputError(
                f"An anchor never leaves, so it takes no ttl, and cannot be in {' or '.join(SHORT_LIVED_STRATA)}."
            )

    def changed(self, **changes: Any) -> "Traits":
        return Traits(**msgspec.structs.asdict(self) | changes)  # Unlike replace(), this checks them on any msgspec.

    def as_data(self) -> dict[str, Any]:
        data: dict[str, Any] = msgspec.to_builtins(self, builtin_types=(bytes, datetime))
        return data if self.weight is None else data | {"weight": float(self.weight)}


def check_choice(choice: object, choices: Sequence[str], what: str) -> str:
    if type(choice) is not str or choice not in choices:
        raise InvalidInputError(f"There is no {what} {choice!r:.40}. Choose from {', '.join(choices)}.")
    return choice


def ttl_to_us(ttl: object, what: str = "ttl") -> int | None:
    """Return a lifetime in microseconds, or None for an endless one."""
    seconds = ttl.total_seconds() if isinstance(ttl, timedelta) else ttl
    if not isinstance(seconds, int | float) or isinstance(seconds, bool) or not seconds > 0:
        raise InvalidInputError(f"{what} must be a number of seconds above 0, or a timedelta, not {ttl!r:.40}.")
    return None if seconds == math.inf else max(1, round(min(seconds * 1_000_000, LATEST_US)))


def is_long_term(kind: str, stratum: str | None) -> bool:
    return kind in LONG_TERM_KINDS and stratum not in SHORT_LIVED_STRATA
