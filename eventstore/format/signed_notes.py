"""Checkpoints as C2SP signed notes (c2sp.org/tlog-checkpoint, c2sp.org/signed-note), and their Ed25519 keys.

eventstore/LOG_ID                          signing key    PRIVATE+KEY+NAME+ID+base64(0x01 || seed)
the number of events                       public key     NAME+ID+base64(0x01 || public key)
base64(root)                               ID             SHA-256(NAME || "\\n" || 0x01 || public key)[:4], in hex

— NAME base64(ID || signature of the three lines)
"""

import re
from base64 import b64decode, b64encode
from hashlib import sha256
from types import ModuleType

import msgspec

from eventstore.errors import IntegrityError, InvalidInputError
from eventstore.util.extras import require_extra

_ED25519, _PRIVATE = b"\x01", "PRIVATE+KEY+"
_BODY = re.compile(r"eventstore/([0-9a-f]{32})\n(0|[1-9][0-9]{0,18})\n([A-Za-z0-9+/]{43}=)\n")
_SIGNATURE = re.compile(r"^\u2014 (\S+) ([A-Za-z0-9+/]{91}=)$", re.MULTILINE)
_KEY = re.compile(r"([^\s+\ud800-\udfff]+)\+([0-9a-f]{8})\+([A-Za-z0-9+/]{44})")


class Checkpoint(msgspec.Struct, frozen=True):
    """A statement that a log's first `size` events have the Merkle root `root`."""

    log_id: str
    size: int
    root: bytes

    @property
    def body(self) -> str:
        return f"eventstore/{self.log_id}\n{self.size}\n{b64encode(self.root).decode()}\n"


def keygen(name: str) -> tuple[str, str]:
    """Return a new signing key for checkpoints, and its public key. `name` identifies the signer."""
    if type(name) is not str or not re.fullmatch(r"[^\s+]{1,200}", name) or not name.isprintable():
        raise InvalidInputError(
            f"A key's name must be 1 to 200 printable characters with no space or plus sign, not {name!r:.60}."
        )
    key = _ed25519().Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes_raw()
    start = f"{name}+{_key_id(name, public).hex()}+"
    signing_key = _PRIVATE + start + b64encode(_ED25519 + key.private_bytes_raw()).decode()
    return signing_key, start + b64encode(_ED25519 + public).decode()


def write_note(checkpoint: Checkpoint, signing_key: str | None) -> str:
    """Return a checkpoint as text, signed if a key is given."""
    if signing_key is None:
        return checkpoint.body
    name, key_id, seed = _parse_key(signing_key, is_private=True)
    key = _ed25519().Ed25519PrivateKey.from_private_bytes(seed)
    if _key_id(name, key.public_key().public_bytes_raw()) != key_id:
        raise InvalidInputError("The signing key is damaged: it does not match its own id.")
    return f"{checkpoint.body}\n\u2014 {name} {b64encode(key_id + key.sign(checkpoint.body.encode())).decode()}\n"


def read_note(note: str, public_key: str | None) -> Checkpoint:
    """Parse a checkpoint. With a public key, raise IntegrityError unless that key signed it.

    Signatures by other keys are ignored.
    """
    if type(note) is not str:
        raise InvalidInputError(f"A checkpoint must be given as text, not as {type(note).__name__}.")
    text = "\n".join(line.strip() for line in note.removeprefix("\ufeff").strip().splitlines()) + "\n"
    if not (found := _BODY.match(text)):
        raise InvalidInputError(
            "That is not a checkpoint. A checkpoint has three lines: eventstore/LOG_ID, a size and a root hash."
        )
    checkpoint = Checkpoint(found[1], int(found[2]), b64decode(found[3]))
    if public_key is not None:
        _require_signature(found[0], text[found.end() :], public_key)
    return checkpoint


def _require_signature(body: str, signatures: str, public_key: str) -> None:
    name, key_id, public = _parse_key(public_key, is_private=False)
    if _key_id(name, public) != key_id:
        raise InvalidInputError("The public key is damaged: it does not match its own id.")
    key = _ed25519().Ed25519PublicKey.from_public_bytes(public)
    from cryptography.exceptions import InvalidSignature

    signed = (b64decode(found[2]) for found in _SIGNATURE.finditer(signatures) if found[1] == name)
    signature = next((each[4:] for each in signed if each.startswith(key_id)), None)
    if signature is None:
        raise IntegrityError(f"The checkpoint is not signed by the key {name}+{key_id.hex()}.")
    try:
        key.verify(signature, body.encode())
    except InvalidSignature:
        raise IntegrityError("The checkpoint does not match its signature.") from None


def _parse_key(key: str, *, is_private: bool) -> tuple[str, bytes, bytes]:
    """Return a key's name, id and raw bytes."""
    text = key.strip() if type(key) is str else ""
    found = _KEY.fullmatch(text.removeprefix(_PRIVATE))
    if not found or text.startswith(_PRIVATE) != is_private or b64decode(found[3])[:1] != _ED25519:
        what = "signing key" if is_private else "public key"
        raise InvalidInputError(f"That is not a {what}. keygen makes two keys, and the signing key begins {_PRIVATE}.")
    return found[1], bytes.fromhex(found[2]), b64decode(found[3])[1:]


def _key_id(name: str, public: bytes) -> bytes:
    return sha256(name.encode() + b"\n" + _ED25519 + public).digest()[:4]


def _ed25519() -> ModuleType:
    with require_extra("signing", "Working with signatures"):
        from cryptography.hazmat.primitives.asymmetric import ed25519
    return ed25519
