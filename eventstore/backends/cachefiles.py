"""Caches as files inside a volume, so that they go when it does: `caches/GROUP/SEQ`."""

import os
from contextlib import suppress

from eventstore.backends.files import FOLDER_MODE, inherit_access, remove_tree, write_file


class CacheFiles:
    """Neither synced nor renamed into place: every blob carries a checksum, and a torn one is just a miss."""

    def __init__(self, volume: str) -> None:
        self._volume = volume
        self._root = os.path.join(volume, "caches")

    def seqs(self, group: str) -> list[int]:
        try:
            names = os.listdir(os.path.join(self._root, group))
        except OSError:
            return []
        return sorted(int(name) for name in names if name.isdecimal())

    def load(self, group: str, seq: int) -> bytes | None:
        with suppress(OSError), open(self._path(group, seq), "rb") as file:
            return file.read()
        return None

    def save(self, group: str, seq: int, blob: bytes) -> None:
        try:
            for folder in (
                self._root,
                os.path.join(self._root, group),
            ):  # Never the volume: it may be retired.
                with suppress(FileExistsError):
                    os.mkdir(folder, FOLDER_MODE)
                    inherit_access(folder, self._volume)  # What root saves, the owner must be able to erase.
            write_file(self._path(group, seq), blob, sync=False)
            inherit_access(self._path(group, seq), self._volume)
        except OSError:
            self.drop(group, seq)

    def drop(self, group: str, seq: int) -> None:
        with suppress(OSError):
            os.unlink(self._path(group, seq))

    def groups(self) -> list[str]:
        with suppress(OSError):
            return os.listdir(self._root)
        return []

    def clear(self) -> None:
        remove_tree(self._root, ignore_errors=True)

    def _path(self, group: str, seq: int) -> str:
        return os.path.join(self._root, group, str(seq))
