"""The Markdown export. Stored text is escaped, so it cannot become markup, a link or HTML."""

import re
from collections.abc import Iterator

from eventstore.tools.formats.readable.collect import rows_of
from eventstore.tools.formats.readable.rows import Row
from eventstore.tools.formats.readable.text import printable, time_text
from eventstore.tools.formats.subtree import Subtree

_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
_HTML = re.compile(r"[<>]|&(?=#?\w+;)")
_MARKUP = re.compile(r"[\\`*\[\]|~$#{]|(?<![^\W_])_|_(?![^\W_])")  # An underscore inside a word does nothing.
_LINE_START = re.compile(r"^(?=[-+=:])|^\d+(?=[.)](?:\s|$))")  # where a list, a rule or a table would begin
_NO_BREAK_SPACE = "\u00a0"


def to_markdown(subtree: Subtree, history: bool) -> Iterator[bytes]:
    root = subtree.root
    scope = "with every earlier version and deletion" if history else "without earlier versions or what was deleted"
    yield f"# Data of {_inline(root.namespace)}\n\nAs of {time_text(root.point.time)}, {scope}.\n".encode()
    namespace = section = None
    for row in rows_of(subtree, history):
        if row.namespace != namespace:
            yield f"\n## {_inline(row.namespace)}\n".encode()
        if (row.namespace, row.section) != (namespace, section):
            yield f"\n### {_inline(row.section)}\n".encode()
        namespace, section = row.namespace, row.section
        yield _paragraph(row).encode()
    if namespace is None:
        yield b"\nThere is nothing to show.\n"
    if losses := subtree.losses():
        yield ("\n## Not in this file\n\n" + "".join(f"- {_inline(loss)}\n" for loss in losses)).encode()


def _paragraph(row: Row) -> str:
    labelled = {"by": row.actor, "run": row.run, "reason:": row.reason, "no.": row.seq}
    remarks = [time_text(row.time), *row.details, *(f"{label} {value}" for label, value in labelled.items() if value)]
    heading = f"\n**{_inline(row.name) or '(blank)'}** · {' · '.join(map(_inline, remarks))}\n"
    lines = map(_line, printable(row.text).split("\n"))
    return heading + ("\n> " + "  \n> ".join(lines) + "\n" if row.text else "")


def _inline(text: str) -> str:
    return _escaped(" ".join(printable(text).split()))


def _line(text: str) -> str:
    """Escape one line. Leading spaces would make it a code block, so they become no-break spaces."""
    text = text.expandtabs(4)
    bare = text.lstrip(" ")
    return _NO_BREAK_SPACE * (len(text) - len(bare)) + _LINE_START.sub(r"\g<0>\\", _escaped(bare), count=1)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _HTML.sub(lambda match: _ENTITIES[match[0]], text))
