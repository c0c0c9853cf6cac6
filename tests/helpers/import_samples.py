"""Small files in the shapes that ChatGPT, Claude, Claude Code, mem0 and the MCP memory server's forks write."""

import io
import json
import zipfile

from eventstore.tools.importers import import_file

ROOT = "00000000-0000-4000-8000-000000000000"


def mark(*fields):
    return "\ue200" + "\ue202".join(fields) + "\ue201"


def gpt_message(text, role="assistant", name=None, recipient="all", **metadata):
    content = {"content_type": "text", "parts": [text]}
    return {"author": {"role": role, "name": name}, "recipient": recipient, "content": content, "metadata": metadata}


def gpt_chat(*messages, id="g1", create_time=1_700_000_000):
    mapping = {f"n{n}": {"parent": f"n{n - 1}" if n else None, "message": each} for n, each in enumerate(messages)}
    return {"id": id, "create_time": create_time, "current_node": f"n{len(messages) - 1}", "mapping": mapping}


CITE = mark("cite", "turn0search0")
TIDES = {"matched_text": CITE, "items": [{"title": "Tides", "url": "https://tides.example/"}]}
CHATGPT = gpt_chat(
    gpt_message("When is low tide?", "user"),
    gpt_message("Pondering.", "tool", "a8km123"),
    gpt_message('search("tides")', recipient="web"),
    gpt_message("print(6 + 6)", recipient="python"),
    gpt_message("12", "tool", "python"),
    gpt_message(f"At noon. {CITE}", content_references=[TIDES]),
)


def text(words):
    return {"type": "text", "text": words}


def call(id, name="Read"):
    return {"type": "tool_use", "id": id, "name": name, "input": {"path": "oven.txt"}}


def result(id, content):
    return {"type": "tool_result", "tool_use_id": id, "content": content}


THINKING = {"type": "thinking", "thinking": "Pondering.", "signature": "s"}


def claude_message(uuid, parent, sender, minute, *content, **fields):
    place = {"uuid": uuid, "parent_message_uuid": parent, "created_at": f"2025-05-01T10:{minute:02}:00.000000Z"}
    return place | {"sender": sender, "text": "", "content": list(content), "attachments": [], "files": []} | fields


PAGE = {"type": "knowledge", "title": "Rye", "url": "https://rye.example/", "text": "Bake at 230."}
CLAUDE = {
    "uuid": "c1",
    "name": "Bread",
    "chat_messages": [
        claude_message("a", ROOT, "human", 0, text("How hot?")),
        claude_message("old", "a", "assistant", 1, text("No idea.")),
        claude_message(
            "b", "a", "assistant", 2, THINKING, call(None, "web"), result(None, [PAGE]) | {"name": "web"}, text("230.")
        ),
    ],
}


def line(uuid, parent, type, content=None, response=None, **fields):
    message = {} if content is None else {"message": {"role": type, "content": content, "id": response}}
    place = {"uuid": uuid, "parentUuid": parent, "sessionId": "s1", "timestamp": "2025-05-01T10:00:00.000Z"}
    return {"type": type} | place | message | fields


CLAUDE_CODE = [
    {"type": "file-history-snapshot", "messageId": "u1", "snapshot": {}},
    line("m1", None, "user", "Caveat: local commands follow.", isMeta=True),
    line("m2", "m1", "user", "<command-name>/clear</command-name>\n<command-args></command-args>"),
    line("u1", "m2", "user", [text("<system-reminder>Be brief.</system-reminder>"), text("Read both.")]),
    line("a1", "u1", "assistant", [THINKING], "r1"),
    line("a2", "a1", "assistant", [text("Reading.")], "r1"),
    line("a3", "a2", "assistant", [call("t1")], "r1"),
    line("t1", "a3", "user", [result("t1", "rye")]),
    line("a4", "a3", "assistant", [call("t2")], "r1"),
    line("side", None, "user", "Look around.", isSidechain=True, agentId="x"),
    line("t2", "a4", "user", [result("t2", "spelt")]),
    line("a5", "t2", "assistant", [text("Both read.")], "r2"),
    line("typo", "a5", "user", "Delete them."),
    line("u2", "a5", "user", "Keep them."),
    line("cut", None, "system", subtype="compact_boundary", logicalParentUuid="u2"),
    line("sum", "cut", "user", "Summary of the above.", isCompactSummary=True),
    line("a6", "sum", "assistant", [text("Kept.")], "r3"),
]
GRAPH = [
    {"name": "Kim", "entityType": "person", "observations": ["Bakes", {"content": "Rows", "at": "2024"}]},
    {"_type": "entity", "name": "Bonn", "entity_type": "city", "observations": [{"text": "On the Rhine"}]},
    {"from": "Kim", "to": "Bonn", "relationType": "lives_in"},
]
PAGES = [
    {"count": 3, "next": "?page=2", "results": [{"id": "a", "memory": "Bakes"}, {"id": "b", "memory": "Rows"}]},
    {"count": 3, "next": None, "results": [{"id": "c", "memory": "Sings", "created_at": "2025-01-01T10:00:00Z"}]},
]
FACTS = [{"key": "a", "value": "x", "date": "1/2/24", "time": "2 pm"}, {"key": "b", "value": "y", "date": "13/2/24"}]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, member in members.items():
            archive.writestr(name, member if type(member) is bytes else json.dumps(member))
    return buffer.getvalue()


def load(store, folder, content, **options):
    """Import bytes or text as they are, and anything else as JSON."""
    content = content if type(content) in (bytes, str) else json.dumps(content)
    (folder / "file").write_bytes(content if type(content) is bytes else content.encode())
    return import_file(store, folder / "file", **options)
