"""An entry's metadata for people: as a flat list of fields, and which entries a filter on it lets through."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.where import compile_where, value_at


def flat_fields(metadata: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the path and value of each field, as a filter names them. A list of plain values yields each of them."""
    for name, whole in metadata.items():
        fields = list(_leaves(name, whole))
        if any(value_at(metadata, path) is not value for path, value in fields):  # A name with a dot is in the way.
            fields = [(name, whole)]
        for path, value in fields:
            is_plain_list = type(value) is list and value and not any(type(item) in (dict, list) for item in value)
            yield from ((path, item) for item in (value if is_plain_list else [value]))


def entry_filter(where: Mapping[str, Any] | None) -> Callable[[Entry], bool]:
    """Check a filter, and return the test that `where=` applies to an entry. Without a filter, every entry passes."""
    return compile_where(where or {})


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if type(value) is dict and value:
        for name, item in value.items():
            yield from _leaves(f"{path}.{name}", item)
    else:
        yield path, value
