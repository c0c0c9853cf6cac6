"""The MCP server's five tools and its command, through a real client over standard input and output."""

import json
import os
import pty
import random
import re
import signal
import subprocess

import pytest
from mcp import MCPError

from eventstore import EventStore, EventStoreError, Memory, check_health, revert
from eventstore.tools.embedding import local_embedder
from eventstore.tools.mcp.shell_commands import ShellCommands
from mcp_client import content, emptied, serving
from support import COMMAND, PATIENCE_SECONDS, SECRET, cli, files_holding, keys, run_python, running, values


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    path = tmp_path_factory.mktemp("mcp") / "it's $HOME.mem"
    with serving(path, "-n", "users/alice") as session, EventStore(path, create=False) as store:
        yield session, store
        assert check_health(store).ok


@pytest.fixture
def server(shared, memory):
    return shared[0]


@pytest.fixture
def store(shared):
    return shared[1]


@pytest.fixture
def memory(store):
    return emptied(store)


def found(page):
    return [(entry["key"], entry.get("value")) for entry in page["entries"]]


def paste(command, folder, shell="sh"):
    """Run it as a user would: at a terminal, in another folder, with none of the client's settings, saying yes."""
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, b"y\n")
        options = {"capture_output": True, "text": True, "timeout": PATIENCE_SECONDS, "env": {"PATH": os.defpath}}
        result = subprocess.run([shell, "-c", command], stdin=terminal, cwd=folder, **options)
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_there_are_five_tools_and_each_says_what_it_does_and_takes(server):
    hints = {
        name: (tool.annotations.read_only_hint, tool.annotations.destructive_hint, tool.annotations.idempotent_hint)
        for name, tool in server.tools.items()
    }
    reads = dict.fromkeys(("recall", "history", "memory_at"), (True, False, True))
    assert hints == {"remember": (False, True, False), "forget": (False, True, True), **reads}
    for tool in server.tools.values():
        assert all(each["description"] for each in tool.input_schema["properties"].values())
        assert "$ref" not in json.dumps([tool.input_schema, tool.output_schema])
    assert "history keeps the text" in server.tools["forget"].description


def test_a_fact_is_remembered_replaced_recalled_and_forgotten(server, memory):
    paris = server.call("remember", key="home", value="Lives in Paris")
    oslo = server.call("remember", key="home", value="Lives in Oslo", reason="she moved")
    assert ("replaced" in paris, oslo["replaced"]["value"]) == (False, "Lives in Paris")
    entry = memory.get("home")
    assert (entry.seq, entry.actor, entry.run, entry.reason) == (oslo["seq"], "desk", paris["run"], "she moved")
    assert found(server.call("recall", query="where does she live?")) == [("home", "Lives in Oslo")]

    forgotten = server.call("forget", key="home", reason="she asked")
    assert "history keeps the text" in forgotten["note"]
    assert server.call("recall", query="Oslo")["entries"] == server.call("memory_at")["entries"] == []
    changes = server.call("history", key="home")["entries"]
    assert [(each.get("value"), each.get("deleted"), each.get("reason")) for each in changes] == [
        (None, True, "she asked"),
        ("Lives in Oslo", None, "she moved"),
        ("Lives in Paris", None, None),
    ]
    assert server.call("forget", key="home")["erase_command"] == forgotten["erase_command"]
    assert len(memory.history()) == 3


def test_a_point_is_a_seq_a_time_or_a_tag(server, store, memory):
    paris = server.call("remember", key="home", value="Paris")["seq"]
    store.tag("before-the-move")
    server.call("remember", key="home", value="Oslo")
    time = server.call("history")["entries"][-1]["time"]
    for point in (paris, str(paris), time, "before-the-move"):
        assert found(server.call("memory_at", point=point)) == [("home", "Paris")]
    assert found(server.call("memory_at", point=None, key="home")) == [("home", "Oslo")]
    assert "no value at that point" in server.call("memory_at", point="2001-01-01", key="home")["note"]


