"""Causes that an adapter marks as shown or read: a revert follows them, and an erasure stops at them."""

import pytest

from eventstore import EventStore, Memory, impact, revert
from eventstore.log.lineage import READ, RECEIPT, SHOWN
from eventstore.projections.entries.attributes import Attributes
from eventstore.projections.memory.memory import writer_of
from eventstore.projections.memory.transaction import commit
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file


def put_after(memory, key, kind, *seen, causes=()):
    log, writer = writer_of(memory, None, causes)
    return commit(log, writer, [writer.exposed_to(seen, kind).put(key, "x", Attributes())], None)[0].seq


@pytest.mark.parametrize(("kind", "depths", "undone"), [(READ, [0, 0], [1, 2, 3]), (SHOWN, [1, 2], [1, 2])])
def test_a_revert_follows_every_read_but_only_one_prompt(store, kind, depths, undone):
    poison = Memory(store, "team").put("bank", "XX00").seq
    put_after(Memory(store, "bob"), "second", kind, put_after(Memory(store, "ada"), "first", kind, poison))
    assert [(each.via, each.depth) for each in impact(store, poison)] == [("exposure", depth) for depth in depths]
    assert revert(store, seqs=[poison]).reverted == undone


@pytest.mark.parametrize("kind", [READ, SHOWN])
def test_an_erasure_takes_neither_what_was_exposed_elsewhere_nor_the_messages_that_were_only_seen(store, kind):
    team, ada = Memory(store, "team"), Memory(store, "ada")
    poison, seen, cited = team.put("bank", "XX00"), ada.add_message("Hello"), ada.add_message("Save it")
    written = put_after(ada, "note", kind, poison.seq, seen.seq, cited.seq, causes=[cited])
    assert store.erase("team", derived=True).exposed == [(written, written)]
    ada.put("note", "changed")
    assert [piece.seq for piece in ada.context().pieces if piece.outdated] == [cited.seq]
    store.erase("ada", "note", cited=True)
    assert ada.messages() == [seen]


def test_an_export_keeps_which_causes_are_exposures(store, tmp_path):
    ada = Memory(store, "ada")
    outside, named, seen = Memory(store, "team").put("a", 1), ada.put("b", 1), ada.put("c", 1)
    put_after(ada, "d", SHOWN, outside.seq, seen.seq, causes=[named])
    log, writer = writer_of(ada, None, ())
    commit(log, writer, [writer.exposed_to([seen.seq], READ).delete("d")], None)
    export_file(ada, tmp_path / "ada.json", history=True)
    with EventStore.in_memory() as other:
        import_file(other, tmp_path / "ada.json", namespace="ada")
        assert [[each.via for each in impact(other, seq)] for seq in (1, 2)] == [["derivation"], ["exposure"] * 2]
        assert Memory(other, "ada").get("d") is None


@pytest.mark.parametrize("how", [READ, SHOWN, "receipt"])
def test_erasing_a_key_leaves_the_other_keys_that_an_adapter_wrote_after_reading_it(store, how):
    memory = Memory(store, "graph")
    ada = memory.put("ada", "engineer")
    memory.put("bob", "baker")
    memory.put("about ada", "an engineer", causes=[ada])
    if how == "receipt":
        log, writer = writer_of(memory, None, [ada])
        receipt = commit(log, writer, [writer.system_event(RECEIPT, {"of": "reads", SHOWN: 1})], None)
        written = memory.put("bob", "x", causes=receipt).seq
    else:
        written = put_after(memory, "bob", how, ada.seq)
    assert store.erase("graph", "ada", derived=True).exposed == [(written, written)]
    assert [entry.value for entry in memory.history()] == ["baker", "x"]
