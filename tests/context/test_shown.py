"""`shown`: a receipt gives back the prompt as it was, and holds nothing that outlives an erasure."""

import json
import random

import msgspec
import pytest
from blake3 import blake3

from eventstore import EventStore, InvalidInputError, Memory, NotFoundError, revert, why
from eventstore.projections.context.shown import rebuild_shown
from eventstore.store import log_of
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from support import seqs

PADDING = "We went over the list. " * 30


@pytest.fixture
def context(store):
    """One with every feature of the layout."""
    team, user = Memory(store, "team"), Memory(store, "users/ada")
    team.put("rule", "No refunds\nEver", kind="anchor")
    said = user.add_message("I live in Paris", author="Ada L", conversation="old", timestamp="2025-03-31T19:30-07:00")
    user.put("home", "Paris", causes=[said])
    user.put("home", {"city": "Oslo", "since": 2025}, grade="guess")
    user.put("notes", f"{PADDING}The locker code is 7315. {PADDING}")
    user.add_message([{"type": "text", "text": "Save it"}, {"type": "image_url"}], conversation="now")
    call = {"id": "c", "function": {"name": "save", "arguments": json.dumps({"text": PADDING * 3})}}
    user.add_message(None, role="assistant", tool_calls=[call], conversation="now")
    user.add_message("Saved", role="tool", tool_call_id="c", conversation="now")
    return user.context(1200, query="Paris locker", conversation="now", include=[team], count_tokens=len)


def test_layout_1_never_changes(store, context):
    """Old receipts are rebuilt by it. A new layout needs a new version, and this one must go on working."""
    user = Memory(store, "users/ada")
    pieces = [
        "anchor",
        "learning",
        {"section": "recalled", "outdated": [[4, False], [0, True]]},
        {"section": "recalled", "cut": {"seq": 5, "spans": [[0, 690, 714]]}},
        "message",
        {"section": "message", "cut": {"seq": 7, "spans": [[3, 0, 12], [3, 2075, 2082]]}},
        "message",
    ]
    receipt = user.record(context)
    assert receipt.causes == (1, 4, 2, 5, 6, 7, 8)
    frozen = msgspec.structs.replace(receipt, data=receipt.data | {"pieces": pieces})
    assert rebuild_shown(log_of(store).view(), frozen).text.splitlines() == [
        "[anchor from team] rule: No refunds",
        "  Ever",
        '[learning from users/ada] home (a guess): {"city": "Oslo", "since": 2025}',
        "[recalled from users/ada] 2025-04-01 02:30 UTC Ada L (user) "
        "(outdated: home has changed, a fact was deleted): I live in Paris",
        "[recalled from users/ada] notes: (cut: entry 5 has 690 earlier characters) ...The locker code is 7315."
        "... (cut: entry 5 has 691 more characters)",
        "[message from users/ada] user: Save it (image_url)",
        '[message from users/ada] assistant: {"tool_calls": [{"id": "c", "function": {"name": "save", "arguments": '
        r'"{\"cut\": \"{\\\"text\\\": \\\"We... (cut: entry 7 has 2,063 characters here) ...'
        r'ist. \\\"}\"}"}}]}',
        '[message from users/ada] tool: Saved {"tool_call_id": "c"}',
    ]


def test_the_prompt_comes_back_as_it_was_whatever_was_written_since(store, context):
    user = Memory(store, "users/ada")
    receipt = user.record(context)
    assert [piece.seq for piece in context.pieces if piece.is_cut or piece.outdated] == [2, 5, 7]
    user.put("home", "Paris")
    user.delete("notes")
    revert(store, seqs=[1, 6])
    user.configure(long_term_capacity=1, language="german")
    shown = Memory(store, "users/ada").shown(receipt)
    assert (shown.text, shown.messages, shown.point) == (context.text, context.messages, context.point)
    assert [piece.entry for piece in shown.pieces] == [piece.entry for piece in context.pieces]
    assert (shown.is_exact, shown.cuts_known, shown.note, shown.receipt) == (True, True, None, receipt.seq)
    assert user.shown(receipt.seq) == shown


@pytest.mark.seeds(6)
def test_random_contexts_come_back_exactly(memory, seed):
    rng, recorded, words = random.Random(seed), [], ["oslo", "tea", "Ünï", "猫", "a\nb", "7315", "\u2028"]

    def text():
        return " ".join(rng.choices(words, k=rng.choice([1, 5, 400])))

    memory.configure(decay=0.1, long_term_capacity=3)
    for _ in range(25):
        said = memory.add_message(text(), conversation=rng.choice("ab"), role=rng.choice(["user", "assistant"]))
        memory.put(rng.choice(words), rng.choice([text(), {"x": [text(), 1.5, b"b", said.time]}]), causes=[said])
        rng.choice([memory.maintain, lambda: memory.delete(rng.choice(words)), lambda: None])()
        options = {"query": rng.choice([None, *words]), "conversation": rng.choice([None, "a"])}
        context = memory.context(rng.randrange(1500), count_tokens=rng.choice([None, len]), **options)
        recorded.append((memory.record(context), context))
    assert any(piece.is_cut for _, context in recorded for piece in context.pieces)
    for receipt, context in recorded:
        shown = memory.shown(receipt)
        assert (shown.text, shown.messages, shown.is_exact) == (context.text, context.messages, True)


