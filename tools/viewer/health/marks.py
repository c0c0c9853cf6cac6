"""Cheap signs that a store was repaired, erased from, purged or sealed, any of which outdates a health check."""

import os

from eventstore import EventStore
from eventstore.tools.viewer.event_reader import read_with_gaps
from eventstore.util.urls import Url, is_url


def file_marks(path: str) -> object:
    """Return a value that changes when a store, or a shared log's replica, gets a new volume or drops damaged files.

    It opens no data file, and so works on a store that cannot be read. docs/format.md describes the folder.
    """
    folder = Url(path).settings.get("replica") if is_url(path) else path
    if folder is None:
        return None
    try:
        manifest = os.stat(os.path.join(folder, "store.json"))
        return (
            manifest.st_ino,
            manifest.st_mtime_ns,
            {name for name in os.listdir(folder) if name.startswith("damaged-")},
        )
    except OSError:
        return None


def last_request(store: EventStore, head: int) -> int:
    """Return the seq of the last request for an erasure, a repair, a promotion or a seal, or 0."""
    return next((event.seq for event in read_with_gaps(store, 0, head, ".requests", reverse=True)), 0)
