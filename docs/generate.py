"""Writes the generated parts of the docs from the code and the benchmarks' figures: `make docs`.

A part stands between `<!-- generated: NAME ... -->` and `<!-- end -->`. All else on those pages is written by hand.
"""

import ast
import inspect
import json
import re
import runpy
import sys
import textwrap
from collections import Counter
from functools import cache
from importlib import import_module
from pathlib import Path

import click
import msgspec

from eventstore.tools.cli import COMMAND_GROUPS, COMMANDS, commands_in_group, examples_of, load_command, main
from eventstore.tools.server.api import ROUTES

DOCS = Path(__file__).parent
BENCHMARKS = DOCS.with_name("benchmarks")
PART = re.compile(r"^(<!-- generated: (.*?) -->\n).*?^<!-- end -->$", re.MULTILINE | re.DOTALL)
ADAPTERS = ("anthropic", "eventsourcing", "langgraph", "openai_agents")
PUBLIC_MODULES = (
    "eventstore",
    *(f"eventstore.tools.{name}" for name in ("importers", "exporters", "embedding", "viewer", "access", "server")),
    *(f"eventstore.tools.adapters.{name}" for name in ADAPTERS),
)

_WIDTH = 120
_WITH_DEFAULTS = ("Embedder", "Fact", "Limits", "NewEvent", "Settings")  # The defaults of results would say nothing.
_FIELDS_ONLY = ("Phase",)  # Its methods are for the code that runs the checks.
_COMMON_FROM = 5  # A flag that so many commands have is described once.


@cache
def public_names():
    """Map each name to the module that it is imported from."""
    return {name: module for module in PUBLIC_MODULES for name in import_module(module).__all__}


@cache
def documented_things():
    """Map each public name to its class or function."""
    return {name: getattr(import_module(module), name) for name, module in public_names().items()}


def python_part(names):
    things = documented_things()
    if unknown := [name for name in names if name not in things]:
        sys.exit(f"docs/python.md names what is not public: {', '.join(unknown)}. Take it out.")
    stubs = (_class(things[name]) if inspect.isclass(things[name]) else _function(things[name]) for name in names)
    return "```python\n" + "\n\n".join("\n".join(stub) for stub in stubs) + "\n```\n"


def commands_part(names):
    flags = Counter(_flag_row(flag) for name in COMMANDS for flag in _flags(load_command(name)))
    common = [row for row, count in flags.most_common() if count >= _COMMON_FROM]
    if names == ["flags"]:
        return _flag_table(common) + "\n"
    if names == ["tasks"]:
        links = {
            task: ", ".join(f"[{each.name}](#{each.name})" for each in commands_in_group(task))
            for task in COMMAND_GROUPS
        }
        return "| Group | Commands |\n|---|---|\n" + "".join(f"| {task} | {row} |\n" for task, row in links.items())
    sections = (
        part
        for task in COMMAND_GROUPS
        for part in (f"## {task}", *(_command(c, common) for c in commands_in_group(task)))
    )
    return "\n\n".join(sections) + "\n"


def performance_part(words):
    tables = runpy.run_path(str(BENCHMARKS / "results.py"))
    figures = json.loads((BENCHMARKS / f"{words[0]}.json").read_text())
    if words == ["results"]:
        return tables["results_table"](figures["rounds"])
    return "\n".join(tables["scale_tables"](figures))


def routes_part(_):
    summaries = (route.handler.__doc__.splitlines()[0].rstrip(".") for route in ROUTES)
    rows = [f"| `{each.method} {each.path}` | {each.right or 'any'} | {next(summaries)} |" for each in ROUTES]
    return "\n".join(["| Route | Right | What it does |", "|---|---|---|", *rows, ""])


PAGES = {
    DOCS / "server.md": routes_part,
    DOCS / "python.md": python_part,
    DOCS / "commands.md": commands_part,
    DOCS / "performance.md": performance_part,
}


def regenerated(page):
    return PART.sub(lambda part: f"{part[1]}\n{PAGES[page](part[2].split())}\n<!-- end -->", page.read_text())


def _source(thing):
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def _text(annotation):
    """As the source has it, with its aliases, which read better than what they stand for."""
    text = ast.unparse(annotation).replace("str | os.PathLike[str]", "StorePath")
    return text.replace("'", '"' if "Literal[" in text else "")


def _members(cls):
    """Its own public methods and properties, less those that a framework's base class defines."""
    theirs = {name for base in cls.__mro__ if not base.__module__.startswith("eventstore.") for name in dir(base)}
    members = {
        name: getattr(member, "fget", None) or getattr(member, "__func__", member) for name, member in vars(cls).items()
    }
    members = {name: each for name, each in members.items() if inspect.isfunction(each) and name[0] != "_"}
    return {name: each for name, each in members.items() if name not in theirs}, [n for n in members if n in theirs]


def _fields(cls):
    nodes = (node for node in _source(cls).body if isinstance(node, ast.AnnAssign))
    return {node.target.id: _text(node.annotation) for node in nodes if node.target.id[0] != "_"}


def _literal(value):
    return repr(value).replace("'", '"')


