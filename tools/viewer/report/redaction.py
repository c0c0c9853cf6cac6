"""Removes private details from a health report, since an audit report is given to other people.

A report does not reveal where the store is. A report on one namespace does not name the others.
"""

import os
import re

from msgspec.structs import replace

from eventstore import HealthReport

_PHASES_WITH_NAMES = ("caches",)  # The faults of the other phases mention only seqs.
_REDACTED_FAULT = "A fault was found. Run `eventstore health` for the details."


def without_names(health: HealthReport) -> HealthReport:
    """Replace the fault messages that may name a namespace."""
    phases = [
        replace(phase, faults=[replace(fault, message=_REDACTED_FAULT) for fault in phase.faults])
        if phase.name in _PHASES_WITH_NAMES
        else phase
        for phase in health.phases
    ]
    return replace(health, phases=phases)


def without_folders(message: str, store: str | None) -> str:
    """Shorten each absolute path in a message to its last part, or to its part from the store's folder on."""
    parent = os.path.dirname(os.path.realpath(store or "")).rstrip("/")  # It may contain a space.
    return re.sub(r"(?<!\S)/(?:[^/\s]+/)+", "", message.replace(f" {parent}/", " "))


def health_without_folders(health: HealthReport, store: str | None) -> HealthReport:
    phases = [
        replace(
            phase,
            note=phase.note and without_folders(phase.note, store),
            faults=[replace(fault, message=without_folders(fault.message, store)) for fault in phase.faults],
        )
        for phase in health.phases
    ]
    return replace(health, phases=phases, warnings=[without_folders(warning, store) for warning in health.warnings])
