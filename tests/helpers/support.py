"""Helpers that several test files share."""

import fcntl
import json
import os
import subprocess
import sys
import textwrap
import time
import tracemalloc
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import lmdb
import pytest
from click.testing import CliRunner

from eventstore import EventStore, NewEvent
from eventstore.store import log_of
from eventstore.tools.cli import main
from eventstore.verify.chain import verify_rows
from eventstore.verify.event_checks import VerifyJob
from eventstore.verify.report import Findings

ROOT = Path(__file__).parents[2]
COMMAND = str(Path(sys.executable).with_name("eventstore"))
START = datetime(2026, 3, 1, 12, tzinfo=UTC)
SECRET = "a secret of enough bytes"
PATIENCE_SECONDS = 60  # Only a hang takes this long.


class Clock:
    """Stands still until it is moved."""

    def __init__(self):
        self.now = START

    def __call__(self):
        return self.now

    def move(self, **delta):
        self.now += timedelta(**delta)
        return self.now


def note(data=None, **fields):
    return NewEvent(**{"type": "note", "data": data, **fields})


def seqs(events):
    return [event.seq for event in events]


def faults_in_process(store):
    """The chain and index phases, without the time that a new process takes."""
    findings = Findings()
    verify_rows(log_of(store).view().handle.backend, findings, VerifyJob(), None)
    return findings.faults


def fill(path, count, size=20):
    """Make a closed store of `count` events, ten a batch, over seven keys."""
    with EventStore(path) as store:
        for start in range(0, count, 10):
            store.append([note("x" * size, key=f"k{n % 7}") for n in range(start, min(count, start + 10))])
    return path


def data_file(path):
    return Path(path) / json.loads((Path(path) / "store.json").read_text())["volume"] / "data.mdb"


def record_key(seq):
    return b"r" + seq.to_bytes(8)


@contextmanager
def raw_rows(path):
    """Edit a closed store's rows behind its back."""
    with lmdb.open(str(data_file(path).parent), map_size=1 << 28, sync=False) as env, env.begin(write=True) as txn:
        yield txn


@contextmanager
def writer_lock_held(path):
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.002)


def python_command(code, *arguments):
    """A command that runs `code` with eventstore's names imported, and `path` set to the first argument."""
    prelude = "import os, sys, time\nfrom eventstore import *\npath = sys.argv[1]\n"
    return [sys.executable, "-c", prelude + textwrap.dedent(code), *map(str, arguments)]


def run_python(code, *arguments, prefix=(), **options):
    command = [*prefix, *python_command(code, *arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@contextmanager
def running(command):
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def run_command(*arguments, prefix=(), **options):
    """Run the installed command in a process of its own."""
    command = [*prefix, COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, **options)


def cli(*arguments, exit_code=0, input=None):
    result = CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def cli_json(*arguments, **options):
    return [json.loads(line) for line in cli(*arguments, "--json", **options).stdout.splitlines()]


def keys(entries):
    return [entry.key for entry in entries]


def values(entries):
    return [entry.value for entry in entries]


def drop_caches(store):
    log_of(store).derived.clear()
    log_of(store).caches.clear()


def missing(reason):
    """Skip for want of a program, except where all must run."""
    (pytest.fail if os.environ.get("EVENTSTORE_CI") else pytest.skip)(reason)


def samples(folder):
    """A folder of sample files that are no part of the project, or a skip."""
    if not (root := os.environ.get("EVENTSTORE_SAMPLES")):
        pytest.skip("EVENTSTORE_SAMPLES is not set")
    return Path(root) / folder


def verify_independently(path, *secret):
    program = "import sys; sys.modules['eventstore'] = None\n"  # so importing it would fail
    program += (ROOT / "tests" / "independent_verifier.py").read_text()
    return subprocess.run([sys.executable, "-c", program, path, *secret], capture_output=True, text=True)


def files_holding(path, *needles):
    """The needles that stand in any file or file name under a folder."""
    files = [file for file in Path(path).rglob("*") if file.is_file()]
    content = b"".join(file.read_bytes() + bytes(file.relative_to(path)) for file in files)
    return [needle for needle in needles if needle.encode() in content]


def everything(path, **options):
    with EventStore(path, readonly=True, **options) as store:
        return list(store.read(placeholders=True))


def edit_record(path, seq, edit):
    with raw_rows(path) as rows:
        rows.put(record_key(seq), edit(rows.get(record_key(seq))))


def flip_last_bit(record):
    return record[:-1] + bytes([record[-1] ^ 1])


def failed(report):
    return {phase.name: [fault.seq for fault in phase.faults] for phase in report.phases if phase.verdict == "failed"}


def destroy(path, *doomed):
    """Flip a bit in every copy of these records, also the stale ones in free pages."""
    with raw_rows(path) as rows:
        found = [rows.get(record_key(seq)) for seq in doomed]
    content = data_file(path).read_bytes()
    for record in found:
        content = content.replace(record, flip_last_bit(record))
    data_file(path).write_bytes(content)


@contextmanager
def peak_heap():
    """Afterwards, the list holds the most bytes that the block had allocated at once."""
    peak = []
    tracemalloc.start()
    try:
        yield peak
        peak.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()


def queued_writes(store):
    """The batches that wait for the next group commit. No public call tells, so only this helper looks inside."""
    return len(log_of(store)._commits._waiting)
