"""The report: a range of the log as one HTML file, with no script and no request."""

import os
from base64 import b64encode
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from importlib.resources import files

import msgspec
from msgspec.structs import replace

from eventstore import (
    Event,
    EventStore,
    HealthReport,
    IntegrityError,
    InvalidInputError,
    Memory,
    Point,
    check_health,
)
from eventstore.tools.file_output import check_store_target, write_file
from eventstore.tools.ranges import At
from eventstore.tools.viewer.changes import Explained, explain, facts_first
from eventstore.tools.viewer.discretion import health_without_folders, without_folders, without_names
from eventstore.tools.viewer.opening import Progress, name_of
from eventstore.tools.viewer.reading import Gap, add_row, last_seq, readable, sound
from eventstore.tools.viewer.rendering import render
from eventstore.tools.viewer.strip import Account, accounts_of, bodiless, strip_of

MOST_EVENTS = 20_000


class Contents(msgspec.Struct):
    """`obstacles` says, by namespace, why its changes could not be worked out."""

    log_id: str
    namespace: str | None
    start: Point
    end: Point
    rows: list[Event | Gap]
    changes: dict[str, list[Explained]] = {}
    obstacles: dict[str, str] = {}
    unplaced: int = 0


def write_report(
    store: EventStore,
    path: str | os.PathLike[str],
    *,
    namespace: str | None = None,
    after: At = 0,
    until: At | None = None,
    signing_key: str | None = None,
    checkpoint: str | None = None,
    public_key: str | None = None,
    progress: Progress | None = None,
) -> HealthReport:
    """Write what changed in a range, in and under a namespace, with the store's health and a checkpoint of the end.

    It checks the whole store, against an earlier `checkpoint` if one is given, and returns what that found.
    """
    check_store_target(path, store, "A report")
    start, end = store.point(after), _last_sound(store) if until is None else store.point(until)
    if (start.seq, start.time) > (end.seq, end.time):
        raise InvalidInputError(f"The range begins at seq {start.seq:,}, after its end at seq {end.seq:,}.")
    if signing_key is not None:
        store.checkpoint(0, signing_key=signing_key)  # A bad key is refused before the long work.
    contents = Contents(store.log_id, namespace, start, end, _rows(store, namespace, start, end))
    health = check_health(store, checkpoint=checkpoint, public_key=public_key, progress=progress)
    _compare(store, contents)
    stated = None if health.faults else store.checkpoint(end, signing_key=signing_key)
    accounts = accounts_of(store, last_seq(store))
    shown = health
    if namespace is not None:
        contents.unplaced = bodiless(accounts, start.seq, end.seq)
        accounts = [replace(account, request=None) for account in accounts]  # A reason may speak of someone else.
        shown = without_names(health)
    _write(path, store.url or store.path, shown, accounts, contents, stated, None)
    return health


def write_health_alone(path: str, store: str, health: HealthReport, problem: str) -> None:
    """For a store that is too damaged to read."""
    _write(path, store, without_names(health), [], None, None, problem)


def _last_sound(store: EventStore) -> Point:
    with suppress(IntegrityError):
        return store.point()
    return store.point(next(sound(readable(store, 0, last_seq(store), reverse=True)), 0))


def _rows(store: EventStore, namespace: str | None, start: Point, end: Point) -> list[Event | Gap]:
    if namespace is not None and next(readable(store, 0, last_seq(store), namespace), None) is None:
        raise InvalidInputError(
            f"There is no event in or under namespace {namespace!r}: none was written, or all were erased."
        )
    rows: list[Event | Gap] = []
    for row in readable(store, start.seq, end.seq, namespace):
        add_row(rows, row)
        if len(rows) > MOST_EVENTS:
            raise InvalidInputError(
                f"A report lists up to {MOST_EVENTS:,} events, and this range has more. Choose a namespace, or end "
                f"the range at seq {row.seq - 1} and begin the next report there."
            )
    return rows


def _compare(store: EventStore, contents: Contents) -> None:
    try:
        names = store.namespaces(contents.namespace, at=contents.end)  # An entry can expire where nothing is written.
    except IntegrityError:
        names = sorted({row.namespace for row in contents.rows if isinstance(row, Event)})
    for name in names:
        try:
            if not name.startswith(".") and (found := Memory(store, name).diff(contents.start, contents.end)):
                end = Memory(store, name).at(contents.end)
                contents.changes[name] = [explain(change, end, contents.start.seq) for change in facts_first(found)]
        except IntegrityError as error:
            contents.obstacles[name] = str(error)


def _write(
    path: str | os.PathLike[str],
    store: str | None,
    health: HealthReport,
    accounts: list[Account],
    contents: Contents | None,
    checkpoint: str | None,
    problem: str | None,
) -> None:
    style = files(str(__package__)).joinpath("static/viewer.css").read_text("utf-8")
    obstacles = contents.obstacles if contents else {}
    page = render(
        "report",
        name=name_of(store),
        report=health_without_folders(health, store),
        accounts=accounts[::-1],
        strip=strip_of(health, accounts, 0),
        contents=contents,
        obstacles={name: without_folders(obstacle, store) for name, obstacle in obstacles.items()},
        checkpoint=checkpoint,
        problem=problem and without_folders(problem, store),
        written=datetime.now(UTC),
        style=style,
        style_hash=b64encode(sha256(style.encode()).digest()).decode(),
    )
    write_file(path, [page.encode()])
