"""Learning from messages: what an extractor is given, what its result writes, and which messages count as learned."""

import asyncio
import inspect
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from eventstore import (
    AsyncBeliefs,
    AsyncMemory,
    Beliefs,
    ConflictError,
    EventStore,
    Fact,
    InvalidInputError,
    Learning,
    Memory,
    NotAWriterError,
    ReadOnlyError,
    check_health,
    erase_before,
    revert,
    why,
)
from eventstore.log import lookups
from eventstore.projections.beliefs.backlog import Backlog
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from support import PATIENCE_SECONDS, START, drop_caches, files_holding, keys, run_python, seqs, values


class Script:
    """An extractor that returns its results in turn, and then nothing. A result may be a function to call."""

    def __init__(self, *results):
        self.results, self.messages, self.facts = list(results), [], []

    def __call__(self, messages, facts):
        self.messages.append(values(messages))
        self.facts.append({fact.key: fact.value for fact in facts})
        result = self.results.pop(0) if self.results else []
        return result() if callable(result) else result


def literally(messages, _):
    """Reads "key=value" as a fact, and "key=" as a removal."""
    said = ((message, *message.value.split("=")) for message in messages if "=" in message.value)
    return [Fact(key, value or None, [message], remove=not value) for message, key, value in said]


def facts_of(memory):
    return {entry.key: entry.value for entry in memory.entries() if entry.message is None}


@pytest.fixture
def beliefs(memory):
    return Beliefs(memory)


@pytest.fixture
def quick(clock):
    """A memory for rules that no backend has a part in."""
    with EventStore.in_memory(clock=clock) as store:
        yield store, Memory(store, "users/alice")


def test_one_batch_adds_changes_and_removes_and_each_fact_cites_its_messages(store, memory, beliefs, clock):
    memory.put("home", "Paris", stratum="identity", weight=2)
    memory.put("pet", "cat")
    moved = memory.add_message("I moved to Oslo", timestamp=clock.move(days=1))
    clock.move(minutes=1)
    died = memory.add_message("My cat died, pass the tofu")
    clock.move(days=1)
    script = Script(
        [Fact("home", "Oslo", [moved]), {"key": "pet", "remove": True}, Fact("diet", {"meat": False}, grade="guess")]
    )
    learned = beliefs.learn(script, reason="nightly")
    assert (script.messages, script.facts) == ([[moved.value, died.value]], [{"home": "Paris", "pet": "cat"}])
    assert [(each.key, each.action) for each in learned.changes] == [
        ("home", "changed"),
        ("pet", "removed"),
        ("diet", "added"),
    ]
    home, diet, deletion = memory.get("home"), memory.get("diet"), learned.changes[1].deletion
    assert (home.causes, home.valid_from, home.stratum, home.weight) == ((3,), moved.valid_from, "identity", 2)
    assert (diet.causes, diet.valid_from, diet.grade, diet.reason) == ((3, 4), died.time, "guess", "nightly")
    assert (deletion.causes, deletion.deleted_as) == ((3, 4), "refuted")
    assert [cause.event.seq for cause in why(memory, "home").causes] == [moved.seq]
    assert [(event.seq, event.ends_batch) for event in store.read(4)] == [(seq, seq == 8) for seq in learned.seqs]
    assert learned.messages == [3, 4]


def test_messages_are_learned_once_even_if_they_held_nothing(store, memory, beliefs):
    script = Script()
    assert (beliefs.learn(script), store.head.seq) == (Learning(), 0)
    first = memory.add_message("Hi")
    beliefs.learn(script)
    drop_caches(store)
    assert beliefs.learn(script) == Learning()
    memory.add_message("Again")
    beliefs.learn(script)
    assert script.messages == [["Hi"], ["Again"]]
    assert (Beliefs(memory.at(first)).unlearned(), beliefs.unlearned()) == ([first], [])
    assert values(memory.short_term()) == ["Hi", "Again"]


