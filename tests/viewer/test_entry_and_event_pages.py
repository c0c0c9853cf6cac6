"""What the pages of one entry and of one event say."""

import re
from datetime import timedelta

from playwright.sync_api import expect
from support_bot import chat, support_bot

from eventstore import EventStore, Memory, revert
from support import START
from viewing import showing, text_of


def current(answer):
    return text_of(re.search(r'id="current">(.*?)</section>', answer.html, re.DOTALL)[1])


def versions(answer):
    """Each version's action, and its text with what was taken out in brackets."""
    rows = re.findall(r'chip action[^>]*>(.*?)</span>.*?<p class="value">(.*?)</p>', answer.html, re.DOTALL)
    return [(action, text_of(re.sub("<del>(.*?)</del>", r"[\1]", text))) for action, text in rows]


def test_a_value_that_has_ended_or_not_begun_is_not_the_present_one(path, clock):
    with EventStore(path, clock=clock) as store:
        memory = Memory(store)
        memory.put("ttl", "Oslo", ttl=60)
        memory.put("until", "Oslo", valid_until=START + timedelta(minutes=1))
        memory.put("future", "Oslo", valid_from=START + timedelta(days=365_000))
        clock.move(hours=1)
        pause = memory.put("other", 1)
        memory.put("ttl", "Lyon")
    with showing(path) as viewer:
        for key, why in (
            ("ttl", "expired at 2026-03-01 12:01"),
            ("until", "valid until 2026"),
            ("future", "gets one at"),
        ):
            text = current(viewer.get("entry", key=key, at=pause.seq))
            assert ("It has no value" in text, why in text, "Oslo" in text) == (True, True, False)
        assert "Oslo" in current(viewer.get("entry", key="ttl", at=1))
        assert versions(viewer.get("entry", key="ttl")) == [("added", "Lyon"), ("added", "Oslo")]
        assert versions(viewer.get("entry", key="future")) == [("scheduled", "Oslo")]


def test_a_back_dated_write_changes_nothing_now_and_valid_at_finds_it(path, clock):
    with EventStore(path, clock=clock) as store:
        memory = Memory(store)
        memory.put("home", "Oslo", valid_from="2024-01-01")
        memory.put("home", "Lyon", valid_from="2020-01-01")
        memory.put("home", "Rome")
    with showing(path) as viewer:
        assert versions(viewer.get("entry", key="home")) == [
            ("changed", "[Oslo]Rome"),
            ("back-dated", "Lyon"),
            ("added", "Oslo"),
        ]
        assert current(viewer.get("entry", key="home", at=2)).endswith("Oslo")
        assert current(viewer.get("entry", key="home", valid_at="2021-01-01")).endswith("Lyon")
        assert "no value that is valid at" in current(viewer.get("entry", key="home", valid_at="2019-01-01"))
        assert viewer.get("entry", key="home", valid_at="never").status == 400


def test_a_revert_restores_a_value_in_one_version(path):
    with EventStore(path) as store:
        for key in ("home", "diet"):
            Memory(store).put(key, "good")
        bad = Memory(store, run="bad")
        bad.put("home", "wrong")
        bad.delete("diet")
        revert(store, runs=["bad"])
    with showing(path) as viewer:
        home, diet = (viewer.get("entry", key=key) for key in ("home", "diet"))
    assert versions(home) == [("restored", "[wrong]good"), ("changed", "[good]wrong"), ("added", "good")]
    assert versions(diet) == [("restored", "good"), ("deleted", "[good]"), ("added", "good")]
    assert ("undid #3 and brought back the value of #1" in home.text, "retracts" in home.text) == (True, False)


def test_metadata_is_shown_with_its_changes(path):
    with EventStore(path) as store:
        Memory(store).put("home", "Oslo", metadata={"source": "chat", "score": 1, "old": True})
        Memory(store).put("home", "Oslo", metadata={"source": "chat", "score": "1"})
    with showing(path) as viewer:
        page = viewer.get("entry", key="home")
    assert ("source chat" in current(page), "old" in current(page)) == (True, False)
    newest = re.search(r'metadata-changes">(.*?)</p>', page.html, re.DOTALL)[1]
    assert re.findall(r"<(del|ins)>(.*?)<", newest) == [("del", "1"), ("ins", "&#34;1&#34;"), ("del", "true")]


