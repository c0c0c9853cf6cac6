"""The list of conversations, and the page of one.

A conversation's page is chosen by `after`: a message's key, `before:` and a key, or `end`.
"""

from itertools import islice, takewhile
from typing import Any

from eventstore import InvalidInputError, Memory, MemoryView, NotFoundError, Transcript
from eventstore.tools.viewer.chats import has_open_call, lay_out, title_of
from eventstore.tools.viewer.entries.filters import FilterBox
from eventstore.tools.viewer.event_reader import read_with_gaps, without_gaps
from eventstore.tools.viewer.web.background import JobPending
from eventstore.tools.viewer.web.request import PageRequest

_ROWS_PER_PAGE = 30
_MESSAGES_PER_PAGE = 50
_MAX_RESULTS_AHEAD = 20
_BRANCHES_PER_PAGE = 20
_MAX_WAIT_SECONDS = 1
_MAX_WAIT_FOR_REPLAY_SECONDS = 0.06
_EVENTS_IN_BEGINNING = 120
_BEFORE, _END = "before:", "end"


def conversations_page(request: PageRequest) -> dict[str, Any]:
    params, view, box = request.params, request.view, FilterBox(request.params.where)
    found = request.state.jobs.run(
        "conversations",
        request.namespace,
        _MAX_WAIT_SECONDS,
        lambda _: view.list_conversations(
            below=True, after=params.after, limit=_ROWS_PER_PAGE + 1, where=box.where, valid_at=params.valid_at
        ),
    )
    rows = [(title_of(info.namespace, info.name, info.kind), info) for info in found[:_ROWS_PER_PAGE]]
    return {"rows": rows, "has_more": len(found) > _ROWS_PER_PAGE, "box": box}


def conversation_page(request: PageRequest) -> dict[str, Any]:
    """Return a conversation's page. While a long thread is first replayed, its beginning is shown as it was written."""
    jobs, early_seq = request.state.jobs, _end_of_beginning(request)
    wait_seconds = _MAX_WAIT_SECONDS if early_seq is None else _MAX_WAIT_FOR_REPLAY_SECONDS
    try:
        values = jobs.run("conversation", request.namespace, wait_seconds, lambda _: _read(request, request.view))
    except JobPending as pending:
        if early_seq is None:
            raise
        return _read(request, request.view.at(early_seq)) | {"pending": pending, "early_seq": early_seq}
    return values | {"early_seq": None}


def _end_of_beginning(request: PageRequest) -> int | None:
    """Return the seq at which a long thread's first few steps end, if the request is for the start of one."""
    params = request.params
    if params.after or params.key or params.seq or params.branch or params.conversation:
        return None
    events = without_gaps(read_with_gaps(request.store, 0, request.seq, request.namespace))
    steps = takewhile(lambda event: event.type.startswith("langgraph."), events)
    return next((event.seq for event in islice(steps, _EVENTS_IN_BEGINNING, None)), None)


def _read(request: PageRequest, view: MemoryView) -> dict[str, Any]:
    params, box = request.params, FilterBox(request.params.where)
    transcript, is_later = _transcript(request, view, box)
    name, limit = transcript.conversation, params.page * _BRANCHES_PER_PAGE
    is_thread = transcript.kind == "thread"
    branches = view.branches(limit=limit + 1, valid_at=params.valid_at) if is_thread else []
    if is_thread and transcript.branch and transcript.branch not in (each.id for each in branches):
        branches += [each for each in view.branches(valid_at=params.valid_at) if each.id == transcript.branch]
    chat = lay_out(transcript, branches)
    if has_open_call(chat) and transcript.has_later and not box.where:
        last = transcript.messages[-1].entry.key
        ahead = view.transcript(
            name, branch=transcript.branch, after=last, limit=_MAX_RESULTS_AHEAD, valid_at=params.valid_at
        )
        chat = lay_out(transcript, branches, ahead.messages)
    is_current = not branches or transcript.branch == branches[0].id
    parent = request.namespace.rpartition("/")[0]  # A thread or a session has a namespace to itself.
    return {
        "chat": chat,
        "listed_in": parent if parent and transcript.kind != "conversation" else request.namespace,
        "box": box,
        "is_later": is_later,
        "place": {"conversation": name, "branch": None if is_current else transcript.branch, "where": params.where},
        "branches": branches[:limit],
        "has_more_branches": len(branches) > limit,
        "others": view.list_conversations(limit=_ROWS_PER_PAGE, valid_at=params.valid_at) if is_thread else [],
    }


def _transcript(request: PageRequest, view: MemoryView, box: FilterBox) -> tuple[Transcript, bool]:
    """Return the page that is asked for, and False. If it is later than the point, return the last page and True."""
    params = request.params
    options: dict[str, Any] = {"limit": _MESSAGES_PER_PAGE, "where": box.where, "valid_at": params.valid_at}
    position = _position(request)
    try:
        return view.transcript(params.conversation, branch=params.branch, **position, **options), False
    except (NotFoundError, InvalidInputError):
        now = Memory(request.store, request.namespace).at(request.head)  # It raises too, unless the point is the cause.
        name = now.transcript(params.conversation, branch=params.branch, **position, limit=0).conversation
        return view.transcript(name, last=True, **options), True


def _position(request: PageRequest) -> dict[str, Any]:
    params = request.params
    if params.after == _END:
        return {"last": True}
    if params.after and params.after.startswith(_BEFORE):
        return {"before": params.after.removeprefix(_BEFORE)}
    return {"after": params.after} if params.after else {"around": params.key or params.seq}
