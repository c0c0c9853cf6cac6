"""A tool as the server offers it: a function from one Struct to another, whose types give its schemas."""

import inspect
from collections.abc import Callable
from typing import Any, get_type_hints

import msgspec

from eventstore import InvalidInputError, Memory


class Tool(msgspec.Struct, frozen=True):
    """The name and the docstring of `work` are the tool's name and description, so they are written for a model.

    `work` gets the memory of the server's namespace and never the store, so no argument can lead anywhere else.
    """

    work: Callable[[Memory, Any], msgspec.Struct]
    writes: bool = False
    removes: bool = False

    @property
    def name(self) -> str:
        return self.work.__name__

    @property
    def description(self) -> str:
        return " ".join(str(inspect.getdoc(self.work)).split())

    @property
    def input_schema(self) -> dict[str, Any]:
        return _schema_of(get_type_hints(self.work)["arguments"], {})

    @property
    def output_schema(self) -> dict[str, Any]:
        return _schema_of(get_type_hints(self.work)["return"], {"additionalProperties": False})

    def call(self, memory: Memory, arguments: dict[str, Any]) -> dict[str, Any]:
        try:  # Not strict, since models often send a number as text.
            checked = msgspec.convert(arguments, get_type_hints(self.work)["arguments"], strict=False)
        except msgspec.ValidationError as error:
            names = ", ".join(self.input_schema["properties"])
            raise InvalidInputError(
                f"Invalid arguments for {self.name}: {str(error)[:300]}. It takes {names}. Correct them and call again."
            ) from None
        result: dict[str, Any] = msgspec.to_builtins(self.work(memory, checked))
        return result


class Toolset(msgspec.Struct, frozen=True):
    """`show` gives a result as text, for the clients that pass nothing else on to their model."""

    instructions: str
    tools: list[Tool]
    show: Callable[[dict[str, Any]], str]


def _schema_of(struct: type, of_each_object: dict[str, Any]) -> dict[str, Any]:
    """Return a JSON Schema without references, which some clients cannot follow."""
    [root], definitions = msgspec.json.schema_components([struct], ref_template="{name}")

    def inlined(part: Any) -> Any:
        if type(part) is list:
            return list(map(inlined, part))
        if type(part) is not dict:
            return part
        if "$ref" in part:
            part = definitions[part["$ref"]] | of_each_object | part
        return {name: inlined(value) for name, value in part.items() if name not in ("$ref", "title") and value != []}

    return dict(inlined(root))
