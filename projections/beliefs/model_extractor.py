"""The ready extractor: it asks a language model, through any function from a prompt to the reply."""

import json
import re
from collections.abc import Awaitable, Callable, Generator, Iterator, Sequence
from inspect import isawaitable
from typing import Any, overload

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.log.drafts import check_causes
from eventstore.projections.beliefs.background import MessagesWithBackground
from eventstore.projections.beliefs.facts import AsyncExtractor, DroppableFact, Extractor, Fact, discard
from eventstore.projections.beliefs.model_format import (
    RULES,
    FoundFact,
    facts_of,
    is_over_without_start,
    show_facts,
    show_messages,
    spoken,
)
from eventstore.projections.entries.schema import Entry
from eventstore.util.reporting import warn

MAX_REPLY_CHARACTERS = 1_000_000

# It has no worked example, since small models copy the facts of one into their answer.
_PROMPT = """\
You maintain the long-term memory of an assistant. Read the new chat messages, and say which facts to add, change or \
remove.

Rules:
{rules}

Known facts, one JSON object on each line:
{facts}

{earlier}New messages, one JSON object on each line:
{messages}

List each fact that these new messages state, with the value that is true now. Do not copy the known facts.
Reply with one JSON object and nothing else, in this form:
{{"facts": [{{"key": <text>, "value": <text>, "messages": [<id>]}}]}}
If there is nothing to remember, the list is empty.
"""

_EARLIER = "Earlier messages, which were learned from already:\n{}\n\n"

_OBJECT_START = re.compile(r'\{\s*"')
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # JSON escapes all the others.
_END_OF_THOUGHTS = re.compile(r"</think(?:ing)?>|^\.\.\.done thinking\.$", re.MULTILINE)
_START_OF_THOUGHTS = ("<think>", "<thinking>", "Thinking...")
# A chat template may read such text as the end of the prompt's turn: <|im_end|>, </s>, <end_of_turn>, [INST].
_TURN_MARKER = re.compile(r"<(?=[|\uff5c/<]|s>|\w+_of_\w+>)|\[(?=/?INST\])")


class _Reply(msgspec.Struct, forbid_unknown_fields=True):
    facts: list[FoundFact]


@overload
def model_extractor(ask: Callable[[str], str], *, instructions: str | None = None) -> Extractor: ...
@overload
def model_extractor(ask: Callable[[str], Awaitable[str]], *, instructions: str | None = None) -> AsyncExtractor: ...
def model_extractor(ask: Callable[[str], str | Awaitable[str]], *, instructions: str | None = None) -> AsyncExtractor:
    """Return an extractor for `learn` that gives a prompt to `ask`, and checks the reply that it returns.

    `instructions` are added to the prompt's rules. If `ask` is async, so is the extractor. A malformed reply raises
    InvalidInputError.
    """
    if not callable(ask):
        raise InvalidInputError(f"model_extractor takes a function from a prompt to the reply, not {ask!r:.40}.")
    if instructions is not None and type(instructions) is not str:
        raise InvalidInputError(f"instructions must be text, not {type(instructions).__name__}.")
    rules = f"{RULES}\n- {instructions}" if instructions else RULES

    def extract(messages: list[Entry], known: list[Entry]) -> list[Fact] | Awaitable[list[Fact]]:
        if not spoken(messages):
            return []
        new, earlier = show_messages(
            messages, messages.earlier() if isinstance(messages, MessagesWithBackground) else ()
        )
        background = _EARLIER.format(_lines(earlier)) if earlier else ""
        reply = ask(
            _PROMPT.format(rules=rules, facts=_lines(show_facts(known)), earlier=background, messages=_lines(new))
        )
        return _LaterReply(reply, messages, known) if isawaitable(reply) else _read(reply, messages, known)

    return extract


class _LaterReply(msgspec.Struct):
    """The facts in a reply that has to be awaited. Unlike a coroutine, it passes `close` on before it has started."""

    reply: Awaitable[str]
    messages: list[Entry]
    known: list[Entry]

    def __await__(self) -> Generator[Any, None, list[Fact]]:
        return _read((yield from self.reply.__await__()), self.messages, self.known)

    def close(self) -> None:
        discard(self.reply)


def _lines(records: Sequence[msgspec.Struct]) -> str:
    """Return JSON, a record on each line. Stored text is inside a string, where it can end no record and no line."""
    text = "\n".join(json.dumps(msgspec.to_builtins(record), ensure_ascii=False) for record in records)
    return _TURN_MARKER.sub(lambda match: f"\\u{ord(match[0]):04x}", text.translate(_LINE_BREAKS)) or "(none)"


def _read(reply: object, messages: list[Entry], known: list[Entry]) -> list[Fact]:
    if not isinstance(reply, str):
        raise InvalidInputError(f"The model's function must return the reply as text, not {type(reply).__name__}.")
    try:
        return _usable(facts_of(_parse(reply).facts, messages, known), messages)
    except InvalidInputError as error:
        raise InvalidInputError(f"The model's reply is malformed. {error} It was: {reply.strip()!r:.300}") from None


def _parse(reply: str) -> _Reply:
    if len(reply) > MAX_REPLY_CHARACTERS:
        raise InvalidInputError(f"It has more than {MAX_REPLY_CHARACTERS:,} characters.")
    if reply.lstrip().startswith(_START_OF_THOUGHTS):  # A reasoning model drafts answers there.
        reply = "".join(_END_OF_THOUGHTS.split(reply, 1)[1:])
    answers = [each for each in _objects_in(reply) if "facts" in each]
    if not answers:
        raise InvalidInputError('It holds no JSON object with "facts".')
    if any(answer != answers[0] for answer in answers):
        raise InvalidInputError("It holds several different answers.")
    try:
        return msgspec.convert(answers[0], _Reply, strict=False)  # Models often give a number as text.
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"{str(error)[:200]}.") from None


def _objects_in(text: str) -> Iterator[dict[str, Any]]:
    """Yield the outermost JSON objects. A broken one raises, so that no part of a cut reply passes for the whole."""

    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not a number")

    decoder, end = json.JSONDecoder(parse_constant=refuse, strict=False), 0
    while start := _OBJECT_START.search(text, end):
        try:
            found, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise InvalidInputError(f"Its JSON is broken or cut short ({str(error)[:200]}).") from None
        yield found


def _usable(facts: list[Fact], messages: list[Entry]) -> list[Fact]:
    """Drop the facts that have an end in the past and no start, and let `learn` drop changes to read-only entries.

    Refusing them would stop learning for good, since the model would give the same reply the next time.
    """
    by_seq = {message.seq: message for message in messages}
    usable = [
        fact for fact in facts if not is_over_without_start(fact, map(by_seq.__getitem__, check_causes(fact.causes)))
    ]
    if left_out := len(facts) - len(usable):
        warn("Left out %d of the model's facts, for having an end in the past and no start.", left_out)
    return [DroppableFact(*msgspec.structs.astuple(fact)) for fact in usable]
