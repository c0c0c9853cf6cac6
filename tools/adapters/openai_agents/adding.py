"""Adds a batch of items to a session, each with its causes and with the reads that it is exposed to."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from eventstore.log.lineage import READ
from eventstore.log.log import Log
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.writer import EntryWriter, PendingWrite
from eventstore.projections.memory.transaction import commit
from eventstore.tools.adapters.openai_agents.interrupted import Interrupted, find_calls, find_last_step
from eventstore.tools.adapters.openai_agents.live_messages import unmatched_ids
from eventstore.tools.adapters.openai_agents.receipts import history_receipt
from eventstore.tools.adapters.openai_agents.runs import Phase, SpanReads, Step, seqs_read
from eventstore.tools.adapters.turns import Item, Link, Turn, input_length, is_opaque, link_items


def add_outside_run(log: Log, writer: EntryWriter, items: Sequence[Item], seen: Sequence[int]) -> None:
    """Add the items of a caller that is not the runner. Only a tool has `seen` anything."""
    earlier = _earlier_calls(log, writer, items, writer.run)
    links, _ = link_items(Turn(), items, earlier.calls, inputs=0, is_one_run=False)
    commit(log, writer, list(_writes(writer, items, links, [seen] * len(items))), None)


def add_in_run(log: Log, writer: EntryWriter, items: Sequence[Item], step: Step) -> list[int]:
    """Add what the runner saves at one step, move its turn on, and return the items' seqs."""
    run, key = step.run, (log.log_id, writer.namespace)
    earlier = _earlier_calls(log, writer, items, writer.run or step.likely_id)
    turn, inputs = run.turns.get(key, Turn()), 0
    if step.phase is Phase.BEGINS:
        turn, inputs = Turn(prompt=(-len(items) - 1,) if step.history else ()), input_length(items)
    elif step.phase is Phase.RESUMES:
        if is_opaque(items[0]):
            earlier = find_last_step(_reader(log, writer), writer.run or step.likely_id)
        turn, run.id = earlier.turn, earlier.run or run.id
    run.id = writer.run or run.id
    writer = msgspec.structs.replace(writer, run=run.id)

    links, turn = link_items(turn, items, earlier.calls, inputs=inputs, is_one_run=True)
    exposures = [*[step.seen_by_caller] * inputs, *_claim_reads(step, links[inputs:], log.log_id)]
    receipt = [history_receipt(log.view(), writer, step.history)] if step.history else []
    events = commit(log, writer, [*receipt, *_writes(writer, items, links, exposures)], None)
    run.turns[key] = turn.committed(events[-1].seq)
    answered = {id(link.call) for link in links}
    run.waiting = [item for item in items[inputs:] if "arguments" in item and id(item) not in answered]
    return [event.seq for event in events[len(receipt) :]]


def _claim_reads(step: Step, links: Sequence[Link], log_id: str) -> list[list[int]]:
    """Take what the run has read since its last step, and return for each item the reads that it is exposed to.

    A tool's reads go to its output. Those of a tool that has no call here, as in a nested agent, go to every output.
    The rest, such as those for an agent's instructions, go to the model's items.
    """
    outputs = {position: link.call for position, link in enumerate(links) if link.call is not None}
    responses = [position for position, link in enumerate(links) if link.is_response]
    groups = step.reads.copy() if outputs or responses else {}
    owners = {name: tuple(at for at, call in outputs.items() if group.is_of(call)) for name, group in groups.items()}
    rivals, claimed = Counter(owners.values()), [list[SpanReads]() for _ in links]
    for name, group in groups.items():
        own = owners[name]
        if step.phase is Phase.RESUMES:  # Other runs that resume in its trace keep their reads in the same place.
            is_sure = rivals[own] <= len(own) if own else not any(outputs.values())
            if not (is_sure and group.is_of_tool and group.trace is step.run.trace):
                continue
        step.reads.pop(name, None)
        unowned = outputs if group.is_of_tool or group.span is None else responses
        for position in own or unowned or responses or outputs:
            claimed[position].append(group)
    return [seqs_read(each, log_id) for each in claimed]


def _writes(
    writer: EntryWriter, items: Sequence[Item], links: Sequence[Link], exposures: Sequence[Sequence[int]]
) -> Iterator[PendingWrite]:
    for own, (item, link, seen) in enumerate(zip(items, links, exposures, strict=True), -len(items)):
        causes = link.causes_from(own)
        citing = msgspec.structs.replace(writer, causes=causes) if causes else writer
        yield (citing.exposed_to(seen, READ) if seen else citing).message(item, None, None)


def _earlier_calls(log: Log, writer: EntryWriter, items: Sequence[Item], run: str | None) -> Interrupted:
    ids = unmatched_ids(items)
    return find_calls(_reader(log, writer), ids, run) if ids else Interrupted()


def _reader(log: Log, writer: EntryWriter) -> EntryReader:
    view = log.view()
    return EntryReader(view, writer.namespace, view.point())
