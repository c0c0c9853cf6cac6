import json
import struct
from hashlib import sha256

import pytest
from msgspec.structs import replace

from eventstore import (
    EventStore,
    InvalidInputError,
    Memory,
    NotFoundError,
    Traces,
    check_health,
    health_history,
    record_health,
)
from eventstore.tools.exporters import export_file
from eventstore.tools.formats import qgc1_codec
from eventstore.tools.importers import check_qgc, import_file
from eventstore.verify.report import Phase
from support import cli, cli_json, samples, seqs

CUT = ("x" + "é" * 24).encode()[:48]
QUARKS = [
    (0, b"INPUT_CAP", 0, CUT, 0.5, b""),
    (15, b"GLUON_VER", 0, b"ok", 0.25, b"\0"),
    (6, b"API_CALL", 3, b"", 1, b"\0\1"),
]
NODES = {0: b"GOAL_PARSE", 3: b"EXECUTE"}
HEADER_BYTES = {1: 10, 2: 18, 3: 26, 4: 34, 5: 38, 6: 42, 7: 46, 8: 50}


def pack(version=4, quarks=QUARKS, stray=b"\xaa"):
    """Written from the tables of offsets, with none of the product's code."""
    content, previous = (
        struct.pack("<4sHBB", b"QGC1", version, 2, len(quarks)).ljust(HEADER_BYTES[version], b"\1"),
        bytes(32),
    )
    for index, node in enumerate(NODES):
        own = sha256(previous + NODES[node] + b"step" + struct.pack("<fq", 0.75, -index)).digest()
        content += (
            bytes([index, node]) + b"step".ljust(64, stray) + struct.pack("<BffBqQB", 4, 0.75, 0.5, 1, -index, 9, 255)
        )
        content, previous = content + previous + own, own
    previous = bytes(32)
    for index, (kind, label, node, text, confidence, entangled) in enumerate(quarks):
        own = sha256(previous + label + NODES[node] + text + struct.pack("<fq", confidence, 7) + entangled).digest()
        content += bytes([index, kind, node]) + text.ljust(48, stray) + struct.pack("<Bfq", len(text), confidence, 7)
        content, previous = content + previous + own + entangled.ljust(2, stray) + bytes([len(entangled)]), own
    return content


def edited(content, offset, byte):
    return content[:offset] + bytes([byte]) + content[offset + 1 :]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "chain.qgc"


def test_a_trace_is_checked_for_its_order_and_its_confidence(store, memory):
    traces = Traces(memory, ["retrieve", "rerank", "answer"])
    first = traces.record("q1", "retrieve", {"hits": 3}, confidence=0.9)
    doubtful = traces.record("q1", "answer", "Oslo", confidence=0.2, causes=[first])
    traces.record("a later one", "answer", "no confidence given")
    assert (traces.check("q1").low_confidence, traces.check("q1", low_confidence=0.1).ok) == ([doubtful], True)
    assert check_health(store).ok
    late = traces.record("q1", "rerank", None)
    assert (traces.steps("q1"), traces.check("q1").out_of_order, doubtful.causes) == (
        [first, doubtful, late],
        [late],
        (1,),
    )
    assert (traces.names(), Traces(memory.at(2)).names(), memory.entries()) == (["q1", "a later one"], ["q1"], [])
    assert check_health(store).state == "healthy"


def test_a_loop_is_reported_by_the_trace_command_and_not_by_verify(path):
    for stage in ("plan", "act", "plan"):
        cli("add-step", path, "loop", stage, "text", "--stages", "plan,act", "-n", "agents/a")
    cli("add-step", path, "straight", "execute", "text")
    cli("verify", path)
    cli("trace", path)
    assert "(out of order)" in cli("trace", path, "loop", "-n", "agents/a", exit_code=1).stdout
    assert "agents/a  loop: 3 steps, 1 out of order" in cli("trace", path, "--all", exit_code=1).stdout
    checks = cli_json("trace", path, "--all", exit_code=1)
    assert [(check["namespace"], check["ok"]) for check in checks] == [("agents/a", False), ("default", True)]
    cli("trace", path, "--all", "--at", 2)
    cli("trace", path, "loop", "--all", exit_code=2)


def test_a_generation_that_names_the_former_traces_phase_reads_as_it_was_recorded(store):
    report = replace(check_health(store), state="degraded", phases=[Phase("traces", "failed")])
    record_health(store, report)
    assert [(each.state, each.failed) for each in health_history(store)] == [("degraded", ["traces"])]


def test_bad_steps_are_refused(store, memory):
    for call, error in [
        (lambda: Traces(memory).record("q", "guess", ""), InvalidInputError),
        (lambda: Traces(memory).record("q", "execute", "", confidence=1.5), InvalidInputError),
        (lambda: Traces(memory, ["a", "a"]), InvalidInputError),
        (lambda: Traces(memory).check("none"), NotFoundError),
        (lambda: export_file(memory, "unused.qgc"), NotFoundError),
    ]:
        with pytest.raises(error):
            call()
    assert store.head.seq == 0


