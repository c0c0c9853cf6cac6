from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from eventstore import Beliefs, ConflictError, Continuity, InvalidInputError, Memory, NotFoundError
from eventstore.log.view import LogView
from support import START, keys, values


@pytest.fixture
def beliefs(memory):
    return Beliefs(memory)


def doubts(view):
    return [(doubt.entry.key, doubt.why) for doubt in Beliefs(view).review()]


def test_confirming_cites_the_evidence_and_keeps_all_else(memory, beliefs, clock):
    guess = memory.put(
        "editor", "vim", grade="guess", stratum="preference", weight=0.5, ttl=60, valid_from="2020-01-01"
    )
    said = memory.add_message("I use vim")
    clock.move(seconds=30)
    sure = beliefs.confirm("editor", [said], reason="she said so")
    assert (sure.grade, sure.causes, sure.sources, sure.reason) == ("confirmed", (1, 2), (1,), "she said so")
    for field in ("value", "kind", "stratum", "weight", "expires_at", "valid_from"):
        assert getattr(sure, field) == getattr(guess, field)
    assert (memory.get("editor"), memory.long_term(), memory.at(1).get("editor").grade) == (sure, [sure], "guess")


def test_refuting_ends_the_entry_and_history_says_why(memory, beliefs):
    memory.put("editor", "vim", grade="guess")
    said = memory.add_message("I hate vim")
    refutation = beliefs.refute("editor", said)
    assert (memory.get("editor"), memory.long_term(), beliefs.review()) == (None, [], [])
    assert (memory.history("editor")[-1], refutation.deleted_as, refutation.causes) == (refutation, "refuted", (2,))
    assert [(gone.why, gone.cause) for gone in memory.departures("editor")] == [("refuted", 3)]


@pytest.mark.parametrize("verb", ["confirm", "refute"])
def test_a_verdict_needs_evidence_and_a_live_belief(store, memory, beliefs, clock, verb):
    memory.put("k", 1)
    memory.put("brief", 1, ttl=1)
    memory.put("live", None, probe="p")
    said = memory.add_message("hi")
    clock.move(seconds=1)
    for key, evidence, error, problem in [
        ("k", [], InvalidInputError, "some evidence"),
        ("k", "she said so", InvalidInputError, "list of seqs"),
        ("k", [99], InvalidInputError, "not an earlier event"),
        ("none", [1], NotFoundError, "No 'none'"),
        ("brief", [1], NotFoundError, "has expired"),
        ("live", [1], InvalidInputError, "live state"),
        (said.key, [1], InvalidInputError, "is a message"),
    ]:
        with pytest.raises(error, match=problem):
            getattr(beliefs, verb)(key, evidence)
    with pytest.raises(ConflictError, match="seq 2"):
        getattr(beliefs, verb)("k", [4], expect=2)
    assert store.head.seq == 4


def test_observing_writes_only_on_surprise(store, memory, beliefs):
    seen = [beliefs.observe("os", "linux", grade="guess", stratum="preference") for _ in range(4)]
    seen += [beliefs.observe("os", "mac") for _ in range(2)]
    assert [entry and (entry.value, entry.grade, entry.stratum) for entry in seen] == [
        ("linux", "guess", "preference"),
        ("linux", "confirmed", "preference"),
        None,
        None,
        ("mac", "stated", "preference"),
        None,
    ]
    assert store.head.seq == 3
    with pytest.raises(InvalidInputError, match="no grade"):
        beliefs.observe("os", "mac", grade="sure")


def test_observing_compares_values_as_they_are_stored(beliefs, clock):
    assert beliefs.observe("k", {"a": (1, float("nan")), "b": 1}, ttl=1)
    assert beliefs.observe("k", {"b": 1, "a": [1, float("nan")]}) is None
    clock.move(seconds=1)
    assert beliefs.observe("k", {"b": 1, "a": [1, float("nan")]})
    assert beliefs.observe("k", 1)
    assert beliefs.observe("k", True)


def test_what_is_observed_anew_keeps_the_lifetime_and_stratum_of_what_it_follows(memory, beliefs, clock):
    memory.put("code", 1, ttl=60, grade="guess")
    memory.put("page", "/", stratum="navigation")
    clock.move(seconds=20)
    beliefs.observe("code", 1)
    assert beliefs.observe("code", 2).expires_at == clock.now + timedelta(seconds=60)
    clock.move(days=1)
    page = beliefs.observe("page", "/cart")
    assert (page.stratum, page.expires_at) == ("navigation", clock.now + timedelta(hours=1))
    assert beliefs.observe("page", "/pay", stratum="learning").expires_at is None