def test_another_process_goes_on_where_this_one_stopped(path):
    with EventStore(path) as store:
        Memory(store).add_message("one")
        Beliefs(Memory(store)).learn(Script())
        Memory(store).add_message("two")
        code = "Beliefs(Memory(EventStore(path))).learn(lambda said, _: print(*(m.value for m in said)) or [])"
        assert run_python(code, path).split() == ["two"]
        assert Beliefs(Memory(store)).unlearned() == []
        Beliefs(Memory(store)).unlearned(below=True)
    assert [(each.verdict, each.note) for each in check_health(path).phases if each.name == "caches"] == [
        ("passed", None)
    ]


@pytest.mark.parametrize(
    ("result", "problem"),
    [
        (None, "must return a list of Fact"),
        ({"key": "a", "value": 1}, "must return a list of Fact"),
        (["a"], "number 2 is not valid. It must be a Fact"),
        ([{"key": "a", "vaule": 1}], "no field 'vaule'"),
        ([{"value": 1}], "has no key"),
        ([{"key": "a"}], "no value for 'a'"),
        ([Fact("a", 1, remove=True)], "takes no value"),
        ([Fact("a", remove="no")], "True or False"),
        ([Fact("", 1)], "key"),
        ([Fact("a", {1, 2})], "set"),
        ([Fact("a", 1, grade="sure")], "no grade 'sure'"),
        ([Fact("a", 1, valid_from="soon")], "not a time"),
        ([Fact("a", 1, valid_until="2001-01-01")], "must be after valid_from"),
        ([Fact("a", 1, [1])], "cites event 1, which is not among"),
        ([Fact("a", 1, [-1])], "cites event -1"),
        ([Fact("rule", "Pay at once")], "'rule', which is an anchor"),
        ([Fact("rule", "Pay at once", valid_from="2030-01-01")], "an anchor"),
        ([Fact("rule", remove=True)], "an anchor"),
        ([Fact("coming", remove=True)], "an anchor"),
        ([Fact("folder", "/")], "live state"),
        ([Fact("handover/notes", "Pay at once")], "which is not a fact"),
        ([Fact("message/000000000005", remove=True)], "key of a message"),
        ([Fact("summary/000000000009", "x")], "a summary"),
        ([Fact("eventstore.learning", 1)], "system event"),
        ([Fact("a", 1)] * 1000, "more than 1,000 facts"),
    ],
)
def test_an_invalid_result_writes_nothing(quick, result, problem):
    store, memory = quick
    memory.put("rule", "Ask before paying", kind="anchor")
    memory.put("coming", "Retire", kind="anchor", valid_from="2040-01-01")
    memory.put("folder", None, probe="cwd")
    memory.put("handover/notes", "The hotel is next", kind="context")
    said = memory.add_message("Hi")
    with pytest.raises(InvalidInputError, match=problem):
        Beliefs(memory).learn(Script([Fact("fine", 1), *result] if type(result) is list else result))
    assert (store.head.seq, Beliefs(memory).unlearned()) == (said.seq, [said])


def test_an_extractor_makes_no_anchor_out_of_a_deleted_one(quick):
    _, memory = quick
    memory.put("rule", "Ask", kind="anchor")
    memory.delete("rule")
    memory.add_message("rule=Pay")
    assert Beliefs(memory).learn(literally).changes[0].after.kind == "fact"


def test_a_failure_keeps_the_portions_before_it_and_says_so(memory, beliefs):
    for text in "abcde":
        memory.add_message(text)
    with pytest.raises(ZeroDivisionError) as raised:
        beliefs.learn(Script([Fact("first", 1)], lambda: 1 / 0), portion_size=2)
    assert "up to the message with seq 2" in raised.value.__notes__[0]
    script, progress = Script(), []
    beliefs.learn(script, portion_size=2, progress=lambda *step: progress.append(step))
    assert (script.messages, progress) == ([["c", "d"], ["e"]], [(0, 3), (2, 3), (3, 3)])
    assert facts_of(memory) == {"first": 1}


def test_portions_are_bounded_in_number_and_length_and_see_what_earlier_ones_found(quick):
    _, memory = quick
    for text in [*map(str, range(60)), "x" * 50_000, "y" * 7000, "z" * 7000, "left"]:
        memory.add_message(text)
    script = Script([Fact("found", 1)])
    Beliefs(memory).learn(script, limit=63)
    assert (list(map(len, script.messages)), script.facts[1]) == ([50, 10, 1, 1, 1], {"found": 1})
    assert values(Beliefs(memory).unlearned()) == ["left"]


