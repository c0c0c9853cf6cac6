"""The words of an index, for the searches that need more than a look-up: prefixes, compounds and spellings."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

from eventstore.projections.search.folding import HEBREW

VOWEL_LETTERS = "\u05d5\u05d9"  # Hebrew's vav and yod

_WITHOUT_VOWEL_LETTERS = str.maketrans("", "", VOWEL_LETTERS)


class Vocabulary:
    """The keys of some dicts that only grow. Its tables are made when a query first needs them, and never saved."""

    def __init__(self, *sources: dict[str, Any]) -> None:
        self._sources = sources
        self._lines, self._in_lines = "\n", [0] * len(sources)
        self._hebrew, self._in_hebrew = defaultdict[str, list[str]](list), [0] * len(sources)

    def __contains__(self, word: str) -> bool:
        return any(word in source for source in self._sources)

    def containing(self, part: str, *, at_start: bool = False) -> Iterator[str]:
        """Yield the words that have a part."""
        if added := "\n".join(self._added(self._in_lines)):
            self._lines += f"{added}\n"
        lines, part, end = self._lines, f"\n{part}" if at_start else part, 0
        while (found := lines.find(part, end)) >= 0:
            end = lines.index("\n", found + 1)
            yield lines[lines.rindex("\n", 0, found + 1) + 1 : end]

    def with_consonants_of(self, word: str) -> list[str]:
        """Return the Hebrew words that differ from one only in their vowel letters."""
        for added in self._added(self._in_hebrew):
            if HEBREW[0] <= added[0] <= HEBREW[-1]:
                self._hebrew[added.translate(_WITHOUT_VOWEL_LETTERS)].append(added)
        return self._hebrew.get(word.translate(_WITHOUT_VOWEL_LETTERS), [])

    def _added(self, seen: list[int]) -> Iterator[str]:
        for number, source in enumerate(self._sources):
            yield from islice(reversed(source), len(source) - seen[number])
            seen[number] = len(source)
