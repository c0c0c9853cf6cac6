"""What a keyword search finds, in which order, and what its filters leave out."""

import json
import math
from datetime import timedelta

import pytest

from eventstore import Beliefs, InvalidInputError, Memory, NotFoundError, revert, why
from support import START, drop_caches, note


def found(memory, query, **options):
    return [hit.entry.value for hit in memory.search(query, **options)]


def found_keys(memory, query, **options):
    return sorted(hit.entry.key for hit in memory.search(query, **options))


def say_apart(memory, *texts):
    """Each in a conversation of its own, so that none is another's neighbour."""
    return [memory.add_message(text, conversation=f"c{memory.point.seq}") for text in texts]


def test_a_score_is_bm25_over_the_live_entries(memory):
    memory.put("a", "tea tea tea and much more that was later replaced")
    memory.put("a", "green tea")
    memory.put("b", "tea with more tea")
    memory.put("c", "coffee")
    memory.put("d", "tea")
    memory.delete("d")
    rarity, mean_length = math.log(1 + (3 - 2 + 0.5) / (2 + 0.5)), (3 + 5 + 2) / 3

    def bm25(count, length):
        return rarity * count * 1.9 / (count + 0.9 * (0.6 + 0.4 * length / mean_length))

    hits = memory.search("tea")
    assert [(hit.entry.key, hit.score) for hit in hits] == [
        ("b", pytest.approx(bm25(2, 5))),
        ("a", pytest.approx(bm25(1, 3))),
    ]
    assert hits[0].entry == memory.get("b")


def test_equal_scores_go_newest_first_and_a_limit_takes_the_beginning(memory):
    with memory.batch() as batch:
        for number in range(300):
            batch.put(f"k{number}", "tea" if number % 2 else "tea cake")
    everything = [hit.entry.key for hit in memory.search("tea cake", limit=None)]
    assert everything == [f"k{number}" for number in (*range(298, -1, -2), *range(299, 0, -2))]
    for limit in (0, 1, 45, 299):
        assert [hit.entry.key for hit in memory.search("tea cake", limit)] == everything[:limit]


@pytest.mark.parametrize(
    ("query", "text", "other"),
    [
        ("成语", "今天玩成语接龙游戏", "他成功地学会了英语"),
        ("猫", "我有一只猫", "我有一只狗"),
        ("猫在哪里", "我有一只猫", "我有一只狗"),
        ("しりとり", "昨日みんなでしりとりをしました", "とても寒かったりします"),
        ("끝말잇기", "우리는 어제 끝말잇기를 했다", "말이 끝났다"),
        ("ｶﾞｲﾄﾞ", "旅行のガイドブック", "カイトを飛ばす"),
        ("ข้าวผัด", "ฉันชอบกินข้าวผัดมาก", "อากาศร้อน"),
        ("python", "我用Python写程序", "我用Java写程序"),
        ("cafe", "Café", "cage"),
        ("CAFÉ", "the cafe\u0301 opens", "cage"),
        ("strasse", "Die Straße", "Strand"),
        ("tromso", "Tromsø", "Troms"),
        ("istanbul", "İSTANBUL", "Ankara"),
        ("हिन्दी", "मुझे हिन्दी पसंद है", "हिना नदी"),
        ("painted", "She paints daily", "pain"),
        ("alice", "Alice\u2019s hat", "malice"),
        ("cooperate", "co\u00adoperate", "operate"),
        ("집은 어디", "집에 갑니다", "학교에 갑니다"),
        ("猫は", "猫が好きです", "犬が好きです"),
        ("acme", "Acme™", "acne"),
        ("🎉", "done🎉", "done"),
        ("the who", "The Who played", "Queen played"),
        ("where is the cat", "a cat", "where is the dog"),
    ],
)
def test_a_word_is_found_however_it_is_written(memory, query, text, other):
    memory.put("1", text)
    memory.put("2", other)
    say_apart(memory, text, other)
    assert found(memory, query) == [text, text]


