"""Importing the files of the Agents SDK's SQLiteSession."""

import sqlite3
from asyncio import run
from contextlib import ExitStack, closing
from datetime import UTC, datetime

import pytest
from agents import SQLiteSession
from agents.extensions.memory import AdvancedSQLiteSession
from agents.extensions.memory.encrypt_session import EncryptedSession

from eventstore import EventStore, InvalidInputError, erase_before, revert
from eventstore.tools.adapters.openai_agents import AgentsSession, copy_session
from eventstore.tools.importers import import_file
from support import files_holding

pytestmark = pytest.mark.in_ram


@pytest.fixture
def file(tmp_path):
    return tmp_path / "chats.json"


@pytest.fixture
def old(file):
    """`old(id)` opens a session in the file."""
    with ExitStack() as stack:
        yield lambda id="s", **tables: stack.enter_context(closing(SQLiteSession(id, file, **tables)))


@pytest.fixture
def here():
    with EventStore.in_memory() as store:
        yield store


def add(session, *texts):
    run(session.add_items([{"role": "user", "content": text} for text in texts]))


def texts(session):
    return [item["content"] for item in run(session.get_items())]


def execute(file, statement, *parameters):
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute(statement, parameters)


def test_sessions_arrive_with_their_order_repeats_and_times(store, file, old):
    call = {"type": "function_call", "call_id": "c1", "name": "look", "arguments": "{}"}
    add(old("a/b"), "yes", "yes")
    add(old(""), "other")
    run(old("a/b").add_items([call, {"type": "function_call_output", "call_id": "c1", "output": "é"}]))
    execute(file, "UPDATE agent_messages SET created_at = '2024-05-06 07:08:09' WHERE id = 2")

    result = import_file(store, file)

    assert (result.namespace, result.added) == ("agents", 5)
    for id in ("a/b", ""):
        assert run(AgentsSession(id, store).get_items()) == run(old(id).get_items())
    assert AgentsSession("a/b", store).memory.messages()[1].valid_from == datetime(2024, 5, 6, 7, 8, 9, tzinfo=UTC)
    assert (import_file(store, file).added, import_file(store, file).already_present) == (0, 5)


def test_a_later_import_adds_only_new_items_and_none_that_was_deleted(here, file, old):
    add(old(), "one", "two")
    import_file(here, file, "users/kim")
    session = AgentsSession("s", here, "users/kim")
    run(session.pop_item())
    add(session, "here")
    add(old(), "two")
    assert import_file(here, file, "users/kim").added == 1
    assert texts(session) == ["one", "here", "two"]
    run(session.clear_session())
    assert (import_file(here, file, "users/kim").added, texts(session)) == (0, [])


def test_a_note_names_a_session_that_the_file_has_shortened(here, file, old):
    add(old(), "one", "two")
    import_file(here, file)
    run(old().pop_item())
    add(old(), "three")
    assert import_file(here, file).notes[-1].endswith("no longer has, in the sessions: s.")
    assert texts(AgentsSession("s", here)) == ["one", "two", "three"]


def test_what_was_reverted_is_added_again_unless_it_would_be_out_of_order(here, file, old):
    add(old(), "one", "two")
    revert(here, runs=[import_file(here, file).run])
    session = AgentsSession("s", here)
    assert texts(session) == []
    assert import_file(here, file).added == 2
    revert(here, seqs=[session.memory.messages()[0]])
    assert (import_file(here, file).added, texts(session)) == (0, ["two"])


def test_a_session_that_was_copied_before_is_not_doubled(here, file, old):
    add(old(), "one", "two")
    run(copy_session(old(), session := AgentsSession("s", here)))
    add(old(), "three")
    assert [import_file(here, file).added for _ in range(2)] == [1, 0]
    assert texts(session) == ["one", "two", "three"]


