import os

from eventstore import EventStore, Memory
from eventstore.admin import restore
from eventstore.tools.exporters import export_file
from support import cli, files_holding


def test_the_dry_run_of_an_archive_has_no_file_that_a_kill_would_leave_behind(path, tmp_path, monkeypatch):
    with EventStore(path) as store:
        Memory(store).put("illness", "private")
        export_file(store, tmp_path / "log.jsonl")
    os.mkdir(temporary := tmp_path / "temporary")
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    verify_rows, found = restore.verify_rows, []

    def verify_and_look(*arguments):
        verify_rows(*arguments)
        found.append(files_holding(temporary, "private"))

    monkeypatch.setattr(restore, "verify_rows", verify_and_look)
    assert "is sound" in cli("import", tmp_path / "new.mem", tmp_path / "log.jsonl", "--dry-run").stdout
    assert found == [[]]
