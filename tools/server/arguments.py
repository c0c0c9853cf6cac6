"""Parses a request's query or body into a route's arguments, and holds the fields that many routes have."""

from functools import cache
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl

import msgspec
from msgspec import Meta

from eventstore.errors import InvalidInputError
from eventstore.format.validate import MAX_NESTING
from eventstore.tools.present.json_values import decode_tagged
from eventstore.tools.server.limits import Limits, require_within

T = TypeVar("T", bound=msgspec.Struct)

MAX_CAUSES = 1000

_MAX_INT = 2**53 - 1
_MAX_ERROR_CHARACTERS = 300

Seq = Annotated[int, Meta(ge=1, le=_MAX_INT)]
Count = Annotated[int, Meta(ge=0, le=_MAX_INT)]
Namespace = Annotated[str | None, Meta(description="A path such as `users/alice`. By default, the token's first.")]
At = Annotated[Count | str | None, Meta(description="A point: a seq, a time or a tag's name. By default, now.")]
When = Annotated[str | None, Meta(description="A date or a time in ISO 8601. No zone means UTC.")]
Causes = Annotated[
    list[Annotated[int, Meta(ge=-_MAX_INT, le=_MAX_INT)]],
    Meta(max_length=MAX_CAUSES, description="The seqs that this came from. In a batch, -1 is the write before."),
]
WHERE = 'A filter on metadata, such as `{"topic": "travel", "year": {"$gte": 2025}}`.'


class Value:
    """A stored value in a request: any JSON, with bytes, times and non-finite floats as tagged objects."""

    __slots__ = ("content",)

    def __init__(self, content: Any) -> None:
        self.content = content


class Arguments(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    def options(self, *left_out: str) -> dict[str, Any]:
        """Return the fields that are set, as keyword arguments for the library."""
        return {
            name: plain(value)
            for name, value in msgspec.structs.asdict(self).items()
            if value is not None and value is not msgspec.UNSET and name not in left_out
        }


class AtPoint(Arguments, kw_only=True):
    namespace: Namespace = None
    at: At = None


def plain(value: Any) -> Any:
    return value.content if isinstance(value, Value) else value


def parse_body(body: bytes, kind: type[T]) -> T:
    try:
        return _decoder(kind).decode(body or b"{}")  # type: ignore[no-any-return]
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise _refusal("The body", error, kind) from None


def parse_query(query: bytes, kind: type[T]) -> T:
    """Return the arguments in a query string. A list is given by repeating its name."""
    fields: dict[str, Any] = {}
    try:
        for name, value in parse_qsl(query.decode(), keep_blank_values=True, errors="strict"):
            if name in _lists_of(kind):
                fields.setdefault(name, []).append(value)
            elif name in fields:
                raise InvalidInputError(f"The query has {name!r:.80} twice.")
            else:
                fields[name] = value
        return msgspec.convert(fields, kind, strict=False)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise _refusal("The query", error, kind) from None


def parse_where(text: str | None) -> Any:
    """Return the filter that a query gives as JSON text."""
    try:
        return None if text is None else decode_tagged(msgspec.json.decode(text))
    except (msgspec.MsgspecError, RecursionError) as error:
        raise InvalidInputError(f"`where` is not valid JSON: {error}.") from None


def require_limits(arguments: msgspec.Struct, limits: Limits) -> None:
    """Apply the server's limits, each to the fields of its names in whatever route."""
    for name in _limited_fields(type(arguments)):
        if (value := plain(getattr(arguments, name))) is None:
            continue
        if name == "limit":
            require_within(value, limits.max_page, "The page that `limit` asks for", "items")
        elif name in ("query", "where"):
            size = len(value if isinstance(value, str) else msgspec.json.encode(value))
            require_within(size, limits.max_query_characters, f"`{name}`", "characters")
        else:
            require_within(len(value), limits.max_batch, f"`{name}`", "items", 413)


@cache
def _limited_fields(kind: type[msgspec.Struct]) -> list[str]:
    return [name for name in kind.__struct_fields__ if name in ("limit", "query", "where", "writes", "events")]


@cache
def _lists_of(kind: type[msgspec.Struct]) -> set[str]:
    return {field.encode_name for field in msgspec.structs.fields(kind) if field.default_factory is list}


@cache
def _decoder(kind: type[T]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, dec_hook=lambda _, content: Value(decode_tagged(content)))


def _refusal(part: str, error: Exception, kind: type[msgspec.Struct]) -> InvalidInputError:
    if isinstance(error, RecursionError):
        return InvalidInputError(f"{part} is nested too deeply. A value may have {MAX_NESTING} levels.")
    if isinstance(error, UnicodeDecodeError):
        return InvalidInputError(f"{part} is not UTF-8.")
    names = ", ".join(kind.__struct_encode_fields__) or "nothing"
    return InvalidInputError(f"{part} is not valid: {str(error)[:_MAX_ERROR_CHARACTERS]}. This route takes {names}.")
