"""Tells which run of the SDK is calling, and keeps what that run has read.

The SDK has no public object for a run. It does have a current trace and a current span, also while tracing is off, and
it keeps a run in one task, whose context variables its tools inherit. So a run is known by these steps:

1. It reads the history, outside any agent's span. That is kept in a context variable, so no other run sees it.
2. Its first write in a trace claims that history, and makes a `Run`, which its later writes in that trace find.
3. A resumed run reads no history, and is known by the calls that its first items answer.

Those steps do not show where a run ends, or that one without a session has begun. The runner's private marker does, and
where there is one, all that a run knows is kept with it. If the SDK did otherwise,
items would cite less, and would be stored all the same.
"""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from enum import Enum, auto
from itertools import count, dropwhile, islice
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

from agents import CustomSpanData, Span, SpanData, Trace, get_current_span, get_current_trace

from eventstore.log.log import Log
from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.tool_calls import is_from_model
from eventstore.projections.memory.reads import observers
from eventstore.tools.adapters.openai_agents.runner_state import current_marker, is_open, open_spans
from eventstore.tools.adapters.turns import Item, Turn, is_opaque, is_output

SessionKey = tuple[str, str]  # the id of the log, and the namespace

MAX_READS_PER_SPAN = 100_000

_NO_TRACE = "no-op"  # the id of every trace while tracing is off
_TOOL, _AGENT, _TURN, _TASK = "function", "agent", "turn", "task"  # types of spans
_OUTSIDE_RUNS = (None, "custom")
_BEFORE_AGENTS = (*_OUTSIDE_RUNS, _TASK, _TOOL)  # A run reads its history in one of these.
_MAX_SPANS, _MAX_HISTORIES, _MAX_CALLERS = 1024, 8, 8  # A context outlives its runs, so all that it holds is bounded.
_PREPARING_INPUT = CustomSpanData("input", {})  # stands for the span of a `session_input_callback`, which has none


class SpanReads(NamedTuple):
    """What was read in one span, such as that of a tool's call, by the id of the log.

    `step` is the span around it, which the tools of one response share.
    """

    span: SpanData | None
    trace: "_TraceState | None"  # A run prepares its input before its trace begins.
    seqs: dict[str, dict[int, None]]
    step: SpanData | None = None

    @property
    def is_of_tool(self) -> bool:
        return _type(self.span) == _TOOL

    def is_of(self, call: Item) -> bool:
        """Say whether this is the span of a call. A span has no call id, and its arguments only if they are traced."""
        name, arguments = getattr(self.span, "name", None), getattr(self.span, "input", None)
        is_named = self.is_of_tool and f".{name}".endswith(f".{call.get('name')}")
        return is_named and arguments in (None, call.get("arguments"))


Reads = dict[int, SpanReads]  # by the id of the span


class _TraceState:
    """What the runs in one trace share. It must not refer to the trace, which could then never be freed."""

    def __init__(self, trace_id: str) -> None:
        self.id = f"run-{uuid.uuid4().hex[:12]}" if trace_id == _NO_TRACE else trace_id
        self.reads: Reads = {}  # those of tasks that have not called a session yet
        self.only_run: Run | None = None
        self._numbers = count(1)

    def add(self, run: "Run | None") -> str:
        """Return the id for another run. One without a session has no `Run`."""
        number = next(self._numbers)
        self.only_run = run if number == 1 else None
        return self.id if number == 1 else f"{self.id}/{number}"


class Run:
    """One run, from its first write on, with its turn in each session that it writes to."""

    def __init__(self, trace: _TraceState, reads: Reads, turns: Mapping[SessionKey, Turn], id: str | None) -> None:
        self.trace, self.reads, self.turns = trace, reads, dict(turns)
        self.id = id or trace.add(self)
        self.waiting: Sequence[Item] = ()  # the calls of its last step that have no output

    @property
    def awaits_model(self) -> bool:
        """False once it has its answer or waits for approval. A tool that finds it so belongs to another run."""
        return any(turn.awaits_model for turn in self.turns.copy().values())


class _History:
    """The seqs of the items that a session returned, and the run that has claimed them, if one has."""

    def __init__(self, seqs: Sequence[int], span: SpanData | None) -> None:
        self.seqs, self.span = seqs, span
        self.run: Run | None = None