def test_a_message_has_its_speaker_conversation_and_live_neighbours(path):
    with EventStore(path) as store:
        memory = Memory(store, "ada")
        first = memory.add_message("first", author="Ada", conversation="c1")
        memory.add_message("elsewhere", conversation="c2")
        Memory(store, "ada/below").add_message("below", conversation="c1")
        memory.delete(memory.add_message("deleted", conversation="c1").key)
        last = memory.add_message("last", role="assistant", conversation="c1")
    with showing(path) as viewer:
        page = viewer.get("entry", n="ada", key=first.key)
        assert current(page).endswith("Speaker Ada user Conversation c1 Next assistant: last")
        assert page.links("c1")[0].startswith(f"/conversation?n=ada&key={first.key}")
        assert current(viewer.open(page.links("assistant: last")[0])).endswith("Previous Ada: first")
        assert "Next" not in current(viewer.get("entry", n="ada", key=first.key, at=1))
        assert viewer.get("event", seq=last.seq).links("Open in its conversation")


def test_a_threads_message_and_step_are_decoded(path):
    _, answers = support_bot(path)
    with EventStore(path) as store:
        chat(store, "alice", "Thanks")
        thread = [event.seq for event in store.read(namespace="langgraph/threads/alice")]
    answer = answers["alice"]
    with showing(path) as viewer:
        text = current(viewer.get("entry", n=answer.namespace, key=answer.key))
        assert re.search("XX00 0000. Speaker assistant .* Previous user: Where do I pay. Next user: Thanks", text)
        for page in (viewer.get("event", seq=seq) for seq in thread):
            assert ("$base64" in page.text, len(page.links("Open in its conversation"))) == (False, 1)
        assert "assistant in messages: Please pay to XX00 0000." in viewer.get("event", seq=answer.seq).text
        decoded = viewer.get("data", seq=answer.seq)
        assert ("Please pay" in decoded.text, "$base64" in viewer.open(decoded.links("As stored")[0]).text) == (
            True,
            True,
        )


def test_every_cause_and_effect_can_be_reached_and_erased_causes_are_unknown(path):
    with EventStore(path) as store:
        memory = Memory(store)
        hub = Memory(store, "hub").put("hub", 1, causes=[memory.put(f"c{number}", 1) for number in range(9)])
        for number in range(60):
            memory.put(f"e{number}", 1, causes=[hub])
    with showing(path) as viewer:
        page = viewer.get("entry", n="hub", key="hub")
        for label, letter, count in ("and 4 more", "c", 9), ("and 3 more", "c", 9), ("and 55 more", "e", 60):
            pages = viewer.pages(viewer.open(page.links(label)[0]), "Next")
            assert [int(n) for each in pages for n in re.findall(rf"\b{letter}(\d+)", each.text)] == [*range(count)]
        with EventStore(path) as store:
            store.erase("hub")
        assert "causes are no longer known, since it was erased" in viewer.get("event", seq=hub.seq).text
        assert viewer.get("event", seq=1, group="x").status == 400


def test_all_of_an_events_data_leaves_an_open_page_when_it_is_erased(page, path):
    with EventStore(path) as store, showing(path) as viewer:
        Memory(store, "ada").put("pin", "secret-1234")
        page.goto(viewer.address("event", seq=1))
        page.get_by_text("Show all as plain text").click()
        expect(page.locator("#data")).to_contain_text("secret-1234")
        store.erase("ada")
        expect(page.locator("#content")).to_contain_text("is erased")
        assert "secret-1234" not in page.content()


def test_a_messages_neighbours_are_found_past_many_removed_ones(path):
    with EventStore(path) as store:
        memory = Memory(store, "ada")
        first, *removed, last = (memory.add_message(f"said {number}") for number in range(47))
        for message in removed:
            memory.delete(message.key)
    with showing(path) as viewer:
        assert current(viewer.get("entry", n="ada", key=first.key)).endswith("Next user: said 46")
        assert current(viewer.get("entry", n="ada", key=last.key)).endswith("Previous user: said 0")


def test_a_key_on_a_parent_leads_to_the_namespaces_that_had_it(path):
    with EventStore(path) as store:
        for name, key in ("ada", "home"), ("bob", "seat"), ("cleo/work", "home"):
            Memory(store, f"users/{name}").put(key, f"of {name}")
    with showing(path) as viewer:
        now, then = (viewer.get("entry", n="users", key="home", at=at) for at in (3, 2))
        assert now.text.endswith("but these do users/ada users/cleo/work")
        assert then.text.endswith("but these do users/ada")
        assert "of cleo/work" in viewer.open(now.links("users/cleo/work")[-1]).text


def test_an_address_without_a_seq_says_so_and_an_unused_valid_time_is_named_once(path):
    with EventStore(path) as store:
        Memory(store).put("home", "Oslo")
    with showing(path) as viewer:
        for page in "event", "data", "shown":
            assert "names no event" in viewer.get(page).text
        for page in "", "diff":
            assert viewer.get(page, valid_at="2020-01-01").text.count("does not use") == 1
