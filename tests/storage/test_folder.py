"""Opening, creating and failing to write a store's folder."""

import gc
import json
import os
import resource
import shutil
import stat
import time

import pytest

from eventstore import (
    EventStore,
    IntegrityError,
    InvalidInputError,
    NewerFormatError,
    NotAStoreError,
    ReadOnlyError,
    check_health,
)
from support import (
    START,
    data_file,
    fill,
    note,
    python_command,
    run_command,
    run_python,
    running,
    seqs,
    writer_lock_held,
)

# root ignores permissions, unless it gives up that privilege.
OBEYING_PERMISSIONS = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []


def everything_in(folder):
    return {file: file.is_file() and file.read_bytes() for file in folder.rglob("*")}


def replace_manifest(path, **changes):
    manifest = json.loads((path / "store.json").read_text()) | changes
    (path / "new.json").write_text(json.dumps(manifest))
    (path / "new.json").rename(path / "store.json")


def limiting(limit, size):
    return lambda: resource.setrlimit(limit, (size, size))


def test_a_store_keeps_its_events_and_its_id(tmp_path):
    path = tmp_path / "new" / "parents" / "agent.mem"
    with EventStore(path) as store:
        events, log_id = store.append([note(1)]), store.log_id
    with EventStore(path, create=False) as store:
        assert (list(store.read()), store.log_id, store.path) == (events, log_id, str(path))


def test_a_store_is_private_to_its_owner_whatever_the_umask(path):
    path.mkdir(mode=0o777)
    code = """
        os.umask(0)
        class Count:
            name, version, initial, apply = "count", 1, int, lambda self, state, event: state + 1
        store = EventStore(path)
        store.append([NewEvent(type="t")])
        project(store, Count())
    """
    run_python(code, path)
    files = [path, *path.rglob("*")]
    assert any("caches" in file.parts for file in files)
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600, 0o700}


def test_the_engine_does_not_depend_on_the_environment(path):
    run_python("EventStore(path)", path, env=os.environ | {"LMDB_DEFAULT_LIB_VERSION": "1"})
    assert data_file(path).read_bytes()[16:24] == bytes.fromhex("dec0efbe 01000000")  # LMDB's magic, and version 1


def test_one_process_can_open_a_store_twice_under_any_name(path, tmp_path, monkeypatch):
    fill(path, 1)
    (tmp_path / "link").symlink_to(path)
    monkeypatch.chdir(tmp_path)
    reader, first, second = EventStore(path, readonly=True), EventStore("link"), EventStore("./agent.mem/")
    monkeypatch.chdir("/")
    first.append([note()])
    first.close()
    second.append([note()])
    second.close()
    assert seqs(reader.read()) == [1, 2, 3]
    with pytest.raises(ReadOnlyError), reader:
        reader.append([note()])


def test_closed_and_dropped_stores_leave_no_descriptors(tmp_path):
    def descriptors():
        gc.collect()
        EventStore(tmp_path / "sweeper").close()
        return len(os.listdir("/dev/fd"))

    before = descriptors()
    for number in range(5):
        EventStore(tmp_path / str(number)).append([note()])
    assert descriptors() == before


@pytest.mark.parametrize("options", [{"create": False}, {"readonly": True}])
@pytest.mark.parametrize("exists", [False, True])
def test_without_create_nothing_is_created(path, options, exists):
    if exists:
        path.mkdir()
    with pytest.raises(NotAStoreError, match="no store at"):
        EventStore(path, **options)
    assert list(path.parent.rglob("*")) == [path] * exists


@pytest.mark.parametrize(("name", "message"), [("notes.txt", "is a file"), (".", "holds other files")])
def test_a_path_that_is_no_store_is_left_untouched(tmp_path, name, message):
    (tmp_path / "notes.txt").write_text("mine")
    before = everything_in(tmp_path)
    for use in (EventStore, check_health):
        with pytest.raises(NotAStoreError, match=message):
            use(tmp_path / name)
    assert everything_in(tmp_path) == before


