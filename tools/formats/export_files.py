"""Finding and reading the files of an export that is a zip or a folder.

The conversations of ChatGPT and of Claude are in files of the same name. OpenAI's privacy portal puts them into zips
inside its zip. Such an inner zip is copied to a temporary file, and everything else is read as a stream.
"""

import io
import os
import re
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.tools.ingest.record_checks import list_names
from eventstore.tools.textio.json_records import read_json
from eventstore.tools.textio.records import Record, open_text
from eventstore.util.reporting import Progress

MAX_UNPACKED_BYTES = 4 * 1024**3
MAX_COMPRESSION = 200  # Real text does not compress this well.
MAX_INNER_COMPRESSION = 20  # What is in a zip is compressed already.
MAX_INNER_ZIPS = 100
MAX_INNER_BYTES = 64 * 1024**3  # They hold the images too.
MAX_FILES = 10_000
MAX_LISTING_BYTES = 16 * 1024**2  # for the names of about 100,000 files

_SMALL_BYTES = 16 * 1024**2
_NAME = re.compile(r"conversations(?:-([0-9]{1,9}))?\.json", re.IGNORECASE)
_ENCRYPTED = 1
_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, NotImplementedError, ValueError, OverflowError)
_NO_EXPORT = "It has no conversations.json, so it is not an export of ChatGPT or Claude."


class _File(msgspec.Struct, frozen=True):
    """A file in a zip or a folder. `packed` is its size in the zip, and `within` names the inner zip that holds it."""

    path: PurePosixPath
    size: int
    packed: int
    open: Callable[[], IO[bytes]]
    within: str = ""


def is_zip(prefix: bytes) -> bool:
    return prefix.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def read_zip(file: IO[bytes], progress: Progress | None) -> Generator[Record, None, None]:
    """Yield the conversations in a zip, or in the zips inside it."""
    size = file.seek(0, os.SEEK_END)
    with ExitStack() as stack:
        zips = _Zips(stack)
        members = zips.members(file)
        if not (files := _conversation_files(members)):
            inner = _inner_zips(members)
            _check_expansion(inner, size, MAX_INNER_COMPRESSION, "inner zips", MAX_INNER_BYTES)
            files = [found for each in inner for found in zips.conversations_in(each, is_packed=True)]
        if not files:
            raise InvalidInputError(f"{_NO_EXPORT} If it is a spreadsheet, save it as CSV.")
        _check_expansion(files, size, MAX_COMPRESSION, "conversations", MAX_UNPACKED_BYTES)
        yield from _read(files, progress)


def read_conversations(folder: Path, progress: Progress | None) -> Generator[Record, None, None]:
    """Yield the conversations in a folder or its direct subfolders, or in the zips there. There may be none."""
    members = _files_in(folder, "*", "*/*")
    with ExitStack() as stack:
        if not (files := _conversation_files(members)):
            zips, inner = _Zips(stack), [each for each in _inner_zips(members) if _names_conversations(each)]
            files = [found for each in inner for found in zips.conversations_in(each, is_packed=False)]
            _check_expansion(
                files, sum(each.size for each in inner), MAX_COMPRESSION, "conversations", MAX_UNPACKED_BYTES
            )
        yield from _read(files, progress)


def read_matching(folder: Path, pattern: str, progress: Progress | None) -> Generator[Record, None, None]:
    """Return the records of the JSON files in a folder that match a pattern."""
    return _read([file for file in _files_in(folder, pattern) if not _is_hidden(file)], progress)


def no_export_error() -> InvalidInputError:
    return InvalidInputError(f"{_NO_EXPORT} Nor does it hold transcripts of Claude Code or pages of mem0.")


class _ListingReader(io.BufferedReader):
    """A zip's file. It limits what is read until `room` is None, since zipfile keeps all the names in memory."""

    room: int | None = None

    def read(self, size: int | None = -1, /) -> bytes:
        if self.room is not None and size is not None and size > 0:
            self.room -= size
            if self.room < 0:
                raise InvalidInputError(
                    f"The zip's list of files takes over {MAX_LISTING_BYTES:,} bytes. Unpack it, and import the folder."
                )
        return super().read(size)


