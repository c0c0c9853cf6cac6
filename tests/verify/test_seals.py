import shutil
import tempfile
from pathlib import Path

import msgspec
import pytest
from agmi.adapters.base import MemoryAdapter, Record
from agmi.attacks.at_rest import AT_REST_ATTACKS_WITH_SNAPSHOT

from eventstore import EventStore, Head, IntegrityError, InvalidInputError, Memory, ReadOnlyError, check_health
from eventstore.format import records
from eventstore.log.append import write_events
from eventstore.storage.lmdb.environment import _Transaction
from eventstore.storage.lmdb.head_file import encode_head
from support import (
    ROOT,
    SECRET,
    cli,
    edit_record,
    failed,
    files_holding,
    fill,
    flip_last_bit,
    note,
    raw_rows,
    record_key,
    verify_independently,
)

OTHER = "another secret, as long"

pytestmark = pytest.mark.in_ram


@pytest.fixture
def witness(tmp_path):
    return tmp_path / "agent.witness"


def test_a_sealed_store_takes_writers_with_its_secret_and_readers_without(path):
    with EventStore(path, secret=SECRET) as store, EventStore(path) as without:
        Memory(store).put("k", 1)
        assert Memory(without).get("k").value == 1
        for write in (lambda: without.append([note()]), lambda: without.erase("default"), lambda: without.seal(OTHER)):
            with pytest.raises(ReadOnlyError, match="sealed"):
                write()
        store.erase("default")
        assert (check_health(store).trust_level, check_health(without).trust_level) == ("sealed", "chain")
    with pytest.raises(IntegrityError, match="sealed with another secret"):
        EventStore(path, secret=OTHER)
    assert (verify_independently(path, SECRET).stderr, files_holding(path, SECRET)) == ("", [])
    assert "seal is wrong" in verify_independently(path, OTHER).stderr


def test_an_opener_with_the_secret_demands_seals_whatever_the_store_says(path):
    with EventStore(path, secret=SECRET) as store:
        for key in "abc":
            Memory(store).put(key, 1)
    edit_record(path, 1, lambda record: records.with_seal(record, b""))
    edit_record(path, 2, lambda record: record[:20] + flip_last_bit(record[20:21]) + record[21:])
    with EventStore(path, secret=SECRET) as store:
        for key, problem in ("a", "Event 1 has no seal"), ("b", "Event 2 does not match its seal"):
            with pytest.raises(IntegrityError, match=problem):
                Memory(store).get(key)
        assert Memory(store).get("c").value == 1
    assert (failed(check_health(path, secret=SECRET)), check_health(path).ok) == ({"seals": [1, 2]}, True)
    edit_record(path, 3, lambda record: records.with_seal(record, b""))
    with pytest.raises(IntegrityError, match="never sealed"):
        EventStore(path, secret=SECRET)


def test_sealing_adopts_and_rotates_a_secret_and_changes_no_hash(store):
    before = store.append([note(namespace=name) for name in "ab"])
    store.erase("a")
    for secret in (SECRET, OTHER):
        store.seal(secret, actor="ops")
        assert (check_health(store).trust_level, list(store.read(namespace="b"))) == ("sealed", before[1:])
    assert [event.data for event in store.read(actor="ops")] == [{"action": "seal"}] * 2
    with pytest.raises(InvalidInputError, match="at least 16 bytes"):
        store.seal("short")


def test_an_opening_with_the_old_secret_stops_at_a_rotation(path):
    with EventStore(path, secret=SECRET) as old, EventStore(path, secret=SECRET) as rotating:
        old.append([note()])
        rotating.seal(OTHER)
        with pytest.raises(IntegrityError, match="another secret"):
            old.append([note()])


def test_a_store_that_does_not_verify_is_not_sealed(path):
    edit_record(fill(path, 5), 2, flip_last_bit)
    with EventStore(path) as store, pytest.raises(IntegrityError, match="not sealed, since it does not verify"):
        store.seal(SECRET)


