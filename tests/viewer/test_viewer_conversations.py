"""The list of conversations, the page of one, and the chats that a report is made from."""

import random
import re
import threading

import pytest
from langchain_core.messages import ToolMessage
from langgraph.graph import MessagesState
from playwright.sync_api import expect
from thread_graphs import CHAT, THREAD, calling, replying

from eventstore import EventStore, Memory, revert
from eventstore.projections.entries.thread_messages import LedgerFold
from eventstore.tools.viewer.chats import whole_chats
from eventstore.tools.viewer.render import _TEMPLATES
from exporting import on
from viewing import HOSTILE, hostile_store, showing, text_of

LONG = "word " * 8000 + "THE END"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    with EventStore(path := tmp_path_factory.mktemp("chats") / "a.mem") as store:
        memory = Memory(store, "users/al")
        with memory.batch() as batch:
            for number in range(240):  # Message n has the seq n + 1.
                sent = f"2023-05-{1 + number // 10:02}T10:00:00Z"
                batch.add_message(f"m{number}.", conversation="ab"[number % 2], timestamp=sent, metadata={"n": number})
        memory.delete("message/000000000003", reason="a typo")
        revert(store, seqs=[5])
        store.erase("users/al", "message/000000000007")
        asked = memory.add_message(LONG, conversation="tools")
        call = {"type": "function_call", "call_id": "1", "name": "weather", "arguments": "{}"}
        memory.add_message(call, conversation="tools", causes=[asked])
        memory.add_message({"type": "function_call_output", "call_id": "1", "output": "-4 C"}, conversation="tools")
        graph = CHAT.graph(store)
        CHAT.say(graph, "one")
        fork = graph.get_state(on()).config
        CHAT.say(graph, "old")
        CHAT.say(graph, "new", fork)
    return path


@pytest.fixture(scope="module")
def viewer(path):
    with showing(path) as viewer:
        yield viewer


def numbers(answer):
    return [int(each) for each in re.findall(r"\bm(\d+)\.", answer.text)]


def test_a_conversation_is_read_from_the_list_to_its_end_and_back(viewer):
    listed = viewer.get("conversations", n="users")
    assert "117 messages 2 removed" in listed.text
    pages = list(viewer.pages(viewer.open(listed.links("a")[0]), "Later"))
    wanted = [number for number in range(0, 240, 2) if number != 6]
    assert [number for page in pages for number in numbers(page)] == wanted
    back = list(viewer.pages(viewer.open(pages[0].links("End")[0]), "Earlier"))
    assert [number for page in back[::-1] for number in numbers(page)] == wanted
    assert re.search(
        r"m2\. deleted .*a typo.* m4\. reverted .* erased 1 event .* no longer known.* m8\.", pages[0].text
    )


def test_a_key_or_a_seq_opens_at_its_message(viewer):
    for position in {"key": "message/000000000122"}, {"seq": 122}:
        answer = viewer.get("conversation", n="users/al", **position)
        assert "m121." in answer.html.partition("data-target")[2].partition("</li>")[0]
        earlier = viewer.get("conversation", n="users/al", at=4, **position)
        assert (numbers(earlier), "came later" in earlier.text) == ([1, 3], True)


def test_filters_and_bad_addresses(viewer):
    place = {"n": "users/al", "conversation": "b"}
    assert numbers(viewer.get("conversation", where="n>=236", **place)) == [237, 239]
    assert numbers(viewer.get("conversation", valid_at="2023-05-01", **place)) == [1, 3, 5, 7, 9]
    assert "is not a condition" in viewer.get("conversation", where="?", **place).text
    for bad in {"key": "home"}, {"after": "before:"}, {"seq": 9999}, {"branch": "x"}, {"valid_at": "soon"}:
        assert viewer.get("conversation", **place, **bad).status in (400, 404)


def test_each_branch_of_a_thread_can_be_read(viewer):
    current = viewer.get("conversation", n=THREAD)
    assert "echo new" in current.text
    assert "echo old" not in current.text
    other = viewer.open(current.links("old")[0])
    assert "echo old" in other.text
    assert "echo new" not in other.text
    assert "was abandoned" in other.text


def chats_under(store, namespace, after):
    found = Memory(store, namespace).list_conversations(below=True, written_after=after)
    return [chat for info in found for chat in whole_chats(store, info, after, store.point())]


def test_whole_chats_have_every_branch_and_no_link(path):
    with EventStore(path, readonly=True) as store:
        threads = chats_under(store, "langgraph", 0)
        [tools] = chats_under(store, "users", 240)
    texts = [[turn.said.message.text for turn in chat.turns] for chat in threads]
    assert texts == [["one", "echo one", "new", "echo new"], ["old", "echo old"]]
    html = "".join(_TEMPLATES.get_template("chat.html").module.whole_chat(None, chat) for chat in [*threads, tools])
    assert LONG in html
    assert "-4 C" in text_of(html)
    assert "<a " not in html
    assert html.count("<details") == html.count(" open>") == 1


