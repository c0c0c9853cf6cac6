"""The rows and filters of the event list, and the same rows in the report."""

import re
import tarfile
import threading

import pytest
from langchain_core.messages import ToolMessage
from langgraph.graph import MessagesState
from thread_graphs import THREAD, calling, replying

from eventstore import EventStore, Memory, NewEvent, revert
from eventstore.tools.present.event_rows import RowMaker
from eventstore.tools.present.event_summary import excerpt, summarize
from eventstore.tools.viewer import write_report
from eventstore.tools.viewer.pages import events
from exporting import say
from support import ROOT, note
from viewing import showing, text_of

pytestmark = pytest.mark.in_ram


def rows(markup):
    found = re.findall(r'<td class="figure"><\w+ [^>]*>#(\d+)(.*?)</tr>', markup, re.DOTALL)
    return {int(seq): text_of(row) for seq, row in found}


def report_of(store, tmp_path, **options):
    write_report(store, tmp_path / "audit.html", **options)
    return (tmp_path / "audit.html").read_text()


def test_no_event_of_a_release_is_blank_or_raw(tmp_path):
    with tarfile.open(ROOT / "tests" / "releases" / "0.1.0" / "files.tar.gz") as archive:
        archive.extractall(tmp_path, **({"filter": "data"} if hasattr(tarfile, "data_filter") else {}))
    texts = {}
    for name in "agent", "frameworks", "imports", "lossy":
        with EventStore(next(tmp_path.rglob(f"{name}.mem")), readonly=True) as store:
            maker = RowMaker(store, store.point(), 200)
            for event in store.read(placeholders=True):
                row = maker.row(event)
                assert (bool(row.text.strip()), row.caveat) == (True, None)
                assert not re.search(r"base64|\$datetime|retracts|promoted:|notification_id|shown:|digest", row.text)
                texts.setdefault(event.type, row.text)
    assert len(texts) > 30
    assert texts["memory.retraction"] == "undoes #12, which ends the value that the key had"
    assert texts["memory.maintenance"] == "maintenance promoted 1 entry to long-term memory: #25"
    assert texts["topic:releases.programs:Dog.Taught"] == "trick: roll over"


def test_odd_data_is_shown_and_cuts_are_marked():
    store = EventStore.in_memory()
    odd = [("topic:x", 3), ("eventsourcing.tracking", {}), ("langgraph.writes", {"a": b"xy"}), ("x", None), ("x", "")]
    found = store.append([NewEvent(type=name, data=data) for name, data in odd])
    assert list(map(summarize, found)) == ["3", "{}", "a: (2 bytes)", "no data", '""']
    assert excerpt("word " * 100, 9) == "word word… (491 more characters)"
    assert excerpt(f"see data:image/png;base64,{'A' * 978}", 50) == "see (1,000 characters of encoded data)"


def test_attributes_and_undone_writes_are_shown_as_of_the_point(path, clock, tmp_path):
    with EventStore(path, clock=clock) as store:
        memory = Memory(store, run="bad")
        memory.put("a", 1, ttl=60, grade="guess", metadata={"source": "crm"})
        memory.put("b", 2, valid_from="2026-01-01", valid_until="2027-01-01")
        memory.configure(long_term_capacity=9)
        clock.move(hours=1)
        undo = revert(store, runs=["bad"])
        middle = store.head.seq
        revert(store, runs=[undo.run])
        with showing(path) as viewer:
            for markup in viewer.get("events", at=middle).html, report_of(store, tmp_path, until=middle):
                found = rows(markup)
                assert re.search(r'undone by #\d.*guess.*expired 2026-03-01 12:01:00.*"source": "crm"', found[1])
                assert found[1].count("crm") == 1
                assert re.search(r"undone by #\d.*valid from 2026-01-01.*valid until 2027-01-01", found[2])
                assert re.search("sets long_term_capacity: 9.*undone by #4", found[3])
            now = rows(viewer.get("events").html)
            assert ["undone" in now[seq] for seq in (1, 2, 3, 4, 5)] == [False, False, False, True, True]
            revert(store, seqs=[Memory(store).put("c", 3, ttl=60).seq])
            early = rows(viewer.get("events", at=store.head.seq - 1).html)[store.head.seq - 1]
            assert re.search("undone later, by #.*expires", early)


