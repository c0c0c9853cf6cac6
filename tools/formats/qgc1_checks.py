"""Trinity's checks of a Golden Chain. They are recomputed, since the flags in a file cannot be trusted."""

import struct
from collections.abc import Sequence
from functools import reduce
from hashlib import sha256
from itertools import pairwise

import msgspec

from eventstore.tools.formats.qgc1_codec import NO_HASH, QUARK_LABELS, Chain, ChainRecord

_GLUON_VERIFY = QUARK_LABELS.index("GLUON_VER")
_MIN_CONFIDENCE = struct.unpack("<f", struct.pack("<f", 0.3))[0]
_MODULI = (2, 1, 3, 4, 7, 11, 18, 29, 47, 76, 123, 199, 255, 255, 255, 255)
_PHI = 1.618033988749895


class QgcReport(msgspec.Struct, frozen=True):
    """The result of checking a QGC1 file.

    `phases` has the checks A to E of the quarks. C and E only test whether hashes look random, so a valid chain can
    fail them. A quark is `broken` if its hash is wrong or its confidence is below 0.3. `faults` are the problems that
    refuse an import.
    """

    version: int
    header: dict[str, int]
    provenance_chain: bool
    phases: dict[str, bool]
    total: int
    broken: int
    health_score: float
    fingerprint: str | None
    faults: list[str]


def check_chain(chain: Chain) -> QgcReport:
    quarks = chain.quarks
    mixed = reduce(lambda so_far, quark: so_far ^ int.from_bytes(quark.hash), quarks, 0).to_bytes(32)
    faults = {
        "provenance": _hash_fault("Provenance record", chain.provenance),
        "A": _hash_fault("Quark", quarks),
        "B": _entanglement_fault(quarks),
        "D": _order_fault(chain),
    }
    phases = {name: not faults.get(name) for name in "ABCDE"}
    if quarks:
        phases |= {"C": len({byte % 3 for byte in mixed}) >= 2, "E": _looks_random(quarks, mixed)}
    broken = sum(quark.computed_hash() != quark.hash or quark.confidence < _MIN_CONFIDENCE for quark in quarks)
    score = 1 - broken / len(quarks) if quarks else 1.0
    found = list(filter(None, faults.values()))
    return QgcReport(
        chain.version,
        chain.header,
        not faults["provenance"],
        phases,
        len(quarks),
        broken,
        score,
        _fingerprint(chain),
        found,
    )


def _hash_fault(what: str, records: Sequence[ChainRecord]) -> str | None:
    prev_hash = NO_HASH
    for number, record in enumerate(records):
        if record.computed_hash() != record.hash:
            return f"{what} {number} does not match its hash."
        if record.prev_hash != prev_hash:
            return f"{what} {number} does not follow from the one before."
        prev_hash = record.hash
    return None


def _entanglement_fault(quarks: Sequence[ChainRecord]) -> str | None:
    for number, quark in enumerate(quarks):
        if any(other >= number for other in quark.entangled):
            return f"Quark {number} is entangled with one that is not before it."
        if number and quark.type == _GLUON_VERIFY and not quark.entangled:
            return f"Quark {number} should verify another, and names none."
    return None


def _order_fault(chain: Chain) -> str | None:
    nodes = [quark.node for quark in chain.quarks]
    if not chain.provenance or not nodes:
        return None
    if nodes != sorted(nodes):
        return "The quarks are not in the order of their nodes."
    return None if {record.node for record in chain.provenance} <= set(nodes) else "A provenance record has no quark."


def _looks_random(quarks: Sequence[ChainRecord], mixed: bytes) -> bool:
    """Run phase E, Trinity's test of how the hashes' bytes are distributed."""
    fractions = {byte / 256 * _PHI % 1 for quark in quarks for byte in quark.hash}
    starts = [int.from_bytes(quark.hash[:2]) for quark in quarks]
    return (
        len({(fraction >= 0.382) + (fraction >= 0.618) for fraction in fractions}) == 3
        and sum(byte % modulus != 0 for byte, modulus in zip(mixed, _MODULI, strict=False)) >= 8
        and (len(quarks) < 2 or any(16806 <= abs(one - other) <= 33190 for one, other in pairwise(starts)))
    )


def _fingerprint(chain: Chain) -> str | None:
    """Return the chain's fingerprint. Trinity computes it just before it increments the generation."""
    header = chain.header
    if not header.get("current_generation"):
        return None
    counters = struct.pack("<HBI", header["current_generation"] - 1, header["repair_count"], header["persist_count"])
    return sha256(b"".join(record.hash for record in (*chain.quarks, *chain.provenance)) + counters).hexdigest()
