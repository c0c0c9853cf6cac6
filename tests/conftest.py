import os

import pytest

from eventstore import EventStore, Memory
from support import Clock, faults_in_process

os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.mem"


@pytest.fixture(params=["lmdb", "memory"])
def store(request, path, clock):
    """A store on each backend: the tests that use it are their contract. Its chain must verify afterwards."""
    with EventStore(path, clock=clock) if request.param == "lmdb" else EventStore.in_memory(clock=clock) as store:
        yield store
        assert faults_in_process(store) == []


@pytest.fixture
def memory(store):
    return Memory(store, "users/alice")
