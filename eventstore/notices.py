"""Warnings, for what went wrong beside a call that succeeded. They go to the logger named "eventstore"."""


def warn(message: str, *arguments: object, exc_info: bool = False) -> None:
    import logging  # slow to import, and seldom needed

    logging.getLogger("eventstore").warning(message, *arguments, exc_info=exc_info, stacklevel=2)
