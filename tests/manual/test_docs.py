"""Every example in the manual is run or checked, and its references say what the code does."""

import ast
import builtins
import inspect
import json
import re
import shlex
import tomllib
import typing
from base64 import b64decode
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
from blake3 import blake3

import eventstore
from eventstore import EventStore, Memory
from eventstore.tools.cli import COMMANDS, load_command
from eventstore.tools.importers import import_file
from generate import ADAPTERS, PAGES, PART, documented_things, public_names, regenerated
from mcp_client import connected
from shells import run_session, shell
from support import COMMAND, ROOT, Clock, cli, run_python
from viewing import travel_agent, viewing

DOCS = ROOT / "docs"
MANUAL = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
EXAMPLE_DATABASE = "postgresql://db.example.com/team"
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]

every_page = pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)


def written(page):
    """What was not generated. The tests of the references and of the help cover the rest."""
    return PART.sub("", page.read_text())


def blocks(page, *languages):
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```$", written(page), re.MULTILINE | re.DOTALL)
    return [(language, block) for language, block in found if not languages or language in languages]


@pytest.mark.parametrize("page", [page for page in MANUAL if blocks(page, "python", "console")], ids=lambda p: p.name)
def test_a_pages_examples_run_and_print_what_it_says(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    database = EXAMPLE_DATABASE
    if any(database in block for _, block in blocks(page)):
        request.getfixturevalue("log_name")  # The replicas go into the test's folder.
        database = request.getfixturevalue("own_server").conninfo
    names = {"__name__": __name__}
    for language, block in blocks(page, "python", "console"):
        block = block.replace(EXAMPLE_DATABASE, database)
        if language == "python":
            exec(compile(block, str(page), "exec"), names)
        else:
            run_session(block)


def test_no_block_escapes_the_tests():
    """Blocks in python and console are run, and those in sh are checked line by line. These are all the others."""
    others = {(page.name, language) for page in MANUAL for language, _ in blocks(page)}
    assert {pair for pair in others if pair[1] not in ("python", "console", "sh")} == {
        ("format.md", "json"),  # imported below
        ("mcp.md", "json"),  # started below
        ("server.md", "shell"),  # run in tests/server, like the next
        ("server.md", "ts"),
        ("server.md", "json"),  # the settings of another program
        ("server.md", "dockerfile"),  # it needs a container engine
        ("format.md", "text"),  # an example, computed below, and formulas, which independent_verifier.py follows
        ("context.md", "text"),  # a formula, computed below
        ("architecture.md", "text"),  # a drawing
    }


def check_command_line(words):
    assert words[0] in COMMANDS, words
    known = {flag for parameter in load_command(words[0]).params for flag in parameter.opts} | {"--help"}
    assert {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)} <= known, words


def test_each_line_that_installs_builds_or_needs_another_host_names_what_exists():
    """A test cannot run these: they would change its environment, run the tests again, or log in elsewhere."""
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for line in (line for page in MANUAL for _, block in blocks(page, "sh") for line in block.splitlines()):
        match shlex.split(line, comments=True):
            case ["make", target]:
                assert target in targets, line
            case ["pip", "install", what]:
                assert what in (".", *(f".[{extra}]" for extra in EXTRAS)), line
            case ["python", "-m", module, *_]:
                assert (ROOT / module.replace(".", "/")).with_suffix(".py").exists() or find_spec(module), line
            case ["python", script, *_]:
                assert (ROOT / script).exists(), line
            case ["eventstore", *words] | ["ssh", "-t", "-L", _, "host", "eventstore", *words]:
                check_command_line(words)
            case _:
                pytest.fail(f"Nothing checks this line: {line}")


@every_page
def test_the_commands_flags_and_extras_that_a_page_mentions_exist(page):
    text = " ".join(re.sub(r"```.*?```", "", written(page), flags=re.DOTALL).split())
    for line in re.findall(r"`eventstore ([a-z][^`]*)`", text):
        check_command_line(line.split())
    assert set(re.findall(r"\bextra `([\w-]+)`", text) + re.findall(r'"\.\[([\w-]+)\]"', text)) <= set(EXTRAS)


def test_the_quick_start_names_every_extra_for_users():
    table = re.findall(r"^\| (`.*?`) \|", (DOCS / "quickstart.md").read_text(), re.MULTILINE)
    assert set(re.findall(r"[\w-]+", " ".join(table))) == set(EXTRAS) - {"all", "peers", "test", "lint", "bench"}


def test_the_demo_runs():
    output = shell(f"sh '{DOCS}/examples/demo.sh'")
    assert '~ home = "Paris" -> "Oslo"' in output
    assert "OK: 9 events verified" in output


def test_the_viewers_example_runs(path):
    with viewing(travel_agent(path)) as viewer:
        assert "Lives in Oslo" in viewer.get("entry", n="users/alice", key="home").text


def test_the_example_of_a_json_file_can_be_imported(tmp_path):
    [(_, block)] = blocks(DOCS / "format.md", "json")
    (tmp_path / "memory.json").write_text(block)
    store = EventStore.in_memory()
    assert import_file(store, tmp_path / "memory.json").format == "json"
    assert [entry.value for entry in Memory(store).entries()] == ["Oslo", "Hi", "Ada"]
    assert Memory(store).settings().long_term_capacity == 1000


def test_the_example_of_an_mcp_clients_configuration_starts_the_server(tmp_path):
    [(_, block)] = blocks(DOCS / "mcp.md", "json")
    block = block.replace("/path/to/venv/bin", str(Path(COMMAND).parent)).replace("/path/to", str(tmp_path))
    server = json.loads(block)["mcpServers"]["memory"]
    with connected([server["command"], *server["args"]]) as session:
        session.call("remember", key="home", value="Oslo")
    assert cli("get", tmp_path / "agent.mem", "home", "-n", "users/alice").stdout == "Oslo\n"


def test_the_example_of_a_record_is_what_a_put_hashes():
    [block] = [block for _, block in blocks(DOCS / "format.md", "text") if block.startswith("salt")]
    given = {name: bytes.fromhex(value) for name, value in map(str.split, block.splitlines())}
    assert blake3(b"B" + given["salt"] + given["body"]).digest() == given["commitment"]
    chained = b"E" + bytes(32) + (1).to_bytes(8) + given["time"] + given["flags"] + given["commitment"]
    assert blake3(chained).digest() == given["hash"]
    store = EventStore.in_memory(clock=Clock())
    Memory(store, "users/alice").put("home", "Paris")
    record = b64decode(json.loads(store.prove(1, with_event=True))["record"])
    assert (record.endswith(given["body"]), given["time"] + given["flags"] in record) == (True, True)


def test_the_formula_of_the_retention_score_holds():
    [(_, block)] = blocks(DOCS / "context.md", "text")
    memory, g = Memory(EventStore.in_memory()), (5**0.5 - 1) / 2
    memory.put("note", "x", kind="context", weight=1.5)
    memory.touch("note")
    memory.maintain()
    terms = {"the kind's weight": g**2, "the entry's weight (1 by default)": 1.5, "relevance": g, "uses": 1}
    formula = block.removeprefix("score =").replace("\N{MULTIPLICATION SIGN}", "*")
    for term, value in terms.items():
        formula = formula.replace(term, str(value))
    assert memory.scores()["note"].score == pytest.approx(eval(formula))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_references_are_current(page):
    assert page.read_text() == regenerated(page), "Run: make docs"


def stubs():
    code = re.findall(r"^```\w+\n(.*?)^```$", (DOCS / "python.md").read_text(), re.MULTILINE | re.DOTALL)
    return ast.parse("\n".join(code)).body


def test_the_python_reference_has_each_public_name_once():
    assert sorted(node.name for node in stubs()) == sorted(documented_things())


def test_the_python_reference_says_where_each_name_is_imported_from():
    module, found = None, {}
    pattern = r"^## |^From `([\w.]+)`|^<!-- generated: (.*) -->"
    for named, names in re.findall(pattern, (DOCS / "python.md").read_text(), re.MULTILINE):
        module = module if names else named or "eventstore"
        found |= dict.fromkeys(names.split(), module)
    assert {name: found.get(name) for name in public_names()} == public_names()


def test_each_signature_in_the_python_reference_is_the_true_one():
    def shape(function):
        return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]

    for node in stubs():
        thing = documented_things()[node.name]
        for stub in (each for each in ast.walk(node) if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)):
            stub.decorator_list, names = [], {}
            exec(f"from __future__ import annotations\n{ast.unparse(stub)}", names)
            true = thing if stub is node else inspect.getattr_static(thing, stub.name)
            assert shape(names[stub.name]) == shape(getattr(true, "__func__", true)), (node.name, stub.name)


