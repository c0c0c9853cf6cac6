import json
import zipfile

import pytest

from api_rules import APIS, check_request
from eventstore import InvalidInputError, Memory, revert
from eventstore.tools.exporters import export_file
from eventstore.tools.formats import export_files
from eventstore.tools.importers import import_file
from support import values

BEGAN = 1_700_000_000
PHOTO = {"content_type": "image_asset_pointer", "asset_pointer": "file-service://f1"}


def node(parent, *parts, role="user", seconds=None, metadata=None, **content):
    message = {
        "author": {"role": role, "name": None},
        "create_time": seconds and BEGAN + seconds,
        "content": content or {"content_type": "text", "parts": list(parts)},
        "metadata": metadata or {},
    }
    return {"parent": parent, "message": message}


def conversation(id, current, **mapping):
    root = {"root": {"parent": None, "message": None}}
    return {"id": id, "title": "Bread", "create_time": BEGAN, "current_node": current, "mapping": mapping | root}


BREAD = conversation(
    "c1",
    "e",
    e=node("d", "Bake it longer.", role="assistant", seconds=9.5, metadata={"model_slug": "m"}),
    retried=node("a", "No idea.", role="assistant", seconds=99),
    d=node("c", role="assistant", content_type="code", text="print(220)"),
    c=node("a", role="assistant", seconds=2, content_type="thoughts", thoughts=[]),
    a=node("hidden", PHOTO, "Why so pale?", seconds=1),
    hidden=node("empty", "Be kind.", metadata={"is_visually_hidden_from_conversation": True}),
    empty=node("root", "", role="system"),
)
OTHER = conversation("c2", "b", a=node("root", "ok"), b=node("a", "ok"))
SAID = [[PHOTO | {"type": "image"}, {"type": "text", "text": "Why so pale?"}], "print(220)", "Bake it longer."]


@pytest.fixture
def load(store, tmp_path):
    def load(content, **options):
        """A dict is the members of a zip, and a list a bare conversations.json."""
        file = tmp_path / "export"
        if type(content) is list:
            file.write_text(json.dumps(content))
        else:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
                for name, member in content.items():
                    archive.writestr(name, member if type(member) is str else json.dumps(member))
        return import_file(store, file, **options)

    return load


def test_only_the_chosen_branch_is_imported_with_its_times(store, load):
    result = load([BREAD])
    messages = Memory(store).messages("c1")
    assert (result.format, values(messages)) == ("chatgpt", SAID)
    assert [(each.role, each.valid_from.timestamp() - BEGAN) for each in messages] == [
        ("user", 1),
        ("assistant", 2),
        ("assistant", 9.5),
    ]
    assert messages[-1].origin == {"format": "chatgpt", "fields": {"id": "e", "title": "Bread", "model": "m"}}
    assert result.notes == [
        "Left out 1 message on branches that were not chosen.",
        "Left out 1 message that ChatGPT hides.",
        "Left out 1 message with the model's reasoning.",
        "Left out 1 message without text.",
    ]


@pytest.mark.parametrize(
    "members",
    [
        {"conversations.json": [BREAD, OTHER], "shared_conversations.json": "?", "chat.html": "<p>"},
        {"x/conversations-001.json": [OTHER], "x/conversations-000.json": [BREAD], "x/._conversations.json": "?"},
        {"../../conversations.json": [BREAD, OTHER]},
    ],
    ids=range(3),
)
def test_a_zip_is_read_in_place(store, load, members, tmp_path):
    assert (load(members).added, load([BREAD, OTHER]).added) == (5, 0)
    assert values(Memory(store).messages()) == [*SAID, "ok", "ok"]
    assert not [*tmp_path.parent.parent.glob("conversations*"), *tmp_path.rglob("conversations*")]


def test_pointers_to_media_are_kept_in_the_store_and_reach_a_model_as_notes(store, load):
    voice = {"content_type": "audio_asset_pointer", "asset_pointer": "sediment://f2"}
    video = {"content_type": "real_time_user_audio_video_asset_pointer", "audio_asset_pointer": voice}
    export = [
        conversation("c3", "b", a=node("root", PHOTO, voice, video, "Look"), b=node("a", PHOTO, role="assistant"))
    ]
    assert (load(export).added, load(export).added) == (2, 0)
    context = Memory(store).context()
    assert [[part["text"] for part in message["content"]] for message in context.messages] == [
        ["(image not shown)", "(audio not shown)", "(file not shown)", "Look"],
        ["(image not shown)"],
    ]
    check_request("openai-chat", {"messages": context.messages})
    for api in APIS:
        check_request(api, context.for_api(api))
        assert json.dumps(context.for_api(api)).count("not shown") == 4
    assert context.pieces[1].entry.value == [PHOTO | {"type": "image"}]


