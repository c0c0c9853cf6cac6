"""What every page of the viewer shares: points, valid time, parameters, the tree, and the continuity plots."""

import html
import re
from urllib.parse import parse_qs, urlsplit

import pytest
from langgraph.graph import MessagesState, StateGraph

from eventstore import Continuity, EventStore, Memory, NewEvent
from eventstore.tools.adapters.langgraph import LangGraphSaver
from eventstore.tools.viewer.store_spec import StoreSpec
from support import destroy, note
from viewing import showing


def shown_seq(answer):
    assert answer.status == 200, answer.text
    return int(re.search(r'id="seq">Seq ([\d,]+)', answer.html)[1].replace(",", ""))


def tree_link(answer, namespace):
    url = urlsplit(html.unescape(re.search(rf'title="{namespace}"\s+href="([^"]*)"', answer.html)[1]))
    return url.path, {name: value for name, [value] in parse_qs(url.query).items() if name != "token"}


@pytest.fixture
def viewer(path, clock, monkeypatch):
    """Events 1 to 1,234 at noon on 1 March, 1,235 at 12:00:05.4, and 1,236 at 12:00:09.2. It is 12:00:09.5."""
    with EventStore(path, clock=clock) as store:
        store.append([note(namespace="other")] * 1234)
        for seconds, home in (5.4, "Paris"), (3.8, "Oslo"):
            clock.move(seconds=seconds)
            Memory(store, "users/alice").put("home", home)
    clock.move(seconds=0.3)
    monkeypatch.setattr(StoreSpec, "open", lambda _: EventStore(path, readonly=True, clock=clock))
    with showing(path) as viewer:
        yield viewer


def test_a_printed_point_can_be_typed_as_the_point_or_as_the_start(viewer):
    for text, seq in {
        "#162": 162,
        "1,234": 1234,
        "Seq 12": 12,
        "Seq 12 of 1,236": 12,
        "Seq 1,235, 2026-03-01 12:00:05 UTC": 1235,
        " now ": 1236,
        "2026-03-01 12:00:05 UTC": 1235,
        "2026-03-01 12:00:05": 1235,
        "2026-03-01T13:00:05+01:00": 1235,
        "2026-03-01 12:00:05.1 UTC": 1234,
        "2026-03-01 12:00:04 UTC": 1234,
        "2026-03-01 12:00:09 UTC": 1236,  # This second has not ended yet.
    }.items():
        assert shown_seq(viewer.get(at=text)) == seq, text
        assert f"Seq {seq:,} →" in viewer.get("diff", **{"from": text}).text, text
    assert 'data-refresh="live"' in viewer.get(at="now").html
    assert viewer.get("event", seq="#1,235").text == viewer.get("event", seq=1235).text


def test_a_tag_wins_and_a_damaged_event_can_be_named(path):
    with EventStore(path) as store:
        for number in range(5):
            Memory(store).put("count", number)
        for name in ("now", "#4", "Seq 3 of 5", " padded "):
            store.tag(name, 1)
    destroy(path, 3)
    with showing(path) as viewer:
        for name in ("now", "#4", "Seq 3 of 5", " padded "):
            assert shown_seq(viewer.get("events", at=name)) == 1
        assert shown_seq(viewer.get("events", at="#3")) == 3


def test_a_bad_parameter_is_refused_plainly_and_the_others_are_kept(viewer):
    for name, text, cause in (
        ("seq", "abc", "must be a whole number such as 12, from 1 up, not 'abc'"),
        ("page", "0", "from 1 up"),
        ("depth", "-1", "from 0 to 1,000"),
        ("position", "2", "a number from 0 to 1"),
        ("axis", "up", "must be events or time"),
        ("below", "maybe", "must be 1 or 0"),
        ("from", "never", "no tag named 'never'"),
        ("at", "2026-03-01 12:00:10", "in the future"),
        ("valid_at", "2023", "'2023' is not a time"),
    ):
        answer = viewer.get("diff", n="users/alice", q="kept", **{name: text})
        assert (answer.status, cause in answer.text, f'data-field="{name}"' in answer.html) == (400, True, True), name
        assert "`" not in answer.text
        assert tree_link(answer, "other") == ("/diff", {"n": "other", "q": "kept"})


