"""LangGraph's conditions on an item's value, and on its namespace."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from langgraph.store.base import MatchCondition

from eventstore.errors import InvalidInputError

Test = Callable[[Any], bool]

_EQUALITIES = {"$eq": operator.eq, "$ne": operator.ne}
_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def having(fields: Mapping[str, Any]) -> Test:
    """Return the test of a dict. A field that it lacks counts as None."""
    if not isinstance(fields, Mapping):
        raise InvalidInputError(f"A filter is a dict, not {type(fields).__name__}.")
    tests = {name: _like(wanted) for name, wanted in fields.items()}
    return lambda value: type(value) is dict and all(test(value.get(name)) for name, test in tests.items())


def fits(labels: tuple[str, ...], condition: MatchCondition) -> bool:
    if condition.match_type not in ("prefix", "suffix"):
        raise InvalidInputError(f"A namespace is matched by its prefix or suffix, not its {condition.match_type!r}.")
    step = 1 if condition.match_type == "prefix" else -1
    pairs = zip(condition.path[::step], labels[::step], strict=False)
    return len(labels) >= len(condition.path) and all(wanted in ("*", label) for wanted, label in pairs)


def _like(wanted: Any) -> Test:
    if isinstance(wanted, dict) and any(str(name).startswith("$") for name in wanted):
        tests = [_compared(name, operand) for name, operand in wanted.items()]
        return lambda value: all(test(value) for test in tests)
    if isinstance(wanted, dict):
        return having(wanted)
    if isinstance(wanted, list | tuple):
        tests = list(map(_like, wanted))
        return lambda value: type(value) is list and len(value) == len(tests) and all(map(operator.call, tests, value))
    return _compared("$eq", wanted)


def _compared(name: str, operand: Any) -> Test:
    if name in _EQUALITIES:
        return lambda value: bool(_EQUALITIES[name](value, operand))
    if name not in _ORDERS:
        raise InvalidInputError(f"There is no operator {name!r}. Choose from {', '.join(_EQUALITIES | _ORDERS)}.")

    def in_order(value: Any) -> bool:
        """As numbers if both can be read so, or else as what they are, such as dates. What has no order fails."""
        for convert in (float, lambda same: same):
            try:
                return bool(_ORDERS[name](convert(value), convert(operand)))
            except (TypeError, ValueError):
                continue
        return False

    return in_order
