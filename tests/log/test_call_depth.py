"""The write path stays shallow enough to follow in a traceback or a debugger."""

import sys

import pytest

from eventstore import EventStore, Memory
from eventstore.log.drafts import draft_event
from eventstore.store import log_of
from support import note

pytestmark = pytest.mark.in_ram

MAX_PUT_FRAMES = 18
MAX_FRAMES_TO_PRECONDITION = 9  # from `Log.append` on


def our_frames(frame):
    """Return the names of the package's functions on a stack, outermost first."""
    names = []
    while frame:
        if frame.f_globals.get("__name__", "").startswith("eventstore."):
            names.insert(0, frame.f_code.co_qualname)
        frame = frame.f_back
    return names


def deepest_stack(call):
    stacks = []
    sys.setprofile(lambda frame, event, _: event == "call" and stacks.append(our_frames(frame)))
    try:
        call()
    finally:
        sys.setprofile(None)
    return max(stacks, key=len)


@pytest.fixture(params=["plain", "sealed and witnessed"])
def folder_store(request, path, tmp_path):
    options = {} if request.param == "plain" else {"secret": "s" * 32, "witness": tmp_path / "witness"}
    with EventStore(path, **options) as store:
        yield store


def test_a_put_is_shallow(folder_store):
    memory = Memory(folder_store, "users/alice")
    stack = deepest_stack(lambda: [memory.put("home", number) for number in range(40)])
    assert "Memory.put" in stack
    assert len(stack) <= MAX_PUT_FRAMES, stack


def test_a_precondition_is_called_near_the_top_of_the_stack(folder_store):
    stack = []
    log_of(folder_store).append(
        [draft_event(note())], precondition=lambda *_: stack.extend(our_frames(sys._getframe()))
    )
    assert 0 < len(stack) <= MAX_FRAMES_TO_PRECONDITION, stack
