import os
import uuid
import zlib
from contextlib import ExitStack, closing

import pytest

from eventstore import EventStore, Memory, StorageError
from eventstore.postgres.writing import Write
from servers import Relay, find_programs, running_server
from support import Clock, faults_in_process, missing

os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")


@pytest.fixture
def clock():
    return Clock()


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
    with running_server() as server:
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
def url(postgres, log_name):
    return postgres.url(log_name)


@pytest.fixture(params=["lmdb", "memory", "postgres"])
def store(request, path, clock, monkeypatch):
    """A store on each backend: the tests that use it are their contract. Its chain must verify afterwards."""
    if request.param == "postgres":
        opened = EventStore(request.getfixturevalue("url"), replica=path, clock=clock)
        if zlib.crc32(request.node.name.encode()) % 2 or os.environ.get("EVENTSTORE_ALWAYS_BEHIND"):
            keep_replicas_behind(monkeypatch)
    else:
        opened = EventStore(path, clock=clock) if request.param == "lmdb" else EventStore.in_memory(clock=clock)
    with opened as store:
        yield store
        assert faults_in_process(store) == []


def keep_replicas_behind(monkeypatch):
    """A write then reaches only the database, as another host's does. So a read that fails to catch up shows."""
    in_replica = Write._in_replica

    def and_then_fail(*arguments):
        in_replica(*arguments)
        raise StorageError("The replica's disk is full.")

    monkeypatch.setattr(Write, "_in_replica", and_then_fail)


@pytest.fixture
def memory(store):
    return Memory(store, "users/alice")