@pytest.mark.parametrize("path", ["", None, "a\0b", "mysql://host/db"])
def test_what_is_no_path_is_refused(path):
    with pytest.raises(InvalidInputError):
        EventStore(path)


@pytest.mark.parametrize("options", [{"clock": START}, {"lock_timeout_seconds": "1"}, {"lock_timeout_seconds": -1}])
def test_bad_options_are_refused_before_anything_is_created(path, options):
    with pytest.raises(InvalidInputError):
        EventStore(path, **options)
    assert not path.exists()


def test_another_programs_store_json_makes_no_store(tmp_path):
    (tmp_path / "store.json").write_text('{"shop": "open"}')
    with pytest.raises(NotAStoreError, match="another program's"):
        EventStore(tmp_path)


def test_a_newer_format_is_refused_by_name(path):
    replace_manifest(fill(path, 1), format=3, volume={"of another": "shape"})
    for use in (EventStore, check_health):
        with pytest.raises(NewerFormatError, match="has format 3, and this release reads up to format 2"):
            use(path)


@pytest.mark.parametrize("lost", ["store.json", "volume-1/data.mdb"])
def test_a_store_that_lost_a_file_is_not_made_anew(path, lost):
    (fill(path, 1) / lost).unlink()
    before = everything_in(path)
    with pytest.raises(IntegrityError, match="Repair the store"):
        EventStore(path)
    assert not check_health(path).ok
    assert everything_in(path) == before


@pytest.mark.parametrize("changes", [{"volume": "../elsewhere"}, {"log_id": "0" * 32}, {"log_id": 5}, {"format": 0}])
def test_a_wrong_manifest_is_damage(path, changes):
    replace_manifest(fill(path, 1), **changes)
    with pytest.raises(IntegrityError):
        EventStore(path)
    assert not check_health(path).ok


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_creation_that_was_killed_at_any_sync_is_finished_by_the_next(tmp_path):
    for step in range(1, 20):
        path = tmp_path / str(step)
        kill = ["strace", "-o", "/dev/null", "-e", "trace=fsync", "-e", f"inject=fsync:signal=KILL:when={step}"]
        if run_command("put", path, "k", "v", prefix=kill).returncode == 0:
            break
        with EventStore(path) as store:
            assert seqs(store.append([note()])) == [1]
    assert 4 < step < 19


def test_a_backup_takes_no_appends_until_its_role_changes(path):
    with EventStore(fill(path, 1)) as store:
        replace_manifest(path, role="backup")
        with pytest.raises(ReadOnlyError, match="is a backup"):
            store.append([note()])
        replace_manifest(path, role="primary")
        assert seqs(store.append([note()])) == [2]


def test_an_open_store_follows_a_switch_to_another_volume(path):
    with EventStore(fill(path, 30)) as store:
        replay = store.read()
        next(replay)
        shutil.copytree(path / "volume-1", path / "volume-2")
        replace_manifest(path, volume="volume-2")
        shutil.rmtree(path / "volume-1")
        assert run_command("put", path, "k", "v").returncode == 0
        assert (len(list(replay)), store.head.seq, seqs(store.append([note()]))) == (29, 31, [32])
    assert check_health(path).healthy == 32


@pytest.mark.parametrize("is_linked", [False, True])
@pytest.mark.parametrize("is_old", [False, True])
def test_a_commit_never_goes_to_a_data_file_that_was_replaced(path, tmp_path, monkeypatch, is_old, is_linked):
    file = data_file(fill(path, 1))
    if is_linked:
        data_file(path).symlink_to(file := file.rename(tmp_path / "elsewhere"))
    with EventStore(path) as store:
        if is_old:
            monkeypatch.setattr("eventstore.storage.lmdb.environment._MAX_TIMESTAMP_TICK_SECONDS", 0.02)
            time.sleep(0.03)
        store.append([note()])
        shutil.copy(file, tmp_path / "copy")
        (tmp_path / "copy").rename(file)
        store.append([note()])
    assert check_health(path).healthy == 3


