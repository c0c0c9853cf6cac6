"""Fuzzing the importers with damaged files. Only our own errors may come out, and a refused file writes nothing."""

import json
import sqlite3
from asyncio import run
from contextlib import closing, suppress

import pytest
from agents import SQLiteSession
from fuzzing import NUMBERS, TEXTS, examples, mutate_bytes, mutate_value, showing
from langgraph.store.sqlite import SqliteStore

from eventstore import Continuity, EventStore, EventStoreError, Memory, Traces, revert
from eventstore.tools.adapters.langgraph import LangGraphSaver, LangGraphStore
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_archive, import_file
from moving import say, sqlite_saver, tally, thread

pytestmark = pytest.mark.in_ram


@pytest.fixture(scope="module")
def source():
    with EventStore.in_memory() as store:
        memory = Memory(store, "a")
        said = memory.add_message("I live in Oslo", conversation="c", metadata={"n": 1})
        memory.put("home", "Paris", valid_from="2020-01-01", valid_until="2021-01-01")
        memory.put("home", {"city": "Oslo", "photo": b"\0"}, causes=[said])
        memory.put("home", "Rome", valid_from="2999-01-01")
        memory.put("gone", 1)
        memory.delete("gone")
        memory.record(memory.context())
        Traces(memory).record("t", "execute", "It is Oslo")
        Continuity(memory).snapshot()
        store.tag("before")
        Memory(store, "a/b", run="r").put("k", 1, ttl=3600)
        revert(store, runs=["r"])
        LangGraphStore(store, "a/graph").put(("users",), "k", {"text": "hi"})
        say(LangGraphSaver(store, "a/graph"), "hi")
        yield store


@pytest.fixture
def file(tmp_path):
    return tmp_path / "file"


def check_import(file, format=None, **options):
    """Import a file into a new store. What was taken must export again."""
    with EventStore.in_memory() as store:
        try:
            result = import_file(store, file, format=format, **options)
        except EventStoreError:
            assert store.head.seq == 0
            return False
        for each in ("json", "markdown"):
            export_file(Memory(store, result.namespace or "a"), file.with_name("again"), format=each)
        return True


@pytest.mark.parametrize("format", ["trmm", "qgc1", "continuity"])
def test_fuzz_binary_files(source, file, format):
    export_file(Memory(source, "a"), file, format=format, **({"capacity": 2} if format == "continuity" else {}))
    valid = file.read_bytes()
    assert check_import(file)
    for rng in examples(6):
        file.write_bytes(content := mutate_bytes(rng, valid))
        with showing(content):
            check_import(file, format)


@pytest.mark.parametrize("kind", ["state", "history", "whole store"])
def test_fuzz_json_exports(source, file, kind):
    export_file(source if kind == "whole store" else Memory(source, "a"), file, format="json", history=kind != "state")
    valid = json.loads(text := file.read_bytes())
    assert check_import(file)
    for rng in examples(3):
        is_text = rng.random() < 0.1
        file.write_bytes(
            content := mutate_bytes(rng, text) if is_text else json.dumps(mutate_value(rng, valid)).encode()
        )
        with showing(content):
            check_import(file)


def test_fuzz_archives(source, file, tmp_path):
    export_file(source, file, format="archive")
    valid = [json.loads(line) for line in file.read_text().splitlines()]
    text = file.read_bytes()
    for number, rng in enumerate(examples(2)):
        end = rng.choice([1, len(valid)])  # the header, or any line
        lines = "\n".join(map(json.dumps, mutate_value(rng, valid[:end]) + valid[end:]))
        file.write_bytes(content := rng.choice([lines.encode(), mutate_bytes(rng, text)]))
        target = tmp_path / f"store-{number}"
        with showing(content):
            try:
                assert import_archive(target, file) == source.head
            except EventStoreError:
                assert not target.exists()


def write_threads(file):
    with sqlite_saver(file) as saver:
        say(saver, "hi")
        tally(saver).invoke({"steps": []}, thread("u"))


def write_items(file):
    with SqliteStore.from_conn_string(str(file)) as store:
        store.put(("users", "kim"), "home", {"city": "Oslo", "tags": [1]}, ttl=60)
        store.put(("users",), "k", {"n": 1})


def write_sessions(file):
    call = {"type": "function_call", "call_id": "c1", "name": "look", "arguments": "{}"}
    with closing(SQLiteSession("s", file)) as session:
        run(session.add_items([{"role": "user", "content": [{"type": "input_text", "text": "hi"}]}, call]))


def mutate_cell(rng, file):
    """Change one cell of a database, and return which and how."""
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        cells = [
            (table, column, rowid, cell)
            for [table] in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            for [column] in database.execute("SELECT name FROM pragma_table_info(?)", [table]).fetchall()
            for rowid, cell in database.execute(f"SELECT rowid, {column} FROM {table}")
        ]
        table, column, rowid, cell = rng.choice(cells)
        choices = [rng.choice([None, b"\xff", *NUMBERS, *TEXTS]), rng.choice(cells)[3]]
        if type(cell) is bytes:
            choices += [mutate_bytes(rng, cell)] * 4
        with suppress(ValueError, TypeError, IndexError):
            text = json.dumps(mutate_value(rng, json.loads(cell)))
            choices += [text.encode() if type(cell) is bytes else text] * 6
        new = rng.choice(choices)
        with suppress(sqlite3.IntegrityError):
            database.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", [new, rowid])
    return table, column, rowid, new


@pytest.mark.parametrize("write", [write_threads, write_items, write_sessions])
def test_fuzz_sqlite_files(file, tmp_path, write):
    write(tmp_path / "valid")
    with closing(sqlite3.connect(tmp_path / "valid")) as database:
        database.executescript("PRAGMA journal_mode = DELETE; PRAGMA page_size = 512; VACUUM")
    assert check_import(tmp_path / "valid")
    valid = (tmp_path / "valid").read_bytes()
    for rng in examples(2):
        is_cell = rng.random() < 0.7
        file.write_bytes(valid if is_cell else mutate_bytes(rng, valid))
        with showing(mutate_cell(rng, file) if is_cell else "damaged bytes"):
            check_import(file, skip_bad=rng.random() < 0.5)