def test_guessing_a_refuted_value_again_does_not_confirm_it(memory, beliefs):
    memory.put("home", "Paris", grade="guess", stratum="preference")
    beliefs.refute("home", memory.add_message("No"))
    again, repeat = (beliefs.observe("home", "Paris", grade="guess") for _ in range(2))
    assert (again.stratum, repeat, doubts(memory)) == ("preference", None, [("home", "unchecked")])


def test_a_late_retry_of_a_repeat_overwrites_nothing(memory, beliefs):
    memory.put("home", "Paris")
    assert beliefs.observe("home", "Paris", idempotency_key="once") is None
    memory.put("home", "Oslo")
    assert (beliefs.observe("home", "Paris", idempotency_key="once"), memory.get("home").value) == (None, "Oslo")


def test_a_merge_keeps_an_end_of_validity_and_ends_no_value_to_come(memory, beliefs):
    for key, day in (("a", 2), ("b", 3)):
        memory.put(key, 1, valid_until=f"2026-03-0{day}")
    assert beliefs.merge(["a", "b"], "a", 1).valid_until.day == 3
    memory.put("c", 1)
    memory.put("c", 2, valid_from="2030-01-01")
    with pytest.raises(ConflictError, match="'c' has a future-dated value"):
        beliefs.merge(["a", "c"], "a", 1)


def test_a_summary_that_is_corrected_or_merged_stands_for_the_same_messages(memory, beliefs):
    memory.configure(decay=0.1)
    said = {memory.add_message("hi", conversation=name).seq for name in "aab"}
    first, second = memory.maintain().summaries
    assert beliefs.observe(first.key, "better").sources == first.sources
    assert said < set(beliefs.merge([first.key, second.key], "all", "both").sources)


def test_many_observers_at_once_write_one_guess_and_one_confirmation(memory, beliefs):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: beliefs.observe("k", 1, grade="guess"), range(32)))
    assert [entry.grade for entry in memory.history("k")] == ["guess", "confirmed"]


def test_merging_replaces_entries_with_one_that_cites_them(memory, beliefs):
    memory.configure(long_term_capacity=3)
    memory.put("other", 0)
    city = memory.put("city", "Oslo", stratum="identity", grade="confirmed")
    town = memory.put("town", "oslo", grade="guess")
    home = beliefs.merge(["city", "town"], "home", "Oslo, Norway")
    assert (home.sources, home.causes, home.stratum, home.grade) == (
        (city.seq, town.seq),
        (3, 4, 5, 6),
        "identity",
        "guess",
    )
    assert keys(memory.long_term()) == ["other", "home"]
    assert [(gone.entry, gone.why) for gone in memory.departures()] == [(city, "merged"), (town, "merged")]
    assert values([beliefs.merge(("home", "other"), "home", "both")]) == values(memory.entries()) == ["both"]


def test_a_merge_lasts_as_long_as_its_most_lasting_part(memory, beliefs):
    for key, traits in {"a": {"ttl": 5}, "b": {"stratum": "navigation"}, "c": {"kind": "anchor"}}.items():
        memory.put(key, 1, **traits)
    assert beliefs.merge(["a", "b"], "a", 1).expires_at == START + timedelta(hours=1)
    merged = beliefs.merge(["a", "c"], "a", 1)
    assert (merged.expires_at, merged.kind) == (None, "anchor")


def test_a_merge_that_is_refused_writes_nothing(store, memory, beliefs):
    for key in "abc":
        memory.put(key, 1)
    for names, into, error in [
        ("ab", "d", InvalidInputError),
        (["a", "a"], "d", InvalidInputError),
        (["a", "x"], "d", NotFoundError),
        (["a", "b"], "c", ConflictError),
    ]:
        with pytest.raises(error):
            beliefs.merge(names, into, 1)
    assert store.head.seq == 3


def test_a_review_lists_guesses_stale_facts_and_flipping_ones(memory, beliefs, clock):
    memory.put("old", 1)
    memory.put("rule", 1, kind="anchor")
    memory.put("branch", None, probe="git")
    memory.add_message("old too")
    for value in "abab":
        memory.put("calmed", value)
    clock.move(days=30)
    memory.put("calmed", "a")
    memory.put("hunch", 1, grade="guess")
    for value in "abab":
        memory.put("moody", value)
        memory.put("steady", "a")
        memory.put("page", value, stratum="navigation")
    before = memory.at(None)
    assert doubts(memory) == [("hunch", "unchecked"), ("moody", "flipping"), ("old", "stale")]
    for key in ("hunch", "moody", "old"):
        beliefs.confirm(key, [4])
    assert (doubts(memory), len(doubts(before)), doubts(memory.at(8))) == ([], 3, [("calmed", "flipping")])


