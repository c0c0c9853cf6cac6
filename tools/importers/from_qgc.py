"""A Golden Chain as one trace: for each node its quarks, and then its provenance record."""

import os
from hashlib import sha256
from typing import Any

from eventstore.backends.files import refusals
from eventstore.errors import InvalidInputError
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.writes import Writer
from eventstore.projections.traces import STAGES, step_write, steps_of
from eventstore.tools.formats import QGC, qgc
from eventstore.tools.formats.qgc_checks import QgcReport, check_chain
from eventstore.tools.importers.sources import Plan, WholeSource


def check_qgc(path: str | os.PathLike[str]) -> QgcReport:
    """Recompute a QGC1 file's hashes and phases, also of one that an import would refuse."""
    with refusals(f"read {os.fspath(path)}"), open(path, "rb") as file:
        return check_chain(qgc.decode(file.read(qgc.MAX_FILE_BYTES)))


class QgcSource(WholeSource):
    format = QGC

    def __init__(self, chain: qgc.Chain) -> None:
        self._chain, self._report = chain, check_chain(chain)
        if self._report.faults:
            raise InvalidInputError(f"Its chain is broken. {' '.join(self._report.faults)} {_verdicts(self._report)}")
        self._name = (
            "qgc-" + sha256(b"".join(each.hash for each in (*chain.quarks, *chain.provenance))).hexdigest()[:16]
        )

    def plan(self, reading: Reading, writer: Writer) -> Plan:
        chain, present = self._chain, len(steps_of(reading, self._name))
        plan = Plan({"format": QGC, "trace": self._name, "version": chain.version, "header": chain.header})
        plan.notes = [f"The trace is {self._name}. {_verdicts(self._report)}"]
        plan.already_present = present
        records = [*enumerate(chain.quarks), *enumerate(chain.provenance)] if not present else []
        placed: dict[int, int] = {}
        for position, record in sorted(records, key=lambda each: each[1].node):
            causes = [placed[other] - len(plan.items) for other in record.entangled if other in placed]
            placed |= {} if record.type is None else {position: len(plan.items)}
            text = record.content.decode(errors="replace")
            fields = {"confidence": record.confidence, "origin": _origin(position, record, text)}
            citing = writer.explained(None, causes)
            plan.items.append(step_write(citing, self._name, STAGES[record.node], record.node, text, fields))
        return plan


def _origin(position: int, record: qgc.Record, text: str) -> dict[str, Any]:
    own = ("tvc_similarity", "truth_verdict", "latency_us", "source") if record.type is None else ("type", "entangled")
    names = "index", "timestamp_us", *own, *(["content"] if text.encode() != record.content else [])
    return {"format": QGC, "position": position} | {name: getattr(record, name) for name in names}


def _verdicts(report: QgcReport) -> str:
    phases = {"provenance": report.provenance_chain} | report.phases
    told = ", ".join(f"{name} {'passed' if passed else 'failed'}" for name, passed in phases.items())
    health = f"Health {report.health_score:g}: {report.broken} of {report.total}"
    return f"Phases: {told}. {health} quarks have a wrong hash or a confidence below 0.3."
