"""A shared log's database is checked like any other copy, and an erasure reaches all of them."""

import math
import os
import shutil
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest

from eventstore import (
    ConflictError,
    EventStore,
    IntegrityError,
    InvalidInputError,
    LockTimeoutError,
    Memory,
    ReadOnlyError,
    check_health,
    promote,
    repair,
)
from eventstore.format import records
from eventstore.log import copy
from eventstore.postgres import log_table, rewrite
from support import SECRET, data_file, destroy, everything, failed, files_holding, fill, note, seqs, wait_until

FLIP = "record = set_byte(record, length(record) - 1, get_byte(record, length(record) - 1) # 1)"


@pytest.fixture
def filled(host):
    store = host("a")
    for number in range(1, 11):
        store.append([note(number)])
    return store


def at(url, store):
    return f"{url}&replica={store.path}"


def roll_back(postgres, name, seq):
    postgres.sql(f"DELETE FROM {postgres.table(name)} WHERE seq > {seq}")
    postgres.sql("UPDATE eventstore.logs SET head = %s WHERE name = %s", seq, name)


@pytest.mark.parametrize(
    "change",
    [
        f"UPDATE {{0}} SET {FLIP} WHERE seq = 4",
        "DELETE FROM {0} WHERE seq = 4",
        "UPDATE {0} SET record = (SELECT record FROM {0} WHERE seq = 5) WHERE seq = 4",
        "UPDATE {0} SET record = '' WHERE seq = 4",
    ],
)
def test_a_damaged_row_enters_no_replica_is_reported_and_is_restored(postgres, log_name, host, filled, url, change):
    postgres.sql(change.format(postgres.table(log_name)))
    with pytest.raises(IntegrityError, match=r"database is damaged\. Event 4 ") as error:
        host("b")
    report = check_health(filled)
    assert (error.value.seq, failed(report), report.trust_level) == (4, {"database": [4]}, "none")
    assert repair(at(url, filled), dry_run=True).restored == [(4, 4)]
    assert failed(check_health(filled)) == {"database": [4]}
    assert repair(at(url, filled), actor="operator").seq == 12
    assert (check_health(host("b")).state, host("b").head) == ("repaired", filled.head)
    assert repair(at(url, filled)).was_sound


def test_a_rollback_is_noticed_by_every_host_that_saw_more_even_with_a_lag(postgres, log_name, host, filled):
    lagging, closed = host("b", max_lag_seconds=math.inf), host("c")
    closed.close()
    roll_back(postgres, log_name, 7)
    for use in (lambda: filled.head, lambda: filled.append([note()]), lambda: host("c")):
        with pytest.raises(IntegrityError, match="saw the log reach event 10"):
            use()

    def has_noticed():
        try:
            return not lagging.head
        except IntegrityError:
            return True

    wait_until(has_noticed)
    assert failed(check_health(filled)) == {"database": [8]}


@pytest.mark.parametrize("others", [1, 3, 5])
def test_a_rewritten_history_is_noticed_and_no_repair_overwrites_it(postgres, log_name, host, filled, url, others):
    roll_back(postgres, log_name, 7)
    written = host("b").append([note("another")] * others)
    with pytest.raises(IntegrityError, match="rolled back"):
        list(filled.read())
    with pytest.raises(ConflictError, match="diverged"):
        repair(at(url, filled))
    assert (list(host("c").read(7)), len(everything(filled.path))) == (written, 10)


def test_a_log_that_was_dropped_or_replaced_is_not_taken_for_a_new_one(postgres, log_name, host, filled):
    postgres.sql(f"DROP TABLE {postgres.table(log_name)}; DELETE FROM eventstore.logs WHERE name = '{log_name}'")
    for use in (lambda: filled.head, lambda: host("a")):
        with pytest.raises(IntegrityError):
            use()
    host("b")
    with pytest.raises(IntegrityError, match="it was replaced"):
        host("a")


