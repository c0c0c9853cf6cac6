"""Work in a process of its own. Damaged pages kill their reader, and the viewer has to outlive that to show them."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import Any, get_type_hints

import msgspec

from eventstore import EventStoreError, HealthReport
from eventstore.backends.isolation import Crashed as Crashed
from eventstore.backends.isolation import run_isolated, send

_HEARTBEAT_SECONDS = 0.5
_sending = threading.Lock()


class Update(msgspec.Struct, omit_defaults=True):
    progress: tuple[int, int] | None = None
    health: HealthReport | None = None
    is_ready: bool = False
    warning: str | None = None
    refusal: str | None = None


def run_apart(job: Callable[..., None], *, descriptors: Sequence[int] = (), **arguments: Any) -> Iterator[Update]:
    """Yield what a top-level function tells. Its refusal is raised here, and so is Crashed."""
    for line in run_isolated(_enter, _encode([job.__module__, job.__name__, arguments]), descriptors):
        update = msgspec.convert(json.loads(line), Update)
        if update.refusal:
            raise EventStoreError(update.refusal)
        yield update


def damage_shown_by(crash: Crashed) -> str:
    return f"Its data file is damaged: reading it ended a process with {crash}."


def tell(update: Update) -> None:
    with _sending:
        send(_encode(update))


def tell_progress(done: int, total: int) -> None:
    tell(Update(progress=(done, total)))


def _encode(value: object) -> bytes:
    return json.dumps(msgspec.to_builtins(value)).encode()  # Unlike msgspec's JSON, this takes any file's name.


def _enter(request: bytes) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    module, name, arguments = json.loads(request)
    job = getattr(import_module(module), name)
    types = get_type_hints(job)
    try:
        job(**{each: msgspec.convert(value, types[each]) for each, value in arguments.items()})
    except (EventStoreError, OSError) as error:
        tell(Update(refusal=str(error)))
    _sending.acquire()  # The interpreter cannot end while the heartbeat is in the middle of a write.


def _end_with_parent() -> None:
    """However the parent ends, its end of the pipe closes."""
    try:
        while True:
            time.sleep(_HEARTBEAT_SECONDS)
            tell(Update())
    except BrokenPipeError:
        os._exit(1)
