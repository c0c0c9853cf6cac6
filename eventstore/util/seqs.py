"""Reads a seq from text, in the forms in which the command line and the viewer print one."""

import re

_SEQ = re.compile(r"\s*(?:seq\s*)?#?\s*(-?[0-9]{1,30}|[1-9][0-9]{0,2}(?:,[0-9]{3}){1,9})\s*", re.IGNORECASE)


def parse_seq(text: str) -> int | None:
    """Return the number in text such as `1234`, `1,234`, `#1234` or `Seq 1,234`, or None for any other text."""
    return int(match[1].replace(",", "")) if (match := _SEQ.fullmatch(text)) else None
