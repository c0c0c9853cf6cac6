"""Paging through a conversation, listing conversations, and the parts of messages in each API's shape."""

import asyncio
import random

import pytest

from eventstore import AsyncMemory, InvalidInputError, Memory, NotFoundError, revert
from eventstore.projections.entries import own_transcript


def rows(transcript):
    return [(each.text, each.removal and (each.removal.deleted_as or "deleted")) for each in transcript.messages]


@pytest.mark.parametrize("max_skipped", [2, 600])
def test_pages_in_both_directions_agree_with_messages_at_every_point(store, monkeypatch, max_skipped):
    monkeypatch.setattr(own_transcript, "_MAX_SKIPPED", max_skipped)
    memory, chance, written = Memory(store, "chat"), random.Random(1), []
    for number in range(45):
        written.append(memory.add_message(f"m{number}", conversation=chance.choice(["a", "b", None])))
        if chance.random() < 0.2 and memory.get(key := chance.choice(written).key):
            memory.delete(key)
        if chance.random() < 0.2:
            revert(store, seqs=[chance.randint(1, store.head.seq)])
    for seq in range(1, store.head.seq + 1, 6):
        view = memory.at(seq)
        listed = {each.name: (each.messages, each.removed) for each in view.list_conversations()}
        for name in "a", "b", None:
            keys = [each.key for each in written if each.conversation == name and each.seq <= seq]
            live = [each for each in view.messages() if each.conversation == name]
            forwards, backwards = [view.transcript(name, limit=4)], [view.transcript(name, last=True, limit=4)]
            while forwards[-1].has_later:
                forwards.append(view.transcript(name, after=forwards[-1].messages[-1].entry.key, limit=4))
            while backwards[0].has_earlier:
                backwards.insert(0, view.transcript(name, before=backwards[0].messages[0].entry.key, limit=4))
            for pages in forwards, backwards:
                messages = [each for page in pages for each in page.messages]
                assert [each.entry.key for each in messages] == keys
                assert [each.entry for each in messages if not each.removal] == live
            assert listed.get(name, (0, 0)) == (len(live), len(keys) - len(live))


def test_removed_and_erased_messages_are_marked(store):
    memory = Memory(store, "chat")
    a, b, c, d, e = (memory.add_message(text, conversation="c") for text in "abcde")
    memory.delete(b.key, reason="typo")
    deleted = store.head.seq
    revert(store, seqs=[c])
    store.erase("chat", d.key)
    page = memory.transcript("c")
    assert rows(page) == [("a", None), ("b", "deleted"), ("c", "reverted"), ("e", None)]
    assert [(gap.status, gap.before, gap.events, gap.first_seq) for gap in page.gaps] == [("erased", e.key, 1, d.seq)]
    assert rows(memory.at(e.seq).transcript("c", limit=2)) == [("a", None), ("b", None)]
    around = memory.transcript(around=deleted, limit=3)
    assert (around.conversation, around.target, around.messages[0].entry) == ("c", b.key, a)
    assert memory.transcript("c", around=d.key).target is None


def test_filters_apply_before_the_limit(store):
    memory = Memory(store, "chat")
    for day in range(1, 7):
        memory.add_message(f"day {day}", timestamp=f"2023-05-0{day}T10:00:00Z", metadata={"odd": day % 2})
    page = memory.transcript(where={"odd": 1}, valid_at="2023-05-04", last=True, limit=1)
    assert (rows(page), page.has_earlier, page.has_later) == ([("day 3", None)], True, False)
    assert rows(memory.transcript(written_after=5)) == [("day 6", None)]
    [info] = memory.list_conversations(where={"odd": 0}, valid_at="2023-05-04")
    assert (info.messages, info.opening.text, info.first_time.day, info.last_time.day) == (2, "day 2", 2, 4)


def test_a_list_is_paged_across_namespaces(store):
    wanted = [("u", "x"), ("u/a", "x"), ("u/a", "b"), ("u/a", None), ("u/sessions/s", None)]
    for namespace, name in [*wanted, ("u2", "x")]:
        Memory(store, namespace).add_message("hi", conversation=name)
    memory, found = Memory(store, "u"), []
    while page := memory.list_conversations(below=True, after=found[-1].cursor if found else None, limit=2):
        found += page
    assert [(each.namespace, each.name) for each in found] == wanted
    assert found[-1].kind == "session"
    Memory(store, "u/new").add_message("hi")
    assert len(asyncio.run(AsyncMemory(store, "u").list_conversations(below=True))) == 6
    assert len(memory.at(2).list_conversations(below=True)) == 2


def test_bad_positions_are_refused(store):
    memory = Memory(store, "chat")
    key = memory.add_message("hi").key
    for options in {"after": "home"}, {"after": key, "last": True}, {"around": 9}, {"around": True}, {"limit": -1}:
        with pytest.raises(InvalidInputError):
            memory.transcript(**options)
    for options in {"around": "message/000000000009"}, {"around": f"message/lg-{0:016}"}, {"branch": "b"}:
        with pytest.raises(NotFoundError):
            memory.transcript(**options)
    with pytest.raises(InvalidInputError, match="cursor"):
        memory.list_conversations(after="chat")


def test_every_shape_of_message_has_the_same_parts(store):
    function = {"name": "f", "arguments": "{}"}
    call, result = ("call", "{}", "f", "1"), ("result", "ok", None, "1")
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    shapes = [
        ({"role": "assistant", "tool_calls": [{"id": "1", "function": function}]}, "assistant", call),
        ({"type": "function_call", "call_id": "1", **function}, "assistant", call),
        (
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]},
            "assistant",
            call,
        ),
        ({"type": "ai", "content": "", "tool_calls": [{"id": "1", "name": "f", "args": {}}]}, "assistant", call),
        ({"role": "tool", "tool_call_id": "1", "content": "ok"}, "tool", result),
        ({"type": "function_call_output", "call_id": "1", "output": "ok"}, "tool", result),
        ({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "ok"}]}, "tool", result),
        ({"type": "tool", "data": {"tool_call_id": "1", "content": "ok"}}, "tool", result),
        ({"type": "reasoning", "summary": [{"text": "hm"}]}, "assistant", ("reasoning", "hm", None, None)),
        ({"role": "user", "name": "Al", "content": [image]}, "Al", ("media", "image/png", "image", None)),
    ]
    memory = Memory(store, "chat")
    for message, speaker, part in shapes:
        [found] = memory.transcript(around=memory.add_message(message).key, limit=1).messages
        assert (found.speaker, [(p.kind, p.text, p.name, p.call_id) for p in found.parts]) == (speaker, [part])
