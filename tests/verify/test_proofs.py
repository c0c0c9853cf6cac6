import json
import os
import shutil
import subprocess
import sys
from base64 import b64decode, b64encode
from pathlib import Path

import pytest

from eventstore import (
    EventStore,
    EventStoreError,
    IntegrityError,
    InvalidInputError,
    check_health,
    check_proof,
    keygen,
)
from support import ROOT, cli, cli_json, failed, fill, note

GO_PATH = Path("/usr/share/gocode")  # where Debian's golang-golang-x-mod-dev puts it
SIGNING_KEY, PUBLIC_KEY = keygen("example.com/agents")


def flipped(text, position=0):
    raw = bytearray(b64decode(text))
    raw[position] ^= 1
    return b64encode(raw).decode()


def with_line(note, number, change):
    lines = note.split("\n")
    *start, last = lines[number].split(" ")
    return "\n".join([*lines[:number], " ".join([*start, change(last)]), *lines[number + 1 :]])


def spoiled(proof):
    """The proof with one bit flipped, in each of its parts in turn."""
    path = proof["path"]
    yield from (proof | {"path": [*path[:n], flipped(path[n]), *path[n + 1 :]]} for n in range(len(path)))
    yield proof | {"checkpoint": with_line(proof["checkpoint"], 2, flipped)}
    yield proof | {"checkpoint": with_line(proof["checkpoint"], 4, lambda text: flipped(text, 9))}
    if "hash" in proof:
        yield proof | {"hash": flipped(proof["hash"])}
        yield proof | {"seq": proof["seq"] ^ 1}
    else:
        yield proof | {"since": with_line(proof["since"], 2, flipped)}


@pytest.fixture(scope="module")
def grown():
    """Signed checkpoints of logs of 1 to 35 events, and every proof in some of them."""
    store, notes = EventStore.in_memory(), []
    for _ in range(35):
        store.append([note()])
        notes.append(store.checkpoint(signing_key=SIGNING_KEY))
    texts = []
    for size in (1, 2, 3, 7, 8, 9, 24, 32, 35):
        texts += [store.prove(seq, checkpoint=notes[size - 1]) for seq in range(1, size + 1)]
        texts += [store.prove(since=old, checkpoint=notes[size - 1]) for old in notes[:size]]
    return store, notes, [json.loads(text) for text in texts]


def test_every_proof_holds_and_none_with_a_bit_flipped_or_a_hash_more_or_less(grown):
    for proof in grown[2]:
        proven = check_proof(json.dumps(proof), public_key=PUBLIC_KEY)
        assert (proven.is_trusted, proven.seq) == (True, proof.get("seq"))
        path = proof["path"]
        resized = [
            proof | {"path": other}
            for other in (path[1:], path[:-1], [*path, b64encode(bytes(32)).decode()])
            if other != path
        ]
        for bad in (*spoiled(proof), *resized):
            with pytest.raises(IntegrityError):
                check_proof(json.dumps(bad), public_key=PUBLIC_KEY)


@pytest.mark.skipif(
    not (shutil.which("go") and (GO_PATH / "src/golang.org/x/mod").exists()), reason="It needs Go and x/mod"
)
def test_gos_transparency_log_accepts_them_and_refuses_them_with_a_bit_flipped(grown, tmp_path):
    store, notes, proofs = grown
    leaves = [b64encode(event.hash).decode() for event in store.read()]
    roots = [
        {"checkpoint": text, "leaves": leaves[:size], "signingKey": SIGNING_KEY} for size, text in enumerate(notes, 1)
    ]
    good = proofs + roots
    bad = [each for proof in proofs for each in spoiled(proof)]
    bad += [root | {"leaves": [flipped(leaves[0]), *root["leaves"][1:]]} for root in roots]
    result = subprocess.run(
        ["go", "run", ROOT / "tests" / "verify" / "check_proofs.go"],
        input="\n".join(json.dumps(case | {"key": PUBLIC_KEY}) for case in good + bad),
        env=os.environ | {"GOPATH": str(GO_PATH), "GO111MODULE": "off", "GOCACHE": str(tmp_path), "CGO_ENABLED": "0"},
        capture_output=True,
        text=True,
    )
    assert (result.stderr, result.stdout.split()) == ("", ["true"] * len(good) + ["false"] * len(bad))


