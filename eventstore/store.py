"""`EventStore`: the log, as users hold it."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from eventstore import lookups, points, records, streams
from eventstore.backends.base import BACKUP, Backend, Reader
from eventstore.backends.folder import open_folder
from eventstore.bookkeeping import Asker
from eventstore.drafts import Expectations, check_expectations, draft_event, draft_events
from eventstore.errors import ConflictError, InvalidInputError
from eventstore.events import Causes, Event, HasSeq, Head, NewEvent
from eventstore.log import Log
from eventstore.names import RESERVED_NAMESPACE_PREFIX, check_namespace, is_under
from eventstore.points import TAG_NAMESPACE, TAG_TYPE, At, Point
from eventstore.progress import Progress
from eventstore.queries import Pause, Query, sleeping
from eventstore.seals import Secret
from eventstore.times import from_us, make_clock
from eventstore.urls import Url, is_url, looks_remote

if TYPE_CHECKING:  # These are imported where they are used, so that a program that only reads starts fast.
    from eventstore.copies.backups import Backup
    from eventstore.erasure import Erasure
    from eventstore.postgres.address import Address
    from eventstore.usage import Info
    from eventstore.witness import Witness

DEFAULT_LOCK_TIMEOUT_SECONDS = 30.0


class EventStore:
    """An append-only log of events, linked by a hash chain, in a folder.

    Any number of threads and processes on one host may use one store, also after a fork. The folder is created
    unless `create=False` or `readonly=True`. `clock` returns an aware datetime, and replaces the system's.
    An append waits up to `lock_timeout_seconds` for other writers. With a `secret`, every event is sealed and every
    read demands a good seal. `witness` is a file, out of reach of those who can write the store, that keeps its head.

    With a postgresql:// URL as its path, it is the log called `name` in that database, which many hosts can share.
    Each reads its own `replica`, and sees all that was acknowledged `max_lag_seconds` before: by default, just now.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        create: bool = True,
        readonly: bool = False,
        clock: Callable[[], datetime] | None = None,
        lock_timeout_seconds: float = DEFAULT_LOCK_TIMEOUT_SECONDS,
        secret: bytes | str | None = None,
        witness: str | os.PathLike[str] | None = None,
        name: str | None = None,
        replica: str | os.PathLike[str] | None = None,
        max_lag_seconds: float | None = None,
    ) -> None:
        address = address_of(path, name=name, replica=replica, max_lag_seconds=max_lag_seconds)
        folder = address.replica if address else check_path(path)
        self._path: str | None = folder
        self._address = address

        def open_backend(log: Log) -> Backend:
            if address is None:
                return open_folder(
                    folder, log, create=create and not readonly, readonly=readonly, deadline=log.deadline()
                )
            from eventstore.postgres.backend import SharedBackend

            return SharedBackend(address, log, create=create and not readonly)

        self._log = Log(
            open_backend,
            make_clock(clock),
            readonly=readonly,
            lock_timeout_seconds=lock_timeout_seconds,
            secret=secret_of(secret),
            witness=witness_of(witness, folder),
        )

    @classmethod
    def in_memory(cls, *, clock: Callable[[], datetime] | None = None) -> Self:
        """Return a store that behaves the same, but keeps nothing once it is gone."""
        from eventstore.backends.memory import MemoryBackend

        store = cls.__new__(cls)
        store._path = store._address = None
        store._log = Log(
            lambda _: MemoryBackend(),
            make_clock(clock),
            readonly=False,
            lock_timeout_seconds=DEFAULT_LOCK_TIMEOUT_SECONDS,
        )
        return store

    @property
    def path(self) -> str | None:
        """The folder, or None for a store in memory. Of a shared log, it is this host's replica."""
        return self._path

    @property
    def url(self) -> str | None:
        """The URL of a shared log, without its password, or None for any other store."""
        return self._address.url if self._address else None

    @property
    def log_id(self) -> str:
        """The random id that this log got when it was created."""
        return self._log.backend.log_id

    @property
    def head(self) -> Head:
        last = self._log.refresh().read(lookups.last_event)
        return Head(last.seq, last.hash) if last else records.EMPTY

    def append(
        self,
        events: Iterable[NewEvent],
        *,
        expect: Expectations | None = None,
        idempotency_key: str | None = None,
    ) -> list[Event]:
        """Append events as one batch, all or none. When this returns, they survive a kill or a power cut.

        `expect` maps (namespace, key) to that key's last seq, or 0 for none; with None as the key, to the last
        seq in and below the namespace. If one differs, this raises ConflictError. An `idempotency_key` belongs
        to the first event's namespace, and is checked first: a retry returns the first result, and the same key
        with other content is a conflict.
        """
        drafts = draft_events(events)
        expect = None if expect is None else check_expectations(expect)
        return self._log.append(drafts, expect=expect, idempotency_key=idempotency_key)

    def read(
        self,
        after: At = 0,
        until: At | None = None,
        namespace: str | None = None,
        reverse: bool = False,
        *,
        key: str | None = None,
        type: str | None = None,
        actor: str | None = None,
        run: str | None = None,
        placeholders: bool = False,
    ) -> Iterator[Event]:
        """Yield the events after one point, up to and with another: by default, the head at this call.

        `namespace` is a prefix unless `key` is given. Those two use an index; the other filters read through
        what is left. A damaged event raises IntegrityError when it is reached. Erased and lost events are left
        out, unless a read without filters asks for `placeholders`.
        """
        query = Query(namespace, key, type, actor, run)
        last = self._log.seq(until)
        first = self._log.read(points.resolve_seq, after, self._log.clock)
        return query.read(self._log, first, last, reverse=reverse, placeholders=placeholders)

    def follow(
        self,
        after: At = 0,
        *,
        namespace: str | None = None,
        key: str | None = None,
        type: str | None = None,
        actor: str | None = None,
        run: str | None = None,
        timeout_seconds: float | None = None,
    ) -> Iterator[Event]:
        """Like `read`, then wait for new events, until the store is closed or none came for `timeout_seconds`."""
        return sleeping(self._watch(Query(namespace, key, type, actor, run), after, timeout_seconds))

    def afollow(
        self,
        after: At = 0,
        *,
        namespace: str | None = None,
        key: str | None = None,
        type: str | None = None,
        actor: str | None = None,
        run: str | None = None,
        timeout_seconds: float | None = None,
    ) -> AsyncIterator[Event]:
        """`follow` for asyncio. It holds no thread while it waits."""
        from eventstore.waiting import awaiting  # asyncio is slow to import

        query = Query(namespace, key, type, actor, run)
        return awaiting(lambda: self._watch(query, after, timeout_seconds))

    def point(self, at: At | None = None) -> Point:
        """Pin a seq, a time or a tag's name (by default, now), so that several reads can share one point."""
        return self._log.point(at)

    def tag(
        self,
        name: str,
        at: At | None = None,
        *,
        actor: str | None = None,
        run: str | None = None,
        reason: str | None = None,
        causes: Causes = (),
    ) -> Point:
        """Name a point (by default, now) for good. A seq inside a batch moves on to the batch's end."""
        points.check_tag_name(name)
        self._log.refresh(at_once=True)
        if isinstance(at, Point):
            self._log.point(at.time)  # Anyone can make a Point, and a tag is for good: this refuses the future.
        point = self._log.read(points.end_of_batch, self._log.point(at))

        def name_is_free(reader: Reader, _: int) -> bool:
            if lookups.last_seq_of(reader, TAG_NAMESPACE, name):
                seq = points.resolve(reader, name, self._log.clock).seq
                raise ConflictError(f"The tag {name!r} already names point {seq}, and tags never move.")
            return True

        tag = NewEvent(
            type=TAG_TYPE,
            namespace=TAG_NAMESPACE,
            key=name,
            data=points.point_data(point),
            actor=actor,
            run=run,
            reason=reason,
            causes=causes,
        )
        self._log.append([draft_event(tag)], guard=name_is_free)
        return point

    def tags(self) -> dict[str, Point]:
        """Return every tag's point, in the order in which they were made."""
        return {str(tag.key): points.point_of(tag.data) for tag in self.read(namespace=TAG_NAMESPACE)}

    def namespaces(self, namespace: str | None = None, *, at: At | None = None) -> list[str]:
        """Return the sorted namespaces that had events at a point: all, or those under a prefix."""
        prefix = None if namespace is None else check_namespace(namespace)
        found = streams.namespaces(self._log, self._log.seq(at))
        return sorted(
            name
            for name in found
            if (is_under(name, prefix) if prefix else not name.startswith(RESERVED_NAMESPACE_PREFIX))
        )

    def info(self, *, progress: Progress | None = None) -> "Info":
        """Describe the store, with events and bytes by namespace and by type. It reads the whole log."""
        from eventstore.usage import survey

        return survey(self._log, self._path, self.url, progress)

    def erase(
        self,
        namespace: str,
        key: str | None = None,
        *,
        derived: bool = False,
        purge: bool = True,
        dry_run: bool = False,
        actor: str | None = None,
        run: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> "Erasure":
        """Erase, for good, a namespace and all below it, or one key, and the events that copy from them.

        `derived` also takes the keys that came from them by their causes. The chain still verifies. Without `purge`,
        the bytes stay in the store's files until `purge()` is called.
        """
        from eventstore.erasure import ByName, erase

        selection = ByName(check_namespace(namespace), key, derived)
        return erase(self._log, selection, Asker(actor, run, reason), purging=purge, dry_run=dry_run, progress=progress)

    def purge(self, *, progress: Progress | None = None) -> bool:
        """Rid the store's files of erased bytes, by writing a fresh volume, and say whether they had any."""
        from eventstore.copies.renewal import purge

        return purge(self._log, progress)

    def seal(
        self,
        secret: bytes | str,
        *,
        actor: str | None = None,
        run: str | None = None,
        reason: str | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Verify the store, and then seal every event with a first secret or a new one. Other openings need it too."""
        from eventstore.copies.renewal import seal

        seal(self._log, Secret(secret), Asker(actor, run, reason), progress)

    def backup(self, path: str | os.PathLike[str], *, progress: Progress | None = None) -> "Backup":
        """Make a backup in a folder or at a URL, or bring one up to date, erasures included, while others write."""
        from eventstore.copies.backups import back_up, open_backup_folder

        if (address := address_of(path)) is None:
            folder = check_outside(path, self._path, "A backup")
            return back_up(self._log, folder, partial(open_backup_folder, folder, self.log_id), progress)
        from eventstore.postgres.backend import SharedBackend

        target = partial(SharedBackend, address, create=True, log_id=self.log_id, role=BACKUP)
        return back_up(self._log, address.url, target, progress)

    def fork(
        self, path: str | os.PathLike[str], at: At | None = None, *, progress: Progress | None = None
    ) -> "EventStore":
        """Make and open a separate store with the history up to a point. It has this clock and secret, and a new id."""
        from eventstore.copies.backups import fork

        folder, log = check_outside(path, self._path, "A fork"), self._log
        fork(log, folder, at, progress)
        return EventStore(
            folder, clock=lambda: from_us(log.clock()), secret=log.secret.material if log.secret else None
        )

    def checkpoint(
        self, at: At | None = None, *, signing_key: str | None = None, progress: Progress | None = None
    ) -> str:
        """Return a statement of the log's size and Merkle root, to keep elsewhere. The first call reads the log."""
        from eventstore.proofs.proofs import checkpoint_at

        return checkpoint_at(self._log, at, signing_key, progress)

    def prove(
        self,
        event: int | HasSeq | None = None,
        *,
        since: str | None = None,
        checkpoint: str | None = None,
        with_event: bool = False,
    ) -> str:
        """Return a proof that an event is in the log, or that the log has only grown `since` an earlier checkpoint.

        It proves that of the log as `checkpoint` states it: by default, an unsigned one of now. `with_event` puts the
        event's content into the proof, and not only its hash.
        """
        from eventstore.proofs.proofs import prove

        return prove(self._log, event, since, self.checkpoint() if checkpoint is None else checkpoint, with_event)

    def close(self) -> None:
        self._log.close()

    def _watch(self, query: Query, after: At, timeout_seconds: float | None) -> Iterator[Event | Pause]:
        return query.watch(self._log, self._log.seq(after), timeout_seconds, lambda event: (event,))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"EventStore({self.url or self._path!r})" if self._path else "EventStore.in_memory()"


def log_of(store: EventStore) -> Log:
    """Give our own projections the log behind a store."""
    if not isinstance(store, EventStore):
        raise InvalidInputError(f"Expected an EventStore, not {type(store).__name__}. Open one: EventStore(path).")
    return store._log


def check_path(path: str | os.PathLike[str]) -> str:
    """Return a store's path in a form that outlives a change of the working directory."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fsdecode(path):
        raise InvalidInputError(f"{path!r} is not a path.")
    if looks_remote(os.fsdecode(path)):
        raise InvalidInputError(
            "This takes a path on this machine, not a URL. A store's URL is a str that begins with postgresql://."
        )
    return os.path.realpath(os.path.expanduser(os.fsdecode(path)))


def address_of(where: object, **settings: Any) -> "Address | None":
    """Return where a shared log is, given its URL or an opening of it, or None for any other store."""
    if isinstance(where, EventStore):
        return where._address
    if not is_url(where):
        if given := [name for name in ("name", "replica") if settings.get(name) is not None]:
            raise InvalidInputError(f"{given[0]} is for a store at a postgresql:// URL.")
        return None
    from eventstore.postgres.address import Address

    return Address(Url(str(where), **settings))


def check_outside(path: str | os.PathLike[str], folder: str | None, what: str) -> str:
    other = check_path(path)
    if folder is not None and os.path.commonpath((other, folder)) == folder:
        raise InvalidInputError(f"{what} must be outside the store's own folder.")
    return other


def secret_of(secret: bytes | str | None) -> Secret | None:
    return None if secret is None else Secret(secret)


def witness_of(path: str | os.PathLike[str] | None, folder: str) -> "Witness | None":
    if path is None:
        return None
    from eventstore.witness import Witness

    return Witness(check_outside(path, folder, "A witness"))