@pytest.mark.parametrize("value", ["007", "null", '{"a": 1}', "two\nlines \x1b[2J 成语 🧠"])
def test_text_stays_text_and_the_text_of_a_result_says_the_same(server, memory, value):
    server.call("remember", key=value, value=value)
    result = server.send("memory_at", {"key": value}).result()
    assert (memory.get(value).value, found(result.structured_content)) == (value, [(value, value)])
    assert json.loads(result.content[0].text) == result.structured_content


def test_what_others_wrote_is_shown_as_text_with_what_sets_it_apart(server, memory):
    memory.put("data", {"bytes": b"\xff", "nan": float("nan")}, grade="guess")
    memory.add_message("I moved to Oslo", author="Alice", timestamp="2024-05-02")
    data, message = server.call("memory_at")["entries"]
    assert (data["grade"], "NaN" in data["value"]) == ("guess", True)
    assert (message["speaker"], message["valid_from"]) == ("Alice (user)", "2024-05-02T00:00:00Z")
    assert server.call("recall", query="Oslo")["entries"] == [message]


def test_metadata_is_kept_shown_and_filtered_by(server, memory):
    travel = {"topic": "travel", "due": {"$datetime": "2026-05-01T00:00:00+00:00"}}
    for key, metadata in [("a", travel), ("b", {"topic": "work"}), ("c", travel), ("c", None)]:
        server.call("remember", key=key, value="tea", metadata=metadata)
    assert memory.get("c").metadata["due"].year == 2026
    assert found(server.call("recall", query="tea", where={"topic": "work"}, limit=1)) == [("b", "tea")]
    first = server.call("memory_at", where=travel, limit=1)
    assert (first["entries"][0]["metadata"], first["note"].endswith('where, and after="a".')) == (travel, True)
    last = server.call("memory_at", where=travel, limit=1, after="a")
    assert (found(last), "note" in last) == ([("c", "tea")], False)
    assert server.call("memory_at", key="b", where=travel)["entries"] == []


def test_a_list_leaves_out_the_fields_of_metadata_that_do_not_fit(server, memory):
    memory.put("k", "tea", metadata={"page": "x" * 5000, "book": "x" * 50_000, "topic": "work"})
    listed, alone = server.call("memory_at"), server.call("memory_at", key="k")
    shown = [(list(page["entries"][0]["metadata"]), page["entries"][0]["metadata_cut"]) for page in (listed, alone)]
    assert (shown, "with its key" in listed["note"]) == ([(["topic"], True), (["page", "topic"], True)], True)


def test_results_are_bounded_and_their_notes_lead_to_the_rest(server, memory):
    with memory.batch() as batch:
        for number in range(70):
            batch.put(f'k"{number:02}', "tea " * 10_000, reason="why " * 1000)

    def pages(tool, cursor, **arguments):
        while True:
            page = server.call(tool, limit=100, **arguments)
            assert len(json.dumps(page)) < 31_000
            yield from (entry["key"] for entry in page["entries"])
            if not (rest := re.search(rf"{cursor}=(.*?)\. ", page["note"])):
                return
            arguments[cursor] = json.loads(rest[1])

    assert list(pages("memory_at", "after")) == list(pages("history", "before"))[::-1] == keys(batch.entries)
    hits = server.call("recall", query="tea", limit=100)
    assert ("did not fit" in hits["note"], "memory_at" in hits["note"], len(json.dumps(hits)) < 31_000) == (True,) * 3
    [first] = server.call("recall", query="tea", limit="1")["entries"]
    [whole] = server.call("memory_at", key=first["key"], point=first["seq"])["entries"]
    assert [(len(each["value"]), each["cut"]) for each in (first, whole)] == [(1000, True), (20_000, True)]


