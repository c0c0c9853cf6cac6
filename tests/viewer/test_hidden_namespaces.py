"""A page that covers the namespaces under one says so if damage may hide some of them."""

import pytest

from eventstore import EventStore, Memory
from eventstore.tools.viewer.web import store_cache
from support import destroy
from viewing import showing

NOTICE = "Damage may hide some namespaces"
VIEWS = ("", "entries", "diff", "search", "conversations", "continuity", "namespaces")


@pytest.mark.parametrize("scanned", [2, 100])
def test_a_parents_pages_say_that_damage_may_hide_children(path, monkeypatch, scanned):
    monkeypatch.setattr(store_cache, "_MAX_EVENTS_SCANNED", scanned)
    with EventStore(path) as store:
        for name in "ada", "bob", "cy", "di":
            Memory(store, f"users/{name}").put("home", "Oslo")
    with showing(path) as viewer:
        assert [view for view in VIEWS if NOTICE in viewer.get(view, n="users").text] == []
    destroy(path, 1)
    with showing(path) as viewer:
        assert [view for view in VIEWS if NOTICE not in viewer.get(view, n="users").text] == []
        assert NOTICE not in viewer.get("event", seq=4).text
