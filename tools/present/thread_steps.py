"""A LangGraph thread's events as one line of text, and as JSON with their decoded values."""

from collections.abc import Callable
from typing import Any

from eventstore.format.events import Event
from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.text import as_text, speaker_of
from eventstore.projections.threads.saver_events import CHECKPOINT, DELETION, INPUT, PART, READS, THREAD_KEY
from eventstore.projections.threads.shapes import REMOVE_ALL, Chat, Removal, messages_in
from eventstore.projections.threads.steps import StepDecoder, Update
from eventstore.projections.threads.values import Undecoded
from eventstore.tools.present.json_fields import as_plain
from eventstore.tools.present.json_values import dump_json
from eventstore.tools.present.messages import message_text
from eventstore.tools.present.wording import count

CHANNEL_NAMES = {INPUT: "input", "__interrupt__": "question", "__resume__": "answer", "__error__": "error"}

_MAX_MESSAGES_IN_A_LINE = 4


def describe_step(steps: StepDecoder, event: Event, shorten: Callable[[str], str]) -> str:
    """Return what an event of a thread wrote or deleted. `shorten` is applied to each message and value."""
    if event.type in (PART, DELETION, READS):
        return describe_undecoded(event)
    parts = [text for update in steps.updates(event) if (text := _update_text(update, shorten))]
    if event.type == CHECKPOINT:
        metadata, graph = steps.metadata(event), event.data["checkpoint_ns"]
        step = f"step {metadata.get('step')} ({metadata.get('source')})" if type(metadata) is dict else "a step"
        return ": ".join(filter(None, (f"{step} of {graph}" if graph else step, "; ".join(parts))))
    return "; ".join(parts)


def describe_undecoded(event: Event) -> str:
    """Return what an event of a thread is, as far as the event alone tells."""
    if event.type == PART:
        return "a piece of a long value"
    if event.type == READS:
        return "what erased steps of a thread had read"
    if event.type == DELETION:
        return f"deletes {deleted_by(event)}"
    return "a step of a thread" if event.type == CHECKPOINT else "what a task of a thread wrote"


def deleted_by(deletion: Event) -> str:
    return "the whole thread" if deletion.key == THREAD_KEY else "a run's writes" if deletion.data else "a checkpoint"


def json_with_steps(steps: StepDecoder, result: Any) -> str:
    """Return a result as JSON, in which each checkpoint and each task's writes also have the field `decoded`."""

    def convert(value: Any) -> Any:
        decoded = steps.decoded(value) if isinstance(value, Event) else None
        return as_plain(value) | {"decoded": decoded} if decoded else as_plain(value)

    return dump_json(result, convert)


def _update_text(update: Update, shorten: Callable[[str], str]) -> str:
    channel, value, is_appended = update
    name = CHANNEL_NAMES.get(channel, channel)
    if channel == INPUT and type(value) is dict and not messages_in(channel, value):
        return "; ".join(filter(None, (_update_text(Update(*field), shorten) for field in value.items())))
    if isinstance(value, Undecoded):
        return f"{name} {value}"
    if not (messages := messages_in(channel, value)):
        return "" if is_appended and not value else f"{name} {'+' * is_appended}= {shorten(_value_text(value))}"
    texts = [shorten(_message_text(each, name)) for each in messages[-_MAX_MESSAGES_IN_A_LINE:]]
    earlier = [count(len(messages) - len(texts), "earlier message")] if len(messages) > len(texts) else []
    return " | ".join(earlier + texts)


def _message_text(found: Chat | Removal, channel: str) -> str:
    if isinstance(found, Removal):
        return "(removes all messages)" if found.id == REMOVE_ALL else f"(removes the message {found.id})"
    entry = Entry("", "", found.message["content"], 0, 0, message=found.message)
    return f"{speaker_of(entry)} in {channel}: {message_text(entry)}"


def _value_text(value: Any) -> str:
    return f"({count(len(value), 'byte')})" if isinstance(value, bytes) else as_text(value)
