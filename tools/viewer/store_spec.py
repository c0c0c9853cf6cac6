"""The settings for opening and checking a store, which the viewer passes to its child processes."""

import os

import msgspec

from eventstore import EventStore, HealthReport, check_health
from eventstore.util.isolation import Crashed
from eventstore.util.reporting import Progress
from eventstore.util.urls import Url, is_url

_MAX_LAG_SECONDS = 2


class StoreSpec(msgspec.Struct, frozen=True):
    """A store's path or URL, and what to verify it against. `checkpoint` and `public_key` are text, not paths."""

    path: str
    secret: str | None = None
    witness: str | None = None
    checkpoint: str | None = None
    public_key: str | None = None

    @property
    def name(self) -> str:
        return display_name(self.path)

    def open(self) -> EventStore:
        """Open the store read-only. A PostgreSQL replica may lag, so that a page's many reads need no round trips."""
        lag = None if is_url(self.path) and "max_lag_seconds" in Url(self.path).settings else _MAX_LAG_SECONDS
        return EventStore(self.path, readonly=True, secret=self.secret, witness=self.witness, max_lag_seconds=lag)

    def check(self, progress: Progress) -> HealthReport:
        options = {name: value for name, value in msgspec.structs.asdict(self).items() if name != "path"}
        return check_health(self.path, progress=progress, **options)


def display_name(path: str | None) -> str:
    """Return a store's name without its location, since pages may be shared."""
    if path and is_url(path):
        return Url(path).settings.get("name", "default")
    return "a store in memory" if path is None else os.path.basename(os.path.abspath(path))


def describe_crash(crash: Crashed) -> str:
    return f"The store's data file is damaged: reading it crashed a process with {crash}."


def percent_of(done: int, total: int) -> int:
    """Return the progress of running work, which is at most 99."""
    return min(99, 100 * done // max(total, 1))
