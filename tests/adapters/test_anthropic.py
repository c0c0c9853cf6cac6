"""Claude's memory tool, against the SDK's own file tool."""

import asyncio
import json
import multiprocessing
import random
import re
from concurrent.futures import ThreadPoolExecutor

import httpx2 as httpx
import pytest
from anthropic import Anthropic
from anthropic.tools import ToolError
from anthropic.tools.memory import BetaLocalFilesystemMemoryTool

from eventstore import EventStore, Memory, NotAWriterError, ReadOnlyError, check_health, erase_before, revert, why
from eventstore.store import log_of
from eventstore.tools.adapters.anthropic import AsyncMemoryTool, MemoryTool
from support import PATIENCE_SECONDS, cli, files_holding, keys, values, writer_lock_held

NOTES, PLAN = "/memories/notes.md", "/memories/trips/plan.md"
NAMES = ["a", "a", "b", "b", "a.md", "a b", ".hidden", "é" * 40]
ODD_NAMES = ["", ".", "..", "x\n", "\u202e", 'q"\\']
PIECES = ["a", "aa", "b", "\n", "\n", "\n\n", "\r\n", "\r", "\u2028", "\x0c", "\x00", "é", " ", "(", "x" * 1024]


def create(path, text="text"):
    return {"command": "create", "path": path, "file_text": text}


def view(path, **fields):
    return {"command": "view", "path": path, **fields}


def replace(path, old, new):
    return {"command": "str_replace", "path": path, "old_str": old, "new_str": new}


def insert(path, line, text):
    return {"command": "insert", "path": path, "insert_line": line, "insert_text": text}


def delete(path):
    return {"command": "delete", "path": path}


def rename(old, new):
    return {"command": "rename", "old_path": old, "new_path": new}


def run(tool, *commands):
    return [tool.call(command) for command in commands][-1]


def outcome(tool, command):
    """A directory's size depends on the file system."""
    try:
        answer = tool.call(command) if command else tool.clear_all_memory()
    except ToolError as error:
        return False, str(error)
    if answer.startswith("Here're"):
        answer = re.sub(r"(?<=items:\n)\S+|^\S+(?=\t.*/$)", "SIZE", answer, flags=re.MULTILINE)
    return True, answer


def files(store, namespace="memories"):
    return {entry.key: entry.value for entry in Memory(store, namespace).entries()}


@pytest.fixture
def tool(store):
    return MemoryTool(store)


def random_command(rng, existing, texts):
    def path():
        if existing and rng.random() < 0.6:
            return rng.choice(existing) + rng.choice(["", "", "", "", "/", "/a", "/b/a", "/.."])
        names = [rng.choice(ODD_NAMES if rng.random() < 0.1 else NAMES) for _ in range(rng.randint(0, 4))]
        return "/".join(["/memories" if rng.random() < 0.97 else "/etc", *names])

    def text(most):
        return "".join(rng.choices(PIECES, k=rng.randint(0, most)))

    view_range = [rng.randint(-3, 6) for _ in range(rng.choice([0, 1, 2, 2, 2, 3]))]
    file, content = rng.choice(sorted(texts.items()) or [(NOTES, "")])
    start = rng.randint(0, len(content))
    choices = {
        20: create(path(), text(12)),
        10: view(path()),
        9: view(file, view_range=view_range),
        8: replace(path(), text(2), text(4)),
        16: replace(file, content[start : start + rng.randint(1, 4)], text(4)),
        15: insert(rng.choice([file, file, path()]), rng.randint(-1, 3), text(4)),
        11: delete(path()),
        18: rename(path(), path()),
        0.3: None,
    }
    return rng.choices(list(choices.values()), list(choices))[0]


