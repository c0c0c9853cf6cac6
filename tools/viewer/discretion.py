"""A report is passed on. So it does not say where the store lies, nor, if it is of one namespace, who else is in it."""

import os
import re

from msgspec.structs import replace

from eventstore import HealthReport

_PHASES_WITH_NAMES = ("caches", "traces")  # The log's own phases speak of seqs alone.
_NAMELESS_FAULT = "A fault, which `eventstore health` describes."


def without_names(health: HealthReport) -> HealthReport:
    phases = [
        replace(phase, faults=[replace(fault, message=_NAMELESS_FAULT) for fault in phase.faults])
        if phase.name in _PHASES_WITH_NAMES
        else phase
        for phase in health.phases
    ]
    return replace(health, phases=phases)


def without_folders(message: str, store: str | None) -> str:
    """Keep only the last part of each path."""
    parent = os.path.dirname(os.path.realpath(store or "")).rstrip("/")  # It may hold a space.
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
