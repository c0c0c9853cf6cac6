"""Importing and exporting a trace as a QGC1 file, Trinity's Golden Chain.

The trace has, for each node, its quarks and then its provenance record. An imported trace is exported with its original
hashes.
"""

import os
from collections import Counter
from hashlib import sha256
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError, NotFoundError
from eventstore.projections.audit.traces import STAGES, Step, step_write, steps_of, trace_names
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.text import as_text
from eventstore.projections.entries.writer import EntryWriter
from eventstore.tools.formats import qgc1_codec
from eventstore.tools.formats.qgc1_checks import QgcReport, check_chain
from eventstore.tools.ingest.source import Plan, SingleBatchSource, last_header
from eventstore.tools.present.format_names import QGC
from eventstore.tools.present.wording import count
from eventstore.util.fs import translate_os_errors
from eventstore.util.times import to_us

_QUARK_TYPES = (0, 2, 4, 6, 9, 10, 11, 12)  # the default type for each node
_UNVERIFIED, _LOW_CONFIDENCE, _CONFIDENT = 1, 2, 0.7
_LOSSES = {
    "surplus": f"Left out the last {{}}: a file holds {qgc1_codec.MAX_QUARKS}.",
    "cut": f"Cut {{}} to {qgc1_codec.QUARK_BYTES} bytes.",
    "stage": "Gave {} the node at the rank of its own stage.",
    "confidence": "Wrote a confidence of 1 for {} that gave none.",
    "causes": "Left out causes of {}: a quark names two at most, of the same trace.",
    "written": "Left out the writer of {}, and rounded the confidence to 32 bits.",
}


def check_qgc(path: str | os.PathLike[str]) -> QgcReport:
    """Recompute a QGC1 file's hashes and phases, even if an import would refuse the file."""
    with translate_os_errors(f"read {os.fspath(path)}"), open(path, "rb") as file:
        return check_chain(qgc1_codec.decode(file.read(qgc1_codec.MAX_FILE_BYTES)))


class QgcSource(SingleBatchSource):
    """Imports a chain as one trace, which is named after its hashes. It refuses a broken chain."""

    format = QGC

    def __init__(self, chain: qgc1_codec.Chain) -> None:
        self._chain, self._report = chain, check_chain(chain)
        if self._report.faults:
            raise InvalidInputError(f"Its chain is broken. {' '.join(self._report.faults)} {_verdicts(self._report)}")
        self._name = (
            "qgc-" + sha256(b"".join(each.hash for each in (*chain.quarks, *chain.provenance))).hexdigest()[:16]
        )

    def plan(self, reader: EntryReader, writer: EntryWriter) -> Plan:
        chain, present = self._chain, len(steps_of(reader, self._name))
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
            citing = writer.with_reason(None, causes)
            plan.items.append(step_write(citing, self._name, STAGES[record.node], record.node, text, fields))
        return plan


