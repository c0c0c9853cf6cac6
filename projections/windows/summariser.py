"""The default summariser. It is extractive and needs no model: it picks the most informative sentences, in order.

Words are weighted by their IDF among the sentences, and numbers and names count double. A word that is already in the
summary scores nothing, so a repeated point is made once. Questions are discounted. So is tool output, and much more,
because it is full of rare words.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence

import msgspec

from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.text import as_text, prose_of

MAX_SUMMARY_CHARACTERS = 800

_MAX_SENTENCE_CHARACTERS = 280
_MAX_NAME_CHARACTERS = 40
_LINE_COST = 80  # in characters. Without it, a fragment with one rare word would beat a whole statement.
_MAX_CHARACTERS_PER_MESSAGE = 20_000
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n")
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]{1,2}|[^\W\u3040-\u30ff\u3400-\u9fff]+")  # CJK is split in pairs
_STOP_WORDS = frozenset(
    """
    about absolutely actually after again all also always amazing and any anything are awesome back because been before
    being but can congrats cool could definitely did didn does doesn doing don else even ever everything for from get
    glad going good got great had has have having hear hello her here hey him his hope how into isn its just keep know
    let like look looks lot lots make makes more much must need nice not now okay one only other our out over please
    pretty really right see she should some something sorry sound sounds still stuff such super sure than thank thanks
    that the their them then there these they thing things think this those too totally very want was way well were what
    when where which while who why will with would wow yeah yep yes you your yours
    """.split()  # noqa: SIM905 (as a list, it would take one line per word)
)


class _Sentence(msgspec.Struct):
    position: int
    line: str
    words: dict[str, float]
    discount: int


def summarise(messages: Sequence[Entry]) -> str:
    """Return a summary of at most `MAX_SUMMARY_CHARACTERS`, with one sentence per line."""
    sentences = _sentences(messages)
    frequencies = Counter(word for sentence in sentences for word in sentence.words)
    idf = {word: math.log(1 + len(sentences) / count) for word, count in frequencies.items()}

    def score(sentence: _Sentence) -> float:
        total = sum(weight * idf[word] for word, weight in sentence.words.items())
        return total / math.sqrt(len(sentence.line) + _LINE_COST) / sentence.discount

    chosen, room = [], MAX_SUMMARY_CHARACTERS + 1
    while sentences := [sentence for sentence in sentences if len(sentence.line) < room and score(sentence)]:
        chosen.append(best := max(sentences, key=score))
        room -= len(best.line) + 1
        idf.update(dict.fromkeys(best.words, 0))
    lines = (sentence.line for sentence in sorted(chosen, key=lambda sentence: sentence.position))
    return "\n".join(lines) or f"({len(messages)} messages with nothing of note)"


def _sentences(messages: Sequence[Entry]) -> list[_Sentence]:
    speakers = {word.casefold() for entry in messages for word in _WORD.findall(as_text(entry.author or ""))}
    sentences: list[_Sentence] = []
    for entry in messages:
        speaker = " ".join(as_text(entry.author or entry.role or "").split())[:_MAX_NAME_CHARACTERS]
        is_tool_output = entry.role in ("tool", "function")
        for part in _SENTENCE_END.split(prose_of(entry)[:_MAX_CHARACTERS_PER_MESSAGE]):
            text = " ".join(part.split())
            if len(text) > _MAX_SENTENCE_CHARACTERS:
                text = text[: _MAX_SENTENCE_CHARACTERS - 3] + "..."
            line = f"{speaker}: {text}" if speaker else text
            discount = 10 if is_tool_output else 3 if text.endswith(("?", "\uff1f")) else 1
            sentences.append(_Sentence(len(sentences), line, _word_weights(text, speakers), discount))
    return sentences


def _word_weights(text: str, speakers: set[str]) -> dict[str, float]:
    weights = {}
    for position, word in enumerate(_WORD.findall(text)):
        folded, is_number = word.casefold(), any(map(str.isdigit, word))
        if is_number or (len(word.encode()) > 2 and folded not in _STOP_WORDS and folded not in speakers):
            weights[folded] = 2.0 if is_number or (position and word[0].isupper()) else 1.0
    return weights
