"""The quick part of a verification changes no finding, and a check of the chain only says what it left out."""

import mmap
import os
import random
import signal

import pytest

from eventstore import EventStore, Head, Memory, check_health
from eventstore.format import records
from eventstore.format.signed_notes import read_note
from eventstore.log import indexes
from eventstore.log.witness import Witness
from eventstore.store import log_of
from eventstore.util.fork_pool import map_in_workers
from eventstore.util.isolation import Crashed, run_isolated
from eventstore.verify import fast_pass
from eventstore.verify.chain import verify_rows
from eventstore.verify.event_checks import VerifyJob
from eventstore.verify.report import Findings
from eventstore.verify.worker import MIN_BYTES_FOR_WORKERS
from support import SECRET, data_file, edit_record, failed, fill, flip_last_bit, note, raw_rows, record_key

LARGE = 3000


def live_variously(store, rng, clock):
    for number in range(25):
        events = [
            note(
                number,
                namespace=rng.choice(["a", "a", "a/b", "c/d"]),
                key=rng.choice([None, "hot", "hot", "x" * 80, f"k{rng.randrange(9)}"]),
                valid_from=rng.choice([None, None, "2020-01-01"]),
                causes=[-1] if position and rng.random() < 0.3 else [],
            )
            for position in range(rng.randint(1, 9))
        ]
        store.append(events, idempotency_key=rng.choice([None, f"once-{number}"]))
        clock.move(seconds=1)
        if number == 15:
            store.erase("c/d", "hot", purge=False)


def spoil(rows, rng, last):
    """Change one row. A forger also mends the hashes, of that record and of all after it."""
    seq, how = rng.randint(1, last), rng.choice(["flip", "flip", "drop", "stray", "index", "swap", "forge", "forge"])
    key, record = record_key(seq), rows.get(record_key(seq))
    index = [row for row in rows.cursor() if row[0][:1] in indexes.TABLES]
    if how == "flip":
        position = rng.randrange(len(record))
        rows.put(key, record[:position] + bytes([record[position] ^ 1 << rng.randrange(8)]) + record[position + 1 :])
    elif how == "drop":
        rows.delete(key)
    elif how == "stray":
        rows.put(key + b"x", record)
    elif how == "index":
        key, value = rng.choice(index)
        rows.put(key, flip_last_bit(value)) if value and rng.random() < 0.5 else rows.delete(key)
    elif how == "swap":
        key, value = rng.choice([row for row in index if len(row[1]) >= 16])
        rows.put(key, value[8:16] + value[:8] + value[16:])
    else:
        forge_from(rows, seq, last, rng.choice(["nothing", "earlier", "later", "cause", "body", "namespace", "flags"]))


def forge_from(rows, first, last, what):
    prev_hash = records.decode_record(first, rows.get(record_key(first))).prev_hash
    for seq in range(first, last + 1):
        old = records.decode_record(seq, record := rows.get(record_key(seq)))
        rest, time_us, flags = record[record[0] + records.LINK_END :], old.time_us, old.flags
        if seq == first and not old.is_placeholder:
            time_us += {"earlier": -(10**7), "later": 1}.get(what, 0)
            flags |= 4 * (what == "flags")
            bodies = {"cause": records.Body("t", "a", causes=(seq,)), "body": 5, "namespace": records.Body("t", "")}
            rest = b"B" + bytes(16) + records.encode_body(bodies[what]) if what in bodies else rest
        link = b"E" + prev_hash + seq.to_bytes(8) + time_us.to_bytes(8) + bytes([flags])
        prev_hash = records.blake3(
            link + (rest[1:33] if old.is_placeholder else records.blake3(rest).digest())
        ).digest()
        rows.put(record_key(seq), record[: 1 + record[0]] + prev_hash + link + rest)


@pytest.mark.parametrize("secret", [None, SECRET])
def test_screening_changes_no_finding(path, tmp_path, clock, monkeypatch, secret):
    monkeypatch.setattr(fast_pass, "EVENTS_PER_PART", 32)
    rng, witness = random.Random(len(secret or "")), tmp_path / "witness"
    with EventStore(path, clock=clock, secret=secret) as store:
        with EventStore(path, clock=clock, secret=secret, witness=witness) as witnessed:
            witnessed.append([note()] * 20)
        live_variously(store, rng, clock)
        last, checkpoint = store.head.seq, read_note(store.checkpoint(store.head.seq - 20), None)
    expected = VerifyJob(secret and secret.encode(), Witness(str(witness)).read(), checkpoint)
    good, verdicts = data_file(path).read_bytes(), []
    (path / "head").unlink()
    for attempt in range(150):
        data_file(path).write_bytes(good)
        with raw_rows(path) as rows:
            attempt and spoil(rows, rng, last)
        with EventStore(path, readonly=True) as store:
            backend, quick, careful = log_of(store).backend, Findings(), Findings()
            verify_rows(backend, quick, expected, None)
            verify_rows(backend, careful, expected, None, fast_pass_results=())
            if not attempt:
                cleared = [each for part in fast_pass.FastPass(backend, expected).parts() for each in part]
                assert sum(each.last - each.first + 1 for each in cleared) > last // 2
                assert (quick.faults, quick.checkpoint.verdict, quick.witness.verdict) == ([], "passed", "passed")
        assert quick == careful, attempt
        verdicts.append(bool(quick.faults))
    assert sum(verdicts) > 130