@pytest.mark.parametrize("seed", range(4))
def test_random_commands_do_and_say_what_the_sdks_file_tool_does(seed, tmp_path):
    rng, theirs = random.Random(seed), BetaLocalFilesystemMemoryTool(tmp_path)
    succeeded, on_disk, texts = set(), {}, {}
    with EventStore.in_memory() as store:
        ours = MemoryTool(store)
        for _ in range(300):
            head = store.head
            command = random_command(rng, sorted(on_disk), texts)
            ok, answer = outcome(theirs, command)
            assert outcome(ours, command) == (ok, answer), command
            if ok:
                succeeded.add(command and command["command"])
            else:  # A rename into itself leaves theirs with the destination's parents.
                assert store.head == head
                for made in sorted(set(theirs.memory_root.rglob("*")) - set(on_disk.values()), reverse=True):
                    made.rmdir()
            assert sum(event.ends_batch for event in store.read(after=head.seq)) <= 1
            on_disk = {f"/{each.relative_to(tmp_path)}": each for each in theirs.memory_root.rglob("*")}
            stored = files(store)
            directories = {key[:end] for key in stored for end in range(10, len(key)) if key[end] == "/"}
            assert directories == {key for key, each in on_disk.items() if each.is_dir()}, command
            texts = {key: each.read_bytes().decode() for key, each in on_disk.items() if each.is_file()}
            assert {key: text for key, text in stored.items() if text is not None} == texts, command
    assert len(succeeded - {None}) == 6


def test_sizes_and_the_limit_on_lines_are_those_of_the_sdks_file_tool(tmp_path):
    with EventStore.in_memory() as store:
        ours, theirs = MemoryTool(store), BetaLocalFilesystemMemoryTool(tmp_path)
        sizes = [0, 1, 1023, 1024, 1025, 999_998, 999_999, 2**20 - 1, 2**20, 3 * 2**19]
        commands = [create(f"/memories/{size}", "\n" * size) for size in sizes]
        commands += [view("/memories"), view("/memories/999998", view_range=[999_999, -1]), view("/memories/999999")]
        assert [outcome(ours, each) for each in commands] == [outcome(theirs, each) for each in commands]


def test_the_sdks_tool_runner_drives_it(store):
    inputs, requests = [create(NOTES, "Likes tea"), view("/memories/none"), view(NOTES)], []

    def respond(request):
        requests.append(json.loads(request.content))
        calls = [
            {"type": "tool_use", "id": f"t{len(requests)}", "name": "memory", "input": each} for each in inputs[:1]
        ]
        del inputs[:1]
        usage = {"input_tokens": 1, "output_tokens": 1}
        reply = {"id": "m", "type": "message", "role": "assistant", "model": "scripted", "usage": usage}
        content = calls or [{"type": "text", "text": "Done"}]
        return httpx.Response(
            200, json=reply | {"content": content, "stop_reason": "tool_use" if calls else "end_turn"}
        )

    tool = MemoryTool(store, cache_control={"type": "ephemeral"})
    with Anthropic(api_key="none", http_client=httpx.Client(transport=httpx.MockTransport(respond))) as client:
        question = {"role": "user", "content": "I like tea"}
        client.beta.messages.tool_runner(model="scripted", max_tokens=9, messages=[question], tools=[tool]).until_done()
    results = [request["messages"][-1]["content"][0] for request in requests[1:]]
    assert [result.get("is_error", False) for result in results] == [False, True, False]
    assert results[2]["content"].endswith("     1\tLikes tea")
    assert requests[0]["tools"] == [
        {"type": "memory_20250818", "name": "memory", "cache_control": {"type": "ephemeral"}}
    ]


@pytest.mark.parametrize("fields", [{}, {"new_str": None}])
def test_without_new_str_the_old_text_is_deleted(store, tool, fields):
    run(tool, create(NOTES, "tea\nParis\n"), {"command": "str_replace", "path": NOTES, "old_str": "Paris\n", **fields})
    assert files(store) == {NOTES: "tea\n"}


