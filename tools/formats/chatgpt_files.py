"""Finding and reading the conversation files of a ChatGPT export, zipped or unpacked.

A zip is read as a stream, and nothing is extracted to disk.
"""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.tools.ingest.record_checks import list_names
from eventstore.tools.textio.json_records import read_json
from eventstore.tools.textio.records import Record, open_text
from eventstore.util.reporting import Progress

MAX_UNPACKED_BYTES = 4 * 1024**3
MAX_COMPRESSION = 200  # Real text does not compress this well.

_SMALL_BYTES = 16 * 1024**2
_NAME = re.compile(r"conversations(?:-([0-9]{1,9}))?\.json", re.IGNORECASE)
_ENCRYPTED = 1


class _File(msgspec.Struct, frozen=True):
    """A conversation file in a zip or a folder."""

    path: PurePosixPath
    size: int
    open: Callable[[], IO[bytes]]


def is_zip(prefix: bytes) -> bool:
    return prefix.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def read_zip(file: IO[bytes], progress: Progress | None) -> Iterator[Record]:
    """Yield the conversations in a zip."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if _NAME.fullmatch(_path_of(member).name)]
            _check_members(members)
            files = [_File(_path_of(each), each.file_size, partial(archive.open, each)) for each in members]
            yield from _read(files, progress)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
        raise InvalidInputError(f"The zip is damaged or incomplete: {error}. Download it again.") from None


def read_folder(folder: Path, progress: Progress | None) -> Iterator[Record]:
    """Return the conversations in a folder or its direct subfolders."""
    paths = [path for path in (*folder.glob("*"), *folder.glob("*/*")) if _NAME.fullmatch(path.name)]
    return _read([_unpacked(path, folder) for path in paths], progress)


def _unpacked(path: Path, folder: Path) -> _File:
    return _File(PurePosixPath(path.relative_to(folder)), path.stat().st_size, lambda: path.open("rb"))


def _path_of(member: zipfile.ZipInfo) -> PurePosixPath:
    return PurePosixPath(member.filename.replace("\\", "/"))


def _check_members(members: list[zipfile.ZipInfo]) -> None:
    """Refuse a zip bomb, and files that cannot be read.

    The sizes that a zip states are safe to rely on, since zipfile reads no more than they say.
    """
    size, packed = sum(member.file_size for member in members), sum(member.compress_size for member in members)
    if size > MAX_UNPACKED_BYTES or size > max(_SMALL_BYTES, MAX_COMPRESSION * packed):
        raise InvalidInputError(
            f"Its conversations would unpack from {packed:,} to {size:,} bytes. The limit is {MAX_COMPRESSION} times "
            f"their size, and {MAX_UNPACKED_BYTES:,} bytes. If you trust it, unpack it and import the folder."
        )
    for member in members:
        if member.header_offset < 0:
            raise zipfile.BadZipFile("a file would begin before the zip does")
        if member.flag_bits & _ENCRYPTED or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InvalidInputError(
                f"{member.filename!r:.80} is encrypted, or not packed with deflate. Unpack it, and import the folder."
            )


def _read(files: list[_File], progress: Progress | None) -> Iterator[Record]:
    if not files:
        raise InvalidInputError(
            "It has no conversations.json, so it is not a ChatGPT export. If it is a spreadsheet, save it as CSV."
        )
    if len(folders := {f"{file.path.parent}/" for file in files}) > 1:
        raise InvalidInputError(f"It has exports in several folders: {list_names(folders)}. Import them one at a time.")
    done, total = 0, sum(file.size for file in files)
    for file in sorted(files, key=lambda file: (len(file.path.name), file.path.name)):
        with file.open() as content, open_text(content) as text:
            for record in _prefix_errors(read_json(text), f"{file.path}: "):
                yield record
                if progress:
                    progress(done + content.tell(), total)
        done += file.size


def _prefix_errors(records: Iterable[Record], prefix: str) -> Iterator[Record]:
    """Put a file's name before each record's location and error."""
    try:
        for record in records:
            yield Record(prefix + record.location, record.value, record.fault and prefix + record.fault)
    except InvalidInputError as error:
        raise InvalidInputError(f"{prefix}{error}") from None
