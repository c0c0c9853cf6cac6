"""The backend interface itself. Every test that takes `store` runs on all backends too."""

import random
import time

import pytest

from eventstore import EventStore, IntegrityError
from eventstore.storage.kv import SCAN_BYTES, walk
from eventstore.store import log_of


@pytest.fixture(params=["lmdb", "memory", "postgres"])
def backend(request, path):
    where = request.getfixturevalue("url") if request.param == "postgres" else path
    with EventStore.in_memory() if request.param == "memory" else EventStore(where) as store:
        yield log_of(store).backend


def write(backend, work):
    return backend.write(work, time.monotonic() + 10)


def test_lookups_agree_with_a_sorted_list(backend):
    rng = random.Random(1)
    keys = [b"a" + bytes(rng.choices([0, 1, 254, 255], k=rng.randint(0, 4))) for _ in range(200)]
    rows = {key: rng.randbytes(rng.randint(0, 9)) for key in keys[:120]}
    write(backend, lambda writer: writer.put(list(rows.items())))

    def compare(reader):
        for low, high in zip(keys, reversed(keys), strict=True):
            inside = sorted(row for row in rows.items() if low <= row[0] < high)
            assert reader.get(low) == rows.get(low)
            assert reader.before(low) == max((row for row in rows.items() if row[0] < low), default=None)
            assert reader.scan(low, high, 5, False) == inside[:5]
            assert reader.scan(low, high, 5, True) == inside[::-1][:5]
            assert list(walk(reader.scan, low, high, reverse=True)) == inside[::-1]

    backend.read(compare)


def test_a_write_sees_its_own_rows_and_is_undone_if_it_raises(backend):
    write(backend, lambda writer: writer.put([(b"a", b"old")]))

    def fail(writer):
        writer.put([(b"a", b"new")])
        writer.put_index_row(b"b", b"added")
        assert writer.scan(b"a", b"c", 9, False) == [(b"a", b"new"), (b"b", b"added")]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(backend, fail)
    assert backend.read(lambda reader: reader.scan(b"a", b"c", 9, False)) == [(b"a", b"old")]


def test_an_append_out_of_order_is_refused_not_skipped(backend):
    write(backend, lambda writer: writer.append([(b"z2", b"")]))
    with pytest.raises(IntegrityError):
        write(backend, lambda writer: writer.append([(b"z3", b""), (b"z1", b"")]))
    assert backend.read(lambda reader: reader.scan(b"z", b"z9", 9, False)) == [(b"z2", b"")]


def test_a_scan_is_bounded_in_bytes(backend):
    write(backend, lambda writer: writer.put([(b"a%d" % n, bytes(SCAN_BYTES // 2 + 1)) for n in range(4)]))
    assert backend.read(lambda reader: len(reader.scan(b"a", b"b", 100, False))) == 2


def test_caches_keep_numbered_blobs_by_group(backend):
    caches = backend.caches
    for seq in (10, 9, 100):
        caches.save("g", seq, b"blob %d" % seq)
    caches.drop("g", 10)
    caches.drop("g", 11)
    assert (caches.seqs("g"), caches.seqs("other")) == ([9, 100], [])
    assert (caches.load("g", 9), caches.load("g", 10)) == (b"blob 9", None)
