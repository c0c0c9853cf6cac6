"""What a missing extra says. `.ci/check-wheel` asks for each feature where its extra is really missing."""

import shlex
import sys
import tomllib
from importlib import metadata

import pytest

from eventstore import MissingExtraError
from eventstore.util.extras import require_extra
from support import ROOT, run_python

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def refusal(extra):
    with pytest.raises(MissingExtraError) as raised, require_extra(extra, "It"):
        import no_such_module  # noqa: F401
    assert f"eventstore-memory[{extra}] (No module named 'no_such_module')" in str(raised.value)
    return str(raised.value)


def advised(extra):
    return shlex.split(refusal(extra).partition("run: ")[2])


@pytest.fixture
def installed_by(tmp_path, monkeypatch):
    def install(installer):
        (folder := tmp_path / "eventstore_memory-1.dist-info").mkdir()
        (folder / "INSTALLER").write_text(f"{installer}\n")
        requirements = "click", 'mcp<3,>=2; extra == "mcp"', 'other; extra == "mcp-next"'
        (folder / "METADATA").write_text("".join(f"Requires-Dist: {each}\n" for each in requirements))
        monkeypatch.syspath_prepend(tmp_path)

    return install


@pytest.mark.parametrize("extra", ["model", "postgres", "viewer"])
def test_the_advice_names_the_extras_own_packages(extra):
    command = advised(extra)
    assert command[-len(EXTRAS[extra]) :] == EXTRAS[extra]
    assert sys.executable in command


def test_the_advice_is_a_command_for_this_python(installed_by, monkeypatch):
    installed_by("pip")
    monkeypatch.setattr(sys, "executable", "/my venv/bin/python")
    assert advised("mcp") == ["/my venv/bin/python", "-m", "pip", "install", "mcp<3,>=2"]


def test_an_environment_of_uv_has_no_pip(installed_by, monkeypatch):
    installed_by("uv")
    monkeypatch.setitem(sys.modules, "pip", None)
    assert advised("mcp") == ["uv", "pip", "install", "--python", sys.executable, "mcp<3,>=2"]


def test_source_that_was_never_installed_gets_advice_too(monkeypatch):
    monkeypatch.setattr(metadata.Distribution, "discover", lambda **_: iter(()))
    assert advised("mcp") == ["pip", "install", ".[mcp]"]


@pytest.mark.parametrize(
    ("adapter", "module"),
    [
        ("anthropic", "anthropic"),
        ("eventsourcing", "eventsourcing.persistence"),
        ("langgraph", "langgraph.checkpoint.base"),
        ("openai_agents", "agents"),
    ],
)
def test_a_framework_that_is_too_old_gets_the_same_advice(adapter, module, path):
    code = f"""
        sys.modules["{module}"] = type(sys)("{module}")
        try:
            import eventstore.tools.adapters.{adapter}
        except MissingExtraError as error:
            print(error)
    """
    assert f"eventstore-memory[{adapter.replace('_', '-')}]" in run_python(code, path)