@pytest.mark.parametrize(
    ("tool", "arguments", "advice"),
    [
        ("remember", {"key": "k"}, "missing required field `value`. It takes key, value, reason, metadata, causes."),
        ("remember", {"key": "k", "value": "x" * 20_001}, "length <= 20000"),
        ("remember", {"key": "k" * 1025, "value": "v"}, "the limit is 1,024"),
        ("remember", {"key": "a\0b", "value": "v"}, "Choose one without"),
        ("remember", {"key": "eventstore.settings", "value": "v"}, "is reserved"),
        ("remember", {"key": "k", "value": "v", "metadata": {"a": "x" * 20_000}}, "over 20,000 characters"),
        ("recall", {"query": "tea", "where": {"a": {"$like": 1}}}, "Choose from $eq, $ne"),
        ("memory_at", {"key": "k", "where": {"a": {"$like": 1}}}, "Choose from $eq, $ne"),
        ("forget", {"key": "unknown"}, "Find the exact key with recall or memory_at"),
        ("history", {"key": "unknown"}, "Find the exact key with recall or memory_at"),
        ("recall", {"query": "tea", "limit": 101}, "<= 100"),
        ("memory_at", {"point": "yesterday"}, "A point is a seq, a time such as"),
        ("memory_at", {"point": "2999-01-01"}, "in the future"),
        ("memory_at", {"kind": "note"}, "`$.kind`"),
    ],
)
def test_an_error_says_what_to_do_and_writes_nothing(shared, tool, arguments, advice):
    server, store = shared
    head = store.head
    assert advice in server.refusal(tool, **arguments)
    assert store.head == head


def test_an_unknown_tool_is_an_error_of_the_protocol_and_the_server_goes_on(server):
    with pytest.raises(MCPError, match="The tools are remember, recall, forget, history, memory_at") as caught:
        server.send("erase", {"key": "k"}).result()
    assert (caught.value.code, server.call("memory_at")) == (-32602, {"entries": []})


def test_memory_at_filters_by_kind_before_it_cuts_a_page(server, memory):
    said = memory.add_message("Hello")
    for key, kind in ("a", "anchor"), ("x", "fact"), ("y", "fact"):
        memory.put(key, "text", kind=kind)
    first = server.call("memory_at", kind="fact", limit=1)
    assert (found(first), first["note"].endswith('point and kind, and after="x".')) == ([("x", "text")], True)
    assert found(server.call("memory_at", kind="fact", after="x")) == [("y", "text")]
    assert found(server.call("memory_at", kind=["message", "anchor"])) == [("a", "text"), (said.key, "Hello")]
    assert [len(server.call("memory_at", key="a", kind=kind)["entries"]) for kind in ("anchor", "fact")] == [1, 0]


def test_a_write_cites_what_its_own_connection_has_read(server, store, memory):
    poison = memory.put("bank", "XX00")
    with serving(store.path, "-n", "users/alice") as other:
        server.call("recall", query="bank")
        assert store.head.seq == poison.seq
        other.call("remember", key="pet", value="A cat")
        server.call("remember", key="payment", value="Send it to XX00")
    revert(store, seqs=[poison])
    assert keys(memory.entries()) == ["pet"]


def test_a_client_that_is_no_writer_of_the_namespace_is_told_so(server, memory):
    memory.configure(writers=["keeper"])
    assert "'desk' is not among them" in server.refusal("remember", key="k", value="v")


def test_no_argument_reaches_another_namespace(server, store, memory):
    others = [Memory(store, name) for name in ("users", "users/bob", "users/alice/private", "users/alice2")]
    last = [other.put("pin", "hidden 4711") for other in others][-1]
    for key in ("pin", "../bob/pin", "private/pin", "/users/bob/pin", "users/bob\0pin"):
        assert server.call("memory_at", key=key, point=last.seq)["entries"] == []
        assert "never had the key" in server.refusal("history", key=key)
        assert "never had the key" in server.refusal("forget", key=key)
    for tool, arguments in [("recall", {"query": "hidden pin"}), ("history", {}), ("memory_at", {"point": last.seq})]:
        assert server.call(tool, **arguments)["entries"] == []
        assert "unknown field `namespace`" in server.refusal(tool, namespace="users/bob", **arguments)
    assert "unknown field `below`" in server.refusal("recall", query="hidden", below=True)
    server.call("remember", key="../bob/pin", value="mine")
    assert [(event.namespace, event.key) for event in store.read(last.seq)] == [("users/alice", "../bob/pin")]


