from eventstore import EventStore, Memory, check_health
from support import SECRET, cli


def lacking_input(path):
    return [phase.name for phase in check_health(path).phases if phase.lacks_input]


def test_verify_mentions_a_missing_secret_only_if_the_store_is_sealed(path):
    with EventStore(path) as store:
        Memory(store).put("home", "Oslo")
        assert lacking_input(path) == ["seals", "witness", "checkpoint"]
        assert "skipped" not in cli("verify", path).stdout
        store.seal(SECRET)
    assert lacking_input(path) == ["witness", "checkpoint"]
    assert [line.split()[1] for line in cli("verify", path).stdout.splitlines() if "skipped" in line] == ["seals"]