def test_tables_may_have_any_name_but_not_share_a_session(here, file, old):
    add(old("a", sessions_table="chats", messages_table="lines"), "one")
    add(old("b"), "two")
    import_file(here, file)
    assert (texts(AgentsSession("a", here)), texts(AgentsSession("b", here))) == (["one"], ["two"])
    add(old("a"), "three")
    with pytest.raises(InvalidInputError, match="session 'a' in more than one of the tables"):
        import_file(here, file)


def test_of_a_session_with_branches_only_the_main_one_is_taken(here, file, old):
    with closing(AdvancedSQLiteSession(session_id="s", db_path=file, create_tables=True)) as session:
        add(session, "one", "two")
        run(session.create_branch_from_turn(2, "other"))
        add(session, "instead")
    add(old("plain"), "three")
    assert "Left out 1 message of other branches than main." in import_file(here, file).notes
    assert (texts(AgentsSession("s", here)), texts(AgentsSession("plain", here))) == (["one", "two"], ["three"])


def test_an_encrypted_session_moves_without_its_key(path, file, old):
    add(EncryptedSession("s", old(), "a passphrase"), "my diagnosis")
    with EventStore(path) as store:
        import_file(store, file)
        assert texts(EncryptedSession("s", AgentsSession("s", store), "a passphrase")) == ["my diagnosis"]
    assert not files_holding(path, "diagnosis")


@pytest.mark.parametrize("data", ["{oops", "null", "{}", '{"content": "\\ud800"}', 7])
def test_a_bad_row_refuses_the_file_or_is_skipped(here, file, old, data):
    add(old(), "one", "bad", "three")
    execute(file, "UPDATE agent_messages SET message_data = ? WHERE id = 2", data)
    with pytest.raises(InvalidInputError, match=r"Message 2 of session 's': .*--skip-bad"):
        import_file(here, file)
    assert import_file(here, file, skip_bad=True).skipped == 1
    assert texts(AgentsSession("s", here)) == ["one", "three"]


@pytest.mark.parametrize("is_way_in", [False, True])
def test_messages_that_were_copied_after_an_import_are_not_doubled(here, file, old, is_way_in):
    add(old(), "yes", "two")
    import_file(here, file)
    session = AgentsSession("s", here)
    source, target = (old(), session) if is_way_in else (session, old())
    for _ in range(2):
        add(source, "popped")
        run(source.pop_item())
        add(source, "yes", "yes")
        run(copy_session(source, target))
        add(old(), "yes")
        assert [import_file(here, file).added for _ in range(2)] == [1, 0]
        assert texts(session) == texts(old())


def test_erased_messages_do_not_come_back_after_their_summary(here, file, old):
    add(old(), "one", "two")
    import_file(here, file)
    session, cutoff = AgentsSession("s", here), datetime.now(UTC)
    run(session._atomic_replace_items([{"role": "user", "content": "summary"}]))
    erase_before(here, cutoff, "agents")
    assert (import_file(here, file).added, texts(session)) == (0, ["summary"])
    add(old(), "three")
    execute(file, "UPDATE agent_messages SET created_at = datetime('now', '+2 seconds') WHERE id = 3")
    assert (import_file(here, file).added, texts(session)) == (1, ["summary", "three"])


@pytest.mark.parametrize("first_part", [2, 6])
def test_imported_messages_have_the_links_that_a_copy_gives(here, file, old, first_part):
    items = [
        {"role": "user", "content": "q1"},
        {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "poison"},
        {"role": "assistant", "content": "a1"},
        {"role": "user", "content": "q2"},
        {"role": "assistant", "content": "a2"},
    ]
    with EventStore.in_memory() as other:
        for part in (items[:first_part], items[first_part:]):
            run(old().add_items(part))
            import_file(here, file)
            run(copy_session(old(), AgentsSession("s", other)))
        imported, copied = ([each.causes for each in AgentsSession("s", s).memory.messages()] for s in (here, other))
    assert imported == copied
    revert(here, seqs=[3])
    assert texts(AgentsSession("s", here)) == ["q1", "q2", "a2"]