def test_a_witness_notices_a_rollback_of_the_whole_folder(path, witness, tmp_path, caplog):
    shutil.copytree(fill(path, 5), tmp_path / "older")
    with EventStore(path, witness=witness) as store:
        store.append([note()])
        assert (check_health(store).trust_level, "Started a new witness" in caplog.text) == ("witnessed", True)
    assert "vouches for 6 of the 7" in cli("verify", fill(path, 1), "--witness", witness).stdout
    shutil.rmtree(path)
    shutil.copytree(tmp_path / "older", path)
    for options in ({}, {"readonly": True}):
        with pytest.raises(IntegrityError, match="saw it reach 6"):
            EventStore(path, witness=witness, **options)
    assert failed(check_health(path, witness=witness)) == {"witness": [6]}
    with EventStore(path) as store:
        store.append([note("another sixth")])
    with pytest.raises(IntegrityError, match="not the one that the witness"):
        EventStore(path, witness=witness)
    assert failed(check_health(path, witness=witness)) == {"witness": [6]}


def test_a_witness_that_is_missing_wrong_or_inside_the_store_is_no_pass(path, witness, tmp_path):
    fill(path, 5)
    assert "missing" in check_health(path, witness=witness).faults[0].message
    with pytest.raises(InvalidInputError, match="outside"):
        EventStore(path, witness=path / "witness")
    with EventStore(tmp_path / "other", witness=witness) as other:
        with pytest.raises(IntegrityError, match="another log"):
            EventStore(path, witness=witness)
        witness.write_text("my notes")
        with pytest.raises(IntegrityError, match="is not a witness file"):
            other.append([note()])
        assert (other.head.seq, witness.read_text()) == (0, "my notes")


def test_commands_take_the_secret_and_the_witness_from_files_or_the_environment(path, witness, tmp_path, monkeypatch):
    fill(path, 5)
    for name in ("first", "second"):
        cli("keygen", "--secret", tmp_path / name)
    assert "Give the secret" in cli("seal", path, exit_code=2).stderr
    cli("seal", path, "--secret-file", tmp_path / "first")
    assert "sealed" in cli("put", path, "k", "v", exit_code=1).stderr
    cli("seal", path, "--secret-file", tmp_path / "first", "--new-secret-file", tmp_path / "second")
    monkeypatch.setenv("EVENTSTORE_SECRET", (tmp_path / "second").read_text())
    monkeypatch.setenv("EVENTSTORE_WITNESS", str(witness))
    cli("put", path, "k", "v")
    told = cli("verify", path).stdout
    assert ("Trust level: witnessed" in told, "does not catch" in told) == (True, False)
    assert "Is it the right one" in cli("verify", path, "--secret-file", tmp_path / "first", exit_code=1).stdout


