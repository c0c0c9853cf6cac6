"""An agent's history, and what its first call costs a new process."""

import subprocess
import sys
from pathlib import Path

from benchmarks.workload import NAMESPACE, Write, batches
from eventstore import Continuity, EventStore, Memory

SHORT_HISTORY = 1000
CALLS = {"context": "memory.context()", "resume": "Continuity(memory).resume().context"}

_TIMED = """
import sys, time
from eventstore import Continuity, EventStore, Memory

start = time.perf_counter()
memory = Memory(EventStore(sys.argv[1], readonly=True), sys.argv[2])
context = {}
print(1000 * (time.perf_counter() - start))
assert context.tokens > 3800
"""


def live_through(folder: Path, writes: list[Write]) -> None:
    """Write two messages to each fact. After one early handover nothing reads, so only writers move the caches on."""
    with EventStore(folder) as store:
        memory = Memory(store, NAMESPACE)
        memory.put("name", "Alice", stratum="identity")
        Continuity(memory).handover("Notes")
        for number, conversation in enumerate(batches(writes, 50)):
            with memory.batch() as batch:
                for position, (key, data) in enumerate(conversation):
                    if position % 3:
                        batch.add_message(data["text"], conversation=f"c{number}")
                    else:
                        batch.put(key, data)


def first_call_milliseconds(folder: Path, call: str) -> float:
    """The time includes opening the store. It leaves out starting Python, which would hide any difference."""
    command = sys.executable, "-c", _TIMED.format(CALLS[call]), str(folder), NAMESPACE
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
