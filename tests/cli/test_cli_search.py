"""The commands search and similar, and a context with a query."""

import pytest

from eventstore import EventStore, Memory
from support import cli, cli_json


@pytest.fixture
def filled(path, clock):
    with EventStore(path, clock=clock) as store:
        alice = Memory(store, "users/alice")
        alice.put("home", "Paris")
        alice.put("home", "Oslo \x1b[2J", grade="guess")
        alice.add_message("filler " * 60 + "I moved to Oslo " + "filler " * 60, author="Alice", conversation="c1")
        alice.put("city", "Oslo")
        with Memory(store, "users/bob").batch() as batch:
            for number in range(40):
                batch.put(f"k{number}", "Bergen")
    return path


def test_hits_are_printed_best_first_as_inert_excerpts(filled):
    header, *lines = cli("search", filled, "my", "home", "oslo", "-n", "users/alice").stdout.splitlines()
    assert header.split() == ["Seq", "Score", "Valid", "from", "Entry"]
    assert [line.split()[0] for line in lines] == ["2", "4", "3"]
    assert lines[0].endswith('home = "Oslo \\u001b[2J"  (guess)')
    assert ("I moved to Oslo" in lines[2], len(lines[2]) < 300) == (True, True)


@pytest.mark.parametrize(
    ("flags", "seqs"),
    [
        (["--at", "1"], [1]),
        (["--kind", "message", "--kind", "anchor"], [3]),
        (["--grade", "guess", "--stratum", "learning"], [2]),
        (["--conversation", "c1", "--since", "2026-03-01", "--until", "2026-03-01"], [3]),
        (["--limit", "1", "--valid-since", "2026-03-01", "--valid-at", "2026-03-01"], [4]),
    ],
)
def test_flags(filled, flags, seqs):
    assert [hit["seq"] for hit in cli_json("search", filled, "paris oslo", "-n", "users/alice", *flags)] == seqs


def test_a_miss_names_the_namespace_and_creates_no_store(filled, tmp_path):
    assert (
        "Nothing in namespace 'users/bob' matches" in cli("search", filled, "x", "-n", "users/bob", exit_code=1).stderr
    )
    assert "Under it: users/alice" in cli("search", filled, "oslo", "-n", "users", exit_code=1).stderr
    assert "users/alice  city" in cli("search", filled, "oslo", "-n", "users", "--below").stdout
    cli("search", tmp_path / "none", "oslo", exit_code=1)
    assert not (tmp_path / "none").exists()


def test_a_search_saves_its_index_and_appends_only_when_it_records(filled):
    cli("search", filled, "bergen", "-n", "users/bob")
    assert len(list(filled.glob("*/caches/*/*/*/44"))) == 1
    [hit] = cli_json("search", filled, "bergen", "-n", "users/bob", "--limit", "1", "--record", "--actor", "me")
    [receipt] = cli_json("log", filled, "--after", "44")
    assert (receipt["causes"], receipt["actor"]) == ([hit["seq"]], "me")
    assert (hit["search"]["point"]["seq"], hit["search"]["ranker"]) == (44, receipt["data"]["ranker"])


def test_similar_context_and_the_language(filled):
    alice = ("-n", "users/alice")
    assert [hit["entry"]["key"] for hit in cli_json("similar", filled, "city", *alice)] == ["home"]
    assert "No 'nothing' in namespace 'users/alice'" in cli("similar", filled, "nothing", *alice, exit_code=1).stderr
    assert "[recalled] city: Oslo" in cli("context", filled, "--query", "city", *alice).stdout
    assert "are for a --query" in cli("context", filled, "--semantic", exit_code=2).stderr
    assert "language                  norwegian" in cli("settings", filled, "language=Norwegian", *alice).stdout
    assert "no language 'x'" in cli("settings", filled, "language=x", exit_code=1).stderr


def test_all_words_and_phrases_narrow_a_search(filled):
    for words in (["moved", "oslo", "--all-words"], ['"moved to Oslo"']):
        _, *lines = cli("search", filled, *words, "-n", "users/alice").stdout.splitlines()
        assert [line.split()[0] for line in lines] == ["3"]
