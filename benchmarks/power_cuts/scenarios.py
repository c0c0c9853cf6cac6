"""The scenarios. Each prepares small stores, which count as durable, and then takes the steps that are recorded."""

import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from benchmarks.power_cuts.session import ALICE, ARCHIVE, BACKUP, ERASED_BYTES, STORE, WITNESS, Session

Step = Callable[[Session], None]

_SECRET, _NEW_SECRET = "a secret that is long enough for the store", "another secret, which replaces the first"
_PAGE_BYTES = 4096

# Limits of the library, lowered so that a small store takes the paths of a large one.
_SMALL_MAP = {"eventstore.storage.lmdb.environment.MIN_MAP_BYTES": 16 * _PAGE_BYTES}
_SMALL_COMMITS = {"eventstore.log.copy._EVENTS_PER_COMMIT": 5}
_BULK_BACKUP = {"eventstore.admin.backup.MIN_EVENTS_FOR_BULK_LOAD": 3}


@dataclass(frozen=True)
class Scenario:
    preparation: Sequence[Step]
    steps: Sequence[Step]
    limits: dict[str, int] = field(default_factory=dict)


def _use_witness(session: Session) -> None:
    session.close()
    (session.root / WITNESS).parent.mkdir()
    session.note("has_witness", STORE, True)


def _make_export_folder(session: Session) -> None:
    (session.root / ARCHIVE).parent.mkdir()


def _require_erasable_caches(session: Session) -> None:
    """Raise unless the scan for erased bytes has something to find in the caches."""
    caches = [path.read_bytes() for path in (session.root / STORE).glob("*/caches/**/*") if path.is_file()]
    for what, needle in ERASED_BYTES.items():
        if not any(needle in content for content in caches):
            raise RuntimeError(f"No cache holds the {what} that is to be erased. Has its encoding changed?")


def _data_file(session: Session) -> Path:
    store = session.root / STORE
    return store / json.loads((store / "store.json").read_text())["volume"] / "data.mdb"


def _cut_data_file(session: Session) -> None:
    """Cut the data file short, and zero its first page, so that it is refused before a read of it could crash."""
    session.close()
    path = _data_file(session)
    path.write_bytes(bytes(_PAGE_BYTES) + path.read_bytes()[_PAGE_BYTES : 5 * _PAGE_BYTES])
    session.note("needs", STORE, "repair")


def _delete_volume_and_head(session: Session) -> None:
    session.close()
    shutil.rmtree(_data_file(session).parent)
    (session.root / STORE / "head").unlink()
    session.note("lost_head_file", STORE, True)
    session.note("needs", STORE, "repair")


def _lose_two_events(session: Session) -> None:
    """Destroy a hash, in its event and in the next. With no backup, the repair must give the log a new id."""
    [event] = session.store.read(after=2, until=3)
    session.close()
    _data_file(session).write_bytes(_data_file(session).read_bytes().replace(event.hash, bytes(32)))
    session.note("may_lack", STORE, [3, 4])
    session.note("needs", STORE, "repair")


def _lose_the_store(session: Session) -> None:
    """Leave only the backup, and the witness if there is one."""
    own, last = session.promises(STORE), session.store.head.seq
    session.close()
    shutil.rmtree(session.root / STORE)
    session.note("forgotten", STORE)
    for kind in ("has_witness", "witnessed", "witnessed_erased", "may_lack"):
        session.note(kind, BACKUP, getattr(own, kind))
    session.note("may_lack", BACKUP, list(range(session.promises(BACKUP).stored[-1][0] + 1, last + 1)))
    session.note("needs", BACKUP, "promote")


_open, _append, _back_up, _erase, _repair = Session.open, Session.append, Session.back_up, Session.erase, Session.repair
_batch, _large = partial(_append, size=12, value_bytes=700), partial(_append, size=2, value_bytes=20_000)
_hide = partial(_erase, purge=False)
_remember = partial(Session.remember, count=4)
_seal, _reseal = (partial(Session.seal, secret=secret) for secret in (_SECRET, _NEW_SECRET))
_two_users = [_remember, Session.remember_many, Session.fill_caches, _require_erasable_caches]
_repaired = [_remember, _back_up, _cut_data_file, _repair]

SCENARIOS = {
    "create": Scenario([], [_open, _append]),
    "append": Scenario([_remember], [_append, _batch, _append, _large, _append]),
    "threads": Scenario([_remember], [Session.append_in_threads]),
    "new format": Scenario([_remember, _back_up], [Session.record_a_read, _append, _back_up, Session.fork]),
    "map growth": Scenario([_open], [_large, _large, _large], _SMALL_MAP),
    "caches": Scenario([Session.remember_many], [Session.fill_caches, _append]),
    "erase": Scenario(_two_users, [_erase, _append, partial(Session.fill_caches, namespaces=[ALICE])]),
    "erase, then purge": Scenario(_two_users, [_hide, _append, Session.purge], _SMALL_COMMITS),
    "first backup": Scenario([_remember, _batch], [_back_up], _SMALL_COMMITS),
    "later backups": Scenario([_remember, _back_up, _batch], [_back_up, _hide, _back_up]),
    "large backups": Scenario([_remember], [_back_up, _hide, _back_up], _BULK_BACKUP),
    "export and restore": Scenario([_remember, _make_export_folder], [Session.export, Session.restore]),
    "fork": Scenario([_remember, _erase], [Session.fork]),
    "repair": Scenario([_remember, _back_up, _cut_data_file], [_repair, _append]),
    "repair after an erasure": Scenario(
        [_use_witness, _remember, _back_up, _hide, _back_up, _cut_data_file], [_repair]
    ),
    "repair of deleted files": Scenario([_remember, _back_up, _delete_volume_and_head], [_repair]),
    "repair with a loss": Scenario([_remember, _lose_two_events], [_repair, _append]),
    "discard damaged files": Scenario(_repaired, [partial(_repair, discards=True)]),
    "erase after a repair": Scenario([*_repaired, Session.let_files_go], [_erase]),
    "promote": Scenario([_remember, _back_up, _lose_the_store], [Session.promote]),
    "promote with a witness": Scenario([_use_witness, _remember, _back_up, _erase, _lose_the_store], [Session.promote]),
    "seal": Scenario([_remember], [_seal, _append]),
    "new secret": Scenario([_remember, _seal, _back_up], [_reseal, _back_up]),
    "witness": Scenario([_remember, _use_witness], [_open, _append, _hide, _append]),
    "new witness, many erasures": Scenario([partial(Session.remember, count=40), _erase, _use_witness], [_open]),
}
