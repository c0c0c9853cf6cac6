"""The format is a promise: a change to any stored byte must fail here."""

import math
import os
import re

import pytest
from blake3 import blake3

from eventstore import Beliefs, Continuity, EventStore, Head, IntegrityError, Memory, Traces, check_health, revert
from eventstore.format import records
from eventstore.storage.lmdb.head_file import encode_head
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from support import ROOT, START, note, raw_rows, record_key, verify_independently


@pytest.fixture
def fixed_salts(monkeypatch):
    monkeypatch.setattr(os, "urandom", lambda size: bytes(number % 256 for number in range(size)))


@pytest.fixture
def varied(path, clock, fixed_salts):
    """A store with every body field, kind of value and kind of index row."""
    with EventStore(path, clock=clock) as store:
        memory = Memory(store, "users/alice", actor="assistant", run="r1")
        said = memory.add_message("Hei på deg", author="Alice", conversation="c1", timestamp="2023-05-08T13:56Z")
        memory.put("home", "Paris", reason="said", causes=[said], idempotency_key="once")
        clock.move(microseconds=1)
        memory.put("home", "Lyon", valid_from="1969-07-20T20:17:40.000001Z", valid_until="2024-01-01")
        memory.delete("home")
        store.tag("v1")
        values = [None, True, -(2**63), 2**64 - 1, 0.1, math.inf, "é", b"\xff", START, {"b": [], "a": {}}]
        store.append([note(values, namespace="users", key="é" * 40, version=2), note(causes=[-1, 1])])
        for size in (1, 31, 1, 40):
            store.append([note(namespace="users/alice/x", key="k")] * size)
    return path


def test_the_example_in_the_docs_is_what_is_stored(path, clock, fixed_salts):
    page = (ROOT / "docs" / "format.md").read_text()
    example = {name: bytes.fromhex(digits) for name, digits in re.findall(r"^(\w+) +([0-9a-f]+)$", page, re.MULTILINE)}
    with EventStore(path, clock=clock) as store:
        Memory(store, "users/alice").put("home", "Paris")
    link = b"E" + bytes(32) + (1).to_bytes(8) + example["time"] + example["flags"]
    content = b"B" + example["salt"] + example["body"]
    assert blake3(content).digest() == example["commitment"]
    assert blake3(link + example["commitment"]).digest() == example["hash"]
    with raw_rows(path) as rows:
        assert rows.get(record_key(1)) == b"\0" + example["hash"] + link + content


def test_every_stored_byte_is_pinned(varied):
    with raw_rows(varied) as rows:
        content = b"".join(key + value for key, value in rows.cursor() if key != b"mlog_id")
    assert blake3(content).hexdigest() == "a59ee32630693213a262d8dbd8123b7a3741729d84c0b8dbc4ac122b8c65216a"
    assert (
        encode_head("11" * 16, Head(2, b"\x33" * 32)).hex() == "11" * 16 + f"{2:016x}" + "33" * 32 + "7542c8dca365e2b3"
    )


def test_the_events_of_an_agent_are_pinned_and_documented(store, fixed_salts, tmp_path):
    memory = Memory(store)
    memory.configure(decay=0.1, promote_after_touches=1)
    memory.put("a", 1, kind="context", stratum="identity", grade="guess", weight=2, ttl=60)
    memory.put("b", None, probe="p")
    for text in "abcd":
        said = memory.add_message(text, conversation="c")
    memory.touch(said.key)
    memory.record(memory.context())
    Beliefs(memory).confirm("a", [said])
    Beliefs(memory).refute("a", [said])
    Beliefs(memory).observe("c", 1)
    Beliefs(memory).observe("c", 1, idempotency_key="again")
    memory.complete_task()
    Traces(memory).record("q", "execute", "x", confidence=1)
    revert(store, seqs=[said], run="undo")
    Continuity(memory).handover("notes", lambda _: "abc", phi_cc=0.5, valence=-1)
    for name in ("file.trmm", "file.smd"):
        export_file(memory, tmp_path / name)
        import_file(store, tmp_path / name, "copy", run="import")
    assert store.head.hash.hex() == "37f8b10e41ffebcf57520aaa1bfd3b2a7744774571b27ecc1120e6ab1af0ac87"
    Beliefs(memory).learn(lambda *_: [])
    rows = dict(re.findall(r"^\| `(memory\.\w+)` \| (.*)", (ROOT / "docs" / "format.md").read_text(), re.MULTILINE))
    assert {event.type for event in store.read()} == rows.keys()
    for event in store.read(type="memory.put"):
        assert [field for field in event.data if f"`{field}`" not in rows[event.type]] == []


def test_a_verifier_written_from_the_docs_accepts_a_store(varied):
    result = verify_independently(varied)
    assert (result.stderr, result.stdout) == ("", f"80 {check_health(varied).head.hash.hex()}\n")


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (
            lambda rows: rows.put(record_key(2), rows.get(record_key(2)).replace(b"Paris", b"Pavia")),
            "event 2 is damaged",
        ),
        (lambda rows: rows.delete(record_key(3)), "event 3 is missing"),
        (lambda rows: rows.delete(record_key(80)), "torn"),
        (lambda rows: rows.delete(next(iter(rows.cursor()))[0]), "wrong indexes"),
    ],
)
def test_and_refuses_a_damaged_one(varied, edit, problem):
    with raw_rows(varied) as rows:
        edit(rows)
    assert problem in verify_independently(varied).stderr


def rehashed(record, flags=None, body=None):
    link = record[33:82] + (record[82:83] if flags is None else bytes([flags]))
    content = record[83:100] + (body or record[100:])
    return b"\0" + blake3(link + blake3(content).digest()).digest() + link + content


def test_a_record_has_room_for_a_seal_and_for_more_fields_but_for_no_unknown_flag(varied):
    with raw_rows(varied) as rows:
        record = rows.get(record_key(2))
    event = records.decode_record(2, record)
    assert records.decode_record(2, b"\x24" + b"s" * 36 + record[1:]) == event
    longer = rehashed(record, body=b"\x9d" + record[101:] + b"\xa3new")
    assert records.decode_record(2, longer).data == event.data
    assert records.decode_record(2, rehashed(record, flags=0b11)).flags == 0b11
    with pytest.raises(IntegrityError, match="unknown flags"):
        records.decode_record(2, rehashed(record, flags=0b101))