def test_a_note_counts_the_messages_whose_attached_files_are_left_out(load):
    sent = node("root", "Read this.", metadata={"attachments": [{"id": "file-1", "name": "cv.pdf"}]})
    assert load([conversation("c3", "a", a=sent)]).notes == ["Left out the attached files of 1 message."]


def test_an_export_as_trmm_reports_the_speakers_that_it_loses(store, load, tmp_path):
    """These messages have an origin, as do those that came from TRMM and had no speaker to lose."""
    load([OTHER])
    losses = export_file(Memory(store), tmp_path / "out.trmm").losses
    assert "Left out the speaker and the conversation of 2 entries." in losses


def test_an_unpacked_export_is_read_as_a_folder(store, tmp_path):
    (folder := tmp_path / "unpacked").mkdir()
    for number, content in enumerate((BREAD, OTHER)):
        (folder / f"conversations-00{number}.json").write_text(json.dumps([content]))
    assert import_file(store, folder).added == 5


def test_a_later_export_adds_only_its_new_messages_and_can_be_reverted(store, load):
    load([BREAD])
    Memory(store).delete(Memory(store).messages()[0].key)
    grown = BREAD | {"title": "Loaf", "current_node": "f", "mapping": BREAD["mapping"] | {"f": node("e", "Thanks")}}
    for _ in range(2):
        result = load([grown])
        assert (result.added, values(Memory(store).messages())) == (1, [*SAID[1:], "Thanks"])
        revert(store, runs=[result.run])


@pytest.mark.parametrize(
    ("bad", "fault"),
    [
        (conversation("c", "a", a=node("b", "x"), b=node("a", "y")), "comes back to the node 'a'"),
        (conversation("c", "a", a=node("gone", "x")), "lacks the node 'gone'"),
        (BREAD | {"current_node": None}, "2 branches, and no 'current_node'"),
        (conversation("c", "a", a=node("root", "x", role=None)), "In the message 'a': Expected `str`"),
        (OTHER, "'c2' is in the export twice"),
    ],
    ids=range(5),
)
def test_a_bad_conversation_is_refused_or_skipped_whole(store, load, bad, fault):
    members = {"conversations.json": [OTHER | {"current_node": None}, bad]}
    with pytest.raises(InvalidInputError, match=f"conversations.json: Line 1, item 2: .*{fault}"):
        load(members)
    assert (store.head.seq, load(members, skip_bad=True).skipped, store.head.seq) == (0, 1, 2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"xl/workbook.xml": ""}, "no conversations.json.*save it as CSV"),
        ({"a/conversations.json": [BREAD], "b/conversations.json": [OTHER]}, "several folders: a/, b/"),
        ({"conversations.json": " " * 17_000_000}, "would unpack .* to 17,000,000 bytes"),
        ({"conversations.json": "[\n{"}, "conversations.json: Line 2, column 2 .* ends too soon"),
    ],
    ids=range(4),
)
def test_what_is_no_export_of_chatgpt_is_refused_by_name(load, content, cause):
    with pytest.raises(InvalidInputError, match=cause):
        load(content, skip_bad=True)


def test_a_zip_that_is_too_large_cut_or_damaged_is_refused(store, load, tmp_path, monkeypatch):
    load({"conversations.json": [BREAD]}, dry_run=True)
    whole = (tmp_path / "export").read_bytes()
    for content in (whole[:200], *(whole[:at] + b"\xff" + whole[at + 1 :] for at in range(4, len(whole), 3))):
        (tmp_path / "export").write_bytes(content)
        try:
            added = import_file(store, tmp_path / "export", dry_run=True).added
        except InvalidInputError:
            continue
        assert added == len(SAID)
    monkeypatch.setattr(export_files, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(InvalidInputError, match="and 100 bytes"):
        load({"conversations.json": [BREAD]})
