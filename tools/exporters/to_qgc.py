"""One trace as a QGC1 file. One that was imported goes back with the hashes that it came with."""

from collections import Counter

import msgspec

from eventstore.errors import NotFoundError
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.texts import as_text
from eventstore.projections.traces import STAGES, Step, steps_of, trace_names
from eventstore.times import to_us
from eventstore.tools.formats import QGC, qgc
from eventstore.tools.formats.headers import last_header
from eventstore.tools.formats.qgc_checks import check_chain
from eventstore.tools.wording import count

_QUARK_TYPES = (0, 2, 4, 6, 9, 10, 11, 12)  # the plainest for each node
_UNVERIFIED, _LOW_CONFIDENCE, _CONFIDENT = 1, 2, 0.7
_LOSSES = {
    "surplus": f"Left out the last {{}}: a file holds {qgc.MOST_QUARKS}.",
    "cut": f"Cut {{}} to {qgc.QUARK_BYTES} bytes.",
    "stage": "Gave {} the node at the rank of its own stage.",
    "confidence": "Wrote a confidence of 1 for {} that gave none.",
    "causes": "Left out causes of {}: a quark names two at most, of the same trace.",
    "written": "Left out the writer of {}, and rounded the confidence to 32 bits.",
}


def to_qgc(reading: Reading, trace: str | None) -> tuple[bytes, int, list[str]]:
    name = trace or next(reversed(trace_names(reading)), None)
    if not (steps := steps_of(reading, name) if name else []):
        raise NotFoundError(f"No trace{f' {trace!r}' if trace else ''} in namespace {reading.namespace!r}.")
    imported = sorted((step for step in steps if step.origin), key=lambda step: (step.origin or {})["position"])
    records, lost = [_as_imported(step) for step in imported], Counter[str]()
    provenance, quarks = ([each for each in records if (each.type is None) == wanted] for wanted in (True, False))
    own = [step for step in steps if not step.origin]
    lost["surplus"] = max(0, len(quarks) + len(own) - qgc.MOST_QUARKS)
    positions: dict[int, int] = {}
    for step in own[: len(own) - lost["surplus"]]:
        positions[step.seq] = len(quarks)
        quarks.append(_as_quark(step, positions, lost))
    provenance = provenance or _last_of_each_node(quarks)
    for chain in (provenance, quarks):
        qgc.link(chain)
    header = None if own else last_header(reading, QGC, trace=name)
    version, fields = (header.data["version"], header.data["header"]) if header else (qgc.LAST_VERSION, {})
    file = qgc.Chain(version, fields, provenance, quarks)
    report = check_chain(file)
    if header is None:
        file.header.update(chain_verified=1, quark_chain_verified=int(all(report.phases.values())))
    losses = [sentence.format(count(lost[kind], "step")) for kind, sentence in _LOSSES.items() if lost[kind]]
    return (
        qgc.encode(file),
        len(steps) - lost["surplus"],
        losses + [f"An import will refuse it: {each}" for each in report.faults],
    )


def _as_imported(step: Step) -> qgc.Record:
    fields = {name: value for name, value in (step.origin or {}).items() if name not in ("format", "position")}
    return qgc.Record(**{"node": step.rank, "content": step.content.encode(), "confidence": step.confidence} | fields)


def _as_quark(step: Step, positions: dict[int, int], lost: Counter[str]) -> qgc.Record:
    node = STAGES.index(step.stage) if step.stage in STAGES else min(step.rank, len(STAGES) - 1)
    content, entangled = as_text(step.content).encode(), [positions[seq] for seq in step.causes if seq in positions][:2]
    lost.update(
        cut=len(content) > qgc.QUARK_BYTES,
        stage=step.stage not in STAGES,
        confidence=step.confidence is None,
        causes=len(entangled) < len(step.causes),
        written=True,
    )
    return qgc.Record(
        index=positions[step.seq],
        node=node,
        content=content[: qgc.QUARK_BYTES].decode(errors="ignore").encode(),
        confidence=1.0 if step.confidence is None else step.confidence,
        timestamp_us=to_us(step.time),
        type=_QUARK_TYPES[node],
        entangled=bytes(entangled),
    )


def _last_of_each_node(quarks: list[qgc.Record]) -> list[qgc.Record]:
    lasts = {quark.node: quark for quark in quarks}.values()
    verdicts = (_UNVERIFIED if quark.confidence >= _CONFIDENT else _LOW_CONFIDENCE for quark in lasts)
    return [
        msgspec.structs.replace(quark, index=index, type=None, entangled=b"", truth_verdict=verdict)
        for index, (quark, verdict) in enumerate(zip(lasts, verdicts, strict=True))
    ]
