"""What `make test` leaves to `make test-long`, which sets EVENTSTORE_LONG_TESTS: most seeds, and the largest inputs."""

import os
import zlib
from collections import defaultdict

IS_LONG = bool(os.environ.get("EVENTSTORE_LONG_TESTS"))
BACKENDS = ["lmdb", "memory", "postgres"]
CONTRACT = ("admin", "format", "log", "storage", "verify")  # In these folders, every case runs on every backend.


def amount(usual, *, long):
    return long if IS_LONG else usual


def left_out(items):
    """Return the collected cases that only a long run has."""
    tests = defaultdict(list)
    for item in items:
        tests[item.nodeid.partition("[")[0]].append(item)
    return {case for name, cases in tests.items() for case in set(cases) - set(_sample(name, cases))}


def _sample(name, cases):
    if not (cases := [case for case in cases if not case.get_closest_marker("long")]):
        return []
    parameters = cases[0].callspec.params if hasattr(cases[0], "callspec") else {}
    if "seed" in parameters:
        cases = _first_seeds(cases)
    if marker := cases[0].get_closest_marker("in_turn"):
        cases = _in_turn(cases, *marker.args)
    elif "store" in parameters and cases[0].path.parent.name not in CONTRACT:
        if [case.callspec.params for case in cases] == [{"store": backend} for backend in BACKENDS]:
            return [cases[0], cases[1 + zlib.crc32(name.encode()) % 2]]  # LMDB, and one of the others
        cases = _in_turn(cases, "store")
    return cases


def _first_seeds(cases):
    """A quarter of the seeds, but at least two, and one for each backend if those take turns at them."""
    seeds = list(dict.fromkeys(case.callspec.params["seed"] for case in cases))
    count = max(len(seeds) // 4, len(BACKENDS) if cases[0].get_closest_marker("seeds") else 2)
    return [case for case in cases if case.callspec.params["seed"] in seeds[:count]]


def _in_turn(cases, parameter):
    """The parameter's values take turns: each case gets at least one of them, and each of them at least one case."""
    rows = defaultdict(list)
    for case in cases:
        rows[tuple(id(value) for name, value in case.callspec.params.items() if name != parameter)].append(case)
    rows = list(rows.values())
    turns = range(max(len(rows), *map(len, rows)))
    return [(row := rows[turn % len(rows)])[turn % len(row)] for turn in turns]