class _Zips:
    """Opens the zips of one export, which share the limit on their lists of files."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._room = stack, MAX_LISTING_BYTES

    def members(self, file: IO[bytes]) -> list[_File]:
        reader = self._stack.enter_context(_ListingReader(io.FileIO(file.fileno(), closefd=False)))
        reader.room = self._room
        with _explaining_errors():
            archive = self._stack.enter_context(zipfile.ZipFile(reader))
        self._room, reader.room = reader.room, None
        named = ((each.filename.replace("\\", "/"), each) for each in archive.infolist())
        wanted = [(name, each) for name, each in named if _is_wanted(name.rpartition("/")[2])]
        if len(wanted) > MAX_FILES:
            raise InvalidInputError(f"It has over {MAX_FILES:,} zips and files of conversations, which is the limit.")
        return [
            _File(PurePosixPath(name), each.file_size, each.compress_size, partial(_open_member, archive, each))
            for name, each in wanted
        ]

    def conversations_in(self, inner: _File, *, is_packed: bool) -> list[_File]:
        with _explaining_errors(f"{inner.path}: "):
            file = self._stack.enter_context(tempfile.TemporaryFile() if is_packed else inner.open())  # noqa: SIM115
            if is_packed:
                with inner.open() as content:
                    shutil.copyfileobj(content, file)
                file.flush()
            members = self.members(file)
            if not (files := _conversation_files(members)) and _inner_zips(members):
                raise InvalidInputError("It holds further zips, which are nested too deep. Unpack it, and import that.")
        return [msgspec.structs.replace(each, within=f"{inner.path}: ") for each in files]


def _is_wanted(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) or name.lower().endswith(".zip")


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    if not 0 <= member.header_offset < archive.start_dir:
        raise zipfile.BadZipFile("a file would begin outside the zip")
    if member.flag_bits & _ENCRYPTED or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InvalidInputError("It is encrypted, or not packed with deflate. Unpack the zip, and import the folder.")
    return archive.open(member)


def _files_in(folder: Path, *patterns: str) -> list[_File]:
    paths = [path for pattern in patterns for path in folder.glob(pattern) if path.is_file()]
    return [_unpacked(path, folder) for path in paths]


def _unpacked(path: Path, folder: Path) -> _File:
    size = path.stat().st_size
    return _File(PurePosixPath(path.relative_to(folder)), size, size, lambda: path.open("rb"))


def _conversation_files(members: list[_File]) -> list[_File]:
    files = [file for file in members if _NAME.fullmatch(file.path.name)]
    if len(folders := {f"{file.path.parent}/" for file in files}) > 1:
        raise InvalidInputError(f"It has exports in several folders: {list_names(folders)}. Import them one at a time.")
    return files


def _inner_zips(members: list[_File]) -> list[_File]:
    """Return the zips that are named for conversations or, if none is, all of them."""
    zips = [file for file in members if file.path.suffix.lower() == ".zip" and not _is_hidden(file)]
    zips = list(filter(_names_conversations, zips)) or zips
    if len(zips) > MAX_INNER_ZIPS:
        raise InvalidInputError(f"It holds {len(zips):,} zips, and the limit is {MAX_INNER_ZIPS}. Import each alone.")
    return zips


def _names_conversations(file: _File) -> bool:
    return "conversations" in file.path.name.lower()


def _is_hidden(file: _File) -> bool:
    return file.path.name.startswith(".")  # such as the ._ files of macOS


def _check_expansion(files: list[_File], zip_bytes: int, ratio: int, what: str, max_bytes: int) -> None:
    """Refuse a zip bomb.

    The unpacked sizes that a zip states are safe to rely on, since zipfile reads no more than they say. The packed
    sizes are not, as files may overlap or be packed twice.
    """
    size, packed = sum(file.size for file in files), min(zip_bytes, sum(file.packed for file in files))
    if size > max_bytes or size > max(_SMALL_BYTES, ratio * packed):
        raise InvalidInputError(
            f"Its {what} would unpack from {packed:,} to {size:,} bytes. The limit is {ratio} times "
            f"their size, and {max_bytes:,} bytes. If you trust it, unpack it and import the folder."
        )


def _read(files: Iterable[_File], progress: Progress | None) -> Generator[Record, None, None]:
    """Yield the files' records, with a file's name before each location and error."""
    ordered = sorted(files, key=lambda file: (file.within, len(file.path.name), file.path.name))
    done, total = 0, sum(file.size for file in ordered)
    for file in ordered:
        prefix = f"{file.within}{file.path}: "
        with _explaining_errors(prefix), file.open() as content, open_text(content) as text:
            for record in read_json(text):
                changes: dict[str, Any] = {"fault": record.fault and prefix + record.fault, "item_lines": None}
                yield msgspec.structs.replace(record, location=prefix + record.location, **changes)
                if progress:
                    progress(done + content.tell(), total)
        done += file.size


@contextmanager
def _explaining_errors(prefix: str = "") -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(f"{prefix}{error}") from None
    except _DAMAGE as error:
        cause = str(error) or "it ends too soon"
        raise InvalidInputError(f"{prefix}The zip is damaged or incomplete: {cause:.200}. Download it again.") from None
