"""The viewer's script in a real browser: history, focus, forms, and the attributes that templates use."""

import re

import pytest
from playwright.sync_api import expect

from eventstore import Continuity, EventStore, Memory
from viewing import showing

WIDGETS = """
<form><input type="hidden" name="run" value="r"><select id="pick" name="actor"><option>a<option>b</select></form>
<details><summary>More</summary>inside</details>
<div class="scroll" id="wide" tabindex="0"><pre>WIDE</pre></div>
<pre>TALL</pre>
<p id="command" data-target>eventstore &lt;revert&gt;</p><button data-copy="command">Copy</button>
""".replace("WIDE", "w" * 900).replace("TALL", "\n" * 150)


@pytest.fixture(scope="module")
def viewer(tmp_path_factory):
    path = tmp_path_factory.mktemp("viewer") / "list.mem"
    with EventStore(path) as store:
        memory = Memory(store, "a")
        for number in range(1, 121):
            memory.put(f"key-{number}", f"word {number}")
            if number % 10 == 0:
                Continuity(memory).snapshot(valence=number)
    with showing(path) as viewer:
        yield viewer


def test_back_returns_to_the_row_and_a_pager_to_the_new_rows(page, viewer):
    page.goto(viewer.address("entries", n="a"))
    row = page.locator("a.key", has_text="key-80")
    row.scroll_into_view_if_needed()
    top = row.bounding_box()["y"]
    row.click()
    expect(page.locator("h1")).to_contain_text("key-80")
    page.go_back()
    expect(row).to_be_focused()
    assert row.bounding_box()["y"] == pytest.approx(top, abs=1)
    page.reload()
    expect(row).to_be_focused()
    page.locator(".pager [rel=next]").press("Enter")
    expect(page.locator(":focus")).to_have_text("key-70")
    expect(page.locator(":focus")).to_be_in_viewport()


def test_a_drag_a_run_of_arrows_and_end_are_one_history_entry_each(page, viewer):
    page.goto(viewer.address(n="a", at=100))
    for seq in (99, 98, 97):
        page.keyboard.press("ArrowLeft")
        expect(page.locator("#seq")).to_have_text(f"Seq {seq}")
    box = page.locator("#slider").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"], box["y"] + 20, steps=4)
    expect(page.locator("#seq")).to_have_text("Seq 0")
    page.mouse.up()
    page.keyboard.press("End")
    expect(page.locator("#seq")).to_have_text("Seq 132")
    for seq in (0, 97, 100):
        page.go_back()
        expect(page.locator("#seq")).to_have_text(f"Seq {seq}")
    page.go_forward()
    expect(page.locator("#seq")).to_have_text("Seq 97")


def test_a_few_keys_lead_to_the_search_box_and_from_the_timeline_to_an_entry(page, viewer):
    page.goto(viewer.address("search", n="a"))
    for key in ("Tab", "Enter", "Tab"):
        page.keyboard.press(key)
    expect(page.locator("#q")).to_be_focused()
    page.goto(viewer.address("entries", n="a"))
    page.keyboard.type("t#5\n")
    expect(page.locator("#slider")).to_be_focused()
    for key in ("ArrowDown", "j", "j", "k", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_contain_text("key-4")


def test_a_refusal_stands_at_its_field_and_the_other_keeps_its_text(page, viewer):
    page.goto(viewer.address("diff", n="a"))
    page.fill("#to", "never")
    page.fill("#from", "#7")
    page.keyboard.press("Enter")
    expect(page.locator("#refusal")).to_contain_text("no tag named 'never'")
    expect(page.locator("#to:invalid")).to_be_focused()
    expect(page.locator("#from")).to_have_value("#7")
    page.fill("#to", "Seq 9")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("Seq 7 → seq 9")
    expect(page.locator("#refusal")).to_have_count(0)


def test_targets_copy_buttons_details_selects_and_scrolling_regions(page, path):
    def add_widgets(route):
        response = route.fetch()
        route.fulfill(response=response, body=re.sub('<div id="content".*?>', rf"\g<0>{WIDGETS}", response.text()))

    with EventStore(path) as store, showing(path) as viewer:
        Memory(store).put("first", 1)
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.route(re.compile(r"/entries\?"), add_widgets)
        page.goto(viewer.address("entries", n="default"))
        expect(page.locator("#command")).to_be_focused()
        expect(page.locator("#command")).to_be_in_viewport()
        page.click("[data-copy]")
        expect(page.locator("[data-copy]")).to_have_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()") == "eventstore <revert>"
        page.click("text=More")
        Memory(store).put("second", 2)
        expect(page.locator("#content")).to_contain_text("second")
        expect(page.locator("text=inside")).to_be_visible()
        expect(page.locator("summary:focus")).to_be_in_viewport()
        page.locator("#wide").press("ArrowRight")
        expect(page.locator("#wide")).not_to_have_js_property("scrollLeft", 0)
        page.locator("#pick").press("End")
        expect(page).to_have_url(re.compile("run=r&actor=b"))
        assert "at=" not in page.url


def test_only_a_change_of_the_store_reloads_a_costly_page(page, viewer):
    is_outdated = "(pulse) => { loadedAt = -Infinity; return isOutdated(pulse ?? document.body.dataset.pulse, false); }"
    for name, reloads in ("entries", True), ("incident", False):
        page.goto(viewer.address(name, n="a"))
        assert page.evaluate(is_outdated, None) == reloads
        assert page.evaluate(is_outdated, page.get_attribute("body", "data-pulse") + "0")


def test_a_phone_has_a_short_header_and_no_overlapping_labels(page, viewer):
    page.set_viewport_size({"width": 375, "height": 700})
    viewer.get("continuity", n="a")
    page.goto(viewer.address("continuity", n="a", at=132))
    assert page.locator("main").bounding_box()["y"] < 260
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    first, second = (label.bounding_box() for label in page.locator("#steps text:visible").all())
    assert first["x"] + first["width"] < second["x"]
    expect(page.locator("#to-continuity")).to_be_in_viewport(ratio=1)
    page.click("#tree-toggle")
    expect(page.locator("#tree [aria-current]")).to_be_focused()