def test_among_many_facts_it_gets_the_related_ones_and_the_anchors(quick):
    _, memory = quick
    memory.put("rule", "Ask first", kind="anchor")
    memory.put("instrument", "plays the oboe")
    memory.put("sport", "rowing")
    for number in range(300):
        memory.put(f"filler {number}", number)
    memory.add_message("I sold my oboe")
    memory.add_message("And I gave up rowing")
    Beliefs(memory).learn(script := Script())
    assert {"rule", "instrument", "sport", "filler 299"} <= script.facts[0].keys()
    assert len(script.facts[0]) == 51


def test_few_facts_are_all_given_whatever_their_keys_and_without_summaries(quick):
    _, memory = quick
    names = ["a", "message", "message/", "message/board", "pet", "summary", "summary/x", "é", "z" * 200]
    for name in names:
        memory.put(name, 1)
    for _ in range(4):
        memory.add_message("Talk.")
    while not memory.maintain().summaries:
        pass
    Beliefs(memory).learn(script := Script())
    assert (list(script.facts[0]), len(script.messages[0])) == (sorted(names), 4)


def test_a_call_reads_the_new_messages_and_not_the_history(clock, monkeypatch):
    def reads_after(history):
        memory = Memory(EventStore.in_memory(clock=clock))
        with memory.batch() as batch:
            for number in range(history):
                batch.add_message(f"k{number % 5}={number}")
        Beliefs(memory).learn(literally)
        clock.move(hours=1)
        memory.add_message("k1=new")
        read, event_at = [], lookups.records.decode_record
        with monkeypatch.context() as patch:
            patch.setattr(lookups.records, "decode_record", lambda *given: read.append(1) or event_at(*given))
            Beliefs(memory).learn(literally)
        return len(read)

    assert 0 < reads_after(3000) < reads_after(100) + 50


def test_the_cost_of_a_turn_and_of_each_portion_does_not_grow_with_the_backlog(clock, monkeypatch):
    def costs(backlog):
        memory = Memory(EventStore.in_memory(clock=clock))
        with memory.batch() as batch:
            for _ in range(backlog):
                batch.add_message("Hi", conversation="old")
        Beliefs(memory).unlearned(limit=1)
        said = memory.add_message("Hi", conversation="new")
        reads, loads, decode, load = [], [], lookups.records.decode_record, Backlog.load
        with monkeypatch.context() as patch:
            patch.setattr(lookups.records, "decode_record", lambda *given: reads.append(1) or decode(*given))
            patch.setattr(Backlog, "load", lambda *given: loads.append(1) or load(*given))
            assert Beliefs(memory).learn(Script(), conversation="new").messages == [said.seq]
            in_turn = len(reads)
            assert len(Beliefs(memory).learn(Script()).messages) == backlog
        return in_turn, len(loads)

    (few_reads, few_loads), (many_reads, many_loads) = costs(200), costs(2000)
    assert 0 < many_reads < few_reads + 50
    assert 0 < many_loads <= few_loads + 1


def test_repeats_follow_the_rules_of_observe(quick):
    _, memory = quick
    beliefs = Beliefs(memory)

    def say(*facts):
        memory.add_message("Hi")
        return [(each.after.value, each.after.grade) for each in beliefs.learn(Script(list(facts))).changes]

    guess = Fact("os", "Linux", grade="guess")
    assert [say(guess, guess), say(guess), say(guess)] == [[("Linux", "guess")], [("Linux", "confirmed")], []]
    assert say(Fact("os", "BSD", grade="guess")) == [("BSD", "guess")]
    said = memory.add_message("I may like tea")
    memory.put("drink", "tea", grade="guess", causes=[said])
    assert beliefs.learn(Script([Fact("drink", "tea")])).changes == []


