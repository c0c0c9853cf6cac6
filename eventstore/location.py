"""Where a store is: validating paths and URLs, and opening the backend that they name."""

import os
from typing import TYPE_CHECKING, Any

from eventstore.errors import InvalidInputError
from eventstore.log.log import Log
from eventstore.storage.kv import Backend
from eventstore.storage.lmdb.backend import open_folder
from eventstore.util.urls import Url, is_url, looks_remote

if TYPE_CHECKING:  # These are imported where they are used, so that a program that only reads starts fast.
    from eventstore.log.witness import Witness
    from eventstore.postgres.address import Address


def open_backend(folder: str, address: "Address | None", create: bool, log: Log) -> Backend:
    """Open, for one handle, the shared log at `address` or, without one, the store in `folder`."""
    if address is None:
        return open_folder(folder, log, create=create, readonly=log.readonly, deadline=log.deadline())
    from eventstore.postgres.backend import PostgresBackend

    return PostgresBackend(address, log, create=create)


def parse_address(where: object, **settings: Any) -> "Address | None":
    """Return the address in a shared log's URL, or None if `where` is not a URL."""
    if not is_url(where):
        if given := [name for name in ("name", "replica") if settings.get(name) is not None]:
            raise InvalidInputError(f"{given[0]} is for a store at a postgresql:// URL.")
        return None
    from eventstore.postgres.address import Address

    return Address(Url(str(where), **settings))


def check_path(path: str | os.PathLike[str]) -> str:
    """Validate a path and return it in absolute form, so that it survives a change of the working directory."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fsdecode(path):
        raise InvalidInputError(f"{path!r} is not a path.")
    if looks_remote(os.fsdecode(path)):
        raise InvalidInputError(
            "This takes a path on this machine, not a URL. A store's URL is a str that begins with postgresql://."
        )
    return os.path.realpath(os.path.expanduser(os.fsdecode(path)))


def check_outside(path: str | os.PathLike[str], folder: str | None, what: str) -> str:
    """Like `check_path`, but reject a path inside the store's `folder`. `what` names it in the error."""
    other = check_path(path)
    if folder is not None and os.path.commonpath((other, folder)) == folder:
        raise InvalidInputError(f"{what} must be outside the store's own folder.")
    return other


def witness_of(path: str | os.PathLike[str] | None, folder: str) -> "Witness | None":
    if path is None:
        return None
    from eventstore.log.witness import Witness

    return Witness(check_outside(path, folder, "A witness"))
