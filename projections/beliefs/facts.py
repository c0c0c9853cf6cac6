"""`Fact`, which is what an extractor returns, and the checks that its result must pass."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.events import Causes
from eventstore.format.validate import RESERVED_KEY_PREFIX, check_name
from eventstore.log.drafts import check_causes
from eventstore.projections.entries.attributes import GRADES, STATED, check_choice
from eventstore.projections.entries.models import to_plain
from eventstore.projections.entries.schema import Entry, is_message_key, is_summary_key
from eventstore.util.times import LATEST_US, When, format_us, start_us, to_us

MAX_FACTS_PER_RESULT = 1000
NO_END = LATEST_US + 1

# When something was said or written: a time in microseconds, and a seq that orders equal times.
Moment = tuple[int, int]


class Fact(msgspec.Struct, frozen=True, repr_omit_defaults=True):
    """What an extractor has found out about one key: its `value`, or with `remove`, that it no longer has one.

    `causes` are the messages that say so: by default, all that the extractor was given. The value is true from
    `valid_from`: by default, from when the last of those was sent.
    """

    key: str
    value: Any = None
    causes: Causes = ()
    grade: str = STATED
    valid_from: When | None = None
    valid_until: When | None = None
    remove: bool = False


class DroppableFact(Fact, frozen=True):
    """A model's fact. If its key is read-only, it is dropped and not refused, since the model would give it again."""


Facts = Iterable[Fact | dict[str, Any]]
Extractor = Callable[[list[Entry], list[Entry]], Facts]
AsyncExtractor = Callable[[list[Entry], list[Entry]], Awaitable[Facts] | Facts]


class Claim(msgspec.Struct, frozen=True):
    """A checked `Fact`. A `value` of None removes the key. `is_dated` says that the extractor gave `start_us`."""

    key: str
    value: Any
    grade: str
    causes: tuple[int, ...]
    said: Moment
    start_us: int
    end_us: int
    is_dated: bool
    is_droppable: bool = False


def sent_at(message: Entry) -> Moment:
    """Return when a message was sent. A sender's clock may be ahead, so that is never after it was stored."""
    return min(to_us(message.valid_from), message.time_us), message.seq


def check_extractor(extractor: object) -> object:
    if not callable(extractor):
        raise InvalidInputError(f"The extractor must be a function of messages and facts, not {extractor!r:.40}.")
    return extractor


def discard(awaitable: Awaitable[object]) -> None:
    """Close a result that will not be awaited, so that Python does not warn of it too."""
    if close := getattr(awaitable, "close", None):
        close()


def check_facts(result: object, messages: list[Entry]) -> list[Claim]:
    """Return the claims in an extractor's result for these messages, or raise InvalidInputError."""
    if not isinstance(result, list | tuple | Iterator):
        raise InvalidInputError(
            f"The extractor must return a list of Fact, or [] if it found none, not {result!r:.60}."
        )
    facts = list(islice(result, MAX_FACTS_PER_RESULT + 1))
    if len(facts) > MAX_FACTS_PER_RESULT:
        raise InvalidInputError(f"The extractor returned more than {MAX_FACTS_PER_RESULT:,} facts at once.")
    sent, claims = {message.seq: sent_at(message) for message in messages}, []
    for number, fact in enumerate(facts, 1):
        try:
            claims.append(_claim_of(_as_fact(fact), sent))
        except InvalidInputError as error:
            raise InvalidInputError(f"The extractor's fact number {number} is not valid. {error}") from None
    return claims


def _as_fact(given: object) -> Fact:
    if isinstance(given, Fact):
        return given
    if not isinstance(given, dict):
        raise InvalidInputError(f"It must be a Fact, or a dict with the same fields, not {given!r:.60}.")
    if unknown := [name for name in given if name not in Fact.__struct_fields__]:
        raise InvalidInputError(f"There is no field {unknown[0]!r:.40}. They are {', '.join(Fact.__struct_fields__)}.")
    if "key" not in given:
        raise InvalidInputError("It has no key.")
    return Fact(**given)


def _claim_of(fact: Fact, sent: dict[int, Moment]) -> Claim:
    key = check_name(fact.key, "key")
    if is_message_key(key) or is_summary_key(key) or key.startswith(RESERVED_KEY_PREFIX):
        raise InvalidInputError(f"{key!r} is the key of a message, a summary or a system event, and not of a fact.")
    if type(fact.remove) is not bool:
        raise InvalidInputError(f"remove must be True or False, not {fact.remove!r:.40}.")
    if fact.remove and any(field is not None for field in (fact.value, fact.valid_from, fact.valid_until)):
        raise InvalidInputError(f"It removes {key!r}, and so takes no value and no valid time.")
    if fact.value is None and not fact.remove:
        raise InvalidInputError(f"It has no value for {key!r}. To remove that key, set remove.")
    causes = tuple(dict.fromkeys(check_causes(fact.causes))) or tuple(sent)
    if strangers := [seq for seq in causes if seq not in sent]:
        raise InvalidInputError(f"It cites event {strangers[0]}, which is not among the messages that it was given.")
    said = max(sent[seq] for seq in causes)
    start = said[0] if fact.valid_from is None else start_us(fact.valid_from)
    end = NO_END if fact.valid_until is None else start_us(fact.valid_until)
    if end <= start:
        raise InvalidInputError(
            f"valid_until ({format_us(end)}) must be after valid_from ({format_us(start)}), "
            "which by default is when its last message was sent."
        )
    grade = check_choice(fact.grade, GRADES, "grade")
    is_dated, is_droppable = fact.valid_from is not None, isinstance(fact, DroppableFact)
    return Claim(key, to_plain(fact.value), grade, causes, said, start, end, is_dated, is_droppable)
