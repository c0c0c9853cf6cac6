import json
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from eventstore import EventStore, InvalidInputError, Memory, check_health, revert
from eventstore.tools.importers import import_file
from eventstore.tools.ingest.message_matching import SegmentMatcher
from eventstore.tools.textio import json_records, records
from support import cli, cli_json, run_command, samples

CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Tromsø"}'}}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "name": "Åse", "content": [{"type": "text", "text": "Weather?\u2028Now"}], "mine": {"a": 1}},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "ok"},
    {"role": "tool", "tool_call_id": "c1", "content": "ok"},
]


def lines(*documents):
    return "".join(json.dumps(document, ensure_ascii=False) + "\n" for document in documents)


def said(text, **fields):
    return {"role": "user", "content": text, **fields}


def contents(store, conversation=None):
    return [entry.value for entry in Memory(store).messages(conversation)]


def conversations(store):
    names = {entry.conversation for entry in Memory(store).messages()}
    return sorted("".join(contents(store, name)) for name in names)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "chat.jsonl"


@pytest.fixture
def load(store, file):
    def load(content, **options):
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return import_file(store, file, **options)

    return load


@pytest.mark.parametrize(
    "content",
    [
        lines(*MESSAGES),
        lines(*MESSAGES).rstrip(),
        lines(MESSAGES),
        lines({"messages": MESSAGES}),
        lines([{"messages": MESSAGES}]),
        lines([MESSAGES]),
        json.dumps(MESSAGES, indent=2),
        "\n\n" + json.dumps({"messages": MESSAGES}, indent="\t") + "\n\n",
        "\ufeff" + lines(*MESSAGES).replace("\n", "  \r\n\r\n"),
        lines(*MESSAGES).replace("\n", "\r"),
        "\ufeff" + lines(*MESSAGES[:2]) + "\ufeff" + lines(*MESSAGES[2:]),
    ],
    ids=range(11),
)
@pytest.mark.parametrize("store", ["memory"], indirect=True)
def test_every_shape_and_way_of_saving_gives_the_same_messages(store, load, content):
    result = load(content)
    assert (result.format, result.added, len(Memory(store).conversations())) == ("chat", 5, 1)
    assert [entry.message for entry in Memory(store).messages()] == MESSAGES
    assert load(lines(*MESSAGES)).added == 0


@pytest.mark.parametrize("timestamp", ["2023-05-08T15:56:00+02:00", "2023-05-08 13:56", 1683554160, 1683554160000.0])
def test_a_messages_conversation_and_time_are_kept(store, load, timestamp):
    result = load(lines(said("hi", conversation=7, timestamp=timestamp)), actor="me", reason="moving in")
    [entry] = Memory(store).messages()
    assert (entry.conversation, entry.valid_from) == ("7", datetime(2023, 5, 8, 13, 56, tzinfo=UTC))
    assert (entry.message, entry.actor, entry.reason, entry.run) == (said("hi"), "me", "moving in", result.run)


def test_a_conversation_a_line_with_fields_of_its_own(store, load):
    result = load(lines({"id": "a", "messages": [said("1")], "tools": []}, *[{"messages": [said("2")]}] * 3))
    assert (result.added, result.notes) == (4, ["Left out these fields of the conversations: tools."])
    assert contents(store, "a") == ["1"]
    assert len({entry.conversation for entry in Memory(store).messages()}) == 4
    assert load(lines(*[{"messages": [said("2")]}] * 4)).added == 1


@pytest.mark.parametrize("fields", [{}, {"conversation": "c"}, {"timestamp": 5}, {"conversation": "c", "timestamp": 5}])
def test_a_file_that_grew_adds_only_its_new_messages_repeats_included(store, load, fields):
    messages = [said(text, **fields) for text in ("ok", "ok", "why", "ok")]
    results = [load(lines(*messages[:count])) for count in (1, 3, 3, 4)]
    assert [(result.added, result.already_present) for result in results] == [(1, 0), (2, 1), (0, 3), (1, 3)]
    assert contents(store) == ["ok", "ok", "why", "ok"]
    assert len({entry.conversation for entry in Memory(store).messages()}) == 1


