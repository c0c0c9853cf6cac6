"""What the viewer's pages say, against what the library says."""

import random
import re
import shutil
import threading
from collections import Counter
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventstore import Continuity, EventStore, Memory, NewEvent, repair, revert
from eventstore.tools.viewer.entries import highlight
from eventstore.tools.viewer.event_reader import Gap, read_with_gaps
from eventstore.tools.viewer.web.background import BackgroundJobs, JobPending
from eventstore.tools.viewer.web.namespace_tree import NamespaceTree
from sampling import amount
from support import PATIENCE_SECONDS, SECRET, destroy, edit_record, fill, flip_last_bit, note
from viewing import showing, travel_agent

VIEWS = ("", "entries", "entry", "diff", "search", "events", "event", "continuity", "health", "namespaces")


def listed_keys(answer):
    return re.findall(r'<li class="entry.*?<a class="key"[^>]*>(.*?)</a>', answer.html, re.DOTALL)


def listed_seqs(answer):
    return [int(seq) for seq in re.findall(r'<td class="figure"><a[^>]*>#(\d+)', answer.html)]


def wander(viewer, steps):
    """Follow links at random, the rarer kinds first. Each must lead to a page."""
    chance, seen, kinds = random.Random(1), set(), {}
    answer = viewer.get()
    for _ in range(steps):
        for url in set(answer.links()) - seen:
            seen.add(url)
            kinds.setdefault((url.partition("?")[0], *sorted(re.findall(r"[?&](\w+)=", url))), []).append(url)
        urls = sorted(kinds[kind := chance.choice(sorted(kind for kind in kinds if kinds[kind]))])
        kinds[kind].remove(url := chance.choice(urls))
        answer = viewer.open(url)
        assert answer.status == 200, (url, answer.text)
    return {kind[0] for kind in kinds}


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    return travel_agent(tmp_path_factory.mktemp("viewer") / "agent.mem")


def test_every_link_leads_to_a_page(agent):
    with showing(agent) as viewer:
        viewer.health()
        assert wander(viewer, 200) >= {f"/{view}" for view in VIEWS} - {"/namespaces"}


@pytest.mark.parametrize("doomed", [(1,), (9, 162, 163, 481), (602,)])
def test_every_view_of_a_damaged_store_is_a_page(agent, path, doomed):
    destroy(shutil.copytree(agent, path), *doomed)
    with showing(path) as viewer:
        assert f"Event {doomed[0]} " in viewer.health().text
        for view in VIEWS:
            for params in ({}, {"at": doomed[-1]}, {"step": -1}, {"position": 0.5}, {"at": doomed[0], "step": 1}):
                assert viewer.get(view, key="home", q="oslo", seq=164, **params).status == 200, (view, params)
        wander(viewer, amount(12, long=40))


def test_the_windows_are_the_librarys_at_each_point(agent):
    with EventStore(agent, readonly=True) as store, showing(agent) as viewer:
        for at in ("9", "before-sync", "2026-03-20", "2026-03-29T12:00Z", "500"):
            view, answer = Memory(store, "users/alice").at(at), viewer.get(n="users/alice", at=at)
            short, _, long = answer.html.partition('id="short-term"')[2].partition('id="long-term"')
            for part, held in (short, view.short_term()), (long, view.long_term()):
                by_stratum = {entry.stratum: [] for entry in held}
                for entry in held:
                    by_stratum[entry.stratum].append(entry.seq)
                expected = {seq for seqs in by_stratum.values() for seq in seqs[-8:]}
                assert set(map(int, re.findall(r">#(\d+)<", part))) == expected
                assert f">{len(held)} entries, with room" in part


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path, chance = tmp_path_factory.mktemp("viewer") / "large.mem", random.Random(0)
    with EventStore(path) as store:
        for number in range(26):
            with Memory(store, "big", actor=f"actor-{number % 3}", run=f"run-{number}").batch() as batch:
                for key in chance.sample(range(160), 100):
                    batch.put(f"key-{key}", f"word {chance.randrange(3)}")
        Memory(store, "big").delete("key-5")
        Memory(store, "big/under").put("key-6", "other")
        store.append([note(namespace=f"users/u{number:03}") for number in range(300)])
        with showing(path) as viewer:
            yield store, viewer


def test_the_event_list_is_paged_and_filtered(large):
    store, viewer = large
    for filters in ({"run": "run-3"}, {"actor": "actor-1", "run": "run-4"}, {"type": "memory.delete"}):
        pages = [listed_seqs(page) for page in viewer.pages(viewer.get("events", n="big", **filters), "Older")]
        assert [seq for page in pages for seq in page] == [each.seq for each in store.read(reverse=True, **filters)]
        assert max(map(len, pages)) <= 50
    assert listed_seqs(viewer.get("events", n="big", at=3)) == [3, 2, 1]
    assert listed_seqs(viewer.get("events", n="big", everywhere=1))[0] == store.head.seq


