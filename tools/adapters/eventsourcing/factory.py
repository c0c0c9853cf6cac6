"""The infrastructure factory, which creates an application's recorders from its environment."""

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from eventsourcing.persistence import InfrastructureFactory, InfrastructureFactoryError
from eventsourcing.utils import Environment, EnvType, resolve_topic

from eventstore.format.validate import check_writable_namespace
from eventstore.store import EventStore
from eventstore.tools.adapters.eventsourcing.errors import translate_errors
from eventstore.tools.adapters.eventsourcing.inserts import EVENTS
from eventstore.tools.adapters.eventsourcing.recorders import (
    DEFAULT_NAME,
    DEFAULT_ROOT,
    EventStoreAggregateRecorder,
    EventStoreApplicationRecorder,
    EventStoreProcessRecorder,
    EventStoreTrackingRecorder,
)
from eventstore.tools.textio.small_files import SECRET_VARIABLE, read_secret

Recorder = TypeVar("Recorder")

_PATH, _NAMESPACE = "EVENTSTORE_PATH", "EVENTSTORE_NAMESPACE"
_SECRET_FILE, _WITNESS = "EVENTSTORE_SECRET_FILE", "EVENTSTORE_WITNESS"

# An application's finalizer closes its factory. The garbage collector may run that while any of the store's locks is
# held, but it first removes the factory from this set. The store is then dropped instead of closed, which is safe.
_opened: "weakref.WeakSet[EventStoreFactory]" = weakref.WeakSet()


class EventStoreFactory(InfrastructureFactory[EventStoreTrackingRecorder]):
    """Creates recorders on the store at EVENTSTORE_PATH. As usual in the library, NAME_EVENTSTORE_PATH overrides it."""

    def __init__(self, env: Environment | EnvType | None) -> None:
        super().__init__(env)
        self._open_store: EventStore | None = None
        if not (path := self.env.get(_PATH)):  # The library's own factories raise this type.
            raise OSError(f"The store's path is not set. Set {' or '.join(self.env.create_keys(_PATH))}.")
        self._path = path
        with translate_errors():
            self._root = check_writable_namespace(self.env.get(_NAMESPACE) or DEFAULT_ROOT)

    def aggregate_recorder(self, purpose: str = EVENTS) -> EventStoreAggregateRecorder:
        return self._create_recorder(EventStoreAggregateRecorder, purpose=purpose)

    def application_recorder(self) -> EventStoreApplicationRecorder:
        return self._create_recorder(
            self._recorder_class(EventStoreApplicationRecorder, self.APPLICATION_RECORDER_TOPIC)
        )

    def tracking_recorder(
        self, tracking_recorder_class: type[EventStoreTrackingRecorder] | None = None
    ) -> EventStoreTrackingRecorder:
        setting = self.TRACKING_RECORDER_TOPIC
        return self._create_recorder(self._recorder_class(EventStoreTrackingRecorder, setting, tracking_recorder_class))

    def process_recorder(self) -> EventStoreProcessRecorder:
        return self._create_recorder(self._recorder_class(EventStoreProcessRecorder, self.PROCESS_RECORDER_TOPIC))

    def close(self) -> None:
        if self in _opened:
            _opened.discard(self)
            self._store.close()

    @property
    def _store(self) -> EventStore:
        """The store, opened on first use: a follower also creates its leader's factory, but only for the mapper."""
        if self._open_store is None:  # `cached_property` has a lock in Python 3.11, which could hang a forked child.
            with translate_errors():
                self._open_store = EventStore(self._path, secret=self._secret(), witness=self.env.get(_WITNESS) or None)
            _opened.add(self)
        return self._open_store

    def _secret(self) -> str | None:
        """Return the secret. An application's own setting overrides a shared one, and a file overrides a value."""
        settings = dict(self.env)
        for file, text in zip(self.env.create_keys(_SECRET_FILE), self.env.create_keys(SECRET_VARIABLE), strict=True):
            if settings.get(file):
                return read_secret(settings[file])
            if secret := settings.get(text, "").strip():
                return secret
        return None

    def _recorder_class(
        self, base: type[Recorder], setting: str, given: type[Recorder] | None = None
    ) -> type[Recorder]:
        chosen = given or (resolve_topic(topic) if (topic := self.env.get(setting)) else base)
        if not (isinstance(chosen, type) and issubclass(chosen, base)):
            raise InfrastructureFactoryError(f"{chosen!r} is not a subclass of {base.__name__}.")
        return chosen

    def _create_recorder(self, recorder_class: Callable[..., Recorder], **options: Any) -> Recorder:
        return recorder_class(self._store, name=self.env.name or DEFAULT_NAME, namespace=self._root, **options)