def test_a_thread_is_decoded_its_parts_are_hidden_and_its_steps_open_its_conversation(path, tmp_path):
    answer = {"messages": [calling(), ToolMessage("Snow", tool_call_id="c1"), ("ai", "Wear a hat.")]}
    with EventStore(path) as store, showing(path) as viewer:
        say(replying(store, MessagesState, lambda _: answer), "word " * 1500, durability="sync")
        parts = [event.seq for event in store.read(type="langgraph.part")]
        page = viewer.get("events", n=THREAD)
        for markup in page.html, report_of(store, tmp_path, namespace=THREAD):
            text = " ".join(rows(markup).values())
            assert re.search("tool in messages: Snow . assistant in messages: Wear a hat.", text)
            assert ("more characters)" in text, "base64" in text) == (True, False)
            assert parts
            assert not rows(markup).keys() & parts
        assert sorted(rows(viewer.open(page.links("Show the parts")[0]).html)) == parts
        assert rows(report_of(store, tmp_path, parts=True)).keys() >= set(parts)
        links = page.links("Open in its conversation")
        assert [int(re.search(r"^/conversation\?.*seq=(\d+)", link)[1]) for link in links] == list(rows(page.html))
        step = next(store.read(type="langgraph.writes"))
        revert(store, seqs=[step.seq], rewind_threads=True)
        assert "undone by #" in rows(viewer.get("events", n=THREAD).html)[step.seq]


@pytest.fixture
def busy(path):
    with EventStore(path) as store:
        store.append([note(actor="old"), note(actor="ann "), note(actor="ann")])
        store.append([note(namespace="ab"[number % 2], actor="bob", run="r1") for number in range(120)])
        with showing(path) as viewer:
            yield store, viewer


def test_a_run_leads_to_all_its_events_with_a_total_and_its_incident(busy):
    store, viewer = busy
    page = viewer.open(viewer.get("events", n="a", at=20).links("r1")[0])
    assert "120 events run “r1” \xd7 in all namespaces, up to now" in page.text
    assert [seq for each in viewer.pages(page, "Older") for seq in rows(each.html)] == list(range(123, 3, -1))
    assert re.match(r"/incident\?.*run=r1", page.links("What this run reached")[0])
    assert "9 events run “r1” \xd7 in and under a, up to seq 20" in viewer.get("events", n="a", at=20, run="r1").text
    store.append([note(run="r1")])
    assert "121 events" in viewer.get("events", everywhere=1, run="r1").text
    store.erase("b")
    assert "61 events run" in viewer.get("events", everywhere=1, run="r1").text


def test_space_around_a_name_is_forgiven_unless_a_name_has_it(busy):
    _, viewer = busy
    for typed, expected in ("old ", [1]), (" old", [1]), ("ann ", [2]), ("ann", [3]), ("ann  ", [3]), ("an", []):
        assert list(rows(viewer.get("events", everywhere=1, actor=typed, run=" ").html)) == expected
    assert '<option value="old">' in viewer.get("events", everywhere=1).html


def test_the_newest_matches_are_shown_while_the_rest_are_counted(busy, monkeypatch):
    _, viewer = busy
    monkeypatch.setattr(events, "_WAIT_SECONDS", 0.01)
    catch_up, gate = events.Matches.catch_up, threading.Event()
    monkeypatch.setattr(events.Matches, "catch_up", lambda *given: gate.wait() and catch_up(*given))
    first = viewer.open_once(address := viewer.address("events", everywhere=1, run="r1 "))
    gate.set()
    assert ("Counting the events" in first.text, len(rows(first.html))) == (True, 50)
    assert "120 events run" in viewer.open(address).text