@pytest.mark.parametrize(
    "query", ['"tea', "*tea*", "-tea", "NOT tea", "tea AND cake", "(tea", "x:tea", "tea\0", "^tea$"]
)
def test_stray_marks_and_operators_are_plain_text(memory, query):
    memory.put("drink", "tea")
    memory.put("food", "teacake")
    assert found(memory, query) == ["tea"]


@pytest.mark.parametrize("query", ["", "  ", "?!*", "nowhere"])
def test_a_query_without_a_known_word_finds_nothing(memory, query):
    assert memory.search(query) == []
    memory.put("drink", "tea")
    assert memory.search(query) == []


def test_keys_fields_numbers_authors_and_tool_calls_are_found_but_no_protocol_or_image(memory):
    memory.put("home_town", {"city": "Oslo", "lines": ["first\nsecond"], "zip": 150, "photo": b"bytes"})
    call = {"id": "c7", "type": "function", "function": {"name": "book_flight", "arguments": '{"to": "Lisbon"}'}}
    image = {"type": "image_url", "image_url": {"url": "https://example.com/walrus.png"}}
    said = memory.add_message([{"type": "text", "text": "Look"}, image], author="Bo", tool_calls=[call])
    for query in ("town", "city", "oslo", "second", "150"):
        assert found_keys(memory, query) == ["home_town"]
    for query in ("look", "bo", "flight", "lisbon"):
        assert found_keys(memory, query) == [said.key]
    assert memory.search("bytes walrus user text function c7 content message") == []


def test_the_language_is_a_setting_that_holds_from_then_on(memory):
    memory.put("1", "les chevaux")
    memory.put("2", "les chiens")
    before = memory.at(None)
    memory.configure(language="french")
    assert found(memory, "les cheval") == ["les chevaux"]
    assert (found(before, "cheval"), len(found(before, "les cheval"))) == ([], 2)
    memory.configure(language="none")
    assert (found(memory, "chien"), found(memory, "CHIENS")) == ([], ["les chiens"])
    with pytest.raises(InvalidInputError, match=r"no language 'klingon'.*french"):
        memory.configure(language="klingon")


@pytest.mark.parametrize(
    ("language", "query", "text"),
    [
        ("russian", "красная", "красный дом"),
        ("french", "marié", "mariée"),
        ("french", "mariee", "mariée"),
        ("spanish", "vivir", "vivía"),
    ],
)
def test_endings_are_stemmed_with_and_without_their_accents(memory, language, query, text):
    memory.configure(language=language)
    memory.put("1", text)
    assert found(memory, query) == [text]


@pytest.mark.parametrize("query", ["München", "two", "成语", "ORD123", "refunded", "favorite color", "unfinished"])
def test_a_tools_arguments_are_found_as_what_they_say(memory, query):
    arguments = json.dumps({"city": "München", "q": "one\ntwo 成语"})
    calls = [{"function": {"arguments": each}} for each in (arguments, '{"unfinished', "[" * 5000)]
    used = {"type": "tool_use", "input": {"id": "ORD123", "status": "refunded", "favoriteColor": 1}}
    assert [memory.add_message([used], tool_calls=calls)] == [hit.entry for hit in memory.search(query)]


def test_what_has_expired_counts_in_no_statistic(memory, clock):
    for number in range(20):
        memory.put(f"k{number}", "tea", **({"ttl": 1} if number % 2 else {"valid_until": START + timedelta(seconds=1)}))
    memory.put("1", "green tea")
    memory.put("2", "green coffee")
    clock.now += timedelta(seconds=1)
    assert [hit.score for hit in memory.search("tea coffee")] == [pytest.approx(math.log(2))] * 2


def test_a_key_with_a_long_schedule_is_found_as_it_is_now(memory, clock):
    with memory.batch() as batch:
        for day in range(-200, 200):
            batch.put("on call", f"doctor {day}", valid_from=START + timedelta(days=day))
    clock.now += timedelta(days=7)
    assert found(memory, "doctor") == ["doctor 7"]


