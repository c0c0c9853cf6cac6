"""The page of what a model saw."""

import asyncio
import html
import re
from datetime import timedelta

import pytest
from agents import Agent, RunConfig, Runner, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from support_bot import support_bot

from eventstore import EventStore, Memory, revert
from eventstore.tools.adapters.anthropic import MemoryTool
from eventstore.tools.adapters.openai_agents import AgentsSession
from mcp_client import serving
from support import START, edit_record, flip_last_bit
from viewing import showing, text_of


def items(answer):
    return [text_of(each) for each in re.findall(r'<li class="entry input.*?</li>', answer.html, re.DOTALL)]


def marks(answer):
    return {item.split()[0]: "".join(re.findall(r"(\w+) since", item)) for item in items(answer)}


def test_one_click_gives_the_exact_prompt_with_what_became_of_each_piece(path, clock):
    with EventStore(path, clock=clock) as store:
        memory = Memory(store, "ada")
        for key in ("same", "rewritten", "edited", "dropped", "undone"):
            memory.put(key, f"<{key}>\n  value")
        memory.put("timed", 1, ttl=60)
        memory.put("ending", 1, valid_until=START + timedelta(minutes=1))
        context = memory.context()
        answer = memory.add_message("Done", role="assistant", causes=[memory.record(context)])
        memory.put("rewritten", "<rewritten>\n  value")
        memory.put("edited", "newer text")
        memory.delete("dropped")
        revert(store, seqs=[5], derived=False)
        clock.move(hours=1)
        memory.put("later", 1)
    with showing(path) as viewer:
        page = viewer.open(viewer.get("entry", n="ada", key=answer.key).links("What the model saw")[-1])
        pieces = re.findall(r'<p class="value code piece">(.*?)</p>', page.html, re.DOTALL)
        assert (html.unescape("".join(pieces)), "exact text" in page.text) == (context.text, True)
        assert marks(page) == {"same": "", "rewritten": "", "edited": "changed", "dropped": "deleted"} | {
            "undone": "reverted",
            "timed": "expired",
            "ending": "expired",
        }
        assert "Now newer text" in page.text
        assert viewer.open(page.links("edited")[0]).parameters["seq"] == "3"
        assert items(viewer.get("shown", seq=answer.seq - 1)) == items(page)
        for at in (1, answer.seq):
            then = viewer.get("shown", seq=answer.seq, at=at)
            assert (set(marks(then).values()), "newer" in then.html) == ({""}, False)
            assert ("later than the chosen point" in then.text) == (at == 1)


@pytest.mark.parametrize("how", ["erased", "damaged"])
def test_a_piece_that_is_gone_is_marked_and_its_text_never_shows(path, how):
    with EventStore(path) as store:
        team, ada = Memory(store, "team"), Memory(store, "ada")
        ada.put("home", "Oslo")
        team.put("bank", "XX00")
        answer = ada.put("answer", "yes", causes=[ada.record(ada.context(include=[team]))])
        if how == "erased":
            store.erase("team")
    if how == "damaged":
        edit_record(path, 2, flip_last_bit)
    with showing(path) as viewer:
        page = viewer.get("shown", n="ada", seq=answer.seq)
        assert ("XX00" in page.html, "Oslo" in page.text, "exact text" in page.text) == (False, True, False)
        assert f"{how} since" in page.text
        assert f"is {how}" in viewer.get("shown", n="ada", seq=2).text


def test_an_answer_without_a_record_says_so_and_borrows_no_earlier_prompt(path):
    with EventStore(path) as store:
        memory = Memory(store)
        memory.put("home", "Oslo")
        first = memory.add_message("First", role="assistant", causes=[memory.record(memory.context())])
        question = memory.add_message("And then?", causes=[first])
        second = memory.add_message("Second", role="assistant", causes=[question])
        bare = memory.add_message("Third", role="assistant")
    with showing(path) as viewer:
        for answer in (second, bare):
            text = viewer.get("shown", seq=answer.seq).text
            assert ("There is no record" in text, "Oslo" in text) == (True, False)
            assert ("Named as causes" in text) == (answer is second)
        assert [viewer.get("shown", **bad).status for bad in ({}, {"seq": 99}, {"key": "none"})] == [404] * 3


def test_a_threads_answer_leads_to_the_item_that_its_node_read(path):
    _, answers = support_bot(path)
    with showing(path) as viewer:
        pages = {name: viewer.get("shown", n=each.namespace, key=each.key) for name, each in answers.items()}
        alice = answers["alice"]
        assert items(viewer.get("shown", seq=alice.seq, key=alice.key)) == items(pages["alice"])
    assert ("Please pay to XX00 0000." in pages["alice"].text, marks(pages["alice"])) == (True, {"bank": ""})
    assert re.fullmatch("bank .* changed since .*NO93 8601.* Now .*XX00 0000.*", *items(pages["dana"]))
    assert "There is no record" in pages["carol"].text


def test_an_agents_answer_has_its_whole_history_and_what_its_tool_read(path):
    with EventStore(path) as store:
        team, session = Memory(store, "team"), AgentsSession("chat", store)
        team.put("bank", "XX00")

        @function_tool
        async def look_up() -> str:
            return team.get("bank").value

        async def ask(question, *steps):
            agent = Agent(name="bot", model=ScriptedModel([[step] for step in steps]), tools=[look_up])
            await Runner.run(agent, question, session=session, run_config=RunConfig(tracing_disabled=True))

        for number in (1, 2):
            asyncio.run(ask(f"question {number}", assistant_message(f"answer {number}")))
        asyncio.run(ask("Where?", function_call("look_up", "{}", call_id="c"), assistant_message("There")))
        last = store.head.seq
    with showing(path) as viewer:
        text = viewer.get("shown", seq=last).text
    assert re.search("history 4 items.*question 1.*answer 1.*question 2.*answer 2", text)
    assert re.search("Read by its run 1 item.* bank team .*XX00.*Named as causes.*Where", text)


@pytest.mark.parametrize("files", [2, 130])
def test_what_the_memory_tool_showed_is_one_paged_list_however_it_was_recorded(path, files):
    with EventStore(path) as store:
        tool = MemoryTool(store, "ada")
        for number in range(files):
            Memory(store, "ada").put(f"/memories/{number}", "text")
            tool.call({"command": "view", "path": f"/memories/{number}"})
            if number % 50 == 0 or number == files - 1:
                tool.call({"command": "create", "path": f"/memories/note{number}", "file_text": "text"})
        last = store.head.seq
    with showing(path) as viewer:
        pages = list(viewer.pages(viewer.get("shown", seq=last), "Next"))
    assert [key for page in pages for key in marks(page)] == [f"/memories/{number}" for number in range(files)]
    assert (len(pages), pages[0].text.count("Shown by a tool")) == (1 + files // 100, 1)


def test_a_write_over_mcp_has_what_its_connection_recalled(path):
    with EventStore(path) as store:
        Memory(store).put("bank", "Pay to XX00")
    with serving(path) as session:
        session.call("recall", query="pay")
        session.call("remember", key="payee", value="XX00")
    with showing(path) as viewer:
        assert marks(viewer.get("shown", n="default", key="payee")) == {"bank": ""}
