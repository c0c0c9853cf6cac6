"""Turning the markup in ChatGPT's answers into plain text with Markdown links.

A mark is U+E200, a kind, arguments that each follow a U+E202, and U+E201. U+E203 and U+E204 enclose the words that a
citation supports. Older answers cite with marks such as `【3†source】`. What a mark refers to is in the message's
metadata: in `content_references` by the mark's text, and in `citations` by its position.
"""

import json
import re
from typing import Any

from eventstore.projections.entries.tool_calls import objects_in

_MARK = re.compile(
    "( ?)(\ue200[^\ue200\ue201]*\ue201"
    "|\ue200[a-z_]*(?:\ue202[^\\s\ue200-\ue206]*)*"  # An answer that was stopped may end inside a mark.
    "|【[^【】†\n]{1,40}†[^【】\n]{0,500}】)"
)
_CONTROLS = re.compile("[\ue200-\ue206]")
_MAX_LINKS = 20
_MAX_SHOWN_CHARACTERS = 4096  # A mark may repeat, and what it shows must not multiply a message's size.
_MAX_GROWTH_CHARACTERS = 1024 * 1024


def plain_text(text: str, metadata: dict[str, Any]) -> str:
    """Return the text with each mark replaced by what the reader saw there, which may be nothing."""
    if not _MARK.search(text):
        return _CONTROLS.sub("", text)
    by_text = {str(each.get("matched_text")).strip(): each for each in objects_in(metadata.get("content_references"))}
    citations = [each for each in objects_in(metadata.get("citations")) if type(each.get("start_ix")) is int]
    by_start = {each["start_ix"]: each.get("metadata") for each in citations}
    by_units = _WideCharacters(text)
    cache: dict[tuple[str, int], str] = {}
    room = len(text) + _MAX_GROWTH_CHARACTERS

    def replace(found: re.Match[str]) -> str:
        nonlocal room
        space, mark, start = found[1], found[2], found.start(2)
        reference = by_text.get(mark) or by_start.get(start) or by_start.get(by_units.position(start))
        if (key := (mark, id(reference))) not in cache:
            cache[key] = _shown(mark, reference if type(reference) is dict else {})[:_MAX_SHOWN_CHARACTERS]
        shown = cache[key]
        room -= len(shown)
        if not shown or room < 0:
            return space if text[found.end() : found.end() + 1].isalnum() else ""
        return (" " if shown.startswith("(") and start and text[start - 1] != "\n" else space) + shown

    return _CONTROLS.sub("", _MARK.sub(replace, text))


class _WideCharacters:
    """Converts rising positions in a text to UTF-16 units, in which an emoji counts twice."""

    def __init__(self, text: str) -> None:
        self._text, self._at, self._units = text, 0, 0

    def position(self, at: int) -> int:
        self._units += len(self._text[self._at : at].encode("utf-16-le", "surrogatepass")) // 2
        self._at = at
        return self._units


def _shown(mark: str, reference: dict[str, Any]) -> str:
    kind, *arguments = mark.strip("\ue200\ue201").split("\ue202")
    alt = _text(reference, "alt")
    if name := _name_in(kind, arguments):
        return name
    links = _links(reference)
    if kind in ("url", "link", "link_title", "video", "navlist") and arguments:
        address = next((each for each in arguments[1:] if each.startswith("http")), None)
        if address or len(links) == 1:
            return f"[{arguments[0]}]({address or next(iter(links))})"
        return f"{arguments[0]} {_listed(links)}".rstrip()
    if links:
        return _listed(links)
    if not alt and (file := _text(reference, "name")):
        return f"({file})"
    return alt


def _name_in(kind: str, arguments: list[str]) -> str:
    """Return the name in the mark of a place, a person or a product, whose argument is [category, name, ...]."""
    if not arguments or not (kind.endswith("entity") or kind == "product"):
        return ""
    try:
        fields = json.loads(arguments[0])
    except (ValueError, RecursionError):
        return ""
    if type(fields) is dict:
        return _text(fields, "name")
    names = [each for each in fields[:2] if type(each) is str] if type(fields) is list else []
    return names[-1] if names else ""


def _links(reference: dict[str, Any]) -> dict[str, str]:
    """Return the titles of the pages that a reference cites, by address."""
    items = objects_in(reference.get("items")) or objects_in(reference.get("fallback_items"))
    pages = [reference, *objects_in([reference.get("item")]), *items, *objects_in(reference.get("sources"))]
    pages += [page for item in items for page in objects_in(item.get("supporting_websites"))]
    links = {url: _text(page, "title") or _text(page, "attribution") for page in pages if (url := _text(page, "url"))}
    if not links and not _text(reference, "alt") and type(urls := reference.get("safe_urls")) is list:
        links = {url: "" for url in urls if type(url) is str}
    return dict(list(links.items())[:_MAX_LINKS])


def _listed(links: dict[str, str]) -> str:
    listed = ", ".join(f"[{title:.100}]({url})" if title else url for url, title in links.items())
    return f"({listed})" if listed else ""


def _text(fields: dict[str, Any], name: str) -> str:
    value = fields.get(name)
    return value.strip() if type(value) is str else ""
