import json

import pytest

from api_rules import APIS, check_request
from eventstore import EventStore, InvalidInputError, Memory, revert
from eventstore.tools.importers import import_file
from import_samples import (
    CHATGPT,
    CLAUDE,
    CLAUDE_CODE,
    ROOT,
    call,
    claude_message,
    json_lines,
    line,
    load,
    result,
    text,
    zipped,
)
from support import values

SESSION = [
    "Read both.",
    [text("Reading."), call("t1"), call("t2")],
    [result("t1", "rye")],
    [result("t2", "spelt")],
    "Both read.",
    "Keep them.",
    "Kept.",
]


def assert_sent(store, *words):
    for api in APIS:
        check_request(api, request := Memory(store).context().for_api(api))
        assert all(word in json.dumps(request) for word in words)


@pytest.mark.parametrize(
    "content", [[CLAUDE], CLAUDE, {"conversations": [CLAUDE]}, zipped({"conversations.json": [CLAUDE]})], ids=range(4)
)
def test_an_export_gives_the_chosen_branch_with_calls_and_results(store, tmp_path, content):
    outcome = load(store, tmp_path, content)
    messages = Memory(store).messages("c1")
    found = [result("b-1", "Rye\nhttps://rye.example/\nBake at 230.")]
    assert (outcome.format, values(messages)) == ("claude", ["How hot?", [call("b-1", "web")], found, "230."])
    assert [(each.role, each.valid_from.minute) for each in messages[::3]] == [("user", 0), ("assistant", 2)]
    assert messages[0].metadata == {"title": "Bread"}
    assert outcome.notes == [
        "Left out 1 message on branches that were not chosen.",
        "Left out the model's reasoning in 1 message.",
    ]
    assert_sent(store, "Bake at 230.", "oven.txt")


def test_an_export_names_its_current_message_and_may_grow(store, tmp_path):
    assert load(store, tmp_path, [CLAUDE | {"current_leaf_message_uuid": "old"}]).added == 2
    assert values(Memory(store).messages()) == ["How hot?", "No idea."]
    assert [load(store, tmp_path, [CLAUDE]).added for _ in range(2)] == [3, 0]


def test_an_edited_first_message_starts_a_branch(store, tmp_path):
    edited = claude_message("e", ROOT, "human", 9, text("How long?"))
    load(store, tmp_path, [CLAUDE | {"chat_messages": [*CLAUDE["chat_messages"], edited]}])
    assert values(Memory(store).messages()) == ["How long?"]


def test_an_old_export_has_only_text_and_no_parents(store, tmp_path):
    pasted = [{"file_name": "a.txt", "extracted_content": "Flour \ud83d"}]
    messages = [{"sender": "human", "text": "See", "attachments": pasted}, {"sender": "assistant", "text": "Seen"}]
    outcome = load(store, tmp_path, [{"uuid": "e", "chat_messages": []}, {"uuid": "c", "chat_messages": messages}])
    assert values(Memory(store).messages()) == ["a.txt:\nFlour \ufffd\n\nSee", "Seen"]
    assert outcome.notes == ["Left out 1 conversation without messages."]


def test_a_transcript_gives_what_was_said_on_the_last_branch(store, tmp_path):
    outcome = load(store, tmp_path, json_lines(CLAUDE_CODE))
    assert (outcome.format, values(Memory(store).messages("s1"))) == ("claude-code", SESSION)
    assert outcome.notes == [
        "Left out 1 message of subagents.",
        "Left out 1 message on branches that were not chosen.",
        "Left out 2 messages that Claude Code wrote itself.",
        "Left out 1 message with the model's reasoning.",
        "Left out 1 message with the summary of a compaction.",
    ]
    assert_sent(store, "rye", "spelt", "Kept.")
    assert Memory(store).search("spelt")[0].entry.value == SESSION[3]


@pytest.mark.parametrize("cut", range(4, 13))
def test_a_transcript_that_grew_adds_each_block_once(tmp_path, cut):
    def blocks(contents):
        return sorted(str(block) for each in contents for block in ([text(each)] if type(each) is str else each))

    with EventStore.in_memory() as store:
        load(store, tmp_path, json_lines(CLAUDE_CODE[:cut]))
        load(store, tmp_path, json_lines(CLAUDE_CODE))
        assert load(store, tmp_path, json_lines(CLAUDE_CODE)).added == 0
        assert blocks(values(Memory(store).messages())) == blocks(SESSION)
        assert_sent(store, "rye", "spelt")