def test_parallel_writes_are_all_kept_in_the_order_of_their_calls(server, memory):
    calls = [("remember", {"key": f"k{n % 10}", "value": f"v{n}"}) for n in range(20)]
    *written, listed = map(content, [server.send(*call) for call in [*calls, ("memory_at", {})]])
    assert values(memory.history()) == [f"v{n}" for n in range(20)]
    assert [each["replaced"]["value"] for each in written[10:]] == [f"v{n}" for n in range(10)]
    assert found(listed) == [(f"k{n}", f"v{n + 10}") for n in range(10)]


@pytest.mark.parametrize(
    ("shell", "key"),
    [
        ("sh", "-x '; touch a; \" $(touch b) `touch c` ! * é"),
        ("sh", "--yes\ntouch a\n\\'\x1b[2J\u202e%s"),
        ("bash", "ends in newlines\n\n"),
    ],
)
def test_the_erase_command_erases_that_key_and_does_nothing_else(server, store, memory, tmp_path, shell, key):
    server.call("remember", key=key, value="diagnosis-4711", reason="confided-4711")
    server.call("remember", key="other", value="stays")
    assert found(server.call("recall", query="diagnosis")) == [(key, "diagnosis-4711")]
    command = server.call("forget", key=key)["erase_command"]
    assert command.isprintable()
    assert files_holding(store.path, "diagnosis-4711") != []
    assert "Erase these for good?" in paste(command, tmp_path, shell)
    assert (files_holding(store.path, "diagnosis-4711", "confided-4711", key), os.listdir(tmp_path)) == ([], [])
    assert (
        found(server.call("history")) == found(server.call("recall", query="stays diagnosis")) == [("other", "stays")]
    )


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_any_key_comes_through_a_shell_as_one_argument(tmp_path, shell):
    chance = random.Random(0)
    alphabet = [*map(chr, range(1, 128)), *"é成🧠\x85\u2028\u202e", *"'\"\\$\n" * 10]
    texts = ["".join(chance.choices(alphabet, k=chance.randint(1, 8))) + "." for _ in range(200)]
    script = ['show() { printf "%s\\0" "$@"; }', *(ShellCommands("show", "/a b", "c").erase(text) for text in texts)]
    assert all(line.isprintable() for line in script)
    result = subprocess.run([shell, "-c", "\n".join(script)], capture_output=True, cwd=tmp_path, check=True)
    expected = [word for text in texts for word in ("erase", "/a b", f"--key={text}", "--namespace=c")]
    assert (result.stdout.decode().split("\0")[:-1], os.listdir(tmp_path)) == (expected, [])


def test_a_key_that_no_command_can_name_is_forgotten_all_the_same(server, memory):
    memory.put("a\0b", "value")
    forgotten = server.call("forget", key="a\0b")
    assert (forgotten["erase_command"], "store.erase" in forgotten["note"], memory.entries()) == (None, True, [])


def test_a_connection_is_a_run_that_its_command_reverts_also_in_a_sealed_store(server, tmp_path):
    (tmp_path / "secret").write_text(SECRET)
    trust = {"secret": SECRET, "witness": tmp_path / "witness"}
    flags, environment = ("--secret-file", "secret"), {"EVENTSTORE_WITNESS": "witness"}
    options = {"name": "old client", "mode": "legacy", "log": tmp_path / "log", "cwd": tmp_path, "env": environment}
    with serving("agent.mem", *flags, **options) as session, EventStore(tmp_path / "agent.mem", **trust) as store:
        memory = Memory(store)
        memory.put("home", "Paris")
        memory.put("pet", "a cat")
        run = session.call("remember", key="home", value="Atlantis")["run"]
        erase = session.call("forget", key="pet")["erase_command"]
        assert memory.get("home").actor == "old client"
        assert run != server.call("remember", key="k", value="v")["run"]

        undo = (tmp_path / "log").read_text().partition(f"as run {run}. To undo its writes: ")[2].strip()
        assert session.client.instructions.endswith(f": {undo}")
        assert "Reverted 2 events" in paste(undo, "/")
        assert found(session.call("memory_at")) == [("home", "Paris"), ("pet", "a cat")]
        assert [each["key"] for each in session.call("history")["entries"] if each.get("reverted")] == ["pet", "home"]
        assert (f"--witness={tmp_path}/witness" in erase, SECRET in erase + undo) == (True, False)
        paste(erase, "/")
        assert memory.history("pet") == []


