import json
import math
import struct
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from eventstore import Continuity, EventStore, InvalidInputError, Memory
from eventstore.tools.exporters import export_file
from eventstore.tools.formats.continuity_region import _crc32c
from eventstore.tools.importers import import_file
from support import cli, samples

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def record(number):
    return 1_700_000_000_000 - 7 * number, 0.5, -number, number / 4, -128, 127, number, 300 + number


def pack(records, capacity, flags=1, version=1, layout=0x434F4E54):
    """Append to a ring as Spector does, from the table of offsets."""
    content = bytearray(96 + 32 * capacity)
    struct.pack_into("<IiiiqqiIqq", content, 0, 0x534D4B4D, version, 0, flags, 32, capacity, 0, layout, 5, 5)
    struct.pack_into("<I", content, 56, _crc32c(content[:56]))
    for number, each in enumerate(records):
        struct.pack_into("<qfffbbbh", content, 96 + 32 * (number % capacity), *each)
    struct.pack_into(
        "<iiqi", content, 64, len(records) % capacity, len(records), records[-1][0] if records else 0, capacity
    )
    return bytes(content)


def ring(appends, capacity=4):
    return pack([record(number) for number in range(appends)], capacity)


def as_records(memory):
    snapshots = Continuity(memory).snapshots()
    return [((each.time - EPOCH) // timedelta(milliseconds=1), *each.figures.values()) for each in snapshots]


def edited(content, offset, replacement):
    return content[:offset] + replacement + content[offset + len(replacement) :]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "region.smd"


@pytest.fixture
def load(store, file):
    return lambda content, **options: file.write_bytes(content) and import_file(store, file, "users/alice", **options)


def test_the_checksum_has_its_published_check_value():
    assert _crc32c(b"123456789") == 0xE3069283


@pytest.mark.parametrize("appends", [0, 3, 4, 5, 8, 11])
def test_a_ring_imports_in_the_order_of_its_appends_and_exports_byte_for_byte(memory, load, file, appends):
    result = load(ring(appends))
    assert (result.format, result.added, bool(result.notes)) == ("continuity", min(appends, 4), appends > 4)
    assert as_records(memory) == [record(number) for number in range(appends)][-4:]
    assert all(each.point is each.digest is None for each in Continuity(memory).snapshots())
    assert export_file(memory, file).losses == []
    assert file.read_bytes() == ring(appends)


def test_a_ring_that_has_moved_on_adds_its_new_snapshots_and_keeps_the_old(store, memory, load, file):
    load(ring(6))
    head = store.head
    assert (load(ring(6)).already_present, load(ring(7), dry_run=True).added, store.head) == (4, 1, head)
    assert (load(ring(9)).added, as_records(memory)) == (3, [record(number) for number in range(2, 9)])
    assert export_file(memory, file).losses == ["Left out the oldest 3 snapshots: the ring holds 4."]
    assert file.read_bytes() == ring(9)
    assert export_file(memory, file, capacity=10).losses == []
    assert file.read_bytes() == pack([record(number) for number in range(2, 9)], 10)


def test_imports_at_once_add_each_snapshot_once(store, file):
    file.write_bytes(ring(3))
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda _: import_file(store, file).added, range(4))) == 3


def test_an_export_says_what_it_filled_in_and_rounded(store, memory, file):
    figures = {"trace_g": 1e300, "prior_drift": 0.5, "valence": -5, "arousal": 0, "energy": 1}
    taken = Continuity(memory).snapshot(**figures)
    assert export_file(memory, file).losses == [
        "Wrote phi_cc as 0 in 1 snapshot that did not give it.",
        "Rounded trace_g to a 32-bit float in 1 snapshot.",
        "Wrote soul_version as 1 in 1 snapshot that did not give it.",
        "Left out the point, digest and writer of 1 snapshot, and times below 1 ms.",
    ]
    assert (file.stat().st_size, import_file(store, file, "users/alice").added) == (96 + 32 * 10_000, 0)
    import_file(store, file, "copy")
    assert as_records(Memory(store, "copy")) == [
        (taken.time.timestamp() * 1000, 0, pytest.approx(3.4028235e38), 0.5, -5, 0, 1, 1)
    ]
    with pytest.raises(InvalidInputError, match="capacity must be"):
        export_file(memory, file, capacity=0)


def test_a_figure_that_is_nan_counts_as_not_given(memory, load):
    content = pack([(1, math.nan, 0, 0, 0, 0, 0, 1)], 2)
    assert "NaN" in load(content).notes[0]
    assert (Continuity(memory).snapshots()[0].phi_cc, load(content).added) == (None, 0)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (ring(3)[:95], "cut short: it has 95 bytes"),
        (ring(3)[:-1], "4 slots take 224 bytes, and it has 223"),
        (edited(ring(3), 40, b"\6"), "checksum"),
        (edited(ring(3), 64, b"\2"), "cannot be at slot 2 after 3 appends"),
        (edited(ring(3), 80, bytes(4)), "ring of 0 slots"),
        (edited(ring(3), 80, b"\xff\xff\xff\x7f"), "cut short"),
        (edited(ring(3), 64, struct.pack("<ii", 2, 2)), "more than the 2 snapshots"),
        (edited(ring(3), 72, b"\1"), "newest snapshot"),
        (edited(ring(3), 96 + 32 + 21, b"\xff"), "Snapshot 2 is damaged: arousal"),
        (edited(ring(3), 96 + 7, b"\x70"), "Snapshot 1 is damaged: its time"),
        (pack([], 4, flags=3), "encrypted"),
        (pack([], 4, version=2), "version 2"),
        (pack([], 4, layout=0x42554E44), "bundle"),
    ],
    ids=lambda case: case if type(case) is str else "",
)
def test_a_damaged_region_is_refused_with_its_cause_and_makes_no_store(path, file, content, problem):
    file.write_bytes(content)
    assert problem in cli("import", path, file, exit_code=1).stderr
    assert not path.exists()


def test_spectors_own_files_import_with_their_values_and_export_byte_for_byte(file):
    originals = sorted(samples("formats").glob("*.smd"))
    assert len(originals) >= 5
    for original in originals:
        expected, store = json.loads(original.with_suffix(".expected.json").read_text()), EventStore.in_memory()
        import_file(store, original)
        assert as_records(Memory(store)) == [tuple(each.values()) for each in expected["snapshots_oldest_first"]]
        assert (Continuity(Memory(store)).largest_drift() or 0) == expected["longitudinal_drift"]
        assert export_file(Memory(store), file).losses == []
        assert file.read_bytes() == original.read_bytes()
