"""The settings of one namespace. Each settings event holds all of them, so history replays as it happened."""

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.events import Event
from eventstore.format.validate import check_name
from eventstore.log.txn import ReadTxn
from eventstore.projections.entries import system_events
from eventstore.projections.entries.attributes import NAVIGATION, WORKING_TASK, check_choice, ttl_to_us

NO_LANGUAGE = "none"
GOLDEN = 0.618033988749895
MAX_COUNT = 100_000

_HOUR = 3600.0
_COUNTS = ("short_term_capacity", "long_term_capacity", "promote_after_touches", "flips_to_review", "handover_messages")
_SHARES = ("decay", "fade_below")
_DURATIONS = ("navigation_ttl_seconds", "working_task_ttl_seconds", "stale_after_seconds", "handover_gap_seconds")


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The settings of one memory.

    The defaults are part of the format, since they apply to every namespace until its first settings event.
    """

    short_term_capacity: int = 256
    long_term_capacity: int = 256
    decay: float = GOLDEN
    fade_below: float = 0.3
    promote_after_touches: int = 3
    navigation_ttl_seconds: float = _HOUR
    working_task_ttl_seconds: float = 24 * _HOUR
    stale_after_seconds: float = 30 * 24 * _HOUR
    flips_to_review: int = 3
    handover_gap_seconds: float = 12 * _HOUR
    handover_messages: int = 20
    language: str = "english"
    writers: tuple[str, ...] | None = None


DEFAULTS = Settings()


def settings_at(txn: ReadTxn, namespace: str, until: int) -> Settings:
    event = system_events.last(txn, namespace, system_events.SETTINGS, until)
    return settings_of(event) if event else DEFAULTS


def settings_of(event: Event) -> Settings:
    return msgspec.convert(event.data, Settings)


def default_ttl_us(settings: Settings, stratum: str) -> int | None:
    """Return the TTL that a stratum gives to its entries, or None if they do not expire."""
    seconds = {NAVIGATION: settings.navigation_ttl_seconds, WORKING_TASK: settings.working_task_ttl_seconds}
    return ttl_to_us(seconds[stratum]) if stratum in seconds else None


def languages() -> list[str]:
    """Return the languages that search can stem, and the name for none."""
    import Stemmer  # Only a search should pay for loading it.

    return [*(name for name in Stemmer.algorithms() if not name.endswith("porter")), NO_LANGUAGE]


def check_settings(changes: dict[str, object]) -> dict[str, object]:
    """Return the values as `Settings` holds them, or raise InvalidInputError."""
    return {name: _check_setting(name, value) for name, value in changes.items()}


def _check_setting(name: str, value: object) -> object:
    if name in _COUNTS:
        if type(value) is not int or not 1 <= value <= MAX_COUNT:
            raise InvalidInputError(f"{name} must be a whole number from 1 to {MAX_COUNT:,}, not {value!r:.40}.")
        return value
    if name in _SHARES:
        if not isinstance(value, int | float) or isinstance(value, bool) or not 0 <= value <= 1:
            raise InvalidInputError(f"{name} must be a number from 0 to 1, not {value!r:.40}.")
        return float(value)
    if name in _DURATIONS:
        duration_us = ttl_to_us(value, name)
        return float("inf") if duration_us is None else duration_us / 1_000_000
    if name == "language":
        return check_choice(value, languages(), "language")
    if name != "writers":
        raise InvalidInputError(f"There is no setting {name!r:.40}. They are {', '.join(Settings.__struct_fields__)}.")
    if value is None:
        return None
    if not isinstance(value, list | tuple | set | frozenset) or not value:
        raise InvalidInputError(f"writers must be a list of one or more actors, or None for anyone, not {value!r:.40}.")
    return tuple(sorted({check_name(actor, "writer") for actor in value}))
