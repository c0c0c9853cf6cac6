"""The fields that writes to a memory share, alone or in a batch."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from eventstore.tools.server.arguments import Arguments, Causes, Value, When
from eventstore.tools.server.route import Call

Kind = Literal["fact", "anchor", "context", "summary", "message"]
Stratum = Literal["identity", "preference", "learning", "working_task", "navigation"]


class Write(Arguments, kw_only=True):
    reason: str | None = None
    causes: Causes = []


class MessageFields(Write, kw_only=True):
    content: Annotated[
        Value, Meta(description="Text, a list of parts, or null. An object is taken as the whole message.")
    ]
    role: Annotated[str | None, Meta(description="By default, `user`.")] = None
    author: str | None = None
    conversation: str | None = None
    timestamp: When = None
    tool_calls: Value | None = None
    tool_call_id: str | None = None
    metadata: Annotated[Value | None, Meta(description="An object to filter by. It is never in a prompt.")] = None


def write_options(call: Call, write: Write) -> dict[str, Any]:
    """Return a write's arguments for `Memory`, if the token may use its causes."""
    call.store.causes(write.causes)
    return write.options("namespace", "run")
