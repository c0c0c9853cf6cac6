"""Encoding and decoding QGC1, versions 1 to 8: the Golden Chain of one Trinity query. All numbers are little-endian.

    header                "QGC1", u16 version, u8 provenance records, u8 quarks, and the HEADER_FIELDS of its version
    provenance, 157 B     u8 index, node, 64 B content, u8 length, f32 confidence, similarity, u8 verdict, i64 time,
                          u64 latency, u8 source, prev_hash, hash
    quark, 131 B          u8 index, type, node, 48 B content, u8 length, f32 confidence, i64 time, prev_hash, hash,
                          2 u8 entangled quarks, u8 how many of those count

    hash = SHA-256(prev_hash || type's label, for a quark || node's label || content || confidence || time || entangled)

Bytes past a content's length are uninitialised memory, and are dropped. Trinity's reader expects one byte more for
each provenance record than its writer produces, so we write those bytes, and accept a file with or without them.
"""

import math
import struct
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError

NODES = ("GOAL_PARSE", "DECOMPOSE", "SCHEDULE", "EXECUTE", "MONITOR", "ADAPT", "SYNTHESIZE", "DELIVER")
QUARK_LABELS = """
    INPUT_CAP GOAL_CLASS TASK_DEC DEP_CHK SCHED_PLAN ROUTE_DEC API_CALL TVC_XCHK VSA_BIND QUAL_GATE ADAPT_DEC MERGE_RES
    FMT_OUT CHAIN_INT HASH_VER GLUON_VER FAKE_DET ORACLE_CHK ENERGY_ACC PHI_VER DAG_CKP REWARD_MINT COLLAPSE SHARE_LNK
    STAKE_LCK STAKE_YLD PUB_VIEW COMPRESS PHI_VIS SELF_RPR IMMORTAL EVOLVE FAUCET_CLM FAUCET_DST CANVAS_RND CANVAS_SYN
    PUB_SESS VIRAL_SHR MAINNET BROWSER_VER DECENTRAL CONSENSUS NET_HEALTH STAKE_MAIN AGENT_OS IMMORTAL_NET VIRAL_PROP
    ENERGY_NET TOKEN_MINT DAO_PROP DAO_VOTE DAO_EXEC SWARM_SPAWN SWARM_HLTH GENESIS GOV_ANCHOR COMM_GEN MAINNET_LCH
    LIVE_GOV SWARM_ACT NODE_DISC COMM_ONBD PUB_API MAINNET_V2
""".split()  # noqa: SIM905 (as a list, it would take one line for each label)
HEADER_FIELDS = (  # each with its format, and the version that added it
    *((name, "B", 1) for name in ("chain_verified", "quark_chain_verified")),
    ("total_reward_utri", "Q", 2),
    ("staking_total_utri", "Q", 3),
    *zip(("repair_count", "repair_state", "current_generation", "persist_count"), "BBHI", (4,) * 4, strict=True),
    *((name, "H", 5) for name in ("faucet_claims", "canvas_renders")),
    *((name, "H", 6) for name in ("node_count", "network_health")),
    *((name, "H", 7) for name in ("dao_proposals", "swarm_nodes")),
    *((name, "H", 8) for name in ("community_nodes", "discovered_nodes")),
)
LAST_VERSION = 8
MAX_PROVENANCE, MAX_QUARKS = 16, 96
PROVENANCE_BYTES, QUARK_BYTES = 64, 48  # of content
NO_SOURCE = 255
NO_HASH = bytes(32)
MAX_FILE_BYTES = 1 << 16

_MAGIC = b"QGC1"
_START = struct.Struct("<4sHBB")
_PROVENANCE = struct.Struct("<BB64sBffBqQB32s32s")
_QUARK = struct.Struct("<BBB48sBfq32s32s2sB")


class ChainRecord(msgspec.Struct, kw_only=True):
    """A quark or a provenance record. Only a quark has a `type`."""

    index: int
    node: int
    content: bytes
    confidence: float
    timestamp_us: int
    type: int | None = None
    entangled: bytes = b""
    tvc_similarity: float = 0.0
    truth_verdict: int = 0
    latency_us: int = 0
    source: int = NO_SOURCE
    prev_hash: bytes = NO_HASH
    hash: bytes = NO_HASH

    def computed_hash(self) -> bytes:
        labels = ("" if self.type is None else QUARK_LABELS[self.type]) + NODES[self.node]
        numbers = struct.pack("<fq", self.confidence, self.timestamp_us)
        return sha256(self.prev_hash + labels.encode() + self.content + numbers + self.entangled).digest()


