"""The steps that scenarios are made of. Each calls the library as a program would, and notes what was promised."""

import logging
import os
import struct
import threading
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from benchmarks.power_cuts.in_process import verifying_in_process
from benchmarks.power_cuts.promises import ABSENT, ANYTHING, AS_WRITTEN, Note, Promises, promises_of
from eventstore import (
    ConflictError,
    Embedder,
    EventStore,
    EventStoreError,
    IntegrityError,
    Memory,
    NewEvent,
    promote,
    repair,
)
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_archive

STORE, BACKUP, COPY = "home/stores/store", "backups/backup", "copies/copy"
WITNESS, ARCHIVE = "witnesses/witness", "exports/archive"
ALICE, BOB, BATCHES = "users/alice", "users/bob", "batches"

ERASED_WORD = "zqxjerasedkvw"
_ERASED_VECTOR = [1, -1, -1, 1, 1, 1, -1, 1, -1, -1, -1, 1, 1, -1, 1, -1]
ERASED_BYTES = {"word": ERASED_WORD.encode(), "vector": struct.pack("<16h", *(1000 * x for x in _ERASED_VECTOR))}

EMBEDDER = Embedder(
    "two-users", lambda texts: [_ERASED_VECTOR if ERASED_WORD in text else [len(text), *range(15)] for text in texts]
)


