"""Cuts the result of a graph read into pages of bounded size: first its entities, and then its relations.

A cursor names the next item by the seq that created it, so writes between two pages make no other item repeat or go
missing. An entity that is larger than a page continues on the next, and starts again if it was changed meanwhile.
"""

import json
import re
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

from eventstore import InvalidInputError
from eventstore.tools.formats.mcp_graph import Entity, Relation
from eventstore.tools.mcp.graph_index import Stored

MAX_PAGE_CHARACTERS = 50_000

# What the indented JSON of a result adds to each entity or relation, and to each observation.
_ITEM_CHARACTERS, _OBSERVATION_CHARACTERS = 90, 10
_MAX_ESCAPE_CHARACTERS = len(r"\u0000")
_CURSOR = re.compile(r"([er])([0-9]{1,19})(?:-([0-9]{1,19})-([0-9]{1,19})-([0-9]{1,19}))?")

Finder = Callable[[int], Iterable[Stored]]  # yields the items of a result that were created at a seq or later


# A docstring here would become part of the tools' output schema.
class GraphPage(msgspec.Struct, omit_defaults=True, rename="camel"):
    entities: list[Entity]
    relations: list[Relation]
    next_cursor: Annotated[str | None, Meta(description="If there is more: the cursor of the next page.")] = None
    note: Annotated[str | None, Meta(description="What was left out, and how to get it.")] = None


class _Cursor(NamedTuple):
    """Where a page starts. Within an entity, that is in its version `seq`, at a character of an observation."""

    is_relation: bool = False
    created: int = 0
    seq: int = 0
    observation: int = 0
    character: int = 0

    @classmethod
    def parse(cls, text: str | None) -> "_Cursor":
        if not text:
            return cls()
        if not (match := _CURSOR.fullmatch(text)):
            raise InvalidInputError(f"{text!r:.40} is not a cursor. Pass a result's nextCursor, or none to start over.")
        return cls(match[1] == "r", *map(int, match.groups("0")[1:]))

    def __str__(self) -> str:
        within = f"-{self.seq}-{self.observation}-{self.character}" if self.seq else ""
        return f"{'r' if self.is_relation else 'e'}{self.created}{within}"


def take_page(entities: Finder, relations: Finder, cursor: str | None) -> tuple[GraphPage, list[Stored]]:
    """Return the page at a cursor, and the items that are on it."""
    start = _Cursor.parse(cursor)
    found = relations(start.created) if start.is_relation else chain(entities(start.created), relations(0))
    page, shown, room = GraphPage([], []), list[Stored](), MAX_PAGE_CHARACTERS
    for stored in found:
        item, rest = stored.item, None
        here = start if stored.seq == start.seq else _Cursor(isinstance(item, Relation), stored.created)
        if isinstance(item, Entity):
            item, size, rest = _part_of(item, here._replace(seq=stored.seq))
        else:
            size = _ITEM_CHARACTERS + sum(map(_size, (item.source, item.target, item.relation_type)))
        if shown and (rest or size > room):
            return _continued(page, here), shown
        shown.append(stored)
        page.entities.append(item) if isinstance(item, Entity) else page.relations.append(item)
        if rest:
            return _continued(page, rest), shown
        room -= size
    return page, shown


def _part_of(entity: Entity, start: _Cursor) -> tuple[Entity, int, _Cursor | None]:
    """Return as much of an entity as fits on a page of its own, the size of that, and where any rest begins."""
    texts: list[str] = []
    size, rest = _ITEM_CHARACTERS + _size(entity.name) + _size(entity.entity_type), None
    for number in range(start.observation, len(entity.observations)):
        skipped = 0 if texts else start.character
        text = entity.observations[number][skipped : skipped + MAX_PAGE_CHARACTERS]
        size += _OBSERVATION_CHARACTERS + _size(text)
        if size > MAX_PAGE_CHARACTERS and texts:
            rest = start._replace(observation=number, character=0)
            break
        if size > MAX_PAGE_CHARACTERS:
            text = text[: max(len(text) - (size - MAX_PAGE_CHARACTERS), MAX_PAGE_CHARACTERS // _MAX_ESCAPE_CHARACTERS)]
        texts.append(text)
        if skipped + len(text) < len(entity.observations[number]):
            rest = start._replace(observation=number, character=skipped + len(text))
            break
    return msgspec.structs.replace(entity, observations=texts), size, rest


def _continued(page: GraphPage, rest: _Cursor) -> GraphPage:
    if rest.character:
        missing = "The last observation is cut, and continues on the next page."
    elif rest.observation:
        missing = "The last entity has more observations."
    else:
        missing = (
            "There are more relations." if rest.is_relation else "There are more entities, and then any relations."
        )
    note = f'{missing} Call again with the same arguments and cursor="{rest}".'
    return GraphPage(page.entities, page.relations, str(rest), note)


def _size(text: str) -> int:
    return len(json.dumps(text, ensure_ascii=False))
