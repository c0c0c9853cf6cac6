"""Our own syncs, where the system has F_FULLFSYNC as macOS does. The tests supply that call."""

import errno
import fcntl
import os
from pathlib import Path

import pytest

from eventstore import EventStore, StorageError
from support import cli, note

F_FULLFSYNC = 51


@pytest.fixture
def syncs(monkeypatch):
    """The inodes that each kind of sync was asked for. Set `errno` to make the full one fail."""
    calls, real_fcntl = {"full": [], "plain": [], "errno": None}, fcntl.fcntl

    def with_full_sync(descriptor, command, *arguments):
        if command != F_FULLFSYNC:
            return real_fcntl(descriptor, command, *arguments)
        if calls["errno"]:
            raise OSError(calls["errno"], os.strerror(calls["errno"]))
        return calls["full"].append(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", with_full_sync)
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls["plain"].append(os.fstat(descriptor).st_ino))
    return calls


def test_every_file_and_its_folder_get_a_full_sync(path, tmp_path, syncs):
    files = witness, export, key = [tmp_path / name / "file" for name in ("witness", "export", "key")]
    for file in files:
        file.parent.mkdir()
    with EventStore(path, witness=witness) as store:
        store.append([note()])
    cli("export", path, export, "--format", "archive")
    cli("keygen", key, "--secret")
    files.append(Path(path, "store.json"))
    assert [each for file in files for each in (file, file.parent) if each.stat().st_ino not in syncs["full"]] == []
    assert syncs["plain"] == []


def test_a_file_system_that_refuses_it_gets_fsync_but_a_failed_write_is_raised(path, tmp_path, syncs):
    syncs["errno"] = errno.ENOTSUP
    EventStore(path).close()
    assert path.stat().st_ino in syncs["plain"]
    syncs["errno"] = errno.EIO
    with pytest.raises(StorageError):
        EventStore(tmp_path / "other")
