"""What claims about one key write: corrections, endings, plans and repeats, however they fall into portions."""

import random
from datetime import timedelta

import pytest

from eventstore import Beliefs, EventStore, Fact, Memory, revert
from support import START, values

REMOVE = (None,)


def day(number):
    return None if number is None else START + timedelta(days=number)


class Chat:
    """Each message comes with its claims about the key "k": a value, and the days on which it begins and ends."""

    def __init__(self, store, clock):
        self.store, self.memory, self._clock, self._facts = store, Memory(store, "u"), clock, {}

    def say(self, *claims, **options):
        self._clock.move(minutes=1)
        said = self.memory.add_message(f"About k: {claims}", **options)
        self._facts[said.seq] = [
            Fact("k", value, [said], "stated", *map(day, days), remove=value is None) for value, *days in claims
        ]
        return said

    def learn(self):
        return Beliefs(self.memory).learn(lambda said, _: [fact for each in said for fact in self._facts[each.seq]])

    def tell(self, *claims, **options):
        said = self.say(*claims, **options)
        self.learn()
        return said

    def on(self, *days):
        """Return the value on each day, where 0 is now."""
        entries = (self.memory.get("k", valid_at=day(number or None)) for number in days)
        return "".join(entry.value if entry else "-" for entry in entries)

    def outdated(self):
        text = self.memory.context(query="About k", conversation="another").text
        return ["outdated" in line for line in text.splitlines() if "About k" in line]


@pytest.fixture
def chat(clock):
    with EventStore.in_memory(clock=clock) as store:
        yield Chat(store, clock)


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(
    ("messages", "expected"),  # on the days 0, 15, 25 and 35
    [
        ([[("a", -10)], [("b", -20)]], "bbbb"),
        ([[("a", -10, 20)], [("b", -20, 20)]], "bb--"),
        ([[("a", -10)], [("b",)], [("c", -20)]], "cccc"),
        ([[("a",)], [("b", -20, 20)]], "bbaa"),
        ([[("a", -10), ("p", 30)], [("b", -20)]], "bbbp"),
        ([[("a",)], [("a", None, 20)]], "aa--"),
        ([[("z",)], [("a",)], [("a", None, 20)], [("a",)]], "aa--"),
        ([[("a", None, 20)], [("a", None, 30)]], "aaa-"),
        ([[("a",), ("p", 30)], [("a", None, 10)]], "a--p"),
        ([[("a",)], [("b", None, 30)], [("b", None, 10)]], "baaa"),
        ([[("a",)], [("b", None, 30)], [("b", -30, 20)]], "bbaa"),
        ([[("a",)], [("a", -99, -1)]], "----"),
        ([[("z", -200)], [("a", -99)], [("a", -99, -1)]], "----"),
        ([[("a", -10)], [("a", -99, -50)]], "aaaa"),
        ([[("a",)], [("b", -99, -50)]], "aaaa"),
        ([[("p", 20)], [REMOVE]], "----"),
        ([[("a",), ("p", 20)], [("a",), REMOVE]], "aaaa"),
        ([[("a",), ("p", 10)], [("p", 30)]], "aaap"),
        ([[("a",), ("p", 20)], [("q", 10)]], "aqqq"),
        ([[("p", 20, 30)], [("q", 10)]], "-qpq"),
        ([[("p", 10, 20)], [("p", 30, 40)]], "-p-p"),
        ([[("a",)], [REMOVE, ("b", -10)]], "bbbb"),
        ([[("a",)], [("b", 20), REMOVE]], "--bb"),
    ],
    ids=str,
)
def test_what_was_said_last_holds(chat, messages, expected, together):
    for claims in messages:
        (chat.say if together else chat.tell)(*claims)
    chat.learn()
    assert chat.on(0, 15, 25, 35) == expected


def test_a_correction_has_its_own_start_outdates_the_first_message_and_can_be_reverted(chat):
    chat.tell(("a", -10), ("p", 30))
    correction = chat.say(("b", -20))
    learned = chat.learn()
    assert (chat.memory.get("k").valid_from, chat.on(-25, -15, -5), learned.not_current) == (day(-20), "-bb", [])
    assert sorted(chat.outdated()) == [False, True]
    assert revert(chat.store, seqs=[correction]).conflicts == []
    assert chat.on(-15, -5, 0, 35) == "-aap"


@pytest.mark.parametrize("end", [-5, 10])
def test_an_old_chat_undoes_no_ending(chat, end):
    chat.tell(("a", -99 if end < 0 else None, end))
    chat.tell(("a",), timestamp=day(-50))
    assert chat.on(-40, 15) == "a-"