def test_a_body_that_the_database_drops_without_an_erasure_is_noticed(postgres, log_name, host, filled):
    [(record,)] = postgres.sql(f"SELECT record FROM {postgres.table(log_name)} WHERE seq = 4")
    for name, by in ("b", 9), ("c", 99):
        postgres.sql(f"UPDATE {postgres.table(log_name)} SET record = %s WHERE seq = 4", records.as_erased(record, by))
        with pytest.raises(IntegrityError):
            list(host(name).read())
    assert failed(check_health(filled)) == {"database": [4]}


@pytest.mark.parametrize("harm", [lambda path: destroy(path, 4), lambda path: os.truncate(data_file(path), 8192)])
def test_a_damaged_replica_is_fetched_anew(filled, url, harm):
    head = filled.head
    filled.close()
    harm(filled.path)
    assert not check_health(at(url, filled)).ok
    assert not repair(at(url, filled)).was_sound
    report = check_health(at(url, filled))
    assert (report.state, report.head) == ("healthy", head)


@pytest.mark.parametrize("head_file_bytes", [64, 0])
def test_a_damaged_replica_still_testifies_to_a_rollback(postgres, log_name, filled, url, head_file_bytes):
    filled.close()
    os.truncate(f"{filled.path}/head", head_file_bytes)
    destroy(filled.path, 4)
    roll_back(postgres, log_name, 7)
    with pytest.raises(IntegrityError, match="no longer has the last event"):
        repair(at(url, filled))
    with pytest.raises(InvalidInputError, match="cannot record a loss"):
        repair(at(url, filled), accept_loss=True)


def in_tables(server, needle):
    server.sql("CHECKPOINT")
    return files_holding(server.data / "base", needle)


def test_an_erasure_reaches_the_database_and_every_replica(own_server, host, tmp_path):
    url, needle = own_server.url("agents"), "a-private-needle"
    a, busy, idle, offline = (host(name, url) for name in ("a", "busy", "idle", "offline"))
    for number in range(200):
        Memory(a, "users/bob").put(f"{needle}-{number % 5}", f"{needle} {os.urandom(number * 20).hex()}")
        Memory(a, "users/alice").put("count", number)
    for store in (busy, idle, offline):
        assert Memory(store, "users/bob").search(needle)
        assert Memory(store, "users/bob").long_term()
    pinned = Memory(busy, "users/bob").at(100)
    offline.close()
    own_server.sql("ANALYZE")
    assert in_tables(own_server, needle) == files_holding(offline.path, needle) == [needle]
    with psycopg.connect(own_server.conninfo) as old:  # Its snapshot would make VACUUM keep the dead rows.
        old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        done = a.erase("users/bob")
    assert any("write-ahead log" in line for line in done.out_of_reach)
    assert in_tables(own_server, needle) == files_holding(a.path, needle) == []
    assert pinned.entries() == Memory(busy, "users/bob").search(needle) == []
    busy.close()
    host("offline", url, readonly=True).close()
    host("new", url).close()
    for name in ("busy", "offline", "new"):
        assert files_holding(tmp_path / name, needle) == []
    wait_until(lambda: os.listdir(idle.path).count("volume-1") + len(list(Path(idle.path).glob("retired-*"))) == 0)
    assert files_holding(idle.path, needle) == []
    assert {check_health(store).state for store in (a, idle)} == {"healthy"}
    assert needle not in (own_server.folder / "log").read_text()


def test_an_erasure_without_a_purge_hides_at_once_and_is_purged_later(own_server, host):
    a, b = host("a", own_server.url("agents")), host("b", own_server.url("agents"))
    Memory(a).put("pin", "a-private-needle")
    a.erase("default", purge=False)
    assert (Memory(b).history("pin"), check_health(b).unfinished_purge) == ([], True)
    assert (b.purge(), b.purge(), in_tables(own_server, "a-private-needle")) == (True, False, [])
    assert a.head.seq == 3
    a.close()
    assert files_holding(a.path, "a-private-needle") == []


