"""Routes that choose what a model is shown, and record it: search, context and receipts."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta

from eventstore import Context, Hit, Memory, MemoryView, Shown
from eventstore.projections.context.build import DEFAULT_BUDGET_TOKENS
from eventstore.tools.access.tokens import READ, WRITE
from eventstore.tools.server import results
from eventstore.tools.server.api.fields import Kind, Stratum
from eventstore.tools.server.arguments import WHERE, Arguments, AtPoint, Causes, Seq, Value, When
from eventstore.tools.server.route import Call, Routes

routes = Routes()

_DEFAULT_HITS = 10
_MAX_BUDGET_TOKENS = 2_000_000
_MAX_INCLUDED = 32


class Recordable(AtPoint, kw_only=True):
    record: Annotated[bool, Meta(description="Append a receipt of what is returned. Needs the right `write`.")] = False
    run: Annotated[str | None, Meta(description="For the receipt.")] = None
    reason: Annotated[str | None, Meta(description="For the receipt.")] = None
    causes: Causes = []


class Search(Recordable, kw_only=True):
    query: str
    limit: Annotated[Annotated[int, Meta(ge=1)] | None, Meta(description=f"By default, {_DEFAULT_HITS}.")] = None
    where: Annotated[Value | None, Meta(description=WHERE)] = None
    kind: list[Kind] | None = None
    stratum: list[Stratum] | None = None
    grade: list[Literal["guess", "stated", "confirmed"]] | None = None
    conversation: list[str] | None = None
    since: When = None
    until: When = None
    valid_since: When = None
    valid_at: When = None
    below: Annotated[bool, Meta(description="Also search the namespaces under it.")] = False
    all_words: Annotated[bool, Meta(description="Only the entries that have every word of the query.")] = False


class BuildContext(Recordable, kw_only=True):
    budget_tokens: Annotated[int, Meta(ge=0, le=_MAX_BUDGET_TOKENS)] = DEFAULT_BUDGET_TOKENS
    query: Annotated[str | None, Meta(description="The user's question, to add what matches it.")] = None
    conversation: Annotated[str | None, Meta(description="Only its messages count as recent.")] = None
    include: Annotated[
        list[str], Meta(max_length=_MAX_INCLUDED, description="Other namespaces that add their entries and hits.")
    ] = []
    api: Annotated[
        Literal["anthropic", "openai-chat", "openai-responses"] | None,
        Meta(description="Also return it as `request`: the arguments of a request to this API."),
    ] = None


class GetReceipt(Arguments, kw_only=True):
    seq: Seq


@routes.add("POST", "/v1/search", READ, results.Hits, pool="slow", takes_idempotency_key=True)
def search(call: Call, arguments: Search) -> dict[str, Any]:
    """Find the live entries that best match a text, best first."""
    memory, view = _memory_and_view(call, arguments)
    options = arguments.options(*Recordable.__struct_fields__)
    options.setdefault("limit", min(_DEFAULT_HITS, call.limits.max_page))
    hits = view.search(**options)
    return {"hits": list(hits), "point": view.point, "receipt": _record(call, arguments, memory, hits)}


@routes.add("POST", "/v1/context", READ, results.Context, pool="slow", takes_idempotency_key=True)
def build_context(call: Call, arguments: BuildContext) -> dict[str, Any]:
    """Build what an agent should be shown, within a budget of tokens."""
    memory, view = _memory_and_view(call, arguments)
    included = [call.store.memory(name) for name in arguments.include]
    context = view.context(
        arguments.budget_tokens, query=arguments.query, conversation=arguments.conversation, include=included
    )
    own: dict[str, Any] = {"request": context.for_api(arguments.api) if arguments.api else None}
    own["receipt"] = _record(call, arguments, memory, context)
    return {name: own[name] if name in own else getattr(context, name) for name in results.Context.__struct_fields__}


@routes.add("GET", "/v1/receipt", READ, results.Shown, pool="slow")
def get_receipt(call: Call, arguments: GetReceipt) -> Shown:
    """Rebuild the prompt that a receipt records, whatever has happened since."""
    return call.store.shown(arguments.seq)


def _memory_and_view(call: Call, arguments: Recordable) -> tuple[Memory, MemoryView]:
    memory, recorded = call.store.memory(arguments.namespace, arguments.run), None
    if arguments.record:
        call.store.require(WRITE)
        call.store.causes(arguments.causes)
        recorded = call.store.recorded_point(memory.namespace, call.idempotency_key)
    return memory, memory.at(recorded or arguments.at)


def _record(call: Call, arguments: Recordable, memory: Memory, shown: Context | Sequence[Hit]) -> int | None:
    if not arguments.record:
        return None
    key = call.idempotency_key
    return memory.record(shown, reason=arguments.reason, causes=arguments.causes, idempotency_key=key).seq
