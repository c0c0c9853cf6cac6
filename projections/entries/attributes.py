"""The attributes of an entry: its kind, stratum, grade, weight, lifetime, probe, metadata and the like."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.validate import check_name, check_value
from eventstore.util.times import LATEST_US

FACT, ANCHOR, CONTEXT, SUMMARY = "fact", "anchor", "context", "summary"
KINDS = (FACT, ANCHOR, CONTEXT, SUMMARY)  # and "message", which only add_message writes
ALL_KINDS = (*KINDS, "message")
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
Choices = str | Sequence[str]

_ITEM_FIELDS = {"created_at": datetime, "key": str, "labels": list}


class Attributes(msgspec.Struct, frozen=True, omit_defaults=True):
    """The attributes of one put. Those that differ from these defaults are stored as fields of its data.

    A copy of an entry has `expires_at` instead of a TTL, so that it expires when the original would have. `embed`
    and `item` are as in `Entry`.
    """

    kind: str = FACT
    stratum: str = LEARNING
    grade: str = STATED
    weight: float | None = None
    probe: str | None = None
    ttl_us: int | None = None
    expires_at: datetime | None = None
    conversation: str | None = None
    origin: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    embed: list[str] | None = None
    item: dict[str, Any] | None = None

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
        if self.metadata is not None:
            check_metadata(self.metadata)
        if self.embed is not None:
            _check_texts(self.embed, "embed")
        if self.item is not None:
            _check_item(self.item)
        if self.kind == ANCHOR and (self.ttl_us or self.expires_at or self.stratum in SHORT_LIVED_STRATA):
            raise InvalidInputError(
                f"An anchor never leaves, so it takes no ttl, and cannot be in {' or '.join(SHORT_LIVED_STRATA)}."
            )

    def changed(self, **changes: Any) -> "Attributes":
        """Return a copy with some attributes changed, having checked them."""
        return Attributes(
            **msgspec.structs.asdict(self) | changes
        )  # Unlike replace(), this checks them on any msgspec.

    def as_data(self) -> dict[str, Any]:
        data: dict[str, Any] = msgspec.to_builtins(self, builtin_types=(bytes, datetime))
        if self.metadata == {}:
            del data["metadata"]
        return data if self.weight is None else data | {"weight": float(self.weight)}


def check_choice(choice: object, choices: Sequence[str], what: str) -> str:
    """Return a name if it is one of the choices, or raise InvalidInputError."""
    if type(choice) is not str or choice not in choices:
        raise InvalidInputError(f"There is no {what} {choice!r:.40}. Choose from {', '.join(choices)}.")
    return choice


def check_choices(given: Choices | None, what: str, known: Sequence[str] | None) -> list[str] | None:
    """Return a name or several as a sorted list. If `known` is given, they must be among those."""
    if given is None:
        return None
    if not isinstance(given, str | list | tuple | set | frozenset):
        raise InvalidInputError(f"{what} must be a name or a list of names, not {given!r:.40}.")
    names = [given] if isinstance(given, str) else given
    return sorted({check_choice(name, known, what) if known else check_name(name, what) for name in names})


def check_metadata(metadata: object) -> dict[str, Any]:
    """Require a dict that reads back equal."""
    if not isinstance(metadata, dict):
        raise InvalidInputError(f"metadata must be a dict, not {type(metadata).__name__}.")
    check_value(metadata, "metadata")
    return metadata


def _check_texts(texts: object, what: str) -> None:
    if type(texts) is not list or any(type(text) is not str for text in texts):
        raise InvalidInputError(f"{what} must be a list of texts, not {texts!r:.40}.")
    check_value(texts, what)


def _check_item(item: object) -> None:
    if type(item) is not dict or any(type(value) is not _ITEM_FIELDS.get(name) for name, value in item.items()):
        raise InvalidInputError(f"item may have a datetime created_at, a key and labels, and is not {item!r:.60}.")
    _check_texts(item.get("labels", []), "An item's labels")
    check_value(item, "item")


def ttl_to_us(ttl: object, what: str = "ttl") -> int | None:
    """Return a lifetime in microseconds, or None for an endless one."""
    seconds = ttl.total_seconds() if isinstance(ttl, timedelta) else ttl
    if not isinstance(seconds, int | float) or isinstance(seconds, bool) or not seconds > 0:
        raise InvalidInputError(f"{what} must be a number of seconds above 0, or a timedelta, not {ttl!r:.40}.")
    return None if seconds == math.inf else max(1, round(min(seconds * 1_000_000, LATEST_US)))


def is_long_term(kind: str, stratum: str | None) -> bool:
    """Say whether an entry belongs in the long-term window."""
    return kind in LONG_TERM_KINDS and stratum not in SHORT_LIVED_STRATA