class _RunnerCall:
    """One call of the runner. `earlier` is the last run before it in its task, which it may be resuming."""

    def __init__(self, callers: "_Callers", earlier: Run | None) -> None:
        self.marker: ref[object] | None = None
        self.place, self.earlier = _Place({}, callers=callers, call=self), earlier
        self.id: str | None = None  # given by a write that came before any to a session


class _Place(NamedTuple):
    """What a task knows. `callers` are the runs that its own is nested in, each with the tool's span if it is known."""

    reads: Reads
    histories: Mapping[SessionKey, _History] = {}
    run: Run | None = None
    callers: "_Callers" = ()
    call: _RunnerCall | None = None

    def keep(self) -> None:
        _place.set(self)
        if self.call:
            self.call.place = self

    def run_in(self, trace: _TraceState | None) -> Run | None:
        return self.run if self.run and self.run.trace is trace else None

    def seen(self, log_id: str, span: SpanData | None, step: SpanData | None) -> list[int]:
        """Return what can have affected a write in a span: what the run's model saw, and what the span has read."""
        if self.call and not self.run:  # No items stand for its earlier steps, so their reads are cited themselves.
            groups = (g for g in self.reads.copy().values() if g.span is span or not g.is_of_tool or g.step is not step)
            return seqs_read(groups, log_id)
        run = self.run if self.run and (self.call or self.run.awaits_model) else None
        turns = (turn for key, turn in run.turns.copy().items() if key[0] == log_id) if run else ()
        groups = (each for each in self.reads.copy().values() if each.span is span or (run and not each.is_of_tool))
        return [*(seq for turn in turns for seq in turn.causes), *seqs_read(groups, log_id)]


_Callers = tuple[tuple[_Place, SpanData | None], ...]

_runner_calls: dict[int, _RunnerCall] = {}  # by the id of the marker, while that lives
_calls_by_span: WeakKeyDictionary[Span[Any], _RunnerCall] = WeakKeyDictionary()  # of runs without a session
_place: ContextVar[_Place | None] = ContextVar("eventstore_agents_place", default=None)
_traces: WeakKeyDictionary[Trace, _TraceState] = WeakKeyDictionary()


class Phase(Enum):
    BEGINS = auto()
    GOES_ON = auto()
    RESUMES = auto()


class Step(NamedTuple):
    """One write to a session by a run. `reads` are still to be cited, and on resuming may include other runs'."""

    phase: Phase
    run: Run
    reads: Reads
    history: Sequence[int] = ()
    seen_by_caller: Sequence[int] = ()
    likely_id: str | None = None


def watch_reads() -> None:
    """Have every read of a memory reported to the run that makes it, from now on."""
    if _on_read not in observers:
        observers.append(_on_read)


def note_history(key: SessionKey, seqs: Sequence[int]) -> None:
    """Keep what a session has returned: as the history of a run that may be beginning, or as a read within one."""
    is_first_sign = id(current_marker()) not in _runner_calls
    trace, span, place = _here(may_begin=True)
    others = {each: history for each, history in place.histories.items() if each != key}
    if _type(span) not in _BEFORE_AGENTS:  # The runner also reads its own session, to compact it or to resume.
        run = place.run_in(trace)
        if key in place.histories:
            place._replace(histories=others).keep()
        elif trace and not (run and key in run.turns):
            _add_reads(trace, span, place, key[0], seqs)
        return
    histories = dict([*others.items(), (key, _History(seqs, span))][-_MAX_HISTORIES:])
    if trace and _type(span) == _TOOL:
        _add_reads(trace, span, place, key[0], seqs)
    if place.call:
        if place.run is None and (is_first_sign or _type(span) != _TOOL or _is_preparing(place, span)):
            place._replace(histories=histories).keep()
        return
    callers = place.callers
    if trace and _type(span) == _TOOL:
        callers = (*callers, (place._replace(callers=()), span))
    elif span and place.run and place.run.awaits_model:
        callers = (*callers, (place._replace(callers=()), None))
    elif not span:
        callers = ()
    _place.set(_Place({}, histories, place.run, callers[-_MAX_CALLERS:]))


