"""The further shapes in which ChatGPT, mem0 and the MCP memory server's forks write their files."""

import io
import json
import zipfile

import pytest

from api_rules import APIS, check_request
from eventstore import InvalidInputError, Memory, revert
from eventstore.tools.formats import chatgpt, export_files
from eventstore.tools.formats.chatgpt_citations import plain_text
from eventstore.tools.importers import import_file
from import_samples import CHATGPT, CITE, GRAPH, PAGES, TIDES, json_lines, load, mark, zipped
from support import values

LINK = "([Tides](https://tides.example/))"
OLD_CITATION = {"start_ix": 7, "metadata": {"title": "Tides", "url": "https://tides.example/"}}
INNER = zipped({"conversations-000.json": [CHATGPT]})
PORTAL = {
    "Activity/Conversations__x-chatgpt-0001.zip": INNER,
    "Activity/Conversations__x-chatgpt-0002.zip": zipped({"conversations-001.json": [CHATGPT | {"id": "g2"}]}),
    "Activity/Files__x-files-0001.zip": b"not read",
}


@pytest.mark.parametrize(
    ("marked", "metadata", "plain"),
    [
        (f"\ue203Noon.\ue204{CITE}\ue206", {"content_references": [TIDES]}, f"Noon. {LINK}"),
        (f"Noon {CITE}.", {"content_references": [{"matched_text": " ", "alt": ""}]}, "Noon."),
        ("In " + mark("entity", '["city","Bonn",0]') + ".", {}, "In Bonn."),
        (mark("url", "Tides", "https://tides.example/"), {}, LINK[1:-1]),
        ("Noon. \ue200cite\ue202turn0", {}, "Noon."),
        ("At noon【3†source】.", {"citations": [OLD_CITATION]}, f"At noon {LINK}."),
        ("🌊 noon【3†source】.", {"citations": [OLD_CITATION]}, f"🌊 noon {LINK}."),
        ("【注意】 \ue0b0 stays", {}, "【注意】 \ue0b0 stays"),
    ],
    ids=range(8),
)
def test_citation_markup_becomes_text_with_links(marked, metadata, plain):
    assert plain_text(marked, metadata) == plain


def test_calls_are_not_speech_and_a_heading_without_mapping_is_left_out(store, tmp_path):
    outcome = load(store, tmp_path, {"conversations": [{"id": "empty", "title": "New chat"}, CHATGPT]})
    question, call, answer, said = Memory(store).messages()
    assert values([question, answer, said]) == ["When is low tide?", "12", f"At noon. {LINK}"]
    assert call.message["tool_calls"][0]["function"] == {"name": "python", "arguments": '{"input": "print(6 + 6)"}'}
    assert outcome.notes == [
        "Left out 1 message with a tool call whose result is not shown.",
        "Left out 1 message with the model's reasoning.",
        "Left out 1 conversation without messages.",
    ]
    for api in APIS:
        check_request(api, request := Memory(store).context().for_api(api))
        assert "print(6 + 6)" in json.dumps(request)


@pytest.mark.parametrize("time", [1_700_000_000, None])
def test_messages_that_were_imported_with_their_markup_are_recognised(store, tmp_path, monkeypatch, time):
    export = [CHATGPT | {"create_time": time}]
    with monkeypatch.context() as earlier:
        earlier.setattr(chatgpt, "plain_text", lambda text, _: text)
        earlier.setattr(chatgpt, "_call", lambda shown: dict(shown.raw))
        earlier.setattr(chatgpt, "_answers", lambda *_: False)
        first = load(store, tmp_path, export)
    assert load(store, tmp_path, export).added == 0
    revert(store, runs=[first.run])
    assert load(store, tmp_path, export).added == 4


