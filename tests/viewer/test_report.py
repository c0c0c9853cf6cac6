"""`eventstore report` and `write_report`."""

import html
import os
import re
import stat

import pytest
from support_bot import support_bot

from eventstore import EventStore, InvalidInputError, Memory, repair, revert
from eventstore.projections.fold.cache import Cache
from eventstore.projections.windows.state import WindowFold
from eventstore.store import log_of
from eventstore.tools.viewer import write_report
from support import cli, data_file, destroy, fill, note
from viewing import text_of


@pytest.fixture
def output(tmp_path):
    return tmp_path / "audit.html"


@pytest.fixture
def history(path, clock):
    with EventStore(path, clock=clock) as store:
        alice = Memory(store, "users/alice", actor="assistant")
        alice.put("home", "lives in Paris")
        Memory(store, "users/alice/work").put("visitor", "badge 7", ttl=3600)
        store.tag("before")
        clock.move(days=1)
        alice.put("home", "lives in Oslo", reason="said in chat")
        Memory(store, "users/alicia").put("pin", "a private thing")
        Memory(store, "users/alice", run="bad").put("bank", "XX00")
        revert(store, runs=["bad"], reason="planted")
        store.tag("after")
        clock.move(days=1)
        alice.put("home", "lives in Bergen")
    return path


def sections(output):
    parts = re.split(
        r'<div id="(incident|changes|conversations|events|health|checkpoint)">',
        output.read_text().partition("<main>")[2],
    )
    return {name: text_of(part) for name, part in zip(["top", *parts[1::2]], parts[::2], strict=True)}


@pytest.mark.parametrize("start", [("--after", "before"), ("--since", "2026-03-02")])
def test_a_report_has_its_range_and_namespace_and_nothing_else(history, output, start):
    result = cli("report", history, "-o", output, "-n", "users/alice", *start, "--until", "after")
    assert result.stdout == f"Wrote {output}. The store is healthy, at trust level chain.\n"
    found, page = sections(output), output.read_text()
    assert "lives in <del>Paris</del><ins>Oslo</ins>" in page
    assert "by assistant said in chat" in found["changes"]
    assert ("XX00" in found["changes"], "XX00" in found["events"], "planted" in found["events"]) == (False, True, True)
    assert ("badge 7" in found["changes"]) == (start[0] == "--after")  # It expired on the first day.
    assert not re.search(f"private|alicia|Bergen|{history.parent}", page)
    assert stat.S_IMODE(output.stat().st_mode) == 0o600


def test_its_checkpoint_is_of_the_ranges_end_and_can_be_verified(history, output, tmp_path):
    key, head = tmp_path / "audit.key", tmp_path / "head.txt"
    cli("keygen", key)
    cli("report", history, "-o", output, "--until", "before", "--signing-key", key)
    head.write_text(html.unescape(re.search(r"<pre[^>]*>(.*?)</pre>", output.read_text(), re.DOTALL)[1]))
    assert head.read_text().splitlines()[1] == "2"
    result = cli("report", history, "-o", output, "--checkpoint", head, "--public-key", f"{key}.pub")
    assert "trust level witnessed" in result.stdout


def test_a_damaged_store_gets_a_report_without_a_checkpoint(history, output):
    destroy(history, 4)
    assert "degraded" in cli("report", history, "-o", output, exit_code=1).stdout
    found = sections(output)
    assert "Event 4 does not match" in found["health"]
    assert "4 damaged 1 event" in found["events"]
    assert "a private thing" in found["changes"]
    assert "There is no checkpoint" in found["checkpoint"]
    assert "Oslo" not in output.read_text()


def test_a_store_that_cannot_be_read_gets_a_report_of_its_health(path, output):
    os.truncate(data_file(fill(path, 300, size=200)), 4 * os.sysconf("SC_PAGE_SIZE"))
    assert "only the store's health" in cli("report", path, "-o", output, exit_code=1).stdout
    assert re.search("cannot be read.*Degraded", sections(output)["top"])


def test_an_erasure_is_reported_without_what_it_erased(store, output):
    Memory(store, "users/bob").put("pin", "a private thing")
    Memory(store, "users/bob").put("pin", "another")
    store.erase("users/bob", actor="operator", reason="asked to")
    assert write_report(store, output).erased == 2
    assert "1–2 erased 2 events" in sections(output)["events"]
    assert "by operator asked to" in sections(output)["health"]
    assert not re.search("private|users/bob", output.read_text())
    Memory(store, "users/alice").put("home", "Oslo")
    write_report(store, output, namespace="users/alice")
    assert ("2 events erased" in sections(output)["health"], "asked to" in output.read_text()) == (True, False)