@pytest.fixture
def large(path):
    with EventStore(path) as store:
        for start in range(0, LARGE, 500):
            store.append([note(f"<{n + 1}>" + "x" * 700, key=f"k{n % 300}") for n in range(start, start + 500)])
    assert data_file(path).stat().st_size > MIN_BYTES_FOR_WORKERS
    return path


@pytest.mark.parametrize("chain_only", [False, True])
def test_workers_check_a_large_store_and_its_damage_is_named(large, chain_only):
    with EventStore(large) as store:
        checkpoint, head = store.checkpoint(2000), store.head
    report = check_health(large, checkpoint=checkpoint, chain_only=chain_only)
    assert (report.state, report.trust_level, report.healthy, report.head) == ("healthy", "witnessed", LARGE, head)
    for seq in (1500, 2500):
        edit_record(large, seq, flip_last_bit)
    report = check_health(large, chain_only=chain_only)
    assert (failed(report), report.broken, report.trust_level) == ({"chain": [1500, 2500]}, 2, "none")


@pytest.mark.parametrize("chain_only", [False, True])
@pytest.mark.parametrize("how", ["zeroed", "cut"])
@pytest.mark.no_fork_server
def test_pages_that_kill_a_worker_are_reported(large, how, chain_only):
    content = data_file(large).read_bytes()
    middle = content.index(b"<1700>") // 4096 * 4096
    data_file(large).write_bytes(
        content[:middle] + (bytes(4096) + content[middle + 4096 :] if how == "zeroed" else b"")
    )
    report = check_health(large, chain_only=chain_only)
    assert report.state == "degraded"
    assert any(fault.seq and fault.seq <= 1700 <= fault.last_seq for fault in report.faults)


def test_a_check_of_the_chain_only_says_what_it_left_out(path):
    with raw_rows(fill(path, 30)) as rows:
        rows.delete(next(key for key, _ in rows.cursor() if key.startswith(indexes.KEYS)))
    report = check_health(path, chain_only=True)
    left_out = {phase.name for phase in report.phases if phase.note == "Only the chain was asked for."}
    assert (report.ok, report.healthy, left_out) == (True, 30, {"structure", "causes", "indexes", "caches"})
    assert list(failed(check_health(path))) == ["indexes"]


def test_a_check_of_the_chain_only_demands_seals_and_accounts(path):
    with EventStore(path, secret=SECRET) as store:
        store.append([note(key=f"k{n}") for n in range(30)])
        store.erase("default", "k9")
        assert check_health(store, chain_only=True).trust_level == "sealed"
    edit_record(path, 5, lambda record: records.with_seal(record, b""))
    edit_record(path, 20, lambda record: records.as_erased(record, 32))
    assert failed(check_health(path, secret=SECRET, chain_only=True)) == {"seals": [5], "accounts": [20]}


def test_any_store_takes_a_check_of_the_chain_only(store):
    for key in "abcde":
        Memory(store).put(key, 1)
    report = check_health(store, chain_only=True)
    assert (report.ok, report.head) == (True, Head(5, store.head.hash))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("ending", [lambda: None, lambda: 1 / 0, lambda: os._exit(3)])
def test_workers_give_their_results_in_order_up_to_the_first_that_fails(ending):
    with map_in_workers(lambda number: ending() if number == 7 else number * number, int) as results:
        assert list(results) == [0, 1, 4, 9, 16, 25, 36]


def test_what_the_fast_pass_saw_before_an_erasure_is_checked_again(path):
    with EventStore(path) as store:
        store.append([note(namespace=namespace, key=f"k{n}") for namespace in "aba" for n in range(10)])
        backend, expected, findings = log_of(store).backend, VerifyJob(None, None, None, False), Findings()
        fast_pass_results = list(fast_pass.FastPass(backend, expected).parts())
        store.erase("b", purge=False)
        verify_rows(backend, findings, expected, None, fast_pass_results=fast_pass_results)
    assert (findings.faults, findings.erased) == ([], 10)


@pytest.fixture
def daemon():
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    yield
    signal.signal(signal.SIGCHLD, before)


@pytest.mark.usefixtures("daemon")
@pytest.mark.no_fork_server
def test_a_caller_that_ignores_sigchld_gets_a_true_verdict(large):
    assert check_health(large).healthy == LARGE
    content = data_file(large).read_bytes()
    middle = content.index(b"<1700>") // 4096 * 4096
    data_file(large).write_bytes(content[:middle] + bytes(4096) + content[middle + 4096 :])
    assert check_health(large, chain_only=True).state == "degraded"


def die(_):
    os.abort()


@pytest.mark.usefixtures("daemon")
def test_a_crash_is_seen_without_its_status():
    with pytest.raises(Crashed):
        list(run_isolated(die, b""))


def test_a_fault_that_only_the_walk_over_the_pages_sees_is_reported_for_a_large_store(large):
    content = bytearray(data_file(large).read_bytes())
    content[content.index(b"<1700>") // mmap.PAGESIZE * mmap.PAGESIZE] ^= 1  # the page's own number
    data_file(large).write_bytes(content)
    assert list(failed(check_health(large))) == ["structure"]


def test_an_extra_index_row_is_reported_for_a_large_store(large):
    with raw_rows(large) as rows:
        rows.put(indexes.idempotency_row("default", "never used"), indexes.pack(5))
    assert [fault.message for fault in check_health(large).faults] == [
        "The indexes hold rows that no event accounts for."
    ]
