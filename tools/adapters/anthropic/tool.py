"""The sync and async memory tools for the Anthropic SDK. Each command runs as one atomic batch."""

import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from anthropic.tools import ToolError
from anthropic.tools.memory import BetaAbstractMemoryTool, BetaAsyncAbstractMemoryTool
from anthropic.types.beta import BetaCacheControlEphemeralParam as CacheControl
from anthropic.types.beta import BetaMemoryTool20250818Command as Command
from anthropic.types.beta import BetaMemoryTool20250818CreateCommand as Create
from anthropic.types.beta import BetaMemoryTool20250818DeleteCommand as Delete
from anthropic.types.beta import BetaMemoryTool20250818InsertCommand as Insert
from anthropic.types.beta import BetaMemoryTool20250818RenameCommand as Rename
from anthropic.types.beta import BetaMemoryTool20250818StrReplaceCommand as StrReplace
from anthropic.types.beta import BetaMemoryTool20250818ViewCommand as View

from eventstore.errors import InvalidInputError
from eventstore.log.aio import in_thread
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import Entry, entry_of
from eventstore.projections.entries.writer import PendingWrite
from eventstore.projections.memory.memory import writer_of
from eventstore.projections.memory.reads import observers
from eventstore.projections.memory.transaction import transact
from eventstore.projections.memory.view import reader_of
from eventstore.store import EventStore
from eventstore.tools.adapters.anthropic import commands
from eventstore.tools.adapters.anthropic.files import FileTree
from eventstore.tools.adapters.anthropic.paths import MemoryPath
from eventstore.tools.reads import RunReads, TrackedMemory

_COMMANDS = ("view", "create", "str_replace", "insert", "delete", "rename")


class MemoryTool(BetaAbstractMemoryTool):
    """A replacement for `BetaLocalFilesystemMemoryTool`. A file is the entry in `namespace` whose key is its path.

    An invalid command from the model raises ToolError and writes nothing. The store's own errors are raised unchanged.
    Each write cites the files that the model was shown earlier in the same run. Without `run`, that gets a new id.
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
        self._new_memory = partial(TrackedMemory, store, namespace, actor=actor)
        self.start_run(run)

    @property
    def run(self) -> str:
        """The id of the current run, by which its writes can be reverted."""
        return str(writer_of(self._memory, None, ())[1].run)

    def start_run(self, run: str | None = None) -> str:
        """Start a run for a new conversation, and return its id. Its writes cite nothing that was read before."""
        self._memory = self._new_memory(RunReads(), run=f"claude-{uuid.uuid4().hex[:12]}" if run is None else run)
        return self.run

    def execute(self, command: Command) -> Any:
        return super().execute(_known(command))

    def view(self, command: View) -> str:
        memory = self._memory
        tree = FileTree(reader_of(memory), writer_of(memory, None, ())[1])
        answer = commands.view(tree, _path(command), _field(command, "view_range", list[int] | None))
        _note_shown(memory, tree.shown)
        return answer

    def create(self, command: Create) -> str:
        return self._run_write(commands.create, _path(command), _field(command, "file_text"))

    def str_replace(self, command: StrReplace) -> str:
        old, new = _field(command, "old_str"), _field(command, "new_str", str | None) or ""
        return self._run_write(commands.str_replace, _path(command), old, new)

    def insert(self, command: Insert) -> str:
        line, text = _field(command, "insert_line", int), _field(command, "insert_text")
        return self._run_write(commands.insert, _path(command), line, text)

    def delete(self, command: Delete) -> str:
        return self._run_write(commands.delete, _path(command))

    def rename(self, command: Rename) -> str:
        return self._run_write(commands.rename, _path(command, "old_path"), _path(command, "new_path"))

    def clear_all_memory(self) -> str:
        """Delete every file. The memory's other entries remain, and history keeps the files."""
        return self._run_write(commands.clear_all_memory)

    def _run_write(self, command: Callable[..., str], *arguments: object) -> str:
        """Run a command, retrying if another writer changes what it read. Its name becomes the events' reason."""
        memory = self._memory
        log, writer = writer_of(memory, command.__name__, ())
        if command is commands.clear_all_memory:  # The program calls it, whatever the model has read.
            writer = msgspec.structs.replace(writer, committer=None)

        answer, shown = "", list[Entry]()

        def plan(reader: EntryReader) -> list[PendingWrite]:
            nonlocal answer, shown
            tree = FileTree(reader, writer)
            answer, shown = command(tree, *arguments), tree.shown
            return tree.writes()

        try:
            events = transact(log, writer, plan, idempotency_key=None, is_repeat=lambda _: False)
        except InvalidInputError as error:  # a text or a path that is too long, or is not Unicode
            raise ToolError(f"memory: {error}") from error
        if shown:  # A snippet has text of both the edited version and the new one.
            _note_shown(memory, [*shown, *map(entry_of, events)])
        return answer


class AsyncMemoryTool(BetaAsyncAbstractMemoryTool):
    """`MemoryTool` for the async client. A cancelled command takes effect completely or not at all."""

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

    @property
    def run(self) -> str:
        """The id of the current run, by which its writes can be reverted."""
        return self._tool.run

    def start_run(self, run: str | None = None) -> str:
        """Start a run for a new conversation, and return its id. Its writes cite nothing that was read before."""
        return self._tool.start_run(run)

    async def execute(self, command: Command) -> Any:
        return await super().execute(_known(command))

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


def _note_shown(memory: TrackedMemory, entries: list[Entry]) -> None:
    """Record what an answer shows: for this tool's later writes, and for a framework's run that it is used in."""
    memory.reads.add(entries)
    for observer in observers:
        observer(writer_of(memory, None, ())[0], entries)


def _known(command: Command) -> Command:
    if (name := getattr(command, "command", None)) not in _COMMANDS:
        raise ToolError(f"Invalid `command` parameter: {name!r:.40}. The commands are {', '.join(_COMMANDS)}.")
    return command


def _path(command: object, name: str = "path") -> MemoryPath:
    return MemoryPath(_field(command, name))


def _field(command: object, name: str, kind: Any = str) -> Any:
    """Return a field of a command after checking its type, since the SDK does not validate the model's input."""
    try:
        return msgspec.convert(getattr(command, name, None), kind)
    except msgspec.ValidationError as error:
        raise ToolError(f"Invalid `{name}` parameter: {error}.") from None
