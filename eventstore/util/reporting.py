"""Progress callbacks and logged warnings."""

from collections.abc import Callable

Progress = Callable[[int, int], None]  # called with the amount done and the total


def warn(message: str, *arguments: object, exc_info: bool = False) -> None:
    """Log a problem that does not fail the call, on the logger named "eventstore"."""
    import logging  # slow to import, and seldom needed

    logging.getLogger("eventstore").warning(message, *arguments, exc_info=exc_info, stacklevel=2)
