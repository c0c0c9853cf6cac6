import json
import struct
from functools import reduce

import pytest

from eventstore import EventStore, InvalidInputError, Memory
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from support import cli, samples, values

KINDS = ["message", "summary", "fact", "context", "anchor"]
COUNTERS = ("conversation_id", "turn_count", "total_tokens")
CUT = ("x" + "é" * 256).encode()[:512]
SHORT = [("context", b"be brief", 618033, 0, 0), ("message", CUT, 10000, 2, -9), ("message", b"", 1000000, 0, 2**62)]
LONG = [("fact", b"a\0b", 1000000, 65535, 0), ("anchor", b"same", 1000000, 0, 0), ("anchor", b"same", 1000000, 1, 0)]


def checksum(body):
    return reduce(lambda value, byte: (value ^ byte) * 16777619 % 2**32, body, 2166136261)


def pack(short=SHORT, long=LONG, counters=(2**63, 6, 1243), padding=b"\xaa\xaa\xaa"):
    """Written from the table of offsets, with none of the product's code."""
    body = b"".join(
        struct.pack("<IqHHB", relevance, time, len(text), uses, KINDS.index(kind)) + text.ljust(512, b"\0") + padding
        for kind, text, relevance, uses, time in [*short, *long]
    )
    fields = counters[0], b"TRMM", *counters[1:], len(short), len(long), checksum(body), 1, 0, 0
    return struct.pack("<Q4s5IHHI", *fields) + body


def unpack(content):
    conversation, turns, tokens, short = struct.unpack_from("<Q4xIII", content)
    assert struct.unpack_from("<I", content, 28) == (checksum(content[40:]),)
    found = []
    for start in range(40, len(content), 532):
        relevance, time, length, uses, kind = struct.unpack_from("<IqHHB", content, start)
        found.append((KINDS[kind], content[start + 17 : start + 17 + length], relevance, uses, time))
    return found[:short], found[short:], (conversation, turns, tokens)


def as_records(memory):
    scores = memory.scores()

    def record(entry):
        text, score = entry.origin.get("content", entry.value.encode()), scores[entry.key]
        return entry.kind, text, round(score.relevance * 1e6), score.uses, entry.origin["timestamp"]

    return [list(map(record, window)) for window in (memory.short_term(), memory.long_term())]


def edited(content, offset, replacement):
    content = content[:offset] + replacement + content[offset + len(replacement) :]
    return content[:28] + struct.pack("<I", checksum(content[40:])) + content[32:]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "memory.bin"


@pytest.fixture
def load(store, file):
    return lambda content, **options: file.write_bytes(content) and import_file(store, file, "users/alice", **options)


@pytest.fixture
def dump(memory, file):
    return lambda view=memory: (export_file(view, file, "trmm").losses, *unpack(file.read_bytes()))


def test_a_file_imports_with_its_values_and_exports_with_them_again(memory, load, file):
    result = load(pack())
    assert (result.format, result.added, as_records(memory)) == ("trmm", 6, [SHORT, LONG])
    assert "1 record is cut in mid-character" in result.notes[0]
    assert (memory.messages()[0].value, memory.messages()[0].role) == ("x" + "é" * 255 + "\ufffd", None)
    assert export_file(memory, file, "trmm").losses == []
    assert file.read_bytes() == pack(padding=bytes(3))


def test_a_second_import_adds_only_what_is_new(store, memory, load):
    assert (load(pack(), dry_run=True).added, store.head.seq) == (6, 0)
    load(pack())
    memory.delete(memory.long_term()[0].key)
    head = store.head
    assert (load(pack()).already_present, store.head) == (6, head)
    grown = load(pack([*SHORT, ("message", b"", 1000000, 0, 0)]))
    assert (grown.added, grown.already_present, len(memory.long_term())) == (1, 6, 2)


def test_an_imported_memory_lives_on(memory, load, dump):
    load(pack(counters=(7, 6, 100)))
    memory.add_message("hé", conversation="trmm-7")
    memory.maintain()
    losses, short, _, counters = dump()
    assert ([record[2] for record in short], counters) == ([381965, 10000, 618033, 618033], (7, 7, 103))
    assert losses == [
        "Left out the speaker and the conversation of 1 entry.",
        "Left out the time, writer and history of 1 entry.",
    ]
    memory.add_message("new", conversation="next")
    assert dump()[3] == (8, 1, 106)


