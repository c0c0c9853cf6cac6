"""The browser that the viewer's tests share."""

import asyncio
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support import PATIENCE_SECONDS, missing

HURRY = "{ const later = setTimeout; setTimeout = (work, ms) => later(work, ms / 5); }"  # The page polls once a second.


@pytest.fixture(scope="session")
def tab():
    """One for all tests, since a browser takes seconds to start.

    Playwright leaves its event loop marked as running, which would fail `asyncio.run`. So only `page` has it marked.
    """
    if not (program := shutil.which("chromium")):
        missing("chromium is not installed")
    expect.set_options(timeout=1000 * PATIENCE_SECONDS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])
        tab = browser.new_page(viewport={"width": 1300, "height": 900})
        tab.add_init_script(HURRY)
        tab.problems, tab.urls = [], []
        tab.on("pageerror", lambda error: tab.problems.append(str(error)))
        tab.on("dialog", lambda dialog: tab.problems.append(dialog.message))
        tab.on("console", lambda line: "Failed to load" in line.text or tab.problems.append(line.text))
        tab.on("request", lambda request: tab.urls.append(request.url))
        tab.loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)
        yield tab
        asyncio._set_running_loop(tab.loop)


@pytest.fixture
def playwrights_loop(tab):
    asyncio._set_running_loop(tab.loop)
    yield
    asyncio._set_running_loop(None)


@pytest.fixture
def page(tab, playwrights_loop):
    """It must end with no error, no breach of the policy, and no request to another host."""
    tab.problems, tab.urls = [], []
    yield tab
    tab.unroute_all()
    tab.emulate_media(color_scheme="light", media="screen")
    tab.set_viewport_size({"width": 1300, "height": 900})
    tab.goto("about:blank")
    assert tab.problems == []
    assert [url for url in tab.urls if not url.startswith(("http://127.0.0.1:", "file:"))] == []
