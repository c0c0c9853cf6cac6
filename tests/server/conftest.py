import pytest

from eventstore import EventStore
from serving import serving


@pytest.fixture
def server(store):
    with serving(store) as server:
        yield server


@pytest.fixture
def api(server):
    return server.api()


@pytest.fixture
def folder(path):
    with EventStore(path) as store:
        yield store
