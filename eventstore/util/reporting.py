"""Progress callbacks and log messages. A message holds counts and seqs, and never a name or stored text."""

from collections.abc import Callable

Progress = Callable[[int, int], None]  # called with the amount done and the total


def warn(message: str, *arguments: object, exc_info: bool = False) -> None:
    """Log a problem that does not fail the call, on the logger named "eventstore"."""
    import logging  # slow to import, and seldom needed

    logging.getLogger("eventstore").warning(message, *arguments, exc_info=exc_info, stacklevel=2)


def inform(message: str, *arguments: object) -> None:
    """Log an operation that an operator would want on record, at the level INFO."""
    import logging

    logging.getLogger("eventstore").info(message, *arguments, stacklevel=2)