class Session:
    """One process's use of the stores under `root`. It passes each promise to `tell`."""

    def __init__(self, root: Path, earlier: Iterable[Note], tell: Callable[[Note], None]) -> None:
        self.root = root
        self._notes, self._tell = list(earlier), tell
        self._store: EventStore | None = None

    @property
    def store(self) -> EventStore:
        if self._store is None:
            self._store = open_store(self.root, STORE, self.promises(STORE))
        return self._store

    def promises(self, name: str) -> Promises:
        return promises_of(self._notes).get(name, Promises())

    def note(self, kind: str, name: str = "", value: object = None) -> None:
        self._notes.append(note := Note(kind, name, value))
        self._tell(note)

    def close(self) -> None:
        if self._store is not None:
            self._store.close()
            self._store = None

    def is_in_service(self) -> bool:
        """Return whether the store should take writes now. If its secret is in doubt, it is opened anew."""
        if len(self.promises(STORE).secrets) > 1:
            self.close()
        return not any(each.needs for each in promises_of(self._notes).values())

    def open(self) -> None:
        self.note("stored", STORE, [])  # From now on, the folder must be usable.
        self._note_head(STORE, self.store)
        self._note_witness()

    def append(self, size: int = 1, value_bytes: int = 100) -> None:
        """Append a batch whose events each say how many belong to it."""
        name = uuid.uuid4().hex
        data = {"size": size, "filler": "x" * value_bytes}
        with _Warnings() as warnings:
            last = self.store.append([NewEvent(type="t", namespace=BATCHES, key=name, data=data)] * size)[-1]
        self.note("stored", STORE, [(last.seq, last.hash.hex())])
        if not warnings:
            self._note_witness()

    def record_a_read(self) -> None:
        """Append an event that raises the store's format."""
        [event] = self.store.append([NewEvent(type="langgraph.writes", causes=[1])])
        self.note("stored", STORE, [(event.seq, event.hash.hex())])

    def append_in_threads(self) -> None:
        def write(size: int) -> None:
            for _ in range(2):
                try:
                    self.append(size, 400 * size)
                except EventStoreError:
                    self.note("refused")
                except Exception as error:
                    self.note("escaped", value=repr(error))

        self.open()
        threads = [threading.Thread(target=write, args=(size,)) for size in (1, 2, 3, 4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def remember(self, count: int) -> None:
        """Write for two users in turn, so that their records share pages. Some of Bob's take pages of their own."""
        alice, bob = Memory(self.store, ALICE), Memory(self.store, BOB)
        for number in range(count):
            alice.put(f"k{number}", f"green tea number {number}")
            bob.put(f"k{number}", f"{ERASED_WORD} " * (1 if number % 3 else 200))
        self._note_head(STORE, self.store)

    def remember_many(self) -> None:
        """Write enough for each user that a search saves its index."""
        for namespace, text in (ALICE, "black tea"), (BOB, f"{ERASED_WORD} tea"):
            with Memory(self.store, namespace).batch() as batch:
                for number in range(32):
                    batch.put(f"many{number}", text)
        self._note_head(STORE, self.store)

    def fill_caches(self, namespaces: Iterable[str] = (ALICE, BOB)) -> None:
        """Save each user's search index, vectors and windows, and the index and vectors of their parent namespace."""
        for namespace in namespaces:
            memory = Memory(self.store, namespace, embedder=EMBEDDER)
            memory.search("tea")
            memory.long_term()
        Memory(self.store, "users", embedder=EMBEDDER).search("tea", below=True)

    def erase(self, *, purge: bool = True) -> None:
        seqs = [event.seq for event in self.store.read(namespace=BOB)] or self.promises(STORE).may_lack
        self.note("may_lack", STORE, seqs)
        with _Warnings() as warnings:
            self.store.erase(BOB, purge=purge)
        self.note("erased", STORE, seqs)
        self.note("purged", STORE, purge)
        if not warnings:
            self._note_witness()

    def purge(self) -> None:
        self.store.purge()
        self.note("purged", STORE, True)

    def back_up(self) -> None:
        own = self.promises(STORE)
        self.note("may_lack", BACKUP, own.may_lack)
        self.note("secrets", BACKUP, [*self.promises(BACKUP).secrets, *own.secrets])
        head = self.store.backup(self.root / BACKUP).head
        self.note("stored", BACKUP, [(head.seq, head.hash.hex())])
        self.note("has_backup", STORE, True)
        self.note("secrets", BACKUP, own.secrets)
        self.note("erased", BACKUP, own.erased)
        self.note("purged", BACKUP, bool(own.erased))

    def seal(self, secret: str) -> None:
        self.close()  # After a failed attempt, either secret may be the one in force.
        self.note("secrets", STORE, [*self.promises(STORE).secrets, secret])
        self.store.seal(secret)
        self.note("secrets", STORE, [secret])
        self._note_head(STORE, self.store)

    def repair(self, *, discards: bool = False) -> None:
        self.close()
        if discards:
            self.let_files_go()
        kept = recover(self.root, STORE, self.promises(STORE), discard_damaged=discards)
        self.note("needs", STORE, None)
        self.note("purged", STORE, bool(self.promises(STORE).erased))
        if discards:
            self.note("files", STORE, dict.fromkeys(self.promises(STORE).files, ABSENT))
        if kept:
            self.note("lost_head_file", STORE, False)
            self.note("files", STORE, {os.path.relpath(kept, self.root): AS_WRITTEN})

    def let_files_go(self) -> None:
        """Withdraw the promise that a repair's damaged files stay."""
        self.note("files", STORE, dict.fromkeys(self.promises(STORE).files, ANYTHING))

    def promote(self) -> None:
        recover(self.root, BACKUP, self.promises(BACKUP))
        self.note("needs", BACKUP, None)
        self.note("promoted", BACKUP, True)
        self.note("erased", BACKUP, self.promises(BACKUP).witnessed_erased)
        self.note("purged", BACKUP, bool(self.promises(BACKUP).erased))

    def export(self) -> None:
        export_file(self.store, self.root / ARCHIVE)
        self.note("files", STORE, {ARCHIVE: AS_WRITTEN})

    def restore(self) -> None:
        self.note("may_lack", COPY, self.promises(STORE).may_lack)
        with suppress(ConflictError):  # A failed attempt may have finished it.
            head = import_archive(self.root / COPY, self.root / ARCHIVE)
            self.note("stored", COPY, [(head.seq, head.hash.hex())])

    def fork(self) -> None:
        self.note("may_lack", COPY, self.promises(STORE).may_lack)
        with suppress(ConflictError), self.store.fork(self.root / COPY) as fork:
            self._note_head(COPY, fork)

    def _note_witness(self) -> None:
        if (promises := self.promises(STORE)).has_witness:
            self.note("witnessed", STORE, True)
            self.note("witnessed_erased", STORE, sorted({*promises.erased} - {*promises.witnessed_erased}))

    def _note_head(self, name: str, store: EventStore) -> None:
        self.note("stored", name, [((head := store.head).seq, head.hash.hex())])


def open_store(root: Path, name: str, promises: Promises, *, readonly: bool = False) -> EventStore:
    """Open a store with its witness, and with the newest of its possible secrets that fits."""
    *newer, oldest = promises.secrets[::-1]
    witness = root / WITNESS if promises.has_witness and not readonly else None
    for secret in newer:
        with suppress(IntegrityError):
            return EventStore(root / name, secret=secret, witness=witness, readonly=readonly)
    return EventStore(root / name, secret=oldest, witness=witness, readonly=readonly)


@verifying_in_process()
def recover(root: Path, name: str, promises: Promises, *, discard_damaged: bool = False) -> str | None:
    """Repair or promote a store, and return the folder in which damaged files were kept."""
    options = {
        "secret": promises.secrets[0],
        "witness": root / WITNESS if promises.has_witness else None,
        "accept_loss": bool(set(promises.may_lack) - set(promises.erased)),
    }
    if promises.needs != "promote":
        backup = root / BACKUP if promises.has_backup else None
        return repair(root / name, backup, discard_damaged=discard_damaged, **options).kept
    try:
        return promote(root / name, **options).kept
    except ConflictError:  # An interrupted promotion has made it a live store already.
        return repair(root / name, **options).kept


class _Warnings(logging.Handler):
    """Collects the library's warnings, which are how it says that the witness was not updated."""

    def __enter__(self) -> list[logging.LogRecord]:
        self.setLevel(logging.WARNING)
        self._records: list[logging.LogRecord] = []
        logging.getLogger("eventstore").addHandler(self)
        return self._records

    def __exit__(self, *_: object) -> None:
        logging.getLogger("eventstore").removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._records.append(record)
