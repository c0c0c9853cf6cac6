"""Filters on a dict, such as an entry's metadata. docs/memory.md defines their language.

A filter is checked whole and compiled to a predicate before anything is read, so a mistake in it raises even if there
is nothing to filter. A predicate never raises: values that cannot be compared do not match.
"""

import operator
from collections.abc import Callable, Collection, Hashable, Mapping
from datetime import datetime
from typing import Any

from eventstore.errors import InvalidInputError
from eventstore.format.validate import MAX_NAME_BYTES
from eventstore.projections.entries.schema import Entry

MAX_DEPTH = 32
MAX_VALUES = 10_000

Predicate = Callable[[Any], bool]
Order = Callable[[Any, Any], Any]

MISSING = object()  # what a path leads to if there is no such field
_COLLECTIONS = (list, tuple, set, frozenset)
_JOINS = {"$and": all, "$or": any}
_ORDERS: dict[str, Order] = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OPERATORS = ("$eq", "$ne", *_ORDERS, "$in", "$exists")
_ORDERED_TYPES = ((int, float), (str,), (datetime,))  # Two values have an order if they are in the same group.


class FilterCompiler:
    """Compiles filters. A subclass may change how values compare, by overriding the `compile_` methods."""

    missing_is_unequal = True  # whether `$ne` matches a path that is not there

    def compile(self, where: object) -> Predicate:
        """Check a filter, and return the predicate that tests a dict against it."""
        where = dict(where) if isinstance(where, Mapping) else where
        _check_size(where)
        return self._filter(where)

    def compile_one_of(self, path: str, operands: Collection[Any]) -> Predicate:
        """Return the test that a value equals one of the operands, or is a list with such an item."""
        for operand in operands:
            check_operand(path, operand)
        wanted = set(map(_identity, operands))
        return lambda value: (
            _identity(value) in wanted or (type(value) is list and not wanted.isdisjoint(map(_identity, value)))
        )

    def compile_order(self, path: str, order: Order, operand: Any) -> Predicate:
        """Return the test that `order(value, operand)` holds."""
        check_operand(path, operand)
        types = next((group for group in _ORDERED_TYPES if type(operand) in group), None)
        if types is None:
            raise InvalidInputError(
                f"The filter orders {path!r:.60} by {operand!r:.40}. Only numbers, text and datetimes have an order."
            )
        return lambda value: type(value) in types and order(value, operand)

    def compile_list(self, path: str, items: Collection[Any]) -> Predicate:
        """Return the test for a list that stands in the place of a condition."""
        return self.compile_one_of(path, [items])

    def compile_path(self, path: str) -> Callable[[Any], Any]:
        """Return the function that follows a path from a dict, and gives `MISSING` if it leads nowhere."""
        return lambda fields: value_at(fields, path)

    def condition(self, path: str, wanted: Any) -> Predicate:
        """Return the test of one field: by operators, by a nested filter, or for equality."""
        if isinstance(wanted, list | tuple):
            return _missing_as_none(self.compile_list(path, wanted))
        if not isinstance(wanted, dict):
            return self._operator(path, "$eq", wanted)
        if any(str(name).startswith("$") for name in wanted):
            return _joined(all, [self._operator(path, name, operand) for name, operand in wanted.items()])
        return self._filter(wanted)

    def _filter(self, where: object) -> Predicate:
        if not isinstance(where, dict):
            raise InvalidInputError(f"A filter is a dict, not {type(where).__name__}.")
        matches = _joined(all, [self._clause(name, wanted) for name, wanted in where.items()])
        return lambda value: type(value) is dict and matches(value)

    def _clause(self, name: object, wanted: Any) -> Predicate:
        if not isinstance(name, str) or len(name) > MAX_NAME_BYTES:
            raise InvalidInputError(
                f"A path in a filter is text of up to {MAX_NAME_BYTES:,} characters, not {name!r:.40}."
            )
        if name in _JOINS:
            if not isinstance(wanted, list | tuple) or not wanted:
                raise InvalidInputError(f"{name} takes a list of one or more filters, not {wanted!r:.40}.")
            return _joined(_JOINS[name], list(map(self._filter, wanted)))
        if name in _OPERATORS:
            raise InvalidInputError(f'{name} needs a path, as in {{"topic": {{"{name}": ...}}}}.')
        if name.startswith("$"):
            raise _unknown_operator(name)
        matches, follow = self.condition(name, wanted), self.compile_path(name)
        return lambda fields: matches(follow(fields))

    def _operator(self, path: str, name: str, operand: Any) -> Predicate:
        if name == "$exists":
            if type(operand) is not bool:
                raise InvalidInputError(f"$exists on {path!r:.60} takes true or false, not {operand!r:.40}.")
            return lambda value: (value is not MISSING) == operand
        if name in _ORDERS:
            return _missing_as_none(self.compile_order(path, _ORDERS[name], operand))
        if name in _JOINS:
            raise InvalidInputError(f'{name} joins whole filters, as in {{"{name}": [{{{path!r:.60}: ...}}, ...]}}.')
        if name not in _OPERATORS:
            raise _unknown_operator(name)
        if name == "$in" and not isinstance(operand, _COLLECTIONS):
            raise InvalidInputError(f"$in on {path!r:.60} takes a list, not {operand!r:.40}.")
        equals = _missing_as_none(self.compile_one_of(path, operand if name == "$in" else [operand]))
        if name != "$ne":
            return equals
        return lambda value: (self.missing_is_unequal or value is not MISSING) and not equals(value)


