import errno
import os
import shutil

import pytest

from eventstore import EventStore, StorageError, repair
from support import data_file, destroy, everything, fill, raw_rows, record_key


@pytest.fixture
def backup(path, tmp_path):
    with EventStore(fill(path, 40, size=500)) as store:
        store.backup(tmp_path / "backup")
    return tmp_path / "backup"


def fail_reads(monkeypatch, file, fails):
    """Fail each pread of a file for which `fails(number, start, end)` is true. Return the list of its preads."""
    pread, inode, calls = os.pread, file.stat().st_ino, []

    def failing(descriptor, size, start):
        if os.fstat(descriptor).st_ino == inode:
            calls.append(start)
            if fails(len(calls), start, start + size):
                raise OSError(errno.EIO, os.strerror(errno.EIO))
        return pread(descriptor, size, start)

    monkeypatch.setattr(os, "pread", failing)
    return calls


@pytest.mark.parametrize("step", [2, 3])
def test_reads_of_the_backup_that_fail_once_lose_nothing(path, backup, monkeypatch, step):
    events, failed = everything(path), []

    def fails(number, start, end):
        is_retry = failed and failed[-1][0] <= start and end <= failed[-1][1]
        if is_retry or (number - 1) % step:
            return False
        failed.append((start, end))
        return True

    shutil.rmtree(data_file(path).parent)
    (path / "head").unlink()
    fail_reads(monkeypatch, data_file(backup), fails)
    repair(path, backup, accept_loss=True)
    assert (everything(path)[:40], bool(failed)) == (events, True)


def test_a_bad_sector_in_the_backup_costs_only_its_own_page(path, backup, monkeypatch):
    events = everything(path)
    with raw_rows(backup) as rows:
        bad = data_file(backup).read_bytes().index(rows.get(record_key(1)))
    destroy(path, 20)
    fail_reads(monkeypatch, data_file(backup), lambda _, start, end: start <= bad < end)
    assert repair(path, backup).restored == [(20, 20)]
    assert everything(path)[:40] == events


def test_a_backup_that_becomes_unreadable_during_the_repair_stops_it(path, backup, monkeypatch):
    events = everything(path)
    destroy(path, 20)
    with monkeypatch.context() as patch:
        calls = fail_reads(patch, data_file(backup), lambda *_: False)
        repair(path, backup, dry_run=True)
    with monkeypatch.context() as patch:
        fail_reads(patch, data_file(backup), lambda number, *_: number >= len(calls))
        with pytest.raises(StorageError, match="Input/output error"):
            repair(path, backup, accept_loss=True)
    repair(path, backup)
    assert everything(path)[:40] == events