def test_a_time_before_the_log_offers_valid_time_which_is_kept_across_pages(viewer):
    early = viewer.get(at="2023-06-01")
    assert "The store was empty at that time. Its first event was written at 2026-03-01 12:00:00 UTC" in early.text
    assert "was empty" not in viewer.get(at=0).text
    valid = viewer.open(early.links("Show what was valid then")[0])
    assert (valid.parameters["valid_at"], "at" in valid.parameters) == ("2023-06-01", False)
    assert "Valid at 2023-06-01." in valid.text
    events = viewer.open(valid.links("Events")[0])
    assert ("does not use valid time" in events.text, 'id="valid-at"' in events.html) == (True, False)
    assert "Valid at 2023-06-01." in viewer.open(events.links("Search")[0]).text
    assert "Valid at 2026-03-01T12:00:05.400000Z" in viewer.get("search", valid_at="#1235").text


def test_the_tree_keeps_the_view_and_drops_what_belongs_to_the_old_namespace(viewer):
    old = {"n": "users/alice", "at": "1235", "key": "home", "seq": 1235, "conversation": "c", "before": 9, "q": "x"}
    for page in ("entries", "search", "conversations", "continuity"):
        assert tree_link(viewer.get(page, **old), "other") == (f"/{page}", {"n": "other", "at": "1235", "q": "x"})
    for page, view in {"entry": "entries", "conversation": "conversations", "event": "events", "health": ""}.items():
        assert tree_link(viewer.get(page, **old), "other") == (f"/{view}", {"n": "other", "at": "1235"})
    assert viewer.get("namespaces", view="search").links("users/alice")[0].startswith("/search?")


def test_a_store_opens_on_its_latest_threads_or_sessions(path):
    def first_page():
        answer = viewer.get()
        return urlsplit(answer.url).path, answer.parameters["n"]

    with EventStore(path) as store, showing(path) as viewer:
        Memory(store, "users/alice").put("home", "Oslo")
        assert first_page() == ("/", "users/alice")
        Memory(store, "agents/sessions/s1").add_message("Hello")
        assert first_page() == ("/conversations", "agents/sessions")

        builder = StateGraph(MessagesState).add_node("say", lambda _: {}).set_entry_point("say")
        builder.compile(LangGraphSaver(store)).invoke({"messages": ["Hi"]}, {"configurable": {"thread_id": "t"}})
        assert first_page() == ("/conversations", "langgraph/threads")


def test_a_scale_tells_its_ends_apart(path):
    scales = {
        (1005, 1009): ["1009", "1005"],
        (-2.5e-9, 1e-12): ["1e-12", "-2.5e-09"],
        (1234567.25, 1234567.5): ["1,234,568", "1,234,567"],
        (0.1 + 0.2, 0.5): ["0.5", "0.3"],
        (1.0000001, 1.0000002): ["1.0000002", "1.0000001"],
        (-1.7e308, 1.7e308): ["1.7e+308", "-1.7e+308"],
        (-0.0, 0.0): ["0", "0"],
    }
    with EventStore(path) as store, showing(path) as viewer:
        for number, (figures, scale) in enumerate(scales.items()):
            for figure in figures:
                Continuity(Memory(store, f"n{number}")).snapshot(trace_g=figure)
            answer = viewer.get("continuity", n=f"n{number}")
            assert list(re.findall(r'"scale"><span>(.*?)</span><span>(.*?)<', answer.html)[-1]) == scale
        assert "long-term memory only" in answer.text


def test_a_parent_shows_the_snapshots_under_it_up_to_the_point(path):
    names = [f"users/u{number:02}" for number in range(55)]
    with EventStore(path) as store:
        for name in names:
            Continuity(Memory(store, name)).snapshot(valence=7)
        store.append([NewEvent(type="own", namespace="users/quiet")])
    with showing(path) as viewer:
        pages = list(viewer.pages(viewer.get("continuity", n="users"), "Next"))
        assert "after" not in viewer.open(f"{pages[1].url}&step=-1").parameters
        assert (len(pages), [name for page in pages for name in re.findall(r"users/\w+", page.text)]) == (2, names)
        assert "Snapshot of users/u03 at seq 4" in pages[0].html
        assert re.findall(r"users/\w+", viewer.get("continuity", n="users", at=2).text) == names[:2]
