"""The wording of a health report, shared by the commands and the viewer."""

from eventstore import HealthReport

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
    if failed.keys() <= {"witness", "checkpoint"}:
        return "The store agrees with itself, but not with what you gave. It is another one, older, or was rewritten."
    if failed.keys() == {"database"}:
        return (
            "Run `repair --dry-run` on a host that keeps a sound replica, to see what it can give back to the database."
        )
    return "`repair --dry-run` says what can be saved. If this is a backup, make a new one."
