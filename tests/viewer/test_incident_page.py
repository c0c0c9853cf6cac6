"""The incident page, and the command that it gives."""

import html
import re
import subprocess
import threading

import pytest
from playwright.sync_api import expect
from support_bot import support_bot

from eventstore import EventStore, Memory, NewEvent
from eventstore.store import address_of
from eventstore.tools.viewer import incident
from eventstore.tools.viewer.incident import IncidentChoice, build_incident
from eventstore.tools.viewer.pages import incident as incident_page
from eventstore.tools.viewer.render import _TEMPLATES
from eventstore.util.urls import Url
from shells import environment, shell
from support import edit_record, everything, flip_last_bit, wait_until
from viewing import HOSTILE, hostile_store, showing, text_of


def card(answer, name):
    found = re.search(rf'<section class="card" id="{name}">(.*?)</section>', answer.html, re.DOTALL)
    return text_of(found[1].replace("<wbr>", "")) if found else ""


def command(answer):
    return html.unescape(re.search(r'id="command">(.*?)</pre>', answer.html, re.DOTALL)[1])


def spread(path):
    with EventStore(path) as store:
        Memory(store, "team").put("bank", "NO93")
        crawl = Memory(store, "team", actor="crawler", run="crawl-7")
        bank = crawl.put("bank", "XX00")
        ada, bob = Memory(store, "users/ada"), Memory(store, "users/bob")
        ada.put("payee", "copied", causes=[bank])
        bob.put("note", "one away", causes=[bob.record(bob.context(include=[crawl]))])
        bob.put("echo", "two away", causes=[bob.record(bob.context())])
        store.append([NewEvent(type="order.paid", namespace="shop", causes=[bank])])
        ada.put("payee", "her own")
        Memory(store, "users/cleo").put("home", "untouched")


@pytest.mark.parametrize("choice", [{"seq": 2}, {"run": "crawl-7"}, {"actor": "crawler"}])
def test_derived_stands_apart_from_exposed_and_the_plan_says_what_is_left(path, choice):
    spread(path)
    before = everything(path)
    with showing(path) as viewer:
        page, deeper = (viewer.get("incident", **choice, depth=depth) for depth in ("", 2))
    assert re.search("shop – 1 – team 1 – – users/ada – 1 – users/bob – – 4$", card(page, "namespaces"))
    assert re.search("payee users/ada changed since copied", card(page, "derivation"))
    assert re.search("note users/bob 1 prompt away.*echo users/bob 2 prompts away", card(page, "exposure"))
    assert re.search("changed bank team XX00NO93 removed note users/bob one away$", card(page, "changes"))
    assert ("her own" in card(page, "conflicts"), "order.paid" in card(page, "not-undone")) == (True, True)
    assert ("two away" in card(page, "left"), card(deeper, "left")) == (True, "")
    assert ("two away" in card(deeper, "changes"), "untouched" in page.html) == (True, False)
    assert everything(path) == before


def test_the_copied_command_does_what_the_page_said_to_threads_and_items(path):
    poison, answers = support_bot(path)
    with showing(path) as viewer:
        assert "2 threads would still hold it" in viewer.get("incident", seq=poison.seq).text
        page = viewer.get("incident", seq=poison.seq, rewind=1)
        assert re.findall(r"threads/(\w+)", card(page, "conversations")) == ["alice", "bob"]
        assert card(page, "exposure").count("assistant langgraph/threads/") == 2
        output = shell(command(page))
        said = re.search(r"undo (\d+ events) and change 3 entries , and take 2 threads back", page.text)
        assert output.startswith(f"Reverted {said[1]}")
        clean = re.findall(r"clean checkpoint is (\S+)", page.text)
        assert (len(clean), clean) == (2, re.findall(r"to checkpoint (\S+),", output))
        after = viewer.get("incident", seq=poison.seq, rewind=1)
    assert ("undone already" in after.text, 'id="command"' in after.html) == (True, False)
    assert ("reverted since" in card(after, "chosen"), "NO93" in after.text) == (True, False)
    with EventStore(path) as store:
        counts = {name: len(Memory(store, each.namespace).messages()) for name, each in answers.items()}
    assert counts == {"alice": 1, "bob": 1, "carol": 2, "dana": 2}


