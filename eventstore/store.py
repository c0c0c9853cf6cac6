"""`EventStore`: the public interface to an event log."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from eventstore.errors import ConflictError, InvalidInputError
from eventstore.format import records
from eventstore.format.events import Causes, Event, HasSeq, Head, NewEvent
from eventstore.format.validate import RESERVED_NAMESPACE_PREFIX, check_namespace
from eventstore.location import check_outside, check_path, open_backend, parse_address, witness_of
from eventstore.log import lookups, points, scan
from eventstore.log.drafts import Expectations, check_expectations, draft_event, draft_events
from eventstore.log.follow import EventQuery, Pause, iterate_blocking
from eventstore.log.log import Log
from eventstore.log.points import TAG_NAMESPACE, TAG_TYPE, At, Point
from eventstore.log.seals import Secret
from eventstore.log.tombstones import Attribution
from eventstore.log.txn import ReadTxn
from eventstore.storage.kv import BACKUP, DEFAULT_LOCK_TIMEOUT_SECONDS
from eventstore.util.reporting import Progress
from eventstore.util.times import from_us, make_clock
from eventstore.util.urls import is_url

if TYPE_CHECKING:  # These are imported where they are used, so that a program that only reads starts fast.
    from eventstore.admin.backup import Backup
    from eventstore.admin.erase import Erasure
    from eventstore.admin.info import Info
    from eventstore.postgres.address import Address


class EventStore:
    """An append-only log of events, linked by a hash chain, in a folder.

    Any number of threads and processes on one host may use one store, also after a fork. The folder is created unless
    `create=False` or `readonly=True`. `clock` returns an aware datetime, and replaces the system clock. An append waits
    up to `lock_timeout_seconds` for other writers. With a `secret`, every event is sealed with a MAC, and every read
    checks it. `witness` is a file that records the log's head, to detect a rollback: keep it out of reach of those who
    can write to the store.

    If the path is a postgresql:// URL, the store is the log called `name` in that database, which many hosts can share.
    Each host reads from its own `replica` folder. A read sees every write that was acknowledged at least
    `max_lag_seconds` earlier: by default, every acknowledged write.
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
        address = parse_address(path, name=name, replica=replica, max_lag_seconds=max_lag_seconds)
        folder = address.replica if address else check_path(path)
        self._path: str | None = folder
        self._address = address

        self._log = Log(
            partial(open_backend, folder, address, create and not readonly),
            make_clock(clock),
            readonly=readonly,
            lock_timeout_seconds=lock_timeout_seconds,
            secret=secret_of(secret),
            witness=witness_of(witness, folder),
        )

    @classmethod
    def in_memory(cls, *, clock: Callable[[], datetime] | None = None) -> Self:
        """Return a store that behaves the same, but is held in memory and never saved."""
        from eventstore.storage.memory import MemoryBackend

        store = cls.__new__(cls)
        store._path = store._address = None
        store._log = Log(lambda _: MemoryBackend(), make_clock(clock), readonly=False)
        return store

    @property
    def path(self) -> str | None:
        """The store's folder, or this host's replica of a shared log. None for a store in memory."""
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
        """The seq and hash of the last event."""
        last = self._log.view().rows.read(lookups.last_event)
        return Head(last.seq, last.hash) if last else records.EMPTY_HEAD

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
        """Yield the events after one point, up to and including another: by default, the head at this call.

        `namespace` is a prefix unless `key` is given. Those two filters use an index; the others scan the remaining
        events. A damaged event raises IntegrityError when it is reached. Erased and lost events are left out, unless a
        read without filters asks for `placeholders`.
        """
        query = EventQuery(namespace, key, type, actor, run)
        view = self._log.view()
        first, last = view.seq(after), view.seq(until)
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
        return iterate_blocking(self._watch(EventQuery(namespace, key, type, actor, run), after, timeout_seconds))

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
        from eventstore.log.aio import iterate_async  # asyncio is slow to import

        query = EventQuery(namespace, key, type, actor, run)
        return iterate_async(lambda: self._watch(query, after, timeout_seconds))

    def point(self, at: At | None = None) -> Point:
        """Pin a seq, a time or a tag's name (by default, now), so that several reads can share one point."""
        return self._log.view().point(at)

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
        """Give a point (by default, now) a permanent name. A seq inside a batch is moved to the batch's end."""
        points.check_tag_name(name)
        self._log.view(fresh=True)
        if isinstance(at, Point):
            # Anyone can make a Point, and a tag is permanent, so reject a time in the future.
            self._log.read(points.resolve_time, at.time, self._log.clock_us, self._log.clock)
        point = self._log.read(points.end_of_batch, self._log.view().point(at))

        def name_is_free(txn: ReadTxn, _: int) -> bool:
            if txn.last_seq(TAG_NAMESPACE, name):
                seq = txn.view().point(name).seq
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
        self._log.append([draft_event(tag)], precondition=name_is_free)
        return point

    def tags(self) -> dict[str, Point]:
        """Return every tag's point, in the order in which they were made."""
        return {str(tag.key): points.point_of(tag.data) for tag in self.read(namespace=TAG_NAMESPACE)}

    def namespaces(self, namespace: str | None = None, *, at: At | None = None) -> list[str]:
        """Return the sorted namespaces that had events at a point: all, or those under a prefix."""
        prefix = None if namespace is None else check_namespace(namespace)
        found = scan.namespaces(self._log, self._log.view().seq(at), prefix)
        return sorted(name for name in found if prefix or not name.startswith(RESERVED_NAMESPACE_PREFIX))

    def info(self, *, progress: Progress | None = None) -> "Info":
        """Describe the store, with events and bytes by namespace and by type. It reads the whole log."""
        from eventstore.admin.info import collect_info

        return collect_info(self._log, self._path, self.url, progress)

    def erase(
        self,
        namespace: str,
        key: str | None = None,
        *,
        derived: bool = False,
        cited: bool = False,
        within: Sequence[str] | None = None,
        purge: bool = True,
        dry_run: bool = False,
        actor: str | None = None,
        run: str | None = None,
        reason: str | None = None,
        idempotency_key: str | None = None,
        progress: Progress | None = None,
    ) -> "Erasure":
        """Permanently erase a namespace and all below it, or one key, and the events that copy from them.

        `derived` also erases the keys that were derived from them, following causes. A key that is linked to them only
        by a receipt is erased only if it is inside the erased namespace. `cited` also erases the messages that they
        cite, and the entries that they were merged from. The chain still verifies. With `purge=False`, the bytes stay
        in the store's files until `purge()` is called. If it would take an event outside the prefixes `within`, it
        raises ForbiddenError and erases nothing. A retry with the same `idempotency_key` only finishes the purge.
        """
        from eventstore.admin.erase import erase
        from eventstore.admin.erase_selection import ByName
        from eventstore.format.scope import check_scope

        selection = ByName(check_namespace(namespace), key, derived=derived, cited=cited, scope=check_scope(within))
        return erase(
            self._log,
            selection,
            Attribution(actor, run, reason),
            purging=purge,
            dry_run=dry_run,
            progress=progress,
            idempotency_key=idempotency_key,
        )

    def purge(self, *, progress: Progress | None = None) -> bool:
        """Remove erased bytes from the store's files by rewriting them. Return whether there were any."""
        from eventstore.admin.purge import purge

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
        """Verify the store, then seal every event with a first secret or a new one. Other handles then need it too."""
        from eventstore.admin.seal import seal

        seal(self._log, Secret(secret), Attribution(actor, run, reason), progress)

    def backup(self, path: str | os.PathLike[str], *, progress: Progress | None = None) -> "Backup":
        """Create or update a backup in a folder or at a URL, and apply erasures to it. Writers are not blocked."""
        from eventstore.admin.backup import back_up, open_backup_folder
        from eventstore.util.temporary import temporary_scope

        if not is_url(path):
            folder = check_outside(path, self._path, "A backup")
            return back_up(self._log, folder, partial(open_backup_folder, folder, self.log_id), progress)
        from eventstore.postgres.backend import PostgresBackend

        with temporary_scope():
            address = parse_address(path)
            assert address is not None
            target = partial(PostgresBackend, address, create=True, log_id=self.log_id, role=BACKUP)
            return back_up(self._log, address.url, target, progress)

    def fork(
        self, path: str | os.PathLike[str], at: At | None = None, *, progress: Progress | None = None
    ) -> "EventStore":
        """Make and open a separate store with the history up to a point. It has this clock and secret, and a new id."""
        from eventstore.admin.fork import fork

        folder, log = check_outside(path, self._path, "A fork"), self._log
        fork(log, folder, at, progress)
        clock = None if log.has_system_clock else lambda: from_us(log.clock())
        return EventStore(folder, clock=clock, secret=log.secret.material if log.secret else None)

    def checkpoint(
        self, at: At | None = None, *, signing_key: str | None = None, progress: Progress | None = None
    ) -> str:
        """Return a statement of the log's size and Merkle root, to keep elsewhere.

        The first call reads the whole log. Unless the store is read-only it saves the tree, so that later calls, in any
        process, read only the new events. Each signing key has its own first call.
        """
        from eventstore.proofs.documents import checkpoint_at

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

        The proof is checked against `checkpoint`: by default, an unsigned checkpoint of the current head. `with_event`
        puts the event's content into the proof, and not only its hash.
        """
        from eventstore.proofs.documents import prove

        return prove(self._log, event, since, self.checkpoint() if checkpoint is None else checkpoint, with_event)

    def close(self) -> None:
        self._log.close()

    def _watch(self, query: EventQuery, after: At, timeout_seconds: float | None) -> Iterator[Event | Pause]:
        return query.watch(self._log, self._log.view().seq(after), timeout_seconds, lambda event: (event,))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"EventStore({self.url or self._path!r})" if self._path else "EventStore.in_memory()"


def log_of(store: EventStore) -> Log:
    """Return the internal handle behind a store, for the projections and tools of this package."""
    if not isinstance(store, EventStore):
        raise InvalidInputError(f"Expected an EventStore, not {type(store).__name__}. Open one: EventStore(path).")
    return store._log


def address_of(where: object, **settings: Any) -> "Address | None":
    """Return the address of a shared log, given its URL or an open store, or None for any other store."""
    return where._address if isinstance(where, EventStore) else parse_address(where, **settings)


def secret_of(secret: bytes | str | None) -> Secret | None:
    return None if secret is None else Secret(secret)
