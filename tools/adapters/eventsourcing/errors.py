"""Translates this package's errors into those of the eventsourcing library, which its users catch."""

from collections.abc import Iterator
from contextlib import contextmanager

from eventsourcing import persistence

from eventstore import errors

_TRANSLATIONS = {
    errors.ConflictError: persistence.IntegrityError,
    errors.InvalidInputError: persistence.DataError,
    errors.ClosedError: persistence.InterfaceError,
    errors.NotAStoreError: persistence.OperationalError,
    errors.ReadOnlyError: persistence.OperationalError,
    errors.StorageError: persistence.OperationalError,
}


@contextmanager
def translate_errors() -> Iterator[None]:
    """Re-raise an EventStoreError as the library's equivalent.

    Our IntegrityError means damage and becomes a DatabaseError. The library's IntegrityError means a conflict, which it
    retries.
    """
    try:
        yield
    except errors.EventStoreError as error:
        kinds = (theirs for ours, theirs in _TRANSLATIONS.items() if isinstance(error, ours))
        raise next(kinds, persistence.DatabaseError)(str(error)) from error
