"""Fuzzing the decoder of LangGraph's values. It never raises, and what it returns can be exported."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

from fuzzing import examples, mutate_bytes, mutate_value, showing
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from eventstore.projections.threads.values import Undecoded, decode_value, or_placeholder, with_text_keys
from eventstore.tools.present.json_values import dump_json

MESSAGE = AIMessage("hi", id="m", tool_calls=[{"id": "c", "name": "look", "args": {"n": 1.5}}])
VALUES = [
    [MESSAGE],
    {1: {2}, "b": b"\0"},
    [date(2020, 1, 2), datetime(2020, 1, 2, tzinfo=UTC), UUID(int=1), Decimal(1)],
]


def test_fuzz_thread_values():
    encoded = [JsonPlusSerializer().dumps_typed(value) for value in VALUES]
    assert not any(isinstance(decode_value(*each), Undecoded) for each in encoded)
    for rng in examples(100):
        format, data = rng.choice(encoded)
        damaged = format, mutate_bytes(rng, data)
        if rng.random() < 0.2:
            damaged = "json", json.dumps(mutate_value(rng, [MESSAGE.to_json()])).encode()
        with showing(damaged):
            json.loads(dump_json(with_text_keys(or_placeholder(decode_value(*damaged)))).encode())
