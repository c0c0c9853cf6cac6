"""Health follows a repair, an erasure and a seal by itself. Health, Events and the report fit a phone and a page."""

import re

import pytest
from playwright.sync_api import expect

from eventstore import EventStore, repair
from eventstore.tools.viewer import write_report
from support import SECRET, destroy, fill
from viewing import hostile_store, showing, viewing

pytestmark = pytest.mark.in_ram

OVERFLOW = """() => [...document.querySelectorAll("main :is(td, dd, p, h1, h2)")]
    .filter((each) => each.getBoundingClientRect().right > innerWidth).map((each) => each.textContent)"""


def test_an_open_page_goes_from_degraded_to_repaired(page, path, tmp_path):
    with EventStore(fill(path, 20)) as store:
        store.backup(tmp_path / "copy.mem")
    destroy(path, 7)
    with viewing(path) as viewer:
        page.goto(viewer.address("health"))
        expect(page.locator("#state")).to_contain_text(re.compile("Degraded.*repair STORE --from BACKUP", re.DOTALL))
        repair(path, tmp_path / "copy.mem")
        assert "Degraded" not in viewer.get("health").html
        expect(page.locator("#state h2")).to_have_text("Repaired")


def test_an_erasure_a_purge_and_a_seal_each_end_the_last_verdict(path):
    with EventStore(fill(path, 20)) as store, showing(path) as viewer:

        def health():
            assert "events verified" not in viewer.get("health").text
            return viewer.health().text

        viewer.health()
        store.erase("default", "k1", purge=False)
        assert "A purge is unfinished" in health()
        store.purge()
        assert "A purge is unfinished" not in health()
        store.seal(SECRET)
        assert "23 events verified" in health()
        assert "23 events verified" in viewer.get("health").text


def test_nothing_is_cut_off_on_a_phone_or_on_paper(page, path, tmp_path):
    hostile_store(path)
    with EventStore(path) as store:
        write_report(store, tmp_path / "audit.html")
    with showing(path) as viewer:
        viewer.health()
        page.set_viewport_size({"width": 375, "height": 800})
        for address in (
            viewer.address("health"),
            viewer.address("events", everywhere=1),
            f"file://{tmp_path}/audit.html",
        ):
            page.goto(address)
            assert page.evaluate(OVERFLOW) == []
    page.emulate_media(media="print", color_scheme="dark")
    page.set_viewport_size({"width": 688, "height": 1000})  # A4, less the margins
    assert page.evaluate(OVERFLOW) == []
    expect(page.locator("#range")).to_have_css("background-color", "rgb(255, 255, 255)")