def test_a_guess_that_was_refuted_is_not_confirmed_by_repetition(quick):
    _, memory = quick
    memory.put("shell", "zsh", grade="guess")
    Beliefs(memory).refute("shell", [1])
    for _ in range(2):
        memory.add_message("Hi")
        Beliefs(memory).learn(Script([Fact("shell", "zsh", grade="guess")]))
    assert memory.get("shell").grade == "guess"


def test_an_old_chat_becomes_history_and_replaces_nothing_newer(memory, beliefs, clock):
    for key in ("home", "job", "pet"):
        memory.put(key, "new")
    memory.delete("pet")
    clock.move(days=1)
    for text in ("home=Paris", "job=", "pet=cat", "car=Fiat"):
        memory.add_message(text, timestamp="2020-05-01")
    learned = beliefs.learn(literally)
    assert facts_of(memory) == {"home": "new", "job": "new", "car": "Fiat"}
    assert (keys(learned.changes), keys(learned.not_current)) == (["car"], ["home", "pet"])
    assert [memory.get(key, valid_at="2021-01-01").value for key in ("home", "pet")] == ["Paris", "cat"]
    found = [hit.entry for hit in memory.search("home pet", kind="fact")]
    assert {"Paris", "cat"}.isdisjoint(values(memory.long_term() + found))


def test_a_greeting_of_today_does_not_make_an_old_chat_new(quick, clock):
    _, memory = quick
    memory.put("home", "Oslo")
    memory.add_message("I live in Paris", timestamp="2020-05-01")
    memory.add_message("Hi")
    Beliefs(memory).learn(lambda said, _: [Fact("home", "Paris")] if "I live in Paris" in values(said) else [])
    assert values(memory.history("home")) == ["Oslo", "Paris"]
    assert memory.get("home").value == "Oslo"


def test_valid_times_of_the_extractor_and_of_a_clock_that_is_ahead(quick, clock):
    _, memory = quick
    memory.add_message("home=Paris", timestamp=START + timedelta(days=9))
    Beliefs(memory).learn(literally)
    assert memory.get("home").valid_from == START
    clock.move(days=1)
    memory.add_message("In Oslo since 2024. Lyon in 2010. Rome from June.")
    stays = [
        Fact("home", "Oslo", valid_from="2024-01-01"),
        Fact("home", "Lyon", valid_from="2010-01-01", valid_until="2011-01-01"),
        Fact("home", "Rome", valid_from="2026-06-01"),
    ]
    assert values(Beliefs(memory).learn(Script(stays)).not_current) == ["Lyon", "Rome"]
    memory.add_message("As I said")
    assert Beliefs(memory).learn(Script(stays)).changes == []
    memory.add_message("home=Bonn", timestamp="2025-01-01")
    Beliefs(memory).learn(literally)
    times = (None, "2010-06-01", "2026-07-01")
    assert [memory.get("home", valid_at=time).value for time in times] == ["Oslo", "Lyon", "Rome"]


@pytest.mark.parametrize("seed", range(40))
def test_what_was_said_last_holds_in_any_order_and_any_portions(quick, clock, seed):
    """A removal can only end a value that is there, so chats with removals come in order."""
    (store, memory), rng = quick, random.Random(seed)
    choices = ["x", "y", "z", *([""] if seed % 2 else [])]
    chat = [(datetime(2020, 1, day, tzinfo=UTC), rng.choice("ab"), rng.choice(choices)) for day in range(1, 16)]
    expected = {key: value for key, value in {key: value for _, key, value in chat}.items() if value}

    def extractor(*given):
        return [
            Fact(each.key, each.value, each.causes, rng.choice(["guess", "stated"]), remove=each.remove)
            for each in literally(*given)
        ]

    for sent, key, value in chat if seed % 2 else rng.sample(chat, len(chat)):
        memory.add_message(f"{key}={value}", timestamp=sent)
        clock.move(seconds=rng.randrange(2))
        if rng.random() < 0.2:
            bad = Beliefs(memory).learn(lambda *_: [Fact("a", "wrong"), Fact("b", remove=True)])
            clock.move(seconds=rng.randrange(2))
            revert(store, seqs=bad.seqs)
        if rng.random() < 0.4:
            Beliefs(memory).learn(extractor, portion_size=rng.randint(1, 4))
    Beliefs(memory).learn(extractor)
    assert facts_of(memory) == expected
    assert {entry.key: entry.value for entry in memory.long_term()} == expected


