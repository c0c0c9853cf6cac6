"""Random conversations in each API's shape. What a model says is made by its SDK's own types, and dumped."""

import base64
import json
import types
import typing
from itertools import count

import anthropic.types
import openai.types.responses
import pydantic
from openai.types.chat import ChatCompletionMessage

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(30)).decode()
PDF = base64.b64encode(b"%PDF-1.4 and so on").decode()
OPAQUE_FIELDS = ("signature", "data", "fingerprint", "encrypted_content", "encrypted_index", "encrypted_stdout")


def by_type(union):
    models = typing.get_args(typing.get_args(union)[0])
    return {typing.get_args(model.model_fields["type"].annotation)[0]: model for model in models}


BLOCKS = by_type(anthropic.types.ContentBlock)
ITEMS = by_type(openai.types.responses.ResponseOutputItem)
SERVER_RESULTS = [kind for kind in BLOCKS if kind.endswith("_tool_result")]
OUTPUT_OF = {kind: f"{kind}_output" for kind in ITEMS if f"{kind}_output" in ITEMS} | {
    "tool_search_call": "tool_search_output",
    "mcp_approval_request": "mcp_approval_response",
}
SINGLE_ITEMS = [kind for kind in ITEMS if kind not in {*OUTPUT_OF, *OUTPUT_OF.values(), "reasoning", "message"}]


