"""Snapshots: a point, a digest of what the two windows held there, and the figures that the caller gave.

    digest = BLAKE3("S" || the hashes of those entries' events, in the order of their seqs)

Events are salted, so a digest gives no value away.
"""

import sys
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec
from blake3 import blake3

from eventstore import lookups
from eventstore.backends.base import Reader
from eventstore.errors import InvalidInputError
from eventstore.events import Event
from eventstore.points import Point, point_data, point_of
from eventstore.projections.memory.holdings import held, retention_of
from eventstore.projections.memory.reading import Reading

MEASURES = {"phi_cc": 0.0, "trace_g": -sys.float_info.max, "prior_drift": 0.0}  # with the least that each can be
LEVELS = {"valence": (-128, 127), "arousal": (0, 127), "energy": (0, 127), "soul_version": (-32768, 32767)}
FIGURES = (*MEASURES, *LEVELS)


class Snapshot(msgspec.Struct, frozen=True):
    """A figure that was not given is None. One that was imported has its own `time`, and no `point` or `digest`."""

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
        """Those that were given."""
        return {name: value for name in FIGURES if (value := getattr(self, name)) is not None}


def snapshot_of(event: Event) -> Snapshot:
    data = event.data
    point = point_of(data["point"]) if "point" in data else None
    figures = {name: data[name] for name in FIGURES if name in data}
    origin = event.actor, event.run, event.reason
    return Snapshot(event.seq, data.get("timestamp", event.time), point, data.get("digest"), *origin, **figures)


def snapshot_data(reading: Reading, figures: dict[str, Any]) -> dict[str, Any]:
    return {"point": point_data(reading.point), "digest": digest_of(reading), **figures}


def digest_of(reading: Reading) -> bytes:
    places = held(reading, retention_of(reading).places.values())

    def digest(reader: Reader) -> bytes:
        return blake3(b"S" + b"".join(lookups.event_at(reader, entry.seq).hash for _, entry in places)).digest()

    return reading.log.read(digest)


def check_figures(figures: Mapping[str, object]) -> dict[str, Any]:
    """Return those that were given, or refuse one."""
    if unknown := [name for name in figures if name not in FIGURES]:
        raise InvalidInputError(f"There is no figure {unknown[0]!r:.40}. They are {', '.join(FIGURES)}.")
    return {name: _check_figure(name, figures[name]) for name in FIGURES if figures.get(name) is not None}


def _check_figure(name: str, value: Any) -> float:
    if name in LEVELS:
        least, most = LEVELS[name]
        if type(value) is not int or not least <= value <= most:
            scale = "" if name == "soul_version" else ", in hundredths"
            raise InvalidInputError(f"{name} must be a whole number from {least} to {most}{scale}, not {value!r:.40}.")
        return value
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not is_number or not MEASURES[name] <= value <= sys.float_info.max:
        bound = "" if MEASURES[name] else " from 0"
        raise InvalidInputError(f"{name} must be a finite number{bound}, not {value!r:.40}.")
    return float(value)
