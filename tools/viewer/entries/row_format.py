"""What the macros in entry_rows.html need to show an entry, beyond the entry itself."""

from eventstore import Entry
from eventstore.projections.context.cuts import Matcher
from eventstore.tools.viewer.entries.filters import Chip, FilterBox, chips_of
from eventstore.tools.viewer.entries.highlight import Field, Run, excerpt_fields, mark_matches
from eventstore.tools.viewer.text import entry_text

_PREVIEW_CHARACTERS, _HIT_CHARACTERS = 280, 400


class RowFormat:
    """Formats the rows of one page, which has a metadata filter and, for a search, a `matcher` of what to mark."""

    def __init__(self, where: str | None = None, matcher: Matcher | None = None) -> None:
        self.filter = FilterBox(where)
        self._matcher = matcher
        self._length = _HIT_CHARACTERS if matcher else _PREVIEW_CHARACTERS

    def text(self, entry: Entry) -> list[Run]:
        return mark_matches(entry_text(entry), self._matcher, self._length)

    def fields(self, entry: Entry) -> list[Field] | None:
        return excerpt_fields(entry, self._matcher, self._length)

    def chips(self, entry: Entry) -> list[Chip]:
        return chips_of(entry)