@pytest.mark.parametrize(
    ("folder", "field", "name"),
    [
        ("-store", "run", "--dry-run"),
        ("it's a store", "actor", " a  'b' \"c\" $HOME `id` ! * é "),
        ("s\\t", "run", "back\\slash\n\x1b[2J\u202e%s\r\n"),
        ("s", "actor", HOSTILE),
    ],
)
def test_the_command_survives_a_shell_whatever_the_names_hold(tmp_path, monkeypatch, folder, field, name):
    monkeypatch.chdir(tmp_path)
    with EventStore(folder) as store:
        Memory(store, **{field: "other"}).put("kept", 1)
        Memory(store, **{field: name}).put("bad", 1)
    with showing(folder) as viewer:
        line = command(viewer.get("incident", **{field: name}))
    assert (line.isprintable(), str(tmp_path) in line) == (True, False)
    subprocess.run(["bash", "-c", line], env=environment(), check=True, capture_output=True)
    with EventStore(folder) as store:
        assert [entry.key for entry in Memory(store).entries()] == ["kept"]


def test_a_url_is_given_as_typed_without_its_passwords():
    typed = "postgresql://ada:hunter2@db/app?sslpassword=hunter2&name=agents"
    expected = "eventstore revert 'postgresql://ada@db/app?name=agents{}' 5 --depth=1"
    assert IncidentChoice(seq=5).command(Url(typed, replica=address_of(typed).replica).full_url) == expected.format("")
    assert IncidentChoice(seq=5).command(typed + "&replica=/srv/r") == expected.format("&replica=/srv/r")
    assert IncidentChoice(run="a\0b").command("store") is None


def test_a_namespace_with_writers_needs_one_of_them_as_the_reverts_actor(path):
    with EventStore(path) as store:
        Memory(store, actor="ops").configure(writers=["ops", "bot"])
        Memory(store, actor="bot").put("bank", "XX00")
    with showing(path) as viewer:
        assert re.search("would be refused.*'ops'", viewer.get("incident", actor="bot").text)
        assert shell(command(viewer.get("incident", actor="bot", as_actor="ops"))).startswith("Reverted 1 event")


def test_a_past_point_shows_the_reach_by_then_and_no_plan(path):
    spread(path)
    with showing(path) as viewer:
        page = viewer.get("incident", seq=2, at=3)
        assert ("copied" in page.text, "users/bob" in page.text, card(page, "revert")) == (True, False, "")
        assert "A revert" in card(viewer.open(page.links("Go to now")[0]), "revert")
        assert "later than the chosen point" in viewer.get("incident", seq=2, at=1).text


def test_no_choice_a_bad_one_and_a_gone_event_get_plain_answers(path):
    spread(path)
    with EventStore(path) as store:
        store.erase("team")
    with showing(path) as viewer:
        assert "Where did it start?" in viewer.get("incident").text
        assert "No event matches" in viewer.get("incident", run="crawl-7").text
        erased = viewer.get("incident", seq=2)
        assert ("XX00" in erased.html, "one away" in erased.text) == (False, True)
        bad = {"seq": 99}, {"run": "r" * 2000}, {"seq": 3, "group": "x"}, {"seq": 3, "depth": -1}
        assert [viewer.get("incident", **each).status for each in bad] == [404, 400, 400, 400]
    edit_record(path, 8, flip_last_bit)
    with showing(path) as viewer:
        assert "Event 8" in viewer.get("incident", n="users/ada", seq=3).text
        assert "copied" in viewer.get("incident", n="users/ada", seq=3, at=7).text


