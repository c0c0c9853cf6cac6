import random
from datetime import timedelta

import pytest

from eventstore import EventStore, InvalidInputError, Memory, NewerFormatError, NewEvent, NotFoundError
from eventstore.log.drafts import draft_event
from eventstore.projections.windows.state import WindowFold
from eventstore.store import log_of
from support import START, Clock, keys, note, values

G = 0.618033988749895


def fill(memory, count, prefix="k", **traits):
    with memory.batch() as batch:
        for number in range(count):
            batch.put(f"{prefix}{number}", number, **traits)


def fates(memory, key=None):
    return [(gone.entry.key, gone.left, gone.why, gone.cause) for gone in memory.departures(key)]


def test_the_kind_and_the_stratum_decide_the_window_and_the_score(memory):
    said = memory.add_message("hi")
    for kind in ("summary", "context", "fact", "anchor"):
        memory.put(kind, 1, kind=kind)
    for stratum in ("identity", "preference", "navigation", "working_task"):
        memory.put(stratum, 1, stratum=stratum)
    memory.put("light", 1, weight=0.5)
    assert keys(memory.short_term()) == [said.key, "summary", "context", "navigation", "working_task"]
    assert keys(memory.long_term()) == ["fact", "anchor", "identity", "preference", "light"]
    scores = memory.scores()
    expected = {said.key: G**4, "summary": G**3, "context": G**2, "fact": G, "anchor": 1, "light": G / 2}
    assert {key: scores[key].score for key in expected} == pytest.approx(expected)
    assert memory.get("fact") in memory.long_term()


def test_each_window_holds_256_and_the_oldest_of_equals_leaves_but_can_be_read(memory):
    fill(memory, 300)
    with memory.batch() as batch:
        for number in range(300):
            batch.add_message(str(number))
    assert values(memory.long_term()) == list(range(44, 300))
    assert values(memory.short_term()) == list(map(str, range(44, 300)))
    assert (memory.get("k0").value, len(memory.messages())) == (0, 300)
    assert fates(memory, "k1") == [("k1", "long_term", "evicted", 258)]
    assert values(memory.at(256).long_term()) == list(range(256))


def test_uses_raise_the_score_up_to_ten(memory):
    memory.put("a", 1)
    for uses in range(1, 13):
        memory.touch("a")
        score = memory.scores()["a"]
        assert (score.uses, score.score) == (uses, pytest.approx(G * (1 + 0.1 * min(uses, 10))))
    memory.put("a", 2)
    assert memory.scores()["a"].uses == 12


def test_the_lowest_score_leaves(memory):
    memory.configure(long_term_capacity=3, short_term_capacity=3)
    fill(memory, 3)
    memory.touch("k0")
    memory.put("light", 1, weight=0.1)
    memory.put("new", 1)
    assert keys(memory.long_term()) == ["k0", "k2", "new"]
    memory.put("note", 1, kind="context")
    memory.put("gist", 1, kind="summary")
    memory.add_message("first")
    last = memory.add_message("second")
    assert keys(memory.short_term()) == ["note", "gist", last.key]


def test_a_touch_brings_an_entry_back(memory):
    memory.configure(long_term_capacity=2)
    fill(memory, 3)
    touch = memory.touch("k0")
    assert keys(memory.long_term()) == ["k0", "k2"]
    assert fates(memory) == [("k0", "long_term", "evicted", 4), ("k1", "long_term", "evicted", touch.seq)]
    with pytest.raises(NotFoundError, match="No 'k9' in namespace 'users/alice'"):
        memory.touch("k9")


def test_anchors_never_leave_and_never_block_a_write(memory):
    memory.configure(long_term_capacity=3)
    fill(memory, 2, "anchor", kind="anchor")
    fill(memory, 5)
    assert keys(memory.long_term()) == ["anchor0", "anchor1", "k4"]
    fill(memory, 5, "anchor", kind="anchor")
    memory.put("fact", 1)
    memory.configure(long_term_capacity=1)
    assert keys(memory.long_term()) == [*(f"anchor{number}" for number in range(5)), "fact"]


def test_facts_keep_a_quarter_of_a_window_that_anchors_fill(memory):
    fill(memory, 256, "anchor", kind="anchor")
    fill(memory, 100)
    assert values(memory.long_term()) == [*range(256), *range(36, 100)]


def test_identity_preferences_and_the_task_outlast_a_flood(memory):
    memory.configure(long_term_capacity=4, short_term_capacity=4)
    memory.put("name", "Ada", stratum="identity")
    memory.put("tone", "brief", stratum="preference")
    memory.put("goal", "book", stratum="working_task", weight=0)
    fill(memory, 9)
    fill(memory, 9, "note", kind="context")
    assert keys(memory.long_term()) == ["name", "tone", "k7", "k8"]
    assert keys(memory.short_term()) == ["goal", "note6", "note7", "note8"]


