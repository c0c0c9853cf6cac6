"""The health check replays the cache that a list of conversations saves."""

from eventstore import EventStore, Memory
from eventstore.projections.entries.conversation_list import TallyFold
from support import cli


def listed_store(path):
    with EventStore(path) as store:
        memory = Memory(store, "ada")
        with memory.batch() as batch:
            for number in range(3000):
                batch.add_message(f"message {number}", conversation=f"c{number % 3}")
        memory.delete(memory.messages("c0")[0].key)
        return [info.messages for info in memory.list_conversations()]


def test_a_sound_cache_is_checked_and_passes(path):
    assert sorted(listed_store(path)) == [999, 1000, 1000]
    report = cli("health", path, "--json").stdout
    assert ("Skipped" in report, "differs from a fresh replay" in report) == (False, False)


def test_a_wrong_cache_is_found(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(TallyFold, "apply", lambda *_: None)
        assert listed_store(path) == []
    assert "differs from a fresh replay" in cli("health", path, "--json", exit_code=1).stdout
