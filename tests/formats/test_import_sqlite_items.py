"""Importing the files of LangGraph's SqliteStore."""

import asyncio
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore

from eventstore import EventStore, InvalidInputError, Memory, revert
from eventstore.tools.adapters.langgraph import LangGraphSaver, LangGraphStore
from eventstore.tools.importers import import_file
from moving import said, say, sqlite_saver

pytestmark = pytest.mark.in_ram

KIM = ("users", "kim")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "items"


@pytest.fixture
def old(file):
    with SqliteStore.from_conn_string(str(file)) as store:
        yield store


@pytest.fixture
def here():
    with EventStore.in_memory() as store:
        yield store


def set_columns(old, key, **columns):
    for name, value in columns.items():
        old.conn.execute(f"UPDATE store SET {name} = ? WHERE key = ?", [value, key])


def contents(store):
    return {(each.namespace, each.key): each.value for each in store.search((), limit=100, refresh_ttl=False)}


def test_items_arrive_with_their_namespaces_keys_and_times(store, file, old):
    for key in ("", "%odd", "message/000000000001", "é/ü" * 500):
        old.put(("a/b", "100%" * 300), key, {"key": key, "nested": [1.5, None, {"ok": True}]})
    old.put(KIM, "home", {"city": "Bonn"})
    set_columns(old, "home", created_at="2020-01-02 03:04:05", updated_at="2021-06-07 08:09:10")

    result = import_file(store, file, "app")

    items = LangGraphStore(store, "app")
    assert (result.added, contents(items)) == (5, contents(old))
    assert items.get(KIM, "home").updated_at == datetime(2021, 6, 7, 8, 9, 10, tzinfo=UTC)
    assert items.get(KIM, "home").created_at == datetime(2020, 1, 2, 3, 4, 5, tzinfo=UTC)
    assert {event.version for event in store.read(type="memory.put")} == {2}  # 0.1.0 would misread those times.
    assert (import_file(store, file, "app").added, import_file(store, file, "app").already_present) == (0, 5)


def test_items_are_written_in_the_order_of_their_last_puts(here, file, old):
    for key in "cabc":
        old.put(KIM, key, {})
    import_file(here, file)
    assert [event.key for event in here.read(namespace="langgraph")] == ["a", "b", "c"]


def test_a_back_dated_put_overrides_an_item_since_its_time_is_only_that_of_writing(here, file, old):
    old.put(KIM, "home", {"city": "Bonn"})
    import_file(here, file)
    Memory(here, "langgraph/store/users/kim").put("home", {"city": "Lyon"}, valid_from="2001-01-01")
    assert LangGraphStore(here).get(KIM, "home").value == {"city": "Lyon"}


def test_an_item_expires_when_it_would_have_and_an_expired_one_is_left_out(store, clock, file, old):
    old.put(KIM, "soon", {}, ttl=60)
    old.put(KIM, "gone", {}, ttl=60)
    set_columns(old, "soon", expires_at=str(clock.now + timedelta(minutes=10)))
    set_columns(old, "gone", expires_at=f"{clock.now - timedelta(minutes=1):%Y-%m-%d %H:%M:%S}")

    assert "Left out 1 item whose TTL has run out." in import_file(store, file).notes

    clock.move(minutes=9)
    assert contents(LangGraphStore(store)) == {(KIM, "soon"): {}}
    clock.move(minutes=2)
    assert contents(LangGraphStore(store)) == {}


def test_a_read_renews_the_whole_ttl_and_not_only_what_was_left(store, clock, file, old):
    old.put(KIM, "k", {}, ttl=60)
    set_columns(old, "k", expires_at=str(clock.now + timedelta(minutes=1)))
    import_file(store, file)
    LangGraphStore(store).get(KIM, "k", refresh_ttl=True)
    clock.move(minutes=59)
    assert contents(LangGraphStore(store)) == {(KIM, "k"): {}}


class WithoutExtensions(sqlite3.Connection):
    """Some builds of Python cannot load sqlite-vec, which only the old store's searches need."""

    enable_load_extension = load_extension = lambda *_: None


def test_only_the_text_that_the_old_store_embedded_goes_to_the_embedder(here, file):
    sent = []
    index = {"dims": 2, "embed": lambda texts: sent.extend(texts) or [[1.0, len(text)] for text in texts]}
    with closing(sqlite3.connect(file, isolation_level=None, factory=WithoutExtensions)) as connection:
        old = SqliteStore(connection, index=index)
        old.put(KIM, "hidden", {"text": "secret"}, index=False)
        old.put(KIM, "partly", {"tags": ["red", "blue"], "title": "hat", "pin": "1234"}, index=["tags[*]", "title"])
    sent.clear()
    import_file(here, file)
    LangGraphStore(here, index=index).search(KIM, query="query")
    assert set(sent) == {"query", "red", "blue", "hat"}