def test_messages_that_were_shown_often_do_not_push_out_new_ones(memory):
    memory.configure(short_term_capacity=40)
    for turn in range(80):
        memory.add_message(f"q{turn}")
        memory.record(memory.context())
        memory.add_message(f"a{turn}", role="assistant")
    assert memory.short_term()[-10:] == memory.messages(limit=10)


def test_expired_entries_crowd_nothing_out(memory, clock):
    memory.configure(short_term_capacity=3)
    fill(memory, 3, stratum="navigation")
    clock.move(hours=1)
    said = [memory.add_message(text) for text in "abc"]
    assert memory.short_term() == said
    assert [why for _, _, why, _ in fates(memory)] == ["expired"] * 3


def test_old_history_replays_under_the_settings_of_its_time(memory):
    fill(memory, 5)
    memory.configure(long_term_capacity=2, reason="too noisy")
    memory.configure(long_term_capacity=9)
    memory.put("new", 1)
    assert (len(memory.at(5).long_term()), memory.at(5).settings().long_term_capacity) == (5, 256)
    assert keys(memory.at(6).long_term()) == ["k3", "k4"]
    assert keys(memory.long_term()) == ["k3", "k4", "new"]
    assert fates(memory, "k2") == [("k2", "long_term", "evicted", 6)]


def test_versions_that_take_turns_by_valid_time_each_show_in_their_time(memory, clock):
    memory.put("home", "Paris", kind="anchor")
    memory.put("home", "hotel", kind="context", valid_until="2026-03-02")
    memory.put("home", "Oslo", valid_from="2026-03-05")
    memory.put("home", "Lyon", valid_from="2020-01-01", valid_until="2021-01-01")
    seen = [(values(memory.short_term()), values(memory.long_term()))]
    for _ in range(2):
        clock.move(days=2)
        seen.append((values(memory.short_term()), values(memory.long_term())))
    assert seen == [([], ["hotel"]), ([], ["Paris"]), ([], ["Oslo"])]
    assert [(gone.entry.value, gone.why, gone.cause, gone.time.day) for gone in memory.departures("home")] == [
        ("Paris", "replaced", 2, 1),
        ("hotel", "ended", None, 2),
        ("Paris", "replaced", 3, 5),
    ]


def test_an_imported_history_takes_one_place_a_key(memory):
    memory.configure(long_term_capacity=2)
    memory.put("other", 1)
    for year in (2020, 2022, 2021, 2019):
        memory.put("home", year, valid_from=f"{year}-01-01")
    assert values(memory.long_term()) == [1, 2022]


@pytest.mark.parametrize("kind", ["fact", "anchor"])
@pytest.mark.parametrize("bound", ["valid_from", "valid_until"])
def test_scheduled_and_renewed_versions_share_their_keys_place(memory, clock, kind, bound):
    memory.configure(long_term_capacity=2)
    memory.put("other", "kept")
    for day in range(1, 9):
        memory.put("price", day, kind=kind, **{bound: START + timedelta(days=day)})
    clock.move(days=5)
    assert values(memory.long_term()) == ["kept", 5 if bound == "valid_from" else 8]


def test_departures_name_a_delete_and_its_time(memory, clock):
    memory.put("a", 1)
    clock.move(minutes=1)
    deletion = memory.delete("a")
    [gone] = memory.departures("a")
    assert (gone.left, gone.why, gone.time, gone.cause) == ("memory", "deleted", deletion.time, deletion.seq)
    assert gone.time > START
    assert memory.at(1).departures("a") == memory.departures("never") == []


def test_windows_hold_one_namespace_and_leave_other_events_out(store, memory):
    memory.put("a", 1)
    Memory(store, "users/alice/pets").put("b", 1)
    Memory(store, "users/alice/pets").configure(long_term_capacity=1)
    store.append([note({"writers": ["x"]}, namespace="users/alice", key=key) for key in ("a", "eventstore.settings")])
    memory.put("c", 1)
    assert keys(memory.long_term()) == ["a", "c"]


@pytest.mark.parametrize(("event_type", "version"), [("memory.touch", 2), ("memory.hologram", 1)])
def test_an_event_of_a_later_release_is_refused_rather_than_misread(store, memory, event_type, version):
    log_of(store).append([draft_event(NewEvent(type=event_type, namespace="users/alice", version=version))])
    with pytest.raises(NewerFormatError, match=f"version {version} of {event_type}"):
        memory.long_term()