def compile_where(where: object) -> Callable[[Entry], bool]:
    """Check a filter, and return the predicate that tests an entry's metadata against it."""
    matches = FilterCompiler().compile(where)
    return lambda entry: matches(entry.metadata or {})


def value_at(value: Any, path: str) -> Any:
    """Follow a dotted path through dicts. A field whose name is the whole rest of the path comes first."""
    while type(value) is dict:
        if path in value:
            return value[path]
        name, _, path = path.partition(".")
        value = value.get(name)
    return MISSING


def _identity(value: Any) -> Hashable:
    """Return a hashable form that is equal for equal values. 1 equals 1.0 here, but not True."""
    if type(value) is dict:
        return frozenset((name, _identity(item)) for name, item in value.items())
    if type(value) in (list, tuple):
        return tuple(map(_identity, value))
    return (bool, value) if type(value) is bool else value


def _joined(join: Callable[[Any], bool], predicates: list[Predicate]) -> Predicate:
    return predicates[0] if len(predicates) == 1 else lambda value: join(each(value) for each in predicates)


def _missing_as_none(matches: Predicate) -> Predicate:
    return lambda value: matches(None if value is MISSING else value)


def _check_size(where: object) -> None:
    """Refuse a filter that is too large or too deep, without looking at more of it than the limits allow."""
    level, count = [where], 0
    for _ in range(MAX_DEPTH + 1):
        containers: list[Any] = [each for each in level if isinstance(each, (dict, *_COLLECTIONS))]
        if not containers:
            return
        if (count := count + sum(map(len, containers))) > MAX_VALUES:
            raise InvalidInputError(f"The filter has more than {MAX_VALUES:,} values. Split it.")
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
    raise InvalidInputError(f"The filter is nested more than {MAX_DEPTH} deep, or contains itself.")


def check_operand(path: str, operand: Any) -> None:
    """Refuse what no stored value can equal, since the filter would silently match nothing."""
    kind = type(operand)
    if kind in (list, tuple) or (kind is dict and all(type(name) is str for name in operand)):
        for item in operand.values() if kind is dict else operand:
            check_operand(path, item)
    elif kind is datetime and operand.utcoffset() is None:
        raise InvalidInputError(f"The filter compares {path!r:.60} with a datetime without a time zone. Give it one.")
    elif operand is not None and kind not in (str, int, float, bool, bytes, datetime):
        raise InvalidInputError(
            f"The filter compares {path!r:.60} with {operand!r:.40}, which a value or its metadata cannot hold. "
            "Convert it as you did to store it."
        )


def _unknown_operator(name: object) -> InvalidInputError:
    return InvalidInputError(f"There is no operator {name!r:.40}. Choose from {', '.join((*_OPERATORS, *_JOINS))}.")
