"""The backend of a shared log. Reads go to the replica, and writes through the database."""

import math
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from eventstore.backends.base import PRIMARY, Arguments, Caches, Reader, T, Table, Writer
from eventstore.backends.creation import has_store
from eventstore.backends.files import refusals
from eventstore.errors import IntegrityError, NotAStoreError, UnavailableError
from eventstore.log import Log
from eventstore.postgres import replica, rewriting, schema
from eventstore.postgres.address import Address
from eventstore.postgres.connections import Connection
from eventstore.postgres.following import Follower
from eventstore.postgres.listening import listener_for
from eventstore.postgres.remote import Remote
from eventstore.postgres.writing import Write


class _Unfit(Exception):
    """The replica is in the middle of catching up with an erasure."""


class SharedBackend:
    """Each opening has its own, since what may enter the replica depends on its secret.

    With `create`, a log that is missing is made, with `log_id` and `role`. With `suspect`, it does not catch up.
    """

    def __init__(
        self,
        address: Address,
        log: Log,
        *,
        create: bool,
        log_id: str | None = None,
        role: str = PRIMARY,
        suspect: bool = False,
    ) -> None:
        self.address = address
        self.folder = address.replica
        self._log: Log = weakref.proxy(log)
        listener = listener_for(address.parameters)
        with refusals(f"open the replica at {self.folder}"):
            is_known = has_store(self.folder)
        find = partial(find_remote, address, is_known, (log_id, role) if create else None)
        stated = None if is_known else listener.database.run(lambda each: find(each).state(each, 0)).log_id
        self._replica = replica.open_replica(self.folder, stated, self, log.deadline())
        self.follower = Follower(self._log, self._replica, listener, find, address.max_lag_seconds)
        try:
            if not suspect:
                self.follower.refresh(at_once=True)
        except BaseException as error:
            if not (isinstance(error, UnavailableError) and address.max_lag_seconds == math.inf):
                self.release(log)
                raise

    @property
    def log_id(self) -> str:
        return self._replica.log_id

    @property
    def role(self) -> str:
        self.follower.refresh()
        return self.follower.state.role if self.follower.state else self._replica.role

    @property
    def caches(self) -> Caches:
        return self._replica.caches

    def read(self, work: Callable[[Reader, *Arguments], T], /, *arguments: *Arguments) -> T:
        def if_fit(reader: Reader) -> T:
            if reader.get(replica.AWAITED_KEY):
                raise _Unfit
            return work(reader, *arguments)

        while True:
            try:
                return self._replica.read(if_fit)
            except _Unfit:
                pass
            self.follower.refresh(at_once=True)

    def write(self, work: Callable[[Writer], T], deadline: float, role: str = PRIMARY) -> T:
        return Write(self.follower, work, role).run(deadline, self._log.lock_timeout_seconds)

    def renew(self, fill: Callable[[Table, bool], None], deadline: Callable[[], float]) -> None:
        """This is for the replica alone."""
        self._replica.renew(fill, deadline)

    def drop_leftovers(self, deadline: float) -> bool:
        self.follower.finish_purging()
        return self._replica.drop_leftovers(deadline)

    def kept_by_repairs(self) -> list[str]:
        return self._replica.kept_by_repairs()

    def release(self, user: object) -> None:
        self.follower.close()
        self._replica.release(self)

    def refresh(self, *, at_once: bool = False) -> None:
        self.follower.refresh(at_once=at_once)

    def news(self) -> Future[None]:
        return self.follower.news()

    def purge_database(self) -> bool:
        work = partial(rewriting.purge_table, remote=self.follower.remote, deadline=self._log.deadline)
        return self.follower.database.run(work)

    def renew_everywhere(self, fill: Callable[[Table, bool], None]) -> None:
        rewriting.renew_both(self.follower, fill, self._log.deadline)


def find_remote(address: Address, is_known: bool, new: tuple[str | None, str] | None, connection: Connection) -> Remote:
    """A log of which this host has a replica is never made anew: that would hide its loss."""
    if (number := schema.find_log(connection, address.name)) is not None:
        return Remote(number)
    if is_known:
        raise IntegrityError(
            f"There is no log {address.name!r} in the database, but this host has a replica of one at "
            f"{address.replica}. If the log was dropped on purpose, delete that folder."
        )
    if new is None:
        raise NotAStoreError(f"There is no store at {address}: the database has no log {address.name!r}.")
    return Remote(schema.create_log(connection, address.name, *new))