def test_a_message_with_a_time_is_known_wherever_it_stands(store, load):
    messages = [said(str(number), conversation="c", timestamp=number + 1) for number in range(4)]
    load(lines(messages[0], messages[3]))
    assert load(lines(*messages)).added == 2


def test_different_conversations_that_open_alike_both_go_in_whole(store, load):
    for question in ("first", "second"):
        assert load(lines(MESSAGES[0], said(question))).added == 2
    assert contents(store) == ["Be brief.", "first", "Be brief.", "second"]


@pytest.mark.parametrize(
    "files",
    [
        ["s", "sa", "sb"],
        ["h", "ha", "ha h", "ha hb"],
        ["a", "ab", "a ab"],
        ["abc", "ab", "abc"],
        ["h hab", "ha habc"],
    ],
    ids=str,
)
def test_unnamed_conversations_are_neither_merged_nor_doubled(store, load, files):
    for file in files:
        load(lines(*([said(letter) for letter in word] for word in file.split())))
    assert conversations(store) == (["sa", "sb"] if files[0] == "s" else sorted(files[-1].split()))


@pytest.mark.parametrize("seed", range(2))
def test_a_file_that_keeps_growing_is_always_stored_exactly(store, load, seed, request):
    rng, words = random.Random(f"{request.node.name} {seed}"), []  # Each backend gets other files.
    for _ in range(25):
        if not words or rng.random() < 0.3:
            words.insert(rng.randint(0, len(words)), "")
        words = [word + rng.choice("ab") if not word or rng.random() < 0.4 else word for word in words]
        load(lines(*([said(letter) for letter in word] for word in words)))
        assert conversations(store) == sorted(words)


def test_imported_messages_are_recognised_by_their_documented_keys_and_their_content(store, load):
    piece = "0123456789abcdef"
    for position, text in enumerate("ab", 1):
        Memory(store).add_message(text, conversation=f"chat-{piece}", idempotency_key=f"import:{piece}:{position}")
    assert load(lines(*map(said, "abc"))).added == 1
    assert [event.idempotency_key for event in store.read(2)] == [f"import:{piece}:3"]
    assert contents(store, f"chat-{piece}") == ["a", "b", "c"]


def test_a_named_conversation_that_was_edited_adds_only_what_differs(store, load):
    versions = ["abcd", "abcX", "abcX", "abcXY", "abcXZ", "abcd", "abcXZ", "ab", "abcde"]
    added = [load(lines(*map(said, version)), conversation="c").added for version in versions]
    assert (added, "".join(contents(store, "c"))) == ([4, 1, 0, 1, 1, 0, 0, 0, 1], "abcdXYZe")
    first, branch = (event.idempotency_key.split(":") for event in store.read(3, 5))
    assert branch[2:] == ["4", first[1]]


def test_a_conversation_can_go_on_under_the_name_that_it_was_given(store, load):
    load(lines(*map(said, "ab")))
    load(lines(*map(said, "abc")), conversation=Memory(store).messages()[0].conversation)
    assert conversations(store) == ["abc"]


def test_an_import_that_is_overtaken_by_one_of_the_grown_file_doubles_nothing(store, load, tmp_path, monkeypatch):
    (tmp_path / "grown").write_text(lines(*map(said, "abc")))
    match = SegmentMatcher

    def match_and_be_overtaken(*arguments):
        monkeypatch.undo()
        matches = match(*arguments)
        import_file(store, tmp_path / "grown")
        return matches

    monkeypatch.setattr("eventstore.tools.ingest.messages.SegmentMatcher", match_and_be_overtaken)
    assert (load(lines(*map(said, "ab"))).added, conversations(store)) == (0, ["abc"])


