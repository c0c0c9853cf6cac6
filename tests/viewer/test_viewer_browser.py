"""The viewer and the report in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from eventstore import EventStore, Memory, repair
from eventstore.tools.viewer import write_report
from eventstore.tools.viewer.store_spec import StoreSpec
from support import cli, destroy
from viewing import HOSTILE, hostile_store, showing, travel_agent, viewing

ALICE = "users/alice"
NO_SUCH_TAG = "There is no tag named 'yesterday'. A point is a seq, a time such as 2026-03-01, or a tag's name."


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with showing(travel_agent(tmp_path_factory.mktemp("viewer") / "agent.mem")) as viewer:
        yield viewer


def drag(page, *positions):
    box = page.locator("#slider").bounding_box()
    for number, position in enumerate(positions):
        page.mouse.move(box["x"] + position * box["width"], box["y"] + 20, steps=4)
        if not number:
            page.mouse.down()


def test_dragging_the_timeline_changes_what_is_shown(page, agent):
    page.goto(agent.address(n=ALICE))
    budget = page.locator("#long-term .entry", has_text="budget")
    expect(budget).to_contain_text("180 euros")
    drag(page, 0.999, 0.6)
    expect(budget).to_contain_text("900 euros")  # while the button is still down
    expect(budget).to_contain_text("crm-sync")
    page.mouse.up()
    expect(page).to_have_url(re.compile("at=2026-03-27"))
    drag(page, 0.6, 0.1)
    page.mouse.up()
    expect(page.locator("#long-term")).to_contain_text("Lives in Paris")
    expect(page).to_have_url(re.compile("at=2026-03-06"))
    shown = page.inner_text("main")
    page.reload()
    assert page.inner_text("main") == shown
    drag(page, 0.1, 1)
    page.mouse.up()
    expect(page.locator("#point")).to_contain_text("Live")


def test_the_keys_step_through_a_namespaces_own_events(page, path):
    with EventStore(path) as store:
        for number in range(1, 31):
            Memory(store, "a").put("count", f"is {number}.")
            Memory(store, "a/b").put("other", number)
    with showing(path) as viewer:
        page.goto(viewer.address(n="a"))
        for keys, number in (
            (["ArrowLeft"], 29),
            (["ArrowLeft"] * 5, 24),
            (["Shift+ArrowLeft", "ArrowRight"], 15),
            (["Home", "ArrowRight"], 1),
            (["End"], 30),
        ):
            for key in keys:
                page.keyboard.press(key)
            expect(page.locator("#long-term")).to_contain_text(f"is {number}.")
        page.keyboard.press("Home")
        expect(page.locator("main")).to_contain_text("Nothing was written here yet")


def test_a_diff_marks_the_words_that_changed(page, agent):
    page.goto(agent.address(n=ALICE))
    page.click("#to-diff")
    page.fill("#from", "before-sync")
    page.fill("#to", "2026-03-25")
    page.keyboard.press("Enter")
    budget = page.locator("#changes .entry", has_text="budget")
    expect(budget.locator("del")).to_have_text(["180", "economy"])
    expect(budget.locator("ins")).to_have_text(["900", "business"])
    expect(budget).to_contain_text("by crm-sync in run sync-7")
    expect(page.locator("#changes .entry", has_text="diet")).to_contain_text("removed")
    page.keyboard.press("Escape")
    page.keyboard.press("End")
    expect(budget).to_have_count(0)  # It was reverted.
    expect(page.locator("#from")).to_have_value("before-sync")


def test_search_an_entry_its_graph_and_back_by_keyboard_alone(page, agent):
    page.goto(agent.address(n=ALICE))
    page.keyboard.press("/")
    expect(page.locator("#q")).to_be_focused()
    page.keyboard.type("lives")
    page.keyboard.press("Enter")
    expect(page.locator("#hits .value").first).to_have_text("Lives in Oslo, near the central station")
    for _ in range(3):
        page.keyboard.press("Tab")
    expect(page.locator(":focus")).to_have_text("home")
    page.keyboard.press("Enter")
    expect(page.locator("#versions del")).to_have_text(["Paris", "Gare du Nord"])
    expect(page.locator("#versions")).to_contain_text("she said that she moved")
    expect(page.locator(".node")).to_contain_text(["I have moved", "home", "airport", "currency", "transfer"])
    expect(page.locator(".edge")).to_have_count(4)
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#current")).to_contain_text("Lives in Paris")
    expect(page.locator(".notice:visible")).to_contain_text("It is next written")
    page.go_back()
    expect(page.locator("#current")).to_contain_text("Lives in Oslo")
    page.go_back()
    expect(page.locator("#q")).to_have_value("lives")
    page.fill("#at", "onboarded")
    page.keyboard.press("Enter")
    expect(page.locator("#hits .value").first).to_contain_text("Lives in Paris")


def test_tags_snapshots_the_tree_and_the_plots_lead_somewhere(page, agent):
    page.goto(agent.address(n=ALICE))
    page.locator("a.tag text", has_text="before-sync").click()
    expect(page).to_have_url(re.compile("at=before-sync"))
    page.locator("a.snapshot path").first.click()
    expect(page.locator(".last")).to_contain_text("memory.snapshot")
    page.click("#now")
    expect(page.locator("#point")).to_contain_text("Live")
    page.click("#to-continuity")
    expect(page.locator(".plots h2")).to_have_text(["prior_drift", "valence", "energy"])
    page.locator("a.step:has(.dropped)").click()
    expect(page.locator("#changes")).to_contain_text("not in the CRM")
    page.click("#tree >> text=bob")
    expect(page.locator("h1")).to_have_text("Diff of users/bob")


def test_an_empty_store_comes_to_life_and_the_filtered_list_follows_it(page, path):
    with EventStore(path) as store, showing(path) as viewer:
        page.goto(viewer.url)
        expect(page.locator("main")).to_contain_text("This store has no events yet")
        Memory(store, "a", actor="ann").put("first", "a secret")
        expect(page.locator("#long-term")).to_contain_text("a secret")
        page.click("#to-events")
        page.fill("#actor", "ann")
        page.keyboard.press("Enter")
        expect(page).to_have_url(re.compile("actor=ann"))
        page.fill("#run", "half typed")
        Memory(store, "a", actor="bob").put("second", 2)
        Memory(store, "a", actor="ann").put("third", 3)
        expect(page.locator(".events .key")).to_have_text(["third", "first"])
        expect(page.locator("#run")).to_have_value("half typed")
        store.erase("a", "first")
        expect(page.locator(".events .key")).to_have_text(["third"])
    expect(page.locator("#offline")).to_be_visible()


def test_a_damaged_store_shows_where_and_then_its_repair(page, path, tmp_path):
    with EventStore(path) as store:
        for number in range(1, 21):
            Memory(store).put(f"key-{number}", f"value {number}")
        store.backup(tmp_path / "copy.mem")
    destroy(path, 15)
    with viewing(path) as viewer:
        page.goto(viewer.url)
        expect(page.locator("main")).to_contain_text("Event 15 does not match its stored hash")
        expect(page.locator("#verdict")).to_have_text("Degraded")
        page.click("text=Go to just before the damage")
        expect(page.locator("#long-term")).to_contain_text("value 14")
        page.click("#to-health")
        expect(page.locator("#state [aria-current]")).to_have_text("none")
        expect(page.locator("#phases tr", has_text="failed")).to_contain_text(["Event 15"])
        row, mark = (page.locator(f"#damaged {what}").bounding_box() for what in (".background", ".damaged"))
        assert (mark["x"] - row["x"]) / row["width"] == pytest.approx(14 / 20, abs=0.01)
        page.click("#damaged .damaged")
        expect(page.locator(".events tbody tr")).to_contain_text(["value 16", "damaged", "value 14"])
        page.click("#to-health")
        repair(path, backup=tmp_path / "copy.mem", actor="operator")
        page.click("#check")
        expect(page.locator("#state h2")).to_have_text("Repaired")
        expect(page.locator("#repaired title")).to_have_text("1 event repaired: seq 15")
        expect(page.locator("#audit-events")).to_contain_text("by operator")
        page.click("#to-memory")
        expect(page.locator("#long-term")).to_contain_text("value 15")


def assert_inert(page, scripts):
    expect(page.locator("main")).to_contain_text("<img src=x onerror=")
    assert page.evaluate("window.pwned") is None
    assert page.locator("script").count() == scripts
    assert page.locator("img[src=x], [onerror]").count() == 0


def test_markup_in_a_memory_stays_text_on_every_page(page, path):
    namespace = hostile_store(path)
    with showing(path) as viewer:
        viewer.health()
        asked = {"n": namespace, "key": HOSTILE, "q": HOSTILE, "seq": 5, "from": HOSTILE, "actor": HOSTILE}
        for name in ("", "entries", "entry", "diff", "search", "events", "event", "continuity", "health"):
            page.goto(viewer.address(name, **asked))
            assert_inert(page, scripts=1)
            page.fill("#at", "9")  # The same again, swapped in by the script.
            page.keyboard.press("Enter")
            expect(page.locator("#seq")).to_have_text("Seq 9")
            assert_inert(page, scripts=1)
        page.goto(viewer.address(n=namespace))
        page.click("#long-term a.key")
        expect(page.locator("#current .value")).to_have_text(HOSTILE)
        page.goto(viewer.address(at=f"no {HOSTILE}"))
        assert_inert(page, scripts=1)
        page.goto(viewer.address("data", seq=5))
        assert_inert(page, scripts=1)


def test_markup_in_a_memory_stays_text_in_the_report_which_needs_nothing_else(page, path, tmp_path):
    hostile_store(path)
    cli("report", path, "-o", tmp_path / "audit.html")
    page.goto((tmp_path / "audit.html").as_uri())
    assert_inert(page, scripts=0)
    expect(page.locator("#changes ins").first).to_have_text(HOSTILE)
    expect(page.locator("#state")).to_have_css("border-radius", "10px")  # The policy lets its own style through.
    assert page.urls == [page.url]


@pytest.mark.parametrize("where", ["page", "report"])
def test_the_policy_would_stop_markup_that_got_through(page, agent, tmp_path, where):
    smuggled = "<main><script>window.pwned = 1</script>"
    if where == "page":
        answer = agent.get(n=ALICE)
        headers = {name: value for name, value in answer.headers.items() if name != "content-length"}
        page.route(
            agent.url, lambda route: route.fulfill(body=answer.html.replace("<main>", smuggled), headers=headers)
        )
    else:
        write_report(EventStore.in_memory(), tmp_path / "audit.html")
        (tmp_path / "audit.html").write_text((tmp_path / "audit.html").read_text().replace("<main>", smuggled))
    page.goto(agent.url if where == "page" else (tmp_path / "audit.html").as_uri())
    assert page.evaluate("window.pwned") is None
    assert "Content Security Policy" in page.problems.pop()


def test_it_follows_the_systems_theme_until_one_is_chosen(page, agent):
    light, dark = "rgb(245, 246, 249)", "rgb(15, 17, 23)"
    page.goto(agent.url)
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.click("#theme")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_a_paused_page_says_so_and_still_drops_what_is_erased(page, path):
    with EventStore(path) as store, showing(path) as viewer:
        Memory(store).put("pin", "a secret")
        Memory(store).put("stays", "word")
        page.goto(viewer.address("diff", whole=1))
        page.locator("ins", has_text="word").dblclick()
        expect(page.locator(".paused")).to_be_visible()
        store.erase("default", "pin")
        expect(page.locator("#changes ins")).to_have_text(["word"])


def test_a_live_page_drops_what_expires(page, path, clock, monkeypatch):
    with EventStore(path, clock=clock) as store:
        Memory(store).put("visitor", "badge 7", ttl=60)
    monkeypatch.setattr(StoreSpec, "open", lambda _: EventStore(path, readonly=True, clock=clock))
    with showing(path) as viewer:
        page.goto(viewer.address("entries"))
        expect(page.locator("main")).to_contain_text("badge 7")
        clock.move(seconds=61)
        page.evaluate("loadedAt -= MAX_PAGE_AGE_MS")
        expect(page.locator("main")).to_contain_text("No live entry")


def test_a_mistyped_point_is_explained_and_changes_nothing(page, agent):
    page.goto(agent.address(n=ALICE, at=9))
    page.fill("#at", "yesterday")
    page.keyboard.press("Enter")
    expect(page.locator("#at:invalid")).to_have_js_property("validationMessage", NO_SUCH_TAG)
    expect(page.locator("#seq")).to_have_text("Seq 9")
    page.fill("#at", "7")
    page.keyboard.press("Enter")
    expect(page.locator("#seq")).to_have_text("Seq 7")


def test_a_busy_list_keeps_the_focus_on_its_row_and_loses_no_click(page, path):
    with EventStore(path) as store, showing(path) as viewer:
        memory = Memory(store, actor="ann")
        memory.put("first", 1)
        page.goto(viewer.address("events"))
        page.locator("a.actor").focus()
        memory.put("second", 2)
        expect(page.locator("tbody tr")).to_have_count(2)
        expect(page.locator("tr:has(:focus)")).to_contain_text("first")
        page.hover("a.key >> text=first")
        page.mouse.down()
        memory.put("third", 3)
        page.evaluate("new Promise((done) => setTimeout(done, 2 * POLL_MS))")  # A poll falls into the press.
        page.mouse.up()
        expect(page.locator("h1")).to_contain_text("first")
