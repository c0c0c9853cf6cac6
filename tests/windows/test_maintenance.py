import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from eventstore import InvalidInputError, Memory
from eventstore.projections.windows.summariser import MAX_SUMMARY_CHARACTERS, summarise
from support import drop_caches, keys, samples, seqs, values

G = 0.618033988749895


def say(memory, *texts, **fields):
    return [memory.add_message(text, **fields) for text in texts]


def fade(memory):
    """Decay twice, so that the next maintenance folds."""
    assert memory.maintain().summaries == memory.maintain().summaries == []


def test_only_short_term_memory_decays_and_never_below_a_hundredth(memory):
    memory.put("note", 1, kind="context")
    memory.put("fact", 1)
    memory.maintain()
    assert [score.relevance for score in memory.scores().values()] == [G, 1]
    memory.configure(decay=0.1)
    memory.maintain()
    assert memory.scores()["note"].relevance == G * 0.1
    memory.maintain()
    assert memory.scores()["note"].relevance == 0.01
    assert memory.at(3).scores()["note"].relevance == G


def test_faded_messages_are_folded_into_a_summary_that_cites_them(store):
    memory, calls = Memory(store, causes=[Memory(store, "elsewhere").put("k", 1)]), []
    old = say(memory, "a", "b", "c")
    fade(memory)
    [new] = say(memory, "d")
    [summary] = memory.maintain(lambda entries: calls.append(entries) or "abc").summaries
    assert (summary.kind, summary.value, summary.key) == ("summary", "abc", f"summary/{summary.seq:012}")
    assert (summary.sources, summary.causes) == ((2, 3, 4), (2, 3, 4, 1))
    drop_caches(store)
    assert memory.short_term() == [new, summary]
    assert (memory.messages(), calls) == ([*old, new], [old])
    assert [(gone.why, gone.cause) for gone in memory.departures(old[0].key)] == [("summarised", summary.seq)]
    assert memory.at(new.seq).short_term() == [*old, new]


def test_two_faded_messages_wait_for_a_third_and_each_conversation_gets_its_own_summary(memory):
    say(memory, "a", "b", conversation="one")
    fade(memory)
    say(memory, "c", conversation="two")
    fade(memory)
    summaries = memory.maintain(lambda entries: "".join(values(entries))).summaries
    assert [(summary.conversation, summary.value) for summary in summaries] == [("one", "ab"), ("two", "c")]


def test_a_tool_call_is_folded_only_with_its_result(memory):
    plain = say(memory, "a", "b", "c")
    call = memory.add_message(None, role="assistant", tool_calls=[{"id": "1"}])
    fade(memory)
    result = memory.add_message("42", role="tool", tool_call_id="1")
    assert list(memory.maintain().summaries[0].sources) == seqs(plain)
    assert memory.short_term()[:2] == [call, result]


def test_a_call_is_not_folded_while_its_result_is_awaited(memory):
    memory.configure(decay=0.1)
    say(memory, "a", "b", "c")
    call = memory.add_message(None, role="assistant", tool_calls=[{"id": "1"}])
    assert call.seq not in memory.maintain().summaries[0].sources


def test_messages_that_were_evicted_before_they_faded_are_summarised_too(memory):
    memory.configure(short_term_capacity=4)
    said = say(memory, *"abcdefghij")
    memory.delete(said[1].key)
    memory.touch(said[2].key)
    assert values(memory.maintain(lambda entries: "".join(values(entries))).summaries) == ["adefg"]
    assert memory.maintain().summaries == []


def test_a_promoted_entry_stays_promoted_when_it_is_corrected(memory):
    memory.configure(promote_after_touches=1)
    memory.put("note", 1, kind="context")
    memory.touch("note")
    memory.maintain()
    assert [memory.put("note", 2, kind="context")] == memory.long_term()
    assert [memory.put("note", 3, kind="context", ttl=5)] == memory.short_term()


def test_the_default_summary_prefers_people_to_tools(memory):
    said = say(
        memory, *(f'{{"id": "a8f{n}", "status": 20{n}, "sku": "X{n}", "rows": 1{n}}}' for n in range(40)), role="tool"
    )
    assert "I am vegan" in summarise(said + say(memory, "I am vegan."))


