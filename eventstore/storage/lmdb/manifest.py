"""The manifest, `store.json`: a store's format version, log id, role and current volume.

The file is only ever replaced by a rename, so every process sees a change of any of them as one step.
"""

import os
import re

import msgspec

from eventstore.errors import IntegrityError, NewerFormatError, NotAStoreError
from eventstore.format.records import FIRST_FORMAT, NEWEST_FORMAT
from eventstore.util import advice
from eventstore.util.fs import replace_file

NAME = "store.json"


class Manifest(msgspec.Struct, frozen=True):
    format: int
    log_id: str
    role: str
    volume: str

    def __post_init__(self) -> None:
        if not FIRST_FORMAT <= self.format <= NEWEST_FORMAT:
            raise ValueError(f"there is no format {self.format}")
        if not re.fullmatch(r"[0-9a-f]{32}", self.log_id):
            raise ValueError("its log_id is not 32 hex digits")
        if not re.fullmatch(r"[a-z]+", self.role):
            raise ValueError("its role is not a lowercase word")
        if not re.fullmatch(r"volume-[0-9]+", self.volume):
            raise ValueError("its volume is not named like volume-1")

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


class _FormatVersion(msgspec.Struct):
    """The one field that is read first, since a later format may change all the others."""

    format: int


def new_log_id() -> str:
    return os.urandom(16).hex()


def replace_manifest(folder: str, content: Manifest) -> None:
    """Replace the manifest atomically and durably. The caller holds the writer lock."""
    replace_file(os.path.join(folder, NAME), content.encode())


def read_manifest(folder: str) -> Manifest:
    path = os.path.join(folder, NAME)
    try:
        with open(path, "rb") as file:
            content = file.read()
    except FileNotFoundError:
        raise NotAStoreError(f"The store at {folder} was moved or deleted while it was open.") from None
    try:
        version = msgspec.json.decode(content, type=_FormatVersion).format
        if version > NEWEST_FORMAT:
            raise NewerFormatError(
                f"The store at {folder} has format {version}, and this release reads up to format "
                f"{NEWEST_FORMAT}. Upgrade eventstore-memory to open it."
            )
        return msgspec.json.decode(content, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if not any(name.startswith("volume-") for name in os.listdir(folder)):
            raise NotAStoreError(f"{folder} is not a store: its {NAME} is another program's.") from None
        raise IntegrityError(f"{path} is damaged: {error}.", advice=advice.REPAIR) from error
