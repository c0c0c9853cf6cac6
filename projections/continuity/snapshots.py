"""Snapshots: a point, a digest of the two windows' contents at that point, and the caller's figures.

    digest = BLAKE3("S" || the hashes of those entries' events, in seq order)

Events are salted, so a digest reveals no value.
"""

import sys
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec
from blake3 import blake3

from eventstore.errors import InvalidInputError
from eventstore.format.events import Event
from eventstore.log.points import Point, point_data, point_of
from eventstore.log.txn import ReadTxn
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.windows.state import live_items, window_state_of

FLOAT_FIGURES = {"phi_cc": 0.0, "trace_g": -sys.float_info.max, "prior_drift": 0.0}  # name -> minimum
# name -> (minimum, maximum)
INTEGER_FIGURES = {"valence": (-128, 127), "arousal": (0, 127), "energy": (0, 127), "soul_version": (-32768, 32767)}
FIGURES = (*FLOAT_FIGURES, *INTEGER_FIGURES)


class Snapshot(msgspec.Struct, frozen=True):
    """A recorded point, with the memory's digest and the caller's figures. A figure that was not given is None.

    An imported snapshot has its original `time`, and no `point` or `digest`.
    """

    seq: int
    time: datetime
    point: Point | None
    digest: bytes | None
    actor: str | None = None
    run: str | None = None
    reason: str | None = None
    phi_cc: float | None = None
    trace_g: float | None = None
    prior_drift: float | None = None
    valence: int | None = None
    arousal: int | None = None
    energy: int | None = None
    soul_version: int | None = None

    @property
    def figures(self) -> dict[str, float]:
        """The figures that were given, by name."""
        return {name: value for name in FIGURES if (value := getattr(self, name)) is not None}


def snapshot_of(event: Event) -> Snapshot:
    data = event.data
    point = point_of(data["point"]) if "point" in data else None
    figures = {name: data[name] for name in FIGURES if name in data}
    origin = event.actor, event.run, event.reason
    return Snapshot(event.seq, data.get("timestamp", event.time), point, data.get("digest"), *origin, **figures)


def snapshot_data(reader: EntryReader, figures: dict[str, Any]) -> dict[str, Any]:
    """Return the data of a snapshot event for the reader's point."""
    return {"point": point_data(reader.point), "digest": digest_of(reader), **figures}


def digest_of(reader: EntryReader) -> bytes:
    items = live_items(reader, window_state_of(reader).items.values())

    def digest(txn: ReadTxn) -> bytes:
        return blake3(b"S" + b"".join(txn.event(entry.seq).hash for _, entry in items)).digest()

    return reader.log.read(digest)


def check_figures(figures: Mapping[str, object]) -> dict[str, Any]:
    """Validate figures, and return those that are not None."""
    if unknown := [name for name in figures if name not in FIGURES]:
        raise InvalidInputError(f"There is no figure {unknown[0]!r:.40}. The figures are {', '.join(FIGURES)}.")
    return {name: _check_figure(name, figures[name]) for name in FIGURES if figures.get(name) is not None}


def _check_figure(name: str, value: Any) -> float:
    if name in INTEGER_FIGURES:
        low, high = INTEGER_FIGURES[name]
        if type(value) is not int or not low <= value <= high:
            scale = "" if name == "soul_version" else ", in hundredths"
            raise InvalidInputError(f"{name} must be a whole number from {low} to {high}{scale}, not {value!r:.40}.")
        return value
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not is_number or not FLOAT_FIGURES[name] <= value <= sys.float_info.max:
        bound = "" if FLOAT_FIGURES[name] else " from 0"
        raise InvalidInputError(f"{name} must be a finite number{bound}, not {value!r:.40}.")
    return float(value)