def test_a_note_tells_of_a_time_that_was_not_read_as_one(store, load):
    messages = said("a", created_at="2020-01-01"), said("b", Timestamp=5), said("c", timestamp=5, date="x")
    assert load(lines(*messages)).notes == [
        "Kept these fields, but took no time from them, since only 'timestamp' gives one: Timestamp, created_at."
    ]


def test_a_conversations_own_timestamp_is_not_its_messages(store, load):
    for timestamp, texts in ((1, "ab"), (2, "abc")):
        result = load(lines({"id": "x", "timestamp": timestamp, "messages": list(map(said, texts))}))
    assert contents(store) == ["a", "b", "c"]
    assert result.notes == ["Kept these fields of the conversations as their messages' metadata: timestamp."]


def test_a_later_part_of_a_conversation_may_repeat_earlier_words(store, load):
    for part in (["hi", "ok"], ["ok", "bye"], ["hi", "again"], ["ok", "bye"]):
        load(lines(*map(said, part)), conversation="c")
    assert contents(store, "c") == ["hi", "ok", "ok", "bye", "hi", "again"]


@pytest.mark.parametrize("name", [None, "c"])
def test_a_continuation_that_was_reverted_can_be_imported_again(store, load, name):
    load(lines(*map(said, "ab")), conversation=name)
    for text in ("abcd", "abcd", "abX", "abcde"):
        result = load(lines(*map(said, text)), conversation=name)
        assert (conversations(store), load(lines(*map(said, text)), conversation=name).added) == ([text], 0)
        revert(store, runs=[result.run])
        assert conversations(store) == ["ab"]


def test_a_deleted_message_stays_deleted_and_another_namespace_gets_its_own(store, load):
    load(lines(*MESSAGES))
    Memory(store).delete(Memory(store).messages()[0].key)
    assert (load(lines(*MESSAGES)).added, load(lines(*MESSAGES), namespace="other").added) == (0, 5)


def test_batches_are_bounded_and_an_import_that_was_stopped_goes_on(store, load):
    def stop(done, total):
        raise KeyboardInterrupt

    content = lines(*(said(str(number)) for number in range(2100)), *(said(letter * 3_000_000) for letter in "abc"))
    with pytest.raises(KeyboardInterrupt):
        load(content, progress=stop)
    assert load(content).added == 1103
    assert [event.seq for event in store.read() if event.ends_batch] == [1000, 2000, 2102, 2103]
    assert contents(store)[:2100] == [str(number) for number in range(2100)]


def test_imports_that_run_at_once_add_each_message_once(store, file):
    file.write_text(lines(*(said(str(number)) for number in range(2500))))
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: import_file(store, file), range(3)))
    assert sum(result.added for result in results) == 2500
    assert contents(store) == [str(number) for number in range(2500)]