def test_a_checkpoint_ends_on_a_batch_and_an_empty_log_has_one(store):
    empty = store.checkpoint()
    assert empty == f"eventstore/{store.log_id}\n0\n47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=\n"
    store.append([note()] * 3)
    assert store.checkpoint(1) == store.checkpoint()
    assert (check_proof(store.prove(since=empty)).since_size, check_health(store, checkpoint=empty).ok) == (0, True)


def test_a_proof_holds_the_event_only_if_asked_and_is_trusted_only_with_an_anchor(store):
    first, _ = store.append([note("private", namespace="a"), note()])
    checkpoint, bare, full = store.checkpoint(), store.prove(first), store.prove(first, with_event=True)
    assert (check_proof(bare).event, check_proof(bare).is_trusted, check_proof(full).event) == (None, False, first)
    other = json.loads(store.prove(2, with_event=True))["record"]
    with pytest.raises(IntegrityError):
        check_proof(json.dumps(json.loads(full) | {"record": other}))
    store.erase("a")
    assert check_proof(store.prove(1, checkpoint=checkpoint), checkpoint=checkpoint).is_trusted
    for refused, error, problem in [
        (lambda: check_proof(store.prove(1), checkpoint=checkpoint), IntegrityError, "another checkpoint"),
        (lambda: check_proof(bare, public_key=PUBLIC_KEY), IntegrityError, "not signed by"),
        (lambda: check_proof(bare, public_key=SIGNING_KEY), InvalidInputError, "not a public key"),
        (lambda: check_proof("{}"), InvalidInputError, "not a proof"),
        (lambda: store.prove(1, with_event=True), InvalidInputError, "was erased"),
        (lambda: store.prove(3, checkpoint=checkpoint), InvalidInputError, "no event 3"),
        (lambda: store.prove(), InvalidInputError, "either"),
        (lambda: store.prove(since=EventStore.in_memory().checkpoint()), InvalidInputError, "another log"),
        (lambda: keygen("two words"), InvalidInputError, "no space"),
    ]:
        with pytest.raises(error, match=problem):
            refused()


def test_an_earlier_checkpoint_shows_a_rollback_and_a_rewrite(path, tmp_path):
    shutil.copytree(fill(path, 10), tmp_path / "older")
    with EventStore(fill(path, 5)) as store:
        checkpoint = store.checkpoint(signing_key=SIGNING_KEY)
    as_saved = "\ufeff" + checkpoint.replace("\n", "\r\n")
    assert check_health(fill(path, 5), checkpoint=as_saved, public_key=PUBLIC_KEY).trust_level == "witnessed"
    assert failed(check_health(path, checkpoint=checkpoint, public_key=keygen("x")[1])) == {"checkpoint": [None]}
    assert failed(check_health(tmp_path / "older", checkpoint=checkpoint)) == {"checkpoint": [11]}
    assert failed(check_health(fill(tmp_path / "older", 9), checkpoint=checkpoint)) == {"checkpoint": [None]}
    with EventStore(tmp_path / "older") as store, pytest.raises(IntegrityError, match="does not begin with"):
        store.prove(since=checkpoint)


def test_signing_without_the_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography.hazmat.primitives.asymmetric", None)
    with pytest.raises(EventStoreError, match=r"eventstore-memory\[signing\]"):
        keygen("x")


def test_the_commands_keep_the_key_private_and_check_a_proof_with_no_store(path, tmp_path):
    key, proof = tmp_path / "key", tmp_path / "proof.json"
    cli("keygen", key)
    assert (key.stat().st_mode & 0o777, "exists already" in cli("keygen", key, exit_code=1).stderr) == (0o600, True)
    proof.write_text(cli("prove", fill(path, 5), "2", "--with-event", "--signing-key", key).stdout)
    shutil.rmtree(path)
    assert cli_json("check-proof", proof, "--public-key", f"{key}.pub")[0]["event"]["key"] == "k1"
    assert "made that log up" in cli("check-proof", proof).stdout
    proof.write_text(proof.read_text().replace('"seq": 2', '"seq": 3'))
    assert "does not hold" in cli("check-proof", proof, exit_code=1).stderr