def test_an_old_chat_corrects_ends_and_cancels_nothing_newer(chat):
    chat.tell(("a", -10), ("p", 30))
    for claim in (("b", -20), ("b", -5), ("a", -20, 10), ("p", 20), REMOVE):
        chat.tell(claim, timestamp=day(-2))
    assert chat.on(0, 15, 25, 35) == "aaap"


def test_a_value_that_an_old_chat_removes_ends_when_that_was_said(chat):
    chat.say(("a",), timestamp=day(-20))
    chat.say(REMOVE, timestamp=day(-10))
    chat.learn()
    assert (chat.on(-15, -5, 0), sorted(chat.outdated())) == ("a--", [False, True])


@pytest.mark.parametrize("others", [0, 300])
def test_an_extractor_is_given_the_plans(chat, others):
    chat.tell(("p", 20))
    for number in range(others):
        chat.memory.put(f"other {number}", number)
    chat.memory.add_message("The plan p is off")
    Beliefs(chat.memory).learn(lambda _, facts: [Fact(each.key, remove=True) for each in facts if each.value == "p"])
    assert chat.on(25) == "-"


@pytest.fixture(params=["later", "in one portion", "in an old chat", "in an old chat before its start"])
def repeated(request, chat):
    """Two messages that say the same."""
    first = (chat.say if request.param == "in one portion" else chat.tell)(("a", -30))
    sent = {"in an old chat": day(-20), "in an old chat before its start": day(-40)}.get(request.param)
    return first, chat.tell(("a",), timestamp=sent)


def test_erasing_a_fact_finds_the_message_that_repeats_it(chat, repeated):
    cited = chat.store.erase("u", "k", dry_run=True).cited
    assert [seq for first, last in cited for seq in range(first, last + 1)] == [each.seq for each in repeated]
    chat.store.erase("u", "k", cited=True)
    assert chat.memory.entries() == []


@pytest.mark.parametrize("change", [REMOVE, ("b",)])
def test_a_repeat_is_outdated_with_its_fact(chat, repeated, change):
    chat.tell(change)
    assert sorted(chat.outdated()) == [False, True, True]


@pytest.mark.parametrize("first", [0, 1])
def test_a_fact_stays_until_both_its_messages_are_reverted(chat, repeated, first):
    revert(chat.store, seqs=[repeated[first]])
    assert chat.on(0) == "a"
    revert(chat.store, seqs=[repeated[1 - first]])
    assert chat.on(0) == "-"


def test_a_repeat_keeps_the_valid_time_and_how_new_the_fact_is(chat, repeated):
    chat.tell(("b",), timestamp=day(-10))
    assert (chat.on(0), chat.memory.get("k").valid_from) == ("a", day(-30))


def test_repeats_are_no_changes_and_keep_a_fact_fresh(chat, clock):
    chat.memory.put("k", "a", stratum="identity", metadata={"from": "form"})
    clock.move(days=40)
    assert [doubt.why for doubt in Beliefs(chat.memory).review()] == ["stale"]
    for _ in range(4):
        chat.say(("a",))
        learned = chat.learn()
        assert (learned.changes, learned.not_current) == ([], [])
    entry = chat.memory.get("k")
    assert (entry.stratum, entry.metadata, Beliefs(chat.memory).review()) == ("identity", {"from": "form"}, [])


@pytest.mark.parametrize("seed", range(30))
def test_portions_make_no_difference_to_the_present_and_the_future(clock, seed):
    def outcome(chance_of_learning):
        rng, splits = random.Random(seed), random.Random(-seed)
        with EventStore.in_memory(clock=clock) as store:
            chat = Chat(store, clock)
            for _ in range(8):
                start = rng.choice([None, None, -30, -20, 10, 20])
                end = rng.choice([None] * 4 + [each for each in (-10, 20, 30) if each > (start or 0)])
                claim = REMOVE if rng.random() < 0.1 else (rng.choice("abc"), start, end)
                chat.say(claim)
                if splits.random() < chance_of_learning:
                    chat.learn()
                    if claim != REMOVE and (start or 0) <= 0 < (end or 1):
                        assert chat.on(0) == claim[0]
            chat.learn()
            assert values(chat.memory.long_term()) == list(chat.on(0).strip("-"))
            return chat.on(0, 15, 25, 35)

    assert outcome(1) == outcome(0) == outcome(0.5)