def _function(function, name=None, indent="", decorator=None):
    node, signature = _source(function), inspect.signature(function)
    types = {each.arg: each.annotation for each in ast.walk(node.args) if isinstance(each, ast.arg)}
    parameters, is_starred = [], False
    for each in signature.parameters.values():
        if each.kind is each.KEYWORD_ONLY and not is_starred:
            parameters.append("*")
        is_starred = each.kind >= each.VAR_POSITIONAL
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        annotation = f": {_text(types[each.name])}" if types[each.name] else ""
        default = "" if each.default is each.empty else f" = {_literal(each.default)}"
        parameters.append(f"{stars}{each.name}{annotation}{default}")
    if node.args.posonlyargs:
        parameters.insert(len(node.args.posonlyargs), "/")
    opening = f"{indent}{'async ' * inspect.iscoroutinefunction(function)}def {name or function.__name__}("
    docstring = _docstring(function.__doc__, indent + "    ")
    closing = f") -> {_text(node.returns)}:{'' if docstring else ' ...'}"
    words = [*(f"{each}," for each in parameters[:-1]), f"{''.join(parameters[-1:])}{closing}"]
    lines = [opening + words[0]]
    for word in words[1:]:
        if len(lines[-1]) + len(word) < _WIDTH:
            lines[-1] += f" {word}"
        else:
            lines.append(f"{indent}        {word}")
    return [*([f"{indent}@{decorator}"] if decorator else []), *lines, *docstring]


def _docstring(text, indent):
    if not text:
        return []
    first, *rest = inspect.cleandoc(text).split("\n")
    lines = [f'"""{first}', *rest, '"""'] if rest else [f'"""{first}"""']
    return [(indent + line).rstrip() for line in lines]


def _comment(text):
    return textwrap.wrap(text, _WIDTH, initial_indent="    # ", subsequent_indent="    # ")


def _class(cls):
    bases = [base.__name__ for base in cls.__bases__ if base not in (object, msgspec.Struct)]
    shown = ", ".join(name for name in bases if name[0] != "_" and name != "Generic")
    opening = f"class {cls.__name__}{f'({shown})' if shown else ''}:"
    head = [opening, *_docstring(vars(cls).get("__doc__"), "    "), *_attributes(cls)]
    lines = head + [line for method in _methods(cls) for line in ("", *method)]
    return lines if len(lines) > 1 else [opening, "    ..."]


def _attributes(cls):
    parameters = inspect.signature(cls).parameters.values() if cls.__name__ in _WITH_DEFAULTS else ()
    defaults = {each.name: f" = {_literal(each.default)}" for each in parameters if each.default is not each.empty}
    lines = [f"    {name}: {kind}{defaults.get(name, '')}" for name, kind in _fields(cls).items()]
    for name, getter in _members(cls)[0].items():
        if isinstance(vars(cls)[name], property):
            note = f"  # {' '.join(getter.__doc__.split())}" if getter.__doc__ else ""
            lines.append(f"    {name}: {_text(_source(getter).returns)}{note}")
    return lines


def _methods(cls):
    if issubclass(cls, Exception) or cls.__name__ in _FIELDS_ONLY:
        return
    is_ours = inspect.isfunction(cls.__init__) and cls.__init__.__module__.startswith("eventstore.")
    if is_ours and not cls.__name__.endswith(("View", "Batch")):  # Those are made by a Memory.
        yield _function(cls.__init__, indent="    ")
    own, frameworks = _members(cls)
    awaited = [name for name, each in own.items() if inspect.iscoroutinefunction(each) and hasattr(each, "__wrapped__")]
    for name, each in own.items():
        if name not in awaited and not isinstance(vars(cls)[name], property):
            yield _function(each, name, "    ", "classmethod" if isinstance(vars(cls)[name], classmethod) else None)
    if awaited:
        yield _comment(f"To be awaited, with the arguments of the plain call: {', '.join(awaited)}")
    if frameworks:
        yield _comment(f"As the framework defines them: {', '.join(frameworks)}")


def _flags(command):
    return [parameter for parameter in command.params if isinstance(parameter, click.Option)]


def _flag_row(flag):
    names, text = flag.get_help_record(click.Context(click.Command("eventstore")))
    if isinstance(flag.type, click.Choice) and not flag.metavar:
        names, text = (
            f"{flag.opts[-1]} NAME",
            f"{text} Choices: {', '.join(f'`{each}`' for each in flag.type.choices)}.",
        )
    notes = [f"By default, `{flag.default}`."] if flag.show_default else []
    notes += [f"Or set `{flag.envvar}`."] if flag.envvar else []
    notes += ["Required."] if flag.required else []
    return names, " ".join([re.sub(r"  \[.*\]", "", text), *notes])


def _flag_table(rows):
    return "\n".join(["| Flag | Meaning |", "|---|---|", *(f"| `{names}` | {_coded(text)} |" for names, text in rows)])


def _coded(text):
    return re.sub(r"(?<![\w`-])(--[a-z][a-z-]*)", r"`\1`", text)


def _command(command, common):
    context = click.Context(command, **main.context_settings)  # A command keeps the help flags of its first context.
    usage = " ".join(["eventstore", command.name, *command.collect_usage_pieces(context)[1:]])
    about = " ".join(command.help.partition("\b")[0].split())
    rows = [_flag_row(flag) for flag in _flags(command)]
    names = (re.search("--[a-z-]+", row[0])[0] for row in rows if row in common)
    shared = ", ".join(f"`{name}`" for name in names if name not in ("--secret-file", "--witness"))
    own = [row for row in rows if row not in common]
    text = _coded(about) + (f" It takes {shared}." if shared else "")
    return "\n\n".join(
        [
            f"### {command.name}",
            f"`{usage}`",
            textwrap.fill(text, _WIDTH, break_on_hyphens=False, break_long_words=False),
            *([_flag_table(own)] if own else []),
            "\n".join(["```sh", *examples_of(command), "```"]),
        ]
    )


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(regenerated(page))