@pytest.mark.parametrize("rounds", [1, 5])
def test_writes_and_erasures_during_a_purge_are_kept(own_server, host, monkeypatch, rounds):
    a, b = host("a", own_server.url("agents")), host("b", own_server.url("agents"), lock_timeout_seconds=0.1)
    for number in range(6):
        Memory(a).put(f"pin-{number}", f"a-private-needle-{number}")
    copy_into, erased = log_table.LogTable.copy_into, [0]

    def and_meanwhile(self, connection, table, after, until):
        copy_into(self, connection, table, after, until)
        with suppress(LockTimeoutError):
            b.append([note("meanwhile")])
            if len(erased) <= rounds:
                b.erase("default", f"pin-{len(erased)}", purge=False)
                erased.append(len(erased))

    monkeypatch.setattr(log_table.LogTable, "copy_into", and_meanwhile)
    a.erase("default", "pin-0")
    assert len(erased) == 1 + min(rounds, rewrite._MAX_UNLOCKED_ATTEMPTS)
    assert [number for number in range(6) if not in_tables(own_server, f"a-private-needle-{number}")] == erased
    assert (host("c", own_server.url("agents")).head, check_health(b).ok) == (b.head, True)


def test_an_erasure_in_the_middle_of_catching_up_shows_no_half_state(host, monkeypatch):
    a, b = host("a"), host("b")
    for number in range(6):
        Memory(a).put(f"key-{number}", number)
    monkeypatch.setattr(log_table, "_ROWS_PER_FETCH", 2)
    monkeypatch.setattr(copy, "_EVENTS_PER_COMMIT", 2)
    fetch = log_table.LogTable.fetch

    def after_an_erasure(self, connection, after, until):
        if after == 2:
            a.erase("default", "key-4", purge=False)
        return fetch(self, connection, after, until)

    monkeypatch.setattr(log_table.LogTable, "fetch", after_an_erasure)
    assert seqs(b.read()) == [1, 2, 3, 4, 6, 7, 8]


@pytest.mark.parametrize("secret", [None, SECRET])
def test_a_backup_moves_a_store_into_the_database_and_out_again_with_the_same_hashes(path, url, tmp_path, secret):
    with EventStore(path, secret=secret) as store:
        for number in range(30):
            Memory(store).put(f"key-{number % 3}", f"needle-{number % 3}")
        assert store.backup(url).copied == 30
        store.erase("default", "key-1")
        done, checkpoint = store.backup(url), store.checkpoint()
    assert (done.copied, done.purged, "s3cret" in done.path) == (2, True, False)
    with EventStore(url, secret=secret, replica=tmp_path / "b") as shared:
        assert list(shared.read(placeholders=True)) == everything(path)
        with pytest.raises(ReadOnlyError, match="until it is promoted"):
            shared.append([note()])
        promote(url, secret=secret)
        shared.append([note()])
        assert check_health(shared, checkpoint=checkpoint).trust_level == "witnessed"
        shared.backup(tmp_path / "back.mem")
        assert everything(tmp_path / "back.mem") == list(shared.read(placeholders=True))
    promote(tmp_path / "back.mem", secret=secret)
    with EventStore(tmp_path / "back.mem", secret=secret) as back:
        assert seqs(back.append([note()])) == [34]
        with pytest.raises(ConflictError, match="live store"):
            back.backup(url)
    with pytest.raises(ConflictError, match="live store already"):
        promote(url, secret=secret)


def test_a_backup_in_the_database_follows_a_new_seal_and_refuses_another_log(path, url, tmp_path):
    with EventStore(fill(path, 20)) as store:
        store.backup(url)
        store.seal(SECRET)
        store.backup(url)
    assert check_health(f"{url}&replica={tmp_path / 'b'}", secret=SECRET).trust_level == "sealed"
    with EventStore(fill(tmp_path / "other.mem", 30)) as other, pytest.raises(ConflictError, match="another log"):
        other.backup(url)


