"""A revert or an erasure that is repeated with its Idempotency-Key is carried out once."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support_bot import chat

from eventstore import Memory, revert

ALICE = "users/alice"
KEY = {"Idempotency-Key": "one"}


def test_a_repeated_revert_returns_the_first_result_and_leaves_later_writes(api, store):
    start = api.put("city", "Oslo")["seq"]
    api.put("city", "Bergen")
    assert api.post("revert", to=start, dry_run=True, headers=KEY)["dry_run"]
    first = api.post("revert", to=start, headers=KEY)
    assert [each["after"]["value"] for each in first["changes"]] == ["Oslo"]
    head = api.put("city", "Lisbon")["seq"]
    assert (api.post("revert", to=start, headers=KEY), store.head.seq) == (first, head)


def test_a_keyed_revert_rewinds_a_thread_and_can_itself_be_reverted(store):
    chat(store, "thread", "hello")
    memory, start = Memory(store), store.head.seq
    memory.put("k", 1)
    chat(store, "thread", "again")
    first = revert(store, to=start, rewind_threads=True, idempotency_key="one")
    assert ([each.is_rewound for each in first.threads], memory.get("k")) == ([True], None)
    assert revert(store, to=start, rewind_threads=True, idempotency_key="one") == first
    revert(store, runs=[first.run])
    assert memory.get("k").value == 1


def test_a_repeated_erasure_leaves_later_writes(api, store):
    seq = api.put("city", "Oslo")["seq"]
    first = api.post("erase", namespace=ALICE, purge=False, headers=KEY)
    head = api.put("city", "Lisbon")["seq"]
    again = api.post("erase", namespace=ALICE, headers=KEY)
    assert (again["seq"], again["events"], again["spans"], again["purged"]) == (first["seq"], 1, [[seq, seq]], True)
    assert (api.get("entry", key="city")["value"], store.head.seq) == ("Lisbon", head)
    assert ALICE not in repr(list(store.read(namespace=".requests")))


@pytest.mark.parametrize(("name", "arguments"), [("erase", {"namespace": ALICE}), ("revert", {"to": 0})])
class TestBoth:
    def test_one_that_found_nothing_finds_nothing_again(self, api, name, arguments):
        first = api.post(name, headers=KEY, **arguments)
        api.put("city", "Oslo")
        assert api.post(name, headers=KEY, **arguments) == first
        assert api.get("entry", key="city")["value"] == "Oslo"

    def test_concurrent_repeats_append_once(self, api, store, name, arguments):
        api.put("city", "Oslo")
        with ThreadPoolExecutor(6) as pool:
            answers = list(pool.map(lambda _: api.post(name, headers=KEY, **arguments), range(6)))
        assert len({each.get("seq") or each["run"] for each in answers}) == 1
        assert len(list(store.read(namespace=".requests"))) == 1

    def test_another_tokens_key_is_not_met(self, server, name, arguments):
        for api in (server.api(), server.api(name="other"), server.api([ALICE, "team"])):
            api.put("city", "Oslo")
            api.post(name, headers=KEY, **arguments)
            api.get("entry", key="city", status=404)