def test_a_probe_is_asked_at_each_live_read_and_never_for_the_past(store):
    asked = []
    memory = Memory(store, probes={"git": lambda: asked.append(1) or f"branch-{len(asked)}"})
    assert memory.put("branch", None, probe="git").value is None
    assert [memory.get("branch").value, *values(memory.entries() + memory.long_term() + memory.tail("learning"))] == [
        f"branch-{number}" for number in (1, 2, 3, 4)
    ]
    assert (memory.context().text, memory.get("branch").probed) == ("[learning] branch: branch-5\n", True)
    asked.clear()
    for view in (memory.at(1), memory.at(None), Memory(store)):
        entry = view.get("branch", type=str)
        assert (entry.value, entry.probe, entry.probed, view.long_term()) == (None, "git", False, [entry])
        assert view.context().text == "[learning] branch: (live: ask the probe git)\n"
    memory.touch("branch")
    Continuity(memory).handover("notes")
    assert (memory.get("branch", valid_at=START).value, len(memory.diff(0)), asked) == (None, 2, [])
    assert not any("branch-" in str(event.data) for event in store.read())


def test_a_probe_that_fails_is_named_and_leaves_the_agent_its_prompt(store, caplog):
    memory = Memory(store, probes={"disk": lambda: 1 / 0})
    memory.put("free", None, probe="disk")
    with pytest.raises(ZeroDivisionError, match="The probe 'disk' raised this, when 'free' was read"):
        memory.get("free")
    assert Continuity(memory).resume().context.text == "[learning] free: (live: ask the probe disk)\n"
    assert "The probe 'disk' failed" in caplog.text
    with pytest.raises(InvalidInputError, match="names to functions"):
        Memory(store, probes={"disk": 5})


COMMANDS = {
    "touch": lambda memory, x, **key: memory.touch("ab"[x], **key),
    "configure": lambda memory, x, **key: memory.configure(decay=x, **key),
    "maintain": lambda memory, x, **key: memory.maintain(reason=str(x), **key),
    "complete_task": lambda memory, x, **key: memory.complete_task(reason=str(x), **key),
    "confirm": lambda memory, x, **key: Beliefs(memory).confirm("ab"[x], [3], **key),
    "refute": lambda memory, x, **key: Beliefs(memory).refute("a", [3 - x], **key),
    "observe": lambda memory, x, **key: Beliefs(memory).observe("a", x, grade="guess", **key),
    "merge": lambda memory, x, **key: Beliefs(memory).merge(["a", "b"], "c", x, **key),
    "snapshot": lambda memory, x, **key: Continuity(memory).snapshot(energy=x, **key),
    "handover": lambda memory, x, **key: Continuity(memory).handover(x, **key),
}


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_a_command_that_reads_first_can_be_retried_under_its_idempotency_key(store, memory, clock, command):
    memory.put("a", "A")
    memory.put("b", "B")
    memory.add_message("hi", idempotency_key="taken")
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: command(memory, 0, idempotency_key="once"), range(4))
    head = store.head
    clock.move(hours=1)
    assert [*others, command(memory, 0, idempotency_key="once")] == [first] * 4
    for argument, key in ((1, "once"), (0, "taken")):
        with pytest.raises(ConflictError, match=f"idempotency key '{key}'"):
            command(memory, argument, idempotency_key=key)
    assert store.head == head


@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "complete_task"])  # That one reads nothing.
def test_a_retry_is_a_repeat_if_its_first_attempt_lands_just_before_it_reads(store, memory, monkeypatch, name):
    memory.put("a", "A")
    memory.put("b", "B")
    memory.add_message("hi")
    command, first_attempt = COMMANDS[name], []

    def point_after_the_first_attempt(log, at=None):
        monkeypatch.undo()
        first_attempt.extend([command(memory, 0, idempotency_key="once"), store.head])
        return log.handle.view().point(at)

    monkeypatch.setattr(LogView, "point", point_after_the_first_attempt)
    assert [command(memory, 0, idempotency_key="once"), store.head] == first_attempt
