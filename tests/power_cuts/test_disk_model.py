"""The model of the disk, on small programs whose possible outcomes are known."""

import mmap
import os
import random
import subprocess
import threading
from itertools import islice

import pytest

from benchmarks.power_cuts.crash_states import CrashState, plain_states, random_states, read_files, worst_case
from benchmarks.power_cuts.disk import Disk, UnknownCall, read_nodes
from benchmarks.power_cuts.recorder import Fault, record
from eventstore.util.fs import replace_file, sync_folder, write_file


def disk_after(work, root, fault=None):
    disk = Disk(str(root), read_nodes(root))
    disk.replay(record(work, fault))
    assert [note for _, note in disk.notes] == []
    assert CrashState(disk, disk.end).files() == read_files(root)
    return disk


def contents(disk, name):
    states = [*plain_states(disk), *islice(random_states(disk, random.Random(0)), 400)]
    return {state.files().get(name) for state in states}


def test_an_unsynced_write_is_kept_dropped_or_torn_at_sectors(tmp_path):
    (tmp_path / "file").write_bytes(b"o" * 1024)
    disk = disk_after(lambda: os.pwrite(os.open(tmp_path / "file", os.O_WRONLY), b"n" * 1024, 0), tmp_path)
    assert contents(disk, "file") == {first * 512 + second * 512 for first in (b"o", b"n") for second in (b"o", b"n")}


def test_a_rename_may_overtake_the_data_unless_that_was_synced(tmp_path):
    def careless():
        write_file(f"{tmp_path}/new", b"new", sync=False)
        os.rename(tmp_path / "new", tmp_path / "file")

    (tmp_path / "file").write_bytes(b"old")
    assert contents(disk_after(careless, tmp_path), "file") == {b"old", b"", bytes(3), b"new"}
    careful = disk_after(lambda: replace_file(f"{tmp_path}/file", b"newer"), tmp_path)
    assert contents(careful, "file") == {b"new", b"newer"}
    assert worst_case(careful, careful.end).files()["file"] == b"newer"


def test_syncing_a_file_does_not_save_its_name_and_a_synchronous_write_saves_only_itself(tmp_path):
    def work():
        write_file(f"{tmp_path}/named", b"....", sync=True)
        sync_folder(str(tmp_path))
        write_file(f"{tmp_path}/unnamed", b"data", sync=True)
        os.pwrite(os.open(tmp_path / "named", os.O_WRONLY), b"a", 0)
        os.pwrite(os.open(tmp_path / "named", os.O_WRONLY | os.O_DSYNC), b"b", 3)

    disk = disk_after(work, tmp_path)
    assert worst_case(disk, disk.end).files() == {"": None, "named": b"...b"}


def test_what_a_failed_sync_covered_may_stay_lost(tmp_path):
    def work():
        descriptor = os.open(tmp_path / "file", os.O_WRONLY)
        os.write(descriptor, b"a")
        with pytest.raises(OSError, match="Input/output"):
            os.fsync(descriptor)
        os.write(descriptor, b"b")
        os.fsync(descriptor)

    (tmp_path / "file").write_bytes(b"..")
    disk = disk_after(work, tmp_path, Fault("fsync", 1, "EIO"))
    assert worst_case(disk, disk.end).files()["file"] == b".b"


def test_it_follows_threads_children_links_and_offsets(tmp_path):
    def work():
        os.mkdir(tmp_path / "folder")
        descriptor = os.open(tmp_path / "file", os.O_RDWR | os.O_CREAT)
        os.link(tmp_path / "file", tmp_path / "folder/link")
        os.unlink(tmp_path / "file")
        (thread := threading.Thread(target=os.writev, args=(descriptor, [b"ab", b"cdef"]))).start()
        thread.join()
        os.lseek(descriptor, 1, os.SEEK_SET)
        os.read(descriptor, 1)
        os.write(os.dup(descriptor), b"X")
        os.ftruncate(descriptor, 5)
        subprocess.run(["mv", tmp_path / "folder/link", tmp_path / "moved"], check=True)

    disk = disk_after(work, tmp_path)
    assert CrashState(disk, disk.end).files() == {"": None, "folder": None, "moved": b"abXde"}


@pytest.mark.parametrize(
    "change",
    [
        lambda path: os.posix_fallocate(os.open(path, os.O_RDWR), 0, 9),
        lambda path: os.symlink(path, f"{path}2"),
        lambda path: mmap.mmap(os.open(path, os.O_RDWR), 4).write(b"new"),
        lambda path: os.open(path, os.O_WRONLY | os.O_APPEND),
    ],
    ids=["fallocate", "symlink", "mmap", "append"],
)
def test_a_call_that_it_does_not_know_is_refused(tmp_path, change):
    (tmp_path / "file").write_bytes(b"data")
    with pytest.raises(UnknownCall):
        disk_after(lambda: change(tmp_path / "file"), tmp_path)
