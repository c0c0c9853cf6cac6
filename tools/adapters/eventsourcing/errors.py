"""Our errors as the library's, which are those that its users catch."""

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
def translated() -> Iterator[None]:
    """Our IntegrityError means damage, and becomes a DatabaseError: the library's means a conflict, and is retried."""
    try:
        yield
    except errors.EventStoreError as error:
        kinds = (theirs for ours, theirs in _TRANSLATIONS.items() if isinstance(error, ours))
        raise next(kinds, persistence.DatabaseError)(str(error)) from error
