"""The wording of a health report, shared by the commands and the viewer."""

from eventstore import HealthReport
from eventstore.util.advice import REPAIR_COMMAND, REPAIR_SHARED

PHASES = {
    "structure": "the data file's pages are sound",
    "chain": "every event matches its hash and follows from the one before",
    "causes": "every cause is an earlier event",
    "indexes": "the indexes hide nothing and add nothing",
    "head": "the log reaches the head in its head file",
    "accounts": "every erased or lost event is accounted for",
    "seals": "every event is sealed with the secret",
    "witness": "the log holds the event that the witness saw",
    "checkpoint": "the log begins with the events that the checkpoint states",
    "database": "the database holds the same records as this host's replica",
    "caches": "the caches equal a fresh replay",
}


def what_it_proves(report: HealthReport) -> list[str]:
    """Return sentences on which kinds of damage and tampering a passed check rules out, and which it does not."""
    passed = {phase.name for phase in report.phases if phase.verdict == "passed"}
    is_sealed, is_witnessed = "seals" in passed, bool(passed & {"witness", "checkpoint"})
    sentences = ["This catches bit rot, edits, reordering, gaps and a tail lost by accident."]
    if is_sealed:
        sentences.append("It catches forged appends, and rewrites with fresh hashes, by anyone who lacks the secret.")
    if is_witnessed:
        sentences.append("It catches rewrites, truncation and rollback, up to the last event that was witnessed.")
    misses = ([] if is_sealed else ["appends"]) + ([] if is_sealed or is_witnessed else ["rewrites with fresh hashes"])
    if misses := misses + ([] if is_witnessed else ["truncates or rolls back"]):
        sentences.append(f"It does not catch someone with write access who {', or '.join(misses)}.")
    if any(phase.name == "indexes" and phase.verdict == "skipped" for phase in report.phases):
        sentences.append("Only a full check shows that the indexes and caches hide nothing.")
    return sentences


def advice(report: HealthReport) -> str:
    """Return what to do about a failed check."""
    failed = {phase.name: phase for phase in report.phases if phase.verdict == "failed"}
    if failed.keys() == {"seals"} and failed["seals"].fault_count == report.total:
        return "No event has this secret's seal. Is it the right one, and was the store sealed?"
    is_shared = any(phase.name == "database" for phase in report.phases)
    if failed.keys() <= {"witness", "checkpoint"}:
        remedy = REPAIR_SHARED if is_shared else f"Run {REPAIR_COMMAND}."
        return (
            "The store agrees with itself, but not with what you gave. It is another one, older, or was rewritten. "
            f"If it was rolled back, it can be repaired. {remedy}"
        )
    if "database" in failed:
        return REPAIR_SHARED
    if is_shared:
        return f"This host's replica is damaged. Run {REPAIR_COMMAND} here. Without a backup, leave out `--from`."
    if failed.keys() == {"caches"}:
        return "No event is damaged. Run `eventstore repair STORE`, which drops the caches and needs no backup."
    return (
        f"Run {REPAIR_COMMAND} with your newest backup. Without a backup, leave out `--from`: a repair changes nothing "
        "if it would lose an event. If this store is itself a backup, make a new one."
    )