def test_a_later_import_takes_the_files_changes_and_keeps_those_made_here(here, file, old):
    for key in ("same", "there", "here", "both", "deleted"):
        old.put(KIM, key, {"v": 1})
    (items := LangGraphStore(here)).put(KIM, "first here", {"v": "ours"})
    import_file(here, file)
    for key in ("here", "both"):
        items.put(KIM, key, {"v": "ours"})
    items.delete(KIM, "deleted")
    for key in ("there", "both", "deleted", "new", "first here"):
        old.put(KIM, key, {"v": 2})

    result = import_file(here, file)

    assert {key: value["v"] for (_, key), value in contents(items).items()} == {
        "same": 1,
        "there": 2,
        "new": 2,
        **dict.fromkeys(("here", "both", "first here"), "ours"),
    }
    assert result.added == 2
    assert "Left out 3 items that the store has changed or deleted since." in result.notes


def test_a_value_may_return_within_a_second_while_an_older_or_vacuumed_file_changes_nothing(here, file, old):
    for number, value in enumerate("aba"):
        old.put(KIM, "k", {"v": value})
        set_columns(old, "k", updated_at="2024-01-01 00:00:00")
        old.conn.execute("VACUUM INTO ?", [str(file.with_name(f"backup-{number}"))])
        assert import_file(here, file).added == 1
    old.conn.execute("VACUUM")
    assert import_file(here, file).added == 0
    old.put(KIM, "k", {"v": "c"})
    import_file(here, file)
    assert import_file(here, file.with_name("backup-1")).added == 0
    assert contents(LangGraphStore(here)) == {(KIM, "k"): {"v": "c"}}


def test_neither_a_read_that_renews_a_ttl_nor_a_revert_counts_as_a_change(here, file, old):
    old.put(KIM, "k", {"v": 1}, ttl=60)
    import_file(here, file)
    (items := LangGraphStore(here)).get(KIM, "k", refresh_ttl=True)
    old.put(KIM, "k", {"v": 2}, ttl=60)
    second = import_file(here, file)
    assert items.get(KIM, "k", refresh_ttl=False).value == {"v": 2}

    revert(here, runs=[second.run])
    assert items.get(KIM, "k", refresh_ttl=True).value == {"v": 1}
    assert import_file(here, file).added == 1
    assert items.get(KIM, "k").value == {"v": 2}


def test_one_file_may_hold_the_async_stores_items_and_a_savers_threads(here, file):
    async def write():
        async with AsyncSqliteStore.from_conn_string(str(file)) as store:
            await store.aput(KIM, "home", {"city": "Bonn"})

    asyncio.run(write())
    with sqlite_saver(file) as saver:
        say(saver, "hello")
    assert import_file(here, file).added == 4
    assert (said(LangGraphSaver(here)), contents(LangGraphStore(here))) == (
        ["hello"],
        {(KIM, "home"): {"city": "Bonn"}},
    )


def test_a_file_from_before_ttls_is_read(here, file, old):
    old.put(KIM, "k", {"v": 1})
    old.conn.executescript(
        "DROP INDEX idx_store_expires_at; ALTER TABLE store DROP expires_at; ALTER TABLE store DROP ttl_minutes"
    )
    import_file(here, file)
    assert contents(LangGraphStore(here)) == {(KIM, "k"): {"v": 1}}


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"value": b"{"}, "value is not JSON"),
        ({"value": b"\xff"}, "value is not JSON"),
        ({"value": "[1]"}, "not a JSON object"),
        ({"value": '{"n": 1' + "0" * 30 + "}"}, "Cannot store"),
        ({"updated_at": "yesterday"}, "updated_at is not a time"),
        ({"ttl_minutes": "long"}, "not a number of minutes"),
        ({"prefix": b"\xff"}, "prefix is not text"),
    ],
)
def test_a_bad_row_refuses_the_file_or_is_skipped(here, file, old, columns, cause):
    old.put(KIM, "good", {})
    old.put(KIM, "bad", {})
    set_columns(old, "bad", **columns)
    with pytest.raises(InvalidInputError, match=f"Item 'bad' of .*{cause}"):
        import_file(here, file)
    assert contents(LangGraphStore(here)) == {}
    assert import_file(here, file, skip_bad=True).skipped == 1
    assert contents(LangGraphStore(here)) == {(KIM, "good"): {}}
