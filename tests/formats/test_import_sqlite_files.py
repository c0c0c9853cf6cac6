"""How an SQLite file is recognised and read: with its WAL, in use or after a crash, and without any change to it."""

import os
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from eventstore import EventStore, InvalidInputError, Memory, MissingExtraError
from eventstore.tools.importers import import_file
from moving import say, sqlite_saver
from support import cli, missing, python_command, run_command, run_python, running

pytestmark = pytest.mark.in_ram

WRITER = """
    import sqlite3
    db = sqlite3.connect(path)
    db.executescript(f'''
        PRAGMA page_size = 1024; PRAGMA journal_mode = {sys.argv[2]}; PRAGMA synchronous = OFF;
        CREATE TABLE lines (id INTEGER PRIMARY KEY, session_id TEXT, message_data TEXT, created_at TIMESTAMP);
    ''')
    def add(count):
        for _ in range(count):
            db.execute('''
                INSERT INTO lines SELECT NULL, 's', json_object('role', 'user', 'content', printf('%300d', count(*))),
                CURRENT_TIMESTAMP FROM lines
            ''')
    add(3)
    db.commit()
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "app?#").mkdir()
    return tmp_path / "app?#" / "old"


def write(file, mode, then=""):
    run_python(f"{WRITER}\n    {then}", file, mode)


def imported(file, **options):
    """Import into a new store, and return the numbers in the messages."""
    with EventStore.in_memory() as store:
        import_file(store, file, **options)
        return [int(entry.value) for entry in Memory(store, "agents/sessions/s").messages()]


def folder_of(file):
    files = {each.name: (each.read_bytes(), each.stat().st_mtime_ns) for each in file.parent.iterdir()}
    return files, file.parent.stat().st_mtime_ns


@pytest.mark.parametrize(
    ("mode", "then", "beside"),
    [
        ("WAL", "db.close()", []),
        ("WAL", "os._exit(0)", ["old-shm", "old-wal"]),
        ("WAL", "os.remove(path + '-shm'); os._exit(0)", ["old-wal"]),
        ("WAL", "db.execute('PRAGMA cache_size = 1'); add(200); os._exit(0)", ["old-shm", "old-wal"]),
        ("DELETE", "db.close()", []),
        ("DELETE", "db.execute('PRAGMA cache_size = 1'); add(200); os._exit(0)", ["old-journal"]),
        ("PERSIST", "db.close()", ["old-journal"]),
    ],
)
def test_what_was_committed_is_imported_and_no_file_changes(file, temporary, mode, then, beside):
    write(file, mode, then)
    before = folder_of(file)
    assert sorted(before[0]) == ["old", *beside]
    assert imported(file) == [0, 1, 2]
    assert (folder_of(file), list(temporary.iterdir())) == (before, [])


def test_the_wal_is_found_beside_the_target_of_a_link(file, tmp_path):
    write(file, "WAL", "os._exit(0)")
    (tmp_path / "link").symlink_to(file)
    assert imported(tmp_path / "link") == [0, 1, 2]


def test_a_folder_that_may_not_be_written_is_read(file, path):
    write(file, "WAL", "os._exit(0)")
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if prefix and not shutil.which("setpriv"):
        missing("setpriv is not installed, and root may write to any folder")
    for each in (*file.parent.iterdir(), file.parent):
        each.chmod(0o555)
    assert run_python("print(os.access(path, os.W_OK))", file.parent, prefix=prefix) == "False\n"
    assert run_command("import", path, file, prefix=prefix).stdout.startswith("Added 3 records to agents")


def test_a_writer_that_has_the_file_open_is_not_disturbed(file):
    with running(python_command(f"{WRITER}\n    add(1); print(flush=True); input()", file, "WAL")) as writer:
        writer.stdout.readline()
        before = folder_of(file)
        assert imported(file) == [0, 1, 2]
        assert folder_of(file) == before


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
def test_each_import_beside_a_busy_writer_sees_one_moment(file, mode):
    busy = """
    db.execute('PRAGMA wal_autocheckpoint = 40')
    add(60)
    db.commit()
    print(flush=True)
    while True:
        db.execute("UPDATE lines SET message_data = json_set(message_data, '$.content', "
                   "printf('%300d', json_extract(message_data, '$.content') + 1))")
        db.commit()
        time.sleep(0.0005)
    """
    with running(python_command(WRITER + busy, file, mode)) as writer:
        writer.stdout.readline()
        seen = [imported(file) for _ in range(15)]
    assert all(numbers == list(range(numbers[0], numbers[0] + 63)) for numbers in seen)
    assert seen[0] != seen[-1]


def test_a_connection_of_the_importing_process_keeps_its_locks(file):
    with sqlite_saver(file) as saver, EventStore.in_memory() as store:
        say(saver, "hello")
        import_file(store, file)
        descriptors = len(os.listdir("/dev/fd"))
        assert import_file(store, file).already_present == 3
        assert len(os.listdir("/dev/fd")) <= descriptors
        run_python("import sqlite3; db = sqlite3.connect(path); db.execute('SELECT * FROM writes'); db.close()", file)
        assert file.with_name("old-wal").exists()  # The last connection to close would have removed it.


def test_the_command_uses_each_adapters_root_unless_it_is_given_one(file, path):
    write(file, "WAL")
    with sqlite_saver(file) as saver:
        say(saver, "hello")
    assert cli("import", path, file, "--dry-run").stdout.startswith("Would add 6 records to the store.")
    assert not path.exists()
    assert cli("import", path, file, "--run", "move").stdout.splitlines() == [
        "Added 6 records to the store, as run move.",
        "Found 3 checkpoints of 1 thread, for LangGraphSaver(store, 'langgraph').",
        "Found 3 messages of 1 session, for AgentsSession(id, store, 'agents').",
    ]
    cli("import", path, file, "-n", "default")
    with EventStore(path) as store:
        assert {event.namespace for event in store.read() if event.run} == {
            "langgraph/threads/t",
            "agents/sessions/s",
            "default/threads/t",
            "default/sessions/s",
        }


def test_standard_input_is_read_with_a_note_about_the_wal(file, path):
    write(file, "WAL", "db.close()")
    with file.open("rb") as stream:
        lines = run_command("import", path, "-", stdin=stream).stdout.splitlines()
    assert (lines[0][:15], lines[-1][:20]) == ("Added 3 records", "A WAL cannot be read")


def test_progress_ends_at_the_number_of_records(file):
    write(file, "WAL")
    calls = []
    imported(file, progress=lambda *call: calls.append(call))
    assert calls[-1] == (3, 3)


def run_sql(script):
    def change(file):
        with closing(sqlite3.connect(file)) as connection:
            connection.executescript(script)

    return change


def overwrite(offset, content):
    def change(file):
        with file.open("r+b") as stream:
            stream.seek(offset)
            stream.write(content)

    return change


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda file: os.truncate(file, 1024), "damaged SQLite database"),
        (lambda file: os.truncate(file, 50), "damaged SQLite database"),
        (overwrite(1024, b"\xff" * 50), "damaged SQLite database"),
        (overwrite(16, b"\3\3"), "damaged SQLite database"),
        (run_sql("UPDATE lines SET session_id = CAST(x'ff' AS TEXT)"), "damaged SQLite database"),
        (run_sql("DELETE FROM lines"), "holds no checkpoints, items or messages"),
        (run_sql("DROP TABLE lines"), "empty SQLite database"),
        (run_sql("ALTER TABLE lines DROP created_at; CREATE TABLE store (a)"), "not one of .* tables are lines, store"),
    ],
)
@pytest.mark.in_turn("mode")
def test_a_damaged_empty_or_foreign_database_is_refused(file, mode, change, cause):
    write(file, mode, "db.close()")
    change(file)
    with pytest.raises(InvalidInputError, match=f"Cannot import .*old.*{cause}"):
        imported(file)


def test_other_files_than_the_database_are_named_as_such(file):
    write(file, "WAL", "os._exit(0)")
    with pytest.raises(InvalidInputError, match="WAL or journal of an SQLite database"):
        imported(file.with_name("old-wal"))
    with pytest.raises(InvalidInputError, match="not an SQLite database"):
        imported(__file__, format="sqlite")
    file.with_name("old-wal").unlink()
    with pytest.raises(InvalidInputError, match="its -wal file has to be copied with it"):
        imported(file)


def test_threads_need_the_extra_and_sessions_none(file, monkeypatch):
    write(file, "WAL")
    with sqlite_saver(file.with_name("threads")) as saver:
        say(saver, "hello")
    for name in [name for name in sys.modules if name.partition(".")[0] in ("langgraph", "agents")]:
        monkeypatch.setitem(sys.modules, name, None)
    assert imported(file) == [0, 1, 2]
    with pytest.raises(
        MissingExtraError, match=r"file of a SqliteSaver needs an extra, eventstore-memory\[langgraph\]"
    ):
        imported(file.with_name("threads"))