def test_a_store_that_was_deleted_and_made_anew_is_another_store(path):
    with EventStore(fill(path, 3)) as old:
        shutil.rmtree(path)
        with EventStore(path) as new:
            for use in (lambda: old.append([note()]), lambda: old.head):
                with pytest.raises(NotAStoreError, match="moved or deleted"):
                    use()
            assert new.head.seq == 0


def test_a_full_disk_gives_a_clear_error_and_loses_nothing(path):
    code = """
        import resource
        store, acknowledged = EventStore(path), 0
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, -1))
        try:
            while True:
                acknowledged = store.append([NewEvent(type="t", data=bytes(3000))] * 3)[-1].seq
        except StorageError as error:
            assert "disk is full" in str(error), error
        assert store.head.seq == acknowledged > 9
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        print(store.append([NewEvent(type="t")])[0].seq, acknowledged + 1)
    """
    head, expected = map(int, run_python(code, path).split())
    full = run_command("put", path, "k", "v" * 100_000, preexec_fn=limiting(resource.RLIMIT_FSIZE, 300_000))
    assert (full.returncode, "disk is full" in full.stderr) == (1, True)
    report = check_health(path)
    assert (report.ok, report.healthy, head) == (True, expected, expected)


@pytest.mark.parametrize("room", [0, 5000])
def test_a_full_disk_at_creation_leaves_a_path_that_works_later(path, room):
    full = run_command("put", path, "k", "v", preexec_fn=limiting(resource.RLIMIT_FSIZE, room))
    assert (full.returncode, "disk is full" in full.stderr) == (1, True)
    assert run_command("put", path, "k", "v").returncode == 0


def test_a_store_works_under_a_limit_on_address_space(path):
    assert run_command("put", path, "k", "v", preexec_fn=limiting(resource.RLIMIT_AS, 400 << 20)).returncode == 0
    os.truncate(data_file(path), 1 << 30)
    result = run_command("get", path, "k", preexec_fn=limiting(resource.RLIMIT_AS, 400 << 20))
    assert (result.returncode, "address space" in result.stderr) == (1, True)


@pytest.fixture
def locked_down(path):
    run_command("put", path, "home", "Paris")
    files = [path, *path.rglob("*")]
    for file in files:
        file.chmod(0o500 if file.is_dir() else 0o400)
    yield path
    for file in files:
        file.chmod(0o700)


def test_a_read_only_folder_can_be_read_and_verified_and_refuses_writes(locked_down):
    before = everything_in(locked_down)
    assert run_command("get", locked_down, "home", prefix=OBEYING_PERMISSIONS).stdout == "Paris\n"
    assert run_command("verify", locked_down, prefix=OBEYING_PERMISSIONS).returncode == 0
    for target in (locked_down, locked_down / "new.mem"):
        refused = run_command("put", target, "home", "Oslo", prefix=OBEYING_PERMISSIONS)
        assert (refused.returncode, "Permission denied" in refused.stderr) == (1, True)
    assert everything_in(locked_down) == before


def test_a_reader_without_the_right_to_write_waits_for_the_writer_lock(locked_down):
    code = """
        import time
        from eventstore.storage.lmdb import environment

        environment.deadline_after = lambda: time.monotonic() + 0.05
        EventStore(path, readonly=True)
    """
    with writer_lock_held(locked_down), running(OBEYING_PERMISSIONS + python_command(code, locked_down)) as reader:
        assert "Timed out waiting for a writer" in reader.stderr.read()


def test_a_reader_without_the_right_to_write_is_safe_beside_a_writer(locked_down):
    code = """
        store = EventStore(path, readonly=True)
        print("open", flush=True)
        for event in store.follow(after=1):
            assert [older.data for older in store.read(1, event.seq)] == list(range(event.seq - 1))
            if event.data == 99:
                break
    """
    with running(OBEYING_PERMISSIONS + python_command(code, locked_down)) as reader:
        assert reader.stdout.readline() == "open\n"
        for file in locked_down.rglob("*"):
            file.chmod(0o700)
        with EventStore(locked_down) as store:
            for number in range(100):
                store.append([note(number)])
        assert (reader.stderr.read(), reader.wait()) == ("", 0)
