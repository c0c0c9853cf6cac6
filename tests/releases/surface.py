"""What a program can call: Python's names, the commands, the viewer's and the server's routes, and the MCP tools.

    PYTHONPATH=tests:tests/helpers .venv/bin/python -m releases.surface

That rewrites the list of this version, which is right only until it is released.
"""

import inspect
import json
import re
import tempfile
import tomllib
from importlib import import_module
from inspect import Parameter
from pathlib import Path

import click
import msgspec

from eventstore.tools.cli import main
from eventstore.tools.server.api import ROUTES
from eventstore.tools.viewer.web.params import PageParams
from eventstore.tools.viewer.web.routes import _PAGES
from mcp_client import serving
from support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
THIS_RELEASE = Path(__file__).with_name(PROJECT["version"])

_PROTOCOLS = {"__call__", "__enter__", "__exit__", "__aenter__", "__aexit__", "__iter__", "__aiter__", "__len__"}
# No other Struct promises a constructor.
_MADE_BY_USERS = {"Embedder", "ExportResult", "Head", "ImportResult", "NewEvent", "Point", "QgcReport", "Settings"}
_MADE_BY_THE_LIBRARY = {"AsyncMemoryBatch", "AsyncMemoryView", "MemoryBatch", "MemoryView"}
_FOR_THE_VERIFIER = {"eventstore.Phase.fail", "eventstore.Phase.skip"}
_SCALARS = (type(None), bool, int, float, str)


def current():
    found = dict([*_python(), *_commands(), *_viewer(), *_server(), *_mcp_tools()])
    return {name: found[name] for name in sorted(found.keys() - _FOR_THE_VERIFIER)}


def as_json(surface):
    return "{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(shape)}" for name, shape in surface.items()) + "\n}\n"


def breaks(old, new, place=""):
    """Yield each way in which `new` would fail a program that was written for `old`.

    All may grow, except that `positional` grows only at its end, and `required` only shrinks.
    """
    if type(old) is dict and type(new) is dict:
        for name in old:
            inner = f"{place} {name}".strip()
            yield from breaks(old[name], new[name], inner) if name in new else [f"{inner} is gone"]
    elif type(old) is list and type(new) is list:
        if place.endswith("required"):
            yield from (f"{place} has gained {name}" for name in new if name not in old)
        elif place.endswith("positional"):
            yield from [f"{place} was {old}, and is {new}"] if new[: len(old)] != old else []
        else:
            yield from (f"{place} has lost {name}" for name in old if name not in new)
    elif old != new:
        yield f"{place} was {old!r}, and is {new!r}"


def sources():
    """Yield each module's name and text."""
    for package in ("eventstore", "eventstore.projections", "eventstore.tools"):
        folder = ROOT / package.rpartition(".")[2]
        for file in sorted(folder.rglob("*.py")):
            parts = file.relative_to(folder).with_suffix("").parts
            yield ".".join([package, *parts]).removesuffix(".__init__"), file.read_text(encoding="utf-8")


def _python():
    modules = [import_module(name) for name, text in sources() if re.search(r"(?m)^__all__\b", text)]
    public = {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__}
    for name, value in public.items():
        if not inspect.isclass(value):
            yield name, signature(value) if callable(value) else {}
            continue
        bases = [base.__name__ for base in value.__mro__[1:-1] if base in public.values() or _is_foreign_api(base)]
        yield name, {"bases": bases, "attributes": _attributes(value)} | _constructor(value)
        yield from ((f"{name}.{method}", signature(function)) for method, function in _methods(value).items())
    yield "extras", sorted(PROJECT["optional-dependencies"].keys() - {"bench", "lint", "peers", "test"})


def _is_ours(cls):
    return cls.__module__.startswith("eventstore.")


def _is_foreign_api(base):
    packages = "builtins", "agents", "anthropic", "eventsourcing", "langgraph"
    return base.__module__.partition(".")[0] in packages and not base.__name__.startswith("_")


def _members(cls):
    """What a framework's base class adds is that framework's promise."""
    return {name: member for base in cls.__mro__[::-1] if _is_ours(base) for name, member in vars(base).items()}


def _methods(cls):
    found = {name: getattr(cls, name) for name in _members(cls) if name in _PROTOCOLS or not name.startswith("_")}
    return {name: member for name, member in found.items() if inspect.isroutine(member)}


