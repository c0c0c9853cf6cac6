"""MCP tools as plain functions from one Struct to another, with JSON Schemas derived from their types."""

import inspect
from collections.abc import Callable
from typing import Any, get_type_hints

import msgspec

from eventstore import InvalidInputError
from eventstore.tools.reads import TrackedMemory

Handler = Callable[[TrackedMemory, Any], msgspec.Struct]
Limiter = Callable[[msgspec.Struct], msgspec.Struct]  # It raises, or returns the arguments to use.


class Tool(msgspec.Struct, frozen=True):
    """One MCP tool. The name and docstring of `handler` are its name and description, so they are written for a model.

    `handler` gets the memory of the server's namespace and never the store, so no argument can reach another namespace.
    It adds the entries that it returns to the memory's `reads`. A tool that `writes` only adds to the memory, unless it
    `replaces` or `removes` values.
    """

    handler: Handler
    writes: bool = False
    replaces: bool = False
    removes: bool = False

    @property
    def name(self) -> str:
        return self.handler.__name__

    @property
    def description(self) -> str:
        return " ".join(str(inspect.getdoc(self.handler)).split())

    @property
    def input_schema(self) -> dict[str, Any]:
        return _schema_of(get_type_hints(self.handler)["arguments"], {})

    @property
    def output_schema(self) -> dict[str, Any]:
        return _schema_of(get_type_hints(self.handler)["return"], {"additionalProperties": False})

    def call(self, memory: TrackedMemory, arguments: dict[str, Any], limit: Limiter | None = None) -> dict[str, Any]:
        """Validate and limit the arguments, run the tool, and return its result as plain data."""
        try:  # Not strict, since models often send a number as text.
            checked = msgspec.convert(arguments, get_type_hints(self.handler)["arguments"], strict=False)
        except msgspec.ValidationError as error:
            names = ", ".join(self.input_schema["properties"])
            raise InvalidInputError(
                f"Invalid arguments for {self.name}: {str(error)[:300]}. It takes {names}. Correct them and call again."
            ) from None
        result: dict[str, Any] = msgspec.to_builtins(self.handler(memory, limit(checked) if limit else checked))
        return result


class Toolset(msgspec.Struct, frozen=True):
    """A server's tools and instructions. `to_text` renders a result for clients that give their model only text."""

    instructions: str
    tools: list[Tool]
    to_text: Callable[[dict[str, Any]], str]


def _schema_of(struct: type, object_keywords: dict[str, Any]) -> dict[str, Any]:
    """Return a JSON Schema without references, which some clients cannot follow."""
    [root], definitions = msgspec.json.schema_components([struct], ref_template="{name}")

    def inline_refs(part: Any) -> Any:
        if type(part) is list:
            return list(map(inline_refs, part))
        if type(part) is not dict:
            return part
        if "$ref" in part:
            part = definitions[part["$ref"]] | object_keywords | part
        return {
            name: inline_refs(value) for name, value in part.items() if name not in ("$ref", "title") and value != []
        }

    return dict(inline_refs(root))