def begin_step(key: SessionKey, first: Item) -> Step | None:
    """Return the step of the run that is adding items to a session, or None if a tool or other code adds them."""
    trace, span, place = _here()
    if trace is None or _type(span) == _TOOL:
        return None
    run, history = place.run_in(trace), place.histories.get(key)
    given_id = place.call.id if place.call and run is None else None
    if history and history.run is None:
        if run is None or run.reads is not place.reads or key in run.turns:  # Else it writes to several sessions.
            reads = {name: each for name, each in place.reads.copy().items() if place.call or each.trace is trace}
            if _type(history.span) == _TOOL:  # It was this run that read the history, and not a tool of it.
                reads.pop(id(history.span), None)
            run = Run(trace, reads, {}, given_id)
        history.run = run
        others = {each: history for each, history in place.histories.items() if each != key}
        place._replace(reads=run.reads, histories=others, run=run).keep()
        seen = _seen_by_callers(place.callers[-1:], key[0])
        return Step(Phase.BEGINS, run, run.reads, history.seqs, seen)
    if span is None or (run is None and _type(span) in _OUTSIDE_RUNS):
        return None
    # A wrapper that calls the session in a task of its own loses what is set in the context variable.
    if history and history.run and history.run.trace is trace:
        run = history.run
    elif run is None and place.call and place.call.earlier and place.call.earlier.trace is trace:
        run = place.call.earlier
    elif run is None and (is_from_model(first) or is_opaque(first)):
        run = trace.only_run
    if run and not is_output(first):
        if place.call:
            place._replace(run=run).keep()
        return Step(Phase.GOES_ON, run, place.reads)
    resumes = is_output(first) or (is_opaque(first) and _type(span) == _AGENT)
    new = Run(trace, {}, run.turns if run else {}, given_id)
    place._replace(reads=new.reads, run=new).keep()
    if resumes:
        return Step(Phase.RESUMES, new, place.reads, likely_id=run.id if run else trace.id)
    return Step(Phase.BEGINS, new, new.reads)


def note_written(key: SessionKey, seqs: Sequence[int]) -> None:
    """Report a nested run's items to the tool that started it, whose output comes from them."""
    trace, _, place = _here()
    if trace:
        for outer, tool in place.callers:
            _add_to(outer.reads, trace, tool, key[0], seqs)


def current_run_id() -> str | None:
    """Return the id of the run that is calling. Outside one, it is that of the current trace, if any."""
    trace, span, place = _here()
    if trace is None:
        return None
    if place.call:
        return _id_of(place.call, trace, span)
    run = place.run_in(trace)
    if run and span and (run.awaits_model or _type(span) != _TOOL):
        return run.id
    is_untraced = getattr(get_current_trace(), "trace_id", _NO_TRACE) == _NO_TRACE
    return None if is_untraced and _type(span) in _OUTSIDE_RUNS else trace.id


def seen_by_tool(log_id: str) -> list[int]:
    """Return what the run that is calling has seen of one log so far, or nothing outside a run."""
    trace, span, place = _here()
    if trace is None or (span is None and place.call is None):
        return []
    seen = place._replace(run=place.run_in(trace)).seen(log_id, span, _step_around(span))
    if place.call and not place.run:  # Its callers are told all its reads, also those of a tool beside this one.
        own = set(seqs_read(place.reads.copy().values(), log_id))
        return [*(seq for seq in _seen_by_callers(place.callers, log_id) if seq not in own), *seen]
    return seen


def seqs_read(groups: Iterable[SpanReads], log_id: str) -> list[int]:
    return [seq for group in groups for seq in group.seqs.get(log_id, {}).copy()]


def _seen_by_callers(callers: _Callers, log_id: str) -> list[int]:
    return [seq for outer, tool in callers if tool for seq in outer.seen(log_id, tool, _step_around(tool))]


def _id_of(call: _RunnerCall, trace: _TraceState, span: SpanData | None) -> str:
    """Return the id of a runner's call. One that has no session is part of the run that it is nested in, if any."""
    if call.place.run:
        return call.place.run.id
    if call.place.callers and (outer := call.place.callers[-1][0].call):
        return _id_of(outer, trace, None)
    only, tool = trace.only_run, SpanReads(span, trace, {})
    if only and _type(_step_around(span)) == _AGENT and any(map(tool.is_of, only.waiting)):  # It has been approved.
        return only.id
    call.id = call.id or trace.add(None)
    return call.id


