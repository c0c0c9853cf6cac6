"""eventstore and its peers behind the same few calls. Each is used through its public API, and syncs every commit."""

import json
import os
import sqlite3
import struct
import time
from base64 import b64decode
from collections import Counter
from pathlib import Path
from typing import Any

import lmdb
import msgspec
from blake3 import blake3
from eventsourcing.persistence import StoredEvent
from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteDatastore
from langgraph.store.base import PutOp
from langgraph.store.sqlite import SqliteStore
from pymerkle import SqliteTree

from benchmarks.workload import NAMESPACE, Write
from eventstore import EventStore, Memory, NewEvent, check_health

SQLITE_FULL_SYNC = 2


class Log:
    name = "eventstore"

    def __init__(self, folder: Path) -> None:
        self.store = EventStore(folder)

    def append(self, writes: list[Write]) -> None:
        self.store.append([NewEvent(type="note", namespace=NAMESPACE, key=key, data=data) for key, data in writes])

    def replay(self) -> dict[Any, Any]:
        return {event.key: event.data for event in self.store.read()}

    def verify(self, *, chain_only: bool = False) -> int:
        report = check_health(self.store, chain_only=chain_only)
        return report.healthy if report.ok else 0

    def verify_chain(self) -> int:
        return self.verify(chain_only=True)

    def root(self) -> bytes:
        self.checkpoint = self.store.checkpoint()
        return b64decode(self.checkpoint.splitlines()[2])

    def prove(self, seq: int) -> str:
        return self.store.prove(seq, checkpoint=self.checkpoint)

    def close(self) -> None:
        self.store.close()


class Memories:
    name = "eventstore"

    def __init__(self, folder: Path) -> None:
        self.store = EventStore(folder)
        self.memory = Memory(self.store, NAMESPACE)

    def append(self, writes: list[Write]) -> None:
        with self.memory.batch() as batch:
            for key, data in writes:
                batch.put(key, data)

    def put(self, key: str, data: dict[str, str]) -> None:
        self.memory.put(key, data)

    def get_all(self, keys: list[str]) -> list[Any]:
        return [self.memory.get(key) for key in keys]

    def get_all_in_the_past(self, keys: list[str]) -> list[Any]:
        view = self.memory.at(self.store.head.seq * 3 // 4)
        return [view.get(key) for key in keys]

    def get_all_pinning_each(self, keys: list[str]) -> list[Any]:
        seq = self.store.head.seq * 3 // 4
        return [self.memory.at(seq).get(key) for key in keys]

    def close(self) -> None:
        self.store.close()


class BareLoop:
    """The least that the design can cost: two hashes an event and one index, with no API and no checks."""

    name = "bare loop"

    def __init__(self, folder: Path) -> None:
        self.environment = lmdb.open(str(folder), map_size=1 << 32, max_dbs=2)
        self.events = self.environment.open_db(b"events")
        self.index = self.environment.open_db(b"index")
        self.seq, self.hash = 0, bytes(32)

    def append(self, writes: list[Write]) -> None:
        now = time.time_ns() // 1000
        with self.environment.begin(write=True) as transaction:
            for key, data in writes:
                self.seq += 1
                content = os.urandom(16) + msgspec.msgpack.encode(("note", NAMESPACE, key, data))
                link = self.hash + struct.pack(">QqB", self.seq, now, 1)
                self.hash = blake3(b"E" + link + blake3(b"B" + content).digest()).digest()
                seq = self.seq.to_bytes(8)
                transaction.put(seq, self.hash + link + content, db=self.events, append=True)
                transaction.put(f"{NAMESPACE}\0{key}\0".encode() + seq, b"", db=self.index)

    def verify(self) -> int:
        sound, previous = 0, bytes(32)
        with self.environment.begin(db=self.events) as transaction:
            for record in transaction.cursor().iternext(keys=False):
                computed = blake3(b"E" + record[32:81] + blake3(b"B" + record[81:]).digest()).digest()
                sound += computed == record[:32] and previous == record[32:64]
                previous = computed
        return sound

    verify_chain = verify  # That is all that it checks.

    def close(self) -> None:
        self.environment.close()


class Eventsourcing:
    name = "eventsourcing"

    def __init__(self, folder: Path) -> None:
        self.datastore = SQLiteDatastore(str(folder / "events.db"), originator_id_type="text", lock_timeout=60)
        self.recorder = SQLiteApplicationRecorder(self.datastore)
        self.recorder.create_table()
        self.versions: Counter[str] = Counter()
        with self.datastore.transaction(commit=False) as cursor:
            cursor.execute("PRAGMA synchronous")
            assert cursor.fetchone()[0] == SQLITE_FULL_SYNC

    def append(self, writes: list[Write]) -> None:
        events = []
        for key, data in writes:
            self.versions[key] += 1
            state = json.dumps(data).encode()
            events.append(
                StoredEvent(originator_id=key, originator_version=self.versions[key], topic="note", state=state)
            )
        self.recorder.insert_events(events)

    def replay(self) -> dict[Any, Any]:
        state, start = {}, 1
        while notifications := self.recorder.select_notifications(start, 1000):
            for notification in notifications:
                state[notification.originator_id] = json.loads(notification.state)
            start = notifications[-1].id + 1
        return state

    def close(self) -> None:
        self.datastore.close()


class LangGraph:
    name, journal_mode = "SqliteStore", "DELETE"  # SQLite's default, which the store leaves as it is

    def __init__(self, folder: Path) -> None:
        self.connection = sqlite3.connect(folder / "store.db", check_same_thread=False, isolation_level=None)
        self.connection.execute(f"PRAGMA journal_mode = {self.journal_mode}")
        self.store = SqliteStore(self.connection)
        self.store.setup()
        self.namespace = tuple(NAMESPACE.split("/"))
        assert self.connection.execute("PRAGMA synchronous").fetchone()[0] == SQLITE_FULL_SYNC

    def append(self, writes: list[Write]) -> None:
        self.store.batch([PutOp(self.namespace, key, data) for key, data in writes])

    def put(self, key: str, data: dict[str, str]) -> None:
        self.store.put(self.namespace, key, data)

    def get_all(self, keys: list[str]) -> list[Any]:
        return [self.store.get(self.namespace, key) for key in keys]

    get_all_in_the_past = get_all_pinning_each = get_all  # It has no past.

    def close(self) -> None:
        self.connection.close()


class LangGraphWal(LangGraph):
    name, journal_mode = "SqliteStore with WAL", "WAL"


class Pymerkle:
    name = "pymerkle"

    def __init__(self, folder: Path, leaves: list[bytes]) -> None:
        self.tree = SqliteTree(str(folder / "tree.db"))
        self.tree.append_entries(leaves)

    def root(self) -> bytes:
        return self.tree.get_root()

    def prove(self, seq: int) -> object:
        return self.tree.prove_inclusion(seq)

    def close(self) -> None:
        self.tree.close()
