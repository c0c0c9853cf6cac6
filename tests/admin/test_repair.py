import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from eventstore import (
    ConflictError,
    EventStore,
    Head,
    IntegrityError,
    Memory,
    NotAStoreError,
    ReadOnlyError,
    check_health,
    health_history,
    promote,
    record_health,
    repair,
)
from eventstore.format import records
from eventstore.projections.fold.cache import Cache
from eventstore.projections.windows.state import WindowFold
from eventstore.store import log_of
from support import (
    ROOT,
    SECRET,
    cli,
    cli_json,
    data_file,
    destroy,
    edit_record,
    everything,
    failed,
    files_holding,
    fill,
    flip_last_bit,
    note,
    raw_rows,
    record_key,
    run_python,
    seqs,
    verify_independently,
)

pytestmark = pytest.mark.in_ram


@pytest.fixture
def copy(path, tmp_path):
    """A current backup of a store of 200 events, a few of which take pages of their own."""
    with EventStore(fill(path, 190, size=300)) as store:
        store.append([note("y" * 9000, key="large")] * 10)
        store.backup(tmp_path / "copy.mem")
    return tmp_path / "copy.mem"


def wipe_out(path, *doomed):
    """Zero every copy of these records. A flipped bit would leave an erased one its use."""
    with raw_rows(path) as rows:
        found = [rows.get(record_key(seq)) for seq in doomed]
    content = data_file(path).read_bytes()
    for record in found:
        content = content.replace(record, bytes(len(record)))
    data_file(path).write_bytes(content)


def drop_an_index_row(path):
    with raw_rows(path) as rows:
        rows.delete(next(iter(rows.cursor()))[0])


def zero_pages(path, first, count):
    with data_file(path).open("r+b") as file:
        file.seek(first * 4096)
        file.write(bytes(count * 4096))


def cut_the_tail(path):
    with raw_rows(path) as rows:
        for seq in range(191, 201):
            rows.delete(record_key(seq))