def test_all_entries_a_window_and_a_search_are_paged(large):
    store, viewer = large
    view = Memory(store, "big").at(2000)
    newest_first = [entry.key for entry in sorted(view.entries(), key=lambda entry: -entry.seq)]
    for first, label, expected in (
        (viewer.get("entries", n="big", at=2000), "Older", newest_first),
        (viewer.get(n="big", at=2000, group="long-term/learning"), "Next", newest_first),
        (viewer.get("search", n="big", at=2000, q="1"), "Next", [hit.entry.key for hit in view.search("1", None)]),
    ):
        pages = [listed_keys(page) for page in viewer.pages(first, label)]
        assert (len(pages) > 1, [key for page in pages for key in page]) == (True, expected)


@pytest.mark.parametrize(("start", "end"), [(2200, 2602), (2602, 2350), (0, 2100)])
def test_a_large_namespaces_diff_has_each_change_once_over_its_pages(large, start, end):
    store, viewer = large
    changes = sorted(Memory(store, "big").diff(start, end), key=lambda change: change.action != "changed")
    first = viewer.get("diff", n="big", at=end, below=0, **{"from": start})
    assert [key for page in viewer.pages(first, "Next") for key in listed_keys(page)] == [each.key for each in changes]
    for action, number in Counter(change.action for change in changes).items():
        assert first.links(f"{number} {action}")


def test_the_tree_shows_the_part_around_the_chosen_namespace(large):
    _, viewer = large
    answer = viewer.get(n="users/u150")
    assert re.findall(r'title="users/u(\d+)"', answer.html) == [str(number) for number in range(140, 160)]
    pages = viewer.pages(viewer.open(answer.links("280 more…")[0]), "Next")
    assert sum(len(re.findall(r"users/u\d+", page.text)) for page in pages) == 300


def test_versions_are_paged_and_say_which_were_reverted(path):
    with EventStore(path) as store:
        for number in range(1, 46):
            Memory(store, run=f"run-{number}").put("count", f"now {number}")
        revert(store, runs=["run-3"])
        Memory(store).delete("count", reason="enough")
    with showing(path) as viewer:
        pages = list(viewer.pages(viewer.get("entry", key="count"), "Older"))
    added = [new for page in pages for new in re.findall(r"<ins>(.*?)</ins>", page.html)]
    assert (len(pages), added) == (3, [*map(str, range(45, 1, -1)), "now 1"])
    assert re.search("It has no value.* deleted .*enough", pages[0].text)
    assert pages[2].text.count("later reverted") == 1


def test_far_effects_are_searched_when_asked_for(path):
    with EventStore(path) as store:
        first = Memory(store).put("home", "Paris")
        store.append([note(namespace="noise")] * 20_000)
        Memory(store, "other").put("airport", "Orly", causes=[first])
    with showing(path) as viewer:
        near = viewer.get("entry", n="default", key="home")
        assert "Orly" not in near.text
        assert "Orly" in viewer.open(near.links("Search the rest of the log")[0]).text


def test_odd_keys_and_values_can_be_reached_and_hide_nothing(path):
    values = {
        "line\nbreak\0": "left \u202eright\x1b[2J",
        " a+b&c=%20#?/.. ": {"bytes": b"\0\1", "when": datetime(2026, 1, 1, tzinfo=UTC), "nan": float("nan")},
        "0": None,
        "k" * 1024: "word " * 400_000,
    }
    with EventStore(path) as store:
        memory = Memory(store, "a b/ü?&")
        for key, value in values.items():
            memory.put(key, value)
        memory.add_message({"role": 5, "name": ["x"], "content": [{"type": "text"}], "tool_calls": [{"id": "c1"}]})
        memory.add_message(None, role="assistant", tool_calls=[{"id": "c2"}])
        memory.record(memory.context())
        memory.configure(decay=0.5)
        store.append([NewEvent(type="own", namespace="a b/ü?&", key="eventstore.snapshot", data=[1])])
        Continuity(memory).snapshot(trace_g=-1.7e308)
        Continuity(memory).snapshot(trace_g=1.7e308)
    with showing(path) as viewer:
        first = viewer.get()
        entries = [viewer.open(url) for url in first.links() if url.startswith("/entry?")]
        assert {entry.parameters["key"] for entry in entries if "At this point" in entry.text} == set(values)
        assert r"left \u202eright\x1b[2J" in first.text
        assert '{"$base64": "AAE="}' in first.text
        for answer in (*entries, *(viewer.get(view, key="0", seq=4, q="word") for view in VIEWS)):
            assert (answer.status, len(answer.html) < 100_000) == (200, True)
            assert not re.search("[\0\x1b\u202e]|nan%", answer.html)
        assert viewer.get("data", seq=4).html.count("word") == 400_000


