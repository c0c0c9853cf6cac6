"""What a verification finds: each phase's verdict, and the count of events."""

from typing import Literal

import msgspec

from eventstore import records
from eventstore.events import Head

MAX_FAULTS_LISTED = 1000
NOT_ASKED_FOR = "Only the chain was asked for."


class Fault(msgspec.Struct, frozen=True):
    """What is wrong, and the first and last event that it touches, if they can be named."""

    seq: int | None
    message: str
    last_seq: int | None = None


class Phase(msgspec.Struct):
    """One check's verdict. `faults` lists the first 1,000, and `note` says what it could not check."""

    name: str
    verdict: Literal["passed", "failed", "skipped"] = "passed"
    faults: list[Fault] = []
    fault_count: int = 0
    note: str | None = None

    def fail(self, seq: int | None, message: str, last_seq: int | None = None) -> None:
        self.verdict = "failed"
        self.fault_count += 1
        if len(self.faults) < MAX_FAULTS_LISTED:
            self.faults.append(Fault(seq, message, last_seq or seq))

    def skip(self, note: str) -> None:
        self.note = self.note or note
        if self.verdict != "failed":
            self.verdict = "skipped"


def _phase(name: str) -> Phase:
    phase: Phase = msgspec.field(default_factory=lambda: Phase(name))
    return phase


class Findings(msgspec.Struct):
    """`head` is the last event that was found sound. `is_cut_short` says that the log was not read to its end."""

    structure: Phase = _phase("structure")
    chain: Phase = _phase("chain")
    causes: Phase = _phase("causes")
    indexes: Phase = _phase("indexes")
    head_file: Phase = _phase("head")
    accounts: Phase = _phase("accounts")
    seals: Phase = _phase("seals")
    witness: Phase = _phase("witness")
    checkpoint: Phase = _phase("checkpoint")
    log_id: str | None = None
    role: str | None = None
    head: Head = records.EMPTY
    total: int = 0
    present: int = 0
    erased: int = 0
    lost: int = 0
    pending: int = 0
    repairs: int = 0
    restored: int = 0
    holds_erased_bytes: bool = False
    kept: list[str] = []
    is_cut_short: bool = False

    @property
    def phases(self) -> list[Phase]:
        return [field for field in msgspec.structs.astuple(self) if isinstance(field, Phase)]

    @property
    def faults(self) -> list[Fault]:
        return [fault for phase in self.phases for fault in phase.faults]
