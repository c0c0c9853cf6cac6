"""A page's query parameters, and how they are read from an address and written into one."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

import msgspec
from msgspec import inspect

from eventstore import InvalidInputError
from eventstore.util.seqs import parse_seq

_MAX_COUNT = 2**62
_Count = Annotated[int, msgspec.Meta(ge=1, le=_MAX_COUNT)]


class PageParams(
    msgspec.Struct, frozen=True, omit_defaults=True, rename={"namespace": "n", "start": "from", "query": "q"}
):
    """A page's query parameters.

    `position` (0 to 1 along the timeline) and `step` (a number of events) are moves, which redirect to an `at`.
    `view` is the page that the list of namespaces leads to. `as_actor` is the actor to record for a revert.
    """

    namespace: str | None = None
    key: str | None = None
    seq: _Count | None = None
    start: str | None = None
    at: str | None = None
    valid_at: str | None = None
    query: str | None = None
    where: str | None = None
    conversation: str | None = None
    branch: str | None = None
    after: str | None = None
    depth: Annotated[int, msgspec.Meta(ge=0, le=1000)] | None = None
    rewind: bool = False
    below: bool = True
    actor: str | None = None
    as_actor: str | None = None
    run: str | None = None
    type: str | None = None
    everywhere: bool = False
    group: str | None = None
    whole: bool = False
    before: _Count | None = None
    page: _Count = 1
    view: Literal["entries", "conversations", "diff", "search", "events", "continuity"] | None = None
    axis: Literal["time", "events"] | None = None
    position: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    step: Annotated[int, msgspec.Meta(ge=-1000, le=1000)] | None = None
    token: str = ""


class InvalidParameterError(InvalidInputError):
    """A refusal of one parameter. `name` is its name in the address, and so that of its field in a form."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


_FIELDS = {field.encode_name: field for field in msgspec.structs.fields(PageParams)}


def parse_params(parameters: Mapping[str, str]) -> tuple[PageParams, list[InvalidParameterError]]:
    """Return the valid parameters, and a refusal for each of the others. Empty and unknown ones are ignored."""
    values, refusals = {}, []
    for name, text in parameters.items():
        if text and (field := _FIELDS.get(name)):
            seq = parse_seq(text) if name in ("seq", "before") else None
            try:
                values[field.name] = msgspec.convert(text if seq is None else seq, field.type, strict=False)
            except msgspec.ValidationError:
                expected = _describe(inspect.type_info(field.type))
                refusals.append(InvalidParameterError(name, f"“{name}” must be {expected}, not {text!r:.80}."))
    return PageParams(**values), refusals


def page_url(page: str, params: PageParams) -> str:
    fields = {name: int(value) if type(value) is bool else value for name, value in msgspec.to_builtins(params).items()}
    return f"/{'' if page == 'memory' else page}?{urlencode(fields, safe='/:')}"


def _describe(kind: Any) -> str:
    """Say in words which values a parameter's type allows."""
    match kind:
        case inspect.UnionType():
            return _describe(kind.types[0])
        case inspect.LiteralType():
            return " or ".join(map(str, kind.values))
        case inspect.BoolType():
            return "1 or 0"
        case inspect.IntType() if kind.le == _MAX_COUNT:
            return "a whole number such as 12, from 1 up"
        case inspect.IntType():
            return f"a whole number from {kind.ge:,} to {kind.le:,}"
        case inspect.FloatType():
            return f"a number from {kind.ge:g} to {kind.le:g}"
    return "text"