def test_a_receipt_holds_no_text(store, context):
    stored = repr(Memory(store, "users/ada").record(context).data)
    assert [word for word in ("home", "Paris", "locker", "team", "Ada", "now", "old") if word in stored] == []


def test_erased_pieces_appear_as_erased_and_an_erased_key_is_not_named(store, context):
    user = Memory(store, "users/ada")
    receipt = user.record(context)
    store.erase("users/ada", "home")
    shown = user.shown(receipt)
    assert shown.pieces[1].text == "[learning] (entry 4 was erased)\n"
    assert [piece.seq for piece in shown.pieces if piece.is_erased] == [4]
    assert "(outdated: a fact has changed)" in shown.pieces[2].text
    assert [piece.text for piece in shown.pieces[3:]] == [piece.text for piece in context.pieces[3:]]
    assert (shown.differences, "home" in repr(shown), shown.cuts_known) == (["erased"], False, True)
    store.erase("users/ada")
    with pytest.raises(NotFoundError, match="was erased"):
        user.shown(receipt)


def test_the_digest_cannot_confirm_a_guess_since_it_depends_on_salts_that_an_erasure_destroys(clock):
    digests = []
    for _ in range(2):
        with EventStore.in_memory(clock=clock) as store:
            memory = Memory(store)
            memory.put("pin", "7315")
            context = memory.context()
            digests.append(memory.record(context).data["digest"])
            store.erase("default", "pin")
            assert memory.record(context).data["digest"] is None
    assert len({*digests, blake3(context.text.encode()).digest()}) == 3


def test_a_sealed_store_keeps_its_digests(path):
    with EventStore(path, secret=b"s" * 32) as store:
        memory = Memory(store)
        memory.put("pin", "7315")
        receipt = memory.record(memory.context())
        store.backup(path.with_name("copy.mem"))
    with EventStore(path.with_name("copy.mem"), secret=b"s" * 32) as copy:
        assert Memory(copy).shown(receipt).is_exact


def test_a_context_that_was_edited_before_it_was_recorded_is_not_called_exact(memory):
    memory.put("a", 1)
    memory.put("b", 2)
    context = memory.context()
    fewer = msgspec.structs.replace(context, pieces=context.pieces[1:])
    assert memory.shown(memory.record(fewer)).is_exact
    edited = msgspec.structs.replace(context, pieces=[msgspec.structs.replace(context.pieces[0], text="other\n")])
    assert memory.shown(memory.record(edited)).differences == ["mismatch"]


def test_a_probes_answer_is_not_stored_and_the_result_says_so(store):
    memory = Memory(store, probes={"token": lambda: "s3cret"})
    memory.put("token", None, probe="token")
    shown = memory.shown(memory.record(memory.context()))
    assert (shown.text, shown.differences) == ("[learning] token: (live: ask the probe token)\n", ["probed"])
    assert memory.shown(memory.record(memory.at(1).context())).is_exact


def test_the_receipt_of_a_search_gives_the_hits_whole(memory):
    memory.put("home", "Oslo")
    shown = memory.shown(memory.record(memory.search("oslo")))
    assert (shown.text, shown.cuts_known) == ("[recalled] home: Oslo\n", False)
    assert "cuts are unknown" in shown.note
    assert memory.shown(memory.record([])).pieces == []


def test_why_gives_the_prompt_behind_an_answer(store, context):
    user = Memory(store, "users/ada")
    receipt = user.record(context)
    answer = user.add_message("It is 7315", role="assistant", causes=[receipt])
    root = why(store, answer)
    assert (root.shown, root.causes[0].shown.text) == (None, context.text)
    with pytest.raises(InvalidInputError, match=f"It cites the receipt {receipt.seq}"):
        user.shown(answer)
    with pytest.raises(InvalidInputError, match="There is no event"):
        user.at(context.point).shown(receipt)


def test_a_receipt_survives_an_export_into_a_log_with_other_seqs(store, context, tmp_path):
    Memory(store, "users/ada").record(context)
    export_file(Memory(store, "users/ada"), tmp_path / "ada.json", history=True)
    with EventStore.in_memory() as other:
        for _ in range(20):
            Memory(other, "unrelated").put("secret key", 1)
        user = Memory(other, "users/ada")
        import_file(other, tmp_path / "ada.json", namespace="users/ada")
        shown = user.shown(other.head.seq)
    assert shown.pieces[0].text == "[anchor] (erased, or not exported)\n"
    assert [piece.text for piece in shown.pieces[1:]] == [piece.text for piece in context.pieces[1:]]
    assert (min(seqs(shown.pieces[1:])), shown.is_exact) == (21, False)


@pytest.mark.parametrize(
    "damage", [{"pieces": []}, {"pieces": [7]}, {"pieces": [{"section": "x", "outdated": [[99, True]]}]}]
)
def test_an_import_refuses_a_receipt_whose_pieces_are_wrong(memory, tmp_path, damage):
    memory.put("a", 1)
    memory.record(memory.context())
    export_file(memory, file := tmp_path / "a.json", history=True)
    records = json.loads(file.read_text())
    records[-1]["data"] |= damage
    file.write_text(json.dumps(records))
    with EventStore.in_memory() as other, pytest.raises(InvalidInputError, match="piece"):
        import_file(other, file)