def test_a_replica_can_take_the_place_of_a_database_that_is_gone(filled, postgres, log_name, tmp_path):
    head = filled.head
    filled.close()
    with EventStore(filled.path, readonly=True) as replica:
        replica.backup(postgres.url(f"{log_name}-anew"))
    promote(postgres.url(f"{log_name}-anew"))
    promote(shutil.copytree(filled.path, tmp_path / "local.mem"))
    for where in (postgres.url(f"{log_name}-anew"), tmp_path / "local.mem"):
        with EventStore(where) as store:
            assert store.append([note()])[0].prev_hash == head.hash


def test_a_repair_takes_no_other_store_for_a_damaged_replica(filled, url, path):
    os.truncate(data_file(fill(path, 300)), 8192)
    (path / "head").unlink()
    with pytest.raises(ConflictError, match="not a replica of this log"):
        repair(f"{url}&replica={path}")


def test_a_repair_keeps_the_events_and_erasures_past_a_head_that_was_set_back(postgres, log_name, host, url):
    a, b = host("a"), host("b")
    Memory(a).put("pin", "private")
    a.close()
    b.erase("default")
    written = b.append([note()])
    postgres.sql("UPDATE eventstore.logs SET head = 1 WHERE name = %s", log_name)
    assert repair(at(url, a)).restored == []
    assert (Memory(host("c")).history(), list(host("c").read(type="note"))) == ([], written)


def test_a_damaged_row_does_not_hide_that_two_histories_have_diverged(postgres, log_name, host, filled, url):
    roll_back(postgres, log_name, 5)
    host("b").append([note("another")] * 4)
    postgres.sql(f"UPDATE {postgres.table(log_name)} SET {FLIP} WHERE seq = 9")
    with pytest.raises(ConflictError, match="differ at event 6"):
        repair(at(url, filled))


def test_no_write_is_acknowledged_onto_a_database_that_is_behind_the_replica(postgres, log_name, host, monkeypatch):
    a, sharing, lock = host("a"), host("a"), log_table.LogTable.lock

    def after_a_failover(*arguments):
        monkeypatch.setattr(log_table.LogTable, "lock", lock)
        sharing.append([note()])
        roll_back(postgres, log_name, 0)
        return lock(*arguments)

    monkeypatch.setattr(log_table.LogTable, "lock", after_a_failover)
    with pytest.raises(IntegrityError, match="has lost events"):
        a.append([note()])


@pytest.mark.parametrize("byte", [3, 20])
def test_one_damaged_seal_is_no_new_secret(postgres, log_name, filled, url, byte):
    filled.seal(SECRET)
    flip = f"record = set_byte(record, {byte}, get_byte(record, {byte}) # 1)"
    postgres.sql(f"UPDATE {postgres.table(log_name)} SET {flip} WHERE seq = 11")
    assert failed(check_health(at(url, filled))) == {"database": [11]}
    assert repair(at(url, filled), secret=SECRET).restored == [(11, 11)]


def test_seals_are_neither_stripped_nor_turned_back_by_a_repair(postgres, log_name, host, filled, url):
    filled.seal(SECRET)
    postgres.sql(f"UPDATE {postgres.table(log_name)} SET record = '\\x00'::bytea || substring(record FROM 26)")
    with pytest.raises(IntegrityError, match="lost its seals"):
        host("a")
    assert repair(at(url, filled), secret=SECRET).restored == [(1, 11)]
    filled.close()
    host("b", secret=SECRET).seal(f"new {SECRET}")
    with pytest.raises(ConflictError, match="another secret"):
        repair(at(url, filled), secret=SECRET)


def test_a_seal_in_the_middle_of_catching_up_leaves_no_mixed_replica(host, filled, monkeypatch):
    b, fetch = host("b"), log_table.LogTable.fetch
    filled.append([note()])

    def after_a_seal(*arguments, **span):
        monkeypatch.setattr(log_table.LogTable, "fetch", fetch)
        filled.seal(SECRET)
        return fetch(*arguments, **span)

    monkeypatch.setattr(log_table.LogTable, "fetch", after_a_seal)
    assert b.head.seq >= 11
    assert len(list(host("b", secret=SECRET).read())) == 12
