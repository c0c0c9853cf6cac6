"""The memory tool's commands. Answers and errors match those of the SDK's file tool, which the model expects."""

import re
from bisect import bisect_left

from anthropic.tools import ToolError

from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.text import text_of
from eventstore.tools.adapters.anthropic import paths
from eventstore.tools.adapters.anthropic.files import FileTree
from eventstore.tools.adapters.anthropic.paths import ROOT, MemoryPath

_MAX_LINES = 999_999
_LEVELS_LISTED = 2
_CONTEXT_LINES = 2
_DIRECTORY_BYTES = 4096  # the size that a file system typically reports


def view(tree: FileTree, path: MemoryPath, view_range: list[int] | None) -> str:
    key = path.key()
    if not tree.file(key) and ((entries := tree.below(key)) or key == ROOT):
        return _listing(path, entries)
    file = _require_file(tree, path)
    lines = text_of(file).split("\n")
    if len(lines) > _MAX_LINES:
        raise ToolError(f"File {path.written} exceeds maximum line limit of {_MAX_LINES:,} lines.")
    first, last = view_range if view_range and len(view_range) == 2 else (1, -1)
    shown = _numbered(lines, first - 1, None if last == -1 else last)
    tree.shown += [file] if shown else []
    return f"Here's the content of {path.written} with line numbers:\n{shown}"


def create(tree: FileTree, path: MemoryPath, file_text: str) -> str:
    tree.create(_require_free(tree, path), file_text)
    return f"File created successfully at: {path.written}"


def str_replace(tree: FileTree, path: MemoryPath, old_str: str, new_str: str) -> str:
    file = _require_text(tree, path)
    if old_str not in file.value:
        raise ToolError(f"No replacement was performed, old_str `{old_str}` did not appear verbatim in {path.written}.")
    if file.value.count(old_str) > 1:
        raise ToolError(
            f"No replacement was performed. Multiple occurrences of old_str `{old_str}` in lines: "
            f"{', '.join(map(str, _lines_with(old_str, file.value)))}. Please ensure it is unique"
        )
    text, line = file.value.replace(old_str, new_str), file.value.count("\n", 0, file.value.index(old_str))
    tree.edit(file, text)
    tree.shown.append(file)  # The snippet has the lines around the change.
    shown = _numbered(text.split("\n"), line - _CONTEXT_LINES, line + 1 + _CONTEXT_LINES)
    return f"The memory file has been edited. Here is the snippet showing the change (with line numbers):\n{shown}"


def insert(tree: FileTree, path: MemoryPath, insert_line: int, insert_text: str) -> str:
    file = _require_text(tree, path)
    lines = file.value.removesuffix("\n").split("\n") if file.value else []
    if not 0 <= insert_line <= len(lines):
        raise ToolError(
            f"Invalid `insert_line` parameter: {insert_line}. It should be within the range [0, {len(lines)}]."
        )
    text = "\n".join([*lines[:insert_line], insert_text.rstrip("\n"), *lines[insert_line:]])
    tree.edit(file, text.removesuffix("\n") + "\n")
    return f"The file {path.written} has been edited."


def delete(tree: FileTree, path: MemoryPath) -> str:
    if not (entries := _entries_to_remove(tree, path)):
        raise ToolError(f"The path {path.written} does not exist")
    tree.delete(entries)
    tree.keep_parent(path.key(), entries)
    return f"Successfully deleted {path.written}"


def rename(tree: FileTree, old_path: MemoryPath, new_path: MemoryPath) -> str:
    if not (entries := _entries_to_remove(tree, old_path)):
        raise old_path.error(paths.MISSING)
    old, new = old_path.key(), _require_free(tree, new_path)
    if old in paths.parents_of(new):
        raise new_path.error(paths.INTO_ITSELF)
    for entry in entries:
        tree.move(entry, new + entry.key.removeprefix(old))
    if not new.startswith(old.rpartition("/")[0] + "/"):
        tree.keep_parent(old, entries)
    return f"Successfully renamed {old_path.written} to {new_path.written}"


def clear_all_memory(tree: FileTree) -> str:
    tree.delete(tree.below(ROOT))
    return "All memory cleared"


def _require_file(tree: FileTree, path: MemoryPath) -> Entry:
    if file := tree.file(path.key()):
        return file
    if tree.exists(path.key()):
        raise path.error(paths.NOT_A_FILE)
    raise ToolError(f"The path {path.written} does not exist. Please provide a valid path.")


def _require_text(tree: FileTree, path: MemoryPath) -> Entry:
    """Return a file that holds text. Another writer may have stored a dict, which an edit would turn into a string."""
    file = _require_file(tree, path)
    if type(file.value) is not str:
        raise ToolError(f"The file {path.written} holds data that is not text, so it can be viewed but not edited.")
    return file


def _require_free(tree: FileTree, path: MemoryPath) -> str:
    """Return the key of a path at which a file can be created."""
    key = path.key()
    if tree.is_under_a_file(key):
        raise path.error(paths.NOT_A_DIRECTORY)
    if tree.exists(key):
        raise path.error(paths.EXISTS)
    return key


def _entries_to_remove(tree: FileTree, path: MemoryPath) -> list[Entry]:
    key = path.key()
    if key == ROOT:
        raise path.error(paths.INVALID)
    entries = tree.entries_at(key)
    if not entries and tree.is_under_a_file(key):
        raise path.error(paths.NOT_A_DIRECTORY)
    return entries


def _listing(path: MemoryPath, entries: list[Entry]) -> str:
    key = path.key()
    sizes = {}
    for entry in entries:
        shown = key + "/"
        for name in re.findall("[^/]+/?", entry.key.removeprefix(shown))[:_LEVELS_LISTED]:
            if name.startswith("."):
                break
            shown += name
            sizes[shown] = _DIRECTORY_BYTES if name.endswith("/") else len(text_of(entry).encode())
    rows = [f"{_format_size(size)}\t{name}" for name, size in [(path.written, _DIRECTORY_BYTES), *sizes.items()]]
    title = f"Here're the files and directories up to {_LEVELS_LISTED} levels deep in {path.written}"
    return "\n".join([f"{title}, excluding hidden items:", *rows])


def _format_size(size_bytes: int) -> str:
    unit, factor = next(each for each in (("M", 1 << 20), ("K", 1 << 10), ("B", 1)) if (size_bytes or 1) >= each[1])
    return f"{size_bytes / factor:.{1 if size_bytes % factor else 0}f}{unit}"


def _numbered(lines: list[str], start: int, end: int | None) -> str:
    start = max(0, start)
    return "\n".join(f"{number:6}\t{line}" for number, line in enumerate(lines[start:end], start + 1))


def _lines_with(part: str, text: str) -> list[int]:
    """Return the line number of each occurrence, including overlapping ones."""
    breaks = [match.start() for match in re.finditer("\n", text)]
    return [bisect_left(breaks, match.start()) + 1 for match in re.finditer(f"(?={re.escape(part)})", text)]