@pytest.mark.parametrize("version", HEADER_BYTES)
def test_a_chain_imports_as_a_trace_and_exports_with_its_hashes_and_no_stray_bytes(store, file, version):
    file.write_bytes(pack(version))
    result, traces = import_file(store, file), Traces(Memory(store))
    steps = traces.steps(*traces.names())
    assert [(step.stage, step.content[:4], step.confidence) for step in steps] == [
        ("goal_parse", "xééé", 0.5),
        ("goal_parse", "ok", 0.25),
        ("goal_parse", "step", 0.75),
        ("execute", "", 1),
        ("execute", "step", 0.75),
    ]
    assert (steps[3].causes, "1 of 3 quarks have" in result.notes[0]) == (tuple(seqs(steps[:2])), True)
    assert export_file(Memory(store), file).losses == []
    assert (file.read_bytes(), import_file(store, file).added) == (pack(version, stray=b"\0") + bytes(2), 0)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (pack()[:-1], "cut short"),
        (pack()[:6], "cut short"),
        (edited(pack(), 4, 9), "version 9"),
        (edited(pack(), 7, 97), "97 quarks"),
        (edited(pack(), 34 + 157 + 2, 0), "Provenance record 1 does not match its hash"),
        (edited(pack(), 34 + 314 + 131 + 3, 0), "Quark 1 does not match its hash"),
        (edited(pack(), 34 + 314 + 1, 64), "Quark 0 is damaged: its type is 64"),
        (pack(quarks=[QUARKS[2], QUARKS[0]]), "Quark 0 is entangled with one that is not before it"),
        (pack(quarks=[QUARKS[0], (*QUARKS[1][:5], b""), QUARKS[2]]), "names none"),
        (pack(quarks=QUARKS[:2]), "has no quark"),
    ],
    ids=lambda case: case if type(case) is str else "",
)
def test_a_broken_chain_is_refused_with_its_cause_and_makes_no_store(path, file, content, problem):
    file.write_bytes(content)
    assert problem in cli("import", path, file, exit_code=1).stderr
    assert not path.exists()


def test_a_trace_of_our_own_exports_as_a_sound_chain_and_says_what_it_loses(store, memory, file):
    traces = Traces(memory)
    first = traces.record("q", "goal_parse", "€" * 20, confidence=0.5)
    for _ in range(97):
        traces.record("q", "deliver", {"n": 1}, causes=[first])
    assert export_file(memory, file, trace="q").losses == [
        "Left out the last 2 steps: a file holds 96.",
        "Cut 1 step to 48 bytes.",
        "Wrote a confidence of 1 for 95 steps that gave none.",
        "Left out the writer of 96 steps, and rounded the confidence to 32 bits.",
    ]
    assert (check_qgc(file).faults, import_file(store, file, "copy").added) == ([], 98)


def test_trinitys_own_files_give_their_values_and_verdicts(file):
    originals = sorted(samples("formats").glob("*.qgc"))
    assert len(originals) >= 10
    for original in originals:
        expected, store = json.loads(original.with_suffix(".expected.json").read_text()), EventStore.in_memory()
        report, checks = check_qgc(original), expected["upstream_checks"]
        verdicts = report.provenance_chain, all(report.phases.values()), *(report.phases[name] for name in "CDE")
        assert verdicts == tuple(
            checks[name] for name in ("provenance_chain", "phases_a_to_e", "phase_c", "phase_d", "phase_e")
        )
        assert (report.total, report.broken, report.health_score) == tuple(
            checks["health"][name] for name in ("total", "broken", "health_score")
        )
        assert (report.version, report.header | expected["header"]) == (expected["version"], report.header)
        if not expected["valid"]:
            with pytest.raises(InvalidInputError, match="does not match its hash"):
                import_file(store, original)
            assert store.head.seq == 0
            continue
        assert report.fingerprint == expected.get("persist_fingerprint", {}).get("hex")
        import_file(store, original)
        traces = Traces(Memory(store))
        steps = traces.steps(*traces.names())
        export_file(Memory(store), file)
        again = qgc1_codec.decode(file.read_bytes())
        assert (again, traces.check(*traces.names()).out_of_order) == (qgc1_codec.decode(original.read_bytes()), [])
        for name, records in ("provenance", again.provenance), ("quarks", again.quarks):
            own = [step for step in steps if ("type" in step.origin) == (name == "quarks")]
            for step, record, values in zip(own, records, expected[name], strict=True):
                text = bytes.fromhex(values["hex"]) if values["text"] is None else values["text"].encode()
                assert (step.origin.get("content", step.content.encode()), step.rank) == (text, values["node"])
                assert (step.confidence, record.hash.hex()) == (values["confidence"], values["hash"])
                found = step.origin | {
                    "entangled": list(record.entangled),
                    "source": None if record.source == 255 else record.source,
                }
                assert all(found[field] == values[field] for field in found.keys() & values.keys())