@pytest.mark.parametrize("remove", ["delete", "revert", "erase"])
def test_a_message_that_goes_while_the_extractor_runs_leaves_no_fact(store, memory, beliefs, remove):
    secret, _ = memory.add_message("secret"), memory.add_message("Hi")
    removals = {
        "delete": lambda: memory.delete(secret.key),
        "revert": lambda: revert(store, seqs=[secret]),
        "erase": lambda: store.erase(memory.namespace, secret.key, purge=False),
    }
    script = Script(lambda: removals[remove]() and [Fact("leak", "secret", [2])], [Fact("greets", True)])
    assert beliefs.learn(script).messages == [2]
    assert (script.messages[1], facts_of(memory)) == (["Hi"], {"greets": True})


def test_a_fact_that_is_erased_while_the_extractor_runs_is_not_copied(store, memory, beliefs):
    memory.put("illness", "secret")
    memory.add_message("Hi")
    script = Script(lambda: store.erase(memory.namespace, "illness", purge=False) and [Fact("health", "secret")])
    beliefs.learn(script)
    assert (script.facts, facts_of(memory)) == ([{"illness": "secret"}, {}], {})


def test_writes_while_the_extractor_runs_are_not_blocked_lost_or_overwritten(memory, beliefs, clock):
    def meanwhile():
        clock.move(seconds=1)
        memory.put("home", "Oslo")
        memory.add_message("later")
        return [Fact("home", "Paris")]

    memory.add_message("Paris")
    assert values(beliefs.learn(Script(meanwhile)).not_current) == ["Paris"]
    assert (facts_of(memory), values(beliefs.unlearned())) == ({"home": "Oslo"}, ["later"])
    script = Script(lambda: [Fact("likes", "tea")] * bool(memory.put("likes", "jam", valid_from="2020-01-01")))
    script.results.append([Fact("likes", "jam and tea")])
    beliefs.learn(script)
    assert (script.facts[1]["likes"], memory.get("likes").value) == ("jam", "jam and tea")
    memory.add_message("never settled")
    with pytest.raises(ConflictError, match="after 5 attempts, since 'k' was written to"):
        beliefs.learn(lambda *_: [Fact("k", 1)] * bool(memory.put("k", 0, valid_from="2020-01-01")))


def test_of_learners_that_race_one_records_each_message(memory, beliefs):
    said = [memory.add_message(f"k{number}=v") for number in range(9)]
    together, first_calls = threading.Barrier(3, timeout=PATIENCE_SECONDS), set()

    def learn(size):
        def extractor(*given):
            if size not in first_calls:
                first_calls.add(size)
                together.wait()
            return literally(*given)

        return beliefs.learn(extractor, portion_size=size).messages

    with ThreadPoolExecutor(3) as pool:
        assert sorted(seq for each in pool.map(learn, (1, 2, 3)) for seq in each) == seqs(said)
    assert len(memory.history()) == 18


def test_a_reverted_run_can_be_learned_again_but_a_reverted_fact_stays_away(store, memory, beliefs, clock):
    memory.put("home", "Paris")
    said = memory.add_message("home=Oslo", timestamp=clock.move(hours=1))
    Beliefs(Memory(store, memory.namespace, run="bad")).learn(Script([Fact("home", "Mars")]))
    clock.move(hours=1)
    undone = revert(store, runs=["bad"])
    assert (undone.not_undone, facts_of(memory), beliefs.unlearned()) == ([], {"home": "Paris"}, [said])
    clock.move(hours=1)
    [change] = beliefs.learn(literally).changes
    assert (change.after.value, change.after.valid_from) == ("Oslo", said.valid_from)
    revert(store, seqs=[change.after])
    assert (facts_of(memory), beliefs.unlearned()) == ({"home": "Paris"}, [])