def _here(*, may_begin: bool = False) -> tuple[_TraceState | None, SpanData | None, _Place]:
    trace, current = get_current_trace(), get_current_span()
    state = None if trace is None else _traces.get(trace) or _traces.setdefault(trace, _TraceState(trace.trace_id))
    span = None if current is None else current.span_data
    if (marker := current_marker()) is not None:
        call = _runner_calls.get(id(marker)) or _runner_calls.setdefault(id(marker), _new_call(marker, may_begin))
        return state, span, call.place
    if (place := _place.get()) is None or place.call:
        place = _Place(state.reads if state else {})
    if span and place.callers and place.callers[-1][1] is span:  # The tool has read a session, or its own run is over.
        place = place.callers[-1][0]._replace(callers=place.callers[:-1])
    return state, span, place


def _new_call(marker: object, may_begin: bool) -> _RunnerCall:
    """Return the state for a call of the runner that shows itself for the first time."""
    spans, key = open_spans(), id(marker)
    types = [_type(each.span_data) for each in spans]
    is_in_own_agent = next((each for each in types if each in (_AGENT, _TASK)), None) == _AGENT
    call = _call_around(spans) if is_in_own_agent and not (may_begin and types[0] in _BEFORE_AGENTS) else None
    if call is None or call.marker:
        call = _call_within(spans)
    call.marker = ref(marker, lambda _: _runner_calls.pop(key, None))
    return call


def _call_around(spans: list[Span[Any]]) -> _RunnerCall | None:
    """Return the call that the innermost agent's span belongs to. A run nested in it may have shown it first."""
    outside = list(dropwhile(lambda each: _type(each.span_data) != _AGENT, spans))
    if not outside:
        return None
    own = outside[1] if outside[1:] and _type(outside[1].span_data) == _TASK else outside[0]
    return _calls_by_span.get(own) or _calls_by_span.setdefault(own, _call_within(outside[1:]))


def _call_within(spans: list[Span[Any]]) -> _RunnerCall:
    """Return a new call that runs inside these spans, with the runs that it is nested in."""
    inherited = _place.get()
    if inherited and inherited.call and inherited.call.marker and is_open(inherited.call.marker()):
        outer: _RunnerCall | None = inherited.call
    else:
        outer = _call_around(spans)
    if outer is None:
        return _RunnerCall((), inherited.run if inherited else None)
    tool = next((each.span_data for each in spans if _type(each.span_data) == _TOOL), None)
    return _RunnerCall((*outer.place.callers, (outer.place, tool))[-_MAX_CALLERS:], None)


def _step_around(span: SpanData | None) -> SpanData | None:
    """Return the span of the model's turn that an open span is in, or that of the agent if it is in none."""
    spans = dropwhile(lambda each: each is not span, (each.span_data for each in open_spans()))
    return next((each for each in spans if each.type in (_TURN, _AGENT)), None)


def _is_preparing(place: _Place, span: SpanData | None) -> bool:
    """Say whether a run has read its history in this span, and has not saved its input yet."""
    return place.call is not None and any(history.span is span for history in place.histories.values())


def _on_read(log: Log, entries: Iterable[Entry]) -> None:
    if current_marker() is not None or get_current_span() is not None:
        trace, span, place = _here()
        if trace or place.call:
            span = _PREPARING_INPUT if span is None or _is_preparing(place, span) else span
            _add_reads(trace, span, place, log.log_id, [entry.seq for entry in entries])


def _add_reads(
    trace: _TraceState | None, span: SpanData | None, place: _Place, log_id: str, seqs: Sequence[int]
) -> None:
    _add_to(place.reads, trace, span, log_id, seqs)
    for outer, tool in place.callers:
        _add_to(outer.reads, trace, tool, log_id, seqs)


def _add_to(reads: Reads, trace: _TraceState | None, span: SpanData | None, log_id: str, seqs: Sequence[int]) -> None:
    """Tools run in several threads. This takes no lock, which a fork could leave held: each step is one dict call."""
    if (group := reads.get(id(span))) is None:
        for oldest in list(reads)[:-_MAX_SPANS] if len(reads) > 2 * _MAX_SPANS else ():
            reads.pop(oldest, None)
        group = reads.setdefault(id(span), SpanReads(span, trace, {}, _step_around(span)))
    known = group.seqs.setdefault(log_id, {})
    known.update(dict.fromkeys(islice(seqs, max(0, MAX_READS_PER_SPAN - len(known)))))


def _type(span: SpanData | None) -> str | None:
    return None if span is None else span.type
