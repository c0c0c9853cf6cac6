"""Whether a store can be trusted, and how far."""

import os

import msgspec

from eventstore.events import Head
from eventstore.store import EventStore, check_path, log_of
from eventstore.usage import Progress
from eventstore.verification import Fault, Findings, Phase, verify_rows


class HealthReport(msgspec.Struct, frozen=True):
    """`ok` unless a phase failed. `events` counts those that match their hash, and `head` is the last of them."""

    ok: bool
    trust_level: str
    events: int
    head: Head
    phases: list[Phase]

    @property
    def faults(self) -> list[Fault]:
        return [fault for phase in self.phases for fault in phase.faults]


def check_health(store: EventStore | str | os.PathLike[str], *, progress: Progress | None = None) -> HealthReport:
    """Check every event, index and page of a store, and report what is wrong instead of raising.

    Pass a path for a store that may be too damaged to open. A folder is read by another process, since a
    damaged data file can kill its reader. Others may go on writing meanwhile.
    """
    from eventstore.inspection import verify_folder  # It imports subprocess, which would slow every start.

    if not isinstance(store, EventStore):
        findings = verify_folder(check_path(store), progress)
    elif store.path is not None:
        findings = verify_folder(store.path, progress)
    else:
        findings = Findings()
        verify_rows(log_of(store), findings, progress)
        for phase in (findings.structure, findings.head_file):
            phase.skip("A store in memory has no files.")
    phases = [findings.structure, findings.chain, findings.indexes, findings.head_file]
    ok = all(phase.verdict != "failed" for phase in phases)
    return HealthReport(ok, "chain", findings.events, findings.head, phases)
