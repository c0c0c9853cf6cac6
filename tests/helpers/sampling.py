"""What `make test` leaves to `make test-long`, which sets EVENTSTORE_LONG_TESTS: most seeds, and the largest inputs."""

import os
from collections import defaultdict

IS_LONG = bool(os.environ.get("EVENTSTORE_LONG_TESTS"))
BACKENDS = ["lmdb", "memory", "postgres"]
CONTRACT = ("tests/log/", "tests/storage/")  # Here every case runs on every backend.


def amount(usual, *, long):
    return long if IS_LONG else usual


def left_out(items):
    """Return the collected cases that only a long run has."""
    tests = defaultdict(list)
    for item in items:
        tests[item.nodeid.partition("[")[0]].append(item)
    return {case for name, cases in tests.items() for case in set(cases) - set(_sample(name, cases))}


def _sample(name, cases):
    if cases[0].get_closest_marker("long"):
        return []
    if hasattr(cases[0], "callspec"):
        cases = _first_seeds(cases) if "seed" in cases[0].callspec.params else cases
        cases = cases if name.startswith(CONTRACT) else _backends_in_turn(cases)
    return cases


def _first_seeds(cases):
    """A quarter of the seeds, but at least two, and one for each backend if those take turns at them."""
    seeds = list(dict.fromkeys(case.callspec.params["seed"] for case in cases))
    count = max(len(seeds) // 4, len(BACKENDS) if cases[0].get_closest_marker("seeds") else 2)
    return [case for case in cases if case.callspec.params["seed"] in seeds[:count]]


def _backends_in_turn(cases):
    """Each case runs on at least one backend, and each backend gets at least one case."""
    alike = defaultdict(list)
    for case in cases:
        alike[tuple(id(value) for name, value in case.callspec.params.items() if name != "store")].append(case)
    rows = list(alike.values())
    if any([case.callspec.params.get("store") for case in row] != BACKENDS for row in rows):
        return cases
    return [rows[turn % len(rows)][turn % len(BACKENDS)] for turn in range(max(len(rows), len(BACKENDS)))]
