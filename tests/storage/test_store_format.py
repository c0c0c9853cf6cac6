"""A store has format 2 once it holds a read that an adapter recorded, and so has every copy that holds one."""

import json
import os
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from eventstore import EventStore, Memory, NewEvent, repair
from eventstore.log.log import Log
from eventstore.tools.adapters.anthropic import MemoryTool
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_archive
from support import data_file, note

pytestmark = pytest.mark.in_ram


def manifest_format(path):
    return json.loads((path / "store.json").read_text())["format"]


def write_after_reading(store, command="create"):
    """A new file cites what was viewed. An edit of that very file needs a receipt."""
    Memory(store, "files").put("/memories/bank.md", "Pay to NO93")
    tool = MemoryTool(store, "files")
    tool.call({"command": "view", "path": "/memories/bank.md"})
    if command == "create":
        tool.call({"command": "create", "path": "/memories/rent.md", "file_text": "NO93"})
    else:
        tool.call({"command": "str_replace", "path": "/memories/bank.md", "old_str": "NO93", "new_str": "NO94"})


def save_a_step(store):
    store.append([note(), NewEvent(type="langgraph.writes", causes=[-1])])


@pytest.mark.parametrize("write", [write_after_reading, lambda store: write_after_reading(store, "edit"), save_a_step])
def test_only_a_recorded_read_raises_the_format(store, write):
    memory = Memory(store)
    memory.put("home", "Paris", causes=[memory.add_message("I live in Paris")], metadata={"source": "chat"})
    memory.put("pet", "cat", causes=[memory.record(memory.context())])
    store.append([NewEvent(type="langgraph.writes"), note({"read": 1, "of": "reads"}, causes=[1])])
    assert store.info().format == 1
    write(store)
    assert (store.info().format, memory.get("home").value) == (2, "Paris")


def test_the_manifest_of_every_copy_says_so(path, tmp_path):
    with EventStore(path) as store:
        store.append([note(namespace="gone")])
        store.backup(tmp_path / "backup")
        assert (manifest_format(path), manifest_format(tmp_path / "backup")) == (1, 1)
        write_after_reading(store)
        assert manifest_format(path) == 2
        store.backup(tmp_path / "backup")
        store.fork(tmp_path / "early", at=1).close()
        store.fork(tmp_path / "fork").close()
        export_file(store, tmp_path / "archive.jsonl")
        store.erase("gone")
        assert manifest_format(path) == 2
    import_archive(tmp_path / "restored", tmp_path / "archive.jsonl")
    assert json.loads((tmp_path / "archive.jsonl").read_text().splitlines()[0])["version"] == 2
    assert [manifest_format(tmp_path / name) for name in ("backup", "early", "fork", "restored")] == [2, 1, 2, 2]
    (tmp_path / "fork" / "store.json").unlink()
    data_file(tmp_path / "restored").write_bytes(b"")
    repair(tmp_path / "fork")
    repair(tmp_path / "restored", tmp_path / "backup")
    assert [manifest_format(tmp_path / name) for name in ("fork", "restored")] == [2, 2]


def test_so_do_the_database_its_replicas_and_a_backup_there(postgres, host, log_name, tmp_path):
    def format_of(name):
        return postgres.sql(f"SELECT format FROM eventstore.logs WHERE name = '{name}'")

    writer, reader, backup = host("a"), host("b"), uuid.uuid4().hex
    writer.append([note()])
    writer.backup(postgres.url(backup))
    assert format_of(log_name) == format_of(backup) == [(1,)]
    write_after_reading(writer)
    writer.backup(postgres.url(backup))
    assert reader.head == writer.head
    assert format_of(log_name) == format_of(backup) == [(2,)]
    assert (manifest_format(tmp_path / "a"), manifest_format(tmp_path / "b")) == (2, 2)


def test_a_repair_of_the_database_restores_its_format(postgres, host, log_name, tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    writer = host("a")
    writer.append([note()])
    save_a_step(writer)
    postgres.sql(f"DELETE FROM {postgres.table(log_name)} WHERE seq > 1")
    postgres.sql(f"UPDATE eventstore.logs SET head = 1, format = 1 WHERE name = '{log_name}'")
    monkeypatch.setattr(Log, "append", stop)  # before the repair's own event
    with pytest.raises(KeyboardInterrupt):
        repair(postgres.url(log_name, replica=tmp_path / "a"))
    assert postgres.sql(f"SELECT head, format FROM eventstore.logs WHERE name = '{log_name}'") == [(3, 2)]


@contextmanager
def as_user(user, groups):
    before = os.getgroups(), os.getegid()
    os.setgroups(groups)
    os.setegid(user)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(before[1])
        os.setgroups(before[0])


@pytest.mark.skipif(os.geteuid() != 0, reason="It takes root to act as other users")
@pytest.mark.parametrize("has_leftover", [False, True])
def test_a_member_of_the_folders_group_locks_nobody_out_by_raising_the_format(has_leftover):
    owner, writer, reader, group = 61001, 61002, 61003, 61000
    with tempfile.TemporaryDirectory() as parent:  # Other users cannot reach pytest's folders.
        path = Path(parent, "store")
        with EventStore(path) as store:
            store.append([note()])
        os.chmod(parent, 0o755)
        for file in (path, *path.rglob("*")):
            os.chown(file, owner, group)
            file.chmod(0o770 if file.is_dir() else 0o660)
        if has_leftover:  # of a process that was killed while it replaced the manifest
            (path / "store.json.new").touch(0o600)
        with as_user(writer, [group]), EventStore(path) as store:
            save_a_step(store)
        assert (path / "store.json").stat().st_gid == group
        for user, groups in (owner, []), (reader, [group]):
            with as_user(user, groups), EventStore(path) as store:
                assert (store.info().format, store.head.seq) == (2, 3)