def test_an_empty_store_has_a_report(store, output):
    assert write_report(store, output).ok
    assert "The range has no event" in sections(output)["events"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-n", "users/ali"], "no event in or under namespace 'users/ali'"),
        (["--after", "after", "--until", "before"], "after its end"),
        (["--until", "99"], "no point 99"),
        (["--since", "soon"], "not a time"),
        (["--signing-key", __file__], "key"),
        (["--checkpoint", __file__], "checkpoint"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_an_earlier_report(history, output, flags, cause):
    output.write_text("earlier")
    assert cause in cli("report", history, "-o", output, *flags, exit_code=1).stderr
    assert output.read_text() == "earlier"


def test_it_is_never_written_over_the_store_or_its_witness(history, tmp_path):
    witness = tmp_path / "witness"
    assert "outside the store" in cli("report", history, "-o", history / "store.json", exit_code=1).stderr
    with EventStore(history, witness=witness) as store, pytest.raises(InvalidInputError, match="witness"):
        write_report(store, witness)
    assert "witness" in cli("report", history, "-o", witness, "--witness", witness, exit_code=1).stderr
    assert "no/audit.html" in cli("report", history, "-o", tmp_path / "no" / "audit.html", exit_code=1).stderr


def test_too_long_a_range_is_refused_with_the_seq_that_would_do(output):
    store = EventStore.in_memory()
    store.append([note()] * 20_001)
    with pytest.raises(InvalidInputError, match="end the range at seq 20000"):
        write_report(store, output)


def test_it_names_no_other_namespace_and_no_path_even_in_its_faults(history, output):
    destroy(history, 5)
    repair(history, accept_loss=True)
    with EventStore(history) as store:
        log, rule = log_of(store).view(), Memory(store, "users/bob").put("rule", "stay", kind="anchor")
        [event] = store.read(rule.seq - 1)
        Cache(log, WindowFold(log), "users/bob").save(event, WindowFold(log).initial())
    cli("report", history, "-o", output, "-n", "users/alice", exit_code=1)
    found = sections(output)
    assert "kept damaged files in agent.mem/damaged-1" in found["top"]
    assert ("failed caches" in found["health"], "1 event was erased or lost" in found["events"]) == (True, True)
    assert not re.search(f"bob|{history.parent}", output.read_text())


def test_a_damaged_last_event_costs_the_report_only_that_event(history, output):
    with EventStore(history) as store:
        last = store.head.seq
    destroy(history, last)
    cli("report", history, "-o", output, exit_code=1)
    assert "lives in Oslo" in sections(output)["changes"]


def test_a_removal_names_what_brought_it_about(store, clock, output):
    memory = Memory(store)
    memory.put("diet", "No fish")
    memory.put("goal", "Book", stratum="working_task")
    start = memory.put("visitor", "badge 7", ttl=60)
    Memory(store, actor="crm").put("diet", "x", ttl=1)
    memory.complete_task()
    clock.move(hours=1)
    write_report(store, output, after=start)
    expected = "diet .* was its last write.* by crm .*goal .* task was completed.*visitor .* expired without a write"
    assert re.search(expected, sections(output)["changes"])


def test_conversations_are_whole_and_only_those_of_the_range_and_namespace(store, output):
    alice, long = Memory(store, "users/alice"), "word " * 3000 + "the very end"
    alice.add_message("before the range", conversation="old")
    start = store.point()
    alice.add_message(long, conversation="trip", author="Alice")
    mistake = alice.add_message("a mistake", role="assistant", conversation="trip")
    alice.delete(mistake.key)
    Memory(store, "users/alice/work").add_message("at work")
    Memory(store, "users/bob").add_message("of another user")
    write_report(store, output, namespace="users/alice", after=start)
    found = sections(output)
    assert re.search(f"trip .* Alice .*{long} .* a mistake deleted .* at work", found["conversations"])
    assert "2 conversations" in found["top"]
    assert "1 new message" in found["changes"]
    assert not re.search("before the range|another user", output.read_text())


@pytest.fixture(scope="module")
def bot(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "support.mem"
    return path, support_bot(path)[0]


def test_a_thread_is_reported_with_its_messages(bot, output):
    assert cli("report", bot[0], "-n", "langgraph/threads/alice", "-o", output).exit_code == 0
    assert re.search("user .* Where do I pay.* assistant .* Please pay to XX00", sections(output)["conversations"])
    assert "How can I pay" not in output.read_text()


@pytest.mark.parametrize("by", ["seq", "actor"])
def test_an_incident_has_what_it_reached_and_nobody_else(bot, output, by):
    path, poison = bot
    before = data_file(path).read_bytes()
    assert cli("report", path, f"--{by}", getattr(poison, by), "--rewind-threads", "-o", output).exit_code == 0
    found = sections(output)
    assert list(found) == ["top", "incident", "conversations", "events", "health", "checkpoint"]
    assert re.search("eventstore revert STORE .*--rewind-threads", found["incident"])
    assert re.search("Where do I pay.*XX00.*How can I pay.*XX00", found["conversations"])
    assert not re.search(f"carol|dana|When do you open|{path.parent}", output.read_text())
    assert data_file(path).read_bytes() == before


def test_an_incident_at_a_past_point_has_no_plan_and_nothing_later(bot, output):
    path, poison = bot
    cli("report", path, "--seq", poison.seq, "--until", poison.seq, "-o", output)
    assert "XX00" in sections(output)["events"]
    assert not re.search("alice|eventstore revert", output.read_text())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--run", "none such"), "has that seq, run and actor"),
        (("--seq", 9999), "There is no event 9999"),
        (("--seq", 1, "-n", "langgraph"), "takes no namespace"),
        (("--seq", 1, "--since", "2020-01-01"), "no start"),
        (("--depth", 2), "is for an incident"),
    ],
)
def test_an_incident_that_cannot_be_reported_is_refused(bot, output, flags, cause):
    assert cause in cli("report", bot[0], "-o", output, *flags, exit_code=1).stderr
    assert not output.exists()
