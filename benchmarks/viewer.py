"""How long the viewer takes to show a large store, in headless Chromium: from the request to the painted frame."""

import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click
from langchain_core.messages import RemoveMessage
from langgraph.graph import START, MessagesState, StateGraph
from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks.workload import NAMESPACE, batches, make_writes
from eventstore import Continuity, EventStore, Memory
from eventstore.tools.adapters.langgraph import LangGraphSaver

STARTS, SCRUBS, CONVERSATION_STARTS = 5, 40, 3
SHORT_CONVERSATION, THREAD = 50, "langgraph/threads/chat"
CONVERSATION, PERIOD = 50, 200  # events in a conversation, and conversations between two snapshots

_PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
_FIRST_CONTENT = """new Promise((done) => new PerformanceObserver((list) => {
    for (const entry of list.getEntriesByName("first-contentful-paint")) done(entry.startTime);
}).observe({type: "paint", buffered: true}))"""
_MOVE = f"""async (position) => {{
    const began = performance.now();
    const slider = document.getElementById("slider");
    if (position === null) slider.dispatchEvent(new KeyboardEvent("keydown", {{key: "ArrowLeft", bubbles: true}}));
    else {{
        slider.value = position * slider.max;
        slider.dispatchEvent(new Event("input"));
    }}
    await new Promise((done) => new MutationObserver(() => document.documentElement.ariaBusy || done())
        .observe(document.documentElement, {{attributes: true}}));
    return await {_PAINTED} - began;
}}"""


def fill(folder: Path, events: int, namespaces: int) -> None:
    """Two messages to each fact, a conversation every ten minutes, and now and then a snapshot and a tag."""
    now, names = datetime(2025, 1, 1, tzinfo=UTC), [NAMESPACE, *(f"users/u{n}" for n in range(1, namespaces))]
    with EventStore(folder, clock=lambda: now) as store:
        for number, conversation in enumerate(batches(make_writes(events), CONVERSATION)):
            now += timedelta(minutes=10)
            with Memory(store, names[number % namespaces], actor="assistant", run=f"run-{number}").batch() as batch:
                for position, (key, data) in enumerate(conversation):
                    if position % 3:
                        batch.add_message(data["text"], conversation=f"c{number}")
                    else:
                        batch.put(key, data)
                batch.put("topic", conversation[0][1]["text"])
            if number % PERIOD == 0:
                Continuity(Memory(store, NAMESPACE)).snapshot(prior_drift=number % 7 / 10)
            if number % (10 * PERIOD) == 0:
                store.tag(f"release-{number}")


