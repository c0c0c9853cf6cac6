"""A store's folder, taken as it is: any of its files may be damaged or missing, and LMDB is left out of it."""

import os
import re
import shutil
from contextlib import suppress

from eventstore.backends import headfile, manifest
from eventstore.backends.base import BACKUP, PRIMARY, REPLICA
from eventstore.backends.creation import has_store
from eventstore.backends.files import FOLDER_MODE, sync_folder
from eventstore.backends.salvage import Salvage
from eventstore.backends.volume import DATA_FILE
from eventstore.backends.volumes import KEPT_PREFIX
from eventstore.bookkeeping import REPAIR, is_account
from eventstore.errors import IntegrityError, NotAStoreError
from eventstore.events import Head


class Wreck:
    """`head` is what the head file says, if that is whole and this log's."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        stated = _stated(folder)
        volumes = sorted((name for name in os.listdir(folder) if re.fullmatch(r"volume-\d+", name)), key=_number)
        hinted = (role for role in (BACKUP, REPLICA) if role.encode() in _content(folder, manifest.NAME))
        self.role = stated.role if stated else next(hinted, PRIMARY)
        noted = headfile.decode_head(_content(folder, headfile.NAME))
        claims = [*([stated.log_id] if stated else []), *([noted[0]] if noted else [])]
        salvages = {name: Salvage(os.path.join(folder, name, DATA_FILE)) for name in volumes or ["volume-1"]}

        def merit(name: str) -> tuple[bool, bool, bool, int]:
            """A purge or a repair that was killed leaves a second volume, which may be the older or the newer."""
            is_this_log = salvages[name].log_ids <= set(claims) or not salvages[name].log_ids.isdisjoint(claims)
            found = salvages[name].candidates(noted[1].seq) if noted else []
            has_head = any(noted and event.hash == noted[1].hash for event, _ in found)
            return is_this_log, has_head, stated is not None and name == stated.volume, salvages[name].highest_seq

        self._volumes = volumes
        self.salvage = salvages.pop(max(salvages, key=merit))
        for other in salvages.values():
            other.close()
        agreed = [log_id for log_id in claims if log_id in self.salvage.log_ids]
        if not (log_ids := agreed or claims[::-1] or sorted(self.salvage.log_ids)):
            self.close()
            raise IntegrityError(f"Nothing in {folder} says which log it held. Promote a backup in its place.")
        self.log_id = log_ids[0]
        self.head: Head | None = noted[1] if noted and noted[0] == self.log_id else None

    def has_had_id(self, log_id: str) -> bool:
        events = (event for seq in range(self.salvage.highest_seq, 0, -1) for event, _ in self.salvage.candidates(seq))
        return any(is_account(event, REPAIR) and event.data.get("former_log_id") == log_id for event in events)

    def keep(self) -> str:
        """Put the files aside. Each data file gets a second name, which takes no room and no time."""
        taken = (_number(name) for name in os.listdir(self.folder) if re.fullmatch(rf"{KEPT_PREFIX}\d+", name))
        kept = os.path.join(self.folder, f"{KEPT_PREFIX}{max(taken, default=0) + 1}")
        os.mkdir(kept, FOLDER_MODE)
        for volume in self._volumes:
            os.mkdir(os.path.join(kept, volume), FOLDER_MODE)
            with suppress(FileNotFoundError, NotADirectoryError):
                os.link(*(os.path.join(folder, volume, DATA_FILE) for folder in (self.folder, kept)))
            sync_folder(os.path.join(kept, volume))
        for name in (manifest.NAME, headfile.NAME):
            with suppress(FileNotFoundError):
                shutil.copy(os.path.join(self.folder, name), kept)
        sync_folder(kept)
        return kept

    def close(self) -> None:
        self.salvage.close()


def require_store(folder: str) -> None:
    """Refuse a path that holds no store, but not one that holds a damaged one."""
    with suppress(IntegrityError):
        if not has_store(folder):
            raise NotAStoreError(f"There is no store at {folder}.")
        manifest.read_manifest(folder)


def _stated(folder: str) -> manifest.Manifest | None:
    with suppress(IntegrityError, NotAStoreError):
        return manifest.read_manifest(folder)
    return None


def _content(folder: str, name: str) -> bytes:
    with suppress(FileNotFoundError), open(os.path.join(folder, name), "rb") as file:
        return file.read(4096)
    return b""


def _number(name: str) -> int:
    return int(name.rpartition("-")[2])
