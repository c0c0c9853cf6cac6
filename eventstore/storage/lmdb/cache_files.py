"""Caches as files inside a volume, `caches/GROUP/SEQ`, so that they are deleted with it."""

import os
from contextlib import suppress

from eventstore.util.fs import FOLDER_MODE, inherit_access, remove_tree, write_file


class CacheFiles:
    """The `Caches` of a folder. Files are not synced or renamed: blobs have checksums, so a torn one is a miss."""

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
            # Never create the volume's own folder: a purge may have deleted it.
            for folder in (self._root, os.path.join(self._root, group)):
                with suppress(FileExistsError):
                    os.mkdir(folder, FOLDER_MODE)
                    inherit_access(folder, self._volume)  # The owner must be able to erase what root saves.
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