def test_a_message_of_any_shape_stays_text(tmp_path):
    namespace, chance = hostile_store(path := tmp_path / "a.mem"), random.Random(0)
    names = [
        "role",
        "type",
        "name",
        "content",
        "text",
        "tool_calls",
        "function",
        "call_id",
        "tool_call_id",
        "output",
        "source",
        "summary",
        "choices",
    ]
    words = [
        "tool",
        "assistant",
        "reasoning",
        "image",
        "tool_use",
        "tool_result",
        "function_call",
        "function_call_output",
        "ai",
    ]

    def anything(depth):
        if depth and chance.random() < 0.5:
            return fields(depth - 1) if chance.random() < 0.5 else [anything(depth - 1) for _ in range(2)]
        return chance.choice([HOSTILE, HOSTILE, None, 7, b"x", *words])

    def fields(depth):
        return {name: anything(depth) for name in chance.sample(names, 4)}

    with EventStore(path) as store, Memory(store, namespace).batch() as batch:
        for _ in range(600):
            batch.add_message(fields(3), conversation=HOSTILE, metadata={HOSTILE: HOSTILE})
    with showing(path) as viewer:
        first = viewer.get("conversation", n=namespace, conversation=HOSTILE)
        for answer in viewer.get("conversations", n=namespace), *viewer.pages(first, "Later"):
            assert answer.status == 200
            assert "&lt;script&gt;" in answer.html
            assert "<img src=x" not in answer.html


def test_a_call_unfolds_and_a_long_message_opens_by_keyboard_on_a_phone(viewer, page):
    page.set_viewport_size({"width": 375, "height": 800})
    page.goto(viewer.address("conversation", n="users/al", conversation="tools"))
    expect(page.locator(".result")).to_be_hidden()
    page.locator(".tool summary").press("Enter")
    expect(page.locator(".result .value")).to_have_text("-4 C")
    expect(page.get_by_role("link", name="What the model saw")).to_be_visible()
    page.get_by_role("link", name="All 40,007 characters").press("Enter")
    expect(page.locator("[data-target] details .value")).to_contain_text("THE END")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_damage_is_marked_and_hides_no_other_message(tmp_path):
    with EventStore(path := tmp_path / "a.mem") as store:
        for text in "first", "NEEDLE", "third":
            Memory(store, "langgraph/own").add_message(text, conversation="c")
        CHAT.say(CHAT.graph(store), "NEEDLE")
        Memory(store, "other").put("last", 1)
    for file in path.glob("*/data.mdb"):
        file.write_bytes(file.read_bytes().replace(b"NEEDLE", b"NOODLE"))
    with showing(path) as viewer:
        listed = viewer.get("conversations", n="langgraph")
        assert "c conversation damaged" in listed.text
        assert "t thread damaged" in listed.text
        text = viewer.open(listed.links("c")[0]).text
        assert re.search("first damaged 1 message .* third", text)
        assert "NOODLE" not in text + listed.text


def test_a_long_thread_shows_its_beginning_while_it_is_replayed(tmp_path, monkeypatch):
    with EventStore(path := tmp_path / "a.mem") as store:
        graph = CHAT.graph(store)
        for number in range(70):
            CHAT.say(graph, f"m{number}.")
    apply, go_on = LedgerFold.apply, threading.Event()
    monkeypatch.setattr(LedgerFold, "apply", lambda *given: (given[2].seq < 150 or go_on.wait()) and apply(*given))
    with showing(path) as viewer:
        early = viewer.open_once(viewer.address("conversation", n=THREAD))
        go_on.set()
        assert "The rest is being read" in early.text
        assert numbers(early)[:4] == [0, 0, 1, 1]
        assert 'data-pulse="unfinished"' in early.html
        assert "The rest is being read" not in viewer.get("conversation", n=THREAD).text


def test_a_result_stays_with_its_call_after_an_edit_or_a_gap(tmp_path):
    with EventStore(path := tmp_path / "a.mem") as store:
        result = ToolMessage("-4 C", tool_call_id="c1", id="result")
        graph = replying(store, MessagesState, lambda _: {"messages": [calling(), result]})
        graph.invoke({"messages": [("user", "Weather?")]}, on())
        graph.update_state(on(), {"messages": [ToolMessage("-9 C", tool_call_id="c1", id="result")]}, "reply")
        memory = Memory(store, "own")
        memory.add_message({"type": "function_call", "call_id": "1", "name": "weather", "arguments": "{}"})
        Memory(store, "gone").put("a", 1)
        memory.add_message({"type": "function_call_output", "call_id": "1", "output": "-4 C"})
        store.erase("gone")
    with showing(path) as viewer:
        edited, parted = viewer.get("conversation", n=THREAD).text, viewer.get("conversation", n="own").text
    assert re.search("result edited .* -9 C Before the edit -4 C", edited)
    assert re.search("-4 C .*erased 1 event", parted)
    assert "(empty)" not in edited + parted


def test_a_thread_leads_to_the_list_of_all_threads_which_has_those_without_messages(tmp_path):
    with EventStore(path := tmp_path / "a.mem") as store:
        CHAT.say(CHAT.graph(store), "one")
        replying(store, dict, lambda _: {"n": 2}).invoke({"n": 1}, {"configurable": {"thread_id": "counter"}})
    with showing(path) as viewer:
        listed = viewer.open(viewer.get("conversation", n=THREAD).links("All conversations")[0])
        assert re.search("counter thread .*No messages: its state has none, or is encrypted", listed.text)
        assert "No message at this point" in viewer.open(listed.links("counter")[-1]).text
