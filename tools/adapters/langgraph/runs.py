"""Tracks what each run of a graph has read from `LangGraphStore`, so that what it then writes can cite it.

The store and the saver know nothing of each other. Both find the same `GraphRun` through the config that LangGraph
gives them, whose `RunControl` is one object for a whole run, subgraphs included.

A read reaches all that comes after it in the run: the rest of its task, and every later step, since those get the
task's result through the state. It does not reach a task that runs beside it.
"""

import re
import sys
import uuid
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from time import monotonic
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config

# Each write repeats the reads of earlier steps, so a long loop would grow quadratically without a limit.
MAX_EARLIER_READS = 1000

_RUNTIME_KEY = "__pregel_runtime"  # A saver is called outside any node, where `get_runtime` does not work.
_NODE_IN_PATH = re.compile(r"__pregel_pull'?, '?([^,']*)")
_MIN_RUNS_BEFORE_SWEEP = 64


class Level(NamedTuple):
    """One task in one graph: the checkpoint at which its step began, its id, and its node.

    `node` is set only where it identifies the task: for a node that runs once in a step, and the `@task`s it calls.
    """

    checkpoint_id: str | None
    task_id: str | None = None
    node: str | None = None

    def is_same_task(self, other: "Level") -> bool:
        return bool((self.task_id and self.task_id == other.task_id) or (self.node and self.node == other.node))


Position = tuple[Level, ...]  # from the root graph down through the subgraphs


class GraphRun:
    """One invocation of a graph on one thread. `id` is the caller's `run_id`, or else a new one."""

    def __init__(self, control: object, run_id: str) -> None:
        self.control = control
        self.id = run_id
        self._reads: list[tuple[str, Position, tuple[int, ...]]] = []  # Appending and copying are atomic.
        self._caller: RunningTask | None = None
        self._lap_began = monotonic()

    def lap_seconds(self) -> float:
        """Return the time since the last call, or since the run began."""
        began, self._lap_began = self._lap_began, monotonic()
        return self._lap_began - began

    def note_caller(self, task: "RunningTask") -> None:
        """Remember the task of another run that started this one under its own thread id, and so gets its result."""
        if task.run and task.run is not self and self._caller is None:
            self._caller = task

    def add_reads(self, log_id: str, position: Position, seqs: Iterable[int]) -> None:
        if seqs := tuple(seqs):
            self._reads.append((log_id, position, seqs))
            if self._caller:
                self._caller.add_reads(log_id, seqs)

    def reads_before(self, log_id: str, position: Position) -> list[int]:
        """Return the events of one log whose reading can have affected what is written at a position."""
        own: set[int] = set()
        earlier: set[int] = set()
        for read_from, read_at, seqs in reversed(self._reads):
            if read_from != log_id:
                continue
            parting = next((pair for pair in zip(read_at, position, strict=False) if _differ(*pair)), None)
            if parting is None:
                own.update(seqs)
            elif str(parting[0].checkpoint_id) < str(parting[1].checkpoint_id) and len(earlier) < MAX_EARLIER_READS:
                earlier.update(seqs)
        return sorted(own | earlier)


class _Runs:
    """The runs in this process. It takes no lock, which a fork could leave held: each step is one atomic dict call."""

    def __init__(self) -> None:
        self._by_key: dict[tuple[int, str], GraphRun] = {}
        self._sweep_at = _MIN_RUNS_BEFORE_SWEEP

    def find(self, config: RunnableConfig) -> GraphRun | None:
        """Return the run that a config belongs to, or None outside a run, as in `update_state`."""
        keys = config.get("configurable", {})
        if (control := getattr(keys.get(_RUNTIME_KEY), "control", None)) is None:
            return None
        key = id(control), str(keys.get("thread_id"))
        if (run := self._by_key.get(key)) is None:
            if len(self._by_key) >= self._sweep_at:
                self._sweep()
            run = self._by_key.setdefault(
                key, GraphRun(control, given_run_id(config) or f"run-{uuid.uuid4().hex[:12]}")
            )
        return run

    def _sweep(self) -> None:
        """Drop the runs that have ended: only they still hold their control. That takes no weak reference."""
        runs, unused = self._by_key.copy(), GraphRun(object(), "")
        holders = Counter(control_id for control_id, _ in runs)
        for key, run in runs.items():
            if sys.getrefcount(run.control) - holders[key[0]] < sys.getrefcount(unused.control):
                self._by_key.pop(key, None)
        self._sweep_at = max(_MIN_RUNS_BEFORE_SWEEP, 2 * len(self._by_key))


run_of = _Runs().find


def given_run_id(config: RunnableConfig) -> str | None:
    """Return the id that the caller gave a run, wherever in the config it is."""
    keys = config.get("configurable", {})
    execution = getattr(keys.get(_RUNTIME_KEY), "execution_info", None)
    ids = config.get("metadata", {}).get("run_id"), keys.get("run_id"), config.get("run_id")
    return next((str(each) for each in chain(ids, [execution and execution.run_id]) if each), None)


class RunningTask(NamedTuple):
    """The node or tool that is calling. Outside a graph it has no run, and so tracks nothing."""

    run: GraphRun | None = None
    run_id: str | None = None
    position: Position = ()

    @classmethod
    def current(cls) -> "RunningTask":
        try:
            config = get_config()
        except RuntimeError:
            return cls()
        run = run_of(config)
        return cls(run, given_run_id(config) or (run.id if run else None), _task_position(config))

    def add_reads(self, log_id: str, seqs: Iterable[int]) -> None:
        if self.run:
            self.run.add_reads(log_id, self.position, seqs)

    def reads(self, log_id: str) -> list[int]:
        return self.run.reads_before(log_id, self.position) if self.run else []


def _task_position(config: RunnableConfig) -> Position:
    """Return the position of the running task, from its own config."""
    *outer, own = _levels(config) or (Level(None),)
    return (*outer, own._replace(node=_node_in(config.get("metadata", {}).get("langgraph_path"))))


def graph_position(config: RunnableConfig, checkpoint_id: str, task_id: str | None = None, path: str = "") -> Position:
    """Return the position of a checkpoint, or of a task's writes to it, from the config that a saver gets."""
    return (*_levels(config), Level(checkpoint_id, task_id, _node_in(path)))


def _levels(config: RunnableConfig) -> Position:
    """Parse `checkpoint_ns`, which is `node:task id` for each graph, joined by bars.

    A subgraph that keeps its state between runs has no task id there. A number counts the subgraphs that one task
    calls, and is followed by no checkpoint of its own.
    """
    keys = config.get("configurable", {})
    segments = keys["checkpoint_ns"].split("|") if keys.get("checkpoint_ns") else []
    checkpoints, levels = keys.get("checkpoint_map") or {}, []
    for depth, segment in enumerate(segments):
        node, _, task_id = segment.partition(":")
        if task_id or not node.isdigit():
            levels.append(
                Level(checkpoints.get("|".join(segments[:depth])), task_id or None, None if task_id else node)
            )
    return tuple(levels)


def _node_in(task_path: Any) -> str | None:
    found = _NODE_IN_PATH.search(str(task_path))
    return found[1] if found else None


def _differ(one: Level, other: Level) -> bool:
    return one.checkpoint_id != other.checkpoint_id or not one.is_same_task(other)
