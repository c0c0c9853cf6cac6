"""The SDK's two interfaces over the commands, each of which runs as one batch."""

from collections.abc import Callable
from typing import Any

import msgspec
from anthropic.tools import ToolError
from anthropic.tools.memory import BetaAbstractMemoryTool, BetaAsyncAbstractMemoryTool
from anthropic.types.beta import BetaCacheControlEphemeralParam as CacheControl
from anthropic.types.beta import BetaMemoryTool20250818CreateCommand as Create
from anthropic.types.beta import BetaMemoryTool20250818DeleteCommand as Delete
from anthropic.types.beta import BetaMemoryTool20250818InsertCommand as Insert
from anthropic.types.beta import BetaMemoryTool20250818RenameCommand as Rename
from anthropic.types.beta import BetaMemoryTool20250818StrReplaceCommand as StrReplace
from anthropic.types.beta import BetaMemoryTool20250818ViewCommand as View

from eventstore.errors import InvalidInputError
from eventstore.projections.memory.memory import Memory, writer_of
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.view import reading_of
from eventstore.projections.memory.writes import Write
from eventstore.store import EventStore
from eventstore.tools.adapters.anthropic import commands
from eventstore.tools.adapters.anthropic.paths import MemoryPath
from eventstore.tools.adapters.anthropic.tree import Tree
from eventstore.tools.planning import carry_out
from eventstore.waiting import in_thread


class MemoryTool(BetaAbstractMemoryTool):
    """Stands in for `BetaLocalFilesystemMemoryTool`. A file is the entry under its path, in exactly `namespace`.

    What the model got wrong raises ToolError, and writes nothing. The store's own errors are raised as they are.
    """

    def __init__(
        self,
        store: EventStore,
        namespace: str = "memories",
        *,
        actor: str | None = None,
        run: str | None = None,
        cache_control: CacheControl | None = None,
    ) -> None:
        super().__init__(cache_control=cache_control)
        self._memory = Memory(store, namespace, actor=actor, run=run)

    def view(self, command: View) -> str:
        tree = Tree(reading_of(self._memory), writer_of(self._memory, None, ())[1])
        return commands.view(tree, _path(command), _field(command, "view_range", list[int] | None))

    def create(self, command: Create) -> str:
        return self._change(commands.create, _path(command), _field(command, "file_text"))

    def str_replace(self, command: StrReplace) -> str:
        old, new = _field(command, "old_str"), _field(command, "new_str")
        return self._change(commands.str_replace, _path(command), old, new)

    def insert(self, command: Insert) -> str:
        line, text = _field(command, "insert_line", int), _field(command, "insert_text")
        return self._change(commands.insert, _path(command), line, text)

    def delete(self, command: Delete) -> str:
        return self._change(commands.delete, _path(command))

    def rename(self, command: Rename) -> str:
        return self._change(commands.rename, _path(command, "old_path"), _path(command, "new_path"))

    def clear_all_memory(self) -> str:
        """Delete every file. The memory's other entries stay, and history keeps the files."""
        return self._change(commands.clear_all_memory)

    def _change(self, command: Callable[..., str], *arguments: object) -> str:
        """Run a command, and again if another writer changed what it read. Its name is the reason of its events."""
        log, writer = writer_of(self._memory, command.__name__, ())

        def plan(reading: Reading) -> tuple[list[Write], str]:
            tree = Tree(reading, writer)
            answer = command(tree, *arguments)
            return tree.writes(), answer

        try:
            return carry_out(log, writer, plan)
        except InvalidInputError as error:  # a text or a path that is too long, or is not Unicode
            raise ToolError(f"memory: {error}") from error


class AsyncMemoryTool(BetaAsyncAbstractMemoryTool):
    """`MemoryTool` for the async client. A command that is cancelled is carried out wholly, or not at all."""

    def __init__(
        self,
        store: EventStore,
        namespace: str = "memories",
        *,
        actor: str | None = None,
        run: str | None = None,
        cache_control: CacheControl | None = None,
    ) -> None:
        super().__init__(cache_control=cache_control)
        self._tool = MemoryTool(store, namespace, actor=actor, run=run)

    async def view(self, command: View) -> str:
        return await in_thread(self._tool.view, command)

    async def create(self, command: Create) -> str:
        return await in_thread(self._tool.create, command)

    async def str_replace(self, command: StrReplace) -> str:
        return await in_thread(self._tool.str_replace, command)

    async def insert(self, command: Insert) -> str:
        return await in_thread(self._tool.insert, command)

    async def delete(self, command: Delete) -> str:
        return await in_thread(self._tool.delete, command)

    async def rename(self, command: Rename) -> str:
        return await in_thread(self._tool.rename, command)

    async def clear_all_memory(self) -> str:
        return await in_thread(self._tool.clear_all_memory)


def _path(command: object, name: str = "path") -> MemoryPath:
    return MemoryPath(_field(command, name))


def _field(command: object, name: str, kind: Any = str) -> Any:
    """The SDK builds a command from the model's input without checking it."""
    try:
        return msgspec.convert(getattr(command, name, None), kind)
    except msgspec.ValidationError as error:
        raise ToolError(f"Invalid `{name}` parameter: {error}.") from None