def test_the_python_reference_explains_each_type_and_no_field_that_is_gone():
    text = written(DOCS / "python.md")
    for name, rows in re.findall(r"^\| Of `(\w+)` .*\n.*\n((?:\|.*\n)+)", text, re.MULTILINE):
        fields = re.findall(r"\w+", " ".join(row.split("|")[1] for row in rows.splitlines()))
        assert [field for field in fields if not hasattr(documented_things()[name], field)] == []
    ours = (node for node in stubs() if "adapters" not in documented_things()[node.name].__module__)
    used = {each.id for node in ours for each in ast.walk(node) if isinstance(each, ast.Name) and each.id[0].isupper()}
    known = {*documented_things(), *dir(typing), *dir(builtins), *re.findall(r"^\| `(\w+)` \|", text, re.MULTILINE)}
    assert used - known == set()


@pytest.mark.parametrize("name", ADAPTERS)
def test_every_adapter_has_an_example_and_names_its_extra(name, path):
    extra = name.replace("_", "-")
    page = DOCS / ("langgraph.md" if name == "langgraph" else "frameworks.md")
    module = import_module(f"eventstore.tools.adapters.{name}").__name__
    assert any(module in block for _, block in blocks(page, "python"))
    code = f"""
        sys.modules["{name.removeprefix("openai_")}"] = None
        try:
            import eventstore.tools.adapters.{name}
        except MissingExtraError as error:
            print(error)
    """
    assert f"eventstore-memory[{extra}]" in run_python(code, path)


