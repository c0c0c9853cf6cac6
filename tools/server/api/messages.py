"""Routes for chat messages."""

from collections.abc import Iterator
from operator import itemgetter
from typing import Annotated

from msgspec import Meta

from eventstore import ConversationInfo, Entry, Point
from eventstore.projections.memory.listings import messages_after
from eventstore.tools.access.tokens import READ, WRITE
from eventstore.tools.server import results
from eventstore.tools.server.api.fields import MessageFields, write_options
from eventstore.tools.server.arguments import Namespace
from eventstore.tools.server.paging import DEFAULT_PAGE, Paged, page, page_of
from eventstore.tools.server.route import Call, Routes, always
from eventstore.tools.server.write_queue import Queued

routes = Routes()


class AddMessage(MessageFields, kw_only=True):
    namespace: Namespace = None
    run: str | None = None


class ListMessages(Paged, kw_only=True):
    conversation: Annotated[str | None, Meta(description="By default, all. For a thread, its main list.")] = None
    reverse: Annotated[bool, Meta(description="Newest first.")] = False


class ListConversations(Paged, kw_only=True):
    below: Annotated[bool, Meta(description="Also those of the namespaces under it.")] = False


@routes.add("POST", "/v1/messages", WRITE, results.Written, pool="write", is_quick=always, takes_idempotency_key=True)
def add_message(call: Call, arguments: AddMessage) -> Queued:
    """Add a chat message, verbatim.

    For an answer, give the `receipt` of its context in `causes`.
    """
    batch = call.store.batch(arguments.namespace, arguments.run, call.idempotency_key)
    batch.add_message(**write_options(call, arguments))
    return Queued(batch.commit, itemgetter(0))


@routes.add("GET", "/v1/messages", READ, page_of(results.Entry), pool="slow")
def list_messages(call: Call, arguments: ListMessages) -> bytes:
    """List the messages, oldest first."""
    memory = call.store.memory(arguments.namespace)

    def after(point: Point, key: str | None) -> Iterator[tuple[str, Entry]]:
        found = messages_after(memory.at(point), arguments.conversation, key, reverse=arguments.reverse)
        return ((entry.key, entry) for entry in found)

    return page(call, arguments, results.Entry, str, after)


@routes.add("GET", "/v1/conversations", READ, page_of(results.ConversationInfo), pool="slow")
def list_conversations(call: Call, arguments: ListConversations) -> bytes:
    """List the conversations, sessions and threads."""
    memory, limit = call.store.memory(arguments.namespace), (arguments.limit or DEFAULT_PAGE) + 1

    def after(point: Point, cursor: str | None) -> Iterator[tuple[str, ConversationInfo]]:
        found = memory.at(point).list_conversations(below=arguments.below, after=cursor, limit=limit)
        return ((each.cursor, each) for each in found)

    return page(call, arguments, results.ConversationInfo, str, after)