@pytest.mark.parametrize(
    ("traits", "problem"),
    [
        ({"kind": "message"}, "add_message"),
        ({"kind": "Fact"}, "Choose from fact, anchor"),
        ({"kind": ["fact"]}, "no kind"),
        ({"stratum": "workingTask"}, "working_task"),
        ({"grade": "sure"}, "guess, stated, confirmed"),
        ({"weight": -1}, "weight"),
        ({"weight": float("nan")}, "weight"),
        ({"weight": True}, "weight"),
        ({"ttl": 0}, "above 0"),
        ({"ttl": float("nan")}, "above 0"),
        ({"ttl": "1h"}, "seconds"),
        ({"kind": "anchor", "ttl": 5}, "never leaves"),
        ({"kind": "anchor", "stratum": "navigation"}, "never leaves"),
        ({"probe": "branch"}, "stores no value"),
    ],
)
def test_bad_traits_are_refused(store, memory, traits, problem):
    with pytest.raises(InvalidInputError, match=problem):
        memory.put("k", 1, **traits)
    with pytest.raises(InvalidInputError, match=problem), memory.batch() as batch:
        batch.put("k", 1, **traits)
    assert store.head.seq == 0


@pytest.mark.parametrize("seed", range(8))
def test_a_window_agrees_with_the_rules_as_the_docs_give_them(memory, seed):
    rng = random.Random(seed)
    capacity = rng.choice([1, 3, 8, 13])
    memory.configure(long_term_capacity=capacity)
    quarter, held, newest = capacity // 4, {}, []

    def rank(key):
        seq, tier, weight, uses, _ = held[key]
        return tier, G * weight * 1.0 * (1 + 0.1 * (10 if key in newest else min(uses, 10))), seq

    def leave(key):
        newest[:] = [other for other in newest if other != key]
        return held.pop(key, [0] * 5)

    def enter(entry, uses):
        newest[:] = [*newest, entry.key][-quarter:] if quarter else []
        tier = ["learning", "preference", "identity"].index(entry.stratum)
        held[entry.key] = [entry.seq, tier, entry.weight, uses, entry.kind == "anchor"]
        facts = [key for key in held if not held[key][4]]
        room = max(capacity - (len(held) - len(facts)), quarter, 1)
        for key in sorted(set(facts) - {entry.key}, key=rank)[: max(0, len(facts) - room)]:
            leave(key)

    for _ in range(150):
        key, action = f"k{rng.randrange(25)}", rng.random()
        if action < 0.55:
            stratum = rng.choice(["learning"] * 8 + ["preference", "identity"])
            kind = "anchor" if rng.random() < 0.05 else "fact"
            enter(memory.put(key, 1, kind=kind, stratum=stratum, weight=rng.choice([1, 1, 0.6, 1.5])), leave(key)[3])
        elif action < 0.6:
            memory.delete(key)
            leave(key)
        elif entry := memory.get(key):
            memory.touch(key)
            if key not in held:
                enter(entry, 0)
            held[key][3] += 1
        assert keys(memory.long_term()) == sorted(held, key=lambda key: held[key][0])


@pytest.mark.parametrize("seed", range(25))
def test_buffering_plain_puts_gives_the_windows_that_applying_each_gives(seed):
    rng, clock = random.Random(seed), Clock()
    with EventStore.in_memory(clock=clock) as store:
        memory, log = Memory(store), log_of(store)
        odd = [{"kind": "anchor"}, {"stratum": "identity"}, {"weight": 0.5}, {"weight": 1.5}, {"weight": 3}]
        odd.append({"kind": "fact", "ttl": 2})
        for step in range(30):
            clock.move(seconds=rng.choice([0, 1]))
            if step % 10 == 0:
                memory.configure(long_term_capacity=rng.choice([1, 3, 4, 8, 13]))
            odd_share, keys = rng.choice([0, 0, 0.05, 1]), rng.choice([20, 10**6, 10**6])
            plain = rng.choice([{}, {"valid_from": "2020-01-01"}, {"metadata": {"a": 1}}])
            with memory.batch() as batch:
                for _ in range(rng.randint(1, 40)):
                    batch.put(f"k{rng.randrange(keys)}", 1, **rng.choice(odd) if rng.random() < odd_share else plain)
            for entry in memory.long_term()[: rng.randint(0, 3)]:
                memory.touch(entry.key)
        fold = WindowFold(view := log.view())
        buffered, one_by_one = fold.initial(), fold.initial()
        for event in store.read():
            fold.apply(buffered, event)
            one_by_one.apply(view, event)
            if event.ends_batch and rng.random() < 0.7:
                assert fold.dump(buffered) == fold.dump(one_by_one)