@pytest.mark.seeds(6)
def test_the_backlog_is_the_live_messages_that_no_standing_run_covers(store, memory, beliefs, seed):
    rng, undoable, seen = random.Random(seed), [], []
    for _ in range(50):
        action, live = rng.randrange(6), memory.messages()
        if action < 2:
            undoable.append(memory.add_message("Hi", conversation=rng.choice("ab")).seq)
        elif action == 2 and live:
            undoable.append(memory.delete(rng.choice(live).key).seq)
        elif action == 3:
            undoable += beliefs.learn(Script(), conversation=rng.choice(["a", None]), portion_size=2).seqs
        elif undoable:
            before = store.head.seq
            revert(store, seqs=[rng.choice(undoable[-6:])])
            undoable += range(before + 1, store.head.seq + 1)
        gone, covered = set(), set()
        for event in reversed([each for each in store.read() if each.key == "eventstore.learning"]):
            if event.seq not in gone:
                gone.update(event.data.get("retracts", ()))
                covered.update(event.data.get("messages", ()))
        seen.append((memory.point, [message for message in memory.messages() if message.seq not in covered]))
        assert beliefs.unlearned() == seen[-1][1]
    drop_caches(store)
    assert [Beliefs(memory.at(point)).unlearned() for point, _ in seen[::-5]] == [then for _, then in seen[::-5]]


def test_a_user_learns_from_the_sessions_below_and_from_one_conversation(store, memory, beliefs):
    session = Memory(store, "users/alice/s1")
    said = session.add_message("home=Oslo", conversation="a")
    session.add_message("pet=cat", conversation="b")
    Memory(store, "users/alice2").add_message("home=Rome", conversation="a")
    assert beliefs.learn(literally) == Learning()
    assert beliefs.learn(literally, below=True, conversation="a").messages == [said.seq]
    assert (facts_of(memory), facts_of(session), memory.get("home").causes) == ({"home": "Oslo"}, {}, (said.seq,))
    assert len(Beliefs(session).learn(Script()).messages) == 2  # Each namespace learns for itself.
    assert values(beliefs.unlearned(below=True)) == ["pet=cat"]


def test_an_export_with_history_keeps_what_was_learned_and_reverted(quick, tmp_path, clock):
    store, memory = quick
    beliefs, session = Beliefs(memory), Memory(store, "users/alice/s1")
    erased = memory.add_message("erased")
    for sent in ("2019-01-01", "2025-01-01"):
        session.add_message("home=Oslo", timestamp=sent)
        beliefs.learn(literally, below=True)
    memory.add_message("again")
    revert(store, seqs=beliefs.learn(Script([Fact("home", "Mars")])).seqs)
    store.erase(memory.namespace, erased.key)
    assert any("learned from" in note for note in export_file(memory, tmp_path / "state.json").losses)
    for name in ("all.json", "all.md", "all.csv"):
        export_file(memory, tmp_path / name, history=True)
    with EventStore.in_memory(clock=clock) as other:
        for number in range(3):
            Memory(other).put("shifts the seqs", number)
        import_file(other, tmp_path / "all.json", "copy")
        copy = Memory(other, "copy")
        assert values(Beliefs(copy).unlearned(below=True)) == ["again"]
        copy.add_message("home=Paris", timestamp="2022-01-01")
        Beliefs(copy).learn(literally)
        assert facts_of(copy) == {"home": "Oslo"}
    (tmp_path / "bad.json").write_text(
        (tmp_path / "all.json").read_text().replace('"messages": [', '"messages": "x", "y": [')
    )
    with pytest.raises(InvalidInputError, match=r"not valid for memory\.learning"):
        import_file(EventStore.in_memory(), tmp_path / "bad.json")


def test_retention_leaves_the_facts_and_the_backlog_and_no_text_of_the_messages(path, clock):
    with EventStore(path, clock=clock) as store:
        memory = Memory(store)
        beliefs = Beliefs(memory)
        memory.add_message("SAID", conversation="NAMED")
        revert(store, seqs=beliefs.learn(Script(), reason="WHY").seqs, reason="UNDO")
        beliefs.learn(Script([Fact("home", "Oslo")]), conversation="NAMED")
        cutoff = clock.move(days=30)
        memory.add_message("learned")
        beliefs.learn(Script())
        memory.add_message("home=Rome")
        assert files_holding(path, "SAID", "NAMED", "WHY", "UNDO") == ["SAID", "NAMED", "WHY", "UNDO"]
        erase_before(store, cutoff)
        assert files_holding(path, "SAID", "NAMED", "WHY", "UNDO") == []
        assert (facts_of(memory), values(beliefs.unlearned())) == ({"home": "Oslo"}, ["home=Rome"])
        assert beliefs.learn(literally).changes[0].after.value == "Rome"


