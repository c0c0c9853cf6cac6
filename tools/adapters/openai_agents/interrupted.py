"""Finds the stored turn that a resumed run goes on with."""

from collections.abc import Mapping
from typing import NamedTuple

from eventstore.log.lineage import cited_causes
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.tool_calls import call_ids
from eventstore.tools.adapters.openai_agents.live_messages import last_messages
from eventstore.tools.adapters.turns import MAX_REPEATED, Call, Turn, is_output

_ITEMS_SEARCHED = 32, 1024  # for the call that an output answers: first a few, and then more


class Interrupted(NamedTuple):
    """A turn that was stored up to some calls, such as those that wait for approval, and the id of its run."""

    calls: Mapping[str, Call] = {}
    turn: Turn = Turn()
    run: str | None = None


def find_calls(reader: EntryReader, ids: set[str], run: str | None) -> Interrupted:
    """Return the stored calls with these ids, and their turn. Of two with one id, the unanswered one of `run` wins."""
    for limit in _ITEMS_SEARCHED:
        entries = last_messages(reader, limit, include_hidden=True).entries()
        outputs = [entry for entry in entries if entry.causes and is_output(entry.message or {})]
        answered = {entry.causes[0] for entry in outputs}
        ranked = sorted(entries, key=lambda entry: (entry.seq not in answered, entry.run == run))
        found = {name: entry for entry in ranked for name in call_ids(entry)[0] & ids}
        if len(found) == len(ids) or len(entries) < limit:
            break
    if not found:
        return Interrupted()
    first = min(found.values(), key=lambda entry: entry.seq)
    prompt = tuple(cited_causes(reader.log.event(first.seq))[len(first.sources) :][: 1 + MAX_REPEATED])
    same_turn = {entry.seq for entry in entries if prompt and entry.causes[:1] == prompt[:1]}
    latest = tuple(entry.seq for entry in outputs if entry.seq > first.seq and entry.causes[0] in same_turn)
    calls = {name: Call(entry.seq, entry.message or {}) for name, entry in found.items()}
    return Interrupted(calls, Turn(prompt, (), latest), first.run)


def find_last_step(reader: EntryReader, run: str | None) -> Interrupted:
    """Return the turn that encrypted items go on with: that of the last item of `run`, or else of the last of all."""
    entries = last_messages(reader, _ITEMS_SEARCHED[0]).entries()
    last = [entry for entry in entries if entry.run == run][-1:] or entries[-1:]
    return Interrupted(turn=Turn(latest=tuple(entry.seq for entry in last)))
