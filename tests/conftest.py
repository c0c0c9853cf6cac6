import gc
import os
import shutil
import signal
import tempfile
import uuid
import zlib
from contextlib import ExitStack, closing
from itertools import cycle
from pathlib import Path

import pytest

from eventstore import EventStore, Memory, StorageError
from eventstore.log.txn import KeyVersions
from eventstore.postgres.address import Address
from eventstore.postgres.commit import RemoteCommit
from eventstore.postgres.listener import listener_for
from eventstore.projections.entries import dead_ranges, live_keys, upkeep
from eventstore.util import isolation
from eventstore.util.urls import Url
from fork_server import ForkServer
from sampling import BACKENDS, IS_LONG, left_out
from servers import PASSWORD, Relay, find_pgbouncer, find_programs, running_pooler, running_server
from support import Clock, faults_in_process, missing

os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")

RAM = "/dev/shm"
HAS_RAM_DISK = os.access(RAM, os.W_OK) and shutil.disk_usage(RAM).free > 2**31  # A container's may have only 64 MB.
RAM_RUNS_SCRIPTS = HAS_RAM_DISK and not os.statvfs(RAM).f_flag & os.ST_NOEXEC


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it, and so would our commands.
    config.addinivalue_line(
        "markers", "seeds(count): runs once for each `seed`, and the backends take turns as `store`"
    )
    config.addinivalue_line("markers", "in_ram: `tmp_path` is on a RAM disk, as for a test that takes `store`")
    config.addinivalue_line("markers", "long: runs only in `make test-long`")
    config.addinivalue_line("markers", "in_turn(name): its values take turns at the cases, except in `make test-long`")
    config.addinivalue_line("markers", "no_fork_server: each verification starts Python anew, as it does for users")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The frameworks that the tests import are so large that each full garbage collection would take half a second."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)  # before -k, so that it chooses from the same sample
def pytest_collection_modifyitems(config, items):
    if not IS_LONG:
        others = left_out(items)
        config.hook.pytest_deselected(items=list(others))
        items[:] = [item for item in items if item not in others]


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    if seeds := metafunc.definition.get_closest_marker("seeds"):
        backends = cycle(["lmdb", "memory", "postgres-behind", "lmdb", "memory", "postgres-current"])
        turns = list(zip(backends, range(*seeds.args), strict=False))
        metafunc.definition.add_marker(pytest.mark.parametrize(("store", "seed"), turns, indirect=["store"]))


@pytest.fixture
def tmp_path(request):
    """Tests that do not look at syncs need not wait for a disk. Those of the storage do, and most in a long run."""
    is_asked_for = "store" in request.fixturenames or request.node.get_closest_marker("in_ram")
    if HAS_RAM_DISK and (is_asked_for or (RAM_RUNS_SCRIPTS and not IS_LONG and request.path.parent.name != "storage")):
        with tempfile.TemporaryDirectory(prefix="eventstore-test-", dir=RAM, ignore_cleanup_errors=True) as folder:
            yield Path(folder).resolve()
    else:
        yield request.getfixturevalue("tmp_path")  # pytest's own


@pytest.fixture(scope="session")
def fork_server():
    with closing(ForkServer()) as server:
        yield server


