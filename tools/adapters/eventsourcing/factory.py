"""From an application's environment to its recorders."""

import weakref
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from eventsourcing.persistence import InfrastructureFactory, InfrastructureFactoryError
from eventsourcing.utils import Environment, EnvType, resolve_topic

from eventstore.names import check_writable_namespace
from eventstore.store import EventStore
from eventstore.tools.adapters.eventsourcing.errors import translated
from eventstore.tools.adapters.eventsourcing.inserts import EVENTS
from eventstore.tools.adapters.eventsourcing.recorders import (
    DEFAULT_NAME,
    DEFAULT_ROOT,
    EventStoreAggregateRecorder,
    EventStoreApplicationRecorder,
    EventStoreProcessRecorder,
    EventStoreTrackingRecorder,
)
from eventstore.tools.small_files import SECRET_VARIABLE, read_secret

Recorder = TypeVar("Recorder")

_PATH, _NAMESPACE = "EVENTSTORE_PATH", "EVENTSTORE_NAMESPACE"
_SECRET_FILE, _WITNESS = "EVENTSTORE_SECRET_FILE", "EVENTSTORE_WITNESS"

# An application's finalizer closes its factory. The garbage collector may run that while any of the store's locks is
# held, but takes the factory out of this set first. Its store is then only dropped, which is safe.
_opened: "weakref.WeakSet[EventStoreFactory]" = weakref.WeakSet()


class EventStoreFactory(InfrastructureFactory[EventStoreTrackingRecorder]):
    """Opens the store at EVENTSTORE_PATH. As with the library's own settings, NAME_EVENTSTORE_PATH comes first."""

    def __init__(self, env: Environment | EnvType | None) -> None:
        super().__init__(env)
        if not (path := self.env.get(_PATH)):  # The library's own factories raise this type.
            raise OSError(f"The store's folder is not named. Set {' or '.join(self.env.create_keys(_PATH))}.")
        self._path = path
        with translated():
            self._root = check_writable_namespace(self.env.get(_NAMESPACE) or DEFAULT_ROOT)

    def aggregate_recorder(self, purpose: str = EVENTS) -> EventStoreAggregateRecorder:
        return self._make(EventStoreAggregateRecorder, purpose=purpose)

    def application_recorder(self) -> EventStoreApplicationRecorder:
        return self._make(self._class_of(EventStoreApplicationRecorder, self.APPLICATION_RECORDER_TOPIC))

    def tracking_recorder(
        self, tracking_recorder_class: type[EventStoreTrackingRecorder] | None = None
    ) -> EventStoreTrackingRecorder:
        setting = self.TRACKING_RECORDER_TOPIC
        return self._make(self._class_of(EventStoreTrackingRecorder, setting, tracking_recorder_class))

    def process_recorder(self) -> EventStoreProcessRecorder:
        return self._make(self._class_of(EventStoreProcessRecorder, self.PROCESS_RECORDER_TOPIC))

    def close(self) -> None:
        if self in _opened:
            _opened.discard(self)
            self._store.close()

    @cached_property
    def _store(self) -> EventStore:
        """Opened for the first recorder: a follower makes its leader's factory too, but only for the mapper."""
        with translated():
            store = EventStore(self._path, secret=self._secret(), witness=self.env.get(_WITNESS) or None)
        _opened.add(self)
        return store

    def _secret(self) -> str | None:
        """The application's own setting comes before a shared one, and then, as for a command, a file comes first."""
        settings = dict(self.env)
        for file, text in zip(self.env.create_keys(_SECRET_FILE), self.env.create_keys(SECRET_VARIABLE), strict=True):
            if settings.get(file):
                return read_secret(settings[file])
            if secret := settings.get(text, "").strip():
                return secret
        return None

    def _class_of(self, base: type[Recorder], setting: str, given: type[Recorder] | None = None) -> type[Recorder]:
        chosen = given or (resolve_topic(topic) if (topic := self.env.get(setting)) else base)
        if not (isinstance(chosen, type) and issubclass(chosen, base)):
            raise InfrastructureFactoryError(f"{chosen!r} is no subclass of {base.__name__}, as this module needs.")
        return chosen

    def _make(self, kind: Callable[..., Recorder], **options: Any) -> Recorder:
        return kind(self._store, name=self.env.name or DEFAULT_NAME, namespace=self._root, **options)