@contextmanager
def viewing(browser: Browser, folder: Path) -> Iterator[tuple[Page, str]]:
    command = [Path(sys.executable).with_name("eventstore"), "view", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        page = browser.new_page(viewport={"width": 1360, "height": 900})
        page.set_default_timeout(300_000)
        try:
            yield page, server.stdout.readline().strip()
        finally:
            page.close()
            server.terminate()


def load(page: Page, url: str) -> float:
    assert page.goto(url).ok
    painted = max(page.evaluate(_PAINTED), page.evaluate(_FIRST_CONTENT))
    assert page.locator("#content .card, #content progress").count()
    return painted


def when_whole(page: Page) -> float:
    """A page that waits for slow work says so, and loads itself again."""
    page.locator("body:not([data-pulse=unfinished])").wait_for()
    return page.evaluate(_PAINTED)


def measure(browser: Browser, folder: Path) -> dict[str, list[float]]:
    """Each start is a new server and a new tab. The health check begins after the first screen."""
    times: dict[str, list[float]] = {"start": [], "first screen": []}
    chance = random.Random(0)
    for _ in range(STARTS):
        began = time.perf_counter()
        with viewing(browser, folder) as (page, url):
            times["start"].append(1000 * (time.perf_counter() - began))
            times["first screen"].append(load(page, url))
            assert page.locator("#long-term .entry").count()
    with viewing(browser, folder) as (page, url):
        for view in ("?", "entry?key=topic&", "diff?", "events?", "continuity?", "health?"):
            name = view.partition("?")[0] or "memory"
            times[f"open {name}"] = [load(page, url.replace("?", f"{view}n={NAMESPACE}&"))]
            if name == "continuity":
                times["  with its bars"] = [when_whole(page)]
            positions = [notch / 1000 for notch in chance.sample(range(20, 1000), SCRUBS)]
            times[f"drag on {name}"] = [page.evaluate(_MOVE, position) for position in positions]
            if name == "memory":
                times["arrow key"] = [page.evaluate(_MOVE, None) for _ in range(SCRUBS)]
        word = make_writes(5)[0][1]["text"].split()[0]
        times["open search"] = [load(page, url.replace("?", f"search?q={word}&n={NAMESPACE}&"))]
        times["  with its hits"] = [when_whole(page)]
        times["drag on search"] = [page.evaluate(_MOVE, position) for position in positions]
    return times


def measure_uncached(browser: Browser, folder: Path, scratch: Path) -> dict[str, list[float]]:
    """An erasure drops the caches of its namespace."""
    with EventStore(copy := shutil.copytree(folder, scratch / f"erased-{folder.name}")) as store:
        Memory(store, NAMESPACE).put("gone", "value")
        store.erase(NAMESPACE, "gone", purge=False)
    with viewing(browser, copy) as (page, url):
        return {"after an erasure": [load(page, url)], "  with its windows": [when_whole(page)]}


def fill_conversations(folder: Path, messages: int) -> None:
    """A conversation, and a thread whose graph keeps its last 20 messages. It has no model, so its cache lags."""
    chance = random.Random(0)

    def text() -> str:
        return " ".join(chance.randbytes(3).hex() for _ in range(30))

    def answer(state: MessagesState) -> dict[str, list[object]]:
        return {"messages": [*(RemoveMessage(each.id) for each in state["messages"][:-19]), ("ai", text())]}

    with EventStore(folder) as store:
        with Memory(store, NAMESPACE).batch() as batch:
            for number in range(messages):
                batch.add_message(text(), role="assistant" if number % 2 else "user", conversation="chat")
        builder = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer")
        graph = builder.compile(checkpointer=LangGraphSaver(store))
        for _ in range(messages // 2):
            graph.invoke({"messages": [("user", text())]}, {"configurable": {"thread_id": "chat"}})


def measure_conversations(browser: Browser, folder: Path, scratch: Path) -> dict[str, list[float]]:
    """Each is the first page of its kind in a new server, until it is whole, and then the page of its end."""
    with EventStore(cached := shutil.copytree(folder, scratch / f"cached-{folder.name}")) as store:
        Memory(store, THREAD).messages()
    times: dict[str, list[float]] = {}
    for name, path, query in (
        ("conversation", folder, f"n={NAMESPACE}&conversation=chat"),
        ("thread, cached", cached, f"n={THREAD}"),
        ("thread, as written", folder, f"n={THREAD}"),
    ):
        for _ in range(CONVERSATION_STARTS):
            with viewing(browser, path) as (page, url):
                load(page, url.replace("?", "events?n=none&"))  # This pays for the tab and the templates' frame.
                for what, place in (name, ""), (f"{name}: end", "&after=end"):
                    load(page, url.replace("?", f"conversation?{query}{place}&"))
                    times.setdefault(what, []).append(when_whole(page))
                    assert page.locator(".turn").count()
    return times


def show(title: str, times: dict[str, list[float]]) -> None:
    click.echo(f"{title:<26} {'median':>8} {'slowest':>8}")
    for what, found in times.items():
        click.echo(f"  {what:<24} {statistics.median(found):>5.0f} ms {max(found):>5.0f} ms")


@click.command(help=__doc__)
@click.option("--only", type=click.Choice(["views", "conversations"]), help="Measure only this part.")
@click.option("--messages", default=10_000, show_default=True, help="Messages in a long conversation.")
@click.option("--events", default=1_000_000, show_default=True, help="Events in each store, at least.")
@click.option("--keep", type=click.Path(path_type=Path), help="Keep the stores in this folder, and use those there.")
def main(only: str | None, messages: int, events: int, keep: Path | None) -> None:
    with tempfile.TemporaryDirectory(dir=".", suffix=".mem") as scratch, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, namespaces in [("one", 1), ("many", 1000)] if only != "conversations" else ():
            if not (folder := (keep or Path(scratch)) / name).exists():
                fill(folder, events, namespaces)
            times = measure(browser, folder) | measure_uncached(browser, folder, Path(scratch))
            show(f"In {namespaces:,} namespaces", times)
        for count in (SHORT_CONVERSATION, messages) if only != "views" else ():
            if not (folder := (keep or Path(scratch)) / f"messages-{count}").exists():
                fill_conversations(folder, count)
            show(f"With {count:,} messages", measure_conversations(browser, folder, Path(scratch)))


if __name__ == "__main__":
    main()
