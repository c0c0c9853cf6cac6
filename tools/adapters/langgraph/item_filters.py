"""Evaluates LangGraph's filters on an item's value, and its match conditions on a namespace."""

import operator
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from langgraph.store.base import MatchCondition

from eventstore.errors import InvalidInputError
from eventstore.projections.entries.where import MISSING, FilterCompiler, Order, Predicate, check_operand, value_at
from eventstore.tools.adapters.langgraph.item_values import converted

_BRACKETS = re.compile(r"\[(-?[0-9]+)\]")
_POSITION = re.compile(r"-?[0-9]{1,18}")
_WILDCARD = re.compile(r"\[\*\]|(^|\.)\*($|\.)")


class ItemFilterCompiler(FilterCompiler):
    """Compiles the language of `where`, but compares values as LangGraph's database stores do.

    An operand is converted as a value is, so the UUID or the date that was put finds its item.
    """

    missing_is_unequal = False

    def compile_one_of(self, path: str, operands: Collection[Any]) -> Predicate:
        """Compare with Python's equality: True equals 1, and a list does not equal its items."""
        wanted = [_plain_operand(path, operand) for operand in operands]
        has_times = any(type(operand) is datetime for operand in wanted)
        times = set(filter(None, map(_as_time, wanted)))
        return lambda value: value in wanted or ((has_times or type(value) is datetime) and _as_time(value) in times)

    def compile_order(self, path: str, order: Order, operand: Any) -> Predicate:
        """Compare like types as they are, and text with a number or a time as one. Other values do not match."""
        operand = _plain_operand(path, operand)
        if operand is None or type(operand) in (list, dict):
            raise InvalidInputError(
                f"The filter orders {path!r:.60} by {operand!r:.40}. Only numbers, text and times have an order."
            )

        def in_order(value: Any) -> bool:
            kinds = {type(value), type(operand)}
            try:
                if datetime in kinds:
                    return bool(order(_as_time(value), _as_time(operand)))
                if str in kinds and len(kinds) > 1:
                    return bool(order(float(value), float(operand)))
                return bool(order(value, operand))
            except (TypeError, ValueError):
                return False

        return in_order

    def compile_list(self, path: str, items: Collection[Any]) -> Predicate:
        """Require an equal list. An item with operators in it is the condition for the item at its position."""
        predicates = [
            self.condition(path, item) if _has_operator(item) else self.compile_one_of(path, [item]) for item in items
        ]
        return lambda value: (
            type(value) is list and len(value) == len(predicates) and all(map(operator.call, predicates, value))
        )

    def compile_path(self, path: str) -> Callable[[Any], Any]:
        """Also lead into lists, as in `tags[0]` or `tags.0`."""
        if _WILDCARD.search(path):
            raise InvalidInputError(f"The filter's path {path!r:.60} has a wildcard. Name a field or a position.")
        steps = _BRACKETS.sub(r".\1", path).split(".")
        if not any(map(_POSITION.fullmatch, steps[1:])):
            return super().compile_path(path)
        return lambda fields: _follow(fields, steps) if (value := value_at(fields, path)) is MISSING else value

    def condition(self, path: str, wanted: Any) -> Predicate:
        return super().condition(
            path, dict(wanted) if isinstance(wanted, Mapping) and type(wanted) is not dict else wanted
        )


def matches_namespace(labels: tuple[str, ...], condition: MatchCondition) -> bool:
    """Return whether the labels have the condition's prefix or suffix, in which "*" matches any label."""
    if condition.match_type not in ("prefix", "suffix"):
        raise InvalidInputError(f"A namespace is matched by its prefix or suffix, not its {condition.match_type!r}.")
    step = 1 if condition.match_type == "prefix" else -1
    pairs = zip(condition.path[::step], labels[::step], strict=False)
    return len(labels) >= len(condition.path) and all(wanted in ("*", label) for wanted, label in pairs)


def _plain_operand(path: str, operand: Any) -> Any:
    """Convert an operand, and refuse one that no stored value can equal."""
    operand = converted(operand)
    check_operand(path, operand)
    if operand != operand:
        raise InvalidInputError(f"The filter compares {path!r:.60} with NaN, which equals nothing and has no order.")
    return operand


def _has_operator(wanted: Any) -> bool:
    if isinstance(wanted, dict):
        return any(str(name).startswith("$") or _has_operator(item) for name, item in wanted.items())
    return isinstance(wanted, list | tuple) and any(map(_has_operator, wanted))


def _as_time(value: Any) -> datetime | None:
    """Return a datetime, or the one that ISO 8601 text names. Text without a zone means UTC."""
    if type(value) is str:
        with suppress(ValueError):
            moment = datetime.fromisoformat(value)
            return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return value if type(value) is datetime else None


def _follow(value: Any, steps: list[str]) -> Any:
    for step in steps:
        if type(value) is list and _POSITION.fullmatch(step) and -len(value) <= int(step) < len(value):
            value = value[int(step)]
        else:
            value = value.get(step, MISSING) if type(value) is dict else MISSING
    return value
