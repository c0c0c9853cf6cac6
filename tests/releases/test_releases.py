"""What users stored with a release opens in every later one, and what they programmed against it goes on working.

Each folder in releases/ is one release. releases/freeze.py says what it holds, and adds the next.
"""

import ast
import doctest
import json
import re
import shutil
from contextlib import ExitStack
from functools import cache

import pytest

from eventstore import EventStore, Memory, check_health
from eventstore.projections.context.cuts import Cut
from eventstore.projections.context.shown import RecordedPiece
from eventstore.projections.entries.schema import _VERSION_2_FIELDS, RECEIPT
from eventstore.projections.threads.saver_events import CHECKPOINT, IMPORTED
from releases import stores, surface
from releases.freeze import freeze
from releases.recording import opened, record, secret_of
from support import ROOT, note, values, verify_independently
from viewing import viewing

RELEASES = {path.name: path for path in sorted((ROOT / "tests" / "releases").glob("[0-9]*")) if path.is_dir()}
COPIES = ("sealed-backup.mem", "replica.mem")  # They take no writes.
NO_EVENT_TYPES = {"eventstore.archive", "eventstore.memory", "langgraph.thread"}  # two formats of files, and a key
# docs/changelog.md has the upgrade step for each of these.
CHANGED_ON_PURPOSE = re.compile(
    r"0\.1\.0: (eventstore\.|result )(\w+\.put defaults (kind|stratum)|revert defaults derived) was \S+, and is None"
    r"|0\.1\.0: [\w.]+\.import_file defaults namespace was 'default', and is None"
)

pytestmark = pytest.mark.in_ram


@cache
def recorded(release):
    return json.loads((RELEASES[release] / "recorded.json").read_text())


def promised(release):
    return json.loads((RELEASES[release] / "surface.json").read_text())


def assert_as_recorded(store, release, name):
    """The store may have grown since. A context is built but not compared, since its packing may improve."""
    then, now = recorded(release)[name], record(store, len(recorded(release)[name]["events"]))
    assert (now["log_id"], now["checkpoint"]) == (then["log_id"], then["checkpoint"])
    for expected, event in zip(then["events"], now["events"], strict=True):
        assert {field: event[field] for field in expected} | {"context": None} == expected | {"context": None}


def drop_caches(folder):
    found = list(folder.glob("**/volume-*/caches"))
    for caches in found:
        shutil.rmtree(caches)
    return found


each_release = pytest.mark.parametrize("release", RELEASES)
each_store = pytest.mark.parametrize(
    ("release", "name"), [(each, name) for each in RELEASES for name in recorded(each)]
)


@each_release
@pytest.mark.parametrize("caches", ["shipped", "deleted"])
def test_the_frozen_stores_give_the_expected_answers_and_go_on(release, files, caches, monkeypatch):
    if caches == "deleted":
        assert drop_caches(files)
    monkeypatch.chdir(files)
    answers, report = RELEASES[release].with_name(f"{release}.txt"), []
    with ExitStack() as stack:
        text = answers.read_text(encoding="utf-8")
        test = doctest.DocTestParser().get_doctest(text, {"stack": stack}, release, str(answers), 0)
        result = doctest.DocTestRunner(False, False, doctest.NORMALIZE_WHITESPACE).run(test, out=report.append)
    assert (result.failed, result.attempted > 0) == (0, True), "".join(report)


@each_store
def test_every_event_and_every_past_view_is_as_its_release_read_it(release, files, name):
    with opened(files / name, readonly=True) as store:
        assert_as_recorded(store, release, name)
    drop_caches(files)
    with opened(files / name) as store:
        assert_as_recorded(store, release, name)


@each_store
def test_a_frozen_store_verifies_takes_writes_and_is_purged_and_backed_up_with_no_hash_changed(release, files, name):
    path, events = files / name, recorded(release)[name]["events"]
    secret = secret_of(path)
    verdict = verify_independently(path, *filter(None, [secret]))
    assert (verdict.stderr, verdict.stdout.split()) == ("", [str(len(events)), events[-1]["hash"]])
    assert check_health(path, secret=secret).faults == []
    with opened(path) as store:
        if name not in COPIES:
            [written] = store.append([note(namespace="later")])
            assert (written.prev_hash.hex(), store.erase("later").purged) == (events[-1]["hash"], True)
        store.backup(files / "later.mem")
    with EventStore(files / "later.mem", secret=secret) as copy:
        assert_as_recorded(copy, release, name)


@each_release
def test_a_dump_of_a_shared_log_serves_a_new_host_and_one_with_an_old_replica(release, files, database):
    with (
        EventStore(database, name="frozen", replica=files / "new-host.mem", create=False) as new,
        EventStore(database, name="frozen", replica=files / "replica.mem", create=False) as old,
        EventStore(database, name="another", replica=files / "another.mem") as another,
    ):
        for store in (new, old):
            assert_as_recorded(store, release, "replica.mem")
            assert values(Memory(store).history()) == ["Paris", "Oslo"]
        assert Memory(new).put("home", "Paris", idempotency_key="home-1").seq == 1
        Memory(new).put("pet", "cat")
        assert (Memory(old).get("pet").value, old.erase("default", "pet").purged, another.head.seq) == ("cat", True, 0)
        assert check_health(new).state == "healthy"


