"""Damaged stores: nothing wrong is served, everything is reported, and the reporter survives."""

import os
import random
import shutil

import lmdb
import pytest

from eventstore import EventStore, Head, IntegrityError, Memory, check_health
from eventstore.format import records
from eventstore.log import indexes
from eventstore.storage.lmdb.environment import Volume
from support import data_file, faults_in_process, fill, note, raw_rows, record_key, run_command, seqs

PAGE = os.sysconf("SC_PAGE_SIZE")

pytestmark = pytest.mark.in_ram


def flipped(content, position, mask=1):
    return content[:position] + bytes([content[position] ^ mask]) + content[position + 1 :]


FILE_PHASES = ("structure", "chain", "indexes", "head")


def verdicts(path):
    return {phase.name: phase.verdict for phase in check_health(path).phases if phase.name in FILE_PHASES}


def forge(rows, seq, *, prev_hash=None, time_us=None, body=None):
    """Replace a record by one whose own hash is right."""
    old = records.decode_record(seq, rows.get(record_key(seq)))
    body = body or records.Body(old.type, old.namespace, old.key, "forged")
    head = Head(seq - 1, prev_hash or old.prev_hash)
    _, [row] = records.encode_batch(head, time_us or old.time_us, [body], [records.encode_body(body)], bytes(16))
    rows.put(*row)


def test_any_changed_byte_of_an_event_is_reported_with_its_seq(path):
    with EventStore(path) as store:
        memory = Memory(store, "a", actor="me")
        for key in "xyz":
            memory.put(key, "value", reason="why")
    with raw_rows(path) as rows:
        stored = {seq: rows.get(record_key(seq)) for seq in (1, 2, 3)}
    good = data_file(path).read_bytes()
    for seq, record in stored.items():
        for position in range(len(record)):
            data_file(path).write_bytes(good.replace(record, flipped(record, position, 1 << position % 8)))
            with EventStore(path, readonly=True) as store:
                assert [fault.seq for fault in faults_in_process(store)] == [seq]
                for read in (store.read(), store.read(namespace="a", reverse=True)):
                    with pytest.raises(IntegrityError) as error:
                        list(read)
                    assert error.value.seq == seq
                with pytest.raises(IntegrityError, match=f"Event {seq} "):
                    Memory(store, "a").get("xyz"[seq - 1])
                assert Memory(store, "a").get("xyz"[seq % 3]).value == "value"


@pytest.mark.parametrize("seq", [1, 12, 20])
def test_a_changed_byte_of_an_events_row_key_is_reported_with_its_seq(path, seq):
    good = data_file(fill(path, 20)).read_bytes()
    for position in (0, 1, 8):  # the table's letter, and the seq's highest and lowest byte
        data_file(path).write_bytes(good.replace(record_key(seq), flipped(record_key(seq), position, 0x40)))
        assert seq in [fault.seq for fault in check_health(path).faults]


def test_verify_goes_on_past_a_fault_and_exits_with_1(path):
    with raw_rows(fill(path, 30)) as rows:
        for seq in (4, 17):
            rows.put(record_key(seq), flipped(rows.get(record_key(seq)), 110))
    result = run_command("verify", path)
    assert result.returncode == 1
    assert "Event 4 does not match its stored hash" in result.stdout
    assert "Event 17 does not match its stored hash" in result.stdout
    with EventStore(path) as store:
        assert (seqs(store.read(until=3)), seqs(store.read(4, 6))) == ([1, 2, 3], [5, 6])


def swap(rows):
    rows.put(record_key(4), rows.replace(record_key(5), rows.get(record_key(4))))


@pytest.mark.parametrize(
    ("edit", "seq", "message"),
    [
        (lambda rows: rows.delete(record_key(4)), 4, "Event 4 is missing"),
        (lambda rows: rows.delete(record_key(1)), 1, "Event 1 is missing"),
        (lambda rows: rows.put(record_key(4), b""), 4, "cut short"),
        (swap, 4, "event 5 is stored in its place"),
        (lambda rows: forge(rows, 4), 5, "does not follow from event 4"),
    ],
)
def test_gaps_reordering_and_rewrites_are_neither_served_nor_skipped(path, edit, seq, message):
    with raw_rows(fill(path, 20)) as rows:
        edit(rows)
    assert [fault.seq for fault in check_health(path).faults if message in fault.message] == [seq]
    with EventStore(path) as store:
        with pytest.raises(IntegrityError) as error:
            list(store.read())
        assert error.value.seq == seq
        for read in (store.read(reverse=True), store.read(namespace="default")):
            with pytest.raises(IntegrityError):
                list(read)


