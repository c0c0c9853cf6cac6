"""Counts with their nouns, for the messages of the commands and other tools."""


def count(number: int, noun: str, plural: str | None = None) -> str:
    """Return a number with its noun, such as "1 event" or "1,200 events"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def entries(number: int) -> str:
    return count(number, "entry", "entries")