def test_no_path_leaves_the_memories(store, tool):
    for key in ("home", "/memories_x/f", "/", "memories/x"):
        Memory(store, "memories").put(key, "private")
    tool.call(create(NOTES))
    head = store.head
    climbing = "/memories/..", "/memories/a/../../memories/x"
    for outside in ("home", "", "/", "memories/x", "/memories_x/f", "/memories..", *climbing):
        edits = [create(outside), replace(outside, "private", ""), insert(outside, 0, ""), delete(outside)]
        for command in [view(outside), *edits, rename(outside, PLAN), rename(NOTES, outside)]:
            with pytest.raises(ToolError, match=r"must start with /memories|leads outside"):
                tool.call(command)
    assert store.head == head


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ({"command": "create", "path": PLAN}, "`file_text` parameter: Expected `str`, got `null`"),
        (replace(NOTES, "text", 5), "`new_str`"),
        ({"command": "undo_edit", "path": NOTES}, "The commands are view, create"),
        ({"path": NOTES}, "`command`"),
        ({"command": "view"}, "`path`"),
        (view(NOTES, view_range=["top", "end"]), "`view_range`"),
        (insert(NOTES, "top", "x"), "`insert_line`"),
        (create(PLAN, "\ud800"), "lone surrogate"),
        (create("/memories/\ud800"), "cannot be shown"),
        (create("/memories/" + "é" * 508), "too long"),
        (rename("/memories/deep", "/memories/" + "y" * 100), "limit is 1,024"),
        (replace(NOTES, "text", "x" * 2**24), "16 MiB"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
@pytest.mark.parametrize("store", ["memory"], indirect=True)
def test_a_bad_command_is_refused_in_words_for_the_model_and_writes_nothing(store, tool, command, problem):
    run(tool, create(NOTES), create("/memories/deep/a"), create("/memories/deep/" + "x" * 1000))
    head = store.head
    with pytest.raises(ToolError, match=problem):
        tool.call(command)
    assert store.head == head


def test_files_stand_beside_the_memorys_other_entries_which_clearing_leaves(store, memory):
    others = {"home": "Oslo", "/memories": 1, "/memories//odd": 2, "/memories/two\nlines": 3, "/memories_x/f": 4}
    for key, value in others.items():
        memory.put(key, value)
    Memory(store, "users/alice/below").put(NOTES, "another's")
    tool = MemoryTool(store, "users/alice")
    assert run(tool, create(PLAN), view("/memories")).splitlines()[1:] == [
        "4K\t/memories",
        "4K\t/memories/trips/",
        "4B\t/memories/trips/plan.md",
    ]
    assert tool.clear_all_memory() == "All memory cleared"
    assert files(store, "users/alice") == others
    assert files(store, "users/alice/below") == {NOTES: "another's"}
    assert values(memory.history(PLAN)) == ["text", None]


def test_data_that_is_not_text_is_shown_as_json_and_stays_data(store, tool):
    Memory(store, "memories").put(NOTES, {"tea": True})
    assert tool.call(view(NOTES)).endswith('     1\t{"tea": true}')
    with pytest.raises(ToolError, match="not text"):
        tool.call(replace(NOTES, "true", "false"))
    tool.call(rename(NOTES, PLAN))
    assert files(store) == {PLAN: {"tea": True}}


def test_an_edit_or_a_rename_keeps_the_stratum_and_the_expiry(store, tool, clock):
    memory = Memory(store, "memories")
    first = memory.put(NOTES, "tea", stratum="identity", ttl=60)
    clock.move(seconds=30)
    run(tool, replace(NOTES, "tea", "coffee"), rename(NOTES, PLAN))
    assert (memory.get(PLAN).stratum, memory.get(PLAN).expires_at) == ("identity", first.expires_at)
    clock.move(seconds=30)
    assert "plan" not in tool.call(view("/memories"))


def test_history_diff_why_and_search_follow_a_file_through_edits_and_renames(store):
    tool, memory = MemoryTool(store, actor="claude", run="r1"), Memory(store, "memories")
    run(tool, create(NOTES, "Likes tea\n"), replace(NOTES, "tea", "coffee"), rename(NOTES, PLAN))
    assert [(entry.reason, entry.value) for entry in memory.history(NOTES)] == [
        ("create", "Likes tea\n"),
        ("str_replace", "Likes coffee\n"),
        ("rename", None),
    ]
    assert [(change.key, change.action) for change in memory.diff(1)] == [(NOTES, "removed"), (PLAN, "added")]
    edit = why(memory, PLAN).causes[0]
    assert (edit.event.actor, edit.event.run, edit.causes[0].event.reason) == ("claude", "r1", "create")
    assert keys(hit.entry for hit in memory.search("coffee")) == [PLAN]
    assert not memory.search("tea")
    assert keys(hit.entry for hit in memory.at(1).search("tea")) == [NOTES]


def test_reverting_a_run_undoes_all_its_commands(store, tool):
    run(tool, create(NOTES, "tea\n"), create(PLAN), create("/memories/trips/old/x"), delete("/memories/trips/old/x"))
    before, bad = files(store), MemoryTool(store, run="bad")
    run(bad, insert(NOTES, 1, "poison"), rename("/memories/trips", "/memories/t"), delete("/memories/t/plan.md"))
    bad.clear_all_memory()
    revert(store, runs=["bad"])
    assert files(store) == before


@pytest.mark.parametrize("later_run", [None, "good"])
@pytest.mark.parametrize("by", ["run", "seq"])
def test_reverting_the_run_that_made_a_file_keeps_the_edits_of_another(store, later_run, by):
    run(
        MemoryTool(store, run="bad"),
        create(NOTES, "poison\n"),
        create("/memories/own"),
        insert("/memories/own", 0, "x"),
    )
    run(MemoryTool(store, run=later_run), insert(NOTES, 0, "later"))
    done = revert(store, runs=["bad"]) if by == "run" else revert(store, seqs=[1, 2])
    assert files(store) == {NOTES: "later\npoison\n"}
    assert [(each.reverted, each.kept.seq) for each in done.conflicts] == [([1], 4)]


def test_a_kept_edit_is_reported_under_the_name_that_it_has_now(store, tool):
    tool.call(create(NOTES, "tea\n"))
    MemoryTool(store, run="bad").call(insert(NOTES, 1, "poison"))
    run(tool, insert(NOTES, 0, "later"), rename(NOTES, PLAN), insert(PLAN, 0, "last"))
    done = revert(store, runs=["bad"])
    assert files(store) == {PLAN: "last\nlater\ntea\npoison\n"}
    assert ([2], Memory(store, "memories").get(PLAN)) in [(each.reverted, each.kept) for each in done.conflicts]


def test_a_rename_alone_does_not_save_a_reverted_file(store, tool):
    MemoryTool(store, run="bad").call(create(NOTES, "poison"))
    tool.call(rename(NOTES, "/memories/other.md"))
    assert (revert(store, runs=["bad"]).conflicts, files(store)) == ([], {})


@pytest.mark.parametrize("erased", [NOTES, PLAN, "/memories/last.md"])
def test_erasing_a_name_takes_the_file_under_all_its_names_and_leaves_its_namesakes_alive(path, erased):
    with EventStore(path) as store:
        tool = MemoryTool(store)
        others = {f"/memories/moved{n}": "innocent" for n, name in enumerate((NOTES, PLAN)) if name != erased}
        for number, name in enumerate((NOTES, PLAN)):
            run(tool, create(name, "innocent"), rename(name, f"/memories/moved{number}"))
        run(tool, create(NOTES, "earlier"), rename(NOTES, PLAN), replace(PLAN, "earlier", "secret"))
        run(tool, rename(PLAN, "/memories/last.md"), replace("/memories/last.md", "secret", "latest"))
        tool.call(delete("/memories/last.md"))
        store.erase("memories", key=erased)
        assert files(store) == {"/memories/trips/": None} | others
        assert files_holding(path, "earlier", "secret", "latest", "last.md") == []


def test_erasing_the_namespace_leaves_no_trace_and_an_open_tool_goes_on(path):
    with EventStore(path) as store:
        bob, alice = MemoryTool(store, "users/bob"), MemoryTool(store, "users/alice")
        run(bob, create("/memories/clinic/x", "diagnosis"), delete("/memories/clinic/x"))
        alice.call(create(NOTES, "tea"))
        assert files_holding(path, "diagnosis", "clinic") == ["diagnosis", "clinic"]
        store.erase("users/bob")
        assert files_holding(path, "diagnosis", "clinic") == []
        assert run(bob, create(NOTES, "new"), view("/memories")).endswith(f"4K\t/memories\n3B\t{NOTES}")
        assert alice.call(view(NOTES)).endswith("tea")
        assert check_health(store).state == "healthy"


def test_retention_erases_old_versions_and_spares_the_present_one(store, tool, clock):
    run(tool, create(NOTES, "tea"), replace(NOTES, "tea", "coffee"), rename(NOTES, PLAN))
    erase_before(store, clock.move(days=1))
    assert values(Memory(store, "memories").history()) == ["coffee"]
    tool.call(replace(PLAN, "coffee", "water"))
    assert files(store) == {PLAN: "water"}


def overtaken(store, monkeypatch, command, interruption, *its_arguments):
    """Run `interruption` after the command has read, and before it writes."""
    append = log_of(store).append

    def interrupted(*arguments, **options):
        monkeypatch.undo()
        interruption(*its_arguments)
        return append(*arguments, **options)

    monkeypatch.setattr(log_of(store), "append", interrupted)
    return outcome(MemoryTool(store), command)


RACERS = [
    create("/memories/new"),
    create("/memories/new/x"),
    create("/memories/d/z"),
    insert("/memories/d/x", 0, "line"),
    replace("/memories/d/x", "text", "other"),
    delete("/memories/d/x"),
    delete("/memories/d/y"),
    delete("/memories/d"),
    rename("/memories/d", "/memories/new"),
    rename("/memories/d/x", "/memories/new/x"),
    None,
]


@pytest.mark.parametrize("first", RACERS, ids=lambda each: " ".join(map(str, (each or {}).values())))
def test_a_command_that_is_overtaken_acts_as_if_it_had_come_second(first, monkeypatch):
    for second in RACERS:
        with EventStore.in_memory() as raced, EventStore.in_memory() as calm:
            for each in (raced, calm):
                run(MemoryTool(each), create("/memories/d/x"), create("/memories/d/y"))
            outcome(MemoryTool(calm), first)
            answer = overtaken(raced, monkeypatch, second, outcome, MemoryTool(raced), first)
            assert (answer, files(raced)) == (outcome(MemoryTool(calm), second), files(calm)), second


def test_an_edit_that_an_erasure_overtakes_does_not_bring_the_text_back(store, tool, monkeypatch):
    tool.call(create(NOTES, "secret"))
    _, answer = overtaken(store, monkeypatch, insert(NOTES, 0, "x"), store.erase, "memories")
    assert "does not exist" in answer
    assert files(store) == {}


def test_threads_and_processes_that_edit_one_file_lose_no_line(path):
    context = multiprocessing.get_context("fork")  # A new interpreter would take seconds to import the SDK.
    barrier = context.Barrier(2)

    def edit(numbers):
        with EventStore(path) as store, ThreadPoolExecutor(3) as pool:
            barrier.wait(PATIENCE_SECONDS)
            list(pool.map(lambda n: MemoryTool(store).call(insert(NOTES, 0, str(n))), numbers))

    with EventStore(path) as store:
        MemoryTool(store).call(create(NOTES, ""))
        other = context.Process(target=edit, args=[range(40)], daemon=True)
        other.start()
        edit(range(40, 80))
        other.join(PATIENCE_SECONDS)
        assert sorted(map(int, files(store)[NOTES].split())) == list(range(80))


def test_the_async_tool_gives_the_same_answers(store):
    commands = [create(NOTES), insert(NOTES, 0, "a"), replace(NOTES, "a", "b"), view(NOTES), rename(NOTES, PLAN)]
    commands += [delete(PLAN), view("/memories")]
    tool, twin = AsyncMemoryTool(store, "async", actor="claude", run="r1"), MemoryTool(store)

    async def main():
        with pytest.raises(ToolError, match="does not exist"):
            await tool.call(view(NOTES))
        return [await tool.call(command) for command in commands] + [await tool.clear_all_memory()]

    assert asyncio.run(main()) == [twin.call(command) for command in commands] + [twin.clear_all_memory()]
    assert {(event.actor, event.run) for event in store.read(namespace="async")} == {("claude", "r1")}
    assert files(store, "async") == {}


def test_the_event_loop_goes_on_while_async_commands_wait_to_write(path):
    async def main(tool):
        with writer_lock_held(path):
            calls = asyncio.gather(*(tool.call(insert(NOTES, 0, str(n))) for n in range(8)))
            await asyncio.sleep(0)
            assert (await tool.call(view(NOTES))).endswith("1\t")
            assert not calls.done()
        await calls

    with EventStore(path) as store:
        MemoryTool(store).call(create(NOTES, ""))
        asyncio.run(main(AsyncMemoryTool(store)))
        assert sorted(files(store)[NOTES].split()) == list("01234567")


def test_who_may_not_write_can_still_view(path):
    with EventStore(path) as store, EventStore(path, readonly=True) as readonly:
        MemoryTool(store).call(create(NOTES))
        Memory(store, "memories", actor="owner").configure(writers=["owner"])
        for tool, error in ((MemoryTool(readonly), ReadOnlyError), (MemoryTool(store, actor="guest"), NotAWriterError)):
            assert tool.call(view(NOTES)).endswith("text")
            with pytest.raises(error):
                tool.call(delete(NOTES))


def test_the_log_shows_the_path_and_the_text(path):
    with EventStore(path) as store:
        MemoryTool(store).call(create(NOTES, "Likes tea"))
    assert re.search(f"{NOTES}.*Likes tea", cli("log", path).stdout)