def test_neighbours_push_out_no_fact(memory):
    memory.put("allergy", "Allergic to peanuts, carries an EpiPen in her bag at all times")
    for chat in "abcd":
        for text in ("hi", "how can I help?", "peanuts recipe?", "Sure, try satay", "thanks"):
            memory.add_message(text, conversation=chat)
    assert memory.search("peanuts")[4].entry.key == "allergy"


def test_only_what_is_live_is_found(store, memory, clock):
    memory.put("replaced", "tea")
    memory.put("replaced", "water")
    memory.put("deleted", "tea")
    memory.delete("deleted")
    memory.delete(memory.add_message("tea").key)
    memory.put("expires", "tea", ttl=60)
    memory.put("task", "tea", stratum="working_task")
    memory.put("ends", "tea", valid_until=START + timedelta(seconds=60))
    memory.put("coming", "tea", valid_from=START + timedelta(seconds=60))
    store.append([note("tea", namespace=memory.namespace, key="own")])
    before = memory.at(None)
    assert found_keys(memory, "tea") == ["ends", "expires", "task"]
    memory.complete_task()
    clock.now += timedelta(seconds=60)
    assert found_keys(memory, "tea") == ["coming"]
    assert found_keys(before, "tea") == ["ends", "expires", "task"]


def test_a_revert_takes_a_run_out_of_the_hits_and_the_statistics(store, memory):
    memory.put("drink", "green tea")
    gone = say_apart(memory, "tea time", "coffee time")[0]
    before = [(hit.entry.value, hit.score) for hit in memory.search("tea")]
    bad = Memory(store, memory.namespace, run="bad")
    bad.put("drink", "poison")
    bad.delete(gone.key)
    say_apart(bad, "poison tea")
    undone = revert(store, runs=["bad"])
    assert [(hit.entry.value, hit.score) for hit in memory.search("tea poison")] == before
    revert(store, runs=[undone.run])
    assert sorted(found(memory, "tea poison")) == ["poison", "poison tea"]


def test_what_left_its_window_can_still_be_searched(memory):
    memory.configure(short_term_capacity=2, long_term_capacity=2)
    for number in range(8):
        memory.put(f"fact{number}", f"word{number}")
        say_apart(memory, f"word{number}")
    assert "word0" not in [entry.value for entry in (*memory.short_term(), *memory.long_term())]
    assert found(memory, "word0") == ["word0", "word0"]


@pytest.fixture
def filled(memory, clock):
    memory.put("rule", "tea", kind="anchor", stratum="identity", grade="confirmed")
    clock.now += timedelta(days=1)
    memory.put("guess", "tea", grade="guess", valid_from="2020-06-01")
    memory.add_message("tea", conversation="a", timestamp="2021-01-01")
    clock.now += timedelta(days=1)
    memory.add_message("tea", conversation="b")
    return memory


@pytest.mark.parametrize(
    ("filters", "seqs"),
    [
        ({}, [1, 2, 3, 4]),
        ({"kind": "message"}, [3, 4]),
        ({"kind": ["anchor", "fact"]}, [1, 2]),
        ({"kind": []}, []),
        ({"stratum": "learning"}, [2]),
        ({"grade": ("guess", "confirmed")}, [1, 2]),
        ({"conversation": "a"}, [3]),
        ({"since": "2026-03-02"}, [2, 3, 4]),
        ({"until": "2026-03-02"}, [1, 2, 3]),
        ({"since": START, "until": START}, [1]),
        ({"valid_at": "2020-12-31"}, [2]),
        ({"valid_since": "2021-01-01", "valid_at": "2021-12-31"}, [3]),
        ({"kind": "message", "since": "2026-03-03"}, [4]),
    ],
)
def test_filters(filled, filters, seqs):
    assert sorted(hit.seq for hit in filled.search("tea", **filters)) == seqs


def test_a_filter_applies_before_the_limit_and_changes_no_facts_score(memory):
    memory.put("rare", "tea and a good many other words", grade="guess")
    with memory.batch() as batch:
        for number in range(300):
            batch.put(f"k{number}", "tea")
    [hit] = memory.search("tea", 1, grade="guess")
    assert (hit.entry.key, hit.score) == ("rare", memory.search("tea", None)[-1].score)


