"""The conversations in ChatGPT's export, zipped or unpacked. A zip is read as a stream, and nothing is extracted."""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.progress import Progress
from eventstore.tools.importers.checking import listed
from eventstore.tools.json_input import read_json
from eventstore.tools.text_input import Record, decoded

MAX_UNPACKED_BYTES = 4 * 1024**3
MAX_COMPRESSION = 200  # Only filler shrinks so much.

_SMALL_BYTES = 16 * 1024**2
_NAME = re.compile(r"conversations(?:-([0-9]{1,9}))?\.json", re.IGNORECASE)
_ENCRYPTED = 1


class _File(msgspec.Struct, frozen=True):
    path: PurePosixPath
    size: int
    open: Callable[[], IO[bytes]]


def is_zip(opening: bytes) -> bool:
    return opening.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def read_zip(file: IO[bytes], progress: Progress | None) -> Iterator[Record]:
    try:
        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if _NAME.fullmatch(_path_of(member).name)]
            _check_members(members)
            files = [_File(_path_of(each), each.file_size, partial(archive.open, each)) for each in members]
            yield from _read(files, progress)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
        raise InvalidInputError(f"The zip is damaged or incomplete: {error}. Download it again.") from None


def read_folder(folder: Path, progress: Progress | None) -> Iterator[Record]:
    paths = [path for path in (*folder.glob("*"), *folder.glob("*/*")) if _NAME.fullmatch(path.name)]
    return _read([_unpacked(path, folder) for path in paths], progress)


def _unpacked(path: Path, folder: Path) -> _File:
    return _File(PurePosixPath(path.relative_to(folder)), path.stat().st_size, lambda: path.open("rb"))


def _path_of(member: zipfile.ZipInfo) -> PurePosixPath:
    return PurePosixPath(member.filename.replace("\\", "/"))


def _check_members(members: list[zipfile.ZipInfo]) -> None:
    """The sizes that a zip states can be trusted this far: zipfile reads no more than they say."""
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
            "It has no conversations.json, so it is no export of ChatGPT. If it is a spreadsheet, save it as CSV."
        )
    if len(folders := {f"{file.path.parent}/" for file in files}) > 1:
        raise InvalidInputError(f"It has exports in several folders: {listed(folders)}. Import each by itself.")
    done, total = 0, sum(file.size for file in files)
    for file in sorted(files, key=lambda file: (len(file.path.name), file.path.name)):
        with file.open() as content, decoded(content) as text:
            for record in _named(read_json(text), f"{file.path}: "):
                yield record
                if progress:
                    progress(done + content.tell(), total)
        done += file.size


def _named(records: Iterable[Record], prefix: str) -> Iterator[Record]:
    try:
        for record in records:
            yield Record(prefix + record.place, record.value, record.fault and prefix + record.fault)
    except InvalidInputError as error:
        raise InvalidInputError(f"{prefix}{error}") from None