class RandomChat:
    """Makes messages. What a person or a tool says is `said-N`, and each opaque field is `sealed-VENDOR-N`."""

    def __init__(self, rng):
        self.rng, self.numbers = rng, count()

    def conversation(self, shape, turns):
        shapes = {"anthropic": self.anthropic, "openai-chat": self.chat, "openai-responses": self.responses}
        chosen = [self.rng.choice(list(shapes)) if shape == "mixed" else shape for _ in range(turns)]
        return [message for name in chosen for message in shapes[name]()]

    def said(self):
        return f"said-{next(self.numbers)}."

    def text(self):
        return self.rng.choice([self.said(), self.said(), self.said() + " And more." * 15, "", " \n"])

    def call_id(self):
        return self.rng.choice([f"call_{next(self.numbers)}"] * 3 + ["x", "functions.f:0", "long" * 20])

    def call_ids(self):
        return list(dict.fromkeys(self.call_id() for _ in range(self.rng.randrange(4))))

    def function(self):
        arguments = self.rng.choice([json.dumps({"q": self.said(), "n": None}), "", "[1]", '{"q": ', '{"q": NaN}'])
        return {"name": self.rng.choice(["find", "web.run"]), "arguments": arguments}

    def some(self, *choices):
        return self.rng.sample(choices, self.rng.randint(0, min(2, len(choices))))

    def dump(self, model, vendor, **fields):
        """Return what `model_dump()` gives for a random instance, in any of the ways that programs call it."""
        made = model.model_validate(self.value(model, vendor) | fields)
        return made.model_dump(**self.rng.choice([{}, {}, {"exclude_none": True}, {"by_alias": True}]))

    def value(self, hint, vendor, name="", depth=0):
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if origin is typing.Annotated:
            return self.value(arguments[0], vendor, name, depth)
        if origin in (typing.Union, types.UnionType):
            return self.value(self.rng.choice(arguments), vendor, name, depth)
        if origin is typing.Literal:
            return self.rng.choice(arguments)
        if origin is list:
            return [self.value(arguments[0], vendor, name, depth) for _ in range(self.rng.randint(0, 1 + (depth < 2)))]
        if isinstance(hint, type) and issubclass(hint, pydantic.BaseModel):
            fields = hint.model_fields.items()
            return {each.alias or key: self.value(each.annotation, vendor, key, depth + 1) for key, each in fields}
        if hint is str:
            is_opaque = name in OPAQUE_FIELDS and (name != "data" or depth == 1)
            return f"sealed-{vendor}-{next(self.numbers)}" if is_opaque else f"{name}_{next(self.numbers)}"
        return {} if origin is dict else {int: 1, float: 0.5, bool: True, object: {}, type(None): None}[hint]

    def chat(self):
        image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}", "detail": "low"}}
        parts = self.some(
            image,
            {"type": "image_url", "image_url": {"url": "https://example.com/a.jpg"}},
            {"type": "file", "file": {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PDF}"}},
            {"type": "file", "file": {"file_id": "file-openai"}},
            {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}},
            {"type": "image", "content_type": "image_asset_pointer", "asset_pointer": "sediment://f"},
        )
        if self.rng.random() < 0.3:
            yield {"role": self.rng.choice(["system", "developer"]), "content": "Be brief."}
        content = [{"type": "text", "text": self.text()}, *parts] if parts else self.text()
        yield {"role": "user", "content": content, "name": self.rng.choice(["Mary Ann", "李明", "bob", None])}
        calls = [{"id": name, "type": "function", "function": self.function()} for name in self.call_ids()]
        if self.rng.random() < 0.2:
            calls.append({"id": "custom", "type": "custom", "custom": {"name": "sql", "input": "select 1"}})
        if calls:
            yield ChatCompletionMessage(role="assistant", tool_calls=calls).model_dump()
            yield from self.some({"role": "user", "content": self.said()})
        for call in self.rng.sample(calls, len(calls)):
            content = self.rng.choice([self.text(), [{"type": "text", "text": self.said()}, image], None])
            yield {"role": "tool", "tool_call_id": call["id"], "content": content, "name": "find"}
        if self.rng.random() < 0.2:
            yield {"role": "assistant", "content": None, "function_call": (function := self.function())}
            yield {"role": "function", "name": function["name"], "content": self.said()}
        field = self.rng.choice(["content", "content", "refusal"])
        yield ChatCompletionMessage(role="assistant", annotations=[], **{field: self.text()}).model_dump()

    def anthropic(self):
        image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
        parts = self.some(
            image,
            {"type": "image", "source": {"type": "file", "file_id": "file-anthropic"}},
            {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": PDF}},
            {"type": "document", "source": {"type": "url", "url": "https://example.com/a"}, "title": None},
            {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": self.said()}},
            {"type": "search_result", "source": "s", "title": "t", "content": [{"type": "text", "text": self.said()}]},
        )
        mark = {"type": "ephemeral", "ttl": self.rng.choice(["5m", "1h"])}
        yield {"role": "user", "content": [*parts, {"type": "text", "text": self.text(), "cache_control": mark}]}
        for _ in range(self.rng.randrange(3)):
            ids = self.call_ids()
            calls = [self.dump(BLOCKS["tool_use"], "anthropic", id=name, input={"q": None}) for name in ids]
            yield self.anthropic_response(calls)
            results = [
                {"type": "tool_result", "tool_use_id": name, "is_error": self.rng.random() < 0.3, "content": content}
                for name in ids
                for content in [self.rng.choice([self.text(), [{"type": "text", "text": self.said()}, image]])]
            ]
            if results:
                yield {"role": "user", "content": self.some({"type": "text", "text": self.said()}) + results}
        yield self.anthropic_response([])

    def anthropic_response(self, calls):
        content = [self.dump(BLOCKS[kind], "anthropic") for kind in self.some("thinking", "redacted_thinking")]
        for kind in self.some(*SERVER_RESULTS)[:1]:
            content.append(call := self.dump(BLOCKS["server_tool_use"], "anthropic"))
            content.append(self.dump(BLOCKS[kind], "anthropic", tool_use_id=call["id"]))
        content += [self.dump(BLOCKS["text"], "anthropic", text=self.text()) for _ in range(self.rng.randrange(3))]
        usage = {"input_tokens": 1, "output_tokens": 1}
        fields = {"id": "msg_1", "model": "m", "type": "message", "role": "assistant", "usage": usage}
        return anthropic.types.Message(content=[], **fields).model_dump() | {"content": content + calls}

    def responses(self):
        image = {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"}
        parts = self.some(
            image,
            {"type": "input_image", "file_id": "file-openai", "detail": "high", "image_url": None},
            {"type": "input_file", "file_url": "https://example.com/a.pdf"},
            {"type": "input_file", "filename": "a.pdf", "file_data": PDF},
        )
        yield {"type": "message", "role": "user", "content": [{"type": "input_text", "text": self.text()}, *parts]}
        for _ in range(self.rng.randrange(3)):
            yield from self.reasoning()
            yield from (self.item(kind) for kind in self.some(*SINGLE_ITEMS))
            outputs = []
            for name in self.call_ids():
                call, output = self.call_and_output(self.rng.choice(["function_call"] * 8 + list(OUTPUT_OF)), name)
                yield call
                if call["type"] == "function_call":
                    call |= self.function()
                    output["output"] = self.rng.choice([self.text(), [image]])
                outputs.append(output)
            yield from outputs
        yield from self.reasoning()
        yield self.item("message", id=f"msg_{next(self.numbers)}", content=[self.output_text()])

    def reasoning(self):
        return self.some(self.item("reasoning", id=f"rs_{next(self.numbers)}"))

    def output_text(self):
        return self.dump(openai.types.responses.ResponseOutputText, "openai", text=self.text(), annotations=[])

    def item(self, kind, **fields):
        if kind == "message":
            return self.dump(ITEMS[kind], "openai", content=[]) | fields
        return self.dump(ITEMS[kind], "openai", **fields)

    def call_and_output(self, kind, name):
        if kind == "mcp_approval_request":
            return self.item(kind, id=name), self.item(OUTPUT_OF[kind], approval_request_id=name)
        prefix = {"function_call": "fc", "custom_tool_call": "ctc"}.get(kind, kind)
        call = self.item(kind, call_id=name, id=f"{prefix}_{next(self.numbers)}")
        output = self.item(OUTPUT_OF[kind], **{"id" if kind == "local_shell_call" else "call_id": name})
        return [item | {"caller": None} if "caller" in item else item for item in (call, output)]