def test_an_export_says_all_that_it_cuts_or_drops(memory, dump):
    memory.configure(long_term_capacity=258)
    memory.put("rule", "stay", kind="anchor")
    with memory.batch() as batch:
        for number in range(259):
            batch.put(f"k{number}", "v")
    memory.put("page", {"n": 1}, stratum="navigation")
    memory.add_message("€" * 200)
    losses, short, long, _ = dump()
    assert [record[:2] for record in short] == [("context", b'page: {"n": 1}'), ("message", ("€" * 170).encode())]
    assert [record[1] for record in long] == [b"rule: stay", *(b"k%d: v" % number for number in range(4, 259))]
    assert losses == [
        "Left out 2 entries: outside the two windows.",
        "Left out 2 entries with the lowest scores: a TRMM window holds 256.",
        "Cut 1 entry to 512 bytes.",
        'Wrote 257 entries as "key: value", since TRMM has no keys.',
        "Turned the value of 1 entry into text.",
        "Left out the speaker and the conversation of 1 entry.",
        "Left out the stratum, grade, weight, expiry or valid time of 1 entry.",
        "Changed the kind of 1 entry, since in TRMM the kind decides the window.",
        "Left out the time, writer and history of 258 entries.",
    ]
    assert dump(memory.at(1)) == ([], [], [], (0, 0, 0))


def test_oddities_that_trinity_accepts_are_imported_with_a_note(memory, load):
    result = load(pack([LONG[0]], []) + b"tail")
    assert values(memory.long_term()) == ["a\0b"]
    assert [note.split(" ", 3)[:3] for note in result.notes] == [["Moved", "1", "record"], ["Left", "out", "4"]]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (pack()[:39], "cut short: it has 39 bytes"),
        (pack()[:-1], "counts 6 records, which take 3,232 bytes, and it has 3,231"),
        (pack()[:-1] + b"\0", "checksum"),
        (edited(pack(), 20, b"\xff\xff\xff\xff"), "cut short"),
        (edited(pack(), 20, b"\2"), "checksum"),
        (edited(pack(), 32, b"\2"), "version 2"),
        (edited(pack(), 40 + 532 + 16, b"\5"), "Record 2 has the type 5"),
        (edited(pack(), 40 + 12, b"\1\2"), "Record 1 claims 513 bytes"),
        (edited(pack(), 8, b"TRMX"), "not UTF-8 text, a TRMM or QGC1 file"),
        (pack() + bytes(6_000_000), "more than 5,320,040 bytes"),
    ],
    ids=lambda case: case if type(case) is str else "",
)
def test_a_damaged_file_is_refused_with_its_cause_and_makes_no_store(path, file, content, problem):
    file.write_bytes(content)
    assert problem in cli("import", path, file, exit_code=1).stderr
    assert not path.exists()


def test_text_with_the_magic_in_its_place_is_no_trmm_file(load):
    assert load(b'{"name":"TRMM", "role": "user", "content": ""}'.replace(b'"name"', b'"nam"')).format == "chat"
    with pytest.raises(InvalidInputError, match="not a TRMM file"):
        load(b'{"role": "user", "content": ""}', format="trmm")


def expected_records(window):
    return [
        (
            each["type"],
            bytes.fromhex(each["hex"]) if each["text"] is None else each["text"].encode(),
            *(each[name] for name in ("relevance_fixed", "access_count", "timestamp")),
        )
        for each in window
    ]


def test_trinitys_own_files_import_and_export_with_their_values(file):
    originals = sorted(samples("formats").glob("*.trmm"))
    assert len(originals) >= 7
    for original in originals:
        expected, store = json.loads(original.with_suffix(".expected.json").read_text()), EventStore.in_memory()
        if not expected["valid"]:
            with pytest.raises(InvalidInputError, match="cut short" if "truncated" in original.name else "checksum"):
                import_file(store, original)
            assert store.head.seq == 0
            continue
        windows = [expected_records(expected[name]) for name in ("short_term", "long_term")]
        import_file(store, original)
        assert as_records(Memory(store)) == windows
        assert export_file(Memory(store), file, "trmm").losses == []
        assert unpack(file.read_bytes()) == (*windows, tuple(expected[name] for name in COUNTERS))


def test_a_short_answer_is_not_taken_for_that_of_another_file(memory, load):
    for question in (b"Book it?", b"Delete it?"):
        load(pack([("message", text, 1000000, 0, 0) for text in (question, b"yes")], []))
    assert values(memory.messages()) == ["Book it?", "yes", "Delete it?", "yes"]
    assert [message["role"] for message in memory.context().messages] == ["system"]


def test_an_import_says_if_it_overfills_a_window(memory, load):
    memory.configure(long_term_capacity=3)
    memory.put("mine", 1)
    assert load(pack([], LONG)).notes == [
        "The long-term window is over its capacity by 1. Evicted entries can still be read."
    ]
