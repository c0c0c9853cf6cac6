"""Renders the Jinja templates. An undefined name in a template is an error.

All values are HTML-escaped, and characters that would hide or reorder text are shown as escape sequences.
"""

import re
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from eventstore.tools.present import health
from eventstore.tools.present.json_values import ACTIVE_CHARACTERS
from eventstore.tools.present.messages import speaker_name
from eventstore.tools.present.times import time_of_day, time_text
from eventstore.tools.present.wording import count, entries
from eventstore.tools.viewer import text
from eventstore.tools.viewer.entries import highlight
from eventstore.tools.viewer.event_reader import WRITE_TYPES, Gap

_STYLESHEETS = ("viewer", "entries", "conversations", "lineage", "events", "health", "report")
_ACTIVE = re.compile(f"\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff{ACTIVE_CHARACTERS}]")


def render(template: str, /, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(values)


def load_templates() -> None:
    """Compile all templates in advance, since that takes longer than rendering any page."""
    for name in _TEMPLATES.list_templates():
        _TEMPLATES.get_template(name)


@cache
def stylesheet() -> str:
    """Return all the style rules as one text, the general ones first."""
    static = files(str(__package__)) / "static"
    return "\n".join((static / f"{name}.css").read_text("utf-8") for name in _STYLESHEETS)


def _escape_controls(value: object) -> object:
    return _ACTIVE.sub(lambda match: match[0].encode("unicode_escape").decode(), value) if type(value) is str else value


_TEMPLATES = Environment(
    loader=PackageLoader(str(__package__)),
    autoescape=True,
    finalize=_escape_controls,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(health_wording=health, diff_entries=highlight.diff_entries, WRITE_TYPES=WRITE_TYPES)
_TEMPLATES.tests.update(gap=lambda row: isinstance(row, Gap))
_TEMPLATES.filters.update(
    number=lambda number: f"{number:,}",
    percent=lambda share: f"{100 * share:.3f}%",
    counted=count,
    entries=entries,
    datetime=time_text,
    time_of_day=time_of_day,
    speaker=speaker_name,
    text=text.value_text,
    entry_text=text.entry_text,
    event_summary=text.event_summary,
    shorten=text.shorten,
)