def test_valid_at_finds_the_version_of_that_time(memory, clock):
    memory.put("home", "lives in Paris", valid_from="2020-01-01")
    memory.put("home", "lives in Oslo", valid_from="2024-01-01")
    clock.now += timedelta(days=1)
    memory.delete("home")
    assert [found(memory, "lives", valid_at=f"{year}-06-01") for year in (2019, 2022, 2025, 2027)] == [
        [],
        ["lives in Paris"],
        ["lives in Oslo"],
        [],
    ]


def test_below_takes_in_whole_segments_only(store):
    for namespace in ("users", "users/alice", "users/alice/work", "users2"):
        Memory(store, namespace).put("drink", "tea")
    users = Memory(store, "users")
    assert [hit.entry.namespace for hit in users.search("tea")] == ["users"]
    hits = users.search("tea", below=True)
    assert [hit.entry.namespace for hit in hits] == ["users/alice/work", "users/alice", "users"]
    Memory(store, "users/alice").delete("drink")
    assert len(users.search("tea", below=True)) == 2
    assert users.at(hits[0].search.point).search("tea", below=True) == hits


def test_a_message_brings_its_neighbours_in_its_own_conversation(memory):
    for text in ("one", "two", "three", "Which colour do you like?"):
        memory.add_message(text, conversation="a")
    memory.add_message("elsewhere", conversation="b")
    memory.delete(memory.add_message("oops", conversation="a").key)
    for text in ("Blue", "five", "six"):
        memory.add_message(text, conversation="a")
    assert found(memory, "colour") == ["Which colour do you like?", "Blue", "three", "five", "two"]


def test_facts_have_no_neighbours_and_messages_gain_nothing_over_them(memory):
    memory.put("1", "unrelated")
    memory.put("2", "tea tea")
    for _ in range(5):
        memory.add_message("I like tea", author="Ann")
    hits = memory.search("tea in March")
    assert hits[0].entry.key == "2"
    assert "unrelated" not in [hit.entry.value for hit in hits]


def test_a_named_author_or_month_comes_first(memory):
    for author, sent in (("Ann Lee", "2023-05-02"), ("Bob", "2023-07-02"), ("Cy", "2024-05-02"), ("Di", "2024-08-02")):
        memory.add_message("Bob and Ann went hiking", author=author, conversation=author, timestamp=sent)
    best = {
        "Where did Ann hike?": "Ann Lee",
        "hiking in July": "Bob",
        "hiking in may 2024": "Cy",
        "hiking 2023-05": "Ann Lee",
        "who may hike": "Di",
    }
    assert {query: memory.search(query)[0].entry.author for query in best} == best


def test_a_probe_is_found_by_its_key_and_asked_only_now(store):
    memory = Memory(store, probes={"git": lambda: "main"})
    memory.put("current branch", None, probe="git")
    assert (found(memory, "branch"), found(memory.at(None), "branch"), found(memory, "main")) == (["main"], [None], [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"query": None}, "query must be a str"),
        ({"query": "\ud800"}, "lone surrogate"),
        ({"limit": -1}, "limit must be 0 or more"),
        ({"kind": "facts"}, "no kind 'facts'"),
        ({"conversation": 7}, "a name or a list"),
        ({"since": "yesterday"}, "is not a time"),
    ],
)
def test_bad_arguments_are_refused_by_name(memory, arguments, message):
    with pytest.raises(InvalidInputError, match=message):
        memory.search(**{"query": "tea"} | arguments)


