"""The three experiments on a scenario: cutting the power, failing each system call, and taking out each sync."""

import random
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from benchmarks.power_cuts.checks import find_problems
from benchmarks.power_cuts.crash_states import (
    CrashState,
    acknowledgements,
    digest,
    plain_states,
    random_states,
    unsynced,
    worst_case,
)
from benchmarks.power_cuts.disk import Disk
from benchmarks.power_cuts.recorder import KILL, Fault
from benchmarks.power_cuts.runs import Run, recording

_CHANGES = re.compile(r"p?write.*|f.*sync|f?truncate|rename.*|(un)?link.*|mkdir.*|rmdir")
_NO_FAULT = Fault("sync", 1, "EIO")  # We never make this call. The run is traced as one with a fault is.
_DRAWS_PER_STATE = 5  # A scenario with few changes has few states, so the search for new ones must end.


@dataclass
class Outcome:
    """The digests of the crash states that were checked, how the runs with a fault ended, and what failed."""

    states: set[bytes] = field(default_factory=set)
    results: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)

    def add(self, other: "Outcome") -> None:
        self.states |= other.states
        self.results += other.results
        self.problems += other.problems


def cut_power(name: str, count: int, seed: int, *, plain: bool = True) -> Outcome:
    """Check up to `count` distinct states: the `plain` ones of every crash point first, and then random ones."""
    run = recording(name)
    drawn = islice(random_states(run.disk, random.Random(f"{name} {seed}")), count * _DRAWS_PER_STATE)
    states, distinct = _distinct(chain(plain_states(run.disk) if plain else (), drawn), count)
    problems = [*run.problems(), *_describe(find_problems(states))]
    return Outcome(distinct, problems=[f"{name}, seed {seed}: {problem}" for problem in problems])


def list_faults(name: str, *, reads: bool = True) -> list[Fault]:
    """Return the faults to try: a full disk, an I/O error and a kill at each call that changes a file.

    With `reads`, the other calls on the files get an I/O error too. Every read of the log looks at the manifest first,
    so of the calls that are alike between two syncs, only the first is failed. A `close` has nothing left to
    report, and an `mmap` cannot be told from those of the memory allocator by its number.
    """
    faults, seen = [], set()
    for call, path in Run(name, _NO_FAULT).disk.touched:
        if _CHANGES.fullmatch(call.name) or "O_CREAT" in call.text:
            faults += [Fault(call.name, call.ordinal, effect) for effect in ("ENOSPC", "EIO", KILL)]
            if "sync" in call.name:
                seen.clear()
        elif reads and call.name not in ("close", "mmap") and (call.name, path) not in seen:
            faults.append(Fault(call.name, call.ordinal, "EIO"))
            seen.add((call.name, path))
    return list(dict.fromkeys(faults))


def fail_call(name: str, fault: Fault) -> Outcome:
    """Run with one fault. Check the files as the failure left them, and after a power cut at each later promise."""
    run = Run(name, fault)
    disk = run.disk
    refusals = [moment for moment, note in disk.notes if note.kind == "refused"]
    later = [moment for moment in acknowledgements(disk) if moment > disk.first_fault][:3]
    states = [CrashState(disk, moment) for moment in refusals[:1]]
    states += [worst_case(disk, moment) for moment in (*later, disk.end)]
    problems = [*run.problems(), *_describe(find_problems(_distinct(states, len(states))[0]))]
    result = "refused" if refusals else "succeeded" if disk.first_fault <= disk.end else "not reached"
    where = next((f" on {path}" for call, path in disk.touched if call.is_injected), "")
    label = f"{name}, {fault.effect} at {fault.call} number {fault.number}{where}"
    return Outcome(results=Counter([result]), problems=[f"{label}: {problem}" for problem in problems[:1]])


def faults_at_syncs(name: str, effect: str, place: str = "") -> list[Fault]:
    """Return a fault for each of our own syncs whose place in the source has this text."""
    syncs = Run(name, _NO_FAULT).disk.syncs
    return [Fault(call.name, call.ordinal, effect) for _, at, call in syncs if call.name == "fsync" and place in at]


def take_out_syncs(name: str, fault: Fault | None, wanted: Callable[[str], bool]) -> dict[str, str | None]:
    """For each wanted place in the source that syncs, return the first problem that shows without it, or None."""
    run, problems = Run(name, fault), {}
    for place in filter(wanted, dict.fromkeys(place for _, place, _ in run.disk.syncs)):
        states = list(_states_without(run.disk, run.replay(place)))
        problems[place] = next((problem for _, problem in find_problems(states)), None)
    return problems


def _states_without(whole: Disk, weakened: Disk) -> Iterator[CrashState]:
    """Yield states that lose changes which the missing syncs would have saved, at the moments of greatest risk."""
    saved_at = {change: original.durable for change, original in zip(weakened.changes, whole.changes, strict=True)}
    for moment in (*acknowledgements(weakened), *(moment - 1 for moment, *_ in weakened.syncs)):
        if exposed := [change for change in unsynced(weakened, moment) if saved_at[change] <= moment]:
            yield from (worst_case(weakened, moment), CrashState(weakened, moment, exposed))
            yield from (CrashState(weakened, moment, [change]) for change in exposed[:4] if len(exposed) > 1)


def _distinct(states: Iterable[CrashState], count: int) -> tuple[list[CrashState], set[bytes]]:
    """Return states with up to `count` different contents, and the digests of those.

    A content is checked again only if it comes with other promises.
    """
    chosen, contents = {}, set()
    for state in states:
        contents.add(content := digest(state.files()))
        chosen.setdefault((content, sum(bool(note.name) for note in state.notes())), state)
        if len(contents) == count:
            break
    return list(chosen.values()), contents


def _describe(problems: Iterable[tuple[CrashState, str]]) -> Iterator[str]:
    return (f"{problem} That is after {state.describe()}." for state, problem in problems)