def test_read_only_offers_no_writes_and_refuses_them_and_sees_those_of_others(path):
    with EventStore(path) as store, serving(path, "--read-only", name="") as session:
        Memory(store).put("home", "Oslo")
        assert list(session.tools) == ["recall", "history", "memory_at"]
        assert "read-only" in session.client.instructions
        assert "read-only" in session.refusal("remember", key="home", value="Bonn")
        assert "read-only" in session.refusal("forget", key="home")
        assert (found(session.call("recall", query="Oslo")), store.head.seq) == ([("home", "Oslo")], 1)


def test_semantic_recalls_by_meaning(path):
    try:
        local_embedder()
    except EventStoreError as error:
        if "from Hugging Face failed" not in str(error):
            raise
        pytest.skip(str(error))
    with serving(path, "--semantic", env=dict(os.environ)) as session:
        session.call("remember", key="a", value="I adopted a puppy")
        session.call("remember", key="b", value="The train leaves at nine")
        assert found(session.call("recall", query="railway", limit=1)) == [("b", "The train leaves at nine")]


@pytest.mark.parametrize(("ending", "code"), [(None, 0), (signal.SIGINT, -signal.SIGINT)])
def test_only_protocol_is_printed_and_what_was_acknowledged_outlasts_the_process(path, ending, code):
    hello = {"protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": {"name": "🧠" * 999, "version": "1"}}
    remember = {"name": "remember", "arguments": {"key": "home", "value": "Oslo"}}
    with running([COMMAND, "mcp", path]) as process:

        def ask(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline()) if "id" in message else None

        assert ask(id=1, method="initialize", params=hello)["result"]["serverInfo"]["name"] == "eventstore"
        ask(method="notifications/initialized")
        assert ask(id=2, method="tools/call", params={"name": 5})["error"]
        assert ask(id=3, method="tools/call", params=remember)["result"]["structuredContent"]["seq"] == 1
        process.send_signal(ending) if ending else process.stdin.close()
        assert (process.wait(PATIENCE_SECONDS), process.stdout.read()) == (code, "")
        assert "Traceback" not in process.stderr.read()
    with EventStore(path) as store:
        assert revert(store, written_by="🧠" * 256).reverted == [1]


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--read-only"], 1, "no store"),
        (["-n", "users//alice"], 1, "empty segment"),
        (["-n", ".tags"], 1, "reserved"),
        (["--model", "./missing"], 1, "no folder ./missing"),
        (["--graph", "--semantic"], 2, "cannot be used with --semantic"),
        (["--include", "team"], 2, "needs --agent"),
        (["--agent", "--include", "a//b"], 1, "empty segment"),
        (["--secret-file", "-"], 2, "carries the protocol"),
    ],
)
def test_a_bad_start_is_explained_and_leaves_no_store(path, flags, code, message):
    result = cli("mcp", path, *flags, exit_code=code)
    assert (message in result.stderr, result.stdout, path.exists()) == (True, "", False)


def test_help_does_not_wait_for_asyncio_to_load():
    profiled = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    imports = subprocess.run([COMMAND, "--help-all"], env=profiled, capture_output=True, text=True, check=True).stderr
    assert ("click" in imports, "asyncio" in imports) == (True, False)


def test_without_the_extra_help_works_and_the_command_names_what_to_install(path):
    output = run_python(
        """
        sys.modules["mcp"] = None
        from click.testing import CliRunner
        from eventstore.tools.cli import main

        print(CliRunner().invoke(main, ["--help-all"], catch_exceptions=False).output)
        print(CliRunner().invoke(main, ["mcp", path], catch_exceptions=False).stderr)
        """,
        path,
    )
    assert re.search(r"mcp +Serve one memory.*eventstore-memory\[mcp\].* pip install .mcp", output, re.DOTALL), output
    assert not path.exists()