def test_long_lists_are_paged_and_the_static_incident_is_whole(path):
    with EventStore(path) as store:
        poison = Memory(store, "team").put("bank", "XX00")
        for number in range(60):
            Memory(store, f"users/{number}", actor="bot").put("payee", f"copy-{number}; {'x' * 500}", causes=[poison])
    with EventStore(path, readonly=True) as store:
        static = _TEMPLATES.get_template("incident_parts.html").module.static_incident
        markup = str(static(build_incident(store, IncidentChoice(seq=1))))
    assert (re.findall("<a |<button|<form|…", markup), markup.count("copy-")) == ([], 120)
    with showing(path) as viewer:
        first = viewer.get("incident", seq=1)
        assert card(first, "derivation").count("copy-") == 8
        pages = list(viewer.pages(viewer.open(first.links("Show all 60")[0]), "Next"))
    assert [re.findall(r"copy-(\d+)", page.text) for page in pages] == [
        [*map(str, range(50))],
        [*map(str, range(50, 60))],
    ]


def test_a_long_scan_shows_progress_and_its_result_is_kept_until_an_erasure(path, monkeypatch):
    spread(path)
    release, revert = threading.Event(), incident.revert
    monkeypatch.setattr(incident_page, "_MAX_WAIT_SECONDS", 0)
    monkeypatch.setattr(incident, "revert", lambda *args, **options: release.wait() and revert(*args, **options))
    with showing(path) as viewer, EventStore(path) as store:
        wait_until(lambda: 'value="50"' in viewer.open_once(viewer.address("incident", seq=2)).html)
        release.set()
        assert "copied" in viewer.get("incident", seq=2).text
        Memory(store, "users/dora").put("payee", "newest", causes=[2])
        kept = viewer.get("incident", seq=2)
        assert ("leaves out 1 later event" in kept.text, "newest" in kept.text) == (True, False)
        assert "newest" in viewer.open(kept.links("Scan again")[0]).text
        store.erase("users/ada")
        assert "copied" not in viewer.get("incident", seq=2).text


def test_an_incident_is_entered_and_planned_by_keyboard(page, path):
    spread(path)
    with showing(path) as viewer:
        page.goto(viewer.address("incident"))
        page.get_by_label("A run").press_sequentially("crawl-7")
        page.keyboard.press("Enter")
        expect(page.locator("#command")).to_contain_text("--run=crawl-7 --depth=1")
        page.fill("#depth", "0")
        page.keyboard.press("Tab")
        page.keyboard.press("Space")
        expect(page.locator("#command")).to_contain_text("--run=crawl-7 --depth=0 --rewind-threads")
        expect(page.locator("#left")).to_contain_text("one away")


def test_markup_stays_text_and_nothing_overflows_a_phone(page, path):
    namespace = hostile_store(path)
    page.set_viewport_size({"width": 375, "height": 800})
    with showing(path) as viewer:
        for name, asked in (
            ("incident", {"run": HOSTILE, "as_actor": HOSTILE}),
            ("shown", {"seq": 5}),
            ("event", {"seq": 5}),
        ):
            page.goto(viewer.address(name, n=namespace, **asked))
            expect(page.locator("#content")).to_contain_text(HOSTILE[:30])
            assert page.locator("main :is(script, img)").count() == 0
            assert page.evaluate("document.querySelector('main').scrollWidth") <= 375
        assert page.locator(".node").first.bounding_box()["width"] > 300


def test_space_around_a_name_is_dropped_unless_the_name_has_it(path):
    spread(path)
    with EventStore(path) as store:
        Memory(store, "team", run="crawl-7 ").put("odd", "spaced")
    with showing(path) as viewer:
        assert "--actor=crawler " in command(viewer.get("incident", actor=" crawler "))
        assert "--run=crawl-7 " in command(viewer.get("incident", run="\tcrawl-7"))
        assert "--run='crawl-7 ' " in command(viewer.get("incident", run="crawl-7 "))
        assert "No event matches" in viewer.get("incident", run=" ").text


def test_an_incident_and_a_models_inputs_show_metadata_as_text(path):
    with EventStore(path) as store:
        bank = Memory(store).put("bank", "XX00", metadata={"source": "<b>forged</b>"})
        note = Memory(store).put("note", "copied", causes=[bank])
    with showing(path) as viewer:
        for answer in viewer.get("incident", seq=bank.seq), viewer.get("shown", seq=note.seq):
            assert 'metadata {"source": "<b>forged</b>"}' in answer.text