def test_a_reverted_transcript_comes_back_and_a_deleted_message_does_not(store, tmp_path):
    revert(store, runs=[load(store, tmp_path, json_lines(CLAUDE_CODE)).run])
    assert load(store, tmp_path, json_lines(CLAUDE_CODE)).added == len(SESSION)
    Memory(store).delete(Memory(store).messages()[1].key)
    assert load(store, tmp_path, json_lines(CLAUDE_CODE)).added == 0


def test_broken_links_queued_prompts_and_commands(store, tmp_path):
    lines = [
        line("a", None, "user", "<command-message>x</command-message><command-name>/fix</command-name>"),
        line("b", "lost", "assistant", [text("Fixing.")], "r1"),
        line("c", "b", "attachment", attachment={"type": "queued_command", "prompt": "And test."}),
        line("d", "c", "assistant", [text("API Error")], "r2", isApiErrorMessage=True),
        line("e", None, "system", subtype="compact_boundary", logicalParentUuid="f"),
        line("f", "e", "assistant", [text("Done.")], "r3"),
    ]
    load(store, tmp_path, json_lines(lines))
    assert values(Memory(store).messages()) == ["/fix", "Fixing.", "And test.", "Done."]


def test_a_folder_has_several_sessions_and_a_subagent_has_its_own_file(store, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "s1.jsonl").write_text(json_lines(CLAUDE_CODE))
    (project / "s2.jsonl").write_text(json_lines([*CLAUDE_CODE, line("n", "a6", "user", "Again.", sessionId="s2")]))
    import_file(store, project)
    assert values(Memory(store).messages()) == [*SESSION, "Again."]
    load(store, tmp_path, json_lines([CLAUDE_CODE[9]]))
    assert values(Memory(store).messages("s1/agent-x")) == ["Look around."]


def test_a_cut_last_line_is_one_bad_record(store, tmp_path):
    content = json_lines(CLAUDE_CODE)[:-20]
    with pytest.raises(InvalidInputError, match=r"Line 17.*--skip-bad"):
        load(store, tmp_path, content)
    assert load(store, tmp_path, content, skip_bad=True).added == len(SESSION) - 1


def test_an_edited_first_message_without_any_answer_starts_a_branch(store, tmp_path):
    messages = [claude_message(said, ROOT, "human", minute, text(said)) for minute, said in enumerate(["Old", "New"])]
    load(store, tmp_path, [{"uuid": "c", "chat_messages": messages}])
    assert values(Memory(store).messages()) == ["New"]


@pytest.mark.parametrize("pack", [list, lambda export: zipped({"conversations.json": export})], ids=["plain", "zip"])
def test_an_export_may_begin_with_many_empty_conversations(store, tmp_path, pack):
    outcome = load(store, tmp_path, pack([*({"uuid": str(number), "name": ""} for number in range(50)), CLAUDE]))
    assert (outcome.format, outcome.added) == ("claude", 4)
    assert "Left out 50 conversations without messages." in outcome.notes


@pytest.mark.parametrize(
    ("content", "conversation", "kinds", "outputs"),
    [
        ([CLAUDE], "c1", "text call result text", ["Rye\nhttps://rye.example/\nBake at 230."]),
        (json_lines(CLAUDE_CODE), "s1", "text text call call result result text text text", ["rye", "spelt"]),
        ([CHATGPT], CHATGPT["id"], "text call result text", ["12"]),
    ],
    ids=["claude", "claude-code", "chatgpt"],
)
def test_a_transcript_pairs_the_imported_calls_with_their_results(
    store, tmp_path, content, conversation, kinds, outputs
):
    load(store, tmp_path, content)
    messages = Memory(store).transcript(conversation).messages
    parts = [part for message in messages for part in message.parts]
    calls, results = ([part for part in parts if part.kind == kind] for kind in ("call", "result"))
    assert [part.kind for part in parts] == kinds.split()
    assert [(part.call_id, part.text) for part in results] == [
        (part.call_id, output) for part, output in zip(calls, outputs, strict=True)
    ]
    assert (messages[0].speaker, messages[-1].speaker) == ("user", "assistant")