class Chain(msgspec.Struct, frozen=True):
    """A decoded QGC1 file."""

    version: int
    header: dict[str, int]
    provenance: list[ChainRecord]
    quarks: list[ChainRecord]


def looks_like(prefix: bytes) -> bool:
    return prefix.startswith(_MAGIC)


def decode(content: bytes) -> Chain:
    """Parse a file and check its layout. `qgc1_checks` checks its hashes."""
    if not looks_like(content):
        raise InvalidInputError("It is not a QGC1 file: it does not begin with QGC1.")
    _, version, steps, quarks = _START.unpack(content[: _START.size].ljust(_START.size, b"\1"))
    if len(content) >= _START.size and not 1 <= version <= LAST_VERSION:
        raise InvalidInputError(f"It is version {version} of QGC1, and only 1 to {LAST_VERSION} are known.")
    if steps > MAX_PROVENANCE or quarks > MAX_QUARKS:
        raise InvalidInputError(
            f"It counts {steps} provenance records and {quarks} quarks, more than its format allows."
        )
    names, header = _header_of(version)
    middle = (start := _START.size + header.size) + steps * _PROVENANCE.size
    if len(content) < (end := middle + quarks * _QUARK.size):
        raise InvalidInputError(f"It is cut short: its records take {end:,} bytes, and it has {len(content):,}.")
    return Chain(
        version,
        dict(zip(names, header.unpack_from(content, _START.size), strict=True)),
        [_provenance(number, *fields) for number, fields in enumerate(_PROVENANCE.iter_unpack(content[start:middle]))],
        [_quark(number, *fields) for number, fields in enumerate(_QUARK.iter_unpack(content[middle:end]))],
    )


def encode(chain: Chain) -> bytes:
    names, header = _header_of(chain.version)
    parts = [_START.pack(_MAGIC, chain.version, len(chain.provenance), len(chain.quarks))]
    parts.append(header.pack(*(chain.header.get(name, 0) for name in names)))
    for each in chain.provenance:
        details = each.content, len(each.content), each.confidence, each.tvc_similarity, each.truth_verdict
        timing = each.timestamp_us, each.latency_us
        parts.append(_PROVENANCE.pack(each.index, each.node, *details, *timing, each.source, each.prev_hash, each.hash))
    for each in chain.quarks:
        payload = each.content, len(each.content), each.confidence, each.timestamp_us
        links = each.prev_hash, each.hash, each.entangled, len(each.entangled)
        parts.append(_QUARK.pack(each.index, each.type, each.node, *payload, *links))
    return b"".join(parts) + bytes(len(chain.provenance))


def link(records: Sequence[ChainRecord]) -> None:
    """Compute the hashes that chain these records, in place."""
    prev_hash = NO_HASH
    for record in records:
        record.prev_hash = prev_hash
        record.hash = prev_hash = record.computed_hash()


def _header_of(version: int) -> tuple[list[str], struct.Struct]:
    fields = [(name, code) for name, code, since in HEADER_FIELDS if since <= version]
    return [name for name, _ in fields], struct.Struct("<" + "".join(code for _, code in fields))


def _provenance(number: int, *fields: Any) -> ChainRecord:
    index, node, content, length, confidence, similarity, verdict, time_us, latency_us, source, prev_hash, own = fields
    _check(f"Provenance record {number}", confidence, node=(node, len(NODES) - 1), length=(length, PROVENANCE_BYTES))
    details = {"tvc_similarity": similarity, "truth_verdict": verdict, "latency_us": latency_us, "source": source}
    return ChainRecord(
        index=index,
        node=node,
        content=content[:length],
        confidence=confidence,
        timestamp_us=time_us,
        prev_hash=prev_hash,
        hash=own,
        **details,
    )


def _quark(number: int, *fields: Any) -> ChainRecord:
    index, kind, node, content, length, confidence, time_us, prev_hash, own, entangled, links = fields
    bounds = {"type": (kind, len(QUARK_LABELS) - 1), "node": (node, len(NODES) - 1), "length": (length, QUARK_BYTES)}
    _check(f"Quark {number}", confidence, **bounds, entangle_count=(links, 2))
    return ChainRecord(
        index=index,
        node=node,
        content=content[:length],
        confidence=confidence,
        timestamp_us=time_us,
        type=kind,
        entangled=entangled[:links],
        prev_hash=prev_hash,
        hash=own,
    )


def _check(record: str, confidence: float, **bounded: tuple[int, int]) -> None:
    for name, (value, maximum) in bounded.items():
        if value > maximum:
            raise InvalidInputError(f"{record} is damaged: its {name} is {value}, and can be {maximum} at most.")
    if not math.isfinite(confidence):
        raise InvalidInputError(f"{record} is damaged: its confidence is {confidence}.")
