"""`EventStore`: the log, as users hold it."""

import os
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Self

from eventstore import lookups, points, records, streams
from eventstore.backends.base import Reader
from eventstore.backends.folder import open_folder
from eventstore.backends.memory import MemoryBackend
from eventstore.drafts import Expectations, check_expectations, draft_event, draft_events
from eventstore.errors import ConflictError, InvalidInputError
from eventstore.events import Causes, Event, Head, NewEvent
from eventstore.log import Log
from eventstore.names import check_namespace, is_under
from eventstore.points import TAG_NAMESPACE, TAG_TYPE, At, Point
from eventstore.queries import Query
from eventstore.times import make_clock
from eventstore.usage import Info, Progress, survey

DEFAULT_LOCK_TIMEOUT_SECONDS = 30.0


class EventStore:
    """An append-only log of events, linked by a hash chain, in a folder.

    Any number of threads and processes on one host may use one store, also after a fork. The folder is created
    unless `create=False` or `readonly=True`. `clock` returns an aware datetime, and replaces the system's.
    An append waits up to `lock_timeout_seconds` for other writers.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        create: bool = True,
        readonly: bool = False,
        clock: Callable[[], datetime] | None = None,
        lock_timeout_seconds: float = DEFAULT_LOCK_TIMEOUT_SECONDS,
    ) -> None:
        folder = check_path(path)
        self._path: str | None = folder
        self._log = Log(
            lambda log: open_folder(
                folder, log, create=create and not readonly, readonly=readonly, deadline=log.deadline()
            ),
            make_clock(clock),
            readonly=readonly,
            lock_timeout_seconds=lock_timeout_seconds,
        )

    @classmethod
    def in_memory(cls, *, clock: Callable[[], datetime] | None = None) -> Self:
        """Return a store that behaves the same, but keeps nothing once it is gone."""
        store = cls.__new__(cls)
        store._path = None
        store._log = Log(
            lambda _: MemoryBackend(),
            make_clock(clock),
            readonly=False,
            lock_timeout_seconds=DEFAULT_LOCK_TIMEOUT_SECONDS,
        )
        return store

    @property
    def path(self) -> str | None:
        """The folder, or None for a store in memory."""
        return self._path

    @property
    def log_id(self) -> str:
        """The random id that this log got when it was created."""
        return self._log.backend.log_id

    @property
    def head(self) -> Head:
        last = self._log.read(lookups.last_event)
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
    ) -> Iterator[Event]:
        """Yield the events after one point, up to and with another: by default, the head at this call.

        `namespace` is a prefix unless `key` is given. Those two use an index; the other filters read through
        what is left. A damaged event raises IntegrityError when it is reached.
        """
        query = Query(namespace, key, type, actor, run)
        return query.read(self._log, self._log.seq(after), self._log.seq(until), reverse=reverse)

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
        return Query(namespace, key, type, actor, run).follow(self._log, self._log.seq(after), timeout_seconds)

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
        return sorted(name for name in found if (is_under(name, prefix) if prefix else name != TAG_NAMESPACE))

    def info(self, *, progress: Progress | None = None) -> Info:
        """Describe the store, with events and bytes by namespace and by type. It reads the whole log."""
        return survey(self._log, self._path, progress)

    def close(self) -> None:
        self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"EventStore({self._path!r})" if self._path else "EventStore.in_memory()"


def log_of(store: EventStore) -> Log:
    """Give our own projections the log behind a store."""
    if not isinstance(store, EventStore):
        raise InvalidInputError(f"Expected an EventStore, not {type(store).__name__}. Open one: EventStore(path).")
    return store._log


def check_path(path: str | os.PathLike[str]) -> str:
    """Return a store's path in a form that outlives a change of the working directory."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fsdecode(path):
        raise InvalidInputError(f"{path!r} is not a path.")
    if "://" in os.fsdecode(path):
        raise InvalidInputError("A store is a folder on this machine, not a URL.")
    return os.path.realpath(os.path.expanduser(os.fsdecode(path)))