def to_qgc(reader: EntryReader, trace: str | None) -> tuple[bytes, int, list[str]]:
    """Return a trace as a QGC1 file, with the count of its steps and the losses. By default it is the last trace."""
    name = trace or next(reversed(trace_names(reader)), None)
    if not (steps := steps_of(reader, name) if name else []):
        raise NotFoundError(f"No trace{f' {trace!r}' if trace else ''} in namespace {reader.namespace!r}.")
    imported = sorted((step for step in steps if step.origin), key=lambda step: (step.origin or {})["position"])
    records, lost = [_as_imported(step) for step in imported], Counter[str]()
    provenance, quarks = ([each for each in records if (each.type is None) == wanted] for wanted in (True, False))
    own = [step for step in steps if not step.origin]
    lost["surplus"] = max(0, len(quarks) + len(own) - qgc1_codec.MAX_QUARKS)
    positions: dict[int, int] = {}
    for step in own[: len(own) - lost["surplus"]]:
        positions[step.seq] = len(quarks)
        quarks.append(_as_quark(step, positions, lost))
    provenance = provenance or _last_of_each_node(quarks)
    for chain in (provenance, quarks):
        qgc1_codec.link(chain)
    header = None if own else last_header(reader, QGC, trace=name)
    version, fields = (header.data["version"], header.data["header"]) if header else (qgc1_codec.LAST_VERSION, {})
    file = qgc1_codec.Chain(version, fields, provenance, quarks)
    report = check_chain(file)
    if header is None:
        file.header.update(chain_verified=1, quark_chain_verified=int(all(report.phases.values())))
    losses = [sentence.format(count(lost[kind], "step")) for kind, sentence in _LOSSES.items() if lost[kind]]
    if others := len(trace_names(reader)) - 1:
        losses.append(f"Left out {count(others, 'other trace')}: a file holds one.")
    return (
        qgc1_codec.encode(file),
        len(steps) - lost["surplus"],
        losses + [f"An import will refuse it: {each}" for each in report.faults],
    )


def _origin(position: int, record: qgc1_codec.ChainRecord, text: str) -> dict[str, Any]:
    """Return the record's fields that a step has no place for, so that an export can restore them."""
    own = ("tvc_similarity", "truth_verdict", "latency_us", "source") if record.type is None else ("type", "entangled")
    names = "index", "timestamp_us", *own, *(["content"] if text.encode() != record.content else [])
    return {"format": QGC, "position": position} | {name: getattr(record, name) for name in names}


def _verdicts(report: QgcReport) -> str:
    phases = {"provenance": report.provenance_chain} | report.phases
    results = ", ".join(f"{name} {'passed' if passed else 'failed'}" for name, passed in phases.items())
    health = f"Health {report.health_score:g}: {report.broken} of {report.total}"
    return f"Phases: {results}. {health} quarks have a wrong hash or a confidence below 0.3."


def _as_imported(step: Step) -> qgc1_codec.ChainRecord:
    """Rebuild the record that a step was imported from."""
    fields = {name: value for name, value in (step.origin or {}).items() if name not in ("format", "position")}
    return qgc1_codec.ChainRecord(
        **{"node": step.rank, "content": step.content.encode(), "confidence": step.confidence} | fields
    )


def _as_quark(step: Step, positions: dict[int, int], lost: Counter[str]) -> qgc1_codec.ChainRecord:
    """Convert a step that was recorded here, and count what does not fit in `lost`."""
    node = STAGES.index(step.stage) if step.stage in STAGES else min(step.rank, len(STAGES) - 1)
    content, entangled = as_text(step.content).encode(), [positions[seq] for seq in step.causes if seq in positions][:2]
    lost.update(
        cut=len(content) > qgc1_codec.QUARK_BYTES,
        stage=step.stage not in STAGES,
        confidence=step.confidence is None,
        causes=len(entangled) < len(step.causes),
        written=True,
    )
    return qgc1_codec.ChainRecord(
        index=positions[step.seq],
        node=node,
        content=content[: qgc1_codec.QUARK_BYTES].decode(errors="ignore").encode(),
        confidence=1.0 if step.confidence is None else step.confidence,
        timestamp_us=to_us(step.time),
        type=_QUARK_TYPES[node],
        entangled=bytes(entangled),
    )


def _last_of_each_node(quarks: list[qgc1_codec.ChainRecord]) -> list[qgc1_codec.ChainRecord]:
    """Make a provenance record for each node, from its last quark."""
    lasts = {quark.node: quark for quark in quarks}.values()
    verdicts = (_UNVERIFIED if quark.confidence >= _CONFIDENT else _LOW_CONFIDENCE for quark in lasts)
    return [
        msgspec.structs.replace(quark, index=index, type=None, entangled=b"", truth_verdict=verdict)
        for index, (quark, verdict) in enumerate(zip(lasts, verdicts, strict=True))
    ]