def test_what_keeps_being_touched_is_promoted_unless_it_is_meant_to_expire(memory):
    often, seldom = say(memory, "My allergy is nuts", "ok")
    result = memory.add_message("42", role="tool", tool_call_id="1")
    note = memory.put("note", 1, kind="context")
    memory.put("goal", 1, stratum="working_task")
    memory.put("code", 1, kind="context", ttl=60)
    for key in [often.key, result.key, "note", "goal", "code"] * 3 + [seldom.key] * 2:
        memory.touch(key)
    done = memory.maintain()
    assert done.promoted == memory.long_term() == [often, note]
    assert keys(memory.short_term()) == [seldom.key, result.key, "goal", "code"]
    assert memory.scores()[often.key].score == pytest.approx(G * 1.3)
    assert [(gone.left, gone.why, gone.cause) for gone in memory.departures("note")] == [
        ("short_term", "promoted", done.seq)
    ]
    memory.delete(often.key)
    assert memory.long_term() == [note]


def test_being_shown_for_being_recent_promotes_nothing(memory):
    [said] = say(memory, "hello")
    for _ in range(5):
        memory.record(memory.context())
    assert (memory.maintain().promoted, memory.scores()[said.key].uses) == ([], 5)


@pytest.mark.parametrize("answer", [None, " ", 5, ZeroDivisionError])
def test_a_summariser_that_fails_leaves_nothing_written(store, memory, answer):
    say(memory, "a", "b", "c")
    fade(memory)
    with pytest.raises(ZeroDivisionError if answer is ZeroDivisionError else InvalidInputError):
        memory.maintain(lambda _: 1 / 0 if answer is ZeroDivisionError else answer)
    assert store.head.seq == 5


def test_others_may_write_while_the_summariser_runs(memory):
    said = say(memory, "a", "b", "secret", "d")
    fade(memory)
    asked = []

    def slow(entries):
        asked.append("".join(values(entries)))
        memory.add_message("meanwhile")
        memory.delete(said[2].key)
        return asked[-1]

    assert values(memory.maintain(slow).summaries) == ["abd"]
    assert asked == ["absecretd", "abd"]


def test_maintenance_from_many_threads_folds_each_message_once(store, memory):
    said = say(memory, "a", "b", "c")
    with ThreadPoolExecutor(6) as pool:
        done = list(pool.map(lambda _: memory.maintain(), range(6)))
    assert [list(summary.sources) for each in done for summary in each.summaries] == [seqs(said)]
    assert len(list(store.read(type="memory.maintenance"))) == 6


def test_the_default_summary_picks_what_is_informative_and_says_it_once(memory):
    chatter = ["Hi there!", "Hello, how are you doing?", "Good, thanks.", "That is great to hear."] * 30
    facts = ["My flight to Lisbon leaves on 14 May at 06:40.", "I am allergic to peanuts.", "我的护照号码是E1234。"]
    said = say(memory, *chatter, facts[0], "Okay. " + facts[1], facts[0], facts[2], author="Ada")
    assert summarise(said).splitlines() == [f"Ada: {fact}" for fact in facts]


@pytest.mark.parametrize(
    "content",
    ["word{n} " * 50_000, "Item {n} is here. " * 3000, "", None, [{"type": "text", "text": "Part {n}"}]],
    ids=lambda content: str(content)[:12],
)
def test_the_default_summary_is_bounded_and_never_empty(memory, content):
    said = say(memory, *(content.replace("{n}", str(n)) if type(content) is str else content for n in range(5)))
    assert 0 < len(summarise(said)) <= MAX_SUMMARY_CHARACTERS


def test_on_real_dialogues_the_default_summary_quotes_more_evidence_than_the_first_sentences_do(memory):
    ours = firsts = 0
    for file in sorted(samples("conversations").glob("*.jsonl")):
        with memory.batch() as batch:
            for message in map(json.loads, file.read_text().splitlines()):
                batch.add_message(message["content"], author=message["name"])
        questions = json.loads(file.with_suffix(".questions.json").read_text())
        evidence = {batch.entries[number].seq for question in questions for number in question["evidence"]}
        for start in range(0, len(batch.entries), 20):
            period = batch.entries[start : start + 20]
            for line in summarise(period).splitlines():
                quote = line.partition(": ")[2].removesuffix("...")
                ours += len(line) * any(quote in entry.value for entry in period if entry.seq in evidence)
            room = MAX_SUMMARY_CHARACTERS
            for entry in period:
                taken = min(room, len(f"{entry.author}: {entry.value}"))
                firsts, room = firsts + taken * (entry.seq in evidence), room - taken
    assert ours > 1.25 * firsts