@pytest.fixture(autouse=True)
def _verify_in_forks(request, fork_server):
    with pytest.MonkeyPatch.context() as patch:
        if not (IS_LONG or request.node.get_closest_marker("no_fork_server")):
            patch.setattr(isolation, "_child_messages", fork_server.child_messages)
        yield


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def eager_ranges(monkeypatch):
    """Save and use every dead range, however short, so that small histories take the paths of long ones."""
    monkeypatch.setattr(dead_ranges, "STEPS_BEFORE_CACHE", 1)
    monkeypatch.setattr(dead_ranges, "MIN_RANGE_STEPS", 1)
    monkeypatch.setattr(dead_ranges, "MIN_STEPS_TO_SAVE", 1)
    monkeypatch.setattr(dead_ranges, "MIN_EVENTS_TO_CATCH_UP", 1000)
    monkeypatch.setattr(upkeep, "_MAX_EVENTS_WITHOUT_UPKEEP", 0)
    monkeypatch.setattr(upkeep, "DELETES_BETWEEN_WALKS", 8)
    monkeypatch.setattr(live_keys, "_MAX_SPANS_WALKED_APART", 1)
    monkeypatch.setattr(KeyVersions, "is_long", lambda _: True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.mem"


@pytest.fixture(scope="session")
def postgres_programs():
    if not find_programs():
        missing("PostgreSQL's server programs are not installed (on Debian: apt install postgresql)")


@pytest.fixture(scope="session")
def postgres(postgres_programs):
    """One server for all tests that leave it running."""
    with running_server(wal_retrieve_retry_interval="100ms") as server:
        yield server


@pytest.fixture
def own_server(postgres_programs):
    with running_server() as server:
        yield server


@pytest.fixture
def log_name(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return f"log-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """An empty folder for the temporary files of this process and of those that it starts."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def host(postgres, log_name, tmp_path):
    """`host("a")` opens the test's log with the replica of host a."""
    with ExitStack() as stack:

        def opened(name, url=None, **options):
            return stack.enter_context(EventStore(url or postgres.url(log_name), replica=tmp_path / name, **options))

        yield opened


@pytest.fixture
def relay(postgres):
    with closing(Relay(postgres)) as relay:
        yield relay


@pytest.fixture
def pooled(postgres):
    """`pooled(url)` starts a PgBouncer in transaction mode, and returns the URL that leads through it."""
    if not find_pgbouncer():
        missing("PgBouncer is not installed (on Debian: apt install pgbouncer)")
    with ExitStack() as stack:

        def through_pooler(url, pool_size=3):
            return url.replace(f":{postgres.port}/", f":{stack.enter_context(running_pooler(postgres, pool_size))}/")

        yield through_pooler


@pytest.fixture
def role(postgres, log_name):
    """The name of a new role that can log in and use the schema."""
    name = log_name.replace("-", "_")
    postgres.sql(f"""
        CREATE SCHEMA IF NOT EXISTS eventstore;
        CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'; GRANT USAGE ON SCHEMA eventstore TO {name}
    """)
    return name


@pytest.fixture
def url(postgres, log_name):
    return postgres.url(log_name)


@pytest.fixture(scope="session")
def warm_url(postgres):
    """Like `postgres.url`, but connections outlive their store: a new one costs as much as a short test."""

    def url(name):
        return postgres.url(name, application_name="warm")

    listener = listener_for(Address(Url(url("any"))).parameters)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(listener.database, "close_idle", lambda: None)
        yield url
    listener.database.close_idle()


@pytest.fixture(params=BACKENDS)
def store(request, path, clock, monkeypatch):
    """A store on each backend: the tests that use it are their contract. Its chain must verify afterwards."""
    backend, _, replica = request.param.partition("-")
    if backend == "postgres":
        url = request.getfixturevalue("warm_url")(request.getfixturevalue("log_name"))
        opened = EventStore(url, replica=path, clock=clock)
        is_behind = replica == "behind" if replica else zlib.crc32(request.node.name.encode()) % 2
        if is_behind or os.environ.get("EVENTSTORE_ALWAYS_BEHIND"):
            keep_replicas_behind(monkeypatch)
    else:
        opened = EventStore(path, clock=clock) if backend == "lmdb" else EventStore.in_memory(clock=clock)
    with opened as store:
        yield store
        assert faults_in_process(store) == []


def keep_replicas_behind(monkeypatch):
    """A write then reaches only the database, as another host's does. So a read that fails to catch up shows."""
    in_replica = RemoteCommit._in_replica

    def and_then_fail(*arguments):
        in_replica(*arguments)
        raise StorageError("The replica's disk is full.")

    monkeypatch.setattr(RemoteCommit, "_in_replica", and_then_fail)


@pytest.fixture
def memory(store):
    return Memory(store, "users/alice")