def event_types_in_the_source():
    """Every dotted name that a module has as a constant, or passes as a `type`."""
    for _, text in surface.sources():
        tree = ast.parse(text)
        found = [node.value for node in tree.body if isinstance(node, ast.Assign | ast.AnnAssign)]
        found += [node.value for node in ast.walk(tree) if isinstance(node, ast.keyword) and node.arg == "type"]
        for node in (each for value in found for each in getattr(value, "elts", [value])):
            name = str(node.value) if isinstance(node, ast.Constant) else ""
            if re.fullmatch(r"[a-z_]+(\.[a-z_]+)+", name) and not name.endswith((".json", ".lock", ".mdb", ".onnx")):
                yield name


def test_every_event_type_that_the_source_knows_is_in_a_frozen_store_or_will_be_in_the_next(tmp_path, monkeypatch):
    frozen = {event["type"] for each in RELEASES for store in recorded(each).values() for event in store["events"]}
    known = set(event_types_in_the_source()) - NO_EVENT_TYPES
    monkeypatch.chdir(tmp_path)
    stores.agent()
    with opened(tmp_path / "agent.mem", readonly=True) as store:
        upcoming = {event.type for event in store.read()}
    assert known - frozen - upcoming == set(), "Write these in `agent` of releases/stores.py, for the next release."
    assert {name for name in frozen - known if not name.startswith("topic:")} <= {"invoice", "note", "order.paid"}


@pytest.mark.parametrize("release", ["0.2.0"])
def test_every_field_that_needs_version_2_is_in_a_frozen_event(files):
    """0.2.0 reads all of version 2. So a field that it lacks, and must not ignore, needs version 3."""
    frozen, pieces = set(), []
    for path in files.glob("*.mem"):
        with opened(path, readonly=True) as store:
            events = [event for event in store.read() if event.version == 2 and type(event.data) is dict]
        frozen |= {(event.type, field) for event in events for field in event.data}
        pieces += [piece for event in events for piece in event.data.get("pieces", ()) if type(piece) is dict]
    needed = {(event_type, field) for event_type, fields in _VERSION_2_FIELDS.items() for field in fields}
    assert {*needed, (CHECKPOINT, IMPORTED), (RECEIPT, "labelled")} - frozen == set()
    assert {field for piece in pieces for field in piece} == set(RecordedPiece.__struct_fields__)
    assert {field for piece in pieces for field in piece.get("cut", ())} == set(Cut.__struct_fields__)


def test_this_version_is_frozen_and_cannot_be_frozen_again():
    assert surface.THIS_RELEASE.name in RELEASES
    with pytest.raises(SystemExit, match="never changes"):
        freeze(surface.THIS_RELEASE)


def test_all_that_a_release_offered_can_still_be_called_in_the_same_way():
    now = surface.current()
    now |= {re.sub(r"^[a-z_.]+(?=[A-Z])", "result ", name): now[name] for name in now}  # A result may become public.
    now["result HasSeq"] = promised("0.1.0")["result HasSeq"]  # It only describes arguments, and is never returned.
    problems = [f"{each}: {problem}" for each in RELEASES for problem in surface.breaks(promised(each), now)]
    assert [problem for problem in problems if not CHANGED_ON_PURPOSE.fullmatch(problem)] == []


@pytest.mark.parametrize(
    ("later", "problems"),
    [
        (lambda a, b=1, d=None, *, c=None, e=None: 0, []),
        (lambda a=0, b=1, c=None: 0, []),
        (lambda a, b=1: 0, ["accepts has lost c", "defaults c is gone"]),
        (lambda a, b=2, *, c=None: 0, ["defaults b was 1, and is 2"]),
        (lambda a, b=1, *, c=None, d: 0, ["required has gained d"]),
        (lambda a, /, b=1, *, c=None: 0, ["accepts has lost a"]),
        (lambda a, *, b=1, c=None: 0, ["positional was ['a', 'b'], and is ['a']"]),
        (lambda a, d=0, b=1, *, c=None: 0, ["positional was ['a', 'b'], and is ['a', 'd', 'b']"]),
    ],
)
def test_a_call_may_gain_optional_parameters_and_change_in_no_other_way(later, problems):
    assert list(surface.breaks(surface.signature(lambda a, b=1, *, c=None: 0), surface.signature(later))) == problems


@each_release
def test_the_viewer_shows_a_frozen_store_on_every_route_that_it_had(release, files):
    place = {"n": "users/alice", "key": "home", "seq": 1, "q": "Oslo", "from": 1}
    others = {"conversation": {"key": "message/000000000008"}, "shown": {"seq": 13}}  # a message, and a receipt
    with viewing(files / "agent.mem") as viewer:
        for route in promised(release)["viewer routes"]:
            method, page = route.split(" /")
            address = viewer.address(page, **place | others.get(page, {}))
            assert viewer.open(address, method=method).status in (200, 204), route
        assert "Oslo" in viewer.get("entry", **place).text


@pytest.mark.parametrize("release", ["0.1.0"])
def test_the_receipts_of_0_1_0_give_their_pieces_and_say_that_the_cuts_are_unknown(files):
    with opened(files / "agent.mem", readonly=True) as store:
        receipts = [event for event in store.read() if event.type == "memory.receipt"]
        assert {receipt.data["of"] for receipt in receipts} == {"context", "search", "similar"}
        for receipt in receipts:
            shown = Memory(store, receipt.namespace).shown(receipt)
            assert tuple(piece.seq for piece in shown.pieces) == receipt.causes[: receipt.data["shown"]]
            assert (shown.cuts_known, shown.is_exact, "cuts are unknown" in shown.note) == (False, False, True)
            assert shown.text.startswith("[anchor] rule: ") == (receipt.data["of"] == "context")
