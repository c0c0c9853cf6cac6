"""Importing what only an extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager

from eventstore.errors import MissingExtraError


@contextmanager
def needing(extra: str, feature: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            f"{feature} needs an extra ({error}). Install eventstore-memory[{extra}]: in a clone, "
            f"pip install '.[{extra}]'."
        ) from error
