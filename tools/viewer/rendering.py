"""From templates to HTML. Everything is escaped, and a character that would hide or reorder text is spelled out."""

import re
from datetime import datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from eventstore.tools import health_wording
from eventstore.tools.json_values import ACTIVE_CHARACTERS
from eventstore.tools.viewer import highlights, words
from eventstore.tools.viewer.reading import WRITES, Gap
from eventstore.tools.wording import count, entries

_ACTIVE = re.compile(f"\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff{ACTIVE_CHARACTERS}]")


def render(template: str, /, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(values)


def load_templates() -> None:
    """Compiling them takes longer than any page does."""
    for name in _TEMPLATES.list_templates():
        _TEMPLATES.get_template(name)


def _visible(value: object) -> object:
    return _ACTIVE.sub(lambda match: match[0].encode("unicode_escape").decode(), value) if type(value) is str else value


def _moment(time: datetime) -> str:
    return time.isoformat(" ", "seconds").removesuffix("+00:00")


_TEMPLATES = Environment(
    loader=PackageLoader(str(__package__)),
    autoescape=True,
    finalize=_visible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(health_wording=health_wording, difference=highlights.difference, WRITES=WRITES)
_TEMPLATES.tests.update(gap=lambda row: isinstance(row, Gap))
_TEMPLATES.filters.update(
    number=lambda number: f"{number:,}",
    percent=lambda share: f"{100 * share:.3f}%",
    counted=count,
    entries=entries,
    moment=_moment,
    text=words.text_of,
    said=words.said,
    gist=words.gist,
    cut=words.cut,
    marked=highlights.marked,
)
