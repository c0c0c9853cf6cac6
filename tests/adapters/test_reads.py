"""How a run's writes cite its reads, however many there are."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from eventstore import ConflictError, EventStore, Memory, impact, revert, why
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from eventstore.tools.reads import RunReads, TrackedMemory


@pytest.fixture
def run(store):
    return TrackedMemory(store, "ada", RunReads(), actor="claude", run="r1")


def filled(store, namespace, count):
    with Memory(store, namespace).batch() as batch:
        for number in range(count):
            batch.put(f"k{number}", number)
    return batch.entries


def leaves(node):
    return [seq for cause in node.causes for seq in leaves(cause)] if node.causes else [node.event.seq]


@pytest.mark.parametrize("store", ["memory"], indirect=True)
def test_a_long_run_lists_each_read_once_and_why_and_revert_reach_them_all(store, run):
    chance, entries = random.Random(0), filled(store, "team", 14_000)
    end, written = 0, []
    for step in range(150):
        end += 9500 if step == 70 else chance.choice([0, 5, 33, 60])
        run.reads.add(entries[max(0, end - 9600) : end])
        written.append((run.put(f"w{step}", 1), end))
    receipts = [event for event in store.read(namespace="ada") if event.type == "memory.receipt"]
    assert 64 < len(receipts) < sum(len(event.causes) for event in receipts) <= end + len(receipts)
    assert max(len(entry.causes) for entry, _ in written) < 50
    for entry, read in written[9::35]:
        assert sorted(leaves(why(store, entry))) == [each.seq for each in entries[:read]]
    for number in (0, 5000, end - 1):
        expected = [entry.seq for entry, read in written if read > number]
        assert revert(store, seqs=[entries[number]], dry_run=True).reverted[1:] == expected


def test_a_write_that_is_refused_or_changes_nothing_appends_no_receipt_and_loses_no_read(store, run):
    run.reads.add(entries := filled(store, "team", 40))
    assert run.delete("missing") is None
    with pytest.raises(ConflictError):
        run.put("note", 1, expect=1)
    assert store.head.seq == 40
    note = run.put("note", 1)
    assert [event.ends_batch for event in store.read(40)] == [False, True]
    assert leaves(why(store, note)) == [entry.seq for entry in entries]


@pytest.mark.parametrize("count", [3, 40])
def test_an_erasure_stops_at_an_exposure_and_the_run_goes_on(store, run, count):
    run.reads.add([*(team := filled(store, "team", count)), *filled(store, "bob", count)])
    first = run.put("first", 1)
    assert store.erase("bob", derived=True).exposed == [(first.seq, first.seq)]
    run.reads.add(filled(store, "ada", count))
    run.put("second", 1)
    store.erase("ada")
    assert leaves(why(store, run.put("third", 1))) == [entry.seq for entry in team]


@pytest.mark.parametrize("store", ["lmdb"], indirect=True)
def test_threads_that_share_a_run_each_cite_their_own_reads(store, run):
    entries = filled(store, "team", 800)

    def read_and_write(start):
        run.reads.add(own := entries[start : start + 20])
        return {entry.seq for entry in own} <= set(leaves(why(store, run.put(f"w{start}", 1))))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(read_and_write, range(0, 800, 20)))


def test_an_export_keeps_the_receipts_of_reads(store, run, tmp_path):
    run.reads.add(filled(store, "ada", 40))
    run.put("note", 1)
    export_file(run, tmp_path / "ada.json", history=True)
    with EventStore.in_memory() as other:
        import_file(other, tmp_path / "ada.json", namespace="ada")
        assert [(each.key, each.via, each.depth) for each in impact(other, 1)][1:] == [("note", "exposure", 1)]
