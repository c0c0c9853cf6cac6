"""What an imported file said of itself. An event keeps it, so that an export can say the same."""

from typing import Any

from eventstore.events import Event
from eventstore.projections.memory import marks
from eventstore.projections.memory.reading import Reading


def last_header(reading: Reading, format: str, **fields: object) -> Event | None:
    """Return the last of a format that has these fields too."""
    wanted = {"format": format, **fields}.items()
    return next((event for event in reading.marks(marks.HEADER, reverse=True) if wanted <= event.data.items()), None)


def has_header(reading: Reading, header: dict[str, Any]) -> bool:
    return any(event.data == header for event in reading.marks(marks.HEADER))