def test_the_table_of_contents_has_every_page():
    contents = (ROOT / "README.md").read_text().partition("## The manual")[2]
    assert sorted(re.findall(r"\(docs/([\w-]+\.md)\)", contents)) == sorted(page.name for page in MANUAL[1:])


def anchors(page):
    """As GitHub makes them. A comment in a block of code is not a heading."""
    text = re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings]


@every_page
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.is_file(), target
        assert not anchor or anchors(file).count(anchor) == 1, f"{target}#{anchor}"


def test_every_page_or_example_that_the_source_mentions_exists():
    files = [ROOT / "Makefile", ROOT / "pyproject.toml", *(ROOT / ".ci").iterdir(), *(DOCS / "examples").iterdir()]
    for folder in "eventstore", "projections", "tools", "benchmarks", "tests":
        files += (ROOT / folder).rglob("*.py")
    text = "\n".join(file.read_text() for file in files if file.is_file())
    mentioned = set(re.findall(r"(?<![\w/])docs/([\w/-]+\.\w+)", text))
    assert "format.md" in mentioned
    assert {name for name in mentioned if not (DOCS / name).is_file()} == set()


def test_every_public_name_can_be_imported_and_no_other_is_made_up():
    assert [getattr(eventstore, name).__name__ for name in eventstore.__all__] == eventstore.__all__
    assert not hasattr(eventstore, "Memmory")