@pytest.mark.parametrize(
    ("seq", "forgery", "message"),
    [
        (1, {"prev_hash": b"x" * 32}, "does not begin a chain"),
        (11, {"time_us": 1}, "earlier time"),
        (10, {"time_us": 2**55}, "another time than the rest of its batch"),
        (10, {"time_us": 2**62}, "impossible time"),
        (11, {"body": records.Body("t", "default", causes=(11,))}, "not an earlier event"),
        (11, {"body": records.Body(5, "default")}, "cannot be decoded"),
    ],
)
def test_a_forged_event_that_breaks_a_rule_is_reported(path, seq, forgery, message):
    with raw_rows(fill(path, 11)) as rows:
        forge(rows, seq, **forgery)
    assert [fault.seq for fault in check_health(path).faults if message in fault.message] == [seq]


def test_nothing_is_appended_onto_a_damaged_head(path):
    with raw_rows(fill(path, 5)) as rows:
        rows.put(record_key(5), flipped(rows.get(record_key(5)), 10))
    with EventStore(path) as store, pytest.raises(IntegrityError, match="Event 5"):
        store.append([note()])


def test_every_lost_changed_or_added_index_row_is_reported(path):
    with EventStore(path) as store:
        store.append([note(namespace="a/b", key="k")] * 34, idempotency_key="once")
        store.append([note(namespace="a", key="k", valid_from="2020-01-01"), note(namespace="a/b")])
    good = data_file(path).read_bytes()
    with raw_rows(path) as rows:
        index = [(key, value) for key, value in rows.cursor() if key[:1] in indexes.TABLES]
    assert len(index) == 10
    edits = [(key, None) for key, _ in index]
    edits += [(flipped(key, 3), value) for key, value in index]
    edits += [(key, value + (1).to_bytes(8)) for key, value in index]
    edits += [(key, flipped(value, len(value) - 1, mask)) for key, value in index if value for mask in (1, 2, 128)]
    for key, value in edits:
        data_file(path).write_bytes(good)
        with raw_rows(path) as rows:
            rows.delete(key) if value is None else rows.put(key, value)
        with EventStore(path) as store:
            assert faults_in_process(store)


def test_an_index_that_points_at_anothers_event_is_never_served(path):
    with EventStore(path) as store:
        Memory(store, "alice").put("secret", 1)
        Memory(store, "bob").put("secret", 2)
    with raw_rows(path) as rows:
        rows.put(indexes.key_prefix("bob", "secret") + b"s\xff", (1).to_bytes(8))
        rows.put(indexes.ranges_in("bob") + (1).to_bytes(8), (1).to_bytes(8))
    with EventStore(path) as store:
        bob = Memory(store, "bob")
        for read in (lambda: bob.get("secret"), lambda: bob.history("secret"), bob.history, bob.entries):
            with pytest.raises(IntegrityError, match="index is damaged"):
                read()


def test_a_commit_undone_by_one_bit_of_a_meta_page_is_noticed(path):
    fill(path, 30)  # With the commit that created it, that makes four; the fourth is on meta page 0.
    content = data_file(path).read_bytes()
    assert content[144] == 4
    data_file(path).write_bytes(flipped(content, 144, 4))
    with pytest.raises(IntegrityError, match="lost its tail: it ends at event 20, but had reached 30") as error:
        EventStore(path)
    assert error.value.seq == 21
    assert verdicts(path)["head"] == "failed"


@pytest.mark.parametrize("position", [16, 20, 41, 43, 44, 45, 92, 93, 139, 143])
def test_a_damaged_meta_page_is_reported_and_refused_before_lmdb_believes_it(path, position):
    data_file(fill(path, 30)).write_bytes(flipped(data_file(path).read_bytes(), position, 4))
    assert "meta page" in check_health(path).faults[0].message
    with pytest.raises(IntegrityError, match="meta page"):
        EventStore(path)


def test_an_index_that_lists_an_event_twice_is_never_served(path):
    with raw_rows(fill(path, 10)) as rows:
        rows.put(indexes.ranges_in("default") + (5).to_bytes(8), (6).to_bytes(8))
    with EventStore(path) as store, pytest.raises(IntegrityError, match="twice"):
        list(store.read(namespace="default"))


def test_an_older_data_file_put_back_is_refused_until_the_loss_is_accepted(path, tmp_path):
    shutil.copy(data_file(fill(path, 10)), tmp_path / "old")
    with EventStore(path) as store:
        store.append([note()])
        noted = (path / "head").read_bytes()
        (tmp_path / "old").rename(data_file(path))
        with pytest.raises(IntegrityError, match="lost its tail"):
            store.append([note()])
    assert (path / "head").read_bytes() == noted
    (path / "head").unlink()
    assert verdicts(path) == {"structure": "passed", "chain": "passed", "indexes": "passed", "head": "skipped"}
    fill(path, 1)
    assert verdicts(path)["head"] == "passed"


