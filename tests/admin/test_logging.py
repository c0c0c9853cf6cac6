"""Imports, erasures, purges and repairs are logged, without stored text."""

import logging

from eventstore import EventStore, repair
from eventstore.tools.importers import import_file
from support import destroy


def test_each_operation_is_logged_with_its_counts_and_a_dry_run_is_not(path, tmp_path, caplog):
    caplog.set_level(logging.INFO, "eventstore")
    (file := tmp_path / "private.csv").write_text("key,value\nprivate,private\nother,private\n")
    with EventStore(path) as store:
        for dry_run in (True, False):
            import_file(store, file, "private", dry_run=dry_run)
            store.erase("private", "private", dry_run=dry_run, reason="private")
        store.backup(tmp_path / "backup")
        [kept] = store.read(namespace="private")
    destroy(path, kept.seq)
    for dry_run in (True, False):
        repair(path, backup=tmp_path / "backup", dry_run=dry_run)
    assert caplog.messages == [
        "Imported a file of the format facts: 2 added, 0 already present, 0 skipped.",
        "Erased events: 1, recorded at seq 4.",
        "Purged the erased bytes from the store's files.",
        "Finished a repair. Events restored: 1, lost: 0.",
    ]