def _attributes(cls):
    members = _members(cls)
    source = (
        "" if issubclass(cls, msgspec.Struct) or "__init__" not in members else inspect.getsource(members["__init__"])
    )
    names = {*members, *re.findall(r"self\.(\w+)\b(?!\()", source)}
    return sorted(name for name in names - _methods(cls).keys() if not name.startswith("_"))


def _constructor(cls):
    if issubclass(cls, msgspec.Struct):
        return signature(cls) if cls.__name__ in _MADE_BY_USERS else {}
    is_made_by_users = "__init__" in _members(cls) and cls.__name__ not in _MADE_BY_THE_LIBRARY
    return signature(cls) if is_made_by_users and not getattr(cls, "_is_protocol", False) else {}


def signature(function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    named = [each for each in parameters if each.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)]
    stars = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}
    if getattr(function, "__name__", "") in _PROTOCOLS - {"__call__"}:
        return {}  # Python calls these itself.
    return {
        "positional": [each.name for each in named if each.kind != Parameter.KEYWORD_ONLY],
        "accepts": [stars.get(each.kind, each.name) for each in parameters if each.kind != Parameter.POSITIONAL_ONLY],
        "required": [each.name for each in named if each.default is Parameter.empty],
        "defaults": {each.name: each.default for each in named if type(each.default) in _SCALARS},
        "is_async": inspect.iscoroutinefunction(function),
    }


def _commands():
    context = click.Context(main)
    commands = {f"command {name}": main.get_command(context, name) for name in main.list_commands(context)}
    for name, command in ({"command": main} | commands).items():
        placed = [each for each in command.params if isinstance(each, click.Argument)]
        arguments = {f"argument {number}": each for number, each in enumerate(placed, 1)}  # Help may rename them.
        flags = {
            flag: each for each in command.params if each not in placed for flag in each.opts + each.secondary_opts
        }
        both = arguments | flags
        shape = {
            "arguments": list(arguments),
            "switches": [flag for flag, each in flags.items() if each.is_flag],
            "options": [flag for flag, each in flags.items() if not each.is_flag],
            "required": [word for word, each in both.items() if each.required],
            "repeated": [word for word, each in both.items() if each.multiple or each.nargs == -1],
            "defaults": {word: each.default for word, each in both.items() if type(each.default) in (int, str)},
            "choices": {word: list(each.type.choices) for word, each in both.items() if hasattr(each.type, "choices")},
            "environment": [each.envvar for each in command.params if each.envvar],
        }
        yield name, shape


def _viewer():
    """The routes that are no pages are spelled out here, and a test asks a running viewer for each."""
    yield "viewer routes", ["POST /check", *(f"GET /{page}" for page in ("", "pulse", "data", *_PAGES))]
    yield "viewer parameters", list(PageParams.__struct_encode_fields__)


def _server():
    for route in ROUTES:
        fields = msgspec.structs.fields(route.arguments)
        shape = {
            "accepts": [field.encode_name for field in fields],
            "required": [field.encode_name for field in fields if field.required],
            "gives": list(getattr(route.result, "__struct_encode_fields__", ())),
        }
        yield f"server {route.method} {route.path}", shape


def _mcp_tools():
    with tempfile.TemporaryDirectory() as folder:
        for flags in ([], ["--graph"], ["--agent"]):
            with serving(folder, *flags) as client:
                for name, tool in client.tools.items():
                    shape = {"takes": _schema(tool.input_schema), "gives": _schema(tool.output_schema, "always")}
                    yield " ".join(["mcp", *flags, name]), shape


def _schema(schema, required="required"):
    """A result may gain fields that are `always` there, and lose none."""
    options = schema.get("anyOf", [schema])
    shape = {"types": [each["type"] for each in options if "type" in each]}
    shape |= {"default": schema["default"]} if "default" in schema else {}
    for each in options:
        if "items" in each:
            shape["items"] = _schema(each["items"], required)
        if "properties" in each:
            shape["fields"] = {name: _schema(field, required) for name, field in each["properties"].items()}
            shape[required] = each.get("required", [])
    return shape


if __name__ == "__main__":
    (THIS_RELEASE / "surface.json").write_text(as_json(current()))
