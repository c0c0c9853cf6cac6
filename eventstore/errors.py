"""Every error that eventstore raises. There is a subclass wherever a caller would act differently."""


class EventStoreError(Exception):
    """The base class of all errors that eventstore raises."""


class InvalidInputError(EventStoreError, ValueError):
    """A value, name, point or file is not valid. Nothing was written."""


class ConflictError(EventStoreError):
    """An `expect` did not hold, or an idempotency key or tag is taken. Nothing was written."""


class NotFoundError(EventStoreError, LookupError):
    """A write needs an entry that does not exist. Nothing was written."""


class IntegrityError(EventStoreError):
    """Stored data is damaged or missing. `seq` is the first damaged event, or None if no event can be named.

    `problem` is the message without its `advice` on what to do.
    """

    def __init__(self, message: str, seq: int | None = None, *, advice: str = "") -> None:
        super().__init__(f"{message} {advice}" if advice else message)
        self.seq, self.problem, self.advice = seq, message, advice


class NotAStoreError(EventStoreError):
    """The path does not hold a store."""


class NewerFormatError(EventStoreError):
    """A later release wrote this store or event."""


class ReadOnlyError(EventStoreError):
    """The store was opened read-only, or its role forbids appends."""


class NotAWriterError(ReadOnlyError):
    """The namespace has a list of allowed writers, and the actor is not on it. Nothing was written."""


class ForbiddenError(EventStoreError):
    """A call would reach outside the namespaces or the rights to which it is confined. Nothing was written."""


class ClosedError(EventStoreError):
    """The store, or the batch, was used after it was closed."""


class StorageError(EventStoreError):
    """An operating system call failed: for example, the disk is full, or a permission is missing."""


class LockTimeoutError(StorageError):
    """Another writer held the store for longer than `lock_timeout_seconds`. Nothing was written."""

    def __init__(self, message: str | None = None) -> None:
        super().__init__(
            message
            or "Timed out waiting for the store's writer lock, so nothing was written. "
            "Look for a stopped or stuck process that has the store open, or try again."
        )


class UnavailableError(StorageError):
    """A shared log's database cannot be reached. Nothing was written."""


class InDoubtError(StorageError):
    """The connection to the database was lost during a commit, so it is not known whether the write took effect."""

    def __init__(self, message: str | None = None) -> None:
        super().__init__(
            message
            or "The database went away during the commit, and the write is either there whole or not at all. Read to "
            "find out which, or repeat it with the same idempotency key."
        )


class MissingExtraError(EventStoreError, ImportError):
    """A feature needs packages that the base install leaves out. The message names the extra that has them."""