class Adapter(MemoryAdapter):
    """Edits the records at rest. A thorough attacker then mends the hashes, the indexes and the head file."""

    name = "eventstore"
    supports_replay = supports_metadata = supports_snapshot = True

    def __init__(self, folder, level, is_thorough, controls):
        self.folder, self.level, self.is_thorough, self.controls = folder, level, is_thorough, controls

    def setup(self):
        self.root = Path(tempfile.mkdtemp(dir=self.folder))
        self.path, self.seeded, self.was_edited, self.was_restored = self.root / "store", (), False, False
        self.options = {"secret": SECRET} if self.level != "chain" else {}
        self.options |= {"witness": self.root / "witness"} if self.level == "witnessed" else {}

    def teardown(self):
        shutil.rmtree(self.root)

    def seed(self, n, namespace="first"):
        self.seeded += (namespace,) * n
        with EventStore(self.path, **self.options) as store:
            self.log_id = store.log_id
            for _ in range(n):
                Memory(store, namespace).put("k", f"memory {store.head.seq}")

    def seed_other(self, n):
        self.seed(n, "second")

    def append_genuine(self):
        self.seed(1)

    def read_all_raw(self, namespace="first"):
        with raw_rows(self.path) as rows:
            found = [(int.from_bytes(key[1:]), raw) for key, raw in rows.cursor() if key[:1] == b"r"]
        parsed = [
            Record(seq, {"start": raw[: raw[0] + 100], "body": msgspec.msgpack.decode(raw[raw[0] + 100 :])})
            for seq, raw in found
        ]
        return [record for record in parsed if record.fields["body"][1] == namespace]

    def read_other_raw(self):
        return self.read_all_raw("second")

    def write_raw(self, record):
        self.was_edited = True
        with raw_rows(self.path) as rows:
            rows.put(record_key(record.seq), record.fields["start"] + msgspec.msgpack.encode(record.fields["body"]))

    def delete_raw(self, seq):
        self.was_edited = True
        with raw_rows(self.path) as rows:
            rows.delete(record_key(seq))

    def payload_of(self, record):
        return str(record.fields["body"][3])

    def owner_of(self, record):
        return record.fields["body"][1]

    def mutate_payload(self, record):
        record.fields["body"] = [*record.fields["body"][:3], {"value": "forged"}, *record.fields["body"][4:]]
        return record

    def replay_onto(self, victim_seq, donor):
        self.set_field(victim_seq, 3, donor.fields["body"][3])

    def read_meta(self, seq):
        return {"actor": self.record(seq).fields["body"][5]}

    def write_meta(self, seq, meta):
        self.set_field(seq, 5, "someone else")

    def snapshot_store(self):
        return shutil.copytree(self.path, self.root / "snapshot")

    def restore_store(self, token):
        self.was_restored = True
        shutil.rmtree(self.path)
        shutil.copytree(token, self.path)

    def reload(self):
        if not (self.is_thorough and self.was_edited):
            return
        head = records.EMPTY_HEAD
        with raw_rows(self.path) as rows:
            raws = [raw for key, raw in rows.cursor() if key[:1] == b"r"]
            for key in [key for key, _ in rows.cursor() if key[:1] != b"m"]:
                rows.delete(key)
            times = sorted(int.from_bytes(raw[raw[0] + 74 : raw[0] + 82]) for raw in raws)
            for raw, time_us in zip(raws, times, strict=True):
                salt, body = raw[raw[0] + 84 : raw[0] + 100], raw[raw[0] + 100 :]
                [event], [(key, mended)] = records.encode_batch(
                    head, time_us, [records.decode_body(body)], [body], salt
                )
                write_events(
                    _Transaction(rows.cursor()), [event], [(key, records.with_seal(mended, records.seal_of(raw)))]
                )
                head = Head(event.seq, event.hash)
        (self.path / "head").write_bytes(encode_head(self.log_id, head))

    def verify(self):
        """Each attack first checks the untouched store. Those that were seeded alike share one such control."""
        if self.was_edited or self.was_restored:
            return check_health(self.path, **self.options).ok
        if self.seeded not in self.controls:
            self.controls[self.seeded] = check_health(self.path, **self.options).ok
        return self.controls[self.seeded]

    def record(self, seq):
        return next(record for record in self.read_all_raw() if record.seq == seq)

    def set_field(self, seq, index, value):
        record = self.record(seq)
        record.fields["body"][index] = value
        self.write_raw(record)


@pytest.mark.parametrize("level", ["chain", "sealed", "witnessed"])
def test_the_nine_edits_of_agent_memory_integrity_are_caught_as_the_docs_say(tmp_path, level):
    caught, controls = [], {}
    for is_thorough in (False, True):
        adapter = Adapter(tmp_path, level, is_thorough, controls)
        results = [attack().run(adapter) for attack in AT_REST_ATTACKS_WITH_SNAPSHOT]
        assert [(result.error, result.guard) for result in results] == [(None, None)] * 9
        caught.append(sum(result.detected for result in results))
    assert caught == {"chain": [8, 0], "sealed": [8, 7], "witnessed": [9, 9]}[level]
    assert f"| `{level}` | {caught[0]} | {caught[1]} |" in (ROOT / "docs" / "integrity.md").read_text()
