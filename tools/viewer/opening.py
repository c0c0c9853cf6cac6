"""What it takes to open a store and to check it, in a form that can be handed to another process."""

import os
from collections.abc import Callable

import msgspec

from eventstore import EventStore, HealthReport, check_health
from eventstore.urls import Url, is_url

Progress = Callable[[int, int], None]

_LAG_SECONDS = 2


class Opening(msgspec.Struct, frozen=True):
    """`checkpoint` and `public_key` are texts, not files."""

    path: str
    secret: str | None = None
    witness: str | None = None
    checkpoint: str | None = None
    public_key: str | None = None

    @property
    def name(self) -> str:
        return name_of(self.path)

    def open(self) -> EventStore:
        """A page makes many reads, and of a shared log they need not each ask the database."""
        lag = None if is_url(self.path) and "max_lag_seconds" in Url(self.path).settings else _LAG_SECONDS
        return EventStore(self.path, readonly=True, secret=self.secret, witness=self.witness, max_lag_seconds=lag)

    def check(self, progress: Progress) -> HealthReport:
        trust = {name: value for name, value in msgspec.structs.asdict(self).items() if name != "path"}
        return check_health(self.path, progress=progress, **trust)


def name_of(path: str | None) -> str:
    """Pages are passed on, so they do not say where a store is."""
    if path and is_url(path):
        return Url(path).settings.get("name", "default")
    return "a store in memory" if path is None else os.path.basename(os.path.abspath(path))


def percent_of(done: int, total: int) -> int:
    """Work that is still running is never at 100."""
    return min(99, 100 * done // max(total, 1))
