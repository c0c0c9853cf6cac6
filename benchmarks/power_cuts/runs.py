"""Running a scenario under the recorder, with or without a fault, to get the history of its disk."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.power_cuts.crash_states import CrashState, Files, digest, read_files, write_files
from benchmarks.power_cuts.disk import Disk, read_nodes
from benchmarks.power_cuts.promises import Note, write_note
from benchmarks.power_cuts.recorder import KILL, Fault, record, scratch_folder
from benchmarks.power_cuts.scenarios import SCENARIOS, Scenario, Step
from benchmarks.power_cuts.session import Session
from benchmarks.power_cuts.trace import Call
from eventstore import EventStoreError

# A fault is aimed at a call by its number, so the calls must not depend on how fast a run is.
_NO_TIMED_CHECKS = {
    f"eventstore.storage.lmdb.environment.{name}": 3600 for name in ("_CHECK_SECONDS", "_MAX_TIMESTAMP_TICK_SECONDS")
}


class WrongModel(Exception):
    """The files that the model computed from the trace are not those that the run left."""


class Run:
    """One recorded run of a scenario. If the fault is a kill, a second process takes over from the same step."""

    def __init__(self, name: str, fault: Fault | None = None) -> None:
        files, self._prepared = _prepare(name)
        with _temporary_root(files) as root:
            self._root, self._before = str(root), read_nodes(root)
            work = partial(_take_steps, SCENARIOS[name], root)
            self._processes: list[list[Call]] = [record(partial(work, self._prepared), fault)]
            if fault and fault.effect == KILL:
                self._processes.append(record(partial(work, [note for _, note in self.replay().notes])))
            self.disk = self.replay()
            real, modelled = read_files(root), CrashState(self.disk, self.disk.end).files()
        if digest(real) != digest(modelled):
            paths = [path for path in real | modelled if real.get(path, 0) != modelled.get(path, 0)]
            raise WrongModel(f"After {name!r}, these differ from the model: {paths}.")

    def replay(self, without: str | None = None) -> Disk:
        """Return the disk's history, optionally as if the syncs at one place in the source were not there."""
        disk = Disk(self._root, self._before, without)
        disk.notes += [(0, note) for note in self._prepared]
        for calls in self._processes:
            disk.replay(calls)
        return disk

    def problems(self) -> list[str]:
        """Return what went wrong in the run itself."""
        notes = [note for _, note in self.disk.notes]
        escaped = [f"It raised {note.value}" for note in notes if note.kind == "escaped"]
        return escaped or ([] if notes and notes[-1].kind == "finished" else ["It did not finish."])


@cache
def recording(name: str) -> Run:
    """Return one run without a fault. Another would have new salts and times, and all its states would count as new."""
    return Run(name)


@cache
def _prepare(name: str) -> tuple[Files, list[Note]]:
    """Return a scenario's first files and promises. It also rehearses the steps, so that no run has to import."""
    scenario, notes = SCENARIOS[name], []
    with _temporary_root({"": None}) as root, _limits(scenario):
        with closing(Session(root, [], notes.append)) as session:
            for step in scenario.preparation:
                step(session)
        files = read_files(root)
        with closing(Session(root, notes, lambda _: None)) as session:
            for step in scenario.steps:
                step(session)
    return files, notes


def _take_steps(scenario: Scenario, root: Path, earlier: list[Note]) -> None:
    """Take the steps, from the first or from the one at which an earlier process was killed."""
    session = Session(root, earlier, write_note)
    interrupted = max((note.value for note in earlier if note.kind == "step"), default=None)
    with _limits(scenario):
        for number, step in list(enumerate(scenario.steps))[interrupted:]:
            session.note("step", value=number)
            if number == interrupted or not _succeeds(step, session):
                _carry_on(step, session)
    session.note("finished")


def _succeeds(step: Step, session: Session) -> bool:
    try:
        step(session)
    except EventStoreError:
        return False
    return True


def _carry_on(step: Step, session: Session) -> None:
    """Do as a service would after a failure: go on writing, and later try again. The fault has passed by now."""
    session.note("refused")
    if session.is_in_service():
        session.append()
    step(session)


@contextmanager
def _limits(scenario: Scenario) -> Iterator[None]:
    with ExitStack() as stack:
        for name, value in (_NO_TIMED_CHECKS | scenario.limits).items():
            stack.enter_context(patch(name, value))
        yield


@contextmanager
def _temporary_root(files: Files) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        write_files(files, root := Path(folder, "root").resolve())
        yield root