def test_a_history_that_diverged_from_the_head_file_is_refused(path, tmp_path):
    shutil.copytree(fill(path, 1), tmp_path / "twin")
    shutil.copy(data_file(fill(tmp_path / "twin", 5)), data_file(fill(path, 1)))
    with pytest.raises(IntegrityError, match="Event 2 is not the one that was appended"):
        EventStore(path)


@pytest.mark.parametrize("content", [None, b"", bytes(64)], ids=["behind", "empty", "zeroed"])
def test_a_head_file_as_a_power_cut_leaves_it_does_no_harm(path, content):
    behind = (fill(path, 1) / "head").read_bytes()
    (fill(path, 1) / "head").write_bytes(behind if content is None else content)
    assert check_health(path).ok
    assert check_health(fill(path, 1)).healthy == 3


def test_a_log_that_ends_inside_a_batch_is_reported(path):
    with raw_rows(fill(path, 10)) as rows:
        rows.delete(record_key(10))
    (path / "head").unlink()
    assert "inside a batch" in check_health(path).faults[0].message


@pytest.mark.parametrize("share", [0, 0.001, 0.03, 0.3, 0.7, 0.99])
@pytest.mark.parametrize("how", ["truncated", "zeroed"])
@pytest.mark.in_turn("how")
def test_a_truncated_or_zeroed_file_gives_a_report_and_exit_1_never_a_signal(path, how, share):
    with EventStore(path) as store:
        store.append([note("x" * 200, key=str(number)) for number in range(1000)])
    size = data_file(path).stat().st_size
    os.truncate(data_file(path), int(size * share))
    if how == "zeroed":
        os.truncate(data_file(path), size)
    result = run_command("verify", path)
    assert (result.returncode, result.stderr) == (1, "")
    assert "FAILED" in result.stdout
    if how == "truncated":
        result = run_command("log", path)
        assert (result.returncode, "Repair" in result.stderr) == (1, True)


def test_each_zeroed_page_is_reported_or_held_nothing(path):
    good = data_file(fill(path, 120, size=300)).read_bytes()
    reported = 0
    for start in range(0, len(good), PAGE):
        data_file(path).write_bytes(good[:start] + bytes(PAGE) + good[start + PAGE :])
        report = check_health(path)
        assert not report.ok or report.healthy == 120
        reported += not report.ok
    assert reported > 12


def test_random_bit_flips_are_reported_or_change_no_answer(path):
    with EventStore(fill(path, 60)) as store:
        expected = list(store.read(namespace="default", key="k1")), list(store.read())
    good, rng = data_file(path).read_bytes(), random.Random(8)
    used = [position for position, byte in enumerate(good) if byte]
    for position in rng.sample(used, 25):
        data_file(path).write_bytes(flipped(good, position, 1 << rng.randrange(8)))
        if check_health(path).ok:
            with EventStore(path) as store:
                assert (list(store.read(namespace="default", key="k1")), list(store.read())) == expected


def test_a_cut_inside_a_final_large_value_is_refused_at_opening(path):
    with EventStore(fill(path, 100)) as store:
        store.append([note(b"\x07" * 500_000)])
    assert data_file(path).read_bytes()[-3 * PAGE : -2 * PAGE] == b"\x07" * PAGE
    os.truncate(data_file(path), data_file(path).stat().st_size - 10 * PAGE)
    assert "cut short" in run_command("log", path).stderr
    assert run_command("verify", path).returncode == 1


def test_a_healthy_file_that_ends_before_its_last_page_opens(path):
    fill(path, 100)
    with lmdb.open(str(data_file(path).parent)) as env, env.begin(write=True) as txn:
        txn.put(b"a", b"")
        txn.delete(b"a")
        txn.put(b"a", bytes(400_000))
        txn.delete(b"a")
    volume = Volume(str(data_file(path).parent), writable=False)
    volume.open()
    missing = volume.missing_bytes()
    volume.close()
    assert missing > 0
    assert check_health(path).ok
    assert check_health(fill(path, 1)).healthy == 101


def test_every_damaged_row_of_a_long_version_list_is_reported(path):
    with EventStore(path) as store:
        store.append([note(key="k")] * 100)
    good = data_file(path).read_bytes()
    with raw_rows(path) as rows:
        lists = [(key, value) for key, value in rows.cursor() if key[:1] == indexes.KEYS][:-1]
    assert len(lists) == 3
    for key, value in lists:
        moved = key[:-1] + bytes([key[-1] + 5])
        for edits in [
            {key: None},
            {key: value[:80] + value[88:]},
            {key: flipped(value, 87, 128)},
            {key: None, moved: value},
            {key: value[:8], moved: value},
        ]:
            data_file(path).write_bytes(good)
            with raw_rows(path) as rows:
                for row_key, edited in edits.items():
                    rows.delete(row_key) if edited is None else rows.put(row_key, edited)
            with EventStore(path) as store:
                assert faults_in_process(store), edits
