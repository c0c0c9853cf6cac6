"""Reads two things that are private to the SDK: which call of the runner is under way, and which spans are open.

Nothing public tells either to a tool while tracing is off. If a release lacks one, less is known and nothing fails.
"""

from contextvars import ContextVar
from typing import Any

from agents import Span, get_current_span

_current_run: ContextVar[Any]
try:
    from agents.run_internal.agent_tool_configuration import _current_run
except ImportError:
    _current_run = ContextVar("eventstore_unknown_run", default=None)


def current_marker() -> object | None:
    """Return the object that the runner keeps for one call of it, from before it reads the history to its end."""
    marker: object | None = _current_run.get(None)
    return marker


def is_open(marker: object | None) -> bool:
    return not getattr(marker, "closed", True)


def open_spans() -> list[Span[Any]]:
    """Return the current span and those around it, innermost first."""
    spans: list[Span[Any]] = []
    span: object = get_current_span()
    while isinstance(span, Span) and span not in spans:
        spans.append(span)
        span = getattr(getattr(span, "_prev_span_token", None), "old_value", None)
    return spans
