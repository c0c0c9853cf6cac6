"""Turns the points that a person types into text that the library resolves as that person means it.

Pages print times to the second, and hide the fraction. So here a time in whole seconds means the end of that second,
and an event's printed time includes the event. In the library it means the second's start.
"""

import re
from collections.abc import Callable
from contextlib import suppress

import msgspec

from eventstore import IntegrityError, InvalidInputError
from eventstore.tools.viewer.web.params import InvalidParameterError
from eventstore.tools.viewer.web.request import PageRequest
from eventstore.util.seqs import parse_seq
from eventstore.util.times import format_us, start_us

_WHOLE_SECOND = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)(?![.,\d])", re.IGNORECASE)
_AFTER_A_SEQ = re.compile(r",?\s+(of\s+[\d,]+|\d{4}-\d\d-\d\d.*)$")  # as in "Seq 12 of 602" and "#12 2026-03-01 …"
_NOW = ("now", "live")


def normalise_points(request: PageRequest) -> None:
    """Rewrite the request's `at`, `start` and `valid_at`. Any that is invalid is dropped, and the first is refused."""
    refusals = []
    readers: dict[tuple[str, str], Callable[[PageRequest, str], str | None]] = {
        ("start", "from"): _point,
        ("at", "at"): _point_or_live,
        ("valid_at", "valid_at"): _valid_time,
    }
    for (field, name), read in readers.items():
        if (text := getattr(request.params, field)) is not None:
            try:
                text = read(request, text)
            except InvalidInputError as error:
                text = None
                refusals.append(InvalidParameterError(name, str(error)))
            request.params = msgspec.structs.replace(request.params, **{field: text})
    if refusals:
        raise refusals[0]


def _point(request: PageRequest, text: str) -> str | None:
    if _is_tag(request, text):
        return text
    if _is_tag(request, text := text.strip()) or not text:
        return text or None
    if (seq := _seq_in(text)) is not None:
        text = str(seq)
    elif text.lower() in _NOW:
        return "now" if not _is_tag(request, "now") else str(request.head)
    with suppress(IntegrityError):  # The page that needs a damaged event reports it.
        request.store.point(text)
    if (end := _end_of_second(text)) != text:
        with suppress(IntegrityError):
            now_us = request.store.point().time_us
            return format_us(max(now_us, start_us(text))) if start_us(end) > now_us else end
    return end


def _point_or_live(request: PageRequest, text: str) -> str | None:
    return None if _is_now(request, text) else _point(request, text)


def _valid_time(request: PageRequest, text: str) -> str | None:
    """Return a valid time. A tag or a seq stands for its time, but a bare number could be a year, and is refused."""
    if _is_now(request, text) or not text.strip():
        return None
    is_seq = _seq_in(text) is not None and not text.strip().lstrip("-").isdigit()
    if is_seq or _is_tag(request, text) or _is_tag(request, text.strip()):
        return format_us(request.store.point(_point(request, text)).time_us)
    start_us(text)
    return _end_of_second(text.strip())


def _seq_in(text: str) -> int | None:
    return parse_seq(_AFTER_A_SEQ.sub("", text.strip()))


def _end_of_second(text: str) -> str:
    return f"{match[1]}.999999{text[match.end() :]}" if (match := _WHOLE_SECOND.match(text)) else text


def _is_now(request: PageRequest, text: str) -> bool:
    return text.strip().lower() in _NOW and not _is_tag(request, text) and not _is_tag(request, text.strip())


def _is_tag(request: PageRequest, text: str) -> bool:
    with suppress(IntegrityError):
        return text in request.tags
    return False