def test_a_receipt_names_the_hits_and_lets_an_auditor_repeat_the_search(store, memory, clock):
    memory.put("drink", "green tea")
    memory.put("snack", "tea cake")
    memory.put("expired by the search", "tea", ttl=1)
    clock.now += timedelta(seconds=1)
    hits = memory.search("secretly green tea", 5, kind="fact", until="2026-03-01")
    assert store.head.seq == 3
    receipt = memory.record(hits)
    decision = memory.put("order", "green tea", causes=[receipt])
    clock.now += timedelta(hours=1)
    drop_caches(store)

    [stored] = store.read(type="memory.receipt")
    assert (stored.causes, stored.data["of"], stored.data["shown"]) == ((1, 2), "search", 2)
    assert "secretly" not in repr(stored)
    again = memory.at(stored.data["point"]).search("secretly green tea", **stored.data["options"])
    assert [(hit.seq, hit.score) for hit in again] == [(hit.seq, hit.score) for hit in hits]
    assert memory.scores()["drink"].uses == 1
    assert [cause.event.seq for cause in why(store, decision.seq).causes[0].causes] == [1, 2]


def test_a_receipt_takes_some_of_one_searchs_hits_or_none(store, memory):
    memory.put("drink", "green tea")
    memory.put("snack", "tea cake")
    assert memory.record(memory.search("tea")[:1]).causes == (2,)
    assert memory.record([]).data == {"of": "search", "shown": 0}
    nothing = memory.record(memory.search("nothing")).data
    assert (nothing["shown"], nothing["point"]["seq"]) == (0, 4)
    alike = memory.record(memory.similar("drink", 1)).data
    assert (alike["of"], alike["seq"], alike["options"]) == ("similar", 1, {"limit": 1})
    with pytest.raises(InvalidInputError, match="several searches"):
        memory.record(memory.search("green") + memory.search("cake"))
    with pytest.raises(InvalidInputError, match="another store"):
        Memory(store.in_memory()).record(memory.search("tea"))


def test_similar_gives_candidates_that_merge_takes(memory):
    memory.put("drink", "Alice likes green tea")
    memory.put("beverage", "Alice likes green tea")
    memory.put("morning", "She drinks tea at nine")
    memory.put("home", "Oslo")
    memory.put("tea", None, probe="kettle")
    memory.add_message("Alice likes green tea")
    same, near = memory.similar("drink")
    assert (same.entry.key, same.score, near.entry.key) == ("beverage", 1.0, "morning")
    assert 0 < near.score < 0.3
    assert [hit.entry for hit in memory.similar("drink", 1)] == [same.entry]
    Beliefs(memory).merge(["drink", same.entry.key], "drink", "Alice likes green tea")
    assert [hit.entry.key for hit in memory.similar("drink")] == ["morning"]
    with pytest.raises(NotFoundError):
        memory.similar("beverage")


def chatter(memory, count):
    with memory.batch() as batch:
        for number in range(count):
            batch.add_message(f"small talk number {number}", conversation="now")


def test_a_context_with_a_query_recalls_what_is_no_longer_recent(memory):
    memory.add_message("My locker code is 4711", conversation="then", timestamp="2025-01-02")
    chatter(memory, 300)
    assert "4711" not in memory.context(200).text
    context = memory.context(200, query="locker code?", conversation="now")
    assert context.text.startswith("[recalled] 2025-01-02 00:00 UTC user: My locker code is 4711\n[message] user: s")
    assert "4711" in context.messages[0]["content"]
    assert (context.messages[0]["role"], context.messages[-1]["content"]) == ("system", "small talk number 299")
    memory.add_message("My locker code is now 1234")
    assert memory.at(context.point).context(200, query="locker code?", conversation="now") == context


@pytest.mark.parametrize("budget", [0, 10, 40, 90, 300, 5000])
def test_a_context_shows_no_hit_twice_and_keeps_its_budget_and_its_talk(memory, budget):
    memory.put("rule", "talk softly", kind="anchor")
    memory.put("topic", "small talk")
    memory.add_message("talk " * 400)
    chatter(memory, 30)
    context = memory.context(budget, query="small talk 12 28")
    seqs = [piece.seq for piece in context.pieces]
    talk = [piece.seq for piece in context.pieces if piece.section == "message"]
    assert len(seqs) == len(set(seqs))
    assert context.tokens <= budget
    assert talk == list(range(34 - len(talk), 34))
    assert sorted(seqs + context.left_out) == list(range(1, 34))
    assert len(talk) == 31 or budget < 5000