def test_the_strip_shows_erasure_loss_and_what_was_found_again(path, tmp_path):
    with EventStore(fill(path, 40)) as store:
        store.erase("default", "k0", actor="operator", reason="asked to")
        store.backup(tmp_path / "late.mem")
    destroy(path, 10, 12)
    repair(path, accept_loss=True)
    with showing(path) as viewer:
        health = viewer.health()
        assert re.search("Damaged 0 Lost 1 event lost: seq 10 .* seq 12 2 Erased .* 6 Repaired 0", health.text)
        assert "by operator asked to" in health.text
        assert "12 lost 1 event" in viewer.get("events", everywhere=1).text
        repair(path, backup=tmp_path / "late.mem")
        assert re.search("Lost 0 Erased .* Repaired 1 event repaired: seq 10 .* seq 12 2", viewer.check_again().text)


@pytest.mark.parametrize("secret", [None, SECRET])
@pytest.mark.parametrize("reverse", [False, True])
def test_reading_past_damage_leaves_out_nothing_else(path, secret, reverse):
    with EventStore(path, secret=secret) as store:
        store.append([note(number, key="k") for number in range(60)])
    doomed = {1, 2, 20, 23, 24, 59}
    for seq in doomed:
        edit_record(path, seq, flip_last_bit)
    with EventStore(path, readonly=True, secret=secret) as store:
        for where in ((), ("default",), ("default", "k")):
            rows = list(read_with_gaps(store, 0, 60, *where, reverse=reverse))
            assert [row.seq for row in rows] == sorted(range(1, 61), reverse=reverse)
            assert {row.seq for row in rows if isinstance(row, Gap)} == doomed


@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [
        ("in Paris now", "in Parma now", "in [Paris]{Parma} now"),
        ("cat", "cats", "[cat]{cats}"),
        ("the old red door", "the new blue door", "the [old red]{new blue} door"),
        ("a b", "a x b", "a {x }b"),
        ("我住在北京市", "我住在南京市", "我住在[北]{南}京市"),
        ("same", "same", "same"),
    ],
)
def test_differences_are_whole_words(old, new, shown):
    forms = {"same": "%s", "old": "[%s]", "new": "{%s}"}
    assert "".join(forms[kind] % text for kind, text in highlight.compare(old, new)) == shown


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("ab \n.北", max_size=30), st.text("ab \n.北", max_size=30))
def test_a_difference_holds_both_texts(old, new):
    runs = highlight.compare(old, new)
    assert ["".join(text for kind, text in runs if kind != other) for other in ("new", "old")] == [old, new]


def test_a_small_change_in_a_long_text_is_not_lost_in_it():
    runs = highlight.compare(
        "word " * 100_000 + "yes" + " word" * 100_000, "word " * 100_000 + "no" + " word" * 100_000
    )
    assert [run for run in runs if run[0] in ("old", "new")] == [("old", "yes"), ("new", "no")]
    assert sum(len(text) for _, text in runs) < 1000


def test_slow_work_goes_on_behind_the_page_and_is_then_waited_for():
    jobs, gate, runs = BackgroundJobs(), threading.Event(), []

    def work(progress):
        progress(1, 4)
        runs.append(gate.wait(PATIENCE_SECONDS))
        return len(runs)

    for name in ("this", "another"):
        with pytest.raises(JobPending):
            jobs.run("search", name, 0.01, work)
    assert jobs.run("windows", "this", PATIENCE_SECONDS, lambda _: "not held up") == "not held up"
    gate.set()
    assert jobs.run("search", "this", PATIENCE_SECONDS, work) == 2


@pytest.mark.parametrize(
    ("view", "title"),
    [
        ("", "Replaying the namespace"),
        ("search", "Indexing the namespace"),
        ("entries", "Reading the log"),
        ("diff", "Comparing every key"),
    ],
)
def test_a_page_whose_job_is_slow_shows_its_progress(agent, monkeypatch, view, title):
    def never_in_time(_, kind, *arguments):
        raise JobPending(SimpleNamespace(kind=kind, percent=25))

    monkeypatch.setattr(BackgroundJobs, "run", never_in_time)
    with showing(agent) as viewer:
        page = viewer.open_once(viewer.address(view, q="home"))
    assert title in page.text
    assert 'value="25"' in page.html


def test_the_chosen_namespace_is_in_the_tree_however_its_neighbours_sort():
    tree = NamespaceTree()
    tree.add(["agent/x", *(f"agent-{number}" for number in range(50))])
    assert [child.namespace for top in tree.around("agent/x").children for child in top.children] == ["agent/x"]


def test_an_entry_shows_nothing_but_its_own_versions_up_to_the_point(path):
    with EventStore(path) as store:
        Memory(store).put("home", "Paris")
        store.append([NewEvent(type="order.paid", key="home")])
        Memory(store).put("home", "Oslo")
    with showing(path) as viewer:
        text = viewer.get("entry", key="home", at=1, seq=3).text
    assert ("next written at seq 3" in text, "Causes and effects of #1" in text) == (True, True)