def test_the_privacy_portals_zip_of_zips_is_read_zipped_or_unpacked(store, tmp_path):
    assert load(store, tmp_path, zipped(PORTAL)).added == 8
    zipfile.ZipFile(io.BytesIO(zipped(PORTAL))).extractall(tmp_path / "unpacked")
    assert import_file(store, tmp_path / "unpacked").already_present == 8


def encrypted(content):
    at = content.rindex(b"PK\x01\x02") + 8
    return content[:at] + b"\x01" + content[at + 1 :]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: zipped({"a.zip": zipped({"b.zip": INNER})}), "a.zip: .*nested too deep"),
        (lambda: zipped({"a.zip": INNER[:-30]}), "a.zip: The zip is damaged"),
        (lambda: zipped({"a.zip": encrypted(INNER)}), "a.zip: conversations-000.json: It is encrypted"),
        (lambda: encrypted(zipped({"a.zip": INNER})), "a.zip: It is encrypted"),
        (lambda: zipped({"conversations.json": []}, zipfile.ZIP_BZIP2), "not packed with deflate"),
        (lambda: zipped({"a.zip": bytes(17_000_000)}), "inner zips would unpack"),
        (lambda: zipped({"a.zip": zipped({"conversations.json": bytes(17_000_000)})}), "conversations would unpack"),
        (lambda: zipped({f"{n}.zip": b"" for n in range(101)}), "101 zips"),
        (lambda: zipped({f"{n:0200}": b"" for n in range(200)}), "list of files takes over"),
    ],
    ids=range(9),
)
def test_a_zip_past_the_limits_is_refused(store, tmp_path, monkeypatch, make, cause):
    monkeypatch.setattr(export_files, "MAX_LISTING_BYTES", 20_000)
    with pytest.raises(InvalidInputError, match=cause):
        load(store, tmp_path, make(), skip_bad=True)


def test_the_records_of_forks_become_the_servers_own(store, tmp_path):
    assert load(store, tmp_path, json_lines([{"type": "_aim", "source": "fork"}, *GRAPH])).added == 3
    kim, bonn = Memory(store).get("entity/Kim"), Memory(store).get("entity/Bonn")
    assert kim.value["observations"] == ["Bakes", "Rows"]
    assert kim.metadata == {"observation_details": [{"content": "Rows", "at": "2024"}]}
    assert (bonn.value, bonn.metadata) == (
        {"name": "Bonn", "entityType": "city", "observations": ["On the Rhine"]},
        None,
    )


def test_a_page_of_mem0_is_incomplete_and_all_pages_are_one_export(store, tmp_path):
    for content in (PAGES[0], [PAGES[0], PAGES[0]]):
        assert "incomplete: its pages hold 2 of 3" in load(store, tmp_path, content).notes[0]
    assert "next page" in load(store, tmp_path, PAGES[0] | {"count": None}).notes[0]
    (folder := tmp_path / "pages").mkdir()
    for number, page in enumerate(PAGES):
        (folder / f"page-{number}.json").write_text(json.dumps(page))
    outcomes = [import_file(store, folder), load(store, tmp_path, PAGES), load(store, tmp_path, json_lines(PAGES))]
    assert [(each.added, each.notes) for each in outcomes] == [(1, []), (0, []), (0, [])]


def test_half_an_emoji_does_not_refuse_a_chatgpt_export(store, tmp_path):
    message = {"author": {"role": "user"}, "content": {"parts": ["Cut \ud83d"]}}
    load(store, tmp_path, [{"id": "c", "title": "Also \ud83d", "mapping": {"a": {"message": message}}}])
    [entry] = Memory(store).messages()
    assert (entry.value, entry.metadata) == ("Cut \ufffd", {"title": "Also \ufffd"})


@pytest.mark.parametrize("fields", [{}, {"observations": None}])
def test_an_entity_may_lack_observations(store, tmp_path, fields):
    load(store, tmp_path, json_lines([{"name": "Kim", "entityType": "person"} | fields]))
    assert Memory(store).get("entity/Kim").value["observations"] == []