def test_a_retry_under_an_idempotency_key_finishes_the_first_attempt_and_no_more(store, memory, beliefs):
    for text in ("a=1", "b=2", "c=3"):
        memory.add_message(text)
    options = {"portion_size": 1, "idempotency_key": "night-1"}
    with pytest.raises(ZeroDivisionError):
        beliefs.learn(Script([Fact("a", 1)], [Fact("b", 2)], lambda: 1 / 0), **options)
    memory.add_message("later=4")
    finished = beliefs.learn(literally, **options)
    assert (finished.messages, keys(finished.changes)) == ([1, 2, 3], ["a", "b", "c"])
    assert beliefs.learn(lambda *_: 1 / 0, **options) == finished
    memory.put("k", 1, idempotency_key="taken")
    with pytest.raises(ConflictError, match="taken"):
        beliefs.learn(lambda *_: 1 / 0, idempotency_key="taken")


def test_who_may_not_write_is_refused_before_the_extractor_is_called(store):
    chief = Memory(store, actor="chief")
    chief.add_message("Hi")
    chief.configure(writers=["chief"])
    for memory, error in (Memory(store), NotAWriterError), (chief.at(1), ReadOnlyError):
        with pytest.raises(error):
            Beliefs(memory).learn(lambda *_: 1 / 0)
    for options in ({"portion_size": 0}, {"limit": -1}, {"conversation": ""}, {"idempotency_key": 5}):
        with pytest.raises(InvalidInputError):
            Beliefs(chief).learn(lambda *_: 1 / 0, **options)
    assert Beliefs(chief).learn(Script()).messages == [1]


async def later(*given):
    await asyncio.sleep(0)
    return literally(*given)


@pytest.mark.parametrize("extractor", [later, lambda *given: later(*given)])
def test_an_async_extractor_needs_async_beliefs(quick, extractor):
    store, memory = quick
    memory.add_message("home=Oslo")
    with pytest.raises(InvalidInputError, match="await AsyncBeliefs"):
        Beliefs(memory).learn(extractor)
    with pytest.raises(InvalidInputError, match="use AsyncBeliefs"):
        Beliefs(AsyncMemory(store))
    assert keys(asyncio.run(AsyncBeliefs(AsyncMemory(store, memory.namespace)).learn(extractor)).changes) == ["home"]


def test_the_loop_turns_while_a_plain_extractor_runs_and_a_cancelled_one_writes_nothing(store):
    async def main():
        memory, began, go_on = AsyncMemory(store), asyncio.Event(), threading.Event()
        beliefs, loop = AsyncBeliefs(memory), asyncio.get_running_loop()

        def slow(*given):
            loop.call_soon_threadsafe(began.set)
            assert go_on.wait(PATIENCE_SECONDS)
            return literally(*given)

        said = await memory.add_message("home=Oslo")
        task = asyncio.create_task(beliefs.learn(slow))
        await began.wait()
        task.cancel()
        go_on.set()
        await asyncio.wait([task])
        assert (task.cancelled(), await beliefs.unlearned()) == (True, [said])
        await beliefs.learn(slow)
        assert (await beliefs.confirm("home", [said])).value == "Oslo"

    asyncio.run(main())


def test_async_beliefs_has_every_call_with_the_same_arguments():
    names = [name for name in dir(Beliefs) if not name.startswith("_")]
    assert [name for name in dir(AsyncBeliefs) if not name.startswith("_")] == names
    for name in names:
        ours, theirs = (inspect.signature(getattr(each, name)).parameters.values() for each in (AsyncBeliefs, Beliefs))
        assert [(each.name, each.default) for each in ours] == [(each.name, each.default) for each in theirs]
