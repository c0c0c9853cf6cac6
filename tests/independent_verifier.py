"""A verifier written from docs/format.md alone. It imports nothing of eventstore.

python independent_verifier.py STORE [SECRET]    prints the head, or exits with what is wrong
"""

import json
import struct
import sys
from collections import defaultdict
from pathlib import Path

import lmdb
import msgpack
from blake3 import blake3

DEFAULTS = [None, None, None, None, 1, None, None, None, [], None, None]
MICROSECONDS_FROM_YEAR_1_TO_1970 = 719_162 * 86_400 * 10**6


def require(condition, problem):
    if not condition:
        sys.exit(problem)


def digest(content):
    return blake3(content).digest()


def u64(number):
    return struct.pack(">Q", number)


def check_chain(records):
    """Return the events' hashes and bodies. The hashes begin with that of the empty log."""
    hashes, bodies, last_time, batch_ended = [bytes(32)], [], -(2**63), True
    bodiless, listed = set(), set()
    for seq, (key, record) in enumerate(records, 1):
        require(key == b"r" + u64(seq), f"event {seq} is missing")
        record = record[1 + record[0] :]
        stated, letter, prev_hash, stated_seq, time, flags, state = struct.unpack_from(">32sc32sQqBc", record)
        rest = record[83:]
        commitment = rest[:32] if state == b"X" else digest(b"B" + rest)
        computed = digest(b"E" + hashes[-1] + struct.pack(">QqB", seq, time, flags) + commitment)
        require(state == b"L" or (stated == computed and state in b"BX"), f"event {seq} is damaged")
        require((letter, prev_hash, stated_seq) == (b"E", hashes[-1], seq), f"event {seq} is damaged")
        require(flags < 4, f"event {seq} has unknown flags")
        require(time >= last_time if batch_ended else time == last_time, f"event {seq} has a wrong time")
        if state == b"B":
            fields = msgpack.unpackb(rest[16:])[: len(DEFAULTS)]
            bodies.append(fields + DEFAULTS[len(fields) :])
            causes = (cause if cause > 0 else seq + cause for cause in bodies[-1][8])
            require(all(0 < cause < seq for cause in causes), f"event {seq} has a bad cause")
            for field in ("erased", "lost") if flags & 2 else ():
                listed.update((field, each, seq) for a, b in fields[3].get(field, []) for each in range(a, b + 1))
        else:
            bodies.append(None)
            bodiless.add(("erased" if state == b"X" else "lost", seq, int.from_bytes(rest[-8:])))
        hashes.append(stated)
        last_time, batch_ended = time, flags & 1
    require(batch_ended, "the last batch is torn")
    require(bodiless <= listed, "a missing body is not accounted for")
    return hashes, bodies


def name_id(name):
    return digest(b"N" + name.encode())[:16]


def index_rows(bodies):
    rows, runs, lanes, starts = {}, defaultdict(list), defaultdict(list), defaultdict(list)
    for seq, body in enumerate(bodies, 1):
        if body is None:
            continue
        _, namespace, key, *_, idempotency_key, valid_from = body
        for name in [namespace, *(namespace[: end + 1] for end, letter in enumerate(namespace) if letter == "/")]:
            if runs[name] and runs[name][-1][1] == seq - 1:
                runs[name][-1][1] = seq
            else:
                runs[name].append([seq, seq])
        if idempotency_key is not None:
            rows[b"i" + digest(b"I" + name_id(namespace) + idempotency_key.encode())[:16]] = u64(seq)
        if key is not None:
            key = key.encode()
            short = key if len(key) <= 64 else key[:64] + b"\xfe" + digest(b"K" + key)[:16].hex().encode()
            slot = b"k" + name_id(namespace) + short + b"\xff"
            lanes[slot + (b"s" if valid_from is None else b"t")].append(u64(seq))
            if valid_from is not None:
                since_year_1 = valid_from.to_unix_nano() // 1000 + MICROSECONDS_FROM_YEAR_1_TO_1970
                rows[slot + b"v" + u64(since_year_1) + u64(seq)] = b""
                starts[slot].append(since_year_1)
    for name, spans in runs.items():
        rows |= {b"n" + name_id(name) + u64(first): u64(last) for first, last in spans}
    for lane, seqs in lanes.items():
        *earlier, last = (b"".join(seqs[start : start + 32]) for start in range(0, len(seqs), 32))
        rows |= {lane + joined[:8]: joined for joined in earlier} | {lane + b"\xff": last}
        for number, joined in enumerate(earlier if lane.endswith(b"t") else (), 1):
            rows[lane[:-1] + b"u" + joined[:8]] = u64(max(starts[lane[:-1]][: 32 * number]))
    return rows


def check_seals(records, log_id, secret):
    key, key_id = (
        blake3(secret, derive_key_context=f"eventstore 2026-12 seal {name}").digest() for name in ("key", "key id")
    )
    for record in records:
        tag = blake3(b"S" + log_id + record[25:57], key=key).digest()
        require(record[:25] == bytes([24]) + key_id[:8] + tag[:16], "a seal is wrong")


def verify(folder, secret=None):
    manifest = json.loads((folder / "store.json").read_text())
    require(manifest["format"] in (1, 2), "unknown format")
    head = (folder / "head").read_bytes() if (folder / "head").exists() else b""
    with lmdb.open(str(folder / manifest["volume"]), readonly=True) as environment, environment.begin() as transaction:
        rows = dict(transaction.cursor())
    log_id = bytes.fromhex(manifest["log_id"])
    require(rows[b"mlog_id"] == log_id, "the data file is another log's")
    hashes, bodies = check_chain(row for row in rows.items() if row[0][:1] == b"r")
    require({key: value for key, value in rows.items() if key[:1] in b"ikn"} == index_rows(bodies), "wrong indexes")
    if secret:
        check_seals((value for key, value in rows.items() if key[:1] == b"r"), log_id, secret.encode())
    if head[56:] == digest(b"H" + head[:56])[:8]:
        noted_id, seq, noted_hash = struct.unpack(">16sQ32s", head[:56])
        require(noted_id == log_id and hashes[seq : seq + 1] == [noted_hash], "the tail is lost")
    print(len(bodies), hashes[-1].hex())


if __name__ == "__main__":
    verify(Path(sys.argv[1]), *sys.argv[2:])
