"""Memory, All entries, Diff and Search: parent namespaces, metadata, valid time, threads, and why a key changed."""

import asyncio
import re
import threading
from datetime import timedelta

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from playwright.sync_api import expect

from eventstore import EventStore, Memory, revert
from eventstore.projections.search.matches import matcher_for
from eventstore.tools.adapters.langgraph import LangGraphSaver, LangGraphStore
from eventstore.tools.adapters.openai_agents import AgentsSession
from eventstore.tools.viewer.entries.changes import explain
from eventstore.tools.viewer.entries.highlight import mark_matches
from eventstore.tools.viewer.pages import diff, memory
from support import PATIENCE_SECONDS, Clock, destroy, note
from viewing import HOSTILE, showing, text_of

VIEWS = ("", "entries", "diff", "search")


def rows(answer):
    return [text_of(row) for row in re.findall(r'<li class="entry[^>]*>(.*?)</li>', answer.html, re.DOTALL)]


def keys(answer):
    return re.findall(r'<li class="entry(?:(?!</li>).)*?<a class="key"[^>]*>(.*?)</a>', answer.html, re.DOTALL)


def fill_store(store):
    Memory(store, "users").put("policy", "tea is free", metadata={"team": "ops"})
    alice = Memory(store, "users/alice", actor="assistant")
    alice.put("drink", "green tea", metadata={"team": "red", "source": {"app": "mail"}})
    Memory(store, "users/bob/notes").put("order", "black tea", metadata={"team": "blue", HOSTILE: HOSTILE})
    Memory(store, "users-old").put("stray", "tea")
    alice.put("home", "Lyon", valid_from="2020-01-01", valid_until="2021-01-01")
    alice.put("drink", "green tea", metadata={"team": "blue", "source": {"app": "mail"}})
    alice.add_message("Some words. " * 100 + "A kettle, please.", conversation="c3")
    builder = StateGraph(MessagesState)
    builder.add_node("answer", lambda state: {"messages": [("ai", f"Noted {len(state['messages'])}.")]})
    builder.add_edge(START, "answer")
    graph = builder.compile(checkpointer=LangGraphSaver(store))
    for thread, text in ("chat", "I moved to Oslo"), ("gone", "Forget me"), ("chat", "It rains"):
        graph.invoke({"messages": [("user", text)]}, {"configurable": {"thread_id": thread}}, durability="sync")
    graph.checkpointer.delete_thread("gone")
    for city in "Paris", "Oslo":
        LangGraphStore(store).put(("alice",), "home", {"city": city, "floor": 3})
    items = [
        {"role": "user", "content": "Weather?"},
        {"type": "function_call", "call_id": "c1", "name": "forecast", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c1", "output": "Sunny"},
        {"type": "message", "id": "m1", "role": "assistant", "content": [{"type": "output_text", "text": "Fine."}]},
    ]
    asyncio.run(AgentsSession("s1", store).add_items(items))
    for number in range(30):
        Memory(store, f"many/u{number:02}").put("plan", f"plan {number}")


@pytest.fixture(scope="module")
def viewer(tmp_path_factory):
    path = tmp_path_factory.mktemp("viewer") / "entries.mem"
    with EventStore(path) as store:
        fill_store(store)
    with showing(path) as viewer:
        yield viewer


@pytest.mark.parametrize("view", VIEWS)
def test_a_parent_shows_its_own_entries_and_those_under_it(viewer, view):
    answer = viewer.get(view, n="users", q="tea")
    assert sorted(keys(answer)) == ["drink", "order", "policy"]
    assert any("order users/bob/notes" in row for row in rows(answer))
    assert keys(viewer.open(answer.links("This namespace only")[0])) == ["policy"]
    assert keys(viewer.get(view, n="users/bob", q="tea", below=0)) == ["order"]  # It has no events of its own.
    assert sorted(keys(viewer.get(view, n="users", q="tea", at=2))) == ["drink", "policy"]


def test_children_are_paged_and_later_ones_are_left_out(viewer):
    pages = list(viewer.pages(viewer.get(n="many"), "Next"))
    assert [re.findall(r"plan (\d+)", row)[0] for page in pages for row in rows(page)] == [*map(str, range(30))]
    assert len(pages) == 3
    assert "users/bob" not in viewer.get(n="users", at=2).text
    assert "Nothing was written here yet" in viewer.get(n="many", at=2).text


@pytest.mark.parametrize("view", VIEWS[1:])
def test_metadata_filters_a_list_and_a_chip_narrows_it(viewer, view):
    answer = viewer.open(viewer.get(view, n="users", q="tea").links("team blue")[0])
    assert (answer.parameters["where"], sorted(keys(answer))) == ("team=blue", ["drink", "order"])
    answer = viewer.open(answer.links("source.app mail")[0])
    assert (answer.parameters["where"], keys(answer)) == ("team=blue, source.app=mail", ["drink"])
    assert len(keys(viewer.open(answer.links("Clear the filter")[0]))) == 3


@pytest.mark.parametrize("view", VIEWS[1:])
def test_a_bad_filter_is_explained_and_stays_in_its_box(viewer, view):
    answer = viewer.get(view, n="users", q="tea", where="team")
    assert ("'team' is not a condition" in answer.text, rows(answer)) == (True, [])
    assert 'name="where" value="team"' in answer.html


def test_a_change_of_metadata_alone_is_shown_and_found_by_either_side(viewer):
    for team in "red", "blue":
        answer = viewer.get("diff", n="users", at=6, where=f"team={team}", **{"from": 4})
        assert keys(answer) == ["drink"]
        assert "metadata only" in answer.text
        assert re.search(r"<del>.*?team</span> red</del>.*<ins>.*?team</span> blue</ins>", answer.html, re.DOTALL)


@pytest.mark.parametrize("view", ["entries", "search"])
def test_valid_time_chooses_the_entries(viewer, view):
    assert "home" not in keys(viewer.get(view, n="users", q="Lyon"))
    assert keys(viewer.get(view, n="users", q="Lyon", valid_at="2020-06-01")) == ["home"]
    assert rows(viewer.get(view, n="langgraph/threads", q="Oslo", valid_at="2020-06-01")) == []


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("namespace", ["langgraph/threads/chat", "langgraph/threads"])
def test_a_threads_messages_are_listed_and_open_in_its_conversation(viewer, view, namespace):
    answer = viewer.get(view, n=namespace, q="rains")
    assert sum("It rains" in row for row in rows(answer)) == 1
    assert answer.links("user")[0].startswith("/conversation?n=langgraph/threads/chat&key=message/lg-")
    assert "Forget me" not in answer.text


def test_a_threads_diff_counts_the_messages_that_came_and_went(viewer):
    seq = int(re.findall(r"#(\d+)", rows(viewer.get(n="langgraph/threads/chat"))[-1])[0])
    before = viewer.get("diff", n="langgraph/threads", at=seq)
    after = viewer.open(before.links("Compare from this point on")[0])
    assert ("6 messages added" in before.text, "2 messages removed" in after.text) == (True, True)
    assert rows(after)[0].startswith("removed user langgraph/threads/gone Forget me")


def test_a_session_and_an_emptied_thread_lead_to_their_conversations(viewer):
    session, emptied = viewer.get(n="agents/sessions/s1"), viewer.get(n="langgraph/threads/gone")
    said = [re.sub(r" #\d+", "", row) for row in rows(session)]
    assert said == ["user Weather?", "assistant (calls forecast {})", "tool Sunny", "assistant Fine."]
    for answer in session, emptied:
        assert answer.links("Read the conversation")[0].startswith(f"/conversation?n={answer.parameters['n']}&")


def test_a_message_says_what_was_cut_and_links_its_conversation(viewer):
    listed, found = viewer.get("entries", n="users"), viewer.get("search", n="users", q="kettle")
    assert re.search(r"Some words\. .* \d+ more characters$", rows(listed)[0])
    assert re.search(r"[\d,]+ earlier characters .*A kettle, please.$", rows(found)[0])
    assert found.links("c3")[0].startswith("/conversation?n=users/alice&conversation=c3")


@pytest.mark.parametrize("query", ["", "needle", "absent"])
def test_an_excerpt_accounts_for_every_character(query):
    text = "word " * 300 + "needle" + " word" * 300
    runs = mark_matches(text, matcher_for(query, "english"), 100)
    assert sum(int(re.sub(r"\D", "", part)) if kind == "cut" else len(part) for kind, part in runs) == len(text)


def test_a_store_item_is_shown_field_by_field(viewer):
    assert rows(viewer.get("entries", n="langgraph/store"))[0].endswith("city Oslo floor 3")
    seq = int(re.findall(r"#(\d+)", rows(viewer.get("entries", n="langgraph/store"))[0])[0])
    changed = viewer.get("diff", n="langgraph/store", **{"from": seq - 1})
    assert "<dt>city</dt><dd><del>Paris</del><ins>Oslo</ins></dd><dt>floor</dt><dd>3</dd>" in changed.html


def test_comparing_from_a_point_on_goes_up_to_now(viewer):
    answer = viewer.open(viewer.get("diff", n="users", at=2).links("Compare from this point on")[0])
    assert ("at" in answer.parameters, answer.parameters["from"], keys(answer)) == (False, "2", ["drink", "order"])
    assert answer.links("Compare from this point on") == []


def test_a_filter_can_read_on_past_a_pages_bound(viewer, monkeypatch):
    monkeypatch.setattr(memory, "_MAX_EVENTS_PER_PAGE", 2)
    first = viewer.get("entries", n="users", where="team=ops")
    assert "No live entry matches the filter among these events" in first.text
    assert keys(viewer.open(first.links("Read on until it is full")[0])) == ["policy"]


def test_a_busy_namespaces_diff_has_counts_and_its_changed_fact_first(path):
    with EventStore(path) as store:
        Memory(store, "a").put("zone", "old")
        with Memory(store, "a/busy").batch() as batch:
            for number in range(1100):
                batch.add_message("hello")
                batch.put(f"key-{number}", 1)
        Memory(store, "a").put("zone", "new")
        store.append([note(namespace="a/busy")] * 100)
    with showing(path) as viewer:
        answer = viewer.get("diff", n="a", **{"from": 1})
        assert "1 changed 1,100 added 1,100 messages added" in answer.text
        assert keys(answer)[0] == "zone"
        assert keys(viewer.open(answer.links("1 changed")[0])) == ["zone"]


def test_a_slow_diff_shows_the_written_keys_meanwhile_and_is_kept_until_an_erasure(path, monkeypatch):
    gate, runs, find = threading.Event(), [], diff.find_changed_keys

    def slow(*arguments):
        if len(arguments) == 6:  # Only the job reports progress.
            runs.append(gate.wait(PATIENCE_SECONDS))
        return find(*arguments)

    monkeypatch.setattr(diff, "find_changed_keys", slow)
    monkeypatch.setattr(diff, "_MAX_WAIT_SECONDS", 0.05)
    with EventStore(path, clock=(clock := Clock())) as store, showing(path) as viewer:
        Memory(store).put("badge", 7, ttl=60)
        clock.move(hours=1)
        Memory(store).put("home", "Oslo")
        address = viewer.address("diff", n="default", at=2, **{"from": 1})
        meanwhile = viewer.open_once(address)
        assert ("Comparing every key" in meanwhile.text, keys(meanwhile)) == (True, ["home"])
        gate.set()
        assert (keys(viewer.open(address)), keys(viewer.open(address)), len(runs)) == (*[["badge", "home"]] * 2, 1)
        store.erase("default", "home")
        assert "1 added" not in viewer.open(address).text


def test_one_damaged_child_does_not_hide_the_others(path):
    with EventStore(path) as store:
        for number, name in enumerate("abbc"):
            Memory(store, f"users/{name}").put(f"key-{name}", number)
    destroy(path, 3)
    with showing(path) as viewer:
        for view, warning in ("", "A damaged event hides the rest"), ("diff", "This diff is incomplete"):
            answer = viewer.get(view, n="users")
            assert (keys(answer), warning in answer.text) == (["key-a", "key-c"], True)


def test_each_change_says_what_brought_it_about():
    with EventStore.in_memory(clock=(clock := Clock())) as store:
        own, bad, soon = Memory(store), Memory(store, run="bad"), clock.now + timedelta(days=1)
        for key in "restored", "undeleted", "plain", "fell back", "replaced", "deleted later":
            own.put(key, "first")
        own.put("expired", 1, ttl=3600)
        own.put("ended", 1, valid_until=soon)
        own.put("planned", 1, valid_from=soon)
        own.put("fell back", "second", valid_until=soon)
        message = own.add_message("hello")
        for key in "restored", "undone", "deleted later":
            bad.put(key, "bad")
        bad.delete("undeleted")
        bad.delete(message.key)
        start = store.point()
        clock.move(minutes=1)
        revert(store, runs=["bad"])
        deletion = own.delete("deleted later")
        own.put("plain", "second")
        own.put("dated back", 1, valid_from="2020-01-01")
        own.put("replaced", "second", ttl=1)
        own.put("ended", 2, valid_from=clock.now + timedelta(days=30))
        clock.move(days=2)
        found = {change.key: explain(change, own.at(None), start.seq) for change in own.diff(start)}
        backwards = {
            change.key: explain(change, own.at(start), store.head.seq) for change in own.diff(store.point(), start)
        }
    assert {key: each.note and re.sub(r"\d{4}-\S+ [\d:]{8}", "T", each.note) for key, each in found.items()} == {
        "restored": "A revert restored the value of #1.",
        "undeleted": "A revert restored the value of #2.",
        "undone": "A revert undid it.",
        "plain": None,
        "deleted later": None,
        "fell back": "The other value was valid until T. Since then this one holds:",
        "replaced": "This was its last write, which expired at T:",
        "expired": "It expired without a write, at T.",
        "ended": "It was valid until T.",
        "planned": "It was written in advance, and became valid at T.",
        "dated back": "It was dated back: it counts from T, before it was written.",
        message.key: "It came back after it had been removed or replaced. It was first written here:",
    }
    assert (found["deleted later"].write.seq, found["expired"].entry.expired) == (deletion.seq, True)
    assert (backwards["undeleted"].note, backwards["dated back"].note) == (
        "It had no value then.",
        "It did not exist yet.",
    )


def test_the_filter_works_by_keyboard_and_every_view_fits_a_phone(viewer, page):
    page.set_viewport_size({"width": 375, "height": 800})
    for view in VIEWS:
        page.goto(viewer.address(view, n="users", q="tea"))
        expect(page.locator(".field-chip", has_text="<script>")).to_be_visible()
        assert page.evaluate("[...document.querySelectorAll('html, .card')].every(e => e.scrollWidth <= e.clientWidth)")
    page.fill("#where", "team")
    page.keyboard.press("Enter")
    expect(page.locator("#filter-problem")).to_contain_text("not a condition")
    expect(page.locator("#where")).to_have_value("team")
    expect(page.locator("#q")).to_have_value("tea")
    page.fill("#where", "team=ops")
    page.keyboard.press("Enter")
    expect(page.locator("#hits .key")).to_have_text(["policy"])
    page.locator("#clear-filter").press("Enter")
    page.locator(".field-chip", has_text="<script>").press("Enter")
    expect(page.locator("#hits .key")).to_have_text(["order"])
    assert page.evaluate("window.pwned") is None
