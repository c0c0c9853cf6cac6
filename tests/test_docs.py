"""The docs' examples run, and the docs name all that is public."""

import inspect
import os
import re
import subprocess
from importlib import import_module
from pathlib import Path

import pytest

import eventstore
from eventstore.tools import embedding, exporters, importers, viewer
from eventstore.tools.cli import COMMANDS, load_command
from support import COMMAND, ROOT, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE_DATABASE = "postgresql://db.example.com/team"
MANUAL = "\n".join(page.read_text() for page in PAGES)


def blocks(page):
    return re.findall(r"^```(python|console)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def shell(command):
    environment = os.environ | {"PATH": f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(command, shell=True, capture_output=True, text=True, env=environment)
    assert (result.returncode, result.stderr) == (0, ""), command
    return result.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_a_pages_examples_run_and_print_what_it_says(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    database = EXAMPLE_DATABASE
    if any(database in block for _, block in blocks(page)):
        request.getfixturevalue("log_name")  # The replicas go into the test's folder.
        database = request.getfixturevalue("own_server").conninfo
    names = {"__name__": __name__}
    for language, block in blocks(page):
        block = block.replace(EXAMPLE_DATABASE, database)
        if language == "python":
            exec(compile(block, str(page), "exec"), names)
            continue
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, expected = step.partition("\n")
            output = shell(command)
            assert re.fullmatch(".*".join(map(re.escape, expected.split("..."))), output, re.DOTALL), output


def test_the_demo_runs():
    output = shell(f"sh '{ROOT}/docs/demo.sh'")
    assert '~ home = "Paris" -> "Oslo"' in output
    assert "OK: 9 events verified" in output


@pytest.mark.parametrize("module", [eventstore, importers, exporters, embedding, viewer])
def test_every_public_name_is_documented(module):
    names = set(module.__all__)
    for public in (getattr(module, name) for name in module.__all__):
        if inspect.isclass(public) and not issubclass(public, Exception):
            names |= {name for name in dir(public) if not name.startswith("_")}
    assert {name for name in names if not re.search(rf"[`.]{name}\b", MANUAL)} == set()


@pytest.mark.parametrize("name", ["anthropic", "eventsourcing", "langgraph", "openai_agents"])
def test_every_adapter_is_documented_and_names_its_extra(name, path):
    extra = name.replace("_", "-")
    page = (ROOT / "docs" / f"{extra}.md").read_text()
    assert [each for each in import_module(f"eventstore.tools.adapters.{name}").__all__ if f"`{each}" not in page] == []
    code = f"""
        sys.modules["{name.removeprefix("openai_")}"] = None
        try:
            import eventstore.tools.adapters.{name}
        except MissingExtraError as error:
            print(error)
    """
    assert f"eventstore-memory[{extra}]" in run_python(code, path)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_flag_is_documented(name):
    page = (ROOT / "docs" / "commands.md").read_text()
    assert f"\n## {name}\n" in page
    flags = [flag for parameter in load_command(name).params for flag in parameter.opts if flag.startswith("-")]
    assert [flag for flag in flags if not re.search(f"`{flag}[` ]", page)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings
        ]


def test_every_public_name_can_be_imported_and_no_other_is_made_up():
    assert [getattr(eventstore, name).__name__ for name in eventstore.__all__] == eventstore.__all__
    assert not hasattr(eventstore, "Memmory")