GOOD = lines(said("fine"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no messages"),
        ("[]", "holds no messages"),
        ("role,content\nuser,hi\n", "neither JSON nor a table .* begins 'role,content'"),
        (GOOD + '\n{"role": "user", "content": "cut', "Line 3, column 29 is not valid JSON: Unterminated string"),
        (GOOD + '{"role": "user"\n' + GOOD, "Line 2, column 16 is not valid JSON: it ends too soon"),
        (GOOD + GOOD.strip() + "," + GOOD, "Line 2, column 36 is not valid JSON: Expecting value"),
        ('\n[\n{"role": "user", "content": "a"},\n{"role": }\n]', "Line 4, column 10"),
        (GOOD + '{"role": "user", "content": "a", "content": "b"}', "line 2 .* field 'content' twice"),
        (GOOD + "[" * 100_000, "line 2 is nested too deep"),
        ('{"role": "user"\n' + GOOD, "Line 1, column 16"),
        (GOOD + '{"role": "user", "content": "", "n": 1e999}', "1e999 is too large"),
        (GOOD + "5", "Line 2: A message must be an object"),
        (GOOD + lines({"Role": "user"}), "Line 2: A message needs a 'role'.* This has 'Role'"),
        (GOOD + lines({"role": 1, "content": ""}), "Line 2: The role must be a str"),
        (GOOD + lines({"role": "user", "text": "hi"}), "Line 2: The message has no 'content'"),
        (GOOD + lines({"messages": [said("a"), said(5)]}), "Line 2, message 2: The 'content' must be text"),
        (GOOD + lines({"messages": "none"}), "Line 2: Its 'messages' must be an array"),
        (
            json.dumps([said("a"), said("b", timestamp="01/02/2024")], indent=1),
            "Line 6, item 2: '01/02/2024' is not a time",
        ),
        (GOOD + lines(said("a", timestamp=1e30)), "Line 2: The timestamp"),
        (GOOD + lines(said("a", conversation=[1])), "Line 2: The conversation must be a str"),
        (GOOD + '{"role": "user", "content": "\\ud83d"}', r"Line 2: Cannot store message\['content'\].*surrogate"),
        (GOOD + lines(said("a" * (16 << 20))), "Line 2: .*16 MiB"),
        (lines(said("é")).encode("utf-16"), "not UTF-8"),
        (lines(said("é")).encode("cp1252"), "not UTF-8"),
    ],
    ids=range(24),
)
@pytest.mark.parametrize("store", ["memory"], indirect=True)
def test_a_bad_file_is_refused_with_its_place_and_nothing_is_written(store, load, content, message):
    with pytest.raises(InvalidInputError, match=message):
        load(content)
    assert store.head.seq == 0


@pytest.mark.parametrize("indent", [None, 1])
def test_a_document_past_the_limit_is_refused(load, monkeypatch, indent):
    monkeypatch.setattr(records, "MAX_RECORD_CHARACTERS", 100)
    monkeypatch.setattr(json_records, "WINDOW_CHARACTERS", 5)
    with pytest.raises(InvalidInputError, match="over 100 characters"):
        load(json.dumps({"messages": MESSAGES}, indent=indent))


def test_bad_messages_can_be_skipped_and_are_listed(store, load):
    content = '{"role": "us\n' + lines(said("a"), {"messages": [said(5), said("b")]}, [said("c"), None])
    result = load(content, skip_bad=True)
    assert (contents(store), result.skipped) == (["a", "b", "c"], 3)
    assert [fault[:17] for fault in result.faults] == ["Line 1, column 10", "Line 3, message 1", "Line 4, item 2: A"]
    assert load(content, skip_bad=True).added == 0


def test_one_name_cannot_be_given_to_several_conversations(load):
    with pytest.raises(InvalidInputError, match="2 unnamed"):
        load(lines(MESSAGES, MESSAGES), conversation="c")


def test_the_command_reports_what_it_did_and_reads_a_pipe(path, file):
    file.write_text(lines({"messages": MESSAGES, "tools": []}))
    assert cli("import", path, file, "-n", "a", "--run", "r1").stdout.splitlines() == [
        "Added 5 messages to a, as run r1.",
        "Left out these fields of the conversations: tools.",
    ]
    piped = run_command("import", path, "-", "-n", "a", input=lines(*MESSAGES))
    assert piped.stdout == "Nothing to add: a has the file's 5 messages already.\n"


def test_real_conversations_import_replay_and_verify(path):
    files = sorted(samples("conversations").glob("*.jsonl"))
    assert files
    total = 0
    for file in files:
        originals = [json.loads(line) for line in file.read_text().splitlines()]
        added = [cli_json("import", path, file, "-n", file.stem)[0]["added"] for _ in range(2)]
        assert added == [len(originals), 0]
        with EventStore(path) as store:
            memory = Memory(store, file.stem)
            entries = memory.messages()
            assert originals == [
                entry.message | {"conversation": entry.conversation, "timestamp": entry.valid_from.isoformat()}
                for entry in entries
            ]
            for count in range(0, len(originals) + 1, 61):
                assert memory.at(total + count).entries() == entries[:count]
        assert len(cli_json("replay", path, "--at", total + 100)) == total + 100
        total += len(originals)
    report = check_health(path)
    assert (report.ok, report.healthy) == (True, total)