DAMAGE = {
    "two records": lambda path: destroy(path, 5, 6),
    "the last record": lambda path: destroy(path, 200),
    "an index": drop_an_index_row,
    "the tail": cut_the_tail,
    "the meta pages": lambda path: zero_pages(path, 0, 2),
    "many pages": lambda path: zero_pages(path, 5, 25),
    "half the file": lambda path: os.truncate(data_file(path), data_file(path).stat().st_size // 2),
    "the file": lambda path: data_file(path).unlink(),
    "the volume": lambda path: shutil.rmtree(data_file(path).parent),
    "the manifest": lambda path: (path / "store.json").write_text("{"),
    "no manifest": lambda path: (path / "store.json").unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_current_backup_gives_back_every_event(path, copy, damage):
    original = everything(path)
    damage(path)
    assert check_health(path).state == "degraded"
    plan = repair(path, copy, dry_run=True)
    assert (plan.seq, plan.lost, check_health(path).ok) == (None, [], False)
    done = repair(path, copy, actor="ops", reason="disk")
    *events, request, account = everything(path)
    assert (events, request.actor, account.type, account.seq) == (original, "ops", "eventstore.repair", done.seq)
    report, restored = check_health(path), sum(last - first + 1 for first, last in done.restored)
    assert (report.state, report.repaired, report.health_score, done.restored) == (
        "repaired",
        restored,
        1,
        plan.restored,
    )
    assert (verify_independently(path).stderr, os.path.isdir(done.kept), repair(path, copy).was_sound) == (
        "",
        True,
        True,
    )
    with EventStore(path) as store:
        assert store.backup(copy).copied == 2


def test_health_names_every_event_at_fault_even_where_lmdb_cannot_read(path, copy):
    destroy(path, 5, 6, 70)
    zero_pages(path, 0, 2)
    report = check_health(path)
    assert [(fault.seq, fault.last_seq) for fault in report.faults] == [(None, None), (5, 6), (70, 70)]
    assert (report.total, report.healthy, report.broken, report.health_score, report.trust_level) == (
        200,
        197,
        3,
        0.985,
        "none",
    )
    assert "sound file" in {phase.name: phase.note for phase in report.phases}["indexes"]


def test_without_a_good_copy_nothing_changes_until_the_loss_is_accepted(path, copy):
    original, log_id = everything(path), cli_json("info", path)[0]["log_id"]
    destroy(path, 5)
    damaged = data_file(path).read_bytes()
    with pytest.raises(IntegrityError, match="no good copy of 1 of the events: 5"):
        repair(path)
    assert data_file(path).read_bytes() == damaged
    done = repair(path, accept_loss=True)
    with EventStore(path) as store:
        lost = list(store.read(4, 5, placeholders=True))
        assert (list(store.read(until=200)), store.log_id) == (original[:4] + original[5:], log_id)
        assert (lost[0].type, lost[0].hash, seqs(store.append([note()]))) == (
            "eventstore.lost",
            original[4].hash,
            [203],
        )
    report = check_health(path)
    assert (done.lost, report.state, report.lost, report.faults) == ([(5, 5)], "degraded", 1, [])
    assert ("has come back" in report.warnings[0], verify_independently(path).stderr) == (True, "")
    assert "DEGRADED" in cli("verify", path, exit_code=1).stdout
    assert (repair(path).was_sound, repair(path, copy).restored, check_health(path).state) == (
        True,
        [(5, 5)],
        "repaired",
    )
    assert repair(path, copy).was_sound


def test_a_lost_hash_gives_the_log_a_new_id_and_an_earlier_loss_stays_accepted(path, copy):
    destroy(path, 5, 6)
    assert repair(path, accept_loss=True).new_log_id
    with EventStore(path) as store, pytest.raises(ConflictError, match="new id"):
        store.backup(copy)
    drop_an_index_row(path)
    assert (repair(path).lost, check_health(path).lost, check_health(path).faults) == ([], 2, [])


def test_an_older_backup_restores_what_it_has(path, copy):
    with EventStore(path) as store:
        for _ in range(3):
            store.append([note("later")])
    destroy(path, 200, 202)
    done = repair(path, copy, accept_loss=True)
    assert (done.restored, done.lost, done.new_log_id) == ([(200, 200)], [(202, 202)], False)
    assert repair(path, copy).was_sound


def rewrite(path, seq, **changes):
    """Replace an event with one that matches its own hash."""
    event = everything(path)[seq - 1]
    body = records.Body(**{"type": "note", "namespace": "default", "key": event.key, "data": "forged"} | changes)
    before = Head(seq - 1, event.prev_hash)
    _, [(_, record)] = records.encode_batch(before, event.time_us, [body], [records.encode_body(body)], bytes(16))
    edit_record(path, seq, lambda _: record)


def test_a_rewritten_event_is_never_made_to_fit(path, copy):
    original = everything(path)
    destroy(path, 9)
    repair(path, copy)
    with EventStore(path) as store:
        store.append([note(namespace="gone")])
        store.erase("gone")
    rewrite(path, 10, causes=(11,))
    assert failed(check_health(path)) == {"chain": [11], "causes": [10]}
    repair(path, copy)
    assert (everything(path)[:200], files_holding(data_file(path).parent, "forged")) == (original, [])


def test_repair_refuses_another_log_a_diverged_one_and_a_backup(path, copy, tmp_path):
    shutil.copytree(path, tmp_path / "twin")
    for each in (path, tmp_path / "twin"):
        fill(each, 1)
    destroy(path, 5)
    for backup, error, problem in [
        (fill(tmp_path / "other", 5), ConflictError, "another log"),
        (tmp_path / "twin", ConflictError, "diverged"),
        (tmp_path / "nothing", NotAStoreError, "no store"),
    ]:
        with pytest.raises(error, match=problem):
            repair(path, backup, accept_loss=True)
    destroy(copy, 5)
    with pytest.raises(ReadOnlyError, match="is a backup"):
        repair(copy, accept_loss=True)
    assert failed(check_health(path)) == {"chain": [5]}


@pytest.mark.parametrize("doomed", [[], [5], [202]], ids=["the index", "an erased record", "the erasure"])
def test_repair_never_brings_back_what_was_erased(path, copy, doomed):
    with EventStore(path) as store:
        store.erase("default", purge=False)
        store.append([note("after")])
    wipe_out(path, *doomed)
    drop_an_index_row(path)
    done = repair(path, copy, accept_loss=True)
    assert (done.lost, check_health(path).erased, check_health(path).faults) == (
        [(202, 202)] * (doomed == [202]),
        200,
        [],
    )
    assert (done.kept, files_holding(path, "x" * 50, "y" * 50, "after")) == (None, ["after"])


@pytest.mark.parametrize("purge", [True, False])
def test_erasure_reaches_the_files_that_a_repair_kept(path, tmp_path, purge):
    with EventStore(path) as store:
        store.append([note(f"secret of {name}", namespace=name) for name in ("ann", "bob", "cat")])
        store.erase("cat")
        store.backup(tmp_path / "copy")
    edit_record(path, 1, flip_last_bit)
    kept = repair(path, tmp_path / "copy").kept
    assert kept in check_health(path).warnings[-1]
    assert f"Would delete {kept}" in cli("repair", path, "--discard-damaged", "--dry-run").stdout
    with EventStore(path) as store:
        store.erase("nobody"), store.erase("bob", dry_run=True)
        assert files_holding(Path(kept), "secret of bob") == ["secret of bob"]
        store.erase("bob", purge=purge)
        assert (store.purge(), files_holding(path, "secret of bob")) == (not purge, [])


def test_a_body_that_was_hidden_without_an_erasure_is_restored_and_one_put_back_is_erased(path, copy):
    with raw_rows(path) as rows:
        body = rows.get(record_key(200))
    with EventStore(path) as store:
        store.erase("default", "large")
    edit_record(path, 5, lambda record: records.as_erased(record, 999))
    edit_record(path, 200, lambda _: body)
    assert failed(check_health(path))["accounts"] == [5, 200]
    assert repair(path, copy).erased == []
    assert [event.is_placeholder for event in everything(path)[4::195]] == [False, True]


def test_a_sealed_store_is_repaired_only_with_its_secret_and_keeps_no_forged_append(path, copy):
    with EventStore(path) as store:
        store.seal(SECRET)
        store.backup(copy)
    edit_record(path, 201, lambda record: records.with_seal(record, b""))
    fill(path, 1)
    with pytest.raises(ReadOnlyError, match="its secret"):
        destroy(path, 5) or repair(path, copy)
    for backup in (None, copy):
        with pytest.raises(IntegrityError, match="not sealed with this secret"):
            repair(path, backup, secret=SECRET.upper(), accept_loss=True)
    done = repair(path, copy, secret=SECRET, accept_loss=True)
    assert (done.restored, done.lost, check_health(path, secret=SECRET).faults) == ([(5, 5)], [(202, 202)], [])


@pytest.mark.parametrize(("is_head_kept", "doomed"), [(True, 7), (False, 7), (False, 20)])
@pytest.mark.parametrize("can_lmdb_read", [True, False])
def test_a_head_file_that_lags_or_is_missing_hides_no_loss(path, is_head_kept, doomed, can_lmdb_read):
    for number in range(20):
        fill(path, 1)
        if number == 4:
            older = (path / "head").read_bytes()
    (path / "head").write_bytes(older if is_head_kept else b"")
    destroy(path, doomed)
    if not can_lmdb_read and doomed < 20:
        zero_pages(path, 0, 2)
    assert (repair(path, accept_loss=True).lost, check_health(path).total) == ([(doomed, doomed)], 22)


def test_a_store_that_was_rolled_back_gets_what_its_backup_has_beyond_it(path, copy, tmp_path):
    shutil.copytree(path, tmp_path / "older")
    with EventStore(fill(path, 5)) as store:
        store.backup(copy)
    assert repair(tmp_path / "older", copy).restored == [(201, 205)]


def test_an_event_that_was_restored_cannot_be_lost_again_without_consent(path, copy):
    destroy(path, 5)
    repair(path, accept_loss=True)
    repair(path, copy)
    destroy(path, 5)
    assert repair(path, dry_run=True).lost == [(5, 5)]


def test_a_lost_event_is_not_restored_after_an_erasure_that_might_have_taken_it(path, copy):
    destroy(path, 5)
    repair(path, accept_loss=True, discard_damaged=True)
    with EventStore(path) as store:
        erasure = store.erase("default")
    assert (erasure.lost, "lost events held" in erasure.out_of_reach[0]) == ([(5, 5)], True)
    assert "erase again" in cli("erase", path, "-n", "nobody", "--yes", exit_code=1).stderr
    done = repair(path, copy)
    assert (done.restored, done.still_lost, files_holding(path, "x" * 50)) == ([], 1, [])
    with EventStore(path) as store:
        store.append([note()])
        store.backup(shutil.copytree(copy, copy.with_name("followed")))
    assert files_holding(copy.with_name("followed"), "x" * 50) == []
    for doomed in (202, 204):  # the repair's event, and then the erasure's
        destroy(path, doomed)
        repair(path, copy, accept_loss=True, discard_damaged=True)
        assert (files_holding(path, "x" * 50), check_health(path).faults) == ([], [])


def test_a_record_that_names_a_lost_erasure_keeps_the_backups_bodies_out(path, copy):
    with EventStore(path) as store:
        store.erase("default", "large")
        store.append([note()])
    wipe_out(path, 195, 202)
    done = repair(path, copy, accept_loss=True, discard_damaged=True)
    assert (done.lost, files_holding(path, "y" * 50)) == ([(195, 195), (202, 202)], [])


def test_an_event_that_a_promoted_backup_kept_is_not_lost_again_without_consent(path, copy):
    destroy(path, 5)
    repair(path, accept_loss=True)
    with EventStore(path) as store:
        store.backup(copy)
    promote(copy)
    with EventStore(copy) as store:
        store.erase("default", "large")
    drop_an_index_row(copy)
    assert (repair(copy).lost, check_health(copy).lost) == ([], 0)
    destroy(copy, 5)
    assert repair(copy, dry_run=True).lost == [(5, 5)]


def test_a_forged_erasure_or_append_is_not_sealed_by_a_repair(path, copy, tmp_path):
    options = {"secret": SECRET, "witness": tmp_path / "witness"}
    with EventStore(path, witness=options["witness"]) as store:
        store.seal(SECRET)
        store.backup(copy)
    edit_record(path, 3, lambda record: records.as_erased(record, 999))
    edit_record(path, 201, lambda record: records.with_seal(record, b""))
    EventStore(fill(path, 1), witness=options["witness"]).close()
    (path / "head").unlink()
    plan = repair(path, copy, dry_run=True, **options)
    assert (plan.erased, plan.lost) == ([], [(202, 202)])
    with pytest.raises(IntegrityError, match="no good copy"):
        repair(path, copy, **options)


def test_a_damaged_list_of_erasures_in_the_witness_erases_nothing(path, copy, tmp_path):
    witness = tmp_path / "witness"
    with EventStore(path, witness=witness) as store:
        store.erase("default", "large")
    witness.write_bytes(flip_last_bit(witness.read_bytes()))
    assert failed(check_health(path, witness=witness)) == {"witness": [None]}
    with pytest.raises(IntegrityError, match="list of erasures"):
        repair(path, copy, witness=witness)


def test_the_backups_older_secret_is_no_licence_to_drop_what_came_later(path, copy):
    with EventStore(path) as store:
        store.seal(SECRET)
        store.backup(copy)
        store.seal(SECRET.upper())
    with pytest.raises(IntegrityError, match="give its present one"):
        repair(path, copy, secret=SECRET, accept_loss=True)


def test_without_a_manifest_the_volume_with_the_head_is_the_store(path, copy):
    shutil.copytree(path / "volume-1", copy.with_name("stale"))
    with EventStore(path) as store:
        store.erase("default", "large")
    original = everything(path)
    copy.with_name("stale").rename(path / "volume-1")
    (path / "store.json").unlink()
    assert (repair(path).lost, everything(path)[:202]) == ([], original)


def test_processes_that_have_the_store_open_go_on_in_the_repaired_one(path, copy):
    destroy(path, 5)
    with EventStore(path) as store:
        repair(path, copy)
        assert (len(list(store.read())), seqs(store.append([note()]))) == (202, [203])


def test_a_forged_cache_is_found_and_rebuilt(path):
    with EventStore(path) as store:
        memory, log = Memory(store), log_of(store).view()
        memory.put("rule", "stay", kind="anchor")
        assert (len(memory.long_term()), check_health(store).faults) == (1, [])
        Cache(log, WindowFold(log), "default").save(next(store.read()), WindowFold(log).initial())
        assert (memory.long_term(), failed(check_health(store))) == ([], {"caches": [1]})
        repair(path)
        assert (len(memory.long_term()), check_health(store).state) == (1, "repaired")


def test_generations_show_fitness_and_repairs_over_time(path, copy):
    cli("health", path, "--record")
    before = check_health(path).fingerprint
    destroy(path, 5)
    assert json.loads(cli("health", path, "--record", "--json", exit_code=1).stdout)["broken"] == 1
    cli("repair", path, "--from", copy)
    with EventStore(path) as store:
        assert record_health(store, check_health(store)).number == 3
        history = health_history(store)
    assert [(each.state, each.broken, each.repairs, each.failed) for each in history] == [
        ("healthy", 0, 0, []),
        ("degraded", 1, 0, ["chain"]),
        ("repaired", 0, 1, []),
    ]
    assert len({before, *(each.fingerprint for each in history)}) == 4
    assert "Fitness  █▁█\nRepairs  ▁▁█" in cli("health", path, "--history").stdout


@pytest.mark.skipif(not shutil.which("strace"), reason="It needs strace")
def test_one_trial_of_the_fault_campaign_restores_everything(tmp_path):
    code = """
        from benchmarks.faults import Path, make_stores, one_trial
        make_stores(Path(path))
        print(*one_trial(Path(path), "A kill in purge", 0))
    """
    assert run_python(code, tmp_path, cwd=ROOT).split() == ["reported", "restored"]


@pytest.mark.skipif(not shutil.which("strace"), reason="It needs strace")
@pytest.mark.long
def test_a_small_fault_campaign_finds_no_unreported_wrong_answer_and_restores_everything(tmp_path):
    command = [sys.executable, "-m", "benchmarks.faults", "--damage", "1", "--interruptions", "1"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    rows = [line.strip("| ").split(" | ") for line in result.stdout.splitlines()[2:]]
    assert (result.returncode, result.stderr, len(rows)) == (0, "", 11)
    assert [(row[-2], row[-1]) for row in rows] == [("0", row[1]) for row in rows]
