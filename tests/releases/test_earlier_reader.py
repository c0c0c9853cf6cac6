"""Release 0.1.0, run from its source in git, answers as we do or refuses what only 0.2.0 understands."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile

import pytest

from eventstore import EventStore, Memory, check_health
from releases import questions
from releases.programs import topics
from releases.questions import REFUSED
from support import ROOT, files_holding, run_python, values

COMMIT = "6f8a2c2"  # release 0.1.0

# Where 0.1.0 neither agrees nor refuses, and no version of an event could make it. docs/changelog.md has each.
KNOWN_DIFFERENCES = {
    "It has no view of a thread's messages, not of its own threads either": (
        r"\S+ \w+/threads/\w+ (history|messages|conversations|diff|search)"
    ),
    "Its erasure reads no version, and follows every cause, also an exposure in another namespace": (
        r"lineage\.mem ((langgraph|thinned)/store/company|openai/sessions/trip|team) erase derived"
    ),
    "It passes over a shortened namespace without reading its events": (
        r"lineage\.mem items/store/long/\S+ store( namespaces)?"
    ),
    "Its revert may bring back the summary of a deleted message, as it does in its own stores": (
        r"memories\.mem summarised revert \d+"
    ),
}
# One read for each thing that it must not pass over.
REFUSALS = [
    "lineage.mem files view /memories/old.md",
    "lineage.mem items/store/indexed store",
    "lineage.mem items/store/updated store",
    "lineage.mem mcp messages",
    "lineage.mem notes get pack",
    "lineage.mem openai/sessions/trip session",
    "memories.mem learned context",
    "memories.mem overridden get home",
    "memories.mem prompts/ann context",
    "memories.mem tagged get home",
    "memories.mem tagged messages",
    "moved-in.mem encrypted/threads/t saver",
    "moved-in.mem store/store/alice store",
    *(f"exported/{name}.json import" for name in ("ann-history", "items", "plain", "tagged", "thread")),
]
# And what it must still answer, although it is beside something new.
ANSWERS = [
    "exported/archive.jsonl import",
    "exported/filtered.json import",
    "lineage.mem langgraph/threads/bob saver",
    "lineage.mem secret/threads/t saver",
    "memories.mem filtered context",
    "memories.mem learned entries",
    "memories.mem plain search below",
    "memories.mem retried history",
    "memories.mem tagged get plain",
    "moved-in.mem saver/threads/t saver",
    *(f"{name} verify" for name in questions.STORES),
]

pytestmark = [pytest.mark.in_ram, pytest.mark.parametrize("release", ["0.2.0"])]


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """The environment in which Python imports release 0.1.0."""
    command = ["git", "-C", ROOT, "archive", COMMIT, "eventstore", "projections", "tools"]
    if not shutil.which("git") or (archived := subprocess.run(command, capture_output=True)).returncode:
        pytest.skip(f"The source of 0.1.0 needs git and the commit {COMMIT}")
    source = tmp_path_factory.mktemp("0.1.0")
    with tarfile.open(fileobj=io.BytesIO(archived.stdout)) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(source)
    environment = os.environ | {"PYTHONPATH": str(source), "PYTHONSAFEPATH": "1", "PYTHONDONTWRITEBYTECODE": ""}
    assert run_python("print(sys.modules['eventstore'].__file__)", "", env=environment).startswith(str(source))
    return environment


def both_answers(environment, *url):
    """We ask first, so that 0.1.0 finds our caches."""
    ours = questions.answers(*url)
    asked = subprocess.run([sys.executable, questions.__file__, *url], capture_output=True, text=True, env=environment)
    assert asked.returncode == 0, asked.stderr
    theirs = json.loads(asked.stdout)
    assert theirs.keys() == ours.keys()
    return theirs, [question for question in ours if theirs[question] not in (ours[question], REFUSED)]


def test_it_answers_as_we_do_or_refuses_in_every_store_and_file(earlier, files, monkeypatch):
    monkeypatch.chdir(files)
    theirs, different = both_answers(earlier)
    for reason, pattern in KNOWN_DIFFERENCES.items():
        assert any(re.fullmatch(pattern, question) for question in different), f"No longer true: {reason}"
        different = [question for question in different if not re.fullmatch(pattern, question)]
    assert {question: theirs[question] for question in different} == {}
    assert [question for question in REFUSALS if theirs[question] != REFUSED] == []
    assert [question for question in ANSWERS if theirs[question] == REFUSED] == []


def test_it_does_the_same_in_a_shared_log_with_our_replica(earlier, files, database, monkeypatch):
    monkeypatch.chdir(files)
    theirs, different = both_answers(earlier, f"{database}?name=frozen")
    assert (different, theirs["shared tagged get home"]) == ([], REFUSED)
    assert "Oslo" in theirs["shared default get home"][0]


def test_its_erasure_leaves_nothing_in_our_caches_and_we_see_what_it_wrote(earlier, files):
    path = files / "memories.mem"
    with EventStore(path, clock=questions.clock) as store:
        assert Memory(store, "plain", embedder=topics()).search("painting", below=True)
    assert files_holding(next(path.glob("volume-*/caches")), "paint") == ["paint"]
    code = """
        with EventStore(path) as store:
            store.erase("plain/library", "book 7")
            Memory(store, "plain/library").put("book 8", "Sailing")
    """
    run_python(code, path, env=earlier)
    assert files_holding(path, "paint", "Painting") == []
    with EventStore(path) as store:
        hits = Memory(store, "plain").search("painting sailing", below=True)
        assert (values(hit.entry for hit in hits), check_health(store).faults) == (["Sailing"], [])
