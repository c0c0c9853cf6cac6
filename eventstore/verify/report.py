"""The results of a verification: each phase's verdict, and the counts of events."""

from typing import Literal

import msgspec

from eventstore.format import records
from eventstore.format.events import Head

MAX_FAULTS_LISTED = 1000
CHAIN_ONLY_NOTE = "Only the chain was asked for."


class Fault(msgspec.Struct, frozen=True):
    """A problem that a check found, with the first and last event that it affects, if they are known."""

    seq: int | None
    message: str
    last_seq: int | None = None


class Phase(msgspec.Struct):
    """The result of one check.

    `faults` lists the first 1,000 faults, and `note` says what could not be checked. `lacks_input` means that the check
    was skipped only because no secret, witness or checkpoint was given; it is false for the seals of a sealed store.
    """

    name: str
    verdict: Literal["passed", "failed", "skipped"] = "passed"
    faults: list[Fault] = []
    fault_count: int = 0
    note: str | None = None
    lacks_input: bool = False

    def fail(self, seq: int | None, message: str, last_seq: int | None = None) -> None:
        self.verdict = "failed"
        self.fault_count += 1
        if len(self.faults) < MAX_FAULTS_LISTED:
            self.faults.append(Fault(seq, message, last_seq or seq))

    def skip(self, note: str, *, lacks_input: bool = False) -> None:
        self.lacks_input |= lacks_input
        self.note = self.note or note
        if self.verdict != "failed":
            self.verdict = "skipped"


def _phase(name: str) -> Phase:
    phase: Phase = msgspec.field(default_factory=lambda: Phase(name))
    return phase


class Findings(msgspec.Struct):
    """Everything that a verification of the log found.

    `head` is the last sound event. `pending` counts the records without a body whose erasure or repair event a backup
    has not copied yet. `is_cut_short` means that the log could not be read to its end. The phase `accounts` checks that
    an audit event records every erased or lost event.
    """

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
    head: Head = records.EMPTY_HEAD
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
