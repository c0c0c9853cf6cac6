"""Fuzzing signed notes, keys and proofs. Damage is refused with our own error, or changes nothing that is proved."""

import json
from contextlib import suppress

import pytest
from fuzzing import examples, mutate_text, mutate_value, showing

from eventstore import EventStore, IntegrityError, InvalidInputError, Memory, check_proof, keygen
from eventstore.format.signed_notes import read_note, write_note


@pytest.fixture
def store():
    with EventStore.in_memory() as store:
        for number in range(7):
            Memory(store).put("k", number)
        yield store


def test_fuzz_signed_notes_and_keys(store):
    signing_key, public_key = keygen("example")
    note = store.checkpoint(signing_key=signing_key)
    stated = read_note(note, public_key)
    for rng in examples(20):
        damaged = [mutate_text(rng, each) for each in (note, public_key, signing_key)]
        with showing(damaged):
            with suppress(InvalidInputError, IntegrityError):
                assert read_note(damaged[0], public_key) == stated
            with suppress(InvalidInputError, IntegrityError):
                assert read_note(note, damaged[1]) == stated
            with suppress(InvalidInputError):
                assert write_note(stated, damaged[2]) == note


def test_deep_nesting_is_not_a_proof():
    with pytest.raises(InvalidInputError, match="not a proof"):
        check_proof('{"path": ' + "[" * 100_000)


@pytest.mark.parametrize("kind", ["inclusion", "consistency"])
def test_fuzz_proofs(store, kind):
    signing_key, public_key = keygen("example")
    earlier, note = store.checkpoint(at=3), store.checkpoint(signing_key=signing_key)
    if kind == "inclusion":
        proof, trusted = store.prove(3, checkpoint=note, with_event=True), note
    else:
        proof, trusted = store.prove(since=earlier, checkpoint=note), earlier
    proven = check_proof(proof, public_key=public_key, checkpoint=trusted)
    for rng in examples(20):
        damaged = rng.choice([mutate_text(rng, proof), json.dumps(mutate_value(rng, json.loads(proof)))])
        with showing(damaged), suppress(InvalidInputError, IntegrityError):
            check_proof(damaged)
            found = check_proof(damaged, public_key=public_key, checkpoint=trusted)
            assert (found.size, found.seq, found.hash) == (proven.size, proven.seq, proven.hash)
            assert found.event in (None, proven.event)
