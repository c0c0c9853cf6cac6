"""What a window holds at a point: the entries that its keys have there."""

from collections.abc import Iterable

import msgspec

from eventstore.projections.memory.entries import Entry
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.retention import Retention, retention_at
from eventstore.projections.memory.windows import Place

Held = list[tuple[Place, Entry]]


class Score(msgspec.Struct, frozen=True):
    """How firmly an entry sits in its window. `uses` counts touches and receipts."""

    key: str
    seq: int
    window: str
    score: float
    relevance: float
    uses: int
    touches: int


def retention_of(reading: Reading) -> Retention:
    return retention_at(reading.log, reading.namespace, reading.point.seq)


def held(reading: Reading, places: Iterable[Place]) -> Held:
    """Return the live places with their entries, oldest first. Probes are left unasked."""
    places = list(places)
    pairs = zip(places, reading.get_many(place.key for place in places), strict=True)
    return sorted(((place, entry) for place, entry in pairs if entry), key=lambda pair: pair[1].seq)


def entries_in(reading: Reading, places: Iterable[Place]) -> list[Entry]:
    return reading.probed(entry for _, entry in held(reading, places))


def scores(reading: Reading) -> dict[str, Score]:
    state = retention_of(reading)
    return {
        place.key: Score(
            place.key, entry.seq, window.name, place.score(place.uses), place.relevance, place.uses, place.touches
        )
        for window in (state.short, state.long)
        for place, entry in held(reading, window.places.values())
    }
