"""One round: new stores, and each kind of work done on them by eventstore and its peers in turn."""

import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.agent import CALLS, SHORT_HISTORY, first_call_milliseconds, live_through
from benchmarks.contenders import BareLoop, Eventsourcing, LangGraph, LangGraphWal, Log, Memories, Pymerkle
from benchmarks.workload import NAMESPACE, Write, batches
from eventstore import check_proof

THREADS = 16
PASSES = 4  # over the whole log, for replay and verify
SLICES = 10  # Contenders take turns this often within one measurement, so that they meet the same disk load.

Measurement = tuple[str, str, dict[str, float]]  # the work, the unit, and each contender's figure, ours first


_TIMED_CHECKPOINT = """
import sys, time
from eventstore import EventStore, check_proof

start = time.perf_counter()
EventStore(sys.argv[1]).checkpoint()
print(1000 * (time.perf_counter() - start))
"""


def race(
    contenders: list[Any], work: Callable[[Any, Any], object], items: list[Any], turns: int = SLICES
) -> dict[str, float]:
    """Return each contender's items a second."""
    seconds = dict.fromkeys((contender.name for contender in contenders), 0.0)
    for turn, part in enumerate(batches(items, max(1, len(items) // turns))):
        for contender in contenders[:: -1 if turn % 2 else 1]:
            start = time.perf_counter()
            work(contender, part)
            seconds[contender.name] += time.perf_counter() - start
    return {name: len(items) / spent for name, spent in seconds.items()}


def race_whole(contenders: list[Any], method: str, events: int, expected: object) -> dict[str, float]:
    """Return each contender's events a second over its whole log, having checked its answer."""
    for contender in contenders:
        assert getattr(contender, method)() == expected, f"{contender.name} gave a wrong answer to {method}"
    passes = race(contenders, lambda contender, _: getattr(contender, method)(), [None] * PASSES)
    return {name: rate * events for name, rate in passes.items()}


def append_in_batches(contender: Any, writes: list[Write]) -> None:
    for batch in batches(writes):
        contender.append(batch)


def append_singly(contender: Any, writes: list[Write]) -> None:
    for write in writes:
        contender.append([write])


def append_from_threads(contender: Any, writes: list[Write]) -> None:
    shares = [[write for write in writes if hash(write[0]) % THREADS == thread] for thread in range(THREADS)]
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(partial(append_singly, contender), shares))


def put_singly(contender: Any, writes: list[Write]) -> None:
    for key, data in writes:
        contender.put(key, data)


def prove_all(contender: Any, seqs: list[int]) -> None:
    for seq in seqs:
        contender.prove(seq)


def process_milliseconds(*command: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return 1000 * (time.perf_counter() - start)


def proofs(log: Log, root: Path, count: int) -> Iterator[Measurement]:
    """Both compute the root first. pymerkle keeps the subtrees that its proofs needed, and so speeds up."""
    seqs = random.Random(0).choices(range(1, count + 1), k=1020)
    with closing(Pymerkle(root, [event.hash for event in log.store.read()])) as tree:
        roots = race([log, tree], lambda contender, _: contender.root(), [None])
        yield "Merkle root, the first ever", "ms", {name: 1000 / rate for name, rate in roots.items()}
        assert log.root() == tree.root()
        with closing(Log(Path(str(log.store.path)))) as reopened:
            reopened.root()
            from_saved = race([reopened], prove_all, seqs[:20], turns=1)
        first = race([log, tree], prove_all, seqs[:20], turns=1)
        yield "Inclusion proofs, the first 20", "/s", first
        yield "Inclusion proofs, the first 20 from a saved tree", "/s", first | from_saved
        yield "Inclusion proofs, the next 1,000", "/s", race([log, tree], prove_all, seqs[20:])
        assert check_proof(log.prove(seqs[0]), checkpoint=log.checkpoint).seq == seqs[0]


def checkpoints(log: Log) -> Measurement:
    """Time two new processes from the opening of the store on: one without a saved tree, and the next one."""
    folder = Path(str(log.store.path))
    command = sys.executable, "-c", _TIMED_CHECKPOINT, str(folder)
    for caches in folder.glob("volume-*/caches"):
        shutil.rmtree(caches)
    first = float(subprocess.check_output(command))
    log.append([("one more", {})])
    later = float(subprocess.check_output(command))
    return "Checkpoint in a new process, after one more event", "ms", {log.name: later, "the first": first}


def memory_calls(ours: Memories, peers: list[Any], writes: list[Write], few: list[Write]) -> Iterator[Measurement]:
    def holds(found: list[Any], written: list[Write]) -> bool:
        return [entry and entry.value for entry in found] == list(map(dict(written).get, keys))

    stores, keys = [ours, *peers], [key for key, _ in writes[::2]]
    for store in stores:
        append_in_batches(store, writes)
        assert holds(store.get_all(keys), writes)
    yield "Memory.get, now", "/s", race(stores, lambda store, part: store.get_all(part), keys)
    for work, method in [("in the past", "get_all_in_the_past"), ("with its own at()", "get_all_pinning_each")]:
        assert holds(getattr(ours, method)(keys), writes[: len(writes) * 3 // 4])
        rates = race(stores[:2], lambda store, part, method=method: getattr(store, method)(part), keys)
        yield f"Memory.get, {work}", "/s", rates
    yield "Memory.put, one a commit", "/s", race(stores, put_singly, few)
    assert all(holds(store.get_all(keys), writes + few) for store in stores)


def one_round(root: Path, writes: list[Write]) -> Iterator[Measurement]:
    """Fill new stores with the workload, then read them and add single commits to them."""
    count = len(writes)
    few = writes[: count // 50]
    with ExitStack() as stack:
        kinds = Log, BareLoop, Eventsourcing, Memories, LangGraph, LangGraphWal
        folders = {kind: root / kind.__name__ for kind in kinds}
        for folder in folders.values():
            folder.mkdir()
        log, bare, sourcing, memories, langgraph, wal = (
            stack.enter_context(closing(kind(folder))) for kind, folder in folders.items()
        )
        yield "Append, batches of 1,000", "/s", race([log, sourcing, bare], append_in_batches, writes)
        sizes = {kind.name: sum(map(os.path.getsize, folders[kind].rglob("*"))) / count for kind in (Log, BareLoop)}
        yield "Disk per event", "bytes", sizes
        yield "Replay into a dict", "/s", race_whole([log, sourcing], "replay", count, dict(writes))
        yield "Verify the chain", "/s", race_whole([log, bare], "verify_chain", count, count)
        yield "Verify, all phases", "/s", race_whole([log, bare], "verify", count, count)
        yield from proofs(log, root, count)
        yield "Append, one event a commit", "/s", race([log, bare, sourcing], append_singly, few)
        yield f"Append, {THREADS} threads", "/s", race([log, sourcing], append_from_threads, writes[: count // 10])
        assert log.store.head.seq == sourcing.recorder.max_notification_id() == count + len(few) + count // 10
        yield checkpoints(log)
        yield from memory_calls(memories, [langgraph, wal], writes, few)

        get = (
            str(Path(sys.executable).with_name("eventstore")),
            "get",
            str(folders[Memories]),
            few[0][0],
            "-n",
            NAMESPACE,
        )
        imports = sys.executable, "-c", "import blake3, click, lmdb, msgspec"
        times = [(process_milliseconds(*get), process_milliseconds(*imports)) for _ in range(15)]
        ours, theirs = map(statistics.median, zip(*times, strict=True))
        yield "eventstore get, whole process", "ms", {"eventstore": ours, "imports alone": theirs}


def first_calls(root: Path, writes: list[Write]) -> Iterator[Measurement]:
    """Time an agent's first call in a new process, after a long history and after a short one."""
    histories = {"eventstore": writes, f"after {SHORT_HISTORY:,} events": writes[:SHORT_HISTORY]}
    for name, history in histories.items():
        live_through(root / name, history)
    for call in CALLS:
        runs = [{name: first_call_milliseconds(root / name, call) for name in histories} for _ in range(5)]
        yield (
            f"{call}(), first in a process",
            "ms",
            {name: statistics.median(run[name] for run in runs) for name in histories},
        )
